"""The ways to compute a case: ours, a plain copy of as many bytes, and the peers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper

from benchmarks import cudnn, one_node
from benchmarks.cases import Case, Operands
from ortact import nodes
from ortact.runtime import RUNTIME_ERRORS

Run = Callable[[], object]


class Unsupported(Exception):
    """The peer cannot compute the case."""


def ours(operands: Operands) -> Run:
    case = operands.case
    return _in_session(one_node.our_model(case.name, operands.inputs, **case.attributes), operands)


def copy(operands: Operands) -> Run:
    moved = sum(tensor.nbytes for tensor in (*operands.inputs, operands.output))
    source, target = torch.ones(2, moved // 128 * 16 + 16, device=operands.device)
    return lambda: target.copy_(source)


def stock(operands: Operands) -> Run:
    return _in_session(_standard_model(operands), operands)


def openvino(operands: Operands) -> Run:
    if operands.device != "cpu" or operands.case.dtype != torch.float32:
        raise Unsupported
    import openvino

    core, arrays = openvino.Core(), [tensor.numpy() for tensor in operands.inputs]
    model = core.read_model(_standard_model(operands).SerializeToString())
    model.reshape({f"i{i}": list(array.shape) for i, array in enumerate(arrays)})
    settings = {"INFERENCE_NUM_THREADS": operands.threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for i, array in enumerate(arrays):
        request.set_tensor(f"i{i}", openvino.Tensor(array, shared_memory=True))
    request.set_output_tensor(openvino.Tensor(operands.output.numpy(), shared_memory=True))
    return lambda: request.infer(share_outputs=True)


def nvidia_cudnn(operands: Operands) -> Run:
    case, name = operands.case, operands.case.operator.formula.__name__
    known = name in (*cudnn.ACTIVATIONS, "LRN") and not case.operator.fused
    if operands.device != "cuda" or not known or len(case.shape) != 4 or "order" in case.attributes:
        raise Unsupported
    return cudnn.runner(name, *operands.inputs, **case.attributes)


def eager(operands: Operands) -> Run:
    """A gradient's time is that of the backward pass alone, from the tensors that it saved."""
    forward, x, dy = _pytorch_forward(operands)
    if dy is None:
        return lambda: forward(x)
    x = x.detach().requires_grad_()
    y = forward(x)
    for _ in range(1, operands.case.attributes.get("order", 1)):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        if not y.requires_grad or torch.autograd.grad(y, x, dy, True, allow_unused=True)[0] is None:
            raise Unsupported
    return lambda: torch.autograd.grad(y, x, dy, retain_graph=True)


