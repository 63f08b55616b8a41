"""`ortact info`, `bench` and `optimize`."""

import json

import numpy as np
import onnx
import pytest

import ortact
from ortact.cli import main
from ortact.runtime import comparison
from ortact.runtime.providers import CUDA
from rewrite.support import operators, parse, weights


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    body = "c = Conv(x, w, b) s = Softplus(c) t = Tanh(s) m = Mul(c, t) y = Shrink <bias = 0.5> (m)"
    signature = "(float[N, 16, H, W] x) => (float[N, 16, H, W] y)"
    model = parse(body, signature, w=weights(16, 16, 1, 1) / 4, b=weights(16))
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "in.onnx")
    return tmp_path


@pytest.fixture
def command(capfd):
    def call(line, status=0):
        assert main(line.split()) == status
        out, err = capfd.readouterr()
        assert len(err.splitlines()) == status
        return err or out

    return call


def test_info(command):
    rows = {line[:17].strip(): line[17:] for line in command("info").splitlines()}
    assert rows["library"] == ortact.library_path()
    assert rows["instruction set"]
    assert rows["CUDA"] == "usable" or rows["CUDA"].partition(": ")[2]


def test_bench(command, provider):
    name = "cuda" if provider == CUDA else "cpu"
    line = f"bench in.onnx --provider {name} --shape x=2,16,9,7 --seconds 0.01 --threads 1"
    assert "'x' [2, 16, 9, 7]" in command(line)
    result = json.loads(command(f"{line} --json"))
    assert result["provider"] == provider
    assert result["speedup"] == pytest.approx(result["stock_ms"] / result["ortact_ms"])
    assert result["difference"]["relative"] < (1e-2 if provider == CUDA else 1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--shape z=1,16,4,4", "no input 'z', only 'x'"),
        ("--shape 1,3,4,4", "does not run on 'x' [1, 3, 4, 4]"),
        ("--shape 99999,16,99999,99999", "too large"),
        ("--inputs in.onnx", "not an .npz file"),
        ("--threads -1", "--threads"),
    ],
)
def test_bench_names_a_bad_argument(arguments, cause, command):
    assert cause in command(f"bench in.onnx --provider cpu {arguments}", 1)


def test_optimize_prints_a_table(command):
    lines = [line.split() for line in command("optimize in.onnx out.onnx").splitlines()]
    assert [line[:3] for line in lines[1:4]] == [
        ["replaced", "Mish", "1"],
        ["fused", "BiasMish", "1"],
        ["left", "HardShrink", "1"],
    ]
    assert operators(onnx.load("out.onnx")) == ["Conv", "ortact.BiasMish", "Shrink"]


def test_optimize_in_place_with_given_inputs(command):
    np.savez("inputs.npz", x=weights(1, 16, 3, 3))
    report = json.loads(command("optimize in.onnx in.onnx --json --inputs inputs.npz"))
    assert [entry["operator"] for entry in report["replaced"]] == ["Mish"]
    assert report["difference"]["relative"] < 1e-5
    assert not json.loads(command("optimize in.onnx in.onnx --json"))["replaced"]


def test_names_stay_text(command):
    model = parse("y = Mish(x)")
    model.graph.node[0].output[0] = model.graph.output[0].name = "[/b]\x1b[2J"
    onnx.save(model, "odd.onnx")
    assert r"[/b]\x1b[2J" in command("optimize odd.onnx out.onnx")


def test_a_failed_check_writes_nothing(command, folder, monkeypatch):
    (folder / "out.onnx").write_bytes(b"earlier")
    monkeypatch.setattr(comparison, "difference", lambda *_: comparison.Difference(0.5, 0.5))
    assert "nothing was written" in command("optimize in.onnx out.onnx", 1)
    assert (folder / "out.onnx").read_bytes() == b"earlier"
    assert {path.name for path in folder.iterdir()} == {"in.onnx", "out.onnx"}


@pytest.mark.parametrize("line", ["optimize bad.onnx out.onnx", "bench bad.onnx"])
@pytest.mark.parametrize("cause", ["No such file", "empty", "truncated", "not an ONNX", "external"])
def test_a_faulty_file_gets_one_line(line, cause, command, folder):
    data = (folder / "in.onnx").read_bytes()
    contents = {"empty": b"", "truncated": data[: len(data) // 2], "not an ONNX": b"PK\x03\x04zip"}
    if cause in contents:
        (folder / "bad.onnx").write_bytes(contents[cause])
    elif cause == "external":
        onnx.save(onnx.load("in.onnx"), "bad.onnx", save_as_external_data=True, location="gone")
        (folder / "gone").unlink()
    assert cause in command(line, 1)
    assert not (folder / "out.onnx").exists()


def test_difference_sees_what_matters():
    want = [np.array([1.0, np.inf, -4.0])]
    assert comparison.difference([np.array([1.5, 7.0, -4.0])], want) == (0.5, 0.125)
    assert comparison.difference([np.array([np.nan, 7.0, -4.0])], want).relative == np.inf
    assert comparison.difference([np.zeros(2)], want).relative == np.inf
