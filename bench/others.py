"""The second table: ordinary networks of many kinds, with random weights, run from ONNX files."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import deployed
import export
import nets
import numpy as np
import torch
import transformers
from race import Race
from torch import Tensor, nn
from torchvision import models


class Flat(nn.Module):
    """Takes four axes and gives two, as the worker's signature does."""

    def __init__(self, model: nn.Module, rank: int, keyword: str) -> None:
        super().__init__()
        self.model, self.rank, self.keyword = model, rank, keyword

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        x = x.squeeze(1) if self.rank == 3 else x.unflatten(1, (3, -1)) if self.rank == 5 else x
        x = x.flatten(1) if self.rank == 2 else x
        out = self.model(**{self.keyword: x}) if self.keyword else self.model(x)
        if not isinstance(out, Tensor):
            out = next(iter(out.values())) if isinstance(out, dict) else out[0]
        return out.flatten(1)


@dataclass
class Network:
    name: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...] = (3, 224, 224)  # Of one input. That of a video is (3, frames, ...).
    keyword: str = ""  # Of the argument, if it is not the first.
    is_counted: bool = True  # PyTorch does not count the arithmetic of recurrent layers.

    def sample(self, seed: int = 0) -> np.ndarray:
        four = (1, 1, *self.shape)[-3:] if len(self.shape) < 4 else (-1, *self.shape[2:])
        noise = np.random.default_rng(seed).standard_normal(self.shape, np.float32)
        return noise.reshape(1, *four)

    def build(self) -> nn.Module:
        samples = torch.from_numpy(np.concatenate([self.sample(seed) for seed in range(1, 5)]))
        return nets.seeded(lambda: Flat(self.make(), len(self.shape) + 1, self.keyword), samples)

    def race(self, group: str) -> Race:
        key, x = "".join(filter(str.isalnum, self.name)).lower(), self.sample()
        onnx = export.onnx(key, self.build, x)
        limit = ("fma", export.operations(key, self.build, x)) if self.is_counted else None
        peers = {"ort": onnx, "openvino": onnx}
        return Race(self.name, ("imported-images", onnx), peers, [x], limit, group=group)


def configured(kind: str, part: str = "", **settings: object) -> Callable[[], nn.Module]:
    """A model of transformers, or a part of it, with the defaults of its kind but for these."""

    def make() -> nn.Module:
        net = getattr(transformers, kind)
        model = net(net.config_class(attn_implementation="eager", **settings))
        chosen: nn.Module = model.get_submodule(part)
        return chosen

    return make


DEBERTA = configured(
    "DebertaV2Model",
    hidden_size=384,
    intermediate_size=1536,
    num_hidden_layers=6,
    num_attention_heads=6,
    vocab_size=8,
    relative_attention=True,
    position_buckets=256,
    position_biased_input=False,
    share_att_key=True,
    pos_att_type=["p2c", "c2p"],
    norm_rel_ebd="layer_norm",
)
VOCODER = configured(
    "SpeechT5HifiGan", upsample_initial_channel=256, initializer_range=0.03, normalize_before=False
)
DEEPLAB = functools.partial(models.segmentation.deeplabv3_resnet50, weights_backbone=None)
GOOGLENET = functools.partial(models.googlenet, aux_logits=False, init_weights=False)
LSTM = functools.partial(nn.LSTM, 80, 256, 2, batch_first=True, bidirectional=True)


class SsdLite(nn.Module):
    """Its scores for each anchor, before any box is chosen."""

    def __init__(self) -> None:
        super().__init__()
        whole = models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
        self.backbone, self.head = whole.backbone, whole.head

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(list(self.head(list(self.backbone(x).values())).values()), 2)


SWIN2SR = configured(
    "Swin2SRForImageSuperResolution",
    embed_dim=60,
    depths=[6] * 4,
    num_heads=[6] * 4,
    upsampler="pixelshuffledirect",
)

# The kernels were tuned on these.
NETWORKS = [
    Network("DeepLabV3, ResNet-50", DEEPLAB),
    Network("Dilated 1-D stack", deployed.temporal, (40, 1000)),
    Network("Two-way LSTM", LSTM, (200, 80), is_counted=False),
    Network("Line reader with GRUs", deployed.LineReader, (3, 32, 400), is_counted=False),
    Network("DeBERTa-v3, 256 tokens", DEBERTA, (256, 384), "inputs_embeds"),
    Network("Swin-T", models.swin_t),
    Network("DenseNet-121", models.densenet121),
    Network("ShuffleNetV2", models.shufflenet_v2_x1_0),
    Network("GoogLeNet", GOOGLENET),
    Network("ResNeXt-50", models.resnext50_32x4d),
    Network("RegNetY-800MF", models.regnet_y_800mf),
    Network("3-D ResNet-18", models.video.r3d_18, (3, 8, 112, 112)),
    Network("wav2vec 2.0, 2 s", configured("Wav2Vec2Model", num_hidden_layers=4), (32000,)),
    Network("HiFi-GAN vocoder", VOCODER, (64, 80)),
    Network("DCGAN generator", deployed.generator, (100, 1, 1)),
    Network("EfficientNet-B0", models.efficientnet_b0),
    Network("ConvNeXt-T", models.convnext_tiny),
    Network("Whisper-tiny's encoder", configured("WhisperModel", "encoder"), (80, 3000)),
    Network("YOLO-like detector", deployed.Detector, (3, 640, 640)),
    Network("U-Net", deployed.UNet, (3, 256, 256)),
    Network("EDSR enlarger", deployed.enlarger, (3, 96, 96)),
    Network("Diffusion U-Net", deployed.Denoiser, (4, 64, 64)),
]
# These were chosen afterwards.
UNSEEN = [
    Network("SSDLite detector", SsdLite, (3, 320, 320)),
    Network("EfficientNetV2-S", models.efficientnet_v2_s),
    Network("MaxViT-T", models.maxvit_t),
    Network("S3D video classifier", models.video.s3d, (3, 16, 224, 224)),
    Network("Swin2SR enlarger", SWIN2SR, (3, 64, 64)),
    Network("EnCodec decoder, 2 s", configured("EncodecModel", "decoder"), (128, 150)),
]


def networks() -> Iterator[Race]:
    return (network.race("network") for network in NETWORKS if export.is_chosen(network.name))


def unseen() -> Iterator[Race]:
    return (network.race("unseen") for network in UNSEEN if export.is_chosen(network.name))
