"""Checks the code in the documentation.

Usage: run.py blocks BUILD_DIR   each cpp block of README.md and docs/*.md compiles by itself
       run.py first              a block of README.md is examples/first.cpp
"""

import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from replay import syntax_command

ROOT = Path(__file__).resolve().parents[2]
# An importer whose flags hold nothing but what a user's would.
IMPORTER = ROOT / "tests/consumer/app/main.cpp"


def blocks(page: Path) -> list[tuple[int, str]]:
    """The first line and the text of each cpp block."""
    text = page.read_text()
    fences = re.finditer(r"^ *```(?:cpp|c\+\+)\s*?\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, f.start(1)) + 1, textwrap.dedent(f[1])) for f in fences]


def check_blocks(build: Path) -> None:
    command = [*syntax_command(build, IMPORTER), "-xc++", "-"]
    units = [
        f'#line {line} "{page}"\n{code}'
        for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
        for line, code in blocks(page)
    ]

    def compile_unit(unit: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=build, input=unit, capture_output=True, text=True)

    with ThreadPoolExecutor(2) as pool:
        faults = [run.stderr for run in pool.map(compile_unit, units) if run.returncode != 0]
    print(*faults, f"{len(units) - len(faults)} of {len(units)} blocks compile", sep="\n")
    sys.exit(bool(faults) or not units)


def check_first() -> None:
    first = (ROOT / "examples/first.cpp").read_text()
    if first not in (code for _, code in blocks(ROOT / "README.md")):
        sys.exit("no cpp block of README.md is the same as examples/first.cpp")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["blocks", build]:
            check_blocks(Path(build))
        case ["first"]:
            check_first()
        case _:
            sys.exit(__doc__)
