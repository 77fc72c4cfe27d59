"""Quantised and f16 models, and the kernels that they get. Usage: quantized.py RUNNER

Expected values are worked out in NumPy's integers and doubles, or come from ONNX Runtime. That is
not asked for sums of large bytes, which it saturates on CPUs without VNNI.
"""

import itertools
import math
import os
import sys
import unittest

import numpy as np
import onnx
from support import Refused, Runner, by_onnx_runtime, check_close, model

RANDOM = np.random.default_rng(0)
f16, f32, u8, s8, s32, s64 = np.float16, np.float32, np.uint8, np.int8, np.int32, np.int64
BYTE_PAIRS = list(itertools.product((u8, s8), repeat=2))
MS = "com.microsoft."
# Other devices decompose the ops, and round no row of a product.
ON_CPU = "ONEDNNL_DEVICE" not in os.environ


def normal(*shape):
    return RANDOM.standard_normal(shape, f32)


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def scales(*shape):
    return f32(RANDOM.uniform(0.01, 0.03, shape))


def graph(body, inputs, opset=21, **weights):
    """A model from `inputs` to y, of whatever type that has."""
    names = {"float32": "float", "bool": "bool"}
    ports = ", ".join(f"{names.get(x.dtype.name, x.dtype.name)}[] {k}" for k, x in inputs.items())
    proto = model(f"({ports}) => (y) {{ {body} }}", opset, **weights)
    for port, x in zip(proto.graph.input, inputs.values(), strict=True):
        port.CopyFrom(
            onnx.helper.make_tensor_value_info(port.name, port.type.tensor_type.elem_type, x.shape)
        )
    return proto


def node(op, *operands, **attributes):
    """The model of one op, whose first operand is the input, and that input. None is absent."""
    names = ['""' if x is None else f"x{i}" for i, x in enumerate(operands)]
    weights = {name: x for name, x in zip(names, operands, strict=True) if x is not None}
    inputs = {"x0": np.asarray(weights.pop("x0"))}
    proto = graph(f"y = {op}({', '.join(names)})", inputs, **weights)
    proto.graph.node[0].attribute.extend(onnx.helper.make_attribute(*a) for a in attributes.items())
    return proto, inputs


def run(proto, inputs):
    return runner.run(proto, inputs)["y"]


def steps(proto, inputs):
    lines = runner.explain(proto, inputs).splitlines()[1:]
    return [line for line in lines if "a new layout" not in line]


def saturated(levels, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(levels) + zero, limits.min, limits.max).astype(zero.dtype)


def by_range(x):
    low, high = min(x.min(), f32(0)), max(x.max(), f32(0))
    step = (high - low) / f32(255) if high > low else f32(1)
    zero = u8(np.rint(-low / step))
    return saturated(x / step, zero), step, zero


def convolved(x, w, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1), group=1):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    reach = [(size - 1) * gap + 1 for size, gap in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    parts = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", a, b) for a, b in parts], 1)


def packed(levels, bits):
    """Along the last axis, lowest first."""
    each = 8 // bits
    levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % each)])
    return u8(sum(levels[..., i::each] << i * bits for i in range(each)))


class Case(unittest.TestCase):
    def assert_kernels(self, proto, inputs, *kernels):
        if not ON_CPU:
            return
        found = steps(proto, inputs)
        self.assertEqual(len(found), len(kernels), found)
        for line, kernel in zip(found, kernels, strict=True):
            self.assertIn(f"[native {kernel}", line)

    def agree(self, op, *operands, **attributes):
        """With ONNX Runtime, which rounds in other places, and so moves a few codes by one."""
        with self.subTest(op, dtype=np.asarray(operands[0]).dtype, **attributes):
            proto, inputs = node(MS + op, *operands, **attributes)
            actual, expected = run(proto, inputs), by_onnx_runtime(proto, inputs)["y"]
            if expected.dtype.kind == "f":
                return check_close(actual, expected, 1e-4, 1e-4)
            self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
            self.assertGreater(len(np.unique(expected)), 3)
            self.assertLessEqual(np.abs(s32(actual) - expected).max(), 1)
            self.assertLessEqual(np.sum(actual != expected), 1 + expected.size / 50)

    def refused(self, words, op, *operands, **attributes):
        with self.subTest(op, words=words), self.assertRaisesRegex(Refused, words):
            run(*node(op, *operands, **attributes))


