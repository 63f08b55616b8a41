import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import exact
from ortact.operators import ACTIVATIONS, OPERATORS
from tests.kernels import support
from tests.kernels.support import along, arithmetic, assert_same, assert_ulps, normal

NAMES = [formula.__name__ for formula in ACTIVATIONS]
FUSED = [op for op in OPERATORS.values() if op.fused and op.formula in ACTIVATIONS]
INF = math.inf


def every_kind_of_input(dtype):
    """All 65,536 values of a half type; otherwise the middle, both tails and every magnitude."""
    if torch.finfo(dtype).bits == 16:
        return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    info = torch.finfo(dtype)
    reach = 1.25 * -math.log(info.tiny)
    random = np.random.default_rng(0)
    magnitudes = np.exp2(random.uniform(math.log2(info.tiny) - 20, math.log2(info.max), 4000))
    parts = [random.uniform(-limit, limit, 12000) for limit in (2, 25, reach)]
    edges = [0, -0.0, 0.5, -0.5, 6, 20, 40, -40, info.max, -info.max, INF, -INF, math.nan]
    return torch.tensor(np.concatenate([*parts, magnitudes, -magnitudes, edges])).to(dtype)


@pytest.mark.parametrize("name", NAMES)
def test_values_are_within_4_ulp(kernels, name, dtype):
    x = every_kind_of_input(dtype)
    assert_ulps(kernels(name, x), exact.activation(name, exact.widen(x)), 4)


@pytest.mark.parametrize("name", NAMES)
def test_gradients_are_within_16_ulp(kernels, name, dtype):
    s = every_kind_of_input(dtype)
    s = s[~s.isnan()]
    if name in ("Sigmoid", "Tanh"):
        s = s[s.abs() <= 1]
    dy = normal(s.shape, dtype)
    for order in (1, 2, 3):
        slope = exact.activation(name, exact.widen(s), order)
        want = exact.Exact(*(part * exact.widen(dy) for part in slope))
        assert_ulps(kernels(f"{name}Grad", s, dy, order=order), want, 16, is_gradient=True)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        *[("Mish", {"threshold": value}) for value in (-INF, -2.0, 0.0, 1.0, 15.0, INF)],
        *[("SoftRelu", {"threshold": value}) for value in (0.0, 2.0, INF)],
        *[("Softplus", {"beta": beta, "threshold": INF}) for beta in (2.0, -0.5)],
        ("Softplus", {"beta": 2.0, "threshold": 3.0}),
        ("Softplus", {"beta": -4.0, "threshold": -1.0}),
        *[("LeakyRelu", {"alpha": value}) for value in (-1.5, 2.5)],
        *[("HardShrink", {"threshold": value}) for value in (-0.5, 0.0, INF)],
    ],
    ids=str,
)
def test_other_attributes(kernels, name, attributes, dtype):
    x = torch.cat([normal([2000], dtype, scale=5), torch.arange(-3, 3.5, 0.5).to(dtype)])
    x = torch.cat([x, torch.tensor([-1e4, 1e4, torch.finfo(dtype).max], dtype=dtype)])
    wide = exact.widen(x)
    assert_ulps(kernels(name, x, **attributes), exact.activation(name, wide, **attributes), 8)
    for order in (1, 2, 3):
        got = kernels(f"{name}Grad", x, torch.ones_like(x), order=order, **attributes)
        want = exact.activation(name, wide, order, **attributes)
        # Above a negative threshold, tanh(x) near 0 is itself a difference of terms near 1.
        if attributes.get("threshold", 1) <= 0 and name == "Mish" and order == 3:
            want = want._replace(largest_term=np.maximum(want.largest_term, abs(wide) < 1))
        assert_ulps(got, want, 16, is_gradient=True)


