"""Tells which files make each unit of a build, and plans a build of them one by one.

Usage: units.py BUILD_DIR, where BUILD_DIR is a clang build. It writes, in BUILD_DIR/files, the
compile_commands.json that an editor needs, and a build.ninja. Its target `interfaces` precompiles
each interface file, and `check` finds whether every file compiles by itself.
"""

import json
import re
import shlex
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


def modules_of(file: Path) -> tuple[str, list[str]]:
    """The compiled interface that a file makes, if any, and those that it imports."""
    text = file.read_text()
    declared = re.search(r"(?m)^(export )?module ([\w.]+)(:\w+)?;", text)
    module = declared[2] if declared else ""
    imports = re.findall(r"(?m)^(?:export )?import ([\w.:]+);", text)
    needs = [module * name.startswith(":") + name for name in imports]
    own = module + (declared[3] or "") if declared and declared[1] else ""
    return own and own.replace(":", "-") + ".pcm", [f"{n.replace(':', '-')}.pcm" for n in needs]


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    folder = build / "files"
    of_joined_units = re.compile(r"-include.*\.stamp|-fprebuilt-.*|-Xclang|-fmodules-embed-.*")
    commands, interfaces = [], []
    checks: list[str] = []
    rules = [
        "rule run\n  command = $line -MD -MF $out.d -MT $out && touch $out\n  depfile = $out.d"
    ]
    for unit in read_units(build):
        flags = [flag for flag in unit.flags if not of_joined_units.fullmatch(flag)]
        for file in unit.files:
            words = [unit.compiler, *flags, f"-fprebuilt-module-path={folder}", str(file)]
            commands.append({"directory": str(folder), "file": str(file), "arguments": words})
            own, needs = modules_of(file)
            if own:
                interfaces.append(own)
                line = shlex.join([*words, "--precompile", "-o", own])
            else:
                checks.append(f"{len(checks)}-{file.name}.ok")
                line = shlex.join([*words, "-fsyntax-only"])
            after = " ".join(needs if own else ["interfaces"])
            rules.append(f"build {own or checks[-1]}: run | {after}\n  line = {line}")
    rules += [f"build interfaces: phony {' '.join(interfaces)}"]
    rules += [f"build check: phony {' '.join(checks)}", ""]
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(commands, indent=1))
    (folder / "build.ninja").write_text("\n".join(rules))


if __name__ == "__main__":
    main()
