"""Run indexing jobs on this machine. A decoder that crashes or hangs fails only its file."""

import shutil
import threading
from collections.abc import Callable
from typing import Protocol

from resight.errors import ResightError
from resight.indexing.messages import (
    ExtractionJob,
    JobDone,
    JobFailed,
    JobMessage,
    ServerAddress,
    WorkerLost,
    WorkerSetup,
)
from resight.runtime.process_pool import ProcessPool
from resight.runtime.worker_process import WorkerLostError, WorkerProcess

# By name, because only workers may import the decoders and the networks.
_EXTRACTION_MODULE = "resight.indexing.extractor"
_LOAD_EXTRACTOR = f"{_EXTRACTION_MODULE}:load_extractor"
_RUN_JOB = f"{_EXTRACTION_MODULE}:run_job"
_START_SERVER = "resight.indexing.inference_server:start_server"

# Receives each message with its job. A `ResightError`, which may have no job, ends the run.
MessageCallback = Callable[[ExtractionJob | None, JobMessage | ResightError], None]


class ExtractionPool(Protocol):
    """Runs jobs, and passes their messages to a `MessageCallback` on other threads.

    The last message of each job is `JobDone`, `JobFailed` or `WorkerLost`.
    """

    size: int  # the number of workers
    backlog: int  # the number of active files per worker that keeps it busy

    def submit(self, job: ExtractionJob) -> None: ...

    def close(self) -> None: ...


class LocalPool:
    """Runs jobs on a `ProcessPool`. With a GPU, one more process is the inference server."""

    backlog = 4

    def __init__(self, size: int, setup: WorkerSetup, deliver: MessageCallback) -> None:
        self.size = size
        self._setup = setup
        self._deliver = deliver
        self._extraction_pool = ProcessPool(
            size, preload_modules=[_EXTRACTION_MODULE], initialise_worker=self._initialise_worker
        )
        self._server_pool = ProcessPool(1)
        self._server_lock = threading.Lock()

    def submit(self, job: ExtractionJob) -> None:
        """Queue `job`. Its messages go to `deliver`."""
        self._extraction_pool.start(self._run_job, job)

    def close(self) -> None:
        """Kill the inference server and the workers that are not reused. Drop the queued jobs."""
        self._extraction_pool.donate_idle_workers()
        self._extraction_pool.close()
        self._server_pool.close()
        if server := self._setup.inference_server:
            shutil.rmtree(server.temporary_directory, ignore_errors=True)

    def _run_job(self, job: ExtractionJob) -> None:
        """Deliver the messages of `job`. The outcome is deferred, so that there is only one."""
        outcome: JobMessage | ResightError
        message: JobMessage
        try:
            for message in self._extraction_pool.stream(_RUN_JOB, job):
                if isinstance(message, JobDone | JobFailed):
                    outcome = message
                else:
                    self._deliver(job, message)
        except WorkerLostError as error:
            cause = f"the decoder {error}"
            # A job that hung in the audio decoder can succeed without it.
            is_retried = not error.timed_out or job.audio == "with frames"
            outcome = WorkerLost(cause) if is_retried else JobFailed(cause, is_permanent=False)
        except ResightError as error:
            outcome = error
        except Exception as error:  # from start-up, since a file's errors arrive as `JobFailed`
            outcome = ResightError(f"A worker could not start ({type(error).__name__}: {error}).")
        self._deliver(job, outcome)

    def _initialise_worker(self, worker: WorkerProcess) -> None:
        with self._server_lock:
            if self._setup.needs_inference_server and not self._setup.inference_server:
                self._setup = self._setup._replace(inference_server=self._start_server())
        worker.call(_LOAD_EXTRACTOR, self._setup)

    def _start_server(self) -> ServerAddress:
        try:
            return self._server_pool.call(_START_SERVER, self._setup)
        except WorkerLostError as error:
            raise ResightError(f"The process for {self._setup.device} {error}.") from None
