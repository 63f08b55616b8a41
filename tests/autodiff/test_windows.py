"""Convolutions and pools with seeded random attributes, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import ortact
from autodiff.harness import assert_close, build, check_rule, op_types, run, start

PADDINGS = ("even", "uneven", "uneven", "SAME_UPPER", "SAME_LOWER", "VALID")


class Draw:
    """One random window. The seed steps through ranks, paddings and static or dynamic sizes."""

    def __init__(self, seed, dilated=True, pads_within_kernel=False):
        self.rng = rng = np.random.default_rng(seed)
        self.padding = PADDINGS[seed % len(PADDINGS)]
        self.rank = rank = (2, 1, 2, 3, 2)[seed % 5]
        self.dynamic = (0, 2, 3, 4) if seed // len(PADDINGS) % 2 else ()
        self.kernel = rng.integers(1, 4, rank, endpoint=True)
        self.strides = rng.integers(1, rng.choice([1, 3, 3]), rank, endpoint=True)
        # The runtime refuses, or ignores, dilation with automatic padding.
        dilated = dilated and not self.padding.startswith("SAME")
        self.dilations = rng.integers(1, 1 + dilated, rank, endpoint=True)
        self.span = (self.kernel - 1) * self.dilations + 1
        self.sizes = self.span + rng.integers(0, 5, rank)
        self.pads = rng.integers(
            0, np.tile(self.kernel if pads_within_kernel else 3 + 0 * self.kernel, 2)
        )
        if self.padding == "even":
            self.pads[rank:] = self.pads[:rank]
        elif self.padding != "uneven":
            self.pads[:] = 0

    def settle(self, total):
        """Split the automatic padding `total` between the two ends."""
        total = np.maximum(total, 0)
        before = total // 2 if self.padding == "SAME_UPPER" else total - total // 2
        self.pads = np.concatenate([before, total - before])

    def settle_same(self):
        if self.padding.startswith("SAME"):
            self.strides = np.minimum(self.strides, self.kernel)
            self.settle(
                (-(-self.sizes // self.strides) - 1) * self.strides + self.span - self.sizes
            )

    def text(self, op, inputs, **more):
        given = {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations}
        if self.padding.isupper():
            given["auto_pad"] = f'"{self.padding}"'
        elif "output_shape" not in more:
            given["pads"] = self.pads
        written = (f"{name} = {np.asarray(v).tolist()}" for name, v in (given | more).items())
        return f"y = {op}<{', '.join(written)}>({inputs})"

    def padded(self, x, fill=0.0, sign=1, extra=0):
        pairs = zip(self.pads[: self.rank], self.pads[self.rank :] + extra, strict=True)
        amounts = [sign * int(amount) for pair in reversed(list(pairs)) for amount in pair]
        return functional.pad(x, amounts, value=fill)

    def windows(self, x):
        """`x` with one more axis, which runs over each window."""
        for axis in range(self.rank):
            x = x.unfold(axis + 2, self.span[axis], self.strides[axis])[
                ..., :: self.dilations[axis]
            ]
        return x.flatten(2 + self.rank)

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(36))
def test_conv(provider, seed):
    d = Draw(seed)
    d.settle_same()
    group, inputs, outputs = (
        d.rng.choice([1, 1, 2, 8]),
        d.rng.choice([1, 2, 8]),
        d.rng.choice([1, 3]),
    )
    feeds = {
        "x": d.normal(2, group * inputs, *d.sizes),
        "w": d.normal(group * outputs, inputs, *d.kernel),
        "b": d.normal(group * outputs),
    }

    def reference(x, w, b):
        conv = getattr(functional, f"conv{d.rank}d")
        return conv(d.padded(x), w, b, d.strides.tolist(), 0, d.dilations.tolist(), group)

    text = d.text("Conv", "x, w, b", group=group)
    check_rule(provider, text, feeds, reference=reference, dynamic={"x": d.dynamic})


@pytest.mark.parametrize("seed", range(24))
def test_conv_transpose(provider, seed):
    d = Draw(seed)
    d.sizes += 4 - d.span.min()
    d.sizes = np.maximum(d.sizes, 5)
    group, more = d.rng.choice([1, 2]), {}
    extra = more["output_padding"] = d.rng.integers(0, d.strides)
    if d.padding.startswith("SAME"):
        d.settle(d.span + extra - d.strides)
    elif seed % len(PADDINGS) == 2:
        d.settle(total := d.rng.integers(0, 3, d.rank))
        more["output_shape"] = (d.sizes - 1) * d.strides + d.span + extra - total
    feeds = {
        "x": d.normal(2, 2 * group, *d.sizes),
        "w": d.normal(2 * group, 3, *d.kernel),
        "b": d.normal(3 * group),
    }

    def reference(x, w, b):
        conv = getattr(functional, f"conv_transpose{d.rank}d")
        full = conv(x, w, None, d.strides.tolist(), 0, 0, group, d.dilations.tolist())
        return d.padded(full, sign=-1, extra=-extra) + b.view(-1, *[1] * d.rank)

    text = d.text("ConvTranspose", "x, w, b", group=group, **more)
    check_rule(provider, text, feeds, reference=reference, dynamic={"x": d.dynamic})


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pool(provider, op, seed):
    d = Draw(seed, pads_within_kernel=True)
    d.settle_same()
    d.sizes += d.dilations - 1
    ceil_mode = int(not d.padding.isupper() and d.rng.random() < 0.6)
    more = {"ceil_mode": ceil_mode}
    if op == "AveragePool":
        more["count_include_pad"] = int(d.rng.integers(2))
    # With ceil_mode the last window may overhang the padding, but must start before it.
    reachable = d.sizes + d.pads[: d.rank] + d.pads[d.rank :] - d.span
    last = np.minimum(reachable + ceil_mode * (d.strides - 1), d.sizes + d.pads[: d.rank] - 1)
    extra = last // d.strides * d.strides - reachable

    def reference(x):
        if op == "MaxPool":
            return d.windows(d.padded(x, -math.inf, extra=extra)).max(-1).values
        counted = d.padded(torch.ones_like(x), float(more["count_include_pad"]))
        overhang = [amount for each in reversed(extra) for amount in (0, int(each))]
        count = d.windows(functional.pad(counted, overhang)).sum(-1)
        return d.windows(d.padded(x, extra=extra)).sum(-1) / count

    feeds = {"x": d.normal(2, 3, *d.sizes)}
    dynamic = (*d.dynamic, 1) if seed > 17 else d.dynamic
    check_rule(
        provider, d.text(op, "x", **more), feeds, reference=reference, dynamic=dynamic, opset=22
    )


@pytest.mark.parametrize("op", ["Max", "Average"])
def test_ceil_mode_at_an_opset_whose_shape_inference_counts_a_window_too_many(provider, op):
    x = torch.randn(1, 2, 5, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    text = f"""t = {op}Pool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1],
                            ceil_mode = 1>(x)
               u = Flatten(t)  y = ReduceSumSquare<keepdims = 0>(u)"""
    if op == "Max":
        pooled = functional.max_pool2d(x, 2, 2, 1, ceil_mode=True)
    else:
        pooled = functional.avg_pool2d(x, 2, 2, 1, ceil_mode=True, count_include_pad=False)
    pooled.square().sum().backward()
    feeds = {"x": x.detach().numpy()}
    model = ortact.gradient(build(text, feeds, opset=13), "y", "x")
    assert_close(run(model, feeds, provider)["x_grad"], x.grad, 1e-6)


def test_lp_pool(provider):
    x = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 6, 5)).astype(np.float32)
    text = "y = LpPool<kernel_shape = [3, 2], strides = [2, 1], p = 3>(x)"
    check_rule(
        provider, text, {"x": x}, reference=lambda x: functional.lp_pool2d(x, 3, (3, 2), (2, 1))
    )


@pytest.mark.parametrize("gap", [1, 2])
def test_the_first_of_equal_maxima_takes_the_gradient(provider, gap):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (2, 3, 7, 8)).astype(np.float32)
    text = f"""y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], dilations = [{gap}, {gap}],
                           ceil_mode = 1>(x)"""
    check_rule(
        provider, text, {"x": x}, reference=lambda x: functional.max_pool2d(x, 3, 2, 0, gap, True)
    )


@pytest.mark.parametrize("padding", ["pads = [1, 0, 1, 2]", 'auto_pad = "SAME_LOWER"'])
def test_one_model_serves_every_image_size(provider, padding):
    rng = np.random.default_rng(0)
    weights = {"w": rng.normal(size=(4, 2, 3, 3)).astype(np.float32)}
    text = f"""t = Conv<strides = [2, 3], {padding}>(x, w)
               y = AveragePool<kernel_shape = [2, 2], strides = [2, 1], ceil_mode = 1>(t)"""
    example = {"x": np.zeros((1, 2, 9, 9), np.float32)}
    dynamic = ortact.gradient(build(text, example, weights, dynamic=(0, 2, 3)), "y", ["x", "w"])
    for size in range(7, 13):
        feeds = {"x": rng.normal(size=(size - 6, 2, size, 20 - size)).astype(np.float32)}
        static = build(text, feeds, weights)
        feeds["y_grad"] = run(static, feeds)["y"]
        want, got = (
            run(ortact.gradient(static, "y", ["x", "w"]), feeds),
            run(dynamic, feeds, provider),
        )
        for name in want:
            assert_close(got[name], want[name], 1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_first_layers_at_every_remainder_of_a_block(provider, seed):
    rng = np.random.default_rng(seed)
    kernel, strides = rng.integers([[2], [1]], [[12], [6]], (2, 2))
    top, left, bottom, right = pads = rng.integers(np.tile(kernel, 2)).tolist()
    w = rng.normal(size=(4, 3, *kernel)).astype(np.float32)
    text = f"y = Conv<strides = {strides.tolist()}, pads = {pads}>(x, w)"
    example = {"x": np.zeros((2, 3, 11, 18), np.float32)}
    forward = build(text, example, {"w": w}, dynamic=(0, 2, 3))
    model = ortact.gradient(forward, "y", "x")
    assert "ConvTranspose" not in op_types(model)
    session = start(model, provider)
    for size in range(11, 19):
        x = torch.zeros(2, 3, size, 29 - size, dtype=torch.float64, requires_grad=True)
        padded = functional.pad(x, (left, right, top, bottom))
        y = functional.conv2d(padded, torch.tensor(w).double(), stride=strides.tolist())
        upstream = rng.normal(size=y.shape).astype(np.float32)
        y.backward(torch.tensor(upstream))
        feeds = {"x": np.zeros(x.shape, np.float32), "y_grad": upstream}
        assert_close(session.run(["x_grad"], feeds)[0], x.grad, 1e-5)
