"""Files that PyTorch's two exporters write."""

import contextlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from fetch_model import fetch
from torch import Tensor, nn

from published.case import Calls, Case, Source, Tensors

Axes = dict[int, str]
Build = Callable[[], nn.Module]


class Outputs(nn.Module):
    """A model of transformers, which takes its inputs in order and gives the chosen outputs."""

    def __init__(self, model: nn.Module, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def export(
    model: nn.Module,
    example: Tensors,
    path: Path,
    inputs: dict[str, Axes],
    outputs: dict[str, Axes],
    dynamo: bool = False,
    opset: int = 17,
) -> None:
    """`inputs` and `outputs` are in the model's order, each with its open axes."""
    options: dict[str, Any] = {"dynamic_axes": inputs | outputs, "opset_version": opset}
    if dynamo:
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in inputs.values())
        options = {"dynamic_shapes": (shapes,) if isinstance(model, Outputs) else shapes}
    with contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        torch.onnx.export(
            model.eval(),
            tuple(torch.from_numpy(example[name]) for name in inputs),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamo=dynamo,
            **options,
        )


def exported(
    name: str,
    kind: str,
    origin: str,
    build: Build,
    calls: Calls,
    inputs: dict[str, Axes],
    outputs: dict[str, Axes],
    dynamo: bool = False,
    opset: int = 17,
) -> Case:
    """It is traced on its last call, in which no open axis should be 1."""

    def write(path: Path) -> None:
        torch.manual_seed(0)
        export(build(), list(calls(path))[-1], path, inputs, outputs, dynamo, opset)

    return Case(name, kind, Source(f"{origin}, {'dynamo' if dynamo else 'traced'}", write), calls)


def pretrained(
    name: str,
    kind: str,
    repository: str,
    head: str,
    calls: Calls,
    inputs: dict[str, Axes],
    outputs: dict[str, Axes],
    dynamo: bool = False,
) -> Case:
    """`head` names the class of transformers that loads it."""

    def build() -> nn.Module:
        model = getattr(transformers, head).from_pretrained(fetch(repository))
        return Outputs(model, list(inputs), list(outputs))

    return exported(name, kind, repository, build, calls, inputs, outputs, dynamo)
