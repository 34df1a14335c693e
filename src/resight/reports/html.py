"""Self-contained HTML reports of searches, comparisons and duplicates.

Reports are meant to be shared, so they embed their images and contain no absolute path.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from resight.api.batch_search import QueryOutcome
from resight.api.search_options import SearchOptions
from resight.api.searchable import Searchable
from resight.errors import MediaError
from resight.features.registry import DEFAULT_RECIPE, compute_fingerprint
from resight.files.file_state import compute_sha256
from resight.files.paths import resolve_path
from resight.media.frame_access import render_preview
from resight.media.isolated_source import IsolatedSource
from resight.media.thumbnails import encode_thumbnail
from resight.numerics.arrays import Pixels
from resight.numerics.geometry import get_corners
from resight.records import (
    Answer,
    Box,
    Comparison,
    Duplicates,
    Match,
    Member,
    Verdict,
    format_query_label,
)
from resight.reports.exclusion_notes import ExclusionNotes
from resight.reports.listing import split_matches
from resight.reports.path_labels import PathLabeler, label_by_name
from resight.reports.summaries import format_box, iter_families
from resight.reports.templates import render_template
from resight.runtime.threads import map_concurrently
from resight.text import format_time
from resight.visualization.comparison import VERDICT_SUMMARIES
from resight.visualization.match_images import (
    DISPLAY_SIZE,
    annotate_frame_pair,
    draw_outlines,
    load_frame_pairs,
    read_picture,
)

# The packages whose versions can affect a result. Not every platform has all of them.
_REPORTED_PACKAGES = (
    "resight",
    "av",
    "pillow",
    "onnxruntime",
    "opencv-python-headless",
    "faiss-cpu",
)
_MAX_SIMILAR_FILES = 4
_JPEG_QUALITY = 85
_PREVIEW_AREA_PIXELS = 384 * 288


class _Figure(NamedTuple):
    jpeg: bytes
    caption: str


class _RenderedMatch(NamedTuple):
    match: Match
    figures: list[_Figure]  # pairs of a query frame and the corresponding frame of the match


class _Query(NamedTuple):
    path: Path
    is_video: bool
    start: float  # seconds; 0 for an image
    box: Box | None


class _QuerySection(NamedTuple):
    answer: Answer
    error: str | None = None
    sha256: str = ""
    matches: Sequence[_RenderedMatch] = ()
    similar: Sequence[_Figure] = ()
    # These two are set only if there is no match.
    query_jpeg: bytes = b""
    exclusion_notes: Sequence[str] = ()


def render_search_report(
    library: Searchable,
    outcomes: list[QueryOutcome],
    options: SearchOptions,
    directories: Iterable[Path] = (),
) -> bytes:
    """Return the HTML report of a search. `directories` are the indexed ones, if they are known."""
    labeler = PathLabeler(library.list_file_paths(), directories)
    builder = _SectionBuilder(library, options, labeler)
    return _render_page(
        "search",
        library.recipe,
        sections=list(map_concurrently(builder.build_section, outcomes)),
        option_descriptions=_describe_options(options, labeler),
        labeler=labeler,
        query_labels=_label_queries([outcome.answer for outcome in outcomes]),
    )


def _label_queries(answers: list[Answer]) -> list[str]:
    """Return a label without absolute paths for the query of each of `answers`."""
    names_by_answer = [
        answer.examples if answer.is_combined else [answer.query] for answer in answers
    ]
    labels_by_path = label_by_name(Path(str(name)) for names in names_by_answer for name in names)
    return [
        format_query_label([labels_by_path[Path(str(name))] for name in names], answer.text)
        for answer, names in zip(answers, names_by_answer, strict=True)
    ]


class _SectionBuilder:
    """Builds the section of each query in a search report, reading the query and its matches."""

    def __init__(self, library: Searchable, options: SearchOptions, labeler: PathLabeler) -> None:
        self._library = library
        self._options = options
        self._labeler = labeler
        self._exclusion_notes = ExclusionNotes(library, options, labeler.get_label)

    def build_section(self, outcome: QueryOutcome) -> _QuerySection:
        """Return the section of a query, or an error section if the query is unreadable."""
        answer = outcome.answer
        if answer.is_combined:
            return self._build_ranking_section(answer)
        path = Path(str(answer.query))
        cause = answer.error
        if not cause:
            try:
                return self._build_result_section(path, outcome)
            except MediaError as error:
                cause = f"could not be read for the report ({error.cause})"
        return _QuerySection(answer, error=self._labeler.redact_text(cause, path))

    def _build_ranking_section(
        self, answer: Answer, excluded_verdicts: tuple[Verdict, ...] = ()
    ) -> _QuerySection:
        """Return the section of a query without a picture. It shows the matches' thumbnails."""
        matches = [
            _RenderedMatch(match, [self._build_best_frame(match)]) for match in answer.matches
        ]
        notes = [] if matches else self._exclusion_notes.list_notes(answer, excluded_verdicts)
        return _QuerySection(answer, matches=matches, exclusion_notes=notes)

    def _build_best_frame(self, match: Match) -> _Figure:
        caption = match.path.name
        if match.kind == "video":
            caption += f" at {format_time(match.moment)}"
        return _Figure(self._library.thumbnail(match.id, match.moment), caption)

    def _build_result_section(self, path: Path, outcome: QueryOutcome) -> _QuerySection:
        if outcome.answer.audio_timeline and not outcome.answer.timeline:  # an audio file
            section = self._build_ranking_section(outcome.answer, outcome.excluded_verdicts)
            return section._replace(sha256=compute_sha256(path).hex())
        with IsolatedSource(path) as source:
            is_video = source.kind == "video"
        box = None if self._options.box is None else Box(*self._options.box)
        query = _Query(path, is_video, self._options.start if is_video else 0.0, box)
        listing = split_matches(outcome.answer.matches, self._options)
        section = _QuerySection(
            outcome.answer,
            matches=[self._render_match(query, match) for match in listing.matches],
            similar=[
                self._build_thumbnail(match) for match in listing.similar[:_MAX_SIMILAR_FILES]
            ],
            sha256=compute_sha256(path).hex(),
        )
        if listing.matches:
            return section
        return section._replace(
            query_jpeg=_render_query_jpeg(query, outcome.answer),
            exclusion_notes=self._exclusion_notes.list_notes(
                outcome.answer, outcome.excluded_verdicts
            ),
        )

    def _render_match(self, query: _Query, match: Match) -> _RenderedMatch:
        original_path = match.path if self._library.file(match.id).available else None
        load_thumbnail = partial(self._library.load_stored_picture, match.id)
        figures = []
        for pair in load_frame_pairs(query.path, match, original_path, load_thumbnail, query.start):
            query_pixels, match_pixels = annotate_frame_pair(pair, match, query.box)
            query_caption = "Query"
            if query.is_video:
                query_caption += f" at {format_time(pair.query.time)}"
            match_caption = match.path.name
            if match.kind == "video":
                match_caption += f" at {format_time(pair.match.time)}"
            if match.page:
                match_caption += f", page {match.page}"
            if not pair.is_original:
                match_caption += " (stored thumbnail: the file is unavailable)"
            figures.append(_Figure(_encode_jpeg(query_pixels), query_caption))
            figures.append(_Figure(_encode_jpeg(match_pixels), match_caption))
        return _RenderedMatch(match, figures)

    def _build_thumbnail(self, match: Match) -> _Figure:
        caption = f"{match.score:.2f} {self._labeler.get_label(match.path)}"
        return _Figure(self._library.thumbnail(match.id, match.moment), caption)


