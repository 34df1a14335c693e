"""Measure the verdicts and alteration boxes of retouched photos, and of pairs that resemble them.

    python benchmarks/retouching.py DATA [--only retouched lookalikes]

Pillow and FFmpeg make the edits, so they share no code with the classifier's training pairs, which
OpenCV makes. A retouching is *located* if the bounding box of the reported alterations has an
intersection over union of at least 0.5 with the bounding box of the visibly changed pixels.
"""

import json
import math
import random
import statistics
import string
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
from accuracy import create_library, search_in_parallel
from common import Rows, parse_arguments, print_report, run_command
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps, ImageStat

from resight import Box, Match
from resight.numerics.geometry import overlap

_SEED = 20270110
_QUERIES_PER_KIND = 36
_MIN_VISIBLE_DIFFERENCE = 12  # in 8-bit levels, in any channel
_MIN_CHANGED_FRACTION = 0.01  # of the photo
_MIN_LOCATED_OVERLAP = 0.5
_UNRETOUCHED = "not retouched"

type Corners = tuple[int, int, int, int]  # left, top, right, bottom
# Takes a photo and an unrelated photo of the same size. Returns the original and its retouching.
type Retoucher = Callable[
    [Image.Image, Image.Image, random.Random], tuple[Image.Image, Image.Image]
]


def run_ffmpeg(*arguments: object) -> None:
    run_command("ffmpeg", "-nostdin", "-y", "-v", "error", "-threads", "1", *arguments)


def filter_image(image: Image.Image, graph: str) -> Image.Image:
    """Apply the FFmpeg filter `graph` to `image`."""
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "source.bmp"), Path(directory, "output.bmp")
        image.save(source)
        run_ffmpeg("-i", source, "-vf", graph, output)
        with Image.open(output) as filtered:
            return filtered.convert("RGB")


def choose_region(
    photo: Image.Image, rng: random.Random, fractions: tuple[float, float]
) -> Corners:
    """Choose a rectangle whose fraction of `photo` is log-uniform between the two `fractions`."""
    fraction = math.exp(rng.uniform(*map(math.log, fractions)))
    area = fraction * photo.width * photo.height
    width = min(photo.width - 6, round(math.sqrt(area * rng.uniform(0.6, 1.6))))
    height = min(photo.height - 6, round(area / width))
    left = rng.randint(2, photo.width - width - 2)
    top = rng.randint(2, photo.height - height - 2)
    return left, top, left + width, top + height


def draw_outline_mask(photo: Image.Image, region: Corners, rng: random.Random) -> Image.Image:
    """Draw a feathered polygon that fills most of `region`, like a selection with a lasso."""
    left, top, right, bottom = region
    vertices = []
    for angle in np.linspace(0, math.tau, 18, endpoint=False):
        radius = rng.uniform(0.75, 1) / max(abs(math.cos(angle)), abs(math.sin(angle))) ** 0.7
        x = (left + right + radius * math.cos(angle) * (right - left)) / 2
        y = (top + bottom + radius * math.sin(angle) * (bottom - top)) / 2
        vertices.append((x, y))
    mask = Image.new("L", photo.size)
    ImageDraw.Draw(mask).polygon(vertices, fill=255)
    return mask.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 5)))


def paste_object(photo, donor, rng):
    mask = draw_outline_mask(photo, choose_region(photo, rng, (0.02, 0.3)), rng)
    return photo, Image.composite(donor, photo, mask)


def replace_large_part(photo, donor, rng):
    mask = draw_outline_mask(photo, choose_region(photo, rng, (0.4, 0.68)), rng)
    return photo, Image.composite(donor, photo, mask)


def blend_object(photo, donor, rng):
    """Paste the detail of `donor` onto the local colours of `photo` (frequency separation)."""
    blur = ImageFilter.GaussianBlur(rng.uniform(10, 25))
    detail = ImageChops.subtract(donor, donor.filter(blur), offset=128)
    blended = ImageChops.add(photo.filter(blur), detail, offset=-128)
    mask = draw_outline_mask(photo, choose_region(photo, rng, (0.03, 0.4)), rng)
    return photo, Image.composite(blended, photo, mask)


def swap_face_sized_part(photo, donor, rng):
    """Replace a small ellipse by a part of `donor` that has been given the same mean colour."""
    region = choose_region(photo, rng, (0.015, 0.07))
    mask = Image.new("L", photo.size)
    ImageDraw.Draw(mask).ellipse(region, fill=255)
    offsets = np.subtract(ImageStat.Stat(photo, mask).mean, ImageStat.Stat(donor, mask).mean)
    table = (np.arange(256) + offsets[:, None]).clip(0, 255).astype(int)
    feathered = mask.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 4)))
    return photo, Image.composite(donor.point(table.ravel().tolist()), photo, feathered)


