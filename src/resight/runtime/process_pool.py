"""A pool of worker processes, in which a crash or a timeout fails only one request."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Self
from weakref import WeakSet

from resight.errors import ResightError
from resight.runtime.threads import count_usable_cores
from resight.runtime.worker_process import RemoteFunction, WorkerProcess

_MAX_DEFAULT_SIZE = 8  # each worker may hold two images at full resolution

# Holds idle workers between two pools. It exists only within `reuse_workers`.
_standby_pool: ProcessPool | None = None


@contextmanager
def reuse_workers() -> Iterator[None]:
    """Let new pools adopt the workers that `ProcessPool.donate_idle_workers` gives up.

    An adopted worker has already imported NumPy and the decoders. The setting applies to the whole
    process, so it is meant for a command. Workers that no pool adopts are closed on exit.
    """
    global _standby_pool
    previous_pool = _standby_pool
    with ProcessPool(max_idle_count=_MAX_DEFAULT_SIZE) as _standby_pool:
        try:
            yield
        finally:
            _standby_pool = previous_pool


class ProcessPool:
    """Starts a worker whenever none is idle, and reuses it. Any thread may use the pool."""

    def __init__(
        self,
        size: int | None = None,
        *,
        preload_modules: Sequence[str] = (),
        initialise_worker: Callable[[WorkerProcess], None] | None = None,
        max_idle_count: int | None = None,
    ) -> None:
        """Create an empty pool.

        `size` is the number of tasks that `start` runs at once; the default is one per core, up
        to 8. Each new worker imports `preload_modules` and is passed to `initialise_worker`.
        Released workers beyond `max_idle_count` are closed.
        """
        self.size = size or min(count_usable_cores(), _MAX_DEFAULT_SIZE)
        self._preload_modules = preload_modules
        self._initialise_worker = initialise_worker
        self._max_idle_count = max_idle_count
        self._is_closed = False
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        """Drop all workers and threads without stopping them: they belong to the parent."""
        self._lock = threading.Lock()
        self._workers: WeakSet[WorkerProcess] = WeakSet()
        self._idle_workers: deque[WorkerProcess] = deque()
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread_count = 0

    def call[Result](self, function: RemoteFunction[Result], *arguments: object) -> Result:
        """Run `WorkerProcess.call` on an idle or new worker."""
        worker = self.acquire()
        try:
            return worker.call(function, *arguments)
        finally:
            self.release(worker)

    def stream[Item](
        self, function: RemoteFunction[Iterable[Item]], *arguments: object
    ) -> Generator[Item]:
        """Run `WorkerProcess.stream` on an idle or new worker."""
        worker = self.acquire()
        try:
            yield from worker.stream(function, *arguments)
        finally:
            self.release(worker)

    def start[Result](self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Queue `task(*arguments)` for one of `size` local threads. It may `call` and `stream`."""
        future: Future[Result] = Future()
        with self._lock:
            self._require_open()
            self._tasks.put(partial(self._run_task, future, partial(task, *arguments)))
            if self._thread_count < self.size:
                # `ThreadPoolExecutor` would run every queued task before the interpreter exits.
                threading.Thread(target=self._run_tasks, daemon=True).start()
                self._thread_count += 1
        return future

    def acquire(self) -> WorkerProcess:
        """Return an idle or new worker, for the caller's exclusive use until `release`."""
        self._require_open()
        if worker := self._pop_idle_worker():
            return worker
        standby_worker = _standby_pool._pop_idle_worker() if _standby_pool else None
        worker = standby_worker or WorkerProcess(self._preload_modules)
        try:
            with self._lock:
                self._require_open()
                self._workers.add(worker)
            if self._initialise_worker:
                self._initialise_worker(worker)
        except BaseException:
            worker.close()
            raise
        return worker

    def release(self, worker: WorkerProcess) -> None:
        """Return `worker` to the pool, or close it if it is dead, busy or surplus."""
        with self._lock:
            is_full = len(self._idle_workers) == self._max_idle_count
            if worker.is_alive and not (worker.pending_count or is_full or self._is_closed):
                self._idle_workers.append(worker)
                return
        worker.close()

    def warm_up(self) -> None:
        """Start a worker if none is idle, so that its imports overlap the caller's."""
        self.release(self.acquire())

    def donate_idle_workers(self) -> None:
        """Give up the idle workers to later pools. Does nothing outside `reuse_workers`."""
        if standby_pool := _standby_pool:
            while worker := self._pop_idle_worker():
                with self._lock:
                    self._workers.discard(worker)
                standby_pool.release(worker)

    def close(self) -> None:
        """Cancel queued tasks and kill all workers. Running requests raise `WorkerLostError`."""
        with self._lock:
            self._is_closed = True
            workers = list(self._workers)
            for _ in range(self._thread_count):
                self._tasks.put(None)
        for worker in workers:
            worker.kill()
        with suppress(IndexError):
            while True:
                self._idle_workers.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pop_idle_worker(self) -> WorkerProcess | None:
        with suppress(IndexError):
            while not (worker := self._idle_workers.pop()).is_alive:
                worker.close()
            return worker
        return None

    def _require_open(self) -> None:
        if self._is_closed:
            raise ResightError("The work was stopped: its process pool is closed.")

    def _run_tasks(self) -> None:
        while task := self._tasks.get():
            task()
            del task  # frees its arguments while the thread is idle

    def _run_task[Result](self, future: Future[Result], task: Callable[[], Result]) -> None:
        if self._is_closed:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
