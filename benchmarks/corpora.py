"""Synthetic media collections (corpora), generated from the test media and cached on disk.

Call a corpus as `get_NAME(data, work)`. It returns a subdirectory of `work`. In corpora with known
duplicates, a file named `N-1` or `N-2` is a copy of the file named `N`.
"""

import shutil
import struct
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path

import av
import cv2
import numpy as np
from common import run_command
from PIL import Image

from resight.runtime.threads import map_in_threads
from resight.training.augmentations import make_random_edit

PHOTO_SETS = ("photos", "holidays", "logos", "oxford/jpg")
_DUPLICATE_FILTERS = "scale=iw/2:-2", "crop=iw*0.8:ih*0.8", "hflip", "eq=gamma=1.3:saturation=0.7"
CorpusGetter = Callable[[Path, Path], Path]


def cache_corpus(name: str) -> Callable[[Callable[[Path, Path], None]], CorpusGetter]:
    """Turn `generate(data, directory)` into `get(data, work)`, which fills `work / name` once."""

    def decorate(generate: Callable[[Path, Path], None]) -> CorpusGetter:
        @wraps(generate)
        def get_corpus(data: Path, work: Path) -> Path:
            directory = work / name
            if not directory.exists():
                temporary_directory = work / f"{name}.draft"
                shutil.rmtree(temporary_directory, ignore_errors=True)
                temporary_directory.mkdir()
                generate(data, temporary_directory)
                temporary_directory.rename(directory)
            return directory

        return get_corpus

    return decorate


def list_test_photos(data: Path) -> list[Path]:
    return [path for name in PHOTO_SETS for path in sorted((data / "test" / name).glob("*.jpg"))]


