"""PDQ, with its eight dihedral hashes for rotated and mirrored images."""

from functools import partial
from pathlib import Path

import numpy as np
import pdqhash
from PIL import Image
from processes import describe_in_parallel


def describe_file(path: Path) -> np.ndarray:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    hashes, _quality = pdqhash.compute_dihedral(pixels)
    return np.array(hashes, bool)


describe_directory = partial(describe_in_parallel, describe_file)


def compute_similarity(query: np.ndarray, target: np.ndarray) -> float:
    return -float((query != target[0]).sum(axis=1).min())
