"""Control flow, shapes that depend on data, randomness and their limits. Usage: control.py RUNNER

Expected values come from ONNX Runtime, or from NumPy.
"""

import sys
import unittest

import numpy as np
import onnx
from support import Refused, Runner, by_onnx_runtime, check_close, model

RANDOM = np.random.default_rng(0)
f32 = np.float32


def normal(*shape):
    return RANDOM.standard_normal(shape, f32)


def agree(proto, **inputs):
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    outputs = runner.run(proto, inputs)
    for name, expected in by_onnx_runtime(proto, inputs).items():
        check_close(outputs[name], expected, 1e-4)


def nested(depth):
    """Choices within choices. Protobuf copies no deep message, so each is made in its place."""
    proto = model("(bool c, float[1] x) => (float[1] y0) { y0 = Neg(x) }")
    graph = proto.graph
    for level in range(1, depth + 1):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "c"
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
            graph.output.add(name=f"y{level}")
    return proto


class ControlFlow(unittest.TestCase):
    def test_branches_differ_in_shape_and_read_outer_values(self):
        proto = model(
            """(float[N, 4] x, float limit) => (float[?, ?] y) {
                turned = Transpose(w)  h = Relu(x)  top = ReduceMax <keepdims = 0> (x)
                c = Greater(top, limit)
                z = If <then_branch = g () => (float[?, ?] r) { r = MatMul(h, turned) },
                        else_branch = g () => (float[?, ?] r) { r = Identity(h) }> (c)
                y = Tanh(z)
            }""",
            w=normal(7, 4),
        )
        for limit in (-9, 9):
            agree(proto, x=normal(3, 4), limit=f32(limit))
        inputs = {"x": normal(3, 4), "limit": f32(-9)}
        self.assertIn("packed f32 matmul", runner.explain(proto, inputs))  # It is still a weight.

    def test_loops_in_a_loop(self):
        proto = model(
            """(int64 n, float[2] x) => (float[2] y, float[?, 2] trail) {
                y, trail = Loop <body = outer (int64 i, bool c, float[2] a)
                        => (bool c2, float[2] b, float[2] seen) {
                    c2 = Identity(c)
                    b = Loop <body = inner (int64 j, bool d, float[2] p) => (bool d2, float[2] q) {
                        d2 = Identity(d)  f = Cast <to = 1> (j)  s = Add(p, f)  q = Add(s, x)
                    }> (i, c, a)
                    seen = Sin(b)
                }> (n, yes, x)
            }""",
            yes=True,
        )
        for trips in (0, 1, 5, 300):
            agree(proto, n=trips, x=f32([1, 2]))

    def test_carried_values_change_places_and_grow(self):
        proto = model(
            """(int64 n, float[?] u, float[?] v) => (float[?] y, float[?] z) {
                y, z = Loop <body = g (int64 i, bool c, float[?] a, float[?] b)
                        => (bool more, float[?] b2, float[?] ab) {
                    b2 = Identity(b)  ab = Concat <axis = 0> (a, b)
                    size = Size(ab)  more = Less(size, most)
                }> (n, yes, u, v)
            }""",
            yes=True,
            most=30,
        )
        for trips in (3, 2**63 - 1):
            agree(proto, n=trips, u=normal(1), v=normal(2))

    def test_a_weight_that_a_loop_carries_is_still_a_weight(self):
        proto = model(
            """(int64 n, float[1, 4] x) => (float[1, 4] y, float[4, 4] same) {
                same, y = Loop <body = g (int64 i, bool c, float[4, 4] m, float[1, 4] a)
                        => (bool d, float[4, 4] m2, float[1, 4] b) {
                    d = Identity(c)  m2 = Identity(m)  b = MatMul(a, m)
                }> (n, yes, w, x)
            }""",
            yes=True,
            w=normal(4, 4),
        )
        inputs = {"n": np.int64(3), "x": normal(1, 4)}
        agree(proto, **inputs)
        self.assertIn("packed f32 matmul", runner.explain(proto, inputs))

    def test_a_list_that_a_loop_fills(self):
        proto = model(
            """(float[N, 3] x, int64[K] sizes) => (float[?, 3] y, int64 count) {
                parts = SplitToSequence(x, sizes)  count = SequenceLength(parts)
                none = SequenceEmpty()
                all = Loop <body = g (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {
                    d = Identity(c)  part = SequenceAt(parts, i)
                    mean = ReduceMean(part, first)  t = SequenceInsert(s, mean)
                }> (count, yes, none)
                longer = SequenceInsert(all, x)  other = SequenceInsert(all, row)
                a = ConcatFromSequence <axis = 0> (longer)
                b = ConcatFromSequence <axis = 0> (other)  y = Concat <axis = 0> (a, b)
            }""",
            yes=True,
            first=[0],
            row=normal(1, 3),
        )
        agree(proto, x=normal(6, 3), sizes=[1, 3, 2])

    def test_a_fixed_sequence_stays_in_the_plan(self):
        proto = model(
            """(float[2, 6] x) => (float[2, 2] y) {
                s = SplitToSequence <axis = 1> (x, two)
                a = SequenceAt(s, two)  b = SequenceAt(s, back)  y = Mul(a, b)
            }""",
            two=2,
            back=-3,
        )
        agree(proto, x=normal(2, 6))
        self.assertNotIn("host", runner.explain(proto, {"x": normal(2, 6)}))

    def test_scan_along_other_axes_and_backwards(self):
        proto = model(
            """(float[3] h, float[3, T] x, float[T, 3] z) => (float[3] last, float[3, T] y) {
                last, y = Scan <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                    scan_input_directions = [1, 0], scan_output_axes = [1],
                    scan_output_directions = [1],
                    body = g (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] o) {
                        m = Mul(s, a)  t = Add(m, b)  o = Tanh(t)
                    }> (h, x, z)
            }"""
        )
        agree(proto, h=normal(3), x=normal(3, 5), z=normal(5, 3))

    def test_scan_of_opset_8_with_lengths(self):
        proto = model(
            """(int64[2] n, float[2, 3] h, float[2, 4, 3] x) => (float[2, 3] s, float[2, 4, 3] y) {
                s, y = Scan <num_scan_inputs = 1, directions = [1],
                    body = g (float[3] p, float[3] a) => (float[3] t, float[3] o) {
                        t = Add(p, a)  o = Neg(t)
                    }> (n, h, x)
            }""",
            8,
        )
        agree(proto, n=[4, 2], h=normal(2, 3), x=normal(2, 4, 3))

    def test_f16_keeps_its_type_across_segments(self):
        proto = model(
            """(float16[N] x, int64[1] k) => (float16[?] y) {
                e = Exp(x)  top, at = TopK(e, k)  y = Log(top)
            }"""
        )
        outputs = runner.run(proto, {"x": np.float16([1, 30, 20]), "k": np.int64([2])})
        check_close(outputs["y"], np.float16([30, 20]))


