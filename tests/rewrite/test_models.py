"""What surrounds the patterns: interfaces, subgraphs, functions, weights, and faulty files."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ortact
from rewrite.support import assert_close, feeds_for, operators, parse, rewritten, run, weights

MISH = "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"


def test_metadata_is_kept():
    model = parse(MISH)
    model.doc_string, model.producer_name, model.model_version = "text", "maker", 7
    model.graph.doc_string, model.graph.node[-1].name = "graph", "last"
    model.graph.output[0].doc_string = "output"
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    result = rewritten(model).model
    for field in ("doc_string", "producer_name", "model_version", "metadata_props"):
        assert getattr(result, field) == getattr(model, field)
    assert (result.graph.name, result.graph.doc_string) == ("test", "graph")
    assert [node.name for node in result.graph.node] == ["last"]


def test_a_step_that_is_an_output_survives():
    model = parse(MISH, "(float[N, 3] x) => (float[N, 3] y, float[N, 3] t)")
    assert sorted(operators(rewritten(model).model)) == ["Tanh", "ortact.Mish", "ortact.Softplus"]


def test_an_overridable_initializer_is_no_constant():
    body = "e = Exp(x) a = Add(e, one) l = Log(a) y = Mish(l)"
    model = parse(body, "(float[3] x, float one) => (float[3] y)", one=1.0)
    result = rewritten(model, {**feeds_for(model), "one": np.array(5, np.float32)})
    assert result.report.counts() == {"Mish": 1}


def test_initializers_of_ir_3_are_constants():
    body = "e = Exp(x) a = Add(e, one) y = Log(a)"
    model = parse(body, "(float[3] x, float one) => (float[3] y)", opset=9, one=1.0)
    model.ir_version = 3
    assert operators(rewritten(model).model) == ["ortact.Softplus"]


def test_patterns_inside_a_loop_and_an_if():
    body = """
        y = Loop(three, "", x) <body = turn (int64 i, bool go, float[N, 3] v) => (bool on, w) {
            on = Identity(go)
            first = Less(i, one)
            w = If(first) <
                then_branch = a () => (float[N, 3] m) { s = Softplus(v) t = Tanh(s) m = Mul(t, v) },
                else_branch = b () => (float[N, 3] h) { h = Shrink(v) }
            >
        }>
    """
    model = parse(body, "(float[N, 3] x) => (float[N, 3] y)", three=3, one=1)
    assert rewritten(model).report.counts() == {"Mish": 1, "HardShrink": 1}


def test_a_function_is_read_at_each_call():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        test (float[N, 3] x) => (float[N, 3] y) {
            a = local.Block <one = 1.0> (x)
            y = local.Block <one = 2.0> (a)
        }
        <domain: "local", opset_import: ["": 18]>
        Block <one> (x) => (y) {
            c = Constant <value_float: float = @one> ()
            e = Exp(x) a = Add(e, c) l = Log(a) t = Tanh(l) y = Mul(x, t)
        }
    """)
    assert rewritten(model).report.counts() == {"Mish": 1}


def test_a_function_at_another_opset():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "local": 1]>
        test (float[N, 3] x) => (float[N, 3] y) { a = local.Block(x) y = Softplus(a) }
        <domain: "local", opset_import: ["": 16]>
        Block (x) => (y) { s = Softplus(x) t = Tanh(s) y = Mul(x, t) }
    """)
    assert rewritten(model).report.counts() == {"Mish": 1, "Softplus": 1}


def test_new_names_do_not_collide():
    model = parse(
        "c = Conv(x, w, b) m = Mish(c) n = Neg(x) y = Mul(m, n)",
        w=weights(6, 6, 1, 1),
        b=weights(6),
    )
    model.graph.node[2].output[0] = model.graph.node[3].input[1] = "c/unbiased"
    onnx.checker.check_model(rewritten(model).model, full_check=True)


def test_an_interface_name_wins_over_a_new_one():
    signature = '(float[N, 6, 4, 5] x) => (float[N, 6, 4, 5] y, float[N, 6, 4, 5] "c/unbiased")'
    body = 'c = Conv(x, w, b) y = Mish(c) "c/unbiased" = Neg(x)'
    assert rewritten(parse(body, signature, w=weights(6, 6, 1, 1), b=weights(6))).report.fused


def test_unknown_operators_are_passed_over():
    model = parse("u = other.Thing(x) s = Softplus(u) t = Tanh(s) v = Mul(u, t) y = Mish(x)")
    model.opset_import.add(domain="other", version=1)
    model.graph.output.add(name="v").type.tensor_type.elem_type = 1
    result = ortact.optimize(model)
    assert "other.Thing" in operators(result.model)
    assert "type is unknown" in str(result.report)


def test_external_weights_stay_on_disk(tmp_path):
    signature = "(float[N, 64] x) => (float[N, 64] y)"
    model = parse("g = Gemm(x, w, b) y = Mish(g)", signature, w=weights(64, 64), b=weights(64))
    feeds = feeds_for(model)
    want = run(model, feeds)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="weights")
    result = ortact.optimize(tmp_path / "in.onnx").model
    assert isinstance(result.graph.initializers["w"].const_value, ir.ExternalTensor)
    (tmp_path / "out").mkdir()
    ortact.save(result, tmp_path / "out" / "model.onnx")
    (tmp_path / "weights").unlink()
    assert_close(run(onnx.load(tmp_path / "out" / "model.onnx"), feeds, library=True), want)


def test_a_long_chain_needs_no_recursion():
    steps = (
        f"s{i} = Softplus(x{i}) t{i} = Tanh(s{i}) x{i + 1} = Mul(x{i}, t{i})" for i in range(1200)
    )
    model = parse(" ".join(steps), "(float[3] x0) => (float[3] x1200)")
    assert ortact.optimize(model).report.counts() == {"Mish": 1200}


def test_the_report_is_valid_json():
    report = ortact.optimize(parse("y = Softplus(x)")).report
    (entry,) = json.loads(json.dumps(report.to_dict(), allow_nan=False))["replaced"]
    assert entry == {
        "operator": "Softplus",
        "output": "y",
        "nodes": 1,
        "attributes": {"beta": 1, "threshold": "inf"},
    }


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = LRN(x)", "lacks the attribute 'size'"), ("y = Mul(x)", "has 1 inputs")],
)
def test_a_malformed_node_is_named(body, message):
    with pytest.raises(ortact.OrtactError, match=message):
        ortact.optimize(parse(body))
