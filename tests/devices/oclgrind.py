"""Runs a test under Oclgrind, which finds races and accesses out of bounds.

Usage: oclgrind.py PROGRAM ARGS...
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

if not (launcher := shutil.which("oclgrind")):
    print("skipped: Oclgrind is not installed. Debian has it as the package oclgrind")
    sys.exit(77)
# Its launcher would replace only a loader that a program is linked with.
driver = next(Path(launcher).resolve().parents[1].glob("lib*/**/liboclgrind-rt-icd.so"))
checks = {f"OCLGRIND_{name}": "1" for name in ("DATA_RACES", "UNIFORM_WRITES", "CHECK_API")}
checks |= {"OCL_ICD_VENDORS": str(driver), "ONEDNNL_DEVICE": "opencl", "OCLGRIND_MAX_ERRORS": "5"}
done = subprocess.run(sys.argv[1:], env=os.environ | checks, stderr=subprocess.PIPE, text=True)
sys.exit(done.stderr or done.returncode)