def _render_query_jpeg(query: _Query, answer: Answer) -> bytes:
    time = answer.timeline[0].query.middle if answer.timeline else query.start
    outlines = [get_corners(query.box)] if query.box else []
    return _encode_jpeg(draw_outlines(read_picture(query.path, time), outlines, []))


def _encode_jpeg(pixels: Pixels) -> bytes:
    width, height = DISPLAY_SIZE
    return encode_thumbnail(pixels, width * height, pixels.size, quality=_JPEG_QUALITY)


def _describe_options(options: SearchOptions, labeler: PathLabeler) -> list[str]:
    descriptions = []
    if options.box is not None:
        descriptions.append(f"the object in {format_box(Box(*options.box))}")
    if options.start:
        descriptions.append(f"query from {format_time(options.start)}")
    if options.end:
        descriptions.append(f"query up to {format_time(options.end)}")
    descriptions.append(f"top {options.top}")
    if options.verdict == "copy":
        descriptions.append("only copies")
    elif options.verdict == "related":
        descriptions.append("only copies and related files")
    if options.folder:
        descriptions.append(f"files below {labeler.get_label(resolve_path(options.folder))}")
    if options.kind:
        descriptions.append(f"only {options.kind}s")
    if options.since:
        descriptions.append(f"captured on or after {options.since}")
    if options.until:
        descriptions.append(f"captured on or before {options.until}")
    if options.oldest_first:
        descriptions.append("oldest first")
    if options.similarity:
        descriptions.append(f"ranked by {options.similarity} similarity")
    if not options.verify:
        descriptions.append("not verified, so every verdict is similar")
    return descriptions


def render_comparison_report(comparison: Comparison, recipe: str | None) -> bytes:
    """Return the HTML report of a comparison that was made with `recipe`."""
    labels_by_path = label_by_name(path for path in comparison.files if path)
    labels = [labels_by_path[path] if path else "in-memory input" for path in comparison.files]
    return _render_page(
        "comparison",
        recipe or DEFAULT_RECIPE,
        comparison=comparison,
        file_labels=labels,
        summary=VERDICT_SUMMARIES[comparison.verdict],
    )


def render_duplicates_report(
    library: Searchable, duplicates: Duplicates, directories: Iterable[Path] = ()
) -> bytes:
    """Return the HTML report of `duplicates`. `directories` are the indexed ones, if known."""
    paths = library.list_file_paths()
    paths += [path for family in iter_families(duplicates) for path in family.files]
    paths += [pair.folder for pair in duplicates.pairs]
    paths += [problem.path for problem in duplicates.skipped]

    def load_thumbnail(member: Member) -> bytes:
        if member.id is not None:
            return library.thumbnail(member.id)
        # A file outside the library has no stored thumbnail, and may be unreadable if unchecked.
        if member.role == "unchecked":
            return b""
        return render_preview(member.path, area=_PREVIEW_AREA_PIXELS)

    return _render_page(
        "duplicates",
        library.recipe,
        duplicates=duplicates,
        load_thumbnail=load_thumbnail,
        labeler=PathLabeler(paths, directories),
    )


def _render_page(template_name: str, recipe: str, **values: object) -> bytes:
    page = render_template(
        template_name,
        **values,
        created_at=f"{datetime.now(UTC):%F %H:%M} UTC",
        recipe=f"{recipe} ({compute_fingerprint(recipe)})",
        package_versions=_list_package_versions(),
    )
    return page.encode(errors="backslashreplace")


def _list_package_versions() -> list[str]:
    versions = []
    for package in _REPORTED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    return versions
