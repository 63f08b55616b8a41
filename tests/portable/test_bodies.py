"""Function bodies give what the kernels give, in every runtime, at every opset."""

import functools
import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import ortact
from ortact.operators import ACTIVATIONS, ELEMENT_TYPES, OPERATORS
from portable.runners import (
    check_as_a_stranger,
    run_kernels,
    run_plain,
    run_reference,
    run_standardized,
)


def runtime_loads(opset):
    g = ortact.GraphBuilder(opset)
    try:
        return bool(run_plain(g.build(y=g.op.Neg(1.0)), {}))
    except Fail:
        return False


NEWEST_OPSET = next(filter(runtime_loads, range(onnx.defs.onnx_opset_version(), 0, -1)))
INF, NAN = math.inf, math.nan
RUNNERS = pytest.mark.parametrize("run", [run_plain, run_reference, run_standardized])
# Half types are rounded once, so two results may be neighbours.
RELATIVE = {"float32": 1e-5, "float64": 1e-13, "float16": 2**-10, "bfloat16": 2**-7}
REQUIRED_ATTRIBUTES = {
    "Maxout": {"groups": 3},
    "LRN": {"size": 4, "alpha": 0.5},
    "MaxPool": {"kernel_h": 2, "kernel_w": 3, "pad_w": 1},
}


class Case:
    """Several nodes in one model. Python cannot feed bfloat16, so values travel as float64."""

    def __init__(self, opset=18):
        self.g, self.feeds, self.outputs = ortact.GraphBuilder(opset), {}, {}

    def input(self, array, dtype):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array, np.float64).astype(dtype).astype(np.float64)
        value = self.g.input(name, "float64", [None] * np.ndim(array))
        return self.g.op.Cast(value, to=ir.DataType.from_numpy(np.dtype(dtype)))

    def add(self, operator, *inputs, **attributes):
        result = self.g.apply(operator, *inputs, **attributes)
        name = f"{operator} {attributes} {len(self.outputs)}"
        self.outputs[name] = self.g.op.Cast(result, to=ir.DataType.DOUBLE)

    @functools.cached_property
    def model(self):
        return self.g.build(**self.outputs)

    def compare(self, run, rtol, atol):
        expected = run_kernels(self.model, self.feeds)
        for name, got, want in zip(
            self.outputs, run(self.model, self.feeds), expected, strict=True
        ):
            np.testing.assert_allclose(got, want, rtol, atol, err_msg=name, strict=True)


