"""Sliding windows, and the three convolutions that are each other's gradients.

A window maps a large tensor to a small one: a Conv's or a pool's input to its output, or a
ConvTranspose's output to its input.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ortact.autodiff.arrays import at_least, crop, pad, with_size
from ortact.autodiff.tensor import Dim, Tensor

# With fewer input channels, most of each vector of the CPU's direct convolution is padding.
_MIN_DIRECT_CHANNELS = 8
_MIN_BLOCK = 4
_TO_THE_START = -(2**62)


@dataclass(frozen=True)
class Window:
    """The geometry along the spatial axes. `before` and `after` are the padding."""

    large: Sequence[Dim]
    small: Sequence[Dim]
    kernel: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]
    group: int

    @property
    def pads(self) -> list[Dim]:
        return [*self.before, *self.after]

    @property
    def reach(self) -> list[Dim]:
        return [(size - 1) * step for size, step in zip(self.kernel, self.dilations, strict=True)]

    @property
    def overhang(self) -> list[Dim]:
        """How far the last window reaches beyond the large tensor; negative if it stops short."""
        axes = zip(self.small, self.strides, self.reach, self.before, self.large, strict=True)
        return [(m - 1) * stride + reach + 1 - before - n for m, stride, reach, before, n in axes]


def window(
    attributes: Mapping[str, Any], large: Tensor, small: Tensor, kernel: Sequence[Dim]
) -> Window:
    """Read the attributes of a convolution or pool, and settle automatic padding."""
    rank, mode = len(kernel), attributes["auto_pad"]
    strides = list(attributes.get("strides", [1] * rank))
    dilations = list(attributes.get("dilations", [1] * rank))
    extra = attributes.get("output_padding", [0] * rank)
    pads: list[Dim] = list(attributes.get("pads", [0] * 2 * rank))
    n, m = large.dims[2:], small.dims[2:]
    if mode.startswith("SAME") or "output_shape" in attributes:
        for axis, stride in enumerate(strides):
            total = (kernel[axis] - 1) * dilations[axis] + extra[axis]
            if stride > 1 or "output_shape" in attributes:
                total = at_least(total + (m[axis] - 1) * stride + 1 - n[axis], 0)
            pads[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            pads[axis + rank] = total - pads[axis]
    group = attributes.get("group", 1)
    return Window(n, m, kernel, strides, dilations, pads[:rank], pads[rank:], group)


def convolve(large: Tensor, weights: Tensor, w: Window) -> Tensor:
    """The small tensor: one weighted sum for each window."""
    return _conv(large, weights, w, w.strides, w.dilations, w.small)


def spread(small: Tensor, weights: Tensor, w: Window) -> Tensor:
    """The large tensor: each element of `small` times the weights, summed where windows overlap."""
    if _is_plain_convolution(weights, w):
        pads = [reach - amount for reach, amount in zip(w.reach * 2, w.pads, strict=True)]
        mirrored = _mirrored(weights, w.group)
        return small.op.Conv(small, mirrored, pads=pads, dilations=w.dilations, group=w.group)
    if _suits_blocks(weights, w):
        return _spread_in_blocks(small, weights, w)
    ends = map(_transposed_ends, w.strides, w.before, w.after, w.overhang)
    trims, extras, missing = map(list, zip(*ends, strict=True))
    result = small.op.ConvTranspose(
        small,
        weights,
        strides=w.strides,
        dilations=w.dilations,
        group=w.group,
        pads=trims * 2,
        output_padding=extras,
    )
    small.op.declare(result, [None] * small.rank)
    starts = [before - trim for before, trim in zip(w.before, trims, strict=True)]
    return crop(pad(result, [0] * len(missing), missing), starts, w.large)


def _suits_blocks(weights: Tensor, w: Window) -> bool:
    """Whether this is an image's first layer, whose few channels ConvTranspose is slow with."""
    sizes: Any = (*weights.shape, *w.pads)
    if (w.group, *w.dilations) != (1, 1, 1) or not all(isinstance(size, int) for size in sizes):
        return False
    _, channels, height, width, top, left, *_ = sizes
    return bool(channels < _MIN_DIRECT_CHANNELS and max(top, 1) < height and max(left, 1) < width)


class _BlockAxis(NamedTuple):
    """One axis of a Conv whose channels are the pixels of a block of the large tensor."""

    taps: np.ndarray  # for each pixel and position in its kernel: the original tap, or one beyond
    stride: int
    before: int
    after: int
    shift: int  # how far the first block starts before the large tensor


