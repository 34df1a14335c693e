"""Generator of social-media reposts with ground truth, seeded and rendered by FFmpeg filters.

A *layout* is a function that returns a random filter graph, in which input 0 is the source and the
other inputs are unrelated clips. No code is shared with the classifier's training edits.
"""

import itertools
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from common import run_command
from numpy.random import Generator

from resight import Box, Span
from resight.media.opening import open_media
from resight.media.scaling import resize_pixels, to_grayscale

QUERIES_PER_KIND = 20
PATCHED_SIZE = 640, 360
EVEN_SIZE_FILTER = "scale=trunc(iw/2)*2:trunc(ih/2)*2,setsar=1"
_PHRASES = "WAIT FOR IT", "no way this is real", "part 2 tomorrow", "when the day goes like this"
Excerpt = tuple[Path, float, float]  # path, start and duration in seconds


@dataclass
class Case:
    """The ground truth of one query: its category, its sources and any overlaid patch."""

    kind: str
    copies: dict[str, tuple[Span, Span]] = field(default_factory=dict)  # name -> (query, source)
    patch: tuple[Span, Box] | None = None  # the box is in fractions of the frame


@cache
def read_duration(path: Path) -> float:
    """Return the duration in seconds, less a margin that keeps cuts off the end of the stream."""
    with open_media(path) as source:
        return source.header_duration - 0.2


def run_ffmpeg(inputs: list[Excerpt], graph: str, *output_options: object) -> None:
    """Run the filter `graph` on `inputs`. `output_options` ends with the output path."""
    input_options = []
    for path, start, seconds in inputs:
        input_options += ["-ss", start, "-t", seconds, "-i", path]
    command = "ffmpeg", "-nostdin", "-y", "-v", "error"
    run_command(*command, *input_options, "-filter_complex", graph, *output_options)


def make_cover_filter(width: int, height: int) -> str:
    """Return filters that scale and crop a video to cover `width` x `height` pixels."""
    return f"scale={width}:{height}:force_original_aspect_ratio=increase,crop={width}:{height}"


def _make_text_filter(
    rng: Generator, y: str, size: str, style: str = "fontcolor=white:borderw=2"
) -> str:
    return f"drawtext=text='{rng.choice(_PHRASES)}':fontsize={size}:x=(w-tw)/2:y={y}:{style}"


def _make_vertical_layout(rng: Generator) -> str:
    upright = f"crop='min(iw,ih*9/16)':ih:(iw-ow)*{rng.uniform(0.3, 0.7):.2f}:0,scale=360:640"
    boxed = "fontcolor=black:box=1:boxcolor=white:boxborderw=8"
    top_caption = _make_text_filter(rng, "h*0.14", "24", boxed)
    bottom_caption = _make_text_filter(rng, "h*0.72", "26")
    return f"[0]{upright},{top_caption},{bottom_caption}"


def _make_duet_layout(rng: Generator) -> str:
    shape = make_cover_filter(*rng.choice([(270, 480), (360, 360)]))
    return f"[0]{shape}[a];[1]{shape}[b];{rng.choice(['[a][b]', '[b][a]'])}hstack=shortest=1,fps=30"


def _make_reaction_layout(rng: Generator) -> str:
    if rng.random() < 0.5:
        return (
            f"[0]scale=360:-2[a];[1]{make_cover_filter(360, 400)}[b];[a][b]vstack=shortest=1,fps=30"
        )
    x, y = rng.choice(["8", "W-w-8"]), rng.choice(["8", "H-h-8"])
    background = make_cover_filter(640, 360)
    inset = make_cover_filter(230, 190)
    return f"[0]{background}[a];[1]{inset}[b];[a][b]overlay={x}:{y}"


def _make_grid_layout(rng: Generator) -> str:
    tiles = "".join(f"[{index}]{make_cover_filter(320, 180)}[t{index}];" for index in range(4))
    order = "".join(f"[t{index}]" for index in rng.permutation(4))
    return f"{tiles}{order}xstack=4:layout=0_0|w0_0|0_h0|w0_h0:shortest=1,fps=30"


def _make_inset_layout(rng: Generator) -> str:
    scale = rng.uniform(0.3, 0.42)
    x, y = rng.choice(["16", "W-w-16"]), rng.choice(["16", "H-h-16"])
    inset = f"scale={854 * scale:.0f}:{600 * scale:.0f}:force_original_aspect_ratio=decrease"
    return f"[0]{inset}[a];[1]{make_cover_filter(854, 480)}[b];[b][a]overlay={x}:{y}:shortest=1"


def _make_zoom_layout(rng: Generator) -> str:
    x, y = rng.uniform(0.3, 0.7, 2)
    zoom = f"1+{rng.uniform(0.03, 0.08):.3f}*it"
    trajectory = f"z='{zoom}':x='(iw-iw/zoom)*{x:.2f}':y='(ih-ih/zoom)*{y:.2f}'"
    return f"[0]fps=30,{make_cover_filter(1280, 720)},zoompan={trajectory}:d=1:s=640x360:fps=30"


