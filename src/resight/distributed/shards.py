"""Search libraries on other machines. Each shard is a Ray actor on a node that has its library."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

from resight.distributed.connection import ClusterNode, connect_to_cluster, get_result, list_nodes
from resight.errors import LibraryError
from resight.runtime.threads import RefCountedContext
from resight.store.database import Database
from resight.store.shard import Shard

_MIN_NODE_WEIGHT = 0.1  # used in place of the CPU count of a node that declares no CPUs


class _ShardActor:
    """The remote half of a `RayShard`."""

    def __init__(self, library_directory: Path) -> None:
        self._shard = Shard(Database(library_directory))
        self._snapshot_stack = ExitStack()

    def begin_snapshot(self) -> None:
        self._snapshot_stack.enter_context(self._shard.open_snapshot())

    def end_snapshot(self) -> None:
        self._snapshot_stack.close()

    def run_job[Result](self, job: Callable[[Shard], Result]) -> Result:
        return job(self._shard)


class RayShard:
    """A handle to the library in `library_directory` on `node`."""

    def __init__(self, library_directory: Path, node: ClusterNode) -> None:
        self._library_directory = library_directory
        self._node = node
        self._actor = node.bind_remote(_ShardActor, num_cpus=0).remote(library_directory)
        self._shared_snapshot = RefCountedContext(self._open_remote_snapshot)

    def open_snapshot(self) -> RefCountedContext:
        """Return a context in which jobs see one state. Overlapping contexts share that state."""
        return self._shared_snapshot

    def start_job[Result](self, job: Callable[[Shard], Result]) -> Callable[[], Result]:
        """Start `job` on the remote shard, and return a function that waits for its result."""
        reference = self._actor.run_job.remote(job)
        return lambda: self._get_result(reference)

    def close(self) -> None:
        ray.kill(self._actor)

    @contextmanager
    def _open_remote_snapshot(self) -> Iterator[None]:
        self._get_result(self._actor.begin_snapshot.remote())
        try:
            yield
        finally:
            self._actor.end_snapshot.remote()

    def _get_result(self, reference: Any) -> Any:
        try:
            return get_result(reference)
        except ray.exceptions.RayActorError as error:
            raise LibraryError(
                f"The machine {self._node.address}, which has the library "
                f"{self._library_directory}, was lost."
            ) from error


def assign_shards(library_directories: list[Path], address: str) -> list[RayShard]:
    """Open each of `library_directories` on a node of the Ray cluster at `address`.

    Among the nodes that have a library at that path, the one with the fewest shards per CPU so far
    is chosen.
    """
    connect_to_cluster(address)

    def find_libraries() -> set[Path]:
        return {directory for directory in library_directories if Database(directory).exists()}

    references = {
        node: node.bind_remote(find_libraries, num_cpus=0).remote() for node in list_nodes()
    }
    libraries_by_node = {node: get_result(reference) for node, reference in references.items()}
    shard_counts = Counter[ClusterNode]()

    def get_shards_per_cpu(node: ClusterNode) -> float:
        return shard_counts[node] / max(node.cpu_count, _MIN_NODE_WEIGHT)

    shards = []
    for directory in library_directories:
        candidates = [node for node, paths in libraries_by_node.items() if directory in paths]
        if not candidates:
            raise LibraryError(f"No machine of the Ray cluster has a library at {directory}.")
        node = min(candidates, key=get_shards_per_cpu)
        shard_counts[node] += 1
        shards.append(RayShard(directory, node))
    return shards
