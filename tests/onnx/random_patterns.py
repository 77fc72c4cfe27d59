"""Draws what the pattern rewriter recognises, as exporters spell it and with one thing changed."""

import math

import numpy as np
from draft import FLOATS, boolean, f32, s8, u8
from random_ops import recipe


def begin(g):
    g.start("Add", since=13, among=g.pick([f32], FLOATS))


def nearly(g, number):
    """A constant, which is sometimes a little or far off."""
    return g.number(number * g.pick(1.001, 1.1, -1, 0) if g.chance(0.1) else number)


def either_way(g, op, a, b):
    return g.add(op, *g.pick((a, b), (b, a)))


@recipe(3)
def gated(g):
    begin(g)
    shape = g.shape(1)
    x = g.given((g.values(shape) * g.pick(1, 1, 1, 40)).astype(g.dtype), 0)

    def same():
        return g.tensor(shape) if g.chance(0.05) else x

    kind = g.pick("Erf", "Tanh", "Sigmoid", "HardSigmoid")
    if kind == "Sigmoid":
        return either_way(g, "Mul", x, g.add(kind, same()))
    if kind == "HardSigmoid":
        gate = g.add(kind, same(), alpha=g.pick(1 / 6, 1 / 6, 0.167), beta=g.pick(None, None, 0.4))
        return either_way(g, "Mul", x, gate)
    if kind == "Erf":
        inner = g.add("Div", same(), nearly(g, math.sqrt(2)))
    else:
        cube = g.add("Pow", same(), g.number(g.pick(3, 3, 3, 2)))
        cubic = either_way(g, "Add", x, either_way(g, "Mul", cube, nearly(g, 0.044715)))
        inner = either_way(g, "Mul", cubic, nearly(g, math.sqrt(2 / math.pi)))
    factors = [x, either_way(g, "Add", g.add(kind, inner), nearly(g, 1)), nearly(g, 0.5)]
    g.random.shuffle(factors)
    return g.add("Mul", g.add("Mul", *factors[:2]), factors[2])


@recipe(3)
def spelled_norm(g):
    begin(g)
    side = g.pick(3, 4, 17)
    x = g.tensor([2, side, side], constant=0)

    def mean(of):
        op = "ReduceSum" if g.chance(0.05) else "ReduceMean"
        return g.add(op, of, axes=g.pick([1], [1, 2]) if g.chance(0.1) else g.pick([-1], [2]))

    centred = g.add("Sub", x, mean(x)) if g.chance() else x
    squares = g.add("Pow", centred, g.number(2)) if g.chance() else g.add("Mul", centred, centred)
    root = g.add("Sqrt", either_way(g, "Add", mean(squares), g.number(g.pick(1e-3, 0.5))))
    top = x if g.chance(0.1) else centred
    if g.chance():
        y = g.add("Div", top, root)
    else:
        inverse = g.add("Reciprocal", root) if g.chance() else g.add("Div", nearly(g, 1), root)
        y = either_way(g, "Mul", top, inverse)
    for op in g.pick(["Mul", "Add"], ["Mul"], ["Add", "Mul"], ["Mul", "Add", "Add"], []):
        y = either_way(
            g, op, y, g.tensor(g.pick([side], [side], [1, side], [side, 1]), constant=0.8)
        )
    return y


@recipe()
def biased_product(g):
    begin(g)
    side = g.pick(1, 4, 17)
    y = g.add("MatMul", g.tensor([2, side, 5]), g.tensor([5, side], constant=0.8))
    for _ in range(g.between(1, 2)):
        bias = g.tensor(g.pick([side], [1, side], [side, 1], [1, 1, 1, side]), constant=0.8)
        y = either_way(g, g.pick("Add", "Add", "Mul", "Sub"), y, bias)
    return y


