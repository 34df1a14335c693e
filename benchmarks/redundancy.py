"""Measure the redundancy check on pairs of files: exports, plain re-encodes and small images.

Each pair goes straight to the check, so no earlier stage of `duplicates` can hide a wrong result.
FFmpeg's filters, scalers and encoders make the exports; Pillow and OpenCV made the training ones.
Every export is dated before its original, as after a restore from a backup.
`--seed N` selects other sources, filters and encoders (default: 0).
"""

import itertools
import os
import shutil
import string
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import parse_arguments, print_report, run_command
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from spare import (
    IMAGE_METHODS,
    OLD_TIMESTAMP,
    VIDEO_METHODS,
    format_scale_filter,
    write_transcoded_file,
)

from resight.redundancy.check import check_redundancy
from resight.redundancy.source_file import read_source_file

DENOISERS = [
    "hqdn3d=4:3", "hqdn3d=8:6", "nlmeans=s=4:p=5:r=7", "vaguedenoiser=threshold=6",
    "fftdnoiz=sigma=6", "smartblur=1.5:0.7:8", "removegrain=2", "bilateral=sigmaS=2:sigmaR=0.04",
]  # fmt: skip
SHARPENERS = ["unsharp=5:5:0.5", "unsharp=5:5:1", "unsharp=3:3:1.2", "unsharp=9:9:0.6", "cas=0.6"]
EXPORT_FILTERS = {
    "plain": [],
    "resized": [],
    "denoised": [DENOISERS],
    "sharpened": [SHARPENERS],
    "denoised and sharpened": [DENOISERS, SHARPENERS],
}
EXPORT_ENCODERS = [("jpg", "-q:v 2"), ("jpg", "-q:v 4"), ("png", ""), ("webp", "-quality 90")]
EXPORT_SCALES = [0.5, 0.75, 1.5, 2]
IMAGE_EXPORT_COUNT = 400
VIDEO_EXPORT_COUNT = 30
IMAGE_RE_ENCODE_COUNT = 300
VIDEO_RE_ENCODE_COUNT = 66
CLIP_SECONDS = 3
ICON_SIZES = 16, 24, 32, 48, 64, 96
ICON_COUNT = 26

# Writes `original.*` and `export.*` for a pair index into a directory, and returns their category.
type PairWriter = Callable[[Path, int, Path, Generator], str]


def run_ffmpeg(source: Path, options: str, target: Path) -> None:
    run_command("ffmpeg", "-v", "error", "-threads", 1, "-i", source, *options.split(), target)


def write_original(source: Path, directory: Path, rng: Generator) -> Path:
    """Write the start of a video, a photo as it is, or a first-generation JPEG of a photo."""
    original = directory / f"original{source.suffix}"
    if source.suffix == ".mp4":
        run_ffmpeg(source, f"-t {CLIP_SECONDS} -an -c copy -map_metadata -1", original)
    elif rng.random() < 0.5:
        shutil.copyfile(source, original)
    else:  # the resize removes the block grid of the source
        pixels = cv2.resize(cv2.imread(source), None, None, 0.9, 0.9, cv2.INTER_LANCZOS4)
        cv2.imwrite(original, pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(85, 97))])
    return original


def write_export(source: Path, index: int, directory: Path, rng: Generator) -> str:
    original = write_original(source, directory, rng)
    category = list(EXPORT_FILTERS)[index % len(EXPORT_FILTERS)]
    filters = [str(rng.choice(choices)) for choices in EXPORT_FILTERS[category]]
    if category == "resized" or (filters and rng.random() < 0.5):
        scale = format_scale_filter(
            rng.choice(EXPORT_SCALES), rng.choice(["bicubic", "lanczos", "spline"])
        )
        filters.insert(rng.integers(len(filters) + 1), scale.removeprefix("-vf "))
    suffix, encoder = EXPORT_ENCODERS[rng.integers(len(EXPORT_ENCODERS))]
    if original.suffix == ".mp4":
        suffix, encoder = "mp4", "-crf 20 -preset veryfast"
    options = f"-vf {','.join(filters or ['null'])} {encoder} -threads 1"
    run_ffmpeg(original, options, directory / f"export.{suffix}")
    return category


def write_re_encode(source: Path, index: int, directory: Path, rng: Generator) -> str:
    original = write_original(source, directory, rng)
    methods = VIDEO_METHODS if original.suffix == ".mp4" else IMAGE_METHODS
    name = list(methods)[index % len(methods)]
    write_transcoded_file(original, directory / f"export{Path(name).suffix}", methods[name])
    return name


