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
    """One side's milliseconds."""

    opening: float  # From opening the file to the first call's result.
    unseen: float  # For each later call, the first time that it is made.
    steady: float  # For each call, once all have been made.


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
    count = len(calls)
    with (
        started(OURS, model, calls, programs) as ours,
        started(THEIRS, model, calls, programs) as theirs,
    ):
        # Short calls run together, for waking a worker takes longer than one of them.
        step = count if count > 30 else 1
        turns = [(i, min(i + step, count)) for i in range(1, count, step)]
        firsts = np.sum([[side.time(*turn) for side in (ours, theirs)] for turn in turns], 0)
        rounds = int(np.clip(ROUNDS_MS / max(firsts.sum(), 200), 3, 15))
        laters = alternate([ours, theirs], rounds, 0, count)
    our_times, their_times = (
        Times(side.first_ms, first / (count - 1), median(later) / count)
        for side, first, later in zip((ours, theirs), firsts, laters, strict=True)
    )
    return our_times, their_times
