"""Use all cores from one process, with thread pools."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from resight.runtime.system import get_cpu_quota

_MAX_CONCURRENT_TASKS = 4  # more threads would only wait for the GIL


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the container's quota allow."""
    visible_count = os.process_cpu_count() or 1
    return min(visible_count, get_cpu_quota() or visible_count)


def register_after_fork(reset_state: Callable[[], object]) -> None:
    """Call `reset_state` in each forked child, on platforms that can fork.

    A forked child has none of its parent's threads, and must not use its parent's pipes.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset_state)


@cache
def _get_shared_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count_usable_cores())


register_after_fork(_get_shared_executor.cache_clear)


class RefCountedContext:
    """Shares one context manager among `with` blocks that overlap, on any threads.

    The first block to enter calls `create_context` and enters it. The last to exit exits it.
    """

    def __init__(self, create_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._create_context = create_context
        self._exit_stack = ExitStack()
        self._lock = threading.Lock()
        self._reference_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._exit_stack.enter_context(self._create_context())
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._exit_stack.close()


@cache
def _get_blas_controller() -> Any:
    import numpy  # noqa: F401 (the controller finds only BLAS libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


# When images are processed in parallel, BLAS threads compete with ours: a search took twice as
# long. The limit applies to the whole process.
single_blas_thread = RefCountedContext(
    lambda: _get_blas_controller().limit(limits=1, user_api="blas")
)


def map_in_threads[Input, Output](
    function: Callable[[Input], Output], inputs: Iterable[Input]
) -> Iterator[Output]:
    """Yield `function` of each of `inputs` in order, computed on one thread per core.

    `function` should release the GIL. It must not call `map_in_threads`, since all calls share
    one executor and would deadlock. At most two inputs per core are read ahead.
    """
    with single_blas_thread:
        executor = _get_shared_executor()
        yield from executor.map(function, inputs, buffersize=2 * count_usable_cores())


@contextmanager
def prefetch_items[Item](items: Iterator[Item], count: int) -> Iterator[Iterator[Item]]:
    """Yield an iterator over `items`, which a thread reads `count` items ahead. None ends it.

    On exit the pending reads finish, so the final state of `items` does not depend on timing.
    """
    with ThreadPoolExecutor(1) as executor:
        results = executor.map(
            next, itertools.repeat(items), itertools.repeat(None), buffersize=count
        )
        yield iter(results.__next__, None)


def map_concurrently[Input, Output](
    function: Callable[[Input], Output], inputs: Iterable[Input]
) -> Iterator[Output]:
    """Yield `function` of each of `inputs` in order, computed on a few dedicated threads.

    This is for large tasks, such as a whole search. `function` may call `map_in_threads`.
    """
    thread_count = min(count_usable_cores(), _MAX_CONCURRENT_TASKS)
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield from executor.map(function, inputs, buffersize=4 * thread_count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