def compiled(operands: Operands) -> Run:
    forward, x, dy = _pytorch_forward(operands)
    if "order" in operands.case.attributes:
        raise Unsupported

    def backward(x: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
        return torch.func.vjp(forward, x)[1](dy)[0]

    torch.compiler.reset()
    function = torch.compile(forward if dy is None else backward, dynamic=False)
    return lambda: function(x) if dy is None else function(x, dy)


PEERS = {
    "ONNX Runtime": stock,
    "OpenVINO": openvino,
    "cuDNN": nvidia_cudnn,
    "PyTorch": eager,
    "torch.compile": compiled,
}


def peers(operands: Operands, names: Iterable[str] = PEERS) -> dict[str, Run]:
    """Those of the peers that can compute the case."""
    runs = {}
    for name in names:
        with contextlib.suppress(Unsupported, *RUNTIME_ERRORS):
            run = PEERS[name](operands)
            run()
            runs[name] = run
    return runs


def _in_session(model: onnx.ModelProto, operands: Operands) -> Run:
    session = one_node.start(model, operands.device, operands.threads)
    return one_node.bind(session, operands.inputs, operands.output, wait=False)


def _settings(case: Case) -> dict[str, Any]:
    values = nodes.complete_attributes(case.operator, case.attributes)
    return values | {"axis": values.get("axis", 0) % len(case.shape)}


def _bias_shape(case: Case) -> list[int]:
    return [-1] + [1] * (len(case.shape) - _settings(case)["axis"] - 1)


def _split_channels(case: Case) -> tuple[list[int], int]:
    """Maxout's shape with an axis for the rivals, and that axis."""
    a, shape = _settings(case), list(case.shape)
    sides = [shape[a["axis"]] // a["groups"], a["groups"]]
    shape[a["axis"] : a["axis"] + 1] = sides[::-1] if a["strided"] else sides
    return shape, a["axis"] + 1 - a["strided"]


def _pytorch_forward(
    operands: Operands,
) -> tuple[Callable[[torch.Tensor], torch.Tensor], torch.Tensor, torch.Tensor | None]:
    case, a = operands.case, _settings(operands.case)
    named = dict(zip(case.operator.inputs, operands.inputs, strict=True))

    def lrn(x: torch.Tensor) -> torch.Tensor:
        x = x.movedim(a["axis"], 1) if x.ndim > 2 else x[..., None]
        y = F.local_response_norm(x, a["size"], a["alpha"], a["beta"], a["bias"])
        return y.movedim(1, a["axis"]) if len(case.shape) > 2 else y[..., 0]

    def max_pool(x: torch.Tensor) -> torch.Tensor:
        kernel, stride, pad = ((a[f"{n}_h"], a[f"{n}_w"]) for n in ("kernel", "stride", "pad"))
        return F.max_pool2d(x.movedim(a["axis"], 1), kernel, stride, pad).movedim(1, a["axis"])

    functions: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "SoftRelu": lambda x: F.softplus(x.clamp(-a["threshold"], a["threshold"])),
        "LeakyRelu": F.leaky_relu,
        "Maxout": lambda x: x.view(split).amax(rivals),
        "LRN": lrn,
        "MaxPool": max_pool,
    }
    name = case.operator.formula.__name__
    if name == "Maxout":
        split, rivals = _split_channels(case)
    function = functions.get(name) or getattr(F, name.lower())
    steps = case.operator.fused
    bias = named["B"].view(_bias_shape(case)) if "bias" in steps else None

    def forward(x: torch.Tensor) -> torch.Tensor:
        x = x if bias is None else x + bias
        x = x + named["R"] if "add_before" in steps else x
        y = function(x.relu() if "relu" in steps else x)
        if "pool" in steps:
            return F.max_pool2d(y.movedim(a["axis"], 1), a["size"])
        return y + named["R"] if "add_after" in steps else y

    return forward, operands.inputs[0], named.get("dY")


def _standard_model(operands: Operands) -> onnx.ModelProto:
    """The shortest spelling in standard operators. They have no gradients."""
    case, a = operands.case, _settings(operands.case)
    if case.operator.is_gradient or "pool" in case.operator.fused or case.dtype == torch.bfloat16:
        raise Unsupported
    made: list[onnx.NodeProto] = []

    def op(name: str, *inputs: Any, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else constant(item) for item in inputs]
        made.append(helper.make_node(name, names, [f"t{len(made)}"], **attributes))
        return made[-1].output[0]

    def constant(value: Any) -> str:
        tensor = torch.tensor(value, dtype=torch.int64 if isinstance(value, list) else case.dtype)
        return op("Constant", value=numpy_helper.from_array(tensor.numpy()))

    def lrn(x: str) -> str:
        if len(case.shape) != 4 or a["size"] % 2 == 0:
            raise Unsupported
        own = {key: a[key] for key in ("size", "alpha", "beta", "bias")}
        if a["axis"] == 1:
            return op("LRN", x, **own)
        y = op("LRN", op("Transpose", x, perm=[0, 3, 1, 2]), **own)
        return op("Transpose", y, perm=[0, 2, 3, 1])

    def maxout(x: str) -> str:
        split, rivals = _split_channels(case)
        return op("ReduceMax", op("Reshape", x, split), [rivals], keepdims=0)

    spellings: dict[str, Callable[[str], str]] = {
        "SoftRelu": lambda x: op("Softplus", op("Clip", x, -a["threshold"], a["threshold"])),
        "Relu6": lambda x: op("Clip", x, 0, 6),
        "HardShrink": lambda x: op("Shrink", x),
        "Maxout": maxout,
        "LRN": lrn,
    }
    name, steps = case.operator.formula.__name__, case.operator.fused
    x, residual = "i0", f"i{len(operands.inputs) - 1}"
    x = op("Add", x, op("Reshape", "i1", _bias_shape(case))) if "bias" in steps else x
    x = op("Add", x, residual) if "add_before" in steps else x
    x = op("Relu", x) if "relu" in steps else x
    y = spellings[name](x) if name in spellings else op(name, x)
    if "add_after" in steps:
        op("Add", y, residual)
    made[-1].output[0] = "y"
    return one_node.model_of(made, operands.inputs)
