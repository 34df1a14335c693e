"""Record file contents that cannot be compared by meaning."""

import hashlib
import re
from collections.abc import Hashable

from resight.redundancy.metadata import EMBEDDED, MetadataSet

_NON_ZERO_BYTE = re.compile(rb"[^\0]")


def add_opaque_data(
    metadata: MetadataSet, identifier: Hashable, payload: bytes | memoryview, name: str = EMBEDDED
) -> None:
    """Add the digest of `payload` under `name`, qualified by the element's `identifier`."""
    metadata.add(name, (identifier, hashlib.sha256(payload).digest()))


def add_padding(metadata: MetadataSet, payload: bytes | memoryview) -> None:
    """Add the `payload` of a padding element, unless all its bytes are zero."""
    if _NON_ZERO_BYTE.search(payload):
        add_opaque_data(metadata, "padding", payload, "data in padding")
