"""Measures onednnl beside ONNX Runtime, and beside the speed of memory. Run it as `./dev bench`."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from statistics import median

import accuracy
import export
import numpy as np
import onnxruntime
from contest import THREADS, Worker, alternate, check_agreement, ratio, write_inputs
from fetch_model import fetch
from safetensors import safe_open

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RANDOM = np.random.default_rng(0)


def row(name: str, ours: list[float], theirs: list[float]) -> None:
    print(
        f"{name}: {median(ours):.2f} ms, ONNX Runtime {median(theirs):.2f} ms,"
        f" speed ratio {ratio(theirs, ours)}",
        flush=True,
    )


def race(name: str, kind: str, folder: Path, onnx: Path, x: np.ndarray, passes: int) -> None:
    inputs = write_inputs([x])
    ours, theirs = Worker(kind, folder, inputs), Worker("ort", onnx, inputs)
    check_agreement(ours, theirs)
    row(name, *alternate([ours, theirs], rounds=21, passes=passes))
    print(
        f"  peak memory {ours.finish():.0f} MB, ONNX Runtime with Python {theirs.finish():.0f} MB"
    )


def tokens(length: int) -> np.ndarray:
    return RANDOM.integers(1000, 30000, (1, length))


def resnet50() -> None:
    folder = fetch("microsoft/resnet-50")
    onnx = export.classifier(folder)
    images = RANDOM.standard_normal((8, 3, 224, 224), np.float32)
    race("ResNet-50, batch 1", "resnet", folder, onnx, images[:1], passes=5)
    race("ResNet-50, batch 8", "resnet", folder, onnx, images, passes=1)

    def first_result(kind: str, model: Path) -> float:
        worker = Worker(kind, model, inputs)
        worker.finish()
        return worker.first_ms

    inputs = write_inputs([images[:1]])
    times = [(first_result("resnet", folder), first_result("ort", onnx)) for _ in range(9)]
    row("ResNet-50, file to first result", *map(list, zip(*times, strict=True)))


def minilm() -> None:
    folder = fetch(MINILM)
    for length, passes in ((16, 61), (128, 15)):
        race(
            f"MiniLM, {length} tokens",
            "bert",
            folder,
            export.encoder(folder),
            tokens(length),
            passes,
        )


def sentences() -> None:
    folder = fetch(MINILM)
    inputs = write_inputs([tokens(length) for length in RANDOM.integers(4, 257, 1000)])
    ours, theirs = Worker("bert", folder, inputs), Worker("ort", export.encoder(folder), inputs)
    check_agreement(ours, theirs)

    def one_pass() -> np.ndarray:
        """Both contestants' seconds. They take turns every 50 sentences."""
        turns = [(ours.time(i, i + 50), theirs.time(i, i + 50)) for i in range(0, 1000, 50)]
        return np.asarray(np.sum(turns, axis=0) / 1000)

    (cold, theirs_cold), (warm, theirs_warm) = one_pass(), one_pass()
    cold += ours.first_ms / 1000  # It holds the loading, the packing and the first compile.
    print(f"MiniLM, 1,000 sentences of 4 to 256 tokens: {cold:.2f} s with loading and compiling")
    print(f"  a second pass {warm:.2f} s, so the first takes {cold / warm:.2f} times as long")
    print(f"  ONNX Runtime {theirs_cold:.2f} s and {theirs_warm:.2f} s")
    size = (folder / "model.safetensors").stat().st_size / 1e6
    print(f"  peak memory {ours.finish():.0f} MB, for {size:.0f} MB of weights", flush=True)
    theirs.finish()


def decode() -> None:
    folder = fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"]
    with safe_open(folder / "model.safetensors", "pt") as file:
        # With tied embeddings, a token reads every weight once.
        size = 4 * sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())
    steps = 16
    inputs = write_inputs([tokens(32)] + [tokens(1) for _ in range(steps)])
    precisions = ["f32", "bf16", "int8", "int4"]
    workers = [Worker("read", size, inputs)]
    workers += [Worker("llama", folder, inputs, precision) for precision in precisions]
    read, *times = alternate(workers, rounds=21, passes=1, begin=1, end=steps + 1)
    print(f"Reading {size / 1e6:.0f} MB: {size * steps / median(read) / 1e6:.1f} GB/s")
    for precision, each in zip(precisions, times, strict=True):
        against = "of the speed of reading" if precision == "f32" else "times as fast as f32"
        print(
            f"SmolLM2-135M decoding, {precision}: {1000 * steps / median(each):.0f} tokens/s,"
            f" {ratio(read if precision == 'f32' else times[0], each)} {against}"
        )
    for worker in workers:
        worker.finish()


def main() -> None:
    cases: dict[str, Callable[[], None]] = {
        case.__name__: case for case in (resnet50, minilm, sentences, decode, *accuracy.CASES)
    }
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; default all")
    chosen = parser.parse_args().cases
    for name in set(chosen) - set(cases):
        parser.error(f"there is no case {name}: choose from {', '.join(cases)}")
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    print(f"{cpu.strip(': \t')}, {THREADS} threads, ONNX Runtime {onnxruntime.__version__}")
    for name in chosen or cases:
        cases[name]()


if __name__ == "__main__":
    main()