def add_every_operator(case, dtype, shape, operators):
    random = np.random.default_rng(0)
    x, other = (case.input(random.normal(0, 2, shape), dtype) for _ in range(2))
    bias = case.input(random.normal(size=shape[1]), dtype)
    narrow = case.input(random.normal(size=(shape[0], shape[1] // 3, *shape[2:])), dtype)
    for name in operators:
        attributes = REQUIRED_ATTRIBUTES.get(OPERATORS[name].formula.__name__, {})
        attributes = attributes | ({"size": 2} if "pool" in OPERATORS[name].fused else {})
        named = {"X": x, "Y": x, "B": bias, "R": other, "dY": narrow if "Maxout" in name else other}
        case.add(name, *(named[input] for input in OPERATORS[name].inputs), **attributes)


@functools.cache
def every_operator(opset, dtype):
    case = Case(opset)
    add_every_operator(case, dtype, (2, 6, 3, 2), OPERATORS)
    return case


@RUNNERS
@pytest.mark.parametrize(
    ("opset", "dtype"),
    [(9, "float16"), (11, "float64"), (13, "bfloat16"), (NEWEST_OPSET, "float32")],
)
def test_every_operator_matches_its_kernel(run, opset, dtype):
    every_operator(opset, dtype).compare(run, RELATIVE[dtype], RELATIVE[dtype])


@pytest.mark.parametrize(("opset", "dtype"), [(13, "float16"), (18, "float32"), (22, "bfloat16")])
def test_bodies_on_each_provider(provider, opset, dtype):
    run = functools.partial(run_plain, provider=provider)
    every_operator(opset, dtype).compare(run, RELATIVE[dtype], RELATIVE[dtype])


def test_every_opset_passes_the_full_check_and_runs(tmp_path):
    models = [every_operator(9, "float16").model, every_operator(NEWEST_OPSET, "float32").model]
    for opset in range(9, NEWEST_OPSET + 1):
        case = Case(opset)
        some = ["BiasMishGrad", "Maxout", "LRNGrad", "MaxPoolGrad"]
        add_every_operator(case, "float32", (2, 6, 3, 2), some)
        case.compare(run_plain, 1e-5, 1e-5)
        models += [case.model, ortact.standardize(case.model)]
    check_as_a_stranger(tmp_path, *models)


@RUNNERS
@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("shape", [(0, 6, 3), (2, 6, 0, 0), (2, 0, 3), (1, 3)])
def test_empty_and_tiny_tensors(run, opset, shape):
    case = Case(opset)
    add_every_operator(case, "float32", shape, ["BiasMish", "Maxout", "MaxoutGrad", "LRNGrad"])
    case.compare(run, 1e-5, 1e-5)


EXTREMES = [NAN, INF, 60000, 800, 100, 60, 20.5, 17, 15, 12.3392, 6, 2, 0.5, 1e-3, 1e-20, 0]
UNUSUAL_ATTRIBUTES = {
    "Mish": [{"threshold": 1}, {"threshold": INF}, {"threshold": -3}],
    "SoftRelu": [{"threshold": 2}, {"threshold": INF}, {"threshold": 0}],
    "Softplus": [{"beta": -2, "threshold": INF}, {"beta": 0.5, "threshold": 1}],
    "LeakyRelu": [{"alpha": -3}],
    "HardShrink": [{"threshold": -1}, {"threshold": INF}],
}


@pytest.mark.parametrize("run", [run_plain, run_reference])
@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_activations_in_the_tails_and_at_the_edges(run, dtype):
    """Relative error only: a tail that cancels to 0 fails."""
    case = Case(11 if dtype == "float32" else 18)
    points = np.array(EXTREMES + [-x for x in EXTREMES])
    x = case.input(points, dtype)
    numbers = points[~np.isnan(points)]
    inputs, ones = case.input(numbers, dtype), case.input(np.ones_like(numbers), dtype)
    outputs = case.input(np.clip(numbers, -1, 6), dtype)
    for activation in ACTIVATIONS:
        name = activation.__name__
        read = inputs if activation.gradient_reads == "X" else outputs
        for attributes in [{}, *UNUSUAL_ATTRIBUTES.get(name, [])]:
            case.add(name, x, **attributes)
            case.add(f"{name}Grad", read, ones, **attributes)
    case.compare(run, RELATIVE[dtype], 2**-24 if dtype == "float16" else 1e-36)


@RUNNERS
def test_higher_orders_share_a_body(run):
    case = Case()
    x = case.input([-INF, -30, -3, -0.4, 0, 0.3, 1.5, 7, 19, 30, 100, INF], "float64")
    y = case.input(np.linspace(-1, 1, 12), "float64")
    for activation in ACTIVATIONS:
        name = activation.__name__
        for attributes in [{}, *UNUSUAL_ATTRIBUTES.get(name, [])]:
            for order in (1, 2, 3):
                read = x if activation.gradient_reads == "X" else y
                case.add(f"{name}Grad", read, y, order=order, **attributes)
    case.compare(run, 1e-12, 1e-15)


@RUNNERS
def test_where_other_libraries_are_wrong(run):
    six = [[1, 2, 3, 4, 5, 6]]
    unit = {"size": 4, "alpha": 1, "beta": 1}
    three = {"size": 3, "alpha": 3}
    rows = [
        ("Mish", "float32", [[-15, -17]], {}, [-4.589e-6, -7.04e-7]),
        ("Mish", "float32", [-15], {}, -4.589e-6),
        ("Softplus", "float32", [[-12.3392]], {}, [4.3768e-6]),
        ("Softplus", "float16", [[100]], {"threshold": INF}, [100]),
        ("MishGrad", "float32", [[1.5], [1]], {"threshold": 1}, [1.1762]),
        ("SoftReluGrad", "float32", [[-5, 1.9], [1, 1]], {"threshold": 2}, [0, 0.8699]),
        ("Maxout", "float32", [[[5, NAN, 2]]], {"groups": 3}, [[NAN]]),
        ("Maxout", "float32", [[[-INF, -INF]]], {"groups": 2}, [[-INF]]),
        ("MaxoutGrad", "float32", [[[1, 3, 3]], [[7]]], {"groups": 3}, [[0, 7, 0]]),
        ("MaxoutGrad", "float32", [[[9, NAN, NAN]], [[INF]]], {"groups": 3}, [[0, INF, 0]]),
        ("MaxoutGrad", "float32", [[[-INF, -INF]], [[7]]], {"groups": 2}, [[7, 0]]),
        ("LRN", "float32", [six], unit, [[0.2222, 0.2353, 0.2069, 0.1778, 0.2469, 0.3692]]),
        ("LRN", "float16", [[[1e4, 1, 1, 1]]], three, [[0.01, 1.013e-6, 0.3536, 0.4387]]),
        ("LRN", "float32", [[[INF, 1, 1, 1]]], three, [[NAN, 0, 0.3536, 0.4387]]),
        ("LRN", "float32", [[[3, 4]]], {"size": 2**40, "alpha": 2**40}, [[0.2606, 0.3474]]),
    ]
    case = Case()
    for operator, dtype, inputs, attributes, _ in rows:
        case.add(operator, *(case.input(array, dtype) for array in inputs), **attributes)
    for got, row in zip(run(case.model, case.feeds), rows, strict=True):
        np.testing.assert_allclose(got, row[-1], rtol=1e-3, err_msg=str(row))


@settings(max_examples=25)
@given(st.data())
def test_any_rank_axis_and_window_in_one_model(data):
    case = Case(data.draw(st.sampled_from([9, 12, 18])))
    random = np.random.default_rng(0)
    for dtype in ("float32", "float64"):
        shape = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=5))
        axis = data.draw(st.integers(-len(shape), len(shape) - 1))
        groups, size = data.draw(st.integers(1, 6)), data.draw(st.integers(1, 14))
        narrow = case.input(random.normal(size=shape), dtype)
        shape[axis] *= groups
        x, dy = (case.input(random.integers(-3, 3, shape), dtype) for _ in range(2))
        bias = case.input(random.normal(size=shape[axis]), dtype)
        maxout = {"groups": groups, "axis": axis, "strided": data.draw(st.integers(0, 1))}
        lrn = {"size": size, "axis": axis, "before": data.draw(st.integers(0, size - 1))}
        case.add("BiasMaxout", x, bias, **maxout)
        case.add("MaxoutGrad", x, narrow, **maxout)
        case.add("BiasReluLRN", x, bias, alpha=2, **lrn)
        case.add("LRNGrad", x, dy, alpha=0.5, beta=1.3, bias=2, **lrn)
    case.compare(
        data.draw(st.sampled_from([run_plain, run_reference, run_standardized])), 1e-5, 1e-6
    )


def test_lrn_gradient_matches_autograd():
    x = torch.randn(2, 7, 3, dtype=torch.float64, generator=torch.manual_seed(0)).requires_grad_()
    torch.nn.functional.local_response_norm(x, 4, alpha=2, k=1.5).backward(x.detach())
    case = Case()
    value = case.input(x.detach().numpy(), "float64")
    case.add("LRNGrad", value, value, size=4, before=2, alpha=2, bias=1.5)
    np.testing.assert_allclose(run_plain(case.model, case.feeds)[0], x.grad, rtol=1e-12)


def test_float32_models_compute_in_float32():
    model = every_operator(NEWEST_OPSET, "float32").model
    casts = (n for function in model.functions for n in function.node if n.op_type == "Cast")
    assert {cast.attribute[0].i for cast in casts} == {onnx.TensorProto.FLOAT}
