"""Files as the exporters write them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortact
from ortact.runtime.providers import CUDA
from rewrite.support import assert_close, operators, options, rewritten, run

FOLDER = Path(__file__).parents[1] / "data" / "exports"
INDEX = json.loads((FOLDER / "index.json").read_text())
# Where the file holds something other than its source expression's operators.
FOUND = {
    "dynamo_nearthreshold_18": {"Softplus": 1},
    "dynamo_relu6_18": {},
    "ortquant_nearqdq_17": {},
    "paddle_lrn4_11": {},
    "torchscript_nearothery_17": {"Softplus": 1},
    "torchscript_nearshared_17": {"Mish": 1, "Softplus": 1},
}


def load(name):
    model, arrays = onnx.load(FOLDER / f"{name}.onnx"), np.load(FOLDER / f"{name}.npz")
    feeds = {item.name: arrays[item.name] for item in model.graph.input if item.name in arrays}
    return model, feeds, [arrays[item.name] for item in model.graph.output]


@pytest.mark.parametrize("name", INDEX)
def test_operators_are_found(name):
    model, feeds, _ = load(name)
    result = rewritten(model, feeds)
    assert result.report.counts() == FOUND.get(name, INDEX[name]["ops"])
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(run(result.model, feeds), run(model, feeds))  # without the library


@pytest.mark.parametrize("name", [name for name in INDEX if INDEX[name]["file_matches_source"]])
def test_sessions_give_the_frameworks_results(name, provider):
    _, feeds, want = load(name)
    choice = (provider, {"use_tf32": 0} if provider == CUDA else {})
    got = ortact.session(FOLDER / f"{name}.onnx", choice, options()).run(None, feeds)
    # The runtime fuses a quantised model into integer kernels, which may move a step.
    assert_close(
        got, [a.astype(b.dtype) for a, b in zip(want, got, strict=True)], 0.02 * ("qdq" in name)
    )


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("dynamo_nearthreshold_18", "threshold of 1"),
        ("ortquant_nearqdq_17", "quantised"),
        ("paddle_lrn4_11", "pads with 2.77"),
        ("torchscript_nearothery_17", "another tensor"),
    ],
)
def test_near_misses_are_explained(name, reason):
    assert reason in str(ortact.optimize(FOLDER / f"{name}.onnx").report)


@pytest.mark.parametrize("name", [name for name in INDEX if "lrn" in name and name not in FOUND])
def test_nothing_of_an_lrn_chain_is_left(name):
    kept = set(operators(ortact.optimize(load(name)[0]).model))
    assert kept <= {"Conv", "Add", "Identity", "Transpose", "ortact.LRN"}


def test_pytorchs_even_window_leans_back():
    (lrn,) = ortact.optimize(FOLDER / "dynamo_lrn4_18.onnx").report.replaced
    assert (lrn.attributes["size"], lrn.attributes["before"]) == (4, 2)
