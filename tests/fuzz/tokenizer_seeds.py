"""A small tokenizer of each kind, as tokenizer.json has it and as GGUF's metadata has it."""

import base64
import struct

TEXTS = ["ab abc, A!", " <s>a\u0301é 12\t中\r\n😀</s> it's ", ""]
SPECIAL = ["<unk>", "<s>", "</s>"]
WORD_PIECES = [*SPECIAL, "a", "ab", "##b", "##c", "e", ",", "中"]
BYTE_LEVEL = [*SPECIAL, *"abcĠĊÃ©1", "ab", "Ġab", "abc"]
MARKED = [*SPECIAL, *"abc▁", "ab", "▁ab", "abc", "<0xC3>", "<0xA9>", "<0x0A>"]

Json = dict[str, object]


def character_map() -> bytes:
    """SentencePiece's trie, with the one rule that a tab becomes a space."""
    units = [0] * 10
    units[9], units[8] = 1 << 10 | 1 << 8 | 9, 1 << 31
    return struct.pack("<11I", 40, *units) + b" \0"


def step(kind: str, **settings: object) -> Json:
    return {"type": kind, **settings}


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def json_tokenizers() -> list[Json]:
    template = step(
        "TemplateProcessing",
        single=[{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        special_tokens={"<s>": {"ids": [1]}},
    )
    word_piece: Json = {
        "model": step("WordPiece", vocab=numbered(WORD_PIECES), unk_token="<unk>"),
        "normalizer": step("BertNormalizer", lowercase=True),
        "pre_tokenizer": step("BertPreTokenizer"),
        "post_processor": step("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
        "decoder": step("WordPiece", prefix="##", cleanup=True),
    }
    splitting = [
        step("Digits", individual_digits=True),
        step("Split", pattern={"Regex": r" ?\p{L}+|\s+(?!\S)"}, behavior="Isolated"),
        step("ByteLevel", add_prefix_space=False, use_regex=True),
    ]
    byte_level: Json = {
        "model": step("BPE", vocab=numbered(BYTE_LEVEL), merges=["a b", "Ġ ab", "ab c"]),
        "normalizer": step("NFC"),
        "pre_tokenizer": step("Sequence", pretokenizers=splitting),
        "decoder": step("ByteLevel"),
    }
    marking = [step("Prepend", prepend="▁"), step("Replace", pattern={"String": " "}, content="▁")]
    unmarking = [
        step("Replace", pattern={"String": "▁"}, content=" "),
        *(step("ByteFallback"), step("Fuse"), step("Strip", content=" ", start=1, stop=0)),
    ]
    byte_fallback: Json = {
        "model": step(
            "BPE",
            vocab=numbered(MARKED),
            merges=[["a", "b"], ["▁", "ab"], ["ab", "c"]],
            unk_token="<unk>",
            byte_fallback=True,
            fuse_unk=True,
        ),
        "normalizer": step("Sequence", normalizers=marking),
        "post_processor": template,
        "decoder": step("Sequence", decoders=unmarking),
    }
    cleaning = [
        step("Precompiled", precompiled_charsmap=base64.b64encode(character_map()).decode()),
        step("Strip", strip_left=False, strip_right=True),
        *(step("NFKD"), step("StripAccents"), step("Lowercase")),
    ]
    metaspace = step("Metaspace", replacement="▁", prepend_scheme="first")
    words = [step("Punctuation", behavior="MergedWithNext"), step("WhitespaceSplit"), metaspace]
    scores = [[token, -0.5 * index] for index, token in enumerate(MARKED)]
    unigram: Json = {
        "model": step("Unigram", vocab=scores, unk_id=0, byte_fallback=True),
        "normalizer": step("Sequence", normalizers=cleaning),
        "pre_tokenizer": step("Sequence", pretokenizers=words),
        "decoder": metaspace,
    }
    added = [
        {"id": 1, "content": "<s>", "special": True, "normalized": False, "rstrip": True},
        {"id": 20, "content": "it", "single_word": True, "normalized": True, "lstrip": True},
    ]
    kinds = [word_piece, byte_level, byte_fallback, unigram]
    return [kind | {"added_tokens": added} for kind in kinds]


def gguf_tokenizers() -> list[Json]:
    def metadata(model: str, tokens: list[str], **settings: object) -> Json:
        types = [2, 3, 3] + [1] * (len(tokens) - 3)
        settings |= {"model": model, "tokens": tokens, "token_type": types}
        settings |= {"bos_token_id": 1, "eos_token_id": 2}
        return {f"tokenizer.ggml.{key}": value for key, value in settings.items()}

    scores = [-0.5 * index for index in range(len(MARKED))]
    merges = ["a b", "Ġ ab", "ab c"]
    return [
        metadata("bert", [*SPECIAL, "▁a", "▁ab", "b", "c", "▁,"]),
        *(metadata("gpt2", BYTE_LEVEL, merges=merges, pre=pre) for pre in ("smollm", "qwen2")),
        metadata("llama", MARKED, scores=scores) | {"tokenizer.chat_template": "{{ messages }}"},
        metadata(
            "t5",
            MARKED,
            scores=scores,
            precompiled_charsmap=character_map(),
            remove_extra_whitespaces=True,
            add_space_prefix=True,
        ),
    ]
