"""What the node cases leave out: patterns, old opsets and rare options. Usage: graphs.py RUNNER

Expected values come from onnx's reference evaluator, or from NumPy where that has a fault or a gap.
"""

import sys
import unittest

import numpy as np
from onnx.reference import ReferenceEvaluator
from support import Refused, Runner, check_close, model

RANDOM = np.random.default_rng(0)
f32 = np.float32


def normal(*shape):
    return RANDOM.standard_normal(shape, f32)


def graph(body, inputs, opset=18, result="float[]", functions="", **weights):
    """A model from `inputs` to y. Python's floats become f32."""
    names = {"float32": "float", "bool": "bool"}
    ports = ", ".join(f"{names.get(x.dtype.name, x.dtype.name)}[] {k}" for k, x in inputs.items())
    weights = {k: f32(w) if isinstance(w, float) else w for k, w in weights.items()}
    return model(f"({ports}) => ({result} y) {{ {body} }}", opset, functions, **weights)


def steps(body, inputs, expected=None, **options):
    """Checks the result, and returns the steps of the plan that compute."""
    proto = graph(body, inputs, **options)
    if expected is None:
        expected = ReferenceEvaluator(proto).run(None, inputs)[0]
    check_close(runner.run(proto, inputs)["y"], expected, 1e-4)
    lines = runner.explain(proto, inputs).splitlines()[1:]
    return [line for line in lines if "a new layout" not in line]


