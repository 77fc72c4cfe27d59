"""Measures onednnl beside other libraries, and beside the limits of the machine."""

import argparse
import logging
import warnings

import accuracy
import others
import quantised
import race
import report
import routes
import rows
import serving
import studies
import transformers


def main() -> None:
    races = {
        case.__name__: case
        for case in (*rows.CASES, others.networks, others.unseen, quantised.quantised)
    }
    studied = {
        case.__name__: case
        for case in (*routes.CASES, *serving.CASES, *studies.CASES, *accuracy.CASES)
    }
    names = [*races, *studied]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(names)}; default all")
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=race.PEERS.values(),
        help="leave a peer out; the rows are then not kept for the docs",
    )
    parser.add_argument(
        "--write-docs", action="store_true", help="put each row's latest result in the docs"
    )
    arguments = parser.parse_args()
    for name in set(arguments.cases) - set(names):
        parser.error(f"there is no case {name}: choose from {', '.join(names)}")
    warnings.simplefilter("ignore")  # The exporters warn of much.
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    print(report.machine(), flush=True)
    for name in arguments.cases or names:
        if name in studied:
            studied[name]()
            continue
        for each in races[name]():
            row = race.run(each, arguments.without)
            print(report.describe(row), flush=True)
            if not arguments.without:
                report.store(row)
    if arguments.write_docs:
        report.write_docs()
        routes.write_docs()
        serving.write_docs()


if __name__ == "__main__":
    main()
