"""The perceptual hash of the ImageHash package."""

from functools import partial
from pathlib import Path

import imagehash
from PIL import Image
from processes import describe_in_parallel


def describe_file(path: Path) -> int:
    return int(str(imagehash.phash(Image.open(path))), 16)


describe_directory = partial(describe_in_parallel, describe_file)


def compute_similarity(query: int, target: int) -> float:
    return -(query ^ target).bit_count()
