"""Runs clang-format, clang-tidy, ruff and mypy on the given files, or on the whole project."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


def commands(files: list[Path], build: Path) -> list[list[str]]:
    def ending(*suffixes: str) -> list[str]:
        return [str(file) for file in files if file.suffix in suffixes]

    scripts = ending(".py")
    batches = [
        (["clang-format", "--dry-run", "--Werror"], ending(".cpp", ".cppm", ".hpp")),
        (["ruff", "check", "--quiet"], scripts),
        (["ruff", "format", "--diff", "--quiet"], scripts),
        (["mypy"], [script for script in scripts if not script.startswith("tests/")]),
    ]
    # Left to itself, clang-tidy would read the system's standard library, not the environment's.
    config = next(Path(sys.prefix).glob("bin/*-clang++.cfg"))
    flags = [f"--gcc-toolchain={sys.prefix}", f"--config={config}"]
    tidy = ["clang-tidy", "--quiet", f"-p={build}", *(f"--extra-arg={flag}" for flag in flags)]
    # Headers are checked through the files that include them.
    batches += [(tidy, [unit]) for unit in ending(".cpp", ".cppm")]
    return [tool + names for tool, names in batches if names]


def passes(command: list[str]) -> bool:
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if run.returncode != 0:
        print(f"{command[0]} failed:\n{run.stdout}{run.stderr}", flush=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a clang build folder")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("paths", type=Path, nargs="*", help="files or folders")
    arguments = parser.parse_args()
    checks = commands(project_files(arguments.paths), arguments.build.resolve())
    if not checks:
        sys.exit("lint: no C++ or Python file among these")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(passes, checks)).count(False)
    print(f"lint: {failures} of {len(checks)} checks found faults")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
