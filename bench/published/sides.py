"""Runs a file's calls in the two workers."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from contest import Worker, WorkerFailed, alternate
from safetensors.numpy import save_file

from published.case import Tensors

OURS, THEIRS = "imported-named", "ort-named"
THREADS = 2
ROUNDS_MS = 3000  # How long a file's rounds should take together.


class Refusal(Exception):
    """What a worker said as it failed."""


@dataclass(frozen=True)
class Times:
    """One side's milliseconds for all of a file's calls."""

    opening: float  # From opening the file to the first call's result.
    first_pass: float  # And on to the last call's.
    steady: float


@contextmanager
def started(kind: str, model: Path, calls: list[Tensors], programs: Path) -> Iterator[Worker]:
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w+") as log:
        inputs = Path(name, "inputs.safetensors")
        keyed = {f"{i}/{key}": x for i, call in enumerate(calls) for key, x in call.items()}
        save_file({key: np.asarray(x, order="C") for key, x in keyed.items()}, inputs)
        output = Path(name, "output")
        try:
            with Worker(kind, model, inputs, "f32", THREADS, None, log, programs, output) as worker:
                yield worker
        except WorkerFailed as failure:
            log.seek(0)
            raise Refusal(log.read().strip().removeprefix(f"{programs}/") or str(failure)) from None
        log.seek(0)
        print(log.read(), end="")


def our_outputs(model: Path, calls: list[Tensors], programs: Path) -> list[Tensors]:
    """One loaded model makes all the calls, so a plan that is wrongly used again shows."""
    with started(OURS, model, calls, programs) as worker:
        worker.time(0, len(calls), 0)
        return [dict(np.load(f"{worker.output}.{i}.npz")) for i in range(len(calls))]


def race(model: Path, calls: list[Tensors], programs: Path) -> tuple[Times, Times]:
    """Ours and ONNX Runtime's."""
    with started(THEIRS, model, calls, programs) as theirs:
        their_first = theirs.first_ms + theirs.time(1, len(calls))
        with started(OURS, model, calls, programs) as ours:
            our_first = ours.first_ms + ours.time(1, len(calls))
            rounds = int(np.clip(ROUNDS_MS / max(our_first + their_first, 200), 3, 15))
            our_times, their_times = alternate([ours, theirs], rounds, 0, len(calls))
    return (
        Times(ours.first_ms, our_first, median(our_times)),
        Times(theirs.first_ms, their_first, median(their_times)),
    )
