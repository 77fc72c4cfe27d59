"""The default's choice of kernels, beside the measured choice, Route::graph and two peers."""

import functools
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from statistics import geometric_mean, median

import export
import nets
import numpy as np
import others
import report
import rows
from contest import WORK, Worker, alternate, ratios, table, write_inputs
from fetch_model import fetch
from race import TOLERANCE, Race

WAYS = ("default", "measured", "graph")
NARROW = {"ONEDNNL_KERNELS": "baseline", "ONEDNN_MAX_CPU_ISA": "SSE41"}
# Where a process's memory happens to lie can change its speed by a tenth, so ours start afresh.
STARTS = 3


@dataclass
class Line:
    name: str
    milliseconds: float
    over: dict[str, float]  # The default's speed over that of each other way.
    graph_over_peers: float | None
    onednn: dict[str, str]  # Its share of the time, for each way.


def races() -> Iterator[Race]:
    """The table's networks at f32, ResNet-50 at int8, and every other one of the second table."""
    yield from (race for race in rows.resnet50() if race.precision != "bf16")
    yield from itertools.islice(rows.minilm(), 2)
    yield from (next(case()) for case in (rows.resnet18, rows.mobilenet, rows.bert, rows.vit))
    folder = fetch(rows.SMOLLM)
    prompt, steps = (rows.prompt_and_steps(folder, *sizes) for sizes in ((256, 0), (64, 8)))
    onnx = export.onnx(folder.name, functools.partial(nets.NextToken, folder), prompt[0])
    peers = {"ort": onnx, "openvino": onnx}
    yield Race("SmolLM2-135M, prefill of 256", ("llama", folder), peers, prompt, None)
    yield Race("SmolLM2-135M, decode", ("llama", folder), {}, steps, None, first=1)
    yield from itertools.islice(others.networks(), 0, None, 2)


def compare(race: Race, cap: dict[str, str], rounds: int) -> Line:
    inputs, (kind, model) = write_inputs(race.inputs), race.ours
    if race.precision != "f32":
        with Worker(f"save-{kind}", model, inputs, race.precision):
            kind = f"saved-{kind}"
    peers = [] if cap else [peer for peer in ("ort", "openvino") if peer in race.peers]
    times: dict[str, list[float]] = {name: [] for name in (*WAYS, *peers)}
    shares = {}
    with ExitStack() as stack:
        theirs = [
            stack.enter_context(Worker(p, race.peers[p], inputs, race.precision)) for p in peers
        ]
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        log = stack.enter_context(tempfile.TemporaryFile("a+"))
        settings = cap | {"ONEDNNL_PROFILE": "1", "ONEDNNL_CHOICES": f"{folder}/timings.json"}
        for start in range(STARTS):
            with ExitStack() as fresh:
                ours = [
                    fresh.enter_context(
                        Worker(
                            kind,
                            model,
                            inputs,
                            race.precision,
                            settings=settings | {"ONEDNNL_WAY": way},
                            log=log,
                        )
                    )
                    for way in WAYS
                ]
                turns = alternate(ours + theirs, rounds, race.first, len(race.inputs))
                for name, column in zip(times, turns, strict=True):
                    times[name] += column
                if start > 0:
                    continue
                # Reading one of our results also prints a profile, whose last line has the shares.
                outputs = []
                for name, worker in zip(times, ours + theirs, strict=True):
                    outputs.append(worker.results(race.first + 1))
                    log.seek(0)
                    share = re.search(r"oneDNN (\d+%)", log.readlines()[-1])
                    shares[name] = share[1] if share else "0%"
                    error = np.linalg.norm(outputs[-1] - outputs[0]) / np.linalg.norm(outputs[0])
                    if not error < TOLERANCE[race.precision.removeprefix("static-")]:
                        sys.exit(f"bench: {race.name}: the output of {name} is off by {error}")
    return Line(
        race.name + ", int8" * (race.precision != "f32"),
        median(times["default"]) / (len(race.inputs) - race.first),
        {way: ratios(times[way], times["default"])[0] for way in WAYS[1:]},
        min((ratios(times[peer], times["graph"])[0] for peer in peers), default=None),
        {way: shares[way] for way in WAYS},
    )


def tabulated(lines: list[Line]) -> str:
    against = [line.graph_over_peers for line in lines if line.graph_over_peers]
    head = ["Row", "Default's time", "oneDNN's share", "Over measured", "Over graph route"]
    head += ["Graph route: oneDNN's share"] + ["Graph route over the peers"] * bool(against)
    body = [
        [
            line.name,
            report.duration(line.milliseconds),
            line.onednn["default"],
            *(f"{line.over[way]:.2f}" for way in WAYS[1:]),
            line.onednn["graph"],
            f"{line.graph_over_peers:.2f}" if line.graph_over_peers else "",
        ]
        for line in lines
    ]
    means = [f"{geometric_mean(line.over[way] for line in lines):.2f}" for way in WAYS[1:]]
    body.append(["Geometric mean", "", "", *means, "", f"{geometric_mean(against or [1]):.2f}"])
    return table(head, *(cells[: len(head)] for cells in body))


def measure(case: str, cap: dict[str, str], rounds: int) -> None:
    lines = []
    for race in races():
        lines.append(compare(race, cap, rounds))
        print(lines[-1], flush=True)
    print(tabulated(lines))
    (WORK / f"{case}.json").write_text(json.dumps([asdict(line) for line in lines]))


def routes() -> None:
    measure("routes", {}, 3)


def routes_sse() -> None:
    measure("routes_sse", NARROW, 2)


CASES = (routes, routes_sse)


def write_docs() -> None:
    for case in CASES:
        if (results := WORK / f"{case.__name__}.json").exists():
            lines = [Line(**fields) for fields in json.loads(results.read_text())]
            method = report.machine() + "\n\n"
            report.write_between(f"./dev bench {case.__name__}", method + tabulated(lines))
