"""What each rule reads from the graph, and the near misses that it must leave."""

import math

import numpy as np
import pytest

import ortact
from rewrite.support import operators, parse, rewritten, run

MISH = "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"
HALVED = "(float[N, 6, 4, 5] x) => (float[N, 3, 4, 5] y)"


def only(result):
    (entry,) = result.report.replaced
    return entry.operator, entry.attributes


def lrn_chain(pad="Pad(u, pads)", pool="", pads=(2, 1), **constants):
    body = f"""
        q = Mul(x, x) u = Unsqueeze(q, one) p = {pad}
        a = AveragePool <kernel_shape = [4, 1, 1] {pool}> (p) m = Squeeze(a, one)
        b = Mul(alpha, m) c = Add(b, bias) d = Pow(c, beta) y = Div(x, d)
    """
    values = {"one": [1], "alpha": 0.5, "bias": 2.0, "beta": 0.75, **constants}
    return parse(body, pads=[0, 0, pads[0], 0, 0, 0, 0, pads[1], 0, 0], **values)


def test_yolov4s_mish_shares_a_reshaped_one():
    body = """
        one = Reshape(stored, shape)
        e = Exp(x) a = Add(e, one) l = Log(a) t = Tanh(l) m = Mul(x, t)
        e2 = Exp(m) a2 = Add(e2, one) l2 = Log(a2) t2 = Tanh(l2) y = Mul(m, t2)
    """
    model = parse(body, opset=11, stored=np.ones((1, 1, 1, 1), np.float32), shape=[1, 1, 1, 1])
    result = rewritten(model)
    assert operators(result.model) == ["ortact.Mish"] * 2
    assert not result.model.graph.initializer


@pytest.mark.parametrize("opset", [9, 13, 18, 22, 25])
@pytest.mark.parametrize("dtype", ["float", "float16", "double"])
def test_mish_at_any_opset_and_type(opset, dtype):
    model = parse(MISH, f"({dtype}[N, 7] x) => ({dtype}[N, 7] y)", opset)
    x = (
        np.linspace(-6, 6, 14)
        .reshape(2, 7)
        .astype(dtype.replace("float", "float32", dtype == "float"))
    )
    want = (x * np.tanh(np.log1p(np.exp(x.astype(np.float64))))).astype(x.dtype)
    assert operators(rewritten(model, {"x": x}, want=[want]).model) == ["ortact.Mish"]


@pytest.mark.parametrize("shape", ["", "[]", "[?, ?]"])
def test_mish_of_a_scalar_or_an_unknown_shape(shape):
    model = parse(MISH, f"(float{shape} x) => (float{shape} y)")
    feeds = {"x": np.full((2, 3) if shape else (), 0.7, np.float32)}
    assert operators(rewritten(model, feeds).model) == ["ortact.Mish"]


def test_overflow_is_repaired():
    model = parse("e = Exp(x) a = Add(e, one) y = Log(a)", "(float[1] x) => (float[1] y)", one=1.0)
    feeds = {"x": np.array([200], np.float32)}
    assert run(model, feeds)[0] == math.inf
    assert run(ortact.optimize(model).model, feeds, library=True)[0] == 200


def test_softplus_reads_beta_and_threshold():
    body = """
        z = Mul(x, beta) s = Softplus(z) d = Div(s, beta) g = Greater(z, limit) y = Where(g, x, d)
    """
    result = rewritten(parse(body, beta=-2.0, limit=1.5))
    assert only(result) == ("Softplus", {"beta": -2, "threshold": 1.5})


def test_soft_relu_needs_an_even_clip():
    body = "c = Clip(x, low, high) y = Softplus(c)"
    assert only(rewritten(parse(body, low=-3.0, high=3.0))) == ("SoftRelu", {"threshold": 3})
    assert operators(rewritten(parse(body, low=-2.0, high=3.0)).model) == [
        "Clip",
        "ortact.Softplus",
    ]


@pytest.mark.parametrize("pads", [(2, 1), (1, 2), (0, 3)])
def test_lrn_reads_its_window(pads):
    values = {"size": 4, "alpha": 0.5, "beta": 0.75, "bias": 2, "axis": 1, "before": pads[0]}
    assert only(rewritten(lrn_chain(pads=pads))) == ("LRN", values)


@pytest.mark.parametrize(
    ("starts", "ends", "step", "strided"), [((0, 1), (6, 6), 2, 0), ((3, 0), (9, 3), 1, 1)]
)
def test_maxout_reads_its_grouping(starts, ends, step, strided):
    body = "a = Slice(x, s0, e0, axis, step) b = Slice(x, s1, e1, axis, step) y = Max(a, b)"
    bounds = {"s0": [starts[0]], "s1": [starts[1]], "e0": [ends[0]], "e1": [ends[1]]}
    result = rewritten(parse(body, HALVED, axis=[-3], step=[step], **bounds))
    assert only(result) == ("Maxout", {"groups": 2, "axis": 1, "strided": strided})


SHRINK = "a = Abs(x) k = {}(a, limit) y = Where(k, x, zero)"
NEAR_MISSES = {
    "a one that is not 1": (parse("e = Exp(x) a = Add(e, one) y = Log(a)", one=1.000005), ""),
    "a one that broadcasts": (
        parse(
            "e = Exp(x) a = Add(e, one) y = Log(a)",
            "(float[5] x) => (float[2, 5] y)",
            one=np.ones((2, 1), np.float32),
        ),
        "broadcast",
    ),
    "a soft shrink": (parse("y = Shrink <bias = 0.5> (x)"), "soft"),
    "an inclusive shrink": (parse(SHRINK.format("GreaterOrEqual"), limit=0.5, zero=0.0), "at or"),
    "a shrink to 0.1": (parse(SHRINK.format("Greater"), limit=0.5, zero=0.1), ""),
    "a zero that may be NaN": (
        parse("r = Sqrt(x) zero = Mul(r, none)" + SHRINK.format("Greater"), limit=0.5, none=0.0),
        "",
    ),
    "an integer shrink": (
        parse("y = Shrink <lambd = 1.5> (x)", "(int32[4] x) => (int32[4] y)"),
        "int32",
    ),
    "a double threshold": (
        parse(
            SHRINK.format("Greater"),
            "(double[4] x) => (double[4] y)",
            limit=np.array(0.3),
            zero=np.array(0.0),
        ),
        "does not fit a float32",
    ),
    "an LRN padded with 1": (lrn_chain("Pad(u, pads, fill)", fill=1.0), "pads with 1"),
    "a mirrored LRN": (lrn_chain('Pad <mode = "reflect"> (u, pads)'), "reflect"),
    "an LRN of fewer at the ends": (
        lrn_chain(pool=", pads = [2, 0, 0, 1, 0, 0]", pads=(0, 0)),
        "leaves out the padding",
    ),
    "a maximum of uneven slices": (
        parse(
            "a = Gather <axis = 1> (x, i) b = Gather <axis = 1> (x, j) y = Max(a, b)",
            HALVED,
            i=[0, 2, 4],
            j=[3, 4, 5],
        ),
        "not the groups",
    ),
    "an image's pooling": (
        parse(
            "y = MaxPool <kernel_shape = [2, 1], strides = [2, 1]> (x)",
            "(float[N, 1, 4, 5] x) => (float[N, 1, 2, 5] y)",
        ),
        "",
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_stay(name):
    model, reason = NEAR_MISSES[name]
    result = rewritten(model)
    assert operators(result.model) == operators(model)
    assert not result.report.changed
    assert any(reason in miss.reason for miss in result.report.left) or not reason
