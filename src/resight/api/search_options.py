"""The options of a search, validated once for the Python, command-line and HTTP interfaces."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any, get_args

from resight.arguments import (
    FiniteSeconds,
    PositiveInteger,
    Seconds,
    build_argument_error,
    validate_argument,
    validate_methods,
)
from resight.errors import UsageError
from resight.files.paths import AnyPath
from resight.records import Kind, Similarity, Span, Verdict
from resight.text import parse_box, parse_date_range, parse_time

DEFAULT_TOP = 10
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # strongest first


@validate_methods
@dataclass(frozen=True, slots=True, kw_only=True)
class SearchOptions:
    """The keyword arguments of `Library.search`. An invalid value raises UsageError.

    A `verdict` of None returns the same matches as "similar". The two differ only in reports,
    which list `similar` results as matches if the user asked for them.
    """

    top: PositiveInteger = DEFAULT_TOP
    start: FiniteSeconds = 0.0
    end: Seconds | None = None
    box: tuple[float, float, float, float] | None = None
    folder: AnyPath | None = None
    kind: Kind | None = None
    since: date | None = None
    until: date | None = None
    oldest_first: bool = False
    similarity: Similarity | None = None
    verify: bool = True
    verdict: Verdict | None = None
    semantic: bool | None = None  # False ignores the library's semantic vectors

    def __post_init__(self) -> None:
        build_time_span(self.start, self.end)
        if self.box is not None and not _is_valid_box(self.box):
            raise build_argument_error("box", "four finite numbers (x, y, width, height)", self.box)
        if self.since and self.until and f"{self.since:%F}" > f"{self.until:%F}":
            raise UsageError(
                f"`since` ({self.since:%F}) must not be later than `until` ({self.until:%F})."
            )
        if not self.verify and self.verdict not in (None, "similar"):
            raise UsageError(
                f"`verdict` {self.verdict!r} requires verification. "
                "Omit `verdict`, or omit `verify=False` (--no-verify)."
            )

    def check_combined_query(self, text: str | None) -> None:
        """Raise `UsageError` unless these options suit a combined query with `text`, if any."""
        if text is not None and not text.strip():
            raise build_argument_error("text", "a description", text)
        if text is not None and self.semantic is False:
            raise UsageError(
                "`text` (--text) cannot be combined with `semantic=False` (--no-semantic)."
            )
        is_set_by_parameter = {
            "box": self.box is not None,
            "similarity": self.similarity is not None,
            "verdict": self.verdict not in (None, "similar"),
        }
        for parameter, is_set in is_set_by_parameter.items():
            if is_set:
                raise UsageError(
                    f"`{parameter}` (--{parameter}) requires a query that is one file. A text, a "
                    "vector or several examples give a ranking, in which every verdict is similar."
                )

    @property
    def span(self) -> Span:
        """The time range of a video query, in seconds."""
        return build_time_span(self.start, self.end)

    @property
    def accepted_verdicts(self) -> tuple[Verdict, ...]:
        """The requested verdict and all stronger ones."""
        return VERDICTS[: VERDICTS.index(self.verdict or "similar") + 1]


def parse_search_options(
    *,
    top: int,
    start: str,
    end: str | None,
    box: str | None,
    folder: AnyPath | None,
    kind: Kind | None,
    since: str | None,
    until: str | None,
    oldest_first: bool,
    similarity: Similarity | None,
    verify: bool,
    verdict: Verdict | None,
    semantic: bool | None,
) -> SearchOptions:
    """Return the options of a command or request, which gives times, box and dates as text.

    A year or a month means its first day in `since`, and its last day in `until`.
    """
    return SearchOptions(
        top=top,
        start=parse_time_argument("from", start),
        end=None if end is None else parse_time_argument("to", end),
        box=None if box is None else _parse_argument("box", box, parse_box),
        folder=folder,
        kind=kind,
        since=None if since is None else _parse_argument("since", since, parse_date_range)[0],
        until=None if until is None else _parse_argument("until", until, parse_date_range)[1],
        oldest_first=oldest_first,
        similarity=similarity,
        verify=verify,
        verdict=verdict,
        semantic=semantic,
    )


def build_time_span(start: float, end: float | None) -> Span:
    """Return the non-empty span from `start` to `end` seconds. An `end` of None is unbounded."""
    span = Span(start, math.inf if end is None else end)
    if span.end <= span.start:
        raise UsageError(
            "`end` (--to) must be later than `start` (--from), "
            f"got start={span.start:g} s and end={span.end:g} s."
        )
    return span


def parse_time_argument(parameter: str, text: str) -> float:
    """Return the seconds in `text`, or raise a `UsageError` that names `parameter`."""
    seconds = _parse_argument(parameter, text, parse_time)
    validate_argument(parameter, FiniteSeconds, seconds)
    return seconds


def _parse_argument[Value](parameter: str, text: str, parse: Callable[[str], Value]) -> Value:
    """Return `parse(text)`, adding the name of `parameter` to its `UsageError`."""
    try:
        return parse(text)
    except UsageError as error:
        raise UsageError(f"Invalid `{parameter}`: {error}") from None


def _is_valid_box(box: Any) -> bool:
    try:
        return len(box) == 4 and all(map(math.isfinite, box))
    except TypeError, OverflowError:
        return False
