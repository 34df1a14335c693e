"""Queries given as bytes, streams, PIL images or arrays, and results in pandas and notebooks."""

import io
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

import resight
from devtools.inspection import to_comparable_json
from resight import Library, MediaError, UsageError


def load_image(path):
    image = Image.open(path)
    image.load()
    return image


def copy_to_stream(path):
    """Return a stream with the bytes of `path`, positioned at its end."""
    stream = io.BytesIO()
    stream.write(path.read_bytes())
    return stream


QUERY_LOADERS = {
    "bytes": lambda path: path.read_bytes(),
    "stream at its end": copy_to_stream,
    "open file": lambda path: path.open("rb"),
    "lazy PIL image": Image.open,
    "loaded PIL image": load_image,
    "uint8 array": lambda path: np.asarray(load_image(path)),
    "float array": lambda path: np.asarray(load_image(path)) / 255,
    "uint16 array": lambda path: np.asarray(load_image(path)).astype(np.uint16) * 257,
    "RGBA array": lambda path: np.asarray(load_image(path).convert("RGBA")),
}


@pytest.mark.parametrize("options", [{}, {"box": (100, 60, 200, 160)}], ids=["whole", "box"])
@pytest.mark.slow
def test_every_query_type_gives_the_same_result_as_its_file(library, tmp_path, options):
    path = save_image(tmp_path / "q.png", generate_image(5)[30:, ::-1])
    expected = to_comparable_json(library.search(path, top=1, **options))
    for query_type, load_query in QUERY_LOADERS.items():
        matches = library.search(load_query(path), top=1, **options)
        assert to_comparable_json(matches) == expected, query_type


def test_exif_orientation_is_applied_without_modifying_the_image(library, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = save_image(tmp_path / "q.jpg", np.rot90(generate_image(5)), exif=exif)
    for image in (Image.open(path), load_image(path)):
        assert library.search(image)[0].changes == ()
        assert np.array_equal(image, load_image(path))


def test_temporary_file_is_deleted_and_not_named_in_errors(library, tmp_path, monkeypatch):
    video_path = save_video(tmp_path / "q.mp4", lambda time: make_frame_renderer(2)(time + 4), 2)
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))

    matches = library.search(video_path.read_bytes(), top=1)

    assert to_comparable_json(matches) == to_comparable_json(library.search(video_path, top=1))
    assert list(temporary_directory.iterdir()) == []
    with pytest.raises(MediaError, match=r"^The query: not an image"):
        library.search(b"words")


@pytest.mark.parametrize(
    "query",
    [
        pytest.param(None, id="none"),
        pytest.param(7, id="number"),
        pytest.param([], id="empty list"),
        pytest.param(io.StringIO("a"), id="text stream"),
        pytest.param(np.zeros((3, 40, 40)), id="channels first"),
        pytest.param(np.zeros(9), id="one dimension"),
        pytest.param(np.full((9, 9), -2.0), id="negative values"),
    ],
)
def test_unsupported_query_is_rejected(library, query):
    with pytest.raises(UsageError):
        library.search(query)
    with pytest.raises(UsageError):
        resight.compare(query, generate_image(1))


def test_compare_accepts_in_memory_media_as_either_argument(archive):
    path = archive / "photos/1.jpg"
    result = resight.compare(generate_image(1)[:, ::-1], path.read_bytes())
    assert (result.verdict, result.changes, result.files) == ("copy", ("mirrored",), (None, None))
    assert resight.compare(path, Image.fromarray(generate_image(1))).files == (path, None)


def test_search_many_accepts_a_reused_buffer_and_converts_to_a_data_frame(library, archive):
    def generate_queries():
        buffer = generate_image(0).copy()
        for seed in range(4):
            buffer[:] = generate_image(seed)
            yield buffer
        yield b"words"

    results = library.search_many(generate_queries(), top=1)

    table = pd.DataFrame(resight.rows(results)).set_index("query")
    assert list(table.file[:4]) == [str(archive / f"photos/{seed}.jpg") for seed in range(4)]
    assert list(table.verdict) == ["copy"] * 4 + ["error"]
    with pytest.raises(UsageError, match="in a list"):
        list(library.search_many(generate_image(1)))
    with pytest.raises(UsageError, match="`top` must be at least 1, got 0"):
        list(library.search_many([generate_image(1)], top=0))


def test_embed_returns_the_vectors_that_export_writes(empty_library, photo_directory, tmp_path):
    letterboxed_path = save_image(
        photo_directory / "3.png", np.pad(generate_image(3), ((60, 60), (0, 0), (0, 0)))
    )
    vectors = Library(tmp_path / "absent").embed(photo_directory)
    empty_library.index(photo_directory)
    empty_library.export(tmp_path / "frames.parquet")
    exported_vectors = np.stack(pd.read_parquet(tmp_path / "frames.parquet").vector)

    assert vectors.dtype == np.float32
    assert np.array_equal(vectors, exported_vectors)
    assert np.array_equal(empty_library.embed([load_image(letterboxed_path)]), exported_vectors[3:])
    assert empty_library.embed([]).shape == (0, exported_vectors.shape[1])


def test_notebook_html_embeds_thumbnails_and_escapes_file_names(empty_library, photo_directory):
    save_image(photo_directory / "<b>.png", generate_image(1)[30:])
    empty_library.index(photo_directory)
    unpickled_matches = pickle.loads(pickle.dumps(empty_library.search(generate_image(1), top=2)))
    [batch_result] = empty_library.search_many([generate_image(1)], top=2)

    for result in (unpickled_matches, batch_result, empty_library.duplicates()):
        html = result._repr_html_()
        assert html.count("data:image/jpeg;base64,/9j/") == 2
        assert "&lt;b&gt;.png" in html
