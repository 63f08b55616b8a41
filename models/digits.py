"""Train a classifier of scikit-learn's handwritten digits with ONNX Runtime alone.

    python -m models.digits --output digits

writes digits/digits.onnx, and digits/digits.png with saliency maps and an adversarial example.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir
import onnxruntime
from matplotlib.figure import Figure
from rich.progress import Progress
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ortact

Weights: TypeAlias = Mapping[str, np.ndarray]

CLASSES, BATCH, LEARNING_RATE = 10, 32, 4e-3
LAYERS = {"conv1": (32, 1, 3, 3), "conv2": (64, 32, 3, 3), "dense1": (96, 512), "dense2": (10, 96)}
ONE_HOT = np.eye(CLASSES, dtype=np.float32)


class Digits(NamedTuple):
    images: np.ndarray  # [N, 1, 8, 8], from 0 to 1
    labels: np.ndarray


def load() -> tuple[Digits, Digits]:
    """Three quarters of the images to train on, and the quarter that is held out."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels.reshape(-1, 1, 8, 8) / 16).astype(np.float32)
    x, held_x, y, held_y = train_test_split(images, labels, stratify=labels, random_state=0)
    return Digits(x, y), Digits(held_x, held_y)


def initial_weights(random: np.random.Generator) -> Weights:
    weights = {}
    for name, shape in LAYERS.items():
        scale = 1 / math.sqrt(math.prod(shape[1:]))
        weights[f"{name}.weight"] = scale * random.standard_normal(shape, np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    return weights


def network(weights: Weights, with_loss: bool = False) -> ir.Model:
    """From `image` to `logits`, or with a one-hot `target` to the cross-entropy `loss`."""
    g = ortact.GraphBuilder(name="digits")

    def layer(name: str) -> list[Any]:
        return [g.weight(key, weights[key]) for key in (f"{name}.weight", f"{name}.bias")]

    x = g.input("image", "float32", ["N", 1, 8, 8])
    x = g.lrn(g.mish(g.op.Conv(x, *layer("conv1"), pads=[1] * 4)), size=5, alpha=0.5)
    x = g.maxout(g.op.Conv(x, *layer("conv2"), pads=[1] * 4), groups=2)
    x = g.op.Flatten(g.op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    x = g.soft_relu(g.op.Gemm(x, *layer("dense1"), transB=1))
    logits = g.op.Gemm(x, *layer("dense2"), transB=1)
    if not with_loss:
        return g.build_ir(logits=logits)
    terms = g.op.Mul(g.input("target", "float32", ["N", CLASSES]), g.op.LogSoftmax(logits))
    return g.build_ir(loss=g.op.Neg(g.op.ReduceMean(g.op.ReduceSum(terms, [1]), keepdims=0)))


def train(data: Digits, epochs: int, seed: int = 0) -> ir.Model:
    """Adam with a cosine schedule. Each step feeds the current weights to one session."""
    random = np.random.default_rng(seed)
    weights = dict(initial_weights(random))
    model = ortact.gradient(network(weights, with_loss=True), "loss", list(weights), trainable=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # or it warns of each weight that can be fed
    session = ortact.session(model, options=options)
    moments = {name: np.zeros((2, *array.shape), np.float32) for name, array in weights.items()}
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(random.permutation(len(data.labels)), len(data.labels) // BATCH)
    ]
    with Progress() as progress:
        task = progress.add_task("training", total=len(batches))
        for step, batch in enumerate(batches, 1):
            feeds = {"image": data.images[batch], "target": ONE_HOT[data.labels[batch]]}
            loss, *gradients = session.run(None, feeds | weights)
            rate = LEARNING_RATE * (1 + math.cos(math.pi * step / len(batches))) / 2
            rate *= math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
            for (name, (mean, square)), gradient in zip(moments.items(), gradients, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                weights[name] -= rate * mean / (np.sqrt(square) + 1e-8)
            progress.update(task, advance=1, description=f"training, loss {loss:.4f}")
    return network(weights)


class Classifier:
    """A trained model's predictions, and their gradients by the image."""

    def __init__(self, model: ir.Model | Path) -> None:
        self._session = ortact.session(ortact.gradient(model, "logits", "image"))

    def run(self, images: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        """The logits, and the gradient of their sum weighted by `direction`."""
        return self._session.run(None, {"image": images, "logits_grad": direction})

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        logits, _ = self.run(images, np.zeros((len(images), CLASSES), np.float32))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def accuracy(self, data: Digits) -> float:
        return float(np.mean(self.probabilities(data.images).argmax(1) == data.labels))

    def saliency(self, data: Digits) -> np.ndarray:
        """How ink on each pixel raises the right digit's logit above the others' mean."""
        return self.run(data.images, ONE_HOT[data.labels] - 1 / CLASSES)[1]

    def attack(self, data: Digits, budget: float, steps: int = 10) -> np.ndarray:
        """Images that raise the loss, with no pixel changed by more than `budget`."""
        images = data.images
        for _ in range(steps):
            _, gradient = self.run(images, self.probabilities(images) - ONE_HOT[data.labels])
            change = images - data.images + 2.5 * budget / steps * np.sign(gradient)
            images = np.clip(data.images + np.clip(change, -budget, budget), 0, 1)
        return images


def draw(classifier: Classifier, data: Digits, attacked: np.ndarray, path: Path) -> None:
    """One held-out image of each digit, its saliency map, and its adversarial twin."""
    first = [list(data.labels).index(digit) for digit in range(CLASSES)]
    shown, attacked = Digits(data.images[first], data.labels[first]), attacked[first]
    figure = Figure(figsize=(11, 4), layout="constrained")
    rows = figure.subplots(3, CLASSES, subplot_kw={"xticks": [], "yticks": []})
    for row, images in ((rows[0], shown.images), (rows[2], attacked)):
        for axes, image, odds in zip(row, images, classifier.probabilities(images), strict=True):
            axes.imshow(image[0], cmap="gray_r", vmin=0, vmax=1)
            axes.set_title(f"{odds.argmax()} ({odds.max():.0%})", fontsize=10)
    for axes, (heat,) in zip(rows[1], classifier.saliency(shown), strict=True):
        axes.imshow(heat, cmap="RdBu_r", vmin=-abs(heat).max(), vmax=abs(heat).max())
    for row, label in zip(rows, ("held out", "saliency", "adversarial"), strict=True):
        row[0].set_ylabel(label)
    figure.savefig(path, dpi=80)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path("digits"), help="a folder")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--budget", type=float, default=0.15, help="the attack's largest change")
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)
    model_path, picture_path = args.output / "digits.onnx", args.output / "digits.png"

    training, held_out = load()
    start = time.perf_counter()
    ortact.save(train(training, args.epochs), model_path)
    print(f"trained on {len(training.labels)} images in {time.perf_counter() - start:.1f} s")
    classifier = Classifier(model_path)
    attacked = classifier.attack(held_out, args.budget)
    print(f"accuracy on {len(attacked)} held-out images: {classifier.accuracy(held_out):.1%}")
    remaining = classifier.accuracy(Digits(attacked, held_out.labels))
    print(f"with no pixel changed by more than {args.budget}: {remaining:.1%}")
    draw(classifier, held_out, attacked, picture_path)
    print(f"wrote {model_path} and {picture_path}")


if __name__ == "__main__":
    main()
