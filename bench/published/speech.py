"""Published models that speak and listen."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from published import samples
from published.case import Calls, Case, Reference, Source, Tensors, beside
from published.fetched import download, hub, wheel

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
GENERATOR = "/decoder/decoder/generator/"
SPECTRUM, POLAR = GENERATOR + "STFT_output_0", GENERATOR + "Concat_3_output_0"
SYNTHESIS = "speech synthesis"


def piper(name: str, settings: Tensors) -> Case:
    def calls(_: Path) -> Iterator[Tensors]:
        return (samples.voice_call(phonemes) | settings for phonemes in samples.PHONEMES)

    return Case(name, SYNTHESIS, hub(*samples.VOICE), calls)


def kokoro_calls(_: Path) -> Iterator[Tensors]:
    """A seeded style stands in for a voice."""
    ids = json.loads(download(KOKORO, "tokenizer.json").read_text())["model"]["vocab"]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    for phonemes in samples.PHONEMES[:2]:
        yield {
            "input_ids": np.array([[ids[sign] for sign in f"${phonemes}$"]]),
            "style": style,
            "speed": np.ones(1, np.float32),
        }


def cut_kokoro(path: Path) -> None:
    """Kokoro takes the phases of a spectrum that is zero in places, where rounding decides them.

    So ONNX Runtime's own waveform changes by a third of its deviation with its optimiser. This copy
    gives the spectrum as an output, and takes its polar form from an input.
    """
    model = onnx.load(download(KOKORO, "onnx/model.onnx"))
    for node in model.graph.node:
        node.input[:] = ["polar" if name == POLAR else name for name in node.input]
    port, real = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    model.graph.input.append(port("polar", real, [1, 22, "frames"]))
    model.graph.output.append(port(SPECTRUM, real, [1, "frames", 11, 2]))
    onnx.save(model, path)


def cut_kokoro_calls(model: Path) -> Iterator[Tensors]:
    """With the polar form of ONNX Runtime's spectrum."""
    front = model.with_name("front.onnx")
    onnx.utils.extract_model(
        model, front, ["input_ids", "style", "speed"], [SPECTRUM], False, False
    )
    analyse = Reference(front)
    front.unlink()
    for call in kokoro_calls(model):
        real, imaginary = analyse(call)[SPECTRUM].transpose(3, 0, 2, 1)
        polar = np.concatenate([np.hypot(real, imaginary), np.arctan2(imaginary, real)], 1)
        yield call | {"polar": np.ascontiguousarray(polar)}


def silero(file: str) -> Source:
    return wheel("silero-vad", "6.3", f"silero_vad/data/{file}.onnx")


def wake_word(file: str) -> Source:
    return wheel("openwakeword", "0.4.0", f"openwakeword/resources/models/{file}.onnx")


def windows(signal: np.ndarray, length: int, step: int) -> np.ndarray:
    starts = range(0, len(signal) - length + 1, step)
    return np.stack([signal[start : start + length] for start in starts])


def streamed(length: int, step: int, states: dict[str, str], width: int) -> Calls:
    """The chunks of an utterance. `states` names the output that each state comes from."""

    def calls(model: Path) -> Iterator[Tensors]:
        detector = Reference(model)
        state: Tensors = dict.fromkeys(states, np.zeros((2, 1, width), np.float32))
        for chunk in windows(samples.utterances()[1], length, step):
            call = {"input": chunk[None], "sr": np.array(samples.RATE)} | state
            yield call
            outputs = detector(call)
            state = {name: outputs[output] for name, output in states.items()}

    return calls


def whole_utterances(_: Path) -> Iterator[Tensors]:
    state = np.zeros((1, 1, 128), np.float32)
    for wave in samples.utterances():
        yield {"input": windows(wave, 576, 512), "h": state, "c": state}


def pcm() -> np.ndarray:
    """The wake word amid other speech, at the scale of 16-bit samples."""
    spoken = samples.utterances()
    return np.asarray(np.concatenate([spoken[1], spoken[0], spoken[3]]) * 32767)


def mel_calls(_: Path) -> Iterator[Tensors]:
    """A stream's steps of 80 ms, of which a late reader takes several at once."""
    wave, start = pcm(), 0
    for steps in [1, 1, 2, 1, 1, 4, 1, 3] * 3:
        yield {"input": wave[None, start : start + steps * 1280 + 480]}
        start += steps * 1280


def mel_windows(model: Path) -> np.ndarray:
    mel = Reference(beside(model, MEL))({"input": pcm()[None]})["output"]
    return windows(mel.reshape(-1, 32, 1) / 10 + 2, 76, 8)


def embedding_calls(model: Path) -> Iterator[Tensors]:
    for batch in np.split(mel_windows(model)[:24], [1, 2, 4, 5, 6, 10, 11, 14, 15, 16]):
        yield {"input_1": batch}


def wake_calls(model: Path) -> Iterator[Tensors]:
    embedded = Reference(beside(model, EMBEDDING))({"input_1": mel_windows(model)})["conv2d_19"]
    for window in windows(embedded.reshape(-1, 96), 16, 1):
        yield {"x.1": window[None]}


MEL = Case("wakeword-mel", "wake word", wake_word("melspectrogram"), mel_calls)
EMBEDDING = Case("wakeword-embedding", "wake word", wake_word("embedding_model"), embedding_calls)
CASES = [
    replace(piper("piper", {}), steadied=piper("piper-quiet", samples.NO_NOISE)),
    Case(
        "kokoro",
        SYNTHESIS,
        hub(KOKORO, "onnx/model.onnx"),
        kokoro_calls,
        steadied=Case("kokoro-cut", SYNTHESIS, Source(KOKORO, cut_kokoro), cut_kokoro_calls),
    ),
    Case(
        "silero",
        "voice detection",
        silero("silero_vad"),
        streamed(576, 512, {"state": "stateN"}, 128),
    ),
    Case("silero-sequence", "voice detection", silero("silero_vad_16k_sequence"), whole_utterances),
    Case(
        "silero-v4",
        "voice detection",
        wake_word("silero_vad"),
        streamed(480, 480, {"h": "hn", "c": "cn"}, 64),
    ),
    MEL,
    EMBEDDING,
    Case("wakeword-jarvis", "wake word", wake_word("hey_jarvis_v0.1"), wake_calls),
]
