"""What `ortact.gradient` and its command promise, whatever the operators."""

import subprocess
import sys

import mpmath
import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ortact
from autodiff.harness import assert_close, build, op_types, run
from ortact.autodiff import RULES, rule
from ortact.cli import main

X = np.random.default_rng(0).normal(size=(2, 3))
W = np.random.default_rng(1).normal(size=(3, 400))
U = np.random.default_rng(2).normal(size=(2, 400))
SLOPE = U * (1 - np.tanh(X @ W) ** 2)


def layer():
    text = "t = MatMul(x, w) y = Tanh(t) label = ArgMax(y) other = Sin(w)"
    return build(text, {"x": X}, {"w": W}, dynamic=[0], outputs=("y", "label", "other"))


def names(values):
    return [value.name for value in values]


def test_inputs_initializers_and_inner_tensors():
    forward = layer()
    before = forward.SerializeToString()
    model = ortact.gradient(forward, "y", ["t", "x", "w"], suffix="'")
    assert forward.SerializeToString() == before
    assert names(model.graph.input) == ["x", "y'"]
    assert names(model.graph.output) == ["y", "label", "other", "t'", "x'", "w'"]
    assert model.graph.output[4].type == forward.graph.input[0].type
    got = run(model, {"x": X, "y'": U})
    for name, want in {"t'": SLOPE, "x'": SLOPE @ W.T, "w'": X.T @ SLOPE}.items():
        assert_close(got[name], want, 1e-12)


def test_of_an_inner_tensor():
    got = run(ortact.gradient(layer(), "t", "x"), {"x": X, "t_grad": U})
    assert_close(got["x_grad"], U @ W.T, 1e-12)


def test_only_what_is_needed_is_computed():
    added = op_types(ortact.gradient(layer(), "y", "t"))[len(layer().graph.node) :]
    assert added == ["TanhGrad"]


def test_a_tensor_inside_a_pattern_keeps_its_gradient():
    forward = build(
        "s = Exp(x) a = Add(s, one) l = Log(a) t = Tanh(l) y = Mul(x, t)", {"x": X}, {"one": 1.0}
    )
    assert "MishGrad" in op_types(ortact.gradient(forward, "y", "x"))
    got = run(ortact.gradient(forward, "y", "t"), {"x": X, "y_grad": X})
    assert_close(got["t_grad"], X * X, 1e-12)


def test_trainable_weights_can_be_fed_or_left():
    model = ortact.gradient(layer(), "y", "w", trainable=True)
    assert_close(run(model, {"x": X, "y_grad": U})["w_grad"], X.T @ SLOPE, 1e-12)
    assert_close(run(model, {"x": X, "y_grad": U, "w": 0 * W})["w_grad"], X.T @ U, 1e-12)


def test_an_input_of_unknown_rank():
    forward = build("y = Mul(x, x)", {"x": X})
    for value in (*forward.graph.input, *forward.graph.output):
        value.type.tensor_type.ClearField("shape")
    got = run(ortact.gradient(forward, "y", "x"), {"x": W, "y_grad": W})
    assert_close(got["x_grad"], 2 * W * W, 1e-12)


def _softplus(x):
    return mpmath.log1p(mpmath.exp(x))


@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        ("Mish", lambda x: x * mpmath.tanh(_softplus(x))),
        ("SoftRelu", _softplus),
        ("Softplus<beta = 2.0>", lambda x: _softplus(2 * x) / 2),
        ("Sigmoid", mpmath.sigmoid),
        ("Tanh", mpmath.tanh),
        ("LeakyRelu<alpha = 0.25>", lambda x: max(x, x / 4)),
        ("HardShrink", lambda x: x * (abs(x) > 0.5)),
        ("Relu", lambda x: max(x, 0)),
        ("Relu6", lambda x: min(max(x, 0), 6)),
    ],
)
def test_three_derivatives(provider, operator, exact):
    """Of f(x)², so that even a piecewise linear f has a second."""
    x = np.array([-9, -2.5, -0.3, 0.2, 1, 4, 7])
    model = build(f"t = ortact.{operator}(x) y = Mul(t, t)", {"x": x})
    feeds, of = {"x": x}, "y"
    for order in (1, 2, 3):
        model = ortact.gradient(model, of, "x", suffix=f"_{order}")
        feeds[f"{of}_{order}"], of = np.ones_like(x), f"x_{order}"
        want = [float(mpmath.diff(lambda z: exact(z) ** 2, point, order)) for point in x]
        assert_close(run(model, feeds, provider)[of], want, 1e-12)
    if operator == "Mish":
        with pytest.raises(ortact.OrtactError, match="up to order 3"):
            ortact.gradient(model, of, "x", suffix="_4")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("y", "lable"), "no tensor 'lable'; did you mean 'label'"),
        (("z", "x"), "no tensor 'z'"),
        (("label", "x"), "'label' is of type int64"),
        (("y", "label"), "'label' is of type int64"),
        (("other", "x"), "'other' does not depend on 'x'"),
        (("y", ["x", "x"]), "'x' is named twice"),
        (("y", []), "wrt is empty"),
        (("y", None), "by name, not as NoneType"),
        ((["y"], "x"), "by name, not as list"),
        (("y", "x", ""), "suffix must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ortact.OrtactError, match=message):
        ortact.gradient(layer(), *arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t = Hardmax(x) y = Add(t, x)", "the Hardmax that makes 't': there is no gradient rule"),
        ("y = other.Custom(x)", "'y'"),
        ("t = other.Custom(x) y = Add(t, x)", "'t', which Custom makes"),
        ("t = Cast<to = 2>(x) u = Cast<to = 11>(t) y = Add(u, x)", "'t' is an integer tensor"),
        ("t = Cast<to = 7>(x) y = Cast<to = 11>(t)", "only through integer tensors"),
        ("x_grad = Neg(x) y = Exp(x_grad)", "already has a 'x_grad'"),
        (
            """s = ReduceSum<keepdims = 0>(x) c = Less(s, s)
               t = If<then_branch = a () => (double[2, 3] p) { p = Neg(x) },
                      else_branch = b () => (double[2, 3] q) { q = Exp(x) }>(c)
               y = Add(t, x)""",
            "the If that makes 't': control flow",
        ),
    ],
)
def test_never_a_silent_zero(text, message):
    with pytest.raises(ortact.OrtactError, match=message):
        ortact.gradient(build(text, {"x": X}), "y", "x")


