"""Writes tests/data/families: what Hugging Face's libraries give for a model of each family, and
some of those models as llama.cpp's converter writes them.

Usage: families.py LLAMA_CPP_SOURCE WHISPER_TINY. Needs transformers, sentence-transformers and
soundfile. Run it with tests/examples and tests/models in PYTHONPATH.
"""

import json
import sys
import tempfile
from pathlib import Path

import family_cases as cases
import soundfile
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tiny_models import write

OUT = cases.DATA / "families"


def rounded(values):
    return [round(value, 5) for value in values.flatten().tolist()]


def generate(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.generation_config.eos_token_id = None
    prompts = [torch.tensor([prompt]) for prompt in cases.PROMPTS]

    def tokens(prompt, **options):
        ids = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        return ids[0, prompt.shape[1] :].tolist()

    return {
        "logits": [rounded(model(prompt).logits[0, -1]) for prompt in prompts],
        "tokens": [tokens(prompt, max_new_tokens=64) for prompt in prompts],
        "beams": [tokens(prompt, max_new_tokens=12, num_beams=3) for prompt in prompts],
    }


def embed(folder):
    return rounded(SentenceTransformer(folder).encode(cases.TEXTS))


def convert(folder, target):
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    import conversion
    import gguf

    config = json.loads(Path(folder, "config.json").read_text())
    loaded = transformers.AutoConfig.from_pretrained(folder)
    kinds = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    kind = transformers.BertModel if loaded.model_type == "bert" else kinds[type(loaded)]
    config["architectures"] = [kind.__name__]
    if loaded.model_type == "gpt2":
        config |= {"n_ctx": loaded.n_positions, "layer_norm_epsilon": loaded.layer_norm_epsilon}
    Path(folder, "config.json").write_text(json.dumps(config))
    base = conversion.get_model_class(kind.__name__)

    # It knows vocabularies by their ids for a text, and these are made up.
    class Converter(base):
        model_arch = base.model_arch

        def get_vocab_base_pre(self, tokenizer):
            return "bert-bge" if loaded.model_type == "bert" else "gpt-2"

        def set_vocab(self):
            super().set_vocab() if loaded.model_type == "bert" else self._set_vocab_gpt2()

    Converter(Path(folder), gguf.LlamaFileType.ALL_F32, target, model_name=target.stem).write()


def transcripts(folder):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    words = soundfile.read(cases.DATA / "speech/words.ogg", dtype="float32")[0]
    for name, (samples, how) in cases.recordings(words).items():
        whole = {"truncation": False, "padding": "longest"} if name == "long" else {}
        inputs = processor(
            samples, sampling_rate=16000, return_tensors="pt", return_attention_mask=True, **whole
        )
        timed = how.get("timestamps", False)
        out = model.generate(
            **inputs,
            language=how.get("language"),
            task="translate" if how.get("translate") else "transcribe",
            return_timestamps=timed,
            return_segments=True,
        )

        def text(ids):
            return processor.decode(ids, skip_special_tokens=True)

        parts = out["segments"][0] if timed else []
        segments = [[float(p["start"]), float(p["end"]), text(p["tokens"])] for p in parts]
        yield name, {"text": text(out["sequences"][0]), "segments": segments}


def main():
    OUT.mkdir(exist_ok=True)
    results = dict(transcripts(sys.argv[2]))
    for name, model in (cases.LANGUAGE | cases.ENCODERS).items():
        with tempfile.TemporaryDirectory() as folder:
            write(model, Path(folder))
            results[name] = (generate if name in cases.LANGUAGE else embed)(folder)
            if name in cases.CONVERTED:
                convert(folder, OUT / f"{name}.gguf")
    lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in results.items())
    (OUT / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
