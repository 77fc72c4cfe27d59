"""Writes tests/data/tokenizer_ids.json: texts, and the ids that Hugging Face gives them.

Needs transformers, and the models below in $ONEDNNL_MODELS/<owner>/<name>.
"""

import json
import os
import random
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

OUT = Path(__file__).resolve().parents[1] / "data/tokenizer_ids.json"
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]

PHRASES = [
    *["", " ", "\n", "a", "Hello, world!", "The cat sat on the mat.", "UPPER lower MiXeD"],
    *["it's we'll THEY'RE I'd 'twas don’t", "unaffordability", "x" * 100, "x" * 101],
    *["café naïve Ångström", "cafe\u0301 n\u0303", "İstanbul ışık", "Straße ẞ", "Tiếng Việt"],
    *["ΟΔΥΣΣΕΥΣ ὁδός", "Привет, мир", "שָׁלוֹם", "مَرْحَبًا", "नमस्ते दुनिया", "สวัสดีครับ"],
    *["你好，世界。", "東京タワーへ行きます", "안녕하세요", "\u1112\u1161\u11ab", "𠮷野家\uf900"],
    *["😀", "👩‍👩‍👧 👍🏽", "🇳🇴❤️", "ﬁne Ｗｉｄｅ 𝐛𝐨𝐥𝐝", "z\u0301\u0316\u0327a\u0316\u0301"],
    *["a  b   c    ", "   lead", "\t\ttab\r\n\r\n", "\n\n\n \n", "a\xa0b\u3000c\u2003\u2028d"],
    *[
        "a \u180e b",
        "x\x85y\x0b\x0cz \x1c\x1f!",
        "nul\0\x04\x7f",
        "\ufeffzero\u200bwi\xaddth\ufffd",
    ],
    *["\ue000\u0378\U0010ffff", "0", "1234567890", "3.14159 -2e10", "1,000,000 on 2024-02-29"],
    *["x² ½ Ⅷ ٣٤ ５", "B2B mp3 4x4", "$5+€3=£? ^_^ `a|b` ~", "«wait…» — ¿qué?", "##ing #tag"],
    *["if (a != b) { return a->c[0]; }", "def f():\n    pass\n", "path/to/some_file.tar.gz"],
    *["[CLS]", "a [MASK] b[SEP][PAD]", "[mask] [UNK", "<|endoftext|>", "a <|endoftext|> b"],
    *["<|im_start|>user\nHi<|im_end|>\n", "<|im_<|im_end|>|>", "Ġ Ċ ▁"],
]

# Short, since each is stored once for every small tokenizer.
PROBES = [
    "",
    "It's  a--b-c 12345 x²\n\n end ",
    "-Cafe\u0301 \u1112\u1161\u11ab İ 世界 a\u0301\u0323\x04 qq\u0958",
    "a <m> b<m>c  <m>\t<mm> CAFÉ café_ café",
]


def texts():
    rng = random.Random(0)
    found = list(PHRASES)
    short = [phrase for phrase in PHRASES if len(phrase) < 30]
    while len(found) < 200:
        text = rng.choice(["", " ", "  ", "\n", "'"]).join(rng.sample(short, 2))
        if text not in found:
            found.append(text)
    return found


