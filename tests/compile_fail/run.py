"""Compiles each case of a file, and checks that it fails and that the message names its rule.

Usage: run.py BUILD_DIR FILE [CASE...]. Naming cases also prints their messages.
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from replay import syntax_command

# The most lines of a message, under clang and under g++.
LIMITS = {"cases.cpp": (24, None), "axes.cpp": (15, 30)}
CASE = re.compile(r"^#(?:el)?if CASE == (\d+) +// (\w+):?(.*)$", re.MULTILINE)


def fault(rule, words, run, limit):
    """What is wrong with the compiler's answer to a case, or None."""
    if run.returncode == 0:
        return "it compiles"
    # Quoted source lines and lists of constraints show every rule, not only the broken one.
    said = re.sub(r"(?m)^ *\d* \|(?!.*= delete;).*\n", "", run.stderr)
    verdicts = (
        rf"(does not satisfy|because) '(\w+::)*{rule}\b",  # clang
        rf"(because|due to requirement) '(\w+::)*{rule}<",
        rf"required for the satisfaction of .{rule}<",  # g++
        rf"required by the constraints of .template<.*> concept (\w+::)*{rule}\b",
        rf"\b{rule}:[ \"]|function '(\w+ )?(\w+::)*{rule}\b",  # our own words
        r"conversion from .Tensor<.* to non-scalar type .Tensor<",  # g++ gives no reason for this
    )
    if not any(re.search(verdict, said) for verdict in verdicts):
        return f"the message does not blame {rule}"
    # A name counts only where it is spelled out, and not where the source's constant is quoted.
    texts = " ".join(re.findall(rf'\{{".*?"\}}|(?<!")\b{rule}: .*', said))
    if lacking := [word for word in words if word not in texts]:
        return f"the message lacks {lacking}"
    lines = len(run.stderr.splitlines())
    return f"the message has {lines} lines" if limit and lines > limit else None


def main():
    build, chosen = Path(sys.argv[1]), sys.argv[3:]
    source = Path(__file__).resolve().with_name(sys.argv[2])
    command = [*syntax_command(build, source), "-w", source]
    is_clang = any("clang++" in str(word) for word in command)
    limit = LIMITS[source.name][not is_clang]
    cases = CASE.findall(source.read_text())
    if len({case[0] for case in cases}) != source.read_text().count("#elif") + 1:
        sys.exit("a case has no rule, or two cases have one number")
    cases = [case for case in cases if not chosen or case[0] in chosen]

    def compile_case(case):
        words = command
        if not is_clang and "extent_of" in case[2]:  # Only its optimiser sees a bad subscript.
            words = [word for word in command if word != "-fsyntax-only"]
            words += ["-O1", "-c", "-o", "/dev/null"]
        return subprocess.run(
            [*words, f"-DCASE={case[0]}"], cwd=build, capture_output=True, text=True
        )

    if (control := compile_case((0, "", ""))).returncode != 0:
        sys.exit(f"the control case does not compile:\n{control.stderr}")
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(compile_case, cases))
    failures = 0
    for (number, rule, words), run in zip(cases, runs, strict=True):
        problem = fault(rule, words.split(), run, limit)
        failures += problem is not None
        if problem or chosen:
            print(f"case {number}: {problem or 'ok'}\n{run.stderr}")
    longest = max(len(run.stderr.splitlines()) for run in runs)
    passed = len(cases) - failures
    print(f"{passed} of {len(cases)} cases are refused by name, in up to {longest} lines")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
