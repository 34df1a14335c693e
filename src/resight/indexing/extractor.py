"""Run one extraction job in a worker: decode frames, compute their features, and pack them.

A video is sampled at one frame per second and stored in *chunks* of one minute. Every frame has a
base vector and a thumbnail. A *key frame*, of which there is about one per shot, also has a larger
thumbnail and the cells that object search needs. An image is a single key frame.
"""

import itertools
import math
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2

from resight.errors import MediaError, ModelError, is_transient_error
from resight.features.base import Recipe
from resight.features.key_frames import select_key_frames
from resight.features.registry import build_recipe, load_parameters, load_recipe
from resight.features.tile_encoding import TileEncoder
from resight.indexing.messages import (
    ExtractionJob,
    JobDone,
    JobFailed,
    JobMessage,
    JobProgress,
    JobSplit,
    WorkerSetup,
)
from resight.media.letterbox import Picture, is_blank, remove_letterbox
from resight.media.opening import describe_failure, open_media
from resight.media.scaling import resize_pixels
from resight.media.source import FULL_SPAN, MediaSource, get_sample_index
from resight.media.thumbnails import encode_thumbnail, get_thumbnail_limits
from resight.numerics.arrays import Pixels, pack_vectors
from resight.records import Span
from resight.store.catalogue import MediaMetadata
from resight.store.frame_chunks import CHUNK_SECONDS, FrameChunk, PackedFrame

# Each part of a split job decodes from the preceding I-frame, so longer parts waste less work.
_MAX_PART_MINUTES = 10
_MAX_PART_COUNT = 1000  # overrides `_MAX_PART_MINUTES`, because a header can claim any duration
_PARTS_PER_WORKER = 4
_PROGRESS_INTERVAL_SECONDS = 0.5
_DOWNSAMPLED_SIZE_PIXELS = (48, 32)  # width and height at which frames are compared
_MAX_REPEAT_DIFFERENCE = 6  # of 255, in any pixel of a downsampled frame that repeats another


class Extractor:
    """Runs extraction jobs with the recipe and the vocabulary of one library."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._recipe = _load_worker_recipe(setup)
        if setup.tile_encoder is None:
            self._vocabulary = self._recipe.parameters.vocabulary
        else:
            self._vocabulary = TileEncoder.from_bytes(setup.tile_encoder).vocabulary

    def run_job(self, job: ExtractionJob) -> Iterator[JobMessage]:
        """Yield the messages of `job`, ending with `JobDone` or `JobFailed`.

        Raises `ModelError` if the network fails, since that is not caused by the file.
        """
        try:
            if job.audio == "only":
                from resight.indexing.audio_extraction import fingerprint_file

                yield fingerprint_file(Path(job.path))
                yield JobDone(None)
                return
            with open_media(Path(job.path)) as source:
                if job.first_minute == 0 and source.is_seekable:
                    job, *remaining_parts = _split_job(job, source.header_duration)
                    yield JobSplit(remaining_parts)
                else:
                    source.thread_count = 1 if source.is_seekable else job.idle_worker_count
                yield from self._extract_chunks(job, source)
        except ModelError:
            raise
        except Exception as error:  # one malformed file must not stop the run
            is_permanent = isinstance(error, MediaError) and not is_transient_error(error)
            yield JobFailed(describe_failure(error), is_permanent)

    def _extract_chunks(self, job: ExtractionJob, source: MediaSource) -> Iterator[JobMessage]:
        """Yield a chunk for each minute of `job` that is not stored, progress, and `JobDone`."""
        end_seconds = math.inf if job.end_minute is None else job.end_minute * CHUNK_SECONDS
        span = Span(job.first_minute * CHUNK_SECONDS, end_seconds)
        fingerprinter = None
        if job.audio == "with frames" and source.kind == "video" and span == FULL_SPAN:
            # Imported here, because a run with only images needs no video decoders.
            from resight.indexing.audio_extraction import SinglePassFingerprinter

            fingerprinter = SinglePassFingerprinter(source)
        frames = source.iter_frames(span, area=self._recipe.working_area)
        frames_by_minute = itertools.groupby(
            frames, lambda frame: get_sample_index(frame.time, 1) // CHUNK_SECONDS
        )
        frame_size = None
        reported_seconds = span.start  # position in the video
        last_report_time = time.monotonic()
        for minute, minute_frames in frames_by_minute:
            pictures = []
            for frame in minute_frames:
                frame_size = frame_size or frame.size
                if minute not in job.stored_minutes:
                    pictures.append(remove_letterbox(frame))
                if time.monotonic() > last_report_time + _PROGRESS_INTERVAL_SECONDS:
                    decoded_seconds = frame.time - reported_seconds
                    yield JobProgress(decoded_seconds / (source.header_duration or math.inf))
                    reported_seconds = frame.time
                    last_report_time = time.monotonic()
            if pictures:
                pictures = self._replace_blank_frame(pictures, source)
                yield FrameChunk(minute, self._pack_frames(pictures, source))

        if fingerprinter and fingerprinter.track:
            yield fingerprinter.track
        metadata = None
        if frame_size:
            metadata = MediaMetadata(
                source.kind, *frame_size, source.decoded_end, source.captured, source.damage
            )
        yield JobDone(metadata)

    def _replace_blank_frame(self, pictures: list[Picture], source: MediaSource) -> list[Picture]:
        """Return `pictures`, or the middle frame of a video of up to 1 s that starts blank.

        Such a video has only one sample, which may be the first frame of a fade-in.
        """
        has_one_sample = source.kind == "video" and source.decoded_end <= 1
        if not (has_one_sample and is_blank(pictures[0].pixels)):
            return pictures
        second_half = Span(source.decoded_end / 2, 1)
        frames = source.iter_frames(second_half, area=self._recipe.working_area)
        return [remove_letterbox(frame) for frame in frames] or pictures

    def _pack_frames(self, pictures: list[Picture], source: MediaSource) -> list[PackedFrame]:
        """Compute the base vectors, thumbnails and cells of one chunk's `pictures`."""
        # Inference runs once per chunk: alternating it with decoding would thrash the CPU cache.
        representative_indices = _find_representative_frames(pictures)
        distinct_indices = list(dict.fromkeys(representative_indices))
        distinct_features = self._recipe.extract_batch_features(
            [pictures[index].pixels for index in distinct_indices]
        )
        features_by_index = dict(zip(distinct_indices, distinct_features, strict=True))
        features = [features_by_index[index] for index in representative_indices]
        vectors = self._recipe.compute_base_vectors(features)

        is_image = source.kind == "image"
        key_frame_indices = range(len(pictures)) if is_image else select_key_frames(vectors)
        packed_frames = []
        for index, vector in enumerate(pack_vectors(vectors)):
            picture = pictures[index]
            is_key_frame = index in key_frame_indices
            cells = None
            if is_key_frame and self._recipe.supports_object_search:
                cells = self._recipe.compute_cells(features[index], self._vocabulary).to_bytes()
            thumbnail_limits = get_thumbnail_limits(is_image, is_key_frame)
            thumbnail = encode_thumbnail(picture.pixels, *thumbnail_limits)
            packed_frames.append(
                PackedFrame(picture.time, vector, picture.region, thumbnail, cells)
            )
        return packed_frames


