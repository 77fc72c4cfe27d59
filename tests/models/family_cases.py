"""A small random model of each family, and the inputs for them and for Whisper."""

import ctypes
import sys
from pathlib import Path

import numpy as np
from tiny_models import CONTEXT, ENCODER, INNER, WIDTH, Weights, bert, gpt2, language_model, roberta

DATA = Path(__file__).resolve().parents[1] / "data"
PROMPTS = [np.random.RandomState(n).randint(3, 102, n).tolist() for n in (1, 19, 150)]
TEXTS = ["the cat sat on the mat " * 6, "a b"]


def decoder(kind, depth=4, key_heads=2, layers=2, head=False, **config):
    """With four heads of queries, which share those of the keys."""
    weights = Weights()
    weights.add("model.embed_tokens.weight", 102, WIDTH, spread=0.1)
    weights.norm("model.norm", bias=False)
    norms = ["input_layernorm", "post_attention_layernorm"]
    if kind == "gemma3_text":
        norms += ["pre_feedforward_layernorm", "post_feedforward_layernorm"]
    for layer in (f"model.layers.{i}." for i in range(layers)):
        for name, heads in {"q": 4, "k": key_heads, "v": key_heads}.items():
            weights.linear(f"{layer}self_attn.{name}_proj", heads * depth, WIDTH, kind == "qwen2")
        weights.linear(layer + "self_attn.o_proj", WIDTH, 4 * depth, bias=False)
        for name in "qk" if kind in ("qwen3", "gemma3_text") else "":
            weights.add(f"{layer}self_attn.{name}_norm.weight", depth, mean=1, spread=0.3)
        weights.linear(layer + "mlp.gate_proj", INNER, WIDTH, bias=False)
        weights.linear(layer + "mlp.up_proj", INNER, WIDTH, bias=False)
        weights.linear(layer + "mlp.down_proj", WIDTH, INNER, bias=False)
        for name in norms:
            weights.norm(layer + name, bias=False)
    sizes = {"num_attention_heads": 4, "num_key_value_heads": key_heads, "head_dim": depth}
    sizes |= {"num_hidden_layers": layers, "max_position_embeddings": CONTEXT}
    config |= {"model_type": kind, "tie_word_embeddings": not head, "rms_norm_eps": 1e-6}
    return language_model(ENCODER | sizes | config, weights, head)


def renamed(model, config, names, extra=()):
    """A BERT under another family's keys, with no token types."""
    weights = Weights(2)
    for key, values in model["model.safetensors"].items():
        for old, new in names.items():
            key = key.replace(old, new)
        if "token_type" not in key:
            weights[key] = values
    for key, *shape in extra:
        weights.add(key, *shape)
    return model | {"config.json": config, "model.safetensors": weights}


def distilbert():
    names = {"encoder.": "transformer.", "attention.output.LayerNorm": "sa_layer_norm"}
    names |= {f"self.{name}": f"{name[0]}_lin" for name in ("query", "key", "value")}
    names |= {"attention.output.dense": "attention.out_lin", "intermediate.dense": "ffn.lin1"}
    names |= {"output.dense": "ffn.lin2", "output.LayerNorm": "output_layer_norm"}
    config = {"model_type": "distilbert", "dim": WIDTH, "hidden_dim": INNER, "n_heads": 2}
    config |= {"n_layers": 2, "vocab_size": 112, "max_position_embeddings": CONTEXT}
    return renamed(bert(), config, names)


def mpnet():
    names = {f"self.{name}": f"attn.{name[0]}" for name in ("query", "key", "value")}
    names |= {"attention.output.dense": "attention.attn.o", "attention.output.": "attention."}
    config = roberta()["config.json"] | {"model_type": "mpnet"}
    return renamed(roberta(), config, names, [("encoder.relative_attention_bias.weight", 32, 2)])


def of_type(model, kind):
    return model | {"config.json": model["config.json"] | {"model_type": kind}}


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 100.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
GEMMA = {"sliding_window": 9, "query_pre_attn_scalar": 8}
LANGUAGE = {
    "llama": decoder("llama", 8, head=True, rope_parameters=LLAMA3),
    "mistral": decoder("mistral", head=True, sliding_window=12),
    "qwen2": decoder("qwen2", rope_theta=1e6),
    "qwen2 with a window": decoder(
        "qwen2", use_sliding_window=True, sliding_window=5, max_window_layers=1
    ),
    "qwen3": decoder("qwen3", 16, rope_scaling=YARN),
    "gemma3": decoder("gemma3_text", 8, 1, 6, **GEMMA),
    "gemma3 with a cap and a scaled rope": decoder(
        "gemma3_text",
        8,
        **GEMMA | {"query_pre_attn_scalar": 3},
        layer_types=["full_attention", "sliding_attention"],
        final_logit_softcapping=2.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "gpt2": gpt2(inner=4 * WIDTH),
}
MEAN = {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True}
SPECIAL = {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "cls", "sep", "pad", "mask")}
SPECIAL["tokenizer_class"] = "BertTokenizer"
ENCODERS = {
    "bert": bert() | {"1_Pooling/config.json": MEAN, "tokenizer_config.json": SPECIAL},
    "roberta": roberta(),
    "xlm-roberta": of_type(roberta(), "xlm-roberta"),
    "distilbert": distilbert(),
    "mpnet": mpnet(),
}
# llama.cpp's converter has written these to tests/data/families.
CONVERTED = ["llama", "qwen2", "qwen3", "gemma3", "gpt2", "bert"]


def speech():
    """The samples of tests/data/speech/words.ogg, at 16 kHz."""
    library = ctypes.CDLL(str(Path(sys.prefix, "lib/libsndfile.so.1")))
    library.sf_open.restype = ctypes.c_void_p
    about = (ctypes.c_int64 * 4)()
    file = ctypes.c_void_p(library.sf_open(bytes(DATA / "speech/words.ogg"), 0x10, about))
    samples = np.zeros(about[0], "<f4")
    library.sf_read_float(file, ctypes.c_void_p(samples.ctypes.data), ctypes.c_int64(len(samples)))
    library.sf_close(file)
    return samples


def recordings(words):
    long = np.concatenate([words, np.zeros(20000, "<f4"), words * 0.5, words, words[:200000]])
    return {
        "short": (words, {}),
        "with times": (words, {"timestamps": True}),
        "long": (long, {"timestamps": True}),
        "as German": (words[:80000], {"language": "de"}),
        "translated": (words[:80000], {"language": "fr", "translate": True}),
        "silence": (np.zeros(1600, "<f4"), {"language": "en"}),
    }
