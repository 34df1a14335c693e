"""Rank files for a query that is not one file: a text, a vector, or several examples.

Each part of such a query is a *term*. A file's similarity is the weighted mean of its similarities
to the terms. Nothing is verified, so every match is `similar`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from resight.numerics.arrays import Floats, l2_normalise
from resight.records import IMAGE_SPAN, Segment
from resight.retrieval.candidates import find_appearances
from resight.retrieval.matching import MatchResult, create_match
from resight.retrieval.shortlist import find_nearest_contents
from resight.store.catalogue import IndexedFile
from resight.store.file_queries import SearchScope
from resight.store.frames import FrameSet
from resight.store.sharded_store import ShardedStore
from resight.temporal.alignment import FrameTimes
from resight.temporal.chamfer import compute_chamfer
from resight.temporal.encoder import TemporalEncoder

_EXTRA_CANDIDATES = 20  # scoring reorders the shortlist, so it holds this many more contents
_WIDENING_FACTOR = 6


class VectorSpace(ABC):
    """The stored vectors of one model: those of frames, and those of `encoder` for videos."""

    def __init__(self, store: ShardedStore, frame_dimensions: int) -> None:
        self.store = store
        self.frame_dimensions = frame_dimensions

    @property
    @abstractmethod
    def encoder(self) -> TemporalEncoder: ...

    @cached_property
    def video_dimensions(self) -> int:
        return len(self.encoder.encode_video(np.ones((1, self.frame_dimensions), np.float32)))

    @abstractmethod
    def find_videos(self, vector: Floats, count: int, scope: SearchScope) -> list[int]:
        """Return about `count` contents whose video vector is near the unit `vector`."""

    def get_video_vector(self, content_id: int, frame_vectors: Floats) -> Floats:
        """Return the vector of the video whose frames have `frame_vectors` in this space."""
        return self.encoder.encode_video(frame_vectors)

    @abstractmethod
    def find_contents(self, vectors: Floats, count: int, scope: SearchScope) -> list[int]:
        """Return up to `count` contents with a frame near one of the (n, dims) unit `vectors`."""

    @abstractmethod
    def get_frames(self, content_id: int) -> FrameSet:
        """Return those frames of a content that have a vector in this space."""

    @abstractmethod
    def score_samples(self, vector: Floats, samples: FrameSet) -> Floats:
        """Return the (samples,) inner products of `vector` with all `samples` of one content."""


class Term(ABC):
    """One part of a query. `probe` is the (dims,) vector that stands for it in `space`."""

    def __init__(self, space: VectorSpace, probe: Floats) -> None:
        self.space = space
        self.probe = probe

    def prepare_scores(self, content_ids: list[int], scope: SearchScope) -> None:  # noqa: B027
        """Do the work that `score_content` needs for all of `content_ids` together, if any."""

    @abstractmethod
    def find_contents(self, count: int, scope: SearchScope) -> list[int]:
        """Return the ids of about `count` contents that are near this term."""

    @abstractmethod
    def score_content(self, file: IndexedFile, vectors: Floats) -> float:
        """Return the similarity to `file`, whose frames in `space` are (frames, dims) `vectors`."""


class BaseSpace(VectorSpace):
    """The recipe's base vectors, which every frame of every library has."""

    @property
    def encoder(self) -> TemporalEncoder:
        return self.store.get_temporal_encoder()

    def find_videos(self, vector: Floats, count: int, scope: SearchScope) -> list[int]:
        # The video index has no filters, so the search widens until enough videos pass them.
        video_count = count
        while True:
            video_ids = self.store.search_videos(vector, video_count)
            ids_in_scope = list(self.store.get_files_by_content(video_ids, scope))
            if len(ids_in_scope) >= count or len(video_ids) < video_count:
                return ids_in_scope
            video_count *= _WIDENING_FACTOR

    def get_video_vector(self, content_id: int, frame_vectors: Floats) -> Floats:
        return self.store.get_video_vector(content_id)

    def find_contents(self, vectors: Floats, count: int, scope: SearchScope) -> list[int]:
        return find_nearest_contents(self.store, vectors, count, scope)

    def get_frames(self, content_id: int) -> FrameSet:
        return self.store.get_frames(content_id)

    def score_samples(self, vector: Floats, samples: FrameSet) -> Floats:
        similarities: Floats = samples.vectors @ vector
        return similarities


class ExampleTerm(Term):
    """An image or a video, given as (frames, dims) `vectors`. It scores by Chamfer similarity."""

    def __init__(self, space: VectorSpace, vectors: Floats) -> None:
        super().__init__(space, vectors.mean(axis=0))
        self._vectors = vectors

    def find_contents(self, count: int, scope: SearchScope) -> list[int]:
        return self.space.find_contents(self._vectors, count, scope)

    def score_content(self, file: IndexedFile, vectors: Floats) -> float:
        return compute_chamfer(self._vectors, vectors)


