"""Generate two retrieval sets of edited excerpts (cuts) of real clips, and print their paths.

    python benchmarks/cut_sets.py DATA

In one set the references are the clips. In the other they are programmes: concatenations of the
clips. FFmpeg makes the edits, so no code is shared with the encoders' training edits.
"""

import csv
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import parse_arguments
from repost_sets import (
    EVEN_SIZE_FILTER,
    LAYOUTS,
    make_cover_filter,
    make_crop_layout,
    make_meme_layout,
    read_duration,
    run_ffmpeg,
)

from resight.runtime.threads import map_in_threads

_EDITS = (
    make_crop_layout,
    make_meme_layout,
    LAYOUTS["9:16 with captions"],
    LAYOUTS["slow zoom"],
    LAYOUTS["worn"],
)
_CUTS_PER_CLIP = 2
_PROGRAMME_SECONDS = 120
_FRAME_RATE_FILTER = "fps=5"  # sufficient, since a library samples one frame per second
_CODEC_OPTIONS = "-an", "-preset", "veryfast", "-crf", "28", "-pix_fmt", "yuv420p"


def prepare_cut_sets(data: Path, work: Path) -> tuple[Path, Path]:
    """Generate the sets if needed and return their directories, each with a `truth.csv`."""
    clip_set, programme_set = work / "cuts-in-clips", work / "cuts-in-programmes"
    if not (programme_set / "truth.csv").exists():
        rng = np.random.default_rng(0)
        # Two clips of one source can share frames, so only one per source is used.
        actions = [min(source.iterdir()) for source in sorted(data.glob("test/actions/*/*"))]
        clips = [*sorted(data.glob("test/clips/*")), *sorted(data.glob("test/sound/*")), *actions]
        clips = list(rng.permutation(clips))
        for directory in (clip_set / "cuts", clip_set / "clips", programme_set / "programmes"):
            directory.mkdir(parents=True, exist_ok=True)
        cuts = {f"cut-{index}.mp4": clip for index, clip in enumerate(clips * _CUTS_PER_CLIP)}
        programmes = {
            f"programme-{index}.mp4": shots
            for index, shots in enumerate(_group_into_programmes(clips))
        }
        jobs = [_make_cut_job(clip, clip_set / "cuts" / name, rng) for name, clip in cuts.items()]
        jobs += [
            _make_concat_job(shots, programme_set / "programmes" / name)
            for name, shots in programmes.items()
        ]
        list(map_in_threads(lambda job: run_ffmpeg(*job), jobs))
        for clip in clips:
            shutil.copy(clip, clip_set / "clips")
        shutil.copytree(clip_set / "cuts", programme_set / "cuts", dirs_exist_ok=True)
        _write_truth(clip_set, {name: clip.name for name, clip in cuts.items()})
        programme_by_clip = {clip: name for name, shots in programmes.items() for clip in shots}
        _write_truth(programme_set, {name: programme_by_clip[clip] for name, clip in cuts.items()})
    return clip_set, programme_set


def _make_cut_job(clip: Path, path: Path, rng: np.random.Generator) -> tuple:
    seconds = min(rng.uniform(2, 5), read_duration(clip))
    start = rng.uniform(0, read_duration(clip) - seconds)
    edit = rng.choice(_EDITS)(rng)
    flip = rng.choice(["hflip", "null"])
    graph = f"{edit},{flip},{_FRAME_RATE_FILTER},{EVEN_SIZE_FILTER}"
    return [(clip, start, seconds)], graph, *_CODEC_OPTIONS, path


def _group_into_programmes(clips: list[Path]) -> Iterator[list[Path]]:
    """Split `clips` into consecutive groups of about `_PROGRAMME_SECONDS`."""
    shots = []
    for clip in clips:
        shots.append(clip)
        if sum(map(read_duration, shots)) >= _PROGRAMME_SECONDS or clip == clips[-1]:
            yield shots
            shots = []


def _make_concat_job(shots: list[Path], path: Path) -> tuple:
    scaled = "".join(
        f"[{index}]{_FRAME_RATE_FILTER},{make_cover_filter(480, 270)},setsar=1[s{index}];"
        for index in range(len(shots))
    )
    labels = "".join(f"[s{index}]" for index in range(len(shots)))
    graph = f"{scaled}{labels}concat={len(shots)},{_FRAME_RATE_FILTER}"
    return [(shot, 0, read_duration(shot)) for shot in shots], graph, *_CODEC_OPTIONS, path


def _write_truth(directory: Path, matches: dict[str, str]) -> None:
    with (directory / "truth.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(matches.items())


if __name__ == "__main__":
    options = parse_arguments(__doc__, ())
    print(*prepare_cut_sets(options.data, options.work), sep="\n")
