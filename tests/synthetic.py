"""Deterministic synthetic images, video and audio, and functions that write them to files."""

import io
from contextlib import ExitStack
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
from PIL import Image

_SAMPLE_RATE_HZ = 32_000
_CHORDS_PER_SECOND = 4
_NOISE_GRID_SIDES = (3, 8, 24, 70)
_SHAPE_KINDS = ("polygon", "ellipse", "polyline", "rectangle", "letter")
_PALETTE_SIZE = 5
_LINE_HEIGHT_PIXELS = 30
_FONT = cv2.FONT_HERSHEY_SIMPLEX


@cache
def generate_image(seed, width=480, height=360):
    """Return a read-only (height, width, 3) RGB image of random shapes over smooth noise.

    `seed` determines the palette, the shape size and the two kinds of shape.
    """
    rng = np.random.default_rng(seed)
    palette = rng.integers(0, 256, (_PALETTE_SIZE, 3))
    noise = _generate_smooth_noise(rng, width, height)
    canvas = np.clip(0.6 * palette[0] + 50 + noise, 0, 255).astype(np.uint8)
    shape_kinds = rng.choice(_SHAPE_KINDS, 2)
    shape_size = rng.uniform(14, 55)
    shape_count = int(width * height / shape_size**1.2 / 22)
    for _ in range(shape_count):
        _draw_random_shape(canvas, rng, palette, shape_kinds, shape_size)
    canvas.flags.writeable = False
    return canvas


def generate_view(seed, index):
    """Return view `index`, 0 to 2, of a panorama. The views have no pixel in common."""
    return generate_image(seed, 1440, 360)[:, 480 * index : 480 * (index + 1)]


def _generate_smooth_noise(rng, width, height):
    noise = np.zeros((height, width, 3))
    for side in _NOISE_GRID_SIDES:
        grid = rng.normal(0, 1, (side, side, 3))
        amplitude = rng.uniform(4, 22)
        noise += cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC) * amplitude
    return noise


def _draw_random_shape(canvas, rng, palette, shape_kinds, shape_size):
    height, width, _ = canvas.shape
    centre = rng.integers(0, (width, height))
    base_colour = palette[rng.integers(_PALETTE_SIZE)]
    colour = np.clip(base_colour + rng.normal(0, 35, 3), 0, 255).tolist()
    points = (centre + rng.normal(0, shape_size / 2, (5, 2))).astype(np.int32)
    match rng.choice(shape_kinds):
        case "polygon":
            cv2.fillPoly(canvas, [points], colour, cv2.LINE_AA)
        case "ellipse":
            axes = rng.integers(3, shape_size, 2).tolist()
            angle = rng.uniform(0, 180)
            cv2.ellipse(canvas, centre.tolist(), axes, angle, 0, 360, colour, cv2.FILLED)
        case "polyline":
            thickness = int(rng.integers(1, 5))
            cv2.polylines(canvas, [points], False, colour, thickness, cv2.LINE_AA)
        case "rectangle":
            cv2.rectangle(canvas, points[0].tolist(), points[1].tolist(), colour, cv2.FILLED)
        case "letter":
            letter = chr(rng.integers(ord("A"), ord("Z") + 1))
            cv2.putText(canvas, letter, centre.tolist(), _FONT, shape_size / 20, colour, 2)


