"""Download one file of a pinned repository from the Hugging Face Hub."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

# The client reads these when it is imported. Unlike plain HTTP, Xet transfers report their
# progress from native threads, where the callback cannot cancel them.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_XET", "1")

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from resight.errors import ModelError
from resight.records import Progress, ProgressCallback
from resight.text import format_bytes

_MAX_TIMEOUT_SECONDS = 86_400
_BYTES_PER_MB = 1_000_000


class _CallbackError(Exception):
    """Carries a progress callback's exception past the handler of network errors."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class _ProgressAdapter(tqdm):  # type: ignore[misc]  # tqdm has no annotations
    """A progress bar that displays nothing, and passes its byte counts to `progress`."""

    def __init__(self, progress: ProgressCallback, **options: Any) -> None:
        super().__init__(**options, disable=True)
        self._progress = progress

    def update(self, n: float | None = 1) -> None:
        self.n += n or 0
        done_mb, total_mb = (round(count / _BYTES_PER_MB) for count in (self.n, self.total))
        try:
            self._progress(Progress(done_mb, total_mb, unit="MB downloaded"))
        except Exception as error:
            raise _CallbackError(error) from error


def download_file(
    repository: str,
    revision: str,
    file_name: str,
    *,
    force: bool,
    announced_bytes: int,
    progress: ProgressCallback | None,
) -> Path:
    """Return the path of `file_name` in the Hub's cache. `force` downloads even a cached file.

    Unless `announced_bytes` is 0, a download is first announced with that size on standard error.
    Without `progress`, the client draws its own bar on a terminal.
    """
    limit_hub_timeouts()
    cached_path = try_to_load_from_cache(repository, file_name, revision=revision)
    if announced_bytes and (force or not isinstance(cached_path, str)):
        message = f"Downloading {repository} ({format_bytes(announced_bytes)}) from huggingface.co."
        print(message, file=sys.stderr, flush=True)
    create_bar: Any = progress and partial(_ProgressAdapter, progress)
    try:
        path = hf_hub_download(
            repository,
            file_name,
            revision=revision,
            force_download=force,
            token=False,
            tqdm_class=create_bar,
        )
    except _CallbackError as error:
        raise error.cause from None
    except Exception as error:  # the client also raises the exceptions of its HTTP library
        raise ModelError(
            f"Could not download {repository} from huggingface.co "
            f"({type(error).__name__}). Check the network connection, or put its "
            f"{file_name} in a directory and pass that as --weights or RESIGHT_WEIGHTS."
        ) from error
    return Path(path)


def limit_hub_timeouts() -> None:
    """Limit the timeouts that the Hub client reads from the environment to one day.

    A huge value is the usual way to say "no timeout", but the client passes it to `poll`, which
    raises `OverflowError` above 2**31 milliseconds.
    """
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_TIMEOUT_SECONDS))
