"""Writes tests/data/types.gguf and tests/data/gguf: matrices from llama.cpp's quantiser.

Needs gguf, llama-cpp-python and safetensors. Run it with no arguments. Of the values that the gguf
package decodes, each row's CRC-32 is kept, for the values would take six times the file's space.
"""

import ctypes
import zlib
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from safetensors.numpy import save_file

DATA = Path(__file__).resolve().parents[1] / "data"
ROWS = 19
DEPTHS = {
    **dict.fromkeys(["F32", "F16", "BF16"], 45),
    **dict.fromkeys(["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"], 160),
    **dict.fromkeys(["Q4_K", "Q5_K", "Q6_K"], 512),
}


def quantized(matrix, kind):
    """The bytes of each row."""
    chunk = ctypes.CDLL(Path(llama_cpp.__file__).parent / "lib/libggml-base.so").ggml_quantize_chunk
    chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    out = np.empty(gguf.quant_shape_to_byte_shape(matrix.shape, kind), np.uint8)
    assert chunk(kind, matrix.ctypes.data, out.ctypes.data, 0, *matrix.shape, None) == out.size
    return out


def finish(file):
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def main():
    random = np.random.default_rng(0)
    file = gguf.GGUFWriter(DATA / "types.gguf", "none")
    file.add_array("numbers", [3, -4])
    file.add_array("words", ["a", 'é"'])
    file.add_bool("flag", True)
    file.add_float32("half", 0.5)
    file.add_uint64("large", 2**63 + 1)
    for name, depth in DEPTHS.items():
        # Blocks differ in their spread. One row has no negatives, one only zeros, and the scales of
        # a third are subnormal in f16.
        spread = np.repeat(random.uniform(0.05, 1, (ROWS, 32)), 16, axis=1)[:, :depth]
        matrix = (random.standard_normal((ROWS, depth)) * spread).astype(np.float32)
        matrix[3], matrix[4], matrix[5] = abs(matrix[3]) + 1, 0, matrix[5] * 1e-4
        kind = gguf.GGMLQuantizationType[name]
        file.add_tensor(f"{name}.weight", quantized(matrix, kind), raw_dtype=kind)
    kind = gguf.GGMLQuantizationType.Q2_K
    file.add_tensor("Q2_K.weight", quantized(matrix[:1], kind), raw_dtype=kind)
    finish(file)

    sums = {}
    for tensor in gguf.GGUFReader(DATA / "types.gguf").tensors[:-1]:
        rows = gguf.dequantize(tensor.data, tensor.tensor_type) + np.float32(0)  # No -0.
        sums[tensor.name] = np.int64([zlib.crc32(row.astype("<f4").tobytes()) for row in rows])
    (DATA / "gguf").mkdir(exist_ok=True)
    save_file(sums, DATA / "gguf/checksums.safetensors")

    file = gguf.GGUFWriter(DATA / "gguf/split.gguf", "none", split_max_tensors=1)
    for name, numbers in {"x": [1, 2], "y": [3], "z": [4, 5, 6]}.items():
        file.add_tensor(name, np.float32(numbers))
    finish(file)


if __name__ == "__main__":
    main()
