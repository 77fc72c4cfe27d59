"""Files from ONNX Runtime's quantiser, which every contestant runs as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import export
import numpy as np
import others
import rows
from fetch_model import fetch
from race import Race
from torchvision import models


def as_file(race: Race, samples: Sequence[np.ndarray], is_static: bool) -> Race:
    exact = race.peers["openvino"]
    kind = "imported-images" if samples[0].ndim == 4 else "imported-texts"
    file = export.ort_int8(exact, samples, is_static=is_static)
    return replace(
        race,
        name=f"{race.name}, {'static' if is_static else 'dynamic'} file",
        ours=(kind, file),
        peers={"ort": file, "openvino": file},
        original=(kind, exact),
    )


def quantised() -> Iterator[Race]:
    known = {network.name: network for network in others.NETWORKS}
    for network, is_static in (
        (others.Network("ResNet-18 of torchvision", models.resnet18), True),
        (others.Network("ResNet-50 of torchvision", models.resnet50), True),
        (others.Network("MobileNetV2", models.mobilenet_v2), True),
        (known["GoogLeNet"], True),
        (known["YOLO-like detector"], True),
        (known["Whisper-tiny's encoder"], False),
    ):
        if export.is_chosen(network.name):
            yield as_file(network.race("model"), [*map(network.sample, range(1, 9))], is_static)
    for name, source in (("MiniLM", rows.MINILM), ("BERT-base", rows.BERT)):
        if export.is_chosen(name):
            race = rows.encoder(name, fetch(source), 128)
            yield as_file(race, race.inputs, False)
