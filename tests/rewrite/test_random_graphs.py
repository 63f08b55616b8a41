"""Seeded random graphs keep their meaning. ORTACT_GRAPHS=5000 tries more of them."""

import collections
import os

import onnx_ir as ir
import pytest

import ortact
from ortact import files
from ortact.runtime import planning
from ortact.runtime.providers import CPU, CUDA, CudaStatus
from rewrite.random_graphs import RandomGraph
from rewrite.support import assert_close, options, rewritten, run

SEEDS = range(int(os.environ.get("ORTACT_GRAPHS", 120)))


@pytest.mark.parametrize("seed", SEEDS)
def test_meaning_is_kept(seed, monkeypatch):
    graph = RandomGraph(seed)
    model, feeds = graph.model, graph.feeds
    want = run(model, feeds)
    result = rewritten(model, feeds, (CPU, CUDA)[seed % 2], want)
    assert_close(run(result.model, feeds), want)  # by the function bodies
    source = (model, result.model)[seed % 3 == 0]
    assert_close(ortact.session(source, CPU, options()).run(None, feeds), want)
    monkeypatch.setattr(planning, "cuda_status", lambda device: CudaStatus(None, None))
    if planned := planning.plan(files.load(source), {CUDA: {"prefer_nhwc": 1}}).model:
        assert_close(run(ortact.finish(ir.to_proto(planned)), feeds, library=True), want)


def test_the_graphs_reach_every_rule_and_fusion():
    reports = [ortact.optimize(RandomGraph(seed).model, CUDA).report for seed in range(400)]
    found = collections.Counter(e.operator for r in reports for e in r.replaced + r.fused)
    assert found.keys() >= {"Mish", "Softplus", "SoftRelu", "HardShrink", "LRN", "Maxout"}
    assert found.keys() >= {"BiasMish", "BiasMaxout", "BiasRelu", "MishAdd", "BiasAddMish"}
    assert len({miss.reason for report in reports for miss in report.left}) >= 8
