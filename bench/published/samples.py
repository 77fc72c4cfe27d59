"""Texts, speech and pictures to make calls from."""

import functools
import json

import numpy as np
from contest import ROOT
from PIL import Image, ImageDraw, ImageFont

from published.case import Reference, Tensors
from published.fetched import download

SENTENCES = [
    "Where is the nearest station?",
    "The museum in Amsterdam opens at nine, but Maria Jansen rarely arrives before ten.",
    "A cat sat on the warm windowsill and watched the rain.",
    "After three dry summers the farmers of the Ebro valley began to plant almonds and olives, "
    "which need far less water than maize, and the regional bank agreed to defer their loans.",
    "Please reset my password.",
    "The film is slow, too long by half an hour, and yet I would gladly watch it again.",
    "Engineers at Siemens in Munich traced the fault to a cracked bearing, replaced it overnight, "
    "and had the turbine running before the morning shift came in.",
    "Bread rises because yeast turns sugar into carbon dioxide, which the gluten traps.",
]
# Sentences as eSpeak NG would spell them for a speech synthesiser.
PHONEMES = [
    "hˈeɪ dʒˈɑːɹvɪs.",
    "wˌɛɹ ɪz ðə nˈɪɹəst stˈeɪʃən?",
    "ɐ kˈæt sˈæt ɔnðə wˈɔːɹm wˈɪndoʊsˌɪl ænd wˈɑːtʃt ðə ɹˈeɪn.",
    "plˈiːz ɹˈiːsɛt maɪ pˈæswɜːd bᵻfˌɔːɹ nˈuːn.",
    "bɹˈɛd ɹˈaɪzᵻz bɪkˈʌz jˈiːst tˈɜːnz ʃˈʊɡɚɹ ˌɪntʊ kˈɑːɹbən daɪˈɑːksaɪd.",
]
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
NO_NOISE = {"scales": np.array([0, 1, 0], np.float32)}
RATE = 16000


def paragraph(first: int, count: int) -> str:
    return " ".join(SENTENCES[(first + i) % len(SENTENCES)] for i in range(count))


def voice_call(phonemes: str) -> Tensors:
    """Piper's inputs, with the voice's own amount of noise."""
    settings = json.loads(download(VOICE[0], VOICE[1] + ".json").read_text())
    ids = [settings["phoneme_id_map"][sign][0] for sign in "_".join(f"^{phonemes}$")]
    scales = [settings["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    return {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
    }


@functools.cache
def utterances() -> list[np.ndarray]:
    """PHONEMES in Piper's voice at 16 kHz, between pauses and over a faint hiss."""
    voice, random = Reference(download(*VOICE)), np.random.default_rng(0)
    spoken = []
    for phonemes in PHONEMES:
        wave = np.pad(voice(voice_call(phonemes) | NO_NOISE)["output"].ravel(), 6000)
        wave = np.fft.irfft(np.fft.rfft(wave), len(wave) * RATE // 22050)
        wave = 0.5 * wave / np.abs(wave).max() + random.normal(0, 0.002, len(wave))
        spoken.append(wave.astype(np.float32))
    return spoken


def planes(image: Image.Image) -> np.ndarray:
    """As [3, height, width], from 0 to 1."""
    return np.ascontiguousarray(np.asarray(image, np.float32).transpose(2, 0, 1) / 255)


def photo(index: int, height: int, width: int) -> np.ndarray:
    """A part of the cat that is another for each index."""
    image = Image.open(ROOT / "examples/data/chelsea.png").convert("RGB")
    left, top, right, bottom = np.random.default_rng(index).integers(0, 70, 4).tolist()
    image = image.crop((left, top, image.width - right, image.height - bottom))
    return planes(image.resize((width, height)))


def photos(first: int, count: int, height: int, width: int) -> np.ndarray:
    """A batch, normalised as for ImageNet."""
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    batch = np.stack([photo(first + i, height, width) for i in range(count)])
    return np.asarray((batch - mean[:, None, None]) / deviation[:, None, None])


def page(first: int, height: int, width: int, line_height: int) -> np.ndarray:
    """Printed lines, from -1 to 1."""
    image = Image.new("RGB", (width, height), "white")
    font = ImageFont.load_default(line_height * 2 // 3)
    for line, top in enumerate(range(0, height - line_height + 1, line_height)):
        ImageDraw.Draw(image).text((4, top + 2), paragraph(first + line, 1), "black", font)
    return planes(image) * 2 - 1
