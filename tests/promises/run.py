"""Checks that the programs of past releases are unchanged, and that they use every export."""

import re
import subprocess
import sys
from pathlib import Path

import reference

HERE = Path(__file__).resolve().parent
subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=HERE, check=True)
code = "".join(reference.masked(path.read_text()) for path in HERE.glob("*/*.cpp"))
unused = {each.name for each in reference.all_exports()} - set(re.findall(r"\w+", code))
sys.exit(f"no program uses {sorted(unused)}" if unused else 0)
