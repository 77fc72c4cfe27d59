"""Builds and runs the starter project, with further programs, as a project of its own.

Usage: run.py WORK_DIR CPP_STD WAY, with the compiler in CXX. The ways to get onednnl are:
  wrap       a wrap with a git URL
  quick      the same without the examples, and with most objects taken from ONEDNNL_BUILD
  dist       a wrap with the archive of `meson dist`, and the optional modules
  installed  a prefix installed from that archive, through Meson and at both standards through
             CMake, and then examples/chat against it
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROMISED = ROOT / "tests/promises/0.1"
JOBS = os.environ.get("ONEDNNL_JOBS") or len(os.sched_getaffinity(0))
LIBRARY_ONLY = ["-Dtests=disabled", "-Dexamples=disabled"]
EXAMPLES = ["examples/first", "examples/classify"]


def run(*command, cwd, fails=False, typed=None):
    start = time.monotonic()
    done = subprocess.run(
        command, cwd=cwd, input=typed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(f"{time.monotonic() - start:4.0f} s:", *command, flush=True)
    if (done.returncode != 0) != fails:
        sys.exit(f"{done.stdout}\nunexpected status {done.returncode} in {cwd}")
    return done.stdout


def publish(work):
    """Commits the project, with any uncommitted edits, to a repository of its own."""
    git = ["git", f"--git-dir={work}/onednnl.git"]
    run(*git, "init", "--quiet", "--bare", "--initial-branch=main", cwd=ROOT)
    git += ["--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "-qnm", "Snapshot", "--no-gpg-sign", cwd=ROOT)
    return work / "onednnl.git"


def dist(work):
    run("git", "clone", "--quiet", publish(work), "clone", cwd=work)
    run("meson", "setup", "build", *LIBRARY_ONLY, cwd=work / "clone")
    run("meson", "dist", "-C", "build", "--no-tests", "--formats=gztar", cwd=work / "clone")
    return next(work.glob("clone/build/meson-dist/*.tar.gz"))


def make_project(project):
    shutil.copytree(ROOT / "examples/starter", project)
    for name, folder in {"app": HERE / "app", "examples": ROOT / "examples"}.items():
        shutil.copytree(folder, project / name)
    shutil.copytree(PROMISED, project / "promised")
    shutil.copy(ROOT / "tools/join.py", project)
    for name, more in {"meson.build": "more.build", "CMakeLists.txt": "more.cmake"}.items():
        with (project / name).open("a") as file:
            file.write((HERE / "app" / more).read_text())
    return project


def check_subproject(build, standard):
    """The library takes its parent's standard, but not the -O0 of Meson's default build type."""
    entries = json.loads((build / "compile_commands.json").read_text())
    ours = [entry for entry in entries if "subprojects/onednnl" in entry["file"]]
    assert ours, "the build does not compile onednnl as a subproject"
    for entry in ours:
        words = entry["command"].split()
        assert [word for word in words if word.startswith("-O")][-1] in ("-O1", "-O2"), entry
        assert f"-std={standard}" in words, entry
        for unasked in ("tests", "examples", "bench", "onnx", "mpi", "text", "models", "cli"):
            assert f"/{unasked}/" not in entry["file"].partition("subprojects")[2], entry


def find_model(name, program):
    folder = Path(os.environ.get("ONEDNNL_MODELS", ""), name)
    if folder.exists():
        return folder
    assert not os.environ.get("ONEDNNL_REQUIRE_MODELS"), f"the model of {program} is absent"
    print(f"Running {program} is skipped: ONEDNNL_MODELS does not hold its model.")
    return None


def build_and_run(build, *programs):
    run("ninja", f"-j{JOBS}", "starter", cwd=build)
    assert abs(float(run("./starter", cwd=build).split()[-1]) - 3) < 0.01
    run("ninja", f"-j{JOBS}", "app", *programs, cwd=build)
    for program in ("app", *programs):
        if program == "optional":
            run("./optional", PROMISED / "files", "saved", cwd=build)
        elif program != "examples/classify":
            run(f"./{program}", cwd=build)
        elif find_model("microsoft/resnet-50", "classify"):
            labels = run(f"./{program}", ROOT / "examples/data/chelsea.png", cwd=build)
            assert "cat" in labels.splitlines()[1], labels


def as_subproject(work, standard, way):
    project = make_project(work / "project")
    (project / "subprojects/packagefiles").mkdir(parents=True)
    if way == "dist":
        name = Path(shutil.copy(dist(work), project / "subprojects/packagefiles")).name
        wrap = (
            f"[wrap-file]\ndirectory = {name.removesuffix('.tar.gz')}\nsource_filename = {name}\n"
        )
    else:
        wrap = f"[wrap-git]\nurl = {publish(work).as_uri()}\nrevision = main\n"
    (project / "subprojects/onednnl.wrap").write_text(wrap)
    if way == "quick":
        os.environ["CXX"] = f"{HERE / 'borrow.sh'} {os.environ['CXX']}"
    run("meson", "setup", "build", f"-Dcpp_std={standard}", cwd=project)
    check_subproject(project / "build", standard)
    serving = ["-Donednnl:text=enabled", "-Donednnl:models=enabled"]
    others = ["-Donednnl:onnx=enabled", "-Donednnl:mpi=enabled"]
    options, programs = {
        "quick": (["-Donednnl:optimization=0"], []),
        "wrap": (serving, EXAMPLES),
        "dist": ([*serving, *others], [*EXAMPLES, "optional"]),
    }[way]
    run("meson", "configure", "build", *options, cwd=project)
    build_and_run(project / "build", *programs)


def install(work, standard):
    shutil.unpack_archive(dist(work), work / "unpacked", filter="data")
    source, prefix = next(work.glob("unpacked/*")), work / "prefix"
    options = [f"--prefix={prefix}", "--libdir=lib", f"-Dcpp_std={standard}", *LIBRARY_ONLY]
    run("meson", "setup", "build", *options, cwd=source)
    run("ninja", "-C", "build", f"-j{JOBS}", "install", cwd=source)
    shutil.rmtree(source)
    return prefix


def chat(work, prefix):
    project = shutil.copytree(ROOT / "examples/chat", work / "chat")
    assert len((project / "main.cpp").read_text().splitlines()) < 25
    run("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("ninja", "-C", "build", f"-j{JOBS}", cwd=project)
    assert "absent.gguf" in run("build/chat", "absent.gguf", cwd=project, fails=True, typed="")
    if model := find_model("HuggingFaceTB/SmolLM2-135M-Instruct", "chat"):
        answer = run("build/chat", model, cwd=project, typed="What is the capital of France?\n")
        assert "Paris" in answer, answer


def from_prefix(work, standard, prefix):
    project = make_project(work / "project")
    run(prefix / "bin/onednnl", "--version", cwd=project)
    search = f"--pkg-config-path={prefix}/lib/pkgconfig:{os.environ.get('PKG_CONFIG_PATH', '')}"
    for each in ("c++20", "c++23", "c++26"):
        run("meson", "setup", each, search, f"-Dcpp_std={each}", cwd=project)
        if each == standard:
            build_and_run(project / each, *EXAMPLES, "optional")
        else:
            refusal = run("ninja", "starter", cwd=project / each, fails=True)
            assert f"installed for -std={standard}" in refusal, refusal
    for each in ("20", "23"):
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_STANDARD={each}"]
        run("cmake", "-GNinja", "-B", each, *options, cwd=project)
        build_and_run(project / each, *EXAMPLES, "optional", "own")


def main():
    work, standard, way = Path(sys.argv[1]).resolve(), *sys.argv[2:]
    # Only a folder that an earlier run made is emptied.
    if (work / "onednnl.git").exists():
        shutil.rmtree(work)
    work.mkdir(parents=True, exist_ok=True)
    if way == "installed":
        prefix = install(work, standard)
        from_prefix(work, standard, prefix)
        chat(work, prefix)
    else:
        as_subproject(work, standard, way)


if __name__ == "__main__":
    main()
