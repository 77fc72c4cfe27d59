"""What the scripts here share. The first argument of each is the driver."""

import json
import os
import subprocess
import sys
from pathlib import Path


def published(name):
    """A path under $ONEDNNL_MODELS. Without it, the script ends as skipped."""
    path = Path(os.environ.get("ONEDNNL_MODELS", "."), name)
    if not path.exists():
        assert not os.environ.get("ONEDNNL_REQUIRE_MODELS"), f"{path} is required"
        print(f"skipped: there is no {path}, which ./dev test fetches")
        sys.exit(77)
    return path


def run(path, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return subprocess.run([sys.argv[1], path], input=lines.encode(), capture_output=True)


def ask(path, requests):
    """The driver's answers, with the tokenizer at `path`."""
    done = run(path, requests)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(path):
    done = run(path, [])
    assert done.returncode == 1, f"{path} ends the driver with {done.returncode}"
    return done.stderr.decode()


def agrees(name, path, cases):
    """Whether each request gets its answer. Prints the shortest that do not."""
    answers = ask(path, [request for request, _ in cases])
    wrong = [(*case, got) for case, got in zip(cases, answers, strict=True) if got != case[1]]
    print(f"{name}: {len(cases) - len(wrong)} of {len(cases)} agree", flush=True)
    for request, wanted, got in sorted(wrong, key=lambda case: len(str(case)))[:4]:
        print(f"  {request!a:.300}\n    wanted {wanted!a:.300}\n    got    {got!a:.300}")
    return not wrong


def cases_of(reference, texts):
    """Each text and then its ids as requests, with the answers of Hugging Face's tokenizers."""
    framed, bare = (
        [encoding.ids for encoding in reference.encode_batch_fast(texts, add_special_tokens=frame)]
        for frame in (True, False)
    )
    whole, plain = (reference.decode_batch(framed, skip) for skip in (False, True))
    return [
        *((text, ids) for text, *ids in zip(texts, framed, bare, strict=True)),
        *((ids, decoded) for ids, *decoded in zip(framed, whole, plain, strict=True)),
    ]
