"""Writes tests/data/vision: small pictures, and what PIL and transformers make of them.

Needs numpy, pillow and transformers. Run it with no arguments.
"""

import io
import json
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import AutoImageProcessor
from transformers.image_utils import load_image

ROOT = Path(__file__).resolve().parents[2]
OUT = ROOT / "tests/data/vision"
PHOTO = "examples/data/chelsea.png"
SAMPLES = 24


def pattern(width, height, channels=3):
    """Sharp-edged test pixels. vision_test.cpp has the same formula."""
    y, x, c = np.ogrid[:height, :width, :channels]
    return ((x * 37 + y * 101 + c * 59 + (x // 7) * (y // 5) * 13) % 256).astype(np.uint8)


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(pixels, interlaced=False, before=b"", after=b"", claimed_size=None):
    """An RGB PNG in the forms that PIL reads but does not write."""
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
    passes = [*adam7, (0, 1, 1, 2)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for x, y, dx, dy in passes for row in pixels[y::dy, x::dx] if row.size]
    size = claimed_size or pixels.shape[1::-1]
    header = struct.pack(">IIBBBBB", *size, 8 * pixels.itemsize, 2, 0, 0, interlaced)
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + data + after + chunk(b"IEND", b"")
    )


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x0112] = orientation
    return tags.tobytes()


def pictures():
    pixels = pattern(9, 6)
    rgb = Image.fromarray(pixels)
    rgba = Image.fromarray(pattern(9, 6, 4))
    deep = (pixels.astype(np.uint16) * 256 + pixels[::-1]).astype(">u2")
    cmyk = encoded(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG", optimize=True)
    transform = cmyk.index(b"Adobe") + 11

    def jpeg(image=rgb, **options):
        return encoded(image, "JPEG", optimize=True, **options)

    xmp = b"http://ns.adobe.com/xap/1.0/\0<x/>"
    xmp = b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp
    long_tag = b"Exif\0\0MM\0*" + struct.pack(">IHHHIII", 8, 1, 0x0112, 4, 1, 6, 0)
    files = {
        "rgb.png": encoded(rgb, "PNG"),
        "grey.png": encoded(rgb.convert("L"), "PNG"),
        "one_bit.png": encoded(rgb.convert("1"), "PNG"),
        "grey_alpha.png": encoded(rgba.convert("LA"), "PNG"),
        "alpha.png": encoded(rgba, "PNG"),
        "palette.png": encoded(rgb.quantize(16), "PNG", transparency=3),
        "grey_16.png": encoded(Image.fromarray(deep[..., 0].astype(np.uint16)), "PNG"),
        "rgb_16.png": png(deep),
        "interlaced.png": png(pixels, interlaced=True),
        "gamma.png": png(pixels, before=chunk(b"gAMA", struct.pack(">I", 100_000))),
        "late_exif.png": png(pixels, after=chunk(b"eXIf", exif(6)[6:])),
        "png_inside.jpg": encoded(rgb, "PNG"),
        "rgb.jpg": jpeg(),
        "grey.jpg": jpeg(rgb.convert("L")),
        "progressive.jpg": jpeg(progressive=True),
        "cmyk.jpg": cmyk,
        "ycck.jpg": cmyk[:transform] + b"\2" + cmyk[transform + 1 :],
        "stray_bytes.jpg": jpeg().replace(b"\xff\xda", b"\0\0\xff\xda"),
        "trailer.jpg": jpeg() + b"the video of a motion photo",
        "xmp_first.jpg": b"\xff\xd8" + xmp + jpeg(exif=exif(6))[2:],
        "long_orientation.jpg": jpeg(exif=long_tag),
        "orientation_0.jpg": jpeg(exif=exif(0)),
    }
    for turn in range(1, 9):
        files[f"orientation_{turn}.jpg"] = jpeg(exif=exif(turn, "<>"[turn % 2]))
        files[f"orientation_{turn}.png"] = encoded(rgb, "PNG", exif=exif(turn, "><"[turn % 2]))
    return files


def refused_pictures():
    small = Image.fromarray(pattern(2, 2))
    jpeg = bytearray(encoded(small, "JPEG", optimize=True))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    files = {f"other.{kind}": encoded(small, kind) for kind in ["gif", "webp", "bmp", "tiff"]}
    return files | {"huge.jpg": jpeg, "huge.png": png(pattern(2, 2), claimed_size=(60_000, 60_000))}


def decoded(name):
    image = load_image(str(OUT / name))
    if name == "grey_16.png":
        # PIL clips 16-bit grey at 255. It scales 16-bit colour by keeping the high byte.
        high = np.asarray(Image.open(OUT / name)) >> 8
        image = Image.fromarray(high.astype(np.uint8)).convert("RGB")
    return {"file": name, "size": image.size, "rgb": image.tobytes().hex()}


def processed(config, source, model_type):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(config))
        Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
        processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    image = load_image(str(ROOT / PHOTO)) if source == PHOTO else Image.fromarray(pattern(*source))
    values = processor(image, return_tensors="np")["pixel_values"][0].astype(np.float64)
    flat = values.ravel()
    return {
        "config": config,
        "model_type": model_type,
        "source": source,
        "size": values.shape[:0:-1],
        "samples": [round(flat[i * 7919 % flat.size], 6) for i in range(SAMPLES)],
        # Covers every value, and with its uneven weights also their order.
        "weighted_sum": round(float(flat @ (1 + np.arange(flat.size) % 7)), 4),
    }


def processor_cases():
    resnet = {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": 224,
        "crop_pct": 0.875,
        "resample": 3,
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    }
    convnext = {"image_processor_type": "ConvNextImageProcessor"}
    vit = {"image_processor_type": "ViTImageProcessor"}
    for source in [PHOTO, (701, 933), (31, 20), (1, 1), (900, 4), (4, 900)]:
        yield resnet, source, "resnet"
        yield {"size": 224}, source, "vit"
    yield {"size": 32}, (40, 4100), "resnet"
    yield convnext | {"size": {"shortest_edge": 383}, "crop_pct": 0.95}, PHOTO, "convnext"
    yield convnext | {"size": {"shortest_edge": 384}, "crop_pct": None}, PHOTO, "convnext"
    yield convnext | {"size": 33, "crop_pct": 1, "resample": 2}, PHOTO, "convnext"
    yield vit | {"size": {"height": 30, "width": 50}, "resample": 3}, PHOTO, "vit"
    yield vit | {"size": [30, 50], "do_normalize": False}, PHOTO, "vit"
    yield vit | {"size": 16, "do_rescale": False, "image_mean": 100, "image_std": 50}, PHOTO, "vit"
    yield vit | {"size": 16, "do_resize": False, "rescale_factor": 0.01}, (16, 16), "vit"


def main():
    OUT.mkdir(parents=True, exist_ok=True)
    readable = pictures()
    for name, data in (readable | refused_pictures()).items():
        (OUT / name).write_bytes(data)
    tables = {
        "images.jsonl": [decoded(name) for name in readable],
        "processors.jsonl": [processed(*case) for case in processor_cases()],
    }
    for name, rows in tables.items():
        (OUT / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
