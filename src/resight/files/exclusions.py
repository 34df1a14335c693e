"""Decide which paths a scan skips.

A path is excluded by the user's patterns, or because it is in a trash, thumbnail or version
control directory. The *cause* of an exclusion is the text that reports show for it.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from resight.errors import UsageError

JOURNAL_DIRECTORY_NAME = ".resight-journals"  # marks a destination of `clean` as trash
PARTIAL_COPY_PREFIX = ".resight-draft-"  # of a copy that `clean` has not finished

EXCLUDED = "excluded"
TRASH = "trash"
THUMBNAILS = "thumbnails"
VERSION_CONTROL = "version control"

_NAME_REGEX_BY_CAUSE = {
    TRASH: r"""\$recycle\.bin | recycler | [\#@.]recycle | \.trash(es|-\d+)? | \.dtrash
        | network\ trash\ folder | \.stversions | [\#.]snapshot | @recently-snapshot""",
    THUMBNAILS: r"@eadir | \.thumbnails | \.@__thumb | .*\.lrdata | __macosx",
    VERSION_CONTROL: r"\.(git|hg|svn|bzr|dvc|jj)",
}
_NAME_PATTERN_BY_CAUSE = {
    cause: re.compile(regex, re.VERBOSE | re.IGNORECASE)
    for cause, regex in _NAME_REGEX_BY_CAUSE.items()
}
_CAUSE_BY_LAST_PARTS = {(".local", "share", "Trash"): TRASH, (".cache", "thumbnails"): THUMBNAILS}
_ANDROID_TRASH_PREFIX = ".trashed-"


def classify_directory(directory: Path) -> str | None:
    """Return `TRASH`, `THUMBNAILS` or `VERSION_CONTROL`, or None for an ordinary `directory`."""
    for last_parts, cause in _CAUSE_BY_LAST_PARTS.items():
        if directory.parts[-len(last_parts) :] == last_parts:
            return cause
    for cause, pattern in _NAME_PATTERN_BY_CAUSE.items():
        if pattern.fullmatch(directory.name):
            return cause
    return TRASH if os.path.lexists(directory / JOURNAL_DIRECTORY_NAME) else None


class ExclusionRules:
    """The built-in exclusions, and patterns that act like a .gitignore file in each directory."""

    def __init__(self, patterns: Mapping[Path, Iterable[str]]) -> None:
        """Compile `patterns`, whose keys are directories, from the outermost to the innermost."""
        self._spec_by_directory = {}
        for directory, lines in patterns.items():
            from pathspec import GitIgnoreSpec

            try:
                self._spec_by_directory[directory] = GitIgnoreSpec.from_lines(lines)
            except ValueError as error:
                raise UsageError(f"{error}. Write it as in a .gitignore file.") from error

    def find_exclusion_cause(self, path: str, is_directory: bool) -> str | None:
        """Return why `path` is excluded, or None. A "!" pattern overrides a built-in exclusion."""
        is_excluded = self._match_patterns(path, is_directory)
        if is_excluded is not None:
            return EXCLUDED if is_excluded else None
        if is_directory:
            return classify_directory(Path(path))
        name = os.path.basename(path)  # noqa: PTH119 (faster, and this runs for every file)
        return TRASH if name.startswith((_ANDROID_TRASH_PREFIX, PARTIAL_COPY_PREFIX)) else None

    def _match_patterns(self, path: str, is_directory: bool) -> bool | None:
        """Return whether the innermost matching pattern excludes `path`, or None if none match."""
        for directory, spec in reversed(self._spec_by_directory.items()):
            if not Path(path).is_relative_to(directory):
                continue
            relative_path = Path(path).relative_to(directory).as_posix()
            if is_directory:
                relative_path += "/"
            is_excluded = spec.check_file(relative_path).include
            if is_excluded is not None:
                return is_excluded
        return None
