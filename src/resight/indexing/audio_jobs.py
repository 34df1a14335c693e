"""Schedule the fingerprinting of videos whose audio is not read together with their frames.

These are videos that are split among workers, that were indexed without fingerprints, or whose
first attempt failed. Such a job can fail without any effect on the frames.
"""

from collections.abc import Callable
from pathlib import Path

from resight.files.file_state import FileState
from resight.indexing.messages import (
    MAX_ATTEMPTS,
    ExtractionJob,
    JobDone,
    JobFailed,
    JobMessage,
    WorkerLost,
)
from resight.records import IndexReport, Problem
from resight.store.audio_tracks import AudioTrack, has_track, insert_track
from resight.store.database import Database


class AudioJobs:
    """The audio-only jobs of one run. `submit_job` queues a job, and failures go to `report`."""

    def __init__(
        self, database: Database, report: IndexReport, submit_job: Callable[[ExtractionJob], None]
    ) -> None:
        self._database = database
        self._report = report
        self._submit_job = submit_job
        self._running_files: dict[int, FileState] = {}  # by content id
        self._failed_content_ids: set[int] = set()

    @property
    def running_count(self) -> int:
        return len(self._running_files)

    def needs_track(self, content_id: int) -> bool:
        """Return whether a content has no stored track, and has had no job in this run."""
        was_started = content_id in self._running_files or content_id in self._failed_content_ids
        return not (was_started or has_track(self._database, content_id))

    def start_job(self, file: FileState, job: ExtractionJob) -> None:
        """Fingerprint `file`, which `job` describes."""
        self._running_files[job.content_id] = file
        self._submit_job(job._replace(audio="only"))

    def store_track(self, file: FileState, content_id: int, track: AudioTrack) -> None:
        """Store `track`, unless `file` has changed since it was hashed."""
        if not file.has_changed():
            insert_track(self._database, content_id, track)

    def handle_message(self, job: ExtractionJob, message: JobMessage) -> None:
        """Process a `message` of an audio-only `job`."""
        match message:
            case AudioTrack():
                self.store_track(self._running_files[job.content_id], job.content_id, message)
            case WorkerLost() if job.attempt < MAX_ATTEMPTS:
                self._submit_job(job._replace(attempt=job.attempt + 1))
            case WorkerLost(cause):
                self._fail_job(job, JobFailed(cause, is_permanent=False))
            case JobFailed():
                self._fail_job(job, message)
            case JobDone():
                del self._running_files[job.content_id]

    def _fail_job(self, job: ExtractionJob, failure: JobFailed) -> None:
        file = self._running_files.pop(job.content_id)
        self._failed_content_ids.add(job.content_id)
        self._report.audio_skipped.append(Problem(Path(file.path), failure.cause))
        if failure.is_permanent:  # an empty track keeps later runs from trying again
            self.store_track(file, job.content_id, AudioTrack())
