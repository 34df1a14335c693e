"""Schedule one indexing run: hash the pending files, extract new contents, store the results.

A *content* is a distinct sequence of bytes, identified by its SHA-256. It is extracted once,
however many files contain it. Its extraction starts as one job, which a worker may split.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from resight.errors import MediaError, ResightError
from resight.features.registry import fetch_weights
from resight.files.file_state import FileState, compute_sha256
from resight.indexing.audio_jobs import AudioJobs
from resight.indexing.change_detection import ChangeSet
from resight.indexing.messages import (
    MAX_ATTEMPTS,
    ExtractionJob,
    JobDone,
    JobFailed,
    JobMessage,
    JobProgress,
    JobSplit,
    WorkerLost,
    WorkerSetup,
)
from resight.indexing.move_detection import MoveDetector
from resight.indexing.pool import ExtractionPool, MessageCallback
from resight.records import Problem, Progress, ProgressCallback
from resight.runtime.threads import count_usable_cores
from resight.store.audio_tracks import AudioTrack
from resight.store.catalogue import Catalogue, FileRecord, MediaMetadata
from resight.store.database import COMMIT_SECONDS, Database
from resight.store.frame_chunks import FrameChunk, get_stored_minutes, insert_chunk

PoolFactory = Callable[[WorkerSetup, MessageCallback], ExtractionPool]


@dataclass(slots=True)
class _Extraction:
    """The state of one content while workers are extracting it."""

    files: list[FileState]  # the pending files with this content; workers read the first
    unfinished_job_count: int = 1
    is_split: bool = False  # a retried job reports its split again, which must be ignored
    decoded_fraction: float = 0.0
    metadata_by_first_minute: dict[int, MediaMetadata] = field(default_factory=dict)
    failure: JobFailed | None = None

    def merge_metadata(self) -> MediaMetadata:
        """Return the first job's metadata, with the longest duration and the earliest damage."""
        parts = [metadata for _, metadata in sorted(self.metadata_by_first_minute.items())]
        damage = next((part.damage for part in parts if part.damage), None)
        duration = max(part.duration for part in parts)
        return parts[0]._replace(duration=duration, damage=damage)


