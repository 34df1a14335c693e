"""Invalid arguments of every public Python call and HTTP route give an error that names them."""

import inspect
import io
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from http_client import create_client
from synthetic import generate_image

import resight
from resight import Library, Shards, UsageError, vlad

# No parameter accepts these values.
INVALID_VALUES = object(), 1j, 10**5000, "a\0b", "\ud800", [object()], np.array(1.5)
# These have a valid type for some parameters. They must not raise another exception than resight's.
EXTREME_VALUES = None, -1, 2**62, 1e300, float("nan"), float("inf"), "", "\udc80", "x" * 5000, b""
INVALID_HTTP_VALUES = "\0", "9" * 5000, "-1", "1e99", "nan", "inf", "", "[", "²", "x" * 5000


def list_parameters(function):
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    return [
        parameter
        for name, parameter in signature.parameters.items()
        if name != "self" and parameter.kind is not parameter.VAR_KEYWORD
    ]


def list_public_functions():
    """Return the functions, constructors and methods of `resight` that docs/python.md names."""
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    functions = {name: getattr(resight, name) for name in ("compare", "evaluate", "rows")}
    functions |= {"Library": Library, "Shards": Shards, "Training": resight.Training}
    for name, method in inspect.getmembers(Library, inspect.isroutine):
        if f"`{name}(" in manual or f"`Library.{name}(" in manual:
            functions[name] = method
    return {name: function for name, function in functions.items() if list_parameters(function)}


PUBLIC_FUNCTIONS = list_public_functions()


@pytest.fixture
def call_with_argument(writable_library, archive, tmp_path, monkeypatch):
    """Return a function that makes a public call with one given argument, and others valid."""
    monkeypatch.chdir(tmp_path)
    image, video = archive / "photos/1.jpg", archive / "films/1.mp4"
    required_arguments = {
        "query": image, "queries": [image], "pictures": [image], "video": video, "first": image,
        "second": archive / "photos/2.jpg", "file": tmp_path / "file", "id": 1, "ids": [1],
        "paths": [image], "libraries": [tmp_path / "other"], "to": tmp_path / "spare",
        "benchmark": "holidays", "media": archive, "results": [],
    }  # fmt: skip

    def call_function(name, parameter, value):
        function = getattr(writable_library, name, PUBLIC_FUNCTIONS[name])
        arguments = {
            other.name: required_arguments[other.name]
            for other in list_parameters(function)
            if other.name in required_arguments and other.kind is other.POSITIONAL_OR_KEYWORD
        }
        if parameter.kind is parameter.VAR_POSITIONAL:
            return function(value)
        result = function(**arguments | {parameter.name: value})
        return next(result, None) if isinstance(result, Iterator) else result

    return call_function


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_an_invalid_argument_is_a_usage_error_that_names_it(call_with_argument, name):
    failures = []
    for parameter in list_parameters(PUBLIC_FUNCTIONS[name]):
        for index, value in enumerate(INVALID_VALUES):
            try:
                outcome = call_with_argument(name, parameter, value)
            except Exception as error:
                outcome = error
            if not (isinstance(outcome, UsageError) and f"`{parameter.name}`" in str(outcome)):
                failures.append((parameter.name, index, repr(outcome)[:200]))
    assert failures == []


@pytest.mark.parametrize(
    "name", ["files", "file", "hashes", "thumbnail", "keep", "keep_both", "remove", "merge"]
)
def test_an_extreme_argument_raises_only_resight_errors(call_with_argument, name):
    failures = []
    for parameter in list_parameters(PUBLIC_FUNCTIONS[name]):
        for index, value in enumerate(EXTREME_VALUES):
            try:
                call_with_argument(name, parameter, value)
            except resight.ResightError:
                pass
            except Exception as error:
                failures.append((parameter.name, index, repr(error)[:200]))
    assert failures == []


@pytest.mark.parametrize(
    "arguments", [{"offset": -1}, {"limit": -1}, {"kind": "photo"}, {"name": "\udc80"}]
)
def test_a_listing_argument_out_of_range_is_named(library, arguments):
    [parameter] = arguments
    with pytest.raises(UsageError, match=f"`{parameter}` must be"):
        library.files(**arguments)


def test_numpy_integers_and_iterators_are_valid_arguments(library):
    file = library.files(limit=np.int64(1)).files[0]
    assert library.file(np.int64(file.id)) == file
    assert library.hashes(iter(np.array([file.id]))) == {file.id: file.sha256}


def test_an_invalid_query_in_a_batch_is_named(library):
    with pytest.raises(UsageError, match=r"`queries` is in text mode"):
        list(library.search_many([generate_image(0), io.StringIO()]))


def test_invalid_vlad_arguments_are_named():
    descriptors = np.eye(8, dtype=np.float32)
    vocabulary = vlad.Vocabulary.random(descriptors, 2)
    for parameter, function, arguments in [
        ("words", vlad.Vocabulary.learn, (descriptors, 0)),
        ("words", vlad.Vocabulary.random, (descriptors, 9)),
        ("descriptors", vlad.Vocabulary.learn, (descriptors.tolist(), 2)),
        ("descriptors", vlad.encode, (vocabulary, descriptors[:, :5])),
        ("method", vlad.encode, (vocabulary, descriptors, "l1")),
        ("kept", vlad.Projection.fit, (descriptors, -1)),
        ("dims", vlad.CompactCoder.fit, ([vocabulary], [descriptors] * 3, 1.5)),
    ]:
        with pytest.raises(UsageError, match=f"`{parameter}` must be"):
            function(*arguments)


def test_no_http_parameter_causes_a_server_error(start_server, writable_library):
    image_id = writable_library.files(kind="image").files[0].id
    valid_values = {"id": image_id, "media": image_id, "first": 1, "second": 2, "text": "1"}
    failures = []
    with create_client(start_server(writable_library)) as client:
        for path, operations in client.get("/openapi.json").json()["paths"].items():
            for method, operation in operations.items():
                parameters = operation.get("parameters", [])
                valid_arguments = {
                    parameter["name"]: valid_values.get(parameter["name"], 1)
                    for parameter in parameters
                    if parameter["required"] or parameter["name"] == "media"
                }
                for parameter in parameters:
                    for value in INVALID_HTTP_VALUES:
                        arguments = valid_arguments | {parameter["name"]: value}
                        response = send_request(client, method, path, arguments)
                        if not is_acceptable_response(response, parameter["name"]):
                            failures.append((path, parameter["name"], value[:9], response.text))
    assert failures == []


def send_request(client, method, path_template, arguments):
    """Send `arguments` in the path if `path_template` has their names, or else in the query."""
    path_arguments = {name for name in arguments if f"{{{name}}}" in path_template}
    path = path_template.format_map({name: quote(str(arguments[name])) for name in path_arguments})
    query = {name: value for name, value in arguments.items() if name not in path_arguments}
    if path == "/api/search":
        query.setdefault("verify", False)
    return client.request(method, path, params=query)


def is_acceptable_response(response, parameter):
    """Return whether `response` is valid JSON or an image, or an error that names `parameter`."""
    if response.status_code in (400, 422):
        return parameter in response.text
    return response.status_code < 500 and b"Infinity" not in response.content


def test_a_malformed_header_is_refused(start_server, library):
    with create_client(start_server(library)) as client:
        for headers in ({"host": "[::1"}, {"origin": "http://["}):
            assert client.get("/api/info", headers=headers).status_code == 403
