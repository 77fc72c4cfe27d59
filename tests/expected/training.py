"""Writes tests/data/training.safetensors: PyTorch's losses, optimisers and training runs.

Needs torch and safetensors. Run it with bench/ in PYTHONPATH. The settings are repeated in
tests/train/pytorch_test.cpp.
"""

from pathlib import Path

import nets
import torch
from safetensors.torch import save_file
from torch import optim
from torch.nn import functional
from torch.optim import lr_scheduler

OUT = Path(__file__).resolve().parents[1] / "data/training.safetensors"


def run(name, net, optimizer, inputs, labels):
    """20 steps over the batches in turn, and then an evaluation."""
    tensors, losses = nets.weights_of(net, f"{name}.net."), []
    for step in range(20):
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(inputs[step % 2]), labels[step % 2])
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    others = {"losses": torch.stack(losses), "logits": net.eval()(inputs[0]).detach()}
    others |= {"inputs": inputs, "labels": labels}
    return tensors | {f"{name}.{key}": value for key, value in others.items()}


def descend(make, schedule=None, clip=None, accumulate=1):
    """Where 12 calls take six numbers, on a loss that changes with the call."""
    x = torch.linspace(-1, 1.5, 6, requires_grad=True)
    optimizer = make([x])
    scheduler = schedule and schedule(optimizer)
    for call in range(12):
        ((x * x + 2 * torch.sin(x + (call + 1))).sum() / accumulate).backward()
        if (call + 1) % accumulate == 0:
            if clip:
                torch.nn.utils.clip_grad_norm_([x], clip)
            optimizer.step()
            optimizer.zero_grad()
            if scheduler:
                scheduler.step()
    return x.detach()


def descents():
    def sgd(x):
        return optim.SGD(x, 0.05)

    def warm_cosine(optimizer):
        warm = lr_scheduler.LinearLR(optimizer, 1 / 4, 1, 3)
        cosine = lr_scheduler.CosineAnnealingLR(optimizer, 8, 0.005)
        return lr_scheduler.SequentialLR(optimizer, [warm, cosine], [4])

    return [
        descend(sgd),
        descend(lambda x: optim.SGD(x, 0.05, 0.9, weight_decay=0.1)),
        descend(lambda x: optim.SGD(x, 0.05, 0.8, nesterov=True)),
        descend(optim.Adagrad),
        descend(lambda x: optim.Adagrad(x, 0.1, eps=0.1, weight_decay=0.2)),
        descend(optim.RMSprop),
        descend(lambda x: optim.RMSprop(x, 0.02, 0.9, 0.01, weight_decay=0.1, momentum=0.5)),
        descend(optim.Adam),
        descend(lambda x: optim.Adam(x, 0.05, (0.8, 0.9), 0.01, weight_decay=0.3)),
        descend(lambda x: optim.AdamW(x, 0.05)),
        descend(lambda x: optim.AdamW(x, 0.05, (0.0, 0.9), weight_decay=0.5)),
        descend(sgd, warm_cosine),
        descend(sgd, lambda optimizer: lr_scheduler.LinearLR(optimizer, 1, 0.25, 6)),
        descend(sgd, lambda optimizer: lr_scheduler.StepLR(optimizer, 5, 0.5)),
        descend(sgd, clip=4),
        descend(lambda x: optim.Adam(x, 0.05), clip=3, accumulate=3),
    ]


def losses():
    x, target = torch.randn(3, 4, 2) * 3, torch.rand(3, 4, 2)
    x[0, 0] = torch.tensor([0.0, 90.0])
    labels = torch.tensor([[0, 3], [-100, 1], [2, 2]])
    x.requires_grad_()
    values = [
        functional.cross_entropy(x, labels),
        functional.cross_entropy(x, labels, label_smoothing=0.2, reduction="sum"),
        functional.cross_entropy(x, labels.abs() % 4, ignore_index=2, label_smoothing=0.1),
        functional.cross_entropy(x, labels, reduction="none").square().sum(),
        functional.binary_cross_entropy_with_logits(x, target),
        functional.mse_loss(x, target),
        functional.l1_loss(x, target, reduction="sum"),
        functional.huber_loss(x, target, delta=1.5),
    ]
    gradients = torch.stack([torch.autograd.grad(value, x)[0] for value in values])
    tensors = {"x": x, "target": target, "labels": labels}
    tensors |= {"values": torch.stack(values), "gradients": gradients}
    return {f"losses.{key}": value.detach() for key, value in tensors.items()}


def main():
    torch.manual_seed(0)
    tensors = {"descents": torch.stack(descents())} | losses()
    net = nets.ResNet((16, 20), 5)
    optimizer = optim.SGD(net.parameters(), 0.02, 0.9, weight_decay=1e-3)
    tensors |= run("cnn", net, optimizer, torch.randn(2, 4, 3, 28, 28), torch.randint(5, (2, 4)))
    net = nets.Transformer(23, 9, 16, 2)
    optimizer = optim.AdamW(net.parameters(), 3e-3)
    ids, labels = torch.randint(23, (2, 3, 9)), torch.randint(23, (2, 27))
    save_file(tensors | run("transformer", net, optimizer, ids, labels), OUT)


if __name__ == "__main__":
    main()
