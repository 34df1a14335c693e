"""Kill resight 100 times during commands that write to a library.

    python benchmarks/kills.py DATA

After each kill the library must open and, once resumed, equal that of an uninterrupted run.
"""

import tempfile
from argparse import Namespace
from pathlib import Path

import corpora
import numpy as np
from common import Rows, parse_arguments, print_report

from devtools.kill_testing import verify_kill_recovery
from resight import Library


def _build_library(library_path: Path, *media_paths: Path) -> Path:
    with Library(library_path) as library:
        library.index(media_paths)
    return library_path


def measure_crash_recovery(options: Namespace) -> Rows:
    test_directory = options.data / "test"
    rng = np.random.default_rng(0)
    query = min((test_directory / "photos").iterdir())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        corpora.loop_video(min((test_directory / "clips").iterdir()), directory / "long.mp4", 200)
        media = test_directory / "photos", directory / "long.mp4"
        mixed_library = _build_library(directory / "a", *media)
        photo_library = _build_library(directory / "b", test_directory / "holidays")
        video_library = _build_library(directory / "c", test_directory / "cctv")
        # Kill count, initial library, then the command's arguments.
        runs = (
            (40, None, "index", *media),
            (10, photo_library, "index", *media),
            (20, video_library, "merge", mixed_library, photo_library),
            (15, mixed_library, "adapt"),
            (5, mixed_library, "adapt", "--refit"),
            (10, video_library, "train", "--events", test_directory / "cctv", "--steps", 20),
        )
        for kill_count, initial_library, *command in runs:
            committed_count = verify_kill_recovery(
                command, initial_library, query, directory, kill_count, rng
            )
            yield (
                " ".join(argument for argument in command if isinstance(argument, str)),
                kill_count,
                committed_count,
            )


PARTS = {"kills": (measure_crash_recovery, ("Command", "Kills survived", "Kills after a commit"))}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
