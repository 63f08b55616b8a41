import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import exact
from tests.kernels import support
from tests.kernels.support import along, arithmetic, assert_ulps, normal


def check(kernels, x, offsets=(0, 0, 0, 0), **attributes):
    # The bounds are for the usual sizes. Beyond them, rounding grows with the root of the window.
    window = min(attributes["size"], x.shape[attributes.get("axis", 1)])
    growth = math.sqrt(max(window / 33, 1))
    dy = normal(x.shape, x.dtype, 7)
    got = kernels("LRN", x, offsets=offsets, **attributes)
    assert_ulps(got, exact.lrn(exact.widen(x), **attributes), 8 * growth)
    got = kernels("LRNGrad", x, dy, offsets=offsets, **attributes)
    want = exact.lrn(exact.widen(x), exact.widen(dy), **attributes)
    assert_ulps(got, want, 16 * growth, is_gradient=True)


@st.composite
def attribute_sets(draw):
    size = draw(st.sampled_from([1, 2, 3, 4, 5, 5, 5, 5, 7, 11, 16, 33]))
    attributes = {
        "size": size,
        "alpha": draw(st.sampled_from([1e-4, 0.3, 5.0])),
        "beta": draw(st.sampled_from([0.75, 0.75, 0.5, 1.0, 0.3, -0.6])),
        "bias": draw(st.sampled_from([1.0, 2.0, 0.01])),
    }
    if draw(st.integers(0, 3)) == 0:
        attributes["before"] = draw(st.integers(0, size - 1))
    return attributes


layouts = st.sampled_from([1, 2, 3, 8, 16, 17, 24, 50, 96, 300]).flatmap(support.layouts)


@settings(max_examples=200)
@given(support.dtypes, layouts, attribute_sets(), support.offsets, support.seeds)
def test_random_cases(kernels, dtype, layout, attributes, offsets, seed):
    shape, axis = layout
    check(kernels, normal(shape, dtype, seed, 8), offsets, axis=axis, **attributes)


@settings(max_examples=80)
@given(support.dtypes, layouts, attribute_sets(), support.offsets)
def test_with_bias_and_relu(kernels, dtype, layout, attributes, offsets):
    shape, axis = layout
    x, bias = normal(shape, dtype, 1, 8), normal([shape[axis]], dtype, 2, 3)
    rectified = (arithmetic(x) + along(bias, axis, x.ndim)).relu()
    got = kernels("BiasReluLRN", x, bias, offsets=offsets, axis=axis, **attributes)
    assert_ulps(got, exact.lrn(exact.widen(rectified), axis=axis, **attributes), 8)


@pytest.mark.parametrize("size", [5, 9])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2, 40, 55, 55), 1),
        ((3, 192, 13, 13), 1),
        ((2, 48, 28, 28), 1),
        ((2, 13, 27, 96), 3),
        ((2, 20001), 1),
    ],
    ids=str,
)
def test_several_tiles_and_tasks(kernels, dtype, shape, axis, size):
    check(kernels, normal(shape, dtype, scale=30), size=size, axis=axis)


@pytest.mark.parametrize(
    ("shape", "size"), [((2, 700, 3), 600), ((1, 400, 40), 801), ((2, 9, 5), 2**40)], ids=str
)
def test_long_windows(kernels, shape, size):
    check(kernels, normal(shape, torch.float32, scale=3), size=size, alpha=1.0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "attributes", [{"size": 5}, {"size": 3, "bias": 0.0, "beta": 0.5}], ids=str
)
@pytest.mark.parametrize(("shape", "axis"), [((2, 24, 35), 1), ((70, 24), 1)], ids=str)
def test_squares_that_overflow_or_vanish(kernels, dtype, attributes, shape, axis):
    magnitudes = torch.logspace(-30, 30, 70, dtype=torch.float64)
    magnitudes = magnitudes.view(2, 1, 35) if len(shape) == 3 else magnitudes.view(70, 1)
    check(kernels, (normal(shape, torch.float64) * magnitudes).to(dtype), axis=axis, **attributes)


@pytest.mark.parametrize("special", [math.inf, math.nan])
@pytest.mark.parametrize(("size", "beta"), [(3, 0.75), (5, 0.75), (5, 0.6)])
@pytest.mark.parametrize("shape", [(3, 32), (3, 23), (2, 32, 19)], ids=str)
def test_a_special_value_affects_only_its_window(kernels, dtype, shape, size, beta, special):
    x = normal(shape, dtype)
    x[1, 0] = x[0, 15] = special
    check(kernels, x, size=size, alpha=1.0, beta=beta)
    assert kernels("LRN", x, size=size)[0, 15 + size :].isfinite().all()


@pytest.mark.parametrize(
    "attributes",
    [
        {"bias": 0.0},
        {"alpha": 0.0},
        {"bias": -1.0, "alpha": 0.0, "beta": 1.0},
        {"alpha": -1e-3},
        {"beta": 0.0},
    ],
    ids=str,
)
def test_unusual_attributes(kernels, dtype, attributes):
    x = normal([2, 20, 9], dtype)
    x[0, 5:12, 3] = 0
    check(kernels, x, size=5, **attributes)


