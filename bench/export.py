"""Exports the benchmark's models to ONNX, once."""

from pathlib import Path
from typing import Any

import torch
import transformers
from contest import WORK


def export(
    module: torch.nn.Module, example: dict[str, torch.Tensor], open_axes: int, path: Path
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    axes = {name: {axis: f"axis{axis}" for axis in range(open_axes)} for name in example}
    torch.onnx.export(
        module.eval(),
        tuple(example.values()),
        partial,
        input_names=list(example),
        dynamic_axes=axes,
        dynamo=False,
    )
    partial.rename(path)


class Classifier(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(folder)

    def forward(self, x: torch.Tensor) -> Any:  # noqa: ANN401
        return self.model(x).logits


class Encoder(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.model(input_ids=x, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


def classifier(folder: Path) -> Path:
    path = WORK / f"{folder.name}.onnx"
    if not path.exists():
        export(Classifier(folder), {"x": torch.zeros(1, 3, 224, 224)}, 1, path)
    return path


def encoder(folder: Path) -> Path:
    path = WORK / f"{folder.name}.onnx"
    if not path.exists():
        ids = torch.ones(2, 8, dtype=torch.int64)
        export(Encoder(folder), {"x": ids, "mask": ids.tril(6)}, 2, path)
    return path
