"""Standard operators' arguments as people write them, and mistakes that ONNX's inference misses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx.defs import OpSchema

from ortact.errors import OrtactError

_Kind = OpSchema.AttrType
_TYPE_ATTRIBUTES = ("to", "dtype")


def data_type(dtype: npt.DTypeLike | int) -> ir.DataType:
    if isinstance(dtype, int):
        return ir.DataType(dtype)
    return ir.DataType.from_numpy(np.dtype(dtype))


def tensor(values: npt.ArrayLike, name: str | None = None) -> ir.TensorProtocol:
    """A tensor that owns a copy of `values`."""
    array = np.asarray(values)
    if array.dtype.kind in "OSU":
        return ir.StringTensor(np.char.encode(array.astype(str), "utf-8"), name=name)
    return ir.Tensor(array.astype(array.dtype.newbyteorder("="), order="C"), name=name)


def is_literal(value: Any) -> bool:
    """Whether `value` is written in plain Python, and so has no element type of its own."""
    return isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)


def as_array(value: Any, dtype: ir.DataType | None) -> np.ndarray:
    """`value` as `dtype`, which may round it only if it is a floating-point type."""
    array = np.asarray(value)
    if dtype is None:
        plain_floats = is_literal(value) and array.dtype == np.float64
        return array.astype(np.float32) if plain_floats else array
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype.numpy(), copy=False)
    if not dtype.is_floating_point() and not np.array_equal(result, array):
        raise OrtactError(f"a constant does not fit the type {dtype.numpy()}")
    return result


def typed_inputs(schema: OpSchema | None, inputs: Sequence[Any]) -> list[Any]:
    """Give each constant the one type that its place allows, or the floats of the first input."""
    result = list(inputs)
    if schema is None:
        return result
    places = list(zip(schema.inputs, inputs, strict=False))
    bound = {place.type_str for place, value in places if isinstance(value, ir.Value)}
    first = next((value.dtype for value in inputs if isinstance(value, ir.Value)), None)
    for index, (place, value) in enumerate(places):
        if value is None or place.type_str in bound:
            continue
        allowed = [dtype for dtype in ir.DataType if f"tensor({dtype.name.lower()})" in place.types]
        if len(allowed) == 1:
            result[index] = _retyped(value, allowed[0])
        elif first in allowed and first.is_floating_point() and np.asarray(value).dtype == float:
            result[index] = _retyped(value, first)
    return result


def typed_attributes(schema: OpSchema | None, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Give attributes the schema's types, so that `alpha=1` is a float and NumPy's values do."""
    result = dict(attributes)
    for name in result.keys() & (schema.attributes if schema else ()):
        assert schema is not None
        kind, value = schema.attributes[name].type, result[name]
        if value is None or isinstance(value, ir.Attr):
            continue
        if kind in (_Kind.FLOAT, _Kind.FLOATS):
            result[name] = np.asarray(value, float).tolist()
        elif kind == _Kind.INT and name in _TYPE_ATTRIBUTES:
            result[name] = int(data_type(value))
        elif kind in (_Kind.INT, _Kind.INTS):
            result[name] = np.asarray(value).tolist()
        elif kind == _Kind.TENSOR and isinstance(value, np.ndarray | np.generic):
            result[name] = tensor(value)
    return result


def split_count(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> int:
    """How many outputs a Split has, where its arguments tell."""
    sizes = arguments[1] if len(arguments) > 1 else keywords.get("split")
    if isinstance(sizes, list | tuple | np.ndarray):
        return len(sizes)
    return keywords.get("num_outputs") or 1


def mistake(node: ir.Node) -> str | None:
    """What would stop `node` at its first run, although its shapes could be inferred."""
    shapes = [value.shape for value in node.inputs if value is not None]
    for output in node.outputs:
        if any(isinstance(dim, int) and dim < 0 for dim in output.shape or ()):
            return f"the input {shapes[0]} is too small: the result would be {output.shape}"
    if not shapes or (x := shapes[0]) is None:
        return None
    perm = node.attributes.get_ints("perm")
    if node.op_type == "Transpose" and perm is not None and len(perm) != len(x):
        return f"perm={list(perm)} does not fit an input of rank {len(x)}"
    if node.op_type == "Conv" and all(shape is not None for shape in shapes):
        return _convolution_mistake(node.attributes.get_int("group", 1), *shapes)
    return None


def _retyped(value: Any, dtype: ir.DataType) -> Any:
    """Literals stay literals where that keeps their type, so that equal ones are shared."""
    array = as_array(value, dtype)
    return value if is_literal(value) and as_array(value, None).dtype == array.dtype else array


def _convolution_mistake(group: int, x: Any, weights: Any, bias: Any = None) -> str | None:
    if not weights.is_static():
        return None
    if group < 1 or weights[0] % group:
        return f"group={group} does not divide the {weights[0]} output channels"
    if isinstance(x[1], int) and x[1] != weights[1] * group:
        return (
            f"the weights {weights} with group={group} take {weights[1] * group} channels, "
            f"and the input {x} has {x[1]}"
        )
    if bias is not None and bias.is_static() and bias != [weights[0]]:
        return f"the weights {weights} need a bias of shape [{weights[0]}], not {bias}"
    return None
