"""Detect numbered image sequences, which editors import as one clip up to the first gap."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import resize_pixels
from resight.numerics.arrays import Floats

# Each minimum is the shortest run of consecutive numbers that can be a sequence.
MIN_NAMED_FRAME_COUNT = 2  # the name says "frame"
MIN_PADDED_FRAME_COUNT = 4  # renderers pad numbers with zeros
MIN_UNPADDED_FRAME_COUNT = 10
MIN_CAMERA_FRAME_COUNT = 24  # a time-lapse; a shorter run is a burst
SAMPLE_WINDOW_COUNT = 6  # positions in a run at which neighbours are compared
THUMBNAIL_SIZE = 16, 16

_FRAME_WORD = re.compile(r"(?<![a-z])frames?[ _.-]?$", re.IGNORECASE)
_CAMERA_STEM = re.compile(r"[A-Z_][A-Z0-9_]{3}[0-9]{4,5}")  # IMG_0001, DSC00001, P1010001
_LAST_NUMBER = re.compile(r"(.*[^0-9])?([0-9]{1,12})([^0-9]*)", re.DOTALL)


class IndexedContent(NamedTuple):
    """What the library stores about the contents of a file."""

    sha256: str
    is_image: bool
    load_thumbnail: Callable[[], Picture]


class SequenceDetector:
    """Classifies `contents`, the indexed files of one directory.

    A sequence is a run of consecutively numbered images in which neighbours resemble each other.
    Numbered photos of different subjects, and numbered copies of one file, are not sequences.
    """

    def __init__(self, contents: Mapping[Path, IndexedContent]) -> None:
        self._checks_by_path: dict[Path, Callable[[], bool]] = {}
        for prefix, run in _iter_numbered_runs(contents):
            check_run = cache(partial(_is_sequence, prefix, run, contents))
            self._checks_by_path.update(dict.fromkeys(run, check_run))

    def is_frame(self, path: Path) -> bool:
        """Return whether `path` is in a sequence. Only thumbnails of its own run are loaded."""
        return path in self._checks_by_path and self._checks_by_path[path]()


def _iter_numbered_runs(
    contents: Mapping[Path, IndexedContent],
) -> Iterator[tuple[str, list[Path]]]:
    """Yield each run of consecutively numbered images, with the text before its numbers."""
    numbered_paths = defaultdict[tuple[str, str], list[tuple[int, Path]]](list)
    for path, content in contents.items():
        if content.is_image and (match := _LAST_NUMBER.fullmatch(path.stem)):
            prefix, digits, suffix = match.groups("")
            numbered_paths[prefix, suffix + path.suffix].append((int(digits), path))
    for (prefix, _), series in numbered_paths.items():
        for run in _split_at_gaps(sorted(series)):
            yield prefix, run


def _split_at_gaps(series: list[tuple[int, Path]]) -> list[list[Path]]:
    """Split (number, path) pairs, in ascending order, into runs of consecutive numbers."""
    # A number minus its index is constant within a run.
    runs = groupby(enumerate(series), key=lambda entry: entry[1][0] - entry[0])
    return [[path for _, (_, path) in run] for _, run in runs]


def _is_sequence(prefix: str, run: list[Path], contents: Mapping[Path, IndexedContent]) -> bool:
    if _FRAME_WORD.search(prefix):
        return len(run) >= MIN_NAMED_FRAME_COUNT
    if _CAMERA_STEM.fullmatch(run[0].stem):
        min_frame_count = MIN_CAMERA_FRAME_COUNT
    elif re.match(r"0[0-9]|[0-9]{4}", run[0].stem.removeprefix(prefix)):
        min_frame_count = MIN_PADDED_FRAME_COUNT  # a leading zero, or four or more digits
    else:
        min_frame_count = MIN_UNPADDED_FRAME_COUNT
    if len(run) < min_frame_count or len({contents[path].sha256 for path in run}) == 1:
        return False
    return _is_continuous([contents[path] for path in run])


def _is_continuous(run: list[IndexedContent]) -> bool:
    """Return whether at least half of the sampled pairs of neighbours in `run` are similar."""
    starts = set(np.linspace(0, len(run) - 3, SAMPLE_WINDOW_COUNT, dtype=int).tolist())
    similarities = [
        _are_similar(first, second)
        for start in starts
        for first, second in pairwise(map(_load_pixels, run[start : start + 3]))
    ]
    return 2 * sum(similarities) >= len(similarities)


def _load_pixels(content: IndexedContent) -> Floats:
    """Return the thumbnail of `content` in grayscale, with the shape `THUMBNAIL_SIZE`."""
    pixels = np.atleast_3d(resize_pixels(content.load_thumbnail().pixels, THUMBNAIL_SIZE))
    return np.asarray(pixels.mean(axis=2), np.float32)


def _are_similar(first: Floats, second: Floats) -> bool:
    """Return whether two images differ by at most half of what independent images would."""
    return bool(np.var(first - second) <= (np.var(first) + np.var(second)) / 2)