def check_pairs(
    options: Namespace, source_names: list[str], pair_count: int, write_pair: PairWriter
) -> Iterator[tuple[str, bool, bool]]:
    """Yield each pair's category, whether its original is spare, and whether its export is."""
    split = options.data / options.split
    sources = sorted(path for name in source_names for path in (split / name).iterdir())
    sources = np.random.default_rng(options.seed).permutation(sources)
    root = options.work / f"{write_pair.__name__}-{options.split}-{source_names[0]}-{options.seed}"
    for index, source in enumerate(itertools.islice(itertools.cycle(sources), pair_count)):
        directory = root / str(index)
        category_file = directory / "category.txt"
        if not category_file.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            rng = np.random.default_rng([index, options.seed])
            category_file.write_text(write_pair(source, index, directory, rng))
        original, export = (next(directory.glob(f"{stem}.*")) for stem in ("original", "export"))
        os.utime(export, (OLD_TIMESTAMP, OLD_TIMESTAMP))
        finding = check_redundancy(read_source_file(original), read_source_file(export))
        # Of two files with identical pixels either may stay, and nothing is lost.
        is_original_offered = finding.is_spare(0) and not finding.is_spare(1)
        yield category_file.read_text(), is_original_offered, finding.is_spare(1)


def count_results(
    source_names: list[str], pair_count: int, write_pair: PairWriter, options: Namespace
) -> Iterator[tuple[object, ...]]:
    results = list(check_pairs(options, source_names, pair_count, write_pair))
    for category in [*Counter(result[0] for result in results), "all"]:
        flags = np.array([result[1:] for result in results if category in (result[0], "all")])
        yield category, len(flags), *flags.sum(axis=0), flags[:, 1].mean()


def draw_icon(size: int, letter: str, background: Image.Image) -> Image.Image:
    icon = background.resize((size, size))
    font = ImageFont.load_default(max(7, size // 4))
    ImageDraw.Draw(icon).text((size / 2, size / 2), letter, "white", font, anchor="mm")
    return icon


def count_spare_icons(options: Namespace) -> Iterator[tuple[object, ...]]:
    """Check each pair of icons that differ by one letter, on a plain tile or on a photo."""
    photo = Image.open(min((options.data / options.split / "photos").iterdir()))
    backgrounds = Image.new("RGB", (1, 1), "teal"), photo
    (directory := options.work / "icons").mkdir(exist_ok=True)
    for size in ICON_SIZES:
        spare_flags = []
        for background in backgrounds:
            paths = []
            for index, letter in enumerate(string.ascii_uppercase[:ICON_COUNT]):
                paths.append(directory / f"{letter}.{('png', 'jpg', 'webp')[index % 3]}")
                draw_icon(size, letter, background).save(paths[-1])
            for pair in itertools.combinations(map(read_source_file, paths), 2):
                finding = check_redundancy(*pair)
                spare_flags.append(finding.is_spare(0) or finding.is_spare(1))
        yield size, len(spare_flags), sum(spare_flags)


PAIR_HEADER = "Export", "Pairs", "Originals offered", "Exports spare", "Fraction spare"
PAIR_SETS = {
    "image-exports": (["photos", "receipts"], IMAGE_EXPORT_COUNT, write_export),
    "image-re-encodes": (["photos", "receipts"], IMAGE_RE_ENCODE_COUNT, write_re_encode),
    "video-exports": (["clips"], VIDEO_EXPORT_COUNT, write_export),
    "video-re-encodes": (["clips"], VIDEO_RE_ENCODE_COUNT, write_re_encode),
}
PARTS = {
    **{name: (partial(count_results, *spec), PAIR_HEADER) for name, spec in PAIR_SETS.items()},
    "small-images": (count_spare_icons, ("Pixels a side", "Distinct pairs", "Spare")),
}


def main() -> None:
    seed_parser = ArgumentParser(add_help=False, allow_abbrev=False)
    seed_parser.add_argument("--seed", type=int, default=0)
    seed_options, sys.argv[1:] = seed_parser.parse_known_args()
    options = parse_arguments(__doc__, PARTS)
    options.seed = seed_options.seed
    print_report(options, PARTS)


if __name__ == "__main__":
    main()
