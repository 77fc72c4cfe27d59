"""The benchmark's networks in PyTorch: published ones, and the twins of those in nets.hpp."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, window: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs)))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = conv_norm(inputs, outputs, 3, 1 if inputs == outputs else 2)
        self.second = conv_norm(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if inputs == outputs else conv_norm(inputs, outputs, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x).relu_())
        y += self.shortcut(x)
        return y.relu_()


class ResNet(nn.Module):
    """ResNet-18 by default."""

    def __init__(
        self, widths: Sequence[int] = (64, 64, 128, 128, 256, 256, 512, 512), classes: int = 1000
    ) -> None:
        super().__init__()
        self.stem = conv_norm(3, widths[0], 7, 2)
        self.blocks = nn.Sequential(*map(ResidualBlock, [widths[0], *widths], widths))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(functional.max_pool2d(self.stem(x).relu_(), 3, 2, 1))
        logits: Tensor = self.head(x.mean((2, 3)))
        return logits


class AttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 4)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        # By hand, for the module's own forward transposes and copies more.
        weight, bias = self.attention.in_proj_weight, self.attention.in_proj_bias
        joined = functional.linear(self.attention_norm(x), weight, bias)
        q, k, v = joined.unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4).unbind()
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention.out_proj(heads.transpose(1, 2).flatten(2))
        x = x + self.down(functional.gelu(self.up(self.norm(x))))
        return x


class Transformer(nn.Module):
    def __init__(
        self, vocabulary: int = 1024, length: int = 128, width: int = 256, depth: int = 4
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(AttentionBlock(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, ids: Tensor) -> Tensor:
        x = self.blocks(self.tokens(ids) + self.positions.weight)
        logits: Tensor = self.head(self.norm(x))
        return logits.flatten(0, 1)


def regrouped(net: Any) -> nn.Module:  # noqa: ANN401
    """The layers of torchvision's MobileNetV3 under the names that nets.hpp gives them."""

    def pair(layers: nn.Sequential) -> nn.Module:
        return nn.ModuleDict({"conv": layers[0], "norm": layers[1]})

    def block(layers: nn.Sequential) -> nn.Module:
        convs = [pair(layer) for layer in layers if isinstance(layer, nn.Sequential)]
        parts = dict(zip(("project", "depthwise", "expand"), convs[::-1], strict=False))
        return nn.ModuleDict(parts | ({"gate": layers[-2]} if hasattr(layers[-2], "fc1") else {}))

    stem, *blocks, last = net.features
    parts = {"stem": pair(stem), "last": pair(last)}
    parts |= {"blocks": nn.ModuleList(block(each.block) for each in blocks)}
    return nn.ModuleDict(parts | {"hidden": net.classifier[0], "head": net.classifier[3]})


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(64, width) for width in (64, 64, 8))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.third(self.second(self.first(x).relu()).relu())
        return y


class Chain(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return ((x * 1.5 + 0.25).relu() * x - 1).clamp(-2, 2)


class Double(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + x


class Classifier(nn.Module):
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForImageClassification

        super().__init__()
        self.model = AutoModelForImageClassification.from_pretrained(folder)

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        return self.model(x).logits


class Encoder(nn.Module):
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained(folder)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=x, attention_mask=mask).last_hidden_state
        return functional.normalize((states * mask[..., None]).sum(1))


class NextToken(nn.Module):
    """The scores of the token after a prompt. It keeps no cache."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def forward(self, x: Tensor, mask: Tensor) -> Any:  # noqa: ANN401
        return self.model(
            input_ids=x, attention_mask=mask, use_cache=False, logits_to_keep=1
        ).logits


def spelled_out(net: nn.Module) -> nn.Module:
    """With attention as plain products, which is the form that importers recognise."""
    if isinstance(net, Classifier | Encoder | NextToken):
        net.model.set_attn_implementation("eager")
    return net


def seeded(make: Callable[[], nn.Module], noise: Tensor | None = None) -> nn.Module:
    """With random weights. Batch norms are fitted to noise, or the output would be all but zero."""
    torch.manual_seed(0)
    net = make()
    norms = [
        module for module in net.modules() if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d)
    ]
    if norms:
        momentum = norms[0].momentum
        for norm in norms:
            norm.momentum = 1
        with torch.no_grad():
            net(torch.randn(4, 3, 224, 224) if noise is None else noise)
        for norm in norms:
            norm.momentum = momentum
    return net


def weights_of(net: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """Copies, which safetensors can save although some are tied."""
    return {key: value.clone() for key, value in net.state_dict(prefix=prefix).items()}
