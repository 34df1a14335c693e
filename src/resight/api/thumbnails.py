"""Lookup of the stored thumbnails of a file, by file ID and time."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resight.media.letterbox import Picture
    from resight.store.sharded_store import ShardedStore

# How far from the requested time a key frame may be, to be preferred over a nearer frame.
_KEY_FRAME_TOLERANCE_SECONDS = 0.5
_DEFAULT_KEY_FRAME_TOLERANCE_SECONDS = 60


def read_thumbnail_jpeg(store: ShardedStore, file_id: int, time: float | None) -> bytes:
    """Return the JPEG nearest to `time` seconds, or with None a key frame a third of the way in."""
    with store.open_snapshot():
        file = store.get_indexed_file(file_id)
        tolerance = _KEY_FRAME_TOLERANCE_SECONDS
        if time is None:
            time = file.metadata.duration / 3
            tolerance = _DEFAULT_KEY_FRAME_TOLERANCE_SECONDS
        key_frame_id = store.find_nearest_frame(file.content_id, time, tolerance)
        frame_id = key_frame_id or store.find_nearest_frame(file.content_id, time)
        return store.get_thumbnail(frame_id or 0).jpeg


def load_thumbnail_picture(store: ShardedStore, file_id: int, time: float) -> Picture:
    """Return the decoded thumbnail nearest to `time` seconds, with its region of the frame."""
    with store.open_snapshot():
        content_id = store.get_indexed_file(file_id).content_id
        frame_id = store.find_nearest_frame(content_id, time)
        return store.load_picture(frame_id or 0)
