"""Render the edited cuts and frames on which `fit_classifier.py` trains the video classifier.

Videos that look alike share a directory, and supply the hard negatives. Each file has its own
seed, and is rendered only if it does not exist.
"""

from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from filmed_screens import make_filmed_room_layout
from layouts import FrameFunction, Layout, make_random_layout
from numpy.random import Generator
from PIL import Image

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS, Renderer
from resight import Span
from resight.media.opening import open_media
from resight.media.scaling import get_size, resize_pixels, shrink_to_area
from resight.numerics.arrays import Pixels

_TEMPLATE_KINDS = "slides", "slides", "side bars", "logo", "burst", "dim", "drifting", "drifting"
_TEMPLATE_AREA_PIXELS = 480 * 270
_TEMPLATE_SECONDS = 3.5
_FILMED_FRACTION = 0.22  # of the cuts
_CLONED_FRACTION = 0.1
_TEMPLATE_PAIR_COUNT = 24


class Lineage(NamedTuple):
    """The origin of a file, which shows `source` only within `copied_span` of its own time."""

    kind: str
    source: Path
    start: float = 0  # the source's time in seconds at the file's time 0
    speed: float = 1
    copied_span: tuple[float, float] = (0, np.inf)

    def is_copied_at(self, time: float) -> bool:
        return self.copied_span[0] <= time <= self.copied_span[1]

    def to_source_time(self, time: float) -> float:
        return self.start + self.speed * time


def _write_video(path: Path, render_frame: FrameFunction, seconds: float, rng: Generator) -> None:
    """Encode `seconds` of video as H.264 at a random frame rate and quality, unless it exists."""
    frame_rate = int(rng.choice([12, 24, 25, 30]))
    options = {"preset": "superfast", "threads": "1", "crf": str(rng.integers(22, 36))}
    if path.exists():
        return
    partial_path = path.with_suffix(".partial")
    with av.open(str(partial_path), "w", "mp4") as output:
        stream = output.add_stream("libx264", frame_rate, options)
        stream.height, stream.width = (side // 2 * 2 for side in render_frame(0).shape[:2])
        for frame_index in range(max(2, round(seconds * frame_rate))):
            pixels = render_frame(frame_index / frame_rate)[: stream.height, : stream.width]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    partial_path.rename(path)


def _load_random_photo(fit_directory: Path, rng: Generator) -> Pixels:
    with open_media(rng.choice(sorted(fit_directory.glob("photos/*")))) as source:
        return next(source.iter_frames()).pixels


def _load_video(path: Path, span: Span) -> FrameFunction:
    """Return a function that gives the frame of `span` nearest to a time in seconds."""
    with open_media(path) as source:
        frames = list(source.iter_frames(span, rate=100))
    times = np.array([frame.time for frame in frames])
    return lambda time: frames[np.abs(times - time).argmin()].pixels


def _make_panning_video(photo: Pixels, rng: Generator) -> FrameFunction:
    scene = resize_pixels(photo, (640, 400))
    speed_x, speed_y = rng.uniform(0, (40, 25))  # pixels per second

    def render_frame(time: float) -> Pixels:
        x = int(speed_x * time) % 220
        y = int(speed_y * time) % 160
        return scene[y : y + 240, x : x + 420]

    return render_frame


def _make_dimming_renderer(rng: Generator) -> Renderer:
    gain = rng.uniform(0.06, 0.25)
    return lambda pixels: (gain * pixels).astype(np.uint8)


def _make_drifting_video(scene: Pixels, rng: Generator) -> FrameFunction:
    """Create slow footage: a soft, slowly zooming view of `scene` with one small moving object."""
    background = cv2.GaussianBlur(resize_pixels(scene, (480, 270)), (0, 0), rng.uniform(0.5, 4))
    centre = rng.uniform((100, 60), (380, 210))
    initial_zoom, zoom_per_second = rng.uniform((1, 0), (1.1, 0.015))
    initial_angle, radians_per_second, radius = rng.uniform((0, 0.5, 12), (7, 2, 40))

    def render_frame(time: float) -> Pixels:
        zoom = cv2.getRotationMatrix2D((240, 135), 0, initial_zoom + zoom_per_second * time)
        pixels = cv2.warpAffine(background, zoom, (480, 270))
        angle = initial_angle + radians_per_second * time
        tip = centre + radius * np.array([np.cos(angle), np.sin(angle)])
        ends = (tuple(point.astype(int).tolist()) for point in (centre, tip))
        return cv2.line(pixels, *ends, (30, 30, 30), 2, cv2.LINE_AA)

    return render_frame


def _make_template_video(
    kind: str, render_image: Renderer, scene: Pixels, rng: Generator
) -> FrameFunction:
    """Create a video of two still images, or of a pan over `scene` inside the template."""
    stills = [shrink_to_area(render_image(scene), _TEMPLATE_AREA_PIXELS) for _ in range(2)]
    panning_video = _make_panning_video(scene, rng)
    if kind in ("slides", "burst"):
        return lambda time: stills[int(time / 2)]
    return lambda time: shrink_to_area(render_image(panning_video(time)), _TEMPLATE_AREA_PIXELS)


def _write_template_pair(fit_directory: Path, work_directory: Path, seed: int) -> list[Path]:
    """Write two videos that share a template or a scene and are not copies. Return their paths."""
    rng = np.random.default_rng([1, seed])
    shared_photo = _load_random_photo(fit_directory, rng)
    kind = _TEMPLATE_KINDS[seed % len(_TEMPLATE_KINDS)]
    if kind == "drifting":
        videos = [_make_drifting_video(shared_photo, rng) for _ in range(2)]
    else:
        render_image = (
            _make_dimming_renderer(rng)
            if kind == "dim"
            else HARD_NEGATIVE_GENERATORS[kind](rng, shared_photo)
        )
        scenes = [_load_random_photo(fit_directory, rng) for _ in range(2)]
        videos = [_make_template_video(kind, render_image, scene, rng) for scene in scenes]
    directory = work_directory / "templates" / f"{kind}-{seed}"
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index}.mp4" for index in range(2)]
    for index, (path, video) in enumerate(zip(paths, videos, strict=True)):
        _write_video(path, video, _TEMPLATE_SECONDS, np.random.default_rng([4, seed, index]))
    return paths


