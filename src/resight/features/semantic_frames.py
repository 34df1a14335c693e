"""The semantic vectors of a file's frames, which are always computed from their thumbnails."""

from collections.abc import Sequence

from resight.features.key_frames import select_key_frames, select_semantic_frames
from resight.features.semantic import embed_images
from resight.media.letterbox import Picture
from resight.media.thumbnails import decode_thumbnail, encode_thumbnail, get_thumbnail_limits
from resight.networks.backends import CPU
from resight.numerics.arrays import Floats, pack_vectors

_CHUNK_FRAMES = 60  # a library selects frames within each minute of a video


def embed_thumbnails(thumbnails: list[bytes], device: str) -> list[bytes]:
    """Return the packed vector of each JPEG in `thumbnails`. On a CPU, this uses one thread."""
    images = [decode_thumbnail(jpeg) for jpeg in thumbnails]
    batches = [[image] for image in images] if device == CPU else [images]
    return [vector for batch in batches for vector in pack_vectors(embed_images(batch, device))]


def embed_clip(
    pictures: Sequence[Picture], base_vectors: Floats, is_image: bool, device: str = CPU
) -> tuple[list[int], Floats]:
    """Return the indices of the `pictures` that a library would embed, and their unit vectors.

    `pictures` are an image, or a video's samples at one a second, without their letterbox.
    `base_vectors` has a row for each.
    """
    indices = []
    images = []
    for start in range(0, len(pictures), _CHUNK_FRAMES):
        vectors = base_vectors[start : start + _CHUNK_FRAMES]
        key_frame_indices = {0} if is_image else select_key_frames(vectors)
        for index in select_semantic_frames(vectors, key_frame_indices):
            limits = get_thumbnail_limits(is_image, is_key_frame=index in key_frame_indices)
            thumbnail = encode_thumbnail(pictures[start + index].pixels, *limits)
            indices.append(start + index)
            images.append(decode_thumbnail(thumbnail))
    return indices, embed_images(images, device)
