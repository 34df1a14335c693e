"""Connect to a running Ray cluster, list its nodes, and fetch the results of remote calls."""

import logging
import socket
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from resight.errors import ResightError, UsageError
from resight.networks.backends import CPU

_CONNECT_TIMEOUT_SECONDS = 5


class ClusterNode(NamedTuple):
    """One machine of a Ray cluster."""

    id: str
    address: str
    cpu_count: int
    has_gpu: bool

    def bind_remote(self, class_or_function: Any, **resources: float) -> Any:
        """Return `ray.remote(class_or_function)`, pinned to this node and reserving `resources`."""
        strategy = NodeAffinitySchedulingStrategy(self.id, soft=False)
        return ray.remote(class_or_function).options(scheduling_strategy=strategy, **resources)


def connect_to_cluster(address: str) -> None:
    """Connect to the cluster at `address`, which is "HOST:PORT" or "auto".

    Ray allows one connection per process, so an existing one is reused, whatever its address.
    """
    if ray.is_initialized():
        return
    # Under `uv run`, Ray would upload the working directory, media included, to the cluster. It
    # reads the environment variable of this name at import, which may already have happened.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        if address != "auto":  # fail early: `ray.init` retries an unreachable address for minutes
            socket.create_connection(_parse_address(address), _CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError) as error:
        raise ResightError(f"Cannot join the Ray cluster at {address}: {error}") from error


def list_nodes() -> list[ClusterNode]:
    """Return the nodes of the connected cluster that are alive."""
    return [
        ClusterNode(
            id=node["NodeID"],
            address=node["NodeManagerAddress"],
            cpu_count=int(node["Resources"].get("CPU", 0)),
            has_gpu=node["Resources"].get("GPU", 0) >= 1,
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def list_usable_nodes(address: str, device: str) -> list[ClusterNode]:
    """Return `list_nodes()`. Raise if the cluster at `address` has no CPU, or lacks `device`."""
    nodes = list_nodes()
    if not any(node.cpu_count for node in nodes):
        raise ResightError(
            f"The Ray cluster at {address} has no CPUs. Add a machine with `ray start`."
        )
    if device != CPU and not any(node.has_gpu for node in nodes):
        raise ResightError(
            f"`device` is {device!r}, but the Ray cluster at {address} has no GPU. "
            f"Use {CPU!r}, or add a machine with a GPU."
        )
    return nodes


def get_result(reference: Any, timeout_seconds: float | None = None) -> Any:
    """Wait for the value of the Ray object `reference`.

    A remote `ResightError` is raised unwrapped, so that its message has no Ray traceback.
    """
    try:
        return ray.get(reference, timeout=timeout_seconds)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ResightError):
            raise error.cause from None
        raise


def _parse_address(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.hostname and url.port:
            return url.hostname, url.port
    raise UsageError(f"`ray` must be HOST:PORT or auto, got {address!r}.")
