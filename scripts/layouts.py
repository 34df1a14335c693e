"""Generate the layouts and degradations of reposted media, to train the copy classifier on.

A layout transforms a frame at a given time of the repost, so it can be animated. Each layout
factory takes a random number generator and an unrelated video to show beside the frame. The shipped
classifier depends on the order of the random draws in this module.
"""

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Pixels
from resight.training.augmentations import EDITS, Edit, make_edit, make_random_edit, paste_pixels

FrameFunction = Callable[[float], Pixels]  # returns a video's frame at a time in seconds
Layout = Callable[[Pixels, float], Pixels]

_FONTS = [cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX]
_GRID_SHAPES = [(2, 1), (2, 1), (1, 2), (2, 2), (3, 1)]  # (columns, rows)


def _crop_to_fill(pixels: Pixels, size: tuple[int, int], crop_position: float = 0.5) -> Pixels:
    """Crop to the aspect ratio of `size` and resize. `crop_position` ranges from 0 to 1."""
    scale = min(np.divide(get_size(pixels), size))
    width, height = (max(1, int(side * scale)) for side in size)
    x = int(crop_position * (pixels.shape[1] - width))
    y = int(crop_position * (pixels.shape[0] - height))
    return resize_pixels(pixels[y : y + height, x : x + width], size)


def _make_text_overlay(rng: Generator, baselines: list[float]) -> Edit:
    """Create an edit that draws centred text at `baselines`, in fractions of the image's height."""
    alphabet = list(string.ascii_letters + " " * 9)
    lines = ["".join(rng.choice(alphabet, rng.integers(8, 24))) for _ in baselines]
    font = int(rng.choice(_FONTS))
    has_box = rng.random() < 0.35
    max_width_fraction = rng.uniform(0.5, 0.95)
    reference_height = rng.uniform(250, 600)  # the image height at which the font scale is 1
    text_colour = (0, 0, 0) if has_box else (255, 255, 255)

    def draw_text(pixels: Pixels) -> Pixels:
        canvas = pixels.copy()
        width, height = get_size(pixels)
        for line, baseline in zip(lines, baselines, strict=True):
            (unscaled_width, _), _ = cv2.getTextSize(line, font, 1, 1)
            scale = min(height / reference_height, max_width_fraction * width / unscaled_width)
            (text_width, text_height), _ = cv2.getTextSize(line, font, scale, 1)
            x = (width - text_width) // 2
            y = int(baseline * height)
            if has_box:
                top_left = x - 5, y - text_height - 5
                bottom_right = x + text_width + 5, y + 7
                cv2.rectangle(canvas, top_left, bottom_right, (245, 245, 245), cv2.FILLED)
            for outline_x, outline_y in ((-1, -1), (1, 1), (1, -1), (-1, 1)):
                cv2.putText(canvas, line, (x + outline_x, y + outline_y), font, scale, (0, 0, 0), 2)
            cv2.putText(canvas, line, (x, y), font, scale, text_colour, 2, cv2.LINE_AA)
        return canvas

    return draw_text


def _make_portrait_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    size = 240, int(rng.choice([240, 300, 426, 426]))
    crop_position = rng.uniform(0.2, 0.8)
    line_count = rng.integers(3)
    draw_text = _make_text_overlay(rng, list(rng.uniform(0.1, 0.9, line_count)))
    return lambda pixels, _: draw_text(_crop_to_fill(pixels, size, crop_position))


def _make_meme_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    baselines = [rng.uniform(0.1, 0.2), rng.uniform(0.85, 0.96), rng.random()]
    line_count = rng.integers(1, 4)
    draw_text = _make_text_overlay(rng, baselines[:line_count])
    return lambda pixels, _: draw_text(pixels)


def _make_grid_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    column_count, row_count = _GRID_SHAPES[rng.integers(len(_GRID_SHAPES))]
    tile_size = 480 // column_count // 2 * 2, int(rng.uniform(270, 420)) // row_count
    tile_count = column_count * row_count
    source_tile_index = rng.integers(tile_count)

    def render_tile(index: int, pixels: Pixels, time: float) -> Pixels:
        if index == source_tile_index:
            return _crop_to_fill(pixels, tile_size)
        filler = unrelated_video(time + index)
        is_mirrored = index % 2 == 1
        return _crop_to_fill(filler[:, ::-1] if is_mirrored else filler, tile_size)

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        tiles = [render_tile(index, pixels, time) for index in range(tile_count)]
        row_starts = range(0, tile_count, column_count)
        return np.vstack([np.hstack(tiles[start : start + column_count]) for start in row_starts])

    return apply_layout


