"""Generate pairs whose two images frame one scene differently, for `fit_photo_classifier.py`.

A closer shot resembles a crop, and a hand-held second shot resembles a second crop. Each source
gives both members of such a contrast, so that only the real differences predict the label. Unlike
the negatives of `photo_pairs`, these may be registered with SIFT, as they are in a search.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from cameras import make_tiny_image, simulate_revisit, simulate_second_shot, straighten_photo
from numpy.random import Generator
from photo_pairs import (
    LabelledPair,
    Source,
    TrainingPair,
    apply_global_edits,
    are_distinct_frames,
    encode_and_register,
    get_source_name,
    load_frames,
    load_image,
)
from retouched_photos import retouch_photo

from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Pixels
from resight.training.augmentations import paste_pixels

REFRAMING_ROLE = "reframing"

_FIRST_SEED = 100_000  # beyond the seeds of `photo_pairs`
_SOURCE_COUNTS = {
    "photos/*": 380,
    "paris/*": 40,
    "brackets/*-0.jpg": 34,
    "cctv/*/*": 110,
    "actions/*/*/*": 90,
    "clips/*": 40,
    "sound/*": 40,
}
# Fractions of the wide shot's side, and of the photo's side, that a close-up shows.
_MIN_VIEW_FRACTION = 0.25
_CLOSE_UP_FRACTION = 0.78
_OPAQUE_FRACTION = 5 / 6  # of the photo's side in a wide shot


def list_reframing_sources(fit_directory: Path) -> list[Source]:
    rng = np.random.default_rng(_FIRST_SEED)
    paths = [
        path
        for pattern, source_count in _SOURCE_COUNTS.items()
        for path in rng.permutation(sorted(fit_directory.glob(pattern)))[:source_count]
    ]
    return [Source(seed, path, REFRAMING_ROLE) for seed, path in enumerate(paths, _FIRST_SEED)]


def generate_reframed_pairs(fit_directory: Path, source: Source) -> list[TrainingPair]:
    """Generate pairs from `source`, and register each."""
    path = source.path
    rng = np.random.default_rng(source.seed)
    filler = load_image(rng.choice(sorted(set(fit_directory.glob("photos/*")) - {path})))
    match path.relative_to(fit_directory).parts[0]:
        case "photos":
            pairs = _iter_close_up_pairs(load_image(path), filler, rng)
        case "paris":
            pairs = _iter_landmark_pairs(path, rng)
        case "brackets":
            shots = load_image(path), load_image(path.with_name(path.name.replace("-0", "-1")))
            pairs = _iter_reframed_pairs("other exposure", *shots, filler, rng)
        case _:
            pairs = _iter_video_pairs(load_frames(path, 2), filler, rng)
    source_name = get_source_name(fit_directory, path)
    training_pairs = [
        encode_and_register(pair, source_name, rng, allows_sift=True) for pair in pairs
    ]
    load_frames.cache_clear()
    return training_pairs


def _crop_window(pixels: Pixels, fraction: float, position: np.ndarray) -> Pixels:
    """Crop each side to `fraction`. `position` is (x, y), from 0 at the top left to 1."""
    size = np.array(get_size(pixels))
    width, height = np.rint(fraction * size).astype(int)
    x, y = np.rint(position * (size - (width, height))).astype(int)
    return np.ascontiguousarray(pixels[y : y + height, x : x + width])


def _render_wide_shot(photo: Pixels, outer_photo: Pixels, scale: float, rng: Generator) -> Pixels:
    """Shrink `photo` by `scale`, and blend its margin into `outer_photo` without a seam."""
    size = np.array(get_size(photo))
    shrunk = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    x, y = np.rint(rng.random(2) * (size - get_size(shrunk))).astype(int)
    background = resize_pixels(outer_photo, get_size(photo))
    row_ramp, column_ramp = (
        np.interp(np.abs(np.linspace(-1, 1, length)), (_OPAQUE_FRACTION, 1), (1, 0))
        for length in shrunk.shape[:2]
    )
    opacity = paste_pixels(np.zeros(photo.shape[:2]), np.outer(row_ramp, column_ramp), x, y)
    weights = opacity.astype(np.float32)
    return cv2.blendLinear(paste_pixels(background, shrunk, x, y), background, weights, 1 - weights)


def _edit_crop(crop: Pixels, donor: Pixels, rng: Generator) -> Pixels:
    selector = rng.random()
    if selector < 0.12:
        crop = retouch_photo(crop, donor, rng)
    elif selector < 0.18:
        crop = straighten_photo(crop, rng)
    return apply_global_edits(crop, rng, [0, 0, 1])


def _iter_close_up_pairs(photo: Pixels, filler: Pixels, rng: Generator) -> Iterator[LabelledPair]:
    """Yield a crop and two closer shots, each with a wide shot that has less of their detail."""
    view_fraction = np.exp(rng.uniform(np.log(_MIN_VIEW_FRACTION), np.log(_CLOSE_UP_FRACTION)))
    scale = view_fraction / _CLOSE_UP_FRACTION
    wide_shot = _render_wide_shot(photo, filler, scale, rng)
    crop = _crop_window(photo, _CLOSE_UP_FRACTION, np.full(2, 0.5))
    selector = rng.random()
    if selector < 0.45:
        # Both files are larger than their thumbnails, and have the same pixel density.
        edited = _edit_crop(crop, filler, rng)
        yield LabelledPair("copy, crop of a large file", edited, wide_shot, file_scale=1 / scale)
    elif selector < 0.6:
        edited = _edit_crop(crop, filler, rng)
        yield LabelledPair("copy, crop of a larger version", edited, wide_shot)
    else:
        small_crop = _crop_window(photo, view_fraction, rng.uniform(0.1, 0.9, 2))
        factor = rng.choice([1, rng.uniform(1, 1 / view_fraction), 1 / view_fraction])
        enlarged = cv2.resize(small_crop, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
        yield LabelledPair("copy, crop of a small file", _edit_crop(enlarged, filler, rng), photo)

    scene = _crop_window(photo, _OPAQUE_FRACTION, np.full(2, 0.5))
    if rng.random() < 0.25:
        scene = retouch_photo(scene, filler, rng)
    shot = simulate_second_shot(scene, rng, _CLOSE_UP_FRACTION / _OPAQUE_FRACTION, 1 / scale)
    # Files from one camera have the same size.
    file_scale = len(shot) / len(photo) * rng.choice([1, 1, np.exp(rng.uniform(-0.4, 0.7))])
    yield LabelledPair("closer shot", shot, wide_shot, file_scale=file_scale)

    revisit = simulate_revisit(_change_viewpoint(photo, rng), rng)
    if rng.random() < 0.25:
        revisit = make_tiny_image(revisit, rng)
    yield LabelledPair("another day", revisit, wide_shot if rng.random() < 0.5 else photo)


def _change_viewpoint(photo: Pixels, rng: Generator) -> Pixels:
    """Map a random quadrilateral near the border of `photo` onto its whole frame."""
    size = get_size(photo)
    unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    insets = rng.uniform(0, rng.uniform(0.03, 0.3), (4, 2))
    view_corners = unit_square + (1 - 2 * unit_square) * insets
    corners = ((points * size).astype(np.float32) for points in (view_corners, unit_square))
    return cv2.warpPerspective(photo, cv2.getPerspectiveTransform(*corners), size)


def _iter_landmark_pairs(path: Path, rng: Generator) -> Iterator[LabelledPair]:
    """Pair a photo with each earlier photo of its landmark, whole and reduced."""
    image = load_image(path)
    for sibling_path in sorted(path.parent.glob(f"{path.name.rpartition('_')[0]}*")):
        if sibling_path < path:
            sibling = load_image(sibling_path)
            yield LabelledPair("paris", sibling, image)
            crop = _crop_window(image, rng.uniform(0.5, 0.8), rng.random(2))
            reduced = make_tiny_image(image, rng) if rng.random() < 0.5 else crop
            yield LabelledPair("paris, reduced", reduced, sibling)


def _iter_video_pairs(
    frames: list[Pixels], filler: Pixels, rng: Generator
) -> Iterator[LabelledPair]:
    first, second = (frames[index] for index in rng.permutation(len(frames))[[0, -1]])
    if are_distinct_frames(first, second):
        yield LabelledPair("later", first, second)
        yield from _iter_reframed_pairs("later", first, second, filler, rng)


def _iter_reframed_pairs(
    kind: str, first: Pixels, second: Pixels, filler: Pixels, rng: Generator
) -> Iterator[LabelledPair]:
    """Reframe two real shots from one viewpoint, and reframe one of them alike as a copy."""
    fraction, position = rng.uniform(0.4, 0.85), rng.random(2)
    first_crop, second_crop = (
        resize_pixels(_crop_window(shot, fraction, position), get_size(shot))
        for shot in (first, second)
    )
    if are_distinct_frames(first_crop, second_crop):
        yield LabelledPair(f"{kind}, closer", second_crop, first)
    fraction = rng.uniform(0.75, 0.95)
    first_view, other_view = (_crop_window(first, fraction, rng.random(2)) for _ in range(2))
    centre = tuple(np.divide(get_size(second), 2))
    roll = cv2.getRotationMatrix2D(centre, rng.normal(0, 1.2), 1)
    rolled = cv2.warpAffine(second, roll, get_size(second), borderMode=cv2.BORDER_REFLECT)
    second_view = _crop_window(rolled, fraction, rng.random(2))
    yield LabelledPair(f"{kind}, reframed", second_view, first_view)
    if rng.random() < 0.65:
        yield LabelledPair("copy, crop of a frame", _edit_crop(first_crop, filler, rng), first)
    else:
        yield LabelledPair("copy, two crops", other_view, first_view)
