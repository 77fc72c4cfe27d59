"""Ten ordinary networks beside those of the table. They have random weights, and run from ONNX."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import export
import nets
import onnx_models
import rows
import torchvision
import transformers
from race import Race
from torch import Tensor, nn


class Flat(nn.Module):
    """Takes four axes and gives two, as the worker's signature does."""

    def __init__(self, model: nn.Module, is_sequence: bool) -> None:
        super().__init__()
        self.model, self.is_sequence = onnx_models.Vision(model), is_sequence

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        return self.model(x.squeeze(1) if self.is_sequence else x).flatten(1)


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
    "U-Net": (onnx_models.UNet, (3, 256, 256)),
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
