"""Every rule but those of sliding windows: first and second derivatives, static and dynamic."""

import functools
import zlib

import numpy as np
import pytest
import torch
from torch.nn import functional

import ortact
from autodiff.harness import CPU, assert_close, build, check_rule, run
from ortact.operators import ACTIVATIONS

ALL_AXES = range(6)
F32 = np.float32
X = {"x": (2, 3, 4)}


def case(text, shapes=X, *, positive=(), dtype=np.float64, **options):
    constants = {
        n: options.pop(n) for n in list(options) if n not in ("reference", "step", "opset")
    }
    return pytest.param(text, shapes, positive, dtype, constants, options, id=text.replace(" ", ""))


def linear(text, shapes=X, **options):
    return case(text, shapes, dtype=F32, step=1, **options)


def single(text, reference, shapes=X, **options):
    return case(text, shapes, dtype=F32, reference=reference, **options)


BROADCAST = {"a": (2, 1, 4), "b": (3, 1)}
THREE = BROADCAST | {"c": (4,)}
NORMALIZED = {"x": (3, 4, 2, 3), "s": (4,), "b": (4,)}
IMAGE = {"x": (2, 2, 3, 4)}

CASES = [
    *(case(f"y = {op}(a, b)", BROADCAST) for op in ("Add", "Sub", "Mul")),
    *(case(f"y = {op}(a, b, c)", THREE) for op in ("Sum", "Max", "Min")),
    linear("y = Mean(a, b, c)", THREE),
    case("y = Div(a, b)", BROADCAST, positive="b"),
    case("y = Mul(a, s)", {"a": (2, 3), "s": ()}),
    case("t = Mul(x, x) y = Add(t, x)"),
    case("y = Pow(a, b)", BROADCAST, positive="a"),
    case("y = Pow(x, three)", three=3),
    *(case(f"y = {op}(x)", positive="x") for op in ("Sqrt", "Log", "Reciprocal")),
    *(case(f"y = {op}(x)") for op in ("Exp", "Neg", "Abs", "Sin", "Identity")),
    *(case(f"t = {op}(x) y = Mul(t, x)") for op in ("Sign", "Floor", "Ceil", "Round")),
    single("y = Cos(x)", torch.cos),
    single("y = Erf(x)", torch.erf),
    case("y = Clip(x, low, high)", X | {"low": (), "high": ()}, positive=["high"]),
    case('y = Clip(x, "", high)', X | {"high": ()}),
    case("m = Less(a, c) y = Where(m, a, b)", THREE),
    case("y = Dropout(x)"),
    single("y = Cast<to = 11>(x)", torch.clone),
    single("y = CastLike(x, like)", torch.clone, like=0.0),
    # Activations
    *(case(f"y = {op}(x)") for op in ("Relu", "Sigmoid", "Tanh")),
    *(case(f"y = ortact.{formula.__name__}(x)") for formula in ACTIVATIONS),
    case("y = ortact.Softplus<beta = 2.0, threshold = 1.0>(x)"),
    case("y = ortact.BiasMishAdd(x, b, r)", X | {"b": (3,), "r": X["x"]}),
    case("y = ortact.BiasAddTanh<axis = -1>(x, b, r)", X | {"b": (4,), "r": X["x"]}),
    single("y = Mish(x)", functional.mish),
    single("y = Softplus(x)", functional.softplus),
    single("y = LeakyRelu<alpha = 0.25>(x)", lambda x: functional.leaky_relu(x, 0.25)),
    single("y = LeakyRelu<alpha = -0.5>(x)", lambda x: functional.leaky_relu(x, -0.5)),
    single("y = PRelu(x, a)", lambda x, a: torch.where(x > 0, x, a * x), X | {"a": (3, 1)}),
    single("y = ThresholdedRelu<alpha = 0.5>(x)", lambda x: functional.threshold(x, 0.5, 0)),
    single("y = Shrink<bias = 0.5, lambd = 0.5>(x)", functional.softshrink),
    single("y = Elu<alpha = 0.5>(x)", lambda x: functional.elu(x, 0.5)),
    single("y = Celu<alpha = 0.5>(x)", lambda x: functional.celu(x, 0.5)),
    single("y = Selu(x)", functional.selu),
    single("y = HardSigmoid<alpha = 0.5>(x)", lambda x: (x / 2 + 0.5).clamp(0, 1)),
    single("t = Add(x, x) y = HardSwish(t)", lambda x: functional.hardswish(2 * x)),
    single("y = Softsign(x)", lambda x: x / (1 + x.abs())),
    single("y = Swish<alpha = 1.5>(x)", lambda x: x * torch.sigmoid(1.5 * x), opset=24),
    single("y = Gelu(x)", functional.gelu, opset=20),
    single(
        'y = Gelu<approximate = "tanh">(x)',
        lambda x: functional.gelu(x, approximate="tanh"),
        opset=20,
    ),
    case("y = Softmax<axis = 1>(x)"),
    case("y = LogSoftmax(x)"),
    # Maxout and LRN
    case("y = ortact.Maxout<groups = 3>(x)", {"x": (2, 6, 2)}),
    case("y = ortact.Maxout<groups = 2, axis = -1, strided = 1>(x)", {"x": (2, 6)}),
    case("y = ortact.BiasMaxout<groups = 2>(x, b)", {"x": (2, 4, 2), "b": (4,)}),
    case("y = ortact.LRN<size = 4, alpha = 0.75, bias = 2.0>(x)", {"x": (2, 6, 2)}),
    case("y = ortact.LRN<size = 9, alpha = 2.25, axis = -1, before = 1, beta = 0.5>(x)"),
    case("y = ortact.BiasReluLRN<size = 3, alpha = 1.5>(x, b)", {"x": (2, 5), "b": (5,)}),
    single(
        "y = LRN<size = 3, alpha = 0.5>(x)",
        lambda x: functional.local_response_norm(x, 3, 0.5),
        {"x": (2, 5, 2, 2)},
    ),
    # Shapes
    case("y = Reshape(x, shape)", shape=[0, 6, -1]),
    case("y = Flatten<axis = 2>(x)"),
    case("t = Unsqueeze(x, axes) u = Exp(t) y = Squeeze(u, axes)", axes=[1, -1]),
    case("y = Transpose(x)"),
    case("y = Transpose<perm = [1, 2, 0]>(x)"),
    case("y = Expand(a, shape)", {"a": (3, 1)}, shape=[2, 1, 4]),
    case("y = Tile(x, repeats)", repeats=[2, 1, 3]),
    case("y = Concat<axis = -1>(a, b, a)", {"a": (2, 3), "b": (2, 1)}),
    case("a, y, b = Split<axis = 2>(x, sizes)", sizes=[1, 2, 1]),
    case("a, b = Split<axis = 1, num_outputs = 2>(x) y = Mul(a, b)"),
    linear("y = SpaceToDepth<blocksize = 2>(x)", {"x": (1, 2, 2, 4)}),
    linear("y = DepthToSpace<blocksize = 2>(x)", {"x": (1, 8, 1, 2)}),
    linear('y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', {"x": (1, 8, 1, 2)}),
    case("y = CumSum<exclusive = 1>(x, axis)", axis=1),
    case("y = Trilu<upper = 0>(x, k)", k=1),
    # Picking elements
    case("y = Slice(x, starts, ends)", starts=[1, -2], ends=[99, -1]),
    case("y = Slice(x, a, b, axes, steps)", a=[-1, 0], b=[-99, 9], axes=[-1, 1], steps=[-2, 2]),
    case("n = Shape<start = 2>(x) a = Div(n, two) b = Neg(a) y = Slice(x, b, n, two)", two=[2]),
    case("y = Gather<axis = 1>(x, picks)", picks=[[2, 0], [-1, 2]]),
    case("y = Gather<axis = -1>(x, pick)", pick=-2),
    case("y = GatherElements<axis = 1>(x, picks)", picks=[[[0, 1], [0, -1]]]),
    case("y, i = TopK(x, k)", k=[2]),
    case("y = ScatterElements(a, places, b)", {"a": (3, 2), "b": (1, 2)}, places=[[2, 0]]),
    case("y = GatherND(x, picks)", picks=[[[0, 1], [-1, 2]], [[0, 1], [1, 0]]]),
    case("y = GatherND<batch_dims = 1>(x, picks)", picks=[[2], [0]]),
    case("y = ScatterND(x, places, b)", X | {"b": (2, 4)}, places=[[1, 0], [0, 2]]),
    case("y = Pad(x, pads, fill)", X | {"fill": ()}, pads=[0, 1, -1, 1, 0, 2]),
    case('y = Pad<mode = "reflect">(x, pads, "", axes)', pads=[2, 1, 3, 0], axes=[-1, 1]),
    case('y = Pad<mode = "edge">(x, pads)', pads=[0, 2, 0, 1, 0, 3]),
    case('y = Pad<mode = "wrap">(x, pads)', pads=[0, 2, 1, 0, 1, 3], opset=19),
    # Reductions
    *(
        case(f"y = Reduce{op}<keepdims = {keep}>(x, axes)", axes=[-1, 0])
        for op in ("Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSumExp")
        for keep in (0, 1)
    ),
    case("y = ReduceLogSum(x, axes)", positive="x", axes=[1]),
    case("y = ReduceMean<keepdims = 0>(x)"),
    case("y = ReduceSum<noop_with_empty_axes = 1>(x)"),
    linear("y = GlobalAveragePool(x)", IMAGE),
    single("y = GlobalMaxPool(x)", lambda x: x.amax((2, 3), keepdim=True), IMAGE),
    single("y = GlobalLpPool<p = 3>(x)", lambda x: x.norm(3, (2, 3), keepdim=True), IMAGE),
    # Losses
    *(
        single(
            f'y = {op}<reduction = "{reduction}", ignore_index = {ignored}>(x, labels, weights)',
            functools.partial(
                loss,
                target=torch.tensor(labels),
                weight=torch.tensor([1, 2, 0.5]).double(),
                reduction=reduction,
                ignore_index=ignored,
            ),
            labels=labels,
            weights=np.array([1, 2, 0.5], F32),
        )
        for op, loss in [
            ("SoftmaxCrossEntropyLoss", functional.cross_entropy),
            ("NegativeLogLikelihoodLoss", functional.nll_loss),
        ]
        for reduction, ignored in [("mean", -100), ("sum", 1), ("none", 7)]
        for labels in [[[0, 2, ignored, 1], [2, 2, 1, 0]]]
    ),
    single(
        "y = SoftmaxCrossEntropyLoss(x, labels)",
        lambda x: functional.cross_entropy(x, torch.tensor([2, 0])),
        {"x": (2, 3)},
        labels=[2, 0],
    ),
    # Matrices
    *(
        case(
            f"y = Gemm<transA = {ta}, transB = {tb}, alpha = 0.5, beta = 2.0>(a, b, c)",
            {"a": (2, 3)[:: 1 - 2 * ta], "b": (3, 4)[:: 1 - 2 * tb], "c": bias},
        )
        for ta, tb, bias in [(0, 0, (4,)), (0, 1, (2, 1)), (1, 0, ()), (1, 1, (2, 4))]
    ),
    *(
        case("y = MatMul(a, b)", {"a": a, "b": b})
        for a, b in (
            [
                ((2, 3), (3, 4)),
                ((2, 2, 3), (3, 4)),
                ((2, 1, 2, 3), (3, 3, 2)),
                ((3,), (2, 3, 4)),
                ((2, 2, 3), (3,)),
                ((3,), (3,)),
            ]
        )
    ),
    case('y = Einsum<equation = "nck, ndk -> ncd">(x, x)'),
    case('y = Einsum<equation = "...ij,...j">(x, b)', X | {"b": (1, 4)}),
    case('y = Einsum<equation = "ijk,jl->l">(x, b)', X | {"b": (3, 2)}),
    # Normalisations
    single(
        "y = RMSNormalization<epsilon = 0.25>(x, s)",
        lambda x, s: functional.rms_norm(x, (4,), s, 0.25),
        X | {"s": (4,)},
        opset=23,
    ),
    single(
        "y = BatchNormalization<epsilon = 0.25>(x, s, b, m, v)",
        lambda x, s, b, m, v: ((x.movedim(1, -1) - m) / (v + 0.25).sqrt() * s + b).movedim(-1, 1),
        NORMALIZED | {"m": (4,), "v": (4,)},
        positive="v",
    ),
    single(
        "y, m2, v2 = BatchNormalization<training_mode = 1>(x, s, b, m, v)",
        lambda x, s, b: functional.batch_norm(x, None, None, s, b, training=True),
        NORMALIZED,
        m=np.zeros(4, F32),
        v=np.ones(4, F32),
    ),
    single(
        "y = LayerNormalization<axis = -2>(x, s, b)",
        lambda x, s, b: functional.layer_norm(x, (3, 4), s, b),
        X | {"s": (3, 4), "b": (3, 4)},
    ),
    single(
        "y = InstanceNormalization(x, s, b)",
        lambda x, s, b: functional.instance_norm(x, weight=s, bias=b),
        NORMALIZED,
    ),
    single(
        "y = GroupNormalization<num_groups = 2>(x, s, b)",
        lambda x, s, b: functional.group_norm(x, 2, s, b),
        NORMALIZED,
        opset=21,
    ),
    case("y = LpNormalization<axis = 1>(x)"),
    case("y = LpNormalization<p = 1>(x)"),
    # Resize
    *(
        linear(
            f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}",'
            f' nearest_mode = "{rounding}">(x, "", {size})',
            IMAGE,
            **{size.split()[-1]: np.array(target, F32) if size == "scales" else target},
        )
        for mode, coordinates, rounding, size, target in [
            ("nearest", "asymmetric", "floor", "scales", [1, 1, 2, 3]),
            ("nearest", "half_pixel", "round_prefer_floor", "scales", [1, 1, 3, 1.7]),
            ("nearest", "half_pixel", "ceil", "scales", [1, 1, 2, 0.6]),
            ("nearest", "asymmetric", "floor", '"", sizes', [2, 2, 6, 7]),
            ("nearest", "align_corners", "round_prefer_ceil", '"", sizes', [2, 2, 2, 8]),
            ("linear", "half_pixel", "floor", "scales", [1, 1, 2, 1.6]),
            ("linear", "align_corners", "floor", '"", sizes', [2, 2, 5, 3]),
            ("cubic", "pytorch_half_pixel", "floor", "scales", [1, 1, 1.5, 2]),
        ]
    ),
]


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("text", "shapes", "positive", "dtype", "constants", "options"), CASES)
def test_rule(provider, is_dynamic, text, shapes, positive, dtype, constants, options):
    if provider != CPU and "training_mode" in text:
        pytest.skip("the CUDA provider refuses the forward node")
    rng = np.random.default_rng(zlib.crc32(text.encode()))
    feeds = {
        name: rng.uniform(0.5 if name in positive else -2, 2, shape).astype(dtype)
        for name, shape in shapes.items()
    }
    check_rule(provider, text, feeds, constants, dynamic=ALL_AXES if is_dynamic else (), **options)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("y = Max(x, zero)", lambda x: torch.maximum(x, torch.zeros(()))),
        ("y = ReduceMax(x, axes)", lambda x: x.amax(1, keepdim=True)),
        ("y = ReduceProd(x, axes)", lambda x: x.prod(1, keepdim=True)),
        ("y = ReduceL2(x, axes)", lambda x: x.norm(2, 1, keepdim=True)),
        ("y = Clip(x, zero, two)", lambda x: x.clamp(0, 2)),
        ("y = Clip(x, zero, six)", functional.relu6),
        ("y = Pow(x, zero)", lambda x: x ** torch.zeros(())),
        ("y = Pow(x, two)", lambda x: x**2),
        ("y = Abs(x)", torch.abs),
        ("y = Relu(x)", torch.relu),
    ],
)
def test_ties_and_zeros_follow_pytorch(provider, text, reference):
    x = np.array([[0, 2, 2], [0, 0, 3], [0, 0, 0], [-1, 0, 1]], F32)
    model = build(text, {"x": x}, {"zero": F32(0), "two": F32(2), "six": F32(6), "axes": [1]})
    leaf = torch.tensor(x, requires_grad=True)
    y = reference(leaf)
    y.sum().backward()
    feeds = {"x": x, "y_grad": np.ones(y.shape, F32)}
    assert_close(run(ortact.gradient(model, "y", "x"), feeds, provider)["x_grad"], leaf.grad, 1e-6)


