"""A data set in the files of Fashion-MNIST that is learnt in a few steps."""

import gzip
import random
import struct


def write_bars(folder, part, count):
    """Pictures of noise, with a bright bar in the row that their label names."""
    noise = random.Random(count)
    labels = [i % 10 for i in range(count)]
    pixels = bytes(
        255 if row == 4 + 2 * label else noise.randrange(64)
        for label in labels
        for row in range(28)
        for _ in range(28)
    )
    images = struct.pack(">4i", 0x803, count, 28, 28) + pixels
    (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(
        struct.pack(">2i", 0x801, count) + bytes(labels)
    )