class Integers(Case):
    def test_products(self):
        shapes = [(1, 70, 130), (2, 1, 17), (5, 259, 64), (13, 64, 33), (103, 35, 600), (4, 6, 50)]
        for (rows, depth, columns), (left, right) in itertools.product(shapes, BYTE_PAIRS):
            a, b, a_zero = (
                codes(left, 2 - rows % 2, rows, depth),
                codes(right, depth, columns),
                codes(left),
            )
            for b_zero in (None, codes(right), codes(right, columns)):
                expected = (s32(a) - a_zero) @ (s32(b) - (0 if b_zero is None else b_zero))
                proto, inputs = node("MatMulInteger", a, b, a_zero, b_zero)
                check_close(run(proto, inputs), expected)
            self.assert_kernels(proto, inputs, "int8 matmul")

    def test_extreme_codes_do_not_saturate(self):
        for rows, weight in itertools.product((1, 7), (s8(-128), s8(127), u8(255))):
            a, b = np.full((rows, 4100), 255, u8), np.full((4100, 20), weight)
            expected = np.full((rows, 20), 4100 * 255 * int(weight), s32)
            check_close(run(*node("MatMulInteger", a, b)), expected)

    def test_a_few_extreme_weights_among_small_ones(self):
        """Without VNNI, those are set apart, and the others multiplied in a way that saturates."""
        for rows, dtype, depth in itertools.product((1, 7), (u8, s8), (600, 603)):
            zero = dtype(np.iinfo(dtype).min + (100 if dtype is u8 else 128))
            b = dtype(RANDOM.integers(-64, 65, (depth, 150)) + zero)
            for k, column in zip(
                RANDOM.integers(0, depth, 20), RANDOM.integers(0, 150, 20), strict=True
            ):
                b[k : k + 2, column] = np.iinfo(dtype).max if column % 2 else np.iinfo(dtype).min
            b[-4:, -1], b[:2, 0] = np.iinfo(dtype).min, (zero + 64, zero + 65)
            a = np.maximum(codes(u8, rows, depth), 250)
            a[0] = 255
            check_close(run(*node("MatMulInteger", a, b, None, zero)), s32(a) @ (s32(b) - zero))

    def test_products_that_no_kernel_takes_whole(self):
        a, b = codes(u8, 2, 5, 600), codes(s8, 2, 600, 7)
        for left, right, zero in ((a, b, codes(u8)), (a[0], b[0], codes(u8, 5))):
            expected = (s32(left) - zero[..., None]) @ s32(right)
            check_close(run(*node("MatMulInteger", left, right, zero)), expected)
        inputs = {"a": a, "b": b[0]}
        check_close(run(graph("y = MatMulInteger(a, b)", inputs), inputs), s32(a) @ s32(b[0]))

    def test_convolutions(self):
        cases = [
            ((2, 3, 9, 11), (20, 3, 3, 4), {"pads": (1, 2, 0, 1), "strides": (2, 1)}),
            ((1, 70, 12, 10), (66, 70, 1, 1), {}),
            ((1, 8, 5, 5), (8, 8, 1, 1), {"strides": (2, 2), "pads": (2, 2, 2, 2)}),
            ((1, 17, 6, 6), (5, 17, 3, 3), {"pads": (2, 2, 2, 2), "dilations": (2, 2)}),
            ((2, 75, 7, 6), (75, 1, 3, 3), {"pads": (1, 1, 1, 1), "group": 75}),
            ((1, 6, 4, 4), (6, 1, 1, 1), {"group": 6}),
            ((1, 6, 4, 4), (4, 3, 2, 2), {"group": 2}),
        ]
        for (image, filters, options), (left, right) in itertools.product(cases, BYTE_PAIRS):
            x, w = codes(left, *image), codes(right, *filters)
            x_zero, w_zero = codes(left), codes(right, filters[0])
            expected = convolved(s32(x) - x_zero, s32(w) - w_zero[:, None, None, None], **options)
            proto, inputs = node("ConvInteger", x, w, x_zero, w_zero, **options)
            check_close(run(proto, inputs), expected)
            self.assert_kernels(proto, inputs, "int8 convolution")
        x, w = codes(u8, 2, 5, 30), codes(s8, 7, 5, 3)
        expected = convolved(s32(x[:, :, None]), s32(w[:, :, None]), (1, 2), (0, 1, 0, 1))[:, :, 0]
        check_close(run(*node("ConvInteger", x, w, strides=[2], pads=[1, 1])), expected)

    def test_random_convolutions(self):
        """Each way to hold the weights, with padding that is skipped and padding that is not."""
        images = [(7, 7), (14, 13), (1, 1), (2, 401), (45, 12), (3, 30)]
        channels = [(3, 20, 1), (16, 65, 1), (18, 33, 1), (64, 16, 1), (512, 5, 1), (1, 9, 1)]
        channels += [(1, 1, 32), (1, 1, 83), (4, 4, 6), (16, 16, 3), (5, 70, 2), (1, 2, 9)]
        for (inputs, outputs, group), bits in itertools.product(channels * 3, (8, 7, 6)):
            size, strides, dilations = (
                RANDOM.choice(n, 2) for n in ([1, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2, 6])
            )
            image, reach = images[RANDOM.integers(len(images))], (size - 1) * dilations + 1
            before = RANDOM.integers(reach // 2, reach // 2 + 2)
            after = np.maximum(reach - before - image, reach // 2)
            options = {"strides": strides, "dilations": dilations, "pads": np.r_[before, after]}
            options = {name: value.tolist() for name, value in options.items()} | {"group": group}
            dtype, top = (u8, s8)[RANDOM.integers(2)], 1 << bits - 1
            x = codes(dtype, RANDOM.integers(1, 3), inputs * group, *image)
            x_zero = dtype(np.iinfo(dtype).min) if RANDOM.integers(3) else codes(dtype)
            w = s8(np.clip(normal(outputs * group, inputs, *size) * top / 3, -top, top - 1))
            with self.subTest(x=x.shape, w=w.shape, bits=bits, **options):
                expected = convolved(s32(x) - x_zero, s32(w), **options)
                check_close(run(*node("ConvInteger", x, w, x_zero, **options)), expected)

    def test_small_weights_that_saturate_in_twos(self):
        """Without VNNI, four products share 16 bits if their weights sum to 128 at most."""
        for rows, sign, total in itertools.product((1, 7), (1, -1), (128, 129)):
            b = s8(RANDOM.integers(-9, 10, (203, 40)))
            for k, column in ((0, 0), (34, 17), (194, 39)):
                b[[k, k + 1, k + 4, k + 5], column] = sign * np.array([32, 32, 32, total - 96])
            a = np.full((rows, 203), 255, u8)
            check_close(run(*node("MatMulInteger", a, b)), s32(a) @ s32(b))

    def test_max_pools(self):
        for dtype, channels, pad in itertools.product((u8, s8), (3, 32, 64, 75), (0, 1)):
            x = codes(dtype, 2, channels, 8, 9)
            padded = np.pad(s32(x), [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=-999)
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
            options = {"kernel_shape": [3, 2], "strides": [2, 1], "dilations": [1, 2]}
            case = node("MaxPool", x, pads=[pad] * 4, **options)
            check_close(run(*case), dtype(windows[:, :, ::2, :, :, ::2].max((4, 5))))
            self.assert_kernels(*case, "pool of bytes")

    def test_quantising_by_range(self):
        for x in (normal(3, 333), np.abs(normal(40)), -np.abs(normal(5)), np.zeros(50, f32)):
            for outputs, expected in zip(
                ("y, s, z", "q, y, z", "q, s, y"), by_range(x), strict=True
            ):
                proto = graph(f"{outputs} = DynamicQuantizeLinear(x)", {"x": x})
                check_close(run(proto, {"x": x}), expected, 0, 0)

    def test_dynamic_layers(self):
        layer = """p{0} = MatMulInteger(q, w{0}, z, zero)  c{0} = Cast <to = 1> (p{0})
            f{0} = Mul(s, scale)  m{0} = Mul(c{0}, f{0})  l{0} = Add(bias, m{0}) """
        start = "q, s, z = DynamicQuantizeLinear(x) " + layer.format(0)
        for rows, each in itertools.product((0, 1, 20), ((), (90,))):
            x, w = normal(rows, 50), codes(u8, 2, 50, 90)
            weights = {"zero": codes(u8, *each), "scale": scales(*each), "bias": normal(90)}
            q, step, zero = by_range(x) if rows else (u8(x), 1, 0)
            sums = (s32(q) - zero) @ (s32(w) - weights["zero"])
            layers = f32(sums * (step * weights["scale"]).astype(float) + weights["bias"])
            ends = {
                "y = Relu(l0)": (np.maximum(layers[0], 0), []),
                "y = Tanh(l0)": (np.tanh(layers[0]), []),
                layer.format(1) + "y = Sub(l0, l1)": (layers[0] - layers[1], ["elementwise"]),
            }
            for end, (expected, rest) in ends.items():
                proto = graph(start + end, {"x": x}, w0=w[0], w1=w[1], **weights)
                check_close(run(proto, {"x": x}), expected, 1e-5, 2e-5)
                if rows:
                    self.assert_kernels(proto, {"x": x}, "quantisation", "int8 matmul", *rest)

    def test_a_nan_spoils_a_dynamic_layer(self):
        x = normal(2, 40)
        x[1, 37] = np.nan
        y = run(*node(MS + "DynamicQuantizeMatMul", x, codes(s8, 40, 3), f32(1)))
        self.assertTrue(np.isnan(y).all())

    def test_products_to_codes(self):
        for left, right in BYTE_PAIRS:
            a, b, zeros = codes(left, 9, 40), codes(right, 40, 37), codes(left, 2)
            b_zero, b_scale = codes(right, 37), f32(2.0 ** RANDOM.integers(-11, -8, 37))
            expected = saturated((s32(a) - zeros[0]) @ (s32(b) - b_zero) * b_scale, zeros[1])
            operands = a, f32(0.5), zeros[0], b, b_scale, b_zero, f32(0.5), zeros[1]
            check_close(run(*node("QLinearMatMul", *operands)), expected)
            self.assert_kernels(*node("QLinearMatMul", *operands), "int8 matmul")

    def test_a_residual_block_is_one_step(self):
        """Its steps are powers of two, so that every way to compute it is exact."""
        pairs = """d = DequantizeLinear(x, step, x_zero)  f = DequantizeLinear <axis = 0> (w, ws)
            o = DequantizeLinear <axis = 0> (b, bs)  c = Conv <pads = [1, 1, 1, 1]> (d, f, o)
            h = Clip(c, low, high)  q = QuantizeLinear(h, middle, zero)
            e = DequantizeLinear(q, middle, zero)  s = Add(d, e)  r = Relu(s)
            y = QuantizeLinear(r, last, y_zero)"""
        operators = f"""q = QLinearConv <pads = [1, 1, 1, 1]>
                (x, step, x_zero, w, ws, w_zero, middle, zero, b)
            y = {MS}QLinearAdd(q, middle, zero, x, step, x_zero, last, y_zero)"""
        for dtype, body in itertools.product((u8, s8), (pairs, operators)):
            x, w, b = codes(dtype, 2, 21, 5, 6), codes(s8, 21, 21, 3, 3), s32(normal(21) * 9000)
            ws, centre = f32(2.0 ** RANDOM.integers(-10, -8, 21)), np.iinfo(dtype).min + 128
            zeros = {
                "x_zero": dtype(centre + 9),
                "zero": dtype(centre - 20),
                "y_zero": dtype(centre - 70),
            }
            d = (s32(x) - zeros["x_zero"]) / 4
            c = (convolved(d, s32(w), pads=(1, 1, 1, 1)) + b[:, None, None] / 4) * ws[:, None, None]
            q = saturated(2 * (np.clip(c, -30.2, 99) if body is pairs else c), zeros["zero"])
            total = d + (s32(q) - zeros["zero"]) / 2
            expected = saturated(np.maximum(total, 0) if body is pairs else total, zeros["y_zero"])
            numbers = {
                "step": 0.25,
                "middle": 0.5,
                "last": 1,
                "low": -30.2,
                "high": 99,
                "bs": ws / 4,
            }
            numbers = {name: f32(number) for name, number in numbers.items()}
            proto = graph(body, {"x": x}, w=w, ws=ws, b=b, w_zero=s8(0), **numbers, **zeros)
            check_close(run(proto, {"x": x}), expected)
            self.assert_kernels(proto, {"x": x}, "int8 convolution")

    def test_codes_stay_codes_through_a_pool(self):
        body = """d = DequantizeLinear(x, step, zero)  p = MaxPool <kernel_shape = [2, 1]> (d)
            t = Transpose <perm = [0, 2, 3, 1]> (p)  y = QuantizeLinear(t, last, zero)"""
        for dtype, last in itertools.product((u8, s8), (0.25, 0.5)):
            x, zero = codes(dtype, 1, 70, 5, 3), codes(dtype)
            levels = (s32(np.maximum(x[:, :, 1:], x[:, :, :-1])) - zero) * (0.25 / last)
            proto = graph(body, {"x": x}, step=f32(0.25), zero=zero, last=f32(last))
            check_close(run(proto, {"x": x}), saturated(levels.transpose(0, 2, 3, 1), zero))
            self.assert_kernels(proto, {"x": x}, "pool", *["table"] * (last != 0.25))


class Tables(Case):
    """The steps are powers of two, so that every way to compute these is exact."""

    NUMBERS = (("quarter", 0.25), ("half", 0.5), ("one", 1), ("fine", 2**-7))
    GATE = """d = DequantizeLinear(q, quarter, a)  h = HardSigmoid <alpha = 0.0625> (d)
        p = QuantizeLinear(h, fine, b)  g = DequantizeLinear(p, fine, b)  m = Mul(d, g) """

    def zeros(self, *dtypes):
        """The weights of a model, with the zero points a, b and c."""
        shifts = zip("abc", dtypes, (120, 9, 40), strict=True)
        zeros = {name: dtype(np.iinfo(dtype).min + shift) for name, dtype, shift in shifts}
        return zeros | {name: f32(number) for name, number in self.NUMBERS}

    def gated(self, q, weights):
        d = (s32(q) - weights["a"]) / 4
        gate = saturated(np.clip(d / 16 + 0.5, 0, 1) * 128, weights["b"])
        return d * (s32(gate) - weights["b"]) / 128

    def test_elementwise_ops_are_one_table(self):
        for (first, last), size in itertools.product(BYTE_PAIRS, (1, 63, 256, 2100)):
            q, weights = first(np.arange(size) * 37 % 256), self.zeros(first, u8, last)
            proto = graph(self.GATE + "y = QuantizeLinear(m, quarter, c)", {"q": q}, **weights)
            check_close(run(proto, {"q": q}), saturated(self.gated(q, weights) * 4, weights["c"]))
            self.assert_kernels(proto, {"q": q}, "table")

    def test_a_layer_applies_its_table_and_then_adds(self):
        start = f"""q = QLinearConv <pads = [1, 1, 1, 1]>
            (x, fine, c, w, fine, w_zero, quarter, a)  {self.GATE}"""
        end = """r = QuantizeLinear(m, quarter, b)  e = DequantizeLinear(r, quarter, b)
            o = DequantizeLinear(x, fine, c)  s = Add(o, e)  y = QuantizeLinear(s, half, a)"""
        for (own, other), channels in itertools.product(BYTE_PAIRS, (7, 16, 27, 70)):
            weights = self.zeros(own, other, own) | {"w_zero": s8(0)}
            x, w = codes(own, 1, channels, 5, 7), codes(s8, channels, channels, 3, 3)
            sums = convolved(s32(x) - weights["c"], s32(w), pads=(1, 1, 1, 1))
            r = saturated(
                self.gated(saturated(sums / 4096, weights["a"]), weights) * 4, weights["b"]
            )
            total = (s32(r) - weights["b"]) / 4 + (s32(x) - weights["c"]) / 128
            ends = {"y = QuantizeLinear(m, quarter, b)": r, end: saturated(total * 2, weights["a"])}
            for rest, expected in ends.items():
                proto = graph(start + rest, {"x": x}, w=w, **weights)
                check_close(run(proto, {"x": x}), expected)
                self.assert_kernels(proto, {"x": x}, "int8 convolution")

    def test_products_keep_their_own_tables(self):
        body = """q = QLinearMatMul(x, fine, c, v, fine, w_zero, quarter, a)
            r = QLinearMatMul(x, fine, c, w, fine, w_zero, quarter, a)
            d = DequantizeLinear(q, quarter, a)  e = DequantizeLinear(r, quarter, a)
            f = Abs(d)  g = Neg(e)  h = QuantizeLinear(f, half, b)  i = QuantizeLinear(g, half, b)
            y = Concat <axis = 1> (h, i)"""
        x, (v, w), weights = codes(u8, 5, 40), codes(s8, 2, 40, 20), self.zeros(u8, u8, u8)
        d, e = (s32(saturated((s32(x) - 40) @ s32(m) / 4096, u8(120))) - 120 for m in (v, w))
        proto = graph(body, {"x": x}, v=v, w=w, w_zero=s8(0), **weights)
        check_close(run(proto, {"x": x}), saturated(np.c_[abs(d), -e] / 2, weights["b"]))

    def test_moved_and_joined_codes_stay_bytes(self):
        body = """d = DequantizeLinear(x, quarter, a)  e = DequantizeLinear(z, half, b)
            left, right = Split <axis = 1, num_outputs = 2> (d)
            grown = Resize(e, "", factors)  all = Concat <axis = 1> (right, grown, left)
            flat = Flatten(all)  y = QuantizeLinear(flat, half, c)"""
        for (first, last), factor in itertools.product(BYTE_PAIRS, (2, 1.5)):
            inputs = {
                "x": codes(first, 2, 38, 6, 6),
                "z": codes(last, 2, 5, *[int(6 / factor)] * 2),
            }
            weights = self.zeros(first, last, last)
            d, e = (s32(inputs["x"]) - weights["a"]) / 4, (s32(inputs["z"]) - weights["b"]) / 2
            nearest = s32(np.ceil((np.arange(6) + 0.5) / factor - 1))
            parts = np.concatenate([d[:, 19:], e[:, :, nearest][..., nearest], d[:, :19]], 1)
            proto = graph(body, inputs, factors=f32([1, 1, factor, factor]), **weights)
            check_close(run(proto, inputs), saturated(parts.reshape(2, -1) * 2, weights["c"]))
            if ON_CPU:
                self.assertNotIn("f32[", runner.explain(proto, inputs))

    def test_a_negative_step_turns_a_max_pool_around(self):
        body = """d = DequantizeLinear(x, step, a)  p = MaxPool <kernel_shape = [2]> (d)
            y = QuantizeLinear(p, one, c)"""
        x, weights = codes(u8, 1, 4, 9), self.zeros(u8, u8, u8)
        expected = saturated(120 - s32(np.minimum(x[..., 1:], x[..., :-1])), weights["c"])
        check_close(run(graph(body, {"x": x}, step=f32(-1), **weights), {"x": x}), expected)

    def test_linear_resizing_of_bytes(self):
        x = codes(u8, 1, 3, 4, 5)
        doubled = x.astype(float)
        for axis in (2, 3):
            places = (np.arange(2 * x.shape[axis]) + 0.5) / 2 - 0.5
            doubled = np.apply_along_axis(
                lambda v, at=places: np.interp(at, range(len(v)), v), axis, doubled
            )
        case = node("Resize", x, None, f32([1, 1, 2, 2]), mode="linear")
        check_close(run(*case), u8(np.rint(doubled)))


class Halves(Case):
    def test_casts_of_every_number(self):
        x = np.arange(1 << 16, dtype=np.uint16).view(f16)[5:]
        x[np.isnan(x)] = np.nan  # NumPy warns of those that signal.
        check_close(run(*node("Cast", x, to=1)), f32(x), 0, 0)
        finite = f32(x[np.isfinite(x)])
        halfway = finite[1:] / 2 + finite[:-1] / 2
        wide = np.concatenate([halfway, np.nextafter(halfway, 0), f32([65519, 65520, np.nan])])
        with np.errstate(over="ignore"):
            expected = f16(wide)
        check_close(run(*node("Cast", wide, to=10)), expected, 0, 0)
        there_and_back = graph("h = Cast <to = 10> (x)  y = Cast <to = 1> (h)", {"x": wide})
        check_close(run(there_and_back, {"x": wide}), f32(expected), 0, 0)

    def test_gelu_with_rounded_constants(self):
        x, cube = f16(normal(3, 40)), "p = Pow(x, three)  c = Mul(p, cubic)  s = Add(x, c)"
        spellings = {
            "u = Div(x, root)  e = Erf(u)": "gelu",
            "u = Mul(x, inverse)  e = Erf(u)": "gelu",
            f"{cube}  u = Mul(s, slope)  e = Tanh(u)": "gelu_tanh",
        }
        numbers = {
            "root": 2**0.5,
            "inverse": 0.5**0.5,
            "slope": (2 / math.pi) ** 0.5,
            "cubic": 0.044715,
        }
        numbers = {k: f16(v) for k, v in (numbers | {"one": 1, "half": 0.5, "three": 3}).items()}
        expected = f16(x * (1 + np.vectorize(math.erf)(x.astype(float) / 2**0.5)) / 2)
        for start, name in spellings.items():
            proto = graph(
                f"{start}  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half)", {"x": x}, **numbers
            )
            check_close(run(proto, {"x": x}), expected, 1e-3, 6e-4)
            self.assertRegex(steps(proto, {"x": x})[0], rf"\b{name}\b")

    def test_weights_take_16_bits_only_if_they_lose_nothing(self):
        wide = normal(301, 70)
        halves = {"f16": f32(f16(wide)), "bf16": (wide.view(s32) & -65536).view(f32)}
        for (name, weight), rows, spoiled in itertools.product(
            halves.items(), (1, 9), (False, True)
        ):
            x, w = normal(rows, 301), weight.copy()
            w[-1, -1] = 1000.1 if spoiled else 1000
            case = node("MatMul", x, w)
            check_close(run(*case), f32(x.astype(float) @ w), 1e-6, 1e-4)
            found = steps(*case)[0]
            if "native" in found.split("]")[1] and not (name == "f16" and "SSE" in found):
                self.assertEqual(f"of {name} weights" in found, not spoiled, found)


class Blocks(Case):
    def product(self, rows, depth, columns, bits, block, zeros=None, level=0, order=False):
        blocks = -(-depth // block)
        x, bias = normal(rows, depth), normal(columns)
        levels = RANDOM.integers(0, 1 << bits, (columns, blocks * block))
        steps, centres = (
            normal(columns, blocks) / (1 << bits),
            np.full((columns, blocks), 1 << bits - 1),
        )
        given = None
        if zeros:
            centres = RANDOM.integers(0, 1 << bits, (columns, blocks)) + (zeros == "floats") * 0.25
            given = f32(centres) if zeros == "floats" else packed(s64(centres), bits)
        which = RANDOM.integers(0, blocks, depth, s32) if order else np.arange(depth) // block
        weight = (levels[:, :depth] - centres[:, which]) * steps[:, which]
        seen = x.copy()
        for start in range(0, depth if level == 4 and ON_CPU else 0, block):
            part = seen[:, start : start + block]
            top = np.abs(part).max(1, keepdims=True)
            part[:] = np.rint(part * (127 / top)) * (top / 127)
        operands = x, packed(levels, bits).reshape(columns, blocks, -1), steps, given
        options = {
            "K": depth,
            "N": columns,
            "bits": bits,
            "block_size": block,
            "accuracy_level": level,
        }
        proto, inputs = node(
            MS + "MatMulNBits", *operands, which if order else None, bias, **options
        )
        with self.subTest(rows=rows, zeros=zeros, **options):
            check_close(
                run(proto, inputs), f32(seen @ weight.T + bias), 0, 4e-3 if level == 2 else 1e-4
            )
        return proto, inputs

    def test_products(self):
        sizes = [(16, 531), (32, 96), (64, 70), (128, 640), (256, 700)]
        kinds = itertools.cycle((None, "packed", "floats", None))
        for bits, (block, depth), level in itertools.product((2, 4, 8), sizes, (0, 2, 4)):
            zeros = next(kinds)
            for rows in (1, 8):
                case = self.product(rows, depth, 75, bits, block, zeros, level)
            self.assert_kernels(*case, f"packed int{max(bits, 4)} block matmul")
        self.product(3, 1100, 9, 4, 512, "packed")

    def test_products_of_reordered_blocks(self):
        for zeros in (None, "packed"):
            self.product(3, 70, 5, 4, 16, zeros, order=True)

    def test_weights_that_are_inputs(self):
        for bits in (4, 8):
            proto, inputs = self.product(3, 40, 5, bits, 16, "packed")
            expected, weight = run(proto, inputs), proto.graph.initializer.pop(0)
            proto.graph.input.append(
                onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            )
            inputs[weight.name] = onnx.numpy_helper.to_array(weight)
            check_close(run(proto, inputs), expected, 1e-5)

    def test_layouts_as_onnx_runtime_has_them(self):
        for bits in (2, 4, 8):
            operands = normal(3, 96), codes(u8, 20, 3, 4 * bits), scales(20, 3)
            zeros = codes(u8, 20, -(-3 * bits // 8))
            self.agree("MatMulNBits", *operands, zeros, K=96, N=20, bits=bits, block_size=32)
            table, rows = codes(u8, 9, 6 * bits), s64([[0, -1, 9], [4, 4, -10]])
            for given in (None, zeros[:9]):
                self.agree(
                    "GatherBlockQuantized",
                    table,
                    rows,
                    scales(9, 3),
                    given,
                    bits=bits,
                    block_size=16,
                )
        for kind in (0, 1):
            operands = normal(2, 21), codes(u8, 74), 50 * scales(10)
            self.agree("MatMulBnb4", *operands, K=21, N=7, block_size=16, quant_type=kind)

    def test_halves(self):
        x, levels, steps = f16(normal(2, 32)), RANDOM.integers(0, 16, (5, 32)), f16(scales(5, 1))
        y = run(*node(MS + "MatMulNBits", x, packed(levels, 4), steps, K=32, N=5, block_size=32))
        check_close(y, f16(x @ ((levels - 8) * steps).T), 2e-3)

    def test_tables_of_four_bit_types(self):
        types = {onnx.TensorProto.INT4: -8, onnx.TensorProto.UINT4: 0}
        for (kind, low), axes in itertools.product(types.items(), ((0, 1), (1, 1), (1, 0))):
            grid = (20, 3) if axes[1] else (2, 40)
            inputs = {"i": s32([[19, 0, -3]])}
            body = f"""y = {MS}GatherBlockQuantized <block_size = 16,
                gather_axis = {axes[0]}, quantize_axis = {axes[1]}> (t, i, s, z)"""
            proto = graph(body, inputs, s=scales(*grid))
            for name, shape in {"t": (20, 40), "z": grid}.items():
                data = packed(RANDOM.integers(low, low + 16, math.prod(shape)) & 15, 4).tobytes()
                proto.graph.initializer.append(
                    onnx.helper.make_tensor(name, kind, shape, data, True)
                )
            check_close(run(proto, inputs), by_onnx_runtime(proto, inputs)["y"], 1e-6)

    def test_products_of_dequantised_blocks(self):
        kinds = {"INT4": (-8, 4), "UINT4": (0, 4), "INT8": (-128, 8), "UINT8": (0, 8)}
        for (name, (low, bits)), rows, zero in itertools.product(
            kinds.items(), (1, 5), ("", ", z")
        ):
            x, steps, bias = normal(rows, 96), scales(3, 40), normal(40)
            w, z = (RANDOM.integers(low, low + (1 << bits), (size, 40)) for size in (96, 3))
            body = f"d = DequantizeLinear <axis = 0, block_size = 32> (w, s{zero})"
            proto = graph(body + "  p = MatMul(x, d)  y = Add(p, b)", {"x": x}, s=steps, b=bias)
            for key, levels in {"w": w, "z": z}.items():
                data = packed(levels.ravel() % (1 << bits), bits).tobytes()
                kind = getattr(onnx.TensorProto, name)
                proto.graph.initializer.append(
                    onnx.helper.make_tensor(key, kind, levels.shape, data, True)
                )
            weight = (w - z.repeat(32, 0) * bool(zero)) * steps.repeat(32, 0)
            check_close(run(proto, {"x": x}), f32(x @ weight + bias), 1e-5, 1e-4)
            held = " of 4-bit codes" if bits == 4 else ","
            self.assert_kernels(proto, {"x": x}, "packed int8 block matmul" + held)

    def test_refusals(self):
        x, w, s = normal(2, 32), codes(u8, 4, 2, 8), scales(4, 2)
        cases = {
            "block_size": ((x, w, s), {"block_size": 24}),
            "bits": ((x, w, s), {"bits": 3}),
            "accuracy_level": ((x, w, s), {"accuracy_level": 5}),
            "weight_prepacked": ((x, w, s), {"weight_prepacked": 1}),
            "last axis": ((x[:, 1:], w, s), {}),
            "weight": ((x, w[1:], s), {}),
            "scales": ((x, w, s[1:]), {}),
            "zero points": ((x, w, s, codes(u8, 4, 2)), {}),
            "g_idx": ((x, w, s, None, np.full(32, 2, s32)), {}),
            "bias": ((x, w, s, None, None, normal(5)), {}),
        }
        for words, (operands, changes) in cases.items():
            options = {"K": 32, "N": 4, "block_size": 16} | changes
            self.refused(words, MS + "MatMulNBits", *operands, **options)
        gather = MS + "GatherBlockQuantized", codes(u8, 4, 16), s64([0])
        self.refused("scales", *gather, scales(4, 3), block_size=16)
        self.refused("half of block_size", *gather, scales(4, 1), block_size=32)


class Operators(Case):
    def test_ops_between_codes(self):
        for dtype in (u8, s8):
            centre = np.iinfo(dtype).min + 128
            x = codes(dtype, 2, 6, 7, 8), f32(0.0231), dtype(centre + 5)
            other = codes(dtype, 6, 1, 8), f32(0.0173), dtype(centre - 9)
            same, y = (codes(dtype, 2, 6, 7, 8), *other[1:]), (f32(0.02971), dtype(centre - 3))
            fine = f32(1 / 256), dtype(centre - 128)
            self.agree("QLinearAdd", *x, *other, *y)
            bare = run(*node(MS + "QLinearMul", x[0], f32(0.5), None, x[0], f32(1), None, f32(64)))
            check_close(bare, saturated(s32(x[0]) ** 2 / 128, dtype(0)))
            self.agree("QLinearMul", *x, *other, *y)
            self.agree("QLinearSigmoid", *x, *fine)
            self.agree("QLinearLeakyRelu", *x, *y, alpha=0.2)
            self.agree("QLinearConcat", *y, *x, *same, axis=-2)
            self.agree("QLinearWhere", normal(7, 8) > 0, *x, *same, *y)
            for opset, axis in ((13, 1), (11, 2)):
                self.agree("QLinearSoftmax", *x, *fine, axis=axis, opset=opset)
            for last in (0, 1):
                self.agree("QLinearGlobalAveragePool", *x, *y, channels_last=last)
                window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
                self.agree(
                    "QLinearAveragePool",
                    *x,
                    *y,
                    **window,
                    channels_last=last,
                    count_include_pad=last,
                )
            self.agree("QuantizeLinear", normal(3, 4, 5), scales(4), codes(dtype, 4), axis=1)
            self.agree("DequantizeLinear", x[0], scales(7), codes(dtype, 7), axis=2)
            mean = ((s32(x[0]) - x[2]) / 2).mean((1, -1))
            proto = node(
                MS + "QLinearReduceMean",
                x[0],
                f32(0.5),
                x[2],
                f32(0.37),
                y[1],
                axes=[1, -1],
                keepdims=0,
            )
            check_close(run(*proto), saturated(mean / 0.37, y[1]))

    def test_products(self):
        x, a, bias = normal(2, 5, 40), codes(u8, 5, 40), normal(24)
        for dtype, each in itertools.product((u8, s8), ((), (24,))):
            b = codes(dtype, 40, 24) // 2, scales(*each), codes(dtype, *each) // 2
            self.agree("DynamicQuantizeMatMul", x, *b, bias)
            self.agree("MatMulIntegerToFloat", a, b[0], scales(), b[1], u8(100), b[2], bias)
            for c in (None, s32(bias * 900), s32(normal(5, 24) * 900)):
                self.agree("QGemm", a, scales(), u8(120), *b, c, alpha=0.5)
                turned = a.T.copy(), scales(), u8(120), b[0].T.copy(), *b[1:], c, f32(0.3), u8(99)
                self.agree("QGemm", *turned, transA=1, transB=1)
        dynamic = node(MS + "DynamicQuantizeMatMul", x, *b, bias)
        self.assert_kernels(*dynamic, "quantisation", "int8 matmul")

    def test_lstm(self):
        """Only the weights are rounded, so it is the standard op on those."""
        x, w, r = normal(4, 2, 6), codes(s8, 2, 6, 20) // 2, codes(s8, 2, 5, 20) // 2
        w_grid, r_grid = (
            (scales(2) / 4, codes(s8, 2) // 8),
            (scales(2, 20) / 4, np.zeros((2, 20), s8)),
        )
        rest, options = (
            (normal(2, 40), None, normal(2, 2, 5)),
            {"direction": "bidirectional", "hidden_size": 5},
        )
        real_w = (f32(w) - w_grid[1][:, None, None]) * w_grid[0][:, None, None]
        real_r = (f32(r) - r_grid[1][:, None]) * r_grid[0][:, None]
        plain = node("LSTM", x, real_w.swapaxes(1, 2), real_r.swapaxes(1, 2), *rest, **options)
        case = node(
            MS + "DynamicQuantizeLSTM", x, w, r, *rest, None, None, *w_grid, *r_grid, **options
        )
        check_close(run(*case), by_onnx_runtime(*plain)["y"], 1e-4)
        check_close(run(*case), by_onnx_runtime(*case)["y"], 0, 0.05)

    def test_refusals(self):
        x, one, zero = codes(u8, 1, 4, 9), f32(1), u8(0)
        self.refused("neither s8 nor u8", MS + "QLinearSigmoid", f32(x), one, zero, one)
        self.refused("zero point", MS + "QLinearSigmoid", x, one, s8(0), one)
        self.refused("one number", MS + "QLinearSigmoid", x, scales(4), zero, one)
        self.refused("kernel_shape", MS + "QLinearAveragePool", x, one, zero, one)
        self.refused("opset", MS + "QLinearSoftmax", x, one, zero, one, zero)
        self.refused("for each tensor", MS + "QLinearConcat", one, zero, x, one, axis=0)
        self.refused(
            "C should", MS + "QGemm", x[0], one, zero, x[0], one, zero, s32([1, 2]), transB=1
        )
        self.refused("do not fit", MS + "DynamicQuantizeMatMul", normal(1, 4), x[0], scales(2, 9))


if __name__ == "__main__":
    runner = Runner(sys.argv.pop(1))
    try:
        run(*node("Relu", normal(1)))
    except (RuntimeError, BrokenPipeError):  # It ends at once on a CPU that lacks its kernels.
        sys.exit(runner.process.wait())
    unittest.addModuleCleanup(runner.close)
    unittest.main()
