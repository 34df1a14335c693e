"""Write seeded training lineages. A *lineage* is an original and its later generations.

Pillow, OpenCV and PyAV write them. The benchmarks make their re-encodes with other programs.
"""

import itertools
import os
import string
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

pillow_heif.register_heif_opener()
os.environ["SVT_LOG"] = "0"

PILLOW_KERNELS = [Image.BOX, Image.BILINEAR, Image.BICUBIC, Image.LANCZOS, Image.LANCZOS]
PYAV_KERNELS = ["BICUBIC", "BICUBIC", "BILINEAR", "AREA", "LANCZOS"]
CLIP_FRAME_COUNT = 90
FRAME_RATE = Fraction(30)
MAX_IMAGE_SIZE = 448, 400


def write_image_lineage(fit_directory: Path, directory: Path, rng: Generator) -> None:
    kind = rng.choice(["photos", "receipts", "memes", "brackets"], p=[0.7, 0.15, 0.08, 0.07])
    source = rng.choice(sorted((fit_directory / kind).iterdir()))
    draw = rng.random()
    if draw < 0.45:
        original, image = directory / "original.jpg", Image.open(source)
        crop_image(image, rng).save(original, qtables=image.quantization)
    elif draw < 0.57:
        image = crop_image(draw_page(rng), rng)
        original = save_image(
            image, directory / "original", rng, [3, 6, 1, 0, 0, 0], min_quality=70
        )
    else:
        photo = crop_image(simulate_camera(Image.open(source).convert("RGB"), rng), rng)
        original = save_image(
            photo, directory / "original", rng, [12, 4, 2, 2, 1, 0], min_quality=60
        )
    for name in ("first", "second"):
        image = load_resized_image(original, choose_scale(rng), rng)
        save_image(image, directory / name, rng, [20, 5, 7, 1.5, 2.5, 1], min_quality=25)


def crop_image(image: Image.Image, rng: Generator) -> Image.Image:
    """Crop to at most `MAX_IMAGE_SIZE`, on the JPEG block grid, to bound the cost of a fit."""
    width, height = map(min, image.size, MAX_IMAGE_SIZE, strict=True)
    margins = image.width - width, image.height - height
    left, top = (int(rng.integers(margin + 1)) // 16 * 16 for margin in margins)
    return image.crop((left, top, left + width, top + height))


def write_enlargement_lineage(fit_directory: Path, directory: Path, rng: Generator) -> None:
    """Write hard pairs: a sharp, lightly compressed original, an enlargement and another size."""
    image = Image.open(rng.choice(sorted((fit_directory / "photos").iterdir()))).convert("RGB")
    scale = rng.uniform(0.55, 0.95)
    image = image.resize([round(side * scale) for side in image.size], rng.choice(PILLOW_KERNELS))
    original = save_image(image, directory / "original", rng, [8, 2, 1, 0, 0, 0], min_quality=85)
    larger = rng.choice([2, 2, 1.5, 3, rng.uniform(1.05, 2.5)])
    for name, scale in {"first": larger, "second": rng.uniform(0.4, 1.6)}.items():
        save_image(
            load_resized_image(original, scale, rng),
            directory / name,
            rng,
            [6, 1, 1, 0, 0, 0],
            min_quality=50,
        )


def choose_scale(rng: Generator) -> float:
    smaller = rng.choice([0.5, 0.25, 0.75, *rng.uniform(0.25, 0.97, 3)])
    larger = rng.choice([2, 1.5, rng.uniform(1.05, 2.5)])
    return rng.choice([1, smaller, larger], p=[0.45, 0.38, 0.17])


def load_resized_image(path: Path, scale: float, rng: Generator) -> Image.Image:
    """Decode and resize `path` with PyAV, OpenCV or Pillow, chosen at random."""
    image, draw = Image.open(path).convert("RGB"), rng.random()
    size = [max(16, round(side * scale)) for side in image.size]
    if draw < 0.3 and path.suffix in (".jpg", ".png"):
        frame = next(decode_frames(path))
        return frame.reformat(
            *size, "rgb24", interpolation=str(rng.choice(PYAV_KERNELS))
        ).to_image()
    if draw > 0.9:
        return Image.fromarray(cv2.resize(np.asarray(image), size))
    return image.resize(size, PILLOW_KERNELS[rng.integers(len(PILLOW_KERNELS))])


def simulate_camera(image: Image.Image, rng: Generator) -> Image.Image:
    """Remove the JPEG block grid by a resize, and add sensor noise."""
    scale = rng.uniform(0.55, 0.9) if rng.random() < 0.5 else rng.uniform(1.1, 2.5)
    image = image.resize([round(side * scale) for side in image.size], Image.LANCZOS)
    noise = rng.normal(0, rng.uniform(0.5, 5), (image.height, image.width, 1)).astype("f")
    noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.3, 0.9))[..., None]
    return Image.fromarray((np.asarray(image) + noise).round().clip(0, 255).astype(np.uint8))