def remove_object(photo, donor, rng):
    """Fill a region by interpolating its border, or with a clone of another part of `photo`."""
    region = left, top, right, bottom = choose_region(photo, rng, (0.015, 0.2))
    if rng.random() < 0.5:
        filled = filter_image(photo, f"delogo={left}:{top}:{right - left}:{bottom - top}")
    else:
        filled = ImageChops.offset(photo, rng.choice([-1, 1]) * (right - left), rng.randint(-9, 9))
    return photo, Image.composite(filled, photo, draw_outline_mask(photo, region, rng))


def rewrite_text(photo, donor, rng):
    """Return `photo` twice with one sign, which has different words each time."""
    left, top, right, bottom = choose_region(photo, rng, (0.06, 0.25))
    font = ImageFont.load_default(min((bottom - top) / 3.2, (right - left) / 5.5))
    paper, ink = rng.sample([(238, 232, 215), (30, 40, rng.randint(20, 120))], 2)

    def draw_sign() -> Image.Image:
        image = photo.copy()
        draw = ImageDraw.Draw(image)
        draw.rectangle((left, top, right, bottom), fill=paper)
        text = "\n".join("".join(rng.choices(string.ascii_uppercase, k=7)) for _ in range(2))
        draw.text(((left + right) / 2, (top + bottom) / 2), text, ink, font, anchor="mm")
        return image

    return draw_sign(), draw_sign()


def warp_part(photo, donor, rng):
    """Enlarge or shrink the middle of a region, as a liquify tool does."""
    region = choose_region(photo, rng, (0.04, 0.35))
    strength = rng.choice([-1, 1]) * rng.uniform(0.2, 0.5)
    graph = f"format=gbrp,lenscorrection=k1={strength}:i=bilinear"
    warped = photo.copy()
    warped.paste(filter_image(photo.crop(region), graph), region)
    left, top, right, bottom = region
    margin_x, margin_y = (right - left) // 8, (bottom - top) // 8
    inner_region = left + margin_x, top + margin_y, right - margin_x, bottom - margin_y
    return photo, Image.composite(warped, photo, draw_outline_mask(photo, inner_region, rng))


RETOUCHERS: dict[str, Retoucher] = {
    "pasted object": paste_object,
    "large replacement": replace_large_part,
    "blended object": blend_object,
    "face-sized swap": swap_face_sized_part,
    "removal": remove_object,
    "rewritten text": rewrite_text,
    "local warp": warp_part,
    _UNRETOUCHED: lambda photo, donor, rng: (photo, photo),
}


def find_changed_pixels(original: Image.Image, retouched: Image.Image) -> Image.Image:
    """Return a mask of the pixels that differ visibly."""
    difference = ImageChops.difference(original, retouched).filter(ImageFilter.BoxBlur(1))
    return Image.fromarray(np.asarray(difference).max(axis=2) >= _MIN_VISIBLE_DIFFERENCE)


def save_repost(image: Image.Image, path: Path, rng: random.Random) -> tuple[float, float]:
    """Resize and recompress `image`, and sometimes grade it. Return the (x, y) scale factors."""
    scale = rng.uniform(0.6, 1.3)
    width, height = round(image.width * scale), round(image.height * scale)
    graph = f"scale={width}:{height}:flags={rng.choice(['bicubic', 'lanczos', 'area'])}"
    if rng.random() < 0.25:
        graph += f",eq=contrast={rng.uniform(0.9, 1.2)}:saturation={rng.uniform(0.8, 1.3)}"
    source = path.with_suffix(".bmp")
    image.save(source)
    run_ffmpeg("-i", source, "-vf", graph, "-pix_fmt", "yuvj420p", "-q:v", rng.randint(2, 10), path)
    source.unlink()
    return width / image.width, height / image.height


