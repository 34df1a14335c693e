"""Build training examples from a library: from pairs, from events, or from synthetic edits.

`training.examples` defines the terms clip, event and source. A source id is derived from a
content's SHA-256, so the split into training and validation sources survives re-indexing.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from resight.errors import UsageError
from resight.evaluation.name_resolution import NameResolver
from resight.evaluation.pair_tables import FilePair, read_pairs
from resight.evaluation.video_benchmarks import group_by_class
from resight.features.base import Recipe
from resight.features.semantic import embed_images
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import Floats, Pixels
from resight.numerics.disjoint_set import DisjointSet
from resight.records import Progress, ProgressCallback, Span
from resight.runtime.threads import map_in_threads
from resight.store.catalogue import Catalogue, IndexedFile
from resight.store.database import Database
from resight.store.frame_loading import load_stored_pictures
from resight.store.frames import FrameTable
from resight.store.semantic_index import SemanticIndex
from resight.store.semantic_vectors import is_semantic_library
from resight.training.augmentations import make_random_edit
from resight.training.examples import TrainingExamples

_MAX_LABELLED_CLIP_FRAMES = 256  # a longer clip is subsampled evenly
# Limits for the examples that are built from synthetic edits.
_MAX_CLIP_COUNT = 1000
_CLIP_SECONDS = 16
_CLIP_INTERVAL_SECONDS = 3 * _CLIP_SECONDS  # between the starts of the clips of a long video
_MAX_CUT_FRAMES = 5
_MAX_CUTS_PER_CLIP = 6
_MAX_TOTAL_CUTS = 1500
# The semantic model is 30 times slower, so its cuts are fewer, and have one frame.
_MAX_SEMANTIC_CLIP_COUNT = 200
_SEMANTIC_CUTS_PER_CLIP = 2


class _EditJob(NamedTuple):
    """An unedited clip, with everything that a thread needs to generate its edited cuts."""

    source: int
    vectors: Floats
    frames: list[Pixels]
    rng: Generator


class ExampleBuilder:
    """Builds `TrainingExamples` from the stored vectors and thumbnails of a library's videos.

    The clips have semantic vectors if the library has them, and otherwise base vectors.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._frame_table = FrameTable(database)
        self._is_semantic = is_semantic_library(database)
        videos = Catalogue(database).list_indexed_files("video")
        self._videos_by_path = {video.path: video for video in videos}

    def build_from_pairs(self, pair_table: Path) -> TrainingExamples:
        """Build examples from a table in which each row names two related videos.

        As in VCDB, four more columns may give the start and end time in each video. Videos that
        are connected through pairs form one event and one source, with their lowest source id.
        """
        examples = TrainingExamples(is_semantic=self._is_semantic)
        related_sources = DisjointSet[int]()
        clip_indices: dict[tuple[int, Span], int] = {}  # by content id and span

        def get_or_add_clip(video: IndexedFile, span: Span) -> int:
            key = video.content_id, span
            if key not in clip_indices:
                source = _get_source_id(video)
                clip_indices[key] = examples.add_clip(self._load_clip(video, span), source, source)
            return clip_indices[key]

        for pair in read_pairs(pair_table, NameResolver(self._videos_by_path), read_times=True):
            first_index, second_index = (
                get_or_add_clip(video, span) for video, span in self._resolve_pair(pair)
            )
            if first_index != second_index:
                examples.pairs.append((first_index, second_index))
            related_sources.merge_sets(
                examples.sources[first_index], examples.sources[second_index]
            )

        events_by_source: dict[int, int] = {}
        for source in examples.sources:
            if source not in events_by_source:
                members = related_sources.get_members(source)
                events_by_source |= dict.fromkeys(members, min(members))
        examples.events = [events_by_source[source] for source in examples.sources]
        examples.sources = examples.events.copy()
        return examples

    def build_from_events(self, events_directory: Path) -> TrainingExamples:
        """Build examples from `events_directory`, in which each subdirectory is an event.

        Each file or directory directly inside an event's directory is one source.
        """
        events = group_by_class(events_directory, self._videos_by_path)
        if not events:
            raise UsageError(
                f"`events` is {events_directory}, but the library has no video in a subdirectory "
                "of it. Put each event's videos in one subdirectory, and index them first."
            )
        examples = TrainingExamples(is_semantic=self._is_semantic)
        for paths_by_source in events.values():
            sources_by_content: dict[int, int] = {}
            clips = []
            for paths in paths_by_source:
                videos = [self._videos_by_path[path] for path in paths]
                source = min(map(_get_source_id, videos))
                for video in videos:
                    if video.content_id not in sources_by_content:
                        sources_by_content[video.content_id] = source
                        clips.append(self._load_clip(video, FULL_SPAN))
            sources = list(sources_by_content.values())
            examples.add_event(clips, min(sources), sources)
        return examples

    def build_from_edits(
        self, recipe: Recipe, seed: int, progress: ProgressCallback
    ) -> TrainingExamples:
        """Build examples without labels, by pairing clips with randomly edited cuts of themselves.

        `recipe` computes the base vectors of the cuts. Each video is one event and one source.
        """
        rng = np.random.default_rng(seed)
        clip_spans = self._sample_clip_spans(rng)
        cut_count = min(_MAX_CUTS_PER_CLIP, _MAX_TOTAL_CUTS // max(1, len(clip_spans)))
        jobs = (
            self._load_edit_job(video, span, recipe, clip_rng)
            for (video, span), clip_rng in zip(clip_spans, rng.spawn(len(clip_spans)), strict=True)
        )

        def run_edit_job(job: _EditJob) -> tuple[int, list[Floats]]:
            if self._is_semantic:
                cuts = _embed_edited_frames(job.frames, job.rng)
            else:
                cuts = embed_edited_cuts(job.frames, cut_count, recipe, job.rng)
            return job.source, [job.vectors, *cuts]

        examples = TrainingExamples(is_semantic=self._is_semantic)
        for done_count, (source, clips) in enumerate(map_in_threads(run_edit_job, jobs), 1):
            examples.add_event(clips, source)
            progress(Progress(done_count, len(clip_spans), unit="clips edited"))
        return examples

    def _sample_clip_spans(self, rng: Generator) -> list[tuple[IndexedFile, Span]]:
        """Return a bounded sample of spans of distinct videos. A long video has several."""
        videos_by_content = {video.content_id: video for video in self._videos_by_path.values()}
        clip_spans = []
        for video in videos_by_content.values():
            end_seconds = max(1, math.ceil(video.metadata.duration))
            for start in range(0, end_seconds, _CLIP_INTERVAL_SECONDS):
                clip_spans.append((video, Span(start, start + _CLIP_SECONDS)))
        max_count = _MAX_SEMANTIC_CLIP_COUNT if self._is_semantic else _MAX_CLIP_COUNT
        sampled_indices = rng.permutation(len(clip_spans))[:max_count]
        return [clip_spans[index] for index in sorted(sampled_indices)]

    def _load_edit_job(
        self, video: IndexedFile, span: Span, recipe: Recipe, rng: Generator
    ) -> _EditJob:
        frame_ids = self._frame_table.get_frames(video.content_id, span).ids.tolist()
        pixels_by_id = dict(load_stored_pictures(self._database, frame_ids, recipe.working_area))
        frames = [pixels_by_id[frame_id] for frame_id in frame_ids]
        return _EditJob(_get_source_id(video), self._load_clip(video, span), frames, rng)

    def _resolve_pair(self, pair: FilePair) -> Iterator[tuple[IndexedFile, Span]]:
        """Yield the two videos of `pair` with their spans, or raise an error that names its row."""
        row = pair.row
        for name, path, span in (pair.query, pair.match):
            if path is None:
                raise row.make_error(f"the library has no video {name!r}")
            video = self._videos_by_path[path]
            if span.length < 0 or span.start > video.metadata.duration:
                raise row.make_error(f"{name} has no span from {span.start:g} s to {span.end:g} s")
            yield video, span

    def _load_clip(self, video: IndexedFile, span: Span) -> Floats:
        if self._is_semantic:
            vectors = self._load_semantic_vectors(video, span)
        else:
            vectors = self._frame_table.get_frames(video.content_id, span).vectors
        stride = math.ceil(len(vectors) / _MAX_LABELLED_CLIP_FRAMES)
        return vectors[::stride].copy()

    def _load_semantic_vectors(self, video: IndexedFile, span: Span) -> Floats:
        """Return the vectors in `span` or, if there is none, the one nearest to it."""
        frames = SemanticIndex(self._database).get_frames([video.content_id])
        distances = np.abs(frames.times - frames.times.clip(span.start, span.end))
        vectors: Floats = frames.vectors[distances == distances.min()]
        return vectors


def embed_edited_cuts(
    footage: list[Pixels], count: int, recipe: Recipe, rng: Generator
) -> list[Floats]:
    """Return the (frames, dimensions) base vectors of `count` randomly edited cuts of `footage`.

    `footage` has one frame per second. A cut has up to five frames, and one cut in three is at
    double speed.
    """
    cuts = []
    for _ in range(count):
        speed = int(rng.choice([1, 1, 2]))
        frame_count = int(rng.integers(2, _MAX_CUT_FRAMES + 1))
        start = rng.integers(max(1, len(footage) - speed * (frame_count - 1)))
        apply_edit = make_random_edit(rng)
        edited_frames = [apply_edit(frame) for frame in footage[start::speed][:frame_count]]
        cuts.append(recipe.compute_base_vectors(recipe.extract_batch_features(edited_frames)))
    return cuts


def _embed_edited_frames(footage: list[Pixels], rng: Generator) -> list[Floats]:
    """Return the (1, dimensions) semantic vectors of a few randomly edited frames of `footage`."""
    indices = rng.integers(len(footage), size=_SEMANTIC_CUTS_PER_CLIP)
    return [embed_images([make_random_edit(rng)(footage[index])]) for index in indices]


def _get_source_id(video: IndexedFile) -> int:
    return int(video.sha256[:15], 16)  # 60 bits, which fit into an int64 tensor