def draw_page(rng: Generator) -> Image.Image:
    """Draw a random document or screenshot."""
    background, foreground = ("white", "black") if rng.random() < 0.7 else ("#202428", "#e0e0e0")
    image = Image.new("RGB", rng.integers(400, 1000, 2).tolist(), background)
    draw, height = ImageDraw.Draw(image), int(rng.integers(11, 30))
    for top in range(20, image.height - 40, int(height * rng.uniform(1.3, 3))):
        colour = tuple(rng.integers(0, 256, 3).tolist())
        if rng.random() < 0.2:
            draw.rectangle((10, top, rng.integers(100, image.width), top + height + 4), colour)
        text = "".join(rng.choice(list(string.printable[:62] + " " * 12), rng.integers(5, 60)))
        text_colour = colour[::-1] if rng.random() < 0.15 else foreground
        draw.text((20, top), text, text_colour, ImageFont.load_default(height))
    return image


def save_image(
    image: Image.Image, stem: Path, rng: Generator, format_weights: list[float], min_quality: int
) -> Path:
    """Save `image` in a random format. `format_weights` is parallel to `suffixes`."""
    suffixes = ["jpg", "png", "webp", "heic", "avif", "gif"]
    path = stem.with_suffix(
        "." + rng.choice(suffixes, p=np.divide(format_weights, sum(format_weights)))
    )
    options = {"quality": int(rng.choice([rng.integers(min_quality, 101), 75, 85, 90, 95]))}
    if path.suffix == ".jpg":
        options["subsampling"] = int(rng.choice([2, 2, 2, 0, 1]))
        if rng.random() < 0.25:  # as cameras and FFmpeg do, with tables of their own
            slope = np.add.outer(np.arange(8), np.arange(8)).ravel() / rng.uniform(1.5, 6)
            steps = (2 + slope) * (104 - options.pop("quality")) / 8
            options["qtables"] = [steps.clip(1, 255).astype(int).tolist()] * 2
    elif path.suffix == ".avif":
        options |= {"speed": 9, "max_threads": 1}
    elif path.suffix == ".png":
        options["compress_level"] = int(rng.choice([1, 3, 6]))
    elif path.suffix == ".heic":
        options = {"quality": options["quality"] - 15, "enc_params": {"preset": "veryfast"}}
    image.save(path, **options)
    return path


