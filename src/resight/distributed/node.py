"""The Ray actor that runs extraction jobs on one node, with a `LocalPool`."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from queue import Empty, SimpleQueue

from resight.errors import MediaError, ResightError
from resight.features.registry import RECIPES, compute_fingerprint
from resight.files.file_state import compute_sha256
from resight.files.paths import write_atomically
from resight.indexing.messages import ExtractionJob, JobFailed, JobMessage, WorkerSetup
from resight.indexing.pool import LocalPool
from resight.networks.weights import get_graph_path

_FIRST_MESSAGE_TIMEOUT_SECONDS = 0.1
_BATCH_DELAY_SECONDS = 0.02  # after the first message, for others to accumulate

type _MessageWithJob = tuple[ExtractionJob | None, JobMessage | ResightError]


class IndexingActor:
    """Called remotely by `RayPool`: `start_pool` once, then `exchange_messages` in a loop."""

    def start_pool(
        self,
        node_address: str,
        worker_count: int,
        setup: WorkerSetup,
        expected_fingerprint: str,
        onnx_graph: bytes,
    ) -> None:
        """Create the local pool, if this node's recipe has `expected_fingerprint`.

        `onnx_graph` is the recipe's network, which saves the node from downloading weights.
        """
        if compute_fingerprint(setup.recipe) != expected_fingerprint:
            raise ResightError(
                f"The machine {node_address} has a different version of resight. "
                "Install the same version on every machine of the Ray cluster."
            )
        backbone = RECIPES[setup.recipe].backbone
        if backbone and not get_graph_path(backbone).exists():
            write_atomically(get_graph_path(backbone), onnx_graph)
        self._node_address = node_address
        self._outbox: SimpleQueue[_MessageWithJob] = SimpleQueue()
        self._pool = LocalPool(worker_count, setup, self._queue_message)

    def exchange_messages(self, jobs: list[ExtractionJob]) -> list[_MessageWithJob]:
        """Submit `jobs`, and return the messages of all jobs since the previous call.

        Both directions are batched, so that one remote call serves many small files.
        """
        for job in jobs:
            if _has_identical_file(job.path, job.size, job.mtime_ns, job.sha256):
                self._pool.submit(job)
            else:
                cause = f"the machine {self._node_address} does not have it at this path"
                self._queue_message(job, JobFailed(cause, is_permanent=False))
        messages = []
        with suppress(Empty):
            messages.append(self._outbox.get(timeout=_FIRST_MESSAGE_TIMEOUT_SECONDS))
            time.sleep(_BATCH_DELAY_SECONDS)
            while True:
                messages.append(self._outbox.get_nowait())
        return messages

    def _queue_message(self, job: ExtractionJob | None, message: JobMessage | ResightError) -> None:
        self._outbox.put((job, message))


@lru_cache(64)  # the parts of a split video are separate jobs
def _has_identical_file(path: str, size: int, mtime_ns: int, sha256: bytes) -> bool:
    """Return whether the file at `path` on this node is the one that the scheduler hashed.

    On a shared drive, `size` and `mtime_ns` match. A copy may have another mtime, and is hashed.
    """
    try:
        status = Path(path).stat()
        if status.st_size != size:
            return False
        return status.st_mtime_ns == mtime_ns or compute_sha256(Path(path)) == sha256
    except OSError, MediaError:
        return False
