"""Draw the attention that the temporal encoder pays to each frame of a video."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from resight.errors import UsageError
from resight.features.base import Recipe
from resight.features.semantic_frames import embed_clip
from resight.media.isolated_source import IsolatedSource
from resight.media.letterbox import Picture, remove_letterbox
from resight.media.source import Frame
from resight.numerics.arrays import Floats
from resight.records import Span
from resight.runtime.threads import map_in_threads
from resight.temporal.encoder import TemporalEncoder
from resight.text import format_time

_MAX_DURATION_SECONDS = 240
_COLUMN_COUNT = 10
# From top to bottom, each cell of the chart holds a bar, a thumbnail and a label.
_CELL_WIDTH_PIXELS = 112
_BAR_HEIGHT_PIXELS = 44
_BAR_INSET_PIXELS = 36
_THUMBNAIL_HEIGHT_PIXELS = 63
_LABEL_HEIGHT_PIXELS = 20
_CELL_HEIGHT_PIXELS = _BAR_HEIGHT_PIXELS + _THUMBNAIL_HEIGHT_PIXELS + _LABEL_HEIGHT_PIXELS


class _Sample(NamedTuple):
    picture: Picture
    thumbnail: Image.Image
    vector: Floats


def draw_attention(
    path: Path, start: float, recipe: Recipe, encoder: TemporalEncoder, is_semantic: bool
) -> Image.Image:
    """Draw one frame per second of the video at `path`, from `start` seconds, with its attention.

    A bar above each frame shows its weight. A horizontal line marks the uniform weight, 1.
    An encoder of semantic vectors sees only the frames that a library would embed.
    """
    if encoder.kind != "transformer":
        raise UsageError(
            f"Attention requires a transformer encoder, but this library's is {encoder.kind!r}. "
            "To train one, run: resight train"
        )
    samples = _read_samples(path, start, recipe)
    vectors: Floats = np.array([sample.vector for sample in samples])
    if is_semantic:
        indices, vectors = embed_clip([sample.picture for sample in samples], vectors, False)
        samples = [samples[index] for index in indices]
    return _draw_chart(samples, encoder.compute_attention(vectors))


def _read_samples(path: Path, start: float, recipe: Recipe) -> list[_Sample]:
    def create_sample(frame: Frame) -> _Sample:
        thumbnail_size = _CELL_WIDTH_PIXELS - 2, _THUMBNAIL_HEIGHT_PIXELS
        thumbnail = ImageOps.pad(Image.fromarray(frame.pixels), thumbnail_size)
        picture = remove_letterbox(frame)
        return _Sample(picture, thumbnail, recipe.embed_image(picture.pixels))

    with IsolatedSource(path) as source:
        span = Span(start, start + _MAX_DURATION_SECONDS)
        frames = source.iter_frames(span, area=recipe.working_area)
        samples = list(map_in_threads(create_sample, frames))
        if not samples:
            raise source.make_no_frames_error(start)
    return samples


def _draw_chart(samples: list[_Sample], weights: Floats) -> Image.Image:
    pixels_per_weight = (_BAR_HEIGHT_PIXELS - 2) / float(weights.max())
    width = _CELL_WIDTH_PIXELS * min(len(samples), _COLUMN_COUNT)
    height = _CELL_HEIGHT_PIXELS * math.ceil(len(samples) / _COLUMN_COUNT)
    chart = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(chart)
    for index, (sample, weight) in enumerate(zip(samples, weights, strict=True)):
        row, column = divmod(index, _COLUMN_COUNT)
        left = column * _CELL_WIDTH_PIXELS
        right = left + _CELL_WIDTH_PIXELS
        baseline = row * _CELL_HEIGHT_PIXELS + _BAR_HEIGHT_PIXELS
        chart.paste(sample.thumbnail, (left + 1, baseline))
        bar_top = baseline - pixels_per_weight * weight
        bar = left + _BAR_INSET_PIXELS, bar_top, right - _BAR_INSET_PIXELS, baseline
        draw.rectangle(bar, "#2563eb")
        uniform_y = baseline - pixels_per_weight
        draw.line((left, uniform_y, right, uniform_y), "#999")
        label_position = left + 2, baseline + _THUMBNAIL_HEIGHT_PIXELS + 2
        draw.text(label_position, f"{format_time(sample.picture.time)}   {weight:.2f}", "black")
    return chart
