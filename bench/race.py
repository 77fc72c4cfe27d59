"""One row of the table: the contestants are checked, and then take turns."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
from contest import THREADS, Worker, alternate, ratios, write_inputs

PEERS = {
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
    "llama.cpp": "llama.cpp",
}
# The most that an output may differ from the exact one: the norm of the difference, over its own.
TOLERANCE = {"f32": 1e-3, "bf16": 0.1, "int8": 0.6, "int4": 0.6}


@dataclass
class Race:
    name: str
    ours: tuple[str, Path]  # A kind of worker, and its model.
    peers: dict[str, Path]
    inputs: Sequence[np.ndarray]
    limit: tuple[str, int] | None  # A kind of probe, and the work of one input.
    precision: str = "f32"
    group: str = "model"
    first: int = 0  # The inputs from this one on are timed.
    threads: int = THREADS
    # If all the contestants run one quantised file, our entry with the f32 file that it came from.
    original: tuple[str, Path] | None = None


@dataclass
class Row:
    name: str
    precision: str
    group: str
    milliseconds: float = 0
    share: float | None = None  # Of the limit.
    limit: str | None = None
    speed: dict[str, list[float]] = field(default_factory=dict)  # Ours over each peer's.
    error: dict[str, float] = field(default_factory=dict)
    peak_mb: dict[str, float] = field(default_factory=dict)
    first_ms: dict[str, float] = field(default_factory=dict)

    def fastest(self) -> str:
        return min(self.speed, key=lambda peer: self.speed[peer][0])


def peer_of(kind: str) -> str:
    return PEERS[kind.replace("-train", "")]


def run(race: Race, left_out: Sequence[str] = ()) -> Row:
    precision = "int8" if race.original else race.precision.removeprefix("static-")
    row = Row(race.name, precision, race.group)
    inputs = write_inputs(race.inputs)
    entrants = {"onednnl": race.ours}
    if "int" in race.precision:
        # Like the peers, we start from a file that was quantized beforehand.
        kind, model = race.ours
        with Worker(f"save-{kind}", model, inputs, race.precision):
            entrants["onednnl"] = f"saved-{kind}", model
    entrants |= {peer_of(kind): (kind, model) for kind, model in race.peers.items()}
    entrants = {name: entrant for name, entrant in entrants.items() if name not in left_out}

    def start(name: str) -> Worker:
        return Worker(*entrants[name], inputs, race.precision, race.threads)

    with ExitStack() as stack:
        workers = {name: stack.enter_context(start(name)) for name in entrants}
        row.peak_mb = {name: worker.peak_mb() for name, worker in workers.items()}
        row.first_ms = {name: worker.first_ms for name, worker in workers.items()}
        checked = min(len(race.inputs), 8)
        outputs = {name: worker.results(checked) for name, worker in workers.items()}
        exact = outputs["onednnl"]
        if row.precision != "f32":
            with Worker(*(race.original or race.ours), inputs) as worker:
                exact = worker.results(checked)
        for name, output in outputs.items():
            row.error[name] = float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
            # llama.cpp keeps its keys and values in f16.
            if not row.error[name] < max(TOLERANCE[row.precision], 0.01 * (name == "llama.cpp")):
                sys.exit(f"bench: {race.name}: the output of {name} is off by {row.error[name]}")

        if race.limit:
            workers["limit"] = stack.enter_context(Worker(*race.limit, inputs, "f32", race.threads))
        turns = alternate(list(workers.values()), begin=race.first, end=len(race.inputs))
    times = dict(zip(workers, turns, strict=True))
    ours = times.pop("onednnl")
    row.milliseconds = median(ours) / (len(race.inputs) - race.first)
    if race.limit:
        row.limit, row.share = race.limit[0], ratios(times.pop("limit"), ours)[0]
    row.speed = {name: ratios(theirs, ours) for name, theirs in times.items()}

    if "ONNX Runtime" in entrants and precision == "f32" and race.group in ("model", "small"):
        firsts: dict[str, list[float]] = {"onednnl": [], "ONNX Runtime": []}
        for name in [*firsts] * 5:
            with start(name) as worker:
                firsts[name].append(worker.first_ms)
        row.first_ms |= {name: median(each) for name, each in firsts.items()}
    return row
