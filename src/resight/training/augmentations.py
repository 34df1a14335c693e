"""Generate seeded image edits for fitting, training and benchmarks.

An edit is a function from one RGB image to another. Its parameters are drawn once, when it is
created, so it transforms every frame of a clip in the same way. The shipped fitted files depend on
the order of the random draws in this module.
"""

import string
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from resight.media.scaling import get_size, resize_pixels, to_grayscale
from resight.numerics.arrays import Pixels

Edit = Callable[[Pixels], Pixels]

_FONT = cv2.FONT_HERSHEY_SIMPLEX
# The probability that a random edit includes each step, in the order of application.
_RANDOM_EDIT_PROBABILITIES = {
    "crop": 0.6,
    "mirror": 0.5,
    "turn": 0.1,
    "tilt": 0.1,
    "colour": 0.4,
    "caption": 0.3,
    "screen": 0.1,
    "reencode": 0.5,
}


def _make_reencode(rng: Generator) -> Edit:
    scale = rng.uniform(0.45, 0.9)
    quality = int(rng.integers(15, 60))

    def apply_edit(pixels: Pixels) -> Pixels:
        downscaled = resize_pixels(pixels, _scale_size(pixels, scale, scale))
        _, jpeg = cv2.imencode(".jpg", downscaled, [cv2.IMWRITE_JPEG_QUALITY, quality])
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))

    return apply_edit


def _make_crop(rng: Generator) -> Edit:
    width_fraction = rng.uniform(0.5, 0.9)
    height_fraction = min(1.0, width_fraction * rng.uniform(0.9, 1.35))
    left = rng.uniform(0, 1 - width_fraction)
    top = rng.uniform(0, 1 - height_fraction)

    def apply_edit(pixels: Pixels) -> Pixels:
        x, y = _scale_size(pixels, left, top)
        width, height = _scale_size(pixels, width_fraction, height_fraction)
        return pixels[y : y + height, x : x + width]

    return apply_edit


def _make_stretch(rng: Generator) -> Edit:
    scale_x = float(np.exp(rng.uniform(0.1, 0.6) * rng.choice([-1, 1])))
    return lambda pixels: resize_pixels(pixels, _scale_size(pixels, scale_x, 1))


def _make_mirror(rng: Generator) -> Edit:
    return lambda pixels: pixels[:, ::-1]


def _make_quarter_turn(rng: Generator) -> Edit:
    quarter_turns = int(rng.integers(1, 4))
    return lambda pixels: np.rot90(pixels, quarter_turns)


def _make_tilt(rng: Generator) -> Edit:
    degrees = rng.uniform(3, 12) * rng.choice([-1, 1])

    def apply_edit(pixels: Pixels) -> Pixels:
        centre = _scale_size(pixels, 0.5, 0.5)
        matrix = cv2.getRotationMatrix2D(centre, degrees, 1.15)
        return cv2.warpAffine(pixels, matrix, get_size(pixels))

    return apply_edit


