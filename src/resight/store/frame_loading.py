"""Loading the pixels of stored frames, for jobs that must compute their features again."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from resight.errors import MediaError, UsageError
from resight.media.isolated_source import IsolatedSource
from resight.media.letterbox import remove_letterbox
from resight.media.thumbnails import decode_thumbnail
from resight.numerics.arrays import Pixels
from resight.records import Span
from resight.store.catalogue import Catalogue, select_indexed_files
from resight.store.database import Database
from resight.store.frames import FrameTable


class StoredPicture(NamedTuple):
    """The pixels of the frame `id`, without its letterbox."""

    id: int
    pixels: Pixels


def load_stored_pictures(
    database: Database, frame_ids: list[int], area: int, *, require_originals: bool = False
) -> Iterator[StoredPicture]:
    """Yield the frames in `frame_ids`, grouped by content and decoded at about `area` pixels.

    A frame that cannot be decoded from a file comes from its thumbnail, or raises `UsageError`
    with `require_originals`.
    """
    frame_table = FrameTable(database)
    catalogue = Catalogue(database)
    for content_id, pending_ids in frame_table.group_by_content(frame_ids).items():
        if path := catalogue.find_intact_file(content_id):
            with suppress(MediaError), IsolatedSource(path) as source:
                span = Span(int(min(pending_ids)), int(max(pending_ids)) + 1)
                for frame in source.iter_frames(span, area=area):
                    if frame.time in pending_ids:
                        frame_id = pending_ids.pop(frame.time)
                        yield StoredPicture(frame_id, remove_letterbox(frame).pixels)
        if pending_ids and require_originals:
            _raise_unless_vanished(database, content_id)
        for frame_id in pending_ids.values():
            thumbnail = frame_table.get_thumbnail(frame_id)
            yield StoredPicture(frame_id, decode_thumbnail(thumbnail.jpeg))


def _raise_unless_vanished(database: Database, content_id: int) -> None:
    """Report an unreadable content, unless its files have vanished and are hidden anyway."""
    if files := select_indexed_files(database, "content = ?", content_id):
        raise UsageError(
            f"{files[0].path} is unavailable or has changed, and this operation needs every "
            "original file. Connect its drive, or run index again. If the file was deleted, "
            "run: resight check --forget"
        )
