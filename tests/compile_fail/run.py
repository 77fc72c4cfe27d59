"""Compiles each case of cases.cpp, and checks that it fails and that the message names its rule.

Usage: run.py BUILD_DIR [CASE...]. Naming cases also prints their messages.
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from replay import syntax_command

SOURCE = Path(__file__).resolve().with_name("cases.cpp")
LINE_LIMIT = 25


def fault(rule, run):
    """What is wrong with the compiler's answer to a case, or None."""
    if run.returncode == 0:
        return "it compiles"
    # Quoted source lines and lists of constraints show every rule, not only the broken one.
    verdicts = (
        rf"(does not satisfy|because) '(\w+::)*{rule}\b",  # clang
        rf"(because|due to requirement) '(\w+::)*{rule}<",
        rf"required for the satisfaction of .{rule}<",  # g++
        rf"required by the constraints of .template<.*> concept (\w+::)*{rule}\b",
        r"conversion from .Tensor<.* to non-scalar type .Tensor<",  # g++ gives no reason for this
    )
    if not any(re.search(verdict, run.stderr) for verdict in verdicts):
        return f"the message does not blame {rule}"
    lines = len(run.stderr.splitlines())
    is_clang = re.search(r"errors? generated\.$", run.stderr)
    return f"the message has {lines} lines" if is_clang and lines >= LINE_LIMIT else None


def main():
    build, chosen = Path(sys.argv[1]), sys.argv[2:]
    command = [*syntax_command(build, SOURCE), "-w", SOURCE]
    cases = re.findall(r"^#(?:el)?if CASE == (\d+) +// (\w+)$", SOURCE.read_text(), re.MULTILINE)
    if len(dict(cases)) != SOURCE.read_text().count("#elif") + 1:
        sys.exit("a case has no rule, or two cases have one number")
    cases = [case for case in cases if not chosen or case[0] in chosen]

    def compile_case(number):
        return subprocess.run(
            [*command, f"-DCASE={number}"], cwd=build, capture_output=True, text=True
        )

    if (control := compile_case(0)).returncode != 0:
        sys.exit(f"the control case does not compile:\n{control.stderr}")
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(compile_case, (number for number, _ in cases)))
    failures = 0
    for (number, rule), run in zip(cases, runs, strict=True):
        problem = fault(rule, run)
        failures += problem is not None
        if problem or chosen:
            print(f"case {number}: {problem or 'ok'}\n{run.stderr}")
    print(f"{len(cases) - failures} of {len(cases)} cases are refused by name")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
