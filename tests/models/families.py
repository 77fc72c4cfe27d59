"""Each family gives what transformers gives, from a folder and from a GGUF file.

Usage: families.py SERVE small|whisper. tests/expected/families.py made the expected results.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import family_cases as cases
import numpy as np
from tiny_models import write

EXPECTED = json.loads((cases.DATA / "families/expected.json").read_text())
server = subprocess.Popen(sys.argv[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
failures = []


def ask(task, path, **job):
    print(json.dumps({"task": task, "path": str(path), **job}), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def check(holds, *what):
    if not holds:
        failures.append(" ".join(str(part)[:600] for part in what))


def distance(values, wanted):
    return np.abs(np.subtract(values, wanted)).max()


def check_language(name, path):
    got, wanted = ask("generate", path, prompts=cases.PROMPTS), EXPECTED[name]
    if "error" in got:
        return check(False, path, got)
    gap = distance(got["logits"], wanted["logits"])
    check(gap < 2e-4, path, "has other logits, by", gap)
    check(got["alone"] == got["together"] == wanted["tokens"], path, "has other tokens")


def check_encoder(name, path):
    got = ask("embed", path, texts=cases.TEXTS)
    check("error" not in got and distance(got, EXPECTED[name]) < 3e-5, path, got, EXPECTED[name])


def small(scratch):
    for name, model in (cases.LANGUAGE | cases.ENCODERS).items():
        write(model, scratch / name)
        compare = check_language if name in cases.LANGUAGE else check_encoder
        compare(name, scratch / name)
        if name in cases.CONVERTED:
            compare(name, cases.DATA / f"families/{name}.gguf")
    for name in ("mistral", "gpt2"):
        got = ask("generate", scratch / name, prompts=cases.PROMPTS, beams=3, new=12)
        check(got["alone"] == got["together"] == EXPECTED[name]["beams"], name, "has other beams")
    # The caches of bf16, f16 and int8 keep 8, 11 and 7 bits.
    for cache, bound in {1: 0.1, 2: 0.02, 3: 0.2}.items():
        got = ask("generate", scratch / "qwen3", prompts=cases.PROMPTS, cache=cache, new=16)
        gap = distance(got["logits"], EXPECTED["qwen3"]["logits"])
        check(1e-5 < gap < bound and got["alone"] == got["together"], "cache", cache, gap)

    whole, broken = (cases.DATA / "families/qwen2.gguf").read_bytes(), scratch / "a.gguf"
    count = b"qwen2.block_count\x04\0\0\0"
    for content, prompt, cause in [
        (whole[:-100], [1], "truncated"),
        (whole.replace(b"qwen2", b"mamba"), [1], "mamba"),
        (whole.replace(count + b"\x02", count + b"\x03"), [1], "blk.2"),
        (whole, [1] * 257, "context"),
        (whole, [102], "102"),
    ]:
        broken.unlink(missing_ok=True)
        broken.write_bytes(content)
        got = ask("generate", broken, prompts=[prompt])
        check(cause in got.get("error", ""), "not refused with", cause, got)


def whisper(scratch):
    folder = Path(os.environ.get("ONEDNNL_MODELS", "."), "openai/whisper-tiny")
    if not folder.is_dir():
        assert not os.environ.get("ONEDNNL_REQUIRE_MODELS"), f"{folder} is required"
        print("skipped: openai/whisper-tiny is not in $ONEDNNL_MODELS, where ./dev test fetches it")
        sys.exit(77)
    file = str(scratch / "samples")
    for name, (samples, how) in cases.recordings(cases.speech()).items():
        samples.tofile(file)
        got, wanted = ask("transcribe", folder, samples=file, **how), EXPECTED[name]
        check(got.get("text") == wanted["text"], name, got, wanted)
        if wanted["segments"]:
            ours, theirs = (
                [(round(start, 2), round(end, 2), text) for start, end, text in one["segments"]]
                for one in (got, wanted)
            )
            check(ours == theirs, name, ours, theirs)
    check("xx" in ask("transcribe", folder, samples=file, language="xx")["error"], "language xx")


with tempfile.TemporaryDirectory() as name:
    {"small": small, "whisper": whisper}[sys.argv[2]](Path(name))
server.stdin.close()
assert server.wait() == 0 and not failures, "\n" + "\n".join(failures)
