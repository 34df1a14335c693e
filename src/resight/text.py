"""Parse and format the values that users type and read: times, dates, boxes, sizes and counts."""

import calendar
import re
import unicodedata
from contextlib import suppress
from datetime import date

from resight.errors import UsageError
from resight.records import Box

_DECIMAL = r"(\d+(?:\.\d*|,\d+)?|\.\d+)"  # with a decimal point or a decimal comma
# Both time patterns capture hours, minutes and seconds.
_CLOCK_TIME = rf"(?:(?:(\d+):)?(\d+):)?{_DECIMAL}"  # 0:01:15.5
_UNIT_TIME = rf"(?:{_DECIMAL}h)?(?:{_DECIMAL}m(?:in)?)?(?:{_DECIMAL}s(?:ec)?)?"  # 1m15s
_SCIENTIFIC_NUMBER = r"\d+(\.\d*)?e[-+]?\d\d?"  # 1e-05
_GROUPED_NUMBER = r"\d{1,3}([,. '])\d{3}(?!\1)[.,]\d+"  # 1,200.5 or 1.200,5; captures the separator
_AMBIGUOUS_NUMBER = r"[1-9]\d{0,2},\d{3}s?"  # 1,200
_WHITESPACE_NOT_BETWEEN_DIGITS = r"(?<!\d)\s+|\s+(?!\d)"
_BOX_SEPARATORS = (r"\s*[,;\s]\s*", r"\s*;\s*", r",?\s+")  # the last two allow decimal commas
_PARTIAL_DATE = r"(\d{4})(?:[-/.:](\d\d?)(?:[-/.:](\d\d?))?)?"  # captures year, month and day
_BYTES_PER_UNIT = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "KB": 1e3}


def parse_time(text: str) -> float:
    """Return the seconds in `text`, such as "75", "1:15", "0:01:15.5", "00:01:15,500" or "1m15s".

    Raises `UsageError` if `text` is invalid or ambiguous.
    """
    normalised = unicodedata.normalize("NFKC", text).lower()
    normalised = re.sub(_WHITESPACE_NOT_BETWEEN_DIGITS, "", normalised)
    if re.fullmatch(_SCIENTIFIC_NUMBER, normalised):
        return float(normalised)
    if grouped_match := re.fullmatch(_GROUPED_NUMBER, normalised):
        normalised = normalised.replace(grouped_match[1], "")
    clock_match = re.fullmatch(_CLOCK_TIME, normalised)
    match = clock_match or re.fullmatch(_UNIT_TIME, normalised)
    if not normalised or not match:
        raise UsageError(f"{text!r} is not a time. Use seconds (75.5) or h:mm:ss (1:15.5).")
    if re.fullmatch(_AMBIGUOUS_NUMBER, normalised):
        raise UsageError(
            f"The comma in the time {text!r} is ambiguous. "
            "Use a point for decimals, and no thousands separator."
        )
    hours, minutes, seconds = (_parse_decimal(group or "0") for group in match.groups())
    if clock_match:
        has_hours = clock_match[1] is not None
        has_minutes = clock_match[2] is not None
        if (has_minutes and seconds >= 60) or (has_hours and minutes >= 60):
            raise UsageError(f"{text!r} is not a time: minutes and seconds must be below 60.")
    return 3600 * hours + 60 * minutes + seconds


def parse_box(text: str) -> Box:
    """Return the box in `text`, such as "10,20,300,200". Raises `UsageError` if it is invalid.

    Spaces or semicolons may separate the numbers, and brackets may enclose them.
    """
    stripped = text.strip().strip("()[]").strip()
    for separator in _BOX_SEPARATORS:
        parts = re.split(separator, stripped)
        if len(parts) == 4 and all(re.fullmatch(f"-?{_DECIMAL}", part) for part in parts):
            return Box(*map(_parse_decimal, parts))
    raise UsageError(
        f"{text!r} is not a box. Use X,Y,WIDTH,HEIGHT in pixels, such as 40,30,200,150."
    )


def _parse_decimal(text: str) -> float:
    return float(text.replace(",", "."))


def parse_date_range(text: str) -> tuple[date, date]:
    """Return the first and last day of the period `text`: "2021-04-30", "2021-04" or "2021".

    Raises `UsageError` if `text` is invalid.
    """
    if match := re.fullmatch(_PARTIAL_DATE, text.strip()):
        components = [int(group) for group in match.groups() if group]
        with suppress(ValueError):  # a component is out of range
            return _get_period_bounds(*components)
    raise UsageError(f"{text!r} is not a date. Put the year first: 2021-04-30, 2021-04 or 2021.")


def _get_period_bounds(
    year: int, month: int | None = None, day: int | None = None
) -> tuple[date, date]:
    if month is None:
        return date(year, 1, 1), date(year, 12, 31)
    if day is None:
        _, day_count = calendar.monthrange(year, month)
        return date(year, month, 1), date(year, month, day_count)
    return date(year, month, day), date(year, month, day)


def format_time(seconds: float) -> str:
    """Format `seconds` as "m:ss.s", or from one hour on as "h:mm:ss.s"."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    seconds_text = f"{tenths / 10:04.1f}"
    if minutes < 60:
        return f"{minutes}:{seconds_text}"
    return f"{minutes // 60}:{minutes % 60:02}:{seconds_text}"


def format_bytes(byte_count: int) -> str:
    """Format `byte_count` in decimal units, such as "1.5 MB"."""
    for unit, unit_bytes in _BYTES_PER_UNIT.items():
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit}"
    return format_count(byte_count, "byte")


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or regular plural of `noun`, such as "1,200 files"."""
    plural_suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural_suffix}"


def format_unsearched(file_count: int) -> str:
    """Return the warning for a ranking that lacks `file_count` files without semantic vectors."""
    return (
        f"The ranking is incomplete: it omits {format_count(file_count, 'file')} without semantic "
        "vectors. To add them, run: resight index --semantic"
    )


def escape_control_characters(text: str) -> str:
    """Escape control characters and undecodable bytes, so that `text` cannot control a terminal.

    Unicode spaces are kept, because macOS uses one in the names of screenshots.
    """
    return "".join(
        character
        if character.isprintable() or unicodedata.category(character) == "Zs"
        else character.encode("unicode_escape").decode()
        for character in text
    )
