"""Times the compiler on a transformer with named axes and on its unnamed twin, in turns.

Usage: ./dev exec python bench/compile_time.py BUILD_DIR [ROUNDS], after ./dev test.
"""

import json
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path


def command(build: Path, name: str) -> list[str]:
    """The build's command for a twin, with no cache, no sanitizer and no output."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(each for each in entries if each["file"].endswith(f"twins/{name}.cpp"))
    words = [word for word in shlex.split(entry["command"]) if not word.endswith("ccache")]
    for option in ("-o", "-MF"):
        words[words.index(option) + 1] = "/dev/null"
    return [*words, "-fno-sanitize=all"]


def seconds(build: Path, words: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(words, cwd=build, check=True)
    return time.perf_counter() - start


def main() -> None:
    build, rounds = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 9
    twins = [command(build, name) for name in ("named", "unnamed")]
    for level in ("-O0", "-O2"):
        pairs = [[seconds(build, [*words, level]) for words in twins] for _ in range(rounds)]
        named, unnamed = (statistics.median(times) for times in zip(*pairs, strict=True))
        ratio = statistics.median(a / b for a, b in pairs)
        print(f"{level}: named {named:.2f} s, unnamed {unnamed:.2f} s, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
