"""The shared library as a file, and inside sessions."""

import ctypes
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

import ortact
from benchmarks import one_node
from ortact import library
from ortact.operators import DOMAIN
from ortact.runtime import RUNTIME_ERRORS
from tests.kernels.support import assert_same, normal


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def ours(name, inputs, output, **attributes):
    return helper.make_node(name, inputs, [output], domain=DOMAIN, **attributes)


def test_exports_one_symbol_and_needs_no_cuda_library():
    symbols = output_of("nm", "-D", "--defined-only", "-j", ortact.library_path())
    assert symbols.split() == ["RegisterCustomOps"]
    needed = re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", ortact.library_path()))
    assert needed
    assert not [name for name in needed if re.match("libcu|libnv|libonnx", name)]


def test_an_old_runtime_gets_a_clear_error():
    pointer = ctypes.c_void_p
    messages = []
    create_status = ctypes.CFUNCTYPE(pointer, ctypes.c_int, ctypes.c_char_p)(
        lambda code, message: messages.append(message.decode()) or 1
    )
    api = (pointer * 1)(ctypes.cast(create_status, pointer))
    version = ctypes.create_string_buffer(b"1.20.1")
    functions = [
        ctypes.CFUNCTYPE(pointer, ctypes.c_uint32)(lambda v: ctypes.addressof(api) * (v <= 20)),
        ctypes.CFUNCTYPE(pointer)(lambda: ctypes.addressof(version)),
    ]
    base = (pointer * 2)(*(ctypes.cast(function, pointer) for function in functions))
    assert ctypes.CDLL(ortact.library_path()).RegisterCustomOps(None, base)
    assert messages == ["ortact needs ONNX Runtime 1.24 or newer, but was loaded into 1.20.1"]


def test_registering_imports_no_graph_library():
    code = "import ortact, onnxruntime as r, sys; ortact.register(r.SessionOptions())"
    modules = output_of(sys.executable, "-c", f"{code}; print(*sys.modules)").split()
    assert "ortact.library" in modules
    assert not {"onnx", "onnx_ir", "onnxscript", "torch", "rich"} & set(modules)


def test_registering_twice_does_nothing():
    options = ortact.register(ortact.register(onnxruntime.SessionOptions()))
    model = one_node.our_model("Relu", [torch.ones(1)]).SerializeToString()
    for _ in range(2):
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        assert session.run(None, {"i0": np.float32([-1, 2])})[0].tolist() == [0, 2]


def test_an_unknown_instruction_set(monkeypatch):
    monkeypatch.setenv("ORTACT_ISA", "avx9")
    with pytest.raises(RUNTIME_ERRORS, match=r"ORTACT_ISA is 'avx9', .* only:.* baseline"):
        library.build()


@pytest.mark.parametrize(
    ("declared", "inferred"), [(["N", 6, 5], ["N", 3, 5]), ([2, 6, None], None), (None, None)]
)
def test_shape_inference(kernels, declared, inferred):
    steps = [ours("Mish", ["i0"], "a"), ours("Maxout", ["a"], "y", groups=2)]
    model = one_node.model_of(
        [*steps, helper.make_node("Shape", ["y"], ["shape"])], [torch.ones(1).half()]
    )
    model.graph.input[0].CopyFrom(
        helper.make_tensor_value_info("i0", TensorProto.FLOAT16, declared)
    )
    model.graph.output.append(helper.make_tensor_value_info("shape", TensorProto.INT64, None))
    session = kernels.start(model)
    assert session.get_outputs()[0].shape == (inferred or [])
    y, shape = session.run(None, {"i0": np.ones([2, 6, 5], np.float16)})
    assert (y.dtype, list(y.shape), shape.tolist()) == (np.float16, [2, 3, 5], [2, 3, 5])


def test_reusing_buffers_spares_inputs_and_shared_values(kernels):
    x = normal([3, 70001], torch.float32)
    steps = [
        ours("Mish", ["i0"], "a"),
        ours("Tanh", ["a"], "b"),
        ours("SigmoidAdd", ["b", "b"], "c"),
        ours("MishGrad", ["a", "c"], "d"),
        ours("LRN", ["d"], "e", size=5),
        ours("Relu6", ["e"], "y"),
    ]
    model = one_node.model_of(steps, [x])
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("i0", TensorProto.FLOAT, x.shape))
    fed = x.numpy().copy()
    (y,) = kernels.start(model).run(None, {"i0": fed})

    a = kernels("Mish", x)
    b = kernels("Tanh", a)
    d = kernels("MishGrad", a, kernels("SigmoidAdd", b, b))
    assert_same(torch.tensor(y), kernels("Relu6", kernels("LRN", d, size=5)))
    assert_same(torch.tensor(fed), x)


FAMILIES = [
    ("MishGrad", {}),
    ("MaxoutGrad", {"groups": 1}),
    ("LRNGrad", {"size": 5}),
    ("MaxPoolGrad", {"kernel_h": 3, "kernel_w": 3, "pad_h": 1, "pad_w": 1}),
]


@pytest.mark.parametrize(("name", "attributes"), FAMILIES)
def test_the_same_bits_with_any_number_of_threads(kernels, name, attributes):
    x, dy = (normal([3, 40, 55, 55], torch.float32, seed, 9) for seed in (0, 1))
    first = kernels(name, x, dy, **attributes)
    for threads in (1, 2, 5):
        assert_same(kernels(name, x, dy, threads=threads, **attributes), first)


@pytest.mark.parametrize("shared", [True, False], ids=["one session", "own sessions"])
def test_eight_threads(kernels, shared):
    steps = [
        ours("LRN", ["i0"], "a", size=5),
        ours("Mish", ["a"], "b"),
        ours("Maxout", ["b"], "y", groups=2),
    ]
    model = one_node.model_of(steps, [torch.ones(1)])
    feeds = [{"i0": normal([2, 32, 41 + i, 41], torch.float32, i).numpy()} for i in range(8)]
    session = kernels.start(model, threads=2)
    wanted = [session.run(None, feed)[0] for feed in feeds]
    sessions = [session if shared else kernels.start(model, threads=2) for _ in feeds]

    def work(session, feed, want):
        return all(np.array_equal(session.run(None, feed)[0], want) for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, sessions, feeds, wanted))


def test_sessions_leave_no_memory_behind(kernels, request):
    feed = {"i0": np.ones([2, 32, 55, 55], np.float32)}

    def resident():
        ctypes.CDLL(None).malloc_trim(0)
        return 4096 * int(Path("/proc/self/statm").read_text().split()[1])

    def growth(node, sessions):
        model, before = one_node.model_of([node], [torch.ones(1)]), resident()
        for _ in range(sessions):
            kernels.start(model, threads=2).run(None, feed)
        return resident() - before

    # The runtime's own CUDA sessions leave some behind, whatever their nodes.
    node, standard = ours("LRN", ["i0"], "y", size=5), helper.make_node("Relu", ["i0"], ["y"])
    growth(node, 5), growth(standard, 5)
    sessions = 2000 if request.config.getoption("--long") else 50
    assert growth(node, sessions) - growth(standard, sessions) < 4e6
