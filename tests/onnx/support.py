"""Writing small models, and running models through runner.cpp."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def model(text, opset=18, functions="", **weights):
    """From a graph in ONNX's text syntax, less its name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1, "com.microsoft": 1]>'
    proto = onnx.parser.parse_model(f"{header} graph {text} {functions}")
    for name, weight in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return proto


def by_onnx_runtime(proto, inputs):
    """Its outputs by name, with its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


class Refused(Exception):
    pass


class Runner:
    def __init__(self, program):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [program], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        )

    def _ask(self, path, inputs, outputs):
        if isinstance(path, onnx.ModelProto):
            onnx.save(path, self.folder / "model.onnx")
            path = self.folder / "model.onnx"
        if (seeds := os.environ.get("ONEDNNL_FUZZ_SEEDS")) and Path(path).stat().st_size < 8192:
            contents = Path(path).read_bytes()
            Path(seeds, hashlib.sha1(contents).hexdigest()).write_bytes(contents)
        given = self.folder / "inputs.npz"
        given.unlink(missing_ok=True)
        np.savez(given, **inputs)
        print(path, given, outputs, sep="\n", file=self.process.stdin, flush=True)
        text = ""
        for line in self.process.stdout:
            if line == "exit 0\n":
                return text
            if line == "exit 1\n":
                raise Refused(text.strip())
            text += line
        raise RuntimeError(f"the runner has died on {path}:\n{text}")

    def run(self, path, inputs):
        """Takes a model or its path, and gives the outputs by name."""
        self._ask(path, inputs, self.folder / "outputs.npz")
        with np.load(self.folder / "outputs.npz") as outputs:
            return dict(outputs)

    def explain(self, path, inputs):
        return self._ask(path, inputs, "")

    def close(self):
        rest = self.process.communicate()[0]
        self.scratch.cleanup()
        assert self.process.returncode == 0, rest


def check_close(actual, expected, rtol=1e-3, atol=1e-5):
    expected = np.asarray(expected)
    if expected.dtype.name == "bfloat16":  # An npz file has no name for it.
        actual = actual.view(expected.dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype}{actual.shape} should be {expected.dtype}{expected.shape}"
    )
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
