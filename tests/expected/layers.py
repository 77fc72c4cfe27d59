"""Writes tests/data/layers.safetensors: PyTorch's layers, each with an input and its output.

Needs torch and safetensors. Run it with no arguments. The settings are repeated in
tests/ops/layers_test.cpp, because a checkpoint holds none.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from ops import augru_cell

OUT = Path(__file__).resolve().parents[1] / "data/layers.safetensors"


def augru_stack(layer, x, attention, h):
    """The weights of a bidirectional, batch-first GRU, run as an AUGRU."""
    last = []
    for depth in range(layer.num_layers):
        halves = []
        for suffix in ("", "_reverse"):
            names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            weights = [getattr(layer, f"{name}_l{depth}{suffix}") for name in names]
            state, states = h[len(last)], {}
            for step in sorted(range(x.shape[1]), reverse=bool(suffix)):
                state = states[step] = augru_cell(x[:, step], state, attention[:, step], *weights)
            halves.append(torch.stack([states[step] for step in sorted(states)], 1))
            last.append(state)
        x = torch.cat(halves, 2)
    return x, torch.stack(last)


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    tensors = {}

    def keep(name, layer, **others):
        for key, value in {**layer.state_dict(prefix="layer."), **others}.items():
            tensors[f"{name}.{key}"] = value.contiguous()

    plain = {
        "linear": (nn.Linear(5, 3), (2, 4, 5)),
        "linear_without_bias": (nn.Linear(5, 3, bias=False), (5,)),
        "conv1d": (nn.Conv1d(4, 6, 3, stride=2, padding=1, groups=2), (2, 4, 9)),
        "conv2d": (nn.Conv2d(3, 4, (3, 2), padding=(2, 0), dilation=(2, 1)), (1, 3, 5, 4)),
        "conv3d": (nn.Conv3d(2, 3, 2, bias=False), (1, 2, 3, 3, 4)),
        "conv_transpose1d": (nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 5)),
        "conv_transpose2d": (nn.ConvTranspose2d(3, 2, 2, stride=(2, 1)), (1, 3, 3, 4)),
        "conv_transpose3d": (nn.ConvTranspose3d(2, 2, 2, dilation=2), (1, 2, 2, 2, 3)),
        "batch_norm1d": (nn.BatchNorm1d(4, affine=False), (3, 4)),
        "batch_norm2d": (nn.BatchNorm2d(3, eps=0.1), (2, 3, 2, 2)),
        "batch_norm3d": (nn.BatchNorm3d(2), (1, 2, 2, 2, 2)),
        "layer_norm": (nn.LayerNorm(6), (3, 6)),
        "rms_norm": (nn.RMSNorm(6, eps=1e-5), (3, 6)),
        "group_norm": (nn.GroupNorm(2, 6), (2, 6, 3)),
    }
    for name, (layer, shape) in plain.items():
        for value in layer.state_dict().values():
            if "norm" in name and value.is_floating_point():
                value.uniform_(0.5, 1.5)
        x = torch.randn(shape)
        keep(name, layer, x=x, y=layer.eval()(x))

    layer, ids = nn.Embedding(7, 3), torch.tensor([[6, 0], [2, 2]])
    keep("embedding", layer, x=ids, y=layer(ids))

    x = torch.randn(4, 2, 5)
    layer = nn.LSTM(5, 3, num_layers=2, bidirectional=True)
    h, c = torch.randn(4, 2, 3), torch.randn(4, 2, 3)
    y, (last_h, last_c) = layer(x, (h, c))
    keep("lstm", layer, x=x.clone(), h=h, c=c, y=y, last_h=last_h, last_c=last_c)
    layer = nn.GRU(5, 3, num_layers=3, bias=False, batch_first=True)
    y, last_h = layer(x)
    keep("gru", layer, x=x.clone(), y=y, last_h=last_h)
    layer = nn.GRU(5, 3, num_layers=2, bidirectional=True)
    h = torch.randn(4, 2, 3)
    y, last_h = layer(x, h)
    keep("bidirectional_gru", layer, x=x.clone(), h=h, y=y, last_h=last_h)
    h, attention = torch.randn(4, 4, 3), torch.rand(4, 2)
    y, last_h = augru_stack(layer := nn.GRU(5, 3, 2, bidirectional=True), x, attention, h)
    keep("augru", layer, x=x, attention=attention, h=h, y=y, last_h=last_h)
    save_file(tensors, OUT)


if __name__ == "__main__":
    main()
