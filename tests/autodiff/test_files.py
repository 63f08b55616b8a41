"""Files as users have them: old opsets, exporters' spellings, external weights and odd names."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortact
from autodiff.harness import assert_close, build, op_types, run

F32 = np.float32
EXPORTS = Path(__file__).parents[1] / "data" / "exports"
INDEX = json.loads((EXPORTS / "index.json").read_text())
SCALES = {"scales": np.array([1, 1, 2, 3], F32)}
UNEVEN = {"scales": np.array([1, 1, 1.5, 0.7], F32)}
NO_ROI = {"roi": np.zeros(0, F32)}
STATISTICS = {name: np.array([0.5, 2], F32) for name in "sbmv"}


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("opset", "text", "constants"),
    [
        (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)", {}),
        (9, "y = Upsample(x, scales)", SCALES),
        (9, 'y = Upsample<mode = "linear">(x, scales)', SCALES),
        (10, "y = Resize(x, scales)", UNEVEN),
        (10, 'y = Resize<mode = "linear">(x, scales)', UNEVEN),
        (11, "y = Resize(x, roi, scales)", NO_ROI | UNEVEN),
        (11, "y = Resize(x, roi, roi, sizes)", NO_ROI | {"sizes": [1, 2, 5, 7]}),
        (
            11,
            'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",'
            ' nearest_mode = "floor">(x, roi, scales)',
            NO_ROI | UNEVEN,
        ),
        (7, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 2.0>(x)", {}),
        (7, "y = Clip<min = -0.55>(x)", {}),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)", {}),
        (7, "y, mask = Dropout<ratio = 0.5>(x)", {}),
        (7, "y = BatchNormalization<spatial = 1>(x, s, b, m, v)", STATISTICS),
        (11, "a, b = Split<axis = 1>(x) y = Sub(a, b)", {}),
        (11, "a, y = Split<axis = 3, split = [1, 3]>(x)", {}),
        (11, "t = ReduceSum<axes = [1]>(x) y = Squeeze<axes = [1]>(t)", {}),
        (13, "y = ReduceMean<axes = [2, 3], keepdims = 0>(x)", {}),
        (9, "y = Softmax(x)", {}),
        (11, "y = LogSoftmax<axis = 2>(x)", {}),
        (9, "y, i = TopK<k = 2>(x)", {}),
        (7, "y = AveragePool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(x)", {}),
        (7, "y = MaxPool<kernel_shape = [2, 2]>(x)", {}),
        (7, "y = LRN<size = 3, alpha = 0.5>(x)", {}),
    ],
)
def test_old_opsets_keep_their_meaning(opset, text, constants, dynamic):
    x = np.random.default_rng(0).permutation(np.linspace(-1.1, 1.2, 24, dtype=F32))
    feeds = {"x": x.reshape(1, 2, 3, 4)}
    assert_agrees_with_differences(build(text, feeds, constants, opset, dynamic), feeds, "x", "y")


def assert_agrees_with_differences(forward, feeds, x, y, step=2e-3):
    """Against the untouched file, along one random direction. Returns the gradient model."""
    rng, want = np.random.default_rng(0), run(forward, feeds)[y]
    upstream, direction = (rng.normal(size=a.shape).astype(F32) for a in (want, feeds[x]))
    model = ortact.gradient(forward, y, x)
    onnx.checker.check_model(model, full_check=True)
    got = run(model, feeds | {f"{y}_grad": upstream})
    assert_close(got[y], want, 1e-5)
    ahead, behind = (run(forward, feeds | {x: feeds[x] + h * direction})[y] for h in (step, -step))
    terms = (ahead - behind) * upstream / (2 * step)
    assert abs((got[f"{x}_grad"] * direction).sum() - terms.sum()) < 5e-3 * np.linalg.norm(terms)
    return model


@pytest.mark.parametrize(
    "name",
    [
        "dynamo_csp-dyn_18",
        "dynamo_lrn5-dyn_18",
        "dynamo_maxoutviewmax-dyn_18",
        "dynamo_mish_23",
        "paddle_lrn5_13",
        "paddle_softrelu_13",
        "tf2onnx_maxout_13",
        "tf2onnx_mishlogexp-dyn_11",
        "torchscript_csp-dyn_11",
        "torchscript_lrn5-dyn_17",
        "torchscript_mfmchunk-dyn_17",
        "torchscript_mish-localfn_17",
        "torchscript_softrelu_9",
    ],
)
def test_exported_files_get_the_gradient_kernels(name):
    forward, arrays = onnx.load(EXPORTS / f"{name}.onnx"), np.load(EXPORTS / f"{name}.npz")
    x, y = forward.graph.input[0].name, forward.graph.output[0].name
    model = assert_agrees_with_differences(forward, {x: arrays[x]}, x, y, step=2e-4)
    for operator, count in INDEX[name]["ops"].items():
        assert op_types(model).count(f"{operator}Grad") == count
