"""Model folders in Hugging Face's layout, small enough to make for each test.

A model is a dict from a file's name to its JSON value, its text, or its dict of tensors.
"""

import json
import string
import struct
from pathlib import Path

import numpy as np

WIDTH, INNER, HEADS, LAYERS, CONTEXT = 16, 24, 2, 2, 256
ENCODER = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
}
MODULES = "sentence_transformers.models."


class Weights(dict):
    def __init__(self, seed=0):
        self.random = np.random.RandomState(seed)

    def add(self, key, *shape, mean=0, spread=0.4):
        self[key] = self.random.normal(mean, spread, shape).astype("<f4")

    def linear(self, key, outputs, inputs, bias=True):
        self.add(key + ".weight", outputs, inputs)
        if bias:
            self.add(key + ".bias", outputs)

    def norm(self, key, bias=True):
        self.add(key + ".weight", WIDTH, mean=1, spread=0.1)
        if bias:
            self.add(key + ".bias", WIDTH, spread=0.1)

    def encoder_layer(self, layer, inner):
        for name in (f"{inner}.query", f"{inner}.key", f"{inner}.value", "output.dense"):
            self.linear(f"{layer}attention.{name}", WIDTH, WIDTH)
        self.linear(layer + "intermediate.dense", INNER, WIDTH)
        self.linear(layer + "output.dense", WIDTH, INNER)

    def safetensors(self):
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for key, values in self.items():
            offsets = [len(data), len(data) + values.nbytes]
            header[key] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
            data += values.tobytes()
        text = json.dumps(header).encode()
        return struct.pack("<Q", len(text)) + text + data


def write(model, folder):
    for name, content in model.items():
        if isinstance(content, Weights):
            content = content.safetensors()
        elif not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tokenizer(special, tokens, model, **steps):
    vocabulary = {token: i for i, token in enumerate(special + tokens)}
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": token, "special": True} | off for i, token in enumerate(special)]
    return {"version": "1.0", "added_tokens": added, "model": model | {"vocab": vocabulary}} | steps


def word_piece():
    letters = list(string.ascii_letters)
    flags = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    return tokenizer(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        letters + ["##" + letter for letter in letters] + [":"],
        {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        normalizer={"type": "BertNormalizer"} | flags,
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    )


def byte_level(special, **steps):
    """ASCII, with Ġ for a space and Ċ for a line feed."""
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    merges = ["h e", "Ġ t", "Ċ Ċ"]
    tokens = [*map(chr, range(33, 127)), "Ġ", "Ċ"] + [pair.replace(" ", "") for pair in merges]
    model = {"type": "BPE", "merges": merges}
    return tokenizer(special, tokens, model, pre_tokenizer=step, decoder=step, **steps)


def modules(*names):
    paths = [""] + [f"{i}_{name}" for i, name in enumerate(names, 1)]
    return [
        {"idx": i, "name": str(i), "path": path, "type": MODULES + name}
        for i, (path, name) in enumerate(zip(paths, ["Transformer", *names], strict=True))
    ]


def bert(kind="bert", tokens=None, tokenizer_class="BertTokenizer"):
    weights = Weights()
    for name, rows in {"word": 112, "position": CONTEXT, "token_type": 2}.items():
        weights.add(f"embeddings.{name}_embeddings.weight", rows, WIDTH)
    weights.norm("embeddings.LayerNorm")
    for layer in (f"encoder.layer.{i}." for i in range(LAYERS)):
        weights.encoder_layer(layer, "self")
        weights.norm(layer + "attention.output.LayerNorm")
        weights.norm(layer + "output.LayerNorm")
    sizes = {"vocab_size": 112, "max_position_embeddings": CONTEXT}
    return {
        "config.json": {"model_type": kind} | ENCODER | sizes,
        "model.safetensors": weights,
        "tokenizer.json": tokens or word_piece(),
        "tokenizer_config.json": {"tokenizer_class": tokenizer_class},
        "modules.json": modules("Pooling"),
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH},
    }


def roberta():
    frame = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    frame |= {"trim_offsets": True, "add_prefix_space": False}
    tokens = byte_level(["<s>", "<pad>", "</s>", "<unk>", "<mask>"], post_processor=frame)
    return bert("roberta", tokens, "RobertaTokenizer")


