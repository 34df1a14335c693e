"""The one process that uses a GPU. It runs the network on all workers' images, in batches.

A network in each worker would need a copy of torch and of the GPU context in each.
"""

import os
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from queue import SimpleQueue

from resight.errors import ModelError
from resight.features.registry import RECIPES
from resight.indexing.messages import ServerAddress, WorkerSetup
from resight.networks.backends import Network, open_network
from resight.numerics.arrays import Floats, Pixels
from resight.runtime.worker_process import ParentConnection

type _Reply = list[list[Floats]] | ModelError

_requests: SimpleQueue[tuple[list[Pixels], SimpleQueue[_Reply]]] = SimpleQueue()


class InferenceClient:
    """A `Network` that forwards its images to the inference server."""

    def __init__(self, server: ServerAddress) -> None:
        self._connection = Client(server.address, authkey=server.authentication_key)

    def __call__(self, pictures: list[Pixels]) -> list[list[Floats]]:
        try:
            self._connection.send(pictures)
            reply: _Reply = self._connection.recv()
        except EOFError, OSError:
            raise ModelError("The inference server, which uses the GPU, has stopped.") from None
        if isinstance(reply, ModelError):
            raise reply
        return reply


def start_server(setup: WorkerSetup) -> ServerAddress:
    """Load the network on `setup.device`, and serve it on threads until this worker exits."""
    backbone, parent = RECIPES[setup.recipe].backbone, ParentConnection.current
    assert backbone and parent
    network = open_network(backbone, setup.device)
    directory = parent.exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="resight-"))
    is_windows = sys.platform == "win32"
    address = rf"\\.\pipe\{Path(directory).name}" if is_windows else f"{directory}/sock"
    authentication_key = os.urandom(32)  # stops other users from sending pickles
    listener = Listener(address, backlog=socket.SOMAXCONN, authkey=authentication_key)
    threading.Thread(target=_accept_clients, args=[listener], daemon=True).start()
    threading.Thread(target=_run_batches, args=[network], daemon=True).start()
    return ServerAddress(address, authentication_key, directory)


def _accept_clients(listener: Listener) -> None:
    """Start a thread for each client, so that transfers overlap inference."""
    while True:
        with suppress(AuthenticationError, EOFError, OSError):
            threading.Thread(target=_serve_client, args=[listener.accept()], daemon=True).start()


def _serve_client(connection: Connection) -> None:
    replies: SimpleQueue[_Reply] = SimpleQueue()
    with connection, suppress(EOFError, OSError):  # the client has exited
        while True:
            _requests.put((connection.recv(), replies))
            connection.send(replies.get())


def _run_batches(network: Network) -> None:
    while True:
        batch = [_requests.get() for _ in range(max(1, _requests.qsize()))]
        try:
            feature_maps = iter(network([image for images, _ in batch for image in images]))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            for _, replies in batch:
                replies.put(ModelError(f"The network failed on the GPU: {cause}"))
        else:
            for images, replies in batch:
                replies.put([next(feature_maps) for _ in images])
