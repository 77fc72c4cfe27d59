"""Writes tests/data/resampling.safetensors: results and gradients of the signal and vision ops.

Needs torch, torchvision, transformers and safetensors. Run it with no arguments. The calls are
repeated in tests/ops/resampling_test.cpp. All are computed in f64 from inputs that f32 holds.
"""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torchvision.ops import nms, roi_align
from transformers.audio_utils import mel_filter_bank

OUT = Path(__file__).resolve().parents[1] / "data/resampling.safetensors"
tensors = {}


def draw(*shape, low=-1, high=1):
    return (torch.rand(shape) * (high - low) + low).double()


def record(name, function, a, b):
    """With the gradients of the result's sum, each element weighted by the sine of its place."""
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    y = function(a, b)
    loss = (y.flatten() * torch.arange(y.numel()).double().sin()).sum()
    da, db = torch.autograd.grad(loss, (a, b), allow_unused=True, materialize_grads=True)
    for field, value in {"a": a, "b": b, "y": y, "da": da, "db": db}.items():
        tensors[f"{name}.{field}"] = value.detach().float().contiguous()


def stft(x, window, n_fft, **options):
    options |= {"win_length": len(window), "window": window, "return_complex": True}
    return torch.view_as_real(torch.stft(x, n_fft, **options))


def istft(x, window, n_fft, **options):
    options |= {"win_length": len(window), "window": window}
    return torch.istft(torch.view_as_complex(x), n_fft, **options)


def signals():
    record("stft", partial(stft, n_fft=16), draw(2, 40), draw(16))
    options = {"hop_length": 5, "center": False, "normalized": True, "onesided": False}
    record("stft_plain", partial(stft, n_fft=15, **options), draw(1, 33), draw(10))
    options = {"hop_length": 400, "pad_mode": "constant", "normalized": True}
    record("stft_long", partial(stft, n_fft=521, **options), draw(1, 450), draw(300))
    record("istft", partial(istft, n_fft=16), draw(2, 9, 6, 2), draw(16, low=0.3))
    options = {"hop_length": 4, "normalized": True, "length": 27}
    record("istft_longer", partial(istft, n_fft=15, **options), draw(1, 8, 5, 2), draw(15, low=0.3))
    options = {"hop_length": 3, "center": False}
    record("istft_plain", partial(istft, n_fft=6, **options), draw(1, 6, 4, 2), draw(6, low=0.3))
    htk = mel_filter_bank(33, 6, 0, 8000, 16000)
    slaney = mel_filter_bank(33, 6, 100, 7000, 22050, norm="slaney", mel_scale="slaney")
    tensors.update(htk=torch.tensor(htk).float(), slaney=torch.tensor(slaney).float())


def images():
    x, grid = draw(2, 2, 3, 4), draw(2, 2, 3, 2, low=-1.7, high=1.7)
    grid[0, 0, 0] = torch.tensor([-1, 1])
    for i in range(18):
        mode = ("bilinear", "nearest", "bicubic")[i // 6]
        padding = ("zeros", "border", "reflection")[i // 2 % 3]
        sample = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=i % 2 == 1)
        if mode == "nearest":
            grid[0, 0, 0] = torch.tensor([-0.99, 0.99])  # No tie.
        record(f"grids.{i}", sample, x, grid)
    sample = partial(F.grid_sample, align_corners=False)
    record("volume", sample, draw(1, 2, 3, 2, 4), draw(1, 2, 2, 2, 3, low=-1.3, high=1.3))

    # Inside, tiny, over every edge, far larger than the image, outside, and turned round.
    corners = [[1.2, 2.1, 9.3, 7.7], [4.1, 4.2, 4.4, 4.9], [-5.1, -3.3, 19.2, 17.1]]
    corners += [[-301, -200.5, 250, 333], [40, 40, 50, 50], [9.1, 8.2, 2.3, 1.4]]
    boxes = torch.tensor([[i % 2, *box] for i, box in enumerate(corners)]).double()
    x = draw(2, 2, 6, 7)
    for i in range(4):
        options = {"sampling_ratio": 2 if i // 2 else -1, "aligned": i % 2 == 1}
        pool = partial(roi_align, output_size=(2, 3), spatial_scale=0.5, **options)
        record(f"boxes.{i}", pool, x, boxes)

    first = draw(60, 2, low=0, high=4).float()
    boxes, scores = torch.cat([first, first + 3 * torch.rand(60, 2)], 1), torch.rand(60)
    tensors.update(candidates=boxes, scores=scores, kept=nms(boxes, scores, 0.2))


def main():
    torch.manual_seed(0)
    signals()
    images()
    record("einsum", partial(torch.einsum, "...iij,k...j->k...i"), draw(2, 3, 3, 4), draw(5, 1, 4))
    sparse = draw(3, 4, 5).relu().float()
    tensors.update(sparse=sparse, nonzero=sparse.nonzero().contiguous())
    save_file(tensors, OUT)


if __name__ == "__main__":
    main()
