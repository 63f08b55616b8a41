import copy
import math

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import ortact
from ortact.torch import Maxout, SoftRelu, export, maxout, soft_relu
from portable.runners import check_as_a_stranger, run_kernels, run_plain

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # PyTorch's own


def randn(*shape):
    return 3 * torch.randn(*shape, generator=torch.manual_seed(0))


def ours_in(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.domain == "ortact"]


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 1),
        nn.Mish(inplace=True),
        nn.LocalResponseNorm(4, alpha=0.5, k=2),
        nn.Softplus(beta=2, threshold=3),
        nn.Hardshrink(0.01),
        Maxout(2, strided=True),
        SoftRelu(2),
    ).eval()


NODES = ["Mish", "LRN", "Softplus", "HardShrink", "Maxout", "SoftRelu"]


@pytest.mark.parametrize(
    ("module", "operator", "attributes"),
    [
        *((SoftRelu(t), "SoftRelu", {"threshold": t}) for t in (40, 2, 0, math.inf)),
        (Maxout(2), "Maxout", {"groups": 2}),
        (Maxout(3, -1, True), "Maxout", {"groups": 3, "axis": -1, "strided": 1}),
    ],
    ids=repr,
)
def test_modules_compute_and_train_as_the_kernels_do(module, operator, attributes):
    x = randn(3, 4, 6).round()  # with ties, and with values at the clip
    x[0, 0] = torch.tensor([-100, -30, 30, 100, math.inf, -math.inf])
    y = module(x.requires_grad_())
    dy = randn(*y.shape)
    y.backward(dy)
    g = ortact.GraphBuilder()
    value = g.input("x", "float32", x.shape)
    model = g.build(
        y=g.apply(operator, value, **attributes),
        dx=g.apply(f"{operator}Grad", value, dy.numpy(), **attributes),
    )
    got = run_kernels(model, {"x": x.detach().numpy()})
    np.testing.assert_allclose(got[0], y.detach(), 1e-6, 1e-37)
    np.testing.assert_allclose(got[1], x.grad, 1e-6, 1e-37)


def test_modules_compile_and_trace():
    module, x = nn.Sequential(SoftRelu(), Maxout(2)), randn(2, 4)
    torch.testing.assert_close(torch.compile(module, backend="eager", fullgraph=True)(x), module(x))
    torch.testing.assert_close(torch.fx.symbolic_trace(module)(x), module(x))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SoftRelu(-1), "at least 0"),
        (lambda: soft_relu(randn(1), math.nan), "at least 0"),
        (lambda: Maxout(0), "at least 1"),
        (lambda: Maxout(3)(randn(2, 4)), "does not divide the 4 channels"),
        (lambda: Maxout(2)(randn(4)), "out of range"),
        (lambda: export(Maxout(2), randn(2, 4), "no/such/m.onnx"), "No such file"),
        (lambda: export(Maxout(2), randn(2, 4), "m.onnx", dynamo=False), "dynamo=True"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ortact.OrtactError, match=message):
        mistake()


def test_each_module_is_one_node_at_any_size(tmp_path, provider):
    module, path = network(), tmp_path / "m.onnx"
    dynamic = ({0: "N", 2: "H", 3: "W"},)
    export(module, (randn(2, 3, 4, 5),), path, input_names=["x"], dynamic_shapes=dynamic)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Conv", *NODES]
    assert list(tmp_path.iterdir()) == [path]
    check_as_a_stranger(tmp_path, onnx.load(path))
    x = randn(3, 3, 7, 2)
    providers = (provider, {"use_tf32": 0} if "CUDA" in provider else {})
    for run in (run_plain, run_kernels):
        got = run(path, {"x": x.numpy()}, providers)[0]
        np.testing.assert_allclose(got, module(x).detach(), 1e-5)


def test_half_precision(tmp_path):
    module, x, path = network().half(), randn(2, 3, 4, 5).half(), tmp_path / "m.onnx"
    export(module, x, path, input_names=["x"], verify=True)
    assert ours_in(path) == NODES
    got = run_kernels(path, {"x": x.numpy()})[0]
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, copy.deepcopy(module).float()(x.float()).detach(), 3e-3)


class Functional(nn.Module):
    def forward(self, x):
        x = functional.softplus(functional.mish(x), beta=-1)
        x = functional.local_response_norm(x, 2, alpha=1)
        x = functional.local_response_norm(input=x.flatten(2), size=9, beta=1)
        x = functional.hardshrink(x, 0.1) + x.hardshrink(lambd=0.7)
        return maxout(soft_relu(x), 4, axis=-1)


def test_functions_at_other_ranks_and_with_external_weights(tmp_path):
    module = nn.Sequential(Functional(), nn.Linear(2, 512)).eval()
    x, path = randn(2, 5, 2, 2, 2), tmp_path / "m.onnx"
    export(module, x, path, input_names=["x"], external_data=True, opset_version=18, verify=True)
    assert ours_in(path) == [
        "Mish",
        "Softplus",
        "LRN",
        "LRN",
        *["HardShrink"] * 2,
        "SoftRelu",
        "Maxout",
    ]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    np.testing.assert_allclose(
        run_kernels(path, {"x": x.numpy()})[0], module(x).detach(), atol=1e-5
    )


def test_a_failed_export_leaves_pytorch_and_the_file_as_they_were(tmp_path):
    module, x, path = network(), randn(2, 3, 4, 5), tmp_path / "m.onnx"
    path.write_bytes(b"earlier")
    before = module(x)
    with pytest.raises(ortact.OrtactError, match="groups=3 does not divide the 4 channels"):
        export(nn.Sequential(module, Maxout(3)).eval(), x, path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"earlier")]
    assert torch.equal(module(x), before)
    assert {node.domain for node in torch.onnx.export(module, (x,)).model.graph} == {""}
