"""Reading and writing models. Weights in external files stay on disk throughout."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, overload

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ortact.errors import OrtactError

PathSource: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = PathSource | bytes | onnx.ModelProto | ir.Model

# Protobuf stops at 2 GiB; the margin is for the graph itself.
_MAX_EMBEDDED_BYTES = 2**31 - 2**27
# Shape inference cannot read external tensors, so the small ones (shapes, axes) stay in the model.
_MIN_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64


def load(model: ModelSource, *, read: Callable[[Path], bytes] = Path.read_bytes) -> ir.Model:
    """A private, topologically sorted copy of a path, bytes, `ModelProto` or `onnx_ir.Model`."""
    path = None
    if isinstance(model, ir.Model):
        label = "the model"
        with _validating(label):
            result = model.clone()
        _detach_tensors(result)
    elif isinstance(model, onnx.ModelProto):
        label, result = "the model", _deserialize(model, "the model", ".")
        _detach_tensors(result)
    elif isinstance(model, bytes | bytearray | memoryview):
        label = "the model's data"
        result = _deserialize(_parse(bytes(model), label), label, ".")
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        label = repr(str(path))
        with _explaining(f"cannot read {label}"):
            data = read(path)
        result = _deserialize(_parse(data, label), label, path.parent)
    else:
        raise OrtactError(
            "a model is a path, bytes, an onnx.ModelProto or an onnx_ir.Model, "
            f"not {type(model).__name__}"
        )
    for tensor, replace in _tensors(result):
        if isinstance(tensor, ir.ExternalTensor):
            replace(_usable(tensor, label, path))
    return result


@overload
def like(original: onnx.ModelProto, model: ir.Model) -> onnx.ModelProto: ...
@overload
def like(original: PathSource | bytes | ir.Model, model: ir.Model) -> ir.Model: ...
def like(original: ModelSource, model: ir.Model) -> onnx.ModelProto | ir.Model:
    """`model` as a `ModelProto` if `original` was one."""
    return ir.to_proto(model) if isinstance(original, onnx.ModelProto) else model


def save(model: ModelSource, path: PathSource, *, scratch: bool = False) -> None:
    """Write `model` to `path`, with a function body for each of our operators that it uses.

    External weights, and all weights of a model near 2 GB or larger, go to `<path>.data` (or to
    `<path>.1.data` if that name is in use). The model file is replaced in one step, so a failure
    leaves the earlier model whole, also when it is the one that `model` was loaded from.

    A `scratch` file is one that is read at once and then deleted: its weights always go to the
    data file, and nothing waits for the disk.
    """
    from ortact import portable  # which imports this module

    result = load(model)
    portable.attach(result)
    with _explaining(f"cannot write {os.fspath(path)!r}"):
        _write(result, Path(path).parent.resolve() / Path(path).name, scratch)


def staging_folder(path: PathSource) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder beside `path`: that disk has room for a model, and renames atomically."""
    with _explaining(f"cannot write {os.fspath(path)!r}"):
        return tempfile.TemporaryDirectory(dir=Path(path).parent, prefix=".ortact-")


def external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    return (tensor for tensor, _ in _tensors(model) if isinstance(tensor, ir.ExternalTensor))


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the local functions' graphs, and the subgraphs of both."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        yield graph
        yield from graph.subgraphs()


@contextlib.contextmanager
def _explaining(action: str) -> Iterator[None]:
    try:
        yield
    except OrtactError:
        raise
    except (OSError, ValueError) as error:
        raise OrtactError(f"{action}: {getattr(error, 'strerror', None) or error}") from error