def _softplus(x):
    return mpmath.log1p(mpmath.exp(x))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Mish", lambda x: x * mpmath.tanh(x if x > 20 else _softplus(x))),
        ("SoftRelu", _softplus),
        ("Softplus", lambda x: x if x > 20 else _softplus(x)),
    ],
)
def test_derivatives_match_mpmath(kernels, name, function):
    x = torch.tensor([-35, -17, -4.5, -1.1, -0.2, 0, 0.7, 3, 11, 19, 30], dtype=torch.float64)
    with mpmath.workdps(80):
        want = [list(mpmath.diffs(function, mpmath.mpf(point), 3)) for point in x.tolist()]
    got = [kernels(name, x)]
    got += [kernels(f"{name}Grad", x, torch.ones_like(x), order=order) for order in (1, 2, 3)]
    np.testing.assert_allclose(torch.stack(got, 1), np.array(want, float), rtol=1e-13, atol=1e-60)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Mish", torch.nn.functional.mish),
        ("SoftRelu", lambda x: x.clamp(-40, 40).exp().log1p()),
        ("Softplus", torch.nn.functional.softplus),
        ("LeakyRelu", lambda x: torch.nn.functional.leaky_relu(x, float(np.float32(0.01)))),
        ("HardShrink", torch.nn.functional.hardshrink),
        ("Relu", torch.relu),
        ("Relu6", torch.nn.functional.relu6),
        ("Sigmoid", torch.sigmoid),
        ("Tanh", torch.tanh),
    ],
)
def test_gradients_match_autograd(kernels, name, function):
    x = torch.cat([normal([500], torch.float64, scale=4), torch.tensor([0, 6, 0.5, -0.5])])
    dy = normal(x.shape, x.dtype, 1)
    y, (dx,) = torch.autograd.functional.vjp(function, (x,), dy)
    torch.testing.assert_close(kernels(name, x), y, rtol=1e-13, atol=1e-14)
    s = y if OPERATORS[f"{name}Grad"].inputs[0] == "Y" else x
    torch.testing.assert_close(kernels(f"{name}Grad", s, dy), dx, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize(
    "shape", [(), (0,), (3, 0, 2), (1,), (9,), (2, 3, 1, 2, 5), (70001,)], ids=str
)
def test_any_shape_and_alignment(kernels, shape, dtype):
    x, dy = normal(shape, dtype, scale=3), normal(shape, dtype, 1)
    y = kernels("Mish", x)
    assert_ulps(y, exact.activation("Mish", exact.widen(x)), 4)
    dx = kernels("MishGrad", x, dy)
    for offsets in [(1, 1, 1), (0, 3, 0), (5, 2, 7)]:
        assert_same(kernels("Mish", x, offsets=offsets), y)
        assert_same(kernels("MishGrad", x, dy, offsets=offsets), dx)


@settings(max_examples=150)
@given(
    st.sampled_from(FUSED),
    support.dtypes,
    st.sampled_from([1, 3, 8, 24, 64, 100]).flatmap(support.layouts),
    support.offsets,
)
def test_fused_forms_round_once(kernels, operator, dtype, layout, offsets):
    shape, axis = layout
    name = operator.formula.__name__
    x, other, bias = (
        normal(shape, dtype, 1, 2),
        normal(shape, dtype, 2),
        normal([shape[axis]], dtype),
    )
    inputs = [{"X": x, "B": bias}.get(role, other) for role in operator.inputs]
    attributes = {"axis": axis} if "bias" in operator.fused else {}
    got = kernels(operator.name, *inputs, offsets=offsets, **attributes)

    s = arithmetic(x)
    if "bias" in operator.fused:
        s = s + along(bias, axis, len(shape))
    if "add_before" in operator.fused:
        s = s + other
    want = exact.activation(name, exact.widen(s), int(operator.is_gradient))
    if operator.is_gradient:
        assert_ulps(got, exact.Exact(*(part * exact.widen(other) for part in want)), 16, True)
    elif "add_after" in operator.fused:
        # The sum may cancel, so the unit is an ulp of its larger term.
        want = exact.total(want.value, exact.widen(other))
        error = abs(exact.widen(got) - want.value)
        assert (
            error
            <= (1.5 if x.element_size() == 2 else 5) * torch.finfo(dtype).eps * want.largest_term
            + torch.finfo(dtype).tiny
        ).all()
    else:
        assert_ulps(got, want, 4)


@pytest.mark.parametrize("shape", [(70001, 1), (23, 4099), (9, 4099, 2), (3, 700, 49)], ids=str)
def test_each_element_gets_its_channels_bias(kernels, dtype, shape):
    x, bias = normal(shape, dtype), normal([shape[1]], dtype, 1)
    want = (arithmetic(x) + along(bias, 1, x.ndim)).relu().to(dtype)
    support.assert_same(kernels("BiasRelu", x, bias), want)


@pytest.mark.parametrize("inner", [1, 7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 130])
@pytest.mark.parametrize("channels", [1, 3, 1100])
def test_the_bias_keeps_step_across_samples_and_tasks(kernels, dtype, channels, inner):
    x = normal([140_000 // (channels * inner) + 1, channels, inner], dtype)
    bias = normal([channels], dtype, 1)
    want = (arithmetic(x) + bias[:, None]).relu().to(dtype)
    support.assert_same(kernels("BiasRelu", x, bias), want)
