"""Extract the capture date of an image or a video from its metadata, as ISO 8601 text."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

# By priority. In Matroska, `creation_time` is the time of muxing.
_VIDEO_DATE_TAGS = ("com.apple.quicktime.creationdate", "DATE_RECORDED", "creation_time")
_MIN_VIDEO_YEAR = "1971"  # an earlier date comes from a clock that was never set
_LOCAL_DATETIME_LENGTH = len("2000-01-01T00:00:00")


def parse_image_date(exif: Image.Exif, xmp: bytes = b"") -> str | None:
    """Return the capture date in `exif` or the `xmp` packet, in the camera's local time.

    The digitisation dates have the lowest priority, because in a scan they give the scan's date.
    """
    exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
    candidates = (
        exif_tags.get(ExifTags.Base.DateTimeOriginal),
        _find_xmp_date(xmp, b"exif:DateTimeOriginal"),
        _find_xmp_date(xmp, b"photoshop:DateCreated"),
        exif_tags.get(ExifTags.Base.DateTimeDigitized),
        _find_xmp_date(xmp, b"xmp:CreateDate"),
    )
    return _parse_first_valid_date(_normalise_image_date(str(value)) for value in candidates)


def parse_video_date(tags: Mapping[str, str]) -> str | None:
    """Return the capture date in a container's `tags`, with its UTC offset if it has one."""
    date = _parse_first_valid_date(tags.get(name, "") for name in _VIDEO_DATE_TAGS)
    return date if date and date >= _MIN_VIDEO_YEAR else None


def _find_xmp_date(packet: bytes, property_name: bytes) -> str:
    """Return the date in the attribute or element `property_name`, or "" if there is none.

    An XML parser would lose the date of a packet that is truncated, is not valid UTF-8 or has
    an undeclared namespace prefix.
    """
    match = re.search(rb"%b(?:=.|>)\s*([-\d:T ]+)" % property_name, packet)
    return match[1].decode() if match else ""


def _normalise_image_date(text: str) -> str:
    """Replace the colons of an EXIF date with hyphens, and drop anything after the seconds."""
    return re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text)[:_LOCAL_DATETIME_LENGTH]


def _parse_first_valid_date(candidates: Iterable[str]) -> str | None:
    for text in candidates:
        with suppress(ValueError):
            return datetime.fromisoformat(text).isoformat(timespec="seconds")
    return None
