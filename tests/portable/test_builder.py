import inspect

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from torch.nn import functional

import ortact
from ortact.builder.methods import method_name
from ortact.operators import ACTIVATIONS, OPERATORS
from portable.runners import attributes_of, check_as_a_stranger, run_kernels, run_plain

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(0, 3, (2, 6, 5, 5)).astype(np.float32)
W = RANDOM.normal(size=(8, 6, 3, 3))


@pytest.fixture
def g():
    return ortact.GraphBuilder()


@pytest.fixture
def x(g):
    return g.input("x", "float32", ["N", 6, 5, 5])


def test_a_network_in_a_few_lines(g, x, tmp_path):
    y = g.maxout(g.mish(g.op.Conv(x, W)), groups=2)
    assert (y.dtype, y.shape) == (ir.DataType.FLOAT, ir.Shape(["N", 4, 3, 3]))
    model = g.build(y=y)
    check_as_a_stranger(tmp_path, model)
    wide = functional.mish(functional.conv2d(torch.tensor(X).double(), torch.tensor(W)))
    for run in (run_plain, run_kernels):
        got = run(model, {"x": X})[0]
        np.testing.assert_allclose(got, wide.unflatten(1, (4, 2)).amax(2), 1e-4, 1e-5)


@pytest.mark.parametrize("name", [activation.__name__ for activation in ACTIVATIONS])
def test_each_activation_has_documented_methods(g, x, name):
    forward, gradient = getattr(g, method_name(name)), getattr(g, method_name(f"{name}Grad"))
    assert forward(x).producer().op_type == name
    node = gradient(x, x, order=2).producer()
    assert (node.op_type, node.attributes.get_int("order")) == (f"{name}Grad", 2)
    assert OPERATORS[name].formula.__doc__ in gradient.__doc__
    own = [attribute.name for attribute in OPERATORS[name].attributes]
    assert list(inspect.signature(forward).parameters) == ["x", *own]


def window_sums(x, before, after, axis):
    squares = np.moveaxis(x.astype(np.float64) ** 2, axis, 0)
    sums = [squares[max(c - before, 0) : c + after + 1].sum(0) for c in range(len(squares))]
    return np.moveaxis(np.array(sums), 0, axis)


@pytest.mark.parametrize(
    ("convention", "parameters", "divisor"),
    [
        ("onnx", {"size": 4, "alpha": 2}, (1 + 2 / 4 * window_sums(X, 1, 2, 1)) ** 0.75),
        ("caffe", {}, (1 + window_sums(X, 2, 2, 1) / 5) ** 0.75),
        (
            "pytorch",
            {"size": 4, "k": 2},
            X / functional.local_response_norm(torch.tensor(X), 4, k=2).numpy(),
        ),
        ("paddle", {"alpha": 0.1}, (2 + 0.1 * window_sums(X, 2, 2, 1)) ** 0.75),
        ("paddle", {"n": 3, "data_format": "NHWC"}, (2 + 1e-4 * window_sums(X, 1, 1, 3)) ** 0.75),
        ("tensorflow", {"depth_radius": 2}, (1 + window_sums(X, 2, 2, 3)) ** 0.5),
    ],
)
def test_lrn_conventions(g, x, convention, parameters, divisor):
    y, dx = g.lrn(x, convention, **parameters), g.lrn_grad(x, x, convention, **parameters)
    model = g.build(y=y, dx=dx)
    np.testing.assert_allclose(run_kernels(model, {"x": X})[0], X / divisor, 1e-6)
    assert attributes_of(model.graph.node[0]) == attributes_of(model.graph.node[1])