def test_an_operator_off_the_path_needs_no_rule():
    forward = build(
        "s = Cast<to = 1>(z) h = Hardmax(s) t = Cast<to = 11>(h) y = Mul(t, x)", {"x": X, "z": X}
    )
    got = run(ortact.gradient(forward, "y", "x"), {"x": X, "z": X, "y_grad": np.ones_like(X)})
    np.testing.assert_array_equal(got["x_grad"], X.max(1, keepdims=True) == X)


def test_a_users_rule(monkeypatch):
    monkeypatch.setitem(RULES, ("", "Atan", 0), None)  # removes the rule afterwards

    @rule("Atan")
    def arc_tangent(s):
        return s.dy / (1 + s.x * s.x)

    x = X.astype(np.float32)
    once = ortact.gradient(build("y = Atan(x)", {"x": x}), "y", "x")
    feeds = {"x": x, "y_grad": np.ones_like(x), "x_grad2": np.ones_like(x)}
    got = run(ortact.gradient(once, "x_grad", "x", "2"), feeds)
    assert_close(got["x_grad"], 1 / (1 + X**2), 1e-6)
    assert_close(got["x2"], -2 * X / (1 + X**2) ** 2, 1e-6)


def test_onnxscript_can_be_imported_afterwards():
    script = (
        "import sys, ortact; ortact.gradient(sys.stdin.buffer.read(), 'y', 'x'); import onnxscript"
    )
    subprocess.run([sys.executable, "-c", script], input=layer().SerializeToString(), check=True)


def test_odd_names():
    forward = ir.from_proto(layer())
    odd = {"x": "backward/0", "w": "wéight:0 [b]", "t": "backward/1", "y": "/a b\n"}
    values = ir.convenience.create_value_mapping(forward.graph)
    for old, new in odd.items():
        values[old].name = new
    model = ir.to_proto(ortact.gradient(forward, odd["y"], [odd["w"], odd["t"]], "0"))
    got = run(model, {odd["x"]: X, odd["y"] + "0": U})
    assert_close(got[odd["w"] + "0"], X.T @ SLOPE, 1e-12)
    assert_close(got["backward/10"], SLOPE, 1e-12)


@pytest.mark.parametrize("opset", [13, 18])
def test_the_command_brings_external_weights_along(tmp_path, capsys, opset):
    source, target = tmp_path / "in" / "model.onnx", tmp_path / "out.onnx"
    source.parent.mkdir()
    forward = build("t = MatMul(x, w) y = Tanh(t)", {"x": X}, {"w": W}, opset)
    onnx.save(forward, source, save_as_external_data=True, location="weights")
    assert main(["gradient", str(source), str(target), "--of", "y", "--wrt", "x", "w"]) == 0
    assert "new output w_grad" in capsys.readouterr().out
    (source.parent / "weights").unlink()
    assert target.stat().st_size < W.nbytes
    assert_close(run(onnx.load(target), {"x": X, "y_grad": U})["x_grad"], SLOPE @ W.T, 1e-12)


def test_the_command_reports_an_error_and_writes_nothing(tmp_path, capsys):
    source, target = tmp_path / "model.onnx", tmp_path / "out.onnx"
    onnx.save(layer(), source)
    assert main(["gradient", str(source), str(target), "--of", "y", "--wrt", "image"]) == 1
    assert "no tensor 'image'" in capsys.readouterr().err
    assert not target.exists()