def list_sources(fit_directory: Path, work_directory: Path) -> list[Path]:
    """Return the videos to copy, in a fixed random order. This writes the synthetic ones.

    Web clips are listed twice, because sports and CCTV clips outnumber them.
    """
    sources = sorted(fit_directory.glob("*/**/*.mp4")) + sorted(fit_directory.glob("*/*.mp4"))
    for seed in range(_TEMPLATE_PAIR_COUNT):
        sources += 2 * _write_template_pair(fit_directory, work_directory, seed)
    return [sources[index] for index in np.random.default_rng(0).permutation(len(sources))]


def _add_motion_blur(video: FrameFunction, exposure_seconds: float) -> FrameFunction:
    """Blend the frames that a screen shows during one exposure of the camera."""
    return lambda time: cv2.addWeighted(
        video(time - exposure_seconds / 2), 0.5, video(time + exposure_seconds / 2), 0.5, 0
    )


def _make_clone_layout(rng: Generator, size: tuple[int, int]) -> Layout:
    """Create a composite that repeats the middle of the frame, mirrored, at one side."""
    y, x = np.ogrid[0 : 1 : size[1] * 1j, 0 : 1 : size[0] * 1j]
    shift = rng.choice([-1, 1]) * rng.uniform(0.15, 0.35)
    radius_x, radius_y = rng.uniform((0.07, 0.2), (0.16, 0.45))
    distances = np.hypot((x - 0.5 - shift) / radius_x, (y - 0.55) / radius_y)
    opacity = (8 * (1 - distances)).clip(0, 1).astype(np.float32)

    def apply_layout(pixels: Pixels, time: float) -> Pixels:
        clone = np.roll(np.fliplr(pixels), round(shift * size[0]), axis=1)
        return cv2.blendLinear(clone, pixels, opacity, 1 - opacity)

    return apply_layout


def _choose_layout(
    rng: Generator, frame: Pixels, unrelated_video: FrameFunction
) -> tuple[str, Layout]:
    selector = rng.random()
    if selector > 1 - _CLONED_FRACTION:
        return "cloned", _make_clone_layout(rng, get_size(frame))
    if selector < _FILMED_FRACTION:
        width, height = get_size(frame)
        return "filmed", make_filmed_room_layout(rng, unrelated_video(0), width / height)
    return make_random_layout(rng, unrelated_video)


def write_edited_copies(
    fit_directory: Path, work_directory: Path, seed: int, source: Path
) -> dict[Path, Lineage]:
    """Write an edited cut and an edited frame of `source`, and return their lineages."""
    rng = np.random.default_rng([2, seed])
    with open_media(source) as media:
        duration = media.header_duration - 0.1
    unrelated_video = _make_panning_video(_load_random_photo(fit_directory, rng), rng)
    speed = rng.choice([1, -1, np.exp(rng.uniform(-1.4, 1.4))], p=[0.72, 0.08, 0.2])
    requested_seconds = rng.choice([rng.uniform(0.4, 0.9), rng.uniform(1.5, 3.5)], p=[0.25, 0.75])
    seconds = min(requested_seconds, duration / abs(speed))
    source_start = rng.uniform(0, duration - seconds * abs(speed) + 1e-6)
    source_span = Span(source_start, source_start + seconds * abs(speed))
    start = source_span.start if speed > 0 else source_span.end
    # Only a cut of under a second is surrounded by unrelated video.
    padding_seconds = rng.uniform(0.2, 0.6) * (seconds < 1)
    video = _load_video(source, source_span.expand_by(0.1).intersect_with(Span(0, np.inf)))
    cut_kind, cut_layout = _choose_layout(rng, video(start), unrelated_video)
    exposed_video = _add_motion_blur(video, rng.uniform(0, 0.04)) if cut_kind == "filmed" else video
    size = get_size(cut_layout(video(start), 0))

    still_time = rng.uniform(*source_span)
    still_kind, still_layout = _choose_layout(rng, video(start), unrelated_video)
    still_path = work_directory / "queries" / f"frame-{seed}.jpg"
    still_path.parent.mkdir(exist_ok=True)
    still_image = Image.fromarray(still_layout(video(still_time), 1))
    still_image.save(still_path, quality=int(rng.integers(40, 92)))

    def render_frame(time: float) -> Pixels:
        cut_time = time - padding_seconds
        if padding_seconds and not 0 <= cut_time < seconds:
            return resize_pixels(unrelated_video(time), size)
        return cut_layout(exposed_video(start + speed * cut_time), time)

    cut_path = still_path.with_name(f"cut-{seed}.mp4")
    _write_video(cut_path, render_frame, seconds + 2 * padding_seconds, rng)
    copied_span = padding_seconds, padding_seconds + seconds
    return {
        cut_path: Lineage(cut_kind, source, start - speed * padding_seconds, speed, copied_span),
        still_path: Lineage(still_kind, source, still_time),
    }
