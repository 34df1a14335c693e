"""Measure how often a search credits the original among a chain of its reposts.

Each chain starts with a photo or a clip. Every link is rendered from the previous one by FFmpeg,
and the query is a smaller excerpt of the last link. Files have no capture dates, and all have the
same modification time, so only their pixels show the order.
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import Rows, parse_arguments, print_report, run_command
from numpy.random import Generator
from repost_sets import EVEN_SIZE_FILTER, read_duration

from resight import Library

_CHAIN_COUNTS = {"photos": 36, "clips": 12}
_SEEDS = {"fit": 4100, "test": 9700}
_CLIP_SECONDS = 3
_MODIFICATION_TIME = 1_600_000_000


def _make_logo_filter(rng: Generator) -> str:
    position = f"x=(w-tw)*{rng.uniform(0.05, 0.95):.2f}:y=(h-th)*{rng.choice([0.06, 0.94])}"
    style = rng.choice(["borderw=2", "box=1:boxcolor=0xC02020:boxborderw=6"])
    return f"drawtext=text='TV {rng.integers(99)}':fontsize=h/11:fontcolor=white:{position}:{style}"


def _make_crop_filter(rng: Generator) -> str:
    fraction, x, y = rng.uniform((0.75, 0, 0), (0.92, 1, 1)).round(2)
    return f"crop=iw*{fraction}:ih*{fraction}:(iw-ow)*{x}:(ih-oh)*{y}"


def _make_upscale_filter(rng: Generator) -> str:
    return f"scale=iw*{rng.choice([1.5, 2])}:-2:flags={rng.choice(['bicubic', 'lanczos'])}"


_EDITS: dict[str, Callable[[Generator], str]] = {
    "cropped with a logo": lambda rng: f"{_make_crop_filter(rng)},{_make_logo_filter(rng)}",
    "logo": _make_logo_filter,
    "mirrored": lambda _: "hflip",
    "upscaled": _make_upscale_filter,
    "downscaled": lambda rng: f"scale=iw*{rng.uniform(0.5, 0.8):.2f}:-2",
    "padded": lambda _: (
        "split[a][b];[a]scale=iw*1.3:ih*1.3,boxblur=12[c];[c][b]overlay=(W-w)/2:(H-h)/2"
    ),
}
_CHAINS = (
    ("cropped with a logo", "mirrored", "upscaled"),
    ("logo", "mirrored"),
    ("upscaled", "mirrored"),
    ("padded", "logo"),
    ("downscaled", "upscaled"),
    ("mirrored",),
)


def render_file(source: Path, path: Path, graph: str, rng: Generator, *options: object) -> Path:
    """Render `source` through the filter `graph` at a random quality, unless `path` exists."""
    if path.suffix == ".jpg":
        encoding = ["-q:v", rng.integers(3, 8), "-frames:v", 1]
    else:
        encoding = ["-crf", rng.integers(20, 29), "-preset", "veryfast", "-an"]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        command = "ffmpeg", "-nostdin", "-v", "error", *options, "-i", source, "-map_metadata", -1
        filters = f"{graph},{EVEN_SIZE_FILTER}"
        run_command(*command, "-filter_complex", filters, "-threads", 1, *encoding, path)
        os.utime(path, (_MODIFICATION_TIME, _MODIFICATION_TIME))
    return path


def render_chain(
    source: Path, directory: Path, edits: tuple[str, ...], rng: Generator
) -> tuple[Path, Path]:
    """Write a chain to `directory`/files, and return the paths of its original and its query."""
    suffix = ".mp4" if source.suffix == ".mp4" else ".jpg"
    is_video = suffix == ".mp4"
    paths = [
        directory / "files" / f"{number}{suffix}" for number in rng.permutation(len(edits) + 1)
    ]
    render_file(source, paths[0], "null", rng, *(("-t", _CLIP_SECONDS) if is_video else ()))
    for edit, previous_path, path in zip(edits, paths, paths[1:], strict=False):
        render_file(previous_path, path, _EDITS[edit](rng), rng)
    query_path = directory / f"query{suffix}"
    render_file(paths[-1], query_path, "scale=iw*0.8:-2", rng, *(("-ss", 0.5) if is_video else ()))
    return paths[0], query_path


def measure_chains(options: argparse.Namespace, collection: str) -> Rows:
    """Yield for each kind of chain how often the original is a copy, is first and is credited."""
    sources = sorted((options.data / options.split / collection).iterdir())
    if collection == "clips":
        sources = [
            path
            for path in sources
            if path.suffix == ".mp4" and read_duration(path) > _CLIP_SECONDS
        ]
    seed = _SEEDS[options.split]
    source_indices = np.random.default_rng(seed).permutation(len(sources))
    counts = {edits: Counter[str]() for edits in _CHAINS}
    with TemporaryDirectory() as library_directory, Library(library_directory) as library:
        root = options.work / "provenance" / options.split / collection
        cases = []
        for index, source_index in enumerate(source_indices[: _CHAIN_COUNTS[collection]]):
            edits = _CHAINS[index % len(_CHAINS)]
            rng = np.random.default_rng([seed, index])
            cases.append(
                (edits, *render_chain(sources[source_index], root / str(index), edits, rng))
            )
        library.index([original.parent for _, original, _ in cases])
        for edits, original, query in cases:
            matches = library.search(query)
            timeline_paths = {origin.path for origin in matches.timeline if origin.path}
            counts[edits].update(
                chains=1,
                found=any(match.path == original and match.verdict == "copy" for match in matches),
                first=matches[0].path == original,
                credited=timeline_paths == {original},
            )
    labelled_counts = {"; ".join(edits): count for edits, count in counts.items()}
    labelled_counts["all"] = sum(counts.values(), Counter[str]())
    for label, count in labelled_counts.items():
        credited = int(count["credited"]) if collection == "clips" else "-"
        yield label, count["chains"], int(count["found"]), int(count["first"]), credited


_COLUMNS = "Chains", "Original is a copy", "Original is first", "Timeline credits it alone"
PARTS = {
    collection: (
        partial(measure_chains, collection=collection),
        (f"Reposts of {collection}", *_COLUMNS),
    )
    for collection in _CHAIN_COUNTS
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
