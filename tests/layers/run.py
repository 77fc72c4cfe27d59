"""Checks that each layer uses only those before it, and that each library stays in its folder."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = [
    *("src/base", "src/device", "src/ir", "src/ops", "src/compile"),
    *("src/devices/cpu/native", "src/devices/cpu/onednn", "src/devices/cpu"),
    *("src/runtime", "src/io", "src/train", "src/mpi", "src/onnx", "modules", "src/cli"),
]
HOMES = {
    "oneapi/|dnnl": "src/devices/cpu/onednn/",
    "hwy/": "src/devices/cpu/native/simd/",
    "omp.h": "src/base/parallel.cpp",
    "mpi.h": "src/mpi/",
    "onnx/": "src/onnx/",
}


def layer_of(path):
    return next(i for i, layer in enumerate(LAYERS) if path.startswith(layer + "/"))


def faults(files):
    modules = {
        name: path
        for path, text in files.items()
        for name in re.findall(r"^export module ([\w.]+);", text, re.MULTILINE)
    }
    for path, text in files.items():
        names = re.findall(r"^(?:export )?(?:import|module) ([\w.]+)", text, re.MULTILINE)
        headers = [f"src/{name}" for name in re.findall(r'^#include "(.+)"', text, re.MULTILINE)]
        for used in [modules[name] for name in names] + [h for h in headers if h in files]:
            if layer_of(used) > layer_of(path):
                yield f"{path} uses {used}, which is in a later layer"
        for library, home in HOMES.items():
            if re.search(f"^#include <({library})", text, re.MULTILINE):
                if not path.startswith(home):
                    yield f"{path} includes a header that belongs in {home}"


files = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("src", "modules")
    for path in (ROOT / folder).rglob("*.[ch]pp*")
}
planted = {"src/ops/planted.cpp": "#include <dnnl.hpp>\nimport onednnl.runtime;\n"}
found = list(faults(files))
assert len(list(faults(files | planted))) == len(found) + 2, "the check misses a planted fault"
sys.exit("\n".join(found) or 0)
