"""Runs vad on made-up vowels, beside ONNX Runtime. Usage: vad.py PROGRAM"""

import os
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnxruntime

MODEL = Path(os.environ.get("ONEDNNL_MODELS", "."), "silero-vad/silero_vad.onnx")
SPOKEN = [(0.5, 1.5), (2.5, 3.2)]


def vowels(rate):
    """The harmonics of a gliding pitch, shaped by three formants that move, between silences."""
    time = np.arange(4 * rate) / rate
    pitch = 120 + 25 * np.sin(5 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = [520 + 220 * np.sin(19 * time), 1500 + 500 * np.cos(13 * time), 2500]
    samples = sum(
        np.sin(k * phase) / k / (1 + ((k * pitch - formant) / 60) ** 2)
        for k in range(1, 26)
        for formant in formants
    )
    loud = sum(np.clip(40 * np.minimum(time - start, end - time), 0, 1) for start, end in SPOKEN)
    return np.round(30000 * samples * loud).astype("<i2")


def found_by_us(samples, rate, *options):
    with tempfile.NamedTemporaryFile(suffix=".wav") as recording:
        with wave.open(recording.name, "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        out = subprocess.check_output([sys.argv[1], recording.name, *options], text=True)
    return np.float64([line.split() for line in out.splitlines()]).reshape(-1, 2)


def chances(samples):
    session = onnxruntime.InferenceSession(MODEL)
    padded, state = np.float32(np.pad(samples / 32768, (64, 512))), np.zeros((2, 1, 128), "f")
    for at in range(0, len(samples), 512):
        feed = {"input": padded[None, at : at + 576], "state": state, "sr": np.array(16000)}
        chance, state = session.run(None, feed)
        yield chance.item()


if not MODEL.exists():
    assert not os.environ.get("ONEDNNL_REQUIRE_MODELS"), f"{MODEL} is required"
    print(f"skipped: there is no {MODEL}, which ./dev test fetches")
    sys.exit(77)

found = found_by_us(vowels(16000), 16000)
np.testing.assert_allclose(found, SPOKEN, atol=0.15)
np.testing.assert_allclose(found_by_us(vowels(44100), 44100), found, atol=0.065)
# Each stretch starts where ONNX Runtime's chance first reaches the threshold.
times = np.flatnonzero(np.fromiter(chances(vowels(16000)), float) >= 0.9) * 0.032
starts = [times[0], times[times > 2][0]]
strict = found_by_us(vowels(16000), 16000, "--threshold", "0.9", "--model", MODEL)
np.testing.assert_allclose(strict[:, 0], starts, atol=1e-3)
assert found_by_us(np.zeros(16000, "<i2"), 16000).size == 0
