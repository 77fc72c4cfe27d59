"""Language and speech models as onednnl.models serves them, beside the programs made for that."""

import json
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import export
import ggml_files
import numpy as np
import report
import rows
import soundfile
import transformers
from contest import (
    ROOT,
    THREADS,
    WORK,
    Worker,
    alternate,
    processor,
    ratios,
    spread,
    table,
    write_inputs,
)
from fetch_model import fetch

RESULTS = WORK / "serving.json"
STEPS = 16
PEAKS = ("Our peak MB", "Their peak MB")


def show(name: str, head: list[str], lines: Iterator[list[str]]) -> None:
    kept = []
    for line in lines:
        print(
            *(f"{title}: {cell}" for title, cell in zip(head, line, strict=True)),
            sep="; ",
            flush=True,
        )
        kept.append(line)
    tables = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    tables[name] = f"{processor()}, {THREADS} threads.\n\n{table(head, *kept)}"
    RESULTS.write_text(json.dumps(tables))


def gguf_files() -> Iterator[tuple[str, Path]]:
    """$ONEDNNL_ONLY keeps those whose names hold it."""
    for model, make in {
        "SmolLM2-135M": ggml_files.published,
        "Random 1.1B": ggml_files.random_billion,
    }.items():
        for form in ("Q8_0", "Q4_0", "Q4_K_M"):
            if export.is_chosen(name := f"{model}, {form}"):
                yield name, make(fetch(rows.SMOLLM), form)


def text(*lengths: int) -> list[np.ndarray]:
    tokens = np.random.default_rng(0).integers(100, 49000, (1, sum(lengths)))
    return [part.copy() for part in np.split(tokens, np.cumsum(lengths)[:-1], 1)]


def beside_llama_cpp(name: str, path: Path, earlier: int) -> list[str]:
    """A prompt of 256 tokens and then single ones, after so many earlier tokens."""
    first = 1 if earlier else 0
    inputs = write_inputs(text(*[earlier] * first, 256, *[1] * STEPS))
    with Worker("llama.cpp-idle", path, inputs) as idle:
        python = idle.peak_mb()
    with Worker("generator", path, inputs) as ours, Worker("llama.cpp", path, inputs) as theirs:
        prefill = alternate([ours, theirs], 5, first, first + 1)
        with Worker("read", path.stat().st_size, inputs) as memory:
            limit = statistics.median(memory.time(0, 1, 3) for _ in range(5))
        decode = alternate([ours, theirs], 9, first + 1, first + 1 + STEPS)
        peaks = ours.peak_mb(), theirs.peak_mb() - python
    step = statistics.median(decode[0]) / STEPS
    return [
        name,
        f"{statistics.median(prefill[0]):.0f} ms",
        spread(ratios(prefill[1], prefill[0])),
        f"{step:.2f} ms",
        *([] if earlier else [f"{limit / step:.0%}"]),
        spread(ratios(decode[1], decode[0])),
        *(f"{peak:.0f}" for peak in peaks),
    ]


def gguf() -> None:
    head = ["File", "Prefill", "Ratio", "A token", "Of the read limit", "Ratio", *PEAKS]
    show("gguf", head, (beside_llama_cpp(*file, 0) for file in gguf_files()))


def long_context() -> None:
    head = ["File", "Prefill", "Ratio", "A token", "Ratio", *PEAKS]
    show("long_context", head, (beside_llama_cpp(*file, 4096 - 256) for file in gguf_files()))


def first_token() -> None:
    def line(name: str, path: Path) -> Iterator[str]:
        yield name
        for length in (16, 64, 256):
            inputs = write_inputs(text(length))
            times: list[list[float]] = [[], []]
            for _ in range(3):
                for own, kind in zip(times, ("generator", "llama.cpp"), strict=True):
                    with Worker(kind, path, inputs) as worker:
                        own.append(worker.first_ms)
            yield from (f"{statistics.median(own):.0f}" for own in times)

    head = ["File", *(f"{who} at {n}" for n in (16, 64, 256) for who in ("Ours", "Theirs"))]
    show("first_token", head, (list(line(*file)) for file in gguf_files()))


def batches() -> None:
    sizes = (1, 2, 3, 4, 8, 16)

    def line(name: str, path: Path, precision: str = "f32") -> list[str]:
        inputs = write_inputs(text(*[32] * max(sizes)))
        with ExitStack() as stack:
            workers = [
                stack.enter_context(Worker(f"generator-{n}", path, inputs, precision))
                for n in sizes
            ]
            one, *others = alternate(workers, 5)
        return [
            name,
            f"{statistics.median(one) / STEPS:.2f} ms",
            *(f"{ratios(many, one)[0]:.2f}" for many in others),
        ]

    def lines() -> Iterator[list[str]]:
        for name, precision in {"as stored in bf16": "f32", "int8": "int8", "int4": "int4"}.items():
            if export.is_chosen(name := f"SmolLM2-135M, {name}"):
                yield line(name, fetch(rows.SMOLLM), precision)
        yield from (line(*file) for file in gguf_files())

    show("batches", ["Model", "A step of 1", *(f"Of {n}" for n in sizes[1:])], lines())


def whisper() -> None:
    from ctranslate2.converters import TransformersConverter

    folder = fetch("openai/whisper-tiny")
    samples, rate = soundfile.read(ROOT / "tests/data/speech/words.ogg", dtype="float32")
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = write_inputs(
        [extractor(samples, sampling_rate=rate, return_tensors="np").input_features], ".features"
    )
    inputs = write_inputs([samples])
    converted = export.once(
        "whisper-tiny.ct2",
        lambda path: TransformersConverter(str(folder), copy_files=["tokenizer.json"]).convert(
            str(path), force=True
        ),
    )

    def line(precision: str, form: str) -> list[str]:
        with (
            Worker("whisper", folder, inputs, precision) as ours,
            Worker("whisper.cpp", ggml_files.whisper(folder, form), inputs) as cpp,
            Worker("ctranslate2", converted, features, precision) as ct2,
        ):
            for worker in (ours, cpp, ct2):
                print(f"{worker.kind}:", bytes(worker.results()[0].astype(np.uint8)).decode())
            own, *others = alternate([ours, cpp, ct2], 7)
        return [
            f"{precision}; whisper.cpp's {form}",
            f"{statistics.median(own):.0f} ms",
            *(spread(ratios(other, own)) for other in others),
        ]

    head = ["Precision", "Our time", "whisper.cpp", "CTranslate2"]
    show(
        "whisper",
        head,
        (line(*pair) for pair in (("f32", "F16"), ("int8", "Q8_0"))),
    )


def write_docs() -> None:
    for name, text in (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}).items():
        report.write_between(f"./dev bench {name}", text, "docs/serving-speed.md")


CASES = (gguf, long_context, first_token, batches, whisper)
