"""Small models from text, and the checks that every rewrite must pass."""

import numpy as np
import onnx
import onnxruntime

import ortact
from ortact.runtime.providers import CPU


def parse(body, signature="(float[N, 6, 4, 5] x) => (float[N, 6, 4, 5] y)", opset=18, **constants):
    """`constants` become initializers; a Python float is a float32 scalar."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> test {signature} {{ {body} }}'
    )
    for name, value in constants.items():
        array = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def feeds_for(model, size=2):
    random, stored = np.random.default_rng(0), {item.name for item in model.graph.initializer}
    feeds = {}
    for item in model.graph.input:
        tensor = item.type.tensor_type
        shape = [dim.dim_value or size for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if item.name not in stored:
            feeds[item.name] = np.asarray(3 * random.standard_normal(shape)).astype(dtype)
    return feeds


def options():
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads, result.log_severity_level = 1, 4
    return result


def run(model, feeds, library=False):
    """The graph as it is written, with none of the runtime's own rewrites."""
    settings = ortact.register(options()) if library else options()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), settings, [CPU]).run(None, feeds)


def assert_close(got, want, tolerance=None):
    for actual, expected in zip(got, want, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        bound = tolerance or {"float16": 1e-2, "float64": 1e-12}.get(expected.dtype.name, 2e-5)
        finite = np.isfinite(expected)
        scale = float(np.abs(expected[finite]).max(initial=1))
        np.testing.assert_allclose(actual[finite], expected[finite], rtol=0, atol=bound * scale)


def operators(model):
    """The main graph's operators, with ours in their domain."""
    names = (f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node)
    return [name for name in names if name != "Constant"]


def rewritten(model, feeds=None, provider=CPU, want=None):
    """Optimise `model`, and check what holds for every model."""
    before = model.SerializeToString()
    result = ortact.optimize(model, provider)
    assert model.SerializeToString() == before
    stored = {item.name for item in model.graph.initializer} if model.ir_version < 4 else set()
    originals = [item for item in model.graph.input if item.name not in stored]
    assert list(result.model.graph.input) in (originals, list(model.graph.input))
    for kept, original in zip(result.model.graph.output, model.graph.output, strict=True):
        assert kept.name == original.name
        assert kept == original or not original.type.tensor_type.HasField("shape")
    feeds = feeds or feeds_for(model)
    want = want or run(model, feeds)
    assert_close(run(result.model, feeds, library=True), want)
    again = ortact.optimize(result.model, provider)
    assert not again.report.changed
    assert again.model == result.model
    return result
