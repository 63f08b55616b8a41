"""Reading a model file without the weights that are embedded in it.

Protobuf can only parse a message whole. Here the large fields are walked by hand, and each large
tensor becomes a reference to the place where its bytes lie in the file.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

_LARGE_BYTES = 2**16
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_HOLDERS = ("graph", "functions", "initializer", "node", "attribute", "t", "g")
# Packed floats are stored as the raw bytes are.
_BYTE_FIELDS = ("raw_data", "float_data", "double_data")


def read(path: Path) -> bytes:
    """A serialised model that is equal to the file's, and whose large tensors are external."""
    status = path.stat()
    # onnx_ir reads no tensors from a file with several hard links. A pipe has the size 0.
    if status.st_size < _LARGE_BYTES or status.st_nlink > 1:
        return path.read_bytes()
    model = onnx.ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            _merge(model, data, 0, len(data), path.name)
        except (DecodeError, IndexError, KeyError, RecursionError, TypeError, ValueError):
            return data[:]  # the whole parse names the fault
    return model.SerializeToString()


def _merge(message: Any, data: mmap.mmap, start: int, end: int, location: str) -> None:
    """Parse `data[start:end]` into `message`."""
    lengths = []
    for number, head, body, stop in _large_fields(data, start, end):
        field = message.DESCRIPTOR.fields_by_number.get(number)
        if field is None or field.name not in (*_HOLDERS, *_BYTE_FIELDS):
            continue
        message.MergeFromString(data[start:head])
        start = stop
        if field.name in _HOLDERS:
            child = getattr(message, field.name)
            _merge(child.add() if hasattr(child, "add") else child, data, body, stop, location)
        else:
            lengths.append(stop - body)
            message.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", location), ("offset", body), ("length", stop - body)):
                message.external_data.add(key=key, value=str(value))
    message.MergeFromString(data[start:end])
    if lengths and lengths != [ir.serde.TensorProtoTensor(message).nbytes]:
        raise DecodeError("a tensor's data does not fit its shape")


def _large_fields(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each large field's number, and where its tag starts, its contents start, and it ends."""
    while position < end:
        head = position
        tag, position = _varint(data, position)
        if tag % 8 == _VARINT:
            _, position = _varint(data, position)
        elif tag % 8 == _DELIMITED:
            length, body = _varint(data, position)
            position = body + length
            if length >= _LARGE_BYTES and position <= end:
                yield tag // 8, head, body, position
        else:
            position += _FIXED_WIDTHS[tag % 8]


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, position = data[position], position + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError("a number is too long")
