"""Models that turn speech into text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import transformers

from published import samples
from published.case import Case, Reference, Tensors, beside
from published.exported import pretrained
from published.fetched import hub

KIND = "speech recognition"
WHISPER = "Xenova/whisper-tiny"


def spectrograms(_: Path) -> Iterator[Tensors]:
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    for wave in samples.utterances()[2:4]:
        yield dict(extractor(wave, sampling_rate=samples.RATE, return_tensors="np"))


def whisper_steps(model: Path) -> Iterator[Tensors]:
    """The prompt takes one branch of the merged decoder, and each token after it the other."""
    decoder, encoder = Reference(model), Reference(beside(model, ENCODER))
    tokenizer = transformers.AutoTokenizer.from_pretrained(WHISPER)
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    pasts = [name for name in decoder.inputs if name.startswith("past")]
    call: Tensors = {
        "input_ids": np.array([tokenizer.convert_tokens_to_ids(prompt)]),
        "encoder_hidden_states": encoder(next(spectrograms(model)))["last_hidden_state"],
        "use_cache_branch": np.array([False]),
    } | dict.fromkeys(pasts, np.zeros((1, 6, 0, 64), np.float32))
    for step in range(12):
        yield call
        outputs = decoder(call)
        call = call | {
            "input_ids": outputs["logits"][:, -1:].argmax(-1),
            "use_cache_branch": np.array([True]),
        }
        for name in pasts:
            if step == 0 or ".decoder." in name:
                call[name] = outputs[name.replace("past_key_values", "present")]


def waves(_: Path) -> Iterator[Tensors]:
    for wave in samples.utterances()[:3]:
        yield {"input_values": ((wave - wave.mean()) / wave.std())[None]}


ENCODER = Case("whisper-encoder", KIND, hub(WHISPER, "onnx/encoder_model.onnx"), spectrograms)
DECODER = Case(
    "whisper-decoder", KIND, hub(WHISPER, "onnx/decoder_model_merged.onnx"), whisper_steps
)


def quantised(case: Case, file: str) -> Case:
    source = hub(WHISPER, f"onnx/{file}_quantized.onnx")
    return Case(f"{case.name}-int8", KIND, source, case.calls, unrounded=case)


CASES = [
    ENCODER,
    quantised(ENCODER, "encoder_model"),
    DECODER,
    quantised(DECODER, "decoder_model_merged"),
    pretrained(
        "wav2vec2",
        KIND,
        "facebook/wav2vec2-base-960h",
        "AutoModelForCTC",
        waves,
        {"input_values": {0: "batch", 1: "samples"}},
        {"logits": {0: "batch", 1: "frames"}},
    ),
]
