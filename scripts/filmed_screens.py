"""Simulate a camera that films a screen in a room, to train the video classifier on."""

import cv2
import numpy as np
from layouts import Layout
from numpy.random import Generator

from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Floats, Pixels

_SIZE = 448, 252
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
_MOIRE_PHASE_COUNT = 4


def _choose_screen_corners(rng: Generator, aspect_ratio: float) -> Floats:
    """Return the (4, 2) corners of a screen in perspective, which fills most of `_SIZE`."""
    height = min(_SIZE[1], _SIZE[0] / aspect_ratio) * rng.uniform(0.5, 1)
    extent = np.array([height * aspect_ratio, height])
    centre = np.divide(_SIZE, 2) + rng.uniform(-0.35, 0.35, 2) * (_SIZE - extent)
    skew = rng.uniform(0.01, 0.09) * rng.uniform(-1, 1, (4, 2))
    return (centre + (_UNIT_SQUARE - 0.5 + skew) * extent).astype(np.float32)


def _make_tone_table(rng: Generator) -> Pixels:
    """Return the (256, 1, 3) response of screen and sensor, which clips the highlights."""
    levels = np.linspace(0, 1, 256)[:, None, None] ** rng.uniform(0.6, 1.5)
    gains = rng.uniform(0.8, 1.7) * rng.uniform(0.85, 1.15, 3)
    return (rng.uniform(0, 30) + 255 * gains * levels).clip(0, 255).astype(np.uint8)


def _make_glare(rng: Generator, room: Pixels) -> Pixels:
    """Return the light that the screen reflects: a lamp, and a faint image of the room."""
    y, x = np.indices(_SIZE[::-1])
    lamp_x, lamp_y = rng.uniform(0, _SIZE)
    lamp = np.exp(-((x - lamp_x) ** 2 + (y - lamp_y) ** 2) / rng.uniform(20, 150) ** 2)
    reflection = rng.uniform(0, 0.12) * cv2.GaussianBlur(np.fliplr(room), (0, 0), 4)
    return (rng.uniform(0, 90) * lamp[..., None] + reflection).astype(np.uint8)


def _make_moire_patterns(rng: Generator) -> list[Pixels]:
    """Return curved colour fringes at several phases, as gains in which 128 is neutral."""
    y, x = np.indices(_SIZE[::-1], np.float32)
    frequency_x, frequency_y, curvature = rng.uniform(-1, 1, 3) * (0.9, 0.9, 0.002)
    phases = (frequency_x * x + frequency_y * y + curvature * x * y)[..., None] + (0, 1, 2)
    amplitude = 0.12 * rng.random() ** 2
    return [
        (128 * (1 + amplitude * np.sin((phases + shift).astype(np.float32)))).astype(np.uint8)
        for shift in np.linspace(0, 2 * np.pi, _MOIRE_PHASE_COUNT, endpoint=False)
    ]


def make_filmed_room_layout(rng: Generator, room_photo: Pixels, aspect_ratio: float) -> Layout:
    """Create a layout with perspective, a bezel, glare, moire, defocus and hand shake.

    `aspect_ratio` is the width of the frames divided by their height.
    """
    corners = _choose_screen_corners(rng, aspect_ratio)
    room = cv2.convertScaleAbs(resize_pixels(room_photo, _SIZE), alpha=rng.uniform(0.15, 1))
    glare = _make_glare(rng, room)
    bezel = corners + rng.uniform(0.05, 0.2) * (corners - corners.mean(axis=0))
    cv2.fillConvexPoly(room, bezel.astype(np.int32), [int(rng.integers(0, 25))] * 3)
    tone_table = _make_tone_table(rng)
    moire_patterns = _make_moire_patterns(rng)
    blur_sigma = rng.uniform(0.3, 1.4)
    # The shake in x, y and roll is a slow sway plus a faint tremor. A tripod has none.
    sway_pixels = rng.uniform(1, 7) * (rng.random() < 0.75)
    amplitudes = sway_pixels * np.array([[1], [0.3], [0.08]]) * (1, 1, 0.2)
    frequencies = rng.uniform(0.6, 1.6, (3, 3)) * np.array([[1.2], [5], [25]])
    phases = rng.uniform(0, 7, (3, 3))
    screen_size = tuple(np.ptp(corners, axis=0).astype(int).tolist())

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        displayed = cv2.LUT(resize_pixels(np.ascontiguousarray(pixels), screen_size), tone_table)
        source_corners = (_UNIT_SQUARE * get_size(displayed)).astype(np.float32)
        homography = cv2.getPerspectiveTransform(source_corners, corners)
        scene = cv2.warpPerspective(
            displayed, homography, _SIZE, room.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
        x, y, roll = (amplitudes * np.sin(frequencies * time + phases)).sum(axis=0)
        shake = cv2.getRotationMatrix2D((_SIZE[0] / 2, _SIZE[1] / 2), roll, 1)
        shake[:, 2] += x, y
        shaken = cv2.warpAffine(cv2.add(scene, glare), shake, _SIZE, None, 1, cv2.BORDER_REPLICATE)
        moire = moire_patterns[int(time * sway_pixels * 3) % _MOIRE_PHASE_COUNT]
        return cv2.multiply(cv2.GaussianBlur(shaken, (5, 5), blur_sigma), moire, scale=1 / 128)

    return apply_layout
