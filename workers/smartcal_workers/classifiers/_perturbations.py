"""Corruptions of text and images. Each row has a generator of its own, so batching changes nothing."""

import io
import re

import numpy as np
from PIL import Image, UnidentifiedImageError
from scipy.ndimage import gaussian_filter

from smartcal.errors import InputError
from smartcal.serialisation import stable_seed
from smartcal_workers.classifiers._names import Variant
from smartcal_workers.sources import Dataset

_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEYS = {key: (row, column) for row, keys in enumerate(_KEYBOARD) for column, key in enumerate(keys)}
_NEIGHBOURS = {
    key: [other for other, (r, c) in _KEYS.items() if max(abs(r - row), abs(c - column)) == 1]
    for key, (row, column) in _KEYS.items()
}


def row_generator(dataset: Dataset, row: int, variant: Variant) -> np.random.Generator:
    return np.random.default_rng(stable_seed("perturbation", dataset.name, variant.name, int(row)))


def read_text(dataset: Dataset, row: int, variant: Variant) -> str:
    """One row's text; under ``typo``, that share of its words has one keystroke slip each."""
    text: str = dataset.inputs[row]
    if variant.kind != "typo":
        return text
    rng = row_generator(dataset, row, variant)
    return re.sub(r"\w+", lambda m: _mistype(m[0], rng) if rng.random() < variant.strength else m[0], text)


def _mistype(word: str, rng: np.random.Generator) -> str:
    at = rng.integers(len(word))
    nearby = rng.choice(_NEIGHBOURS.get(word[at].lower(), list(_KEYS)))
    before, letter, after = word[:at], word[at], word[at + 1 :]
    slips = [
        before + letter + nearby + after,
        before + nearby + after,
        before + after,
        before + after[:1] + letter + after[1:],
    ]
    return str(rng.choice([slip for slip in slips if slip and slip != word]))


def read_image(dataset: Dataset, row: int, variant: Variant, size: int) -> np.ndarray:
    """One row's image as (3, size, size) values in [0, 1], perturbed after resizing."""
    try:
        with Image.open(io.BytesIO(dataset.inputs[row])) as file:
            resized = file.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    except (UnidentifiedImageError, OSError) as error:
        raise InputError(f"Row {row} of {dataset.name} is not a readable image.") from error
    image = np.asarray(resized, np.float32).transpose(2, 0, 1) / 255
    if variant.kind == "noise":
        noise = row_generator(dataset, row, variant).standard_normal(image.shape, np.float32)
        return np.clip(image + variant.strength * noise, 0, 1)
    if variant.kind == "dropout":
        return image * (row_generator(dataset, row, variant).random((size, size)) >= variant.strength)
    if variant.kind == "blur":
        radius = int(variant.strength) // 2
        # The width that OpenCV and torchvision derive from a kernel size.
        return gaussian_filter(image, 0.3 * (radius - 1) + 0.8, radius=radius, axes=(1, 2))
    return image
