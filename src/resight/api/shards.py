"""`Shards`: several libraries, searched as one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from resight.api.library import index_cached_library
from resight.api.searchable import Searchable
from resight.api.validation import resolve_paths_argument
from resight.arguments import validate_methods
from resight.errors import UsageError, require_extra
from resight.files.paths import AnyPath, Paths
from resight.networks.backends import CPU
from resight.records import ProgressCallback
from resight.store.database import Database

if TYPE_CHECKING:
    from resight.store.shard import ShardHandle


@validate_methods
class Shards(Searchable):
    """Several libraries of one recipe, which give the same results as their merged library.

    `ray` is the address of a Ray cluster. With it, each of the `libraries` is read on a node that
    has it at that path. `recipe` and `device` are as in `Library`.
    """

    def __init__(
        self,
        libraries: Paths,
        *,
        ray: str | None = None,
        recipe: str | None = None,
        device: str = CPU,
    ) -> None:
        super().__init__(recipe, device)
        self.paths = list(dict.fromkeys(resolve_paths_argument("libraries", libraries)))
        self._ray_address = ray
        if not self.paths:
            raise UsageError("`libraries` must contain at least one library path, got none.")

    def close(self) -> None:
        cached_properties = vars(self)
        cached_properties.pop("pipeline", None)
        if store := cached_properties.pop("_store", None):
            store.close()

    def _open_shards(self) -> Sequence[ShardHandle]:
        from resight.store.shard import Shard

        if self._ray_address is None:
            return [Shard(Database(path)) for path in self.paths]
        with require_extra("ray"):
            from resight.distributed.shards import assign_shards

        return assign_shards(self.paths, self._ray_address)

    def _index_in_cache(self, directory: AnyPath, progress: ProgressCallback) -> Searchable:
        return index_cached_library(directory, self.recipe, self._device, progress)