def write_edited_video(directory: Path, rng: Generator) -> None:
    """Write a later generation of a video that is filtered or has another frame rate."""
    original, amount = next(directory.glob("original.*")), rng.uniform(0.1, 1)
    filter_name = rng.choice(["sharpen", "grain", "soften"], p=[0.4, 0.4, 0.2])

    def filter_frame(image: Image.Image) -> Image.Image:
        if filter_name == "sharpen":
            return image.filter(ImageFilter.UnsharpMask(rng.uniform(0.5, 1), int(100 * amount), 0))
        if filter_name == "soften":
            return image.filter(ImageFilter.GaussianBlur(amount))
        grain = rng.normal(0, 8 * amount, (image.height, image.width, 1))
        return Image.fromarray((np.asarray(image) + grain).round().clip(0, 255).astype(np.uint8))

    if rng.random() < 0.4:
        frames, rate = list(decode_frames(original)), Fraction(int(rng.choice([15, 24, 25, 50])))
        indices = np.arange(0, len(frames) - 0.5, float(FRAME_RATE / rate)).round().astype(int)
        encode_video(
            (frames[index] for index in indices), directory / "retouched.mkv", 1, rng, 1, rate
        )
    else:
        frames = (
            av.VideoFrame.from_image(filter_frame(frame.to_image()))
            for frame in decode_frames(original)
        )
        encode_video(frames, directory / "retouched.mkv", 1, rng, max_loss=0.5)


def write_enlarged_child(directory: Path, rng: Generator) -> None:
    """Enlarge the smaller re-encode and save it at high quality: many bytes, little detail."""
    original, *children = (next(directory.glob(f"{n}.*")) for n in ("original", "first", "second"))
    parent = min(children, key=read_width)
    size = rng.choice([1, 1, 2, rng.uniform(0.7, 1), rng.uniform(1, 2)])
    scale, stem = (
        size * read_width(original) / read_width(parent),
        directory / f"child-of-{parent.stem}",
    )
    if original.suffix == ".mkv":
        encode_video(decode_frames(parent), stem.with_suffix(".mkv"), scale, rng, max_loss=0.5)
    else:
        save_image(
            load_resized_image(parent, scale, rng), stem, rng, [8, 2, 1, 0, 0, 0], min_quality=65
        )


def write_degraded_enlargement(directory: Path, rng: Generator) -> None:
    """Write an image that was compressed heavily, then enlarged and saved at high quality."""
    original, compressed = next(directory.glob("original.*")), directory / "compressed.jpg"
    if original.suffix != ".mkv":
        Image.open(original).convert("RGB").save(compressed, quality=int(rng.integers(20, 70)))
        larger = load_resized_image(compressed, rng.choice([2, 1.5, rng.uniform(1, 2.5)]), rng)
        compressed.unlink()
        save_image(larger, directory / "reposted", rng, [8, 2, 1, 0, 0, 0], min_quality=65)


def read_width(path: Path) -> int:
    return (next(decode_frames(path)) if path.suffix == ".mkv" else Image.open(path)).width


def write_video_lineage(
    fit_directory: Path, directory: Path, rng: Generator, frame_count: int = CLIP_FRAME_COUNT
) -> None:
    kind = rng.choice(["clips", "sound", "actions", "cctv"])
    source = rng.choice(sorted((fit_directory / kind).rglob("*.mp4")))
    original, draw = directory / "original.mkv", rng.random()
    if draw < 0.55:
        copy_first_packets(source, original, frame_count)
    elif draw < 0.75:
        frames = itertools.islice(decode_frames(source), frame_count)
        encode_video(frames, original, rng.uniform(0.5, 0.8), rng, max_loss=0.6)
    else:
        frames = iter_pan_frames(rng.choice(sorted((fit_directory / "photos").iterdir())), rng)
        encode_video(itertools.islice(frames, frame_count), original, 1, rng, 0.6)
    for name in ("first", "second"):
        encode_video(
            decode_frames(original),
            directory / f"{name}.mkv",
            min(2, choose_scale(rng)),
            rng,
            max_loss=1,
        )


def copy_first_packets(source: Path, target: Path, frame_count: int) -> None:
    """Copy the first `frame_count` packets of `source`, with timestamps at `FRAME_RATE`."""
    with av.open(source) as input_container, av.open(target, "w") as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        packets = [packet for packet in input_container.demux(video=0) if packet.size][:frame_count]
        timestamps = sorted(packet.pts for packet in packets)
        for index, packet in enumerate(packets):
            packet.pts, packet.dts, packet.duration = timestamps.index(packet.pts), index - 8, 1
            packet.time_base, packet.stream = 1 / FRAME_RATE, stream
            output_container.mux(packet)