class Limits(unittest.TestCase):
    LOOP = """(float[1] x) => (float[1] y) {{
        y = Loop <body = g (int64 i, bool c, float[1] a) => (bool d, float[1] b) {{
            b = Add(a, x)  d = {}
        }}> ({}, yes, x)
    }}"""

    def refuse(self, proto, words, **inputs):
        with self.assertRaisesRegex(Refused, words):
            runner.run(proto, inputs or {"x": f32([1])})

    def test_endless_loops(self):
        for condition, count, words in (
            ("Identity(c)", "", "never ends"),
            ("Not(no)", "", "never ends"),
            ("Identity(c)", "many", "more than max_trips"),
            ("Equal(b, b)", "many", "not ended after 100000 trips"),
        ):
            proto = model(self.LOOP.format(condition, count), yes=True, no=False, many=2**62)
            self.refuse(proto, "Loop.*" + words)

    def test_a_counted_loop_may_be_longer_than_an_open_one(self):
        proto = model(self.LOOP.format("Identity(c)", "many"), yes=True, many=100_001)
        check_close(runner.run(proto, {"x": f32([1])})["y"], f32([100_002]), 0)

    def test_nesting(self):
        inputs = {"c": np.array(True), "x": f32([1])}
        check_close(runner.run(nested(24), inputs)["y0"], f32([-1]))
        for depth in (25, 100):
            self.refuse(nested(depth), "nested more than 24 deep", **inputs)

    def test_a_result_too_large_for_memory(self):
        for op in ("ConstantOfShape(shape)", "Expand(one, shape)", "Tile(one, shape)"):
            proto = model(f"(int64[1] shape) => (float[?] y) {{ y = {op} }}", one=f32([1]))
            self.refuse(proto, "out of memory", shape=np.int64([2**45]))
        # The tables of its taps alone would take 16 GB.
        resize = 'y = Resize <mode = "cubic"> (one, "", "", shape)'
        proto = model(f"(int64[2] shape) => (float[?, ?] y) {{ {resize} }}", one=f32([[1]]))
        self.refuse(proto, "out of memory", shape=np.int64([2**28, 2**17]))

    def test_a_long_scan(self):
        proto = model(
            """(float[T] x) => (float[T] y) {
                y = Scan <num_scan_inputs = 1, body = g (float a) => (float b) { b = Neg(a) }> (x)
            }"""
        )
        x = normal(70_000)
        check_close(runner.run(proto, {"x": x})["y"], -x, 0)


