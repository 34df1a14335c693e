"""Generate pairs of badges, for `fit_photo_classifier.py`.

A *badge* is a filled shape with a symbol, such as an icon, a logo or a round avatar. Two badges of
one shape register exactly, and their shared outline holds most of their contrast, although nothing
else in them agrees.
"""

import string
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from photo_pairs import (
    LabelledPair,
    Source,
    TrainingPair,
    apply_global_edits,
    encode_and_register,
    get_source_name,
    load_image,
)

from resight.media.scaling import resize_pixels
from resight.numerics.arrays import Pixels

BADGE_ROLE = "badges"

_FIRST_SEED = 200_000  # beyond the seeds of `reframed_pairs`
_SOURCE_COUNT = 300
_SIDE_PIXELS = 320
_SIZE = _SIDE_PIXELS, _SIDE_PIXELS


def list_badge_sources(fit_directory: Path) -> list[Source]:
    paths = np.random.default_rng(_FIRST_SEED).permutation(sorted(fit_directory.glob("photos/*")))
    return [
        Source(seed, path, BADGE_ROLE)
        for seed, path in enumerate(paths[:_SOURCE_COUNT], _FIRST_SEED)
    ]


def generate_badge_pairs(fit_directory: Path, source: Source) -> list[TrainingPair]:
    """Generate pairs from `source`, and register each."""
    rng = np.random.default_rng(source.seed)
    other_paths = sorted(set(fit_directory.glob("photos/*")) - {source.path})
    photo_paths = [source.path, *rng.choice(other_paths, 2, replace=False)]
    pairs = _iter_badge_pairs([load_image(path) for path in photo_paths], rng)
    source_name = get_source_name(fit_directory, source.path)
    return [encode_and_register(pair, source_name, rng) for pair in pairs]


def _iter_badge_pairs(photos: list[Pixels], rng: Generator) -> Iterator[LabelledPair]:
    shape_mask = _draw_shape_mask(rng)
    first, *others = (_draw_badge(shape_mask, photo, rng) for photo in photos)
    for other in others:
        yield LabelledPair("badges", other, first)
    yield LabelledPair("copy of a badge", apply_global_edits(first, rng, [0, 0, 1]), first)


def _draw_shape_mask(rng: Generator) -> np.ndarray:
    """Return the (rows, columns, 1) opacity of a centred circle, rounded square or diamond."""
    exponent = rng.choice([1.2, 2, 2, 2, 4, 8])
    radius = rng.uniform(0.3, 0.48) * _SIDE_PIXELS
    offsets = np.abs(np.indices(_SIZE) - (_SIDE_PIXELS - 1) / 2)
    distances = (offsets**exponent).sum(axis=0) ** (1 / exponent)
    return np.clip(radius - distances, 0, 1)[..., None]


def _draw_badge(shape_mask: np.ndarray, photo: Pixels, rng: Generator) -> Pixels:
    """Draw a badge that has `photo` as its background, as its content, or not at all."""
    photo = resize_pixels(photo, _SIZE)
    background = 255 if rng.random() < 0.7 else rng.integers(0, 256, 3)
    content = _draw_symbol(rng)
    match rng.choice(["background", "content", "neither"], p=[0.4, 0.15, 0.45]):
        case "background":
            background = cv2.GaussianBlur(photo, None, rng.uniform(0.3, 3))
        case "content":
            content = photo
    return (shape_mask * content + (1 - shape_mask) * background).astype(np.uint8)


def _draw_symbol(rng: Generator) -> Pixels:
    """Draw one or two white letters on a random colour."""
    pixels = np.full((*_SIZE, 3), rng.integers(0, 210, 3), np.uint8)
    text = "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(1, 3)))
    font, scale, thickness = cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(1.5, 4), int(rng.integers(2, 9))
    (width, height), _ = cv2.getTextSize(text, font, scale, thickness)
    origin = (_SIDE_PIXELS - width) // 2, (_SIDE_PIXELS + height) // 2
    return cv2.putText(pixels, text, origin, font, scale, (255, 255, 255), thickness, cv2.LINE_AA)
