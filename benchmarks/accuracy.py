"""The worst error over every possible input: `python -m benchmarks.accuracy`."""

from __future__ import annotations

import argparse

import torch
import torch.nn.functional as F

from benchmarks import exact, one_node
from ortact.operators import ACTIVATIONS

IN_FLOAT64 = {
    "Mish": F.mish,
    "SoftRelu": lambda x: F.softplus(x.clamp(-40, 40), threshold=50),
}


def worst_of_float32(name: str, device: str) -> tuple[float, float]:
    """The largest error in ulp among all finite inputs, and where it is."""
    step, info = 2**26 if device == "cuda" else 2**16, torch.finfo(torch.float32)
    x, y = torch.empty(2, step, device=device)
    run = one_node.bind(one_node.start(one_node.our_model(name, [x]), device), [x], y)
    counting, worst = torch.arange(step, dtype=torch.int32, device=device), (0.0, 0.0)
    for first in range(-(2**31), 2**31, step):
        want = IN_FLOAT64[name](x.copy_((counting + first).view(torch.float32)).double())
        if not x.isfinite().any():  # and on CUDA, waits for x
            continue
        octave = (want.view(torch.int64) & 0x7FF << 52).view(torch.float64)
        unit = torch.where(octave < info.tiny, info.tiny, octave * info.eps)
        errors = ((run() - want).abs() / unit).nan_to_num(torch.inf).where(x.isfinite(), 0)
        worst = max(worst, (errors.max().item(), x[errors.argmax()].item()))
    return worst


def worst_of_half(name: str, order: int, dtype: torch.dtype, device: str) -> float:
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    x = x[x.isfinite()].to(device)
    inputs, y = [x, torch.ones_like(x)][: 1 + bool(order)], torch.empty_like(x)
    want = exact.activation(name, exact.widen(x), order)
    attributes = {"order": order} if order else {}
    model = one_node.our_model(name + "Grad" * bool(order), inputs, **attributes)
    got = one_node.bind(one_node.start(model, device), inputs, y)()
    return float(exact.ulp_errors(got, want, bool(order)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    for dtype in (torch.float16, torch.bfloat16):
        for label, orders in {"activations": [0], "gradients": [1, 2, 3]}.items():
            error, name = max(
                (worst_of_half(formula.__name__, order, dtype, device), formula.__name__)
                for formula in ACTIVATIONS
                for order in orders
            )
            print(f"{dtype} {label}: {error:.2f} ulp, in {name}")
    for name in IN_FLOAT64:
        error, where = worst_of_float32(name, device)
        print(f"torch.float32 {name}: {error:.2f} ulp, at {where}", flush=True)


if __name__ == "__main__":
    main()
