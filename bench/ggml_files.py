"""Writes models in the files of llama.cpp and of whisper.cpp, once."""

import json
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch
import transformers
from export import once
from transformers.convert_slow_tokenizer import bytes_to_unicode

FORMS = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
# The layers of Llama 3.2 1B.
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
Weights = Iterable[tuple[str, np.ndarray]]


def write_llama(folder: Path, config: dict[str, Any], weights: Weights, path: Path) -> None:
    """With the tokenizer of the folder, which is SmolLM2's."""
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_block_count(config["num_hidden_layers"])
    file.add_head_count(heads)
    file.add_head_count_kv(key_heads)
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_rope_freq_base(config["rope_theta"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {entry["content"] for entry in tokenizer["added_tokens"]}
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokens)
    file.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(file)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in weights:
        # It turns neighbouring pairs of a head, and Hugging Face the two halves.
        if count := heads * ("q_proj" in key) + key_heads * ("k_proj" in key):
            weight = (
                weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        file.add_tensor(str(names.get_name(key, [".weight"])), weight)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def quantized(exact: Path, form: str) -> Path:
    """By llama.cpp's own quantiser."""

    def write(path: Path) -> None:
        import llama_cpp as c

        c._logger.set_verbose(False)
        settings = c.llama_model_quantize_default_params()
        settings.ftype = getattr(c, f"LLAMA_FTYPE_MOSTLY_{form}")
        assert c.llama_model_quantize(bytes(exact), bytes(path), settings) == 0

    return once(f"{exact.stem.rpartition('.')[0]}.{form}.gguf", write)


def published(folder: Path, form: str) -> Path:
    def write(path: Path) -> None:
        tensors = safetensors.torch.load_file(folder / "model.safetensors")
        weights = ((key, weight.float().numpy()) for key, weight in tensors.items())
        write_llama(folder, json.loads((folder / "config.json").read_text()), weights, path)

    return quantized(once(f"{folder.name}.F32.gguf", write), form)


def random_billion(folder: Path, form: str) -> Path:
    config = json.loads((folder / "config.json").read_text()) | BILLION
    width, inner = config["hidden_size"], config["intermediate_size"]
    narrow = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {
        "self_attn.q": (width, width),
        "self_attn.k": (narrow, width),
        "self_attn.v": (narrow, width),
        "self_attn.o": (width, width),
        "mlp.gate": (inner, width),
        "mlp.up": (inner, width),
        "mlp.down": (width, inner),
    }
    random = np.random.default_rng(0)

    def matrix(*shape: int) -> np.ndarray:
        return (0.02 * random.standard_normal(shape, np.float32)).astype(np.float16)

    def weights() -> Iterator[tuple[str, np.ndarray]]:
        yield "model.embed_tokens.weight", matrix(config["vocab_size"], width)
        yield "model.norm.weight", np.ones(width, np.float32)
        for layer in range(config["num_hidden_layers"]):
            for name, shape in shapes.items():
                yield f"model.layers.{layer}.{name}_proj.weight", matrix(*shape)
            for name in ("input", "post_attention"):
                yield f"model.layers.{layer}.{name}_layernorm.weight", np.ones(width, np.float32)

    return quantized(
        once("billion.F16.gguf", lambda path: write_llama(folder, config, weights(), path)), form
    )


WHISPER_SIZES = """vocab_size max_source_positions d_model encoder_attention_heads encoder_layers
max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"""
# In this order, from Hugging Face's keys to OpenAI's.
WHISPER_KEYS = """model.= layers=blocks self_attn_layer_norm=attn_ln
encoder_attn_layer_norm=cross_attn_ln
final_layer_norm=mlp_ln self_attn=attn encoder_attn=cross_attn q_proj=query k_proj=key v_proj=value
out_proj=out fc1=mlp.0 fc2=mlp.2 encoder.layer_norm=encoder.ln_post layer_norm=ln
embed_positions.weight=positional_embedding embed_tokens=token_embedding"""


def whisper(folder: Path, form: str) -> Path:
    """Its matrices have the form F16 or Q8_0. With F32, whisper.cpp aborts in its convolutions."""

    def write(path: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        filters = transformers.WhisperFeatureExtractor.from_pretrained(folder).mel_filters.T
        vocabulary = json.loads((folder / "vocab.json").read_text())
        byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
        with path.open("wb") as file:
            sizes = [config[key] for key in WHISPER_SIZES.split()]
            file.write(
                struct.pack(
                    "<14i",
                    0x67676D6C,
                    *sizes,
                    {"F16": 1, "Q8_0": 2007}[form],
                    *filters.shape,
                )
            )
            file.write(filters.astype("<f4").tobytes() + struct.pack("<i", len(vocabulary)))
            for token in sorted(vocabulary, key=vocabulary.get):
                file.write(struct.pack("<i", len(token)) + bytes(map(byte_of.__getitem__, token)))
            for key, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
                for pair in WHISPER_KEYS.split():
                    key = key.replace(*pair.split("="))
                weight = tensor.float().numpy()
                own = (
                    "F32"
                    if weight.ndim == 1 or "positional" in key
                    else "F16"
                    if weight.ndim == 3
                    else form
                )
                kind = gguf.GGMLQuantizationType[own]
                shape = (len(weight), 1) if "conv" in key and "bias" in key else weight.shape
                file.write(
                    struct.pack(f"<{3 + len(shape)}i", len(shape), len(key), kind, *shape[::-1])
                )
                file.write(key.encode() + gguf.quantize(weight, kind).tobytes())

    return once(f"{folder.name}.{form}.bin", write)
