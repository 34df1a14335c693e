"""Run blocking library calls on threads, and cancel them through their progress callback.

A *task* is a function that takes a progress callback. After cancellation, the callback raises an
exception, which stops the task. A task in a `RequestPool` lasts only as long as its request. A
*job* is a task that continues after its request, even if the page is closed.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from fastapi import HTTPException, Request

from resight.errors import LibraryBusyError, ResightError
from resight.records import CleanReport, Progress, ProgressCallback, UndoReport

_DISCONNECT_POLL_INTERVAL_SECONDS = 0.1

JobKind = Literal["find", "clean", "undo", "semantic", "cluster"]
JobResult = CleanReport | UndoReport | None
JobTask = Callable[[ProgressCallback], JobResult]


class _TaskCancelledError(ResightError):
    pass


class RequestPool:
    """A fixed number of threads. Further requests queue, which bounds the memory in use."""

    def __init__(self, thread_count: int, shutdown_event: threading.Event) -> None:
        self._executor = ThreadPoolExecutor(thread_count)
        self._shutdown_event = shutdown_event

    async def run[Result](
        self, request: Request, task: Callable[[ProgressCallback], Result]
    ) -> Result:
        """Return the result of `task`. Cancel it if the client disconnects or the server stops."""
        cancel_event = threading.Event()

        def raise_if_cancelled(_: Progress) -> None:
            if cancel_event.is_set():
                raise _TaskCancelledError

        future = asyncio.wrap_future(self._executor.submit(task, raise_if_cancelled))
        try:
            while True:
                await asyncio.wait([future], timeout=_DISCONNECT_POLL_INTERVAL_SECONDS)
                if future.done():
                    return future.result()
                if self._shutdown_event.is_set() or await request.is_disconnected():
                    raise HTTPException(503, "The server is stopping.")
        finally:
            cancel_event.set()  # stops a running task
            future.cancel()  # discards a queued task


@dataclass(slots=True)
class Job:
    """The status of a background job, which continues while the page is closed."""

    number: int
    kind: JobKind
    state: Literal["running", "stopping", "cancelled", "failed", "done"] = "running"
    progress: Progress | None = None
    error: str | None = None
    result: JobResult = None

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "stopping")


class JobRunner:
    """Run one job at a time, and keep the status of the latest one."""

    def __init__(self, shutdown_event: threading.Event) -> None:
        self.latest_job: Job | None = None
        self._shutdown_event = shutdown_event
        self._start_lock = threading.Lock()

    def start_job(self, kind: JobKind, task: JobTask) -> Job:
        """Start `task` on a new thread. Raise `LibraryBusyError` if another job is active."""
        with self._start_lock:
            previous_job = self.latest_job
            if previous_job and previous_job.is_active:
                raise LibraryBusyError("Another job is running. Wait for it, or cancel it.")
            job = Job(previous_job.number + 1 if previous_job else 1, kind)
            self.latest_job = job
        threading.Thread(target=self._run_job, args=(job, task), daemon=True).start()
        return job

    def cancel_job(self) -> None:
        """Make the running job, if any, stop at its next progress report."""
        if self.latest_job and self.latest_job.state == "running":
            self.latest_job.state = "stopping"

    def _run_job(self, job: Job, task: JobTask) -> None:
        def record_progress(progress: Progress) -> None:
            job.progress = progress
            if job.state == "stopping" or self._shutdown_event.is_set():
                raise _TaskCancelledError

        try:
            job.result = task(record_progress)
        except _TaskCancelledError:
            job.state = "cancelled"
        except Exception as error:
            job.error = str(error) or type(error).__name__
            job.state = "failed"
            if not isinstance(error, ResightError):
                raise  # so that the traceback of an unexpected error is printed
        else:
            job.state = "done"
