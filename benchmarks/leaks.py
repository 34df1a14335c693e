"""Measure `duplicates --against` on leaks: edited copies between a library and a directory.

    python benchmarks/leaks.py DATA [--split fit]

FFmpeg makes the edits. Receipts and other photos of the same scenes are hard negatives.
"""

import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
from accuracy import create_library
from common import (
    Rows,
    clear_comparison_cache,
    parse_arguments,
    print_report,
    run_command,
    time_call,
)

LEAK_FILTERS = {
    "32 x 32": "scale=32:32",
    "64 x 64": "scale=64:64",
    "Quarter turn": "transpose=1",
    "Half turn, at 64 x 64": "hflip,vflip,scale=64:64",
    "Crop to a half": "crop=iw*0.7:ih*0.7:iw*0.1:ih*0.25",
    "Middle square, at 96 x 96": "crop='min(iw,ih)':'min(iw,ih)',scale=96:96",
    "Banner": "drawbox=0:ih*0.78:iw:ih*0.22:navy:fill,"
    "drawtext=text='STOCK 2041':fontsize=h/7:fontcolor=white:x=w/12:y=h*0.83",
    "Mirror": "hflip",
}
_LEAKS_PER_SIDE = 20  # of each kind
# The file name up to this index identifies a group of similar images.
_GROUP_PREFIX_ENDS = {"receipts": 6, "holidays": 4, "paris": -11}


def prepare_leaks(options: Namespace) -> Path:
    """Generate the set if needed and return its directory.

    Both files of a leak are named `KIND-N`. The first image of each group of hard negatives goes
    to the library, and the others to the directory that is checked against it.
    """
    directory = options.work / f"{options.split}-leaks"
    split = options.data / options.split
    if (directory / "made").exists():
        return directory
    sides = directory / "library", directory / "folder"
    for side in sides:
        side.mkdir(parents=True, exist_ok=True)
    photos = [*sorted(split.glob("photos/*")), *sorted(split.glob("oxford/jpg/*"))]
    for photo_index, path in enumerate(np.random.default_rng(0).permutation(photos)):
        leak_index, kind_index = divmod(photo_index, len(LEAK_FILTERS))
        if leak_index >= 2 * _LEAKS_PER_SIDE:
            shutil.copyfile(path, sides[0] / path.name)
            continue
        name = f"{kind_index}-{leak_index}"
        graph = list(LEAK_FILTERS.values())[kind_index]
        shutil.copyfile(path, sides[leak_index % 2] / f"{name}.jpg")
        edited = sides[1 - leak_index % 2] / f"{name}.png"
        run_command("ffmpeg", "-nostdin", "-y", "-v", "error", "-i", path, "-vf", graph, edited)
    for name, prefix_end in _GROUP_PREFIX_ENDS.items():
        first_by_group = {}
        for path in sorted(split.glob(f"{name}/*")):
            is_first = first_by_group.setdefault(path.name[:prefix_end], path) == path
            side = sides[0] if is_first else sides[1]
            shutil.copyfile(path, side / f"{name}_{path.name}")
    (directory / "made").touch()
    return directory


def measure_leaks(options: Namespace) -> Rows:
    directory = prepare_leaks(options)
    clear_comparison_cache()
    with create_library(directory / "index", directory / "library") as library:
        result, elapsed = time_call(lambda: library.duplicates(against=directory / "folder"))
    detected_names = {
        pair.folder.stem for pair in result.pairs if pair.folder.stem == pair.library.stem
    }
    for kind_index, title in enumerate(LEAK_FILTERS):
        recalls = []
        for side in (0, 1):  # the parity of a leak's index says which side has the edited file
            names = {f"{kind_index}-{index}" for index in range(side, 2 * _LEAKS_PER_SIDE, 2)}
            recalls.append(len(names & detected_names) / _LEAKS_PER_SIDE)
        yield title, *recalls
    yield "**All**", len(detected_names) / (2 * _LEAKS_PER_SIDE * len(LEAK_FILTERS)), ""
    false_pairs = [pair for pair in result.pairs if pair.folder.stem != pair.library.stem]
    yield (
        "False pairs",
        len(false_pairs),
        " ".join(f"{pair.folder.name}={pair.library.name}" for pair in false_pairs),
    )
    file_counts = (len(list((directory / side).iterdir())) for side in ("folder", "library"))
    yield "{} files against {}: seconds".format(*file_counts), f"{elapsed:.0f}", ""


PARTS = {"leaks": (measure_leaks, ("Leak", "Edited in the directory", "Edited in the library"))}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
