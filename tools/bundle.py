"""Packs the device tests and benchmarks, with the libraries that they need, for another machine.

Usage: bundle.py ARCHIVE PROGRAM...
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_MIB = 60
FILES = {
    ".": ["bench/gpu/run"],
    "data": [
        "tests/data/h100.json",
        "tests/data/layers.safetensors",
        "tests/data/resampling.safetensors",
        "tests/data/types.gguf",
    ],
    "scripts": [
        *("bench/gpu/beside_pytorch.py", "tests/onnx/node_suite.py"),
        *("tests/onnx/support.py", "tests/onnx/refused.txt"),
    ],
}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, cwd=ROOT)


def gather(programs: list[Path], folder: Path) -> None:
    for name in [*FILES, "bin", "lib"]:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, files in FILES.items():
        for file in files:
            shutil.copy(ROOT / file, folder / name)
    (folder / "version").write_text(output_of("git", "describe", "--always", "--dirty"))
    for program in programs:
        copy = folder / "bin" / program.name
        output_of("strip", "-o", copy, program)
        # Through LD_LIBRARY_PATH, our libraries would also reach Python and the drivers' tools.
        output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", copy)
        # The C library and the drivers are the other machine's.
        for name, path in re.findall(r"(\S+) => (/\S+)", output_of("ldd", program)):
            if (
                Path(path).resolve().is_relative_to(sys.prefix)
                and not (folder / "lib" / name).exists()
            ):
                output_of("strip", "--strip-debug", "-o", folder / "lib" / name, path)


def main() -> None:
    archive, *programs = (Path(word).resolve() for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "onednnl-devices")
        gather(programs, folder)
        with tarfile.open(archive, "w:xz", preset=1) as packed:
            packed.add(folder, folder.name)
    size = archive.stat().st_size / 2**20
    print(f"{archive}: {size:.1f} MiB. Unpack it there, and start onednnl-devices/run cuda")
    if size >= LIMIT_MIB:
        sys.exit(f"bundle: that is not under {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main()
