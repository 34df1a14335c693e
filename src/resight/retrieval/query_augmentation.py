"""Embed variants of a query, to find the copies that whole-frame vectors miss.

Rotations find rotated copies, and crops find a stored picture that is an inset of the query. For
the opposite case, the query is encoded as a tile of a larger picture. A network's features depend
on their surroundings, so for this the query is also pasted onto a synthetic background.
"""

import math
from dataclasses import replace
from functools import cache
from itertools import batched, chain
from typing import NamedTuple

import cv2
import numpy as np

from resight.features.base import Features, Recipe
from resight.features.cells import Cells
from resight.features.tile_encoding import TileEncoder
from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area
from resight.numerics.arrays import Floats, Pixels, l2_normalise
from resight.records import Box
from resight.runtime.threads import count_usable_cores, map_in_threads
from resight.verification.clip import Clip
from resight.vlad.tiles import CELL_COUNT
from resight.vlad.vocabulary import Vocabulary

# In fractions of the frame. It finds a filmed screen, whose slanted edges panel detection misses.
_CENTRE_CROP = Box(0.2, 0.2, 0.6, 0.6)

# The network's input width, as a fraction of the usual one. Larger values find no more copies.
_ROTATION_SCALE = 0.5
_CROP_SCALE = 0.7
_TILE_SCALE = 0.5

_MAX_AUGMENTED_SAMPLES = 30
_SAMPLE_INTERVAL_SECONDS = 3
# A sample is skipped if it is this similar to the last one that was augmented. A panel can change
# while the whole frame hardly does, so crops have a higher limit, and skip one sample at most.
_MAX_DISTINCT_SIMILARITY = 0.7
_MAX_CROPPED_SIMILARITY = 0.8
_IMAGES_PER_TASK = 6  # a thread's inputs of equal size share a network pass

BACKGROUND_SEEDS = range(4)  # the mean over several backgrounds cancels their contribution
_BACKGROUND_SIZE = 256, 192  # width and height in pixels
_OBJECT_AREA_FRACTION = 0.13  # of the background: slightly more than one cell


class QueryVariants(NamedTuple):
    """Rotations and crops of a few query samples, with one row per variant."""

    times: Floats  # (variants,)
    regions: list[Box | None]  # the crop in the frame's pixels; None for a rotation
    vectors: Floats  # (variants, dimensions)


class _Variant(NamedTuple):
    time: float
    region: Box | None
    pixels: Pixels


def select_distinct_samples(query: Clip) -> list[Picture]:
    """Return evenly spaced samples of `query`, except those that resemble the preceding one."""
    return _select_samples(query, _MAX_DISTINCT_SIMILARITY, _MAX_AUGMENTED_SAMPLES)


def _select_samples(query: Clip, max_similarity: float, max_skipped_count: int) -> list[Picture]:
    """Return evenly spaced samples, skipping up to `max_skipped_count` similar ones in a row."""
    first_index, *later_indices = _select_spaced_indices(query)
    indices = [first_index]
    skipped_count = 0
    for index in later_indices:
        is_similar = query.vectors[index] @ query.vectors[indices[-1]] >= max_similarity
        if is_similar and skipped_count < max_skipped_count:
            skipped_count += 1
        else:
            indices.append(index)
            skipped_count = 0
    return [query.load_sample(index) for index in indices]


def _select_spaced_indices(query: Clip) -> list[int]:
    """Return the index of the only sample of an image, or of evenly spaced samples of a video."""
    span = query.span
    if query.kind == "image":
        count = 1
    else:
        count = min(_MAX_AUGMENTED_SAMPLES, 2 + int(span.length / _SAMPLE_INTERVAL_SECONDS))
    times = span.start + (np.arange(count) + 0.5) / count * span.length
    return list(dict.fromkeys(map(query.find_sample_index, times)))


def augment_query(query: Clip, recipe: Recipe) -> QueryVariants:
    """Embed the rotations, panels and centre crop of evenly spaced samples of `query`."""
    rotations = [
        _Variant(sample.time, None, np.rot90(sample.pixels, quarter_turns))
        for sample in select_distinct_samples(query)
        for quarter_turns in (1, 3, 2)
    ]
    crops = [
        _Variant(sample.time, region, sample.crop_to(region).pixels)
        for sample in _select_samples(query, _MAX_CROPPED_SIMILARITY, max_skipped_count=1)
        for region in (*query.get_panels(sample.time), _CENTRE_CROP.inside(sample.region))
    ]
    features = extract_in_batches(
        [variant.pixels for variant in rotations], _ROTATION_SCALE, recipe
    )
    features += extract_in_batches([variant.pixels for variant in crops], _CROP_SCALE, recipe)
    variants = rotations + crops
    return QueryVariants(
        times=np.array([variant.time for variant in variants]),
        regions=[variant.region for variant in variants],
        vectors=recipe.compute_base_vectors(features),
    )


