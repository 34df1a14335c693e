"""Run functions that may crash or hang in a child process, over its standard streams.

`multiprocessing` cannot identify the task that killed a worker or stop a single worker, and it
runs the caller's script again in each child.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from functools import cache
from queue import Queue
from typing import Any, NamedTuple, NoReturn, Self

from resight.errors import ResightError
from resight.runtime.system import tune_allocator
from resight.runtime.threads import register_after_fork

WORKER_TIMEOUT_SECONDS = 120  # without a reply or a heartbeat
_HEARTBEAT_INTERVAL_SECONDS = 0.5
_MAX_QUEUED_REPLIES = 32
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)
_PIPE_ERRORS = (EOFError, OSError, ValueError, pickle.UnpicklingError)

# A module-level function, or its "module:name" if the parent must not import that module.
type RemoteFunction[Result] = Callable[..., Result] | str


class _ReplyKind(Enum):
    """A request gets any number of heartbeats and items, then one result or one error."""

    HEARTBEAT = auto()
    ITEM = auto()
    RESULT = auto()
    ERROR = auto()


class WorkerLostError(Exception):
    """The worker crashed, was killed, or exceeded `WORKER_TIMEOUT_SECONDS`."""

    def __init__(self, timed_out: bool) -> None:
        super().__init__(f"hung for {WORKER_TIMEOUT_SECONDS} s" if timed_out else "crashed")
        self.timed_out = timed_out


class RemoteTracebackError(Exception):
    """The worker's formatted traceback, as the cause of an unexpected exception."""


class _ErrorEnvelope(NamedTuple):
    """An exception in transit from a worker to its parent."""

    error: Exception
    traceback_text: str | None

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """Wrap `error`, or a `RuntimeError` with its text if it does not survive pickling."""
        traceback_text = None
        if not isinstance(error, ResightError):
            import traceback

            traceback_text = "".join(traceback.format_exception(error))
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:
            error = RuntimeError(f"{type(error).__name__}: {error}")
        return cls(error, traceback_text)

    def raise_error(self) -> NoReturn:
        cause = RemoteTracebackError(self.traceback_text) if self.traceback_text else None
        raise self.error from cause


