"""Measure the placement of cuts in slow footage, filmed screens, small alterations and symmetry.

    python benchmarks/placement.py DATA [--only cuts filmed alterations order]

Every trial is one `compare` of two files. FFmpeg renders the cuts and alterations from a seed.
"""

import itertools
from argparse import Namespace
from pathlib import Path

import numpy as np
from common import Rows, parse_arguments, print_report
from numpy.random import Generator
from repost_sets import EVEN_SIZE_FILTER, PATCHED_SIZE, Excerpt, read_duration, run_ffmpeg

from resight import Box, Span, compare
from resight.media.frame_access import read_dense_frames
from resight.media.scaling import resize_pixels
from resight.numerics.geometry import overlap

_SEED = 2026
_CUTS_PER_SOURCE = 5
_CUT_SECONDS = 4
_TOLERANCE_SECONDS = 0.2
_MIN_MOVING_GREY_LEVELS = 12  # range of some pixel of a cut at 128 x 72, above compression noise
_ALTERATIONS_PER_KIND = 10
_ALTERED_SECONDS = 3
_MIN_BOX_OVERLAP = 0.3
# Filters that turn the covered region, or for "footage" another clip, into the patch.
_PATCH_FILTERS = {
    "solid": "drawbox=c=0x2050c0:t=fill",
    "footage": "null",
    "pixelated": "scale=4:3,scale={width}:{height}:flags=neighbor",
    "colour only": "lutyuv=u='clip(val-30,16,240)':v='clip(val+30,16,240)'",
}


def render_video(path: Path, inputs: list[Excerpt], graph: str, rng: Generator) -> Path:
    """Render the filter `graph` to `path` at a random quality, unless the file exists."""
    options = "-an", "-threads", 1, "-preset", "veryfast", "-crf", rng.integers(22, 30)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        run_ffmpeg(inputs, f"{graph},{EVEN_SIZE_FILTER}", *options, "-pix_fmt", "yuv420p", path)
    return path


def has_motion(path: Path) -> bool:
    frames = read_dense_frames(path, Span(0, _CUT_SECONDS))
    stack = np.array([resize_pixels(frame.pixels, (128, 72)) for frame in frames])
    return np.ptp(stack, axis=0).max() >= _MIN_MOVING_GREY_LEVELS


def measure_cuts(options: Namespace) -> Rows:
    """Count the cropped, mirrored cuts with any motion that are copies at the right seconds."""
    rng = np.random.default_rng([_SEED, 0])
    totals = np.zeros(3, int)
    for source in sorted([*options.data.glob("test/hd/*"), *options.data.glob("test/open/*")]):
        counts = np.zeros(3, int)
        for index in range(_CUTS_PER_SOURCE):
            start = round(rng.uniform(0, read_duration(source) - _CUT_SECONDS), 2)
            scale, x, y = rng.uniform((0.7, 0, 0), (0.9, 1, 1))
            crop = f"crop=iw*{scale:.2f}:ih*{scale:.2f}:(iw-ow)*{x:.2f}:(ih-oh)*{y:.2f}"
            path = options.work / "cuts" / f"{source.stem}-{index}.mp4"
            graph = f"[0]{crop},scale=640:-2,hflip"
            if not has_motion(render_video(path, [(source, start, _CUT_SECONDS)], graph, rng)):
                continue
            result = compare(path, source)
            is_copy = result.verdict == "copy"
            is_placed = is_copy and all(
                abs(segment.to_match_time(time) - start - time) <= _TOLERANCE_SECONDS
                for segment in result.segments
                for time in segment.query
            )
            counts += 1, is_copy, is_placed
        totals += counts
        yield source.name, *counts
    yield "**All**", *totals


def measure_filmed_screens(options: Namespace) -> Rows:
    for filmed in sorted(options.data.glob("test/copies/filmed/*")):
        source = options.data / "test/hd" / filmed.name
        yield filmed.name, compare(filmed, source).verdict, compare(source, filmed).verdict


def measure_alterations(options: Namespace) -> Rows:
    """Count the patches over 2% to 5% of the frame, for 1.5 s, that are reported with their box."""
    rng = np.random.default_rng([_SEED, 1])
    clips = sorted(options.data.glob(f"{options.split}/clips/*"))
    clips = [path for path in clips if read_duration(path) > _ALTERED_SECONDS]
    for kind, patch_filter in _PATCH_FILTERS.items():
        counts = np.zeros(2, int)
        for index in range(_ALTERATIONS_PER_KIND):
            inputs = [
                (path, round(rng.uniform(0, read_duration(path) - _ALTERED_SECONDS), 2), 3)
                for path in rng.choice(clips, 2, replace=False)
            ]
            side = rng.uniform(0.14, 0.22)
            fractions = Box(*rng.uniform(0.1, 0.68, 2), side, side)
            box = Box(*(round(value / 2) * 2 for value in fractions.scale_by(*PATCHED_SIZE)))
            start = rng.uniform(0.2, 1.3)
            graph = (
                f"[{int(kind == 'footage')}]scale=640:360,"
                f"crop={box.width}:{box.height}:{box.x}:{box.y},"
                f"{patch_filter.format(width=box.width, height=box.height)}[b];"
                f"[0]scale=640:360[a];[a][b]overlay={box.x}:{box.y}:"
                f"enable='between(t,{start:.2f},{start + 1.5:.2f})'"
            )
            path = options.work / f"{options.split}-alterations" / f"{kind}-{index}.mp4"
            alterations = compare(render_video(path, inputs, graph, rng), inputs[0][0]).alterations
            is_located = any(overlap(item.box, box) > _MIN_BOX_OVERLAP for item in alterations)
            counts += bool(alterations), is_located
        yield kind, _ALTERATIONS_PER_KIND, *counts


def measure_order_dependence(options: Namespace) -> Rows:
    """Count the pairs of real, similar videos whose `copy` verdict changes if they are swapped."""
    for name in ("multicam", "copies/cat", "copies/trimmed"):
        pairs = list(itertools.combinations(sorted(options.data.glob(f"test/{name}/*")), 2))
        verdicts = [(compare(*pair).verdict, compare(*pair[::-1]).verdict) for pair in pairs]
        copy_counts = [pair.count("copy") for pair in verdicts]
        difference_count = sum(first != second for first, second in verdicts)
        yield name, len(pairs), copy_counts.count(2), copy_counts.count(1), difference_count


PARTS = {
    "cuts": (measure_cuts, ("Source", "Cuts with motion", "`copy`", "Within 0.2 s")),
    "filmed": (measure_filmed_screens, ("Filmed screen", "As the query", "As the match")),
    "alterations": (measure_alterations, ("Patch", "Trials", "Reported", "With its box")),
    "order": (
        measure_order_dependence,
        ("Directory", "Pairs", "`copy` both ways", "`copy` one way", "Different verdicts"),
    ),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
