"""Times of several runs, taken in turns so that drift affects all alike."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping

import torch


def microseconds(
    runs: Mapping[str, Callable[[], object]], device: str, seconds: float, rounds: int = 5
) -> dict[str, float]:
    """Each run's median over batches of calls, which on CUDA queue up behind one another."""

    def batch(run: Callable[[], object], calls: int) -> float:
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        run()  # warms the caches
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return (time.perf_counter() - start) / calls

    calls = {name: math.ceil(seconds / rounds / batch(run, 1)) for name, run in runs.items()}
    samples = [[batch(run, calls[name]) for name, run in runs.items()] for _ in range(rounds)]
    medians = (1e6 * statistics.median(column) for column in zip(*samples, strict=True))
    return dict(zip(runs, medians, strict=True))