def _block_axis(
    kernel: Any, stride: int, before: Any, after: Any, large: Dim, small: Dim
) -> _BlockAxis:
    step, shift = -(-_MIN_BLOCK // stride), before % stride
    block, before = step * stride, before - shift
    first, last = -((kernel - 1 - before) // stride), (block - 1 + before) // stride
    taps = np.arange(block)[:, None] + before - stride * np.arange(first, last + 1)
    if isinstance(large, int) and isinstance(small, int):
        missing = (large + shift - 1) // block * step - small
    else:  # enough for any size
        missing = (kernel - 2 - before - after) // stride
    taps = np.where((taps >= 0) & (taps < kernel), taps, kernel)
    return _BlockAxis(taps, step, -first, max(missing + last + 1, 0), shift)


def _spread_in_blocks(small: Tensor, weights: Tensor, w: Window) -> Tensor:
    op, (outputs, channels, *_) = small.op, weights.dims
    rows, columns = map(_block_axis, w.kernel, w.strides, w.before, w.after, w.large, w.small)
    for axis, taps in ((3, columns.taps), (2, rows.taps)):
        zeros = op.full(with_size(weights.dims, axis, 1), 0, weights.dtype)
        weights = op.Gather(op.Concat(weights, zeros, axis=axis), op.constant(taps), axis=axis)
    (tall, wide), kernel = zip(rows.taps.shape, columns.taps.shape, strict=True)
    weights = weights.transpose(1, 2, 4, 0, 3, 5)
    blocks = op.Conv(
        small,
        weights.reshape([channels * tall * wide, outputs, *kernel]),
        strides=[rows.stride, columns.stride],
        pads=[rows.before, columns.before, rows.after, columns.after],
    )
    batch, _, height, width = op.declare(blocks, [None] * 4).dims
    # The runtime is ten times faster at moving single axes than at DepthToSpace.
    planes = batch * channels
    lines = blocks.reshape([planes * tall, wide, height * width]).transpose(0, 2, 1)
    image = lines.reshape([planes, tall, height, width * wide]).transpose(0, 2, 1)
    image = image.reshape([batch, channels, height * tall, width * wide])
    return crop(image, [rows.shift, columns.shift], w.large)


def _transposed_ends(stride: int, before: Dim, after: Dim, overhang: Dim) -> tuple[int, int, int]:
    """A ConvTranspose's pad and output padding on one axis, and the zeros still to be appended.

    The pad is the same at both ends, or the CUDA provider would leave the node to the CPU. Where
    the size is dynamic the result is long enough for any, and is cropped afterwards.
    """
    slack = stride - 1
    if isinstance(overhang, Tensor):
        overhang = (after if isinstance(after, int) else 0) - slack
    trim = max(min(before, overhang + slack), 0) if isinstance(before, int) else 0
    lacking = max(trim - overhang, 0)
    return trim, min(lacking, slack), max(lacking - slack, 0)


def correlate(large: Tensor, small: Tensor, w: Window) -> Tensor:
    """The weights' gradient: a Conv over the batch, with `small` as its kernel."""
    batch, channels, *_ = large.dims
    if w.group == 1:
        images = large.transpose(1, 0)
    else:
        grouped = large.reshape([batch, w.group, channels // w.group, *w.large])
        images = grouped.transpose(2, 1, 0).reshape(
            [channels // w.group, w.group * batch, *w.large]
        )
    return _conv(images, small.transpose(1, 0), w, w.dilations, w.strides, w.kernel).transpose(1, 0)


def _conv(
    images: Tensor,
    weights: Tensor,
    w: Window,
    strides: Sequence[int],
    dilations: Sequence[int],
    sizes: Sequence[Dim],
) -> Tensor:
    pads = w.pads
    if any(isinstance(amount, Tensor) for amount in pads):
        images, pads = pad(images, w.before, w.after), [0] * len(pads)
    result = images.op.Conv(
        images, weights, strides=strides, dilations=dilations, pads=pads, group=w.group
    )
    return crop(images.op.declare(result, [None] * images.rank), [0] * len(sizes), sizes)


def _is_plain_convolution(weights: Tensor, w: Window) -> bool:
    """Whether a Conv can spread, which unlike ConvTranspose keeps the CPU's blocked layout."""
    channels = weights.shape[1]
    if isinstance(channels, int) and channels * w.group < _MIN_DIRECT_CHANNELS:
        return False
    return all(stride == 1 for stride in w.strides) and all(
        isinstance(amount, int) and isinstance(reach, int) and amount <= reach
        for reach, amount in zip(w.reach * 2, w.pads, strict=True)
    )


def _mirrored(weights: Tensor, group: int) -> Tensor:
    """Swap input and output channels and reverse the kernel. The runtime folds it for constants."""
    outputs, inputs, *kernel = weights.dims
    if axes := [axis for axis, size in enumerate(kernel, 2) if size != 1]:
        back = [-1] * len(axes)
        weights = weights.op.Slice(weights, back, [_TO_THE_START] * len(axes), axes, back)
    if group == 1:
        return weights.transpose(1, 0)
    grouped = weights.reshape([group, outputs // group, inputs, *kernel])
    return grouped.transpose(0, 2, 1).reshape([group * inputs, outputs // group, *kernel])
