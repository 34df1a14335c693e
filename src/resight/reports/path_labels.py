"""Labels that identify files in a report without disclosing their absolute paths."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from resight.files.paths import resolve_path

# The directory part of a POSIX, drive-letter or UNC path.
_ABSOLUTE_DIRECTORY = re.compile(r"""(?<![\w./\\:])(?:[A-Za-z]:|\\)?[/\\](?:[^\s/\\'"]+[/\\])+""")


class PathLabeler:
    """Labels files by their paths relative to the indexed directory.

    A library does not record which directories were indexed, so the root of the `file_paths`
    outside `known_directories` is their deepest common directory. If there are several roots,
    each label starts with the name of its root.
    """

    def __init__(self, file_paths: Iterable[Path], known_directories: Iterable[Path] = ()) -> None:
        roots = {resolve_path(directory) for directory in known_directories}
        parents = {path.parent for path in file_paths}
        uncovered_parents = {parent for parent in parents if not _find_root(parent, roots)}
        roots.update(_derive_roots(uncovered_parents))
        outermost_roots = sorted(root for root in roots if roots.isdisjoint(root.parents))
        self._root_names = _make_labels_unique(
            {root: _get_directory_name(root) for root in outermost_roots}
        )

    def get_label(self, path: Path) -> str:
        """Return the label of a file or directory. Outside every root, it is the last name."""
        root = _find_root(path, self._root_names)
        if root is None:
            return _get_directory_name(path)
        if path == root or len(self._root_names) > 1:
            return str(self._root_names[root] / path.relative_to(root))
        return str(path.relative_to(root))

    def redact_text(self, text: str, query_path: Path | None = None) -> str:
        """Return `text`, such as an error cause, with every absolute path made relative."""
        has_several_roots = len(self._root_names) > 1
        prefixes = {
            f"{root}{os.sep}": f"{name}{os.sep}" if has_several_roots else ""
            for root, name in self._root_names.items()
        }
        prefixes |= {str(root): name for root, name in self._root_names.items()}
        if query_path:
            prefixes[str(query_path)] = query_path.name
        for prefix in sorted(prefixes, key=len, reverse=True):
            boundary = "" if prefix.endswith(os.sep) else r"(?![\w/\\-])"
            pattern = rf"(?<![\w./\\]){re.escape(prefix)}{boundary}"
            text = prefixes[prefix].join(re.split(pattern, text))
        return _ABSOLUTE_DIRECTORY.sub("", text)


def label_by_name(paths: Iterable[Path]) -> dict[Path, str]:
    """Return a unique label for each path: its name, after its directory's if names collide."""
    unique_paths = dict.fromkeys(paths)
    name_counts = Counter(path.name for path in unique_paths)
    labels = {}
    for path in unique_paths:
        is_ambiguous = name_counts[path.name] > 1
        directory_name = _get_directory_name(resolve_path(path).parent) if is_ambiguous else ""
        labels[path] = str(Path(directory_name, path.name))
    return _make_labels_unique(labels)


def _derive_roots(directories: set[Path], depth: int = 1) -> list[Path]:
    """Return the common directory of each set of `directories` that share `depth` components.

    A path relative to a file system root or to `/home` is as revealing as an absolute one, so
    such a common directory is split into its subdirectories.
    """
    branches: defaultdict[tuple[str, ...], set[Path]] = defaultdict(set)
    for directory in directories:
        branches[directory.parts[:depth]].add(directory)
    roots = []
    for branch in branches.values():
        common = Path(os.path.commonpath(branch))
        if common == common.parent or common in resolve_path("~").parents:
            roots += _derive_roots(branch - {common}, len(common.parts) + 1)
        else:
            roots.append(common)
    return roots


def _find_root(path: Path, roots: set[Path] | Mapping[Path, str]) -> Path | None:
    return next((ancestor for ancestor in (path, *path.parents) if ancestor in roots), None)


def _get_directory_name(directory: Path) -> str:
    """Return the last component, or "~" in place of the account name of a home directory."""
    return "~" if directory == resolve_path("~") else directory.name


def _make_labels_unique(labels: Mapping[Path, str]) -> dict[Path, str]:
    """Append " (2)", " (3)" and so on to the labels that are already in use."""
    occurrence_counts: Counter[str] = Counter()
    used_labels = set(labels.values())
    unique_labels = {}
    for path, label in labels.items():
        occurrence_counts[label] += 1
        unique_label = label
        if occurrence_counts[label] > 1:
            while (unique_label := f"{label} ({occurrence_counts[label]})") in used_labels:
                occurrence_counts[label] += 1
        unique_labels[path] = unique_label
    return unique_labels
