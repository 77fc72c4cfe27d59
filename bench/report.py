"""The table and the chart of the docs, from the latest result of each row."""

import importlib.metadata
import json
import re
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from contest import ROOT, THREADS, WORK, processor, spread, table
from race import PEERS, Row

RESULTS = WORK / "results.json"
ORT = PEERS["ort"]


def machine() -> str:
    packages = ("onnxruntime", "openvino", "torch", "llama-cpp-python")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return f"{processor()}, {THREADS} threads; {versions}."


def stored() -> dict[str, Row]:
    known = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    return {key: Row(**fields) for key, fields in known.items()}


def store(row: Row) -> None:
    rows = stored() | {f"{row.name}, {row.precision}": row}
    RESULTS.write_text(json.dumps({key: asdict(each) for key, each in rows.items()}))


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds > 0.1 else f"{milliseconds * 1000:.2g} µs"


def describe(row: Row) -> str:
    lines = [f"{row.name}, {row.precision}: {duration(row.milliseconds)}"]
    if row.share:
        lines[0] += f", {row.share:.0%} of the {row.limit} loop"
    for name, error in row.error.items():
        speed = f"speed ratio {spread(row.speed[name])}, " if name in row.speed else ""
        lines.append(
            f"  {name}: {speed}error {error:.1e}, peak {row.peak_mb[name]:.0f} MB,"
            f" first result {row.first_ms[name]:.0f} ms"
        )
    return "\n".join(lines)


def speeds(rows: list[Row], with_errors: bool) -> str:
    peers = [peer for peer in PEERS.values() if any(peer in row.speed for row in rows)]

    def cells(row: Row) -> list[str]:
        best = row.fastest()
        return [
            f"{row.name}, {row.precision}" if with_errors else row.name,
            duration(row.milliseconds),
            f"{row.share:.0%} {row.limit}" if row.share else "",
            *(
                f"**{spread(row.speed[peer])}**"
                if peer == best
                else f"{row.speed[peer][0]:.2f}"
                if peer in row.speed
                else ""
                for peer in peers
            ),
            *([f"{row.error['onednnl']:.3f}, {row.error[best]:.3f}"] if with_errors else []),
        ]

    head = ["Row", "Our time", "Of the limit", *peers] + ["Error: ours, theirs"] * with_errors
    return table(head, *map(cells, rows))


def mean_of(rows: list[Row], *precisions: str) -> float:
    chosen = [row for row in rows if row.group == "model" and row.precision in precisions]
    return geometric_mean(row.speed[row.fastest()][0] for row in chosen)


def tables(rows: list[Row]) -> str:
    exact = [row for row in rows if row.precision == "f32"]
    loading = [
        [
            row.name,
            duration(row.first_ms["onednnl"]),
            f"{row.first_ms[ORT] / row.first_ms['onednnl']:.1f}",
            *(f"{row.peak_mb[name]:.0f} MB" for name in ("onednnl", ORT)),
        ]
        for row in exact
        if ORT in row.speed
    ]
    head = ["Row", "File to first result", f"Speed over {ORT}", "Peak memory", f"{ORT}'s"]
    return (
        f"{machine()}\n\n{speeds(exact, False)}\n"
        f"At f32, the geometric mean of the rows above the MLP, against their fastest peers, is"
        f" {mean_of(rows, 'f32'):.2f}.\n\n"
        f"{speeds([row for row in rows if row not in exact], True)}\n"
        "At bf16 and int8, the geometric mean of our speed over the fastest peer's is"
        f" {mean_of(rows, 'bf16', 'int8'):.2f}.\n\n"
        f"{table(head, *loading)}"
    )


def chart(rows: list[Row], path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    shown = [row for row in rows if row.group != "small"]
    middle, low, high = zip(*(row.speed[row.fastest()] for row in shown), strict=True)
    figure = Figure((8, 0.25 * len(shown) + 1), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.name}, {row.precision}" for row in shown]
    axes.barh(labels, middle, color=["#2a78b5" if ratio >= 1 else "#c8553d" for ratio in middle])
    axes.hlines(labels, low, high, color="black", linewidth=1)
    for place, row in enumerate(shown):
        axes.text(high[place], place, f"  {middle[place]:.2f} {row.fastest()}", va="center")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xlim=(0, 1.3 * max(high)), ylim=(len(shown) - 0.4, -0.6))
    axes.set_xlabel("Our speed over that of the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def write_between(command: str, text: str, name: str = "docs/benchmarks.md") -> None:
    page = ROOT / name
    between = rf"(?s)(?<=<!-- {re.escape(command)} writes from here -->\n).*?(?=<!-- to here -->)"
    page.write_text(re.sub(between, lambda _: text, page.read_text(), count=1))


def write_docs() -> None:
    rows = sorted(stored().values(), key=lambda row: (row.precision != "f32", row.group))
    if not rows:
        return
    chart(rows, ROOT / "docs/speed.svg")
    write_between("./dev bench", tables(rows))
