"""What each precision costs in accuracy. The text and the photos come from Debian packages."""

import gzip
import shutil
import subprocess
import tempfile
from pathlib import Path

import export
import gguf
import nets
import numpy as np
import safetensors.torch
import torch
import transformers
from contest import WORK, Worker, write_inputs
from fetch_model import fetch
from PIL import Image


def debian_package(name: str) -> Path:
    """The files of a package, which is not installed."""
    folder = WORK / name
    if not folder.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            subprocess.run(["apt-get", "download", "-qq", name], cwd=scratch, check=True)
            archive = next(Path(scratch).glob("*.deb"))
            subprocess.run(["dpkg-deb", "-x", archive, "files"], cwd=scratch, check=True)
            Path(scratch, "files").rename(folder)
    return folder


def prose() -> list[str]:
    """The longer paragraphs of the Jargon File."""
    file = next(debian_package("jargon-text").rglob("jargon.txt.gz"))
    paragraphs = [
        " ".join(p.split()) for p in gzip.decompress(file.read_bytes()).decode().split("\n\n")
    ]
    return [p for p in paragraphs if len(p) > 200 and sum(map(str.isalpha, p)) > 0.75 * len(p)]


def tokenize(folder: Path, text: str) -> np.ndarray:
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return np.array([tokenizer.encode(text)], np.int64)


def results(kind: str, model: Path, inputs: Path, count: int, precision: str = "f32") -> np.ndarray:
    with Worker(kind, model, inputs, precision) as worker:
        return worker.results(count)


def cosine() -> None:
    folder = fetch("sentence-transformers/all-MiniLM-L6-v2")
    inputs = write_inputs([tokenize(folder, text[:400]) for text in prose()[:100]])
    exact = results("bert", folder, inputs, 100)
    for precision in ("bf16", "int8", "int4"):
        cosines = (results("bert", folder, inputs, 100, precision) * exact).sum(1)
        print(
            f"MiniLM, {precision}: cosine to f32 {cosines.mean():.5f}, at least {cosines.min():.5f}"
        )


def through_q4_0(folder: Path) -> Path:
    """A copy of a Llama whose weights went through llama.cpp's Q4_0, and its embedding Q8_0."""
    copy = WORK / f"{folder.name}-Q4_0"
    copy.mkdir(exist_ok=True)
    shutil.copy(folder / "config.json", copy)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    for key, weight in weights.items():
        if weight.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in key else "Q4_0"]
            weights[key] = torch.tensor(
                gguf.dequantize(gguf.quantize(weight.float().numpy(), kind), kind)
            )
    safetensors.torch.save_file(weights, copy / "model.safetensors")
    return copy


def perplexity() -> None:
    folder = fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    parts, length = 80, 256
    ids = tokenize(folder, "\n\n".join(prose()[:600]))
    inputs = write_inputs([ids[:, i * length : (i + 1) * length + 1] for i in range(parts)])

    def measure(model: Path, precision: str) -> float:
        losses = results("llama-loss", model, inputs, parts, precision)
        assert losses.size == parts * length
        return float(np.exp(losses.mean(dtype=np.float64)))

    exact = measure(folder, "f32")
    print(f"SmolLM2-135M, f32: perplexity {exact:.3f} on {parts * length} tokens", flush=True)
    rows = [(precision, folder, precision) for precision in ("bf16", "int8", "int4")]
    for name, model, precision in [
        *rows,
        ("llama.cpp's Q4_0 weights", through_q4_0(folder), "f32"),
    ]:
        value = measure(model, precision)
        print(f"  {name}: {value:.3f}, {100 * (value / exact - 1):+.2f}%", flush=True)


def crops(photos: list[Path], count: int, folder: Path) -> list[np.ndarray]:
    """Squares of 35% to 100% of the shorter side, preprocessed for the model."""
    random = np.random.default_rng(0)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    images = [Image.open(photo).convert("RGB") for photo in photos]
    result = []
    for i in range(count):
        image = images[i % len(images)]
        side = int(min(image.size) * random.uniform(0.35, 1))
        left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
        crop = image.crop((left, top, left + side, top + side))
        result.append(processor(crop, return_tensors="np").pixel_values)
    return result


def photos(folder: Path, count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Crops for calibration, and so many of other photos."""
    names = (
        "astronaut.png camera.png chelsea.png coffee.png coins.png motorcycle_left.png rocket.jpg"
    )
    files = sorted(
        debian_package("mate-backgrounds").glob("usr/share/backgrounds/mate/nature/*.jpg")
    )
    files += [next(debian_package("python3-skimage").rglob(name)) for name in names.split()]
    others = [file for file in files if file not in files[::3]]
    return crops(files[::3], 56, folder), crops(others, count, folder)


def agreement() -> None:
    folder, count = fetch("microsoft/resnet-50"), 400
    samples, images = photos(folder, count)
    inputs = write_inputs(images)
    write_inputs(samples, ".calibration")
    onnx = export.onnx(folder.name, lambda: nets.Classifier(folder), images[0])
    exact = results("resnet", folder, inputs, count).argmax(1)
    for name, kind, model in (
        ("static int8", "resnet", folder),
        ("ONNX Runtime's u8 by 7-bit s8", "ort", export.ort_int8(onnx, samples, True)),
        ("ONNX Runtime's u8 by u8", "ort", export.ort_int8(onnx, samples, True, seven_bits=False)),
        ("OpenVINO's int8", "openvino", export.openvino_int8(onnx, samples)),
    ):
        same = (results(kind, model, inputs, count, "static-int8").argmax(1) == exact).sum()
        print(f"ResNet-50, {name}: f32's top label on {same} of {count} crops", flush=True)


CASES = (cosine, perplexity, agreement)
