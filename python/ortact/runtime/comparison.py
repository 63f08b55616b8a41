"""Running sessions side by side: sample inputs, the largest difference, and times."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import onnxruntime

from ortact.errors import OrtactError
from ortact.runtime import explaining, require_started
from ortact.runtime.providers import CUDA, Choice

Feeds = dict[str, np.ndarray]

_IMAGE_SIZE, _OTHER_SIZE = 224, 32


class Difference(NamedTuple):
    """The largest difference, and the largest in proportion to its output's largest value."""

    absolute: float
    relative: float


def plain_session(
    path: str | os.PathLike[str], providers: Choice, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """A session for the file as it is."""
    with explaining("ONNX Runtime cannot load the model"):
        session = onnxruntime.InferenceSession(
            path, options, list(providers.items()), enable_fallback=0
        )
    require_started(session, providers)
    return session


def sample_inputs(
    session: onnxruntime.InferenceSession,
    shapes: Mapping[str, Sequence[int]] | None = None,
    given: Feeds | None = None,
) -> Feeds:
    """Seeded random values for the inputs that are not `given`.

    Where `shapes` is silent, an open batch is 1, an image's sides are 224, and others are 32.
    """
    shapes, feeds, inputs = shapes or {}, dict(given or {}), session.get_inputs()
    if unknown := (shapes.keys() | feeds.keys()) - {item.name for item in inputs}:
        names = ", ".join(repr(item.name) for item in inputs)
        raise OrtactError(f"the model has no input {min(unknown)!r}, only {names}")
    named: dict[Any, int] = {}
    for item in inputs:
        shape = feeds[item.name].shape if item.name in feeds else shapes.get(item.name, ())
        named |= {dim: size for dim, size in zip(item.shape, shape, strict=False) if dim}
    random = np.random.default_rng(0)
    for item in (item for item in inputs if item.name not in feeds):
        usual = _IMAGE_SIZE if len(item.shape) == 4 else _OTHER_SIZE
        shape = shapes.get(item.name) or [
            dim if isinstance(dim, int) else named.get(dim, usual if axis else 1)
            for axis, dim in enumerate(item.shape)
        ]
        feeds[item.name] = _random_array(random, item, shape)
    return feeds


def outputs_of(session: onnxruntime.InferenceSession, feeds: Feeds) -> list[Any]:
    shapes = ", ".join(f"{name!r} {list(array.shape)}" for name, array in feeds.items())
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4  # the error is raised as well
    with explaining(f"the model does not run on {shapes}"):
        return list(session.run(None, feeds, quiet))


def difference(got: Sequence[Any], want: Sequence[Any]) -> Difference:
    """How far outputs lie apart, where the wanted ones are finite."""
    parts = [_difference(*pair) for pair in zip(got, want, strict=True)]
    return Difference(*np.max([(0.0, 0.0), *parts], axis=0).tolist())


def runner(session: onnxruntime.InferenceSession, feeds: Feeds) -> Callable[[], object]:
    """One run. On CUDA the inputs and outputs stay on the device, so no copies are timed."""
    if session.get_providers()[0] != CUDA:
        return lambda: session.run(None, feeds)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda"))
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")

    def run() -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return run


def median_seconds(
    runs: Mapping[str, Callable[[], object]], seconds: float = 1.0, rounds: int = 3
) -> dict[str, float]:
    """Time each run for about `seconds`. They take turns, so that drift affects all alike."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            run()  # warms the caches, and outlasts the previous session's spinning threads
            end = time.perf_counter() + seconds / rounds
            while True:
                start = time.perf_counter()
                run()
                samples[name].append(time.perf_counter() - start)
                if start + samples[name][-1] >= end:
                    break
    return {name: statistics.median(times) for name, times in samples.items()}


def _random_array(random: np.random.Generator, item: Any, shape: Sequence[int]) -> np.ndarray:
    name = item.type.removeprefix("tensor(").removesuffix(")").upper()
    dtype = ir.DataType[name].numpy() if name in ir.DataType.__members__ else np.dtype(object)
    if dtype.kind not in "fiub" or dtype.isbuiltin != 1:
        raise OrtactError(f"cannot make up a value for {item.name!r}, which is a {item.type}")
    try:
        values = (
            random.standard_normal(shape) if dtype.kind == "f" else random.integers(2, size=shape)
        )
    except (MemoryError, ValueError) as error:
        raise OrtactError(f"the shape {list(shape)} of {item.name!r} is too large") from error
    return np.asarray(values).astype(dtype)


def _difference(got: Any, want: Any) -> Difference:
    unrelated = Difference(math.inf, math.inf)
    if isinstance(want, dict):
        return difference([got.get(key) for key in want], list(want.values()))
    if isinstance(want, list):
        return difference(got, want) if len(got) == len(want) else unrelated
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return unrelated
    if (
        want.dtype.kind != "f"
    ):  # rounding may flip a close decision, so count the share that differs
        share = float(np.mean(got != want)) if want.size else 0.0
        return Difference(share, share)
    finite = np.isfinite(want)
    wanted = want[finite].astype(np.float64)
    largest = float(np.abs(got[finite] - wanted).max(initial=0))
    if not math.isfinite(largest):
        return unrelated
    return Difference(largest, largest / (float(np.abs(wanted).max(initial=0)) or 1))