def test_dropout_in_training_uses_the_forward_mask(provider):
    x = np.ones((8, 8), F32)
    model = build("y = Dropout(x, ratio, on)", {"x": x}, {"ratio": F32(0.75), "on": True})
    got = run(ortact.gradient(model, "y", "x"), {"x": x, "y_grad": x}, provider)
    assert set(got["y"].flat) == {0, 4}
    np.testing.assert_array_equal(got["x_grad"], got["y"])


def test_a_broadcast_that_only_the_feed_decides(provider):
    a, b = np.ones((2, 3), F32), np.ones((2, 3), F32)
    model = ortact.gradient(build("y = Add(a, b)", {"a": a, "b": b}, dynamic=(0, 1)), "y", "b")
    for shape, total in [((2, 3), 1), ((1, 3), 2), ((2, 1), 3), ((1, 1), 6)]:
        got = run(model, {"a": a, "b": np.ones(shape, F32), "y_grad": a}, provider)
        np.testing.assert_array_equal(got["b_grad"], np.full(shape, total, F32), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "y = Gather(x, picks)",
        "y = GlobalAveragePool(x)",
        "y = ReduceMax(x)",
        "y = LayerNormalization(x, scale)",
        "y = MaxPool<kernel_shape = [2, 2]>(x)",
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
    ],
)
def test_float16_agrees_with_float32(provider, text):
    """The plane has more elements than float16 can count."""
    x = np.random.default_rng(0).normal(size=(1, 1, 260, 260)).astype(np.float16)
    results = []
    for dtype, device in ((F32, CPU), (np.float16, provider)):
        feeds = {"x": x.astype(dtype)}
        model = build(text, feeds, {"picks": [0, 0], "scale": np.linspace(0, 1, 260, dtype=dtype)})
        feeds["y_grad"] = np.full_like(run(model, feeds)["y"], 1024)
        results.append(run(ortact.gradient(model, "y", "x"), feeds, device)["x_grad"])
    want, got = results
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, want, atol=2e-3 * np.abs(want).max())