def _make_caption(rng: Generator) -> Edit:
    """Create an edit that draws a line of text, a round badge and optionally a banner."""
    text = "".join(rng.choice(list(string.ascii_letters + " " * 10), rng.integers(12, 26)))
    relative_baseline = rng.choice([rng.uniform(0.1, 0.2), rng.uniform(0.8, 0.95)])
    has_banner = rng.random() < 0.5
    banner_colour = rng.integers(0, 160, 3).tolist()
    badge_colour = banner_colour[::-1]
    badge_position = rng.uniform(0.1, 0.9, 2)

    def apply_edit(pixels: Pixels) -> Pixels:
        canvas = pixels.copy()
        width, height = get_size(pixels)
        font_scale = width / 22 / len(text)
        x, y = _scale_size(pixels, 0.05, relative_baseline)
        if has_banner:
            top_left = 0, y - height // 10
            bottom_right = width, y + height // 25
            cv2.rectangle(canvas, top_left, bottom_right, banner_colour, cv2.FILLED)
        shadow_origin = x + 2, y + 2
        cv2.putText(canvas, text, shadow_origin, _FONT, font_scale, (0, 0, 0), 2, cv2.LINE_AA)
        cv2.putText(canvas, text, (x, y), _FONT, font_scale, (255, 255, 255), 2, cv2.LINE_AA)
        badge_centre = _scale_size(pixels, *badge_position)
        cv2.circle(canvas, badge_centre, height // 14, badge_colour, cv2.FILLED, cv2.LINE_AA)
        return canvas

    return apply_edit


def _make_colour_change(rng: Generator) -> Edit:
    saturation = rng.choice([0.0, rng.uniform(0.3, 1.8)])
    gamma = np.exp(rng.uniform(-0.55, 0.55))
    channel_gains = rng.uniform(0.8, 1.2, 3)
    offset = rng.uniform(-20, 20)
    tone_curve = 255 * np.linspace(0, 1, 256)[:, None] ** gamma
    lookup_table = np.clip(tone_curve * channel_gains + offset, 0, 255)

    def apply_edit(pixels: Pixels) -> Pixels:
        desaturated = cv2.cvtColor(to_grayscale(pixels), cv2.COLOR_GRAY2RGB)
        blended = cv2.addWeighted(pixels, saturation, desaturated, 1 - saturation, 0)
        return cv2.LUT(blended, lookup_table.astype(np.uint8)[None])

    return apply_edit


def _make_padding(
    rng: Generator, draw_background: Callable[[Pixels, tuple[int, int]], Pixels]
) -> Edit:
    """Create an edit that pads the shorter side with `draw_background(pixels, padded_size)`."""
    scale = rng.uniform(1.3, 2.4)

    def apply_edit(pixels: Pixels) -> Pixels:
        width, height = get_size(pixels)
        size = _scale_size(pixels, 1, scale) if width > height else _scale_size(pixels, scale, 1)
        canvas = draw_background(pixels, size)
        return paste_pixels(canvas, pixels, (size[0] - width) // 2, (size[1] - height) // 2)

    return apply_edit


def _make_letterbox(rng: Generator) -> Edit:
    intensity = rng.choice([0, 0, 255])
    return _make_padding(rng, lambda _, size: np.full((size[1], size[0], 3), intensity, np.uint8))


def _make_blurred_letterbox(rng: Generator) -> Edit:
    def draw_background(pixels: Pixels, size: tuple[int, int]) -> Pixels:
        blurred = cv2.GaussianBlur(resize_pixels(pixels, (48, 48)), (0, 0), 1.5)
        return resize_pixels(blurred, size)

    return _make_padding(rng, draw_background)


def _make_filmed_screen(rng: Generator) -> Edit:
    """Simulate a filmed screen: perspective, a bezel, blur, faded colour and scan lines."""
    unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    screen_corners = unit_square + (1 - 2 * unit_square) * rng.uniform(0.02, 0.17, (4, 2))
    bezel_colour = [int(rng.integers(10, 70))] * 3
    tint = rng.uniform(0.7, 1.0, 3)
    stripe_frequency = rng.uniform(0.3, 1)

    def apply_edit(pixels: Pixels) -> Pixels:
        size = width, height = get_size(pixels)
        stripes = 25 + 6 * np.sin(stripe_frequency * np.arange(height))[:, None, None]
        tinted = pixels * tint.astype(np.float32) + stripes.astype(np.float32)
        displayed = np.clip(tinted, 0, 255).astype(np.uint8)
        source_corners = np.asarray(unit_square * size, np.float32)
        target_corners = np.asarray(screen_corners * size, np.float32)
        homography = cv2.getPerspectiveTransform(source_corners, target_corners)
        warped = cv2.warpPerspective(displayed, homography, size, borderValue=bezel_colour)
        return cv2.GaussianBlur(warped, (0, 0), width / 500)

    return apply_edit


def _make_inset(rng: Generator, backdrop: Pixels) -> Edit:
    """Create an edit that shrinks the image and pastes it onto `backdrop`."""
    scale = rng.uniform(0.4, 0.65)
    position = rng.uniform(0.02, 0.98 - scale, 2)

    def apply_edit(pixels: Pixels) -> Pixels:
        inset = resize_pixels(pixels, _scale_size(pixels, scale, scale))
        return paste_pixels(
            resize_pixels(backdrop, get_size(pixels)), inset, *_scale_size(pixels, *position)
        )

    return apply_edit


def _make_patch(rng: Generator, patch_source: Pixels) -> Edit:
    """Create an edit that pastes a shrunken `patch_source` onto the image."""
    width_fraction, height_fraction = rng.uniform(0.12, 0.35, 2)
    position = rng.uniform(0, (0.98 - width_fraction, 0.98 - height_fraction))

    def apply_edit(pixels: Pixels) -> Pixels:
        patch_size = _scale_size(pixels, width_fraction, height_fraction)
        patch = resize_pixels(patch_source[::2, ::2], patch_size)
        return paste_pixels(pixels, patch, *_scale_size(pixels, *position))

    return apply_edit


_EDIT_FACTORIES = {
    "reencode": _make_reencode,
    "crop": _make_crop,
    "stretch": _make_stretch,
    "mirror": _make_mirror,
    "turn": _make_quarter_turn,
    "tilt": _make_tilt,
    "caption": _make_caption,
    "colour": _make_colour_change,
    "bars": _make_letterbox,
    "blurred-bars": _make_blurred_letterbox,
    "screen": _make_filmed_screen,
}
_BACKDROP_EDIT_FACTORIES = {"inset": _make_inset, "patch": _make_patch}
EDITS = (*_EDIT_FACTORIES, *_BACKDROP_EDIT_FACTORIES)


def make_edit(names: Sequence[str], rng: Generator, backdrop: Pixels | None = None) -> Edit:
    """Create an edit that applies the steps in `names`, which are members of `EDITS`, in order.

    The "inset" and "patch" steps require a second image, `backdrop`.
    """
    steps = []
    for name in names:
        if name in _EDIT_FACTORIES:
            steps.append(_EDIT_FACTORIES[name](rng))
        elif backdrop is None:
            raise ValueError(f"the {name} edit needs a backdrop image, got backdrop=None")
        else:
            steps.append(_BACKDROP_EDIT_FACTORIES[name](rng, backdrop))

    def apply_steps(pixels: Pixels) -> Pixels:
        for step in steps:
            pixels = np.ascontiguousarray(step(pixels))
        return pixels

    return apply_steps


def make_random_edit(rng: Generator) -> Edit:
    """Create a random combination of the edits after which the image still fills its frame."""
    names = [
        name
        for name, probability in _RANDOM_EDIT_PROBABILITIES.items()
        if rng.random() < probability
    ]
    return make_edit(names, rng)


def paste_pixels(canvas: Pixels, pixels: Pixels, x: int, y: int) -> Pixels:
    """Return a copy of `canvas` with the top left corner of `pixels` at column `x`, row `y`."""
    canvas = canvas.copy()
    canvas[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
    return canvas


def _scale_size(pixels: Pixels, scale_x: float, scale_y: float) -> tuple[int, int]:
    """Return the scaled width and height of `pixels`, rounded down to at least 1."""
    return max(1, int(pixels.shape[1] * scale_x)), max(1, int(pixels.shape[0] * scale_y))
