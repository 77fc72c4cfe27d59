"""Checks the code in the documentation.

Usage: run.py blocks BUILD_DIR   each cpp block of README.md and docs/*.md compiles by itself
       run.py first              a block of README.md is examples/first.cpp
       run.py reference          docs/reference.md is what the sources give
       run.py names BUILD_DIR    it has each name that clang finds in the modules
       run.py links              each link between pages leads to a file and a heading
"""

import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import reference
from replay import syntax_command

ROOT = Path(__file__).resolve().parents[2]
# An importer whose flags hold nothing but what a user's would.
IMPORTER = ROOT / "tests/consumer/app/main.cpp"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page: Path) -> list[tuple[int, str]]:
    """The first line and the text of each cpp block."""
    text = page.read_text()
    fences = re.finditer(r"^ *```(?:cpp|c\+\+)\s*?\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, f.start(1)) + 1, textwrap.dedent(f[1])) for f in fences]


def check_blocks(build: Path) -> None:
    """Blocks with the same includes and imports share a compiler, each in a namespace."""
    command = [*syntax_command(build, IMPORTER), "-Wno-return-type", "-xc++", "-"]
    built = (build / "compile_commands.json").read_text()
    bodies: dict[str, list[str]] = {}
    for page in PAGES:
        for line, code in blocks(page):
            if all(
                f"{name}.stamp" in built for name in re.findall(r"import (onednnl\.\w+);", code)
            ):
                head, body = re.fullmatch(r"(?s)((?:.*\n)?import [^\n]*\n)(.*)", code).groups()
                first = line + head.count("\n")
                group = bodies.setdefault(re.sub(r" *//.*", "", head).replace("\n\n", "\n"), [])
                group.append(f'namespace block{len(group)} {{\n#line {first} "{page}"\n{body}}}\n')

    def compile_unit(head: str) -> subprocess.CompletedProcess[str]:
        unit = head + "".join(bodies[head])
        return subprocess.run(command, cwd=build, input=unit, capture_output=True, text=True)

    with ThreadPoolExecutor(2) as pool:
        faults = [run.stderr for run in pool.map(compile_unit, bodies) if run.returncode != 0]
    count = sum(map(len, bodies.values()))
    print(*faults, f"{count} blocks in {len(bodies)} units, of which {len(faults)} fail", sep="\n")
    sys.exit(bool(faults) or not bodies)


def check_first() -> None:
    first = (ROOT / "examples/first.cpp").read_text()
    if first not in (code for _, code in blocks(ROOT / "README.md")):
        sys.exit("no cpp block of README.md is the same as examples/first.cpp")


def check_reference() -> None:
    if reference.PAGE.read_text() != reference.page():
        sys.exit("docs/reference.md is out of date: run ./dev exec python tools/reference.py")


def check_names(build: Path) -> None:
    listed = {(each.namespace, each.name) for each in reference.all_exports()}
    built = (build / "compile_commands.json").read_text()
    optional = [name for name in ("text", "models") if f"onednnl.{name}.stamp" in built]
    for namespace in ("", "nn", *optional):
        module = f"onednnl.{namespace}" if namespace in optional else "onednnl"
        line = f"using T = onednnl::{namespace and namespace + '::'}"
        ask = ["-Xclang", f"-code-completion-at=-:2:{len(line) + 1}", "-xc++", "-"]
        answer = subprocess.check_output(
            [*syntax_command(build, IMPORTER), *ask],
            cwd=build,
            input=f"import {module};\n{line}",
            text=True,
        )
        found = set(re.findall(r"^COMPLETION: (\w+) : ", answer, re.MULTILINE))
        found -= {"detail", "inner", "nn"}
        if differing := found ^ {name for space, name in listed if space == namespace}:
            sys.exit(f"either exported or in the reference, but not both: {sorted(differing)}")


def check_links() -> None:
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["blocks", build]:
            check_blocks(Path(build))
        case ["first"]:
            check_first()
        case ["reference"]:
            check_reference()
        case ["names", build]:
            check_names(Path(build))
        case ["links"]:
            check_links()
        case _:
            sys.exit(__doc__)
