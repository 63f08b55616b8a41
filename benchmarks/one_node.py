"""Small ONNX Runtime sessions that work straight on PyTorch's memory, of any type and device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper

import ortact
from ortact import nodes
from ortact.operators import DOMAIN, OPERATORS, VERSION, Maxout, MaxPool

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
ONNX_TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
}


def model_of(steps: Sequence[onnx.NodeProto], inputs: Sequence[torch.Tensor]) -> onnx.ModelProto:
    """A model from inputs i0, i1… of any shape to y, with no function bodies to fall back on."""
    types = [ONNX_TYPES[tensor.dtype] for tensor in inputs]
    graph = helper.make_graph(
        steps,
        "nodes",
        [helper.make_tensor_value_info(f"i{i}", type_, None) for i, type_ in enumerate(types)],
        [helper.make_tensor_value_info("y", types[0], None)],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, VERSION)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def our_model(name: str, inputs: Sequence[torch.Tensor], **attributes: Any) -> onnx.ModelProto:
    names = [f"i{i}" for i in range(len(inputs))]
    return model_of([helper.make_node(name, names, ["y"], domain=DOMAIN, **attributes)], inputs)


def forward_shape(name: str, x_shape: Sequence[int], **attributes: Any) -> list[int]:
    """The shape of Y, and so of dY."""
    operator, shape = OPERATORS[name], list(x_shape)
    if operator.formula is Maxout:
        shape[attributes.get("axis", 1)] //= attributes["groups"]
    if "pool" in operator.fused:
        rows = 2 if attributes.get("axis", 1) % 4 == 1 else 1
        shape[rows : rows + 2] = [side // attributes["size"] for side in shape[rows : rows + 2]]
    if operator.formula is MaxPool:
        a = nodes.complete_attributes(operator, attributes)
        for i, side in enumerate("hw", 2 if a["axis"] == 1 else 1):
            free = shape[i] + 2 * a[f"pad_{side}"] - a[f"kernel_{side}"]
            shape[i] = free // a[f"stride_{side}"] + 1
    return shape


def output_shape(name: str, x_shape: Sequence[int], **attributes: Any) -> list[int]:
    return (
        list(x_shape) if OPERATORS[name].is_gradient else forward_shape(name, x_shape, **attributes)
    )


def start(
    model: onnx.ModelProto, device: str, threads: int = 1, **provider_options: str
) -> onnxruntime.InferenceSession:
    """A session with the library, which on CUDA may not fall back to the CPU."""
    options = ortact.register(onnxruntime.SessionOptions())
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if device == "cuda":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(PROVIDERS[device], provider_options)]
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers, enable_fallback=False
    )


def bind(
    session: onnxruntime.InferenceSession,
    inputs: Sequence[torch.Tensor],
    output: torch.Tensor,
    wait: bool = True,
) -> Callable[[], torch.Tensor]:
    """A function that runs the session from the contiguous `inputs` into `output`."""

    def describe(tensor: torch.Tensor) -> tuple[str, int, int, list[int], int]:
        # An empty tensor has no address, and the runtime insists on one.
        address = tensor.data_ptr() or 64
        return tensor.device.type, 0, ONNX_TYPES[tensor.dtype], list(tensor.shape), address

    binding = session.io_binding()
    for i, tensor in enumerate(inputs):
        binding.bind_input(f"i{i}", *describe(tensor))
    binding.bind_output("y", *describe(output))

    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", str(int(not wait)))
    options.add_run_config_entry("gpu_graph_id", "0")  # the default, which takes 30 µs to look up

    def run(_keep_alive: object = inputs) -> torch.Tensor:
        session.run_with_iobinding(binding, options)
        return output

    return run
