"""Distribute extraction jobs over the nodes of a Ray cluster, which may join or leave at any time.

Each node has one `IndexingActor`, and one local thread that exchanges jobs and messages with it.
The *load* of a job is 1 for a large file, and proportionally less for a smaller one.
"""

import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import ray

from resight.distributed.connection import (
    ClusterNode,
    connect_to_cluster,
    get_result,
    list_nodes,
    list_usable_nodes,
)
from resight.distributed.node import IndexingActor
from resight.errors import ResightError
from resight.features.registry import RECIPES, compute_fingerprint
from resight.indexing.messages import ExtractionJob, JobDone, JobFailed, WorkerLost, WorkerSetup
from resight.indexing.pool import MessageCallback
from resight.networks.backends import CPU
from resight.networks.weights import ensure_graph_file
from resight.runtime import worker_process

# A node is assigned two large files per core, or up to eight times as many small ones.
_MAX_LOAD_PER_CORE = 2
_LARGE_FILE_BYTES = 8e6
_MIN_JOB_LOAD = 1 / 8
_NODE_POLL_INTERVAL_SECONDS = 1
_JOB_QUEUE_TIMEOUT_SECONDS = 0.1
_EXCHANGE_TIMEOUT_FACTOR = 10  # times the worker timeout, because a node may hash a large file


class RayPool:
    """An `ExtractionPool` on a Ray cluster. The jobs of a lost node end with `WorkerLost`."""

    backlog = 24

    def __init__(self, address: str, setup: WorkerSetup, deliver: MessageCallback) -> None:
        connect_to_cluster(address)
        self._setup = setup
        self._deliver = deliver
        self.size = sum(node.cpu_count for node in list_usable_nodes(address, setup.device))
        backbone = RECIPES[setup.recipe].backbone
        onnx_graph = ensure_graph_file(backbone).read_bytes() if backbone else b""
        self._graph_reference = ray.put(onnx_graph)
        self._queued_jobs: SimpleQueue[ExtractionJob] = SimpleQueue()
        self._actors: dict[str, Any] = {}  # by node id
        self._node_threads: list[threading.Thread] = []
        self._ready_node_ids: set[str] = set()  # of the nodes whose actor has started
        self._closed = threading.Event()
        self._monitor_thread = threading.Thread(target=self._monitor_nodes, daemon=True)
        self._monitor_thread.start()

    def submit(self, job: ExtractionJob) -> None:
        """Queue `job` for the next node with capacity. Its messages go to `deliver`."""
        self._queued_jobs.put(job)

    def close(self) -> None:
        """Kill the actors, and wait for this pool's threads."""
        self._closed.set()
        self._monitor_thread.join()
        for actor in list(self._actors.values()):
            ray.kill(actor)
        # A thread that called Ray after the connection closed would start a new local cluster.
        for thread in self._node_threads:
            thread.join()

    def _monitor_nodes(self) -> None:
        """Start an actor on each new node. Ends the run if no actor is ready within the timeout."""
        stalled_seconds = 0
        while stalled_seconds < worker_process.WORKER_TIMEOUT_SECONDS:
            nodes = [node for node in list_nodes() if node.cpu_count]
            self.size = sum(node.cpu_count for node in nodes) or 1
            for node in nodes:
                if node.id not in self._actors:
                    self._start_actor(node)
            if self._closed.wait(_NODE_POLL_INTERVAL_SECONDS):
                return
            if self._ready_node_ids:
                stalled_seconds = 0
            else:
                stalled_seconds += _NODE_POLL_INTERVAL_SECONDS
        error = ResightError(
            f"No machine of the Ray cluster had all its CPUs free within {stalled_seconds} s. "
            "Stop the cluster's other jobs, or add a machine."
        )
        self._deliver(None, error)

    def _start_actor(self, node: ClusterNode) -> None:
        uses_gpu = self._setup.device != CPU and node.has_gpu
        actor_class = node.bind_remote(
            IndexingActor, num_cpus=node.cpu_count, num_gpus=int(uses_gpu)
        )
        self._actors[node.id] = actor_class.remote()
        setup = self._setup if uses_gpu else self._setup._replace(device=CPU)
        thread = threading.Thread(target=self._serve_node, args=(node, setup), daemon=True)
        self._node_threads.append(thread)
        thread.start()

    def _serve_node(self, node: ClusterNode, setup: WorkerSetup) -> None:
        """Exchange jobs and messages with the actor on `node`, until it fails or is killed."""
        actor = self._actors[node.id]
        assigned_jobs: set[ExtractionJob] = set()
        try:
            fingerprint = compute_fingerprint(setup.recipe)
            reference = actor.start_pool.remote(
                node.address, node.cpu_count, setup, fingerprint, self._graph_reference
            )
            get_result(reference)
            self._ready_node_ids.add(node.id)
            while not self._closed.is_set():
                new_jobs = self._dequeue_jobs(assigned_jobs, node.cpu_count)
                assigned_jobs.update(new_jobs)
                reference = actor.exchange_messages.remote(new_jobs)
                timeout_seconds = _EXCHANGE_TIMEOUT_FACTOR * worker_process.WORKER_TIMEOUT_SECONDS
                for job, message in get_result(reference, timeout_seconds):
                    if isinstance(message, JobDone | JobFailed | WorkerLost):
                        assigned_jobs.discard(job)
                    self._deliver(job, message)
        except ResightError as error:
            self._deliver(None, error)
        except ray.exceptions.RayError as error:
            if _is_remote_exception(error):
                last_line = str(error).strip().rpartition("\n")[2]
                self._deliver(None, ResightError(f"The machine {node.address} failed: {last_line}"))
            elif not self._closed.is_set():
                self._remove_lost_node(node, assigned_jobs)

    def _remove_lost_node(self, node: ClusterNode, assigned_jobs: set[ExtractionJob]) -> None:
        for job in assigned_jobs:
            self._deliver(job, WorkerLost(f"the machine {node.address} was lost"))
        self._ready_node_ids.discard(node.id)
        ray.kill(self._actors.pop(node.id))

    def _dequeue_jobs(
        self, assigned_jobs: set[ExtractionJob], cpu_count: int
    ) -> list[ExtractionJob]:
        """Return more jobs for a node that has `assigned_jobs`. Waits only if the node is idle.

        One call fills at most half of the node's capacity, which leaves jobs for the other nodes.
        """
        current_load = sum(_estimate_load(job) for job in assigned_jobs)
        available_load = min(cpu_count, _MAX_LOAD_PER_CORE * cpu_count - current_load)
        new_jobs: list[ExtractionJob] = []
        with suppress(Empty):
            while available_load > 0:
                is_idle = not assigned_jobs and not new_jobs
                job = self._queued_jobs.get(block=is_idle, timeout=_JOB_QUEUE_TIMEOUT_SECONDS)
                new_jobs.append(job)
                available_load -= _estimate_load(job)
        return new_jobs


def _estimate_load(job: ExtractionJob) -> float:
    return min(1, max(_MIN_JOB_LOAD, job.size / _LARGE_FILE_BYTES))


def _is_remote_exception(error: Exception) -> bool:
    """Return whether the actor's code raised `error`, as opposed to its node being lost."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return True
    return isinstance(error, ray.exceptions.RayActorError) and bool(error.actor_init_failed)
