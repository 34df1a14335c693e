"""Build the `Clip` that verification needs, from a query file or from a stored content."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.errors import RefusedQueryError
from resight.features.base import Features, Recipe
from resight.files.file_state import compute_sha256
from resight.media.frame_access import read_previous_frame
from resight.media.isolated_source import iter_frames_concurrently
from resight.media.letterbox import Picture, remove_letterbox
from resight.media.query_input import open_query
from resight.media.scaling import resize_pixels, to_grayscale
from resight.media.source import FULL_SPAN, Frame, MediaSource, get_sample_index
from resight.media.thumbnails import decode_thumbnail, encode_thumbnail
from resight.numerics.arrays import Floats, l2_normalise
from resight.records import Progress, ProgressCallback, Span, ignore_progress
from resight.runtime.threads import map_in_threads
from resight.store.catalogue import IndexedFile
from resight.store.frames import FrameSet, Thumbnail
from resight.store.sharded_store import ShardedStore
from resight.verification.clip import Clip

MAX_QUERY_HOURS = 4
MAX_QUERY_PAGES = 100
_MAX_QUERY_SECONDS = MAX_QUERY_HOURS * 3600
_ASSUMED_DURATION_SECONDS = 60  # for a video whose header states none
_DECODED_SAMPLE_CACHE_SIZE = 128  # samples per clip
_SAMPLES_PER_TASK = 4  # they share one multiplication by the large projection matrices

# A library stores one frame a second. A query that changes faster is sampled more densely, so that
# one of its samples is close to each stored frame. Rows are (maximum seconds, samples a second).
_SAMPLE_RATES = ((20, 4), (600, 2), (math.inf, 1))
_CHANGE_DETECTION_SIZE = 16, 12  # width and height in pixels
_MIN_UNCHANGED_CORRELATION = 0.9

_QUERY_THUMBNAIL_BUDGET_BYTES = 100e6  # for all samples of a query
_MIN_THUMBNAIL_BYTES = 3000
_MAX_THUMBNAIL_BYTES = 30_000
_THUMBNAIL_PIXELS_PER_BYTE = 10


class StoredContent(NamedTuple):
    """The data of a content, detached from the store so that any thread or process can use it."""

    indexed_file: IndexedFile
    frames: FrameSet
    thumbnails: list[Thumbnail]
    original_path: Path | None  # see `find_original_video`

    def to_clip(self) -> Clip:
        @lru_cache(_DECODED_SAMPLE_CACHE_SIZE)
        def load_sample(index: int) -> Picture:
            return self.thumbnails[index].decode_picture()

        return Clip(
            self.indexed_file.metadata.kind,
            self.frames.times,
            self.frames.vectors,
            self.indexed_file.metadata.duration,
            load_sample,
            self.original_path,
            lambda _, sha256: sha256 == self.indexed_file.sha256,
        )


@dataclass(eq=False)
class ImageQuery(Clip):
    """One page of an image query, with the features from which its vector was computed."""

    features: Features = field(kw_only=True)


class _EncodedSample(NamedTuple):
    picture: Picture  # its pixels are dropped to save memory; `jpeg` holds them
    jpeg: bytes
    vector: Floats


def find_original_video(files: list[IndexedFile], store: ShardedStore) -> Path | None:
    """Return the path of a video among `files` that exists and is unchanged.

    Images give None: their thumbnails have all the detail that verification compares.
    """
    content_ids = [file.content_id for file in files if file.metadata.kind == "video"]
    intact_paths = map(store.find_intact_file, dict.fromkeys(content_ids))
    return next((path for path in intact_paths if path and path.exists()), None)


def read_stored_content(files: list[IndexedFile], store: ShardedStore) -> StoredContent:
    """Read the vectors and thumbnails of `files`, which must all have the same bytes."""
    content_id = files[0].content_id
    original_path = find_original_video(files, store)
    return StoredContent(
        files[0], store.get_frames(content_id), store.list_thumbnails(content_id), original_path
    )


def load_stored_clip(files: list[IndexedFile], store: ShardedStore) -> Clip:
    return read_stored_content(files, store).to_clip()


def load_query_clip(
    media: Path | Frame,
    span: Span,
    recipe: Recipe,
    progress: ProgressCallback = ignore_progress,
) -> Clip:
    """Decode and embed `media`: the seconds `span` of a video, or every page of an image."""
    path = media if isinstance(media, Path) else None
    with open_query(media) as source:
        if source.kind == "video":
            clip = _load_video_clip(source, span, recipe, progress)
        else:
            pages = _read_query_pages(source, recipe.working_area)
            clip, *later_pages = (_load_page_clip(page, recipe, path) for page in pages)
            clip.later_pages = tuple(later_pages)
    if path:
        query_size = path.stat().st_size
        get_digest = cache(partial(compute_sha256, path))
        clip.has_hash = lambda size, sha256: size == query_size and sha256 == get_digest().hex()
    return clip


def load_indexed_samples(media: Path | Frame, recipe: Recipe) -> Clip:
    """Decode and embed `media` as indexing would: a frame a second, or an image's first page."""
    with open_query(media) as source:
        if source.kind == "video":
            return _load_video_clip(source, FULL_SPAN, recipe, ignore_progress, sample_rate=1)
        return _load_page_clip(next(source.iter_frames(area=recipe.working_area)), recipe, None)


