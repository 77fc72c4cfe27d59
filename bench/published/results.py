"""The results, as printed lines and as the table in docs/onnx.md."""

import re
from dataclasses import dataclass
from statistics import geometric_mean

import onnxruntime
from contest import ROOT, processor, table

from published.agreement import Agreement
from published.case import Case
from published.sides import THREADS, Times

PAGE = ROOT / "docs/onnx.md"
PLACE = re.compile(r"(?s)(?<=<!-- published files -->\n).*?(?=<!-- end -->)")


@dataclass(frozen=True)
class Row:
    case: Case
    agreement: Agreement
    times: tuple[Times, Times] | None  # Ours and ONNX Runtime's.

    def ratio(self) -> float:
        assert self.times
        return self.times[1].steady / self.times[0].steady

    def unseen_ratio(self) -> float:
        assert self.times
        return self.times[1].unseen / self.times[0].unseen


def figure(milliseconds: float) -> str:
    return f"{milliseconds:.3g}" if milliseconds < 100 else f"{milliseconds:,.0f}"


def describe(row: Row) -> str:
    agreement = row.agreement
    line = (
        f"{row.case.name}: {'agrees' if agreement.holds() else 'WRONG'},"
        f" {agreement} at {agreement.output}"
    )
    if not row.times:
        return line
    ours, theirs = row.times
    return (
        f"{line}; ratio {row.ratio():.2f}, {figure(ours.steady)} against {figure(theirs.steady)} ms"
        f"; unseen {row.unseen_ratio():.2f}; load and first call {figure(ours.opening)} against"
        f" {figure(theirs.opening)}"
    )


def summary(rows: list[Row]) -> str:
    least = min(rows, key=Row.ratio)
    return (
        f"Over these {len(rows)} files of {len({row.case.kind for row in rows})} kinds, the"
        f" geometric mean of the ratios is {geometric_mean(map(Row.ratio, rows)):.2f}.\n"
        f"The least is {least.ratio():.2f}, for {least.case.name}."
        f" On unseen calls the mean is {geometric_mean(map(Row.unseen_ratio, rows)):.2f}."
    )


def cells(row: Row) -> list[str]:
    assert row.times
    return [
        row.case.name,
        row.case.kind,
        row.case.source.text,
        str(row.agreement),
        figure(row.times[0].steady),
        f"{row.ratio():.2f}",
        f"{row.unseen_ratio():.2f}",
    ]


def write(rows: list[Row]) -> None:
    head = ["File", "Kind", "Source", "Difference, of the allowed", "Our ms", "Ratio", "Unseen"]
    text = (
        f"{processor()}, {THREADS} threads; ONNX Runtime {onnxruntime.__version__}.\n\n"
        f"{table(head, *map(cells, rows))}\n{summary(rows)}\n"
    )
    PAGE.write_text(PLACE.sub(lambda _: text, PAGE.read_text(), count=1))
