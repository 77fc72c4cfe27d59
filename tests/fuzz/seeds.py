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

SHAPES: list[tuple[int, ...]] = [(), (3,), (2, 3), (0, 2), (2, 1, 2)]
SAFETENSORS_WIDTHS = {"F32": 4, "BF16": 2, "I64": 8, "F64": 8, "BOOL": 1, "U8": 1, "I16": 2}
NPY_TYPES = ["<f4", ">f8", "<f2", ">i8", "|b1", "|u1", "<V2", "<c8"]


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


def models() -> list[bytes]:
    """The small node cases of the onnx package."""
    warnings.simplefilter("ignore")
    files = [case.model.SerializeToString() for case in collect_testcases()]
    return [file for file in files if len(file) < 4096]


def main() -> None:
    seeds = {
        "safetensors": [safetensors(dtype) for dtype in SAFETENSORS_WIDTHS],
        "npy": [npy(t, shape, v) for t in NPY_TYPES for shape in SHAPES for v in (1, 2, 3)],
        "npz": [npz(zipfile.ZIP_STORED), npz(zipfile.ZIP_DEFLATED)],
        "onnx": models(),
    }
    for name, files in seeds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(files):
            (folder / f"seed-{index}").write_bytes(contents)


if __name__ == "__main__":
    main()
