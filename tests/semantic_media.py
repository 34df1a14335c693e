"""Media that a description can identify, and a semantic library of them."""

import os

import cv2
import numpy as np
import pytest
from filelock import FileLock
from synthetic import save_image, save_video

from resight import Library
from resight.features.semantic import fetch_semantic_model
from resight.files.paths import get_cache_directory

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 160, 50),
    "blue": (30, 60, 220),
    "yellow": (240, 210, 20),
    "black": (10, 10, 10),
}
IMAGE_DESCRIPTIONS = ("red circle", "blue square", "green triangle", "black star")
VIDEO_SHOT_DESCRIPTIONS = ("yellow star", "blue circle")
SHOT_SECONDS = 5


def draw_shape(description, offset_x=0):
    """Return a (240, 320, 3) RGB image for a `description` such as "red circle"."""
    colour, shape = description.split()
    corner_count = {"triangle": 3, "square": 4, "star": 10, "circle": 90}[shape]
    angles = (np.arange(corner_count) + 0.5) * 2 * np.pi / corner_count
    radii = np.resize([100, 40 if shape == "star" else 100], corner_count)
    corners = np.stack([160 + offset_x + radii * np.sin(angles), 120 + radii * np.cos(angles)], 1)
    # The gradient keeps the background from being removed as a letterbox.
    rows, columns = np.mgrid[:240, :320]
    canvas = np.repeat((250 - rows // 6 - columns // 8).astype(np.uint8)[..., None], 3, axis=2)
    return cv2.fillPoly(canvas, [corners.astype(np.int32)], COLOURS[colour], cv2.LINE_AA)


def create_semantic_media(directory):
    """Write `images/red-circle.png` and so on, and `shapes.mp4` with a shot for each shape."""
    for description in IMAGE_DESCRIPTIONS:
        name = description.replace(" ", "-")
        save_image(directory / "images" / f"{name}.png", draw_shape(description))

    def render_frame(time):
        shot_index, shot_time = divmod(time, SHOT_SECONDS)
        return draw_shape(VIDEO_SHOT_DESCRIPTIONS[int(shot_index)], offset_x=2 * shot_time)

    seconds = SHOT_SECONDS * len(VIDEO_SHOT_DESCRIPTIONS)
    save_video(directory / "shapes.mp4", render_frame, seconds, fps=5)
    return directory


def link_semantic_model(shared_directory):
    """Build the model's files once in `shared_directory`, and link them into the current cache."""
    shared_cache = shared_directory / "semantic-cache"
    with FileLock(shared_directory / "semantic-cache.lock"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("RESIGHT_CACHE", str(shared_cache))
        fetch_semantic_model()
    graph_directory = get_cache_directory() / "graphs"
    graph_directory.mkdir(exist_ok=True)
    for path in (shared_cache / "graphs").iterdir():
        if not (graph_directory / path.name).exists():
            os.link(path, graph_directory / path.name)


def build_semantic_library(shared_directory):
    """Index the media in `shared_directory` once, and return the path of the library."""
    library_path = shared_directory / "semantic-library"
    with FileLock(shared_directory / "semantic-library.lock"), Library(library_path) as library:
        if not library.exists():
            media_directory = create_semantic_media(shared_directory / "semantic-media")
            library.index(media_directory, semantic=True, workers=1)
    return library_path
