import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import support
from tests.kernels.support import arithmetic, assert_same, normal


def check(kernels, x, kernel, stride, pad, channels_last, ceil_mode=False, offsets=(0, 0, 0)):
    wide = arithmetic(x).clone().requires_grad_()
    y = torch.nn.functional.max_pool2d(wide, kernel, stride, pad, ceil_mode=ceil_mode)
    dy = normal(y.shape, x.dtype, 7, 4).round()  # sums of these are exact in any order
    (dx,) = torch.autograd.grad(y, wide, arithmetic(dy))
    attributes = {
        f"{name}_{axis}": value
        for name, pair in {"kernel": kernel, "stride": stride, "pad": pad}.items()
        for axis, value in zip("hw", pair, strict=True)
    }
    if channels_last:
        x, dy, dx = (tensor.movedim(1, -1) for tensor in (x, dy, dx))
    got = kernels(
        "MaxPoolGrad", x, dy, offsets=offsets, axis=-1 if channels_last else 1, **attributes
    )
    assert_same(got, dx.to(x.dtype))


@settings(max_examples=150)
@given(st.data(), support.dtypes, support.offsets, st.booleans(), st.booleans())
def test_random_cases_match_pytorch(kernels, data, dtype, offsets, channels_last, ceil_mode):
    def pair(values):
        return data.draw(st.tuples(*[st.sampled_from(values)] * 2))

    kernel, stride = pair([1, 2, 3, 3, 5, 13]), pair([1, 2, 2, 3, 4])
    pad = tuple(data.draw(st.integers(0, size // 2)) for size in kernel)
    plane = [size + extra for size, extra in zip(kernel, pair([0, 1, 4, 10, 37]), strict=True)]
    shape = [data.draw(st.integers(1, 3)), data.draw(st.sampled_from([1, 3, 8, 24, 72])), *plane]
    x = normal(shape, dtype, data.draw(support.seeds), 2).round()  # with many ties
    x = torch.where(x < data.draw(st.sampled_from([-9, 2])), -math.inf, x)
    check(kernels, x, kernel, stride, pad, channels_last, ceil_mode, offsets)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [((2, 16, 150, 131), 3, 2), ((1, 2, 70, 1100), 2, 2), ((1, 8, 40, 50), 32, 1)],
    ids=str,
)
def test_several_tiles_and_tasks(kernels, dtype, shape, kernel, stride, channels_last):
    check(kernels, normal(shape, dtype), [kernel] * 2, [stride] * 2, [0, 0], channels_last)


def test_the_first_nan_wins(kernels):
    x = torch.tensor([[[[1, math.nan], [math.nan, 5]]]])
    dx = kernels("MaxPoolGrad", x, torch.ones(1, 1, 1, 1), kernel_h=2, kernel_w=2)
    assert dx.tolist() == [[[[0, 1], [0, 0]]]]


@settings(max_examples=300)
@given(st.data(), support.dtypes, support.offsets, st.booleans(), st.sampled_from([2, 3]))
def test_pools_that_halve_the_image(kernels, data, dtype, offsets, ceil_mode, side):
    pad = data.draw(st.tuples(*[st.integers(0, 1)] * 2))
    plane = [data.draw(st.integers(max(side - 2 * each, 1), 70)) for each in pad]
    channels = data.draw(st.sampled_from([1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 40]))
    x = normal([data.draw(st.integers(1, 3)), channels, *plane], dtype, data.draw(support.seeds), 2)
    x = torch.where(x < data.draw(st.sampled_from([-9, 2])), -math.inf, x.round())
    check(kernels, x, [side] * 2, [2, 2], pad, data.draw(st.booleans()), ceil_mode, offsets)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_halving_pool_finds_one_special_value(kernels, dtype, special, side, channels_last):
    for place in [(0, 0, 0, 0), (1, 5, 30, 61), (2, 16, 39, 89), (2, 16, 40, 90)]:
        x = normal([3, 17, 41, 91], dtype)
        x[0, 0, 1, 1], x[place] = -math.inf, special
        check(kernels, x, [side] * 2, [2, 2], [0, 0], channels_last)


@pytest.mark.parametrize(("side", "pad", "ceil_mode"), [(2, 0, False), (3, 0, True), (3, 1, False)])
@pytest.mark.parametrize("plane", [(3, 3), (7, 7), (23, 11), (30, 4)], ids=str)
def test_a_halving_pool_over_many_small_planes(kernels, dtype, plane, side, pad, ceil_mode):
    x = normal([3, 501, *plane], dtype, scale=2).round()
    x[x < 0] = -math.inf
    check(kernels, x, [side] * 2, [2, 2], [pad] * 2, False, ceil_mode)
    x[-1, -1, 1, 1] = math.nan
    check(kernels, x, [side] * 2, [2, 2], [pad] * 2, False, ceil_mode)
