"""Generate the seeded lineages that `fit_spare.py` fits on, and keep them on disk."""

import shutil
from pathlib import Path

import numpy as np
from filtered_exports import write_filtered_image, write_filtered_video
from generations import (
    write_degraded_enlargement,
    write_edited_video,
    write_enlarged_child,
    write_enlargement_lineage,
    write_image_lineage,
    write_video_lineage,
)
from other_encoders import write_other_encoder_lineage

SHORT_VIDEO_FRAME_COUNT = 12


def write_filtered_image_lineage(fit_directory: Path, directory: Path, seed: int) -> None:
    write_lineage = write_enlargement_lineage if seed % 5 == 4 else write_image_lineage
    write_lineage(fit_directory, directory, np.random.default_rng(seed))
    original, rng = next(directory.glob("original.*")), np.random.default_rng([seed, 1])
    write_filtered_image(original, directory / "filtered-1", rng)
    if seed % 2:
        write_filtered_image(original, directory / "filtered-2", rng)
    else:
        (write_enlarged_child if seed % 4 else write_degraded_enlargement)(directory, rng)


def write_long_video_lineage(fit_directory: Path, directory: Path, seed: int) -> None:
    write_video_lineage(fit_directory, directory, np.random.default_rng(seed))
    if seed % 4 < 2:
        (write_enlarged_child if seed % 4 else write_edited_video)(
            directory, np.random.default_rng([seed, 1])
        )


def write_short_video_lineage(fit_directory: Path, directory: Path, seed: int) -> None:
    """Write few frames, since a filter shows in each and many pairs are needed to learn it."""
    rng = np.random.default_rng([seed, 2])
    write_video_lineage(fit_directory, directory, rng, SHORT_VIDEO_FRAME_COUNT)
    write_filtered_video(directory / "original.mkv", directory / "filtered-1.mkv", rng)


LINEAGE_WRITERS = {
    "image": write_filtered_image_lineage,
    "other-encoder-image": write_other_encoder_lineage,
    "video": write_long_video_lineage,
    "short-video": write_short_video_lineage,
}


def ensure_lineage(fit_directory: Path, work_directory: Path, kind: str, seed: int) -> Path:
    """Return the directory of lineage `seed` of `kind`, generating it if it does not exist."""
    directory = work_directory / kind / str(seed)
    if not directory.exists():
        temporary_directory = directory.with_suffix(".tmp")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        LINEAGE_WRITERS[kind](fit_directory, temporary_directory, seed)
        temporary_directory.rename(directory)
    return directory
