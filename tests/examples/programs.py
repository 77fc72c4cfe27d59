"""Runs the example programs as a user does. Usage: programs.py EXAMPLES_FOLDER"""

import json
import math
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

from pictures import write_bars

PHOTO = Path(__file__).resolve().parents[2] / "examples/data/chelsea.png"
MODELS = Path(os.environ.get("ONEDNNL_MODELS", "."))
GPT2 = "openai-community/gpt2"
NEEDED = ["microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2", GPT2]
classify, embed, finetune, generate, partitions, train = (
    Path(sys.argv[1], name) for name in "classify embed finetune generate partitions train".split()
)


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done
    return done


random.seed(0)
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    command = [train, "--data", folder, "--checkpoint", folder / "run.safetensors", "--epochs"]
    assert "train-images-idx3-ubyte.gz cannot be opened" in run(*command, "1", status=1).stderr
    write_bars(folder, "train", 640)
    write_bars(folder, "t10k", 50)
    run(*command, "1")
    lines = run(*command, "4").stdout.splitlines()
    assert "after step 10" in lines[0] and lines[-1] == "test accuracy: 1.0000", lines
    curve = ElementTree.parse(folder / "run.loss.svg").find("{*}polyline")
    assert len(curve.get("points").split()) == 4
    damaged = folder / "t10k-images-idx3-ubyte.gz"
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert "cut short" in run(*command, "4", status=1).stderr

if absent := ", ".join(name for name in NEEDED if not (MODELS / name).is_dir()):
    assert not os.environ.get("ONEDNNL_REQUIRE_MODELS"), f"not in $ONEDNNL_MODELS: {absent}"
    print(f"skipped: not in $ONEDNNL_MODELS, where ./dev test fetches them: {absent}")
    sys.exit(77)

# transformers gives this photo 49.78% for Egyptian cat, and then 24.86% for tabby.
done = run(classify, "absent.jpg", PHOTO, status=1)
lines = done.stdout.splitlines()
assert len(lines) == 7 and "49.78%  Egyptian cat" in lines[1] and "tabby" in lines[2], lines
assert "absent.jpg" in done.stderr

lines = run(partitions, PHOTO, "--list").stdout.splitlines()
assert "49.78%  Egyptian cat" in lines[-5] and "tabby" in lines[-4], lines
assert sum("conv + add + relu" in line for line in lines) == 16, lines
assert not any("not by oneDNN" in line for line in lines), lines

vectors = json.loads(run(embed, "--json", "[a, b]", "", "--", "--c").stdout)
assert [len(vector) for vector in vectors] == [384] * 3
assert all(abs(sum(x * x for x in vector) - 1) < 1e-4 for vector in vectors)
# Its max_seq_length of 256 holds 254 words, between [CLS] and [SEP].
done = run(embed, "--json", "word " * 254 + "cat " * 346, "word " * 254, "word " * 253 + "cat")
cut, fitting, other = json.loads(done.stdout)
assert math.dist(cut, fitting) < 1e-5 < math.dist(cut, other)
assert "text 1 has 602 tokens" in done.stderr and "text 2" not in done.stderr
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


def write_stripes(path, upright):
    def chunk(data):
        return struct.pack(">i", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    width = random.randrange(3, 9)
    rows = [[255 * ((x if upright else y) // width % 2) for x in range(64)] for y in range(64)]
    header = b"IHDR" + struct.pack(">2i5B", 64, 64, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"".join(bytes([0, *row]) for row in rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND"))


with tempfile.TemporaryDirectory() as name:
    photos, tuned, kinds = Path(name, "photos"), Path(name, "tuned"), ['level "1"', "upright"]
    for i in range(10):
        write_stripes(photos / kinds[i % 2] / f"{i}.png", i % 2)
    (photos / "upright/notes.txt").write_text("no photo")
    write_stripes(photos / "loose.png", True)
    # The new classifier picks one class, whatever the old one did.
    source = Path(name, "source")
    shutil.copytree(MODELS.resolve() / NEEDED[0], source, copy_function=os.symlink)
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").unlink()
    (source / "config.json").write_text(json.dumps(config | {"depths": [3, 4, 6, 2]}))
    assert "depths/3 is 2; expected 3" in run(classify, PHOTO, "--model", source, status=1).stderr
    (source / "config.json").write_text(json.dumps(config | {"problem_type": "regression"}))
    done = run(finetune, photos, "--model", source, "--output", tuned, "--epochs", "6")
    assert "loose.png" in done.stderr
    assert done.stdout.endswith("held-out accuracy: 1.0000\n") and "notes.txt" in done.stderr, done
    write_stripes(Path(name, "new.png"), False)
    lines = run(classify, "--model", tuned, Path(name, "new.png")).stdout.splitlines()
    assert lines[1].endswith("%  " + kinds[0]), lines
    assert "there already" in run(finetune, photos, "--output", tuned, status=1).stderr
