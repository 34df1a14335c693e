"""The input of SigLIP's text encoder: its tokeniser, and its table of token embeddings.

The table has 256,000 rows, of which a text needs at most 64. It is therefore not part of the ONNX
graph, but a memory-mapped file beside it.
"""

from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from resight.errors import UsageError
from resight.files.paths import open_atomic_file, write_atomically
from resight.networks.weights import (
    SIGLIP_TEXT,
    WEIGHTS_FILE_NAME,
    fetch_model_file,
    find_matching_file,
    get_graph_path,
)
from resight.numerics.arrays import Floats

_SEQUENCE_LENGTH = 64  # the model was trained on texts that are padded to this length
_MAX_TEXT_TOKENS = _SEQUENCE_LENGTH - 1  # the last token marks the end
_MAX_TEXT_CHARACTERS = 10_000  # far more than the longest tokens can cover
_TOKENISER_FILE_NAME = "tokenizer.model"
_TOKENISER_SHA256 = "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2"
_TABLE_TENSOR_NAME = "text_model.embeddings.token_embedding.weight"
_TABLE_SHAPE = 256_000, 768
_TABLE_DTYPE = np.dtype("<f2")
_BLOCK_ROWS = 4096  # converted at once when the table is written


class TokenEmbeddings:
    """Converts texts to token embeddings. Missing or truncated cache files are written again."""

    def __init__(self) -> None:
        self._tokeniser = SentencePieceProcessor(model_proto=ensure_tokeniser_file().read_bytes())
        self._table = np.memmap(ensure_table_file(), _TABLE_DTYPE, "r", shape=_TABLE_SHAPE)

    def embed_tokens(self, text: str) -> Floats:
        """Return the (64, dims) embeddings of the tokens of `text`, lower-cased and padded.

        Raises `UsageError` if `text` is blank, is not valid Unicode or has too many tokens.
        """
        token_ids = [*self._tokenise_text(text), self._tokeniser.eos_id()]
        token_ids += [self._tokeniser.pad_id()] * (_SEQUENCE_LENGTH - len(token_ids))
        embeddings: Floats = np.asarray(self._table[token_ids], np.float32)
        return embeddings

    def _tokenise_text(self, text: str) -> list[int]:
        normalised_text = " ".join(text.lower().split())
        if not normalised_text:
            raise UsageError(f"`text` must contain a description, got {text[:20]!r}.")
        try:
            encoded_text = normalised_text[:_MAX_TEXT_CHARACTERS].encode()
        except UnicodeEncodeError:
            raise UsageError("`text` is not valid Unicode. Pass it as UTF-8.") from None
        token_ids: list[int] = self._tokeniser.encode(encoded_text)
        if len(token_ids) > _MAX_TEXT_TOKENS:
            raise UsageError(
                f"`text` is too long: the model reads at most {_MAX_TEXT_TOKENS} tokens, which "
                f"is about 50 English words, and it has {len(text):,} characters. Shorten it."
            )
        return token_ids


def ensure_tokeniser_file() -> Path:
    """Return the cache path of the SentencePiece model, which is fetched if it is missing."""
    path = get_graph_path(SIGLIP_TEXT).with_suffix(".tokeniser")
    if not find_matching_file([path], _TOKENISER_SHA256):
        source_path = fetch_model_file(SIGLIP_TEXT, _TOKENISER_FILE_NAME, _TOKENISER_SHA256)
        write_atomically(path, source_path.read_bytes())
    return path


def ensure_table_file() -> Path:
    """Return the cache path of the float16 table, which is written if it is missing."""
    path = get_graph_path(SIGLIP_TEXT).with_suffix(".embeddings")
    expected_bytes = np.prod(_TABLE_SHAPE) * _TABLE_DTYPE.itemsize
    if not path.exists() or path.stat().st_size != expected_bytes:
        from resight.networks.weights_file import WeightsFile

        weights = WeightsFile(fetch_model_file(SIGLIP_TEXT, WEIGHTS_FILE_NAME, SIGLIP_TEXT.sha256))
        with open_atomic_file(path) as file:
            for block in weights.iter_row_blocks(_TABLE_TENSOR_NAME, _BLOCK_ROWS):
                file.write(block.astype(_TABLE_DTYPE).data)
    return path