@pytest.mark.parametrize("size", [1, 4, 5, 20])
def test_matches_autograd(kernels, size):
    x, dy = normal([2, 9, 3, 4], torch.float64), normal([2, 9, 3, 4], torch.float64, 1)
    y, dx = torch.autograd.functional.vjp(
        lambda x: torch.nn.functional.local_response_norm(x, size, 0.5, 0.75, 2.0), x, dy
    )
    attributes = {"size": size, "alpha": 0.5, "bias": 2.0, "before": size // 2}
    np.testing.assert_allclose(kernels("LRN", x, **attributes), y, rtol=1e-13)
    np.testing.assert_allclose(kernels("LRNGrad", x, dy, **attributes), dx, rtol=1e-13, atol=1e-15)


def test_empty(kernels):
    for shape in [(0, 4, 3), (2, 0, 3), (2, 4, 0)]:
        x = torch.empty(shape)
        assert kernels("LRN", x, size=3).shape == kernels("LRNGrad", x, x, size=3).shape == shape


@pytest.mark.parametrize("plane", [32, 33, 34, 35, 125, 1031])
def test_planes_that_end_anywhere_in_a_pack(kernels, dtype, plane):
    x, bias = normal([3, 48, plane], dtype, scale=8), normal([48], dtype, 1)
    x.view(-1)[::331] = min(torch.finfo(dtype).max, 1e30)  # too large for the fast formulas
    check(kernels, x, size=5)
    rectified = (arithmetic(x) + bias[:, None]).relu()
    assert_ulps(
        kernels("BiasReluLRN", x, bias, size=5), exact.lrn(exact.widen(rectified), size=5), 8
    )


@pytest.mark.parametrize(("size", "before"), [(12, 0), (13, 12), (16, 8), (33, 3)])
@pytest.mark.parametrize(
    "shape", [(2, 500, 70), (2, 20, 1500), (700, 64), (90, 40, 3), (2, 20001)], ids=str
)
def test_long_windows_in_several_tiles(kernels, dtype, shape, size, before):
    x = normal(shape, dtype, scale=8)
    x.view(-1)[::1009] = 1e4  # would cancel in a sum that subtracts
    check(kernels, x, size=size, before=before, alpha=0.3)


@pytest.mark.parametrize(("shape", "size"), [((2, 96, 2000), 33), ((10_000, 30), 29)], ids=str)
def test_a_steep_power_of_a_long_window(kernels, shape, size):
    x = normal(shape, torch.float32, scale=8)
    check(kernels, x, size=size, alpha=5.0, beta=1.5)


@pytest.mark.parametrize("channels", [7, 40, 64])
def test_every_reach_on_both_sides(kernels, dtype, channels):
    x = normal([45, channels], dtype, scale=8)
    for before in range(18):
        check(kernels, x, size=18, before=before, alpha=1.0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(180001, 100), (7, 300, 9008), (14001, 20, 35)], ids=str)
def test_threads_that_take_several_turns(kernels, dtype, shape):
    """The tensor repeats one sample, so that the reference is quick."""
    x, dy = (normal([1, *shape[1:]], dtype, seed, 8) for seed in (1, 2))
    attributes = {"size": 7, "alpha": 1.0}
    wide = exact.widen(x), exact.widen(dy)
    for name, count, bound in [("LRN", 1, 8), ("LRNGrad", 2, 16)]:
        got = kernels(name, *(t.expand(shape) for t in (x, dy)[:count]), **attributes)
        want = exact.lrn(*wide[:count], **attributes)
        for extreme in (got.amin(0, True), got.amax(0, True)):
            assert_ulps(extreme, want, bound, is_gradient=count == 2)


@pytest.mark.parametrize("offsets", [(0, 0, 0), (1, 1, 1), (0, 3, 2)], ids=str)
@pytest.mark.parametrize("shape", [(3, 49, 36), (3, 50, 35), (2, 51, 33), (150, 50)], ids=str)
def test_channels_that_end_anywhere_in_a_run(kernels, dtype, shape, offsets):
    x, bias = normal(shape, dtype, scale=8), normal([shape[1]], dtype, 1)
    x.view(-1)[::1931] = min(torch.finfo(dtype).max, 1e30)  # too large for the fast formulas
    check(kernels, x, offsets, size=5, beta=0.6)
    rectified = (arithmetic(x) + along(bias, 1, x.ndim)).relu()
    got = kernels("BiasReluLRN", x, bias, offsets=offsets, size=5)
    assert_ulps(got, exact.lrn(exact.widen(rectified), size=5), 8)


@pytest.mark.parametrize("special", [math.inf, math.nan])
def test_a_special_value_in_dy_stays_in_its_pixel(kernels, dtype, special):
    x, dy = normal([40, 11], dtype), normal([40, 11], dtype, 1)
    dy[20, 0] = dy[20, 10] = special
    finite = kernels("LRNGrad", x, dy, size=7).isfinite().all(1)
    assert finite.tolist() == [pixel != 20 for pixel in range(40)]
