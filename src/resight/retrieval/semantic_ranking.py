"""Rank contents by Temporal Context Aggregation over their semantic vectors.

The cosine similarity of video-level vectors selects a shortlist, to which the contents with the
most similar single frames are added. The shortlist is then scored by Chamfer similarity and by
neighbour expansion (see `temporal.reranking`). An image counts as a video with one frame.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, Ints
from resight.records import Similarity
from resight.retrieval.shortlist import find_nearest_frames
from resight.store.catalogue import IndexedFile
from resight.store.file_queries import SearchScope
from resight.store.sharded_store import ShardedStore
from resight.temporal.chamfer import compute_chamfer_matrix, find_best_matches
from resight.temporal.encoder import TemporalEncoder
from resight.temporal.reranking import (
    BACKGROUND_SAMPLE_SIZE,
    Background,
    blend_similarities,
    expand_neighbours,
)

SHORTLIST_SIZE = 256  # contents; also the pool of neighbours for expansion
_MIN_FRAME_SHORTLIST_SIZE = 64
_MAX_CLIP_FRAMES = 16  # of a query or a target; bounds the time of encoding the shortlist
_READ_BATCH_CONTENTS = 32
_MIN_IDENTICAL_SIMILARITY = 0.999


class SemanticQuery(NamedTuple):
    """The unit vectors of a query. A query that is only a vector is also its one frame."""

    video_vector: Floats  # (dims,) from the temporal encoder
    frame_vectors: Floats  # (frames, dims) from the temporal encoder
    raw_vectors: Floats | None = None  # (frames, dims) from the semantic model


class SemanticMatch(NamedTuple):
    files: list[IndexedFile]  # all have the same bytes
    similarity: float  # from -1 to 1
    time: float  # of the frame that is most similar to the query; for an image, the page index


class _Target(NamedTuple):
    files: list[IndexedFile]
    times: Floats
    raw_vectors: Floats


class SemanticRanker:
    """Ranks the contents of `store`. Create and use it within one `store.open_snapshot()`.

    With a `measure`, the score is that centred similarity alone, without neighbour expansion.
    Without `use_encoder`, frames are averaged even if the library has a trained encoder.
    """

    def __init__(
        self, store: ShardedStore, measure: Similarity | None = None, use_encoder: bool = True
    ) -> None:
        self._store = store
        self._measure = measure
        stored_encoder = store.get_semantic_encoder()
        self._encoder = stored_encoder if use_encoder else TemporalEncoder()
        self._uses_stored_encoder = use_encoder or not stored_encoder.is_trained

    def encode_query(self, raw_vectors: Floats) -> SemanticQuery:
        """Apply the temporal encoder to the (frames, dims) semantic vectors of a query."""
        [frame_vectors], [video_vector] = self._encoder.encode_clips([raw_vectors])
        indices = _spread_indices(len(raw_vectors))
        return SemanticQuery(video_vector, frame_vectors[indices], raw_vectors[indices])

    def rank_contents(
        self, query: SemanticQuery, count: int, scope: SearchScope
    ) -> list[SemanticMatch]:
        """Return the best `count` contents in `scope`, best first."""
        return self.score_contents(query, self.find_contents(query, count, scope), scope)[:count]

    def find_contents(self, query: SemanticQuery, count: int, scope: SearchScope) -> list[int]:
        """Return the shortlist for the best `count` contents in `scope`. An id may repeat.

        Single frames find an event within a long video, and contents that have no video-level
        vector yet or that are in a library with another encoder.
        """
        content_ids = []
        frame_shortlist_size = max(count, SHORTLIST_SIZE)
        if background := self._stored_background:
            probe = background.compute_probe(query.video_vector)
            content_ids = self._store.search_semantic_videos(probe, frame_shortlist_size, scope)
            frame_shortlist_size = max(count, _MIN_FRAME_SHORTLIST_SIZE)
        if query.raw_vectors is None:
            return content_ids
        neighbours = find_nearest_frames(
            self._store.search_semantic_frames, query.raw_vectors, frame_shortlist_size, scope
        )
        return content_ids + [neighbour.content_id for neighbour in neighbours]

    def score_contents(
        self, query: SemanticQuery, content_ids: Iterable[int], scope: SearchScope
    ) -> list[SemanticMatch]:
        """Return one match for each hash of `content_ids`, best first, with its files in `scope`.

        Contents without semantic vectors are omitted.
        """
        targets = sorted(self._load_targets(content_ids, query, scope), key=_get_hash)
        if not targets:
            return []
        frame_vectors, video_vectors = self._encoder.encode_clips(
            [target.raw_vectors for target in targets]
        )
        background = self._stored_background or self._fit_background(video_vectors)
        scores = self._score_targets(query, frame_vectors, video_vectors, background)
        query_direction = query.frame_vectors.mean(axis=0)
        matches = []
        for target, vectors, score in zip(targets, frame_vectors, scores.tolist(), strict=True):
            is_comparable = vectors.shape[1] == len(query_direction)
            best_index = (vectors @ query_direction).argmax() if is_comparable else 0
            matches.append(SemanticMatch(target.files, score, float(target.times[best_index])))
        return sorted(matches, key=lambda match: -match.similarity)

    @cached_property
    def _stored_background(self) -> Background | None:
        """The library's background, or None if it has no video-level vectors of this encoder."""
        if not self._uses_stored_encoder:
            return None
        sample = self._store.sample_semantic_videos(BACKGROUND_SAMPLE_SIZE)
        return self._fit_background(np.array(sample)) if sample else None

    def _fit_background(self, video_vectors: Floats) -> Background:
        # Whitening helps only neighbour expansion, and a trained encoder has its own.
        whiten = not (self._measure or self._encoder.is_trained)
        return Background.fit(video_vectors[:BACKGROUND_SAMPLE_SIZE], whiten)

    def _load_targets(
        self, content_ids: Iterable[int], query: SemanticQuery, scope: SearchScope
    ) -> Iterable[_Target]:
        """Return one target for each hash, with at most `_MAX_CLIP_FRAMES` frames."""
        files_by_content = self._store.get_files_by_content(dict.fromkeys(content_ids), scope)
        targets_by_hash: dict[str, _Target] = {}
        for content_id, times, vectors in self._iter_clips(files_by_content):
            indices = self._select_frames(query, vectors)
            target = _Target(files_by_content[content_id], times[indices], vectors[indices])
            targets_by_hash.setdefault(_get_hash(target), target)
        return targets_by_hash.values()

    def _iter_clips(self, content_ids: Iterable[int]) -> Iterator[tuple[int, Floats, Floats]]:
        """Yield (content id, times, semantic vectors) for each content that has any."""
        for batch in batched(content_ids, _READ_BATCH_CONTENTS, strict=False):
            frames = self._store.get_semantic_frames(batch)
            vectors = frames.vectors
            for content_id in np.unique(frames.content_ids).tolist():
                is_member = frames.content_ids == content_id
                yield content_id, frames.times[is_member], vectors[is_member]

    def _select_frames(self, query: SemanticQuery, raw_vectors: Floats) -> Ints:
        """Return the frame indices that represent a target.

        A long video is represented by the best match of each query frame, as in Chamfer
        similarity, so that its other scenes do not dilute an event.
        """
        is_long = len(raw_vectors) > _MAX_CLIP_FRAMES
        if is_long and query.raw_vectors is not None and self._measure in (None, "chamfer"):
            best_indices, _ = find_best_matches(query.raw_vectors, raw_vectors)
            return np.unique(best_indices)
        return _spread_indices(len(raw_vectors))

    def _score_targets(
        self,
        query: SemanticQuery,
        frame_vectors: list[Floats],
        video_vectors: Floats,
        background: Background,
    ) -> Floats:
        """Return the (targets,) similarities of encoded targets to `query`."""
        query_vector = background.transform_vectors(query.video_vector)
        video_vectors = background.transform_vectors(video_vectors)
        cosines = video_vectors @ query_vector
        direct: Floats = cosines
        if self._measure != "cosine" and query.raw_vectors is not None:
            query_frames = [background.transform_vectors(query.frame_vectors)]
            target_frames = background.transform_clips(frame_vectors)
            [direct] = compute_chamfer_matrix(query_frames, target_frames)
            if self._measure == "symmetric":
                direct = (direct + compute_chamfer_matrix(target_frames, query_frames)[:, 0]) / 2
        if self._measure:
            return direct
        # The query's own file is no neighbour, so a ranking does not depend on its presence.
        [indices] = np.nonzero(cosines < _MIN_IDENTICAL_SIMILARITY)
        indices = indices[np.argsort(-cosines[indices], kind="stable")]
        nodes = np.vstack([query_vector, video_vectors[indices]])
        expanded = expand_neighbours(nodes, 1 + SHORTLIST_SIZE)
        expanded_cosines = np.ones_like(cosines)
        expanded_cosines[indices] = expanded[1:] @ expanded[0]
        return blend_similarities(direct, expanded_cosines)


def _spread_indices(frame_count: int) -> Ints:
    """Return up to `_MAX_CLIP_FRAMES` evenly spaced frame indices."""
    return np.linspace(0, frame_count - 1, min(frame_count, _MAX_CLIP_FRAMES)).round().astype(int)


def _get_hash(target: _Target) -> str:
    return target.files[0].sha256