def _make_app_layout(rng: Generator) -> str:
    background, foreground = (("white", "black"), ("0x15202b", "white"))[rng.integers(2)]
    top = int(rng.integers(150, 230))
    filters = [
        "[0]scale=380:400:force_original_aspect_ratio=decrease",
        f"pad=414:896:(ow-iw)/2:{top}:{background}",
        "drawbox=0:0:414:56:0x1d9bf0:fill",
        f"drawbox=16:{top - 80}:40:40:orange:fill",
        "drawbox=0:836:414:60:gray:fill",
        *(f"drawbox={30 + 100 * index}:850:30:30:{foreground}:3" for index in range(4)),
        *(
            _make_text_filter(rng, str(y), "20", f"fontcolor={foreground}")
            for y in (18, top - 70, top - 32)
        ),
        *(
            _make_text_filter(rng, str(y), "17", f"fontcolor={foreground}")
            for y in range(650, 820, 34)
        ),
    ]
    return ",".join(filters)


def make_meme_layout(rng: Generator) -> str:
    style = "fontcolor=white:borderw=3"
    top_caption = _make_text_filter(rng, "10", "w/16", style)
    bottom_caption = _make_text_filter(rng, "h-th-12", "w/16", style)
    tone = f"eq=contrast={rng.uniform(1, 1.3):.2f}:saturation=1.4"
    return f"[0]scale=500:-2,{tone},{top_caption},{bottom_caption}"


def _make_degraded_layout(rng: Generator) -> str:
    tone = f"eq=gamma={rng.uniform(0.7, 1.4):.2f}:contrast={rng.uniform(0.8, 1.3):.2f}"
    noise = f"noise=alls={rng.integers(10, 28)}:allf=t:all_seed=1"
    return f"[0]fps=15,scale=iw/2:-2,gblur=sigma=0.6,{tone},{noise},unsharp,vignette=PI/6"


def make_crop_layout(rng: Generator) -> str:
    scale_x, scale_y = rng.uniform(0.6, 0.9, 2)
    x, y = rng.uniform(0, 1, 2)
    return f"[0]crop=iw*{scale_x:.2f}:ih*{scale_y:.2f}:(iw-ow)*{x:.2f}:(ih-oh)*{y:.2f}"


def _make_patch_graph(rng: Generator, span: Span, box: Box) -> str:
    """Cover `box` during `span` with a solid colour, other footage or a blurred version of it."""
    x, y, width, height = (round(coordinate / 2) * 2 for coordinate in box.scale_by(*PATCHED_SIZE))
    enable = f"enable='between(t,{span.start:.2f},{span.end:.2f})'"
    colour = rng.choice(["black", "red", "white"])
    overlay = rng.choice(
        [
            f"[1]{make_cover_filter(width, height)},drawbox=c={colour}:t=fill",
            f"[1]{make_cover_filter(width, height)}",
            f"[0]scale=640:360,crop={width}:{height}:{x}:{y},scale=4:3,scale={width}:{height}",
        ]
    )
    return f"{overlay}[b];[0]scale=640:360[a];[a][b]overlay={x}:{y}:{enable}"


LAYOUTS: dict[str, Callable[[Generator], str]] = {
    "9:16 with captions": _make_vertical_layout,
    "duet": _make_duet_layout,
    "reaction": _make_reaction_layout,
    "grid": _make_grid_layout,
    "corner inset": _make_inset_layout,
    "slow zoom": _make_zoom_layout,
    "in an app": _make_app_layout,
    "worn": _make_degraded_layout,
    "reversed": lambda _: "[0]reverse",
}
SPEEDS = {"slower": (0.25, 0.33, 0.5, 0.75), "faster": (1.5, 2, 3, 4)}
STILL_LAYOUTS = {"screenshot in an app": _make_app_layout, "meme of a frame": make_meme_layout}
REPOSTS = (*LAYOUTS, *SPEEDS, *STILL_LAYOUTS)
AUDIO_OPTIONS = {"sound kept": ("-map", "0:a"), "muted": ("-an",), "dubbed": ("-map", "1:a")}


def _find_static_span(path: Path, time: float) -> Span:
    """Return the span around `time` in which the video shows the same image as at `time`."""
    with open_media(path) as source:
        frames = list(source.iter_frames(Span(max(0, time - 15), time + 15), 100, 96 * 54))
    times = np.array([frame.time for frame in frames])
    thumbnails = np.array(
        [resize_pixels(to_grayscale(frame.pixels), (64, 36)) for frame in frames], float
    )
    index = min(np.searchsorted(times, time), len(times) - 1)
    changed = np.flatnonzero(np.abs(thumbnails - thumbnails[index]).mean(axis=(1, 2)) > 1.5)
    start = changed[changed < index].max(initial=-1) + 1
    stop = changed[changed > index].min(initial=len(times))
    return Span(float(times[start]), float(times[stop - 1]))


