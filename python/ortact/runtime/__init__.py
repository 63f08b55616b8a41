"""Sessions that run a model with our kernels, in the layout that suits their provider."""

from __future__ import annotations

import contextlib
import gc
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

from ortact import files, library
from ortact.errors import OrtactError
from ortact.rewrite.normalize import tidy
from ortact.runtime import blocked, skeleton
from ortact.runtime.planning import Plan, has_gradients, plan
from ortact.runtime.providers import Choice, Provider, choose, one_line

RUNTIME_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(item for item in vars(native).values() if type(item) is type and issubclass(item, Exception)),
)
# The runtime saves its laid-out graph as one protobuf.
_MAX_LAID_OUT_BYTES = 2**30
# Less than this is not worth a full garbage collection.
_HEAVY_BYTES = 2**24
# SessionOptions cannot be copied, so the caller's are borrowed: by one session at a time.
_borrowing = threading.Lock()


def session(
    model: files.ModelSource,
    providers: Provider | Sequence[Provider] | None = None,
    options: onnxruntime.SessionOptions | None = None,
) -> onnxruntime.InferenceSession:
    """An `InferenceSession` for `model`, rewritten to use our kernels wherever they fit.

    Without `providers` it takes CUDA if that works, else the CPU. A named provider that cannot
    start is an error. The library is registered on `options`, which stay as they are otherwise.
    """
    return Session(model, providers, options)


class Session(onnxruntime.InferenceSession):
    """Knows its original model, so that it can be rewritten anew for other providers."""

    def __init__(
        self,
        model: files.ModelSource,
        providers: Provider | Sequence[Provider] | None,
        options: onnxruntime.SessionOptions | None,
    ) -> None:
        choice = choose(providers)
        if not isinstance(options, onnxruntime.SessionOptions | None):
            raise OrtactError(f"options must be SessionOptions, not a {type(options).__name__}")
        loaded = files.load(model, read=skeleton.read)
        heavy = _bytes_in_memory(loaded) > _HEAVY_BYTES
        planned = plan(loaded, choice)
        with contextlib.ExitStack() as stack:
            if options is not None:
                stack.enter_context(_borrowing)
            stack.enter_context(explaining("ONNX Runtime cannot load the model"))
            registered = library.register(options or onnxruntime.SessionOptions())
            if planned.model is None and isinstance(model, str | os.PathLike | bytes):
                source = model
            else:
                folder = tempfile.TemporaryDirectory(prefix="ortact-", ignore_cleanup_errors=True)
                source = _staged(planned, model, registered, Path(stack.enter_context(folder)))
            if planned.model is not None and has_gradients(planned.model):
                # The second run would allocate its pattern's block beside the first run's arena.
                stack.enter_context(_changed(registered, enable_mem_pattern=False))
            choice = planned.providers
            del loaded, planned
            if heavy:
                gc.collect()  # graphs are cyclic
            super().__init__(source, registered, list(choice.items()), enable_fallback=0)
        # Keeping a model that was given in memory would keep a second copy of its weights.
        reloadable = source is model or isinstance(model, str | os.PathLike)
        self._original = (model, options) if reloadable else None
        require_started(self, choice)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        if self._original is None:
            raise OrtactError(
                "set_providers needs a session that was made from a path: "
                "call ortact.session(model, providers) again"
            )
        if provider_options:
            providers = list(zip(providers, provider_options, strict=True))
        model, options = self._original
        self.__dict__.update(vars(Session(model, providers, options)))


@contextlib.contextmanager
def explaining(action: str) -> Iterator[None]:
    """Turn the runtime's errors into ours."""
    try:
        yield
    except RUNTIME_ERRORS as error:
        raise OrtactError(f"{action}: {one_line(error)}") from error


def require_started(started: onnxruntime.InferenceSession, providers: Choice) -> None:
    """The runtime skips a provider whose libraries do not load."""
    for name in providers:
        if name not in started.get_providers():
            raise OrtactError(f"{name} cannot start: ONNX Runtime's log gives the cause")


def _staged(
    planned: Plan, original: files.ModelSource, options: onnxruntime.SessionOptions, folder: Path
) -> Path:
    """Write the model to a file: given bytes, the runtime would keep them with the session."""
    path, laid_out = folder / "model.onnx", folder / "laid-out.onnx"
    staged = original if planned.model is None else planned.model
    if options.optimized_model_filepath:  # that file must not point to weights in this folder
        files.save(ir.external_data.load_to_model(files.load(staged)), path)
        return path
    files.save(staged, path, scratch=True)
    if (
        planned.shapes is None
        or options.graph_optimization_level != onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        or sum(file.stat().st_size for file in folder.iterdir()) > _MAX_LAID_OUT_BYTES
    ):
        return path
    quiet = {"log_severity_level": 3, "enable_profiling": False}
    with _changed(options, optimized_model_filepath=str(laid_out), **quiet):
        providers = list(planned.providers.items())
        onnxruntime.InferenceSession(path, options, providers, enable_fallback=0)
    model = files.load(laid_out, read=skeleton.read)
    blocked.keep(model.graph, planned.shapes)
    tidy(model)
    files.save(model, path := folder / "final.onnx", scratch=True)
    return path


def _bytes_in_memory(model: ir.Model) -> int:
    tensors = (value.const_value for value in model.graph.initializers.values())
    return sum(t.nbytes for t in tensors if isinstance(t, ir.serde.TensorProtoTensor))


@contextlib.contextmanager
def _changed(options: onnxruntime.SessionOptions, **settings: Any) -> Iterator[None]:
    before = {name: getattr(options, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(options, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(options, name, value)
