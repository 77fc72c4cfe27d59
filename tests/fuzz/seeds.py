"""Writes the files that the fuzzers start from.

Usage: seeds.py FOLDER
"""

import io
import json
import math
import struct
import sys
import warnings
import zipfile
from pathlib import Path

from onnx.backend.test.case.node import collect_testcases
from tokenizer_seeds import TEXTS, gguf_tokenizers, json_tokenizers

SHAPES: list[tuple[int, ...]] = [(), (3,), (2, 3), (0, 2), (2, 1, 2)]
SAFETENSORS_WIDTHS = {"F32": 4, "BF16": 2, "I64": 8, "F64": 8, "BOOL": 1, "U8": 1, "I16": 2}
NPY_TYPES = ["<f4", ">f8", "<f2", ">i8", "|b1", "|u1", "<V2", "<c8"]
# GGUF's number for a type, and the weights and bytes of its block.
GGUF_TYPES = [
    *((0, 1, 4), (1, 1, 2), (30, 1, 2), (26, 1, 4), (2, 32, 18), (3, 32, 20), (6, 32, 22)),
    *((7, 32, 24), (8, 32, 34), (10, 256, 84), (12, 256, 144), (13, 256, 176), (14, 256, 210)),
]


def safetensors(dtype: str) -> bytes:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for index, shape in enumerate(SHAPES):
        begin, end = end, end + math.prod(shape) * SAFETENSORS_WIDTHS[dtype]
        header[f"t.{index}"] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(range(end))


def npy(descr: str, shape: tuple[int, ...], version: int) -> bytes:
    text = repr({"descr": descr, "fortran_order": version == 2, "shape": shape}).encode() + b"\n"
    length = struct.pack("<H" if version == 1 else "<I", len(text))
    data = bytes(range(math.prod(shape) * int(descr[2:])))
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + data


def npz(method: int) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for index, descr in enumerate(NPY_TYPES[:2]):
            with archive.open(f"arr_{index}.npy", "w", force_zip64=True) as member:
                member.write(npy(descr, (2, 3), 1))
    return buffer.getvalue()


def gguf_value(value: object) -> tuple[int, bytes]:
    """GGUF's number for its type, and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, bytes):
        return 9, struct.pack("<IQ", 0, len(value)) + value
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)
    number, code = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return number, struct.pack(code, value)


def gguf(metadata: dict[str, object], types: list[tuple[int, int, int]]) -> bytes:
    """With a tensor of two rows for each of the types."""
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(types), len(metadata)), b""
    for key, value in metadata.items():
        number, payload = gguf_value(value)
        header += gguf_value(key)[1] + struct.pack("<I", number) + payload
    for index, (number, weights, size) in enumerate(types):
        header += gguf_value(f"t.{index}")[1]
        header += struct.pack("<IQQIQ", 2, weights, 2, number, len(data))
        data += 2 * bytes(range(size)) + bytes(-2 * size % 32)
    return header + bytes(-len(header) % 32) + data


def with_texts(files: list[bytes]) -> list[bytes]:
    return [file + b"\nTEXT\n" + text.encode() for file in files for text in TEXTS]


def models() -> list[bytes]:
    """The small node cases of the onnx package."""
    warnings.simplefilter("ignore")
    files = [case.model.SerializeToString() for case in collect_testcases()]
    return [file for file in files if len(file) < 4096]


def main() -> None:
    metadata = {"general.alignment": 32, "split.count": 1, "a": ["b"], "c": [0.5], "d": True}
    seeds = {
        "safetensors": [safetensors(dtype) for dtype in SAFETENSORS_WIDTHS],
        "npy": [npy(t, shape, v) for t in NPY_TYPES for shape in SHAPES for v in (1, 2, 3)],
        "npz": [npz(zipfile.ZIP_STORED), npz(zipfile.ZIP_DEFLATED)],
        "gguf": [gguf(metadata, [kind, GGUF_TYPES[0]]) for kind in GGUF_TYPES],
        "tokenizer": with_texts([json.dumps(file).encode() for file in json_tokenizers()]),
        "gguf_tokenizer": with_texts([gguf(keys, GGUF_TYPES[:1]) for keys in gguf_tokenizers()]),
        "onnx": models(),
    }
    for name, files in seeds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(files):
            (folder / f"seed-{index}").write_bytes(contents)


if __name__ == "__main__":
    main()