class WorkerProcess:
    """A child process that runs requests in order, and exits when its pipes close.

    Module state in the child persists between requests. One thread at a time may make requests.
    A request raises the remote function's exception, after which the worker is still usable,
    or `WorkerLostError`, after which it is closed.
    """

    def __init__(self, preload_modules: Sequence[str] = ()) -> None:
        """Start the process, which imports `preload_modules` without waiting for a request."""
        script = f"import {__name__} as worker; worker.{run_worker.__name__}()"
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", script, *preload_modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
                start_new_session=True,  # only the parent handles Ctrl-C
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise ResightError(f"A worker could not start ({error.strerror}).") from error
        self.pending_count = 0  # requests whose result has not been received
        self._waited_seconds = 0

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call[Result](self, function: RemoteFunction[Result], *arguments: object) -> Result:
        """Return `function(*arguments)`, run in the worker. Pending results are discarded."""
        self.submit(function, *arguments)
        self.discard_results(keep_count=1)
        result: Result = self.receive_result()
        return result

    def stream[Item](
        self, function: RemoteFunction[Iterable[Item]], *arguments: object
    ) -> Generator[Item]:
        """Yield the items of `function(*arguments)` as the worker produces them.

        Closing the generator before its end closes the worker. Pending results are discarded.
        """
        self._send_request(function, arguments, is_stream=True)
        self.discard_results(keep_count=1)
        try:
            kind, value = self._receive_reply()
            while kind is _ReplyKind.ITEM:
                yield value
                kind, value = self._receive_reply()
        except GeneratorExit:
            self.close()
            raise
        if kind is _ReplyKind.ERROR:
            value.raise_error()

    def submit(self, function: RemoteFunction[object], *arguments: object) -> None:
        """Request `function(*arguments)` without waiting. `receive_result` returns its value."""
        self._send_request(function, arguments, is_stream=False)

    def receive_result(self) -> Any:
        """Return the result, or raise the exception, of the oldest pending request."""
        kind, value = self._receive_reply()
        if kind is _ReplyKind.ERROR:
            value.raise_error()
        return value

    def discard_results(self, keep_count: int = 0) -> None:
        """Wait for all but the last `keep_count` pending requests, and ignore their outcomes."""
        while self.pending_count > keep_count:
            self._receive_reply()

    def kill(self) -> None:
        """End the process. Unlike the other methods, any thread may call this at any time."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """End the process and close its pipes."""
        self.kill()
        with suppress(OSError), self._process:
            pass

    def _send_request(
        self, function: RemoteFunction[object], arguments: tuple[object, ...], is_stream: bool
    ) -> None:
        assert self._process.stdin
        # Pickled twice, so that a request that fails to unpickle leaves the pipe in sync.
        request = pickle.dumps((function, arguments, is_stream))
        with self._monitor_transfer():
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            self.pending_count += 1

    def _receive_reply(self) -> tuple[_ReplyKind, Any]:
        """Return the next reply that is not a heartbeat."""
        assert self._process.stdout
        while True:
            with self._monitor_transfer():
                kind, value = pickle.load(self._process.stdout)
                if kind in (_ReplyKind.RESULT, _ReplyKind.ERROR):
                    self.pending_count -= 1
            if kind is not _ReplyKind.HEARTBEAT:
                return kind, value

    @contextmanager
    def _monitor_transfer(self) -> Iterator[None]:
        """Apply the timeout to one read or write, and close the worker if it does not complete."""
        self._waited_seconds = 0
        _get_monitored_workers().add(self)
        try:
            yield
        except BaseException as error:  # Ctrl-C also leaves the pipes in an unknown state
            self.close()
            if isinstance(error, _PIPE_ERRORS):
                raise WorkerLostError(self._waited_seconds >= WORKER_TIMEOUT_SECONDS) from None
            raise
        finally:
            _get_monitored_workers().discard(self)

    def _advance_timeout(self) -> None:
        self._waited_seconds += 1
        if self._waited_seconds >= WORKER_TIMEOUT_SECONDS:
            self.kill()


@cache
def _get_monitored_workers() -> set[WorkerProcess]:
    """Return the workers that a thread is waiting for. The first call starts their watchdog."""
    workers: set[WorkerProcess] = set()

    def run_watchdog() -> None:
        # Counting iterations instead of reading a clock excludes time spent suspended.
        while True:
            time.sleep(1)
            for worker in workers.copy():
                worker._advance_timeout()

    threading.Thread(target=run_watchdog, daemon=True).start()
    return workers


register_after_fork(_get_monitored_workers.cache_clear)


class ParentConnection:
    """A worker's end of the pipes. A thread writes replies, so a full pipe does not delay work."""

    current: ParentConnection | None = None  # None outside a worker

    def __init__(self) -> None:
        self._reply_pipe = os.fdopen(os.dup(1), "wb", buffering=1 << 16)
        os.dup2(2, 1)  # output that a library prints must not corrupt the replies
        self._reply_queue: Queue[bytes] = Queue(_MAX_QUEUED_REPLIES)
        self.last_reply_time = time.monotonic()
        self.exit_stack = ExitStack()  # unwound when the parent closes the pipes or dies
        threading.Thread(target=self._write_replies, daemon=True).start()

    def receive_request(self) -> bytes:
        """Return the next pickled request. Raises `EOFError` if the parent has exited."""
        request: bytes = pickle.load(sys.stdin.buffer)
        return request

    def send_reply(self, kind: _ReplyKind, value: object = None) -> None:
        self._reply_queue.put(pickle.dumps((kind, value)))
        self.last_reply_time = time.monotonic()

    def _write_replies(self) -> None:
        try:
            while True:
                self._reply_pipe.write(self._reply_queue.get())
                if self._reply_queue.empty():  # consecutive replies wake the parent once
                    self._reply_pipe.flush()
        except OSError:  # the parent has exited
            os._exit(1)


def send_heartbeat() -> None:
    """Reset this worker's timeout, from a long loop. Does nothing outside a worker."""
    parent = ParentConnection.current
    if parent and time.monotonic() > parent.last_reply_time + _HEARTBEAT_INTERVAL_SECONDS:
        parent.send_reply(_ReplyKind.HEARTBEAT)


def run_worker() -> NoReturn:
    """Serve requests until the parent exits. The command line lists the modules to preload."""
    parent = ParentConnection.current = ParentConnection()
    tune_allocator()
    gc.disable()  # imports create many objects, and almost no garbage
    for module_name in sys.argv[1:]:
        with suppress(Exception):  # the request that needs the module reports the error
            importlib.import_module(module_name)
    gc.freeze()
    gc.enable()
    with parent.exit_stack, suppress(EOFError):
        while True:
            _handle_request(parent, parent.receive_request())
    os._exit(0)  # daemon threads may be in native code, where interpreter shutdown can abort


def _handle_request(parent: ParentConnection, request: bytes) -> None:
    try:
        function, arguments, is_stream = pickle.loads(request)
        if isinstance(function, str):
            module_name, function_name = function.split(":")
            function = getattr(importlib.import_module(module_name), function_name)
        result = function(*arguments)
        if is_stream:
            for item in result:
                parent.send_reply(_ReplyKind.ITEM, item)
            result = None
        parent.send_reply(_ReplyKind.RESULT, result)
    except Exception as error:
        parent.send_reply(_ReplyKind.ERROR, _ErrorEnvelope.from_error(error))