class Patterns(unittest.TestCase):
    def assert_one(self, found, words):
        self.assertEqual(len(found), 1, found)
        self.assertIn(words, found[0])

    def test_gelu(self):
        x = {"x": normal(3, 8)}
        numbers = {"one": 1.0, "half": 0.5, "root": 2**0.5, "three": 3.0}
        numbers |= {"a": 0.044715, "b": (2 / np.pi) ** 0.5}
        exact = "s = Div(x, root)  e = Erf(s)  g = Add(e, one) "
        cubed = "p = Pow(x, three)  q = Mul(a, p)  r = Add(x, q)  s = Mul(b, r) "
        cubed += "t = Tanh(s)  g = Add(one, t) "
        for gate, name in ((exact, "= gelu ["), (cubed, "= gelu_tanh [")):
            for end in ("m = Mul(x, g)  y = Mul(m, half)", "m = Mul(half, g)  y = Mul(x, m)"):
                self.assert_one(steps(gate + end, x, **numbers), name)
            for other in (
                {"one": 2.0},
                {"half": 0.500005},
                {"half": 0.6},
                {"root": 1.4, "a": 0.05},
            ):
                self.assertNotIn("gelu", str(steps(gate + end, x, **numbers | other)))

    def test_gates(self):
        x = {"x": normal(3, 8), "z": normal(3, 8)}
        self.assert_one(steps("s = Sigmoid(x)  y = Mul(x, s)", x), "silu")
        self.assertNotIn("silu", str(steps("s = Sigmoid(z)  y = Mul(x, s)", x)))
        hard = "s = HardSigmoid <alpha = {}> (x)  y = Mul(s, x)"
        self.assert_one(steps(hard.format(1 / 6), x), "hardswish")
        self.assertNotIn("hardswish", str(steps(hard.format(0.2), x)))

    def test_norms(self):
        x = {"x": normal(2, 8, 8)}
        numbers = {"two": 2.0, "eps": 0.01, "w": normal(8), "b": normal(8), "axes": [-1]}
        root = "p = Pow(d, two)  v = ReduceMean(p, axes)  e = Add(v, eps)  r = Sqrt(e) "
        layer = f"m = ReduceMean(x, axes)  d = Sub(x, m) {root} n = Div(d, r) "
        layer += "s = Mul(n, w)  y = Add(s, b)"
        rms = f"d = Identity(x) {root} i = Reciprocal(r)  n = Mul(d, i)  y = Mul(w, n)"
        for body, name in ((layer, "layer_norm"), (rms, "rms_norm")):
            self.assert_one(steps(body, x, **numbers), name)
            self.assertNotIn(name, str(steps(body, x, **numbers | {"axes": [1]})))
            steps(body, x, **numbers | {"w": normal(8, 1)})

    def test_attention(self):
        x = {name: normal(2, 4, 5, 8) for name in "qkv"} | {"mask": normal(2, 1, 1, 5)}
        x["mask"][1] = np.finfo(f32).min  # All of a row: its weights are then equal.
        numbers = {"c": 0.4, "zero": 0.0, "low": -1e30, "seen": np.tri(5, dtype=bool)}
        turn = "t = Transpose <perm = [0, 1, 3, 2]> (k) "
        scores = [
            "p = MatMul(q, t)  d = Div(p, c)  s = Add(d, mask) ",
            "a = Mul(q, c)  b = Mul(t, c)  p = MatMul(a, b)  s = Add(mask, p) ",
            "p = MatMul(q, t)  d = Where(seen, p, low)  s = Mul(d, c) ",
            "p = MatMul(q, t)  d = Where(seen, p, c)  s = Add(d, mask) ",
        ]
        plain = "w = Softmax(s)  y = MatMul(w, v)"
        guarded = "w = Softmax(s)  n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v)"
        for body in scores:
            for end in (plain, guarded):
                found = steps(turn + body + end, x, **numbers)
                self.assertEqual(str(found).count("[native attention]"), 1, found)
                self.assertNotIn("[2,4,5,5]", str(found))  # No step holds the scores.
        other_axis = turn + scores[0] + plain.replace("Softmax", "Softmax <axis = 2>")
        self.assertNotIn("attention", str(steps(other_axis, x, **numbers)))

    def test_shared_heads(self):
        x = {"q": normal(2, 4, 5, 8), "k": normal(2, 2, 1, 5, 8), "v": normal(2, 2, 1, 5, 8)}
        body = """a = Expand(k, wide)  b = Reshape(a, heads)  c = Expand(v, wide)
            d = Reshape(c, heads)  t = Transpose <perm = [0, 1, 3, 2]> (b)
            s = MatMul(q, t)  w = Softmax(s)  y = MatMul(w, d)"""
        self.assert_one(steps(body, x, wide=[2, 2, 2, 5, 8], heads=[2, 4, 5, 8]), "attention")

    def test_shape_arithmetic_leaves_no_step(self):
        body = """s = Shape(x)  n = Gather(s, zero)  m = Mul(n, two)  u = Unsqueeze(m, first)
            to = Concat <axis = 0> (u, rest)  r = Reshape(x, to)  y = Relu(r)"""
        self.assert_one(
            steps(body, {"x": normal(3, 8)}, zero=0, two=2, first=[0], rest=[-1]), "Relu"
        )

    def test_a_choice_by_shape_is_folded(self):
        body = """s = Shape <start = 1> (x)  c = Equal(s, one)
            y = If <then_branch = g () => (float[] r) { r = Squeeze(x, one) },
                    else_branch = g () => (float[] r) { r = Neg(x) }> (c)"""
        narrow, wide = normal(3, 1), normal(3, 2)
        self.assertEqual(steps(body, {"x": narrow}, narrow[:, 0], one=[1]), [])
        self.assert_one(steps(body, {"x": wide}, -wide, one=[1]), "Neg")

    def test_quantised_pairs(self):
        pair = """q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
            w = DequantizeLinear <axis = {}> (codes, scales) """
        cases = [
            (0, "y = Conv <pads = [1, 1, 1, 1]> (d, w, b)", (2, 16, 6, 6), (8, 16, 3, 3)),
            (1, "p = MatMul(d, w)  y = Add(p, b)", (2, 5, 16), (16, 8)),
            (0, "y = Gemm <transB = 1> (d, w, b)", (5, 16), (8, 16)),
        ]
        for axis, op, shape, stored in cases:
            for zero, most in ((np.uint8(100), 63), (np.int8(-3), 63), (np.uint8(200), 127)):
                found = steps(
                    pair.format(axis) + op,
                    {"x": normal(*shape)},
                    opset=21,
                    step=1 / 32,
                    zero=zero,
                    codes=RANDOM.integers(-most, most + 1, stored, np.int8),
                    scales=f32(RANDOM.integers(1, 9, 8) / 256),
                    b=normal(8),
                )
                self.assertRegex(found[-2], r"^\d+: [us]8\[")

    def test_quantised_activations_saturate_on_each_path(self):
        """Through a pool, from codes that are an input, and with no product after them."""
        weights = {"step": 1 / 128, "codes": RANDOM.integers(-63, 64, (8, 8, 1, 1), np.int8)}
        x = {"x": normal(1, 8, 4, 4)}
        pair = "q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero) "
        conv = "p = MaxPool <kernel_shape = [2, 2]> (d)  w = DequantizeLinear(codes, step) "
        conv += "y = Conv(p, w)"
        for zero in (np.uint8(30), np.int8(5)):
            options = {"opset": 21, "zero": zero, **weights}
            steps(pair + "y = Identity(d)", x, **options)
            self.assertIn("int8", steps(pair + conv, x, **options)[-1])
            codes = {"q": RANDOM.integers(0, 128, (1, 8, 4, 4)).astype(zero.dtype)}
            given = "d = DequantizeLinear(q, step, zero) "
            self.assertIn("int8", steps(given + conv, codes, **options)[-1])


