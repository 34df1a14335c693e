"""Lazy access to the tensors of a safetensors file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors

from resight.numerics.arrays import Floats


class WeightsFile(Mapping[str, Floats]):
    """The tensors of the file at `path`, by name. A tensor is read when it is accessed."""

    def __init__(self, path: Path) -> None:
        open_file: Any = safetensors.safe_open
        self._file = open_file(path, framework="numpy")
        self._names: list[str] = self._file.keys()

    def __getitem__(self, name: str) -> Floats:
        if name not in self._names:
            raise KeyError(name)
        tensor: Floats = self._file.get_tensor(name)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def iter_row_blocks(self, name: str, block_rows: int) -> Iterator[Floats]:
        """Yield the tensor `name` in blocks of up to `block_rows` along its first axis."""
        tensor = self._file.get_slice(name)
        row_count = tensor.get_shape()[0]
        for start in range(0, row_count, block_rows):
            yield tensor[start : min(start + block_rows, row_count)]