def render_form(last_line, height):
    """Return an RGB image of a form in small print, in which only `last_line` varies."""
    canvas = np.full((height, height * 2 // 3, 3), 250, np.uint8)
    item_count = height // _LINE_HEIGHT_PIXELS - 3
    lines = [f"Item {index} ..... {index * 37 % 900}.50" for index in range(item_count)]
    for index, line in enumerate([*lines, last_line]):
        origin = 30, 40 + _LINE_HEIGHT_PIXELS * index
        cv2.putText(canvas, line, origin, _FONT, 0.5, (20, 20, 20), 1, cv2.LINE_AA)
    return canvas


def make_frame_renderer(seed, shot_seconds=3.0, size=(320, 180)):
    """Return a function from a time in seconds to an RGB frame of `size`, (width, height).

    The camera pans over a generated image, and cuts to another every `shot_seconds`.
    """

    def render_frame(time):
        shot_index, time_in_shot = divmod(time, shot_seconds)
        background = generate_image(1000 * seed + int(shot_index), 640, 360)
        left = int(time_in_shot / shot_seconds * 300)
        top = int(90 + 60 * np.sin(time_in_shot))
        return cv2.resize(background[top : top + 180, left : left + 320], size)

    return render_frame


def save_image(path, pixels, **options):
    """Write `pixels` to `path` with Pillow's save `options`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    return path


def save_video(
    path,
    render_frame,
    seconds,
    *,
    fps=12,
    codec="libx264",
    options=None,
    pix_fmt="yuv420p",
    times=None,
    start_time=0,
    container=None,
    configure_stream=None,
):
    """Encode a video to `path`, and return `path`.

    Args:
        render_frame: A function from a time in seconds to an RGB frame. Frames are cropped to
            even dimensions.
        seconds: The duration. It is ignored if `times` is given.
        options: Encoder options.
        times: The time of each frame in seconds, for a variable frame rate.
        start_time: An offset in seconds that is added to every timestamp.
        container: The FFmpeg format name. The default follows the suffix of `path`.
        configure_stream: A callback that receives the stream before encoding starts.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if times is None:
        times = np.arange(round(seconds * fps)) / fps
    height, width = (side // 2 * 2 for side in render_frame(0).shape[:2])
    default_options = {"preset": "veryfast"} if codec == "libx264" else {}
    with av.open(f"file:{path}", "w", format=container) as output:
        stream = output.add_stream(codec, fps, default_options | (options or {}))
        encoder = stream.codec_context
        encoder.height = height
        encoder.width = width
        encoder.pix_fmt = pix_fmt
        encoder.bit_rate = 0 if codec.startswith("libx26") else 900_000
        if configure_stream:
            configure_stream(stream)
        for time in times:
            pixels = np.ascontiguousarray(render_frame(time)[: encoder.height, : encoder.width])
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = round((time + start_time) * fps)
            frame.time_base = Fraction(1, fps)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def generate_audio(seed, seconds, rate=_SAMPLE_RATE_HZ):
    """Return (1, sample count) float32 audio at `rate` Hz: random chords over quiet noise."""
    rng = np.random.default_rng(seed)
    sample_times = np.arange(rate // _CHORDS_PER_SECOND) / rate
    chords = []
    for _ in range(round(_CHORDS_PER_SECOND * seconds)):
        frequencies = rng.uniform(100, 3000, (4, 1))
        chords.append(np.sin(2 * np.pi * frequencies * sample_times).sum(axis=0))
    signal = np.concatenate(chords)
    noise = rng.normal(0, 0.01, len(signal))
    return (0.1 * signal + noise).astype(np.float32)[None]


def remux_video(
    source, path, audio_tracks=(), subtitles=(), tags=None, codec="aac", sample_rate=_SAMPLE_RATE_HZ
):
    """Copy the video stream of `source` to `path` without re-encoding, and return `path`.

    Args:
        audio_tracks: One (channel count, sample count) float32 array at 32 kHz per audio track.
        subtitles: One string per subtitle track, which has a single cue.
        tags: The container's metadata.
        codec: The audio codec.
        sample_rate: The sample rate of the encoded audio in Hz.
    """
    with av.open(source) as video_input, av.open(path, "w") as output, ExitStack() as stack:
        output.metadata.update(tags or {})
        # Every stream must be added before the first packet is written.
        video_stream = output.add_stream_from_template(video_input.streams.video[0])
        audio_streams = [
            output.add_stream(codec, sample_rate, layout=_get_channel_layout(samples))
            for samples in audio_tracks
        ]
        subtitle_inputs = [stack.enter_context(_open_subtitle(text)) for text in subtitles]
        subtitle_streams = [
            output.add_stream_from_template(subtitle.streams[0]) for subtitle in subtitle_inputs
        ]

        _copy_packets(video_input, output, video_stream)
        for subtitle_input, stream in zip(subtitle_inputs, subtitle_streams, strict=True):
            _copy_packets(subtitle_input, output, stream)
        for samples, stream in zip(audio_tracks, audio_streams, strict=True):
            output.mux(_encode_audio(samples, stream))
    return path


def _get_channel_layout(samples):
    return "mono" if len(samples) == 1 else "stereo"


def _open_subtitle(text):
    cue = f"1\n00:00:00,500 --> 00:00:01,500\n{text}\n"
    return av.open(io.BytesIO(cue.encode()), format="srt")


def _copy_packets(container, output, output_stream):
    for packet in container.demux(container.streams[0]):
        if packet.size:  # the demuxer ends with an empty packet
            packet.stream = output_stream
            output.mux(packet)


def _encode_audio(samples, stream):
    layout = _get_channel_layout(samples)
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
    frame.sample_rate = _SAMPLE_RATE_HZ
    frame.pts = 0
    frame.time_base = Fraction(1, _SAMPLE_RATE_HZ)
    return [*stream.encode(frame), *stream.encode()]


def compute_mean_difference(first, second):
    """Return the mean absolute difference of two images, both resized to 64 x 48 pixels."""
    resized_first = cv2.resize(first, (64, 48), interpolation=cv2.INTER_AREA)
    resized_second = cv2.resize(second, (64, 48), interpolation=cv2.INTER_AREA)
    return cv2.absdiff(resized_first, resized_second).mean()