MISTAKES = {
    "did you mean 'threshold'": lambda g, x: g.mish(x, treshold=1),
    "does not divide the 6 channels": lambda g, x: g.maxout(x, groups=4),
    "axis=4 is out of range": lambda g, x: g.lrn(x, size=3, axis=4),
    "dY has the shape": lambda g, x: g.maxout_grad(x, x, groups=2),
    "at most 3": lambda g, x: g.mish_grad(x, x, order=4),
    "not int64": lambda g, x: g.mish(g.input("i", "int64", [])),
    "takes size, alpha, beta, k": lambda g, x: g.lrn(x, "pytorch", size=3, bias=1),
    "must be odd": lambda g, x: g.lrn(x, "paddle", n=4),
    "not 'keras'": lambda g, x: g.lrn(x, "keras"),
    "no operator 'Convv'": lambda g, x: g.op.Convv(x, W),
    "'stride'": lambda g, x: g.op.Conv(x, W, stride=[2, 2]),
    "spatial dimensions": lambda g, x: g.op.Conv(x, W[0]),
    "take 3 channels": lambda g, x: g.op.Conv(x, W[:, :3]),
    "group=3 does not divide": lambda g, x: g.op.Conv(x, W[:, :2], group=3),
    "need a bias of shape": lambda g, x: g.op.Conv(x, W, np.ones(7)),
    "too small": lambda g, x: g.op.MaxPool(x, kernel_shape=[9, 9]),
    "rank 4": lambda g, x: g.op.Transpose(x, perm=[1, 0]),
    "Incompatible dimensions": lambda g, x: g.op.Add(x, np.ones(4)),
    "does not fit the type int64": lambda g, x: g.op.Add(g.op.Shape(x), 1.5),
    "another builder": lambda g, x: ortact.GraphBuilder().mish(x),
    "already named 'x'": lambda g, x: g.weight("x", W),
    "a shape is a list": lambda g, x: g.input("z", "float32", [-1, 3]),
    "flaot": lambda g, x: g.input("z", "flaot", []),
    "at least one output": lambda g, x: g.build(),
    "not a value of this builder": lambda g, x: g.build(y=W),
    "opset must be from 9": lambda g, x: ortact.GraphBuilder(8),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_raised_at_once_and_leaves_nothing_behind(g, x, message):
    with pytest.raises(ortact.OrtactError, match=message):
        MISTAKES[message](g, x)
    graph = g.build(y=g.relu(x)).graph
    assert ([node.op_type for node in graph.node], len(graph.initializer)) == (["Relu"], 0)


def test_numpy_and_python_values_take_the_types_that_onnx_wants(g, x):
    op = g.op
    normalised = op.BatchNormalization(x, *np.array([[2.0], [1], [0], [1]]).repeat(6, 1), epsilon=0)
    larger = op.Resize(normalised, None, [1.0, 1, 2, 2])
    pooled = op.MaxPool(larger, kernel_shape=np.array([2, 2]), strides=(np.int64(2), 2))
    first, second = op.Split(op.Reshape(pooled, np.array([0, -1], np.int32)), [50, 100], axis=1)
    ones = op.ConstantOfShape([100], value=np.ones(1, np.float32))
    model = g.build(first=op.Cast(first, to="float64"), second=op.Sub(second, ones))
    got, rows = run_plain(model, {"x": X}), X.reshape(2, -1)
    assert got[0].dtype == np.float64
    np.testing.assert_allclose(got[0], 2 * rows[:, :50] + 1, atol=1e-5)
    np.testing.assert_allclose(got[1], 2 * rows[:, 50:], atol=1e-5)


def test_equal_numbers_share_a_weight_and_zeros_keep_their_sign(g):
    x = g.input("weight_0", "float16", [])
    quotients = {name: g.op.Div(x, zero) for name, zero in {"a": 0.0, "b": -0.0, "c": 0}.items()}
    model = g.build(**quotients)
    assert len(model.graph.initializer) == 2
    assert run_plain(model, {"weight_0": np.ones((), np.float16)}) == [np.inf, -np.inf, np.inf]


def test_weights_are_copied_when_they_are_given(g, x):
    array = np.ones(5, ">f4")
    y = g.op.Add(g.op.Mul(x, array), g.weight("shift", array))
    array[:] = 7
    np.testing.assert_array_equal(run_plain(g.build(y=y), {"x": X})[0], X + 1)


def test_outputs_with_any_names_and_a_second_build(g, x, tmp_path):
    y = g.relu(x)
    first = g.build(**{"a b/ü:0": y, "same": y, "input": x, y.name: g.tanh(y)})
    second = g.build(z=g.op.Neg(y))
    check_as_a_stranger(tmp_path, first, second)
    assert [output.name for output in first.graph.output] == ["a b/ü:0", "same", "input", y.name]
    relu = X.clip(0)
    np.testing.assert_allclose(run_plain(first, {"x": X}), [relu, relu, X, np.tanh(relu)], 1e-6)
    assert [node.op_type for node in second.graph.node] == ["Relu", "Neg"]


def test_our_operators_in_branches(g, x, tmp_path):
    def branch(body):
        return g.subgraph(lambda op: body(), [], [ir.val("result", x.dtype, x.shape)])

    flag = g.input("flag", onnx.TensorProto.BOOL, [])
    then, otherwise = branch(lambda: g.relu(g.op.Mul(x, 2))), branch(lambda: g.tanh(x))
    model = g.build(y=g.op.If(flag, then_branch=then, else_branch=otherwise))
    check_as_a_stranger(tmp_path, model)
    for value, expected in ((True, 2 * X.clip(0)), (False, np.tanh(X))):
        got = run_kernels(model, {"x": X, "flag": np.array(value)})[0]
        np.testing.assert_allclose(got, expected, 1e-6)


def test_a_loop_that_reads_outer_values(g, x, tmp_path):
    doubled = g.op.Mul(x, 2)

    def step(op, index, going, total):
        return op.Identity(going), g.relu(op.Add(op.Mul(total, 1), doubled))

    index, going = ir.val("index", ir.DataType.INT64, []), ir.val("going", ir.DataType.BOOL, [])
    inputs = [index, going, ir.val("total", x.dtype, x.shape)]
    body = g.subgraph(step, inputs, [ir.Value(name="still"), ir.Value(name="next")])
    total = g.op.Loop(3, True, x, body=body)
    assert total.dtype == ir.DataType.FLOAT
    total.shape = x.shape  # ONNX lets a loop change it
    model = g.build(y=total)
    check_as_a_stranger(tmp_path, model)
    np.testing.assert_allclose(run_kernels(model, {"x": X})[0], 7 * X.clip(0), 1e-6)