class Randomness(unittest.TestCase):
    def draw(self, body, result="float[]", **inputs):
        ports = ", ".join(f"float[] {name}" for name in inputs)
        return runner.run(model(f"({ports}) => ({result} y) {{ {body} }}", yes=True, n=2), inputs)[
            "y"
        ]

    def test_distributions(self):
        """Each bound is five standard errors."""
        x = np.full((200, 200), 0.3, f32)
        for op in ("RandomNormal <shape = [200, 200], {}> ()", "RandomNormalLike <{}> (x)"):
            y = self.draw("y = " + op.format("mean = 2.0, scale = 3.0"), x=x)
            check_close(f32([y.mean(), y.std()]), f32([2, 3]), 0, 0.075)
        for op in ("RandomUniform <shape = [200, 200], {}> ()", "RandomUniformLike <{}> (x)"):
            y = self.draw("y = " + op.format("low = 2.0, high = 5.0"), x=x)
            check_close(f32([y.min(), y.mean(), y.max()]), f32([2, 3.5, 5]), 0, 0.022)
        self.assertAlmostEqual(self.draw("y = Bernoulli(x)", x=x).mean(), 0.3, delta=0.012)
        shares = f32([[0.1, 0, 0.9], [0.5, 0.5, 0]])
        with np.errstate(divide="ignore"):
            y = self.draw(
                "y = Multinomial <sample_size = 40000> (x)", "int32[]", x=np.log(shares) + 7
            )
        check_close(f32([np.bincount(row, minlength=3) / 40000 for row in y]), shares, 0, 0.013)

    def test_seeds_nodes_and_trips(self):
        x = np.zeros(8, f32)
        one, same, other = (
            self.draw(f"y = RandomNormalLike <seed = {s}> (x)", x=x) for s in (1.0, 1.0, 2.0)
        )
        self.assertTrue((one == same).all() and (one != other).all())
        y = self.draw("a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)", x=x)
        self.assertTrue(y.all())
        body = """g (int64 i, bool c) => (bool d, float[8] r) {
            d = Identity(c)  r = RandomNormalLike(x) }"""
        y = self.draw(f"y = Loop <body = {body}> (n, yes)", x=x)
        self.assertTrue((y[0] != y[1]).all())


class Inputs(unittest.TestCase):
    def test_a_default_can_be_overridden(self):
        proto = model(
            """(float[6] x, float[1] gain, int64[2] shape) => (float[?, ?] y) {
                twice = Add(gain, gain)  z = Mul(x, twice)  y = Reshape(z, shape)
            }""",
            gain=f32([2]),
            shape=[2, 3],
        )
        agree(proto, x=normal(6))
        agree(proto, x=normal(6), gain=f32([5]))
        agree(proto, x=normal(6), shape=[6, 1])

    def test_a_function_has_its_own_opset(self):
        old = """<domain: "my", opset_import: ["": 11]>
            Rows (a) => (b) { s = Softmax(a)  b = Unsqueeze <axes = [0]> (s) }"""
        x = normal(2, 3, 4)
        proto = model("(float[] x) => (float[] y) { y = my.Rows(x) }", 18, old)
        expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
        check_close(runner.run(proto, {"x": x})["y"], expected[None])

    def test_opsets_7_and_8(self):
        for opset in (7, 8):
            proto = model(
                """(float[2, 3] x) => (float[2, 4] y) {
                    g = Gemm(x, w, b)  p = PRelu(g, b)  m = Max(p, g)  y = Dropout(m)
                }""",
                opset,
                w=normal(3, 4),
                b=normal(4),
            )
            agree(proto, x=normal(2, 3))

    def test_group_norm_of_opset_18(self):
        x, weight, bias = normal(2, 4, 3), normal(2), normal(2)
        body = "y = GroupNormalization <num_groups = 2> (x, w, b)"
        proto = model(f"(float[] x) => (float[] y) {{ {body} }}", w=weight, b=bias)
        groups = x.reshape(2, 2, 6)
        normed = (groups - groups.mean(2, keepdims=True)) / np.sqrt(
            groups.var(2, keepdims=True) + 1e-5
        )
        check_close(
            runner.run(proto, {"x": x})["y"],
            f32(normed * weight[:, None] + bias[:, None]).reshape(x.shape),
        )

    def test_weights_of_four_bits(self):
        proto = model("(float s) => (float[5] y) { y = DequantizeLinear(w, s) }", 21)
        proto.graph.initializer.append(
            onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [5], [-8, 7, -1, 0, 3])
        )
        check_close(runner.run(proto, {"s": f32(2)})["y"], f32([-16, 14, -2, 0, 6]))
        proto.graph.node[0].op_type = "Mul"
        with self.assertRaisesRegex(Refused, "INT4"):
            runner.run(proto, {"s": f32(2)})


if __name__ == "__main__":
    runner = Runner(sys.argv.pop(1))
    unittest.addModuleCleanup(runner.close)
    unittest.main()