def _read_query_pages(source: MediaSource, area: int) -> list[Frame]:
    """Decode the pages of an image query. Refuse it if it has more than `MAX_QUERY_PAGES`."""
    pages = list(islice(source.iter_frames(area=area), MAX_QUERY_PAGES + 1))
    if len(pages) > MAX_QUERY_PAGES:
        cause = f"a query can have at most {MAX_QUERY_PAGES} pages. Split the file"
        raise RefusedQueryError(source.path, cause)
    return pages


def _load_page_clip(page: Frame, recipe: Recipe, path: Path | None) -> Clip:
    picture = replace(remove_letterbox(page), time=0.0)
    features = recipe.extract_features(picture.pixels)
    vectors = recipe.compute_base_vectors([features])
    return ImageQuery(
        "image", np.zeros(1), vectors, 0.0, lambda _: picture, path, features=features
    )


def _load_video_clip(
    source: MediaSource,
    span: Span,
    recipe: Recipe,
    progress: ProgressCallback,
    sample_rate: int | None = None,
) -> Clip:
    seconds = min(span.end, source.header_duration or math.inf) - span.start
    if not source.header_duration:
        seconds = min(seconds, _ASSUMED_DURATION_SECONDS)
    if seconds > _MAX_QUERY_SECONDS:
        raise make_too_long_error(source.path)
    sample_rate = sample_rate or next(
        rate for max_seconds, rate in _SAMPLE_RATES if seconds <= max_seconds
    )
    bytes_per_sample = _QUERY_THUMBNAIL_BUDGET_BYTES / max(1, seconds * sample_rate)
    max_bytes = int(min(_MAX_THUMBNAIL_BYTES, max(_MIN_THUMBNAIL_BYTES, bytes_per_sample)))
    max_area = _THUMBNAIL_PIXELS_PER_BYTE * max_bytes

    def encode_samples(batch: tuple[Picture, ...]) -> list[_EncodedSample]:
        features = recipe.extract_batch_features([picture.pixels for picture in batch])
        return [
            _EncodedSample(
                replace(picture, pixels=np.empty(0)),
                encode_thumbnail(picture.pixels, max_area, max_bytes, quality=75),
                vector,
            )
            for picture, vector in zip(batch, recipe.compute_base_vectors(features), strict=True)
        ]

    pictures = _iter_samples(source, span, sample_rate, recipe.working_area, seconds, progress)
    batches = map_in_threads(encode_samples, batched(pictures, _SAMPLES_PER_TASK, strict=False))
    samples = sorted(chain.from_iterable(batches), key=lambda sample: sample.picture.time)
    if not samples:
        raise source.make_no_frames_error(span.start)
    times = np.array([sample.picture.time for sample in samples])
    vectors = np.stack([sample.vector for sample in samples])
    thumbnails = [(sample.picture, sample.jpeg) for sample in samples]

    @lru_cache(_DECODED_SAMPLE_CACHE_SIZE)
    def load_sample(index: int) -> Picture:
        picture, jpeg = thumbnails[index]
        return replace(picture, pixels=decode_thumbnail(jpeg))

    end = min(span.end, source.decoded_end)
    return Clip("video", times, vectors, end, load_sample, source.path)


def _iter_samples(
    source: MediaSource,
    span: Span,
    sample_rate: int,
    max_area: int,
    expected_seconds: float,
    progress: ProgressCallback,
) -> Iterator[Picture]:
    """Yield up to `sample_rate` samples a second from `span` of a video, in any order."""
    sampled_seconds: set[int] = set()
    frames = iter_frames_concurrently(source, span, sample_rate, max_area)
    for frame in _drop_unchanged_frames(frames):
        if frame.time - span.start > _MAX_QUERY_SECONDS:  # the header understated the duration
            raise make_too_long_error(source.path)
        sampled_seconds.add(get_sample_index(frame.time, 1))
        total_seconds = max(len(sampled_seconds), int(expected_seconds))
        progress(Progress(len(sampled_seconds) - 1, total_seconds, unit="seconds"))
        yield remove_letterbox(frame)
    first_second = get_sample_index(span.start, 1)
    if sampled_seconds.isdisjoint({first_second, first_second + 1}):
        # No frame starts near the start of the span, so an earlier frame is still displayed.
        decoded_end = source.decoded_end
        previous_frame = read_previous_frame(source, span.start, max_area)
        source.decoded_end = decoded_end
        if previous_frame:
            yield remove_letterbox(previous_frame)


def _drop_unchanged_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield the first frame of each second, and each that differs from the last one yielded in it.

    The seconds may arrive in any order.
    """
    signature_by_second: dict[int, Floats] = {}
    for frame in frames:
        second = get_sample_index(frame.time, 1)
        grayscale = resize_pixels(to_grayscale(frame.pixels), _CHANGE_DETECTION_SIZE).ravel()
        signature = l2_normalise(grayscale - grayscale.mean(dtype=np.float32))
        previous_signature = signature_by_second.get(second)
        if (
            previous_signature is None
            or signature @ previous_signature < _MIN_UNCHANGED_CORRELATION
        ):
            signature_by_second[second] = signature
            yield frame


def make_too_long_error(path: Path) -> RefusedQueryError:
    return RefusedQueryError(
        path,
        f"a query can be at most {MAX_QUERY_HOURS} hours long. Choose a part with --from and --to",
    )
