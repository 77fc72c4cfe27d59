"""Models that classify, segment, enlarge and align pictures."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torchvision
from fetch_model import fetch
from torch import Tensor, nn

from published import rewritten, samples
from published.case import Calls, Case, Tensors
from published.exported import Axes, exported, pretrained

BATCH: Axes = {0: "batch"}
PLANES: Axes = {2: "height", 3: "width"}
CLASSES = "image classification"


def pictures(*sizes: tuple[int, int, int]) -> Calls:
    """Each size is a count, a height and a width."""
    return lambda _: ({"pixel_values": samples.photos(8 * i, *s)} for i, s in enumerate(sizes))


BATCHES = pictures((1, 224, 224), (1, 224, 224), (2, 224, 224), (4, 224, 224))
SMALL_BATCHES = pictures((1, 224, 224), (1, 224, 224), (2, 224, 224))


def fitted(model: nn.Module, side: int = 224) -> nn.Module:
    """With batch-norm statistics that suit its random weights."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum, layer.eps = 1.0, 0.01  # So no dead channel is blown up.
    with torch.no_grad():
        model.train()(torch.from_numpy(samples.photos(0, 4, side, side)))
    return model.eval()


def timm_weights(name: str) -> dict[str, Tensor]:
    """timm's ResNets have the keys of torchvision's."""
    return dict(safetensors.torch.load_file(fetch(f"timm/{name}.a1_in1k") / "model.safetensors"))


def resnet18() -> nn.Module:
    model: nn.Module = torchvision.models.resnet18()
    model.load_state_dict(timm_weights("resnet18"))
    return model


def classifier(name: str, origin: str, build: Callable[[], nn.Module], dynamo: bool) -> Case:
    ports = {"pixel_values": BATCH}, {"logits": BATCH}
    return exported(name, CLASSES, origin, build, BATCHES, *ports, dynamo)


def untrained(name: str, dynamo: bool = False) -> Case:
    def build() -> nn.Module:
        return fitted(torchvision.models.get_model(name))

    return classifier(name.replace("_", "-"), "torchvision, random weights", build, dynamo)


def segmenter() -> nn.Module:
    return fitted(
        torchvision.models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    )


class Enlarger(nn.Module):
    """The shape of Real-ESRGAN's compact network, which enlarges four times."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for inputs in [3] + [64] * 16:
            convolution = nn.Conv2d(inputs, 64, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight, 0.25)
            self.body.extend([convolution, nn.PReLU(64)])
        self.body.extend([nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4)])

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + nn.functional.interpolate(x, scale_factor=4)


class Flow(nn.Module):
    """RAFT, which looks up correlations with `grid_sample` in each of its updates."""

    def __init__(self) -> None:
        super().__init__()
        self.raft = torchvision.models.optical_flow.raft_small()

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.raft(first, second, num_flow_updates=6)[-1]


def frames(_: Path) -> Iterator[Tensors]:
    for i in range(2):
        first, second = samples.photos(2 * i, 2, 256, 320)
        yield {"first": first[None], "second": second[None]}


class Deformed(nn.Module):
    """A residual deformable convolution that predicts its own offsets and mask."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.steer = nn.Conv2d(width, 27, 3, padding=1)
        self.deform = torchvision.ops.DeformConv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        offsets, mask = self.steer(x).split([18, 9], 1)
        return (x + self.deform(x, offsets, mask.sigmoid())).relu()


def deform_conv(graph: Any, *operands: Any) -> Any:  # noqa: ANN401
    """torchvision does not export its op. This is for `Deformed`'s settings alone."""
    x, weight, offsets, mask, bias = operands[:5]
    return graph.op("DeformConv", x, weight, offsets, bias, mask, pads_i=[1] * 4).setType(x.type())


def centre_net() -> nn.Module:
    """The shape of CenterNet's heat map: ResNet-18, then deformable convolutions and upsampling."""
    torch.onnx.register_custom_op_symbolic("torchvision::deform_conv2d", deform_conv, 19)
    model = nn.Sequential(*list(resnet18().children())[:-2])
    for width in (256, 128, 64):
        model.extend([nn.Conv2d(2 * width, width, 1), Deformed(width)])
        model.append(nn.ConvTranspose2d(width, width, 4, 2, 1))
    return model.extend([nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 80, 1)])


def dense(
    name: str, kind: str, origin: str, build: Callable[[], nn.Module], calls: Calls, opset: int = 17
) -> Case:
    """From a picture of any size to a map."""
    ports = {"pixel_values": PLANES}, {"map": {2: "rows", 3: "columns"}}
    return exported(name, kind, f"{origin}, random weights", build, calls, *ports, opset=opset)


def published(name: str, repository: str, calls: Calls) -> Case:
    ports = {"pixel_values": BATCH}, {"logits": BATCH}
    return pretrained(name, CLASSES, repository, "AutoModelForImageClassification", calls, *ports)


RESNET50 = published("resnet50", "microsoft/resnet-50", BATCHES)
RESNET18 = classifier("resnet18", "timm/resnet18.a1_in1k", resnet18, dynamo=False)
CASES = [
    RESNET50,
    rewritten.static_int8(RESNET50, "QDQ"),
    rewritten.static_int8(RESNET18, "QOperator"),
    rewritten.extended(RESNET18),
    untrained("mobilenet_v3_large"),
    untrained("efficientnet_b0", dynamo=True),
    untrained("convnext_tiny", dynamo=True),
    published("vit", "google/vit-base-patch16-224", SMALL_BATCHES),
    pretrained(
        "dinov2",
        "image embedding",
        "facebook/dinov2-small",
        "AutoModel",
        SMALL_BATCHES,
        {"pixel_values": BATCH},
        {"last_hidden_state": BATCH},
        dynamo=True,
    ),
    dense(
        "deeplabv3",
        "segmentation",
        "torchvision",
        segmenter,
        pictures((1, 520, 520), (1, 384, 576)),
    ),
    dense(
        "enlarger",
        "super-resolution",
        "Real-ESRGAN's compact shape",
        Enlarger,
        pictures((1, 128, 128), (1, 120, 180)),
    ),
    dense(
        "centernet",
        "object detection",
        "CenterNet's shape",
        centre_net,
        pictures((1, 512, 512), (1, 384, 512)),
        opset=19,
    ),
    exported(
        "raft",
        "optical flow",
        "torchvision, random weights",
        Flow,
        frames,
        {"first": {}, "second": {}},
        {"flow": {}},
    ),
]
