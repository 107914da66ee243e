"""Requests to MinIO: how many, how large, and what happens when it asks for fewer."""

import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import convert_to_deltalake

import lakeskip
from harness import data
from harness.proxy import Proxy

FORMATS = ["delta", "iceberg"]


def through(proxy, minio):
    return minio.options | {"aws_endpoint": proxy.address}


@pytest.mark.parametrize("table_format", FORMATS)
@pytest.mark.parametrize("status", [429, 503])
def test_throttling_lowers_the_concurrency(status, table_format, minio):
    """The store serves 3 requests at once and refuses the rest. Retries alone would be refused many times each."""
    slots, refused = threading.Semaphore(3), []

    def throttle(_method, path, forward):
        if not slots.acquire(blocking=False):
            refused.append(path)
            return status, [], b""
        try:
            time.sleep(0.01)
            return forward()
        finally:
            slots.release()

    rows, location = data.events(0, 3000), minio.new_location()
    with Proxy(minio.port, throttle) as proxy:
        options = through(proxy, minio)
        lakeskip.write(location, rows, format=table_format, max_rows_per_file=5, storage_options=options)
        assert lakeskip.open(location, storage_options=options).optimize()["files_removed"] == 600
    assert 0 < len(refused) < 500
    found = pa.table(lakeskip.open(location, storage_options=minio.options).scan(columns=["id"]))
    assert sorted(found["id"].to_pylist()) == list(range(3000))


@pytest.mark.parametrize("table_format", FORMATS)
def test_a_lookup_off_the_keys_downloads_little(table_format, minio):
    random = np.random.default_rng(1)
    count, location, downloaded = 1_000_000, minio.new_location(), []
    rows = pa.table({"key": random.permutation(count)} | {name: random.random(count) for name in "abcdefgh"})
    lakeskip.write(location, rows, format=table_format, max_rows_per_file=250_000, storage_options=minio.options)

    def weigh(_method, path, forward):
        reply = forward()
        downloaded.extend([len(reply[2])] if path.endswith(".parquet") else [])
        return reply

    with Proxy(minio.port, weigh) as proxy:
        table = lakeskip.open(location, storage_options=through(proxy, minio))
        assert (
            pa.table(table.scan("key = 123456")).to_pylist()
            == rows.filter(rows["key"].to_numpy() == 123456).to_pylist()
        )
    # Of 68 MB: the keys, and one page of each other column.
    assert sum(downloaded) < 6_000_000
    assert len(downloaded) <= 4 * 2 + 8


@pytest.mark.parametrize("table_format", FORMATS)
def test_a_small_file_takes_one_request(table_format, minio):
    location = minio.new_location()
    lakeskip.write(
        location, data.events(0, 1000), format=table_format, max_rows_per_file=10, storage_options=minio.options
    )
    with Proxy(minio.port) as proxy:
        for work in (lambda table: pa.table(table.scan()), lakeskip.Table.analyze, lambda table: table.optimize("id")):
            proxy.requests.clear()
            work(lakeskip.open(location, storage_options=through(proxy, minio)))
            assert sum(method == "GET" and path.endswith(".parquet") for method, path in proxy.requests) == 100


@pytest.mark.parametrize("has_page_index", [True, False])
@pytest.mark.parametrize("memory_limit", ["32MiB", "2GiB"])
def test_huge_row_groups_give_their_rows_in_order(has_page_index, memory_limit, tmp_path):
    """With a page index the threads share each row group. Without one, or with little memory, it is streamed."""
    random, count = np.random.default_rng(2), 1_500_000
    lists = pa.ListArray.from_arrays(np.arange(count + 1, dtype="int32") * 3 // 2, random.random(count * 3 // 2))
    rows = pa.table({"id": np.arange(count), "lists": lists} | {name: random.random(count) for name in "abcde"})
    pq.write_table(rows, tmp_path / "rows.parquet", row_group_size=1_000_001, write_page_index=has_page_index)
    convert_to_deltalake(tmp_path)
    table = lakeskip.open(tmp_path, memory_limit=memory_limit)
    assert pa.table(table.scan()).cast(rows.schema).equals(rows)
    wanted = (rows["a"].to_numpy() < 0.0001) & (rows["id"].to_numpy() > 400_000)
    assert pa.table(table.scan("a < 0.0001 AND id > 400000")).cast(rows.schema).equals(rows.filter(wanted))


def test_a_stray_delta_log_never_starts_a_second_iceberg_table(tmp_path):
    properties = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    lakeskip.write(tmp_path, data.events(0, 1), format="iceberg", properties=properties)
    for start in (1, 2, 3):
        lakeskip.write(tmp_path, data.events(start, 1))
    metadata = sorted((tmp_path / "metadata").iterdir())
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/notes.txt").write_text("")
    lakeskip.write(tmp_path, data.events(4, 1))
    assert sorted((tmp_path / "metadata").iterdir()) == metadata
    assert pa.table(lakeskip.open(tmp_path).scan())["id"].to_pylist() == [4]
