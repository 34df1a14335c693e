"""Find the matches that show the query's scene from another viewpoint or at another moment.

The decision uses only the two files, so it is the same in `compare` and in any library.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from resight.numerics.arrays import Floats
from resight.retrieval.candidates import Candidate
from resight.retrieval.matching import MIN_RELATED_INLIERS, MatchResult, create_match
from resight.store.sharded_store import ShardedStore
from resight.temporal.chamfer import find_best_matches
from resight.temporal.shots import select_changed_frames
from resight.verification.canvas import Registration
from resight.verification.classifier import SimilarityThresholds, choose_verdict
from resight.verification.clip import Clip
from resight.verification.keypoints import find_normalised_keypoints, fit_geometry
from resight.verification.scene_model import Appearance, load_scene_model

_MAX_FRAME_PAIR_COUNT = 3  # the most similar frames may be blank, or title cards
_MIN_SAME_VIEW_SIMILARITY = 0.5  # frames below it are separate chances of a false match


def add_scene_relations(
    query: Clip,
    candidates: list[Candidate],
    results: list[MatchResult],
    store: ShardedStore,
    thresholds: SimilarityThresholds,
) -> list[MatchResult]:
    """Return `results`, with the verdict `related` for each `similar` one that shares a scene.

    `candidates` is parallel to `results`.
    """
    matcher = _SceneMatcher(query, store, thresholds)
    updated_results = list(results)
    for index, (candidate, result) in enumerate(zip(candidates, results, strict=True)):
        if result.match.verdict != "similar":
            continue
        file = result.files[0]
        scene_time = matcher.find_scene_time(file.content_id)
        if scene_time is None and result.evidence and query.kind == file.metadata.kind == "image":
            pair = result.evidence[0].pair
            scene_time = pair.target.time if _shares_keypoints(query, pair) else None
        if scene_time is not None:
            verdict = choose_verdict(shares_copy=False, shares_scene=True)
            scene_match = create_match(file, verdict, candidate.similarity, scene_time)
            match = replace(
                result.match, verdict=verdict, score=scene_match.score, page=scene_match.page
            )
            updated_results[index] = result._replace(match=match)
    return updated_results


def _shares_keypoints(query: Clip, pair: Registration) -> bool:
    """Apply the keypoint test of `related`, which verification skips if whole images correlate."""
    target_keypoints = find_normalised_keypoints(pair.target.pixels, use_orb=True)
    fit = fit_geometry(query.get_keypoints(pair.query, use_orb=True), target_keypoints)
    return fit is not None and fit.inlier_count >= MIN_RELATED_INLIERS


class _SceneMatcher:
    """Applies the scene model to the samples of `query` and the frames of stored contents."""

    def __init__(self, query: Clip, store: ShardedStore, thresholds: SimilarityThresholds) -> None:
        self._query = query
        self._store = store
        self._model = load_scene_model(thresholds)
        # The model is calibrated on stored frames, of which there is one per second.
        _, self._sample_indices = np.unique(query.times.astype(int), return_index=True)
        self._vectors = query.vectors[self._sample_indices]
        self._view_count = _count_views(self._vectors)
        self._appearance_by_row: dict[int, Appearance] = {}

    def find_scene_time(self, content_id: int) -> float | None:
        """Return the time of a frame of the content that shows a scene of the query, or None.

        The cheapest tests come first, so that most thumbnails are never decoded.
        """
        model = self._model
        frames = self._store.get_frames(content_id)
        vectors = frames.vectors
        required_margin = model.compute_required_margin(self._view_count * _count_views(vectors))
        for query_row, frame_index, similarity in _iter_best_pairs(self._vectors, vectors):
            if similarity < model.compute_min_similarity(required_margin):
                break
            query_frame = self._get_appearance(query_row)
            max_margin = model.compute_max_margin(similarity, query_frame)
            if max_margin < required_margin or query_frame.is_graphic:
                continue
            frame = Appearance(self._store.load_picture(int(frames.ids[frame_index])).pixels)
            margin = model.compute_margin(similarity, query_frame, frame)
            if margin >= required_margin and not frame.is_graphic:
                return float(frames.times[frame_index])
        return None

    def _get_appearance(self, row: int) -> Appearance:
        if row not in self._appearance_by_row:
            sample = self._query.load_sample(int(self._sample_indices[row]))
            self._appearance_by_row[row] = Appearance(sample.pixels)
        return self._appearance_by_row[row]


def _count_views(vectors: Floats) -> int:
    return len(select_changed_frames(vectors, _MIN_SAME_VIEW_SIMILARITY))


def _iter_best_pairs(query: Floats, target: Floats) -> Iterator[tuple[int, int, float]]:
    """Yield (`query` row, `target` row, similarity), best first, each of another `target` view."""
    query_rows, similarities = find_best_matches(target, query)
    is_pending = np.ones(len(target), bool)
    for _ in range(_MAX_FRAME_PAIR_COUNT):
        if not is_pending.any():
            return
        row = int(np.where(is_pending, similarities, -np.inf).argmax())
        yield int(query_rows[row]), row, float(similarities[row])
        is_pending &= target @ target[row] < _MIN_SAME_VIEW_SIMILARITY
