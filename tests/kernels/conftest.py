import functools

import pytest
import torch

from benchmarks import one_node
from ortact import library

GUARD = 64  # elements on each side of a buffer


class Kernels:
    """Runs one of our nodes on one backend, between guard bands of NaN and sentinels."""

    def __init__(self, backend):
        self.backend = backend
        self.device = "cuda" if backend == "cuda" else "cpu"

    def start(self, model, threads=1, **provider_options):
        with pytest.MonkeyPatch.context() as patch:
            if self.device == "cpu":
                patch.setenv("ORTACT_ISA", self.backend)
            return one_node.start(model, self.device, threads, **provider_options)

    @functools.lru_cache(4)  # noqa: B019 - the few instances live as long as the test run
    def _session(self, name, dtypes, threads, attributes):
        inputs = [torch.empty(0, dtype=dtype) for dtype in dtypes]
        return self.start(one_node.our_model(name, inputs, **dict(attributes)), threads)

    def _guarded(self, shape, dtype, offset, fill):
        count = torch.Size(shape).numel()
        buffer = torch.full([count + 2 * GUARD], fill, dtype=dtype, device=self.device)
        return buffer, buffer[GUARD + offset : GUARD + offset + count].view(shape)

    def __call__(self, name, *inputs, offsets=(0, 0, 0, 0), threads=1, **attributes):
        """`offsets` misalign the output and then each input, by that many elements."""
        placed = [
            self._guarded(tensor.shape, tensor.dtype, offset, torch.nan)[1].copy_(tensor)
            for tensor, offset in zip(inputs, offsets[1:], strict=False)
        ]
        shape = one_node.output_shape(name, inputs[0].shape, **attributes)
        buffer, output = self._guarded(shape, inputs[0].dtype, offsets[0], 777.0)
        dtypes = tuple(tensor.dtype for tensor in inputs)
        session = self._session(name, dtypes, threads, tuple(attributes.items()))
        if self.device == "cuda":
            torch.cuda.synchronize()
        result = one_node.bind(session, placed, output)().to("cpu", copy=True)
        output.fill_(777.0)
        assert (buffer == 777.0).all(), "the kernel wrote outside its output"
        return result


def _instruction_sets():
    every = ["avx512", "avx2", "baseline"]
    return every[every.index(library.build().instruction_set) :]


@pytest.fixture(
    scope="session", params=[*_instruction_sets(), pytest.param("cuda", marks=pytest.mark.cuda)]
)
def kernels(request):
    """Every instruction set that this processor has, and CUDA."""
    return Kernels(request.param)


@pytest.fixture(params=list(one_node.ONNX_TYPES), ids=lambda dtype: str(dtype).split(".")[1])
def dtype(request):
    return request.param
