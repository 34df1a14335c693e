"""The `semantic_vectors` table: whether a library has one, which rows it lacks, and adding them.

The vectors of one chunk are stored together, so a chunk is *pending* if it has none. This module
imports neither FAISS nor NumPy, so checking for pending work is cheap.
"""

from collections.abc import Iterable
from typing import NamedTuple

from resight.errors import LibraryError, UsageError
from resight.networks.weights import SIGLIP_IMAGE
from resight.store.database import Database

SEMANTIC_SETTING = "semantic model"
SEMANTIC_MODEL_ID = f"siglip2-{SIGLIP_IMAGE.sha256[:8]}"

# The frame id up to which no chunk is pending. A trigger deletes it with any vector.
_COMPLETE_SETTING = "semantic complete"
_IN_CHUNK = "BETWEEN first AND first + frames - 1"


class ChunkRange(NamedTuple):
    """The frames of one chunk."""

    content_id: int
    first_id: int
    last_id: int  # inclusive


def enable_semantic_vectors(database: Database) -> None:
    """Make this and every later run of indexing compute semantic vectors."""
    if not is_semantic_library(database):
        database.set_setting(SEMANTIC_SETTING, SEMANTIC_MODEL_ID)


def is_semantic_library(database: Database) -> bool:
    """Return whether semantic vectors are enabled. Raise `LibraryError` for an unknown model."""
    model_id = database.get_setting(SEMANTIC_SETTING)
    if model_id not in (None, SEMANTIC_MODEL_ID):
        raise LibraryError(
            f"{database.directory} has semantic vectors of the model {model_id!r}, but this "
            f"version of resight has {SEMANTIC_MODEL_ID!r}. Use the version that created it."
        )
    return model_id is not None


def require_semantic_library(database: Database) -> None:
    """Raise `UsageError`, with the command that adds them, unless semantic vectors are enabled."""
    if not is_semantic_library(database):
        raise UsageError(
            f"{database.directory} has no semantic vectors. To add them, run: "
            f'resight index --semantic --library "{database.directory}"'
        )


def count_semantic_vectors(database: Database) -> int:
    if not database.has_table("semantic_vectors"):
        return 0
    return int(database.fetch_value("SELECT count(*) FROM semantic_vectors"))


def list_pending_chunks(database: Database) -> list[ChunkRange]:
    """Return the chunks of a semantic library that have frames but no vector, by frame id."""
    if not is_semantic_library(database):
        return []
    complete_id = database.get_setting(_COMPLETE_SETTING) or 0
    if complete_id >= _get_last_frame_id(database):
        return []
    rows = database.execute(
        f"""SELECT content, first, first + frames - 1 FROM pieces WHERE first > ?
        AND NOT EXISTS (SELECT 1 FROM semantic_vectors INDEXED BY semantic_vectors_by_content
            WHERE content = pieces.content AND id {_IN_CHUNK})
        AND EXISTS (SELECT 1 FROM frames WHERE id {_IN_CHUNK})
        ORDER BY first""",
        complete_id,
    )
    return [ChunkRange._make(row) for row in rows]


def record_completion(database: Database) -> None:
    """If no chunk is pending, record that, so that readers need not check each one again."""
    if is_semantic_library(database) and not list_pending_chunks(database):
        last_id = _get_last_frame_id(database)
        if last_id != database.get_setting(_COMPLETE_SETTING):
            database.set_setting(_COMPLETE_SETTING, last_id)


def _get_last_frame_id(database: Database) -> int:
    return int(database.fetch_value("SELECT max(id) FROM frames") or 0)


def has_pending_chunks(database: Database) -> bool:
    with database.open_snapshot():
        return bool(list_pending_chunks(database))


def count_pending_contents(database: Database) -> int:
    """Return the number of contents that lack semantic vectors, as after an interrupted run."""
    return len({chunk.content_id for chunk in list_pending_chunks(database)})


def insert_semantic_vectors(database: Database, rows: Iterable[tuple[int, bytes]]) -> None:
    """Store rows of (frame id, packed vector). All rows of a chunk must be in one transaction."""
    query = "INSERT INTO semantic_vectors SELECT id, content, time, ? FROM frames WHERE id = ?"
    for frame_id, packed_vector in rows:
        database.execute(query, packed_vector, frame_id)


def read_packed_vectors(database: Database, content_id: int) -> dict[int, bytes]:
    """Return the packed vectors of a content, by frame id."""
    if not database.has_table("semantic_vectors"):
        return {}
    query = "SELECT id, vector FROM semantic_vectors WHERE content = ?"
    return dict(database.execute(query, content_id))


def has_vectors_after(database: Database, frame_id: int) -> bool:
    """Return whether a frame with a higher id than `frame_id` has a semantic vector."""
    return bool(database.fetch_value("SELECT 1 FROM semantic_vectors WHERE id > ?", frame_id))


def find_damaged_chunks(database: Database, dimensions: int) -> list[ChunkRange]:
    """Return the chunks that have an invalid vector, or vectors for only some key frames."""
    if not database.has_table("semantic_vectors"):
        return []
    rows = database.execute(
        f"""SELECT content, first, first + frames - 1 FROM pieces
        WHERE EXISTS (SELECT 1 FROM semantic_vectors WHERE id {_IN_CHUNK}) AND (
            EXISTS (SELECT 1 FROM semantic_vectors WHERE id {_IN_CHUNK} AND (
                typeof(vector) != 'blob' OR length(vector) != ?1 OR vector = zeroblob(?1)))
            OR EXISTS (SELECT 1 FROM cells WHERE id {_IN_CHUNK}
                AND id NOT IN (SELECT id FROM semantic_vectors)))""",
        dimensions,
    )
    return [ChunkRange._make(row) for row in rows]


def delete_semantic_vectors(database: Database, chunks: Iterable[ChunkRange]) -> None:
    """Delete the vectors of `chunks`, which become pending."""
    query = "DELETE FROM semantic_vectors WHERE id BETWEEN ? AND ?"
    for chunk in chunks:
        database.execute(query, chunk.first_id, chunk.last_id)
