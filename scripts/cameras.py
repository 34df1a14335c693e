"""Simulate repeated shots from one viewpoint, and the copies that resemble them most.

These are the hardest image pairs for the copy classifier. `photo_pairs.py` labels them. The shipped
classifier depends on the order of the random draws in this module.
"""

import string

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from resight.media.scaling import get_size, resize_pixels, shrink_to_area
from resight.numerics.arrays import Floats, Pixels

_RESAMPLING_FILTERS = [
    Image.Resampling.LANCZOS,
    Image.Resampling.BILINEAR,
    Image.Resampling.BICUBIC,
    Image.Resampling.BOX,
]


def _generate_smooth_noise(rng: Generator, size: tuple[int, int], grid_side: int) -> Floats:
    """Upsample a square grid of standard normal noise to `size`, which is (width, height)."""
    coarse = rng.normal(0, 1, (grid_side, grid_side)).astype(np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def _remap_pixels(photo: Pixels, x: np.ndarray, y: np.ndarray, interpolation: int) -> Pixels:
    map_x, map_y = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(photo, map_x, map_y, interpolation, None, cv2.BORDER_REFLECT)


def shrink_for_web(photo: Pixels, rng: Generator) -> Pixels:
    return shrink_to_area(photo, rng.uniform(0.1, 0.25) * 1e6)


def _draw_shot_coordinates(
    size: tuple[int, int], rng: Generator, view_fraction: float | None, parallax_scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scene's x and y coordinates, each (height, width), of a new shot's pixels."""
    width, height = size
    if view_fraction is None:
        view_fraction = rng.choice([rng.uniform(0.8, 0.98), rng.uniform(0.2, 0.8)], p=[0.35, 0.65])
    view_offset = rng.uniform(-1, 1, 2) * (1 - view_fraction) / 2 * size
    roll_degrees = rng.normal(0, rng.choice([0.7, 2.5]))
    rotation = np.exp(1j * np.radians(roll_degrees))
    # Positions are complex numbers x + iy, relative to the centre of the image.
    centre = complex(width, height) / 2
    positions = np.mgrid[:width, :height].T @ (1, 1j) - centre
    normalised_positions = positions / abs(centre)
    tilt_deviation = rng.choice([0.02, 0.15], p=[0.85, 0.15])
    tilt = complex(*rng.normal(0, tilt_deviation, 2))
    radial_distortion = 1 + rng.normal(0, 0.015) * abs(normalised_positions) ** 2
    perspective_divisor = 1 + (normalised_positions * tilt).real
    positions *= radial_distortion / perspective_divisor
    parallax_pixels = parallax_scale * np.exp(rng.uniform(np.log(0.05), np.log(0.6)))
    grid_side = int(rng.integers(4, 40))
    noise_x = _generate_smooth_noise(rng, size, grid_side)
    noise_y = _generate_smooth_noise(rng, size, grid_side)
    positions = view_fraction * rotation * positions + parallax_pixels * (noise_x + 1j * noise_y)
    x = positions.real + view_offset[0] + width / 2
    y = positions.imag + view_offset[1] + height / 2
    return x, y


def simulate_second_shot(
    photo: Pixels, rng: Generator, view_fraction: float | None = None, parallax_scale: float = 1
) -> Pixels:
    """Simulate a shot after a small rotation and zoom, with its own lens distortion and noise.

    `view_fraction` is the part of each side of `photo` that it shows, and is random by default.
    """
    size = get_size(photo)
    x, y = _draw_shot_coordinates(size, rng, view_fraction, parallax_scale)
    shot = _remap_pixels(photo, x, y, cv2.INTER_CUBIC)
    gain_deviation = rng.uniform(0, 0.05)
    local_gain = 1 + gain_deviation * _generate_smooth_noise(rng, size, int(rng.integers(3, 30)))
    channel_gains = rng.normal(rng.uniform(0.75, 1.2), 0.02, 3)
    exposed = shot * local_gain[..., None] * channel_gains
    noisy = exposed + rng.normal(0, 1.5, shot.shape)
    return shrink_for_web(noisy.clip(0, 255).astype(np.uint8), rng)


def simulate_revisit(photo: Pixels, rng: Generator) -> Pixels:
    """Simulate a shot from a nearby viewpoint, with strong parallax and different lighting."""
    shot = simulate_second_shot(photo, rng) if rng.random() < 0.5 else photo
    size = width, height = get_size(shot)
    parallax_pixels = rng.uniform(0.005, 0.02) * width
    grid_side = int(rng.integers(4, 10))
    rows, columns = np.mgrid[:height, :width]
    x = columns + parallax_pixels * _generate_smooth_noise(rng, size, grid_side)
    y = rows + parallax_pixels * _generate_smooth_noise(rng, size, grid_side)
    shot = _remap_pixels(shot, x, y, cv2.INTER_LINEAR)
    gain_deviation = rng.uniform(0.03, 0.2)
    local_gain = 1 + gain_deviation * _generate_smooth_noise(rng, size, int(rng.integers(4, 24)))
    gamma = rng.uniform(0.6, 1.5)
    exposed = 255 * (shot / 255) ** gamma * local_gain[..., None]
    return exposed.clip(0, 255).astype(np.uint8)


def make_tiny_image(photo: Pixels, rng: Generator) -> Pixels:
    """Crop or squash `photo` to a square of 32 to 128 pixels, as machine learning data sets do."""
    side = int(rng.choice([32, 32, 48, 64, 64, 96, 128]))
    is_cropped = rng.random() < 0.3
    resampling = rng.choice(_RESAMPLING_FILTERS)
    image = Image.fromarray(np.ascontiguousarray(photo))
    if is_cropped:
        square = ImageOps.fit(image, (side, side), resampling)
    else:
        square = image.resize((side, side), resampling)
    quarter_turns = rng.choice([0, 0, 0, 1, 2])
    return np.rot90(np.asarray(square), quarter_turns)


def straighten_photo(photo: Pixels, rng: Generator) -> Pixels:
    """Rotate `photo` by up to 4 degrees and zoom in, as a photo editor does to level a horizon."""
    centre = tuple(np.divide(get_size(photo), 2))
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(-4, 4), rng.uniform(1.1, 1.4))
    return cv2.warpAffine(photo, matrix, get_size(photo))


def simulate_scan(page: Pixels, rng: Generator) -> Pixels:
    """Rotate and shift `page` slightly, as placing it on a scanner does."""
    size = get_size(page)
    matrix = cv2.getRotationMatrix2D(tuple(np.divide(size, 2)), rng.normal(0, 0.4), 1)
    matrix[:, 2] += rng.normal(0, 4, 2)
    return cv2.warpAffine(page, matrix, size, borderMode=cv2.BORDER_REPLICATE)


def add_watermark(photo: Pixels, rng: Generator) -> Pixels:
    """Draw up to four characters near the centre of `photo`, or at a random position."""
    text = "".join(rng.choice(list(string.digits + string.ascii_letters), rng.integers(1, 5)))
    relative_origin = rng.choice([np.array([0.45, 0.55]), rng.uniform(0.1, 0.8, 2)])
    origin = tuple((relative_origin * get_size(photo)).astype(int))
    font_scale = rng.uniform(0.8, 2.5) * len(photo) / 375
    colour = [int(rng.choice([0, 255]))] * 3
    font = cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(photo.copy(), text, origin, font, font_scale, colour, 3, cv2.LINE_AA)


def generate_sky_pair(rng: Generator) -> tuple[Pixels, Pixels]:
    """Generate two dusk or night skies, which have so little detail that they align by chance."""
    size = 400, 300
    brightness = rng.choice([rng.uniform(0.02, 0.1), rng.uniform(0.4, 1)])
    gradient_colours = rng.uniform(30, 255, (4, 1, 3))

    def generate_texture(max_deviation: float, grid_side_limit: int) -> Floats:
        deviation = rng.uniform(0, max_deviation)
        return deviation * _generate_smooth_noise(rng, size, int(rng.integers(3, grid_side_limit)))

    def render_sky() -> Pixels:
        colours = gradient_colours + rng.normal(0, 15, gradient_colours.shape)
        sky = resize_pixels(colours.astype(np.float32), size)
        sky += generate_texture(8, 15)[..., None]
        horizon_profile = generate_texture(10, 40)[0]
        horizon_rows = rng.uniform(120, 260) + horizon_profile
        is_ground = np.arange(size[1])[:, None] > horizon_rows
        sky[is_ground] *= rng.uniform(0.05, 0.6)
        sky *= brightness
        if brightness < 0.4 or rng.random() < 0.5:
            sun_centre = int(rng.integers(80, 320)), int(rng.integers(60, 200))
            cv2.circle(sky, sun_centre, int(rng.integers(3, 14)), (255, 230, 170), cv2.FILLED)
        noisy = cv2.GaussianBlur(sky, (0, 0), 1) + rng.normal(0, 1, sky.shape)
        return noisy.clip(0, 255).astype(np.uint8)

    return render_sky(), render_sky()
