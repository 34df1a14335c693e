"""A real Ray cluster on loopback, with a head and a worker node started as in docs/scale.md."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

_HOST = "127.0.0.1"
_OBJECT_STORE_BYTES = 200_000_000
_POLL_INTERVAL_SECONDS = 0.1


class Cluster:
    """A running cluster, whose nodes are killed when `exit_stack` closes.

    Attributes:
        address: The HOST:PORT of the head node.
        head: The process of the head node.
        worker: The process of the most recently added worker node.
    """

    def __init__(self, exit_stack, cores_per_node):
        self._exit_stack = exit_stack
        self._cores_per_node = cores_per_node
        temporary_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._directory = Path(exit_stack.enter_context(temporary_directory))
        port = _find_free_port()
        self.address = f"{_HOST}:{port}"
        self.head = self._start_node(
            "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={self._directory}"
        )
        self.add_worker()

    def add_worker(self):
        self.worker = self._start_node(f"--address={self.address}")

    def _start_node(self, *options):
        """Run `ray start` with `options`, and return its process when the node is ready."""
        command = [
            Path(sys.executable).with_name("ray"),
            "start",
            *options,
            f"--node-ip-address={_HOST}",
            f"--num-cpus={self._cores_per_node}",
            f"--object-store-memory={_OBJECT_STORE_BYTES}",
            "--disable-usage-stats",
            "--block",
        ]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        log_path = self._directory / f"{time.monotonic()}.log"
        with log_path.open("w") as log_file:
            node = psutil.Popen(command, stdout=log_file, stderr=subprocess.STDOUT, env=environment)
        self._exit_stack.callback(kill_node, node)
        while "Ray runtime started" not in log_path.read_text():
            assert node.poll() is None, log_path.read_text()
            time.sleep(_POLL_INTERVAL_SECONDS)
        return node


def _find_free_port():
    with socket.create_server((_HOST, 0)) as server:
        return server.getsockname()[1]


def kill_node(node):
    """Kill the process `node` and its descendants, which simulates the loss of a machine."""
    with suppress(psutil.NoSuchProcess):
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    node.wait()


@contextmanager
def start_loopback_cluster(cores=1):
    """Yield a `Cluster` with `cores` CPUs per node and a random authentication token."""
    environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with patch.dict(os.environ, environment), ExitStack() as exit_stack:
        yield Cluster(exit_stack, cores)