@contextlib.contextmanager
def _validating(label: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:  # onnx_ir wraps the cause in dumps of whole graphs
            cause = cause.__cause__
        reason = str(cause).partition("\n")[0][:200]
        raise OrtactError(f"{label} is not a valid ONNX model: {reason}") from error


def _parse(data: bytes, label: str) -> onnx.ModelProto:
    if not data:
        raise OrtactError(f"{label} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise OrtactError(f"{label} is a Git LFS pointer, not an ONNX model: run git lfs pull")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        # Every ONNX writer starts with the IR version, which is field 1.
        cause = "is truncated or damaged" if data[0] == 0x08 else "is not an ONNX model"
        raise OrtactError(f"{label} {cause}") from error


def _deserialize(proto: onnx.ModelProto, label: str, folder: PathSource) -> ir.Model:
    if not proto.HasField("graph") or not proto.opset_import:
        missing = "opset" if proto.HasField("graph") else "graph"
        raise OrtactError(f"{label} is truncated or not an ONNX model: it has no {missing}")
    if proto.graph.sparse_initializer:  # onnx_ir would drop them silently
        raise OrtactError(f"{label} has sparse initializers, which are not supported")
    with _validating(label):
        model = ir.from_proto(proto)
        if "ai.onnx" in model.opset_imports:
            model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
        _sort(model)
    for tensor in external_tensors(model):
        tensor.base_dir = os.path.abspath(folder)
    return model


def _sort(model: ir.Model) -> None:
    """Sort the nodes where needed: looking is many times quicker than sorting."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        seen: set[ir.Node | None] = {None}
        for node in graph.all_nodes():
            if any(value is not None and value.producer() not in seen for value in node.inputs):
                graph.sort()
                break
            seen.add(node)


def _detach_tensors(model: ir.Model) -> None:
    """Share the weights' bytes with the caller but not their tensors, whose names we may change."""
    for tensor, replace in _tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            replace(_stored_at(tensor, Path(tensor.base_dir), tensor.location, tensor.offset))
        elif isinstance(tensor, ir.serde.TensorProtoTensor):  # its name lives in the proto
            lazy = ir.LazyTensor(
                partial(ir.serde.TensorProtoTensor, tensor.raw),
                tensor.dtype,
                tensor.shape,
                name=tensor.name,
                doc_string=tensor.doc_string,
                metadata_props=dict(tensor.metadata_props),
            )
            replace(lazy)
        else:
            replace(copy.copy(tensor))


def _tensors(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, Callable[[Any], None]]]:
    """Every initializer and tensor attribute, each with a function that replaces it."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, partial(setattr, value, "const_value")
        for node in graph:
            for name, attribute in node.attributes.items():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value, partial(_set_tensor_attribute, node, name)


def _set_tensor_attribute(node: ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
    node.attributes[name] = ir.AttrTensor(name, tensor)


def _stored_at(
    tensor: ir.TensorProtocol, folder: Path, location: Any, offset: int | None
) -> ir.ExternalTensor:
    return ir.ExternalTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
        base_dir=folder.absolute(),
    )


def _usable(tensor: ir.ExternalTensor, label: str, model: Path | None) -> ir.TensorProtocol:
    """`tensor` at the place where it really lies, or in memory if it is small."""
    with _explaining(f"{label} is missing its external data {tensor.path!r}"):
        data = Path(tensor.path).resolve(strict=True)
        status = data.stat()
    # In a Hugging Face cache, the model and its data are both links into one other folder.
    folders = [Path(tensor.base_dir).resolve(), *([model.resolve().parent] if model else [])]
    folder = next(filter(data.is_relative_to, folders), None)
    if folder is None:
        raise OrtactError(f"{label} names external data outside its folder: {str(data)!r}")
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:  # onnx_ir would not read it
        raise OrtactError(
            f"the external data {tensor.path!r} must be a regular file without other hard links: "
            "use a copy"
        )
    needed = (tensor.offset or 0) + tensor.nbytes
    if status.st_size < needed:
        raise OrtactError(
            f"the external data {tensor.path!r} is truncated: it has {status.st_size} bytes, "
            f"and {tensor.name!r} needs {needed}"
        )
    tensor = _stored_at(tensor, folder, str(data.relative_to(folder)), tensor.offset)
    if tensor.nbytes >= _MIN_EXTERNAL_BYTES:
        return tensor
    with _explaining(f"cannot read {tensor.path!r}"):
        return ir.external_data.convert_tensors_from_external([tensor])[0]


def _write(model: ir.Model, path: Path, scratch: bool) -> None:
    """Add new weights under a free name first: until the model file is replaced, nothing is."""
    sources = {Path(tensor.path).absolute() for tensor in external_tensors(model)}
    if path.exists() and not path.is_file():
        raise OSError("it is not a regular file")
    if path.exists() and any(path.samefile(source) for source in sources):
        raise OSError("it holds the model's external weights")
    usual = path.with_name(f"{path.name}.data")
    names = (path.with_name(f"{path.name}.{number}.data") for number in itertools.count(1))
    data = next(name for name in itertools.chain([usual], names) if not os.path.lexists(name))
    superseded = _data_files_of(path)
    # Weights that already lie in this model's data files stay, so `model` remains usable.
    kept = {own for own in _data_files_beside(path) if any(map(own.samefile, sources))}
    large = sum(tensor.nbytes for tensor, _ in _tensors(model)) > _MAX_EMBEDDED_BYTES
    try:
        if sources or large or scratch:
            _write_weights(model, data, kept, sync=not scratch)
        _replace(path, model, sync=not scratch)
    except BaseException:
        data.unlink(missing_ok=True)
        raise
    with contextlib.suppress(OSError):  # the model is saved; the rest only tidies up
        for unused in superseded - kept:
            unused.unlink()
        if data.exists() and not os.path.lexists(usual):
            usual.hardlink_to(data)
            _rename_data(model, path, data, usual)


def _data_files_beside(path: Path) -> set[Path]:
    pattern = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    return {
        file
        for file in path.parent.iterdir()
        if pattern.fullmatch(file.name) and not file.is_symlink()
    }


def _data_files_of(path: Path) -> set[Path]:
    """The files named after the model at `path` that it really uses."""
    with contextlib.suppress(OrtactError):
        if candidates := _data_files_beside(path):
            return candidates & {Path(tensor.path) for tensor in external_tensors(load(path))}
    return set()


def _write_weights(model: ir.Model, data: Path, kept: set[Path], sync: bool) -> None:
    with data.open("xb") as file:
        for tensor, replace in _tensors(model):
            if isinstance(tensor, ir.ExternalTensor) and (
                own := next(filter(Path(tensor.path).samefile, kept), None)
            ):
                replace(_stored_at(tensor, own.parent, own.name, tensor.offset))
            elif tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _MIN_EXTERNAL_BYTES:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                replace(_stored_at(tensor, data.parent, data.name, start := file.tell()))
                tensor.tofile(file)  # type: ignore[attr-defined]
                if file.tell() - start != tensor.nbytes:
                    raise OrtactError(
                        f"the data of the tensor {tensor.name!r} does not fit its shape"
                    )
        if sync:
            _sync(file)
    if data.stat().st_size == 0:
        data.unlink()


def _rename_data(model: ir.Model, path: Path, old: Path, new: Path) -> None:
    """Point the saved model from one hard link of its data to the other, and drop the spare."""
    for tensor, replace in _tensors(model):
        if isinstance(tensor, ir.ExternalTensor) and tensor.location == old.name:
            replace(_stored_at(tensor, new.parent, new.name, tensor.offset))
    spare = new
    try:
        _replace(path, model)
        spare = old
    finally:
        spare.unlink()


def _replace(path: Path, model: ir.Model, sync: bool = True) -> None:
    with staging_folder(path) as staging:
        staged = Path(staging, "model")
        with staged.open("wb") as file:
            file.write(ir.to_proto(model).SerializeToString())
            if sync:
                _sync(file)
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
