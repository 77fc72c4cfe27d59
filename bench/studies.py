"""Measures of speed that are no rows of the table."""

import functools
from contextlib import ExitStack
from pathlib import Path

import export
import nets
import numpy as np
import rows
from contest import THREADS, Worker, alternate, ratios, spread, write_inputs
from fetch_model import fetch
from race import Race

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def check_agreement(ours: Worker, theirs: Worker) -> None:
    np.testing.assert_allclose(ours.results(), theirs.results(), atol=1e-3)


def sentences() -> None:
    folder, random = fetch(MINILM), np.random.default_rng(0)
    onnx = rows.encoder("MiniLM", folder, 16).peers["ort"]
    texts = [random.integers(1000, 30000, (1, length)) for length in random.integers(4, 257, 1000)]
    inputs = write_inputs(texts)
    # The second pass is another process's, so that the two can take turns.
    with (
        Worker("bert", folder, inputs) as ours,
        Worker("bert", folder, inputs) as again,
        Worker("ort", onnx, inputs) as theirs,
    ):
        check_agreement(again, theirs)
        again.time(0, 1000)
        turns = [[w.time(i, i + 25) for w in (ours, again, theirs)] for i in range(0, 1000, 25)]
        cold, warm, other = np.sum(turns, axis=0) / 1000
        cold += ours.first_ms / 1000  # It holds the loading, the packing and the first compile.
        size = (folder / "model.safetensors").stat().st_size / 1e6
        print(
            f"MiniLM, 1,000 sentences of 4 to 256 tokens: {cold:.2f} s with loading and compiling\n"
            f"  a second pass {warm:.2f} s, so the first takes {cold / warm:.2f} times as long\n"
            f"  ONNX Runtime {other:.2f} s, speed ratio {other / cold:.2f}\n"
            f"  peak memory {ours.peak_mb():.0f} MB, for {size:.0f} MB of weights"
        )


def imported() -> None:
    for race in (
        next(rows.resnet50()),
        *(rows.encoder("MiniLM", fetch(MINILM), length) for length in (16, 128)),
    ):
        inputs = write_inputs(race.inputs)
        kind = "imported-images" if race.inputs[0].ndim == 4 else "imported-text"
        with (
            Worker(kind, race.peers["openvino"], inputs) as ours,
            Worker(*race.ours, inputs) as typed,
        ):
            check_agreement(ours, typed)
            times = alternate([ours, typed], rounds=31)
        print(f"{race.name}: imported takes {spread(ratios(*times))} times as long as typed")


def on_more_threads(race: Race) -> None:
    assert race.limit
    inputs = write_inputs(race.inputs)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(kind, model, inputs, threads=threads))
            for kind, model in (race.ours, race.limit)
            for threads in (1, THREADS)
        ]
        one, more, bare_one, bare_more = alternate(workers, 11, race.first, len(race.inputs))
    ours, bare = ratios(one, more)[0], ratios(bare_one, bare_more)[0]
    print(
        f"{race.name}: {THREADS} threads give {ours:.2f} times the speed of one,"
        f" {ours / bare:.2f} of the bare loop's {bare:.2f}",
        flush=True,
    )


def tenfold(name: str, kind: str, *cases: tuple[Path, np.ndarray]) -> None:
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(kind, path, write_inputs([x]))) for path, x in cases]
        small, large = alternate(workers, rounds=11)
    print(f"Ten times {name} takes {spread(ratios(large, small))} times as long", flush=True)


def scaling() -> None:
    for case in (rows.resnet50, rows.bert, rows.vit, rows.prefill, rows.decode, rows.chain):
        on_more_threads(next(case()))
    folder = fetch("microsoft/resnet-50")
    images = rows.noise(10, 3, 224, 224)
    tenfold("ResNet-50's batch", "resnet", (folder, images[:1]), (folder, images))
    ids = np.random.default_rng(0).integers(1024, size=(1, 128))
    files = [
        export.weights(f"depth-{depth}", functools.partial(nets.Transformer, depth=depth))
        for depth in (4, 40)
    ]
    tenfold("a transformer's depth", "transformer", *((file, ids) for file in files))


CASES = (sentences, imported, scaling)
