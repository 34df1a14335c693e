"""`Searchable`: the methods that `Library` and `Shards` have in common.

Methods validate their arguments and delegate. They import NumPy, FAISS and the decoders only
when called, which keeps `resight --help` fast.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from resight.api.search_filters import ScopeFilter, find_excluding_filters
from resight.api.search_options import SearchOptions, build_time_span
from resight.api.thumbnails import load_thumbnail_picture, read_thumbnail_jpeg
from resight.api.validation import resolve_path_argument, resolve_paths_argument
from resight.arguments import FiniteSeconds, PositiveInteger, Seconds, validate_methods
from resight.errors import UsageError
from resight.features.registry import load_recipe
from resight.files.file_state import compute_sha256
from resight.files.path_identity import SpellingResolver
from resight.files.paths import AnyPath, Paths, Query
from resight.media.decoder_process import decoder_pool
from resight.records import (
    Answer,
    ClusterBasis,
    Clustering,
    Decided,
    Decision,
    Duplicates,
    File,
    Kind,
    Matches,
    ProgressCallback,
    Similarity,
    Unread,
    Verdict,
    ignore_progress,
)
from resight.text import format_unsearched

if TYPE_CHECKING:
    from resight.api.batch_search import QueryOutcome
    from resight.media.letterbox import Picture
    from resight.media.query_input import QueryInput
    from resight.numerics.arrays import Floats
    from resight.retrieval.pipeline import SearchPipeline
    from resight.store.decision_store import DecisionStore
    from resight.store.shard import ShardHandle
    from resight.store.sharded_store import ShardedStore
    from resight.temporal.encoder import TemporalEncoder

_PACKAGE_PATHS = (str(Path(__file__).parents[1]),)  # a warning names the line of the caller


@validate_methods
class Searchable(ABC):
    """One or more libraries that can be searched, and checked for duplicates."""

    def __init__(self, recipe: str | None, device: str) -> None:
        self._requested_recipe = recipe
        self._device = device

    @property
    def recipe(self) -> str:
        """The name of the recipe that the library was created with."""
        return self._store.get_recipe_name(self._requested_recipe)

    def search(
        self,
        query: Query | Sequence[Query | float] | QueryInput | None = None,
        *,
        text: str | None = None,
        top: PositiveInteger = 10,
        start: FiniteSeconds = 0.0,
        end: Seconds | None = None,
        box: tuple[float, float, float, float] | None = None,
        folder: AnyPath | None = None,
        kind: Kind | None = None,
        since: date | None = None,
        until: date | None = None,
        oldest_first: bool = False,
        similarity: Similarity | None = None,
        verify: bool = True,
        verdict: Verdict = "similar",
        semantic: bool | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Matches:
        """Return the files that best match `query`, best first.

        Args:
            query: A path, the bytes of a file, an open binary file, a Pillow image or an RGB
                array of shape (height, width, channels). It can also be a vector from `embed`,
                or a list of examples that form one query. Every verdict is then "similar".
            text: A description to rank by, alone or together with `query`. It requires
                `index(semantic=True)`, and every verdict is "similar".
            top: The maximum number of matches.
            start, end: The time range of a video query, in seconds.
            box: (x, y, width, height) of an object to search for, in pixels of the upright
                image, or of the video frame at `start`.
            folder: Only match files at or below this path.
            kind: Only match files of this kind, "image" or "video".
            since, until: Only match files captured in this inclusive range of dates.
            oldest_first: Order the matches by capture date, with undated files last.
            similarity: Rank and score by this similarity measure alone.
            verify: If False, compare only vectors. Every verdict is then "similar".
            verdict: The weakest verdict to return: "copy", "related" or "similar".
            semantic: Whether examples and vectors are compared with the semantic vectors or, if
                False, with the base vectors. None uses semantic vectors if the library has them.
            progress: Called with each `Progress`. It may raise to cancel the search.
        """
        options = SearchOptions(
            top=top,
            start=start,
            end=end,
            box=box,
            folder=folder,
            kind=kind,
            since=since,
            until=until,
            oldest_first=oldest_first,
            similarity=similarity,
            verify=verify,
            verdict=verdict,
            semantic=semantic,
        )
        if text is None:
            matches = self.search_with_options(query, options, progress)
        else:
            from resight.api.combined_query import combine_parts

            matches = self.search_with_options(combine_parts(query, text), options, progress)
        if matches.unsearched:
            warnings.warn(format_unsearched(matches.unsearched), skip_file_prefixes=_PACKAGE_PATHS)
        return matches

    def search_many(
        self,
        queries: AnyPath | Iterable[Query],
        *,
        progress: ProgressCallback = ignore_progress,
        **options: Any,
    ) -> Iterator[Answer]:
        """Search for `queries` concurrently, and return an iterator of answers in query order.

        `options` are the keyword arguments of `search`. A directory stands for the media files
        below it. The answer to a query that cannot be read has an `error`.
        """
        outcomes = self.search_many_with_options(queries, SearchOptions(**options), progress)
        return (outcome.answer for outcome in outcomes)

    def embed(self, pictures: AnyPath | Iterable[Query], *, semantic: bool = False) -> Floats:
        """Return the unit vectors of `pictures`, with shape (picture count, dimensions).

        An image's row equals the vector that `export` would write for it. A video's row is the
        one vector of the library's temporal encoder. With `semantic`, both derive from the semantic
        vectors, which the library must have.
        """
        from resight.api.embedding import embed_media

        recipe_name, encoder = self._get_embedding_models()
        if semantic:
            with self._store.open_snapshot():
                self._store.require_semantic_vectors()
                encoder = self._store.get_semantic_encoder()
        return embed_media(pictures, load_recipe(recipe_name, self._device), encoder, semantic)

    def duplicates(
        self,
        *,
        against: AnyPath | None = None,
        prefer: Paths = (),
        progress: ProgressCallback = ignore_progress,
    ) -> Duplicates:
        """Find the spare files, the other whole copies, and the pairs that share a part.

        With `against`, find only copies between that directory and the rest of the library.
        Files in the `prefer` directories are never spare.
        """
        from resight.duplicates.finder import CrossSearchTarget, find_duplicates
        from resight.store.decision_policy import DecisionPolicy

        preferred_directories = resolve_paths_argument("prefer", prefer)
        for directory in preferred_directories:
            if not directory.is_dir():  # a typo must not leave files unprotected
                raise UsageError(
                    f"`prefer` must be a directory, got {directory}: no such directory."
                )
        recipe = self.recipe
        policy = DecisionPolicy(self._decision_store.load_decisions(), preferred_directories)
        if against is None:
            return find_duplicates(self._store, None, recipe, policy, progress)
        other_directory = resolve_path_argument("against", against)
        with self._index_in_cache(against, progress) as other_library:
            target = CrossSearchTarget(other_directory, other_library._store, self.pipeline)
            return find_duplicates(self._store, target, recipe, policy, progress)

    def cluster(
        self, *, by: ClusterBasis = "scene", progress: ProgressCallback = ignore_progress
    ) -> Clustering:
        """Partition the files `by` "scene" or, in a semantic library, by "topic".

        Copies are in one cluster. The media files need not be available.
        """
        from resight.clustering.partition import cluster_library

        return cluster_library(self._store, self.recipe, by, progress)

    def keep(self, file: AnyPath | int) -> Decision:
        """Record that `file` is never spare, even after it moves.

        `file` is a path, a file ID, or a directory, which stands for all files below it.
        """
        if not isinstance(file, int):
            path = resolve_path_argument("file", file)
            if path.is_dir():
                directory = SpellingResolver().resolve(path)
                return self._decision_store.add_decision("keep", Decided(directory, None))
        return self._decision_store.add_decision("keep", self._identify_file("file", file))

    def keep_both(self, first: AnyPath | int, second: AnyPath | int) -> Decision:
        """Record that neither of two files, given by path or ID, makes the other spare."""
        first_file = self._identify_file("first", first)
        second_file = self._identify_file("second", second)
        return self._decision_store.add_decision("keep both", first_file, second_file)

    def mark_distinct(self, first: AnyPath | int, second: AnyPath | int) -> Decision:
        """Record that two files, given by path or ID, are not duplicates, even after they move."""
        first_file = self._identify_file("first", first)
        second_file = self._identify_file("second", second)
        if first_file.sha256 == second_file.sha256:
            raise UsageError(
                f"{first_file.path} and {second_file.path} have the same bytes, so they are "
                "duplicates. To retain both, use `keep_both` (--keep-both)."
            )
        return self._decision_store.add_decision("not a duplicate", first_file, second_file)

    def decisions(self) -> list[Decision]:
        """Return the decisions that apply, oldest first, with the directories' current paths."""
        return self._decision_store.list_applicable()

    def undo_decision(self, id: int) -> None:
        """Delete the decision with this `id`."""
        self._decision_store.remove_decision(id)

    def file(self, id: int) -> File:
        """Return the indexed file with this `id`."""
        with self._store.open_snapshot():
            return self._store.get_file(id)

    def thumbnail(self, id: int, time: FiniteSeconds | None = None) -> bytes:
        """Return the stored JPEG of file `id` nearest to `time` seconds, by default a key frame."""
        return read_thumbnail_jpeg(self._store, id, time)

    def similarity_matrix(
        self,
        query: AnyPath,
        id: int,
        *,
        start: FiniteSeconds = 0.0,
        end: Seconds | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> bytes:
        """Return a JPEG of the frame similarities of `query` (rows) and file `id` (columns).

        `start` and `end` are the time range of the query, in seconds.
        """
        from resight.visualization.comparison import render_similarity_jpeg

        with self._store.open_snapshot():
            file = self._store.get_indexed_file(id)
            span = build_time_span(start, end)
            return render_similarity_jpeg(Path(query), span, file, self.pipeline, progress)

    def unread(self) -> Unread:
        """Count the files that indexing skipped, or read only in part."""
        with self._store.open_snapshot():
            return self._store.count_unread()

    @abstractmethod
    def close(self) -> None:
        """Release the open connections and indexes. A later call opens them again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The members below are for resight's own modules, and not part of the documented interface.

    def search_with_options(
        self, query: object, options: SearchOptions, progress: ProgressCallback
    ) -> Matches:
        """Run `search` with validated `options`."""
        decoder_pool.warm_up()  # a decoder process starts while the imports run
        from resight.api.search import search_query

        return search_query(self.pipeline, query, options, progress).matches

    def answer_combined_query(
        self,
        examples: Sequence[object],
        text: str | None,
        options: SearchOptions,
        progress: ProgressCallback,
    ) -> Answer:
        """Run `search` for one query of `examples` and `text`, and return a labelled answer."""
        from resight.api.combined_query import combine_parts

        query = combine_parts(examples, text)
        matches = self.search_with_options(query, options, progress)
        return Answer.from_combined_query(query.names, text, matches, self.unread())

    def search_many_with_options(
        self, queries: AnyPath | Iterable[Query], options: SearchOptions, progress: ProgressCallback
    ) -> Iterator[QueryOutcome]:
        """Run `search_many` with validated `options`, and also yield the excluded verdicts."""
        decoder_pool.warm_up()
        from resight.api.batch_search import search_queries

        return search_queries(self.pipeline, queries, options, self.unread(), progress)

    def find_excluding_filters(self, options: SearchOptions) -> list[ScopeFilter]:
        """Return the directory, kind and date filters in `options` that exclude any file."""
        return find_excluding_filters(self._store, options)

    def count_videos_without_fingerprints(self) -> int:
        """Return the number of indexed videos whose audio has not been read."""
        with self._store.open_snapshot():
            return self._store.count_videos_without_fingerprints()

    def load_stored_picture(self, id: int, time: float) -> Picture:
        """Return the decoded thumbnail of file `id` nearest to `time` seconds."""
        return load_thumbnail_picture(self._store, id, time)

    def list_file_paths(self) -> list[Path]:
        """Return the path of every indexed file."""
        with self._store.open_snapshot():
            files_by_hash = self._store.get_files_by_hash()
        return [file.path for files in files_by_hash.values() for file in files]

    @cached_property
    def pipeline(self) -> SearchPipeline:
        """The search pipeline. The first access loads the recipe."""
        from resight.retrieval.pipeline import SearchPipeline
        from resight.verification.classifier import load_thresholds

        return SearchPipeline(
            self._store, load_recipe(self.recipe, self._device), load_thresholds(self.recipe)
        )

    @cached_property
    def _store(self) -> ShardedStore:
        from resight.store.sharded_store import ShardedStore

        return ShardedStore(dict(enumerate(self._open_shards())))

    @property
    def _decision_store(self) -> DecisionStore:
        from resight.store.decision_store import DecisionStore

        return DecisionStore(lambda: self._store)

    def _get_embedding_models(self) -> tuple[str, TemporalEncoder]:
        """Return the name of the recipe, and the temporal encoder."""
        with self._store.open_snapshot():
            return self.recipe, self._store.get_temporal_encoder()

    def _identify_file(self, parameter: str, file: AnyPath | int) -> Decided:
        """Return the path and SHA-256 by which a decision refers to a path or a file ID."""
        if isinstance(file, int):
            indexed_file = self.file(file)
            return Decided(indexed_file.path, indexed_file.sha256)
        path = resolve_path_argument(parameter, file)
        sha256 = compute_sha256(path).hex()
        return Decided(SpellingResolver().resolve(path), sha256)

    @abstractmethod
    def _open_shards(self) -> Sequence[ShardHandle]: ...

    @abstractmethod
    def _index_in_cache(self, directory: AnyPath, progress: ProgressCallback) -> Searchable:
        """Return an up-to-date cached library of `directory`, with this library's recipe."""
