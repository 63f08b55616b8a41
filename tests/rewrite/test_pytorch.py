"""Many spellings, exported afresh with each exporter's options, against PyTorch's own results."""

import collections
import io

import onnx
import pytest
import torch
from torch.nn import functional as F

import ortact
from rewrite.support import assert_close, run

pytestmark = pytest.mark.filterwarnings("ignore")


def grouped(x):
    n, c, h, w = x.shape
    return x.view(n, c // 2, 2, h, w)


def pooled_lrn(x):
    mean = F.avg_pool3d(x.pow(2).unsqueeze(1), (5, 1, 1), 1, (2, 0, 0)).squeeze(1)
    return x.div(mean.mul(0.25).add(1.0).pow(0.75))


SPELLINGS = [
    ("Mish", F.mish),
    ("Mish", lambda x: x * torch.tanh(F.softplus(x))),
    ("Mish", lambda x: torch.log1p(x.exp()).tanh() * x),
    ("Mish", lambda x: x * torch.tanh(-F.logsigmoid(-x))),
    ("Softplus", lambda x: F.softplus(x, 0.5)),
    ("Softplus", lambda x: F.relu(x) + torch.log1p(torch.exp(-x.abs()))),
    ("SoftRelu", lambda x: F.softplus(x.clamp(-40, 40))),
    ("SoftRelu", lambda x: torch.log1p(F.hardtanh(x, -3, 3).exp())),
    ("HardShrink", lambda x: F.hardshrink(x, 0.25)),
    ("HardShrink", lambda x: x * (x.abs() > 0.5)),
    ("HardShrink", lambda x: x.masked_fill(x.abs() <= 0.5, 0)),
    ("LRN", lambda x: F.local_response_norm(x, 2, 0.5, 0.5, 2)),
    ("LRN", lambda x: F.local_response_norm(x, 15, 0.5, 1.0)),
    ("LRN", lambda x: F.local_response_norm(x.flatten(2), 3, 0.5)),
    ("LRN", lambda x: F.local_response_norm(x.unsqueeze(2), 3, 0.5)),
    ("LRN", pooled_lrn),
    ("Maxout", lambda x: grouped(x).max(2)[0]),
    ("Maxout", lambda x: grouped(x).max(2, keepdim=True)[0].squeeze(2)),
    ("Maxout", lambda x: torch.maximum(*grouped(x).unbind(2))),
    ("Maxout", lambda x: x.view(x.size(0), -1, 3, x.size(2), x.size(3)).amax(2)),
    ("Maxout", lambda x: x.view(*x.shape[:3], 2, 2).amax(4)),
    ("Maxout", lambda x: torch.max(*x.split(3, 1))),
    ("Maxout", lambda x: torch.max(x[:, : x.size(1) // 2], x[:, x.size(1) // 2 :])),
    ("Maxout", lambda x: torch.stack(x.chunk(3, 1)).max(0)[0]),
    ("Maxout", lambda x: F.max_pool3d(x.unsqueeze(1), (2, 1, 1)).squeeze(1)),
]


class Spellings(torch.nn.Module):
    def forward(self, *inputs):
        return tuple(spell(x) for (_, spell), x in zip(SPELLINGS, inputs, strict=True))


def sample(batch, height):
    random = torch.Generator().manual_seed(0)
    return {
        f"x{i}": torch.randn(batch, 6, height, 4, generator=random) for i in range(len(SPELLINGS))
    }


def export(dynamo, dynamic, **settings):
    inputs = sample(2, 5)
    settings |= {"dynamo": dynamo, "input_names": list(inputs)}
    if dynamo:
        open_axes = dict.fromkeys((0, 2), torch.export.Dim.DYNAMIC)
        settings["dynamic_shapes"] = ((open_axes,) * len(inputs),) if dynamic else None
        return torch.onnx.export(Spellings().eval(), (*inputs.values(),), **settings).model_proto
    settings["dynamic_axes"] = {name: {0: "N", 2: "H"} for name in inputs} if dynamic else None
    torch.onnx.export(Spellings(), (*inputs.values(),), file := io.BytesIO(), **settings)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize(
    ("dynamo", "dynamic", "settings"),
    [
        (False, False, {"opset_version": 9}),
        (False, True, {"opset_version": 11}),
        (False, True, {"opset_version": 20, "do_constant_folding": False}),
        (True, False, {"opset_version": 23}),
        (True, True, {"opset_version": 18, "optimize": False}),
    ],
    ids=str,
)
def test_every_spelling_is_found(dynamo, dynamic, settings):
    result = ortact.optimize(export(dynamo, dynamic, **settings))
    assert result.report.counts() == collections.Counter(name for name, _ in SPELLINGS)
    inputs = sample(3, 7) if dynamic else sample(2, 5)
    got = run(result.model, {name: x.numpy() for name, x in inputs.items()}, library=True)
    assert_close(got, [y.numpy() for y in Spellings()(*inputs.values())])
