"""Checks that each layer uses only those before it, and that nothing leaks from its folder."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = [
    *("src/base", "src/device", "src/ir", "src/ops", "src/compile"),
    *("src/devices/cpu/native", "src/devices/cpu/onednn", "src/devices/cpu"),
    *("src/devices/generated", "src/devices/opencl", "src/devices/cuda", "src/devices"),
    *("src/runtime", "src/io", "src/train", "src/mpi", "src/onnx", "src/text", "modules"),
    *("modules/models", "src/cli"),
]
# The ready-made models are written on the public API, and installed as source with their interface.
SAME_LAYER = {"src/models": "modules/models"}
# With the headers that are installed for them.
COMPILED_BY_USERS = {"modules/": set(), "src/models/": {"src/text/standard.hpp"}}
HOMES = {
    "oneapi/|dnnl": "src/devices/cpu/onednn/",
    "hwy/": "src/devices/cpu/native/simd/",
    "CL/": "src/devices/opencl/",
    "cuda|cudnn|cublas|nvrtc": "src/devices/cuda/",
    "omp.h": "src/base/parallel.cpp",
    "mpi.h": "src/mpi/",
    "onnx/": "src/onnx/",
    "pcre2|utf8proc": "src/text/",
}
# Only a device reads its own memory, waits for its queue, or names its kernel libraries.
DEVICES = ("src/device/", "src/devices/")
PRIVATE = {
    r"\bkernel_bytes\b|[.>](download|upload|enqueue)\(|device\S*(\.|->)wait\(": DEVICES,
    r"\b(native|onednn)::": ("src/devices/cpu/",),
    r"^import onednnl\.(cpu|generated|cuda)\b": ("src/devices/",),
    r"^(export )?import onednnl\.text\b": ("modules/text.", "modules/models/", "src/models/"),
}


def layer_of(path):
    folder = max((each for each in [*LAYERS, *SAME_LAYER] if path.startswith(each + "/")), key=len)
    return LAYERS.index(SAME_LAYER.get(folder, folder))


def faults(files):
    # A module that spans layers counts as its earliest, and each of its partitions as its own.
    interfaces = {}
    for path in sorted(files, key=layer_of):
        for name in re.findall(r"^export module ([\w.:]+);", files[path], re.MULTILINE):
            interfaces[name] = path
            interfaces.setdefault(name.split(":")[0] + ":", path)
    for path, text in files.items():
        module = "".join(re.findall(r"^(?:export )?module ([\w.]+)", text, re.MULTILINE))
        imports = re.findall(r"^(?:export )?import ([\w.:]+);", text, re.MULTILINE)
        names = [module + name if name.startswith(":") else name for name in imports]
        names += [module + ":"] if module else []
        headers = [f"src/{name}" for name in re.findall(r'^#include "(.+)"', text, re.MULTILINE)]
        for used in [interfaces[name] for name in names] + [h for h in headers if h in files]:
            if layer_of(used) > layer_of(path):
                yield f"{path} uses {used}, which is in a later layer"
        for folder, installed in COMPILED_BY_USERS.items():
            if path.startswith(folder) and (absent := set(headers) - installed):
                yield f"{path} is compiled by users, to whom {min(absent)} is not installed"
        for library, home in HOMES.items():
            if re.search(f"^#include <({library})", text, re.MULTILINE):
                if not path.startswith(home):
                    yield f"{path} includes a header that belongs in {home}"
        for pattern, homes in PRIVATE.items():
            if not path.startswith(homes) and (use := re.search(pattern, text, re.MULTILINE)):
                yield f"{path} has `{use[0]}`, which belongs in {' or '.join(homes)}"


files = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("src", "modules")
    for path in (ROOT / folder).rglob("*.[ch]pp*")
}
planted = {"src/ops/planted.cpp": "#include <dnnl.hpp>\nimport onednnl.runtime;\n"}
planted["src/io/planted.cpp"] = "native::copy(x.kernel_bytes());"
planted["modules/planted.cpp"] = '#include "base/process.hpp"'
planted["modules/planted.cppm"] = "import onednnl.text.core;"
planted["src/models/planted.cpp"] = '#include "base/process.hpp"\n#include <pcre2.h>'
planted["src/text/planted.cpp"] = "import onednnl;"
found = list(faults(files))
assert len(list(faults(files | planted))) == len(found) + 9, "the check misses a planted fault"
sys.exit("\n".join(found) or 0)
