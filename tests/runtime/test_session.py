import concurrent.futures
import gc
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import ortact
from ortact import files
from ortact.runtime import planning, providers
from ortact.runtime.providers import CPU, CUDA, CudaStatus
from rewrite.support import assert_close, feeds_for, options, parse, run, weights

IMAGE = "float[N, 16, 4, 5]"


@pytest.fixture
def model():
    body = "c = Conv(x, w, b) m = Mish(c) d = Conv(m, w) y = LRN <size = 3> (d)"
    signature = f"({IMAGE} x) => ({IMAGE} y)"
    return parse(body, signature, w=weights(16, 16, 1, 1), b=weights(16))


@pytest.fixture
def path(model, tmp_path):
    onnx.save(model, result := tmp_path / "mödel [1].onnx")
    return result


def assert_runs(session, model):
    assert_close(session.run(None, feeds_for(model)), run(model, feeds_for(model)))


@pytest.mark.parametrize("form", [str, lambda p: p, lambda p: p.read_bytes(), onnx.load, ir.load])
def test_any_form_of_a_model(form, model, path):
    session = ortact.session(form(path), CPU)
    assert isinstance(session, onnxruntime.InferenceSession)
    assert_runs(session, model)


def test_the_interface_is_stocks(model):
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    model.graph.input.append(onnx.helper.make_tensor_value_info("b", 1, [16]))
    ours = ortact.session(model, CPU)
    stock = onnxruntime.InferenceSession(model.SerializeToString(), options(), [CPU])
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert list(map(str, getattr(ours, getter)())) == list(map(str, getattr(stock, getter)()))
    assert ours.get_modelmeta().custom_metadata_map == {"labels": "cat,dog"}
    feeds = {**feeds_for(model), "b": weights(16, seed=1)}
    assert_close(ours.run(None, feeds), stock.run(None, feeds))


def test_the_default_provider_starts_in_silence(path):
    code = "import sys, ortact; print(ortact.session(sys.argv[1]).get_providers()[0])"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    expected = CPU if providers.cuda_status().provider_problem else CUDA
    assert (done.stdout.strip(), done.stderr) == (expected, "")


@pytest.mark.parametrize(
    "named", ["NoSuchProvider", (CUDA, {"device_id": 99}), [(CUDA, {"device_id": 99}), CPU]]
)
def test_a_named_provider_that_cannot_start_is_an_error(named, model):
    with pytest.raises(ortact.OrtactError, match=r"NoSuchProvider|CUDAExecutionProvider cannot"):
        ortact.session(model, named)


def test_arguments_in_the_runtimes_order_are_explained(model):
    with pytest.raises(ortact.OrtactError, match=r"session\(model, providers, options\)"):
        ortact.session(model, options(), [CPU])


def test_a_provider_that_takes_no_nodes_is_passed_over(model):
    assert planning.plan(files.load(model), {"AzureExecutionProvider": {}, CPU: {}}).model


def test_options_stay_usable(model, tmp_path):
    shared = options()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for session in pool.map(lambda _: ortact.session(model, CPU, shared), range(4)):
            assert_runs(session, model)
    assert (shared.optimized_model_filepath, shared.log_severity_level) == ("", 4)
    assert_runs(onnxruntime.InferenceSession(model.SerializeToString(), shared, [CPU]), model)


def test_the_runtime_can_save_what_it_runs(model, tmp_path):
    settings = options()
    settings.optimized_model_filepath = str(tmp_path / "saved.onnx")
    ortact.session(model, CPU, settings)
    session = onnxruntime.InferenceSession(
        tmp_path / "saved.onnx", ortact.register(options()), [CPU]
    )
    assert_runs(session, model)


def test_set_providers(model, path):
    session = ortact.session(path, CPU)
    session.set_providers([CPU])
    assert_runs(session, model)
    with pytest.raises(ortact.OrtactError, match="made from a path"):
        ortact.session(model, CPU).set_providers([CPU])


def test_nothing_is_left_behind(model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = sys.getrefcount(model)
    session = ortact.session(model, CPU)
    gc.collect()
    assert sys.getrefcount(model) == before
    assert not list(tmp_path.iterdir())
    assert_runs(session, model)


@pytest.mark.parametrize("body", ["y = Relu(x)", "a = Abs(x) y = Max(a, x)"])
def test_a_model_with_nothing_to_rewrite_is_passed_on(body):
    assert planning.plan(files.load(parse(body)), {CPU: {}}).model is None


def test_a_library_without_cuda_leaves_standard_nodes_on_a_gpu(model, monkeypatch):
    status = CudaStatus(None, "the library was built without CUDA")
    monkeypatch.setattr(planning, "cuda_status", lambda device: status)
    assert planning.plan(files.load(model), {CUDA: {}}) == planning.Plan(None, {CUDA: {}})
    restored = planning.plan(files.load(ortact.optimize(model).model), {CUDA: {}}).model
    assert {node.domain for node in restored.graph} == {""}
    assert_close(run(ir.to_proto(restored), feeds_for(model)), run(model, feeds_for(model)))


def test_the_runtimes_refusal_is_one_line():
    with pytest.raises(ortact.OrtactError, match=r"cannot load the model.*Nonsense") as caught:
        ortact.session(parse("m = Mish(x) y = Nonsense(m)"), CPU, options())
    assert "\n" not in str(caught.value)


def test_an_empty_batch(model):
    feeds = {"x": np.zeros((0, 16, 4, 5), np.float32)}
    assert ortact.session(model, CPU).run(None, feeds)[0].shape == (0, 16, 4, 5)