def dense(folder, outputs, inputs, residual=False, **config):
    weights = Weights(1)
    weights.linear("linear", outputs, inputs)
    if residual:
        weights.linear("residual", outputs, inputs, bias=False)
    config |= {"in_features": inputs, "out_features": outputs, "use_residual": residual}
    return {f"{folder}/config.json": config, f"{folder}/model.safetensors": weights}


def language_model(config, weights, head):
    if head:
        weights.add("lm_head.weight", 102, WIDTH)
    return {
        "config.json": config | {"vocab_size": 102, "bos_token_id": 0, "eos_token_id": 2},
        "model.safetensors": weights,
        "tokenizer.json": byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"]),
        "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "bos_token": "<|endoftext|>"},
    }


def llama(head=False, bias=False):
    weights = Weights()
    weights.add("model.embed_tokens.weight", 102, WIDTH)
    weights.norm("model.norm", bias=False)
    for layer in (f"model.layers.{i}." for i in range(LAYERS)):
        for name in "qkvo":
            weights.linear(f"{layer}self_attn.{name}_proj", WIDTH, WIDTH, bias)
        weights.linear(layer + "mlp.gate_proj", INNER, WIDTH, bias=False)
        weights.linear(layer + "mlp.up_proj", INNER, WIDTH, bias=False)
        weights.linear(layer + "mlp.down_proj", WIDTH, INNER, bias=False)
        weights.norm(layer + "input_layernorm", bias=False)
        weights.norm(layer + "post_attention_layernorm", bias=False)
    config = {"model_type": "llama", "max_position_embeddings": CONTEXT} | ENCODER
    return language_model(config | {"tie_word_embeddings": True}, weights, head)


def gpt2(head=False, inner=INNER):
    weights = Weights()
    weights.add("transformer.wte.weight", 102, WIDTH)
    weights.add("transformer.wpe.weight", CONTEXT, WIDTH, spread=2)
    weights.norm("transformer.ln_f")
    shapes = {"attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    shapes |= {"mlp.c_fc": (WIDTH, inner), "mlp.c_proj": (inner, WIDTH)}
    for layer in (f"transformer.h.{i}." for i in range(LAYERS)):
        for name, shape in shapes.items():
            weights.add(f"{layer}{name}.weight", *shape)
            weights.add(f"{layer}{name}.bias", shape[1])
        weights.norm(layer + "ln_1")
        weights.norm(layer + "ln_2")
    config = {"n_embd": WIDTH, "n_inner": inner, "n_head": HEADS, "n_layer": LAYERS}
    return language_model({"model_type": "gpt2", "n_positions": CONTEXT} | config, weights, head)


def vit(labels=3):
    weights = Weights()
    weights.add("vit.embeddings.cls_token", 1, 1, WIDTH)
    weights.add("vit.embeddings.position_embeddings", 1, 5, WIDTH)
    weights.add("vit.embeddings.patch_embeddings.projection.weight", WIDTH, 3, 4, 4)
    weights.add("vit.embeddings.patch_embeddings.projection.bias", WIDTH)
    for layer in (f"vit.encoder.layer.{i}." for i in range(LAYERS)):
        weights.encoder_layer(layer, "attention")
        weights.norm(layer + "layernorm_before")
        weights.norm(layer + "layernorm_after")
    weights.norm("vit.layernorm")
    weights.linear("classifier", labels, WIDTH)
    config = {"model_type": "vit", "image_size": 8, "patch_size": 4} | ENCODER
    return {
        "config.json": config | {"id2label": {i: "abc"[i] for i in range(labels)}},
        "model.safetensors": weights,
        "preprocessor_config.json": {"image_processor_type": "ViTImageProcessor", "size": 8},
    }


def wav2vec2():
    folder = Path(__file__).resolve().parents[1] / "data/wav2vec2"
    return {
        "config.json": json.loads((folder / "config.json").read_text()),
        "model.safetensors": (folder / "model.safetensors").read_bytes(),
        "vocab.json": json.loads((folder / "vocab.json").read_text()),
        "preprocessor_config.json": {"feature_extractor_type": "Wav2Vec2FeatureExtractor"},
    }
