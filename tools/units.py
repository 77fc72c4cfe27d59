"""Tells which files make each unit of a build, and writes commands for an editor that reads them.

Usage: units.py BUILD_DIR, which writes BUILD_DIR/editor/compile_commands.json
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Unit:
    files: list[Path]
    compiler: str
    flags: list[str]


def read_units(build: Path) -> Iterator[Unit]:
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())
    inputs = {
        target["filename"][0]: target["target_sources"][0]["sources"]
        for target in targets
        if target["type"] == "custom" and target["filename"][0].endswith((".cpp", ".cppm"))
    }
    for target in targets:
        for group in target["target_sources"]:
            if group.get("language") != "cpp" or target["subproject"]:
                continue
            flags = [flag for flag in group["parameters"] if not flag.startswith("-fmodule-output")]
            for source in group["sources"] + group["generated_sources"]:
                if source.endswith((".cpp", ".cppm")):
                    files = [Path(file).resolve() for file in inputs.get(source, [source])]
                    yield Unit(files, group["compiler"][-1], flags)


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    commands = [
        {
            "directory": str(build),
            "file": str(file),
            "arguments": [unit.compiler, *unit.flags, "-c", str(file)],
        }
        for unit in read_units(build)
        for file in unit.files
    ]
    (build / "editor").mkdir(exist_ok=True)
    (build / "editor/compile_commands.json").write_text(json.dumps(commands, indent=1))


if __name__ == "__main__":
    main()
