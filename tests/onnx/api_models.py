"""Writes the models of api_test.cpp. Usage: api_models.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx
from support import model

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
    "unknown": model("(float[2, 2] x) => (float y) { z = my.Twist(x)  y = Det(z) }"),
}

for name, proto in MODELS.items():
    onnx.save(proto, Path(sys.argv[1], f"{name}.onnx"))
