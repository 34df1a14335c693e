"""Print how retrieval improves with the number of semantic vectors of a short clip.

    resight index FIT_DIRECTORY/actions --library LIBRARY
    python scripts/fit_semantic_frames.py LIBRARY [--class-step N]

The clips are stored as CLASS/SOURCE/clip. A clip's vector is the mean of its frames' vectors. The
class mAP ranks clips by a clip, after centring. The text mAP ranks them by the class name.
"""

import argparse
import re
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from resight.features.key_frames import select_key_frames, select_semantic_frames
from resight.features.semantic import embed_images, embed_texts
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import l2_normalise
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.frames import FrameTable


def compute_class_map(vectors: np.ndarray, labels: np.ndarray) -> float:
    centred_vectors = l2_normalise(vectors - vectors.mean(axis=0))
    precisions = [
        average_precision_score(np.delete(labels, index) == labels[index], np.delete(row, index))
        for index, row in enumerate(centred_vectors @ centred_vectors.T)
        if np.count_nonzero(labels == labels[index]) > 1
    ]
    return float(np.mean(precisions))


def print_precisions(library_path: Path, class_step: int) -> None:
    database = Database(library_path)
    frame_table = FrameTable(database)
    files = Catalogue(database).list_indexed_files()
    class_names = sorted({file.path.parts[-3] for file in files})[::class_step]
    files = [file for file in files if file.path.parts[-3] in class_names]
    labels = np.array([file.path.parts[-3] for file in files])
    texts = ["a photo of " + re.sub("(?<=.)([A-Z])", r" \1", name) for name in class_names]
    text_vectors = embed_texts(texts)

    @cache
    def embed_frame(frame_id: int) -> np.ndarray:
        return embed_images([frame_table.get_thumbnail(frame_id).decode_picture().pixels])[0]

    def embed_content(content_id: int, min_count: int) -> np.ndarray:
        frames = frame_table.get_frames(content_id, FULL_SPAN)
        key_frame_indices = select_key_frames(frames.vectors)
        indices = select_semantic_frames(frames.vectors, key_frame_indices, min_count)
        return np.mean([embed_frame(id) for id in frames.ids[indices].tolist()], axis=0)

    for min_count in (1, 2, 3):
        vectors = np.array([embed_content(file.content_id, min_count) for file in files])
        text_precisions = [
            average_precision_score(labels == name, l2_normalise(vectors) @ text_vector)
            for name, text_vector in zip(class_names, text_vectors, strict=True)
        ]
        print(
            f"at least {min_count}: class mAP {compute_class_map(vectors, labels):.3f}, "
            f"text mAP {np.mean(text_precisions):.3f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--class-step", type=int, default=1, help="use every Nth class")
    arguments = parser.parse_args()
    print_precisions(arguments.library, arguments.class_step)
