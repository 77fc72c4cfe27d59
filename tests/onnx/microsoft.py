"""ONNX Runtime's own ops on floats, beside its kernels. Usage: microsoft.py RUNNER"""

import itertools
import sys
import unittest

import numpy as np
import onnx
from support import Refused, Runner, by_onnx_runtime, check_close

RANDOM = np.random.default_rng(0)
f32, i32 = np.float32, np.int32


def normal(*shape):
    return RANDOM.standard_normal(shape, f32)


def one_node(op, operands, outputs="y", domain="com.microsoft", **attributes):
    """A model and its inputs. An operand of None is absent, as is an output that is a dash."""
    inputs = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    node = onnx.helper.make_node(
        op,
        ["" if x is None else f"x{i}" for i, x in enumerate(operands)],
        [name.strip("-") for name in outputs],
        domain=domain,
        **attributes,
    )
    ports = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = [onnx.helper.make_opsetid("", 14), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "g", ports, results)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


class Case(unittest.TestCase):
    def agree(self, *node, keep=lambda name, y: y, **attributes):
        with self.subTest(node[0], shapes=[np.shape(x) for x in node[1]], **attributes):
            proto, inputs = one_node(*node, **attributes)
            outputs = runner.run(proto, inputs)
            for name, expected in by_onnx_runtime(proto, inputs).items():
                check_close(keep(name, outputs[name]), keep(name, expected), 1e-3, 5e-5)


class Fused(Case):
    def test_activations(self):
        x, bias = normal(2, 3, 8), normal(8)
        self.agree("Gelu", [x])
        self.agree("BiasGelu", [x, bias])
        self.agree("FastGelu", [x])
        self.agree("FastGelu", [x, bias])
        self.agree("QuickGelu", [x])
        self.agree("QuickGelu", [x], alpha=1.0)

    def test_ops_that_it_runs_only_on_gpus(self):
        x, bias = normal(2, 3, 8), normal(8)
        check_close(runner.run(*one_node("BiasAdd", [x, bias, -x]))["y"], x + bias - x)
        left, right = np.split(x + bias, 2, -1)
        gate = by_onnx_runtime(*one_node("Gelu", [right]))["y"]
        check_close(runner.run(*one_node("BiasSplitGelu", [x, bias]))["y"], left * gate)

    def test_norms(self):
        x, (weight, shift, bias) = normal(2, 3, 8), normal(3, 8)
        for skip in (normal(2, 3, 8), normal(3, 8)):
            self.agree("SkipLayerNormalization", [x, skip, weight], epsilon=0.1)
            self.agree("SkipLayerNormalization", [x, skip, weight, shift, bias], "y--s")
            self.agree("SkipSimplifiedLayerNormalization", [x, skip, weight, bias], "y--s")
        self.agree("SimplifiedLayerNormalization", [x, weight], "y", "", epsilon=0.1)
        self.agree("LayerNormalization", [x, weight, shift], "y", "")

    def test_embeddings(self):
        ids, kinds, places = (RANDOM.integers(0, most, (2, 5), i32) for most in (9, 2, 6))
        mask = i32([[1, 1, 1, 0, 0], [1] * 5])
        tables = [normal(9, 8), normal(6, 8), normal(2, 8), normal(8), normal(8)]
        self.agree("EmbedLayerNormalization", [ids, kinds, *tables, mask], "yms", epsilon=0.1)
        self.agree("EmbedLayerNormalization", [ids, kinds, *tables, mask, places], "ym")
        self.agree("EmbedLayerNormalization", [ids, None, *tables[:2], None, *tables[3:]], "ym")
        codes = [RANDOM.integers(0, 256, table.shape, np.uint8) for table in tables]
        scales, zeros = f32(RANDOM.uniform(0.01, 0.02, 5)), RANDOM.integers(0, 256, 5, np.uint8)
        self.agree("QEmbedLayerNormalization", [ids, kinds, *codes, mask, *scales, *zeros], "ym")

    def test_products(self):
        names = ("transA", "transB", "transBatchA", "transBatchB")
        for flags in itertools.product((0, 1), repeat=4):
            operands = [normal(3, 3, 3, 3), normal(3, 3, 3, 3)]
            self.agree("FusedMatMul", operands, alpha=0.5, **dict(zip(names, flags, strict=True)))
        self.agree("FusedMatMul", [normal(4), normal(2, 5, 4)], transA=1, transB=1)
        image, rows = (
            [normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3)],
            [normal(2, 3), normal(4, 3), normal(4)],
        )
        for name, numbers in {
            "Relu": [],
            "Tanh": [],
            "Sigmoid": [],
            "LeakyRelu": [0.3],
            "HardSigmoid": [0.3, 0.4],
            "Clip": [-0.5, 1.0],
        }.items():
            given = {"activation_params": numbers} if numbers else {}
            self.agree(
                "FusedConv", [*image, normal(1, 3, 5, 5)], activation=name, pads=[1] * 4, **given
            )
        for name, numbers in {
            "Softsign": [],
            "Softplus": [],
            "Elu": [0.3],
            "ThresholdedRelu": [0.2],
            "HardSigmoid": [0.3, 0.4],
        }.items():
            given = dict(zip(("activation_alpha", "activation_beta"), numbers, strict=False))
            self.agree("FusedGemm", rows, activation=name, transB=1, **given)
        self.agree(
            "FusedGemm",
            rows,
            activation="Selu",
            transB=1,
            activation_alpha=0.5,
            activation_gamma=2.0,
        )

    def test_what_is_unknown_is_refused_by_name(self):
        with self.assertRaisesRegex(Refused, "com.microsoft.Gelu with twist"):
            runner.run(*one_node("Gelu", [normal(2)], twist=1))
        with self.assertRaisesRegex(Refused, "Attention.*do_rotary"):
            runner.run(
                *one_node("Attention", [normal(1, 2, 8), normal(8, 24)], num_heads=2, do_rotary=1)
            )


