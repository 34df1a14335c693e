"""The HTTP routes that cluster the library."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request

from resight.records import ClusterBasis, Clustering
from resight.web.background import Job
from resight.web.cluster_listings import ClusterListing
from resight.web.state import AppState, RecordResponse

ListingParameter = Annotated[ClusterListing, Query(alias="list")]


def create_router(state: AppState) -> APIRouter:
    """Return the router of /api/clusters."""
    router = APIRouter()

    @router.get("/api/clusters", response_model=Clustering)
    async def list_clusters(
        request: Request,
        by: Annotated[
            ClusterBasis, Query(description="Group by scene, or by topic in a semantic library.")
        ] = "scene",
    ) -> RecordResponse:
        """Partition the library's files, as `cluster --json` does."""
        clustering = await state.duplicates_pool.run(
            request, lambda progress: state.library.cluster(by=by, progress=progress)
        )
        return RecordResponse(clustering)

    @router.post("/api/clusters", response_model=Job)
    def start_clustering(listing: ListingParameter = "scenes") -> RecordResponse:
        """Start a job that finds the clusters for `/api/clusters/page`."""
        task = partial(state.cluster_listings.find_clusters, listing)
        return RecordResponse(state.start_job("cluster", task))

    @router.get("/api/clusters/page")
    def get_cluster_page(
        listing: ListingParameter = "scenes",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
        files: Annotated[int, Query(ge=1, le=1000, description="The limit per cluster.")] = 4,
    ) -> RecordResponse:
        """Return the latest job's clusters of several files, each with its representative first."""
        return RecordResponse(state.cluster_listings.get_page(listing, offset, limit, files))

    return router