class Ops(unittest.TestCase):
    def test_old_opsets(self):
        x = normal(2, 3, 4)
        powers = np.exp(x)
        cases = {
            "y = Softmax(x)": powers / powers.sum((1, 2), keepdims=True),
            "y = Clip <min = -0.5> (x)": np.maximum(x, f32(-0.5)),
            "y = Slice <starts = [1], ends = [9], axes = [2]> (x)": x[..., 1:],
            "y = Pad <pads = [0, 1, 0, 0, 0, 0], value = 2.0> (x)": np.insert(x, 0, 2, 1),
            "u = Unsqueeze <axes = [4, 0]> (x)  y = Squeeze <axes = [0]> (u)": x[..., None],
            "z, y = Split <axis = 2, split = [1, 3]> (x)": x[..., 1:],
            "y, i = TopK <k = 2> (x)": -np.sort(-x)[..., :2],
            "y = ReduceSum <axes = [1], keepdims = 0> (x)": x.sum(1),
            "y = Upsample(x, scales)": x.repeat(2, 2),
            "y = Selu(x)": f32(1.050701) * np.where(x > 0, x, f32(1.6732632) * (powers - 1)),
        }
        for body, expected in cases.items():
            with self.subTest(body):
                steps(body, {"x": x}, expected, opset=9, scales=f32([1, 1, 2]))
        with self.assertRaisesRegex(Refused, "Add before opset 7"):
            steps("y = Add(x, x)", {"x": x}, x, opset=6)

    def test_einsum(self):
        cases = {
            "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
            "...qd,...kd->...qk": [(2, 1, 3, 4), (6, 5, 4)],
            "ji": [(2, 3)],
            "ij->i": [(2, 3)],
            "i,i": [(4,), (4,)],
            "i,j->ji": [(2,), (3,)],
            "abc,cd,de->ea": [(2, 3, 4), (4, 5), (5, 6)],
        }
        for equation, shapes in cases.items():
            x = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
            body = f'y = Einsum <equation = "{equation}"> ({", ".join(x)})'
            with self.subTest(equation):
                steps(body, x, np.einsum(equation, *x.values()))

    def test_integers_are_exact(self):
        a, b = np.int64([7, -7, 7, -7, 2**60 + 1]), np.int64([2, 2, -2, -2, 1])
        steps("y = Div(a, b)", {"a": a, "b": b}, np.int64([3, -3, -3, 3, a[4]]), result="int64[]")
        a = RANDOM.integers(200, 256, (2, 1000), np.uint8)
        b = RANDOM.integers(200, 256, (1000, 3), np.uint8)
        product = a.astype(np.int32) @ b.astype(np.int32)
        steps("y = MatMulInteger(a, b)", {"a": a}, product, result="int32[]", b=b)
        x = {"a": a.reshape(1, 80, 5, 5), "b": b[:720].reshape(6, 40, 3, 3)}
        steps("y = ConvInteger <group = 2> (a, b)", x, result="int32[]")

    def test_taps_that_fall_in_the_padding(self):
        for channels, gap, stride in ((100, 4, 1), (260, 7, 1), (130, 12, 2)):
            x, w = {"x": normal(2, channels, 9, 14)}, normal(20, channels, 3, 3) / 30
            options = f"dilations = {[gap] * 2}, pads = {[gap] * 4}, strides = {[stride] * 2}"
            body = f"c = Conv <{options}> (x, w, b)  y = Relu(c)"
            self.assertIn("packed convolution", str(steps(body, x, w=w, b=normal(20))))

    def test_wide_padding_in_pools(self):
        x = {"x": f32([[[1, 2, 4, 8]]])}
        options = "kernel_shape = [3], pads = [2, 0], strides = [2], ceil_mode = 1"
        steps(f"y = MaxPool <{options}> (x)", x, f32([[[1, 4, 8]]]))
        steps(f"y = AveragePool <{options}> (x)", x, f32([[[1, 7 / 3, 6]]]))
        counted = f"y = AveragePool <{options}, count_include_pad = 1> (x)"
        steps(counted, x, f32([[[1 / 3, 7 / 3, 6]]]))

    def test_recurrent_lengths_and_directions(self):
        """A row's result is that of the row by itself, cut to its length, and reversed by hand."""
        x, lengths = normal(5, 2, 3), np.int32([5, 3])
        for op, gates in (
            ("LSTM <", 4),
            ("GRU <linear_before_reset = 1,", 3),
            ("GRU <", 3),
            ("RNN <", 1),
        ):
            weights = {"w": normal(2, gates * 4, 3), "r": normal(2, gates * 4, 4)}
            weights["b"] = normal(2, gates * 8)
            expected = np.zeros((5, 2, 2, 4), f32)
            for way, row in np.ndindex(2, 2):
                part = {"x": x[: lengths[row], row : row + 1][:: 1 - 2 * way]}
                own = {name: weight[way : way + 1] for name, weight in weights.items()}
                alone = graph(f"y = {op} hidden_size = 4> (x, w, r, b)", part, **own)
                y = ReferenceEvaluator(alone).run(None, part)[0]
                expected[: lengths[row], way, row] = y[:: 1 - 2 * way, 0, 0]
            both = f'y = {op} hidden_size = 4, direction = "bidirectional"> (x, w, r, b'
            steps(both + ", n)", {"x": x, "n": lengths}, expected, **weights)
            steps(both + ")", {"x": x[:, :1]}, expected[:, :, :1], **weights)

    def test_sequence_lengths_run_on_the_fused_op(self):
        """Each sequence gives what it does alone, whatever its padding holds."""
        x, w, r, h, c = normal(9, 3, 2), normal(2, 16, 2), normal(2, 16, 4), *normal(2, 2, 3, 4)
        lengths = np.int32([9, 0, 4])
        layer = 'LSTM <hidden_size = 4, direction = "bidirectional">'
        body = f"o, a, b = {layer} (x, w, r, , LENGTHS, h, c)  y = Concat <axis = 0> (a, b)"
        expected = np.concatenate([h, c])
        for i in (0, 2):
            alone = {"x": x[: lengths[i], i : i + 1], "h": h[:, i : i + 1], "c": c[:, i : i + 1]}
            proto = graph(body.replace("LENGTHS", ""), alone, w=w, r=r)
            expected[:, i : i + 1] = ReferenceEvaluator(proto).run(None, alone)[0]
        x[4:, 2] = np.nan
        inputs = {"x": x, "LENGTHS": lengths, "h": h, "c": c}
        self.assertLess(len(steps(body, inputs, expected, w=w, r=r)), 40)
        with self.assertRaisesRegex(Refused, "index 10"):
            steps(body, inputs | {"LENGTHS": lengths + 1}, expected, w=w, r=r)

    def test_long_sequences_are_one_step(self):
        x = normal(5000, 1, 2)
        for op, gates in (("RNN", 1), ("GRU", 3)):
            weights = {"w": normal(1, gates * 4, 2), "r": normal(1, gates * 4, 4) / 8}
            body = f"y = {op} <hidden_size = 4> (x, w, r, b)"
            self.assertLess(len(steps(body, {"x": x}, b=normal(1, gates * 8), **weights)), 5)

    def test_wide_cells_are_shared_among_threads(self):
        x = {"x": normal(5, 2, 3)}
        for op, gates, hidden in (("RNN", 1, 270), ("GRU", 3, 170)):
            rows = gates * hidden
            weights = {"w": normal(1, rows, 3), "r": normal(1, rows, hidden) / 32}
            body = f"y = {op} <hidden_size = {hidden}> (x, w, r)"
            expected = ReferenceEvaluator(graph(body, x, **weights)).run(None, x)[0]
            self.assertIn("native recurrent", str(steps(body, x, expected, **weights)))

    def test_random_views_between_layers(self):
        """Which of them copy, and what moves across them, changes no result."""
        for seed in range(300):
            draw = np.random.default_rng(seed)
            x = y = normal(*draw.choice([1, 2, 4, 6], 4))
            body, weights = "v0 = Identity(x)", {}
            for i, kind in enumerate(draw.choice(list("lrrttej"), 8)):
                if kind == "l" and y.ndim == 4:
                    op, w = "Conv", normal(6, y.shape[1], 1, 1) / y.shape[1]
                    y = np.einsum("nchw,oc->nohw", y, w[:, :, 0, 0])
                elif kind == "l":
                    op, w = "MatMul", normal(y.shape[-1], 6) / y.shape[-1]
                    y = y @ w
                elif kind == "r":
                    shape = []
                    for _ in range(draw.integers(1, 5)):
                        left = y.size // int(np.prod(shape))
                        shape.append(draw.choice([n for n in range(1, 13) if left % n == 0]))
                    y = y.reshape(*shape, -1)
                    op, w = "Reshape", np.int64(y.shape)
                elif kind == "t":
                    order = draw.permutation(y.ndim).tolist()
                    op, w, y = f"Transpose <perm = {order}>", None, y.transpose(order)
                elif kind == "e":
                    op, w = "Add", normal(*(draw.choice([1, n]) for n in y.shape))
                    y = y + w
                else:
                    op, w = "Concat <axis = 1>", normal(y.shape[0], 2, *y.shape[2:])
                    y = np.concatenate([y, w], 1)
                weights |= {} if w is None else {f"w{i}": w}
                body += f"  v{i + 1} = {op} (v{i}{'' if w is None else f', w{i}'})"
            with self.subTest(body):
                steps(body + "  y = Neg(v8)", {"x": x}, -y, **weights)

    def test_nearest_neighbours_that_only_repeat_are_one_copy(self):
        x = normal(2, 3, 4, 5)
        x[0, 1, 2, 3] = np.nan
        body = 'y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "{}">'
        body += ' (x, "", s)'
        repeated, scales = x.repeat(2, 2).repeat(3, 3), f32([1, 1, 2, 3])
        self.assertEqual(steps(body.format("floor"), {"x": x}, repeated, s=scales), [])
        later = np.pad(repeated[:, :, 1:, 2:], [(0, 0), (0, 0), (0, 1), (0, 2)], "edge")
        steps(body.format("ceil"), {"x": x}, later, s=scales)

    def test_an_exporter_aligns_corners_to_the_rounded_length(self):
        x = {"x": f32([[[0, 1, 2, 3, 4, 5, 6]]])}
        mapping = 'coordinate_transformation_mode = "align_corners"'
        proto = graph(f'y = Resize <mode = "linear", {mapping}> (x, "", s)', x, s=f32([1, 1, 0.5]))
        with self.assertRaisesRegex(Refused, "ambiguous"):
            runner.run(proto, x)
        proto.producer_name = "pytorch"
        check_close(runner.run(proto, x)["y"], f32([[[0, 3, 6]]]))

    def test_an_output_may_have_another_shape_than_it_declares(self):
        x = normal(2, 3)
        steps("y = Neg(x)", {"x": x}, -x, result="float[7]")

    def test_forms_before_opset_9(self):
        x, (w, b, m), v = normal(2, 3, 2, 2), normal(3, 3, 2, 2), normal(3, 2, 2) ** 2 + 1
        body = "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)"
        steps(body, {"x": x}, x.repeat(2, 2).repeat(3, 3), opset=7)
        body = "y = BatchNormalization <spatial = 0> (x, w, b, m, v)"
        steps(body, {"x": x}, (x - m) / np.sqrt(v + f32(1e-5)) * w + b, opset=7, w=w, b=b, m=m, v=v)

    def test_resizing_an_empty_batch(self):
        x, y = {"x": normal(0, 3, 2, 2)}, normal(0, 3, 4, 6)
        steps('y = Resize <mode = "linear"> (x, , s)', x, y, s=f32([1, 1, 2, 3]))
        steps("y = Resize(x, , , s)", x, y, s=y.shape)
        with self.assertRaisesRegex(Refused, "empty axis"):
            steps("y = Resize(x, , , s)", x, y, s=[1, 3, 4, 6])

    def test_scatters_that_reduce_many_indices(self):
        x, at = normal(700, 3), RANDOM.integers(-700, 700, (50_000, 1))
        updates = 1 + normal(50_000, 3) / 10
        updates[9, 1] = np.nan
        for how, function in {"max": np.maximum, "min": np.minimum, "mul": np.multiply}.items():
            expected = x.copy()
            with np.errstate(invalid="ignore"):
                function.at(expected, at[:, 0], updates)
            for op, indices in {"ScatterND": at, "ScatterElements": at.repeat(3, 1)}.items():
                body = f'y = {op} <reduction = "{how}"> (x, i, u)'
                steps(body, {"x": x, "i": indices, "u": updates}, expected)

    def test_top_k_of_a_long_line_with_ties(self):
        x = np.round(normal(5000) * 20)
        for line in (x, np.sort(x)):
            for largest in (0, 1):
                expected = np.argsort(-line if largest else line, kind="stable")[:70]
                body = f"v, y = TopK <largest = {largest}> (x, k)"
                steps(body, {"x": line}, expected, result="int64[]", k=[70])

    def test_functions_and_unsorted_nodes(self):
        x = normal(4)
        twice = '<domain: "my", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }'
        steps("y = my.Twice(t)  t = my.Twice(x)", {"x": x}, 4 * x, functions=twice)

    def test_an_index_is_checked_on_its_own_axis(self):
        with self.assertRaisesRegex(Refused, "GatherND.* 3 "):
            runner.run(graph("y = GatherND(x, i)", x := {"x": normal(2, 3)}, i=[[0, 3]]), x)


if __name__ == "__main__":
    runner = Runner(sys.argv.pop(1))
    unittest.addModuleCleanup(runner.close)
    unittest.main()
