"""Counts the results in Meson's test logs, and fails if a test did or if none passed.

Usage: tally.py BUILD_DIR...

A Catch2 program counts as its test cases, and any other test as one.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path


def catch2_cases(output: str) -> Counter[str]:
    """The counts in Catch2's closing lines, which are none if there are no such lines."""
    if clean := re.search(r"^All tests passed \(.* in (\d+) test cases?\)$", output, re.MULTILINE):
        return Counter(passed=int(clean[1]))
    counts: Counter[str] = Counter()
    for line in re.findall(r"^test cases: .*", output, re.MULTILINE)[-1:]:
        for number, outcome in re.findall(
            r"(\d+) (passed|failed as expected|failed|skipped)", line
        ):
            counts["passed" if outcome == "failed as expected" else outcome] += int(number)
    return counts


def count_test(result: str, is_fail: bool, output: str) -> Counter[str]:
    counts = catch2_cases(output)
    if is_fail:
        # A leak, a crash or a timeout fails the program without failing any of its cases.
        counts["failed"] = max(counts["failed"], 1)
    return counts or Counter(["skipped" if result == "SKIP" else "passed"])


def count_build(build: Path) -> Counter[str]:
    logs = build.glob("meson-logs/testlog*.json")
    tests = [json.loads(line) for log in logs for line in log.read_bytes().splitlines()]
    if not tests:
        print(f"{build.name}: no test ran")
        return Counter(failed=1)
    total: Counter[str] = Counter()
    for test in tests:
        counts = count_test(test["result"], test["is_fail"], test["stdout"])
        if counts["failed"] or counts["skipped"]:
            print(f"{build.name}: {test['name']} has {summary(counts)}")
        for reason in re.findall(
            r"SKIPPED:\nexplicitly with message:\n((?:  .*\n)+)", test["stdout"]
        ):
            print("  skipped:", " ".join(reason.split()))
        for line in re.findall(r"^skipped: .*", test["stdout"], re.MULTILINE):
            print(" ", line)
        total += counts
    return total


def summary(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def main() -> None:
    total = sum((count_build(Path(build)) for build in sys.argv[1:]), Counter[str]())
    print(summary(total))
    sys.exit(total["failed"] > 0 or total["passed"] == 0)


if __name__ == "__main__":
    main()
