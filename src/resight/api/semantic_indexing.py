"""The last stage of indexing: add the semantic vectors that a library lacks."""

from contextlib import closing

from resight.errors import require_extra
from resight.features.semantic import fetch_semantic_model
from resight.indexing.embedding_pool import EmbeddingPool, LocalEmbeddingPool
from resight.indexing.semantic_indexer import embed_chunks
from resight.records import ProgressCallback
from resight.runtime.threads import count_usable_cores
from resight.store.database import Database
from resight.store.semantic_vectors import ChunkRange


def add_semantic_vectors(
    database: Database,
    chunks: list[ChunkRange],
    device: str,
    worker_count: int | None,
    ray_address: str | None,
    progress: ProgressCallback,
) -> int:
    """Embed the pending `chunks` as the library's writer, and return the number of new vectors."""
    database.commit(allow_short_writes=True)  # a download can be long, and can fail
    fetch_semantic_model(device, progress)
    pool: EmbeddingPool
    if ray_address is None:
        pool = LocalEmbeddingPool(worker_count or count_usable_cores(), device)
    else:
        with require_extra("ray"):
            from resight.distributed.embedding_pool import RayEmbeddingPool

        pool = RayEmbeddingPool(ray_address, device)
    with closing(pool):
        return embed_chunks(database, chunks, pool, device, progress)
