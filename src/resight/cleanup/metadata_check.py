"""Check external metadata again just before a move."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from resight.files.external_metadata import (
    ExternalMetadata,
    ExternalMetadataReader,
    find_pair_blocker,
)
from resight.files.sidecars import get_normalised_stem, is_live_pair
from resight.records import Move

# Listing a directory before every move would be quadratic. A directory with n entries is listed
# again after n / ENTRIES_LISTED_PER_READ reads. A sidecar created in between stays where it is.
ENTRIES_LISTED_PER_READ = 200


class MoveVerifier:
    """Compares the current attributes and sidecars of spare files with those of their keepers."""

    def __init__(self, planned_moves: Iterable[Move]) -> None:
        self._keeper_by_spare = {move.file.path: move.keep for move in planned_moves}
        self._reader = ExternalMetadataReader()
        self._read_counts = Counter[Path]()

    def find_blocker(self, move: Move) -> str | None:
        """Return why `move`, one of the planned moves, would now lose information, or None."""
        spare_metadata = self._read_metadata(move.file.path)
        keeper_metadata = self._read_metadata(move.keep)
        if descriptions := spare_metadata.describe_exclusive_items(keeper_metadata):
            return f"it has {descriptions[0]}, which {move.keep} lacks"
        for sidecar in move.sidecars:
            if sidecar not in spare_metadata.movable_sidecars:
                return f"its sidecar {sidecar.name} is missing, or may belong to another file"
        return find_pair_blocker(move.file.path, spare_metadata, self._keeper_by_spare)

    def _read_metadata(self, path: Path) -> ExternalMetadata:
        directory = path.parent
        if self._read_counts[directory]:
            with suppress(OSError):  # read_metadata reports it
                entry_count = len(self._reader.get_index(directory).names)
                if self._read_counts[directory] * ENTRIES_LISTED_PER_READ >= entry_count:
                    self._reader.invalidate_index(directory)
                    self._read_counts[directory] = 0
        self._read_counts[directory] += 1
        return self._reader.read_metadata(path)


def group_inseparable_moves(moves: Iterable[Move]) -> list[list[Move]]:
    """Partition `moves` into batches that must succeed or fail as a whole.

    The halves of a Live Photo form one batch. Every other move is a batch of its own.
    """
    moves_by_stem = defaultdict[tuple[Path, str], list[Move]](list)
    for move in moves:
        path = move.file.path
        moves_by_stem[path.parent, get_normalised_stem(path.name)].append(move)
    batches = []
    for candidates in moves_by_stem.values():
        name_pairs = combinations((move.file.path.name for move in candidates), 2)
        if any(is_live_pair(*names) for names in name_pairs):
            batches.append(candidates)
        else:
            batches += [[move] for move in candidates]
    return batches
