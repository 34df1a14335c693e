"""The `cluster` command."""

from typing import Annotated

import typer

from resight.cli.library_selection import open_searchable
from resight.cli.options import (
    CsvOption,
    DeviceOption,
    InOption,
    JsonOption,
    RayOption,
    ShardsOption,
    WeightsOption,
    check_output_format,
)
from resight.cli.output import CsvPrinter, format_path, print_json, print_line, print_status
from resight.cli.progress import show_progress
from resight.networks.backends import CPU
from resight.records import Cluster, ClusterBasis, Clustering
from resight.reports.rows import CLUSTER_COLUMNS, rows
from resight.runtime.process_pool import reuse_workers
from resight.text import format_count


def list_clusters(
    context: typer.Context,
    library_paths: ShardsOption = None,
    directories: InOption = None,
    basis: Annotated[
        ClusterBasis,
        typer.Option(
            "--by",
            description="Group by scene (bursts, clips of one recording), or by topic (meaning), "
            "which requires: resight index --semantic",
        ),
    ] = "scene",
    ray_address: RayOption = None,
    device: DeviceOption = CPU,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Group a library's files by scene or by topic.

    Copies are always in one cluster. A * marks each cluster's representative, which for a burst is
    the sharpest photo. --json and --csv also list the clusters that have a single file.
    """
    check_output_format(as_json, as_csv)
    with (
        reuse_workers(),
        open_searchable(context, library_paths, directories, ray_address, device=device) as library,
        show_progress("Clustering", is_resumable=False) as progress,
    ):
        clustering = library.cluster(by=basis, progress=progress)
    if clustering.pending:
        print_status(
            f"Grouped {format_count(clustering.pending, 'file')} without semantic vectors only by "
            "scene. To add the vectors, run: resight index --semantic"
        )
    if as_json:
        print_json(clustering)
    elif as_csv:
        CsvPrinter(CLUSTER_COLUMNS).print_rows(rows(clustering))
        print_status(_format_totals(clustering))
    else:
        for cluster in clustering.clusters:
            if len(cluster.files) > 1:
                _print_cluster(cluster)
        print_line(_format_totals(clustering))


def _print_cluster(cluster: Cluster) -> None:
    print_line(f"Cluster {cluster.id}: {format_count(len(cluster.files), 'file')}")
    for path in cluster.files:
        marker = "*" if path == cluster.representative else " "
        print_line(f"  {marker} {format_path(path)}")
    print_line()


def _format_totals(clustering: Clustering) -> str:
    sizes = [len(cluster.files) for cluster in clustering.clusters]
    return (
        f"{format_count(sum(sizes), 'file')} in {format_count(len(sizes), 'cluster')}, "
        f"{sizes.count(1):,} with a single file"
    )
