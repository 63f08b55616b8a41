"""The examples in `models/`."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from models import digits, gradcam


def test_digits(tmp_path, capfd):
    digits.main(["--output", str(tmp_path), "--epochs", "8"])
    assert capfd.readouterr().err == ""
    classifier, (_, held_out) = digits.Classifier(tmp_path / "digits.onnx"), digits.load()
    assert classifier.accuracy(held_out) >= 0.97
    attacked = classifier.attack(held_out, budget=0.15)
    assert np.abs(attacked - held_out.images).max() == pytest.approx(0.15)
    assert classifier.accuracy(digits.Digits(attacked, held_out.labels)) < 0.5
    with Image.open(tmp_path / "digits.png") as picture:
        assert picture.width > picture.height


def test_grad_cam_matches_pytorch():
    torch.manual_seed(0)
    features = nn.Conv2d(3, 8, 5, stride=4), nn.BatchNorm2d(8), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 8), nn.Mish(), nn.Linear(8, 4)
    classifier = nn.Sequential(*features, *head).eval()
    image = gradcam.preprocess(gradcam.sample_photo())
    explanations = gradcam.explain(gradcam.export(classifier, image), image, range(4))
    assert any(heat.any() for _, _, heat in explanations)
    for label, _, heat in explanations:
        want = gradcam.pytorch_heat_map(classifier, image, label)
        np.testing.assert_allclose(heat, want, atol=1e-4)