def prepare_retouchings(options: Namespace) -> tuple[Path, dict[str, tuple[str, Box | None]]]:
    """Generate or load the set. Return its directory, and each query's kind and changed box."""
    directory = options.work / f"{options.split}-retouching"
    truth_path = directory / "truth.json"
    if not truth_path.exists():
        for name in ("library", "queries"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        truth = dict(_iter_generated_cases(options.data / options.split, directory))
        truth_path.write_text(json.dumps(truth))
    truth = json.loads(truth_path.read_text())
    return directory, {name: (kind, box and Box(*box)) for name, (kind, box) in truth.items()}


def _iter_generated_cases(
    split: Path, directory: Path
) -> Iterator[tuple[str, tuple[str, Box | None]]]:
    rng = random.Random(_SEED)
    paths = [*sorted(split.glob("photos/*")), *sorted(split.glob("logos/*.jpg"))[::3]]
    rng.shuffle(paths)
    donor_paths = [paths.pop() for _ in range(30)]
    for kind, retouch in RETOUCHERS.items():
        for index in range(_QUERIES_PER_KIND):
            photo = ImageOps.contain(Image.open(paths.pop()).convert("RGB"), (640, 640))
            while True:
                donor = ImageOps.fit(Image.open(rng.choice(donor_paths)).convert("RGB"), photo.size)
                original, retouched = retouch(photo, donor, rng)
                changed = find_changed_pixels(original, retouched)
                if kind == _UNRETOUCHED or np.mean(changed) >= _MIN_CHANGED_FRACTION:
                    break
            name = f"{kind}-{index}.jpg"
            original.save(directory / "library" / name, quality=92)
            scales = save_repost(retouched, directory / "queries" / name, rng)
            box = None
            if corners := changed.getbbox():
                left, top, right, bottom = corners
                box = Box(left, top, right - left, bottom - top).scale_by(*scales)
            yield name, (kind, box)


def is_located(match: Match, expected: Box | None) -> bool:
    """Return whether the alterations of `match` span `expected`, or are absent if that is None."""
    boxes = [alteration.box for alteration in match.alterations]
    if not (boxes and expected):
        return not (boxes or expected)
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right = max(box.x + box.width for box in boxes)
    bottom = max(box.y + box.height for box in boxes)
    return overlap(Box(left, top, right - left, bottom - top), expected) >= _MIN_LOCATED_OVERLAP


def measure_retouchings(options: Namespace) -> Rows:
    directory, truth = prepare_retouchings(options)
    with create_library(directory / "index", directory / "library") as library:
        results = search_in_parallel(library, (directory / "queries" / name for name in truth))
    outcomes: dict[str, list[tuple[bool, bool]]] = {kind: [] for kind in RETOUCHERS}
    for query, matches in results.items():
        kind, expected_box = truth[query.name]
        copies = [
            match for match in matches if match.verdict == "copy" and match.path.name == query.name
        ]
        outcomes[kind].append((bool(copies), bool(copies) and is_located(copies[0], expected_box)))
    retouched_kinds = RETOUCHERS.keys() - {_UNRETOUCHED}
    outcomes["**All retouched**"] = [pair for kind in retouched_kinds for pair in outcomes[kind]]
    for kind, pairs in outcomes.items():
        yield kind, len(pairs), *map(statistics.fmean, zip(*pairs, strict=True))


def _iter_group_pairs(directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the pairs of files in `directory` whose names are equal up to the first hyphen."""
    for first, second in combinations(sorted(directory.iterdir()), 2):
        if first.name.split("-")[0] == second.name.split("-")[0]:
            yield first, second


def _iter_camera_frame_pairs(options: Namespace) -> Iterator[tuple[Path, Path]]:
    """Yield two frames, 1.5 seconds apart, from every second surveillance clip."""
    directory = options.work / f"{options.split}-camera-frames"
    directory.mkdir(exist_ok=True)
    for clip in sorted(options.data.glob(f"{options.split}/cctv/*/*"))[::2]:
        first, second = (directory / f"{clip.stem}-{number}.jpg" for number in (1, 2))
        if not first.exists():
            run_ffmpeg("-i", clip, "-frames:v", 1, "-q:v", 3, first)
            run_ffmpeg("-i", clip, "-ss", 1.5, "-frames:v", 1, "-q:v", 3, "-strict", -1, second)
        if second.exists():
            yield first, second


def measure_lookalikes(options: Namespace) -> Rows:
    split = options.data / options.split
    invoices = sorted(options.data.glob("cases/invoice-scans/*"))
    pair_sets = {
        "Receipts of one shop (distinct)": _iter_group_pairs(split / "receipts"),
        "Invoices on one template (distinct)": combinations(invoices, 2),
        "Frames of a surveillance camera (distinct)": _iter_camera_frame_pairs(options),
        "Memes on one template (copies)": _iter_group_pairs(split / "memes"),
    }
    for title, pairs in pair_sets.items():
        queries, references = zip(*pairs, strict=True)
        with create_library(options.work / "lookalikes", *set(references)) as library:
            results = search_in_parallel(library, dict.fromkeys(queries), top=len(references))
        copy_count = sum(
            match.verdict == "copy"
            for query, reference in zip(queries, references, strict=True)
            for match in results[query]
            if match.path == reference
        )
        yield title, len(queries), copy_count


PARTS = {
    "retouched": (measure_retouchings, ("Retouching", "Queries", "`copy`", "Also located")),
    "lookalikes": (measure_lookalikes, ("Pairs", "Count", "`copy`")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
