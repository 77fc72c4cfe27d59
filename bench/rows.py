"""The races of the table, by the names of their cases."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import accuracy
import export
import ggml_files
import nets
import numpy as np
import torchvision
from contest import write_inputs
from fetch_model import fetch
from race import Race
from safetensors import safe_open

Races = Iterator[Race]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(folder: Path, length: int, count: int = 1) -> list[np.ndarray]:
    ids = accuracy.tokenize(folder, " ".join(accuracy.prose()[:100]))
    return [ids[:, i * length : (i + 1) * length].copy() for i in range(count)]


def against_all(
    name: str, key: str, ours: tuple[str, Path], build: export.Build, x: np.ndarray
) -> Race:
    onnx, module = export.onnx(key, build, x), export.pickled(key, build)
    peers = {"ort": onnx, "openvino": onnx, "torch": module, "torch-compile": module}
    if ours[0] in ("bert", "vit"):
        peers["ort"] = export.ort_fused(onnx, ours[0])
    return Race(name, ours, peers, [x], ("fma", export.operations(key, build, x)))


def narrower(race: Race, precision: str, samples: list[np.ndarray]) -> Races:
    """The same race at int8, and at bf16 where the CPU computes in that."""
    onnx = race.peers["openvino"]
    if HAS_BF16:
        yield replace(race, precision="bf16", peers={"openvino": onnx})
    write_inputs(samples, ".calibration")
    file = export.ort_int8(onnx, samples, is_static=samples[0].ndim == 4)
    peers = {"ort": file, "openvino": export.openvino_int8(onnx, samples)}
    yield replace(race, precision=precision, peers=peers)


def classifier(name: str, kind: str, folder: Path, x: np.ndarray) -> Race:
    return against_all(name, folder.name, (kind, folder), lambda: nets.Classifier(folder), x)


def encoder(name: str, folder: Path, length: int) -> Race:
    x = tokens(folder, length)[0]
    name = f"{name}, {length} tokens"
    return against_all(name, folder.name, ("bert", folder), lambda: nets.Encoder(folder), x)


def resnet18() -> Races:
    build = functools.partial(nets.seeded, nets.ResNet)
    ours = "basic-resnet", export.weights("resnet-18", build)
    yield against_all("ResNet-18", "resnet-18", ours, build, noise(1, 3, 224, 224))


def resnet50() -> Races:
    folder = fetch("microsoft/resnet-50")
    samples, photos = accuracy.photos(folder, 8)
    race = classifier("ResNet-50", "resnet", folder, photos[0])
    yield race
    yield classifier("ResNet-50, batch 8", "resnet", folder, np.concatenate(photos))
    yield from narrower(race, "static-int8", samples)


def mobilenet() -> Races:
    build = functools.partial(nets.seeded, torchvision.models.mobilenet_v3_large)
    x = noise(1, 3, 224, 224)
    ours = "mobilenet", export.weights("mobilenet", lambda: nets.regrouped(build()))
    yield against_all("MobileNetV3", "mobilenet", ours, build, x)


def minilm() -> Races:
    folder = fetch(MINILM)
    yield encoder("MiniLM", folder, 16)
    yield (race := encoder("MiniLM", folder, 128))
    yield from narrower(race, "int8", tokens(folder, 128, 17)[1:])


def bert() -> Races:
    folder = fetch(BERT)
    yield (race := encoder("BERT-base", folder, 128))
    yield from narrower(race, "int8", tokens(folder, 128, 17)[1:])


def vit() -> Races:
    yield classifier("ViT-base", "vit", fetch("google/vit-base-patch16-224"), noise(1, 3, 224, 224))


def prompt_and_steps(folder: Path, prompt: int, steps: int) -> list[np.ndarray]:
    text = tokens(folder, prompt + steps)[0]
    return [part.copy() for part in np.split(text, range(prompt, prompt + steps), 1)]


def language_model(task: str, prompt: int, steps: int) -> Races:
    folder = fetch(SMOLLM)
    config = json.loads((folder / "config.json").read_text())
    with safe_open(folder / "model.safetensors", "pt") as file:
        count = sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())
    # The embedding is also the last layer, which a prompt's last token alone goes through.
    table = config["vocab_size"] * config["hidden_size"]
    scores = config["num_hidden_layers"] * config["hidden_size"] * prompt**2
    work = 2 * (prompt * (count - table) + table + scores)
    inputs = prompt_and_steps(folder, prompt, steps)
    # The bytes of a weight, and of one in the table, which stays int8.
    sizes = {"f32": (4, 4), "bf16": (2, 2), "int8": (1.035, 1.035), "int4": (0.625, 1.035)}
    for precision, (size, in_table) in sizes.items():
        limit = ("read", int((count - table) * size + table * in_table)) if steps else ("fma", work)
        peers = {"llama.cpp": ggml_files.published(folder, ggml_files.FORMS[precision])}
        name = f"SmolLM2-135M, {task}"
        yield Race(name, ("llama", folder), peers, inputs, limit, precision, first=min(steps, 1))


def prefill() -> Races:
    return language_model("prefill of 256", 256, 0)


def decode() -> Races:
    return language_model("decode", 64, 8)


def mlp() -> Races:
    build = functools.partial(nets.seeded, nets.Mlp)
    ours = "mlp", export.weights("mlp", build)
    race = against_all("MLP 64-64-64-8, one row", "mlp", ours, build, noise(1, 64))
    yield replace(race, inputs=list(noise(100, 1, 64)), limit=None, group="small", threads=1)


def chain() -> Races:
    x = noise(4096, 4096)
    race = against_all("Elementwise chain, 64 MB", "chain", ("chain", Path()), nets.Chain, x)
    yield replace(race, limit=("copy", 2 * x.nbytes), group="small")


def eager() -> Races:
    peers = {"torch": export.pickled("double", nets.Double)}
    inputs = list(noise(1, 1, 16)) * 100
    yield Race("Eager add of 16 numbers", ("eager", Path()), peers, inputs, None, group="small")


def training() -> Races:
    random = np.random.default_rng(0)
    for name, kind, net, x, labels in (
        ("ResNet-18 training, batch 16", "resnet", nets.ResNet, noise(16, 3, 224, 224), 16),
        (
            "Transformer training",
            "transformer",
            nets.Transformer,
            random.integers(1024, size=(16, 128)),
            2048,
        ),
    ):
        key, build = f"train-{kind}", functools.partial(nets.seeded, net)
        write_inputs([random.integers(1000, size=labels)], ".labels")
        peers = dict.fromkeys(["torch-train", "torch-train-compile"], export.pickled(key, build))
        limit = "fma", 3 * export.operations(key, build, x)
        yield Race(name, (key, export.weights(key, build)), peers, [x], limit, group="training")


CASES: list[Callable[[], Races]] = [
    *(resnet18, resnet50, mobilenet, minilm, bert, vit, prefill, decode),
    *(mlp, chain, eager, training),
]
