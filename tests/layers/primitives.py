"""Checks that few files know each primitive op, and that none guesses from counts or enum order.

A file knows an op if it names the op's type, tests for the op or lists it in a table. Calling the
op's function is not knowing it. The kernels of GPUs are counted apart: an op that has none there
is decomposed.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DECLARATIONS = ("src/ops/primitives.cppm", "src/ops/sampling.cppm")
LIMIT = 4
GPUS = ("src/devices/generated/", "src/devices/cuda/")
GPU_LIMIT = 2
COUNT = r"\b(?:node|head|first\(\))\.inputs\.size\(\) *[<>=!]=? *[1-9]"


def mentions(declarations):
    """For each op, the pattern that finds a mention of it."""
    for name, body in re.findall(r"^struct (\w+)(.*?)^\};", declarations, re.M | re.S):
        if body.endswith(" def;\n"):
            yield name, rf"(?:struct |ops::|[<(]){name}\b|\b{name}(?:::|\{{)"
    for names in re.findall(r"^extern const (?:Unary|Binary) ([^;]+);", declarations, re.M):
        for name in re.findall(r"\w+", names):
            declared = rf"const (?:Unary|Binary) [\w,\s]*\b{name}\b"
            yield name, rf"{declared}|\bops::{name}\b(?!\()|\bis\({name}\)|\b[A-Z]+\({name}\b"


def faults(files):
    code = {path: re.sub(r'//.*|"[^"\n]*"', "", text) for path, text in files.items()}
    words = {
        path: set(re.findall(r"\w+", text))
        for path, text in code.items()
        if path.startswith("src/") and "/onnx/" not in path
    }
    for name, pattern in mentions("".join(code[path] for path in DECLARATIONS)):
        knowing = [path for path in words if name in words[path] and re.search(pattern, code[path])]
        on_gpus = sum(path.startswith(GPUS) for path in knowing)
        if len(knowing) - on_gpus > LIMIT or on_gpus > GPU_LIMIT:
            yield f"{name} is known to {len(knowing)} files: {' '.join(sorted(knowing))}"
    enums = "|".join(re.findall(r"\benum class (\w+)", "\n".join(code.values())))
    guesses = {
        "a count of inputs": COUNT,
        "an enum's order": rf" [<>]=? (?:\w+::)*(?:{enums})::\w+",
    }
    for path, text in code.items():
        for what, pattern in guesses.items():
            for found in re.findall(pattern, text):
                yield f"{path} reads meaning from {what}: {found}"


files = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("src", "modules")
    for path in (ROOT / folder).rglob("*.[ch]pp*")
}
if found := list(faults(files)):
    sys.exit("\n".join(found))
guess = "op.is<ops::Conv>() || op.is(ops::relu) || node.inputs.size() > 2 || d < DType::s8"
planted = {f"src/planted{i}.cpp": guess for i in range(LIMIT)}
assert len(list(faults(files | planted))) == 2 + 2 * LIMIT, "a planted fault is missed"
