"""Grad-CAM: where in a photo a pretrained classifier sees each class.

    python -m models.gradcam --classes palace lakeside --check

downloads microsoft/resnet-50, exports it with PyTorch's own exporter, and draws the maps from an
ONNX Runtime session. Without the path of a photo it takes one that comes with scikit-learn.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import ortact

MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
SHORT_SIDE = 320
SAMPLE_CREDIT = "Photo: danielbuechele on Flickr, CC BY 2.0"


class Explanation(NamedTuple):
    label: int
    probability: float
    heat: np.ndarray


def sample_photo() -> Image.Image:
    return Image.fromarray(load_sample_image("china.jpg"))


def preprocess(photo: Image.Image) -> np.ndarray:
    """A batch of one. The photo is not cropped: a convolutional classifier takes any size."""
    resized = ImageOps.cover(photo, (SHORT_SIDE, SHORT_SIDE))
    return ((np.asarray(resized, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def export(classifier: torch.nn.Module, image: np.ndarray) -> ir.Model:
    program = torch.onnx.export(
        classifier,
        (torch.from_numpy(image).contiguous(),),
        input_names=["image"],
        output_names=["logits"],
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model


def last_feature_map(model: ir.Model) -> str:
    """The name of the last tensor that still has a height and a width."""
    for node in reversed(model.graph):
        if node.op_type in ("GlobalAveragePool", "ReduceMean") and node.inputs[0] is not None:
            return str(node.inputs[0].name)
    raise ortact.OrtactError("the classifier has no global average pool")


def heat_map(features: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The channels of one image, weighted by their mean gradient, scaled from 0 to 1."""
    heat = np.maximum(np.tensordot(gradient.mean((1, 2)), features, 1), 0)
    return heat / (heat.max() or 1)


def explain(model: ir.Model, image: np.ndarray, classes: Sequence[int]) -> list[Explanation]:
    """A map for each of `classes`, or else for the likeliest class."""
    name = last_feature_map(model)
    model = model.clone()
    model.graph.outputs.append(ir.convenience.create_value_mapping(model.graph)[name])
    session = ortact.session(ortact.gradient(model, of="logits", wrt=[name]))

    upstream = np.zeros(session.get_outputs()[0].shape, np.float32)
    (logits,) = session.run(["logits"], {"image": image, "logits_grad": upstream})[0]
    odds = np.exp(logits - logits.max())
    explanations = []
    for index in classes or [int(logits.argmax())]:
        upstream[0] = np.arange(len(logits)) == index
        _, features, gradient = session.run(None, {"image": image, "logits_grad": upstream})
        heat = heat_map(features[0], gradient[0])
        explanations.append(Explanation(index, float(odds[index] / odds.sum()), heat))
    return explanations


def pytorch_heat_map(classifier: torch.nn.Module, image: np.ndarray, index: int) -> np.ndarray:
    """The same map by PyTorch's autograd."""
    pools = [m for m in classifier.modules() if isinstance(m, torch.nn.AdaptiveAvgPool2d)]
    seen: list[torch.Tensor] = []
    with pools[-1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        logits = classifier(torch.from_numpy(image))[0]
    (gradient,) = torch.autograd.grad(logits.flatten()[index], seen[0])
    return heat_map(seen[0][0].detach().numpy(), gradient[0].numpy())


def draw(photo: Image.Image, maps: dict[str, np.ndarray], credit: str, path: Path) -> None:
    width = 3.6 * (1 + len(maps))
    figure = Figure(figsize=(width, 3.6 * photo.height / photo.width + 0.5), layout="constrained")
    plain, *panels = figure.subplots(1, 1 + len(maps))
    plain.imshow(photo)
    for axes, (title, heat) in zip(panels, maps.items(), strict=True):
        extent = axes.imshow(photo.convert("L"), cmap="gray").get_extent()
        axes.imshow(heat, cmap="inferno", alpha=0.65, extent=extent, interpolation="bicubic")
        axes.set_title(title, parse_math=False)
    for axes in (plain, *panels):
        axes.set_axis_off()
    figure.supxlabel(credit, fontsize=8)
    figure.savefig(path, dpi=90)


def main() -> None:
    import transformers

    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("photo", nargs="?", type=Path)
    parser.add_argument("--classes", nargs="+", default=[], help="default: the likeliest")
    parser.add_argument("--model", default="microsoft/resnet-50", help="a hub name or a folder")
    parser.add_argument("--output", type=Path, default=Path("gradcam.jpg"))
    parser.add_argument("--check", action="store_true", help="compare the maps with PyTorch's")
    args = parser.parse_args()
    try:
        source = Image.open(args.photo) if args.photo else sample_photo()
        photo = ImageOps.exif_transpose(source).convert("RGB")
        classifier: Any = transformers.AutoModelForImageClassification.from_pretrained(args.model)
    except OSError as error:
        parser.exit(1, f"{error}\n")
    labels = classifier.config.id2label
    indices = {name: index for index, names in labels.items() for name in names.split(", ")}
    if unknown := [name for name in args.classes if name not in indices]:
        parser.exit(1, f"{args.model} has no class {unknown[0]!r}\n")

    image, maps = preprocess(photo), {}
    model = export(classifier.eval(), image)
    for index, probability, heat in explain(model, image, [indices[n] for n in args.classes]):
        title = f"{labels[index].partition(',')[0]}: {probability:.2%}"
        maps[title] = heat
        print(title)
        if args.check:
            gap = np.abs(heat - pytorch_heat_map(classifier, image, index)).max()
            print(f"  largest difference from PyTorch's map: {gap:.1e}")
    draw(photo, maps, "" if args.photo else SAMPLE_CREDIT, args.output)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
