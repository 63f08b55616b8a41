import pytest

import ortact
from ortact.runtime.providers import CPU, CUDA
from rewrite.support import assert_close, feeds_for, operators, parse, rewritten, run, weights

CONV = "c = Conv(x, w, b) "
IMAGE = "float[N, 6, 4, 5]"


def fused(body, provider=CPU, signature=f"({IMAGE} x) => ({IMAGE} y)", **constants):
    constants = {"w": weights(6, 6, 1, 1), "b": weights(6), **constants}
    model = parse(body, signature, **constants)
    result = rewritten(model, provider=provider).model
    assert_close(run(result, feeds_for(model)), run(model, feeds_for(model)))  # by the bodies
    return [name.removeprefix("ortact.") for name in operators(result)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (CONV + "y = Mish(c)", ["Conv", "BiasMish"]),
        (CONV + "m = Mish(c) y = Add(x, m)", ["Conv", "BiasMishAdd"]),
        (CONV + "s = Add(c, x) y = Softplus(s)", ["Conv", "BiasAddSoftplus"]),
        (CONV + "r = Relu(c) y = LRN <size = 3> (r)", ["Conv", "BiasReluLRN"]),
        ("m = Shrink(x) y = Add(m, x)", ["HardShrinkAdd"]),
        ("c = ConvTranspose(x, w, b) y = Mish(c)", ["ConvTranspose", "BiasMish"]),
        (CONV + "n = BatchNormalization(c, b, b, b, v) y = Mish(n)", ["Conv", "BiasMish"]),
        # What another node reads must survive.
        (CONV + "m = Mish(c) y = Mul(m, c)", ["Conv", "Mish", "Mul"]),
        (CONV + "m = Mish(c) s = Add(m, x) y = Mul(s, m)", ["Conv", "BiasMish", "Add", "Mul"]),
    ],
)
def test_neighbours_move_in(body, expected):
    assert fused(body, v=abs(weights(6)) + 0.5) == expected


def test_normalization_folds_into_weights_in_a_constant_node():
    values = ", ".join(map(str, weights(36)))
    body = f"k = Constant <value = float[6, 6, 1, 1] {{{values}}}> () c = Conv(x, k) "
    body += "n = BatchNormalization(c, b, b, b, v) y = Mish(n)"
    assert fused(body, v=abs(weights(6)) + 0.5) == ["Conv", "BiasMish"]


def test_a_gemms_bias_moves_into_maxout():
    body = "g = Gemm(x, w, b) p, q = Split <axis = 1, num_outputs = 2> (g) y = Max(p, q)"
    signature = "(float[N, 4] x) => (float[N, 3] y)"
    assert fused(body, signature=signature, w=weights(4, 6)) == ["Gemm", "BiasMaxout"]


def test_a_scaled_bias_stays_in_its_gemm():
    body, signature = (
        "g = Gemm <beta = 0.5> (x, w, b) y = Mish(g)",
        "(float[N, 4] x) => (float[N, 6] y)",
    )
    assert fused(body, signature=signature, w=weights(4, 6)) == ["Gemm", "Mish"]


def test_an_output_keeps_its_bias():
    signature = f"({IMAGE} x) => ({IMAGE} y, {IMAGE} c)"
    assert fused(CONV + "y = Mish(c)", signature=signature) == ["Conv", "Mish"]


def test_a_residual_that_may_broadcast_stays():
    signature = f"({IMAGE} x, float[M, 6, 4, 5] r) => ({IMAGE} y)"
    assert fused("m = Mish(x) y = Add(m, r)", signature=signature) == ["Mish", "Add"]


@pytest.mark.parametrize(
    ("node", "name"),
    [
        ("Relu(c)", "Relu"),
        ("Clip(c, zero, six)", "Relu6"),
        ("Sigmoid(c)", "Sigmoid"),
        ("Tanh(c)", "Tanh"),
        ("LeakyRelu <alpha = 0.3> (c)", "LeakyRelu"),
    ],
)
def test_cheap_activations_are_fused_only_for_cuda(node, name):
    body, bounds = f"{CONV} y = {node}", {"zero": 0.0, "six": 6.0}
    assert fused(body, CUDA, **bounds) == ["Conv", f"Bias{name}"]
    assert not fused(body, CPU, **bounds)[1].startswith("Bias")


def test_both_biases_of_a_residual_block_join():
    body = CONV + "d = Conv(x, w, e) s = Add(c, d) y = Relu(s)"
    assert fused(body, CUDA, e=weights(6, seed=1)) == ["Conv", "Conv", "BiasAddRelu"]


def test_an_unknown_provider_is_refused():
    with pytest.raises(ortact.OrtactError, match="provider must be"):
        ortact.optimize(parse("y = Mish(x)"), "gpu")
