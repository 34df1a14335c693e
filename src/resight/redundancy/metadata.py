"""Everything that a file stores besides the 8-bit frames and the audio that are compared."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

# Users see each name after "has" or "lacks", as in "has capture date".
DATE, PLACE, CAMERA, WORDS = "capture date", "capture place", "camera data", "captions or keywords"
DEPTH, TRANSPARENCY, COLOUR = "more bit depth", "transparency", "colour profile"
EMBEDDED = "embedded data"

MAX_LISTED_LABELS = 3
MAX_LABEL_LENGTH = 40


class LabelledValue(NamedTuple):
    label: str
    value: Hashable


@dataclass(slots=True)
class MetadataSet:
    """Values grouped by user-facing name. Data that cannot be parsed is stored as a digest."""

    values: defaultdict[str, set[Hashable]] = field(default_factory=lambda: defaultdict(set))
    explicit_defaults: set[str] = field(default_factory=set)

    def add(self, name: str, value: Hashable) -> None:
        """Add `value` under `name`, unless it is empty, zero or None."""
        if value:
            self.values[name].add(value)

    def add_digest(self, name: str, data: bytes | memoryview) -> None:
        self.add(name, hashlib.sha256(data).digest())

    def add_labelled(self, name: str, label: str, value: Hashable) -> None:
        """Add `value`, even an empty one, so that a difference is reported as "name (label)"."""
        self.add(name, LabelledValue(label, value))

    def add_labelled_digest(self, name: str, label: str, data: bytes | memoryview) -> None:
        self.add_labelled(name, label, hashlib.sha256(data).digest())

    def add_default(self, name: str) -> None:
        """Record that the file states the value that readers assume if `name` is absent.

        It equals the absence of `name`, and differs from any other value under `name`.
        """
        self.explicit_defaults.add(name)

    def find_exclusive_names(self, other: MetadataSet) -> list[str]:
        """Return the names under which this set has a value that `other` lacks."""
        names = [
            _format_name(name, exclusive_values)
            for name, values in self.values.items()
            if (exclusive_values := values - other.values.get(name, set()))
        ]
        defaults = self.explicit_defaults - self.values.keys()
        return names + sorted(defaults & other.values.keys())


def _format_name(name: str, values: Iterable[Hashable]) -> str:
    labels = sorted({value.label for value in values if isinstance(value, LabelledValue)})
    if not labels:
        return name
    listing = ", ".join(_format_label(label) for label in labels[:MAX_LISTED_LABELS])
    if len(labels) > MAX_LISTED_LABELS:
        listing += f" and {len(labels) - MAX_LISTED_LABELS} more"
    return f"{name} ({listing})"


def _format_label(label: str) -> str:
    """Truncate `label` and replace its control characters, because it comes from a file."""
    characters = label[:MAX_LABEL_LENGTH]
    return "".join(character if character.isprintable() else "?" for character in characters)
