"""The commands, flags and exit codes of version 0.1. Usage: program.py ONEDNNL FOLDER"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MODEL = Path(sys.argv[2], "affine.onnx")


def run(*words, code=0):
    done = subprocess.run([sys.argv[1], *words], capture_output=True, text=True)
    assert done.returncode == code, (words, done.stderr)
    return done.stdout


with tempfile.TemporaryDirectory() as folder:
    given, result, picture, trace = (Path(folder, n) for n in ("i.npz", "o.npz", "p.svg", "t.json"))
    np.savez(given, x=np.ones((1, 2), np.float32))
    common = [MODEL, "--inputs", given, "--threads", "1", "--precision", "f32"]
    run("run", *common, "--outputs", result)
    assert np.load(result)["y"].tolist() == [[15, 27, 39]]
    figures = json.loads(run("bench", *common, "--seconds", "0.01", "--json"))
    assert {"load_ms", "first_ms", "median_ms", "peak_mb", "calls", "threads"} <= figures.keys()
    run("explain", *common, "--profile", "--svg", picture, "--trace", trace)
    assert "<svg" in picture.read_text() and json.loads(trace.read_text())
    for precision in ("bf16", "int8", "int4"):
        run("explain", MODEL, "--precision", precision)
    assert "Tensor<f32, 2" in run("inspect", MODEL)
    assert "inspect" in run("--help") and run("--version")
    run("inspect", Path(folder, "absent.onnx"), code=1)
    run("unknown", code=2)
