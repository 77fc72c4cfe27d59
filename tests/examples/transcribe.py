"""Runs transcribe on a tiny model. Usage: transcribe.py PROGRAM"""

import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np

MODEL = Path(__file__).resolve().parents[1] / "data/wav2vec2"


def transcribe(path, status=0):
    done = subprocess.run([sys.argv[1], path, "--model", MODEL], capture_output=True, text=True)
    assert done.returncode == status, done
    return done.stdout + done.stderr


def chirps(path, seconds=0.12, rate=16000, channels=1):
    time = np.arange(round(seconds * rate)) / rate
    samples = np.round(9000 * (np.sin(2e5 * time**2) * np.cos(90 * time) ** 9)).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.repeat(channels).tobytes())
    return path


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "a.wav")
    # What transformers' model and greedy decoding give for these samples.
    expected = "ACAIA\n"
    assert transcribe(chirps(path)) == expected
    assert transcribe(chirps(path, channels=2)) == expected
    assert "shorter than" in transcribe(chirps(path, seconds=0.01), 1)
    assert "longer than" in transcribe(chirps(path, seconds=121, rate=100), 1)
    assert "config.json" in transcribe(MODEL / "config.json", 1)
