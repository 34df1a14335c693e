"""Redundancy on seeded chains of random edits, with each file's history as the ground truth."""

from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from synthetic import (
    generate_audio,
    generate_image,
    make_frame_renderer,
    remux_video,
    save_image,
    save_video,
)

pytestmark = pytest.mark.usefixtures("single_core")


@dataclass(frozen=True)
class GeneratedFile:
    path: Path
    visible_history: tuple  # the source path, then the id of each visible edit
    lossy_steps: tuple = ()  # the output path of each lossy step since the source
    extras: frozenset = frozenset()  # capture dates of an image, or audio seeds of a video


def sample_visible_edit(rng):
    """Return an id that is equal only for equal edits, and a function that edits RGB pixels."""
    x_fraction, y_fraction = rng.uniform(0.2, 0.6, 2)
    strength = rng.uniform(0.02, 0.1)

    def get_position(pixels):
        return int(x_fraction * pixels.shape[1]), int(y_fraction * pixels.shape[0])

    def crop_image(pixels):
        height, width = pixels.shape[:2]
        return pixels[int(strength * height) :, int(strength * width) :]

    def draw_digit(pixels):
        font = cv2.FONT_HERSHEY_SIMPLEX
        scale = len(pixels) / 400
        return cv2.putText(pixels.copy(), "7", get_position(pixels), font, scale, (255, 0, 255), 2)

    def darken_image(pixels):
        return cv2.convertScaleAbs(pixels, alpha=0.95 - strength)

    def mirror_image(pixels):
        return pixels[:, ::-1]

    def draw_circle(pixels):
        radius = len(pixels) // 25
        return cv2.circle(pixels.copy(), get_position(pixels), radius, (0, 255, 0), cv2.FILLED)

    edits = [crop_image, draw_digit, darken_image, mirror_image, draw_circle]
    edit = edits[rng.integers(len(edits))]
    nonce = rng.random()
    edit_id = "mirror" if edit is mirror_image else (edit.__name__, nonce)
    return edit_id, edit


def sample_transform(parent, rng):
    """Return a function that transforms RGB pixels, and the `visible_history` of its result."""
    history = parent.visible_history
    step = rng.choice(["none", "scale", "edit"], p=[0.45, 0.3, 0.25])
    if step == "none":
        return lambda pixels: pixels, history
    if step == "edit":
        edit_id, edit = sample_visible_edit(rng)
        if edit_id == history[-1]:  # a second mirroring cancels the first
            return edit, history[:-1]
        return edit, (*history, edit_id)
    scale = rng.choice([0.5, 0.75, 1.5])

    def resize_image(pixels):
        height, width = pixels.shape[:2]
        even_size = [round(side * scale / 2) * 2 for side in (width, height)]
        return np.asarray(Image.fromarray(pixels).resize(even_size, Image.LANCZOS))

    return resize_image, history


def derive_image(parent, stem_path, rng):
    """Save a random transform of the image `parent`, which may lose or gain a capture date."""
    transform, visible_history = sample_transform(parent, rng)
    parent_pixels = np.asarray(Image.open(parent.path).convert("RGB"))
    pixels = transform(parent_pixels)
    suffix = rng.choice([".jpg", ".jpg", ".png", ".webp"])

    capture_dates = {date for date in parent.extras if rng.random() < 0.6}
    if not capture_dates and rng.random() < 0.2:
        capture_dates = {f"2020:01:0{rng.integers(1, 9)} 00:00:00"}
    exif = Image.Exif()
    for date in capture_dates:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = date

    quality = int(rng.integers(40, 96))
    path = save_image(stem_path.with_suffix(suffix), pixels, quality=quality, exif=exif.tobytes())
    is_lossy = suffix != ".png" or pixels.shape != parent_pixels.shape
    lossy_steps = (*parent.lossy_steps, path) if is_lossy else parent.lossy_steps
    return GeneratedFile(path, visible_history, lossy_steps, frozenset(capture_dates))


def derive_video(parent, stem_path, rng):
    """Save a random transform of the video `parent`, which may lose or gain audio tracks."""
    transform, visible_history = sample_transform(parent, rng)
    with av.open(parent.path) as container:
        frames = [
            transform(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]
    silent_path = stem_path.parent.parent / "a.mp4"  # outside the indexed directory
    options = {"crf": str(rng.integers(18, 33))}
    save_video(silent_path, lambda time: frames[round(12 * time)], 2, options=options)

    audio_seeds = {seed for seed in parent.extras if rng.random() < 0.7}
    if rng.random() < 0.3:
        audio_seeds.add(int(rng.integers(99)))
    audio_tracks = [generate_audio(seed, 2) for seed in sorted(audio_seeds)]
    path = remux_video(silent_path, stem_path.with_suffix(".mkv"), audio_tracks)
    return GeneratedFile(path, visible_history, (*parent.lossy_steps, path), frozenset(audio_seeds))


def generate_sources(directory):
    """Yield each unedited file, with the function that derives files from it."""
    for seed in range(20):
        suffix = "png" if seed % 2 else "jpg"
        path = save_image(directory / f"{seed}.{suffix}", generate_image(seed), quality=90)
        yield GeneratedFile(path, (path,)), derive_image
    for seed in range(4):
        path = save_video(directory / f"video-{seed}.mp4", make_frame_renderer(seed + 1), 2)
        yield GeneratedFile(path, (path,)), derive_video


@pytest.mark.parametrize("seed", [0])
@pytest.mark.slow
def test_no_spare_file_has_content_that_its_keeper_lacks(empty_library, tmp_path, seed):
    rng = np.random.default_rng(seed)
    files_by_path = {}
    for source, derive_file in generate_sources(tmp_path / "m"):
        related_files = [source]
        for index in range(5):
            parent = related_files[rng.integers(len(related_files))]
            stem_path = source.path.with_name(f"{source.path.stem}-{index}")
            related_files.append(derive_file(parent, stem_path, rng))
        files_by_path |= {file.path: file for file in related_files}

    empty_library.index(tmp_path / "m")
    pairs = [
        (files_by_path[group.keep], files_by_path[spare_path])
        for group in empty_library.duplicates().groups
        for spare_path in group.files[1:]
    ]

    assert {spare.path.suffix for _, spare in pairs} == {".jpg", ".png", ".webp", ".mkv"}
    assert len(pairs) >= 40
    for keeper, spare in pairs:
        assert spare.visible_history == keeper.visible_history
        assert spare.extras <= keeper.extras
        assert not set(spare.lossy_steps) < set(keeper.lossy_steps)
