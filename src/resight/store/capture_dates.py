"""Conversion of stored capture dates (ISO 8601) to local time, in Python and in SQL.

Photos record the local time where they were taken, but videos record UTC. Converting UTC to this
machine's time zone is the closest approximation that makes the two comparable.
"""

import sqlite3
from contextlib import suppress
from datetime import datetime

_UTC_SUFFIX = "+00:00"

# The column `captured` in local time. A converted date is cut to YYYY-MM-DDTHH:MM:SS, so that it
# sorts like a photo's. The LIKE test avoids a call into Python for the rows that are not UTC.
LOCAL_CAPTURE_DATE_SQL = (
    f"iif(captured LIKE '%{_UTC_SUFFIX}', substr(to_local_time(captured), 1, 19), captured)"
)


def to_local_time(date: str | None) -> str | None:
    """Convert a UTC `date` to this machine's time zone. Return any other value unchanged."""
    if date and date.endswith(_UTC_SUFFIX):
        with suppress(OSError, OverflowError, ValueError):  # a year outside the platform's range
            return datetime.fromisoformat(date).astimezone().isoformat()
    return date


def register_date_function(connection: sqlite3.Connection) -> None:
    """Define the SQL function that `LOCAL_CAPTURE_DATE_SQL` calls."""
    connection.create_function("to_local_time", 1, to_local_time)
