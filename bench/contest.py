"""Contestants as processes that take turns.

A worker is started with KIND MODEL INPUTS OUTPUT THREADS PRECISION. INPUTS is a safetensors file
with the keys 0, 1, ... It runs input 0, and prints the milliseconds from opening the model to that
result. For each line "BEGIN END PASSES" that it then reads, it runs those inputs so many times, and
prints the median milliseconds of a pass. With 0 passes it writes their results to OUTPUT, as f32.

The kinds that end in "-named" take any ONNX file. Their keys are INDEX/NAME, and ours writes all
the outputs of a call to OUTPUT.INDEX.npz.
"""

import atexit
import importlib.util
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / ".env/bench"
PROGRAMS = ROOT / "build/gcc/bench"
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
# It turns the telemetry of OpenVINO's tools off.
os.environ["CI"] = "true"


def write_inputs(arrays: Sequence[np.ndarray], suffix: str = "") -> Path:
    WORK.mkdir(parents=True, exist_ok=True)
    path = WORK / f"inputs.safetensors{suffix}"
    path.unlink(missing_ok=True)  # A running worker may still read the old one.
    save_file({str(i): array for i, array in enumerate(arrays)}, path)
    return path


def program_for(kind: str, programs: Path) -> list[Path]:
    if kind.startswith(("torch", "openvino", "llama.cpp", "whisper.cpp", "ctranslate2")):
        return [Path(sys.executable), ROOT / "bench/peer.py"]
    names = dict.fromkeys(["fma", "read", "copy"], "probe")
    names |= {"ort": "ort_worker", "imported": "imported_worker"}
    return [programs / names.get(kind.split("-")[0], "worker")]


def environment() -> dict[str, str]:
    package = importlib.util.find_spec("onnxruntime")
    assert package and package.origin
    return os.environ | {
        "ORT_LIBRARY": str(next(Path(package.origin).parent.glob("capi/libonnxruntime.so*"))),
        "TORCHINDUCTOR_CACHE_DIR": str(WORK / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


class WorkerFailed(SystemExit):
    """Unless it is caught, it ends the program with its text."""


class Worker:
    """Between its turns it is stopped, for its idle threads would spin and slow the others."""

    def __init__(
        self,
        kind: str,
        model: Path | int,
        inputs: Path,
        precision: str = "f32",
        threads: int = THREADS,
        settings: dict[str, str] | None = None,  # For its environment.
        log: IO[str] | None = None,  # For its standard error.
        programs: Path = PROGRAMS,
        output: Path = WORK / "output",
    ) -> None:
        arguments = [*program_for(kind, programs), kind, model, inputs, output, threads, precision]
        self.kind, self.output = kind, output
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=environment() | (settings or {}),
        )
        atexit.register(self.process.kill)
        self.first_ms = self._answer()

    def _answer(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            status = self.process.wait()
            raise WorkerFailed(f"bench: the contestant {self.kind} has ended with status {status}")
        self.process.send_signal(signal.SIGSTOP)
        return float(line)

    def time(self, begin: int = 0, end: int = 1, passes: int = 1) -> float:
        print(begin, end, passes, file=self.process.stdin, flush=True)
        self.process.send_signal(signal.SIGCONT)
        return self._answer()

    def results(self, count: int = 1) -> np.ndarray:
        """A row for each of the first inputs."""
        self.time(0, count, 0)
        return np.fromfile(self.output, np.float32).reshape(count, -1)

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


def alternate(
    workers: Sequence[Worker], rounds: int = 15, begin: int = 0, end: int = 1
) -> list[list[float]]:
    """The times of each worker in each round. A turn has passes for a tenth of a second."""
    for worker in workers:
        worker.time(begin, end)
    passes = [int(100 / max(worker.time(begin, end), 0.1)) | 1 for worker in workers]
    times = [
        [worker.time(begin, end, count) for worker, count in zip(workers, passes, strict=True)]
        for _ in range(rounds)
    ]
    return [list(column) for column in zip(*times, strict=True)]


def ratios(over: Sequence[float], under: Sequence[float]) -> list[float]:
    """The median of the rounds' ratios, and their quartiles."""
    low, middle, high = statistics.quantiles(a / b for a, b in zip(over, under, strict=True))
    return [middle, low, high]


def spread(figures: Sequence[float]) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*figures)


def table(*lines: list[str]) -> str:
    head, *body = lines
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text()
    cpu = info.partition("model name")[2].partition("\n")[0].strip(": \t")
    vectors = " with AVX-512" if "avx512f" in info else " with AVX2" if "avx2" in info else ""
    return cpu + vectors
