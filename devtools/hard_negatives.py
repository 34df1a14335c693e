"""Generate seeded hard negatives: images that look alike but are not copies.

A generator takes a random number generator and a shared photo, and returns a renderer. All images
from one renderer have a template or a scene in common, and any two are a hard negative pair. The
shipped fitted files depend on the order of the random draws in this module.
"""

import itertools
import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Floats, Pixels
from resight.training.augmentations import paste_pixels

# Renders one image from a photo that is specific to that image. Some renderers ignore the photo.
Renderer = Callable[[Pixels], Pixels]

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
_WHITE = [255, 255, 255]
_BLACK = [0, 0, 0]
_DARK_GREY = [20, 20, 20]


def _generate_text(rng: Generator, length: int) -> str:
    return "".join(rng.choice(list(string.ascii_lowercase + " " * 5), length)).capitalize()


def _draw_text(
    canvas: Pixels, text: str, x: float, y: float, font_scale: float, colour: list[int]
) -> None:
    origin = int(x), int(y)
    thickness = 1 + int(font_scale)
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(canvas, text, origin, font, font_scale, colour, thickness, cv2.LINE_AA)


def _make_slide_renderer(rng: Generator, logo: Pixels) -> Renderer:
    background_colour, text_colour = [250, 250, 250], _DARK_GREY
    is_dark_theme = rng.choice([False, False, True])
    if is_dark_theme:
        background_colour, text_colour = text_colour, background_colour
    template = np.full((360, 640, 3), background_colour, np.uint8)
    accent_colour = rng.integers(0, 200, 3)
    header_height = rng.integers(40, 80)
    template[:header_height] = accent_colour
    template[340:] = accent_colour
    logo_side = int(rng.integers(40, 130))
    font_scale = rng.uniform(0.6, 1.1)
    has_fixed_title = rng.random() < 0.5
    resized_logo = resize_pixels(logo, (logo_side, logo_side))
    template = paste_pixels(template, resized_logo, 630 - logo_side, 335 - logo_side)
    _draw_text(template, _generate_text(rng, 30), 10, 355, 0.45, _WHITE)
    fixed_title = _generate_text(rng, 20)

    def render_slide(photo: Pixels) -> Pixels:
        slide = template.copy()
        title = fixed_title if has_fixed_title else _generate_text(rng, 20)
        _draw_text(slide, title, 20, 32, 0.9, _WHITE)
        for line_index in range(rng.integers(1, 6)):
            bullet = "- " + _generate_text(rng, int(rng.integers(8, 28)))
            _draw_text(slide, bullet, 30, 125 + 45 * line_index, font_scale, text_colour)
        return slide

    return render_slide


def _make_page_renderer(rng: Generator, shared_photo: Pixels) -> Renderer:
    font_scale = rng.uniform(0.3, 0.6)
    heading = _generate_text(rng, 16)

    def render_page(photo: Pixels) -> Pixels:
        page = np.full((640, 460, 3), 248, np.uint8)
        _draw_text(page, heading, 30, 45, 1.0, _BLACK)
        for y in np.arange(90, rng.integers(300, 620), 36 * font_scale):
            line = _generate_text(rng, int(24 / font_scale))
            _draw_text(page, line, 30, y, font_scale, _DARK_GREY)
        return page

    return render_page


def _make_form_renderer(rng: Generator, logo: Pixels) -> Renderer:
    """Simulate bills or statements, which differ only in a few short fields."""
    width, height = 700, int(rng.choice([990, 990, 700, 1200]))
    font_scale = rng.uniform(0.33, 0.7)
    line_height = font_scale * rng.uniform(32, 60)
    template = np.full((height, width, 3), rng.integers(238, 256), np.uint8)
    if rng.random() < 0.4:
        template = paste_pixels(template, resize_pixels(logo, (70, 70)), 50, 35)
    else:
        cv2.circle(template, (85, 70), 35, rng.integers(0, 160, 3).tolist(), cv2.FILLED)
    _draw_text(template, _generate_text(rng, 18), 140, 85, rng.uniform(0.8, 1.3), _BLACK)
    field_count = int(rng.integers(4, 13))
    line_positions = np.arange(160, height - rng.integers(40, 250), line_height)
    table_start = int(rng.integers(0, max(1, len(line_positions) - field_count)))
    has_rules = rng.random() < 0.6
    paragraph_density = rng.choice([0.2, 0.7, 1])
    field_origins = []
    for line_index, y in enumerate(line_positions):
        if table_start <= line_index < table_start + field_count:
            _draw_text(template, _generate_text(rng, 14), 60, y, font_scale, _DARK_GREY)
            field_origins.append((rng.choice([520, 520, 520, 260]), y))
            if has_rules:
                cv2.line(template, (50, int(y + 6)), (650, int(y + 6)), _DARK_GREY)
        elif rng.random() < paragraph_density:
            line = _generate_text(rng, int(rng.uniform(26, 36) / font_scale))
            _draw_text(template, line, 50, y, font_scale, _DARK_GREY)
    digit_count = int(rng.integers(3, 8))

    def render_form(photo: Pixels) -> Pixels:
        form = template.copy()
        for x, y in field_origins:
            amount = f"{rng.integers(10 ** (digit_count - 1), 10**digit_count)}.{rng.integers(99)}"
            _draw_text(form, amount, x, y, font_scale, _DARK_GREY)
        return form

    return render_form


