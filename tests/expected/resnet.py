"""Writes PyTorch's logits of microsoft/resnet-50 to tests/data/resnet50.safetensors.

Usage: resnet.py MODEL_FOLDER
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoImageProcessor, ResNetForImageClassification

ROOT = Path(__file__).resolve().parents[2]


def pattern(batch):
    """Inputs that tests/models/resnet_test.cpp makes too, exactly."""
    index = torch.arange(batch * 3 * 224 * 224)
    return ((index * index // 7 + index) % 251 - 125).float().div(64).reshape(batch, 3, 224, 224)


model = ResNetForImageClassification.from_pretrained(sys.argv[1]).eval()
processor = AutoImageProcessor.from_pretrained(sys.argv[1], backend="pil")
photo = processor(Image.open(ROOT / "examples/data/chelsea.png"), return_tensors="pt").pixel_values
with torch.no_grad():
    logits = {"photo": model(photo).logits, "pattern": model(pattern(2)).logits}
save_file(logits, ROOT / "tests/data/resnet50.safetensors")
