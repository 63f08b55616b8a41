"""The three networks, from each spelling and through `ortact.session`, against PyTorch."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ortact
from autodiff.harness import CPU, CUDA, op_types
from models import networks, pytorch

GRADIENT_KERNELS = {
    "cspdarknet53": {"MishGrad"},
    "alexnet": {"LRNGrad", "ReluGrad"},
    "lightcnn9": {"MaxoutGrad"},
}
each_network = pytest.mark.parametrize("name", networks.NETWORKS)


@functools.cache
def by_pytorch(name):
    """The feeds, and in float64 the output and the gradients of the input and every weight."""
    model = networks.build(name, small=True)
    module, image = pytorch.to_module(model).double(), networks.sample_input(model, batch=2)
    x = torch.tensor(image).double().requires_grad_()
    y = module(x)
    upstream = np.random.default_rng(1).standard_normal(y.shape, np.float32)
    y.backward(torch.tensor(upstream).double())
    want = {"y": y.detach(), "x_grad": x.grad}
    for weight in model.graph.initializers:
        want[f"{weight}_grad"] = module.get_parameter(weight.replace(".", "_")).grad
    return {"x": image, "y_grad": upstream}, {key: value.numpy() for key, value in want.items()}


def start(model, provider, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for key, value in settings.items():
        setattr(options, key, value)
    return ortact.session(model, [(provider, {} if provider == CPU else {"use_tf32": 0})], options)


def assert_matches_pytorch(session, name, dtype="float32", tolerance=2e-5):
    feeds, want = by_pytorch(name)
    results = session.run(None, {key: array.astype(dtype) for key, array in feeds.items()})
    for output, got in zip(session.get_outputs(), results, strict=True):
        exact = want[output.name]
        assert (got.shape, got.dtype) == (exact.shape, dtype)
        assert np.linalg.norm(got - exact) / np.linalg.norm(exact) <= tolerance, output.name


@each_network
def test_input_gradient_of_an_exported_file(provider, name):
    model = ortact.gradient(networks.build(name, "exported", small=True), "y", "x")
    assert GRADIENT_KERNELS[name] <= {node.op_type for node in model.graph}
    assert_matches_pytorch(start(model, provider), name)


@pytest.mark.parametrize(
    ("name", "trainable"), [*((name, False) for name in networks.NETWORKS), ("alexnet", True)]
)
def test_gradients_of_all_weights(provider, name, trainable):
    forward = networks.build(name, small=True)
    model = ortact.gradient(forward, "y", ["x", *forward.graph.initializers], trainable=trainable)
    assert_matches_pytorch(start(model, provider), name)


@pytest.mark.parametrize("name", ["alexnet", "lightcnn9"])
def test_an_optimized_file_gives_a_model_that_runs_without_the_library(name, tmp_path):
    optimized = ortact.optimize(networks.build(name, "standard", small=True), CUDA).model
    ortact.save(ortact.gradient(optimized, "y", "x"), tmp_path / "model.onnx")
    assert_matches_pytorch(onnxruntime.InferenceSession(tmp_path / "model.onnx", None, [CPU]), name)


@pytest.mark.cuda
@each_network
def test_float16_on_cuda(name):
    """Rounding changes the winner of some maxima, which moves whole terms of the gradient."""
    model = ortact.gradient(networks.build(name, small=True, dtype="float16"), "y", "x")
    assert_matches_pytorch(start(model, CUDA), name, "float16", tolerance=0.15)


@pytest.mark.cuda
@each_network
@pytest.mark.parametrize(("dtype", "batch"), [("float32", "N"), ("float16", 2)])
def test_the_backward_pass_stays_on_cuda(name, dtype, batch, tmp_path):
    """The runtime puts a copy at each border between the devices."""
    forward = networks.build(name, small=True, dtype=dtype, batch=batch)
    model = ortact.gradient(forward, "y", ["x", *forward.graph.initializers])
    start(model, CUDA, optimized_model_filepath=str(tmp_path / "placed.onnx"))
    placed = onnx.load(tmp_path / "placed.onnx")
    copied = {node.input[0] for node in placed.graph.node if node.op_type.startswith("Memcpy")}
    assert not copied, [node.op_type for node in placed.graph.node if copied & set(node.output)]
    assert "Conv" in op_types(placed)