class VideoVectorTerm(Term):
    """The unit `vector` of a whole video, from the library's temporal encoder.

    It says nothing about single frames, so its probe is zero.
    """

    def __init__(self, space: VectorSpace, vector: Floats) -> None:
        super().__init__(space, np.zeros(space.frame_dimensions, np.float32))
        self._vector = vector

    def find_contents(self, count: int, scope: SearchScope) -> list[int]:
        return [] if scope.kind == "image" else self.space.find_videos(self._vector, count, scope)

    def score_content(self, file: IndexedFile, vectors: Floats) -> float:
        if file.metadata.kind == "image":
            return -1.0
        return float(self.space.get_video_vector(file.content_id, vectors) @ self._vector)


class VectorTerm(Term):
    """A unit vector that may be a frame's or a whole video's. The higher similarity counts."""

    def __init__(self, space: VectorSpace, vector: Floats) -> None:
        super().__init__(space, vector)
        self._terms = ExampleTerm(space, vector[None]), VideoVectorTerm(space, vector)

    def find_contents(self, count: int, scope: SearchScope) -> list[int]:
        return [id for term in self._terms for id in term.find_contents(count, scope)]

    def score_content(self, file: IndexedFile, vectors: Floats) -> float:
        return max(term.score_content(file, vectors) for term in self._terms)


def build_vector_term(space: VectorSpace, vector: Floats) -> Term | None:
    """Return the term of a unit `vector`, or None if `space` has no vectors of its dimensions."""
    if len(vector) == space.frame_dimensions == space.video_dimensions:
        return VectorTerm(space, vector)
    if len(vector) == space.frame_dimensions:
        return ExampleTerm(space, vector[None])
    return VideoVectorTerm(space, vector) if len(vector) == space.video_dimensions else None


class TermRanker:
    """Ranks the contents of `store` for `terms`, which have the relative `weights`."""

    def __init__(
        self, store: ShardedStore, terms: Sequence[Term], weights: Sequence[float]
    ) -> None:
        self._store = store
        self._weighted_terms = [
            (term, weight / sum(weights)) for term, weight in zip(terms, weights, strict=True)
        ]

    def rank_contents(self, count: int, scope: SearchScope) -> list[MatchResult]:
        """Return the best `count` contents in `scope`, best first. Call it in a snapshot."""
        content_ids = self._find_candidates(count + _EXTRA_CANDIDATES, scope)
        files_by_content = self._store.get_files_by_content(dict.fromkeys(content_ids), scope)
        for term, _ in self._weighted_terms:
            term.prepare_scores(list(files_by_content), scope)
        scored_by_hash: dict[str, tuple[float, int]] = {}
        for content_id, files in files_by_content.items():
            file = files[0]._replace(content_id=content_id)  # the shard that has the vectors
            if (similarity := self._score_content(file)) is not None:
                scored_by_hash.setdefault(file.sha256, (similarity, content_id))
        # The hash breaks ties, so that the order of indexing has no effect.
        ranking = sorted(scored_by_hash.items(), key=lambda item: (-item[1][0], item[0]))
        return [
            self._build_result(content_id, files_by_content[content_id], similarity)
            for _, (similarity, content_id) in ranking[:count]
        ]

    @cached_property
    def _probes(self) -> dict[VectorSpace, Floats]:
        """The weighted sum of the terms' probes in each space."""
        probes: dict[VectorSpace, Floats] = {}
        for term, weight in self._weighted_terms:
            probes[term.space] = probes.get(term.space, 0) + weight * term.probe
        return probes

    def _find_candidates(self, count: int, scope: SearchScope) -> Iterable[int]:
        """Yield the contents that are near one term, and those that are near all together."""
        for term, _ in self._weighted_terms:
            yield from term.find_contents(count, scope)
        if len(self._weighted_terms) > 1:
            for space, probe in self._probes.items():
                yield from space.find_contents(l2_normalise(probe)[None], count, scope)

    def _score_content(self, file: IndexedFile) -> float | None:
        """Return the similarity to `file`, or None if it lacks the vectors of some term."""
        vectors = {space: space.get_frames(file.content_id).vectors for space in self._probes}
        if not all(map(len, vectors.values())):
            return None
        return sum(
            weight * term.score_content(file, vectors[term.space])
            for term, weight in self._weighted_terms
        )

    def _build_result(
        self, content_id: int, files: list[IndexedFile], similarity: float
    ) -> MatchResult:
        """Return the match of a content, with its best seconds or its best page."""
        samples = self._store.get_frames(content_id)
        similarities = np.sum(
            [space.score_samples(probe, samples) for space, probe in self._probes.items()], axis=0
        )
        match = create_match(files[0], "similar", similarity, samples.times[similarities.argmax()])
        if match.kind == "video":
            times = FrameTimes(samples.times, files[0].metadata.duration)
            spans = find_appearances(times, similarities)
            segments = tuple(Segment(IMAGE_SPAN, span, speed=None) for span in spans)
            match = replace(match, segments=segments)
        return MatchResult(match, files, similarity)
