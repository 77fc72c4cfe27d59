"""Inputs on which a shortcut would change the answer. Usage: exactness.py RUNNER

Expected values are worked out by hand from the standard, or in NumPy's integers and doubles.
"""

import math
import sys
import unittest

import numpy as np
from support import Refused, Runner, check_close, model

RANDOM = np.random.default_rng(0)
f16, f32, f64, u8, s32, s64 = np.float16, np.float32, np.float64, np.uint8, np.int32, np.int64
nan, inf = np.nan, np.inf
NAMES = {"float32": "float", "float64": "double"}


def run(body, inputs, result=f32, opset=24, functions="", **weights):
    def port(name, dtype):
        return f"{NAMES.get(np.dtype(dtype).name, np.dtype(dtype).name)}[] {name}"

    ports = ", ".join(port(name, x.dtype) for name, x in inputs.items())
    proto = model(f"({ports}) => ({port('y', result)}) {{ {body} }}", opset, functions, **weights)
    return runner.run(proto, inputs)["y"]


def check(body, inputs, expected, tolerance=1e-6, **options):
    check_close(run(body, inputs, expected.dtype, **options), expected, tolerance, 0)


def column(*numbers, dtype=f32):
    """One head of depth 1."""
    return np.array(numbers, dtype).reshape(1, 1, -1, 1)


class SpelledAttention(unittest.TestCase):
    def attend(self, mask, k, v, expected, guard="g = Identity(w)", **weights):
        body = f"t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul(q, t)  {mask}"
        body += f"  w = Softmax(s)  {guard}  y = MatMul(g, v)"
        inputs = {"q": column(1), "k": column(*k), "v": column(*v)}
        check(body, inputs, column(expected), **weights)

    def test_a_choice_hides_any_score(self):
        for fill in (-inf, -1e9, np.finfo(f32).min):
            for score in (nan, inf, 3e38):
                options = {"seen": [True, False], "fill": f32(fill)}
                self.attend("s = Where(seen, p, fill)", [1, score], [5, 7], 5, **options)

    def test_a_finite_fill_is_a_score(self):
        mask = "s = Where(seen, p, fill)"
        self.attend(mask, [100, 0], [2, 4], 3, seen=[False, False], fill=f32(-1e9))
        self.attend(mask, [-2e9, 0], [2, 4], 4, seen=[True, False], fill=f32(-1e9))

    def test_a_row_of_minus_infinity_is_nan(self):
        self.attend("s = Add(p, m)", [1, 2], [2, 4], nan, m=f32([-inf, -inf]))
        self.attend("s = Where(m, p, fill)", [1, 2], [2, 4], nan, m=[False] * 2, fill=f32(-inf))
        self.attend("s = Identity(p)", [-inf, -inf], [2, 4], nan)

    def test_the_guard_zeroes_every_row_of_nan_weights(self):
        guard = {"guard": "n = IsNaN(w)  g = Where(n, zero, w)", "zero": f32(0)}
        self.attend("s = Add(p, m)", [1, 2], [2, 4], 0, m=f32([-inf, -inf]), **guard)
        self.attend("s = Identity(p)", [1, nan], [2, 4], 0, **guard)
        self.attend("s = Identity(p)", [1, 2], [2, nan], nan, **guard)

    def test_huge_factors_stay_where_they_are(self):
        body = "a = Mul(q, c)  b = Mul(k, c)  s = MatMul(a, b)  w = Softmax(s)  y = MatMul(w, v)"
        inputs = {"q": f32([[1e30]]), "k": f32([[1e30, 1e30]]), "v": f32([[2], [4]])}
        check(body, inputs, f32([[3]]), c=f32(1e-30))