@recipe(8)
def spelled_attention(g):
    begin(g)
    queries, keys, depth = g.pick(1, 2, 5), g.pick(1, 2, 5, 19), g.pick(1, 4)
    batch = g.pick([], [2], [2, 4], [1, 2, 2])

    def heads(width):
        if batch != [2, 4] or g.chance():
            return g.tensor([*batch, keys, width], constant=0.1)
        shared = g.tensor(g.pick([2, 2, 1, keys, width], [2, 1, 2, keys, width]))
        wide = g.add("Expand", shared, shape=[2, 2, 2, keys, width])
        return g.add("Reshape", wide, shape=[2, 4, keys, width])

    def scaled(x):
        return g.add(g.pick("Mul", "Div"), x, g.number(g.pick(0.5, 2, -2)))

    q, rank = g.tensor([*batch, queries, depth], constant=0.1), len(batch) + 2
    k = g.add("Transpose", heads(depth), perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.add("MatMul", *((scaled(q), scaled(k)) if g.chance(0.3) else (q, k)))
    lowest = -65504 if g.dtype.itemsize == 2 else np.finfo(f32).min
    for _ in range(g.between(0, 3)):
        seen = g.values(g.broadcast([*batch, queries, keys]), boolean)
        fill = g.pick(-np.inf, -np.inf, lowest, -1e9 if g.dtype.itemsize > 2 else -3, -3)
        match g.between(0, 2):
            case 0:
                scores = scaled(scores)
            case 1:
                mask = np.where(seen, g.values(seen.shape, f32, -1, 1) * g.chance(), fill)
                scores = either_way(g, "Add", scores, g.given(mask.astype(g.dtype)))
            case _ if g.chance():
                scores = g.add("Where", g.given(seen), scores, g.number(fill))
            case _:
                scores = g.add("Where", g.given(~seen), g.number(fill), scores)
    weights = g.add("Softmax", scores, axis=-2 if g.chance(0.1) else -1)
    if g.chance(0.4):
        weights = g.add("Where", g.add("IsNaN", weights), g.number(g.chance(0.1)), weights)
    return g.add("MatMul", weights, heads(3))


@recipe(4)
def quantized_pairs(g):
    g.start("QuantizeLinear", since=19, among=[f32])
    g.non_finite = False
    op, outputs = g.pick("Conv", "Gemm", "MatMul"), g.pick(4, 16)
    groups = g.pick(1, 1, 2, outputs) if op == "Conv" else 1
    shape = [2, 16, 4, 4] if op == "Conv" else [5, 16]
    stored = {"Conv": [outputs, 16 // groups, 3, 3], "Gemm": [outputs, 16], "MatMul": [16, outputs]}
    step, dtype = g.values([], f32, 0.01, 0.1), g.pick(s8, u8)
    # Halves of a step, where a division and a product with the reciprocal round apart.
    x = g.values(shape) if g.chance() else (g.values(shape, s8) + f32.type(0.5)) * step
    pair = [g.given(step, 0.9), g.tensor([], dtype, constant=0.9)]
    codes = g.add("QuantizeLinear", g.given(x, 0), *pair)
    if g.chance(0.2):
        pair = g.pick([g.number(0.05), pair[1]], [pair[0], g.tensor([], dtype, constant=1)])
    x = g.add("DequantizeLinear", codes, *pair)
    if op == "Conv" and g.chance(0.3):
        x = g.add(g.pick("MaxPool", "AveragePool"), x, kernel_shape=[2, 2])
    axis, reach = (op == "MatMul") ^ g.chance(0.1), g.pick(63, 127)
    each = g.pick([], [stored[op][axis]])
    weight = g.add(
        "DequantizeLinear",
        g.tensor(stored[op], s8, -reach, reach, 0.9),
        g.tensor(each, f32, 0.001, 0.01, 0.9),
        g.maybe(g.tensor(each, s8, 0, g.pick(0, 0, 5), 0.9)),
        axis=int(axis),
    )
    if op == "MatMul":
        return g.add(op, x, weight)
    bias = g.maybe(g.tensor([outputs], constant=0.8))
    options = {"transB": 1} if op == "Gemm" else {"pads": [1] * 4, "group": groups}
    return g.add(op, x, weight, bias, **options)
