"""Builds and runs app/, a separate project that takes onednnl through a wrap with a git URL.

Usage: run.py WORK_DIR CPP_STD, with the compiler in CXX. A second run rebuilds only what changed.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LIBRARY = ["meson.build", "meson.options", "modules", "src", "subprojects", "tools"]


def run(*command: str | Path, cwd: Path) -> None:
    if subprocess.run(command, cwd=cwd).returncode != 0:
        sys.exit(f"failed in {cwd}: {' '.join(map(str, command))}")


def publish(repository: Path) -> None:
    """Commits the library, with any uncommitted edits, to a repository of its own."""
    git = ["git", f"--git-dir={repository}"]
    if not repository.exists():
        run(*git, "init", "--quiet", "--bare", "--initial-branch=main", cwd=ROOT)
    git += ["--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "add", "--all", *LIBRARY, cwd=ROOT)
    run(*git, "commit", "-qnm", "Snapshot", "--allow-empty", "--no-gpg-sign", cwd=ROOT)


def check_flags(build: Path, standard: str) -> None:
    """The library takes its parent's standard, but not the -O0 of Meson's default build type."""
    entries = json.loads((build / "compile_commands.json").read_text())
    library = [entry for entry in entries if "subprojects/onednnl/src/" in entry["file"]]
    if not library:
        sys.exit("the build does not compile onednnl as a subproject")
    for entry in library:
        words = entry["command"].split()
        levels = [word for word in words if word.startswith("-O")]
        if levels[-1:] not in (["-O2"], ["-O3"]) or f"-std={standard}" not in words:
            sys.exit(f"not optimised {standard}: {entry['command']}")


def main() -> None:
    work, standard = Path(sys.argv[1]).resolve(), sys.argv[2]
    app, repository = work / "app", work / "onednnl.git"
    shutil.copytree(HERE / "app", app, dirs_exist_ok=True)
    publish(repository)
    wrap = app / "subprojects/onednnl.wrap"
    if not wrap.exists():
        wrap.parent.mkdir()
        wrap.write_text(f"[wrap-git]\nurl = {repository.as_uri()}\nrevision = main\n")
    if wrap.with_suffix("").exists():
        run("git", "pull", "--quiet", "--ff-only", "origin", "main", cwd=wrap.with_suffix(""))
    run("meson", "setup", "--reconfigure", "build", f"-Dcpp_std={standard}", cwd=app)
    check_flags(app / "build", standard)
    jobs = os.environ.get("ONEDNNL_JOBS") or len(os.sched_getaffinity(0))
    run("ninja", "-C", "build", f"-j{jobs}", "app", cwd=app)
    run(app / "build/app", cwd=app)


if __name__ == "__main__":
    main()
