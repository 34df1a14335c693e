"""Sentences that explain "no match" by naming the filters that excluded files."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from resight.api.search_options import SearchOptions
from resight.api.searchable import Searchable
from resight.files.paths import resolve_path
from resight.records import Answer, Verdict
from resight.text import format_count


class ExclusionNotes:
    """The notes for the queries of one search. `format_path` labels the `folder` filter."""

    def __init__(
        self, library: Searchable, options: SearchOptions, format_path: Callable[[Path], str]
    ) -> None:
        self._library = library
        self._options = options
        self._format_path = format_path

    def list_notes(self, answer: Answer, excluded_verdicts: Sequence[Verdict]) -> list[str]:
        """Return a sentence for each cause that excluded files from the results of `answer`."""
        notes = list(self._scope_notes)
        if answer.audio_timeline and self._videos_without_fingerprints:
            videos = format_count(self._videos_without_fingerprints, "video")
            notes.append(
                f"The audio of {videos} has no fingerprints. To add them, run index again."
            )
        if excluded_verdicts:
            verdicts = " or ".join(excluded_verdicts)
            notes.append(
                f"--verdict {self._options.verdict} excluded files with the verdict {verdicts}."
            )
        return notes

    @cached_property
    def _videos_without_fingerprints(self) -> int:
        return self._library.count_videos_without_fingerprints()

    @cached_property
    def _scope_notes(self) -> list[str]:
        """The notes that apply to every query. Computing them queries the library."""
        options = self._options
        filters = self._library.find_excluding_filters(options)
        notes = []
        if "folder" in filters and options.folder:
            directory = self._format_path(resolve_path(options.folder))
            notes.append(f"--folder {directory} excluded files outside that directory.")
        if "kind" in filters:
            other_kind = "videos" if options.kind == "image" else "images"
            notes.append(f"--kind {options.kind} excluded {other_kind}.")
        if "since" in filters:
            notes.append(f"--since {options.since} excluded files that are older or undated.")
        if "until" in filters:
            notes.append(f"--until {options.until} excluded files that are newer or undated.")
        return notes
