"""Writes tests/data/lora: a small model with its outputs, and an adapter as PEFT saves it.

Needs torch, peft and safetensors. Run it with no arguments. tests/train/lora_test.cpp has the same
model.
"""

from pathlib import Path

import peft
import torch
from safetensors.torch import save_file
from torch import nn

OUT = Path(__file__).resolve().parents[1] / "data/lora"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = nn.Linear(6, 5), nn.Linear(6, 5), nn.Linear(5, 6)

    def forward(self, x):
        return x + self.v_proj(self.q_proj(x).tanh() * self.k_proj(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Block(), Block())

    def forward(self, x):
        return self.layers(x)


def main():
    torch.manual_seed(0)
    net, x = Net(), torch.randn(4, 6)
    tensors = {f"net.{key}": value.clone() for key, value in net.state_dict().items()}
    config = peft.LoraConfig(
        r=2, lora_alpha=5, target_modules=["q_proj", "v_proj"], init_lora_weights=False
    )
    adapted = peft.get_peft_model(net, config)
    adapted.save_pretrained(OUT)
    (OUT / "README.md").unlink()
    y = adapted(x)
    y.square().sum().backward()
    slope = net.layers[0].q_proj.lora_A["default"].weight.grad
    save_file(tensors | {"x": x, "y": y.detach(), "slope": slope}, OUT / "base.safetensors")


if __name__ == "__main__":
    main()