def _make_icon_renderer(rng: Generator, background: Pixels) -> Renderer:
    if rng.random() < 0.3:
        template = resize_pixels(background, (256, 256)).copy()
    else:
        template = np.full((256, 256, 3), 255, np.uint8)
    glyph_radius = rng.uniform(35, 70)
    disc_colour = rng.integers(0, 200, 3).tolist()
    cv2.circle(template, (128, 128), 105, disc_colour, cv2.FILLED, cv2.LINE_AA)

    def render_icon(photo: Pixels) -> Pixels:
        icon = template.copy()
        vertices = (128 + rng.uniform(-glyph_radius, glyph_radius, (5, 2))).astype(np.int32)
        if rng.random() < 0.5:
            cv2.fillPoly(icon, [vertices], _WHITE, cv2.LINE_AA)
        else:
            cv2.polylines(icon, [vertices], False, _WHITE, 9, cv2.LINE_AA)
        return icon

    return render_icon


def _make_side_bar_renderer(rng: Generator, background: Pixels) -> Renderer:
    template = resize_pixels(background, (640, 360))
    width = int(rng.integers(200, 480))
    return lambda photo: paste_pixels(
        template, resize_pixels(photo, (width, 360)), (640 - width) // 2, 0
    )


def _make_logo_renderer(rng: Generator, logo: Pixels) -> Renderer:
    logo_width = int(rng.integers(90, 220))
    banner = resize_pixels(logo, (640, 60))

    def render_branded_photo(photo: Pixels) -> Pixels:
        image = paste_pixels(resize_pixels(photo, (640, 360)), banner, 0, 300)
        return paste_pixels(image, resize_pixels(logo, (logo_width, logo_width * 2 // 3)), 15, 15)

    return render_branded_photo


def _simulate_shot(
    scene: Pixels,
    rng: Generator,
    view_corners: Floats,
    parallax_pixels: float,
    lighting_deviation: float,
) -> Pixels:
    """Simulate a new exposure of `scene`, with its own parallax, lighting and sensor noise.

    `view_corners` has shape (4, 2), in fractions of the scene's size. `parallax_pixels` and
    `lighting_deviation` are the standard deviations of the local displacement and the local gain.
    """
    size = width, height = get_size(scene)

    def generate_smooth_noise(deviation: float, grid_side: int, channel_count: int) -> Floats:
        coarse = rng.normal(0, deviation, (grid_side, grid_side, channel_count)).astype(np.float32)
        return np.asarray(cv2.resize(coarse, size), np.float32).reshape(height, width, -1)

    output_corners = (_UNIT_SQUARE * size).astype(np.float32)
    scene_corners = (view_corners * size).astype(np.float32)
    homography = cv2.getPerspectiveTransform(output_corners, scene_corners)
    pixel_grid = np.mgrid[:width, :height].T.astype(np.float32)
    scene_positions = cv2.perspectiveTransform(pixel_grid, homography)
    parallax = generate_smooth_noise(parallax_pixels, int(rng.integers(5, 16)), 2)
    # Pass two maps: OpenCV can treat an empty second map as data and read past its end.
    map_x, map_y = cv2.split(scene_positions + parallax)
    shot = cv2.remap(scene, map_x, map_y, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    global_gain = rng.uniform(0.9, 1.1)
    local_gain = generate_smooth_noise(lighting_deviation, int(rng.integers(10, 60)), 1)
    sensor_noise = rng.normal(0, 2, shot.shape)
    return np.asarray(np.clip(shot * (global_gain + local_gain) + sensor_noise, 0, 255), np.uint8)


def _make_burst_renderer(rng: Generator, scene: Pixels) -> Renderer:
    """Simulate a hand-held camera that rotates slightly between shots."""
    max_shift = rng.uniform(0.01, 0.09)

    def render_shot(photo: Pixels) -> Pixels:
        offsets = rng.uniform(-max_shift, max_shift, 2) + rng.normal(0, max_shift / 6, (4, 2))
        view_corners = 0.12 + 0.76 * _UNIT_SQUARE + offsets
        parallax_pixels = rng.uniform(0.1, 1.5)
        return _simulate_shot(scene, rng, view_corners, parallax_pixels, lighting_deviation=0)

    return render_shot


def _make_zoom_renderer(rng: Generator, scene: Pixels) -> Renderer:
    """Simulate alternating wide and close shots from one viewpoint under different lighting.

    The wide shot contains the close one, so the pair resembles an image and its crop.
    """
    view_fractions = itertools.cycle([0.96, rng.uniform(0.45, 0.9)])

    def render_shot(photo: Pixels) -> Pixels:
        view_fraction = next(view_fractions)
        origin = rng.uniform(0, 1 - view_fraction, 2)
        corner_jitter = rng.normal(0, rng.uniform(0.002, 0.012), (4, 2))
        view_corners = view_fraction * _UNIT_SQUARE + (origin + corner_jitter)
        parallax_pixels = rng.uniform(0.3, 1.1)
        lighting_deviation = rng.uniform(0, 0.12)
        return _simulate_shot(scene, rng, view_corners, parallax_pixels, lighting_deviation)

    return render_shot


def _make_blank_renderer(rng: Generator, shared_photo: Pixels) -> Renderer:
    intensity = rng.choice([0, 8, 128, 255])
    return lambda photo: np.clip(rng.normal(intensity, 1, (360, 640, 3)), 0, 255).astype(np.uint8)


HARD_NEGATIVE_GENERATORS: dict[str, Callable[[Generator, Pixels], Renderer]] = {
    "slides": _make_slide_renderer,
    "pages": _make_page_renderer,
    "icons": _make_icon_renderer,
    "side bars": _make_side_bar_renderer,
    "logo": _make_logo_renderer,
    "burst": _make_burst_renderer,
    "zoom": _make_zoom_renderer,
    "blank": _make_blank_renderer,
    "forms": _make_form_renderer,
}
