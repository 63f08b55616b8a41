"""More than 2^31 elements: copies of one small tensor must give copies of its result."""

import math

import pytest
import torch

from benchmarks import one_node
from benchmarks.cases import Case, Operands

POOL = {"kernel_h": 3, "kernel_w": 3, "stride_h": 2, "stride_w": 2}
FIRST, LAST = (3, 48, 27, 27), (3, 27, 27, 48)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "shape", "attributes"),
    [
        ("BiasMish", FIRST, {}),
        ("MishGrad", FIRST, {}),
        ("BiasMaxout", FIRST, {"groups": 2}),
        ("MaxoutGrad", LAST, {"groups": 2, "axis": 3}),
        ("MaxoutGrad", LAST, {"groups": 3, "axis": 3, "strided": 1}),
        ("LRN", FIRST, {"size": 5}),
        ("LRNGrad", LAST, {"size": 5, "axis": 3}),
        ("LRNGrad", FIRST, {"size": 4}),
        ("LRN", LAST, {"size": 4, "axis": 3}),
        ("LRNGrad", (3, 2, 27, 27), {"size": 3}),
        ("BiasMaxoutPool", FIRST, {"groups": 2, "size": 2}),
        ("BiasMaxoutPool", LAST, {"groups": 2, "size": 2, "axis": 3}),
        ("MaxPoolGrad", FIRST, POOL),
        ("MaxPoolGrad", LAST, {**POOL, "axis": 3}),
    ],
    ids=str,
)
def test_64_bit_indices(kernels, name, shape, attributes):
    case = Case(name, torch.float16, shape, attributes)
    small = Operands(case, "cpu").inputs
    want = kernels(name, *small, **attributes).to(kernels.device)
    copies = math.ceil(1.01 * 2**31 / math.prod(shape))
    inputs = [t.to(kernels.device) for t in small]
    inputs = [t if t.ndim == 1 else t.repeat(copies, 1, 1, 1) for t in inputs]
    got = want.new_zeros([copies * len(want), *want.shape[1:]])
    assert got[-1].sum() == 0  # and on CUDA, waits for the inputs
    session = kernels.start(one_node.our_model(name, inputs, **attributes), threads=2)
    one_node.bind(session, inputs, got)()
    for part in got.view(copies, *want.shape).split(1000):
        assert torch.equal(part, want.expand_as(part))
