"""The cache of comparisons never returns damaged data, repairs itself and expires old rows."""

import time
from contextlib import closing

import pytest

from resight.duplicates.result_cache import CACHE_FILE_NAME, EXPIRY_DAYS, ResultCache

VALUE = {"is_spare": 0}


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    monkeypatch.setenv("RESIGHT_CACHE", str(tmp_path))
    store_value("key")
    return tmp_path / CACHE_FILE_NAME


def store_value(key):
    with closing(ResultCache()) as cache:
        cache.set_result(key, VALUE)


def load_value(key):
    with closing(ResultCache()) as cache:
        return cache.get_result(key)


def test_changed_value_is_a_cache_miss(cache_path):
    assert load_value("key") == VALUE

    cache_path.write_bytes(cache_path.read_bytes().replace(b'"is_spare": 0', b'"is_spare": 1'))

    assert load_value("key") is None


def test_changed_byte_gives_the_stored_value_or_a_miss(cache_path):
    initial_bytes = cache_path.read_bytes()
    used_offsets = [offset for offset, byte in enumerate(initial_bytes) if byte]

    for offset in used_offsets[::5]:
        changed_bytes = bytearray(initial_bytes)
        changed_bytes[offset] ^= 0x81
        cache_path.write_bytes(changed_bytes)
        assert load_value("key") in (VALUE, None)


@pytest.mark.parametrize("retained_bytes", [0, 100, 4096])
def test_corrupt_file_is_replaced(cache_path, retained_bytes):
    cache_path.write_bytes(cache_path.read_bytes()[:retained_bytes] + b"not a database" * 900)

    store_value("other key")

    assert load_value("other key") == VALUE


def test_only_unused_results_expire(cache_path, monkeypatch):
    store_value("unused key")
    start_time = time.time()

    for elapsed_days in (EXPIRY_DAYS // 2, EXPIRY_DAYS + 1):
        monkeypatch.setattr(time, "time", lambda days=elapsed_days: start_time + days * 86_400)
        assert load_value("key") == VALUE

    assert load_value("unused key") is None