def make_reposts(data: Path, split: str, directory: Path) -> Iterator[tuple[str, Case]]:
    """Fill library/ and queries/ in `directory`, and yield each query's name and ground truth."""
    rng = np.random.default_rng(12)
    clips = sorted([*data.glob(f"{split}/clips/*"), *data.glob(f"{split}/sound/*")])
    unrelated_paths = [path for path in clips[::4] if read_duration(path) > 5]
    sources = [path for path in clips if path not in clips[::4]]
    sources += [path for name in ("hd", "open", "film") for path in data.glob(f"{split}/{name}/*")]
    sources.sort()
    for path in sources:
        shutil.copyfile(path, directory / "library" / path.name)

    def choose_excerpts(count: int, seconds: float, candidates: list[Path]) -> list[Excerpt]:
        chosen = rng.choice(
            [path for path in candidates if read_duration(path) > seconds], count, replace=False
        )
        return [
            (path, round(rng.uniform(0, read_duration(path) - seconds), 3), seconds)
            for path in chosen
        ]

    def render_query(suffix: str, inputs: list, graph: str, *options: object) -> str:
        name = f"{next(query_ids)}.{suffix}"
        # The CRF is drawn for stills too: the cached sets depend on the order of random draws.
        crf = rng.integers(24, 33)
        if suffix == "mp4":
            codec_options = "-preset", "veryfast", "-crf", crf, "-pix_fmt", "yuv420p"
        else:
            codec_options = "-frames:v", 1, "-q:v", rng.integers(2, 9)
        run_ffmpeg(
            inputs,
            f"{graph},{EVEN_SIZE_FILTER}",
            *codec_options,
            *options,
            directory / "queries" / name,
        )
        return name

    def make_ground_truth(excerpt: Excerpt, speed: float = 1) -> dict[str, tuple[Span, Span]]:
        path, start, seconds = excerpt
        return {path.name: (Span(0, seconds / speed), Span(start, start + seconds))}

    query_ids = itertools.count()
    for kind, layout in (LAYOUTS | {"crop": make_crop_layout}).items():
        for excerpt in choose_excerpts(QUERIES_PER_KIND * (2 if kind == "crop" else 1), 4, sources):
            name = render_query(
                "mp4", [excerpt, *choose_excerpts(3, 4, unrelated_paths)], layout(rng), "-an"
            )
            yield name, Case(kind, make_ground_truth(excerpt))
    for kind, speeds in SPEEDS.items():
        for speed in speeds:
            for excerpt in choose_excerpts(
                QUERIES_PER_KIND // len(speeds), min(8, 5 * speed), sources
            ):
                name = render_query("mp4", [excerpt], f"[0]setpts=PTS/{speed},fps=30", "-an")
                yield name, Case(kind, make_ground_truth(excerpt, speed))
    for excerpt in choose_excerpts(2 * QUERIES_PER_KIND, 5, sources):
        start = rng.uniform(0.3, 2.7)
        x, y = rng.uniform(0.1, 0.65, 2)
        patch = Span(start, start + 2), Box(x, y, 0.2, 0.25)
        name = render_query(
            "mp4",
            [excerpt, *choose_excerpts(1, 5, unrelated_paths)],
            _make_patch_graph(rng, *patch),
            "-an",
        )
        yield name, Case("patch", make_ground_truth(excerpt), patch)
    for _ in range(QUERIES_PER_KIND // 2):
        shots = choose_excerpts(8, 0.5, sources)
        shot_filters = "".join(
            f"[{index}]fps=30,{make_cover_filter(640, 360)},setsar=1,tpad=stop=3:stop_mode=clone,"
            f"trim=end_frame=15[s{index}];"
            for index in range(8)
        )
        graph = shot_filters + "".join(f"[s{index}]" for index in range(8)) + "concat=8"
        copies = {
            path.name: (Span(index / 2, index / 2 + 0.5), Span(start, start + 0.5))
            for index, (path, start, _) in enumerate(shots)
        }
        yield render_query("mp4", shots, graph, "-an"), Case("half-second shot", copies)
    for kind, layout in (STILL_LAYOUTS | {"frame": lambda _: "[0]null"}).items():
        for excerpt in choose_excerpts(
            QUERIES_PER_KIND * (4 if kind == "frame" else 1), 0.5, sources
        ):
            spans = Span(0, 0), _find_static_span(*excerpt[:2])
            yield render_query("jpg", [excerpt], layout(rng)), Case(kind, {excerpt[0].name: spans})
    audio_sources = [path for path in sources if path.parent.name == "sound"]
    audio_unrelated = [path for path in unrelated_paths if path.parent.name == "sound"]
    for kind, options in AUDIO_OPTIONS.items():
        for excerpt in choose_excerpts(QUERIES_PER_KIND // 2, 4, audio_sources):
            name = render_query(
                "mp4",
                [excerpt, *choose_excerpts(1, 4, audio_unrelated)],
                "[0]null",
                *options,
                "-b:a",
                "48k",
            )
            yield name, Case(kind, make_ground_truth(excerpt))
    for layout in (*LAYOUTS.values(), *LAYOUTS.values()):
        yield (
            render_query("mp4", choose_excerpts(4, 4, unrelated_paths), layout(rng), "-an"),
            Case("unrelated"),
        )
