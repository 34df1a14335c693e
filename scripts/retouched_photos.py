"""Simulate the retouching of a photo, to train the photo classifier and the alteration network.

An *operation* takes a photo, an unrelated donor of the same size and a (height, width) mask with
values from 0 to 1, and returns the photo with the masked part changed. Only OpenCV draws here, so
that `benchmarks/retouching.py` stays an independent test.
"""

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from resight.media.scaling import get_size, resize_pixels, to_grayscale
from resight.numerics.arrays import Floats, Pixels
from resight.training.augmentations import make_edit

type Operation = Callable[[Pixels, Pixels, Floats, Generator], Pixels]

_MIN_VISIBLE_DIFFERENCE = 10  # in 8-bit levels, in any channel
_MIN_AREA_FRACTION = 0.01
_MAX_AREA_FRACTION = 0.6
_SOLVER_REDUCTION = 3  # inpainting runs at a resolution this many times lower, for speed


def _draw_irregular_mask(size: tuple[int, int], area_fraction: float, rng: Generator) -> Floats:
    """Draw a blob of about `area_fraction` of `size`, with a hard or a feathered edge."""
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    orders = np.arange(2, 9)[:, None]
    amplitudes = rng.normal(0, rng.uniform(0, 0.45), orders.shape) / orders
    radii = np.exp((amplitudes * np.cos(orders * angles + rng.uniform(0, 7, orders.shape))).sum(0))
    elongation = np.exp(rng.normal(0, 0.3))
    outline = np.column_stack([np.cos(angles) * elongation, np.sin(angles) / elongation])
    outline *= radii[:, None] * (area_fraction * size[0] * size[1] / np.pi) ** 0.5
    centre = (0.5 + rng.normal(0, 0.2, 2)).clip(0.05, 0.95) * size
    mask = np.zeros(size[::-1], np.float32)
    cv2.fillPoly(mask, [(outline + centre).astype(np.int32)], 1)
    feather_pixels = int(rng.choice([2, 3, 5, 9, 15, 25]))
    return cv2.blur(mask, (feather_pixels, feather_pixels))


def _blend(photo: Pixels, overlay: Pixels, mask: Floats) -> Pixels:
    return cv2.blendLinear(np.ascontiguousarray(overlay), photo, mask, 1 - mask)


