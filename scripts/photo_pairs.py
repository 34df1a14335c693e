"""Generate labelled pairs of images and register them, for `fit_photo_classifier.py`.

Positives are edited and retouched copies. Negatives are second shots, other frames of a video,
other members of a collection, and synthetic look-alikes. The shipped model depends on the order of
the random draws, which the lazy pair generators interleave with those of `generate_pairs`.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cameras import (
    add_watermark,
    generate_sky_pair,
    make_tiny_image,
    shrink_for_web,
    simulate_revisit,
    simulate_scan,
    simulate_second_shot,
    straighten_photo,
)
from layouts import make_random_layout
from numpy.random import Generator
from retouched_photos import draw_illustration, find_changed_pixels, retouch_photo, rewrite_sign

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight.media.letterbox import Picture, remove_letterbox
from resight.media.opening import open_media
from resight.media.scaling import (
    get_size,
    resize_pixels,
    resize_to_working_size,
    shrink_to_area,
    to_grayscale,
)
from resight.media.source import WORKING_AREA, Frame
from resight.media.thumbnails import IMAGE_THUMBNAIL_LIMITS, decode_thumbnail, encode_thumbnail
from resight.numerics.arrays import Floats, Pixels
from resight.records import Box
from resight.training.augmentations import make_edit, make_random_edit
from resight.verification.canvas import Registration
from resight.verification.clip import Clip
from resight.verification.frame_matching import Proposal
from resight.verification.photo_registration import iter_registrations
from resight.verification.registration import compute_correlation, crop_to_panel

_GRAPHIC_KINDS = "slides", "pages", "icons"
_TEMPLATE_KINDS = *_GRAPHIC_KINDS, "slides", "forms", "forms", "side bars", "logo"
# Edits that add no content, so that the alteration mask of a copy stays known.
_GLOBAL_EDITS = "reencode", "crop", "colour", "mirror", "tilt", "stretch", "screen"
_GLOBAL_EDIT_WEIGHTS = np.array([3, 4, 4, 1, 1, 0.5, 0.7])
# A copy at or below this correlation was registered wrongly, and is not a useful example.
_MIN_COPY_CORRELATION = 0.3
_MAX_SOURCE_AREA_PIXELS = 640 * 480
_MASK_AREA_PIXELS = 192 * 144
_MIN_OTHER_FRAME_DIFFERENCE = 20  # in grey levels, at any pixel of two downsampled frames
_COLLECTION_REPEAT_COUNT = 4
_SOURCE_COUNT = 1200
_GRAPHIC_SOURCE_COUNT = 240
_SCREENSHOT_SOURCE_COUNT = 90


class LabelledPair(NamedTuple):
    kind: str  # the pair is a copy if this starts with "copy"
    edited: Pixels
    original: Pixels
    altered_mask: Pixels | None = None  # in the frame of `original`; None if it is unknown
    is_lossless: bool = False  # `edited` is a query that has not been compressed
    file_scale: float = 1  # the size of the file of `original`, relative to these pixels


class EncodedPicture(NamedTuple):
    encoded: bytes  # a JPEG or a PNG
    region: Box

    def decode_picture(self) -> Picture:
        return Picture(0, decode_thumbnail(self.encoded), self.region)


class TrainingPair(NamedTuple):
    """A pair of images as the verifier sees them, in a form that is small enough to cache."""

    kind: str
    source: str  # the pairs of one source share a cross-validation fold
    query: EncodedPicture
    target: EncodedPicture
    matrix: Floats | None  # None if the pair could not be registered
    panels: tuple[Box, Box] | None  # the registered regions of the query and the target
    needed_sift: bool
    altered_mask: EncodedPicture | None
    is_mask_in_query: bool

    @property
    def is_copy(self) -> bool:
        return self.kind.startswith("copy")

    def decode_registration(self) -> Registration:
        return Registration(self.matrix, self.query.decode_picture(), self.target.decode_picture())

    def crop_to_panels(self, registration: Registration) -> Registration:
        matrix, query, target = registration
        query_panel, target_panel = self.panels
        return Registration(matrix, query.crop_to(query_panel), target.crop_to(target_panel))


class Source(NamedTuple):
    seed: int
    path: Path
    role: str = "content"  # for "graphics" and "screenshots", `path` provides colours and logos


def list_sources(fit_directory: Path) -> list[Source]:
    """Sample the files to generate pairs from. Receipts and memes repeat, to raise their weight."""
    patterns = ["photos/*", "paris/*", "*/**/*.mp4"]
    patterns += ["receipts/*", "memes/*"] * _COLLECTION_REPEAT_COUNT
    paths = [path for pattern in patterns for path in sorted(fit_directory.glob(pattern))]
    indices = np.random.default_rng(0).permutation(len(paths))[:_SOURCE_COUNT].tolist()
    sources = [Source(index, paths[index]) for index in indices]
    roles = ["graphics"] * _GRAPHIC_SOURCE_COUNT + ["screenshots"] * _SCREENSHOT_SOURCE_COUNT
    return sources + [
        Source(len(paths) + index, paths[3 * index], role) for index, role in enumerate(roles)
    ]


def generate_pairs(fit_directory: Path, source: Source) -> list[TrainingPair]:
    """Generate pairs from `source`, and register each."""
    path = source.path
    rng = np.random.default_rng(source.seed)
    photo_paths = sorted(fit_directory.glob("photos/*"))
    source_name = get_source_name(fit_directory, path)
    other_paths = [photo_path for photo_path in photo_paths if photo_path != path]
    fillers = [load_image(other_path) for other_path in rng.choice(other_paths, 2, replace=False)]
    if source.role == "screenshots":
        pairs = _iter_screenshot_pairs(load_image(path), rng, fillers)
    elif source.role == "graphics":
        pairs = _iter_graphic_pairs(load_image(path), rng, fillers)
    elif path.suffix == ".mp4":
        pairs = _iter_video_frame_pairs(path, rng, fillers[0])
    elif path in photo_paths:
        pairs = _iter_photo_pairs(load_image(path), rng, fillers)
    else:
        pairs = _iter_collection_pairs(path, rng, fillers[0])
    training_pairs = [encode_and_register(pair, source_name, rng) for pair in pairs]
    load_frames.cache_clear()
    return training_pairs


def get_source_name(fit_directory: Path, path: Path) -> str:
    """Return the cross-validation group of `path`: itself, or its directory if that is nested."""
    source_path = path if path.parents[1] == fit_directory else path.parent
    return str(source_path.relative_to(fit_directory))


@cache
def load_frames(path: Path, frames_per_second: float = 1) -> list[Pixels]:
    with open_media(path) as source:
        return [frame.pixels for frame in source.iter_frames(rate=frames_per_second)]


def are_distinct_frames(first: Pixels, second: Pixels) -> bool:
    downsampled = (resize_pixels(to_grayscale(frame), (32, 24)) for frame in (first, second))
    return cv2.absdiff(*downsampled).max() >= _MIN_OTHER_FRAME_DIFFERENCE


def load_image(path: Path) -> Pixels:
    return shrink_to_area(load_frames(path)[0], _MAX_SOURCE_AREA_PIXELS)


def encode_and_register(
    pair: LabelledPair, source: str, rng: Generator, allows_sift: bool = False
) -> TrainingPair:
    """Store one image as a library does, and the other as a query or in the library too.

    A copy may always be registered with SIFT, and another pair only with `allows_sift`.
    """
    is_swapped = rng.random() < 0.33
    is_query_indexed = rng.random() < 0.45
    query = _encode_picture(pair.edited, rng, is_query_indexed or is_swapped, is_repost=True)
    target = _encode_picture(pair.original, rng, is_query_indexed or not is_swapped)
    target = target._replace(region=target.region.scale_by(pair.file_scale, pair.file_scale))
    if is_swapped:
        query, target = target, query
    if pair.is_lossless:
        query, target = (
            _encode_lossless_query(pair.edited),
            _encode_picture(pair.original, rng, True),
        )
    mask = None
    if pair.altered_mask is not None:
        _, jpeg = cv2.imencode(".jpg", shrink_to_area(pair.altered_mask, _MASK_AREA_PIXELS))
        mask = EncodedPicture(jpeg.tobytes(), Box(0, 0, *get_size(pair.original)))
    is_copy = pair.kind.startswith("copy")
    registration, needed_sift = _register_pair(query, target, is_copy, is_copy or allows_sift)
    matrix = panels = None
    if registration:
        matrix, panels = (
            registration.matrix,
            (registration.query.region, registration.target.region),
        )
    return TrainingPair(
        pair.kind, source, query, target, matrix, panels, needed_sift, mask, is_swapped
    )


def _encode_picture(
    pixels: Pixels, rng: Generator, is_indexed: bool, is_repost: bool = False
) -> EncodedPicture:
    """Compress `pixels` as a file, which for a repost has another size and a lower quality."""
    full_size = get_size(pixels)
    pixels = np.ascontiguousarray(pixels)
    if is_repost and min(full_size) > 150 and rng.random() < 0.7:
        scale = np.exp(rng.uniform(np.log(0.5), np.log(1.25)))
        interpolation = int(rng.choice([cv2.INTER_AREA, cv2.INTER_CUBIC, cv2.INTER_LINEAR]))
        size = np.rint(np.multiply(full_size, scale)).astype(int).tolist()
        pixels = cv2.resize(pixels, size, interpolation=interpolation)
    picture = remove_letterbox(Frame(0, resize_to_working_size(pixels, WORKING_AREA), full_size))
    if is_indexed and not is_repost:
        jpeg = encode_thumbnail(picture.pixels, *IMAGE_THUMBNAIL_LIMITS)
        return EncodedPicture(jpeg, picture.region)
    quality = int(rng.integers(35, 92)) if is_repost else 85
    jpeg = encode_thumbnail(picture.pixels, picture.pixels.size, picture.pixels.size + 999, quality)
    if is_indexed:
        jpeg = encode_thumbnail(decode_thumbnail(jpeg), *IMAGE_THUMBNAIL_LIMITS)
    return EncodedPicture(jpeg, picture.region)


def _encode_lossless_query(pixels: Pixels) -> EncodedPicture:
    picture = remove_letterbox(
        Frame(0, resize_to_working_size(pixels, WORKING_AREA), get_size(pixels))
    )
    _, png = cv2.imencode(".png", cv2.cvtColor(picture.pixels, cv2.COLOR_RGB2BGR))
    return EncodedPicture(png.tobytes(), picture.region)


def _register_pair(
    query_picture: EncodedPicture, target_picture: EncodedPicture, is_copy: bool, allows_sift: bool
) -> tuple[Registration | None, bool]:
    """Return the first usable registration, and whether it needed SIFT."""
    query, target = (
        _build_clip(query_picture.decode_picture()),
        _build_clip(target_picture.decode_picture()),
    )

    def iter_regions() -> Iterator[Box | None]:
        yield None
        if is_copy:
            yield from query.get_panels(0)[:2]

    for uses_sift in (False, True) if allows_sift else (False,):
        for region in iter_regions():
            proposal = Proposal(0, 0, 0, region, is_likely=uses_sift)
            for pair, _, is_refined in iter_registrations(query, target, proposal):
                if is_refined:
                    pair = crop_to_panel(pair, (query, target))
                if pair and (not is_copy or compute_correlation(pair) > _MIN_COPY_CORRELATION):
                    return pair, uses_sift
    return None, False


def _build_clip(picture: Picture) -> Clip:
    return Clip("image", np.zeros(1), np.zeros((1, 0)), 0, lambda _: picture, None)


def _apply_random_layout(pixels: Pixels, rng: Generator, filler: Pixels) -> Pixels:
    _, layout = make_random_layout(rng, lambda _: filler)
    return layout(pixels, rng.uniform(0, 4))


def apply_global_edits(pixels: Pixels, rng: Generator, counts: list[int]) -> Pixels:
    """Apply as many of `_GLOBAL_EDITS` as a random one of `counts` says."""
    probabilities = _GLOBAL_EDIT_WEIGHTS / _GLOBAL_EDIT_WEIGHTS.sum()
    names = rng.choice(_GLOBAL_EDITS, rng.choice(counts), replace=False, p=probabilities)
    return make_edit(names, rng)(pixels)


def _make_unaltered_pair(kind: str, image: Pixels, rng: Generator) -> LabelledPair:
    edited = apply_global_edits(image, rng, [0, 1, 1, 2, 3])
    return LabelledPair(kind, edited, image, np.zeros(image.shape[:2], np.uint8))


def _make_retouched_pair(kind: str, photo: Pixels, rng: Generator, donor: Pixels) -> LabelledPair:
    if rng.random() < 0.12:
        retouched, photo = rewrite_sign(photo, rng)
    else:
        retouched = retouch_photo(photo, donor, rng)
    edited = apply_global_edits(retouched, rng, [0, 0, 0, 1, 1, 2])
    return LabelledPair(kind, edited, photo, find_changed_pixels(retouched, photo))


def _iter_photo_pairs(
    photo: Pixels, rng: Generator, fillers: list[Pixels]
) -> Iterator[LabelledPair]:
    filler = fillers[0]
    for donor in fillers:
        yield _make_retouched_pair("copy, retouched", photo, rng, donor)
    yield LabelledPair("copy in a layout", _apply_random_layout(photo, rng, filler), photo)
    selector = rng.random()
    if selector < 0.5:
        yield _make_unaltered_pair("copy, unaltered", photo, rng)
    elif selector < 0.65:
        edited_photos = (make_random_edit(rng)(photo) for _ in range(2))
        yield LabelledPair("copy of a copy", *edited_photos)
    elif selector < 0.75:
        dark_photo = (photo * rng.uniform(0.06, 0.3)).astype(np.uint8)
        yield _make_unaltered_pair("copy, dark", dark_photo, rng)
    elif selector < 0.87:
        yield LabelledPair("copy, straightened", straighten_photo(photo, rng), photo)
    else:
        yield LabelledPair("copy, each marked", *(add_watermark(photo, rng) for _ in range(2)))
    yield from _iter_second_shots(photo, rng, filler)
    template_kind = "blank" if rng.random() < 0.02 else rng.choice(_TEMPLATE_KINDS)
    yield from _iter_template_pairs(photo, rng, fillers, template_kind)
    if rng.random() < 0.6:
        yield _make_tiny_copy(photo, rng)
    if rng.random() < 0.3:
        revisit = make_tiny_image(simulate_revisit(shrink_to_area(photo, 80_000), rng), rng)
        yield LabelledPair("another day, tiny", revisit, photo)


def _make_tiny_copy(image: Pixels, rng: Generator) -> LabelledPair:
    mask = np.zeros(image.shape[:2], np.uint8)
    return LabelledPair("copy, tiny", make_tiny_image(image, rng), image, mask)


def _iter_second_shots(photo: Pixels, rng: Generator, filler: Pixels) -> Iterator[LabelledPair]:
    """Yield a second shot, in which an object may have changed, and sometimes two skies."""
    kind = rng.choice(["second shot", "second shot", "zoom", "burst"])
    changed_scene = retouch_photo(photo, filler, rng) if rng.random() < 0.25 else photo
    if kind == "second shot":
        shot = simulate_second_shot(changed_scene, rng)
        yield LabelledPair(kind, shot, shrink_for_web(photo, rng))
    else:
        render_shot = HARD_NEGATIVE_GENERATORS[kind](rng, photo)
        yield LabelledPair(kind, render_shot(photo), render_shot(photo))
    if rng.random() < 0.2:
        first, second = generate_sky_pair(rng)
        yield LabelledPair("skies", first, second)
        if rng.random() < 0.4:
            yield _make_unaltered_pair("copy of a sky", first, rng)


def _iter_template_pairs(
    photo: Pixels, rng: Generator, fillers: list[Pixels], kind: str
) -> Iterator[LabelledPair]:
    """Yield two images on one template of `kind`, and sometimes a copy of one of them."""
    render_image = HARD_NEGATIVE_GENERATORS[kind](rng, photo)
    first, second = map(render_image, fillers)
    selector = rng.random()
    mask = find_changed_pixels(second, first) if kind == "forms" else None
    if kind == "forms" and rng.random() < 0.6:
        second = simulate_scan(second, rng)
    elif kind in _GRAPHIC_KINDS and rng.random() < 0.2:
        second = _apply_random_layout(second, rng, fillers[0])
    yield LabelledPair(kind, second, first, mask)
    if kind != "blank" and selector < 0.4:
        yield _make_unaltered_pair("copy of a drawing", first, rng)
    elif kind != "blank" and selector < 0.7:
        edited = _apply_random_layout(first, rng, photo)
        yield LabelledPair("copy of a drawing in a layout", edited, first)


def _iter_graphic_pairs(
    photo: Pixels, rng: Generator, fillers: list[Pixels]
) -> Iterator[LabelledPair]:
    """Yield copies and second shots of an illustration, and then two documents."""
    illustration, donor = (draw_illustration(image, rng) for image in (photo, fillers[0]))
    for _ in range(2):
        yield _make_retouched_pair("copy of an illustration, retouched", illustration, rng, donor)
    yield _make_unaltered_pair("copy of an illustration", illustration, rng)
    if rng.random() < 0.4:
        yield from _iter_second_shots(illustration, rng, donor)
    if rng.random() < 0.3:
        yield _make_tiny_copy(illustration, rng)
    kind = rng.choice(["forms", "forms", "forms", "slides", "pages"])
    yield from _iter_template_pairs(photo, rng, fillers, kind)


def _iter_screenshot_pairs(
    photo: Pixels, rng: Generator, fillers: list[Pixels]
) -> Iterator[LabelledPair]:
    """Yield lossless documents, whose template agrees with a thumbnail as closely as a copy."""
    logo = draw_illustration(photo, rng) if rng.random() < 0.5 else photo
    for kind in ("slides", rng.choice(["slides", "pages", "forms"])):
        first, second = map(HARD_NEGATIVE_GENERATORS[kind](rng, logo), fillers)
        yield LabelledPair(kind, second, first, is_lossless=True)
    copy = apply_global_edits(first, rng, [0, 0, 1])
    yield LabelledPair("copy of a drawing", copy, first, is_lossless=True)


def _iter_collection_pairs(path: Path, rng: Generator, filler: Pixels) -> Iterator[LabelledPair]:
    """Pair a landmark, meme or receipt with copies, and with files of the same name prefix."""
    collection = path.parent.name
    image = load_image(path)
    yield LabelledPair(f"copy of {collection}", _apply_random_layout(image, rng, filler), image)
    yield _make_unaltered_pair(f"copy of {collection}", image, rng)
    yield _make_tiny_copy(image, rng)
    prefix = path.name.rpartition("_" if collection == "paris" else "-")[0]
    sibling_paths = sorted(set(path.parent.glob(f"{prefix}*")) - {path})
    kind = "copy, other caption" if collection == "memes" else collection
    for sibling_path in rng.permutation(sibling_paths)[:2]:
        sibling = load_image(sibling_path)
        yield LabelledPair(kind, sibling, image)
        if collection != "memes":
            yield LabelledPair(f"{collection}, tiny", make_tiny_image(sibling, rng), image)


def _iter_video_frame_pairs(path: Path, rng: Generator, filler: Pixels) -> Iterator[LabelledPair]:
    """Yield distinct frames as second shots with real parallax and motion, and then copies."""
    frames = load_frames(path, 2)
    for _ in range(3):
        first, second = (frames[index] for index in rng.permutation(len(frames))[[0, -1]])
        if are_distinct_frames(first, second):
            selector = rng.random()
            if selector < 0.2:
                yield LabelledPair("later, tiny", make_tiny_image(first, rng), second)
            elif selector < 0.3:
                yield LabelledPair("later", _apply_random_layout(first, rng, filler), second)
            else:
                yield LabelledPair("later", first, second)
    yield _make_retouched_pair("copy of a frame, retouched", first, rng, filler)
    selector = rng.random()
    if selector < 0.4:
        yield LabelledPair("copy of a frame", _apply_random_layout(first, rng, filler), first)
    elif selector < 0.7:
        yield _make_tiny_copy(first, rng)
