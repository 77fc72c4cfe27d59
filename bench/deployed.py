"""Networks of kinds that people deploy, and that torchvision and transformers lack."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def normed(inputs: int, outputs: int, window: int, stride: int, then: nn.Module) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), then)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        return x + super().forward(x)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return normed(inputs, outputs, 3, 1, nn.ReLU())

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.grow = nn.ModuleList(
            [nn.ConvTranspose2d(64, 32, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([block(64, 32), block(48, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def gated(inputs: int, outputs: int, window: int = 1, stride: int = 1) -> nn.Module:
    return normed(inputs, outputs, window, stride, nn.SiLU())


class SplitStage(nn.Module):
    """Half of the channels go through the blocks, and every stage of them is joined."""

    def __init__(self, inputs: int, outputs: int, depth: int, adds: bool) -> None:
        super().__init__()
        half, block = outputs // 2, Residual if adds else nn.Sequential
        self.enter, self.leave = gated(inputs, outputs), gated((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            block(gated(half, half, 3), gated(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A detector of one stage, of the size of YOLOv8n."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = gated(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(gated(width // 2, width, 3, 2), SplitStage(width, width, depth, True))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = gated(256, 128), gated(512, 256)
        self.up = nn.ModuleList(SplitStage(3 * width, width, 1, False) for width in (128, 64))
        self.shrink = nn.ModuleList(gated(width, width, 3, 2) for width in (64, 128))
        self.down = nn.ModuleList(SplitStage(3 * n // 2, n, 1, False) for n in (128, 256))
        self.heads = nn.ModuleList(
            nn.Sequential(gated(width, n, 3), gated(n, n, 3), nn.Conv2d(n, n, 1))
            for width in (64, 128, 256)
            for n in (64, 80)
        )

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.narrow(levels.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = [self.widen(torch.cat(pools, 1))]
        for up in self.up:
            grown = functional.interpolate(coarse[-1], scale_factor=2)
            coarse.append(up(torch.cat([grown, levels.pop()], 1)))
        fine = [coarse.pop()]
        for shrink, down in zip(self.shrink, self.down, strict=True):
            fine.append(down(torch.cat([shrink(fine[-1]), coarse.pop()], 1)))
        boxes, scores = (
            torch.cat([self.heads[2 * i + part](y).flatten(2) for i, y in enumerate(fine)], 2)
            for part in (0, 1)
        )
        sides = (boxes.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([sides, scores.sigmoid()], 1)


def enlarger(width: int = 64, depth: int = 8) -> nn.Module:
    """Doubles a picture's sides, as EDSR does."""

    def convolution(inputs: int = width, outputs: int = width) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    blocks = (Residual(convolution(), nn.ReLU(), convolution()) for _ in range(depth))
    return nn.Sequential(
        convolution(3),
        Residual(*blocks, convolution()),
        convolution(width, 4 * width),
        nn.PixelShuffle(2),
        convolution(width, 3),
    )


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, n), nn.SiLU(), nn.Conv2d(n, outputs, 3, padding=1))
            for n in (inputs, outputs)
        )
        self.time = nn.Linear(256, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.norm = nn.GroupNorm(32, outputs) if attends else None
        self.project, self.out = nn.Linear(outputs, 3 * outputs), nn.Linear(outputs, outputs)

    def forward(self, x: Tensor, time: Tensor) -> Any:  # noqa: ANN401
        x = self.shortcut(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])
        if self.norm is None:
            return x
        rows = self.project(self.norm(x).flatten(2).transpose(1, 2))
        q, k, v = (part.unflatten(2, (-1, 64)).transpose(1, 2) for part in rows.chunk(3, 2))
        heads = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.out(heads).transpose(1, 2).reshape(x.shape)


class Denoiser(nn.Module):
    """One step of a diffusion model's U-Net."""

    def __init__(self, widths: Sequence[int] = (64, 128, 256)) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(4, 256), nn.SiLU())
        self.stem = nn.Conv2d(4, widths[0], 3, padding=1)
        before = (widths[0], *widths[:-1])
        self.down = nn.ModuleList(map(TimedBlock, before, widths, (False, False, True)))
        self.shrink = nn.ModuleList(nn.Conv2d(n, n, 3, 2, 1) for n in widths[:-1])
        self.middle = TimedBlock(widths[-1], widths[-1], True)
        self.up = nn.ModuleList(
            TimedBlock(widths[i] + widths[i + 1], widths[i], False) for i in (1, 0)
        )
        self.head = nn.Sequential(
            nn.GroupNorm(32, widths[0]), nn.SiLU(), nn.Conv2d(widths[0], 4, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        time = self.time(x[:, :, 0, 0])
        skips = [self.down[0](self.stem(x), time)]
        for shrink, down in zip(self.shrink, self.down[1:], strict=True):
            skips.append(down(shrink(skips[-1]), time))
        x = self.middle(skips.pop(), time)
        for up in self.up:
            x = up(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return self.head(x)


def generator() -> nn.Module:
    """DCGAN's, for pictures of 128 by 128."""
    layers: list[nn.Module] = [nn.ConvTranspose2d(100, 512, 4)]
    for width in (512, 256, 128, 64, 32):
        grow = nn.ConvTranspose2d(width, width // 2 if width > 32 else 3, 4, 2, 1)
        layers += [nn.BatchNorm2d(width), nn.ReLU(), grow]
    return nn.Sequential(*layers, nn.Tanh())


def temporal(width: int = 128) -> nn.Module:
    """A temporal convolutional network, whose dilations double."""
    blocks = (
        Residual(
            nn.Conv1d(width, width, 3, dilation=2**i, padding=2**i),
            nn.ReLU(),
            nn.Conv1d(width, width, 1),
        )
        for i in range(10)
    )
    return nn.Sequential(nn.Conv1d(40, width, 1), *blocks)


class LineReader(nn.Module):
    """Reads a line of text, as CRNN does: convolutions, and then two GRUs in both directions."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, across in ((3, 32, 2), (32, 64, 2), (64, 128, 1), (128, 128, 1)):
            layers += [normed(inputs, outputs, 3, 1, nn.ReLU()), nn.MaxPool2d((2, across))]
        self.features = nn.Sequential(*layers)
        self.recurrent = nn.GRU(256, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 96)

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        return self.head(self.recurrent(self.features(x).flatten(1, 2).transpose(1, 2))[0])