_extractor: Extractor  # of this worker process


def load_extractor(setup: WorkerSetup) -> None:
    """Load the recipe that `run_job` uses in this worker process."""
    global _extractor
    _extractor = Extractor(setup)


def run_job(job: ExtractionJob) -> Iterator[JobMessage]:
    """Yield the messages of `job`. Call `load_extractor` first."""
    return _extractor.run_job(job)


def _load_worker_recipe(setup: WorkerSetup) -> Recipe:
    """Load the recipe, with its network on the inference server if `setup` names one."""
    if not setup.inference_server:
        return load_recipe(setup.recipe)
    from resight.indexing.inference_server import InferenceClient

    network = InferenceClient(setup.inference_server)
    return build_recipe(setup.recipe, load_parameters(setup.recipe), lambda _: network)


def _split_job(job: ExtractionJob, duration_seconds: float) -> list[ExtractionJob]:
    """Split `job` into ranges of minutes, omitting those that are already stored.

    The last part has no end, because `duration_seconds` comes from a header and may be wrong.
    The first and last parts are never omitted: they provide the frame size and the true duration.
    """
    minute_count = max(1, round(duration_seconds / CHUNK_SECONDS))
    target_count = 1 if job.idle_worker_count == 1 else job.idle_worker_count * _PARTS_PER_WORKER
    part_minutes = min(math.ceil(minute_count / target_count), _MAX_PART_MINUTES)
    part_minutes = max(part_minutes, minute_count // _MAX_PART_COUNT)
    parts = []
    for first_minute in range(0, minute_count, part_minutes):
        end_minute = first_minute + part_minutes
        is_last = end_minute >= minute_count
        is_stored = job.stored_minutes.issuperset(range(first_minute, end_minute))
        if first_minute == 0 or is_last or not is_stored:
            parts.append(
                job._replace(first_minute=first_minute, end_minute=None if is_last else end_minute)
            )
    return parts


def _find_representative_frames(pictures: list[Picture]) -> list[int]:
    """Return, for each frame, the index of the frame whose features it uses.

    A frame represents itself, unless it repeats the representative of the previous frame.
    """

    @cache
    def downsample_frame(index: int) -> Pixels:
        return resize_pixels(pictures[index].pixels, _DOWNSAMPLED_SIZE_PIXELS)

    representative_indices = [0]
    for index in range(1, len(pictures)):
        previous = representative_indices[-1]
        difference = cv2.norm(downsample_frame(index), downsample_frame(previous), cv2.NORM_INF)
        has_same_region = pictures[index].region == pictures[previous].region
        is_repeat = difference <= _MAX_REPEAT_DIFFERENCE and has_same_region
        representative_indices.append(previous if is_repeat else index)
    return representative_indices
