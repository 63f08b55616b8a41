"""Fast, exact and differentiable activations, Maxout and LRN for ONNX Runtime."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ortact.errors import OrtactError
from ortact.library import library_path, register

if TYPE_CHECKING:
    from ortact.autodiff import gradient
    from ortact.builder import GraphBuilder
    from ortact.files import save
    from ortact.portable import finish, standardize
    from ortact.rewrite import optimize
    from ortact.runtime import session

# The graph libraries take a second to import, which a program that only registers must not pay.
_LAZY_MODULES = {
    "GraphBuilder": "builder",
    "finish": "portable",
    "gradient": "autodiff",
    "optimize": "rewrite",
    "save": "files",
    "session": "runtime",
    "standardize": "portable",
}

__all__ = [
    "GraphBuilder",
    "OrtactError",
    "finish",
    "gradient",
    "library_path",
    "optimize",
    "register",
    "save",
    "session",
    "standardize",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'ortact' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ortact.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
