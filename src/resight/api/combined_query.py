"""Parsing of a query that is not one file: a text, a vector, or several examples."""

import os
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from resight.api.queries import is_vector_matrix, iter_queries
from resight.errors import UsageError
from resight.media.query_input import QueryInput, load_query
from resight.media.source import UNLIMITED_AREA
from resight.numerics.arrays import Floats, l2_normalise

MAX_EXAMPLE_COUNT = 100


@dataclass(frozen=True, slots=True)
class CombinedQuery:
    """The parts of one query. An example is a file, an image in memory or a unit vector."""

    examples: tuple[QueryInput | Floats, ...]
    text: str | None = None

    @property
    def names(self) -> tuple[str | int, ...]:
        """The path of each example or, if it has none, its index."""
        return tuple(
            os.fspath(example.original_path)
            if isinstance(example, QueryInput) and example.original_path
            else index
            for index, example in enumerate(self.examples)
        )


def parse_query(query: object, area: int, parameter: str = "query") -> QueryInput | CombinedQuery:
    """Return `query` as one file or image, or as a combination. See `load_query` for `area`.

    A list or a tuple holds several examples.
    """
    if isinstance(query, CombinedQuery):
        return query
    if _is_vector(query) or _is_example_list(query):
        return combine_parts(query, None, area, parameter)
    return load_query(query, area, parameter)


def combine_parts(
    query: object, text: str | None, area: int = UNLIMITED_AREA, parameter: str = "query"
) -> CombinedQuery:
    """Return the query of `text` and of `query`, which is None, one example or a list of them.

    A directory stands for the media files below it.
    """
    if not _is_example_list(query):
        query = [] if query is None else [query]
    examples = list(islice(iter_queries(query, parameter), MAX_EXAMPLE_COUNT + 1))
    if len(examples) > MAX_EXAMPLE_COUNT or (not examples and text is None):
        raise UsageError(
            f"`{parameter}` must have from 1 to {MAX_EXAMPLE_COUNT} examples, "
            f"got {'more' if examples else 'none'}."
        )
    return CombinedQuery(tuple(_parse_example(item, area, parameter) for item in examples), text)


def _is_example_list(value: object) -> bool:
    return (isinstance(value, list | tuple) and not _is_vector(value)) or is_vector_matrix(value)


def _parse_example(example: object, area: int, parameter: str) -> QueryInput | Floats:
    if _is_vector(example):
        return _parse_vector(example, parameter)
    return load_query(example, area, parameter)


def _is_vector(value: object) -> bool:
    """Return whether `value` is a one-dimensional array, or a list or tuple of numbers."""
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "uif"
    if not (isinstance(value, list | tuple) and value):
        return False
    return all(isinstance(element, Real) for element in value)


def _parse_vector(values: Any, parameter: str) -> Floats:
    """Return `values` as a float32 unit vector, or raise `UsageError` if it has no direction."""
    try:
        vector = np.array(values, np.float64)
    except OverflowError:  # an integer that is too large for a float
        vector = np.array([np.inf])
    if not np.isfinite(vector).all():
        raise UsageError(f"The vector in `{parameter}` must be finite, but has NaN or infinity.")
    if not vector.any():
        raise UsageError(f"The vector in `{parameter}` must have an element other than zero.")
    # Dividing by the largest element first prevents overflow and underflow in the norm.
    return l2_normalise((vector / np.abs(vector).max()).astype(np.float32))
