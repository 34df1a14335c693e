"""Run the redundancy check on two files in a worker process, and cache its result."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from resight.duplicates.file_status import FileStatus
from resight.duplicates.memory_budget import MemoryBudget, create_memory_budget
from resight.duplicates.result_cache import ResultCache
from resight.redundancy.result import RedundancyResult
from resight.runtime.process_pool import ProcessPool
from resight.runtime.worker_process import WorkerLostError

# Peak memory of one comparison for each pixel of the larger file, measured on a 24-megapixel PNG
# with transparency and on 1080p video at 60 frames a second.
PEAK_BYTES_PER_PIXEL = {"image": 36, "video": 200}


@dataclass(frozen=True, slots=True)
class RedundancyChecker:
    """A cached, memory-limited call of the redundancy check."""

    process_pool: ProcessPool
    result_cache: ResultCache
    budget: MemoryBudget = field(default_factory=create_memory_budget)

    def __call__(self, first: FileStatus, second: FileStatus) -> RedundancyResult:
        """Return the result for two files. Raise `MediaError` if one is damaged."""
        files = first, second
        paths = [file.indexed_file.path for file in files]
        contents = [(file.indexed_file.sha256, file.indexed_file.path.suffix) for file in files]
        is_reversed = paths[0] > paths[1]  # the check compares the files in path order
        cache_key = "spare", contents, is_reversed
        if cached_fields := self.result_cache.get_result(cache_key):
            differences, extras, is_later, has_equal_pixels = cached_fields
            return RedundancyResult(differences, extras, tuple(is_later), has_equal_pixels)
        try:
            with self.budget.reserve(max(map(estimate_peak_bytes, files))):
                result = self.process_pool.call(_run_check, *paths)
        except WorkerLostError as error:
            result = f"the decoder {error}"
        if isinstance(result, str):
            return RedundancyResult([f"not compared: {result}"], [[], []])
        with suppress(OSError):
            if all(file.indexed_file.path.stat().st_mtime_ns == file.mtime_ns for file in files):
                self.result_cache.set_result(cache_key, result)
        return result


def estimate_peak_bytes(file: FileStatus) -> int:
    """Return the memory needed to compare `file` with a file that is no larger."""
    metadata = file.indexed_file.metadata
    return metadata.width * metadata.height * PEAK_BYTES_PER_PIXEL[metadata.kind]


def _run_check(first: Path, second: Path) -> RedundancyResult | str:
    from resight.redundancy.check import check_files  # only workers load the decoders

    return check_files(first, second)
