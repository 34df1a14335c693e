"""Obtain the weights of a backbone, and cache the ONNX graph that is built from them.

A backbone is a pretrained network. Its weights are pinned by revision and SHA-256. They are read
from the directory in the environment variable RESIGHT_WEIGHTS if that is set, and otherwise
downloaded from the Hugging Face Hub.
"""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from resight.errors import ModelError
from resight.files.paths import get_cache_directory, write_atomically
from resight.records import ProgressCallback

WEIGHTS_FILE_NAME = "model.safetensors"
_GRAPH_VERSION = 2  # part of the cache key; increment it when `networks.graphs` changes a graph


@dataclass(frozen=True, slots=True)
class Backbone:
    """A pretrained network and the source of its weights."""

    architecture: str  # "name" or "name-variant"; see `resight.networks.graphs.build_onnx_model`
    repository: str  # on the Hugging Face Hub
    revision: str
    sha256: str  # of the weights file
    download_bytes: int = 0  # if set, a download of the weights file is announced with this size


MOBILENET = Backbone(
    "mobilenet",
    "timm/mobilenetv3_large_100.ra_in1k",
    "96f46a1c52932f27492dff66c72378eb99b443a7",
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
)
DINOV2 = Backbone(
    "dinov2",
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
RESNET = Backbone(
    "resnet",
    "timm/resnet50.tv_in1k",
    "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
)
SIGLIP_IMAGE = Backbone(
    "siglip-image",
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    download_bytes=1_500_800_904,
)
SIGLIP_TEXT = replace(SIGLIP_IMAGE, architecture="siglip-text")


def get_graph_path(backbone: Backbone) -> Path:
    """Return the cache path of the ONNX graph of `backbone`. The file may not exist yet."""
    # A weights file with several networks has one graph for each variant.
    _, separator, variant = backbone.architecture.partition("-")
    name = f"{backbone.sha256[:16]}-{_GRAPH_VERSION}{separator}{variant}.onnx"
    return get_cache_directory() / "graphs" / name


def load_graph[Loaded](backbone: Backbone, load: Callable[[Path], Loaded]) -> Loaded:
    """Call `load` on the graph file of `backbone`. If that fails, rebuild it and retry once."""
    path = ensure_graph_file(backbone)
    try:
        return load(path)
    except Exception:  # the backends' exceptions have no common base class
        return load(ensure_graph_file(backbone, rebuild=True))


def ensure_graph_file(
    backbone: Backbone, rebuild: bool = False, progress: ProgressCallback | None = None
) -> Path:
    """Return the path of the graph of `backbone`. Build it if it is missing or `rebuild` is set.

    `progress` receives the progress of a download of the weights.
    """
    _get_weights_directory()  # validated even if the graph is cached
    path = get_graph_path(backbone)
    if rebuild or not path.exists():
        from resight.networks.graphs import build_onnx_model
        from resight.networks.weights_file import WeightsFile

        weights = WeightsFile(
            fetch_model_file(backbone, WEIGHTS_FILE_NAME, backbone.sha256, progress)
        )
        write_atomically(path, build_onnx_model(backbone.architecture, weights))
    return path


def fetch_model_file(
    backbone: Backbone, file_name: str, sha256: str, progress: ProgressCallback | None = None
) -> Path:
    """Return a path of the file `file_name` of the repository of `backbone`, downloaded if needed.

    Raises `ModelError` if no file with the digest `sha256` can be obtained.
    """
    if directory := _get_weights_directory():
        suffix = Path(file_name).suffix
        if path := find_matching_file(sorted(directory.rglob(f"*{suffix}")), sha256):
            return path
        raise ModelError(
            f"No {suffix} file in {directory} has the SHA-256 {sha256}. Copy "
            f"{file_name} of {backbone.repository} to that directory."
        )
    from resight.networks.hub_download import download_file

    download = partial(
        download_file,
        backbone.repository,
        backbone.revision,
        file_name,
        announced_bytes=backbone.download_bytes if file_name == WEIGHTS_FILE_NAME else 0,
        progress=progress,
    )
    # The generator is lazy, so the download is forced only if the first file is corrupt.
    downloads = (download(force=force) for force in (False, True))
    if path := find_matching_file(downloads, sha256):
        return path
    raise ModelError(
        f"The download of {backbone.repository} is corrupt (expected SHA-256 {sha256}). Try again."
    )


def _get_weights_directory() -> Path | None:
    """Return the directory in RESIGHT_WEIGHTS, if set. Raise `ModelError` if it does not exist."""
    value = os.environ.get("RESIGHT_WEIGHTS")
    if not value:
        return None
    directory = Path(value).expanduser()
    if not directory.is_dir():
        raise ModelError(
            f"{value} is not a directory. --weights or RESIGHT_WEIGHTS must name a directory that "
            f"contains {WEIGHTS_FILE_NAME}; omit both to download the weights."
        )
    return directory


def find_matching_file(paths: Iterable[Path], sha256: str) -> Path | None:
    """Return the first of `paths` whose digest is `sha256`, or None."""
    for path in paths:
        if path.is_file():
            status = path.stat()
            if _hash_file(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)) == sha256:
                return path
    return None


@cache  # several cached files are derived from one large weights file
def _hash_file(path: Path, stat_signature: tuple[int, ...]) -> str:
    """Return the SHA-256 of the file. `stat_signature` is only part of the cache key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
