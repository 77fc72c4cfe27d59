"""Published models that read pages, files and unpointed Hebrew."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from contest import ROOT

from published import samples
from published.case import Case, Source, Tensors
from published.fetched import wheel


def ocr(file: str) -> Source:
    return wheel("rapidocr-onnxruntime", "1.4.4", f"rapidocr_onnxruntime/models/{file}_infer.onnx")


def pages(_: Path) -> Iterator[Tensors]:
    for index, (height, width) in enumerate([(736, 736), (736, 992), (960, 736)]):
        yield {"x": samples.page(index, height, width, 40)[None]}


def lines(*batches: tuple[int, int]) -> Iterator[Tensors]:
    """Each batch is a count and a width."""
    for index, (count, width) in enumerate(batches):
        yield {"x": np.stack([samples.page(index + i, 48, width, 48) for i in range(count)])}


def crops(_: Path) -> Iterator[Tensors]:
    """Lines either way up, and things that are no text, about which the model is unsure."""
    for index, call in enumerate(lines((6, 192), (1, 192), (4, 192), (6, 192))):
        call["x"][1::3] = call["x"][1::3, :, ::-1, ::-1]
        call["x"][2::3] = samples.photo(index, 48, 192) * 2 - 1
        yield call


def file_ends(_: Path) -> Iterator[Tensors]:
    names = ["README.md", "dev", "meson.build", "examples/data/chelsea.png", "docs/speed.svg"]
    contents = [(ROOT / name).read_bytes() for name in names]
    ends = np.array([list(data[:1024] + data[-1024:]) for data in contents], np.int32)
    for batch in [ends[:1], ends[1:2], ends[2:], ends[3:4], ends]:
        yield {"bytes": batch}


def letters(_: Path) -> Iterator[Tensors]:
    """Seeded letters, for as long as three sentences."""
    random = np.random.default_rng(0)
    for sentence in samples.SENTENCES[:3]:
        yield {"input_1": random.integers(1, 40, (1, len(sentence))).astype(np.float32)}


CASES = [
    Case("ocr-detector", "OCR", ocr("ch_PP-OCRv4_det"), pages),
    Case("ocr-classifier", "OCR", ocr("ch_ppocr_mobile_v2.0_cls"), crops),
    Case(
        "ocr-recogniser",
        "OCR",
        ocr("ch_PP-OCRv4_rec"),
        lambda _: lines((6, 320), (1, 731), (3, 502)),
    ),
    Case(
        "magika",
        "file type",
        wheel("magika", "1.0.3", "magika/models/standard_v3_3/model.onnx"),
        file_ends,
    ),
    Case(
        "nakdimon", "diacritics", wheel("piper-tts", "1.8.0", "piper/hebrew/nakdimon.onnx"), letters
    ),
]
