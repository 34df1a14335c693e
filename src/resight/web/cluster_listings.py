"""The latest clusters of a library, which the page lists a few at a time."""

from typing import Literal

from resight.api.library import Library
from resight.records import Cluster, ClusterBasis, ProgressCallback
from resight.store.file_browser import FileBrowser
from resight.web.stored_results import JsonObject, load_result, save_result

# A burst is a scene that consists of several different photos, and no video.
ClusterListing = Literal["scenes", "bursts", "topics"]

_BASIS_BY_LISTING: dict[ClusterListing, ClusterBasis] = {
    "scenes": "scene",
    "bursts": "scene",
    "topics": "topic",
}


class ClusterListings:
    """The clusters of several files, by scene and by topic, as lists of file ids."""

    def __init__(self, library: Library, file_browser: FileBrowser) -> None:
        self._library = library
        self._file_browser = file_browser
        self._results: dict[ClusterBasis, JsonObject | None] = {}

    def find_clusters(self, listing: ClusterListing, progress: ProgressCallback) -> None:
        """Cluster the library for `listing`, and store the result."""
        basis = _BASIS_BY_LISTING[listing]
        files_digest = self._file_browser.compute_digest()
        clusters = self._library.cluster(by=basis, progress=progress).clusters
        id_lists = [_list_ids(cluster) for cluster in clusters if len(cluster.ids) > 1]
        image_contents = self._file_browser.get_image_contents()
        result = {
            "files_digest": files_digest,
            "clusters": id_lists,
            "bursts": [file_ids for file_ids in id_lists if _is_burst(file_ids, image_contents)],
        }
        self._results[basis] = result
        save_result(self._library.path, basis, result)

    def get_page(
        self, listing: ClusterListing, offset: int, limit: int, file_limit: int
    ) -> JsonObject:
        """Return up to `limit` clusters from `offset`, each with up to `file_limit` files."""
        basis = _BASIS_BY_LISTING[listing]
        if basis not in self._results:
            self._results[basis] = load_result(self._library.path, basis)
        result = self._results[basis]
        if result is None:
            return {"total": None, "is_outdated": True, "clusters": []}
        id_lists = result["bursts" if listing == "bursts" else "clusters"]
        return {
            "total": len(id_lists),
            "is_outdated": result["files_digest"] != self._file_browser.compute_digest(),
            "clusters": [
                {"size": len(file_ids), "files": self._describe_files(file_ids[:file_limit])}
                for file_ids in id_lists[offset : offset + limit]
            ],
        }

    def _describe_files(self, file_ids: list[int]) -> list[JsonObject]:
        """Return the id and the present path of those `file_ids` that are still indexed."""
        locations = self._file_browser.locate_files(file_ids)
        return [
            {"id": file_id, "path": locations[file_id].path}
            for file_id in file_ids
            if file_id in locations
        ]


def _is_burst(file_ids: list[int], image_contents: dict[int, int]) -> bool:
    content_ids = {image_contents.get(file_id) for file_id in file_ids}
    return None not in content_ids and len(content_ids) > 1


def _list_ids(cluster: Cluster) -> list[int]:
    """Return the file ids of `cluster`, starting with that of its representative."""
    file_ids = list(cluster.ids)
    representative_id = file_ids.pop(cluster.files.index(cluster.representative))
    return [representative_id, *file_ids]
