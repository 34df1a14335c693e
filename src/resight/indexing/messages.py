"""The messages between the index scheduler and its workers.

A worker receives one `WorkerSetup` and then `ExtractionJob`s. It answers each job with a stream of
`JobMessage`s, of which the last is `JobDone`, `JobFailed` or, from its pool, `WorkerLost`.
"""

from typing import Literal, NamedTuple

from resight.features.registry import RECIPES
from resight.networks.backends import CPU
from resight.store.audio_tracks import AudioTrack
from resight.store.catalogue import MediaMetadata
from resight.store.frame_chunks import FrameChunk

MAX_ATTEMPTS = 3  # at a job whose worker is lost

# Whether a job fingerprints the audio. With the frames, it does so only if it reads the whole file.
type AudioMode = Literal["none", "with frames", "only"]


class ServerAddress(NamedTuple):
    """The connection details of the inference server."""

    address: str  # a Unix socket, or a named pipe on Windows
    authentication_key: bytes
    temporary_directory: str  # to remove after the server is killed


class WorkerSetup(NamedTuple):
    """The configuration that a worker loads before its first job."""

    recipe: str
    tile_encoder: bytes | None = None  # a serialised `TileEncoder`; None uses the recipe's
    device: str = CPU
    inference_server: ServerAddress | None = None

    @property
    def needs_inference_server(self) -> bool:
        return self.device != CPU and RECIPES[self.recipe].backbone is not None


class ExtractionJob(NamedTuple):
    """A request to extract the features of a file, or of a range of minutes of a video."""

    content_id: int
    path: str
    size: int  # in bytes
    mtime_ns: int
    sha256: bytes
    stored_minutes: frozenset[int]  # stored by an earlier run or attempt, and so skipped
    idle_worker_count: int = 1  # the workers, or decoder threads, that this file may occupy
    first_minute: int = 0
    end_minute: int | None = None  # exclusive; None is the end of the file
    attempt: int = 1
    audio: AudioMode = "none"


class JobSplit(NamedTuple):
    """The worker continues with the first part of a video, and returns the other parts as jobs."""

    jobs: list[ExtractionJob]


class JobProgress(NamedTuple):
    """A heartbeat, with the fraction of the file that was decoded since the previous one."""

    fraction: float


class JobDone(NamedTuple):
    """The job has succeeded, and all its chunks have been sent."""

    metadata: MediaMetadata | None  # None if the job's minutes contain no frame


class JobFailed(NamedTuple):
    """The file could not be read. `cause` is shown to the user."""

    cause: str
    is_permanent: bool = True  # whether the same bytes would fail again


class WorkerLost(NamedTuple):
    """The worker died. The file may not be the cause, so the job can be retried."""

    cause: str


JobMessage = JobSplit | JobProgress | FrameChunk | AudioTrack | JobDone | JobFailed | WorkerLost
