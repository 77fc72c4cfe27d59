"""Runs the examples and the program on OpenCL. Usage: programs.py BUILD_FOLDER [train]"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from pictures import write_bars

PHOTO = Path(__file__).resolve().parents[2] / "examples/data/chelsea.png"
MODELS = Path(os.environ.get("ONEDNNL_MODELS", "."))
GPT2 = "openai-community/gpt2"
NEEDED = ["microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2", GPT2]
BUILD = Path(sys.argv[1])
OPENCL = ["--device", "opencl"]


def run(program, *words, status=0, **variables):
    path = BUILD / ("src/cli" if program == "onednnl" else "examples") / program
    done = subprocess.run(
        [path, *words], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == status, done
    return done


def check_program(folder):
    model, inputs, outputs, cache = (folder / name for name in ("m.onnx", "i.npz", "o.npz", "k"))
    header = '<ir_version: 10, opset_import: ["": 18]> graph'
    onnx.save(onnx.parser.parse_model(header + "(float[3] x) => (float[3] y) {y = Relu(x)}"), model)
    np.savez(inputs, x=np.float32([-1, 2, 3]))
    command = ["onednnl", "run", model, "--inputs", inputs, "--outputs", outputs]
    run(*command, *OPENCL, "--kernel-cache", cache)
    assert list(np.load(outputs)["y"]) == [0, 2, 3]
    assert "[OpenCL elementwise]" in run("onednnl", "explain", model, *OPENCL).stdout

    def refusal(*words, **variables):
        return run(*command, *words, status=1, **variables).stderr

    cache.write_bytes(damaged := cache.read_bytes()[:-9])
    assert re.search(f"damaged.*{cache} is an old", refusal(*OPENCL, "--kernel-cache", cache))
    assert cache.read_bytes() == damaged
    assert "--kernel-cache is for" in refusal("--device", "cpu", "--kernel-cache", cache)
    assert "is a folder" in refusal(*OPENCL, "--kernel-cache", folder)
    outputs.unlink()
    assert "cannot write" in refusal(*OPENCL, "--kernel-cache", folder / "absent/k")
    assert "a file of its own" in refusal(*OPENCL, "--kernel-cache", f"{folder}/./o.npz")
    assert not outputs.exists()
    (nothing := folder / "nothing").mkdir()
    assert "the OpenCL driver is missing" in refusal(*OPENCL, OCL_ICD_VENDORS=str(nothing))
    hidden = {"OCL_ICD_VENDORS": str(nothing), "CUDA_VISIBLE_DEVICES": ""}
    assert "there is no GPU for CUDA or OpenCL" in refusal("--device", "gpu", **hidden)
    assert re.search("NVIDIA's driver is missing|CUDA", refusal("--device", "cuda", **hidden))
    assert "no `ld`" in refusal(*OPENCL, PATH=str(nothing), POCL_CACHE_DIR=str(folder / "cold"))


def check_examples(folder):
    def labels(text):
        return [(float(share), name) for share, name in re.findall(r"([\d.]+)%  (.+)", text)]

    expected = labels(run("classify", PHOTO).stdout)
    for start in range(2):
        # The second has no use of PoCL's own cache.
        cold = {"POCL_CACHE_DIR": str(folder / "second")} if start else {}
        done = run("classify", PHOTO, *OPENCL, "--kernel-cache", folder / "kernels", **cold)
        assert ("[0 kernels built from source]" in done.stderr) == (start == 1), done
        for (share, name), (want, label) in zip(labels(done.stdout), expected, strict=True):
            assert name == label and abs(share - want) <= 0.011, done

    texts = ["--json", "A cat sits.", "The dog barks at night."]
    there, here = (json.loads(run("embed", *texts, *device).stdout) for device in (OPENCL, []))
    np.testing.assert_allclose(there, here, atol=2e-6)

    prompt = ["--model", GPT2, "--prompt", "The sky is", "--temperature", "0", "--max-tokens", "5"]
    assert run("generate", *prompt, *OPENCL).stdout == run("generate", *prompt).stdout


def check_training(folder):
    write_bars(folder, "train", 320)
    write_bars(folder, "t10k", 50)

    def losses(name, epochs, *device):
        words = ["--data", folder, "--checkpoint", folder / name, "--epochs", epochs, *device]
        return [float(x) for x in re.findall(r"mean loss (\S+)", run("train", *words).stdout)]

    # A run that began on the device goes on there, from its checkpoint.
    there = losses("there.safetensors", "1", *OPENCL) + losses("there.safetensors", "2", *OPENCL)
    here = losses("here.safetensors", "1") + losses("here.safetensors", "2")
    assert len(there) == 2
    np.testing.assert_allclose(there, here, rtol=0.02, atol=2e-4)


with tempfile.TemporaryDirectory() as name:
    if sys.argv[2:] == ["train"]:
        sys.exit(check_training(Path(name)))
    check_program(Path(name))
    if absent := ", ".join(name for name in NEEDED if not (MODELS / name).is_dir()):
        assert not os.environ.get("ONEDNNL_REQUIRE_MODELS"), f"not in $ONEDNNL_MODELS: {absent}"
        print(f"skipped: not in $ONEDNNL_MODELS, where ./dev test fetches them: {absent}")
        sys.exit(77)
    check_examples(Path(name))
