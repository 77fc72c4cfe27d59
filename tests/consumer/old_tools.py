"""`meson setup` names an old compiler, and a oneDNN that is old or lacks OpenMP. It reads CXX."""

import os
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def refusal(build, **environment):
    command = ["meson", "setup", build, ROOT]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode != 0, done.stdout
    return done.stdout


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    older = folder / "c++"
    macros = "-U__GNUC__ -D__GNUC__=12" if "clang" not in os.environ["CXX"] else ""
    older.write_text(
        '#!/bin/sh\ncase "$*" in\n'
        f"  --version) {os.environ['CXX']} --version | sed -E 's/[0-9]{{2}}[.]/12./g' ;;\n"
        f'  *-dM*) exec {os.environ["CXX"]} {macros} "$@" ;;\n'
        f'  *) exec {os.environ["CXX"]} "$@" ;;\nesac\n'
    )
    older.chmod(0o755)
    said = refusal(folder / "a", CXX=str(older))
    assert "needs g++ 16 or clang 22" in said and " 12." in said, said

    package = folder / "lib/cmake/dnnl"
    package.mkdir(parents=True)
    (package / "dnnl-config.cmake").write_text("add_library(DNNL::dnnl INTERFACE IMPORTED)\n")
    (package / "dnnl-config-version.cmake").write_text("set(PACKAGE_VERSION 2.6.3)\n")
    said = refusal(folder / "b", CMAKE_PREFIX_PATH=name)
    assert "needs oneDNN 3.13 or newer, and found 2.6.3" in said, said

    (package / "dnnl-config-version.cmake").write_text("set(PACKAGE_VERSION 3.13.0)\n")
    headers = folder / "include"
    (headers / "oneapi/dnnl").mkdir(parents=True)
    (headers / "oneapi/dnnl/dnnl_config.h").write_text("#define DNNL_CPU_RUNTIME 4u\n")
    with (package / "dnnl-config.cmake").open("a") as config:
        config.write("set_target_properties(DNNL::dnnl PROPERTIES\n")
        config.write(f"  INTERFACE_INCLUDE_DIRECTORIES {headers})\n")
    said = refusal(folder / "c", CMAKE_PREFIX_PATH=name)
    assert "built with ONEDNN_CPU_RUNTIME=OMP" in said, said
