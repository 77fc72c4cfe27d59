"""Runs the node cases of the onnx package. Usage: node_suite.py RUNNER [STRIDE]

Each must give the expected outputs, or be in refused.txt and be refused with the name of its op.
With a stride, only every so many cases are run.
"""

import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from support import Refused, Runner, check_close

NEWEST = 27  # Of the opsets that libonnx knows.
# The cases round to f16 or bf16 after each step, and we do so once: two units in the last place.
TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6}
# It counts as padding what ceil mode adds beyond the pads. PyTorch and ONNX Runtime do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
TYPES = {
    getattr(onnx.TensorProto, name)
    for name in (
        "FLOAT",
        "DOUBLE",
        "BFLOAT16",
        "FLOAT16",
        "INT8",
        "UINT8",
        "INT32",
        "INT64",
        "BOOL",
    )
}


def element_type(kind):
    """Of a tensor, or of those in a sequence or an optional."""
    while not kind.HasField("tensor_type"):
        kind = getattr(kind, kind.WhichOneof("value")).elem_type
    return kind.tensor_type.elem_type


def in_scope(name, graph):
    """It keeps to our dtypes, and has no randomness or training."""
    types = {element_type(port.type) for port in [*graph.input, *graph.output]}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    other = re.compile("Bernoulli|Random.*")
    return (
        types <= TYPES
        and "training" not in name
        and not any(node.domain or other.fullmatch(node.op_type) for node in graph.node)
    )


def at_a_known_opset(model):
    """Whether the model is valid there. Most ops of a later opset have only gained types."""
    (opset,) = [entry for entry in model.opset_import if not entry.domain]
    if opset.version <= NEWEST:
        return True
    opset.version = NEWEST
    if any(node.op_type == "HammingWindow" for node in model.graph.node):
        return False  # Its coefficients have changed.
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def with_tensor_ports(model, inputs, results):
    """The inputs and the outputs by name. A model takes and gives only tensors, so it is made to
    build its sequences and optionals from those, and to take them apart."""
    graph = model.graph
    fed, expected = {}, {}

    def add(op, operands, result, **attributes):
        graph.node.append(onnx.helper.make_node(op, operands, [result], **attributes))

    for port, given in zip(graph.input, inputs, strict=True):
        if given is None:
            add("Optional", [], port.name, type=port.type.optional_type.elem_type)
        elif isinstance(given, list):
            items = {f"{port.name} {i}": as_array(item) for i, item in enumerate(given)}
            add("SequenceConstruct" if items else "SequenceEmpty", list(items), port.name)
            fed |= items
        else:
            fed[port.name] = as_array(given)
    for port, result in zip(graph.output, results, strict=True):
        if isinstance(result, list):
            add("SequenceLength", [port.name], f"{port.name} length")
            expected[f"{port.name} length"] = np.int64(len(result))
            for i, item in enumerate(result):
                add(
                    "Constant",
                    [],
                    f"{port.name} at {i}",
                    value=onnx.numpy_helper.from_array(np.int64(i)),
                )
                add("SequenceAt", [port.name, f"{port.name} at {i}"], f"{port.name} {i}")
                expected[f"{port.name} {i}"] = as_array(item)
        else:
            expected[port.name] = as_array(result)
    for ports, names in ((graph.input, fed), (graph.output, expected)):
        plain = {port.name: port for port in ports if port.type.HasField("tensor_type")}
        kept = [plain.get(name, onnx.ValueInfoProto(name=name)) for name in names]
        del ports[:]
        ports.extend(kept)
    return fed, expected


def main():
    lines = (Path(__file__).parent / "refused.txt").read_text().splitlines()
    listed = {line for line in lines if not line.startswith("#")}
    runner = Runner(sys.argv[1])
    passed, refused, faults = 0, set(), []
    warnings.simplefilter("ignore")  # The cases overflow on purpose.
    cases = collect_testcases()
    stride = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    listed -= {case.name for case in cases} - {case.name for case in cases[::stride]}
    for case in cases[::stride]:
        graph = case.model.graph
        if not in_scope(case.name, graph) or not at_a_known_opset(case.model):
            continue
        inputs, results = with_tensor_ports(case.model, *case.data_sets[0])
        if case.name == DISPUTED:
            session = onnxruntime.InferenceSession(case.model.SerializeToString())
            results = dict(zip(results, session.run(None, inputs), strict=True))
        try:
            outputs = runner.run(case.model, inputs)
            for name, expected in results.items():
                check_close(outputs[name], expected, TOLERANCES.get(expected.dtype.name, 1e-3))
            passed += 1
        except Refused as refusal:
            refused.add(case.name)
            words = re.findall(r"\w+", str(refusal))
            if case.name not in listed or not any(node.op_type in words for node in graph.node):
                faults.append(f"{case.name} is refused: {refusal}")
        except AssertionError as wrong:
            faults.append(f"{case.name} is wrong: {wrong}")
    runner.close()
    faults += [f"{name} is listed, and not refused" for name in sorted(listed - refused)]
    print(*faults, f"{passed} cases pass, and {len(refused)} are refused", sep="\n")
    sys.exit(bool(faults) or passed == 0)


if __name__ == "__main__":
    main()
