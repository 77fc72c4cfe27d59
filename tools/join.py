"""Joins source files into one unit for the compiler, which then reads their headers only once.

Usage: join.py [--unmarked] OUTPUT FILE...

The files are of one kind: all the interface files of a module, implementation files of one module,
Highway's kernels, or plain files. Each is a valid unit by itself. #line markers make messages and
std::source_location name the real files, unless the output is --unmarked. The code of a
NAME_test.cpp goes in a namespace of its own, so that its names and using-directives stay there.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DECLARATION = re.compile(r"((?:export )?module [\w.]+)(:\w+)?;")
# Here Highway includes the unit again for each instruction set, by the name in the line before.
FOR_EACH_TARGET = "#include <hwy/foreach_target.h>"
IMPORT = re.compile(r"(?:export )?import ([\w.]+|:\w+);")


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str


@dataclass
class Source:
    file: str
    module: str  # Such as "export module a.b", or FOR_EACH_TARGET, or empty.
    partition: str
    preamble: list[Line]
    imports: list[Line]
    body: list[Line]


def parse(file: str) -> Source:
    texts = Path(file).read_text().splitlines()
    lines = [Line(file, number, text) for number, text in enumerate(texts, 1)]
    for at, line in enumerate(lines):
        if declared := DECLARATION.match(line.text):
            preamble = [each for each in lines[:at] if each.text != "module;"]
            imports = [each for each in lines[at + 1 :] if IMPORT.match(each.text)]
            body = [each for each in lines[at + 1 :] if not IMPORT.match(each.text)]
            return Source(file, declared[1], declared[2] or "", preamble, imports, body)
        if line.text.startswith(FOR_EACH_TARGET):
            preamble = [each for each in lines[:at] if "HWY_TARGET_INCLUDE" not in each.text]
            return Source(file, FOR_EACH_TARGET, "", preamble, [], lines[at + 1 :])
    end = end_of_includes(lines)
    # Under g++ no standard header may follow an import.
    late = next((at for at in range(end) if brings_import(texts[at], Path(file))), end)
    preamble, imports, body = lines[:late], lines[late:end], lines[end:]
    if file.endswith("_test.cpp"):
        body = [Line("", 0, f"namespace {Path(file).stem} {{"), *body, Line("", 0, "}")]
    return Source(file, "", "", preamble, imports, body)


def nesting(line: Line) -> int:
    return line.text.startswith("#if") - line.text.startswith("#endif")


def end_of_includes(lines: list[Line]) -> int:
    """The count of lines up to the last #include or import, and the #endif that closes it."""
    end = depth = 0
    pending = False
    for line in lines:
        depth += nesting(line)
        pending |= line.text.startswith(("#include", "import "))
        if pending and depth == 0:
            end, pending = line.number, False
    return end


def brings_import(text: str, file: Path) -> bool:
    if quoted := re.match(r'#include "(.+?)"', text):
        for folder in (file.parent, ROOT / "tests", ROOT / "examples"):
            if (header := folder / quoted[1]).exists():
                return any(brings_import(each, header) for each in header.read_text().splitlines())
    return bool(IMPORT.match(text))


def imported(line: Line) -> str:
    return line.text.partition("import ")[2].partition(";")[0]


def in_import_order(sources: list[Source]) -> list[Source]:
    """Each partition after those that it imports."""
    by_name = {source.partition: source for source in sources}
    needs = {
        source.partition: [name for name in map(imported, source.imports) if name.startswith(":")]
        for source in sources
    }
    if missing := {name for names in needs.values() for name in names} - by_name.keys():
        sys.exit(f"join: these partitions are imported but not listed: {sorted(missing)}")
    return [by_name[name] for name in TopologicalSorter(needs).static_order()]


def without_repeats(lines: Iterable[Line]) -> Iterator[Line]:
    """Drops each #include and import that an earlier file has outside any #if."""
    first_in: dict[str, str] = {}
    depth = 0
    for line in lines:
        depth += nesting(line)
        if depth == 0 and (line.text.startswith("#include") or IMPORT.match(line.text)):
            if first_in.setdefault(line.text.partition("//")[0].strip(), line.file) != line.file:
                continue
        yield line


def joined(files: list[Path], output: Path) -> list[Line]:
    sources = [parse(str(file)) for file in files]
    module = sources[0].module
    for source in sources:
        if source.module != module:
            sys.exit(f"join: {source.file} and {files[0]} are not of one module")
    if module.startswith("export"):
        sources = in_import_order(sources)
    lines = [line for source in sources for line in source.preamble]
    if module == FOR_EACH_TARGET:
        name = f'#define HWY_TARGET_INCLUDE "{output.resolve()}"'
        lines += [Line("", 0, text) for text in ("#undef HWY_TARGET_INCLUDE", name, module)]
    elif module:
        lines = [Line("", 0, "module;"), *lines, Line("", 0, module + ";")]
    lines += [line for each in sources for line in each.imports if imported(line)[:1] != ":"]
    lines += [line for source in sources for line in source.body]
    return list(without_repeats(lines))


def marked(lines: list[Line]) -> str:
    texts = []
    expected = ("", 0)
    for line in lines:
        if line.file and (line.file, line.number) != expected:
            texts.append(f'#line {line.number} "{line.file}"\n')
        texts.append(line.text + "\n")
        expected = (line.file, line.number + 1)
    return "".join(texts)


def origin(unit: Path, number: int) -> tuple[str, int]:
    """The file and the line that a line of a marked unit came from."""
    before = unit.read_text().splitlines()[: number - 1]
    for distance, text in enumerate(reversed(before)):
        if marker := re.fullmatch(r'#line (\d+) "(.*)"', text):
            return marker[2], int(marker[1]) + distance
    return str(unit), number


def main() -> None:
    output, *files = (Path(word) for word in sys.argv[1:] if word != "--unmarked")
    lines = joined(files, output)
    unmarked = "--unmarked" in sys.argv
    text = "".join(line.text + "\n" for line in lines) if unmarked else marked(lines)
    if output.suffix == ".cppm" and not unmarked:
        text = "// ccache:disable, for it would not restore the compiled interface.\n" + text
    if not output.exists() or output.read_text() != text:
        output.write_text(text)


if __name__ == "__main__":
    main()
