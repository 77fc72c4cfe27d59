"""Whether our outputs are ONNX Runtime's.

Names, shapes, types and integers must be equal. A float output's differences are taken over all
calls, in units of its standard deviation, and the output that fares worst is reported.

- The largest difference may be 1e-3. Some models magnify rounding errors beyond that. They get ten
  times what ONNX Runtime's result moves by when its optimiser is off and the inputs' last bits
  change, but at most 0.25.
- In a quantised or f16 file a last bit can tip a rounding, and all that follow it. There the root
  mean square counts, and may be that between ONNX Runtime's results for it and the unrounded file.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from published.case import Case, Reference, Tensors, calls_of, prepared
from published.sides import THREADS, our_outputs

TOLERANCE, LOOSEST = 1e-3, 0.25


class Disagreement(Exception):
    """In a name, a shape, a type or an integer."""


@dataclass(frozen=True)
class Agreement:
    output: str
    difference: float
    tolerance: float
    is_rms: bool

    def holds(self) -> bool:
        return self.difference <= self.tolerance

    def __str__(self) -> str:
        return f"{self.difference:.1e} of {self.tolerance:.1e}" + " rms" * self.is_rms


def require_alike(actual: Tensors, expected: Tensors, index: int) -> None:
    if actual.keys() != expected.keys():
        raise Disagreement(f"only one side has the outputs {actual.keys() ^ expected.keys()}")
    for name, wanted in expected.items():
        found, place = actual[name], f"{name} of call {index}"
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            raise Disagreement(
                f"{place} is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}"
            )
        if wanted.dtype.kind != "f" and (wrong := np.count_nonzero(found != wanted)):
            raise Disagreement(f"{place} differs in {wrong} of {wanted.size} integers")
        if not np.isfinite(found).all():
            raise Disagreement(f"{place} is not finite")


def differences(results: Iterable[Tensors], expected: list[Tensors], rms: bool) -> dict[str, float]:
    actual = list(results)
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        require_alike(*pair, index)
    found = {}
    for name in expected[0]:
        ours, theirs = (np.hstack([call[name].ravel() for call in s]) for s in (actual, expected))
        if theirs.dtype.kind == "f":
            errors = np.abs(ours - theirs)
            found[name] = float((np.mean(errors**2) ** 0.5 if rms else errors.max()) / theirs.std())
    return found


def nudged(call: Tensors) -> Tensors:
    """Each float moves to one of its neighbours, unless it is whole, and so may be an index."""
    random = np.random.default_rng(0)

    def moved(x: np.ndarray) -> np.ndarray:
        towards = random.choice([-np.inf, np.inf], x.shape).astype(x.dtype)
        return np.where(x == x.round(), x, np.nextafter(x, towards))

    return {name: moved(x) if x.dtype.kind == "f" else x for name, x in call.items()}


def check(case: Case, folder: Path, programs: Path) -> Agreement:
    model, rms = prepared(case, folder), case.unrounded is not None
    calls = calls_of(model)
    ours = our_outputs(model, calls, programs)
    expected = list(map(Reference(model, threads=THREADS), calls))
    found, allowed = differences(ours, expected, rms), {}
    if case.unrounded:
        exact = map(Reference(prepared(case.unrounded, folder), threads=THREADS), calls)
        allowed = {name: case.slack * x for name, x in differences(exact, expected, rms).items()}
    elif max(found.values()) > TOLERANCE:
        moved = map(Reference(model, optimised=False, threads=THREADS), map(nudged, calls))
        allowed = {k: min(10 * x, LOOSEST) for k, x in differences(moved, expected, rms).items()}
    outputs = [
        Agreement(name, difference, max(TOLERANCE, allowed.get(name, 0)), rms)
        for name, difference in found.items()
    ]
    # A NaN, from an output that never varies, comes out worst.
    return outputs[np.argmax([each.difference / each.tolerance for each in outputs])]
