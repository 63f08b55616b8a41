"""The networks, the JPEG example, the C++ program and the demo."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from PIL import Image

import ortact
from models import networks, pytorch
from models.spellings import VARIANTS
from ortact import cli
from ortact.runtime import comparison
from portable.runners import run_kernels, run_plain

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "operator", "count"),
    [("cspdarknet53", "Mish", 72), ("alexnet", "LRN", 2), ("lightcnn9", "Maxout", 10)],
)
def test_every_variant_of_a_network_matches_pytorch(name, operator, count):
    model = networks.build(name, small=True)
    assert [node.op_type for node in model.graph if node.domain] == [operator] * count
    x = networks.sample_input(model, batch=2)
    want = pytorch.to_module(model)(torch.tensor(x)).detach().numpy()
    assert abs(want[0] - want[1]).max() > 0.01  # the input reaches the output
    np.testing.assert_allclose(run_kernels(model, {"x": x})[0], want, atol=1e-4)
    for variant in VARIANTS.keys() - {"ortact"}:
        standard = networks.build(name, variant, small=True)
        assert {node.domain for node in standard.graph} == {""}
        np.testing.assert_allclose(run_plain(standard, {"x": x})[0], want, atol=1e-4)


@pytest.fixture(scope="module")
def jpeg():
    ramp = np.linspace(0, 255, 95).astype(np.uint8)
    channels = np.broadcast_arrays(ramp, ramp[:, None] // 2, np.uint8(40))
    Image.fromarray(np.stack(channels, -1)).save(file := io.BytesIO(), "JPEG", subsampling=0)
    return file.getvalue()


@pytest.mark.parametrize("variant", ["ortact", "exported"])
def test_from_jpeg_bytes_to_a_prediction(jpeg, variant):
    from models import classify_jpeg

    model = networks.build("alexnet", variant, small=True)
    session = classify_jpeg.jpeg_session(model)
    label, probabilities = session.run(None, {"jpeg": np.frombuffer(jpeg, np.uint8)})
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)), np.float32).transpose(2, 0, 1) / 255
    x = (pixels[None] - classify_jpeg.MEAN) / classify_jpeg.DEVIATION
    want = torch.tensor(run_plain(model, {"x": x})[0][0]).softmax(0).numpy()
    np.testing.assert_allclose(probabilities, want, rtol=1e-2)  # two decoders may round apart
    assert label == want.argmax()


def test_the_jpeg_command(jpeg, tmp_path, monkeypatch, capsys):
    from models import classify_jpeg

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["classify_jpeg", "photo.jpg", "--model", "m.onnx"])
    ortact.save(networks.build("alexnet", small=True), "m.onnx")
    Path("photo.jpg").write_bytes(jpeg)
    classify_jpeg.main()
    assert re.fullmatch(r"class \d+ with probability 0\.\d+\n", capsys.readouterr().out)
    Image.new("L", (95, 95)).save("photo.jpg")
    with pytest.raises(SystemExit, match="1"):
        classify_jpeg.main()
    assert "three colour channels" in capsys.readouterr().err


def test_the_cpp_program_runs_the_kernels(tmp_path):
    subprocess.run([sys.executable, ROOT / "cmake/fetch_headers.py", tmp_path], check=True)
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    program, source = tmp_path / "run_model", ROOT / "models/cpp/run_model.cc"
    include = tmp_path / "include/onnxruntime/core/session"
    flags = ["-std=c++17", "-Wall", "-Werror", "-isystem", include, f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(["g++", *flags, source, runtime, "-o", program], check=True)

    model = ir.to_proto(networks.build("lightcnn9", small=True))
    want = run_plain(model, {"x": np.ones((1, 1, 32, 32), np.float32)})[0]
    model.ClearField("functions")  # now only the library can run it
    onnx.save(model, tmp_path / "m.onnx")
    output = subprocess.check_output([program, ortact.library_path(), tmp_path / "m.onnx"])
    np.testing.assert_allclose([float(word) for word in output.split()], want[0, :8], 1e-4)
    failed = subprocess.run([program, "missing.so", tmp_path / "m.onnx"], capture_output=True)
    assert failed.returncode == 1
    assert b"missing.so" in failed.stderr


def test_the_demo_shows_the_four_operators_and_both_times(capsys, provider):
    name = provider.removesuffix("ExecutionProvider").lower()
    assert cli.main(["demo", "--provider", name]) == 0
    output = capsys.readouterr().out
    for operator in ("Mish", "SoftRelu", "Maxout", "LRN"):
        assert re.search(rf"{operator}\b", output)
        assert f"{operator}Grad" in output
    assert len(re.findall(r"[\d.]+ ms +[\d.]+ ms", output)) == 2


def test_the_demo_fails_on_a_wrong_result(capsys, monkeypatch):
    factors, outputs_of = iter([1, 1.01]), comparison.outputs_of
    monkeypatch.setattr(comparison, "outputs_of", lambda *a: [outputs_of(*a)[-1] * next(factors)])
    assert cli.main(["demo", "--provider", "cpu"]) == 1
    assert "the results differ" in capsys.readouterr().err
