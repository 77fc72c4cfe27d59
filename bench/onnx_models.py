"""Exports models with both of PyTorch's exporters, and compares onednnl with ONNX Runtime on them.

Each runs at two batch sizes or lengths. The figure is the largest difference over the standard
deviation of ONNX Runtime's output, and must stay below 1e-3.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
import transformers
from contest import ROOT, WORK
from fetch_model import fetch
from huggingface_hub import hf_hub_download
from torch import nn

PROGRAM = ROOT / "build/gcc/src/cli/onednnl"
Inputs = dict[str, torch.Tensor]


@dataclass
class Case:
    build: Callable[[], nn.Module] | None  # None for a published file.
    inputs: Callable[[int, int], Inputs]  # From a batch size and a length.
    open_axes: int = 1


def images(side: int) -> Callable[[int, int], Inputs]:
    return lambda batch, _: {"x": torch.randn(batch, 3, side, side)}


def vectors(batch: int, length: int) -> Inputs:
    return {"x": torch.randn(batch, length, 32)}


def tokens(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -3:] = 0
    return {"input_ids": torch.randint(5, 1000, (batch, length)), "attention_mask": mask}


def typed_tokens(batch: int, length: int) -> Inputs:
    return tokens(batch, length) | {"token_type_ids": torch.zeros(batch, length, dtype=torch.int64)}


class Vision(nn.Module):
    """The first output of a model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:  # noqa: ANN401
        out = self.model(x)
        if isinstance(out, dict):
            return next(iter(out.values()))
        return out[0] if isinstance(out, tuple) else out


class Text(Vision):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:  # type: ignore[override]  # noqa: ANN401
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.grow = nn.ModuleList(
            [nn.ConvTranspose2d(64, 32, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([block(64, 32), block(48, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: torch.Tensor) -> Any:  # noqa: ANN401
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def fitted(model: nn.Module) -> nn.Module:
    """With batch-norm statistics that suit its random weights."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(16, 3, 64, 64))
    return Vision(model)


def vision(name: str, **options: Any) -> Case:  # noqa: ANN401
    return Case(lambda: fitted(torchvision.models.get_model(name, **options)), images(64))


def pretrained(name: str, **options: Any) -> nn.Module:  # noqa: ANN401
    return Vision(
        transformers.AutoModelForImageClassification.from_pretrained(fetch(name), **options)
    )


def gpt2() -> nn.Module:
    folder = fetch("openai-community/gpt2")
    return Text(transformers.GPT2LMHeadModel.from_pretrained(folder, n_layer=2, use_cache=False))


def text(kind: str, **options: Any) -> Case:  # noqa: ANN401
    def build() -> nn.Module:
        sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=1000, intermediate_size=128, use_cache=False, **sizes, **options
        )
        model = transformers.AutoModel.from_config(config)
        return Text(model.encoder if config.is_encoder_decoder else model)

    return Case(build, tokens, 2)


def recurrent(layer: type[nn.Module]) -> Case:
    return Case(lambda: Vision(layer(32, 48, 2, batch_first=True, bidirectional=True)), vectors)


def swin() -> nn.Module:
    return Vision(torchvision.models.SwinTransformer([4, 4], 32, [2, 2], [2, 4], [4, 4]))


CASES = {
    "resnet50": Case(lambda: pretrained("microsoft/resnet-50"), images(96)),
    "mobilenet_v3": vision("mobilenet_v3_small"),
    "unet": Case(lambda: fitted(UNet()), images(64)),
    "vit": Case(
        lambda: pretrained("google/vit-base-patch16-224", num_hidden_layers=2), images(224)
    ),
    "lstm": recurrent(nn.LSTM),
    "gpt2": Case(gpt2, tokens, 2),
    "minilm": Case(None, typed_tokens),
    "gru": recurrent(nn.GRU),
    "efficientnet": vision("efficientnet_b0"),
    "shufflenet": vision("shufflenet_v2_x0_5"),
    "squeezenet": vision("squeezenet1_1"),
    "convnext": vision("convnext_tiny"),
    "lraspp": vision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "swin": Case(swin, images(64)),
    "bert": text("bert"),
    "roberta": text("roberta"),
    "deberta": text("deberta-v2", relative_attention=True, pos_att_type=["p2c", "c2p"]),
    "llama": text("llama", num_key_value_heads=2),
    "t5": text("t5", d_ff=128, d_kv=16),
}


def export(name: str, exporter: str, folder: Path) -> Path:
    case = CASES[name]
    if case.build is None:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder))
    done = folder / f"{name}-{exporter}"
    if not done.exists():
        torch.manual_seed(0)
        example = case.inputs(2, 8)
        axes = range(case.open_axes)
        options: dict[str, Any] = (
            {"dynamic_shapes": [{axis: torch.export.Dim.DYNAMIC for axis in axes} for _ in example]}
            if exporter == "dynamo"
            else {"dynamic_axes": {key: {axis: f"axis{axis}" for axis in axes} for key in example}}
        )
        partial = done.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        with contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(
                case.build().eval(),
                tuple(example.values()),
                partial / "model.onnx",
                input_names=list(example),
                dynamo=exporter == "dynamo",
                **options,
            )
        partial.rename(done)
    return done / "model.onnx"


def difference(model: Path, inputs: Inputs) -> float:
    feed: dict[str, Any] = {name: tensor.numpy() for name, tensor in inputs.items()}
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = session.run(None, feed)[0]
    with tempfile.TemporaryDirectory() as scratch:
        given, made = Path(scratch, "in.npz"), Path(scratch, "out.npz")
        np.savez(given, **feed)
        if subprocess.run([PROGRAM, "run", model, "--inputs", given, "--outputs", made]).returncode:
            return float("inf")
        actual = np.load(made)[session.get_outputs()[0].name]
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.abs(actual - expected).max() / expected.std())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default all")
    parser.add_argument("--folder", type=Path, default=WORK / "onnx", help="keeps the exports")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {name}")
    warnings.simplefilter("ignore")
    agreed = True
    for name in arguments.cases or CASES:
        case = CASES[name]
        for exporter in ["torchscript", "dynamo"] if case.build else ["published"]:
            try:
                model = export(name, exporter, arguments.folder)
            except RuntimeError as error:
                print(f"{name}, {exporter}: PyTorch cannot export it: {str(error)[:100]!r}")
                continue
            torch.manual_seed(1)
            sizes = [(1, 8), (3, 21 if case.open_axes > 1 or not case.build else 8)]
            found = [difference(model, case.inputs(*size)) for size in sizes]
            agreed &= all(each < 1e-3 for each in found)
            print(f"{name}, {exporter}: {found[0]:.1e} and {found[1]:.1e}", flush=True)
    sys.exit(not agreed)


if __name__ == "__main__":
    main()
