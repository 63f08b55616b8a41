"""Hand an image to a channels-last Conv in the form that cuDNN is fastest with."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ortact.portable.bodies import OLDEST_OPSET
from ortact.rewrite import sizes
from ortact.rewrite.editing import Editor, only_reader
from ortact.rewrite.facts import attribute, is_op
from ortact.rewrite.fusion import TO_CHANNELS_FIRST

_FEW_CHANNELS = (2, 3, 4)
_PADDED = 4


def interleave_input(editor: Editor) -> None:
    """Transpose an input of very few channels by Split and Concat.

    The runtime's Transpose works in tiles of 32 channels, and is several times slower on an image.
    Channels of zeros fill each pixel to four, which cuDNN can load at once.
    """
    conv, facts = editor.anchor, editor.facts
    x, weights = conv.inputs[:2]
    if x is None or len(facts.shape(x) or ()) != 4 or is_op(x.producer(), "Transpose"):
        return
    if (channels := (facts.shape(x) or ())[1]) not in _FEW_CHANNELS:
        return
    if facts.opset < OLDEST_OPSET or attribute(conv, "group", 1) != 1 or not only_reader(x):
        return
    x = _with_axis(editor, "Unsqueeze", x, 4)
    counted = {"num_outputs": channels} if facts.opset >= 18 else {}
    split = ir.node("Split", [x], {"axis": 1, **counted}, num_outputs=channels)
    editor.add(split)
    planes = list(split.outputs)
    kernel: Any = facts.shape(weights)
    if channels < _PADDED and sizes.is_static(kernel) and weights and weights.dtype:
        dtype = weights.dtype.numpy()
        zero = ir.tensor(np.zeros(1, dtype))
        blank = editor.standard("ConstantOfShape", editor.standard("Shape", planes[0]), value=zero)
        planes += [blank] * (_PADDED - channels)
        extra = editor.constant(np.zeros((kernel[0], _PADDED - channels, *kernel[2:]), dtype))
        conv.replace_input_with(1, editor.standard("Concat", weights, extra, axis=1))
    x = _with_axis(editor, "Squeeze", editor.standard("Concat", *planes, axis=4), 1)
    conv.replace_input_with(0, editor.standard("Transpose", x, perm=TO_CHANNELS_FIRST))


def _with_axis(editor: Editor, op_type: str, x: ir.Value, axis: int) -> ir.Value:
    if editor.facts.opset < 13:
        return editor.standard(op_type, x, axes=[axis])
    return editor.standard(op_type, x, editor.constant(np.array([axis], np.int64)))
