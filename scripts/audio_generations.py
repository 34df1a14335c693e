"""Print how well a trial encode tells a source track from a transcode of it.

Usage: python scripts/audio_generations.py ../shared/data/fit/sound
"""

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np

from resight.redundancy.audio_quality import (
    MAX_SOURCE_RESIDUAL_RATIO,
    MAX_TRANSCODE_DIRECTION_RATIO,
    measure_direction_ratio,
    measure_residual_ratio,
    read_audio_track,
)

LOWER_FORMATS = [("aac", 22_050, 16_000), ("libmp3lame", 22_050, 16_000)]
HIGHER_FORMATS = [("aac", 22_050, 69_000), ("libmp3lame", 22_050, 64_000)]
# The formats of a source and of its transcode, at equal bit rates.
EQUAL_FORMAT_PAIRS = [
    (("aac", 22_050, 32_000), ("aac", 22_050, 32_000)),
    (("libmp3lame", 22_050, 32_000), ("aac", 22_050, 32_000)),
    (("libmp3lame", 22_050, 32_000), ("libmp3lame", 22_050, 32_000)),
]


def transcode_audio(source: Path, path: Path, codec: str, sample_rate: int, bit_rate: int) -> None:
    """Copy the video of `source` to `path`, and encode its audio as mono."""
    with av.open(source) as container, av.open(path, "w") as output:
        video = output.add_stream_from_template(container.streams.video[0])
        audio = output.add_stream(codec, sample_rate, layout="mono")
        audio.codec_context.bit_rate = bit_rate
        for packet in container.demux(container.streams.video[0], container.streams.audio[0]):
            if packet.stream.type == "audio":
                for frame in packet.decode():
                    output.mux(audio.encode(frame))
            elif packet.size:
                packet.stream = video
                output.mux(packet)
        output.mux(audio.encode())


def print_direction_ratios(videos: list[Path], directory: Path) -> None:
    """Print how often trials in both directions identify a transcode at an equal bit rate."""
    source_path, copy_path = directory / "source.mkv", directory / "copy.mkv"
    for source_format, copy_format in EQUAL_FORMAT_PAIRS:
        ratios = []
        for video in videos:
            transcode_audio(video, source_path, *source_format)
            transcode_audio(source_path, copy_path, *copy_format)
            copy, source = read_audio_track(copy_path, 0), read_audio_track(source_path, 0)
            ratios.append(measure_direction_ratio(copy, source))
        correct_count = sum(ratio < MAX_TRANSCODE_DIRECTION_RATIO for ratio in ratios)
        reversed_count = sum(1 / ratio < MAX_TRANSCODE_DIRECTION_RATIO for ratio in ratios)
        print(
            f"{source_format} to {copy_format}: of {len(ratios)}, {correct_count} correct and "
            f"{reversed_count} reversed; median ratio {np.median(ratios):.3f}, "
            f"maximum {max(ratios):.3f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="videos with mono audio at about 24 kbit/s")
    parser.add_argument("--count", type=int, help="number of videos to use")
    options = parser.parse_args()
    sources = sorted(options.directory.iterdir())[: options.count]
    with tempfile.TemporaryDirectory() as directory:
        print_direction_ratios(sources, Path(directory))
        path = Path(directory) / "transcode.mkv"
        for audio_format in LOWER_FORMATS + HIGHER_FORMATS:
            ratios = []
            for source in sources:
                transcode_audio(source, path, *audio_format)
                tracks = [read_audio_track(source, 0), read_audio_track(path, 0)]
                ratios.append(measure_residual_ratio(*sorted(tracks, key=lambda t: t.bit_rate)))
            source_count = sum(ratio < MAX_SOURCE_RESIDUAL_RATIO for ratio in ratios)
            print(
                f"{audio_format}: the lower bit rate is taken for the source in {source_count} of "
                f"{len(ratios)}; ratios from {min(ratios):.3f}, median {np.median(ratios):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
