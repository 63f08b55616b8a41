"""What only the CUDA provider has: streams, graphs and cuDNN."""

import pytest
import torch
from onnx import helper

from benchmarks import cudnn, one_node
from ortact.operators import DOMAIN
from tests.kernels.support import assert_same, normal

pytestmark = pytest.mark.cuda

SHAPE = [4, 32, 27, 27]
POOL = {"kernel_h": 3, "kernel_w": 3, "pad_h": 1, "pad_w": 1}
STEPS = [
    helper.make_node("Mish", ["i0"], ["a"], domain=DOMAIN),
    helper.make_node("LRN", ["a"], ["b"], domain=DOMAIN, size=5),
    helper.make_node("MaxPoolGrad", ["i0", "b"], ["c"], domain=DOMAIN, **POOL),
    helper.make_node("Maxout", ["c"], ["y"], domain=DOMAIN, groups=2),
]


def bound(x, wait=True, **provider_options):
    session = one_node.start(one_node.model_of(STEPS, [x]), "cuda", **provider_options)
    y = torch.empty([4, 16, 27, 27], device="cuda")
    torch.cuda.synchronize()
    return one_node.bind(session, [x], y, wait)


def test_graph_replay_follows_the_input():
    x = torch.zeros(SHAPE, device="cuda")
    replay, plain = bound(x, enable_cuda_graph="1"), bound(x)
    for seed in range(5):
        x.copy_(normal(SHAPE, x.dtype, seed))
        torch.cuda.synchronize()
        assert_same(replay(), plain())


def test_kernels_queue_on_the_users_stream():
    x, values = torch.zeros(SHAPE, device="cuda"), normal(SHAPE, torch.float32).cuda()
    want, stream = bound(values)(), torch.cuda.Stream()
    run = bound(x, wait=False, user_compute_stream=str(stream.cuda_stream))
    run()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would now read zeros
        x.copy_(values)
        assert_same(run().clone(), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        *[(name, {}) for name in cudnn.ACTIVATIONS],
        *[
            ("LRN", {"size": size, "alpha": 0.5, "axis": axis})
            for size in (4, 5)
            for axis in (1, 3)
        ],
    ],
    ids=str,
)
def test_matches_cudnn(name, attributes, dtype):
    x, dy = (normal([3, 32, 13, 24], dtype, seed, 3).cuda() for seed in (0, 1))

    def ours(name, *inputs):
        session = one_node.start(one_node.our_model(name, inputs, **attributes), "cuda")
        torch.cuda.synchronize()
        return one_node.bind(session, inputs, torch.empty_like(x))()

    x[x == 6] = 7  # where cuDNN's clipped Relu has slope 1
    # A gradient's error counts against its largest term, since terms can cancel.
    ulps = (1 if dtype == torch.float16 else 16) * torch.finfo(dtype).eps
    tolerance = {"rtol": ulps, "atol": ulps * dy.abs().max().item()}
    y = ours(name, x)
    torch.testing.assert_close(y, cudnn.runner(name, x, **attributes)(), **tolerance)
    dx = ours(f"{name}Grad", x if name == "LRN" else y, dy)
    torch.testing.assert_close(dx, cudnn.runner(name, x, dy, **attributes)(), **tolerance)
