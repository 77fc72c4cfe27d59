"""A file with its calls, and the folder that keeps them."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

Tensors = dict[str, np.ndarray]
Calls = Callable[[Path], Iterable[Tensors]]


@dataclass(frozen=True)
class Source:
    text: str
    write: Callable[[Path], object]  # Writes the model to this path.


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    source: Source
    calls: Calls  # From the model's path.
    # For a file whose activations are rounded: the same model, where they are not.
    unrounded: "Case | None" = None
    # How far we may be from ONNX Runtime, in units of its own distance from that model.
    slack: float = 1
    # For a file whose result is random or chaotic: what is checked in its place.
    steadied: "Case | None" = None


def prepared(case: Case, folder: Path) -> Path:
    """FOLDER/NAME/model.onnx, which is made once, with the calls 0.npz, 1.npz, ... beside it."""
    done, partial = folder / case.name, folder / f".{case.name}.partial"
    if not done.exists():
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        case.source.write(partial / "model.onnx")
        for index, call in enumerate(case.calls(partial / "model.onnx")):
            np.savez(partial / f"{index}.npz", allow_pickle=False, **call)
        partial.rename(done)
    return done / "model.onnx"


def beside(model: Path, case: Case) -> Path:
    """Another case's file, from the folder that keeps this one."""
    return prepared(case, model.parents[1])


def calls_of(model: Path) -> list[Tensors]:
    files = sorted(model.parent.glob("*.npz"), key=lambda file: int(file.stem))
    return [dict(np.load(file)) for file in files]


class Reference:
    """A file in ONNX Runtime."""

    def __init__(self, model: Path, optimised: bool = True, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs: list[str] = [port.name for port in self.session.get_inputs()]

    def __call__(self, call: Tensors) -> Tensors:
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, call), strict=True))
