"""A tokenizer of each kind: a published one where there is an open one, and else one that is
trained here and has the steps of that family's files."""

import json
from collections import Counter

from harness import published
from samples import texts
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import decoders as de
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN = LLAMA3.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def load(name):
    tokenizer = Tokenizer.from_file(str(published(name) / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def start_with(tokenizer, token):
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{token} $A", special_tokens=[(token, tokenizer.token_to_id(token))]
    )


def byte_level(pattern, composes=False):
    """Qwen's composes, and Llama 3's has a start token and takes a word that is a token whole."""
    tokenizer = Tokenizer(models.BPE())
    steps = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    # Merges from whole texts cross the cuts, so a cut in the wrong place changes the ids.
    tokenizer.pre_tokenizer = steps
    trainer = trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(texts(1500, seed=1), trainer)
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split(Regex(pattern), "isolated"), steps])
    tokenizer.decoder = de.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    if composes:
        tokenizer.normalizer = norm.NFC()
    else:
        tokenizer.model.ignore_merges = True
        start_with(tokenizer, "<|start|>")
    return tokenizer


def byte_fallback(style):
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre.Metaspace(split=False)
    corpus = [text.replace("<", "") for text in texts(1500, seed=1)]
    # The trainer would choose at random among characters that are equally rare.
    common = [
        character for character, _ in Counter("".join(corpus).replace(" ", "▁")).most_common(400)
    ]
    trainer = trainers.BpeTrainer(
        vocab_size=2000, initial_alphabet=common, limit_alphabet=400, show_progress=False
    )
    learner.train_from_iterator(corpus, trainer)
    learned = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *BYTES, *learned["vocab"]]
    model = models.BPE(
        {token: id for id, token in enumerate(tokens)},
        [tuple(merge) for merge in learned["merges"]],
        unk_token="<unk>",
        fuse_unk=True,
        byte_fallback=True,
    )
    tokenizer = Tokenizer(model)
    decoders = [de.Replace("▁", " "), de.ByteFallback(), de.Fuse()]
    if style == "prepend":
        tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    elif style == "metaspace":
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = norm.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
        tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ("\n\n", "▁▁", "</p>")])
    tokenizer.decoder = de.Sequence(decoders + [de.Strip(" ", 1, 0)] * (style != "gemma"))
    tokenizer.add_special_tokens(tokens[:3])
    start_with(tokenizer, "<s>")
    return tokenizer


KINDS = {
    "WordPiece": lambda: load("sentence-transformers/all-MiniLM-L6-v2"),
    "GPT-2": lambda: load("openai-community/gpt2"),
    "SmolLM2": lambda: load("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "Llama 3": lambda: byte_level(LLAMA3),
    "Qwen": lambda: byte_level(QWEN, composes=True),
    "Llama 2": lambda: byte_fallback("prepend"),
    "Mistral": lambda: byte_fallback("metaspace"),
    "Gemma": lambda: byte_fallback("gemma"),
    "T5": lambda: load("tokenizers/google-t5/t5-small"),
    "XLM-R": lambda: load("tokenizers/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
}


def added_tokens(tokenizer):
    return [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())]