class Types(unittest.TestCase):
    def test_f16_keeps_f32_between_ops(self):
        body = """m = ReduceMean(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p)
            e = Add(v, eps)  r = Sqrt(e)  y = Div(d, r)"""
        expected = f16(np.array([3, -1, -1, -1]) / 3**0.5)
        check(body, {"x": f16([600, -200, -200, -200])}, expected, two=f16(2), eps=f16(1e-5))

    def test_casts_and_outputs_round(self):
        x = {"a": f16([2048]), "b": f16([1])}
        check("s = Add(a, b)  y = Sub(s, a)", x, f16([1]))
        check("y = Add(a, b)", x, f16([2048]))
        check("s = Add(a, b)  r = Cast <to = 10> (s)  y = Sub(r, a)", x, f16([0]))
        check("s = Add(a, b)  r = CastLike(s, s)  y = Sub(r, a)", x, f16([0]))

    def test_doubles(self):
        x = {"x": s64([1700000001, 1700000060])}
        check("d = Cast <to = 11> (x)  y = Sub(d, c)", x, f64([1, 60]), 0, c=f64(1.7e9))
        x, low = {"x": f64([0, 1])}, f64(0.1)
        check("y = Clip(x, low, high)", x, f64([0.1, 0.3]), 0, low=low, high=f64(0.3))
        check("y = Pad(x, pads, low)", x, f64([0.1, 0, 1]), 0, low=low, pads=[1, 0])

    def test_doubles_where_the_oracles_take_f32(self):
        x = {"x": f64([0.7])}
        check("y = Erf(x)", x, f64([math.erf(0.7)]), 1e-14)
        check("y = Gelu(x)", x, f64([0.35 * (1 + math.erf(0.7 / 2**0.5))]), 1e-14)
        check("y = HardSwish(x)", x, f64([0.7 * 3.7 / 6]), 1e-14)
        check(
            "y = LRN <size = 1, alpha = 1.0, beta = 1.0> (x)",
            {"x": f64([[[0.7]]])},
            f64([[[0.7 / 1.49]]]),
            1e-14,
        )
        mapping = 'coordinate_transformation_mode = "align_corners"'
        body = f'y = Resize <mode = "linear", {mapping}> (x, "", "", n)'
        for shape in ((2,), (1, 1, 2)):
            ends, thirds = f64([0, 1]).reshape(shape), (np.arange(4) / 3).reshape(*shape[:-1], 4)
            check(body, {"x": ends}, thirds, 1e-14, n=thirds.shape)
        body = "y = GroupNormalization <num_groups = 1, epsilon = 0.0> (x, w, b)"
        check(body, {"x": f64([[[1e9, 1e9 + 2]]])}, f64([[[-1, 1]]]), 1e-14, w=[1.0], b=[0.0])

    def test_a_wider_stash_type(self):
        x, body = f32([2**24, 2**24 + 2]), "y = LayerNormalization <stash_type = 11> (x, w)"
        check(body, {"x": x}, f32([-1, 1]), 1e-5, w=f32([1, 1]))

    def test_integer_means(self):
        top = 2**63 - 1
        x = s64([[1700000001, 1700000003], [top, top - 2], [-3, 0], [3, 0]])
        body = "y = ReduceMean <keepdims = 0> (x, axes)"
        check(body, {"x": x}, s64([1700000002, top - 1, -1, 1]), axes=[1])

    def test_integer_powers(self):
        x = {"x": s64([4097, 2**60 + 1, 10**14 - 1]), "e": f32([2, 1, 0.5])}
        check("y = Pow(x, e)", x, s64([16785409, 2**60 + 1, 9999999]))
        check("y = Pow(x, e)", {"x": s64([4097])}, s64([16785409]), e=f32(2))
        x = {"x": f32([-1, -1, -1]), "e": s64([2**24 + 1, 2**60 + 1, 2**60])}
        check("y = Pow(x, e)", x, f32([-1, -1, 1]))

    def test_other_integers(self):
        big = 2**60 + 1
        check("y = Pad(x, pads, c)", {"x": s64([1])}, s64([big, 1]), pads=[1, 0], c=big)
        check("y = ReduceL2(x)", {"x": s32([2**24 + 1, 0])}, s32([2**24 + 1]))
        check("y = Gemm <alpha = 0.5> (x, x)", {"x": s64([[100001]])}, s64([[100001**2 // 2]]))
        check("y = Shrink <lambd = 1.5, bias = 1.0> (x)", {"x": u8([0, 1, 9])}, u8([0, 0, 8]))

    def test_a_flat_picture_stays_flat(self):
        body = 'y = Resize <mode = "linear", antialias = 1> (x, "", "", sizes)'
        for value in (u8(255), s32(2**30 + 1)):
            check(body, {"x": np.full((7, 7), value)}, np.full((5, 5), value), sizes=[5, 5])

    def test_integer_convolutions(self):
        x, w = np.ones((1, 16, 12, 12), u8), np.ones((16, 16, 3, 3), np.int8)
        check("y = ConvInteger(x, w)", {"x": x}, np.full((1, 16, 10, 10), 144, s32), w=w)
        # Large enough for Winograd's transforms, which have fractions.
        x = RANDOM.integers(0, 256, (1, 24, 12, 12), u8)
        w = RANDOM.integers(0, 256, (16, 24, 3, 3), u8)
        windows = np.lib.stride_tricks.sliding_window_view(x.astype(s32), (3, 3), (2, 3))
        sums = np.einsum("nchwij,ocij->nohw", windows, w.astype(s32))
        check("y = ConvInteger(x, w)", {"x": x}, sums, 0, w=w)
        check("y = ConvInteger(x, w)", {"x": x, "w": w}, sums, 0)
        for shape in ((64, 3, 3), (1, 21, 21)):  # Sums beyond 2^24, over channels and over taps.
            x, w = RANDOM.integers(250, 256, (2, 1, *shape), u8)
            total = (x.astype(s32) * w).sum(dtype=s32).reshape(1, 1, 1, 1)
            check("y = ConvInteger(x, w)", {"x": x}, total, w=w)
            check("y = ConvInteger(x, w)", {"x": x, "w": w}, total)
            # The bias leaves 7 of the sum.
            body = "y = QLinearConv(x, one, zero, w, one, zero, one, zero, b)"
            options = {"w": w, "one": f32(1), "zero": u8(0), "b": 7 - total.ravel()}
            check(body, {"x": x}, np.full(total.shape, 7, u8), **options)


class LongAxes(unittest.TestCase):
    def test_resize(self):
        x = RANDOM.integers(0, 256, 9_000_000, u8)
        check('y = Resize(x, "", "", n)', {"x": x}, x[4::9], n=[1_000_000])
        x = RANDOM.random(480_000, f32)
        for mode in ("linear", "cubic"):
            body = f'y = Resize <mode = "{mode}"> (x, "", "", n)'
            check(body, {"x": x}, x[1::3], n=[160_000])

    def test_range(self):
        body = "r = Range(a, b, c)  s = Slice(r, last, end)  y = Add(s, x)"
        numbers = {"a": f32(0), "b": f32(2_500_000), "c": f32(0.25), "last": [-1], "end": [2**40]}
        check(body, {"x": f32([0])}, f32([2_499_999.75]), 0, **numbers)


class Standard(unittest.TestCase):
    def test_attributes_of_functions(self):
        head = '<domain: "my", opset_import: ["": 18, "my": 1]>'
        functions = f"""
            {head} f <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu <alpha: float = @slope> (a) }}
            {head} outer <s> (a) => (b) {{ b = my.f <slope: float = @s> (a) }}
            {head} bare <s> (a) => (b) {{ b = LeakyRelu <alpha: float = @s> (a) }}"""
        cases = {"f": -0.5, "f <slope = 2.0>": -2, "outer": -0.5, "outer <s = 3.0>": -3}
        for call, expected in (cases | {"bare": -0.01}).items():
            check(f"y = my.{call} (x)", {"x": f32([-1])}, f32([expected]), functions=functions)

    def test_attention(self):
        zeros = {"q": column(0, 0), "k": column(0, 0), "v": column(1, 1000)}
        check("y = Attention <is_causal = 1, softcap = 2.0> (q, k, v)", zeros, column(1, 500.5))
        cache = {"q": column(0), "k": column(0, 0, 0, 0), "v": column(1, 2, 6, 100)}
        body = 'y = Attention <is_causal = 1> (q, k, v, "", "", "", n)'
        check(body, cache | {"n": s64([3])}, column(3))
        check(body, cache | {"n": s64([0])}, column(0))

    def test_a_row_that_sees_no_key_is_zero(self):
        for dtype in (f16, f32, f64):
            for mask in (np.array([[False, False]]), np.full((1, 2), -inf, dtype)):
                for options in ("", "<softcap = 2.0>"):
                    x = {"q": column(1, dtype=dtype), "k": column(1, nan, dtype=dtype), "m": mask}
                    x["v"] = column(2, 4, dtype=dtype)
                    check(f"y = Attention {options} (q, k, v, m)", x, column(0, dtype=dtype))

    def test_training_outputs_of_a_batch_norm(self):
        x, options = {"x": f32([[2], [4]])}, {"opset": 9, "one": f32([1]), "zero": f32([0])}
        norm = "= BatchNormalization <epsilon = 0.0> (x, one, zero, zero, one)"
        with self.assertRaisesRegex(Refused, "BatchNormalization.*training"):
            run(f"y, a, b, c, d {norm}", x, **options)
        check(f'y, "", "", "", "" {norm}', x, x["x"], **options)

    def test_values_at_the_edges(self):
        check("y = Celu <alpha = -1.0> (x)", {"x": f32([2, -1])}, f32([2, 1 - np.e]))
        x = {"x": f32([0, 1, 1e30, 1e30])}
        check("y = CumProd(x, axis)", x, f32([0, 0, 0, 0]), opset=26, axis=0)
        body = "m, y = MaxPool <kernel_shape = [2], pads = [1, 0]> (x)"
        check(body, {"x": f32([[[1, 2], [-inf, 3]]])}, s64([[[0, 1], [2, 3]]]))
        x = {"x": f32([1e4, 1e4 + 2]).reshape(1, 1, 1, 2)}
        check("y = MeanVarianceNormalization(x)", x, f32([[[[-1, 1]]]]))

    def test_attributes_that_contradict_the_node(self):
        x, weight = {"x": np.ones((1, 1, 4), f32)}, np.ones((1, 1, 1), f32)
        cases = {
            "y = Conv <kernel_shape = [3]> (x, w)": "kernel_shape",
            'y = Conv <auto_pad = "VALID", pads = [1, 1]> (x, w)': "auto_pad",
            "y, z = Split <axis = 2, num_outputs = 4> (x)": "num_outputs",
            "y = RNN <hidden_size = 2> (w, w, w)": "hidden_size",
            'y = RNN <direction = "bidirectional"> (w, w, w)': "direction",
            'y = Resize(x, "", s, n)': "both scales and sizes",
        }
        for body, words in cases.items():
            with self.subTest(body), self.assertRaisesRegex(Refused, words):
                run(body, x, w=weight, s=f32([1, 1, 2]), n=[1, 1, 3])


if __name__ == "__main__":
    runner = Runner(sys.argv.pop(1))
    unittest.addModuleCleanup(runner.close)
    unittest.main()
