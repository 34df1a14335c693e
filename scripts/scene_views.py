"""Generate the synthetic pictures on which `fit_scenes.py` fits, besides the real ones.

In the name of a written file, the part before the last "_" identifies the scene.
"""

import string
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from cameras import simulate_revisit, simulate_scan
from numpy.random import Generator
from PIL import Image

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight.media.letterbox import is_blank
from resight.media.scaling import get_size, shrink_to_area, to_grayscale
from resight.numerics.arrays import Pixels

_VIEW_SIZE = 400, 300
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
_GRAPHIC_GENERATORS = "slides", "pages", "icons", "forms", "blank"
_TEMPLATES_PER_GENERATOR = 60


def write_synthetic_pictures(fit_directory: Path, output_directory: Path) -> None:
    """Write the sets `views` and `monochrome` below `output_directory`."""
    rng = np.random.default_rng(0)
    for relative_path, pixels in _iter_pictures(fit_directory, rng):
        path = output_directory / f"{relative_path}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.ascontiguousarray(pixels)).save(path, quality=85)


def _iter_pictures(fit_directory: Path, rng: Generator) -> Iterator[tuple[str, Pixels]]:
    photo_paths = sorted(fit_directory.glob("photos/*"))
    for index, path in enumerate(photo_paths[::3]):
        photo = _read_picture(path)
        is_monochrome = index % 5 == 0
        for view_index in range(2):
            view = _simulate_view(photo, rng)
            if is_monochrome:
                yield f"monochrome/{index}_{view_index}", to_grayscale(view)
            else:
                yield f"views/{index}_{view_index}", view


def iter_graphics(fit_directory: Path) -> Iterator[tuple[str, Pixels]]:
    """Yield documents, slides, icons and screens, each with the name of its template."""
    rng = np.random.default_rng(1)
    photo_paths = sorted(fit_directory.glob("photos/*"))
    for index in range(_TEMPLATES_PER_GENERATOR):
        logo = _read_picture(photo_paths[rng.integers(len(photo_paths))])
        for name in _GRAPHIC_GENERATORS:
            yield f"{name} {index}", HARD_NEGATIVE_GENERATORS[name](rng, logo)(logo)
        for screen_index in range(3):
            yield f"screen {index} {screen_index}", _draw_screen(rng)
    for path in sorted(fit_directory.glob("receipts/*")):
        shop, receipt = path.stem.split("-")[0], _read_picture(path)
        yield shop, receipt
        for _ in range(4):
            yield shop, _vary_document(receipt, rng)


def iter_plain_photos(fit_directory: Path) -> Iterator[tuple[str, Pixels]]:
    """Yield camera pictures with little detail, as of a sky, fog or the night, with their names."""
    rng = np.random.default_rng(2)
    for path in sorted(fit_directory.glob("photos/*"))[1::2]:
        photo = _read_picture(path)
        if rng.random() < 0.5:
            side_fraction = rng.uniform(0.25, 0.5)
            height, width = (side_fraction * np.array(photo.shape[:2])).astype(int)
            left = rng.integers(photo.shape[1] - width)
            picture = photo[:height, left : left + width]
        else:
            exposed = (photo / 255) ** rng.choice([0.4, 2.5, 4, 6]) * rng.uniform(0.5, 1)
            picture = (255 * exposed).astype(np.uint8)
        if not is_blank(picture):
            yield path.name, picture


def _draw_screen(rng: Generator) -> Pixels:
    """Draw random panels, lines and text, as in a screenshot, a chart or a diagram."""
    size = width, height = rng.choice([(640, 360), (360, 720), (400, 400)])
    colours = [rng.integers(0, 256, 3), *(np.full(3, level) for level in (255, 240, 30))]
    background = colours[rng.integers(len(colours))]
    gradient = rng.choice([0, 0, 0, 0.4]) * np.linspace(0, 1, height)[:, None, None]
    screen = np.tile(background * (1 - gradient), (1, width, 1)).astype(np.uint8)
    palette = [*colours, *rng.integers(0, 256, (rng.integers(1, 5), 3))]
    for _ in range(rng.integers(0, 16)):
        start, end = rng.integers(0, size, (2, 2)).tolist()
        colour = palette[rng.integers(len(palette))].tolist()
        if rng.random() < 0.4:
            cv2.rectangle(screen, start, end, colour, cv2.FILLED)
        else:
            cv2.line(screen, start, end, colour, int(rng.integers(1, 6)), cv2.LINE_AA)
    font_scale = rng.uniform(0.3, 1)
    ink = [0 if background.mean() > 128 else 255] * 3
    line_density = rng.choice([0, 0.3, 0.9])
    for y in range(20, height, int(40 * font_scale)):
        if rng.random() < line_density:
            text = "".join(rng.choice(list(string.ascii_letters + " " * 9), rng.integers(5, 60)))
            cv2.putText(screen, text, (20, y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, ink)
    return screen


def _read_picture(path: Path) -> Pixels:
    with Image.open(path) as image:
        return shrink_to_area(np.asarray(image.convert("RGB")), 640 * 480)


def _simulate_view(photo: Pixels, rng: Generator) -> Pixels:
    """Simulate a camera that pans, zooms and moves, with its own exposure and white balance."""
    side_fraction = rng.uniform(0.4, 0.9)
    origin = rng.uniform(0, 1 - side_fraction, 2)
    corners = origin + side_fraction * (_UNIT_SQUARE + rng.normal(0, 0.06, (4, 2)))
    homography = cv2.getPerspectiveTransform(
        (corners * get_size(photo)).astype(np.float32),
        (_UNIT_SQUARE * _VIEW_SIZE).astype(np.float32),
    )
    view = cv2.warpPerspective(photo, homography, _VIEW_SIZE, borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.3:
        view = simulate_revisit(view, rng)
    gains = rng.normal(rng.normal(1, 0.1), 0.025, 3)
    return (view * gains).clip(0, 255).astype(np.uint8)


def _vary_document(page: Pixels, rng: Generator) -> Pixels:
    """Crop `page`, and give it tinted paper and uneven lighting, as a phone's camera does."""
    height = int(len(page) * rng.uniform(0.5, 1))
    top = rng.integers(len(page) - height + 1)
    scan = simulate_scan(page[top : top + height], rng)
    tint = rng.normal(rng.uniform(0.7, 1), 0.03, 3)
    shading = 1 - rng.uniform(0, 0.2) * np.linspace(0, 1, height)[:, None, None]
    return (scan * tint * shading).clip(0, 255).astype(np.uint8)
