"""Group items into batches whose memory use is bounded."""

from collections.abc import Callable, Iterable, Iterator

MAX_BLOCK_ELEMENTS = 1 << 22  # array elements that a blocked computation holds at once


def batch_by_weight[Item](
    items: Iterable[Item], get_weight: Callable[[Item], int], max_weight: int = MAX_BLOCK_ELEMENTS
) -> Iterator[list[Item]]:
    """Yield consecutive batches of `items`, each ending once its weight reaches `max_weight`."""
    batch: list[Item] = []
    batch_weight = 0
    for item in items:
        batch.append(item)
        batch_weight += get_weight(item)
        if batch_weight >= max_weight:
            yield batch
            batch = []
            batch_weight = 0
    if batch:
        yield batch
