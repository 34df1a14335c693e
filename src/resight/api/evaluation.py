"""The steps of `evaluate`: load a benchmark, index its files, and score the rankings."""

from functools import lru_cache
from pathlib import Path

from resight.api.library import Library
from resight.api.search_options import SearchOptions
from resight.evaluation.benchmark import RetrievedFile
from resight.evaluation.runner import PreparedBenchmark, prepare_benchmark, run_benchmark
from resight.evaluation.vector_ranking import RankingMethod, StoredVectors, evaluate_vectors
from resight.features.semantic import embed_images
from resight.files.exclusions import ExclusionRules
from resight.files.scan import scan_paths
from resight.media.frame_access import read_crop
from resight.records import Box, Evaluation, ProgressCallback, Similarity, ignore_progress
from resight.retrieval.semantic_ranking import SemanticRanker
from resight.store.file_queries import SearchScope

_RANKING_CACHE_SIZE = 256  # a benchmark's tasks repeat the same queries


def load_benchmark(
    name: str, media_directory: Path, truth_path: Path, queries_apart: bool
) -> PreparedBenchmark:
    """Read the ground truth at `truth_path`, and resolve its names to the media files."""
    scan = scan_paths([media_directory], ExclusionRules({}))
    media_paths = [Path(file.path) for file in scan.files]
    return prepare_benchmark(name, truth_path, media_paths, queries_apart)


def index_benchmark(
    library: Library,
    benchmark: PreparedBenchmark,
    directories: list[Path],
    semantic: bool,
    progress: ProgressCallback,
) -> PreparedBenchmark:
    """Index `directories`, and return `benchmark` without the files that could not be read."""
    report = library.index(directories, semantic=semantic, progress=progress)
    return benchmark.exclude_files({problem.path for problem in report.skipped})


def score_searches(
    library: Library,
    benchmark: PreparedBenchmark,
    similarity: Similarity | None,
    semantic: bool,
    depth: int | None,
    progress: ProgressCallback,
) -> Evaluation:
    """Score the rankings that `Library.search` returns, of `depth` files or, with None, of all."""
    store = library.pipeline.store
    with store.open_snapshot():
        top = depth or store.count_files()

    @lru_cache(_RANKING_CACHE_SIZE)
    def rank_files(query: Path, box: Box | None) -> list[RetrievedFile]:
        options = SearchOptions(top=top, box=box, similarity=similarity, semantic=semantic)
        matches = library.search_with_options(query, options, ignore_progress)
        return [
            RetrievedFile(benchmark.get_name(match.path), match.score, match.segments)
            for match in matches
        ]

    return run_benchmark(benchmark, rank_files, progress)


def score_vectors(
    library: Library,
    benchmark: PreparedBenchmark,
    method: RankingMethod,
    depth: int | None,
    progress: ProgressCallback,
) -> Evaluation:
    """Score exhaustive rankings by the stored vectors, of `depth` files or, with None, of all."""
    store = library.pipeline.store
    with store.open_snapshot():
        vectors = StoredVectors(store, library.pipeline.recipe, method)
        return evaluate_vectors(
            benchmark,
            vectors.iter_file_vectors(),
            vectors.get_query_vectors,
            symmetric=method.similarity == "symmetric",
            depth=depth,
            progress=progress,
        )


def score_semantic_vectors(
    library: Library,
    benchmark: PreparedBenchmark,
    method: RankingMethod,
    depth: int | None,
    progress: ProgressCallback,
) -> Evaluation:
    """Score the semantic rankings of `search` without verification. See `score_vectors`."""
    store = library.pipeline.store
    with store.open_snapshot():
        ranker = SemanticRanker(store, method.similarity, use_encoder=method.encoder)
        count = depth or store.count_files()
        content_ids = {
            file.path: file.content_id
            for files in store.get_files_by_hash().values()
            for file in files
        }

        @lru_cache(_RANKING_CACHE_SIZE)
        def rank_files(query: Path, box: Box | None) -> list[RetrievedFile]:
            if box is None:
                vectors = store.get_semantic_frames([content_ids[query]]).vectors
            else:
                crop = read_crop(query, 0, box, library.pipeline.recipe.working_area)
                vectors = embed_images([crop])
            matches = ranker.rank_contents(ranker.encode_query(vectors), count, SearchScope())
            return [
                RetrievedFile(benchmark.get_name(path), match.similarity)
                for match in matches
                for path in sorted(file.path for file in match.files)
            ][:count]

        return run_benchmark(benchmark, rank_files, progress)
