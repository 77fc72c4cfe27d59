"""Language models, whose past grows with each call."""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import transformers
from fetch_model import fetch
from torch import Tensor, nn

from published import rewritten, samples
from published.case import Calls, Case, Reference, Source, Tensors
from published.exported import Axes, export
from published.stacked_gpt2 import StackedGpt2

KIND = "text generation"
GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, CALLS = 30, 24
# PyTorch comes first, for the builder would load the system's libstdc++, which may be too old.
BUILDER = """import runpy, torch
runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")"""


def steps(repository: str, stack: bool = False) -> Calls:
    """A prompt, and then the next tokens one by one, with the past that ONNX Runtime gave."""

    def calls(model: Path) -> Iterator[Tensors]:
        decoder = Reference(model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(fetch(repository))
        ids = np.array([tokenizer.encode(samples.paragraph(1, 4))])
        past = zero_past(transformers.AutoConfig.from_pretrained(fetch(repository)), 0, stack)
        for start, end in itertools.pairwise([0, *range(PROMPT, PROMPT + CALLS)]):
            call = step(ids[:, start:end], start) | past
            call = {name: call[name] for name in decoder.inputs}
            yield call
            outputs = decoder(call)
            past = {name: outputs[present(name)] for name in past}

    return calls


def step(ids: np.ndarray, start: int) -> Tensors:
    end = start + ids.shape[1]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
    }


def zero_past(config: transformers.PretrainedConfig, length: int, stack: bool = False) -> Tensors:
    """With `stack`, a layer's keys and values are one tensor."""
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    zeros = np.zeros((1, heads, length, config.hidden_size // config.num_attention_heads), "f4")
    layers = range(config.num_hidden_layers)
    if stack:
        return {f"past_{i}": np.stack([zeros, zeros]) for i in layers}
    return {f"past_key_values.{i}.{part}": zeros for i in layers for part in ("key", "value")}


def present(past: str) -> str:
    return past.replace("past_key_values", "past").replace("past", "present")


class WithPast(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
            # The update has joined them to an empty tensor, which is no part of the model.
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        out = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def ports(tokens: Tensors, past: Tensors, batch: int) -> tuple[dict[str, Axes], dict[str, Axes]]:
    """The inputs and the outputs. `batch` is that axis of a past."""
    inputs = dict.fromkeys(tokens, {0: "batch", 1: "length"})
    inputs["attention_mask"] = {0: "batch", 1: "total"}
    inputs |= dict.fromkeys(past, {batch: "batch", batch + 2: "past"})
    presents = dict.fromkeys(map(present, past), {batch: "batch", batch + 2: "total"})
    return inputs, {"logits": inputs["input_ids"]} | presents


def traced(name: str, repository: str) -> Case:
    """With the inputs and outputs that optimum gives a decoder."""

    def write(path: Path) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            fetch(repository), dtype="float32", attn_implementation="eager"
        )
        tokens, past = step(np.array([[5, 6, 7]]), 4), zero_past(model.config, 4)
        export(WithPast(model), tokens | past, path, *ports(tokens, past, 0))

    return Case(name, KIND, Source(f"{repository}, traced", write), steps(repository))


def stacked(path: Path) -> None:
    model = transformers.GPT2LMHeadModel.from_pretrained(fetch(GPT2))
    tokens = step(np.array([[5, 6, 7]]), 4)
    past = zero_past(model.config, 4, stack=True)
    export(StackedGpt2(model), tokens | past, path, *ports(tokens, past, 1), opset=14)


def built(name: str, precision: str, *options: str) -> Case:
    """SmolLM2 from ONNX Runtime's model builder, which writes GroupQueryAttention."""

    def write(path: Path) -> None:
        with tempfile.TemporaryDirectory() as cache:
            builder = [sys.executable, "-c", BUILDER]
            places = ["-i", str(fetch(SMOL)), "-o", str(path.parent), "-c", cache]
            settings = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false", *options]
            run = subprocess.run(builder + places + settings, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(f"the model builder has failed:\n{run.stderr[-2000:]}")

    source = Source(f"{SMOL}, model builder, {precision}", write)
    return Case(name, KIND, source, steps(SMOL))


DISTILGPT2 = traced("distilgpt2", GPT2)
STACKED = Case(
    "gpt2", KIND, Source(f"{GPT2}, traced with stacked pasts", stacked), steps(GPT2, stack=True)
)
SMOLLM2 = traced("smollm2", SMOL)
CASES = [
    DISTILGPT2,
    rewritten.fused(STACKED, "gpt2", 12, 768),
    rewritten.dynamic_int8(DISTILGPT2),
    SMOLLM2,
    rewritten.four_bit(SMOLLM2),
    built("smollm2-gqa", "fp32"),
    # Its products round their inputs to int8, and at level 1 they do not. Both have the same
    # weights, so two right roundings may lie √2 times as far apart as either is from level 1.
    replace(
        built("smollm2-gqa-4bit", "int4"),
        slack=1.5,
        unrounded=built("smollm2-gqa-4bit-level1", "int4", "accuracy_level=1"),
    ),
]
