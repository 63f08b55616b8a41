import os
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ortact
from ortact import files
from portable.runners import run_plain

X = np.ones((1, 32), np.float32)


def dense(scale):
    """A model whose every output is 32·scale."""
    g = ortact.GraphBuilder()
    x = g.op.Reshape(g.input("x", "float32", [1, 32]), [-1, 32])
    return g.build(y=g.relu(g.op.MatMul(x, g.weight("w", np.full((32, 32), scale, np.float32)))))


def write_external(path, scale, location="weights.bin"):
    path.parent.mkdir(exist_ok=True)
    onnx.save(dense(scale), path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def scale_of(path):
    return run_plain(path, {"x": X})[0][0, 0] / 32


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (dense(1).SerializeToString()[:2000], "truncated"),
        (dense(1).SerializeToString()[:2], "truncated"),
        (b"<!DOCTYPE html><html>", "not an ONNX model"),
        (b"PK\x03\x04 a zip file", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=["missing", "empty", "cut", "header", "html", "zip", "lfs"],
)
def test_unreadable_files_get_one_line(tmp_path, data, message):
    path = tmp_path / "new\nline.onnx"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ortact.OrtactError, match=message) as error:
        files.load(path)
    assert "\n" not in str(error.value)
    assert "line.onnx" in str(error.value)


def test_missing_and_short_external_data(tmp_path):
    path = write_external(tmp_path / "m.onnx", 1)
    os.truncate(tmp_path / "weights.bin", 100)
    with pytest.raises(ortact.OrtactError, match=r"weights\.bin' is truncated"):
        files.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ortact.OrtactError, match=r"missing its external data.*weights\.bin"):
        files.load(path)


def test_other_things_are_not_models():
    with pytest.raises(ortact.OrtactError, match="not GraphProto"):
        files.load(dense(1).graph)


@pytest.mark.parametrize("convert", [lambda proto: proto, ir.from_proto], ids=["proto", "ir"])
def test_the_copy_is_private(convert):
    proto = dense(1)
    before, original = proto.SerializeToString(), convert(proto)
    copy = files.load(original)
    copy.graph.initializers["w"].name = "renamed"
    assert "renamed" in [tensor.name for tensor in ir.to_proto(copy).graph.initializer]
    assert proto.SerializeToString() == before
    assert isinstance(files.like(original, copy), type(original))


def test_unsorted_nodes_are_sorted():
    proto = dense(2)
    proto.graph.node.reverse()
    assert [node.op_type for node in files.load(proto).graph] == ["Reshape", "MatMul", "Relu"]


def test_a_small_model_is_one_file_whatever_its_suffix(tmp_path):
    ortact.save(dense(2), tmp_path / "m.json")
    assert list(contents(tmp_path)) == ["m.json"]
    assert scale_of(ir.to_proto(files.load(tmp_path / "m.json"))) == 2


def test_external_weights_come_along(tmp_path, monkeypatch):
    write_external(tmp_path / "a" / "m.onnx", 3)
    monkeypatch.chdir(tmp_path / "a")
    model = ortact.standardize("m.onnx")
    monkeypatch.chdir(tmp_path)
    ortact.save(model, "n.onnx")
    (tmp_path / "a" / "weights.bin").unlink()
    assert (tmp_path / "n.onnx.data").stat().st_size == 32 * 32 * 4
    assert scale_of(tmp_path / "n.onnx") == 3


@pytest.mark.parametrize("location", ["weights.bin", "m.onnx.data"])
def test_saving_over_the_source_keeps_both_usable(tmp_path, location):
    path = write_external(tmp_path / "m.onnx", 3, location)
    path.chmod(0o640)
    model = ortact.standardize(path)
    for target in (path, path, tmp_path / "other.onnx"):
        ortact.save(model, target)
        assert scale_of(target) == 3
    assert path.stat().st_mode & 0o777 == 0o640


def test_saving_over_another_model_leaves_the_usual_two_files(tmp_path):
    target = tmp_path / "out" / "m.onnx"
    target.parent.mkdir()
    for scale in (1, 2, 3):
        ortact.save(write_external(tmp_path / str(scale) / "m.onnx", scale), target)
        assert sorted(contents(target.parent)) == ["m.onnx", "m.onnx.data"]
        assert scale_of(target) == scale
    ortact.save(dense(4), target)
    assert list(contents(target.parent)) == ["m.onnx"]


