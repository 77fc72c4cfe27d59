"""Runs the onednnl program as a user does. Usage: program.py PROGRAM"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
from support import check_close, model

X = np.float32([[1, 2, 3], [4, 5, 6]])
ADD = "(float[N, 3] x) => (float[N, 3] y) { y = Add(x, w) }"
RUN = ["run", "m.onnx", "--inputs", "in.npz", "--outputs", "out.npz"]


def adder():
    return model(ADD, w=np.float32([10, 20, 30]))


def external(**entries):
    proto = adder()
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return proto


def write(proto):
    Path("m.onnx").write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())


class Program(unittest.TestCase):
    def setUp(self):
        self.outer = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.outer / "model").mkdir()
        self.enterContext(contextlib.chdir(self.outer / "model"))
        write(adder())
        np.savez("in.npz", x=X)

    def call(self, *words, status=0):
        done = subprocess.run([program, *words], capture_output=True, text=True, timeout=60)
        self.assertEqual(done.returncode, status, done)
        self.assertEqual(done.stderr if status == 0 else done.stdout, "")
        return done.stdout + done.stderr

    def assert_has(self, text, *phrases):
        for phrase in phrases:
            self.assertIn(phrase, text)

    def assert_refused(self, proto, *phrases):
        write(proto)
        self.assert_has(self.call(*RUN, status=1), *phrases)
        self.assertFalse(Path("out.npz").exists())

    def assert_adds(self, *words):
        self.call(*words)
        check_close(np.load("out.npz")["y"], np.float32([[11, 22, 33], [14, 25, 36]]))

    def test_usage(self):
        self.assert_has(self.call("--help"), "inspect", "run", "bench", "explain")
        self.assert_has(self.call("run", "m.onnx", status=2), "--inputs")
        self.assert_has(self.call("bench", "m.onnx", "--precision", "f8", status=2), "f8")
        self.call(status=2)

    def test_inspect(self):
        self.assert_has(
            self.call("inspect", "m.onnx"),
            "x  f32[N,3]",
            "w  f32[3]",
            "12 bytes",
            "unsupported: none",
            'constexpr Extent N = named("N");',
            "Tensor<f32, 2, N, 3>(Tensor<f32, 2, N, 3>)",
        )
        write(model(ADD, w=X, **{"a\x1b[2J": X}))
        self.assert_has(self.call("inspect", "m.onnx"), "a?[2J  f32[2,3]")
        np.savez("in.npz", x=X, wide=np.zeros(4))
        self.assert_has(self.call("inspect", "in.npz"), "x  f32[2,3]", "wide  f64[4]")

    def test_inspect_makes_a_valid_name_of_each_symbol(self):
        symbols = ["sequence_length", "sequence_length_2", "sequence_leng", "a + b", "class", '");']
        proto = model("(float[a, b, c, d, e, f] x) => (float[a, b, c, d, e, f] y) { y = Neg(x) }")
        for port in (*proto.graph.input, *proto.graph.output):
            for axis, symbol in zip(port.type.tensor_type.shape.dim, symbols, strict=True):
                axis.dim_param = symbol
        write(proto)
        signature = self.call("inspect", "m.onnx").partition("signature:")[2]
        self.assert_has(signature, f"(Tensor<f32, 6, {', '.join(symbols[:3])}, dyn, dyn, dyn>)")
        names = re.findall(r'constexpr Extent \w+ = named\("([a-z_]{1,13}|\w{1,9})"\);', signature)
        self.assertEqual(len(set(names)), 3, signature)

    def test_inspect_lists_a_gguf_file(self):
        listing = self.call("inspect", Path(__file__).resolve().parents[1] / "data/types.gguf")
        self.assert_has(listing, "Q4_K.weight  Q4_K[19,512]", "BF16.weight  bf16[19,45]")
        self.assert_has(listing, "Q2_K[1,512], and that type is not supported", "numbers  [3,-4]")

    def test_run_reads_and_writes_each_format(self):
        np.save("in.npy", X.astype(float))
        self.assert_adds("run", "m.onnx", "--inputs", "in.npy", "--outputs", "out.npz")
        write(model("(float[N, 3] x) => (float[N, 3] y) { y = Identity(x) }"))
        self.call(*RUN[:-1], "y.safetensors")
        self.assertTrue(Path("y.safetensors").read_bytes().endswith(X.tobytes()))
        self.assert_has(self.call("inspect", "y.safetensors"), "y  f32[2,3]")
        write(model("(float[N, 3] y) => (float[N, 3] z) { z = Neg(y) }"))
        self.call("run", "m.onnx", "--inputs", "y.safetensors", "--outputs", "out.npz")
        check_close(np.load("out.npz")["z"], -X)

    def test_bench_and_explain(self):
        options = ["--json", "--threads", "1", "--seconds", "0", "--precision", "int8"]
        figures = json.loads(self.call("bench", "m.onnx", *options))
        for name in ("load_ms", "first_ms", "median_ms", "peak_mb"):
            self.assertGreater(figures[name], 0)
        self.assertEqual(figures["threads"], 1)
        self.assert_has(self.call("explain", "m.onnx"), "f32[1,3] = Add")
        self.assert_has(self.call("explain", "m.onnx", "--inputs", "in.npz"), "f32[2,3] = Add")

    def test_a_precision_need_serve_only_one_segment(self):
        conv = "c = Conv(x, w)  r = Reshape(c, shape) "
        ports = "(float[1, 64, 1] x, int64[2] shape) => (float[?, ?] y)"
        weights = {"w": np.eye(64, dtype="f")[..., None], "m": np.ones((64, 64), "f")}
        np.savez("in.npz", x=np.ones((1, 64, 1)), shape=[1, 64])
        explain = ["explain", "m.onnx", "--inputs", "in.npz", "--precision", "int8"]
        write(model(ports + "{" + conv + "y = MatMul(r, m) }", **weights))
        self.assert_has(self.call(*explain), "int8")
        write(model(ports + "{" + conv + "y = Relu(r) }", **weights))
        self.assert_has(self.call(*explain, status=1), "would change nothing")

    def test_route(self):
        self.assert_has(self.call("explain", "m.onnx", "--route", "graph"), "[oneDNN partition")
        self.assertNotIn("[oneDNN", self.call("explain", "m.onnx", "--route", "fastest"))
        self.assert_has(self.call("explain", "m.onnx", "--route", "quick", status=2), "quick")

    def test_profile(self):
        proto = onnx.load("m.onnx")
        name = proto.graph.node[0].name = 'a"\\N<&amp;'
        write(proto)
        options = ["--profile", "--svg", "a $b.svg", "--trace", "trace.json"]
        self.assert_has(self.call("explain", "m.onnx", *options), "ms", name, "native elementwise")
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        self.assertIn(name, events[0]["name"])
        self.assertGreater(events[0]["dur"], 0)
        self.assertIn(name, "".join(ElementTree.parse("a $b.svg").getroot().itertext()))
        self.assert_has(self.call("explain", "m.onnx", "--svg", "no/a.svg", status=1), "no/a.svg")

    def test_forms_of_weights(self):
        Path("w.bin").write_bytes(b"odd" + np.float32([10, 20, 30]).tobytes())
        write(external(location="w.bin", offset=3, length=12))
        self.assert_adds(*RUN)
        # In typed fields, and listed among the inputs.
        body = "{ a = Cast <to = 1> (h)  b = Cast <to = 1> (s)  c = Add(a, b)  y = Add(x, c) }"
        proto = model(f"(float[N, 3] x, int8[3] s) => (float[N, 3] y) {body}")
        for name, kind, numbers in (("h", 10, [11, 22, 33]), ("s", 3, [-1, -2, -3])):
            proto.graph.initializer.append(onnx.helper.make_tensor(name, kind, [3], numbers))
        write(proto)
        self.assert_adds(*RUN)

    def test_all_that_is_unsupported_is_listed_at_once(self):
        body = "a = my.Bend(x)  b = my.Bend(a)  c = my.Twist(b)  y = Cast <to = 4> (c)"
        proto = model(f"(float[N, 3] x) => (uint16 y) {{ {body} }}")
        self.assert_refused(proto, "my.Bend (2 times)", "my.Twist", "UINT16")
        self.assert_has(self.call("inspect", "m.onnx"), "my.Bend  x2", "my.Twist  x1")
        branch = "g () => (float r) { r = my.Twist(a) }"
        body = f"a = my.Bend(x)  y = If <then_branch = {branch}, else_branch = {branch}> (c)"
        proto = model(f"(float[N, 3] x, bool c) => (float y) {{ {body} }}")
        self.assert_refused(proto, "my.Bend, my.Twist (2 times)")
        self.assert_refused(model(ADD, 99), "opset 99")

    def test_damaged_files(self):
        whole = adder().SerializeToString()
        self.assert_refused(whole[: len(whole) // 2], "m.onnx", "truncated")
        bare = adder()
        bare.ClearField("opset_import")
        self.assert_refused(bare, "truncated")
        self.assert_refused(b"", "empty")
        self.assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")
        os.mkfifo("pipe.onnx")
        self.assert_has(self.call("inspect", "pipe.onnx", status=1), "not a regular file")

    def test_broken_graphs(self):
        head = "(float[N, 3] x) => (float[N, 3] y)"
        self.assert_refused(model(head + "{ a = Add(x, y)  y = Relu(a) }"), "cycle")
        self.assert_refused(model(head + "{ y = Relu(z) }"), '"z"', "nothing defines")
        self.assert_refused(model(head + "{ y = Relu(x)  y = Neg(x) }"), "defined twice")
        self.assert_refused(model(head + "{ y = Add(x) }"), "Add", "input size 1")
        loop = '<domain: "my", opset_import: ["my": 1]> F (a) => (b) { b = my.F(a) }'
        self.assert_refused(model(head + "{ y = my.F(x) }", functions=loop), "cycle")

    def test_wrong_inputs(self):
        np.savez("in.npz", z=X)
        self.assert_refused(adder(), '"x" is missing', 'no input "z"', "f32[N,3]")
        np.savez("in.npz", x=X.T)
        self.assert_refused(adder(), '"x" is f32[3,2]', "f32[N,3]")
        np.savez("in.npz", x=X.astype(np.int64))
        self.assert_refused(adder(), '"x" is s64[2,3]')
        np.savez("in.npz", x=X, w=np.float32([X[0]] * 3))
        both = model(ADD.replace("x)", "x, float[N, 3] w)", 1))
        self.assert_refused(both, "Add", '"N" is 2 in the input "x" and 3 in "w"')

    def test_sizes_that_overflow(self):
        proto = adder()
        proto.graph.initializer[0].dims[:] = [2**62, 4]
        self.assert_refused(proto, '"w"', "too large")
        proto.graph.initializer[0].dims[:] = [2**40]
        self.assert_refused(proto, '"w"', "12 bytes")
        grown = model(ADD.replace("Add", "Expand"), w=[2**40, 2**40, 1, 1])
        self.assert_refused(grown, "Expand", "too large")

    def test_external_data_stays_in_the_folder(self):
        outside = self.outer / "w.bin"
        outside.write_bytes(bytes(12))
        Path("link.bin").symlink_to(outside)
        for location in ("../w.bin", outside, "link.bin"):
            self.assert_refused(external(location=location), "outside the model's folder")
        Path("w.bin").write_bytes(bytes(12))
        self.assert_refused(external(location="w.bin", offset=2**63 - 1), "truncated")
        self.assert_refused(external(location="w.bin", offset=-4), "no size")
        self.assert_refused(external(location="gone.bin"), "gone.bin")


if __name__ == "__main__":
    program = Path(sys.argv.pop(1)).resolve()
    unittest.main()
