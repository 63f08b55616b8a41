"""Pooling and its gradient in standard operators, whose own MaxPool needs fixed attributes.

It views images as [outer, rows, columns, inner], and only gathers: old opsets cannot scatter a sum.
"""

from __future__ import annotations

from ortact.portable.channels import Layout, Maxout, first_maximum_or_nan
from ortact.portable.tensor import INT64, Tensor, concat


def _rows_axis(channels_axis: Tensor) -> Tensor:
    one = channels_axis.trace.constant([1], INT64)
    return channels_axis.equals(1).where(one + 1, one)


def largest_of_tiles(x: Tensor, axis: Tensor, size: Tensor) -> Tensor:
    """The maximum of each `size` × `size` pixels: a Maxout of rows, then one of columns."""
    zero, one = (x.trace.constant(number, INT64) for number in (0, 1))
    for side in (_rows_axis(axis), _rows_axis(axis) + 1):
        layout = Layout(x, side)
        tiles = layout.channels / size
        lines = x.reshape(concat(layout.outer, layout.channels, layout.inner))
        whole = lines.take((tiles * size).positions(), axis=1)
        x = Maxout(whole, groups=size, axis=one, strided=zero).value()
        x = x.reshape(layout.at_axis.where(tiles, layout.shape))
    return x


class _Axis:
    """The windows along the rows or the columns."""

    def __init__(
        self, size: Tensor, windows: Tensor, kernel: Tensor, stride: Tensor, pad: Tensor
    ) -> None:
        self.size, self.windows, self.kernel = size, windows, kernel.view(1)
        self._stride, self._pad = stride, pad
        self.starts = windows.positions().view(-1, 1) * stride - pad

    def inside(self, position: Tensor) -> Tensor:
        """The edge stands in for the padding, which keeps the order of first appearances."""
        return position.clip(0, self.size - 1)

    def members(self) -> Tensor:
        return self.inside(self.starts + self.kernel.positions())

    def holders(self) -> tuple[Tensor, Tensor]:
        """For each position the windows that may hold it, and which of those exist."""
        last = (self.size.positions().view(-1, 1) + self._pad) / self._stride
        windows = last - ((self.kernel + self._stride - 1) / self._stride).positions()
        exists = (windows > -1) & (windows < self.windows)
        return exists.where(windows, 0), exists


class MaxPool:
    def __init__(self, x: Tensor, *, axis: Tensor, **window: Tensor) -> None:
        self._x, self._window = x, window
        self._rows_axis = _rows_axis(axis)

    def gradient(self, dy: Tensor) -> Tensor:
        x, first, one = self._x, self._rows_axis, dy.trace.constant([1], INT64)
        outer, inner = Layout(x, first).outer, Layout(x, first + 1).inner
        rows, columns = (
            _Axis(
                x.shape().take(axis),
                dy.shape().take(axis),
                *(self._window[f"{name}_{side}"] for name in ("kernel", "stride", "pad")),
            )
            for axis, side in ((first, "h"), (first + 1, "w"))
        )
        image = x.reshape(concat(outer, rows.size, columns.size, inner))
        members = image.take(columns.members(), axis=2).take(rows.members(), axis=1)
        members = x.trace.apply("Transpose", x.dtype, members, perm=[0, 1, 3, 2, 4, 5])
        grid, places = concat(outer, rows.windows, columns.windows), rows.kernel * columns.kernel
        place = first_maximum_or_nan(members.reshape(concat(grid, places, inner)), 3)
        place = place.reshape(concat(grid, inner))
        down = place / columns.kernel
        row = rows.inside(rows.starts.view(-1, 1, 1) + down)
        column = columns.inside(columns.starts + (place - down * columns.kernel))

        # Each pixel looks at the windows around it: [outer, row, holder, column, holder, inner].
        (by_row, row_exists), (by_column, column_exists) = rows.holders(), columns.holders()
        winners, shares = (
            values.take(by_column, axis=2).take(by_row, axis=1)
            for values in (row * columns.size + column, dy.reshape(concat(grid, inner)))
        )
        own = rows.size.positions().view(-1, 1, 1, 1, 1) * columns.size
        wins = winners.equals(own + columns.size.positions().view(-1, 1, 1))
        wins &= row_exists.reshape(concat(by_row.shape(), one, one, one))
        wins &= column_exists.reshape(concat(by_column.shape(), one))
        return (
            wins.where(shares, 0).reduce("ReduceSum", 4).reduce("ReduceSum", 2).reshape(x.shape())
        )
