"""Each setting of a model is followed as its own library does, or is refused by name.

Usage: settings.py EXAMPLES_FOLDER. tests/expected/model_settings.py made the expected results.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import setting_cases as cases
from tiny_models import write

EXPECTED = json.loads((Path(__file__).parents[1] / "data/model_settings.json").read_text())
PROGRAMS = {"similarities": "embed", "chat": "generate"}


def run(case, *extra, stdin=None):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(case.model, folder)
        limited = any(key.startswith("max_") for key in case.model.get(cases.GENERATION, {}))
        limit = [] if limited else ["--max-tokens", str(cases.NEW_TOKENS)]
        arguments = {
            "embed": ["--json", *cases.TEXTS],
            "similarities": cases.TEXTS,
            "generate": ["--prompt", cases.PROMPT, *limit],
            "chat": ["--chat", "--prompt", cases.MESSAGES[0], *limit],
            "classify": [cases.PHOTO],
            "transcribe": [folder / "a.wav"],
        }[case.task]
        cases.write_recording(case, folder / "a.wav")
        if "prompt_name" in case.options:
            extra = ("--prompt-name", case.options["prompt_name"])
        program = Path(sys.argv[1], PROGRAMS.get(case.task, case.task))
        done = subprocess.run(
            [program, "--model", folder, *arguments, *extra],
            input=stdin or cases.MESSAGES[1].encode(),
            capture_output=True,
        )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def agrees(task, output, expected):
    def near(values, wanted, bound):
        return np.shape(values) == np.shape(wanted) and np.allclose(values, wanted, 0, bound)

    rows = [line.split() for line in output.splitlines()]
    if task == "embed":
        return near(json.loads(output), expected, 3e-5)
    if task == "similarities":
        return near([[float(word) for word in row[1:3]] for row in rows[1:]], expected, 1e-3)
    if task == "classify":
        scores = {label: float(score.replace("%", "e-2")) for score, label in rows[1:-1]}
        return list(scores) == list(expected) and near(
            [*scores.values()], [*expected.values()], 1e-4
        )
    return output == expected + "\n"


failures = []
assert EXPECTED.keys() == cases.FOLLOWED.keys()
for name, case in cases.FOLLOWED.items():
    status, output, errors = run(case)
    noticed = case.options.get("notice", "") in errors
    if status != 0 or not noticed or not agrees(case.task, output, EXPECTED[name]):
        failures.append(f"{name}: {output!r} {errors!r}, and not {EXPECTED[name]!r}")
for case, cause in cases.REFUSED:
    status, output, errors = run(case)
    if status != 1 or output or cause not in errors:
        failures.append(f"not refused with {cause!r}: {output!r} {errors!r}")
assert not failures, "\n" + "\n".join(failures)

# A model's own sampling is the default, with transformers' top_k of 50, and options override it.
sampling = cases.generate(cases.GENERATION, do_sample=True, temperature=3.0, top_p=0.9)
options = ["--seed", "1", "--temperature", "3", "--top-p", "0.9", "--top-k", "50"]
greedy = EXPECTED["llama"] + "\n"
assert run(sampling, "--seed", "1")[1] == run(cases.generate(), *options)[1] != greedy
assert run(sampling, "--temperature", "0")[1] == run(sampling, "--top-k", "1")[1] == greedy
assert run(cases.FOLLOWED["repetition_penalty"], "--repetition-penalty", "1")[1] == greedy

# By hand from "ACAIA", since transformers 5 loses this setting as it reads the file.
assert run(cases.transcribe(cases.TOKENIZER, word_delimiter_token="A"))[1] == "C I\n"

talk, message = cases.FOLLOWED["ChatML"], cases.MESSAGES[1]
assert run(talk, stdin=f"{message}\r \r\n\r\n".encode("utf-8-sig"))[1] == EXPECTED["ChatML"] + "\n"
assert "UTF-16" in run(talk, stdin=message.encode("utf-16-le"))[2]
