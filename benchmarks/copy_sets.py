"""Generators of libraries and queries with ground truth, for accuracy.py.

A query is an edited copy, an unrelated file or a hard negative: a file that shares a template,
an intro or a camera with a library file, but is not a copy of it.
"""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import av
import corpora
import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight import Segment, Span
from resight.media.opening import open_media
from resight.media.scaling import resize_pixels
from resight.training.augmentations import EDITS, make_edit, make_random_edit

FPS = 24
FRAME_SIZE = 480, 270
FrameRenderer = Callable[[float], np.ndarray]  # time in seconds -> RGB frame


@dataclass
class Case:
    """The ground truth of one query: its category, and the library files that it copies."""

    kind: str
    copies: dict[str, list[Segment]] = field(default_factory=dict)  # keyed by library file name


def save_video(path: Path, renderer: FrameRenderer, seconds: float) -> None:
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "28"})
        stream.height, stream.width = (side // 2 * 2 for side in renderer(0).shape[:2])
        for index in range(round(seconds * FPS)):
            pixels = np.ascontiguousarray(renderer(index / FPS)[: stream.height, : stream.width])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        output.mux(stream.encode())


@cache
def read_duration(path: Path) -> float:
    """Return the duration in seconds, less a margin that keeps cuts off the end of the stream."""
    with open_media(path) as source:
        return source.header_duration - 0.1


def cut_excerpt(path: Path, seconds: float, rng: Generator) -> tuple[FrameRenderer, Span]:
    """Decode a random excerpt of up to `seconds`. Return its renderer and its span in `path`."""
    seconds = min(seconds, read_duration(path))
    start = rng.uniform(0, read_duration(path) - seconds)
    with open_media(path) as source:
        frames = list(source.iter_frames(Span(start, start + seconds), rate=1000))
    times = np.array([frame.time for frame in frames]) - start

    def get_nearest_frame(time: float) -> np.ndarray:
        return frames[np.abs(times - time).argmin()].pixels

    return get_nearest_frame, Span(start, start + seconds)


def concatenate_videos(parts: list[tuple[FrameRenderer, float]]) -> tuple[FrameRenderer, float]:
    """Concatenate (renderer, duration in seconds) pairs into one such pair."""
    starts = np.cumsum([0, *(seconds for _, seconds in parts)])

    def render_frame(time: float) -> np.ndarray:
        index = min(len(parts), np.searchsorted(starts, time, side="right")) - 1
        return resize_pixels(parts[index][0](time - starts[index]), FRAME_SIZE)

    return render_frame, float(starts[-1])


def apply_edit(
    renderer: FrameRenderer, edit: Callable[[np.ndarray], np.ndarray], speed: float = 1
) -> FrameRenderer:
    return lambda time: edit(renderer(time * speed))


def make_images(data: Path, split: str, directory: Path) -> Iterator[tuple[str, Case]]:
    """Fill library/ and queries/ in `directory`, and yield each query's name and ground truth."""
    rng = np.random.default_rng(1)
    if split == "test":
        distinct = sorted(data.glob("test/photos/*"))
        sources, distractor_paths = distinct[:150], sorted(data.glob("test/oxford/jpg/*"))
        unrelated_paths = distinct[150:] + sorted(data.glob("test/[hl]*/*.jpg"))[::2]
    else:
        photos = list(rng.permutation(sorted(data.glob("fit/photos/*"))))
        sources, distractor_paths, unrelated_paths = photos[:150], photos[150:800], photos[800:]
    for path in sources + distractor_paths:
        shutil.copyfile(path, directory / "library" / path.name)

    def read_unrelated_photo() -> np.ndarray:
        return corpora.read_rgb(rng.choice(unrelated_paths))

    def save_query(name: str, pixels: np.ndarray) -> str:
        Image.fromarray(pixels).save(directory / "queries" / f"{name}.jpg", quality=75)
        return f"{name}.jpg"

    for kind in (*EDITS, "mixed"):
        for index, path in enumerate(rng.choice(sources, 30, replace=False)):
            if kind == "mixed":
                edit = make_random_edit(rng)
            else:
                edit = make_edit([kind], rng, read_unrelated_photo())
            name = save_query(f"{kind}-{index}", edit(corpora.read_rgb(path)))
            yield name, Case(kind, {path.name: []})
    for index, path in enumerate(unrelated_paths):
        yield save_query(f"unrelated-{index}", corpora.read_rgb(path)), Case("unrelated")
    # A pair takes three photos, each used once. Otherwise two hard negatives would be true copies.
    unused = (corpora.read_rgb(path) for path in rng.permutation(distractor_paths[::-1]))
    pairs_per_kind = len(distractor_paths) // (3 * len(HARD_NEGATIVE_GENERATORS))
    for kind, make_template in HARD_NEGATIVE_GENERATORS.items():
        for index in range(pairs_per_kind):
            apply_template = make_template(rng, _make_unique_photo(next(unused), rng))
            pair = [apply_template(_make_unique_photo(next(unused), rng)) for _ in range(2)]
            Image.fromarray(pair[0]).save(directory / "library" / f"{kind}-{index}.jpg", quality=90)
            yield save_query(f"{kind}-{index}", pair[1]), Case(kind)


def _make_unique_photo(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """Warp `photo` until it is no longer a copy of its source."""
    return corpora.warp_photo(photo, rng, (480, 360))


def make_videos(data: Path, split: str, directory: Path) -> Iterator[tuple[str, Case]]:
    """Fill library/ and queries/ in `directory`, and yield each query's name and ground truth."""
    rng = np.random.default_rng(1)
    clips = sorted(data.glob(f"{split}/clips/*"))
    sources = [clip for index, clip in enumerate(clips) if index % 4]
    unrelated_paths = clips[::4]
    camera_clips = sorted(data.glob(f"{split}/cctv/*/*"))
    photos = sorted(data.glob(f"{split}/photos/*"))
    for path in sources + camera_clips[::2]:
        shutil.copyfile(path, directory / "library" / path.name)

    def save_query(name: str, renderer: FrameRenderer, seconds: float) -> str:
        save_video(directory / "queries" / f"{name}.mp4", renderer, seconds)
        return f"{name}.mp4"

    def read_random_photo() -> np.ndarray:
        return corpora.read_rgb(rng.choice(photos))

    for kind in (*EDITS, "mixed", "slower", "faster"):
        for index, path in enumerate(rng.choice(sources, 10, replace=False)):
            speed = {"slower": rng.uniform(0.5, 0.8), "faster": rng.uniform(1.25, 2)}.get(kind, 1)
            renderer, span = cut_excerpt(path, 5 * speed, rng)
            if kind == "mixed":
                edit = make_random_edit(rng)
            else:
                edit_names = [kind] if kind in EDITS else []
                edit = make_edit(edit_names, rng, read_random_photo())
            query_span = Span(0, span.length / speed)
            name = save_query(f"{kind}-{index}", apply_edit(renderer, edit, speed), query_span.end)
            yield name, Case(kind, {path.name: [Segment(query_span, span)]})
    for index in range(5):
        paths = rng.choice(
            [source for source in sources if read_duration(source) > 2], 4, replace=False
        )
        cuts = [cut_excerpt(path, 2, rng) for path in paths]
        truth = {
            path.name: [Segment(Span(2 * shot_index, 2 * shot_index + 2), cuts[shot_index][1])]
            for shot_index, path in enumerate(paths)
        }
        name = save_query(
            f"compilation-{index}", *concatenate_videos([(renderer, 2) for renderer, _ in cuts])
        )
        yield name, Case("compilation", truth)
    for index in range(100):
        renderer, span = cut_excerpt(unrelated_paths[index % len(unrelated_paths)], 3, rng)
        name = save_query(
            f"unrelated-{index}", apply_edit(renderer, make_random_edit(rng)), span.length
        )
        yield name, Case("unrelated")
    for path in camera_clips[1::2]:
        shutil.copyfile(path, directory / "queries" / path.name)
        yield path.name, Case("same camera")
    for kind in ("intro", "slides", "side bars", "logo", "fade"):
        for index in range(10):
            library_video, query_video = _make_hard_negative_pair(kind, rng, read_random_photo)
            save_video(directory / "library" / f"{kind}-{index}.mp4", *library_video)
            yield save_query(f"{kind}-{index}", *query_video), Case(kind)


def _make_hard_negative_pair(
    kind: str, rng: Generator, read_random_photo: Callable[[], np.ndarray]
) -> list[tuple[FrameRenderer, float]]:
    """Return two different videos that share the element `kind`, as (renderer, seconds) pairs."""

    def make_pan() -> FrameRenderer:
        scene = corpora.warp_photo(read_random_photo(), rng, (760, 400))
        width, height = FRAME_SIZE
        return lambda time: scene[int(20 * time) :, int(40 * time) :][:height, :width]

    def make_slide_show(apply_template: Callable) -> tuple[FrameRenderer, float]:
        images = [apply_template(None) for _ in range(3)]
        return concatenate_videos([(lambda _, image=image: image, 2) for image in images])

    def add_fades(renderer: FrameRenderer) -> FrameRenderer:
        return lambda time: cv2.convertScaleAbs(
            renderer(time), alpha=np.clip(1.5 - abs(time - 3), 0, 1)
        )

    if kind == "intro":
        intro = make_pan(), rng.uniform(2, 4)
        return [concatenate_videos([intro, (make_pan(), 4)]) for _ in range(2)]
    if kind == "fade":
        return [(add_fades(make_pan()), 6) for _ in range(2)]
    apply_template = HARD_NEGATIVE_GENERATORS[kind](
        rng, _make_unique_photo(read_random_photo(), rng)
    )
    if kind == "slides":
        return [make_slide_show(apply_template) for _ in range(2)]
    return [(apply_edit(make_pan(), apply_template), 4) for _ in range(2)]
