"""Seeded inputs that resemble real ones: text, photographs, speech and table rows."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.zoo.records import Array, Feeds, Rng

TEXT = (
    "the old harbor town wakes early and the fishing boats leave before the sun is up "
    "by noon the market is full of people who come to buy bread fruit and fresh fish "
    "children walk home from school along the river while their parents work in the "
    "fields and in the evening everyone meets in the square to talk about the weather"
)
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ. "  # noqa: RUF001
DIGIT_GLYPHS = (  # 7 rows of 5 bits each
    "0e11111111110e 040c040404040e 0e11010204081f 1e01010e01011e 02060a121f0202 "
    "1f101e0101110e 0608101e11110e 1f010204080808 0e11110e11110e 0e11110f01020c"
)
SMOLLM_LAYERS, SMOLLM_KV_HEADS, SMOLLM_HEAD_SIZE = 30, 3, 64


def _vocabulary(folder: Path) -> Any:
    return json.loads((folder / "vocabulary.json").read_text(encoding="utf-8"))


def _word_ids(folder: Path, rng: Rng, batch: int, length: int, prefix: str = "") -> Array:
    """Token ids of TEXT, each row starting at a random word."""
    vocab = _vocabulary(folder)["model"]["vocab"]
    ids = np.array([vocab[prefix + w] for w in TEXT.split() if prefix + w in vocab], np.int64)
    return ids.take(rng.integers(len(ids), size=(batch, 1)) + np.arange(length), mode="wrap")


def bert_feeds(folder: Path, rng: Rng, batch: int, length: int) -> Feeds:
    """The first row is full and the others are padded."""
    cls, sep = 101, 102
    ids = _word_ids(folder, rng, batch, length)
    lengths = rng.integers(length // 2, length + 1, size=batch)
    lengths[0] = length
    ids[:, 0] = cls
    ids[np.arange(batch), lengths - 1] = sep
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def cache_names(prefix: str) -> list[str]:
    return [f"{prefix}.{i}.{part}" for i in range(SMOLLM_LAYERS) for part in ("key", "value")]


def smollm_inputs(rng: Rng, ids: Array, past: int) -> Feeds:
    batch, new = ids.shape
    shape = (batch, SMOLLM_KV_HEADS, past, SMOLLM_HEAD_SIZE)
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new, dtype=np.int64), (batch, 1)),
        **{name: _normal(rng, shape, 0.5) for name in cache_names("past_key_values")},
    }


def smollm_feeds(folder: Path, rng: Rng, new: int, past: int) -> Feeds:
    return smollm_inputs(rng, _word_ids(folder, rng, 1, new, prefix="Ġ"), past)


def smollm_q4_feeds(folder: Path, rng: Rng, new: int, past: int) -> Feeds:
    inputs = smollm_feeds(folder, rng, new, past)
    del inputs["position_ids"]
    return inputs


def _normal(rng: Rng, shape: tuple[int, ...], scale: float) -> Array:
    return rng.normal(0, scale, shape).astype(np.float32)


def photo_feeds(folder: Path, rng: Rng, batch: int) -> Feeds:
    """Random 224 x 224 crops of two photographs, with ImageNet normalisation."""
    photos = np.load(folder / "photos.npy")
    corners = rng.integers(np.array(photos.shape[:3]) - (0, 223, 223), size=(batch, 3))
    crops = np.stack([photos[i, y : y + 224, x : x + 224] for i, y, x in corners])
    pixels = (crops / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def ocr_feeds(_: Path, rng: Rng, batch: int, height: int, width: int) -> Feeds:
    """Lines of black digits on white, 48 pixels apart, scaled to [-1, 1]."""
    rows = np.frombuffer(bytes.fromhex(DIGIT_GLYPHS), np.uint8).reshape(10, 7, 1)
    glyphs = np.unpackbits(rows, axis=2)[:, :, 2:].repeat(4, axis=1).repeat(4, axis=2)
    pages = np.ones((batch, 3, height, width), np.float32)
    for page in pages:
        for y in range(10, height - 28, 48):
            line = np.hstack(list(rng.choice(glyphs, rng.integers(width // 48, width // 24))))
            page[:, y : y + 28, 8 : 8 + line.shape[1]] -= 2 * line
    return {"x": pages}


def _voice(rng: Rng, batch: int, samples: int, rate: int = 16000) -> Array:
    """A vowel-like sound: harmonics of a wavering pitch, in bursts, over faint noise."""
    t = np.arange(samples) / rate
    pitch = rng.uniform(100, 200, (batch, 1)) * (1 + 0.1 * np.sin(2 * np.pi * 1.5 * t))
    phase = 2 * np.pi * pitch.cumsum(axis=1) / rate
    wave = np.zeros((batch, samples))
    for k in range(1, 25):
        gain = sum(1 / (1 + ((k * pitch - formant) / 90) ** 2) for formant in (700, 1200, 2600))
        wave += gain * np.sin(k * phase) / k
    wave *= 0.5 * np.cos(2 * np.pi * 2 * t) ** 2
    return wave.astype(np.float32) + _normal(rng, (batch, samples), 0.002)


def silero_feeds(_: Path, rng: Rng, batch: int) -> Feeds:
    return {
        "input": _voice(rng, batch, 576),
        "state": _normal(rng, (2, batch, 128), 0.1),
        "sr": np.array(16000, np.int64),
    }


def whisper_feeds(_: Path, rng: Rng, batch: int) -> Feeds:
    """An 80-band log spectrogram, scaled as Whisper scales its mel features."""
    frames = _voice(rng, batch, 3000 * 160).reshape(batch, 3000, 160) * np.hanning(160)
    log = np.log10(np.abs(np.fft.rfft(frames)[..., 1:]) ** 2 / 40 + 1e-10)
    features = (np.maximum(log, log.max() - 8) + 4) / 4
    return {"input_features": np.ascontiguousarray(features.transpose(0, 2, 1), np.float32)}


def piper_feeds(folder: Path, _: Rng, sentences: int) -> Feeds:
    """`scales` is (noise, length, duration noise): the zeros make the audio repeatable."""
    table = _vocabulary(folder)["phoneme_id_map"]
    ids = [i for symbol in f"^_{'_'.join(PHONEMES * sentences)}_$" for i in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_feeds(folder: Path, _: Rng, phonemes: int) -> Feeds:
    vocab = _vocabulary(folder)["model"]["vocab"]
    ids = np.resize([vocab[symbol] for symbol in PHONEMES], phonemes)
    return {
        "input_ids": np.array([[0, *ids, 0]], np.int64),
        "style": np.fromfile(folder / "voice.bin", np.float32).reshape(-1, 1, 256)[phonemes],
        "speed": np.ones(1, np.float32),
    }


def magika_feeds(_: Path, rng: Rng, batch: int) -> Feeds:
    text = np.frombuffer(TEXT.encode(), np.uint8).astype(np.int32)
    offsets = rng.integers(len(text), size=(batch, 1))
    return {"bytes": text.take(offsets + np.arange(2048), mode="wrap")}


def row_feeds(folder: Path, rng: Rng, rows: int) -> Feeds:
    """Rows drawn from data that was held out of training."""
    return {"X": rng.choice(np.load(folder / "rows.npy"), rows)}
