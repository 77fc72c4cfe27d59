"""Runs the example programs as a user does. Usage: programs.py CLASSIFY EMBED GENERATE"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PHOTO = Path(__file__).resolve().parents[2] / "examples/data/chelsea.png"
MODELS = Path(os.environ.get("ONEDNNL_MODELS", "."))
GPT2 = "openai-community/gpt2"
NEEDED = ["microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2", GPT2]
classify, embed, generate = sys.argv[1:]


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done
    return done


if not all((MODELS / name).is_dir() for name in NEEDED):
    print("skipped: the models are not in $ONEDNNL_MODELS; ./dev test fetches them")
    sys.exit(77)

# transformers gives this photo 49.78% for Egyptian cat, and then 24.86% for tabby.
done = run(classify, "absent.jpg", PHOTO, status=1)
lines = done.stdout.splitlines()
assert len(lines) == 7 and "49.78%  Egyptian cat" in lines[1] and "tabby" in lines[2], lines
assert "absent.jpg" in done.stderr

vectors = json.loads(run(embed, "--json", "[a, b]", "", "--", "--c").stdout)
assert [len(vector) for vector in vectors] == [384] * 3
assert all(abs(sum(x * x for x in vector) - 1) < 1e-4 for vector in vectors)
assert "602 tokens" in run(embed, "word " * 600, status=1).stderr
assert "gpt2" in run(embed, "text", "--model", GPT2, status=1).stderr


def sampled(seed):
    options = ["--max-tokens", "8", "--temperature", "1", "--top-p", "0.9", "--seed", seed]
    done = run(generate, "--model", GPT2, "--prompt", "", *options)
    assert "tokens/s" in done.stderr and "tokens/s" not in done.stdout
    return done.stdout


assert sampled("1") == sampled("1") != sampled("2")

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "config.json").write_text((MODELS / GPT2 / "config.json").read_text())
    index = {"weight_map": {"wte.weight": "model-00002-of-00002.safetensors"}}
    Path(folder, "model.safetensors.index.json").write_text(json.dumps(index))
    assert "00002-of" in run(generate, "--model", folder, "--prompt", "a", status=1).stderr