def _make_picture_in_picture_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    inset_fraction = rng.uniform(0.27, 0.5)
    is_source_inset = rng.random() < 0.5
    inset_position = rng.choice([0.02, 0.98 - inset_fraction], 2)

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        size = np.array(get_size(pixels)) * 560 // max(get_size(pixels))
        filler = unrelated_video(time)
        foreground, background = (pixels, filler) if is_source_inset else (filler, pixels)
        inset = _crop_to_fill(foreground, tuple((inset_fraction * size).astype(int)))
        x, y = (inset_position * size).astype(int)
        return paste_pixels(_crop_to_fill(background, tuple(size)), inset, x, y)

    return apply_layout


def _make_social_post_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    page = np.full((600, 300, 3), rng.choice([255, 240, 20, 0]), np.uint8)
    for toolbar_top in (0, 560):
        page[toolbar_top : toolbar_top + 40] = rng.integers(0, 255, 3)
    draw_text = _make_text_overlay(rng, list(rng.uniform(0, 1, 9)))
    page = draw_text(page)
    top = int(rng.integers(70, 250))

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        size = np.array(get_size(pixels)) * 280 // max(get_size(pixels))
        return paste_pixels(page, resize_pixels(pixels, tuple(size)), (300 - size[0]) // 2, top)

    return apply_layout


def _make_zoom_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    zoom_out_start = rng.uniform(1.25, 1.4)
    zoom_per_second = rng.uniform(-0.06, 0.1)
    relative_centre = rng.uniform(0.2, 0.8, 2)
    initial_zoom = zoom_out_start if zoom_per_second < 0 else 1

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        zoom = max(1, initial_zoom + zoom_per_second * time)
        matrix = cv2.getRotationMatrix2D(tuple(relative_centre * get_size(pixels)), 0, zoom)
        return cv2.warpAffine(pixels, matrix, get_size(pixels))

    return apply_layout


def make_filmed_screen_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    """Simulate a screen that is filmed by a shaking hand-held camera with its own exposure."""
    screen_edit = make_edit(["colour", "screen"], rng)
    # The shake is sinusoidal in x, y and roll.
    amplitude = rng.uniform(0, 0.015)
    angular_frequencies = rng.uniform(1, 4, 3)
    phases = rng.uniform(0, 7, 3)
    gain = rng.uniform(0.7, 1.7)

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        size = width, height = get_size(pixels)
        shake = amplitude * np.sin(angular_frequencies * time + phases)
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 60 * shake[2], 0.9)
        matrix[:, 2] += shake[:2] * size
        exposed = cv2.convertScaleAbs(pixels, alpha=gain)
        return cv2.warpAffine(screen_edit(exposed), matrix, size)

    return apply_layout


def _make_degraded_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    scale = rng.uniform(0.35, 0.7)
    grain_deviation = rng.uniform(0, 14)
    blur_sigma = rng.uniform(0.3, 1.2)
    colour_edit = make_edit(["colour"], rng)
    vignette_strength = rng.uniform(0, 0.6)

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        width, height = (max(48, int(side * scale)) for side in get_size(pixels))
        recoloured = colour_edit(resize_pixels(pixels, (width, height)))
        blurred = cv2.GaussianBlur(recoloured, (0, 0), blur_sigma)
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        vignette = 1 - vignette_strength * (x**2 + y**2) / 2
        grain = rng.normal(0, grain_deviation, (height, width, 1))
        return (blurred * vignette[..., None] + grain).clip(0, 255).astype(np.uint8)

    return apply_layout


def _make_edit_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    edit_names = ["stretch"] if rng.random() < 0.1 else []
    edit_names.append(rng.choice(EDITS))
    use_random_edit = rng.random() < 0.3
    edit = (
        make_random_edit(rng) if use_random_edit else make_edit(edit_names, rng, unrelated_video(0))
    )
    return lambda pixels, _: edit(pixels)


def _make_identity_layout(rng: Generator, unrelated_video: FrameFunction) -> Layout:
    return lambda pixels, _: pixels


# (name in the printed results, factory, sampling weight)
_LAYOUTS = [
    ("edited", _make_edit_layout, 8),
    ("plain", _make_identity_layout, 2),
    ("upright", _make_portrait_layout, 2),
    ("memed", _make_meme_layout, 1.5),
    ("tiled", _make_grid_layout, 2),
    ("overlaid", _make_picture_in_picture_layout, 2),
    ("posted", _make_social_post_layout, 1),
    ("zooming", _make_zoom_layout, 2),
    ("filmed", make_filmed_screen_layout, 1.5),
    ("worn", _make_degraded_layout, 2),
]


def make_random_layout(rng: Generator, unrelated_video: FrameFunction) -> tuple[str, Layout]:
    """Sample a layout by weight, and return its name and the layout."""
    weights = np.array([weight for _, _, weight in _LAYOUTS])
    name, make_layout, _ = _LAYOUTS[rng.choice(len(weights), p=weights / weights.sum())]
    return name, make_layout(rng, unrelated_video)
