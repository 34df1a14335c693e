"""`compare` and `evaluate`: the public functions that need no existing library."""

from pathlib import Path

from resight.api.library import Library
from resight.api.validation import resolve_path_argument
from resight.arguments import PositiveInteger, validate_arguments
from resight.errors import UsageError
from resight.features.registry import read_default_encoder
from resight.files.paths import AnyPath, Query
from resight.networks.backends import CPU
from resight.records import Comparison, Evaluation, ProgressCallback, Similarity, ignore_progress


@validate_arguments
def compare(first: Query, second: Query, *, recipe: str | None = None) -> Comparison:
    """Return whether `first` is a copy of `second`, which parts they share, and what differs.

    Each input is a path, the bytes of a file, an open binary file, a Pillow image or an RGB array.
    """
    from resight.api.comparison import compare_inputs
    from resight.media.query_input import load_query

    return compare_inputs(
        load_query(first, parameter="first"), load_query(second, parameter="second"), recipe
    )


@validate_arguments
def evaluate(
    benchmark: str,
    media: AnyPath,
    *,
    truth: AnyPath | None = None,
    distractors: AnyPath | None = None,
    recipe: str | None = None,
    library: AnyPath | None = None,
    depth: PositiveInteger | None = None,
    similarity: Similarity | None = None,
    verify: bool = True,
    adapt: bool = False,
    tiles: bool = False,
    encoder: bool = True,
    semantic: bool = False,
    queries_apart: bool = False,
    device: str = CPU,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Score a recipe on a public benchmark or on a CSV table, using that benchmark's protocol.

    Args:
        benchmark: The name of the benchmark, such as "oxford" or "csv".
        media: The directory of its images or videos.
        truth: Its ground truth, by default in `media`.
        distractors: A directory of additional, irrelevant files to index.
        library: The library to index into, which may be adapted or trained. By default, one in
            the user's cache.
        depth: The number of files in a ranking, by default all.
        similarity: Rank by this similarity measure alone.
        verify: If True, rankings are those of `search`. If False, files are ranked by their
            vectors alone, as in the papers. The next three options require False.
        adapt: Move the vocabulary's centres to the means of the benchmark's descriptors.
        tiles: Score an image by its best tile.
        encoder: If False, do not apply the temporal encoder to the frames.
        semantic: Add semantic vectors to the library, and rank the files that are not copies by
            them. If False, they are not used even if `library` has them.
        queries_apart: Exclude all queries from the rankings.
    """
    from resight.api.evaluation import (
        index_benchmark,
        load_benchmark,
        score_searches,
        score_semantic_vectors,
        score_vectors,
    )
    from resight.evaluation.vector_ranking import RankingMethod

    if verify and (adapt or tiles or not encoder):
        raise UsageError(
            "--adapt, --tiles and --no-encoder require --no-verify (`verify=False`), "
            f"got adapt={adapt}, tiles={tiles} and encoder={encoder}."
        )
    if semantic and (adapt or tiles):
        raise UsageError(
            "--adapt and --tiles apply to local descriptors, not to --semantic (`semantic=True`), "
            f"got adapt={adapt} and tiles={tiles}."
        )
    directories = [_resolve_existing_path("media", media)]
    if distractors:
        directories.append(_resolve_existing_path("distractors", distractors))
    truth_path = _resolve_existing_path("truth", truth or media)

    prepared = load_benchmark(benchmark, directories[0], truth_path, queries_apart)
    if library:
        benchmark_library = Library(library, recipe=recipe, device=device)
    else:
        benchmark_library = Library.for_folder(*directories, recipe=recipe, device=device)
        if semantic:  # evaluation must not slow down the commands that share the cached library
            semantic_path = f"{benchmark_library.path}-semantic"
            benchmark_library = Library(semantic_path, recipe=recipe, device=device)
    with benchmark_library:
        prepared = index_benchmark(benchmark_library, prepared, directories, semantic, progress)
        if not library and read_default_encoder(benchmark_library.recipe):
            benchmark_library.use_shipped_encoder()  # the cache may predate this release
        if verify:
            return score_searches(
                benchmark_library, prepared, similarity, semantic, depth, progress
            )
        method = RankingMethod(similarity, encoder, adapt, tiles)
        if semantic:
            return score_semantic_vectors(benchmark_library, prepared, method, depth, progress)
        return score_vectors(benchmark_library, prepared, method, depth, progress)


def _resolve_existing_path(parameter: str, path: AnyPath) -> Path:
    resolved_path = resolve_path_argument(parameter, path)
    if not resolved_path.exists():
        raise UsageError(
            f"`{parameter}` must exist, got {resolved_path}: no such file or directory."
        )
    return resolved_path