class IndexScheduler:
    """Indexes the pending files of a `ChangeSet`, and adds their outcomes to its report.

    Only the thread that calls `run_jobs` uses the database. The hashing threads and the pool's
    threads queue callbacks for it to run.
    """

    def __init__(
        self,
        database: Database,
        changes: ChangeSet,
        setup: WorkerSetup,
        make_pool: PoolFactory,
        reads_audio: bool,
    ) -> None:
        self._database = database
        self._catalogue = Catalogue(database)
        self._move_detector = MoveDetector(self._catalogue)
        self._report = changes.report
        self._setup = setup
        self._make_pool = make_pool
        self._reads_audio = reads_audio
        self._audio_jobs = AudioJobs(database, changes.report, lambda job: self._pool.submit(job))
        self._queued_files = deque(changes.pending)
        self._total_file_count = len(changes.pending)
        self._total_bytes = sum(file.size for file, _ in changes.pending)
        self._finished_file_count = 0
        self._finished_bytes = 0
        self._extractions: dict[int, _Extraction] = {}  # by content id
        self._callbacks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._is_closed = False

    def run_jobs(self, progress: ProgressCallback) -> None:
        """Process every pending file. Calls `progress` and commits every `COMMIT_SECONDS`."""
        fetch_weights(self._setup.recipe)
        self._pool = self._make_pool(self._setup, self._queue_message)
        with (
            ThreadPoolExecutor(min(self._pool.size, count_usable_cores())) as hash_executor,
            closing(self),  # exits first, which cancels the hashes that the executor waits for
        ):
            next_commit_time = 0.0
            while (
                self._finished_file_count < self._total_file_count or self._audio_jobs.running_count
            ):
                if time.monotonic() >= next_commit_time:
                    progress(self._get_progress())
                    self._database.commit(allow_short_writes=True)
                    next_commit_time = time.monotonic() + COMMIT_SECONDS
                if self._queued_files and self._has_capacity():
                    self._start_next_file(hash_executor)
                else:
                    self._run_next_callback()
        self._database.commit()
        progress(self._get_progress())

    def close(self) -> None:
        """Cancel the running hashes and close the pool."""
        self._is_closed = True
        self._pool.close()

    def _get_progress(self) -> Progress:
        partial_bytes = sum(
            min(extraction.decoded_fraction, 1) * extraction.files[0].size
            for extraction in self._extractions.values()
        )
        done_bytes = self._finished_bytes + int(partial_bytes)
        return Progress(
            self._finished_file_count, self._total_file_count, done_bytes, self._total_bytes
        )

    def _has_capacity(self) -> bool:
        started_count = self._total_file_count - len(self._queued_files)
        active_count = started_count - self._finished_file_count + self._audio_jobs.running_count
        return active_count < self._pool.backlog * self._pool.size

    def _start_next_file(self, hash_executor: ThreadPoolExecutor) -> None:
        file, record = self._queued_files.popleft()
        if content_id := self._catalogue.find_content_by_state(file):
            self._register_file(file, record, content_id)
        else:
            hash_executor.submit(self._hash_file, file, record)

    def _run_next_callback(self) -> None:
        try:
            callback = self._callbacks.get(timeout=COMMIT_SECONDS)
        except Empty:
            return
        callback()

    def _hash_file(self, file: FileState, record: FileRecord | None) -> None:
        """Compute the SHA-256 of `file` on a hashing thread, and queue the outcome."""
        try:
            sha256 = compute_sha256(Path(file.path), lambda: self._is_closed)
        except MediaError as error:
            self._callbacks.put(partial(self._handle_unreadable_file, file, record, error.cause))
        else:
            self._callbacks.put(partial(self._handle_hashed_file, file, record, sha256))

    def _handle_hashed_file(
        self, file: FileState, record: FileRecord | None, sha256: bytes
    ) -> None:
        self._register_file(file, record, self._catalogue.get_or_create_content(sha256))

    def _handle_unreadable_file(
        self, file: FileState, record: FileRecord | None, cause: str
    ) -> None:
        """Report `file` as skipped. It stays indexed if only its permissions or owner changed."""
        if record and record.is_complete and _has_same_size_and_mtime(file, record):
            self._report.skipped.append(Problem(Path(file.path), cause))
            self._finish_file(file)
        else:
            self._skip_file(file, JobFailed(cause, is_permanent=False))

    def _register_file(self, file: FileState, record: FileRecord | None, content_id: int) -> None:
        """Catalogue `file` as a location of its content, and extract the content if it is new."""
        is_unchanged = record is not None and record.content_id == content_id
        previous_path = None
        if not is_unchanged:
            previous_path = self._move_detector.claim_previous_path(file, content_id)
        if previous_path:
            self._catalogue.rename_file(previous_path, file.path)
        self._catalogue.record_file(file, content_id)

        if metadata := self._catalogue.get_metadata(content_id):
            if previous_path:
                self._report.moved += 1
            elif is_unchanged:
                self._report.unchanged += 1
            else:
                self._report.added += 1
            if metadata.kind == "video":
                self._request_audio(file, content_id)
            self._finish_file(file, metadata.damage)
        elif content_id in self._extractions:
            self._extractions[content_id].files.append(file)
        else:
            self._start_extraction(file, content_id)

    def _start_extraction(self, file: FileState, content_id: int) -> None:
        self._extractions[content_id] = _Extraction([file])
        job = self._create_job(file, content_id)
        self._pool.submit(job._replace(audio="with frames") if self._reads_audio else job)

    def _request_audio(self, file: FileState, content_id: int) -> None:
        if self._reads_audio and self._audio_jobs.needs_track(content_id):
            self._audio_jobs.start_job(file, self._create_job(file, content_id))

    def _create_job(self, file: FileState, content_id: int) -> ExtractionJob:
        # Near the end of the queue, workers would be idle unless a video is split among them.
        has_idle_workers = len(self._queued_files) < self._pool.size
        sha256_hex = self._catalogue.get_content_hashes([content_id])[content_id]
        return ExtractionJob(
            content_id=content_id,
            path=file.path,
            size=file.size,
            mtime_ns=file.mtime_ns,
            sha256=bytes.fromhex(sha256_hex),
            stored_minutes=get_stored_minutes(self._database, content_id),
            idle_worker_count=self._pool.size if has_idle_workers else 1,
        )

    def _queue_message(self, job: ExtractionJob | None, message: JobMessage | ResightError) -> None:
        self._callbacks.put(partial(self._handle_message, job, message))

    def _handle_message(
        self, job: ExtractionJob | None, message: JobMessage | ResightError
    ) -> None:
        if isinstance(message, ResightError):
            self._database.commit()
            raise message
        assert job
        if job.audio == "only":
            self._audio_jobs.handle_message(job, message)
            return
        extraction = self._extractions[job.content_id]
        match message:
            case JobSplit(parts) if not extraction.is_split:
                extraction.is_split = True
                extraction.unfinished_job_count += len(parts)
                if parts:
                    self._request_audio(extraction.files[0], job.content_id)
                for part in parts:
                    self._pool.submit(part._replace(attempt=1, audio="none"))
            case WorkerLost() if job.attempt < MAX_ATTEMPTS:
                minutes = get_stored_minutes(self._database, job.content_id)
                retry = job._replace(stored_minutes=minutes, attempt=job.attempt + 1)
                self._pool.submit(retry._replace(audio="none"))  # the audio may be the cause
            case WorkerLost(cause):
                self._finish_job(job, JobFailed(cause, is_permanent=False))
            case JobProgress(fraction):
                extraction.decoded_fraction += fraction
            case FrameChunk():
                insert_chunk(self._database, job.content_id, message)
            case AudioTrack():
                self._audio_jobs.store_track(extraction.files[0], job.content_id, message)
            case JobDone() | JobFailed():
                self._finish_job(job, message)

    def _finish_job(self, job: ExtractionJob, outcome: JobDone | JobFailed) -> None:
        extraction = self._extractions[job.content_id]
        if isinstance(outcome, JobFailed):
            extraction.failure = outcome
        elif outcome.metadata:
            extraction.metadata_by_first_minute[job.first_minute] = outcome.metadata
        extraction.unfinished_job_count -= 1
        if extraction.unfinished_job_count == 0:
            self._finish_extraction(job.content_id)

    def _finish_extraction(self, content_id: int) -> None:
        """Make the content searchable, or delete it and skip its files if a job has failed."""
        extraction = self._extractions.pop(content_id)
        failure = extraction.failure
        if extraction.files[0].has_changed():
            failure = JobFailed("changed while it was being read", is_permanent=False)
        elif not failure and not extraction.metadata_by_first_minute:
            failure = JobFailed("no frame could be decoded")

        if failure:
            for file in extraction.files:
                self._skip_file(file, failure)
            self._catalogue.drop_content(content_id)
            self._move_detector.invalidate_content(content_id)
            return
        metadata = extraction.merge_metadata()
        self._catalogue.publish_content(content_id, metadata)
        if metadata.kind == "video":
            self._request_audio(extraction.files[0], content_id)
        for file in extraction.files:
            self._report.added += 1
            self._finish_file(file, metadata.damage)

    def _skip_file(self, file: FileState, failure: JobFailed) -> None:
        # An empty stat signature matches no file, so the next run retries a transient failure.
        recorded_state = file if failure.is_permanent else file._replace(stat_signature="")
        self._catalogue.record_file(recorded_state, None, failure.cause)
        self._report.skipped.append(Problem(Path(file.path), failure.cause))
        self._finish_file(file)

    def _finish_file(self, file: FileState, damage: str | None = None) -> None:
        self._finished_file_count += 1
        self._finished_bytes += file.size
        if damage:
            self._report.partly_read.append(Problem(Path(file.path), damage))


def _has_same_size_and_mtime(file: FileState, record: FileRecord) -> bool:
    # A stat signature is "size mtime ctime". chmod and chown change only the ctime.
    return record.stat_signature.split()[:2] == file.stat_signature.split()[:2]
