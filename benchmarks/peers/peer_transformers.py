"""Embed the photos of a directory with SigLIP 2 in `transformers`, using every core.

    python peer_transformers.py REPOSITORY REVISION DIRECTORY OUTPUT.npy

It prints the wall and CPU seconds after the model was loaded.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel

BATCH_SIZE = 8


def embed_directory(repository: str, revision: str, directory: str, output_path: str) -> None:
    torch.set_num_threads(os.process_cpu_count())
    model = SiglipVisionModel.from_pretrained(repository, revision=revision).eval()
    processor = AutoImageProcessor.from_pretrained(repository, revision=revision)

    def load_pixels(path: Path) -> torch.Tensor:
        return processor(Image.open(path).convert("RGB"), return_tensors="pt").pixel_values

    wall_start, cpu_start = time.perf_counter(), time.process_time()
    vectors = []
    with ThreadPoolExecutor(os.process_cpu_count()) as executor, torch.inference_mode():
        for paths in batched(sorted(Path(directory).iterdir()), BATCH_SIZE, strict=False):
            pixels = torch.cat(list(executor.map(load_pixels, paths)))
            vectors.append(torch.nn.functional.normalize(model(pixels).pooler_output).numpy())
    np.save(output_path, np.vstack(vectors))
    print(time.perf_counter() - wall_start, time.process_time() - cpu_start)


if __name__ == "__main__":
    embed_directory(*sys.argv[1:])
