"""Writes tests/data/model_settings.json: what Hugging Face's libraries give for each setting.

Needs transformers, sentence-transformers and pillow. Run it with tests/examples in PYTHONPATH.
"""

import json
import tempfile
from pathlib import Path

import setting_cases as cases
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tiny_models import write


def rounded(values):
    return [[round(value, 6) for value in row] for row in values.tolist()]


def embed(case, folder):
    name = case.options.get("prompt_name")
    model = SentenceTransformer(folder)
    return rounded(model.encode(cases.TEXTS, prompt_name=name, normalize_embeddings=True))


def similarities(case, folder):
    model = SentenceTransformer(folder)
    vectors = model.encode(cases.TEXTS)
    return rounded(model.similarity(vectors, vectors))


def continuation(case, folder, tokenize):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    own = case.model.get(cases.GENERATION, {})
    limit = (
        {} if any(key.startswith("max_") for key in own) else {"max_new_tokens": cases.NEW_TOKENS}
    )
    stops = own.get("eos_token_id", [model.config.eos_token_id])
    prompt = torch.tensor([tokenize(tokenizer)["input_ids"]])
    ids = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), eos_token_id=stops, **limit
    )
    new = [token for token in ids[0, prompt.shape[1] :].tolist() if token not in stops]
    return tokenizer.decode(new, skip_special_tokens=True)


def generate(case, folder):
    return continuation(case, folder, lambda tokenizer: tokenizer(cases.PROMPT))


def chat(case, folder):
    messages = []

    def tokenize(tokenizer):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True)

    for message in cases.MESSAGES:
        messages.append({"role": "user", "content": message})
        messages.append({"role": "assistant", "content": continuation(case, folder, tokenize)})
    return "\n".join(message["content"] for message in messages[1::2])


def classify(case, folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pipeline = transformers.pipeline("image-classification", folder, image_processor=processor)
    return {best["label"]: round(best["score"], 6) for best in pipeline(str(cases.PHOTO))}


def transcribe(case, folder):
    samples = cases.write_recording(case, Path(folder, "a.wav"))
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = extractor(samples, sampling_rate=case.options.get("rate", 16000), return_tensors="pt")
    frames = transformers.AutoModelForCTC.from_pretrained(folder)(**inputs).logits.argmax(-1)
    return transformers.AutoTokenizer.from_pretrained(folder).decode(frames[0])


def main():
    tasks = {
        task.__name__: task for task in (embed, similarities, generate, chat, classify, transcribe)
    }
    lines = []
    for name, case in cases.FOLLOWED.items():
        with tempfile.TemporaryDirectory() as folder:
            write(case.model, Path(folder))
            lines.append(f"{json.dumps(name)}: {json.dumps(tasks[case.task](case, folder))}")
    file = Path(__file__).resolve().parents[1] / "data/model_settings.json"
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
