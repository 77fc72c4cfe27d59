"""Runs clang-format, clang-tidy, ruff and mypy on the given files, or on the whole project."""

import argparse
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import join
from units import Unit, read_units

ROOT = Path(__file__).resolve().parents[1]


def project_files(paths: list[Path]) -> list[Path]:
    """The files at or under `paths` that git does not ignore, relative to the root."""
    for path in paths:
        if not path.exists():
            sys.exit(f"lint: {path} does not exist")
    listing = subprocess.check_output(
        ["git", "ls-files", "-zco", "--exclude-standard", *(path.resolve() for path in paths)],
        cwd=ROOT,
        text=True,
    )
    return [Path(name) for name in listing.split("\0") if (ROOT / name).is_file()]


def style_commands(files: list[Path]) -> list[list[str]]:
    def ending(*suffixes: str) -> list[str]:
        return [str(file) for file in files if file.suffix in suffixes]

    scripts = ending(".py")
    batches = [
        (["clang-format", "--dry-run", "--Werror"], ending(".cpp", ".cppm", ".hpp")),
        (["ruff", "check", "--quiet"], scripts),
        (["ruff", "format", "--diff", "--quiet"], scripts),
        (["mypy"], [script for script in scripts if not script.startswith("tests/")]),
    ]
    return [tool + names for tool, names in batches if names]


def tidy_command(unit: Unit, chosen: list[Path], build: Path, scratch: Path) -> list[str]:
    """Checks the chosen files of a unit together. A partition needs the rest of its module."""
    source = chosen[0]
    members = unit.files if source.suffix == ".cppm" else chosen
    if len(members) > 1:
        source = Path(tempfile.mkdtemp(dir=scratch), source.name)
        source.write_text(join.marked(join.joined(members, source)))
    config = next(each for folder in chosen[0].parents for each in folder.glob(".clang-tidy"))
    # Left to itself, clang-tidy would read the system's standard library, not the environment's.
    toolchain = next(Path(sys.prefix).glob("bin/*-clang++.cfg"))
    flags = [f"--gcc-toolchain={sys.prefix}", f"--config={toolchain}", "-working-directory", build]
    headers = f"^{re.escape(str(ROOT))}/(src|modules|tests|examples|bench)/"
    tidy = [
        "clang-tidy",
        "--quiet",
        f"--config-file={config}",
        f"--header-filter={headers}",
        source,
    ]
    return list(map(str, [*tidy, "--", *unit.flags, *flags]))


def tidy_commands(files: list[Path], build: Path, scratch: Path) -> list[list[str]]:
    """The longest come first. Headers are checked through the files that include them."""
    left = {ROOT / file for file in files if file.suffix in (".cpp", ".cppm")}
    commands = []
    for unit in sorted(read_units(build), key=lambda unit: -len(unit.files)):
        if chosen := [file for file in unit.files if file in left]:
            left -= set(chosen)
            commands.append(tidy_command(unit, chosen, build, scratch))
    if without_cuda := {file for file in left if file.parent.name == "cuda"}:
        print(f"lint: skipped {len(without_cuda)} files, for the CUDA toolkit is not installed")
    if left := left - without_cuda:
        sys.exit(f"lint: no meson.build lists {', '.join(map(str, sorted(left)))}")
    return commands


def at_real_places(report: str, build: Path) -> str:
    """clang-tidy ignores #line, so this turns its places in joined units into those in sources."""

    def place(found: re.Match[str]) -> str:
        file, line = build / found[1], int(found[2])
        if file.is_file() and file.resolve().is_relative_to(build):
            name, line = join.origin(file, line)
            file = build / name
        return f"{file.resolve()}:{line}:"

    report = re.sub(r"(?m)^ *\d+ \| ", "      | ", report)
    return re.sub(r"(?m)^([^\s:][^:\n]*):(\d+):(?=\d+: )", place, report)


def passes(command: list[str], build: Path) -> bool:
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if run.returncode != 0:
        report = run.stdout + run.stderr
        report = at_real_places(report, build) if command[0] == "clang-tidy" else report
        print(f"{command[0]} failed:\n{report}", flush=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a clang build folder")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("paths", type=Path, nargs="*", help="files or folders")
    arguments = parser.parse_args()
    files, build = project_files(arguments.paths), arguments.build.resolve()
    with (
        tempfile.TemporaryDirectory(dir=build) as scratch,
        ThreadPoolExecutor(arguments.jobs) as pool,
    ):
        checks = style_commands(files) + tidy_commands(files, build, Path(scratch))
        if not checks:
            sys.exit("lint: no C++ or Python file among these")
        failures = list(pool.map(lambda command: passes(command, build), checks)).count(False)
    print(f"lint: {failures} of {len(checks)} checks found faults")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
