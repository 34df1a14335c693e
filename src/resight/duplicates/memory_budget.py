"""Limit the memory that concurrent comparisons of full-size files use together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from resight.runtime.system import CGROUP_DIRECTORY

AVAILABLE_MEMORY_FRACTION = 0.5
CGROUP_LIMIT_FILES = "memory.max", "memory/memory.limit_in_bytes"  # cgroup versions 2 and 1


class MemoryBudget:
    """A thread-safe budget of `capacity_bytes`."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._reserved_bytes = 0
        self._condition = threading.Condition()

    @contextmanager
    def reserve(self, byte_count: int) -> Iterator[None]:
        """Block until `byte_count` bytes are free. A request above the capacity runs alone."""
        byte_count = min(byte_count, self._capacity_bytes)
        with self._condition:
            self._condition.wait_for(
                lambda: self._reserved_bytes + byte_count <= self._capacity_bytes
            )
            self._reserved_bytes += byte_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved_bytes -= byte_count
                self._condition.notify_all()


def create_memory_budget() -> MemoryBudget:
    """Return a budget for a fraction of the available memory, or of a container's lower limit."""
    from psutil import virtual_memory

    available_bytes = virtual_memory().available
    for name in CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            available_bytes = min(available_bytes, int((CGROUP_DIRECTORY / name).read_text()))
    return MemoryBudget(int(AVAILABLE_MEMORY_FRACTION * available_bytes))
