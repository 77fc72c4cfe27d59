"""Checks that two programs print the same result and plan, but for their files' names."""

import re
import subprocess
import sys

named, unnamed = (
    re.sub(r"\w+\.cpp", "", subprocess.check_output(program, text=True)) for program in sys.argv[1:]
)
assert "f32[3,64]" in named and "attention" in named, named
assert named == unnamed, f"{named}\n{unnamed}"