def read_rgb(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def loop_video(source: Path, target: Path, seconds: float) -> None:
    """Repeat the video stream of `source` for at least `seconds`, without re-encoding it."""
    with av.open(str(source)) as input_container, av.open(str(target), "w") as output_container:
        stream = input_container.streams.video[0]
        output_stream = output_container.add_stream_from_template(stream)
        packets = [
            (bytes(packet), packet.pts, packet.dts, packet.is_keyframe)
            for packet in input_container.demux(stream)
            if packet.size
        ]
        frame_duration = packets[1][2] - packets[0][2]
        period = packets[-1][2] - packets[0][2] + frame_duration
        for offset in range(0, int(seconds / stream.time_base), period):
            for payload, pts, dts, is_keyframe in packets:
                packet = av.Packet(payload)
                packet.pts = pts + offset
                packet.dts = dts + offset
                packet.duration = frame_duration
                packet.is_keyframe = is_keyframe
                packet.time_base = stream.time_base
                packet.stream = output_stream
                output_container.mux(packet)


def write_distinct_copy(source: Path, target: Path, copy_id: int) -> None:
    """Copy `source` and append a padding box with `copy_id`, since equal files are indexed once."""
    target.write_bytes(source.read_bytes() + struct.pack(">I4sI", 12, b"free", copy_id))


def write_distinct_copies(paths: Sequence[Path], directory: Path, copy_count: int) -> None:
    for path in paths:
        for copy_id in range(copy_count):
            write_distinct_copy(path, directory / f"{copy_id}-{path.name}", copy_id)


@cache_corpus("videos_1080p")
def get_videos_1080p(data: Path, directory: Path) -> None:
    for name in ("candles", "wind-turbine", "yoga"):
        for seconds in (30, 50, 70, 90):
            loop_video(data / f"test/hd/{name}.mp4", directory / f"{name}-{seconds}.mp4", seconds)


@cache_corpus("videos_360p")
def get_videos_360p(data: Path, directory: Path) -> None:
    write_distinct_copies(sorted((data / "test/clips").iterdir()), directory, copy_count=2)


@cache_corpus("half_an_hour")
def get_half_hour_video(data: Path, directory: Path) -> None:
    loop_video(data / "test/hd/yoga.mp4", directory / "half-an-hour.mp4", 1800)


@cache_corpus("two_hours")
def get_two_hour_video(data: Path, directory: Path) -> None:
    loop_video(data / "test/hd/candles.mp4", directory / "two-hours.mp4", 7200)


@cache_corpus("web_photos")
def get_web_photos(data: Path, directory: Path) -> None:
    for path in list_test_photos(data):
        shutil.copyfile(path, directory / f"{path.parent.name}-{path.name}")


@cache_corpus("camera_photos")
def get_camera_photos(data: Path, directory: Path) -> None:
    """Generate 12-megapixel photos, with enough noise to reach the file size of camera JPEGs."""
    noise = np.random.default_rng(0).normal(4, 3, (3000, 4000, 3)).clip(0).astype(np.uint8)
    for path in sorted((data / "test/photos").iterdir())[:200]:
        upscaled = cv2.resize(read_rgb(path), (4000, 3000), interpolation=cv2.INTER_CUBIC)
        Image.fromarray(cv2.add(upscaled, noise)).save(directory / path.name, quality=93)


@cache_corpus("ten_thousand")
def get_ten_thousand_files(data: Path, directory: Path) -> None:
    """Generate 10,000 files: the test clips, and seeded edits of the test photos."""
    clips = sorted((data / "test/clips").iterdir())
    photos = list_test_photos(data)
    write_distinct_copies(clips, directory, copy_count=1)
    rng = np.random.default_rng(0)
    for index in range(10_000 - len(clips)):
        edited = make_random_edit(rng)(read_rgb(photos[index % len(photos)]))
        Image.fromarray(edited).save(directory / f"{index}.jpg", quality=80, comment=str(index))


def warp_photo(photo: np.ndarray, rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Warp a region of `photo` to `size` (width, height), so that no homography maps it back."""
    rotation_and_scale = np.exp(1j * rng.uniform(0, 7)) * rng.uniform(0.3, 0.7)
    regular_grid = np.linspace(-0.5, 0.5, 6) + 1j * np.linspace(-0.4, 0.4, 6)[:, None]
    grid = regular_grid * rotation_and_scale  # points as complex numbers, x + iy
    control_points = (
        np.dstack([grid.real, grid.imag])
        + rng.uniform(0.3, 0.7, 2)
        + rng.normal(0, 0.04, (6, 6, 2))
    )
    coordinate_map = cv2.resize(
        (control_points * photo.shape[1::-1]).astype(np.float32),
        size,
        interpolation=cv2.INTER_CUBIC,
    )
    return cv2.remap(photo, coordinate_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def blend_photos(
    photos: list[np.ndarray], seed: int, size: tuple[int, int] = (320, 240)
) -> np.ndarray:
    """Blend three warped photos and permute the colour channels."""
    rng = np.random.default_rng(seed)
    blended, *layers = (
        warp_photo(photos[index], rng, size) for index in rng.choice(len(photos), 3)
    )
    for layer in layers:
        weights = cv2.resize(rng.normal(0.4, 2, (3, 4)).astype(np.float32), size).clip(0, 1)
        blended = cv2.blendLinear(blended, layer, 1 - weights, weights)
    return np.ascontiguousarray(blended[..., rng.permutation(3)])


def write_synthetic_photos(data: Path, directory: Path, seeds: range) -> None:
    photos = [read_rgb(path) for path in list_test_photos(data)]

    def write_photo(seed: int) -> None:
        options = [cv2.IMWRITE_JPEG_QUALITY, 85]
        cv2.imwrite(str(directory / f"{seed}.jpg"), blend_photos(photos, seed), options)

    list(map_in_threads(write_photo, seeds))


def write_photos_with_copies(data: Path, directory: Path, indices: range) -> None:
    """Write real photos as `N.jpg`, each with two seeded edits, `N-1.jpg` and `N-2.jpg`."""
    paths = np.random.default_rng(0).permutation(list_test_photos(data))
    for index in indices:
        rng = np.random.default_rng(index)
        photo = read_rgb(paths[index])
        shutil.copyfile(paths[index], directory / f"{index}.jpg")
        for copy_id in (1, 2):
            Image.fromarray(make_random_edit(rng)(photo)).save(directory / f"{index}-{copy_id}.jpg")


def write_synthetic_clips(data: Path, directory: Path, seeds: range) -> None:
    """Write 3-second pans over blended photos. One in 50 has a mirrored crop, `N-1.mp4`."""
    photos = [read_rgb(path) for path in list_test_photos(data)]

    def encode_frames(name: str, frames: list[np.ndarray]) -> None:
        with av.open(str(directory / name), "w") as output:
            stream = output.add_stream("libx264", 6, {"preset": "superfast", "threads": "1"})
            stream.height, stream.width = frames[0].shape[:2]
            for pixels in map(np.ascontiguousarray, frames):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            output.mux(stream.encode())

    def write_clip(seed: int) -> None:
        scene = blend_photos(photos, seed)
        frames = [scene[3 * index :, 3 * index :][:144, :256] for index in range(18)]
        encode_frames(f"{seed}.mp4", frames)
        if seed % 50 == 0:
            encode_frames(f"{seed}-1.mp4", [frame[8:-8, 16:-16][:, ::-1] for frame in frames])

    list(map_in_threads(write_clip, seeds))


@cache_corpus("distractors")
def get_distractors(data: Path, directory: Path) -> None:
    write_synthetic_photos(data, directory, range(8500))


@cache_corpus("ten_thousand_images")
def get_ten_thousand_images(data: Path, directory: Path) -> None:
    write_photos_with_copies(data, directory, range(100))
    write_synthetic_photos(data, directory, range(1000, 10_700))


@cache_corpus("ninety_thousand_images")
def get_ninety_thousand_images(data: Path, directory: Path) -> None:
    write_photos_with_copies(data, directory, range(100, 1000))
    write_synthetic_photos(data, directory, range(10_700, 98_000))


@cache_corpus("thousand_clips")
def get_thousand_clips(data: Path, directory: Path) -> None:
    write_synthetic_clips(data, directory, range(980))


@cache_corpus("nine_thousand_clips")
def get_nine_thousand_clips(data: Path, directory: Path) -> None:
    write_synthetic_clips(data, directory, range(980, 9803))


def _apply_filters(source: Path, filters: str, target: Path) -> None:
    graph = f"{filters},scale=trunc(iw/2)*2:trunc(ih/2)*2"
    quality = ("-preset", "veryfast") if target.suffix == ".mp4" else ("-q:v", 4)
    run_command("ffmpeg", "-nostdin", "-v", "error", "-i", source, "-vf", graph, *quality, target)


def plant_duplicates(originals: Sequence[Path], directory: Path) -> None:
    """Copy `originals` as `N`, and write an FFmpeg edit of every tenth as `N-1`."""
    for index, path in enumerate(originals):
        shutil.copyfile(path, directory / f"{index}{path.suffix}")
    for copy_index, path in enumerate(originals[::10]):
        filters = _DUPLICATE_FILTERS[copy_index % len(_DUPLICATE_FILTERS)]
        _apply_filters(path, filters, directory / f"{10 * copy_index}-1{path.suffix}")


@cache_corpus("enlarged_clips")
def get_enlarged_clips(data: Path, directory: Path) -> None:
    for path in sorted((data / "test/clips").iterdir())[::2]:
        _apply_filters(path, "scale=1920:1080,setsar=1", directory / path.name)


@cache_corpus("re_encoded_clips")
def get_re_encoded_clips(data: Path, directory: Path) -> None:
    for path in sorted((data / "test/clips").iterdir())[::2]:
        _apply_filters(path, "null", directory / path.name)


@cache_corpus("planted_1080p")
def get_planted_1080p(data: Path, directory: Path) -> None:
    plant_duplicates(sorted(get_enlarged_clips(data, directory.parent).iterdir()), directory)


@cache_corpus("planted_360p")
def get_planted_360p(data: Path, directory: Path) -> None:
    plant_duplicates(sorted((data / "test/clips").iterdir()), directory)


@cache_corpus("planted_camera_photos")
def get_planted_camera_photos(data: Path, directory: Path) -> None:
    plant_duplicates(sorted(get_camera_photos(data, directory.parent).iterdir()), directory)


@cache_corpus("planted_web_photos")
def get_planted_web_photos(data: Path, directory: Path) -> None:
    plant_duplicates(list_test_photos(data), directory)
