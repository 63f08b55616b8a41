"""`finish` and `standardize` on models as people write them."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import onnxscript
import pytest
import torch
from onnx import parser
from onnxscript import FLOAT
from onnxscript import opset18 as op

import ortact
from ortact import cli
from ortact.authoring import make_node, ops
from portable.runners import (
    CPU,
    attributes_of,
    check_as_a_stranger,
    run_kernels,
    run_plain,
    run_reference,
    run_standardized,
)

X = np.array([[-2, -0.5, 0.25, 3]], np.float32)


def mish(x):
    return torch.nn.functional.mish(torch.tensor(x)).numpy()


def model_of(body, opset=18, version=1, signature="(float[N,4] x) => (float[N,4] y)", more=""):
    imports = f'"": {opset}, "ortact": {version}, "local": 1'
    return parser.parse_model(
        f"<ir_version: 9, opset_import: [{imports}]> g {signature} {{ {body} }} {more}"
    )


def local(definition, opset=18):
    return f'<domain: "local", opset_import: ["": {opset}, "ortact": 1, "local": 1]> {definition}'


def assert_runs_everywhere(model, feeds, expected):
    for run in (run_plain, run_kernels, run_reference, run_standardized):
        np.testing.assert_allclose(run(model, feeds)[0], expected, 1e-5, err_msg=run.__name__)


def test_helper_nodes_and_one_call_give_a_complete_model(tmp_path):
    nodes = [
        onnx.helper.make_node("Mish", ["x"], ["m"], domain="ortact", threshold=20),
        make_node("Maxout", ["m"], ["y"], groups=2),
    ]
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", 4])
    graph = onnx.helper.make_graph(nodes, "g", [x], [onnx.helper.make_empty_tensor_value_info("y")])
    original = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 13)]
    )
    before = original.SerializeToString()
    model = ortact.finish(original)
    assert original.SerializeToString() == before
    assert ir.from_proto(model).graph.outputs[0].shape == ir.Shape(["N", 2])
    assert attributes_of(model.graph.node[0]) == {"threshold": 20.0, "body_type": 1}
    assert ortact.finish(model) == model
    check_as_a_stranger(tmp_path, model)
    assert_runs_everywhere(model, {"x": X}, mish(X).reshape(1, 2, 2).max(2))


def test_a_helper_node_is_checked_as_it_is_made():
    assert attributes_of(make_node("LRN", ["x"], ["y"], size=4))["before"] == 1
    with pytest.raises(ortact.OrtactError, match="did you mean 'groups'"):
        make_node("Maxout", ["x"], ["y"], group=2)
    with pytest.raises(ortact.OrtactError, match="one output"):
        make_node("Mish", ["x"], ["y", "z"])
    with pytest.raises(AttributeError, match="no operator 'Mush'"):
        ops.Mush  # noqa: B018


def test_scripts_run_eagerly_and_finish():
    @onnxscript.script()
    def shrink(x, limit: float):
        return ops.HardShrink(op.Neg(x), threshold=limit)

    @onnxscript.script()
    def network(x: FLOAT["N", 4]) -> FLOAT["N", 4]:  # noqa: F821
        return op.Add(ops.Mish(shrink(x, limit=0.3)), shrink(x, limit=2.5))

    expected = mish(np.where(abs(X) > 0.3, -X, 0)) + np.where(abs(X) > 2.5, -X, 0)
    np.testing.assert_allclose(network(X), expected, 1e-5)
    assert_runs_everywhere(ortact.finish(network.to_model_proto()), {"x": X}, expected)


def test_a_script_of_only_our_operators_with_positional_attributes():
    @onnxscript.script()
    def network(x: FLOAT[1, 4]) -> FLOAT[1, 2]:
        return ops.Maxout(ops.HardShrink(x, 1.0), 2)

    np.testing.assert_array_equal(network(X), [[0, 3]])
    assert_runs_everywhere(ortact.finish(network.to_model_proto()), {"x": X}, [[0, 3]])


def test_a_script_called_from_the_builder(tmp_path):
    @onnxscript.script()
    def negated(x):
        return op.Neg(ops.Mish(x))

    g = ortact.GraphBuilder()
    model = g.build(y=g.relu(g.call(negated, g.input("x", "float32", ["N", 4]))))
    check_as_a_stranger(tmp_path, model)
    assert_runs_everywhere(model, {"x": X}, (-mish(X)).clip(0))


@pytest.mark.parametrize("opset", [9, 13, 18])
def test_the_kernel_is_taken_although_there_is_a_body(tmp_path, opset, provider):
    options = ortact.register(onnxruntime.SessionOptions())
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    model = ortact.finish(model_of("y = ortact.LRN<size = 3>(x)", opset))
    onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])
    assert [node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node] == ["ortact"]


@pytest.mark.parametrize("opset", [11, 18])
def test_subgraphs_and_functions_called_with_two_types(tmp_path, opset):
    body = """
        wide = Cast<to = 11>(x)
        called = local.F(wide)
        narrow = Cast<to = 1>(called)
        y = If(flag) <
            then_branch = t () => (float[N,4] a) { a = local.F(narrow) },
            else_branch = e () => (float[N,4] b) { b = ortact.Relu(narrow) }>
    """
    signature = "(float[N,4] x, bool flag) => (float[N,4] y)"
    function = local("F (v) => (w) { w = ortact.Mish(v) }", opset)
    model = ortact.finish(model_of(body, opset, signature=signature, more=function))
    check_as_a_stranger(tmp_path, model, ortact.standardize(model))
    assert_runs_everywhere(model, {"x": X, "flag": np.array(True)}, mish(mish(X)))
    assert_runs_everywhere(model, {"x": X, "flag": np.array(False)}, mish(X).clip(0))


def test_a_functions_default_reaches_the_kernel():
    function = local("F <a: float = 0.5> (v) => (w) { w = ortact.LeakyRelu<alpha: float = @a>(v) }")
    model = ortact.finish(model_of("t = local.F(x) y = local.F<a = 0.25>(t)", more=function))
    assert_runs_everywhere(model, {"x": X}, np.where(X > 0, X, X / 8))


def test_initializers_of_ir_3_stay_constant(tmp_path):
    model = model_of(
        "y = ortact.MishAdd(x, w)", 9, signature="(float[1,4] x, float[1,4] w) => (float[1,4] y)"
    )
    model.ir_version = 3
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    model = ortact.finish(model)
    check_as_a_stranger(tmp_path, model)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])
    assert session.get_overridable_initializers() == []
    assert_runs_everywhere(model, {"x": X}, mish(X) + X)


def test_bodies_follow_the_nodes():
    model = ortact.finish(model_of("t = ortact.Mish(x) y = ortact.Tanh(t)"))
    model.graph.node[1].domain = ""
    model = ortact.finish(model)
    assert [function.name for function in model.functions] == ["Mish"]
    model.graph.node[0].CopyFrom(onnx.helper.make_node("Neg", ["x"], ["t"]))
    model = ortact.finish(model)
    assert not model.functions
    assert "ortact" not in {entry.domain for entry in model.opset_import}


def test_an_input_of_unknown_type_gets_a_body_for_any_type():
    model = model_of("t = com.microsoft.Gelu(x) u = ortact.Mish(t) y = Neg(u)")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    expected = -mish(torch.nn.functional.gelu(torch.tensor(X)).numpy())
    for run in (run_plain, run_standardized):
        np.testing.assert_allclose(run(ortact.finish(model), {"x": X})[0], expected, 1e-5)
    model.opset_import[0].version = 13
    with pytest.raises(ortact.OrtactError, match="type cannot be inferred"):
        ortact.finish(model)


@pytest.mark.parametrize("call", [ortact.finish, ortact.standardize, ortact.session])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of("y = ortact.Mish<treshold = 1.0>(x)"), "'treshold'; did you mean 'threshold'"),
        (model_of("y = ortact.Mish(x)", version=2), "version 2 of the ortact domain"),
        (model_of("y = ortact.Mush(x)"), "no operator 'Mush'; did you mean 'Mish'"),
        (model_of("y = ortact.Mish(x)", opset=8), "opset 9 or later"),
        (model_of("y = ortact.MishGrad(x)"), r"takes the inputs \(X, dY\)"),
        (model_of("y, z = ortact.Mish(x)"), "one output"),
        (model_of("y = ortact.LRN(x)"), "'size' is required"),
        (model_of("y = ortact.LRN<size = 3.0>(x)"), "'size' must be a 64-bit integer"),
        (model_of('y = ortact.Mish<threshold = "1">(x)'), "'threshold' must be a number"),
        (model_of("t = Neg(x) y = ortact.Maxout<groups = 3>(t)"), "does not divide the 4"),
    ],
)
def test_mistakes_are_named(call, model, message):
    with pytest.raises(ortact.OrtactError, match=message):
        call(model)


def test_standardize_keeps_the_interface_and_avoids_used_names(tmp_path, capsys):
    model = model_of("standard_0 = ortact.Mish(x) y = ortact.Mish(standard_0)")
    onnx.helper.set_model_props(model, {"author": "me"})
    ortact.save(model, tmp_path / "in.onnx")
    assert cli.main(["standardize", str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")]) == 0
    assert "out.onnx" in capsys.readouterr().out
    result = onnx.load(tmp_path / "out.onnx")
    assert [entry.domain for entry in result.opset_import] == [""]
    assert {node.domain for node in result.graph.node} == {""}
    assert not result.functions
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert result.metadata_props == model.metadata_props
    np.testing.assert_allclose(run_plain(result, {"x": X})[0], mish(mish(X)), 1e-5)
