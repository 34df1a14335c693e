"""Serve the application with Uvicorn, and optionally keep watched directories indexed."""

import gc
import socket
import threading
from collections.abc import Callable
from types import FrameType
from urllib.parse import quote

import uvicorn

from resight.errors import ResightError
from resight.web.app import create_app
from resight.web.authentication import generate_secret
from resight.web.security import is_loopback
from resight.web.state import AppState

# A browser can keep a video's response open indefinitely, which would block the shutdown.
_SHUTDOWN_TIMEOUT_SECONDS = 2


class _Server(uvicorn.Server):
    """A server that sets `shutdown_event` on an exit signal, so that running tasks stop."""

    def __init__(self, config: uvicorn.Config, shutdown_event: threading.Event) -> None:
        super().__init__(config)
        self._shutdown_event = shutdown_event

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._shutdown_event.set()
        super().handle_exit(sig, frame)


def run_server(
    state: AppState,
    host: str,
    port: int,
    token: str | None,
    max_upload_mb: float,
    announce_url: Callable[[str], None],
) -> None:
    """Serve until interrupted, after passing the login URL to `announce_url`.

    Every request requires `token`, which is random if it is None or empty.
    """
    # A configured token allows any Host header, which a reverse proxy needs.
    require_loopback_host = is_loopback(host) and not token
    token = token or generate_secret()
    _ = state.library.pipeline  # reports a missing library or model now, not at the first search
    state.review.prepare_listings()
    is_ipv6 = ":" in host
    listener = _open_listener(socket.AF_INET6 if is_ipv6 else socket.AF_INET, host, port)
    url_host = f"[{host}]" if is_ipv6 else host
    bound_port = listener.getsockname()[1]
    announce_url(f"http://{url_host}:{bound_port}/?token={quote(token)}")
    if state.watched_directories:
        threading.Thread(target=_watch_directories, args=(state,), daemon=True).start()

    app = create_app(state, token, require_loopback_host, max_upload_mb)
    config = uvicorn.Config(
        app, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
    )
    gc.freeze()  # traversing the modules and the stored review would pause requests for 0.2 s
    _Server(config, state.shutdown_event).run([listener])


def _open_listener(family: socket.AddressFamily, host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ResightError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _watch_directories(state: AppState) -> None:
    """Index changes until shutdown. The page reads progress and skipped files from the library."""
    try:
        state.writer_queue.watch_directories()
    except (ResightError, OSError) as error:
        state.watch_error = str(error)
