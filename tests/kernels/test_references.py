"""Results from other frameworks, and the cases on which they are wrong."""

import importlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx.backend.test.case import node as node_cases
from onnx.helper import get_attribute_value

from ortact.operators import OPERATORS

PADDLE = Path(__file__).parents[1] / "data" / "paddle"
PADDLE_CASES = json.loads((PADDLE / "index.json").read_text())
INF, NAN = math.inf, math.nan


def from_paddle(op, given):
    if op == "lrn":
        axis = -1 if given["data_format"] == "NHWC" else 1
        size, alpha = given["n"], given["alpha"] * given["n"]
        return "LRN", {
            "size": size,
            "alpha": alpha,
            "beta": given["beta"],
            "bias": given["k"],
            "axis": axis,
        }
    if op == "local_response_norm":
        shared = {key: given[key] for key in ("size", "alpha", "beta")}
        return "LRN", {**shared, "bias": given["k"], "before": given["size"] // 2}
    return op.title().replace("_", ""), {} if op == "relu6" else given


@pytest.mark.parametrize("case", PADDLE_CASES)
def test_paddle(kernels, case):
    entry = PADDLE_CASES[case]
    name, attributes = from_paddle(entry["op"], entry["attributes"])
    data = {key: torch.tensor(array) for key, array in np.load(PADDLE / f"{case}.npz").items()}
    s = data["y" if OPERATORS[f"{name}Grad"].inputs[0] == "Y" else "x"]

    def grad(upstream, **order):
        return kernels(f"{name}Grad", s, upstream, **attributes, **order)

    got = {"y": kernels(name, data["x"], **attributes), "dx": grad(data["dy"])}
    if "ddx" in data:
        dy, ddx = data["dy"], data["ddx"]
        got["ddy"] = grad(ddx)
        got["dx2"] = got["dy_new"] = grad(ddx * dy, order=2)
    if "d_ddy" in data:
        d_dy_new, d_ddy = data["d_dy_new"], data["d_ddy"]
        got["d_y"] = grad(d_dy_new * ddx * dy, order=3) + grad(d_ddy * ddx, order=2)
        got["d_dy"] = grad(d_dy_new, order=2) * ddx
        got["d_ddx"] = grad(d_dy_new, order=2) * dy + grad(d_ddy)
    for key in data.keys() - {"x", "dy", "ddx", "d_dy_new", "d_ddy", "mid"}:
        tolerance = entry["tolerance"]
        np.testing.assert_allclose(got[key], data[key], tolerance, tolerance, err_msg=key)


@pytest.fixture(scope="module")
def onnx_cases():
    """Importing a module of cases records them."""
    for name in ("mish", "lrn"):
        importlib.import_module(f"{node_cases.__name__}.{name}")
    return {case.name: case for case in node_cases._NodeTestCases}


@pytest.mark.parametrize("name", ["test_mish", "test_lrn", "test_lrn_default"])
def test_onnx_node_cases(kernels, onnx_cases, name):
    case = onnx_cases[name]
    (node,) = case.model.graph.node
    (([x], [y]),) = case.data_sets
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    got = kernels(node.op_type, torch.tensor(x), **attributes)
    np.testing.assert_allclose(got, y, case.rtol, case.atol)


ONE_TO_SIX = [[1, 2, 3, 4, 5, 6]]
EVEN = {"size": 4, "alpha": 1.0, "beta": 1.0}


@pytest.mark.parametrize(
    ("name", "dtype", "attributes", "x", "right"),
    [
        ("Mish", "float32", {}, [-15, -17], [-4.589e-6, -7.04e-7]),
        ("Mish", "float32", {}, [-INF, INF, NAN], [0, INF, NAN]),
        ("MishGrad", "float32", {}, [-INF, INF], [0, 1]),
        ("Softplus", "float32", {}, [-12.3392], [4.3768e-6]),
        ("Softplus", "float16", {"threshold": INF}, [100], [100]),
        ("Softplus", "float64", {"threshold": INF}, [800], [800]),
        ("MishGrad", "float32", {"order": 2}, [100, INF, -INF], [0, 0, 0]),
        ("MishGrad", "float32", {"threshold": 1.0}, [1.5], [1.1762]),
        ("SoftReluGrad", "float32", {"threshold": 2.0}, [-5, 1.9], [0, 0.8699]),
        ("Maxout", "float32", {"groups": 3}, [[5, NAN, 2]], [[NAN]]),
        ("Maxout", "float32", {"groups": 2}, [[-INF, -INF]], [[-INF]]),
        ("LRN", "float32", EVEN, ONE_TO_SIX, [[0.2222, 0.2353, 0.2069, 0.1778, 0.2469, 0.3692]]),
        (
            "LRN",
            "float64",
            {**EVEN, "before": 2},
            ONE_TO_SIX,
            [[0.4444, 0.4444, 0.3529, 0.2759, 0.2222, 0.2963]],
        ),
        (
            "LRN",
            "float32",
            {"size": 3, "alpha": 3.0},
            [[1e4, 1, 1, 1, 1, 1]],
            [[0.01, 1e-6, 0.3536, 0.3536, 0.3536, 0.4387]],
        ),
        ("LRN", "float32", {"size": 3, "alpha": 3.0}, [[INF, 1, 1, 1]], [[NAN, 0, 0.3536, 0.4387]]),
    ],
)
def test_where_other_libraries_are_wrong(kernels, name, dtype, attributes, x, right):
    x = torch.tensor(x, dtype=getattr(torch, dtype))
    inputs = [x, torch.ones_like(x)] if name.endswith("Grad") else [x]
    np.testing.assert_allclose(kernels(name, *inputs, **attributes), right, rtol=4e-4)
