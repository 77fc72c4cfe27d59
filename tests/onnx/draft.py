"""A small ONNX graph while it is drawn at random, with the values of its inputs."""

import functools
import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

f16, f32, f64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
s8, u8, s32, s64 = np.dtype("int8"), np.dtype("uint8"), np.dtype("int32"), np.dtype("int64")
boolean = np.dtype("bool")
bf16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
NARROW = (f16, bf16)
FLOATS = (f32, f64, *NARROW)
DTYPES = (*FLOATS, s8, u8, s32, s64, boolean)
OLDEST, NEWEST = 9, 26


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


@functools.cache
def schema(op, opset):
    """None if the op is not there, or is deprecated."""
    try:
        found = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated else found


@functools.cache
def allowed(op, opset, operand):
    names = schema(op, opset).inputs[operand].types
    return [
        t for t in DTYPES if f"tensor({onnx.TensorProto.DataType.Name(code(t)).lower()})" in names
    ]


class Draft:
    def __init__(self, random):
        self.random = random
        self.numbers = np.random.default_rng(random.getrandbits(64))
        self.nodes, self.inputs, self.weights = [], {}, {}
        self.opset, self.dtype = NEWEST, f32
        self.non_finite = self.chance(0.25)  # Whether floats may be NaN or infinite.
        self.trusted = None  # The oracle that follows the standard here, if the other does not.

    def is_coarse(self):
        """Whether it has an op for which the oracles take f32 constants or steps even in f64."""
        coarse = ("Erf", "Gelu", "GroupNormalization", "HardSwish", "LRN", "Resize")
        coarse += ("DeformConv", "GridSample")
        return self.dtype == f64 and any(node.op_type in coarse for node in self.nodes)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def between(self, least, most):
        return self.random.randint(least, most)

    def maybe(self, value):
        """Or None, which leaves an input or an attribute out."""
        return value if self.chance() else None

    def shape(self, least=0, most=4):
        return [self.pick(1, 2, 3, 4, 5) for _ in range(self.between(least, most))]

    def broadcast(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.pick(0, self.between(0, len(shape))) :]
        return [self.pick(extent, extent, 1) for extent in kept]

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.random.sample(range(rank), self.between(least, rank))
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def start(self, *ops, since=OLDEST, among=DTYPES):
        """Chooses one of the ops, and an opset and a dtype that it has."""
        op = self.pick(*ops)
        self.opset = self.pick(*[at for at in range(since, NEWEST + 1) if schema(op, at)])
        self.dtype = self.pick(*[t for t in (f32, *DTYPES) if t in among and t in self.types(op)])
        return op

    def types(self, op, operand=0):
        return allowed(op, self.opset, operand)

    def values(self, shape, dtype=None, low=None, high=None):
        """Integers are small, or so large that a float would lose their last digits."""
        dtype = self.dtype if dtype is None else dtype
        if dtype == boolean:
            return np.asarray(self.numbers.random(shape) < 0.6)
        if dtype not in FLOATS:
            limits = np.iinfo(dtype)
            if low is None:
                reach = self.pick(9, limits.max)
                low, high = max(-reach, limits.min), reach
            low, high = max(low, limits.min), min(high, limits.max)
            return np.asarray(self.numbers.integers(low, high, shape, dtype, endpoint=True))
        if low is not None:
            return np.asarray(self.numbers.uniform(low, high, shape)).astype(dtype)
        x = np.asarray(self.numbers.standard_normal(shape) * 2)
        if self.chance(0.3):
            x = np.asarray(np.round(x * 2) / 2)  # For ties and zeros.
        if self.non_finite and x.size > 0 and self.chance(0.7):
            for _ in range(self.between(1, 2)):
                x.flat[self.random.randrange(x.size)] = self.pick(math.nan, math.inf, -math.inf)
        return x.astype(dtype)

    def given(self, array, constant=0.25):
        """The name of an input or a weight with these values."""
        name = f"x{len(self.inputs) + len(self.weights)}"
        (self.weights if self.chance(constant) else self.inputs)[name] = np.asarray(array)
        return name

    def tensor(self, shape, dtype=None, low=None, high=None, constant=0.25):
        return self.given(self.values(shape, dtype, low, high), constant)

    def number(self, value):
        return self.given(np.asarray(value).astype(self.dtype), 1)

    def integers(self, values):
        return self.given(np.asarray(values, s64), 0.8)

    def add(self, op, *inputs, outputs=1, **attributes):
        """Lists of integers that became inputs in a later opset are passed as the opset wants."""
        known = schema(op, self.opset)
        names = list(inputs)
        for at, formal in enumerate(known.inputs):
            if attributes.get(formal.name) is not None:
                names += [None] * (at + 1 - len(names))
                names[at] = self.integers(attributes.pop(formal.name))
        while names and names[-1] is None:
            names.pop()
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        stated = {name: value for name, value in attributes.items() if value is not None}
        self.nodes.append(helper.make_node(op, [name or "" for name in names], results, **stated))
        return results[0] if outputs == 1 else results

    def since(self, opset, value):
        """An optional input or attribute that came in an opset."""
        return self.maybe(value) if self.opset >= opset else None

    def finish(self, outputs, as_f32=()):
        """The model and its inputs, with some dtypes held as f32. Casts to those still round."""

        def held(array):
            return array.astype(f32) if array.dtype in as_f32 else array

        nodes = []
        for node in self.nodes:
            if node.op_type == "Cast" and node.attribute[0].i in map(code, as_f32):
                nodes.append(
                    helper.make_node(
                        "Cast", node.input, [f"{node.output[0]}_narrow"], to=node.attribute[0].i
                    )
                )
                nodes.append(helper.make_node("Cast", nodes[-1].output, node.output, to=code(f32)))
            else:
                nodes.append(node)
        inputs = {name: held(x) for name, x in self.inputs.items()}
        graph = helper.make_graph(
            nodes,
            "drawn",
            [helper.make_tensor_value_info(k, code(x.dtype), x.shape) for k, x in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(held(x), name) for name, x in self.weights.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11), inputs
