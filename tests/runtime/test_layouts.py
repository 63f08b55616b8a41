"""What a session really runs: our kernels, on its provider, with no change of layout between."""

import collections
import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import ortact
from models import networks
from models.spellings import StandardBuilder
from ortact import files
from ortact.operators import OPERATORS
from ortact.runtime import planning
from ortact.runtime.providers import CPU, CUDA, CudaStatus

DTYPES = ["float32", "float16"]


def executed(model, feeds, providers, folder):
    """The outputs, and how often each operator ran on each provider."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ortact.session(model, providers, options)
    outputs = session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    counts = collections.defaultdict(collections.Counter)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            counts[event["args"]["provider"]][event["args"]["op_name"]] += 1
    return outputs, counts


def ours(counts):
    return {name: count for name, count in counts.items() if name in OPERATORS}


def biased(counts):
    return sum(count for name, count in ours(counts).items() if name.startswith("Bias"))


def assert_like_stock(outputs, model, feeds, dtype="float32", provider=CPU):
    stock = onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])
    # CUDA's float32 convolutions round to TensorFloat-32.
    tolerance = 3e-2 if dtype == "float16" else 1e-2 if provider == CUDA else 1e-4
    for got, want in zip(outputs, stock.run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=tolerance * float(np.abs(want).max()), rtol=0)


def network(name, variant="standard", dtype="float32"):
    model = networks.build(name, variant, dtype=dtype, small=True)
    return ir.to_proto(model), {"x": networks.sample_input(model, batch=2)}


def built(describe, dtype="float32", shape=("N", 32, "H", "W")):
    g = StandardBuilder(opset=18)
    model = g.build(y=describe(networks.Layers(g, dtype, 0, 1), g.input("x", dtype, shape)))
    x = np.random.default_rng(0).standard_normal((2, 32, 13, 10)).astype(dtype)
    return model, {"x": x}


def csp_stage(layers, x):
    g = layers.g
    bypass, x = (g.mish(layers.conv(x, 32, 1, 1)) for _ in range(2))
    x = g.op.Add(x, g.mish(layers.conv(x, 32, 3, 1)))
    return g.mish(layers.conv(g.op.Concat(x, bypass, axis=1), 16, 1, 1))


def tensorflow_blocks(layers, x):
    """Channels-last, with a Transpose on either side of each Conv."""
    g = layers.g
    x = g.op.Transpose(layers.conv(x, 32, 1, 1), perm=[0, 2, 3, 1])
    for _ in range(3):
        layer = layers.conv(g.op.Transpose(x, perm=[0, 3, 1, 2]), 32, 1, 1)
        before, x = x, g.op.Add(x, g.mish(g.op.Transpose(layer, perm=[0, 2, 3, 1])))
    x = g.op.Transpose(g.op.Concat(before, x, axis=3), perm=[0, 3, 1, 2])
    return layers.conv(x, 32, 1, 1)


def feature_maps(layers, x):
    for _ in range(2):
        x = layers.pool(layers.g.maxout(layers.conv(x, 64, 3, 1), groups=2, strided=1), 2)
    return x


def detector_neck(layers, x):
    """The layers whose channels-last forms differ most from their usual ones."""
    g, dtype = layers.g, x.dtype.numpy()
    random = np.random.default_rng(1)

    def weights(*shape):
        return (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)

    x = g.op.LeakyRelu(layers.conv(x, 32, 3, 1, stride=2), alpha=0.1)
    x = g.op.Sigmoid(g.op.Conv(x, weights(32, 1, 3, 3), weights(32), group=32, pads=[0, 1, 2, 1]))
    x = g.op.Tanh(g.op.Conv(x, weights(24, 8, 3, 3), weights(24), group=4, dilations=[2, 1]))
    x = g.op.Relu(g.op.ConvTranspose(x, weights(24, 16, 3, 3), weights(16), strides=[2, 2]))
    x = g.mish(g.op.BatchNormalization(x, *(1 + abs(weights(16)) for _ in range(4))))
    x = g.op.Resize(x, None, np.array([1, 1, 2, 2], np.float32))
    x = g.op.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    x = g.op.Clip(layers.conv(x, 20, 1, 3), np.array(0, dtype), np.array(6, dtype))
    return g.op.Mul(x, g.op.Sigmoid(layers.conv(g.op.GlobalAveragePool(x), 20, 1, 1)))


@pytest.mark.parametrize(
    ("name", "variant", "count"),
    [("cspdarknet53", "standard", 72), ("lightcnn9", "standard", 10), ("alexnet", "exported", 2)],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_networks_run_our_kernels_on_their_provider(
    name, variant, count, dtype, provider, tmp_path
):
    model, feeds = network(name, variant, dtype)
    outputs, counts = executed(model, feeds, provider, tmp_path)
    assert_like_stock(outputs, model, feeds, dtype, provider)
    assert set(counts) == {provider}
    found = {key: n for key, n in ours(counts[provider]).items() if not key.endswith("Relu")}
    assert sum(found.values()) == count
    assert not {"Softplus", "Pow", "MemcpyToHost", "MemcpyFromHost"} & set(counts[provider])


@pytest.mark.parametrize("describe", [csp_stage, tensorflow_blocks, feature_maps])
def test_cpu_stays_blocked_across_our_nodes(describe, tmp_path):
    model, feeds = built(describe)
    outputs, counts = executed(model, feeds, CPU, tmp_path)
    assert_like_stock(outputs, model, feeds)
    assert not {"Tanh", "Split"} & set(counts[CPU])
    assert counts[CPU]["ReorderInput"] <= 1
    assert counts[CPU]["ReorderOutput"] <= 1


@pytest.mark.parametrize("width", [3, 20, 40])
def test_cpu_blocks_with_padding_channels(width, tmp_path):
    def describe(layers, x):
        for _ in range(3):  # Softplus turns a padding channel's 0 into ln 2
            x = layers.g.op.Softplus(layers.conv(x, width, 3, 1))
        return x

    model, feeds = built(describe)
    outputs, counts = executed(model, feeds, CPU, tmp_path)
    assert_like_stock(outputs, model, feeds)
    assert counts[CPU]["Softplus"] == 3


def test_cpu_keeps_cheap_activations_inside_its_convolutions(tmp_path):
    model, feeds = built(detector_neck)
    outputs, counts = executed(model, feeds, CPU, tmp_path)
    assert_like_stock(outputs, model, feeds)
    assert counts[CPU]["Mish"] == 1
    assert not biased(counts[CPU])


def test_file_fused_for_cuda_is_blocked_on_the_cpu(tmp_path):
    model, feeds = built(csp_stage)
    outputs, counts = executed(ortact.optimize(model, CUDA).model, feeds, CPU, tmp_path)
    assert_like_stock(outputs, model, feeds)
    assert counts[CPU]["ReorderOutput"] <= 1


@pytest.mark.cuda
@pytest.mark.parametrize("name", networks.NETWORKS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_cuda_transposes_only_at_the_ends(name, dtype, tmp_path):
    model, feeds = network(name, dtype=dtype)
    outputs, counts = executed(model, feeds, (CUDA, {"prefer_nhwc": 1}), tmp_path)
    assert_like_stock(outputs, model, feeds, dtype, CUDA)
    assert counts[CUDA]["Transpose"] <= 2
    assert set(counts) == {CUDA}


@pytest.mark.cuda
@pytest.mark.parametrize("prefer_nhwc", [0, 1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cuda_fuses_cheap_activations_in_either_layout(prefer_nhwc, dtype, tmp_path):
    model, feeds = built(detector_neck, dtype)
    outputs, counts = executed(model, feeds, (CUDA, {"prefer_nhwc": prefer_nhwc}), tmp_path)
    assert_like_stock(outputs, model, feeds, dtype, CUDA)
    assert biased(counts[CUDA]) == 6
    assert not ours(counts[CPU])


@pytest.mark.cuda
def test_cuda_is_the_default_and_can_be_left(tmp_path):
    model, feeds = built(csp_stage)
    onnx.save(model, tmp_path / "model.onnx")
    session = ortact.session(tmp_path / "model.onnx")
    assert session.get_providers() == [CUDA, CPU]
    assert_like_stock(session.run(None, feeds), model, feeds, provider=CUDA)
    session.set_providers([CPU])
    assert_like_stock(session.run(None, feeds), model, feeds)


@pytest.mark.parametrize("describe", [csp_stage, feature_maps, detector_neck])
def test_channels_last_plan_keeps_the_meaning(describe, monkeypatch):
    """The graph that a GPU would get, run on the CPU."""
    model, feeds = built(describe)
    monkeypatch.setattr(planning, "cuda_status", lambda device: CudaStatus(None, None))
    planned = planning.plan(files.load(model), {CUDA: {"prefer_nhwc": 1}}).model
    for node in planned.graph:
        if node.domain:
            assert node.inputs[0].producer().op_type == "Transpose"
            assert [reader.op_type for reader in node.outputs[0].consumers()] == ["Transpose"]
    assert sum(node.op_type == "BiasMaxoutPool" for node in planned.graph) == 2 * (
        describe is feature_maps
    )
    proto = ortact.finish(ir.to_proto(planned))
    onnx.checker.check_model(proto, full_check=True)
    options = ortact.register(onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, [CPU])
    assert_like_stock(session.run(None, feeds), model, feeds)
    for again in (ortact.session(proto, CPU), ortact.session(ortact.standardize(proto), CPU)):
        assert_like_stock(again.run(None, feeds), model, feeds)


def test_the_runtimes_own_saved_model_keeps_its_weights(provider, tmp_path):
    model, feeds = network("alexnet")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    want = ortact.session(model, provider, options).run(None, feeds)
    onnx.load(tmp_path / "saved.onnx")  # reads every weight
    assert_like_stock(want, model, feeds, provider=provider)
