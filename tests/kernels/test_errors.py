"""What the library itself refuses, with no Python layer in front of it."""

import math
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from benchmarks import one_node
from ortact.operators import DOMAIN, OPERATORS
from ortact.runtime import RUNTIME_ERRORS

POOL = {"kernel_h": 2, "kernel_w": 2, "stride_h": 2, "stride_w": 2}


def run(session, shapes):
    """Leaves the output's shape to the kernel."""
    feeds = {f"i{i}": torch.ones(shape).numpy() for i, shape in enumerate(shapes)}
    return session.run(None, feeds)[0]


def start(kernels, name, **attributes):
    inputs = [torch.empty(0)] * len(OPERATORS[name].inputs)
    return kernels.start(one_node.our_model(name, inputs, **attributes))


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("Mish", {"threshold": math.nan}, "'threshold' must be a number"),
        ("Mish", {"threshold": 20}, "'threshold' must be a float"),
        ("Mish", {"threshold": "20"}, "'threshold' must be a float"),
        ("SoftRelu", {"threshold": -1.0}, "'threshold' must be at least 0, not -1"),
        ("Softplus", {"beta": 0.0}, "'beta' must be nonzero"),
        ("MishGrad", {"order": 4}, "'order' must be at most 3, not 4"),
        ("Maxout", {}, "'groups' is required"),
        ("Maxout", {"groups": 0}, "'groups' must be at least 1, not 0"),
        ("Maxout", {"groups": 2.0}, "'groups' must be an int"),
        ("MaxoutGrad", {"groups": [2]}, "'groups' must be an int"),
        ("Maxout", {"groups": 2, "strided": 2}, "'strided' must be at most 1"),
        ("LRN", {"size": 0}, "'size' must be at least 1"),
        ("LRN", {"size": 3, "before": 3}, "'before' is 3, not below 'size' 3"),
        ("LRNGrad", {"size": 3, "alpha": math.inf}, "'alpha' must be finite"),
        ("MaxPoolGrad", {**POOL, "pad_w": 2}, "'pad_w' is 2, not below the kernel's 2"),
    ],
    ids=str,
)
def test_bad_attributes(kernels, name, attributes, message):
    with pytest.raises(RUNTIME_ERRORS, match=f"ortact {name}: attribute {message}"):
        start(kernels, name, **attributes)


@pytest.mark.parametrize(
    ("name", "attributes", "bad", "good", "message"),
    [
        ("Maxout", {"groups": 2}, [[4]], [[1, 4]], r"'axis' is 1, out of range for shape \[4\]"),
        ("LRN", {"size": 3, "axis": -1}, [[]], [[3]], r"'axis' is -1, out of range for shape \[\]"),
        ("Maxout", {"groups": 2}, [[1, 5]], [[1, 4]], "'groups' is 2, .* divide the 5 channels"),
        ("MishGrad", {}, [[2, 3], [3]], [[3], [3]], r"dY has shape \[3\], .* needs \[2, 3\]"),
        ("MaxoutGrad", {"groups": 2}, [[1, 4], [1, 4]], [[1, 4], [1, 2]], r"needs \[1, 2\]"),
        ("LRNGrad", {"size": 1}, [[1, 4], [4, 1]], [[1, 4], [1, 4]], r"dY has shape \[4, 1\]"),
        ("BiasMish", {}, [[2, 3], [2]], [[2, 3], [3]], r"B has shape \[2\], .* needs \[3\]"),
        ("MishAdd", {}, [[2, 3], [1, 3]], [[3], [3]], r"R has shape \[1, 3\]"),
        ("MaxPoolGrad", POOL, [[4, 4], [2, 2]], [[1, 1, 4, 4], [1, 1, 2, 2]], "must have rank 4"),
        (
            "MaxPoolGrad",
            POOL,
            [[1, 1, 4, 4], [1, 1, 1, 2]],
            [[1, 1, 2, 2], [1] * 4],
            "dY has shape",
        ),
    ],
    ids=str,
)
def test_bad_shapes_leave_the_session_usable(kernels, name, attributes, bad, good, message):
    session = start(kernels, name, **attributes)
    with pytest.raises(RUNTIME_ERRORS, match=f"ortact {name}: .*{message}"):
        run(session, bad)
    assert list(run(session, good).shape) == one_node.output_shape(name, good[0], **attributes)


def test_mismatched_types(kernels):
    inputs = [torch.ones(2), torch.ones(2, dtype=torch.float64)]
    with pytest.raises(RUNTIME_ERRORS, match="MishGrad"):
        kernels("MishGrad", *inputs)


def test_a_missing_input(kernels):
    node = helper.make_node("MishGrad", ["i0"], ["y"], domain=DOMAIN)
    with pytest.raises(RUNTIME_ERRORS, match="MishGrad"):
        kernels.start(one_node.model_of([node], [torch.ones(1)]))


NAMES = [name for name in OPERATORS if re.search("Mish|Softplus|Max|LRN", name)]
INTEGERS = st.sampled_from([-(2**63), -5, -1, 0, 1, 1, 2, 2, 3, 5, 2**31, 2**63 - 1])
REALS = st.sampled_from([-math.inf, -3e38, -1.0, 0.0, 1e-45, 0.75, 1.0, 3e38, math.inf, math.nan])
SHAPES = st.lists(st.sampled_from([0, 1, 2, 2, 3, 6, 6]), max_size=5)


@settings(max_examples=150)
@given(st.data(), st.sampled_from(NAMES), SHAPES)
def test_random_nodes_give_a_result_or_a_named_error(kernels, data, name, shape):
    operator = OPERATORS[name]
    attributes = {
        attribute.name: data.draw(INTEGERS if attribute.type is int else REALS)
        for attribute in operator.attributes
        if attribute.default is None or data.draw(st.booleans())
    }
    others = [data.draw(st.just(shape) | SHAPES) for _ in operator.inputs[1:]]
    try:
        outcome = run(start(kernels, name, **attributes), [shape, *others])
    except RUNTIME_ERRORS as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert f"ortact {name}: " in outcome
    else:
        assert list(outcome.shape) == one_node.output_shape(name, shape, **attributes)