def decode_frames(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(path) as container:
        for frame in itertools.islice(container.decode(video=0), CLIP_FRAME_COUNT):
            frame.pict_type = 0  # or the encoder would follow the source's frame types
            yield frame


def iter_pan_frames(photo: Path, rng: Generator) -> Iterator[av.VideoFrame]:
    """Yield uncompressed frames: a moving view of `photo`, with sensor noise."""
    pixels = np.asarray(Image.open(photo).convert("RGB"))
    zoom, speed, noise = rng.uniform(1, 2.5), rng.normal(0, 0.7, 2), rng.uniform(0, 4)
    for index in range(CLIP_FRAME_COUNT // 2):
        matrix = cv2.getRotationMatrix2D((150, 120), index * speed[0] / 10, zoom)
        matrix[:, 2] += index * speed
        view = cv2.warpAffine(
            pixels, matrix, (480, 272), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )
        view = (view + rng.normal(0, noise, (272, 480, 1))).round().clip(0, 255)
        yield av.VideoFrame.from_ndarray(view.astype(np.uint8), "rgb24")


def encode_video(
    frames: Iterator[av.VideoFrame],
    path: Path,
    scale: float,
    rng: Generator,
    max_loss: float,
    rate: Fraction = FRAME_RATE,
) -> None:
    """Encode with a random codec. `max_loss` is from 0 (near lossless) to 1 (lowest usable)."""
    loss = rng.uniform(0, max_loss)
    preset = str(rng.choice(["ultrafast", "veryfast", "veryfast", "medium", "medium"]))
    fixed_quantiser = {"qmin": f"{2 + 10 * loss**2:.0f}", "qmax": f"{2 + 10 * loss**2:.0f}"}
    constant_quality = {"crf": f"{18 + 28 * loss:.0f}"}
    codecs = [
        *[("libx264", {"crf": f"{14 + 23 * loss:.0f}", "preset": preset})] * 8,
        *[("libx265", {"crf": f"{16 + 20 * loss:.0f}", "x265-params": "log-level=none"})] * 2,
        *[("libvpx-vp9", constant_quality | {"b": "0", "cpu-used": "5"})] * 2,
        ("libsvtav1", constant_quality | {"preset": "10"}),
        *[("mpeg4", fixed_quantiser)] * 2,
        ("mpeg2video", fixed_quantiser),
        ("mjpeg", fixed_quantiser),
    ]
    codec, options = codecs[rng.integers(len(codecs))]
    first, scaler = next(frames), str(rng.choice(PYAV_KERNELS))
    scale = max(scale, 64 / min(first.width, first.height))  # AV1's minimum size
    width, height = (round(side * scale / 2) * 2 for side in (first.width, first.height))
    with av.open(path, "w") as output:
        stream = output.add_stream(codec, rate, options)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        stream.codec_context.thread_count = 1
        colour_range = stream.codec_context.color_range = 2 if codec == "mjpeg" else 1
        for index, frame in enumerate(itertools.chain([first], frames)):
            frame = frame.reformat(
                width, height, "yuv420p", interpolation=scaler, dst_color_range=colour_range
            )
            frame.pts, frame.time_base = index, 1 / rate
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def transcode_audio(source: Path, path: Path, rng: Generator) -> Path:
    codec, rate = [("aac", 44_100), ("libmp3lame", 22_050), ("libopus", 48_000)][rng.integers(3)]
    with av.open(source) as input_container, av.open(path, "w") as output_container:
        video_stream = output_container.add_stream_from_template(input_container.streams.video[0])
        audio_stream = output_container.add_stream(codec, rate, layout="mono")
        audio_stream.bit_rate = int(rng.choice([24, 32, 48, 96])) * 1000
        for packet in input_container.demux():
            if packet.stream.type == "audio":
                for frame in packet.decode():
                    output_container.mux(audio_stream.encode(frame))
            elif packet.size:
                packet.stream = video_stream
                output_container.mux(packet)
        output_container.mux(audio_stream.encode())
    return path
