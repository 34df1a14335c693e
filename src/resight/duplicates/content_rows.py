"""Load the stored vectors of many contents as one matrix, for a self-join."""

from itertools import batched
from typing import NamedTuple

import numpy as np

from resight.duplicates.links import ContentRef
from resight.numerics.arrays import Floats, Ints
from resight.temporal.shots import select_changed_frames

_MIN_UNCHANGED_SIMILARITY = 0.9  # a frame this similar to the previous row gets no row
_IMAGE_BATCH_SIZE = 4096


class ContentRows(NamedTuple):
    """A *row* for each image, and for each video frame that differs from the previous row."""

    contents: list[ContentRef]
    vectors: Ints  # (rows, dimensions) int8
    content_indices: Ints  # (rows,) into `contents`
    times: Floats  # (rows,) seconds


def load_content_rows(contents: list[ContentRef]) -> ContentRows:
    """Read the rows of `contents`, which must not be empty and must have one store."""
    store = contents[0].store
    vector_blocks: list[Ints] = []
    index_blocks: list[Ints] = []
    time_blocks: list[Floats] = []
    image_indices = [
        index for index, content in enumerate(contents) if content.metadata.kind == "image"
    ]
    for batch in batched(image_indices, _IMAGE_BATCH_SIZE, strict=False):
        content_ids = [contents[index].content_id for index in batch]
        vector_blocks.append(store.get_image_vectors(content_ids))
        index_blocks.append(np.array(batch))
        time_blocks.append(np.zeros(len(batch)))
    for index, content in enumerate(contents):
        if content.metadata.kind == "video":
            frames = store.get_frames(content.content_id)
            frame_indices = select_changed_frames(frames.vectors, _MIN_UNCHANGED_SIMILARITY)
            vector_blocks.append(frames.packed_vectors[frame_indices])
            index_blocks.append(np.full(len(frame_indices), index))
            time_blocks.append(frames.times[frame_indices])
    return ContentRows(
        contents,
        np.vstack(vector_blocks),
        np.concatenate(index_blocks),
        np.concatenate(time_blocks),
    )
