"""Export of a library's frame vectors as a Parquet table."""

import os
from collections.abc import Iterator
from itertools import batched
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from resight.numerics.arrays import Floats
from resight.numerics.batching import batch_by_weight
from resight.records import Progress, ProgressCallback, Span
from resight.store.catalogue import Catalogue, IndexedFile
from resight.store.database import Database
from resight.store.frames import FrameSet, FrameTable
from resight.store.semantic_vectors import count_semantic_vectors

_ROW_GROUP_ELEMENTS = 1 << 23  # vector elements in a Parquet row group
_READ_BATCH_FRAMES = 600
_SEMANTIC_COLUMN = pa.field("semantic_vector", pa.list_(pa.float32()))  # null in most video rows


class _FileFrames(NamedTuple):
    """Consecutive frames of one file."""

    file: IndexedFile
    frames: FrameSet


def export_parquet(database: Database, output: BinaryIO, progress: ProgressCallback) -> int:
    """Write a row for each frame of each indexed file, by path and time. Return the row count."""
    catalogue = Catalogue(database)
    frame_table = FrameTable(database)
    dimensions = frame_table.get_vector_dimensions() or 1
    schema = _build_schema(database, dimensions)
    files = catalogue.list_indexed_files()
    frame_counts = catalogue.count_frames()
    total_count = sum(frame_counts[file.content_id] for file in files)
    row_groups = batch_by_weight(
        _iter_file_frames(files, frame_table),
        lambda batch: len(batch.frames.ids),
        _ROW_GROUP_ELEMENTS // dimensions,
    )
    row_count = 0
    has_semantic_vectors = count_semantic_vectors(database) > 0
    file_schema = schema.append(_SEMANTIC_COLUMN) if has_semantic_vectors else schema
    with parquet.ParquetWriter(output, file_schema, compression="none") as writer:
        for row_group in row_groups:
            table = _build_table(row_group, schema, dimensions)
            if has_semantic_vectors:
                column = _build_semantic_column(row_group, frame_table)
                table = table.append_column(_SEMANTIC_COLUMN, column)
            writer.write_table(table)
            row_count += table.num_rows
            progress(Progress(row_count, total_count, unit="frames"))
    return row_count


def _build_schema(database: Database, dimensions: int) -> pa.Schema:
    columns = {
        "id": pa.int64(),
        "path": pa.string(),
        "sha256": pa.string(),
        "kind": pa.string(),
        "time": pa.float64(),
        "vector": pa.list_(pa.float32(), dimensions),
    }
    metadata = {name: database.get_setting(name) for name in ("recipe", "fingerprint")}
    return pa.schema(columns, metadata)


def _iter_file_frames(files: list[IndexedFile], frame_table: FrameTable) -> Iterator[_FileFrames]:
    """Read each file's frames in batches, so that a long video is never in memory at once."""
    for file in files:
        times = [time for _, time in frame_table.get_frame_times(file.content_id)]
        for batch_times in batched(times, _READ_BATCH_FRAMES, strict=False):
            span = Span(batch_times[0], batch_times[-1])
            yield _FileFrames(file, frame_table.get_frames(file.content_id, span))


def _build_table(batches: list[_FileFrames], schema: pa.Schema, dimensions: int) -> pa.Table:
    files = [batch.file for batch in batches]
    file_columns = [
        [file.id for file in files],
        # Parquet strings must be valid UTF-8.
        [os.fsencode(file.path).decode(errors="backslashreplace") for file in files],
        [file.sha256 for file in files],
        [file.metadata.kind for file in files],
    ]
    file_indices = np.repeat(np.arange(len(files)), [len(batch.frames.ids) for batch in batches])
    times = np.concatenate([batch.frames.times for batch in batches])
    flat_vectors = np.concatenate([batch.frames.vectors for batch in batches], axis=None)
    columns = [pa.array(column).take(file_indices) for column in file_columns]
    columns += [times, pa.FixedSizeListArray.from_arrays(flat_vectors, dimensions)]
    return pa.table(columns, schema=schema)


def _build_semantic_column(batches: list[_FileFrames], frame_table: FrameTable) -> pa.Array:
    frame_ids = [frame_id for batch in batches for frame_id in batch.frames.ids.tolist()]
    vectors_by_id: dict[int, Floats] = {}
    for ids, vectors in frame_table.iter_vector_batches(frame_ids, "semantic_vectors"):
        vectors_by_id.update(zip(ids.tolist(), vectors, strict=True))
    return pa.array([vectors_by_id.get(id) for id in frame_ids], _SEMANTIC_COLUMN.type)
