"""Draws each family of ops, with its attributes. A recipe returns the names of its outputs."""

import math

import numpy as np
from draft import DTYPES, FLOATS, NARROW, boolean, code, f32, f64, s8, s32, s64, u8

RECIPES = []


def recipe(weight=1):
    def register(function):
        RECIPES.extend([function] * weight)
        return function

    return register


UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor HardSwish
    Identity IsNaN Log Mish Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Tan Tanh"""
BINARY = """Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual
    Mul Or Sub Xor"""
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# With how many numbers each takes. As a gate, the runtime's Softplus overflows.
RECURRENT_ACTIVATIONS = {"Relu": 0, "Sigmoid": 0, "Softsign": 0, "Tanh": 0}
RECURRENT_ACTIVATIONS |= {"Elu": 1, "LeakyRelu": 1, "ThresholdedRelu": 1}
RECURRENT_ACTIVATIONS |= {"Affine": 2, "HardSigmoid": 2, "ScaledTanh": 2}


@recipe(4)
def unary(g):
    op = g.start(*UNARY.split())
    return g.add(op, g.tensor(g.shape() + g.pick([], [], [], [0], [37])))


@recipe(2)
def activation(g):
    factor = g.maybe(g.pick(0.1, 0.5, 2.0))
    options = {
        "Celu": {"alpha": factor},
        "Elu": {"alpha": factor},
        "Gelu": {"approximate": g.pick(None, "none", "tanh")},
        "HardSigmoid": {"alpha": factor, "beta": g.maybe(0.3)},
        "IsInf": {"detect_negative": g.maybe(0), "detect_positive": g.maybe(0)},
        "LeakyRelu": {"alpha": factor},
        "Selu": {"alpha": factor, "gamma": g.maybe(1.5)},
        "Shrink": {"lambd": factor, "bias": g.maybe(g.pick(1.0, 0.25))},
        "Swish": {"alpha": factor},
        "ThresholdedRelu": {"alpha": factor},
    }
    op = g.start(*options)
    bounds = () if g.dtype in FLOATS else (None, -99, 99)
    return g.add(op, g.tensor(g.shape(), *bounds), **options[op])


@recipe(3)
def binary(g):
    op, shape = g.start(*BINARY.split()), g.shape()
    return g.add(op, g.tensor(g.broadcast(shape)), g.tensor(g.broadcast(shape)))


@recipe()
def variadic(g):
    op, shape = g.start("Max", "Mean", "Min", "Sum"), g.shape()
    return g.add(op, *[g.tensor(g.broadcast(shape)) for _ in range(g.between(1, 3))])


@recipe(2)
def division(g):
    op, shape = g.start("Div", "Mod"), g.shape()
    divisor = g.values(g.broadcast(shape))
    if g.dtype not in FLOATS:
        divisor[divisor == 0] = 1
    fmod = None if op == "Div" else 1 if g.dtype in FLOATS else g.maybe(1)
    return g.add(op, g.tensor(shape), g.given(divisor), fmod=fmod)


@recipe(2)
def power(g):
    g.start("Pow")
    shape, dtype = g.shape(), g.pick(*g.types("Pow", 1)) if g.opset >= 12 else g.dtype
    exponents = g.numbers.choice([0, 1, 2, 3, 0.5, 1.5], g.pick([], g.broadcast(shape)))
    base = g.tensor(shape) if g.dtype in FLOATS else g.tensor(shape, None, 0, 1200)
    return g.add("Pow", base, g.given(np.asarray(exponents).astype(dtype), 0.6))


@recipe()
def selection(g):
    op, shape = g.start("BitShift", "Clip", "PRelu"), g.shape()
    if op == "BitShift":
        by = g.tensor(shape, None, 0, 7)
        return g.add(op, g.tensor(shape), by, direction=g.pick("LEFT", "RIGHT"))
    if op == "PRelu":
        return g.add(op, g.tensor(shape), g.tensor(g.broadcast(shape), None, -2, 2))
    if g.opset < 11:
        return g.add(op, g.tensor(shape), min=-1.0, max=g.pick(0.5, 2.0))
    return g.add(op, g.tensor(shape), *[g.maybe(g.tensor([], None, -3, 3)) for _ in range(2)])


@recipe()
def where(g):
    g.start("Identity", since=16)
    shape = g.shape()
    return g.add("Where", *[g.tensor(g.broadcast(shape), t) for t in (boolean, None, None)])


@recipe(2)
def cast(g):
    """A float outside the range of an integer has no defined result."""
    g.start("Cast", since=13)
    x, to = g.shape(), g.pick(*DTYPES)
    bounded = g.dtype in FLOATS and to not in (*FLOATS, boolean)
    y = g.add("Cast", g.tensor(x, None, 0, 127) if bounded else g.tensor(x), to=code(to))
    return g.add("Cast", y, to=code(f64)) if g.chance() else y


@recipe(5)
def reduction(g):
    op, shape = g.start(*[f"Reduce{name}" for name in REDUCTIONS.split()]), g.shape()
    if op == "ReduceLogSumExp" and g.dtype not in FLOATS:
        g.dtype = f32  # Neither oracle takes real logarithms of integers.
    if g.dtype in FLOATS:
        x = g.tensor(shape)
    elif op in ("ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean", "ReduceL1"):
        reach = 2**20 if g.dtype == s32 else 2**43
        x = g.tensor(shape, None, -reach, reach)
    else:
        x = g.tensor(shape[:2], None, 1, 2)
        shape = shape[:2]
    noop = g.since(13 if op == "ReduceSum" else 18, 1)
    axes = g.maybe(g.axes(len(shape))) if shape else None
    return g.add(op, x, axes=axes, keepdims=g.maybe(0), noop_with_empty_axes=noop)


@recipe(2)
def ranking(g):
    """The standard gives NaN no rank."""
    op, shape = g.start("ArgMax", "ArgMin", "Hardmax", "TopK"), g.shape(1)
    g.non_finite = False
    x, axis = g.tensor(shape), g.axis(len(shape))
    if op == "Hardmax":
        return g.add(op, x, axis=axis)
    if op != "TopK":
        return g.add(op, x, axis=axis, keepdims=g.maybe(0), select_last_index=g.since(12, 1))
    count = g.between(1, shape[axis])
    stated = {"k": count} if g.opset < 10 else {"K": [count]}
    return g.add(op, x, outputs=2, axis=axis, largest=g.since(11, 0), **stated)


@recipe()
def scan(g):
    op, shape = g.start("CumProd", "CumSum"), g.shape(1)
    axis = g.given(np.asarray(g.axis(len(shape)), g.pick(s32, s64)))
    return g.add(op, g.tensor(shape), axis, exclusive=g.maybe(1), reverse=g.maybe(1))


@recipe()
def softmax(g):
    op, shape = g.start("LogSoftmax", "Softmax"), g.shape(2)
    g.non_finite &= op == "Softmax"  # Beside an infinity, neither oracle gives the log of NaN.
    if g.opset < 13:
        g.trusted = "runtime"  # The reference evaluator has only the later meaning.
    return g.add(op, g.tensor(shape), axis=g.maybe(g.axis(len(shape))))


@recipe(4)
def norm(g):
    kinds = "Batch Group Instance Layer Lp MeanVariance RMS"
    op = g.start("LRN", *[f"{kind}Normalization" for kind in kinds.split()])
    channels = g.pick(2, 4, 6)
    shape = [g.between(1, 3), channels, g.between(2, 4), g.between(2, 5)]
    x, epsilon, axis = g.given(g.values(shape)), g.maybe(0.25), g.between(-4, 3)

    g.non_finite = False  # What an infinite weight meets depends on the order of the factors.

    def vectors(count):
        return [g.tensor([channels], constant=0.7) for _ in range(count)]

    match op.removesuffix("Normalization"):
        case "Batch":
            g.trusted = "runtime"  # Before opset 14 the reference evaluator mixes in the batch.
            return g.add(op, x, *vectors(3), g.tensor([channels], None, 0.5, 2), epsilon=epsilon)
        case "Group":
            return g.add(op, x, *vectors(2), num_groups=g.pick(1, 2, channels), epsilon=epsilon)
        case "Instance":
            return g.add(op, x, *vectors(2), epsilon=epsilon)
        case "Layer":
            weight, bias = g.tensor(shape[axis:], constant=0.7), g.maybe(g.tensor(shape[axis:]))
            outputs = 1 if g.dtype == f64 else g.pick(1, 3)
            return g.add(op, x, weight, bias, outputs=outputs, axis=axis, epsilon=epsilon)
        case "RMS":
            return g.add(op, x, g.tensor(shape[axis:], constant=0.7), axis=axis, epsilon=epsilon)
        case "Lp":
            return g.add(op, x, axis=axis, p=g.maybe(1))
        case "MeanVariance":
            return g.add(op, x, axes=g.maybe([1, 2, 3]))
    return g.add(
        op, x, size=g.pick(1, 3, 5), alpha=g.maybe(0.5), beta=g.maybe(0.5), bias=g.maybe(2.0)
    )


@recipe()
def loss(g):
    op = g.start("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    g.non_finite = False
    rows, classes, rest = g.between(2, 4), g.between(2, 5), g.shape(0, 2)
    labels = g.tensor([rows, *rest], g.pick(s32, s64), 0, classes - 1)
    x, weight = g.tensor([rows, classes, *rest]), g.maybe(g.tensor([classes], None, 0.5, 2))
    reduction = g.pick(None, "none", "sum", "mean")
    return g.add(op, x, labels, weight, reduction=reduction, ignore_index=g.maybe(1))


@recipe(3)
def product(g):
    op = g.start("Einsum", "Gemm", "MatMul")
    rows, depth, columns = g.between(1, 8), g.pick(1, 3, 20), g.pick(1, 4, 19)
    # The reference evaluator scales Gemm's integers in f32.
    reach = 200 if op == "Gemm" else 3000 if g.dtype == s32 else 2**22
    bounds = () if g.dtype in FLOATS else (None, -reach, reach)
    if op == "MatMul":
        batch = g.shape(0, 2)
        a = g.pick([depth], [*g.broadcast(batch), rows, depth], [*batch, rows, depth])
        b = g.pick([depth], [depth, columns], [*g.broadcast(batch), depth, columns])
        return g.add(op, g.tensor(a, *bounds), g.tensor(b, *bounds, constant=0.5))
    if op == "Gemm":
        first, second = g.chance(), g.chance()
        a = g.tensor([depth, rows] if first else [rows, depth], *bounds)
        b = g.tensor([columns, depth] if second else [depth, columns], *bounds, constant=0.5)
        c = g.tensor(g.broadcast([rows, columns]), *bounds) if g.opset < 11 or g.chance() else None
        alpha, beta = g.pick(None, 2.0, 0.5), g.pick(None, -1.0, 0.25)
        return g.add(op, a, b, c, transA=int(first), transB=int(second), alpha=alpha, beta=beta)
    g.non_finite = False  # What an infinity meets depends on the order of the sums.
    extents = {letter: g.between(1, 4) for letter in "abcd"}
    terms = ["".join(g.random.choices("abcd", k=g.between(1, 3))) for _ in range(g.between(1, 3))]
    letters = sorted(set("".join(terms)))
    result = g.pick("", "->" + "".join(g.random.sample(letters, g.between(0, len(letters)))))
    bounds = () if g.dtype in FLOATS else (None, -99, 99)
    operands = [g.tensor([extents[letter] for letter in term], *bounds) for term in terms]
    return g.add(op, *operands, equation=",".join(terms) + result)


def windows(g, dilated=True):
    """The spatial shape of an input, and attributes whose windows fit it."""
    count = g.pick(1, 2, 2, 3)
    sizes = [g.pick(1, 2, 3, 3) for _ in range(count)]
    options = {"kernel_shape": sizes, "strides": g.maybe([g.between(1, 3) for _ in sizes])}
    gaps = [1] * count
    if g.chance(0.3):
        options["auto_pad"] = g.pick("VALID", "SAME_UPPER", "SAME_LOWER")
    else:
        options["pads"] = g.maybe([g.between(0, size - 1) for size in sizes * 2])
        if dilated and g.chance(0.3):
            gaps = options["dilations"] = [g.between(1, 2) for _ in sizes]
    return [(n - 1) * gap + g.between(2, 4) for n, gap in zip(sizes, gaps, strict=True)], options


@recipe(3)
def convolution(g):
    op = g.start("Conv", "ConvTranspose")
    space, options = windows(g)
    groups, inputs, outputs = g.pick(1, 1, 2), g.pick(1, 2, 16), g.pick(1, 3, 16)
    stored = [groups * outputs, inputs] if op == "Conv" else [groups * inputs, outputs]
    if op == "ConvTranspose" and "auto_pad" in options:
        options["strides"] = [g.between(1, size) for size in options["kernel_shape"]]
    elif op == "ConvTranspose" and options["strides"]:
        options["output_padding"] = [g.between(0, stride - 1) for stride in options["strides"]]
    x = g.tensor([g.between(1, 2), groups * inputs, *space])
    g.non_finite = False  # The standard does not say whether padding is multiplied.
    weight = g.tensor(stored + options["kernel_shape"], constant=0.7)
    bias = g.maybe(g.tensor([groups * outputs], constant=0.7))
    return g.add(op, x, weight, bias, group=groups, **options)


@recipe(3)
def pool(g):
    since = {"AveragePool": (10, 19), "LpPool": (18, 18), "MaxPool": (10, 10)}
    op = g.start(*since, *since, *[f"Global{name}" for name in since])
    g.non_finite &= "Max" not in op
    g.trusted = "runtime"  # The reference evaluator misplaces windows and indices.
    order = {"p": g.maybe(g.pick(1, 3))} if "Lp" in op else {}
    if op not in since:
        return g.add(op, g.tensor(g.shape(3, 5)), **order)
    space, options = windows(g, g.opset >= since[op][1])
    if "auto_pad" in options:
        options["strides"] = [g.between(1, size) for size in options["kernel_shape"]]
    else:
        options["ceil_mode"] = g.since(since[op][0], 1)
    if op == "AveragePool":
        options["count_include_pad"] = g.maybe(1)
    if op == "MaxPool" and g.chance():
        options |= {"outputs": 2, "storage_order": g.maybe(1)}
    return g.add(op, g.tensor([g.between(1, 2), g.pick(1, 3), *space]), **options, **order)


@recipe(3)
def resize(g):
    g.start("Resize", since=11, among=(*FLOATS, s8, u8, s32))
    g.non_finite = False  # The standard does not say whether a weight of 0 is multiplied.
    shape, mode = [1, 2, g.between(2, 7), g.between(2, 7)], g.pick("nearest", "linear", "cubic")
    mappings = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    mapping = g.pick(*mappings, "tf_crop_and_resize", *["half_pixel_symmetric"] * (g.opset >= 19))
    options = {"mode": mode, "coordinate_transformation_mode": mapping}
    if mode == "nearest":
        options["nearest_mode"] = g.pick(None, "round_prefer_ceil", "floor", "ceil")
    else:
        options["antialias"] = g.since(18, 1)
        options["exclude_outside"] = g.maybe(1) if mode == "cubic" else None
        options["cubic_coeff_a"] = g.maybe(-0.5)
    options["axes"] = g.since(18, g.pick([2, 3], [3, 2]))
    skipped = 2 if options["axes"] else 0
    empty = g.given(np.zeros(0, f32), 1) if g.opset < 13 else None
    region = scales = empty
    if mapping == "tf_crop_and_resize":
        ends = [0, 0, 0.25, -0.25][skipped:] + [1, 1, 0.75, 1.125][skipped:]
        region, options["extrapolation_value"] = g.given(np.asarray(ends, f32)), g.maybe(7.0)
    if mapping in ("align_corners", "tf_crop_and_resize") or g.chance():
        options["sizes"] = [1, 2, g.between(2, 9), g.between(2, 9)][skipped:]
    else:
        factors = [1, 1, *[g.pick(0.5, 0.75, 1, 1.5, 2, 3) for _ in range(2)]]
        scales = g.given(np.asarray(factors[skipped:], f32))
    if g.dtype in FLOATS or mode == "nearest":
        return g.add("Resize", g.tensor(shape), region, scales, **options)
    # The standard does not say how integers are rounded, but a flat picture stays flat.
    # The oracles' cubic weights are f32.
    flat = np.full(shape, g.values([], None, -9999, 9999) if mode == "cubic" else g.values([]))
    return g.add("Resize", g.given(flat), region, scales, **options)


@recipe(6)
def rearrangement(g):
    names = "Concat Expand Flatten Reshape Shape Size Split Squeeze Tile Transpose Trilu Unsqueeze"
    op, shape = g.start(*names.split()), g.shape(2)
    rank, axis = len(shape), g.axis(len(shape))
    if op == "Squeeze":
        shape[axis] = 1
    x = g.tensor(shape)
    match op:
        case "Concat":
            shape[axis] = g.between(0, 3)
            return g.add(op, x, g.tensor(shape), axis=axis)
        case "Expand":
            return g.add(op, x, shape=[2] + [g.pick(1, 3 if n == 1 else n) for n in shape])
        case "Flatten":
            return g.add(op, x, axis=g.pick(None, axis, rank))
        case "Reshape":
            return g.add(op, x, shape=g.pick([-1], [0, -1], [shape[-1], 1, -1]))
        case "Shape":
            return g.add(
                op, x, start=g.since(15, g.between(-5, 5)), end=g.since(15, g.between(-5, 5))
            )
        case "Split" if g.opset >= 18 and shape[axis] > 1 and g.chance():
            return g.add(op, x, outputs=2, axis=axis, num_outputs=2)
        case "Split":
            first = g.between(0, shape[axis])
            return g.add(op, x, outputs=2, axis=axis, split=[first, shape[axis] - first])
        case "Squeeze":
            return g.add(op, x, axes=g.maybe([axis]))
        case "Tile":
            return g.add(op, x, repeats=[g.between(1, 2) for _ in shape])
        case "Transpose":
            return g.add(op, x, perm=g.maybe(g.random.sample(range(rank), rank)))
        case "Trilu":
            return g.add(op, x, k=g.maybe(g.between(-4, 4)), upper=g.maybe(0))
        case "Unsqueeze":
            return g.add(op, x, axes=g.random.sample(range(rank + 2), 2))
    return g.add(op, x)


@recipe()
def blocks(g):
    op, side = g.start("DepthToSpace", "SpaceToDepth"), g.between(1, 3)
    if op == "SpaceToDepth":
        return g.add(op, g.tensor([2, 2, side * 2, side]), blocksize=side)
    return g.add(op, g.tensor([2, 2 * side * side, 2, 3]), blocksize=side, mode=g.since(11, "CRD"))


@recipe(3)
def window(g):
    op, shape = g.start("CenterCropPad", "Pad", "Pad", "Slice", "Slice"), g.shape(1)
    x, axes = g.tensor(shape), g.axes(len(shape))
    if op == "CenterCropPad":
        return g.add(op, x, shape=[g.between(1, 7) for _ in axes], axes=axes)
    if op == "Slice":
        starts = [g.between(-shape[axis], 6) for axis in axes]
        ends = [g.pick(g.between(-6, 6), 2**62, -(2**62)) for _ in axes]
        steps = g.since(10, [g.pick(1, 2, -1, -3) for _ in axes])
        return g.add(op, x, starts=starts, ends=ends, axes=axes, steps=steps)
    mode = g.pick("constant", "constant", "reflect", "edge", *["wrap"] * (g.opset >= 19))
    axes = g.since(18, axes)
    extents = [shape[axis] for axis in axes] if axes else shape
    pads = [g.between(-(n // 2) if mode == "constant" else 0, 3) for n in extents * 2]
    if g.opset < 11:
        return g.add(op, x, pads=pads, mode=mode, value=g.maybe(1.5))
    return g.add(op, x, None, g.maybe(g.tensor([])), pads=pads, mode=mode, axes=axes)


@recipe(4)
def indexing(g):
    names = (
        "Compress Gather GatherElements GatherND NonZero ReverseSequence ScatterElements ScatterND"
    )
    op, shape = g.start(*names.split(), since=11), g.shape(2)
    g.non_finite &= not op.startswith("Scatter")
    x, axis = g.tensor(shape), g.axis(len(shape))
    length = shape[axis]
    kinds = ["none"] + ["add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    how = None if g.dtype == boolean else g.pick(None, *kinds[1:])

    def indices(shape):
        return g.tensor(shape, g.pick(s32, s64), -length, length - 1)

    match op:
        case "Compress":
            return g.add(op, x, g.tensor([g.between(1, length)], boolean), axis=g.maybe(axis))
        case "Gather":
            return g.add(op, x, indices(g.shape(0, 2)), axis=axis)
        case "GatherElements":
            shape[axis] = g.between(1, 4)
            return g.add(op, x, indices(shape), axis=axis)
        case "GatherND":
            batches = g.since(12, 1) or 0
            last = g.between(batches + 1, len(shape))
            parts = [g.values([*shape[:batches], 3], s64, -n, n - 1) for n in shape[batches:last]]
            return g.add(op, x, g.given(np.stack(parts, -1)), batch_dims=batches or None)
        case "ReverseSequence":
            time = g.between(0, 1)
            lengths = g.tensor([shape[1 - time]], s64, 1, shape[time])
            return g.add(op, x, lengths, time_axis=time, batch_axis=1 - time)
        case "ScatterElements":
            shape[axis] = g.pick(1, 2, 3, 11) if how else 1
            return g.add(op, x, indices(shape), g.tensor(shape), axis=axis, reduction=how)
        case "ScatterND":
            count = g.pick(3, 11) if how else 1
            rows = g.tensor([count, 1], s64, -shape[0], shape[0] - 1)
            return g.add(op, x, rows, g.tensor([count, *shape[1:]]), reduction=how)
    return g.add(op, x)


@recipe()
def generator(g):
    op = g.start("EyeLike", "OneHot", "Range", since=11)
    if op == "EyeLike":
        to = g.maybe(code(g.pick(f32, f64, s32, s64)))
        return g.add(op, g.tensor(g.shape(2, 2)), k=g.maybe(g.between(-2, 2)), dtype=to)
    if op == "OneHot":
        shape = g.shape(1, 3)
        indices, values = g.tensor(shape, s64, -5, 5), g.values([2], None, 0, 9)
        return g.add(op, indices, g.integers(4), g.given(values), axis=g.axis(len(shape) + 1))
    start = g.pick(0, -3, 2**10 if g.dtype == f32 else 2**30)
    step = g.pick(1, 3, -2, *[0.25] * (g.dtype in FLOATS))
    ends = (start, start + g.between(-9, 9), step)
    return g.add(op, *[g.given(np.asarray(number, g.dtype)) for number in ends])


@recipe(2)
def quantization(g):
    g.start("QuantizeLinear", since=13, among=[f32])
    g.non_finite = False
    shape, dtype = g.shape(2), g.pick(s8, u8)
    if g.chance(0.15):
        return g.add(
            "DynamicQuantizeLinear", g.tensor(shape, f32, *g.pick((-1, 3), (0, 0))), outputs=3
        )
    axis = g.axis(len(shape))
    block, each = g.since(21, 2), g.pick([], [shape[axis]])
    if block:
        each = list(shape)
        each[axis] = math.ceil(shape[axis] / block)
    rest = [g.tensor(each, f32, 0.01, 0.3, 0.7), g.maybe(g.tensor(each, dtype, constant=0.7))]
    op, x = g.pick(("QuantizeLinear", f32), ("DequantizeLinear", dtype))
    return g.add(op, g.tensor(shape, x), *rest, axis=axis, block_size=block)


@recipe(3)
def integer_product(g):
    """Some are so deep, and their codes so large, that their sums pass 2^24."""
    op = g.start("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")
    second, deep = g.pick(s8, u8), g.chance(0.3)
    outputs, options = g.pick(1, 3, 16), {}
    g.trusted = "reference"  # Without VNNI, ONNX Runtime's sums saturate.
    if "Conv" in op:
        space, options = windows(g)
        groups, depth = g.pick(1, 2), 80 if deep else g.pick(1, 16)
        shapes = [1, groups * depth, *space], [groups * outputs, depth, *options["kernel_shape"]]
        options["group"], outputs = groups, groups * outputs
    else:
        depth = 1100 if deep else g.pick(1, 7, 300)
        shapes = [*g.shape(1, 2), depth], [depth, outputs]
    bounds = (100, 255) if deep else g.pick((-63, 63), (-128, 255))
    x, weight = g.tensor(shapes[0], None, *bounds), g.tensor(shapes[1], second, *bounds, 0.8)
    # The reference evaluator lays a convolution's channels out for two spatial axes.
    each = g.pick([], [outputs]) if len(shapes[1]) in (2, 4) else []
    zeros = g.tensor([], None, -9, 9, 0.8), g.tensor(each, second, 0, g.pick(0, 9), 0.8)
    if op.endswith("Integer"):
        return g.add(op, x, weight, *map(g.maybe, zeros), **options)
    # Powers of two, so that the standard's silence on the order of the scaling does not matter.
    scales = [g.given(np.full(s, 2.0 ** g.between(-5, -3), f32), 0.8) for s in ([], each)]
    result = g.given(np.asarray(2.0 ** (9 if deep else 0), f32)), g.tensor([], None, 0, 0)
    bias = g.maybe(g.tensor([outputs], s32, -9999, 9999, 0.8)) if "Conv" in op else None
    operands = [x, scales[0], zeros[0], weight, scales[1], zeros[1], *result, bias]
    return g.add(op, *operands, **options)


@recipe(2)
def recurrent(g):
    """The reference evaluator passes over lengths, activations and clipping."""
    op = g.start("GRU", "LSTM", "RNN", among=(f32, *NARROW))
    g.non_finite, g.trusted = False, "runtime"
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    steps, batch, width, hidden = (g.between(1, 4) for _ in range(4))
    direction = g.pick("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1

    def weight(*shape):
        return g.tensor([ways, *shape], None, -1, 1, 0.7)

    inputs = [g.tensor([steps, batch, width])]
    inputs += [weight(gates * hidden, width), weight(gates * hidden, hidden)]
    inputs += [g.maybe(weight(2 * gates * hidden)), g.maybe(g.tensor([batch], s32, 1, steps))]
    inputs.append(g.maybe(weight(batch, hidden)))
    options = {"hidden_size": hidden, "direction": direction, "clip": g.pick(None, None, 0.75)}
    if g.chance(0.3):
        count = max(gates - 1, 1) * ways
        names = options["activations"] = [g.pick(*RECURRENT_ACTIVATIONS) for _ in range(count)]
        # For a plain RNN, the runtime takes an alpha and a beta for each direction, used or not.
        if op == "RNN":
            names[:] = [g.pick(names[0], names[0], "Softplus")] * count
        for at, attribute in enumerate(["activation_alpha", "activation_beta"]):
            users = [name for name in names if RECURRENT_ACTIVATIONS.get(name, 0) > at]
            options[attribute] = [g.pick(0.25, 0.625) for _ in users] or None
    if op == "LSTM":
        inputs += [g.maybe(weight(batch, hidden)), g.maybe(weight(3 * hidden))]
        options["input_forget"] = g.pick(None, None, 1)
    if op == "GRU":
        options["linear_before_reset"] = g.maybe(1)
    return g.add(op, *inputs, outputs=3 if op == "LSTM" else 2, **options)


@recipe(3)
def attention(g):
    g.start("Attention")
    g.non_finite, g.trusted = False, "reference"
    batch, queries, fresh, depth = (
        g.between(1, 2),
        g.between(1, 6),
        g.between(1, 6),
        g.pick(1, 4, 16),
    )
    shared, past = g.between(1, 2), g.pick(0, 0, 2)
    heads, keys = shared * g.between(1, 2), fresh + past
    shapes = [heads, queries, depth], [shared, fresh, depth], [shared, fresh, 3]
    options = {"is_causal": g.maybe(1), "scale": g.maybe(0.25), "softcap": g.pick(None, None, 2.0)}
    if g.chance():
        inputs = [g.tensor([batch, *shape]) for shape in shapes]
    else:
        inputs = [g.tensor([batch, length, count * width]) for count, length, width in shapes]
        options |= {"q_num_heads": heads, "kv_num_heads": shared}
    seen = g.values([*g.broadcast([batch, heads]), queries, keys], boolean)
    added = np.where(seen, g.values(seen.shape, f32), -np.inf).astype(g.dtype)
    inputs.append(g.maybe(g.given(g.pick(seen, added))))
    if past:
        inputs += [g.tensor([batch, shared, past, width]) for width in (depth, 3)]
    else:
        inputs += [None, None, g.since(24, g.tensor([batch], s64, 0, keys))]
    options |= {"left_window_size": g.since(25, g.between(0, 2))}
    options |= {"right_window_size": None if options["is_causal"] else g.since(25, 1)}
    if g.chance(0.3):
        # With a cap, the reference evaluator gives mode 1 for mode 0.
        options |= {"outputs": 4, "qk_matmul_output_mode": g.between(bool(options["softcap"]), 3)}
    return g.add("Attention", *inputs, **options)


@recipe()
def cache(g):
    op = g.start("RotaryEmbedding", "TensorScatter")
    x = g.tensor([2, 3, 4, 8])
    if op == "TensorScatter":
        mode = g.pick("linear", "circular")
        at = g.maybe(g.tensor([2], s64, 0, 2 if mode == "linear" else 9))
        return g.add(op, x, g.tensor([2, 3, 2, 8]), at, mode=mode)
    turned, ids = g.pick(4, 8), g.maybe(g.tensor([2, 4], s64, 0, 5))
    tables = [g.tensor([*([6] if ids else [2, 4]), turned // 2], None, -1, 1) for _ in range(2)]
    return g.add(op, x, *tables, ids, interleaved=g.maybe(1), rotary_embedding_dim=turned)


@recipe(2)
def fourier(g):
    """Of the long lengths, one is prime, and one has a long prime factor."""
    op = g.start("DFT", "STFT")
    g.non_finite, g.trusted = False, "reference"
    length, onesided = g.pick(1, 2, 5, 8, 12, 30, 512, 600, 521, 1042), g.chance()
    if op == "STFT":
        x = g.tensor(
            [g.between(1, 2), length + g.between(0, 9), 1 if onesided else g.between(1, 2)]
        )
        window, hop = g.maybe(g.tensor([length], None, 0, 1)), g.integers(g.between(1, 6))
        stated = g.maybe(g.integers(length)) if window else g.integers(length)
        return g.add(op, x, hop, window, stated, onesided=int(onesided))
    shape, inverse = g.shape(1, 3), g.chance()
    axis = g.between(0, len(shape) - 1)
    stated = g.maybe(g.integers(length))
    shape[axis] = max(length + (g.between(-3, 3) if stated else 0), 2)
    x = g.tensor([*shape, (2 if inverse else 1) if onesided else g.between(1, 2)])
    options = {"inverse": int(inverse), "onesided": int(onesided)}
    return g.add(op, x, stated, axis=g.pick(axis, axis - len(shape) - 1), **options)


@recipe()
def mel_weights(g):
    g.start("MelWeightMatrix", among=(s32, s64))
    counts = g.between(1, 40), g.pick(16, 255, 400), g.pick(8192, 16000)
    edges = [g.given(f32.type(hertz)) for hertz in (g.pick(0, 20, 301), g.pick(3800, 4096))]
    return g.add("MelWeightMatrix", *map(g.number, counts), *edges)


@recipe(2)
def warp(g):
    op = g.start("AffineGrid", "GridSample", "GridSample", "GridSample", among=FLOATS)
    axes = g.pick(2, 2, 3) if g.opset >= 20 else 2
    batch, aligned = g.between(1, 2), g.maybe(1)
    if op == "AffineGrid":
        size = [batch, 2, *[g.between(2, 5) for _ in range(axes)]]
        theta = g.tensor([batch, axes, axes + 1], None, -2, 2)
        return g.add(op, theta, size=size, align_corners=aligned)
    mode = g.pick("nearest", "linear", "cubic" if axes == 2 else "linear")
    padding = g.pick("zeros", "border", "reflection")
    if (mode, padding) == ("cubic", "border"):
        g.trusted = "runtime"  # As PyTorch does, it moves each tap inside, and not the place.
    x = g.tensor(
        [batch, g.pick(1, 3, 9, 70 if axes == 2 else 2), *g.shape(axes, axes)], None, -2, 2
    )
    # In f32 or f64, for the nearest pixel to a narrow number is often a tie.
    grid = g.tensor([batch, *g.shape(axes, axes), axes], f64 if g.dtype == f64 else f32, -2.5, 2.5)
    mode = mode if g.opset >= 20 or mode == "nearest" else f"bi{mode}"
    return g.add(op, x, grid, mode=mode, padding_mode=padding, align_corners=aligned)


@recipe(2)
def boxes(g):
    op = g.start("NonMaxSuppression", "RoiAlign", among=FLOATS)
    batch, count = g.between(1, 2), g.between(1, 12)
    if op == "NonMaxSuppression":
        corners = g.tensor([batch, count, 4], None, 0, 4)
        scores = g.given(np.round(g.values([batch, g.between(1, 3), count], None, 0, 1), 1))
        limits = [g.maybe(g.given(f32.type([g.pick(0, 0.1, 0.3, 0.5)]))) for _ in range(2)]
        most = g.integers([g.pick(0, 2, 99, 99)])
        return g.add(op, corners, scores, most, *limits, center_point_box=g.maybe(1))
    x = g.tensor([batch, g.pick(1, 3, 37), g.between(1, 9), g.between(1, 9)], None, -2, 2)
    first = g.values([count, 2], None, -3, 6)
    corners = np.concatenate([first, first + g.values([count, 2], None, 0, g.pick(1, 8, 14))], 1)
    mode = g.pick("avg", "avg", "max")
    options = {"output_height": g.maybe(2), "output_width": g.maybe(3), "mode": mode}
    options |= {"sampling_ratio": g.between(mode == "max", 2), "spatial_scale": g.maybe(0.5)}
    if g.opset < 16:
        g.trusted = "runtime"  # The reference evaluator shifts by half a pixel there too.
    options["coordinate_transformation_mode"] = g.since(16, "output_half_pixel")
    return g.add(op, x, g.given(corners), g.tensor([count], s64, 0, batch - 1), **options)


@recipe(2)
def patches(g):
    op = g.start("Col2Im", "DeformConv", among=FLOATS)
    axes = g.between(2, 3) if op == "Col2Im" else 2
    window, strides, gaps = ([g.between(1, most) for _ in range(axes)] for most in (3, 2, 2))
    pads = [g.between(0, 1) for _ in range(2 * axes)]
    reaches = [(size - 1) * gap + 1 for size, gap in zip(window, gaps, strict=True)]
    image = [reach + g.between(0, 3) for reach in reaches]
    counts = [
        (image[i] + pads[i] + pads[axes + i] - reaches[i]) // strides[i] + 1 for i in range(axes)
    ]
    batch, taps = g.between(1, 2), math.prod(window)
    options = {"strides": strides, "dilations": gaps, "pads": pads}
    if op == "Col2Im":
        if axes == 3:
            g.trusted = "reference"  # The runtime misplaces uneven pads there.
        x = g.tensor([batch, g.between(1, 2) * taps, math.prod(counts)])
        return g.add(op, x, image_shape=image, block_shape=window, **options)
    groups, sets = g.between(1, 2), g.pick(1, 2, 4)
    inputs = [[batch, 4, *image], [6, 4 // groups, *window], [batch, sets * taps * 2, *counts]]
    inputs += [g.maybe([6]), g.maybe([batch, sets * taps, *counts])]
    inputs = [shape and g.tensor(shape, None, -2, 2) for shape in inputs]
    return g.add(op, *inputs, group=groups, offset_group=sets, **options)


@recipe(2)
def rare(g):
    op = g.start("BitCast", "Det", "TfIdfVectorizer", "Unique", "Unique")
    g.non_finite = False
    if op == "Det":
        side = g.between(1, 5)
        return g.add(op, g.tensor([*g.shape(0, 2), side, side], None, -1, 1))
    if op == "Unique":
        shape = g.shape(1, 3)
        x = g.given(g.values(shape, s8, -1, 1).astype(g.dtype))
        return g.add(op, x, outputs=4, axis=g.maybe(g.axis(len(shape))), sorted=g.maybe(0))
    if op == "BitCast":
        g.dtype, to = g.pick((f32, s32), (f64, s64), (s8, u8), (u8, s8), (boolean, u8))
        return g.add(op, g.tensor(g.shape()), to=code(to))
    g.trusted = "runtime"  # The reference evaluator takes the weights by column.
    pool = [0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2]
    options = {"pool_int64s": pool, "ngram_counts": [0, 2, 8], "max_skip_count": g.between(0, 2)}
    options |= {"ngram_indexes": g.random.sample(range(6), 6), "mode": g.pick("TF", "IDF", "TFIDF")}
    shortest, weights = g.between(1, 3), g.maybe([0.5, 1.0, 1.5, 2.0, 2.5, 3.0])
    options |= {"min_gram_length": shortest, "max_gram_length": g.between(shortest, 3)}
    return g.add(op, g.tensor([*g.shape(0, 1), 9], None, 0, 2), weights=weights, **options)


@recipe(4)
def chain(g):
    """Ops that fuse, or that pass a layout on, with values that several of them read."""
    g.start("Add", since=18, among=FLOATS)
    side = g.between(2, 5)
    made = [g.tensor([2, side, side, side], constant=0)]
    for _ in range(g.between(2, 6)):
        x, other = made[-1], g.pick(*made, g.tensor(g.broadcast([2, side, side, side])))
        match g.between(0, 6):
            case 0:
                y = g.add(g.pick("Abs", "Neg", "Relu", "Sigmoid", "Tanh"), x)
            case 1:
                y = g.add(g.pick("Add", "Max", "Mul", "Sub"), x, other)
            case 2:
                y = g.add("Transpose", x, perm=[0, *g.random.sample([1, 2, 3], 3)])
            case 3:
                y = g.add("MatMul", x, g.tensor([side, side], None, -1, 1, 0.8))
            case 4:
                y = g.add(
                    "Conv", x, g.tensor([side, side, 3, 3], None, -0.3, 0.3, 0.8), pads=[1] * 4
                )
            case 5:
                y = g.add("Sub", x, g.add(g.pick("ReduceMean", "ReduceSum"), x, axes=g.axes(4)))
            case _:
                y = g.add("Where", g.tensor([side, 1], boolean), x, other)
        made.append(y)
    return sorted({made[-1], g.pick(*made[1:])})
