"""Measure whether `duplicates` offers only files that are safe to remove, and how many it misses.

The `ffmpeg` program and OpenCV make the re-encodes, so they come from another generator than the
training pairs. Half of them are dated before their originals, so dates cannot decide the result.
"""

import os
import shutil
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from common import clear_comparison_cache, parse_arguments, print_report, run_command, time_call

from resight import Duplicates, Library


def format_scale_filter(factor: float, scaler: str = "bicubic") -> str:
    return f"-vf scale=round(iw*{factor}/2)*2:round(ih*{factor}/2)*2:flags={scaler}"


# For each output file name, FFmpeg's options or OpenCV's (scale, quality).
IMAGE_METHODS = {
    "quality-30.jpg": (1, 30),
    "quality-60.jpg": (1, 60),
    "quality-95.jpg": (1, 95),
    "quarter.jpg": (0.25, 85),
    "two-thirds.png": (0.67, 0),
    "half.webp": (0.5, 80),
    "ffmpeg.jpg": "-q:v 5",
    "ffmpeg.png": "",
    "ffmpeg.webp": "-quality 75",
    "ffmpeg.avif": "-crf 28 -cpu-used 8 -pix_fmt yuv420p",
    "half.jpg": f"{format_scale_filter(0.5)} -q:v 3",
    "enlarged.jpg": f"{format_scale_filter(1.5, 'lanczos')} -q:v 3",
}
VIDEO_METHODS = {
    "remuxed.mkv": "-c copy",
    "crf-18.mov": "-crf 18",
    "crf-23.mp4": "",
    "crf-32.mp4": "-crf 32 -b:a 48k",
    "half.mp4": format_scale_filter(0.5),
    "three-quarters.ts": f"{format_scale_filter(0.75)} -c:v libx264 -crf 26",
    "enlarged.mp4": f"{format_scale_filter(1.5)} -preset veryfast",
    "hevc.mkv": "-c:v libx265 -preset fast -x265-params log-level=none",
    "vp9.webm": "-crf 36 -b:v 0 -cpu-used 5",
    "mpeg4.avi": "-c:v mpeg4 -q:v 5",
    "15-fps.mp4": "-vf fps=15",
}
# For each set: source directories, number of originals, methods, and re-encodes per original.
SOURCES = {
    "photos": (["photos"], 120, IMAGE_METHODS, 3),
    "documents": (["receipts"], 28, IMAGE_METHODS, 4),
    "videos": (["clips", "sound"], 66, VIDEO_METHODS, 2),
}
OLD_TIMESTAMP = 1e9
LOOK_ALIKE_DIRECTORIES = "receipts", "memes", "brackets", "holidays", "actions", "cctv"


def write_transcoded_file(source: Path, target: Path, method: str | tuple[float, int]) -> None:
    if isinstance(method, str):
        run_command("ffmpeg", "-v", "error", "-i", source, *method.split(), "-threads", 1, target)
        return
    scale, quality = method
    pixels = cv2.resize(cv2.imread(source), None, None, scale, scale, cv2.INTER_AREA)
    quality_flags = {".jpg": cv2.IMWRITE_JPEG_QUALITY, ".webp": cv2.IMWRITE_WEBP_QUALITY}
    cv2.imwrite(target, pixels, [quality_flags[target.suffix], quality] if quality else [])


def ensure_re_encodes(options: Namespace, set_name: str) -> Path:
    """Return a directory with one subdirectory for each original and its re-encodes."""
    directory = options.work / f"spare-{options.split}-{set_name}"
    if directory.exists():
        return directory
    source_names, original_count, methods, copy_count = SOURCES[set_name]
    rng = np.random.default_rng(1)
    split = options.data / options.split
    sources = sorted(path for name in source_names for path in (split / name).iterdir())
    temporary_directory = directory.with_suffix(".tmp")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    jobs = []
    for index, source in enumerate(rng.permutation(sources)[:original_count]):
        subdirectory = temporary_directory / str(index)
        subdirectory.mkdir(parents=True)
        shutil.copyfile(source, subdirectory / f"original{source.suffix}")
        names = np.roll(list(methods), -index * copy_count)[:copy_count]
        jobs += [(source, subdirectory / name, methods[name]) for name in names]
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda job: write_transcoded_file(*job), jobs))
    for _, target, _ in jobs:
        if rng.random() < 0.5:
            os.utime(target, (OLD_TIMESTAMP, OLD_TIMESTAMP))
    temporary_directory.rename(directory)
    return directory


def find_duplicates(directory: Path, options: Namespace) -> tuple[Duplicates, float]:
    """Index `directory`, and return its duplicates and the seconds that a cold search takes."""
    with Library(options.work / f"spare-library-{options.split}-{directory.name}") as library:
        library.index(directory)
        clear_comparison_cache()
        return time_call(library.duplicates)


def measure_re_encodes(options: Namespace) -> Iterator[tuple[object, ...]]:
    for set_name in SOURCES:
        directory = ensure_re_encodes(options, set_name)
        duplicates, seconds = find_duplicates(directory, options)
        keepers = {path: group.keep for group in duplicates.groups for path in group.files[1:]}
        copies = [path for path in directory.glob("*/*") if path.stem != "original"]
        is_spare = np.array([path in keepers for path in copies])
        is_older = np.array([path.stat().st_mtime == OLD_TIMESTAMP for path in copies])
        miss_counts = Counter(path.name for path in copies if path not in keepers)
        yield (
            set_name,
            len(copies),
            is_spare.mean(),
            is_spare[~is_older].mean(),
            is_spare[is_older].mean(),
            sum(path.stem == "original" for path in keepers),
            sum(path.parent != keeper.parent for path, keeper in keepers.items()),
            f"{seconds:.0f}",
            ", ".join(f"{name} {count}" for name, count in miss_counts.most_common()),
        )


def measure_look_alikes(options: Namespace) -> Iterator[tuple[object, ...]]:
    for name in LOOK_ALIKE_DIRECTORIES:
        directory = options.data / options.split / name
        if not directory.is_dir():
            continue
        duplicates, _ = find_duplicates(directory, options)
        spare_files = [
            f"{member.path.relative_to(directory)} ({member.role}) for {group.keep.name}"
            for group in duplicates.groups
            for member in group.members[1:]
        ]
        version_count = len({path for family in duplicates.versions for path in family.files})
        file_count = sum(path.is_file() for path in directory.rglob("*"))
        yield name, file_count, version_count, len(spare_files), "; ".join(spare_files)


PARTS = {
    "planted": (
        measure_re_encodes,
        (
            "",
            "Re-encodes",
            "Spare",
            "If newer",
            "If older",
            "Originals offered",
            "Unrelated keeper",
            "Seconds",
            "Misses",
        ),
    ),
    "look-alikes": (measure_look_alikes, ("", "Files", "Listed as versions", "Spare", "Which")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
