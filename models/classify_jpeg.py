"""From JPEG bytes to a prediction in one session: onnxruntime-extensions decodes, ortact computes.

    python -m models.classify_jpeg photo.jpg --model classifier.onnx

The classifier takes RGB images as [N, 3, height, width], normalised as for ImageNet. Without
--model it is AlexNet with random weights, which shows the wiring but recognises nothing.

The decoder of onnxruntime-extensions 0.15 corrupts memory on a grey JPEG, and ends the process on
a damaged one. Give it only files that you trust.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import onnxruntime_extensions
from PIL import Image

import ortact
from models import networks
from ortact import files
from ortact.runtime import explaining

MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
USUAL_SIZE = 224


def decoder(opset: int, image: ir.Value) -> onnx.ModelProto:
    """From the bytes `jpeg` to `image`, the classifier's input."""
    if opset < 13 or image.shape is None or len(image.shape) != 4 or image.dtype is None:
        raise ortact.OrtactError("the classifier needs opset 13 or later and an input of rank 4")
    if isinstance(image.shape[1], int) and image.shape[1] != 3:
        raise ortact.OrtactError(
            f"the classifier must take [N, 3, height, width], not {image.shape}"
        )
    size = [dim if isinstance(dim, int) else USUAL_SIZE for dim in image.shape[2:]]
    g = ortact.GraphBuilder(opset)
    bgr = g.opset("com.microsoft.extensions").DecodeImage(g.input("jpeg", "uint8", ["bytes"]))
    bgr.dtype, bgr.shape = ir.DataType.UINT8, ir.Shape(["height", "width", 3])
    rgb = g.op.Gather(g.op.Transpose(bgr, perm=[2, 0, 1]), [2, 1, 0])
    batch = g.op.Unsqueeze(g.op.Cast(rgb, to=ir.DataType.FLOAT), [0])
    smoothing = {"antialias": 1} if opset >= 18 else {}
    resized = g.op.Resize(batch, None, None, [1, 3, *size], mode="linear", **smoothing)
    normalised = g.op.Div(g.op.Sub(resized, 255 * MEAN), 255 * DEVIATION)
    return g.build(image=g.op.Cast(normalised, to=image.dtype))


def predictor(opset: int, logits: ir.Value) -> onnx.ModelProto:
    """From the classifier's `logits` to `label` and `probabilities`."""
    assert logits.dtype is not None
    g = ortact.GraphBuilder(opset)
    flat = g.op.Reshape(g.input("logits", logits.dtype, logits.shape or [1, None]), [-1])
    return g.build(label=g.op.ArgMax(flat, keepdims=0), probabilities=g.op.Softmax(flat))


def jpeg_session(classifier: files.ModelSource) -> onnxruntime.InferenceSession:
    """A session from `jpeg` to `label` and `probabilities`."""
    model = files.load(classifier)
    ir.external_data.load_to_model(model)
    opset, image, logits = model.opset_imports[""], model.graph.inputs[0], model.graph.outputs[0]
    first, last = decoder(opset, image), predictor(opset, logits)
    middle = onnx.compose.add_prefix(ir.to_proto(model), "classifier/", rename_functions=False)
    last = onnx.compose.add_prefix(last, "last/", rename_edges=False, rename_outputs=False)
    first.ir_version = middle.ir_version = last.ir_version = max(first.ir_version, model.ir_version)
    whole = onnx.compose.merge_models(first, middle, [("image", middle.graph.input[0].name)])
    whole = onnx.compose.merge_models(
        whole, last, [(middle.graph.output[0].name, last.graph.input[0].name)]
    )
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    return ortact.session(whole, options=options)


def read_jpeg(path: Path) -> np.ndarray:
    """The file's bytes, if its header shows that the decoder can take it."""
    with Image.open(path) as image:
        if image.format not in ("JPEG", "MPO") or image.mode != "RGB":
            raise ortact.OrtactError(f"{str(path)!r} is not a JPEG with three colour channels")
    return np.fromfile(path, np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jpeg", type=Path)
    parser.add_argument("--model", help="an ONNX classifier")
    args = parser.parse_args()
    try:
        jpeg = read_jpeg(args.jpeg)
        session = jpeg_session(args.model or networks.build("alexnet"))
        with explaining("cannot classify the image"):
            label, probabilities = session.run(["label", "probabilities"], {"jpeg": jpeg})
    except (ortact.OrtactError, OSError) as error:
        parser.exit(1, f"{error}\n")
    print(f"class {label} with probability {probabilities[label]:.3f}")


if __name__ == "__main__":
    main()
