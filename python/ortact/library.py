"""The shared library: where it lies, and loading it into ONNX Runtime."""

from __future__ import annotations

import os
from typing import NamedTuple

import onnxruntime


class Build(NamedTuple):
    """What the library offers on this machine."""

    instruction_set: str
    has_cuda: bool


def library_path() -> str:
    """The shared library's path, for `RegisterCustomOpsLibrary` in any language."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "libortact.so")


def register(options: onnxruntime.SessionOptions) -> onnxruntime.SessionOptions:
    """Make the operators available to sessions built from `options`, and return `options`.

    A second call on the same options does nothing.
    """
    options.register_custom_ops_library(library_path())
    return options


def build() -> Build:
    """Ask the library, which describes itself in the options that it is registered on."""
    entry = register(onnxruntime.SessionOptions()).get_session_config_entry
    return Build(entry("ortact.instruction_set"), entry("ortact.cuda") == "1")
