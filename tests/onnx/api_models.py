"""Writes the models of api_test.cpp. Usage: api_models.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx
from support import model


def decoder(layers=6, width=64):
    """Each layer attends to its past and the token, with shapes spelled out as exporters do."""
    random = np.random.default_rng(0)
    ports = {"inputs": "float[1, W] x0", "outputs": f"float[1, W] x{layers}"}
    body, weights = "", {"first": [0], "second": [1]}
    for i in range(layers):
        ports["inputs"] += f", float[P, W] past{i}"
        ports["outputs"] += f", float[?, W] keys{i}"
        weights[f"w{i}"] = np.float32(random.standard_normal((width, width)) / 8)
        weights[f"b{i}"] = np.float32(random.standard_normal(width))
        body += f"""
            q{i} = MatMul(x{i}, w{i})  keys{i} = Concat <axis = 0> (past{i}, q{i})
            n{i} = Shape <end = 1> (keys{i})  to{i} = Concat <axis = 0> (second, n{i})
            k{i} = Add(keys{i}, b{i})  t{i} = Transpose(k{i})
            p{i} = MatMul(q{i}, t{i})  r{i} = Reshape(p{i}, to{i})
            s{i} = Softmax(r{i})  a{i} = MatMul(s{i}, k{i})  x{i + 1} = Add(x{i}, a{i})"""
    return model(f"({ports['inputs']}) => ({ports['outputs']}) {{ {body} }}", **weights)


MODELS = {
    "affine": model(
        "(float[N, 2] x) => (float[N, 3] y) { y = Gemm(x, w, b) }",
        w=np.float32([[1, 2, 3], [4, 5, 6]]),
        b=np.float32([10, 20, 30]),
    ),
    "pair": model(
        """(float[N, 3] table, int64[M] rows) => (float[M, 3] picked, int64[M] best) {
            picked = Gather(table, rows)
            best = ArgMax <axis = 1, keepdims = 0> (picked)
        }"""
    ),
    "masked": model(
        """(float[1, 1] q) => (float[1, 1] y) {
            p = MatMul(q, k)  s = Where(seen, p, fill)  w = Softmax(s)  y = MatMul(w, v)
        }""",
        k=np.float32([[1, 2, 3]]),
        seen=[True, False, False],
        fill=np.float32(0),
        v=np.float32([[3], [0], [0]]),
    ),
    "reshape": model("(float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"),
    "unknown": model("(float[2, 2] x) => (float y) { z = my.Twist(x)  y = my.Bend(z) }"),
    "positive": model(
        """(float[N] x) => (float[?] y) {
            above = Greater(x, zero)  at = NonZero(above)  flat = Squeeze(at, first)
            kept = Gather(x, flat)  y = Add(kept, kept)
        }""",
        zero=np.float32(0),
        first=[0],
    ),
    "doubling": model(
        """(float[1] x, float[1] bound) => (float[1] y) {
            y = Loop <body = g (int64 i, bool c, float[1] a) => (bool more, float[1] b) {
                b = Add(a, a)  more = Less(b, bound)
            }> (, , x)
        }"""
    ),
    "noise": model("(float[N] x) => (float[N] y) { y = RandomNormalLike(x) }"),
    "decoder": decoder(),
}

for name, proto in MODELS.items():
    onnx.save(proto, Path(sys.argv[1], f"{name}.onnx"))
