"""The search for a `CombinedQuery`: embed its parts as terms, and rank the files by them."""

from collections.abc import Iterator
from functools import cached_property

from resight.api.combined_query import CombinedQuery
from resight.api.embedding import count_frame_dimensions
from resight.api.search_options import SearchOptions
from resight.errors import UsageError
from resight.media.query_input import QueryInput
from resight.numerics.arrays import Floats
from resight.records import Matches, ProgressCallback
from resight.retrieval.clip_loading import load_query_clip
from resight.retrieval.pipeline import SearchPipeline, SearchRequest, to_matches
from resight.retrieval.semantic_query import load_semantic_frames
from resight.retrieval.semantic_terms import (
    TEXT_WEIGHT,
    SemanticExamplesTerm,
    SemanticSpace,
    TextTerm,
    is_semantic_vector,
)
from resight.retrieval.term_ranking import (
    BaseSpace,
    ExampleTerm,
    Term,
    TermRanker,
    VectorSpace,
    build_vector_term,
)
from resight.verification.clip import Clip


def search_combined_query(
    pipeline: SearchPipeline, query: CombinedQuery, options: SearchOptions, request: SearchRequest
) -> Matches:
    """Return the best `request.top` files for `query`, best first."""
    options.check_combined_query(query.text)
    store = pipeline.store
    pending_count = store.get_cached_pending_count()
    with store.open_snapshot():
        if query.text is not None:
            try:
                store.require_semantic_vectors()
            except UsageError as error:
                raise UsageError(f"Cannot search by `text`: {error}") from None
        builder = _TermBuilder(pipeline, options, request.progress)
        terms, weights = zip(*builder.iter_weighted_terms(query), strict=True)
        results = TermRanker(store, terms, weights).rank_contents(request.top, request.scope)
        matches = to_matches(results, request.top)
        matches.is_ranking = True
        if any(isinstance(term.space, SemanticSpace) for term in terms):
            matches.unsearched = pending_count
    return matches


class _TermBuilder:
    """Embeds the parts of a query in the spaces that `options.semantic` selects."""

    def __init__(
        self, pipeline: SearchPipeline, options: SearchOptions, progress: ProgressCallback
    ) -> None:
        self._store = pipeline.store
        self._recipe = pipeline.recipe
        self._options = options
        self._progress = progress
        self._semantic_space = SemanticSpace(self._store)
        self._uses_semantic = options.semantic is not False and self._store.has_semantic_vectors()

    def iter_weighted_terms(self, query: CombinedQuery) -> Iterator[tuple[Term, float]]:
        """Yield the terms of `query` with their weights, in which an example counts 1."""
        if query.text is not None:
            text_weight = TEXT_WEIGHT * max(1, len(query.examples))
            yield TextTerm(self._semantic_space, query.text), text_weight
        semantic_examples = []
        for example in query.examples:
            if not isinstance(example, QueryInput):
                yield self._build_vector_term(example), 1
            elif self._uses_semantic:
                semantic_examples.append(
                    load_semantic_frames(self._load_clip(example), self._store)
                )
            else:
                yield ExampleTerm(self._base_space, self._load_clip(example).vectors), 1
        if semantic_examples:
            term = SemanticExamplesTerm(self._semantic_space, semantic_examples)
            yield term, len(semantic_examples)

    @cached_property
    def _base_space(self) -> BaseSpace:
        return BaseSpace(self._store, count_frame_dimensions(self._recipe))

    def _load_clip(self, example: QueryInput) -> Clip:
        with example.hide_temporary_path():
            return load_query_clip(example.media, self._options.span, self._recipe, self._progress)

    def _build_vector_term(self, vector: Floats) -> Term:
        spaces: list[VectorSpace] = [self._semantic_space] if self._uses_semantic else []
        if not self._options.semantic:
            spaces.append(self._base_space)
        terms = [term for space in spaces if (term := build_vector_term(space, vector))]
        if not terms:
            dimensions = {space.frame_dimensions for space in spaces}
            dimensions |= {space.video_dimensions for space in spaces}
            raise UsageError(
                f"The vector in `query` must have {' or '.join(map(str, sorted(dimensions)))} "
                f"dimensions, as `embed` returns for this library, got {len(vector)}."
            )
        return terms[0] if len(terms) == 1 or is_semantic_vector(terms[0]) else terms[1]
