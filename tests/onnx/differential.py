"""Compares small random graphs with onnx's reference evaluator and with ONNX Runtime.

Usage: differential.py RUNNER [COUNT [FIRST_SEED]]

Each oracle lacks some ops and types, and each departs from the standard somewhere. A result must be
that of one of them, and a recipe names the one to trust where it is known which is right.
"""

import collections
import contextlib
import random
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import random_patterns  # noqa: F401  It adds to the recipes.
from draft import FLOATS, NARROW, Draft, bf16, code, f16, f32, f64
from onnx.reference import ReferenceEvaluator
from random_ops import RECIPES
from support import Refused, Runner

# Relative to each element, and to the largest of a result.
TOLERANCES = {f64: (1e-10, 1e-11), f32: (5e-5, 1e-5), f16: (1e-3, 1e-5), bf16: (8e-3, 1e-5)}


def reference(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


ORACLES = {"reference": reference, "runtime": runtime}
ROUGH = "runtime in f32"


def difference(actual, expected, dtype, precision):
    """In words, or None if the two agree. `expected` may be wider than the output's dtype."""
    expected = np.asarray(expected).astype(dtype)
    if dtype == bf16 and actual.dtype.kind == "V":  # An npz file has no name for it.
        actual = actual.view(bf16)
    if (actual.dtype, actual.shape) != (dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} is not {dtype}{expected.shape}"
    if dtype in FLOATS:
        actual, expected = actual.astype(f64), expected.astype(f64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        own, shared = TOLERANCES[dtype if precision is None else precision]
        same = np.isclose(actual, expected, own, shared * min(largest, 100), equal_nan=True)
    else:
        same = actual == expected
    return None if same.all() else f"{actual[~same][:4]} is not {expected[~same][:4]}"


def first_difference(actual, expected, dtypes, precision):
    each = zip(map(np.asarray, actual), expected, dtypes, strict=True)
    return next(filter(None, (difference(*three, precision) for three in each)), None)


def draw(seed):
    g = Draft(random.Random(seed))
    recipe = g.pick(*RECIPES)
    outputs = recipe(g)
    return g, recipe.__name__, [outputs] if isinstance(outputs, str) else outputs


def answers_for(g, outputs, dtypes):
    """By oracle. As we do, they compute f16 and bf16 in f32."""
    answers, twin = {}, g.finish(outputs, NARROW)
    for name, oracle in ORACLES.items():
        with contextlib.suppress(Exception):  # Each has many kinds of error for what it lacks.
            answers[name] = oracle(*twin)
    if g.dtype == f64 and "runtime" not in answers:
        # Few of its ops take doubles. In f32 it still shows where the reference evaluator is wrong.
        with contextlib.suppress(Exception):
            rough = runtime(*g.finish(outputs, FLOATS))
            exact = answers.get("reference")
            if g.trusted != "reference" and (
                exact is None or first_difference(exact, rough, dtypes, f32)
            ):
                return {ROUGH: rough} if g.trusted else answers | {ROUGH: rough}
            return {"reference": exact} if exact else {}
    if g.trusted:
        return {name: answer for name, answer in answers.items() if name == g.trusted}
    return answers


def verdict(runner, g, outputs):
    """A word for the count, and a description of any difference."""
    model, inputs = g.finish(outputs)
    # Inference finds no type for the result of some functions, which all keep their input's.
    typed = onnx.shape_inference.infer_shapes(model).graph.output
    codes = [y.type.tensor_type.elem_type or code(g.dtype) for y in typed]
    dtypes = list(map(onnx.helper.tensor_dtype_to_np_dtype, codes))
    answers = answers_for(g, outputs, dtypes)
    try:
        ours = runner.run(model, inputs)
    except Refused as refusal:
        return ("refused", str(refusal)) if answers else ("without an oracle", None)
    faults = {}
    for name, answer in answers.items():
        precision = f32 if name == ROUGH or g.is_coarse() else None
        if fault := first_difference([ours[y] for y in outputs], answer, dtypes, precision):
            faults[name] = fault
    if not answers:
        return "without an oracle", None
    if len(faults) == len(answers):
        return "wrong", str(faults)
    if faults:
        return "as one oracle of two", str(faults)
    if ROUGH in answers:
        return "in f64 as the runtime in f32", None
    return "as both oracles" if len(answers) == 2 else "as the only oracle", None


def main():
    count, first = [*map(int, sys.argv[2:]), 0][:2] if sys.argv[2:] else (500, 0)
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    runner, counts = Runner(sys.argv[1]), collections.Counter()
    for seed in range(first, first + count):
        g, name, outputs = draw(seed)
        word, fault = verdict(runner, g, outputs)
        counts[word] += 1
        if fault:
            ops = " ".join(node.op_type for node in g.nodes)
            print(f"seed {seed}, {name} in {g.dtype} at opset {g.opset} ({ops}) is {word}: {fault}")
    runner.close()
    print(f"of {count} graphs:", ", ".join(f"{n} {word}" for word, n in counts.most_common()))
    sys.exit(counts["wrong"] + counts["refused"] > 0 or counts["without an oracle"] > 0.05 * count)


if __name__ == "__main__":
    main()
