"""Build retrieval tasks that score a temporal encoder as `resight evaluate --no-verify` does."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from devtools.embedded_footage import EmbeddedClip
from resight.evaluation.benchmark import BenchmarkQuery, build_ranked_benchmark
from resight.evaluation.runner import PreparedBenchmark
from resight.evaluation.vector_ranking import evaluate_vectors
from resight.numerics.arrays import Floats
from resight.records import Similarity
from resight.temporal.encoder import TemporalEncoder

SIMILARITIES = "cosine", "chamfer"
_COMPILATION_COUNT = 8


class RetrievalTask(NamedTuple):
    """A benchmark, and the base vectors of its files, each of shape (frames, dimensions)."""

    benchmark: PreparedBenchmark
    vectors_by_path: dict[Path, Floats]

    def score_encoder(self, encoder: TemporalEncoder, similarity: Similarity) -> float:
        """Return the mean average precision of `encoder` under `similarity`."""
        encoded = {
            path: encoder.encode_for_similarity(vectors, similarity)
            for path, vectors in self.vectors_by_path.items()
        }
        result = evaluate_vectors(
            self.benchmark,
            encoded.items(),
            lambda query_path, _: encoded[query_path],
            symmetric=similarity == "symmetric",
        )
        return next(iter(result.scores.values()))


def score_on_tasks(encoder: TemporalEncoder, tasks: list[RetrievalTask]) -> list[float]:
    """Score `encoder` on each of `tasks` under each of `SIMILARITIES`, in that nesting order."""
    return [
        task.score_encoder(encoder, similarity) for task in tasks for similarity in SIMILARITIES
    ]


def build_validation_tasks(clips: list[EmbeddedClip]) -> list[RetrievalTask]:
    """Build four tasks: cuts in clips, cuts in compilations, action classes and CCTV cameras."""
    one_clip_per_source = list({clip.source_id: clip for clip in clips}.values())
    single_shot_videos = [[clip] for clip in one_clip_per_source]
    compilations = [
        one_clip_per_source[offset::_COMPILATION_COUNT] for offset in range(_COMPILATION_COUNT)
    ]
    return [
        _build_cut_task(single_shot_videos),
        _build_cut_task(compilations),
        _build_event_task([clip for clip in clips if clip.dataset == "actions"]),
        _build_event_task([clip for clip in clips if clip.dataset == "cctv"]),
    ]


def _build_cut_task(videos: list[list[EmbeddedClip]]) -> RetrievalTask:
    """Build a task in which each edited cut must retrieve its video, which is a list of shots."""
    vectors_by_name = {}
    queries = []
    for video_index, shots in enumerate(videos):
        video_name = str(video_index)
        vectors_by_name[video_name] = np.vstack([shot.vectors for shot in shots])
        cuts = [cut for shot in shots for cut in shot.cut_vectors]
        for cut_index, cut in enumerate(cuts):
            query_name = f"{video_name}-{cut_index}"
            vectors_by_name[query_name] = cut
            queries.append(BenchmarkQuery(query_name, frozenset({video_name})))
    return _build_task(vectors_by_name, queries, queries_apart=True)


def _build_event_task(clips: list[EmbeddedClip]) -> RetrievalTask:
    """Build a task in which each clip must retrieve the other clips of its event.

    Clips from the query's source are ignored, unless that source is the whole event.
    """
    queries = []
    for query in clips:
        same_event = frozenset(
            str(clip.relative_path) for clip in clips if clip.event_id == query.event_id
        )
        if query.event_id == query.source_id:
            ignored_clips = [query]
        else:
            ignored_clips = [clip for clip in clips if clip.source_id == query.source_id]
        ignored = frozenset(str(clip.relative_path) for clip in ignored_clips)
        queries.append(BenchmarkQuery(str(query.relative_path), same_event - ignored, ignored))
    vectors_by_name = {str(clip.relative_path): clip.vectors for clip in clips}
    return _build_task(vectors_by_name, queries, queries_apart=False)


def _build_task(
    vectors_by_name: dict[str, Floats], queries: list[BenchmarkQuery], queries_apart: bool
) -> RetrievalTask:
    benchmark = build_ranked_benchmark({"mAP": queries}, "plain", queries_apart=queries_apart)
    prepared = PreparedBenchmark(benchmark, {name: Path(name) for name in vectors_by_name})
    return RetrievalTask(
        prepared, {Path(name): vectors for name, vectors in vectors_by_name.items()}
    )