def published(name, inputs):
    # AutoTokenizer in transformers 5 gives SmolLM2 the pre-tokenizer of GPT-2, without the Digits
    # step that its tokenizer.json has. This class follows the file.
    file = Path(os.environ["ONEDNNL_MODELS"], name, "tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file))
    return [tokenizer(text, padding=False, truncation=False)["input_ids"] for text in inputs]


def small_bpe():
    """Trained on unsplit text, so that its merges cross every boundary that a split can make."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pairs = [text[i : i + 3] for text in PROBES for i in range(len(text))]
    trainer = trainers.BpeTrainer(vocab_size=200, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator([text for text in pairs if "q" not in text], trainer)
    return json.loads(tokenizer.to_str())


def small_word_piece():
    letters = sorted(set("".join(PROBES) + "éÉ\u0307iI") - set(" \n\tq"))
    tokens = ["[UNK]", "it", "caf", "##fe", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return json.loads(tokenizer.to_str())


def changes(bases):
    """Pairs of a small tokenizer's name and a change to it, as a JSON merge patch."""
    byte_level = bases["bpe"]["pre_tokenizer"]
    size = len(bases["bpe"]["model"]["vocab"])

    def cut(*steps):
        return "bpe", {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}

    def split(pattern, behavior, invert=False):
        step = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
        return cut(step, byte_level)

    def added(base, contents, **flags):
        plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
        first = len(bases[base]["model"]["vocab"])
        tokens = [plain | flags | {"id": first + i, "content": c} for i, c in enumerate(contents)]
        return {"added_tokens": tokens}

    yield "bpe", {}
    yield "bpe", {"model": {"merges": [" ".join(m) for m in bases["bpe"]["model"]["merges"][:9]]}}
    yield "bpe", {"model": {"unk_token": "<unk>"}}
    yield "bpe", {"model": {"unk_token": "<unk>", "fuse_unk": True}}
    for ignore in [False, True]:
        model = {"ignore_merges": ignore, "vocab": {"Ġ12345": size}}
        yield "bpe", {"model": model, "pre_tokenizer": {"use_regex": True}}
    yield "bpe", {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]}}
    yield "bpe", {"pre_tokenizer": {"add_prefix_space": True}} | added("bpe", ["<m>"])
    yield cut({"type": "Digits", "individual_digits": False}, byte_level)
    yield cut(byte_level, {"type": "Digits", "individual_digits": True})
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        yield split({"String": "-"}, behavior)
        yield split({"Regex": r"\p{L}"}, behavior, invert=True)
    yield split({"Regex": r"(?i:'S)|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)"}, "Isolated")
    yield split({"Regex": r"\d*"}, "MergedWithNext")
    for flag in ["single_word", "lstrip", "rstrip"]:
        yield "bpe", added("bpe", ["café", "<m", "<m>"], **{flag: True})

    frame = {"cls": ["a", 1], "sep": ["b", 2]}
    roberta = {"type": "RobertaProcessing", "trim_offsets": True, "add_prefix_space": False}
    template = {
        "type": "TemplateProcessing",
        "single": [
            {"SpecialToken": {"id": "s", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
        "pair": [],
        "special_tokens": {"s": {"id": "s", "ids": [3, 4], "tokens": ["a", "b"]}},
    }
    yield "bpe", {"post_processor": roberta | frame}
    yield "bpe", {"post_processor": {"type": "Sequence", "processors": [byte_level, template]}}
    yield "word_piece", {"post_processor": {"type": "BertProcessing"} | frame}
    yield "word_piece", {"model": {"max_input_chars_per_word": 4}}

    flags = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    for flag in flags:
        yield (
            "word_piece",
            {"normalizer": {"type": "BertNormalizer"} | {f: f == flag for f in flags}},
        )
    bert = {"normalizer": {"type": "BertNormalizer"} | dict.fromkeys(flags, True)}
    for normalized in [False, True]:
        yield "word_piece", bert | added("word_piece", ["CAFÉ"], normalized=normalized)


def patched(base, patch):
    if not isinstance(base, dict) or not isinstance(patch, dict):
        return patch
    return base | {key: patched(base.get(key), value) for key, value in patch.items()}


def variant(bases, name, patch):
    tokenizer = Tokenizer.from_str(json.dumps(patched(bases[name], patch)))
    return {"base": name, "patch": patch, "ids": [tokenizer.encode(text).ids for text in PROBES]}


def main():
    inputs = texts()
    bases = {"bpe": small_bpe(), "word_piece": small_word_piece()}
    sections = {
        "texts": inputs,
        **{name: published(name, inputs) for name in MODELS},
        "probes": PROBES,
        "bases": bases,
        "variants": [variant(bases, *change) for change in changes(bases)],
    }
    lines = [
        f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in sections.items()
    ]
    OUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
