"""Compiles other code with the flags that the build gives to one of its files."""

import json
import shlex
from pathlib import Path


def syntax_command(build: Path, source: Path) -> list[str]:
    """The command for `source`, to be run in `build`, made to write nothing and to name no file."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(e for e in entries if (build / e["file"]).resolve() == source)
    words = iter(shlex.split(entry["command"]))
    command = []
    for word in words:
        if word in ("-o", "-MQ", "-MF", "-c"):
            next(words)
        elif word != "-MD" and not word.startswith("-fdiagnostics-color"):
            command.append(word)
    return [*command, "-fsyntax-only"]