def extract_in_batches(images: list[Pixels], scale: float, recipe: Recipe) -> list[Features]:
    """Return the features of each of `images` at `scale`, computed in batches on all cores."""
    batch_size = min(_IMAGES_PER_TASK, math.ceil(len(images) / count_usable_cores()))

    def extract_batch(batch: tuple[Pixels, ...]) -> list[Features]:
        return recipe.extract_batch_features(list(map(np.ascontiguousarray, batch)), scale)

    batches = batched(images, batch_size, strict=False)
    return list(chain.from_iterable(map_in_threads(extract_batch, batches)))


def encode_as_tiles(samples: list[Picture], recipe: Recipe, encoder: TileEncoder) -> Floats:
    """Return (samples, dimensions) vectors that are comparable with the tiles of stored frames."""

    def encode_sample(sample: Picture) -> Floats:
        features = recipe.extract_features(sample.pixels, _TILE_SCALE)
        plain_cells = recipe.compute_cells(features, encoder.vocabulary)
        pasted_cells = compute_cells_on_background(sample.pixels, 0, recipe, encoder.vocabulary)
        # The last tile is the whole picture.
        plain_vector = encoder.encode_tiles(plain_cells)[-1]
        pasted_vector = encoder.encode_tiles(pasted_cells)[-1]
        return l2_normalise(plain_vector + pasted_vector)

    return np.array(list(map_in_threads(encode_sample, samples)))


def compute_cells_on_background(
    pixels: Pixels, seed: int, recipe: Recipe, vocabulary: Vocabulary
) -> Cells:
    """Paste `pixels` onto the centre of background `seed`, and aggregate only their descriptors."""
    object_area = _OBJECT_AREA_FRACTION * _BACKGROUND_SIZE[0] * _BACKGROUND_SIZE[1]
    object_size = np.minimum(scale_size_to_area(get_size(pixels), object_area), _BACKGROUND_SIZE)
    width, height = object_size
    x, y = (_BACKGROUND_SIZE - object_size) // 2
    composite = _generate_background(seed).copy()
    composite[y : y + height, x : x + width] = resize_pixels(pixels, (width, height))

    features = recipe.extract_features(composite)
    max_offset = np.maximum(object_size / _BACKGROUND_SIZE / 2, 0.05) + 0.01
    is_on_object = (np.abs(features.positions - 0.5) <= max_offset).all(axis=1)
    object_features = replace(
        features,
        descriptors=features.descriptors[is_on_object],
        positions=features.positions[is_on_object],
    )
    cells = recipe.compute_cells(object_features, vocabulary)
    # The object lies in the centre cell, so that cell's pooled features replace the others.
    centre_indices = np.full(CELL_COUNT, CELL_COUNT // 2)
    return replace(cells, pooled=cells.pooled[centre_indices])


@cache
def _generate_background(seed: int) -> Pixels:
    """Draw overlapping random polygons, and add smooth noise at several scales."""
    rng = np.random.default_rng(seed)
    base_colour = rng.uniform(60, 190, 3)
    width, height = _BACKGROUND_SIZE
    canvas = np.full((height, width, 3), base_colour, np.float32)
    for _ in range(60):
        corners = rng.uniform(0, _BACKGROUND_SIZE) + rng.normal(0, rng.uniform(5, 40), (4, 2))
        colour = base_colour + rng.normal(0, 35) + rng.normal(0, 14, 3)
        cv2.fillPoly(canvas, [corners.astype(np.int32)], colour.tolist())
    for side in (3, 7, 16, 40, 90):
        noise = rng.normal(0, 9, (side, side, 1)) + rng.normal(0, 3, (side, side, 3))
        canvas += cv2.resize(
            noise.astype(np.float32), _BACKGROUND_SIZE, interpolation=cv2.INTER_CUBIC
        )
    return canvas.clip(0, 255).astype(np.uint8)
