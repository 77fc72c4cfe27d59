"""Object detectors. torchvision's have random heads, which are tuned until they find something."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

from published import samples
from published.case import Case, Source, Tensors
from published.exported import export, pretrained
from published.vision import PLANES, fitted, pictures, timm_weights

KIND = "object detection"
# Detections come sorted by score, so scores that nearly tie could swap on any runtime.
LEAST_GAP = 1e-4


def photos(_: Path) -> Iterator[Tensors]:
    for index, size in enumerate([(480, 640), (427, 640), (500, 375)]):
        yield {"image": samples.photo(index, *size)}


class OneImage(nn.Module):
    def __init__(self, detector: nn.Module, outputs: list[str]) -> None:
        super().__init__()
        self.detector, self.outputs = detector, outputs

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        found = self.detector([image])[0]
        return tuple(found[name] for name in self.outputs)


def untrained(architecture: str, options: dict[str, int]) -> nn.Module:
    model: nn.Module = torchvision.models.get_model(architecture, weights_backbone=None, **options)
    if "resnet50" in architecture:
        weights = timm_weights("resnet50")
        model.backbone.body.load_state_dict({k: v for k, v in weights.items() if k[:3] != "fc."})
    else:
        fitted(model.backbone, 320)
    return model.eval()


def spread(model: nn.Module, layers: list[nn.Module], image: Tensor, deviation: float) -> None:
    """Scales each layer, so that its first result on the image has this deviation."""

    def scale(layer: nn.Module, _: object, result: Tensor) -> None:
        if (hook := hooks.pop(layer, None)) and result.numel():
            layer.weight *= deviation / result.std()
            hook.remove()

    for layer in layers:
        layer.bias.zero_()
    hooks = {layer: layer.register_forward_hook(scale) for layer in layers}
    model([image])


def tune(model: nn.Module, images: list[Tensor]) -> float:
    """Spreads the scores, lets five or more pass in each image, and gives their least gap."""
    if hasattr(model, "rpn"):
        spread(model, [model.rpn.head.cls_logits], images[0], 2)
        spread(model, [model.rpn.head.bbox_pred], images[0], 0.2)
        spread(model, [model.roi_heads.box_predictor.cls_score], images[0], 2)
        spread(model, [model.roi_heads.box_predictor.bbox_pred], images[0], 1)
        if model.roi_heads.mask_predictor:
            spread(model, [model.roi_heads.mask_predictor.mask_fcn_logits], images[0], 2)
    else:
        head = model.head.classification_head
        if hasattr(head, "cls_logits"):
            spread(model, [head.cls_logits], images[0], 1)
            head.cls_logits.bias.fill_(-5)
        else:
            spread(model, [block[-1] for block in head.module_list], images[0], 1)
    scores = [model([image])[0]["scores"].numpy() for image in images]
    threshold = min(each[4] + each[5] for each in scores) / 2
    getattr(model, "roi_heads", model).score_thresh = float(threshold)
    return float(min(-np.diff([*each[each > threshold], threshold]).max() for each in scores))


def tuned(architecture: str, options: dict[str, int], images: list[Tensor]) -> nn.Module:
    for seed in range(100):
        torch.manual_seed(seed)
        model = untrained(architecture, options)
        with torch.no_grad():
            if tune(model, images) > LEAST_GAP:
                return model
    raise RuntimeError(f"no seed gives {architecture} scores that lie apart")


def detector(name: str, architecture: str, **options: int) -> Case:
    outputs = ["boxes", "labels", "scores"] + ["masks"] * architecture.startswith("mask")

    def write(path: Path) -> None:
        calls = list(photos(path))
        model = tuned(architecture, options, [torch.from_numpy(call["image"]) for call in calls])
        axes = {name: {0: "found"} | (PLANES if name == "masks" else {}) for name in outputs}
        export(OneImage(model, outputs), calls[0], path, {"image": {1: "height", 2: "width"}}, axes)

    return Case(name, KIND, Source("torchvision, random heads, traced", write), photos)


CASES = [
    detector("faster-rcnn", "fasterrcnn_mobilenet_v3_large_320_fpn"),
    detector("mask-rcnn", "maskrcnn_resnet50_fpn", min_size=320, rpn_post_nms_top_n_test=150),
    detector("ssdlite", "ssdlite320_mobilenet_v3_large"),
    detector("retinanet", "retinanet_resnet50_fpn", min_size=320),
    pretrained(
        "detr",
        KIND,
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        pictures((1, 480, 640), (1, 512, 384)),
        {"pixel_values": PLANES},
        {"logits": {}, "pred_boxes": {}},
    ),
]
