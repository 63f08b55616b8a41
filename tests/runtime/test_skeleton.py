import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

import ortact
from ortact import files
from ortact.runtime import skeleton
from ortact.runtime.providers import CPU
from rewrite.support import assert_close, feeds_for, options, parse, run, weights


@pytest.fixture
def model():
    """Large tensors in each place and encoding that exporters use."""
    body = """
        a = MatMul(x, raw) b = MatMul(a, packed) c = MatMul(b, constant) m = Mish(c)
        total = ReduceSum <keepdims = 0> (m) positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[N, 160] p) { p = MatMul(m, inner) },
            else_branch = b () => (float[N, 160] q) { q = Neg(m) }
        >
    """
    arrays = [weights(160, 160, seed=seed) / 12 for seed in range(4)]
    result = parse(body, "(float[N, 160] x) => (float[N, 160] y)", raw=arrays[0], zero=0.0)
    graph = result.graph
    graph.initializer.append(helper.make_tensor("packed", 1, (160, 160), arrays[1].ravel()))
    value = numpy_helper.from_array(arrays[2])
    graph.node.insert(0, helper.make_node("Constant", [], ["constant"], value=value))
    graph.node[-1].attribute[0].g.initializer.append(numpy_helper.from_array(arrays[3], "inner"))
    return result


def test_weights_stay_in_the_file(model, tmp_path):
    onnx.save(model, path := tmp_path / "model.onnx")
    assert len(skeleton.read(path)) < 2000
    tensors = list(files.external_tensors(files.load(path, read=skeleton.read)))
    got = sorted(float(tensor.numpy()[5, 7]) for tensor in tensors)
    assert got == sorted(
        float(weights(160, 160, seed=seed)[5, 7] / np.float32(12)) for seed in range(4)
    )


@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
def test_sessions_of_linked_files(link, model, tmp_path):
    onnx.save(model, path := tmp_path / "blob")
    if link:
        (tmp_path / "snapshot").mkdir()
        getattr(tmp_path / "snapshot" / "model.onnx", link)(path)
        path = tmp_path / "snapshot" / "model.onnx"
    session, feeds = ortact.session(path, CPU), feeds_for(model)
    (tmp_path / "blob").write_bytes(b"")  # the session no longer depends on it
    assert_close(session.run(None, feeds), run(model, feeds))


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.999])
def test_a_truncated_file_is_named(kept, model, tmp_path):
    data = model.SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ortact.OrtactError, match="truncated"):
        ortact.session(path, CPU)


def test_a_short_tensor_does_not_borrow_its_neighbours_bytes(model, tmp_path):
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-400]
    onnx.save(model, path := tmp_path / "model.onnx")
    loaded = files.load(path, read=skeleton.read)
    assert not isinstance(loaded.graph.initializers["raw"].const_value, ir.ExternalTensor)
    with pytest.raises(ortact.OrtactError):
        ortact.session(path, CPU, options())
