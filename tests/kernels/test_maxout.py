import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import support
from tests.kernels.support import along, arithmetic, assert_same, normal


def pytorch_maxout(x, groups, axis, strided):
    """torch.max propagates NaN, and gives the gradient to the first maximum or NaN."""
    axis %= x.ndim
    split = (groups, -1) if strided else (-1, groups)
    return x.unflatten(axis, split).max(axis + (not strided)).values


def check(kernels, x, bias=None, offsets=(0, 0, 0, 0), **attributes):
    wide = arithmetic(x)
    inputs, prefix = [x], ""
    if bias is not None:
        wide = wide + along(bias, attributes["axis"], x.ndim)
        inputs, prefix = [x, bias], "Bias"
    wide = wide.clone().requires_grad_()
    y = pytorch_maxout(wide, **attributes)
    dy = normal(y.shape, x.dtype, 7)
    (dx,) = torch.autograd.grad(y, wide, arithmetic(dy))
    got = kernels(f"{prefix}Maxout", *inputs, offsets=offsets, **attributes)
    assert_same(got, y.detach().to(x.dtype))
    got = kernels(f"{prefix}MaxoutGrad", *inputs, dy, offsets=offsets, **attributes)
    assert_same(got, dx.to(x.dtype))


@settings(max_examples=250)
@given(st.data(), support.dtypes, support.offsets, support.seeds, st.booleans(), st.booleans())
def test_random_cases_match_pytorch(kernels, data, dtype, offsets, seed, strided, with_bias):
    groups = data.draw(st.sampled_from([1, 2, 2, 2, 3, 4, 5, 8, 16, 300]))
    channels = groups * data.draw(st.sampled_from([1, 2, 3, 8, 17, 48]))
    shape, axis = data.draw(support.layouts(channels))
    # Few distinct values make ties common; the extremes become infinities and NaN.
    x = normal(shape, dtype, seed, 2).round()
    x = torch.where(x.abs() == 4, x * math.inf, torch.where(x.abs() == 5, math.nan, x))
    bias = normal([channels], dtype, seed) if with_bias else None
    check(kernels, x, bias, offsets, groups=groups, axis=axis, strided=int(strided))


@pytest.mark.parametrize("strided", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 12, 55, 55), 1), ((2, 6, 101, 101), 1), ((3, 27, 27, 96), 3)], ids=str
)
def test_several_tiles_and_tasks(kernels, dtype, shape, axis, strided):
    for groups, bias in itertools.product((2, 3), (None, normal([shape[axis]], dtype, 1))):
        check(kernels, normal(shape, dtype), bias, groups=groups, axis=axis, strided=strided)


@settings(max_examples=100)
@given(st.data(), support.dtypes, support.offsets, st.booleans(), st.booleans())
def test_with_a_pool(kernels, data, dtype, offsets, strided, channels_last):
    groups, size = (data.draw(st.sampled_from([1, 2, 2, 2, 3, 4])) for _ in range(2))
    channels = groups * data.draw(st.sampled_from([1, 3, 8, 48]))
    plane = [
        size * data.draw(st.sampled_from([1, 2, 7, 30])) + data.draw(st.integers(0, 2))
        for _ in "hw"
    ]
    x, bias = normal([2, channels, *plane], dtype), normal([channels], dtype, 1)
    x[x > 3] = math.nan
    want = pytorch_maxout(arithmetic(x) + along(bias, 1, 4), groups, 1, strided)
    want = torch.nn.functional.max_pool2d(want, size).to(dtype)
    axis = -1 if channels_last else 1
    attributes = {"groups": groups, "size": size, "axis": axis, "strided": int(strided)}
    got = kernels("BiasMaxoutPool", x.movedim(1, axis), bias, offsets=offsets, **attributes)
    assert_same(got.movedim(axis, 1), want)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)], ids=str)
def test_empty(kernels, shape):
    x = torch.empty(shape)
    y = kernels("Maxout", x, groups=2)
    assert y.shape == (shape[0], shape[1] // 2, shape[2])
    assert kernels("MaxoutGrad", x, y, groups=2).shape == shape


@pytest.mark.parametrize("strided", [0, 1])
@pytest.mark.parametrize("inner", [1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 33, 70])
@pytest.mark.parametrize(("groups", "outputs"), [(2, 1), (4, 3), (3, 2), (7, 1), (13, 5)])
def test_rows_of_every_width_in_several_tasks(kernels, dtype, groups, outputs, inner, strided):
    channels = groups * outputs
    x = normal([140_000 // (channels * inner) + 1, channels, inner], dtype, scale=2).round()
    check(kernels, x, normal([channels], dtype, 1), groups=groups, axis=1, strided=strided)


@pytest.mark.parametrize("strided", [0, 1])
@pytest.mark.parametrize(("side", "size"), [(1, 1), (2, 2), (3, 2), (5, 3), (7, 2), (13, 3)])
def test_a_pool_over_many_small_planes(kernels, dtype, side, size, strided):
    x, bias = normal([20_000 // side**2, 9, side, side], dtype), normal([9], dtype, 1)
    want = pytorch_maxout(arithmetic(x) + along(bias, 1, 4), 3, 1, strided)
    got = kernels("BiasMaxoutPool", x, bias, groups=3, size=size, strided=strided)
    assert_same(got, torch.nn.functional.max_pool2d(want, size).to(dtype))


@pytest.mark.parametrize("strided", [0, 1])
@pytest.mark.parametrize("shape", [(3, 70_002, 1), (2, 20_002, 3), (2, 2048, 49)], ids=str)
def test_a_bias_too_large_to_spell_out(kernels, dtype, shape, strided):
    x = normal(shape, dtype, scale=2).round()
    check(kernels, x, normal([shape[1]], dtype, 1), groups=2, axis=1, strided=strided)
