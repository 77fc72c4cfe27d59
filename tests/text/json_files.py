"""Compares each kind of tokenizer.json with Hugging Face's tokenizers. Usage: SCRIPT DRIVER"""

import json
import random
import sys
import tempfile
from pathlib import Path

from harness import agrees, cases_of
from kinds import KINDS, added_tokens
from samples import texts


def agrees_in_folder(name, tokenizer, settings, cases):
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save(f"{folder}/tokenizer.json")
        Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
        return agrees(name, folder, cases)


def cleaned(text):
    """As transformers' clean_up_tokenization."""
    for spaced in " .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're":
        text = text.replace(spaced, spaced.strip())
    return text


def check_cleaning(name, reference):
    """A folder may ask for that, which transformers then does for all but BPE."""
    rng, parts = random.Random(0), [*"   ''.,?!ntms", "ve", "re", "é"]
    given = ["".join(rng.choices(parts, k=8)) for _ in range(1000)]
    clean = str if name == "Qwen" else cleaned
    cases = [(ids, list(map(clean, both))) for ids, both in cases_of(reference, given)[1000:]]
    settings = {"clean_up_tokenization_spaces": True}
    return agrees_in_folder(name + ", cleaned up", reference, settings, cases)


def check_llama_class():
    """transformers gives Llama 2's file the steps that Mistral's has."""
    cases = cases_of(KINDS["Mistral"](), texts(1000, ["<s>", "</s>"]))
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": False}
    return agrees_in_folder("LlamaTokenizer", KINDS["Llama 2"](), settings, cases)


passed = check_llama_class()
for name, make in KINDS.items():
    reference = make()
    cases = cases_of(reference, texts(10_000, added_tokens(reference)))
    if name in ("WordPiece", "Llama 3", "Llama 2", "T5"):
        word = "".join(random.Random(0).choices("etaoinshr", k=10**6))
        ids = reference.encode_batch_fast([word], add_special_tokens=False)[0].ids
        frame = reference.encode("").ids
        split = 0 if name == "T5" else 1
        cases.append((word, [frame[:split] + ids + frame[split:], ids]))
    if name in ("WordPiece", "GPT-2", "Qwen", "T5"):
        # A model may write any ids, and so bytes that make no character.
        rng = random.Random(0)
        for _ in range(2000):
            ids = rng.choices(range(rng.choice([256, 3000])), k=rng.randint(0, 8))
            cases.append((ids, [reference.decode(ids, skip) for skip in (False, True)]))
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        reference.save(file.name, pretty=False)
        passed &= agrees(name, file.name, cases)
    if name in ("WordPiece", "Qwen", "T5"):
        passed &= check_cleaning(name, reference)
sys.exit(not passed)
