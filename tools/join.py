"""Joins source files into one unit for the compiler, which then reads their headers only once.

Usage: join.py [--unmarked] OUTPUT FILE...

The files are all the interface files of one module, or implementation files of one module, or files
of no module. Each is a valid unit by itself. #line markers make messages and std::source_location
name the real files, unless the output is --unmarked.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

DECLARATION = re.compile(r"((?:export )?module [\w.]+)(:\w+)?;")
IMPORT = re.compile(r"(?:export )?import ([\w.]+|:\w+);")


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str


@dataclass
class Source:
    file: str
    module: str  # Such as "export module a.b", or empty.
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
    return Source(file, "", "", [], [], lines)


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
        depth += line.text.startswith("#if") - line.text.startswith("#endif")
        if depth == 0 and (line.text.startswith("#include") or IMPORT.match(line.text)):
            if first_in.setdefault(line.text.partition("//")[0].strip(), line.file) != line.file:
                continue
        yield line


def joined(files: list[str]) -> list[Line]:
    sources = [parse(file) for file in files]
    module = sources[0].module
    for source in sources:
        if source.module != module:
            sys.exit(f"join: {source.file} and {files[0]} are not of one module")
    if module.startswith("export"):
        sources = in_import_order(sources)
    lines = [line for source in sources for line in source.preamble]
    if module:
        lines = [Line("", 0, "module;"), *lines, Line("", 0, module + ";")]
    lines += [line for each in sources for line in each.imports if imported(line)[0] != ":"]
    lines += [line for source in sources for line in source.body]
    return list(without_repeats(lines))


def with_markers(lines: list[Line]) -> Iterator[str]:
    expected = ("", 0)
    for line in lines:
        if line.file and (line.file, line.number) != expected:
            yield f'#line {line.number} "{line.file}"'
        yield line.text
        expected = (line.file, line.number + 1)


def main() -> None:
    output, *files = (word for word in sys.argv[1:] if word != "--unmarked")
    lines = joined(files)
    texts = (line.text for line in lines) if "--unmarked" in sys.argv else with_markers(lines)
    text = "\n".join(texts) + "\n"
    if not Path(output).exists() or Path(output).read_text() != text:
        Path(output).write_text(text)


if __name__ == "__main__":
    main()
