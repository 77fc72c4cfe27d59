"""Ten ordinary networks beside those of the table. They have random weights, and run from ONNX."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import export
import nets
import rows
import torch
import torchvision
import transformers
from race import Race
from torch import Tensor, nn


class Flat(nn.Module):
    """Takes four axes and gives two, as the worker's signature does."""

    def __init__(self, model: nn.Module, is_sequence: bool) -> None:
        super().__init__()
        self.model, self.is_sequence = model, is_sequence

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        out = self.model(x.squeeze(1) if self.is_sequence else x)
        return (out if isinstance(out, Tensor) else out[0]).flatten(1)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.grow = nn.ModuleList(
            [nn.ConvTranspose2d(64, 32, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([block(64, 32), block(48, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def whisper() -> nn.Module:
    config = transformers.WhisperConfig(attn_implementation="eager")  # The default is whisper-tiny.
    encoder: nn.Module = transformers.WhisperModel(config).encoder
    return encoder


def lstm() -> nn.Module:
    return nn.LSTM(80, 256, 2, batch_first=True, bidirectional=True)


def googlenet() -> nn.Module:
    net: nn.Module = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    return net


IMAGE = (3, 224, 224)
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "DenseNet-121": (torchvision.models.densenet121, IMAGE),
    "GoogLeNet": (googlenet, IMAGE),
    "ResNeXt-50": (torchvision.models.resnext50_32x4d, IMAGE),
    "EfficientNet-B0": (torchvision.models.efficientnet_b0, IMAGE),
    "ShuffleNetV2": (torchvision.models.shufflenet_v2_x1_0, IMAGE),
    "ConvNeXt-T": (torchvision.models.convnext_tiny, IMAGE),
    "Swin-T": (torchvision.models.swin_t, IMAGE),
    "U-Net": (UNet, (3, 256, 256)),
    "Whisper-tiny's encoder": (whisper, (1, 80, 3000)),
    "Two-way LSTM": (lstm, (1, 200, 80)),
}


def flat(make: Callable[[], nn.Module], is_sequence: bool) -> nn.Module:
    return Flat(nets.seeded(make), is_sequence)


def races() -> Iterator[Race]:
    for name, (make, shape) in NETWORKS.items():
        x = rows.noise(1, *shape)
        key = "".join(filter(str.isalnum, name)).lower()
        onnx = export.onnx(key, functools.partial(flat, make, shape[0] == 1), x)
        yield Race(name, ("imported-images", onnx), {"ort": onnx, "openvino": onnx}, [x], None)
