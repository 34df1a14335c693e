"""Load an untrusted pickle of lists, dictionaries and NumPy arrays.

A pickle names the functions to call, and crafted arguments can crash even NumPy's own
constructors. Each allowed name therefore maps to a substitute, and arrays are loaded as lists.
"""

import pickle
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np

_ALLOWED_DTYPE_PATTERN = r"[biufSU]\d+"  # booleans, numbers and strings, but no object pointers


class _DtypeSubstitute:
    def __init__(self, type_code: str, *_: object) -> None:
        if not re.fullmatch(_ALLOWED_DTYPE_PATTERN, type_code):
            raise pickle.UnpicklingError(f"an array of type {type_code} is not allowed")
        self.dtype = np.dtype(type_code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, byte_order, *_ = state
        self.dtype = self.dtype.newbyteorder(byte_order)


class _ArraySubstitute(list[Any]):
    """The elements of an array, as a flat list."""

    def __init__(self, *_: object) -> None:
        super().__init__()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, element_type, _is_fortran_order, data = state
        self.extend(_decode_elements(data, element_type))


def _decode_elements(data: bytes | str, element_type: _DtypeSubstitute, *_: object) -> list[Any]:
    return list(np.frombuffer(_convert_to_bytes(data), element_type.dtype).tolist())


def _decode_scalar(element_type: _DtypeSubstitute, data: bytes | str) -> Any:
    return _decode_elements(data, element_type)[0]


def _convert_to_bytes(data: bytes | str = b"", *_: object) -> bytes:
    """Return `data` as bytes. Python 2's byte strings are unpickled as Latin-1 text."""
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "dtype": _DtypeSubstitute,
    "ndarray": _ArraySubstitute,
    "_reconstruct": _ArraySubstitute,
    "_frombuffer": _decode_elements,
    "scalar": _decode_scalar,
    "encode": _convert_to_bytes,
    "bytes": _convert_to_bytes,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _SUBSTITUTES:
            raise pickle.UnpicklingError(f"the global {module}.{name} is not allowed")
        # A pickle can set attributes on the returned object, so it only gets a wrapper.
        return lambda *arguments: _SUBSTITUTES[name](*arguments)


def load_plain_pickle(stream: IO[bytes]) -> Any:
    """Unpickle `stream`. Raise `pickle.UnpicklingError` if it refers to anything but plain data."""
    return _RestrictedUnpickler(stream, encoding="latin1").load()
