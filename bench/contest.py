"""Contestants as processes that take turns.

A worker is started with KIND MODEL INPUTS OUTPUT THREADS PRECISION. INPUTS is a safetensors file
with the keys 0, 1, ... It runs input 0, saves the result as OUTPUT, and prints the milliseconds
from opening the model to that result. For each line "BEGIN END PASSES" that it then reads, it runs
those inputs so many times, and prints the median milliseconds of a pass. With 0 passes it saves
their results as OUTPUT instead.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / ".env/bench"
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))


def write_inputs(arrays: Sequence[np.ndarray], suffix: str = "") -> Path:
    WORK.mkdir(parents=True, exist_ok=True)
    path = WORK / f"inputs.safetensors{suffix}"
    path.unlink(missing_ok=True)  # A running worker has the old one mapped.
    save_file({str(i): array for i, array in enumerate(arrays)}, path)
    return path


class Worker:
    def __init__(self, kind: str, model: Path | int, inputs: Path, precision: str = "f32") -> None:
        """`kind` is "ort" for ONNX Runtime, and else one of ours. For "read", `model` is a size."""
        program = [ROOT / "build/gcc/bench/worker"]
        if kind == "ort":
            program = [Path(sys.executable), ROOT / "bench/ort_worker.py"]
        output = WORK / "output.npy"
        arguments = [*program, kind, model, inputs, output, THREADS, precision]
        self.process = subprocess.Popen(
            list(map(str, arguments)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.first_ms = self._answer()
        self.output: np.ndarray = np.load(output)

    def _answer(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            sys.exit("bench: a contestant has failed")
        time.sleep(0.1)  # Its threads spin for a while, which must not slow the next one.
        return float(line)

    def time(self, begin: int = 0, end: int = 1, passes: int = 1) -> float:
        print(begin, end, passes, file=self.process.stdin, flush=True)
        return self._answer()

    def results(self, count: int) -> np.ndarray:
        """Those of the first inputs, joined. It ends the process."""
        self.time(0, count, 0)
        self.finish()
        return np.asarray(np.load(WORK / "output.npy"))

    def finish(self) -> float:
        """Ends the process, and returns its peak resident memory in MB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.communicate()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def check_agreement(ours: Worker, theirs: Worker) -> None:
    difference = np.abs(ours.output - theirs.output).max()
    if not difference < 1e-3:
        sys.exit(f"bench: the outputs differ by {difference}")


def alternate(
    workers: Sequence[Worker], rounds: int, passes: int, begin: int = 0, end: int = 1
) -> list[list[float]]:
    """The times of each worker in each round, after a round that is not counted."""
    times = [[worker.time(begin, end, passes) for worker in workers] for _ in range(rounds + 1)]
    return [list(column) for column in zip(*times[1:], strict=True)]


def ratio(over: Sequence[float], under: Sequence[float]) -> str:
    """The median of the rounds' ratios, with the least and the greatest."""
    ratios = [a / b for a, b in zip(over, under, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