def paddings(keys, queries):
    some = i32(np.arange(keys) < [[keys], [keys - 2]])
    return (
        None,
        i32([keys, 2]),
        i32([keys, keys - 1, 0, 1]),
        some,
        i32(some[:, None] * np.ones((queries, 1))),
    )


class Attention(Case):
    def test_attention(self):
        x, weight, bias = normal(2, 4, 6), normal(6, 24), normal(24)
        for past, causal in itertools.product((0, 3), (0, 1)):
            cache = normal(2, 2, 2, past, 4) if past else None
            for mask in paddings(4 + past, 4):
                operands = [x, weight, bias, mask, cache, None if past else normal(1, 2, 4, 4)]
                self.agree(
                    "Attention",
                    operands,
                    "yp" if past else "y",
                    num_heads=2,
                    unidirectional=causal,
                    mask_filter_value=-1e4 if past else -30.0,
                )
        self.agree(
            "Attention", [x, weight, bias], num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3
        )

    def test_quantised_attention(self):
        x, weight = (
            RANDOM.integers(0, 256, (2, 4, 6), np.uint8),
            RANDOM.integers(-64, 64, (6, 24), np.int8),
        )
        for scale in (f32(0.02), f32(RANDOM.uniform(0.01, 0.02, 24))):
            operands = [x, weight, normal(24), f32(0.01), scale, i32([7, 5]), np.uint8(120), None]
            self.agree(
                "QAttention",
                [*operands, normal(2, 2, 2, 3, 4)],
                "yp",
                num_heads=2,
                unidirectional=1,
            )

    def test_multi_head_attention(self):
        q, bias = normal(2, 4, 8), normal(28)
        for mask in paddings(5, 4):
            if mask is None or mask.shape != (4,):
                operands = [q, normal(2, 5, 8), normal(2, 5, 12), bias, mask, normal(2, 1, 4, 5)]
                self.agree("MultiHeadAttention", operands, num_heads=2, scale=0.7)
        self.agree("MultiHeadAttention", [q, normal(2, 2, 5, 4), normal(2, 2, 5, 4)], num_heads=2)
        for length in (1, 4):
            operands = [*normal(3, 2, length, 8), normal(24), None, None, *normal(2, 2, 2, 3, 4)]
            self.agree("MultiHeadAttention", operands, "ykv", num_heads=2, unidirectional=1)

    def test_rotary_embedding(self):
        for pairs, places in itertools.product((0, 1), ([3], RANDOM.integers(0, 9, (2, 3)))):
            for x in (normal(2, 3, 16), normal(2, 2, 3, 8)):
                self.agree("RotaryEmbedding", [x, places, *normal(2, 9, 4)], interleaved=pairs)
                self.agree(
                    "RotaryEmbedding",
                    [x, places, *normal(2, 9, 2)],
                    interleaved=pairs,
                    num_heads=2,
                    rotary_embedding_dim=4,
                )

    def test_grouped_attention(self):
        options = (
            {},
            {"do_rotary": 1, "scale": 0.2},
            {"do_rotary": 1, "rotary_interleaved": 1, "places": True},
            {"local_window_size": 2},
            {"softcap": 1.5, "bias": True},
            {"smooth_softmax": 1},
            {"sink": True},
            {"causal": 0},
            {"packed": True, "bias": True},
        )
        # The queries, the length of each row with them, and the length of the past.
        calls = (
            (4, [4, 4], 0),
            (4, [4, 3], 0),
            (1, [6], 5),
            (1, [6, 3], 5),
            (3, [7], 4),
            (1, [4], 9),
            (3, [3], 9),
        )
        for given, (queries, lengths, held) in itertools.product(options, calls):
            attributes, batch, total = dict(given), len(lengths), max(lengths)
            heads = [normal(batch, queries, count * 16) for count in (4, 2, 2)]
            if attributes.pop("packed", False):
                heads = [np.concatenate(heads, 2), None, None]
            operands = [*heads, *normal(2, batch, 2, held, 16), i32(lengths) - 1, i32(total)]
            operands += list(normal(2, 12, 8)) if "do_rotary" in given else [None, None]
            places = RANDOM.integers(0, 5, (batch, 1)) + np.arange(queries)
            for name, operand in (
                ("places", places),
                ("bias", normal(batch, 1, queries, total)),
                ("sink", normal(4)),
            ):
                operands.append(operand if attributes.pop(name, False) else None)

            def keep(name, y, lengths=lengths):
                """What lies beyond the length of a row is unspecified."""
                return np.concatenate(
                    [row[..., :length, :].ravel() for row, length in zip(y, lengths, strict=True)]
                )

            self.agree(
                "GroupQueryAttention",
                operands,
                "ykv",
                keep=keep,
                num_heads=4,
                kv_num_heads=2,
                **attributes,
            )


if __name__ == "__main__":
    runner = Runner(sys.argv.pop(1))
    unittest.addModuleCleanup(runner.close)
    unittest.main()