def _paste_donor(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    return _blend(photo, donor, mask)


def _paste_with_matched_colours(
    photo: Pixels, donor: Pixels, mask: Floats, rng: Generator
) -> Pixels:
    """Paste `donor` with the mean and deviation of what it covers, as a face swap does."""
    selection = (mask > 0.5).view(np.uint8)
    photo_mean, photo_deviation = cv2.meanStdDev(photo, mask=selection)
    donor_mean, donor_deviation = cv2.meanStdDev(donor, mask=selection)
    gains = ((photo_deviation + 5) / (donor_deviation + 5)).T
    table = (np.arange(256)[:, None] - donor_mean.T) * gains + photo_mean.T
    return _blend(photo, cv2.LUT(donor, table.clip(0, 255).astype(np.uint8)[None]), mask)


def _paste_seamlessly(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    """Paste `donor` by Poisson blending, which is solved at a lower resolution."""
    size = get_size(photo)
    small_size = size[0] // _SOLVER_REDUCTION, size[1] // _SOLVER_REDUCTION
    small_photo, small_donor = (resize_pixels(image, small_size) for image in (photo, donor))
    selection = cv2.compare(cv2.resize(mask, small_size), 0.02, cv2.CMP_GT)
    selection = np.pad(selection[2:-2, 2:-2], 2)
    x, y, width, height = cv2.boundingRect(selection)
    if min(width, height) < 5:
        return photo
    centre = x + width // 2, y + height // 2
    blended = cv2.seamlessClone(small_donor, small_photo, selection, centre, cv2.NORMAL_CLONE)
    correction = cv2.resize(cv2.subtract(blended, small_donor, dtype=cv2.CV_16S), size)
    return _blend(photo, cv2.add(donor, correction, dtype=cv2.CV_8U), mask)


def _inpaint_region(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    size = get_size(photo)
    small_size = size[0] // _SOLVER_REDUCTION, size[1] // _SOLVER_REDUCTION
    selection = cv2.compare(cv2.resize(mask, small_size), 0.02, cv2.CMP_GT)
    filled = cv2.inpaint(resize_pixels(photo, small_size), selection, 2, cv2.INPAINT_TELEA)
    return _blend(photo, cv2.resize(filled, size, interpolation=cv2.INTER_CUBIC), mask)


def _clone_region(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    """Fill the region from a moved, scaled and rotated copy of `photo` itself."""
    size = get_size(photo)
    centre = rng.uniform(0, 1, 2) * size
    matrix = cv2.getRotationMatrix2D(tuple(centre), rng.normal(0, 6), np.exp(rng.normal(0, 0.2)))
    matrix[:, 2] += rng.normal(0, 0.15, 2) * size
    return _blend(photo, cv2.warpAffine(photo, matrix, size, borderMode=cv2.BORDER_REFLECT), mask)


def _warp_region(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    """Push, twist or inflate the region, with a displacement that fades out at its edge."""
    rows, columns = np.indices(mask.shape, np.float32)
    moments = cv2.moments(mask)
    radius = (moments["m00"] / np.pi) ** 0.5 + 1
    window = 1 + int(0.6 * radius)
    weights = (2 * cv2.blur(mask, (window, window)) - 1).clip(0)
    x = columns - moments["m10"] / (moments["m00"] + 1)
    y = rows - moments["m01"] / (moments["m00"] + 1)
    scale, twist, push_x, push_y = rng.normal(0, (0.2, 0.1, 0.12 * radius, 0.12 * radius)).tolist()
    map_x = columns + weights * (scale * x - twist * y + push_x)
    map_y = rows + weights * (scale * y + twist * x + push_y)
    return cv2.remap(photo, map_x, map_y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


def _recolour_region(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    return _blend(photo, cv2.transform(photo, np.eye(3) + rng.normal(0, 0.3, (3, 3))), mask)


def _blur_region(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    window = int(rng.integers(9, 30))
    return _blend(photo, cv2.blur(photo, (window, window)), mask)


def _add_caption(photo: Pixels, donor: Pixels, mask: Floats, rng: Generator) -> Pixels:
    return make_edit([rng.choice(["caption", "patch"])], rng, donor)(photo)


# Operation -> sampling weight.
_OPERATIONS: dict[Operation, float] = {
    _paste_donor: 3,
    _paste_with_matched_colours: 3,
    _paste_seamlessly: 2,
    _inpaint_region: 2,
    _clone_region: 2,
    _warp_region: 2.5,
    _recolour_region: 0.7,
    _blur_region: 0.5,
    _add_caption: 1,
}


def retouch_photo(photo: Pixels, donor: Pixels, rng: Generator) -> Pixels:
    """Apply one to four operations to `photo`, which together cover 1% to 60% of it."""
    size = get_size(photo)
    photo, donor = np.ascontiguousarray(photo), resize_pixels(donor, size)
    total_fraction = np.exp(rng.uniform(np.log(_MIN_AREA_FRACTION), np.log(_MAX_AREA_FRACTION)))
    if rng.random() < 0.2:
        total_fraction = rng.uniform(0.25, _MAX_AREA_FRACTION)
    operations = list(_OPERATIONS)
    weights = np.array(list(_OPERATIONS.values()))
    for share in rng.dirichlet(np.full(rng.choice([1, 1, 1, 1, 2, 2, 3, 4]), 2)):
        mask = _draw_irregular_mask(size, share * total_fraction, rng)
        if total_fraction > 0.4 and share == 1 and rng.random() < 0.3:
            mask = 1 - mask  # a replaced background
        operation = operations[rng.choice(len(operations), p=weights / weights.sum())]
        photo = operation(photo, donor, mask, rng)
    return photo


def rewrite_sign(photo: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """Return `photo` twice with the same blank or plain sign, on which some words differ."""
    width, height = get_size(photo)
    line_count = int(rng.integers(1, 5))
    line_height = int(height * rng.uniform(0.04, 0.13))
    character_count = int(rng.integers(4, 14))
    sign_size = min(width, int(0.6 * line_height * character_count)), line_height * line_count + 6
    x, y = rng.integers(0, np.subtract((width, height), sign_size) + 1).tolist()
    background = photo.copy()
    is_dark_ink = rng.random() < 0.7
    if rng.random() < 0.75:
        level = rng.uniform(170, 250) if is_dark_ink else rng.uniform(10, 90)
        sign = background[y : y + sign_size[1], x : x + sign_size[0]]
        sign[:] = (rng.normal(level, 12, 3) + 0.08 * (sign - sign.mean())).clip(0, 255)
    ink = [20 if is_dark_ink else 245] * 3

    def write_words() -> Pixels:
        image = background.copy()
        for line_index in range(line_count):
            text = "".join(rng.choice(list(string.ascii_letters + "0123  "), character_count))
            origin = x + 3, y + line_height * (line_index + 1) - 2
            scale = line_height / 32
            cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, 2, cv2.LINE_AA)
        return image

    return write_words(), write_words()


def draw_illustration(photo: Pixels, rng: Generator) -> Pixels:
    """Turn `photo` into a poster or a cartoon, whose saturated edges compress badly."""
    saturation = rng.uniform(1, 3.5)
    grey = cv2.cvtColor(to_grayscale(photo), cv2.COLOR_GRAY2RGB)
    image = cv2.addWeighted(photo, saturation, grey, 1 - saturation, 0)
    if rng.random() < 0.3:
        step = int(rng.choice([1, 32, 64]))
        return cv2.medianBlur(image, 5) // step * step
    image = cv2.blur(image, (int(rng.integers(1, 90)),) * 2)
    radius = np.exp(rng.uniform(np.log(8), np.log(60)))
    for _ in range(int(rng.uniform(0.2, 1) * 6000 / radius)):
        centre = rng.uniform(0, get_size(photo))
        vertices = (centre + rng.uniform(-radius, radius, (rng.integers(3, 7), 2))).astype(np.int32)
        colour = rng.integers(0, 256, 3).tolist()
        if rng.random() < 0.7:
            cv2.fillConvexPoly(image, cv2.convexHull(vertices), colour, cv2.LINE_AA)
        else:
            cv2.polylines(image, [vertices], False, colour, int(rng.integers(1, 4)), cv2.LINE_AA)
    return image


def find_changed_pixels(retouched: Pixels, original: Pixels) -> Pixels:
    """Return a (height, width) mask that is 255 where the two images differ visibly."""
    red, green, blue = cv2.split(cv2.blur(cv2.absdiff(retouched, original), (3, 3)))
    mask = cv2.compare(cv2.max(cv2.max(red, green), blue), _MIN_VISIBLE_DIFFERENCE, cv2.CMP_GE)
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
