"""Runs the node cases of the onnx package. Usage: node_suite.py RUNNER

Each must give the expected outputs, or be in refused.txt and be refused with the name of its op.
"""

import re
import sys
from pathlib import Path

import onnx
from support import Refused, Runner, check_close

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ("FLOAT", "BFLOAT16", "FLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL")
}


def in_scope(name, graph):
    """It keeps to our dtypes, and has no sequences, control flow, randomness or training."""
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    other = re.compile("If|Loop|Scan|Bernoulli|Random.*|Optional.*|Sequence.*")
    return (
        types <= TYPES
        and "training" not in name
        and not any(node.domain or other.fullmatch(node.op_type) for node in graph.node)
    )


def tensors(case, role, ports):
    files = [case / f"test_data_set_0/{role}_{i}.pb" for i in range(len(ports))]
    arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
    return {port.name: array for port, array in zip(ports, arrays, strict=True)}


def main():
    lines = (Path(__file__).parent / "refused.txt").read_text().splitlines()
    listed = {line for line in lines if not line.startswith("#")}
    runner = Runner(sys.argv[1])
    passed, refused, faults = 0, set(), []
    for case in sorted(CASES.iterdir()):
        graph = onnx.load(case / "model.onnx").graph
        if not in_scope(case.name, graph):
            continue
        try:
            outputs = runner.run(case / "model.onnx", tensors(case, "input", graph.input))
            for name, expected in tensors(case, "output", graph.output).items():
                check_close(outputs[name], expected)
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
