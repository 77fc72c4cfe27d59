"""Checks and times published and exported ONNX files beside ONNX Runtime.

It runs in the environment of bench/environment.yml, with tools/ on PYTHONPATH, and needs the ninja
target `workers`. published/agreement.py defines the differences. A ratio is ONNX Runtime's time
over ours. With ONEDNNL_PROFILE set, each checked call prints its profile.
"""

import argparse
import logging
import sys
import warnings
from pathlib import Path

from contest import PROGRAMS, WORK
from published import (
    agreement,
    decoders,
    detectors,
    documents,
    encoders,
    results,
    sides,
    speech,
    transcribers,
    vision,
)
from published.case import Case, calls_of, prepared

FAMILIES = speech, transcribers, encoders, decoders, vision, detectors, documents
CASES = {case.name: case for family in FAMILIES for case in family.CASES}


def measure(case: Case, folder: Path, workers: Path, timed: bool) -> results.Row:
    model = prepared(case, folder)
    found = agreement.check(case.steadied or case, folder, workers)
    return results.Row(case, found, sides.race(model, calls_of(model), workers) if timed else None)


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Files: {' '.join(CASES)}")
    parser.add_argument("names", nargs="*", metavar="FILE", help="default all")
    parser.add_argument("--folder", type=Path, default=WORK / "onnx", help="keeps the files")
    parser.add_argument("--workers", type=Path, default=PROGRAMS, help="holds the built workers")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="skip the timing")
    mode.add_argument("--write", action="store_true", help="replace the table in docs/onnx.md")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(CASES):
        parser.error(f"there is no file {name}")
    for worker in ["imported_worker"] + ["ort_worker"] * (not arguments.check):
        if not (arguments.workers / worker).exists():
            parser.error(f"there is no {worker} in {arguments.workers}; build the target workers")
    if arguments.write and arguments.names:
        parser.error("--write needs all the files")
    if arguments.write and not results.PLACE.search(results.PAGE.read_text()):
        parser.error(f"{results.PAGE} lacks <!-- published files --> or <!-- end -->")
    return arguments


def main() -> None:
    arguments = parsed_arguments()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    names, rows = arguments.names or list(CASES), []
    for name in names:
        try:
            rows.append(
                measure(CASES[name], arguments.folder, arguments.workers, not arguments.check)
            )
            print(results.describe(rows[-1]), flush=True)
        except sides.Refusal as error:
            print(f"{name}: REFUSED, {error}", flush=True)
        except agreement.Disagreement as error:
            print(f"{name}: WRONG, {error}", flush=True)
    if rows and not arguments.check:
        print(results.summary(rows))
    agreed = {row.case.name for row in rows if row.agreement.holds()}
    if failed := [name for name in names if name not in agreed]:
        sys.exit(f"{len(failed)} of {len(names)} do not agree: {' '.join(failed)}")
    if arguments.write:
        results.write(rows)


if __name__ == "__main__":
    main()
