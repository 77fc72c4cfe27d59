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
NETWORK_GROUPS = ("network", "unseen")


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
            *(f"{row.error[who]:.3f}" for who in ("onednnl", best) if with_errors),
        ]

    errors = ["Our error", "The fastest peer's error"] * with_errors
    head = ["Row", "Our time", "Of the limit", *peers, *errors]
    return table(head, *map(cells, rows))


def summary(rows: list[Row]) -> str:
    ratios = [row.speed[row.fastest()][0] for row in rows]
    if not ratios:
        return "not measured"
    return f"{geometric_mean(ratios):.2f}, and the least is {min(ratios):.2f}"


def tables(rows: list[Row]) -> str:
    tuned, unseen = ([row for row in rows if row.group == name] for name in NETWORK_GROUPS)
    narrow = [row for row in rows if row.precision != "f32"]
    exact = [row for row in rows if row not in tuned + unseen + narrow]
    integers = [row for row in narrow if row.precision == "int8" and "llama.cpp" not in row.speed]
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
        f"{machine()} A mean is the geometric mean of our speed over the fastest peer's.\n\n"
        f"### Typed models at f32\n\n{speeds(exact, False)}\n"
        "The mean of the rows above the MLP is"
        f" {summary([row for row in exact if row.group == 'model'])}.\n\n"
        f"### Other networks at f32\n\n{speeds(tuned, False)}\n"
        f"Their mean is {summary(tuned)}."
        " The next six were chosen when the kernels were finished.\n\n"
        f"{speeds(unseen, False)}\nTheir mean is {summary(unseen)}.\n\n"
        f"### Fewer bits\n\n{speeds(narrow, True)}\n"
        f"At int8, without the language model, the mean is {summary(integers)}.\n\n"
        f"### Loading and memory\n\n{table(head, *loading)}"
    )


def chart(rows: list[Row], path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    shown = [row for row in rows if row.group != "small"]
    panels = [[row for row in shown if (row.group in NETWORK_GROUPS) == i] for i in (False, True)]
    height = max(map(len, panels))
    figure = Figure((12, 0.22 * height + 1), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 2), panels, strict=True):
        for place, row in enumerate(panel):
            middle, low, high = row.speed[row.fastest()]
            axes.barh(place, middle, color="#2a78b5" if middle >= 1 else "#c8553d")
            axes.hlines(place, low, high, color="black", linewidth=1)
            axes.text(high, place, f"  {middle:.2f} {row.fastest()}", va="center")
        axes.set_yticks(range(len(panel)), [f"{row.name}, {row.precision}" for row in panel])
        axes.axvline(1, color="grey", linewidth=1)
        axes.set(xlim=(0, 1.4 * axes.get_xlim()[1]), ylim=(height - 0.4, -0.6))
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
