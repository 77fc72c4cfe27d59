"""Writes tokenizers into GGUF files as llama.cpp's converter does, and compares what is read from
them with Hugging Face's tokenizers. Usage: gguf_files.py DRIVER"""

import base64
import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from harness import agrees, ask, cases_of, refusal
from kinds import BYTES, KINDS, TEKKEN, added_tokens, byte_level
from samples import texts
from tokenizers import Regex, Tokenizer, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre


def write(path, fields, architecture="llama"):
    """Each field is named as the writer's method for it."""
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in fields.items():
        if value is not None:
            getattr(writer, "add_" + name)(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def vocabulary(tokenizer, model):
    tokens = sorted(ids := tokenizer.get_vocab(), key=ids.get)
    types = [gguf.TokenType.BYTE if token in BYTES else gguf.TokenType.NORMAL for token in tokens]
    for id, token in tokenizer.get_added_tokens_decoder().items():
        types[id] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    return {"tokenizer_model": model, "token_list": tokens, "token_types": list(map(int, types))}


def gpt2(tokenizer, name):
    merges = [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
    fields = {"tokenizer_pre": name, "token_merges": merges}
    fields["bos_token_id"] = tokenizer.token_to_id("<|start|>")
    return tokenizer, vocabulary(tokenizer, "gpt2") | fields


def llama(kind):
    """SentencePiece joins any two symbols that make a token, so the reference gets those merges."""
    whole = json.loads(KINDS[kind]().to_str())
    ids = whole["model"]["vocab"]
    cuts = ((token[:at], token[at:]) for token in ids for at in range(1, len(token)))
    whole["model"]["merges"] = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
    tokenizer = Tokenizer.from_str(json.dumps(whole))
    fields = {"token_scores": [-float(id) for id in range(tokenizer.get_vocab_size())]}
    fields |= {"unk_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    fields["add_space_prefix"] = False if kind == "Gemma" else None
    return tokenizer, vocabulary(tokenizer, "llama") | fields


def bert():
    tokenizer = KINDS["WordPiece"]()
    fields = vocabulary(tokenizer, "bert")
    fields["token_list"] = [
        token if token[0] + token[-1] == "[]" else token[2:] if token[:2] == "##" else "▁" + token
        for token in fields["token_list"]
    ]
    return tokenizer, fields | {"unk_token_id": 100, "bos_token_id": 101, "sep_token_id": 102}


def t5():
    """The reference drops spaces as SentencePiece does, which t5-small's file only approaches."""
    tokenizer = KINDS["T5"]()
    whole = json.loads(tokenizer.to_str())
    spaces = [norm.Replace(Regex(" +"), " "), norm.Replace(Regex(r"\A | \z"), "")]
    tokenizer.normalizer = norm.Sequence([tokenizer.normalizer, *spaces])
    tokenizer.pre_tokenizer = pre.Metaspace()
    # The file has scores of 32 bits, and their last digits decide between equal cuts.
    scored = [(token, float(np.float32(score))) for token, score in whole["model"]["vocab"]]
    tokenizer.model = models.Unigram(scored, 2)
    return tokenizer, vocabulary(tokenizer, "t5") | {
        "token_scores": [score for _, score in scored],
        "precompiled_charsmap": base64.b64decode(whole["normalizer"]["precompiled_charsmap"]),
        "add_space_prefix": True,
        "remove_extra_whitespaces": True,
        "unk_token_id": 2,
        "eos_token_id": 1,
    }


FILES = {
    "gpt-2": lambda: gpt2(KINDS["GPT-2"](), "gpt-2"),
    "smollm": lambda: gpt2(KINDS["SmolLM2"](), "smollm"),
    "llama-bpe": lambda: gpt2(KINDS["Llama 3"](), "llama-bpe"),
    "qwen2": lambda: gpt2(KINDS["Qwen"](), "qwen2"),
    "tekken": lambda: gpt2(byte_level(TEKKEN), "tekken"),
    "llama": lambda: llama("Llama 2"),
    "gemma": lambda: llama("Gemma"),
    "bert": bert,
    "t5": t5,
}


def check_settings(path):
    tiny = {"tokenizer_model": "gpt2", "tokenizer_pre": "gpt-2", "token_merges": ["a b"]}
    tiny |= {"token_list": ["a", "b", "ab", "<s>", "</s>"], "token_types": [1, 1, 1, 3, 3]}
    framed = {"bos_token_id": 3, "eos_token_id": 4, "add_bos_token": True, "add_eos_token": True}
    assert ask(write(path, tiny | framed), ["aba"]) == [[[3, 2, 0, 4], [2, 0]]]
    framed["chat_template"] = (
        "{{ bos_token }}{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + "
        "message['content'] + '<|im_end|>' + '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
    )
    assert ask(write(path, tiny | framed), [{"messages": [{"role": "user", "content": "a"}]}]) == [
        "<s><|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
    ]
    spaced = {"tokenizer_model": "llama", "token_list": ["▁", "a", "▁a", "<s>", "<|end|>"]}
    spaced |= {"token_scores": [0.0] * 5, "bos_token_id": 3}
    for architecture, ids in ("llama", [3, 0, 2, 4, 0, 2]), ("phi3", [3, 0, 2, 4, 2]):
        assert ask(write(path, tiny | spaced, architecture), ["<s> a<|end|> a"]) == [
            [[3, *ids], ids]
        ]
    for change, cause in [
        ({"tokenizer_model": "rwkv"}, "rwkv"),
        ({"tokenizer_pre": "falcon"}, "falcon"),
        ({"tokenizer_pre": "phi-2 olmo"}, "phi-2 olmo"),
        ({"tokenizer_pre": None}, "ggml.pre"),
        ({"token_list": None}, "tokens is missing"),
        ({"token_types": [1]}, "has 1 entries, and there are 5 tokens"),
        ({"token_list": [b"a", b"b", b"ab", b"\xff", b"c"]}, "not valid UTF-8"),
        ({"token_merges": ["a c"]}, '"c" in merges'),
        ({"token_merges": ["ab"]}, "not two tokens"),
        ({"bos_token_id": 5}, "bos_token_id"),
        ({"add_eos_token": True}, "add_eos_token"),
        ({"tokenizer_model": "llama"}, "scores is missing"),
        ({"tokenizer_model": "bert"}, "unknown_token_id is missing"),
    ]:
        message = refusal(write(path, tiny | change))
        assert cause in message and path.name in message, (change, message)


if __name__ == "__main__":
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocabulary.gguf")
        for name, make in FILES.items():
            reference, fields = make()
            cases = cases_of(reference, texts(1000, added_tokens(reference)))
            passed &= agrees(name, write(path, fields), cases)
        check_settings(path)
    sys.exit(not passed)
