"""The MaxPoolGrad operator's portable body, its checks and its own gradient."""

import numpy as np
import onnx.reference
import onnxruntime
import pytest

import ortact
from autodiff.harness import CPU, assert_close, build, check_rule, op_types, run


def draw(seed, dtype, values):
    """A node and its feeds. The windows are those of any padding at the end, rounded up or not."""
    rng = np.random.default_rng(seed)
    kernel, stride, size = rng.integers(1, [[5], [4], [8]], (3, 2))
    pad = rng.integers(kernel)
    windows = (
        np.maximum(size + pad - kernel + rng.integers(0, kernel + stride - 1), 0) // stride + 1
    )
    axis = (1, -1, 3, 1)[seed % 4]
    sides = {"kernel": kernel, "stride": stride, "pad": pad}
    written = [
        f"{name}_{s} = {pair[i]}" for name, pair in sides.items() for i, s in enumerate("hw")
    ]
    feeds = {"x": values(rng, (2, 3, *size)), "g": rng.normal(size=(2, 3, *windows))}
    feeds = {n: np.moveaxis(a, 1, axis).astype(dtype, order="C") for n, a in feeds.items()}
    return f"y = ortact.MaxPoolGrad<{', '.join(written)}, axis = {axis}>(x, g)", feeds


@pytest.mark.parametrize("seed", range(12))
def test_the_body_matches_the_kernel(seed):
    def values(rng, shape):
        return rng.choice([-np.inf, 0, 1, 2, np.nan], shape, p=[0.4, 0.2, 0.2, 0.15, 0.05])

    text, feeds = draw(seed, (np.float32, np.float64)[seed % 2], values)
    model = build(text, feeds, opset=(9, 13, 18)[seed % 3], dynamic=range(4 * (seed > 5)))
    want = run(model, feeds)["y"]
    plain = onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])
    assert_close(plain.run(None, feeds)[0], want, 1e-6)
    assert_close(onnx.reference.ReferenceEvaluator(model).run(None, feeds)[0], want, 1e-6)
    assert_close(run(ortact.standardize(model), feeds)["y"], want, 1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_its_gradients(provider, seed):
    text, feeds = draw(seed, np.float64, lambda rng, shape: rng.normal(size=shape))
    check_rule(provider, text, feeds, dynamic=range(4 * (seed > 2)))


@pytest.mark.parametrize(
    ("shape", "window", "has_kernel"),
    [
        ((1, 2, 9, 9), "kernel_shape = [3, 2]", True),
        ((1, 2, 9), "kernel_shape = [3]", True),
        ((1, 1, 40, 2), "kernel_shape = [33, 1]", False),
        ((1, 2, 9, 9), "kernel_shape = [3, 2], dilations = [2, 1]", False),
    ],
)
def test_which_pools_get_the_kernel(shape, window, has_kernel):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    forward = build(f"y = MaxPool<{window}>(x)", {"x": x})
    model, y = ortact.gradient(forward, "y", "x"), run(forward, {"x": x})["y"]
    assert ("MaxPoolGrad" in op_types(model)) == has_kernel
    wins = run(model, {"x": x, "y_grad": np.ones_like(y)})["x_grad"]
    np.testing.assert_allclose((wins * x).sum(), y.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "x", "g", "message"),
    [
        ("pad_w = 2", (1, 1, 4, 4), (1, 1, 2, 2), "'pad_w' must be less than kernel_w=2"),
        ("axis = 2", (1, 1, 4, 4), (1, 1, 2, 2), "axis 1 or 3"),
        ("axis = 1", (1, 4, 4), (1, 2, 2), "rank 4"),
        ("axis = 1", (1, 3, 4, 4), (1, 2, 2, 2), "dY has the shape"),
    ],
)
def test_bad_nodes(attributes, x, g, message):
    text = f"y = ortact.MaxPoolGrad<kernel_h = 2, kernel_w = 2, {attributes}>(x, g)"
    with pytest.raises(ortact.OrtactError, match=message):
        build(text, {"x": np.zeros(x, np.float32), "g": np.zeros(g, np.float32)})