def test_a_renamed_models_data_is_left_alone(tmp_path):
    write_external(tmp_path / "m.onnx", 1, "m.onnx.data").rename(tmp_path / "old.onnx")
    ortact.save(write_external(tmp_path / "new" / "m.onnx", 2), tmp_path / "m.onnx")
    assert (scale_of(onnx.load(tmp_path / "old.onnx")), scale_of(tmp_path / "m.onnx")) == (1, 2)


def test_a_model_in_a_hugging_face_cache(tmp_path):
    write_external(tmp_path / "blobs" / "1a", 3)
    (tmp_path / "blobs" / "weights.bin").rename(tmp_path / "blobs" / "2b")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to("../blobs/1a")
    (snapshot / "weights.bin").symlink_to("../blobs/2b")
    ortact.save(ortact.standardize(snapshot / "m.onnx"), tmp_path / "out.onnx")
    assert scale_of(tmp_path / "out.onnx") == 3
    assert ortact.session(snapshot / "m.onnx").run(None, {"x": X})[0][0, 0] == 3 * 32


@pytest.mark.parametrize(
    ("link", "message"), [(os.symlink, "outside its folder"), (os.link, "hard links")]
)
def test_data_from_elsewhere_is_not_copied_into_a_model(tmp_path, link, message):
    path = write_external(tmp_path / "a" / "m.onnx", 1)
    link((tmp_path / "a" / "weights.bin").rename(tmp_path / "other"), tmp_path / "a/weights.bin")
    with pytest.raises(ortact.OrtactError, match=message):
        ortact.save(path, tmp_path / "out.onnx")


def test_shapes_stored_externally_are_read(tmp_path):
    proto = dense(1)
    proto.graph.ClearField("value_info")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert ortact.finish(tmp_path / "m.onnx").graph.outputs[0].shape == [1, 32]


@pytest.mark.parametrize(
    ("target", "message"),
    [("weights.bin", "external weights"), ("no/m.onnx", "No such file"), ("", "regular file")],
)
def test_bad_targets_damage_nothing(tmp_path, target, message):
    path = write_external(tmp_path / "m.onnx", 1)
    before = contents(tmp_path)
    with pytest.raises(ortact.OrtactError, match=message):
        ortact.save(path, tmp_path / target)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("successes", [0, 1])
def test_a_full_disk_damages_nothing(tmp_path, monkeypatch, successes):
    source = write_external(tmp_path / "a" / "m.onnx", 1)
    target = write_external(tmp_path / "b" / "m.onnx", 2, "m.onnx.data")
    before, remaining = contents(target.parent), iter(range(successes))

    def fsync(_):
        if next(remaining, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ortact.OrtactError, match="No space left"):
        ortact.save(source, target)
    assert contents(target.parent) == before


def test_embedded_weights_move_out_near_the_protobuf_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_EMBEDDED_BYTES", 2000)
    ortact.save(dense(5), tmp_path / "m.onnx")
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]
    assert scale_of(tmp_path / "m.onnx") == 5


def test_a_scratch_file_has_its_weights_beside_it(tmp_path):
    ortact.save(dense(5), tmp_path / "m.onnx", scratch=True)
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]
    assert scale_of(tmp_path / "m.onnx") == 5


def test_more_than_2_gb_pass_through_in_little_memory(tmp_path):
    count = 2**29 + 2**20
    with (tmp_path / "weights.bin").open("wb") as sparse:
        sparse.seek(4 * count - 4)
        sparse.write(np.float32(7).tobytes())
    weights = ir.ExternalTensor(
        "weights.bin", 0, 4 * count, ir.DataType.FLOAT, shape=ir.Shape([count]), name="w"
    )
    weights.base_dir = tmp_path
    g = ortact.GraphBuilder()
    last = g.op.Gather(g.initializer(weights), g.input("index", "int64", []))
    ir.save(g.build_ir(y=g.relu(last)), tmp_path / "in.onnx")
    script = """
import ortact
ortact.save(ortact.standardize("in.onnx"), "out.onnx")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    try:
        peak_kb = int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
        assert peak_kb < 500_000
        assert (
            files.load(tmp_path / "out.onnx").graph.initializers["w"].const_value.numpy()[-1] == 7
        )
    finally:
        (tmp_path / "out.onnx.data").unlink(missing_ok=True)
