"""OPTIMIZE and ANALYZE on Spark's executors and MinIO, while an executor is killed."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import lakeskip
from harness import cluster, data, servers
from harness.proxy import Proxy

KEYS, ROWS = ["a", "b"], 400_000


def work_on_spark(options, port, tables):
    """Kills an executor as Delta's rows are being routed, and another as Iceberg's files are being finished."""
    spark, failed = cluster.start({key: value for key, value in options.items() if "key" in key}), []
    for path, moment in zip(tables, ["/rows-", "/data/part-"], strict=True):
        executors, once = cluster.executor_ids(spark), threading.Lock()
        assert len(set(executors)) == 2

        def kill(method, request, forward, moment=moment, once=once, victim=executors[0]):
            if method == "PUT" and moment in request and once.acquire(blocking=False):
                os.kill(victim, signal.SIGKILL)
                time.sleep(0.5)
            return forward()

        with Proxy(port, kill) as proxy:
            spark.sparkContext.setJobGroup(path, "maintenance")
            table = lakeskip.open(path, storage_options=options | {"aws_endpoint": proxy.address})
            assert table.analyze(spark=spark).files_updated == 8
            assert table.optimize(KEYS, target_file_size="128k", spark=spark).committed
        failed.append(cluster.failed_tasks(spark, path))
        while spark.sparkContext.defaultParallelism < 2 or spark._jsc.sc().getExecutorIds().size() < 2:
            time.sleep(0.2)
    spark.stop()
    return failed


def layout(minio, table, folder):
    paths = []
    for file in table.files().files:
        paths.append(str(folder / Path(file["path"]).name))
        minio.client.download_file(servers.BUCKET, file["path"].split("/", 3)[3], paths[-1])
    return data.layout(paths, KEYS)


def test_an_executor_dies_and_the_rows_and_layout_are_those_of_one_machine(minio, tmp_path):
    random = np.random.default_rng(1)
    rows = pa.table({"id": np.arange(ROWS), "a": random.lognormal(size=ROWS), "b": random.integers(10**6, size=ROWS)})
    *spread, _ = paths = [minio.new_location() for _ in range(3)]
    for path, table_format in zip(paths, ["delta", "iceberg", "delta"], strict=True):
        properties, size = {f"{table_format}.dataSkippingNumIndexedCols": 0}, {"max_rows_per_file": ROWS // 8}
        lakeskip.write(path, rows, format=table_format, properties=properties, storage_options=minio.options, **size)
        table = lakeskip.open(path, storage_options=minio.options)
        table.set_properties({f"{table_format}.dataSkippingStatsColumns": "a, b"})
    table.optimize(KEYS, target_file_size="128k")
    expected = layout(minio, table, tmp_path)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
        failed = driver.submit(work_on_spark, minio.options, minio.port, spread).result(timeout=600)
    assert min(failed) >= 1, "no task was running on the executor that was killed"
    for path in spread:
        table = lakeskip.open(path, storage_options=minio.options)
        assert pa.table(table.scan()).sort_by("id").equals(rows) and table.verify().faults == []
        assert layout(minio, table, tmp_path) == pytest.approx(expected, rel=0.05)
        assert not [name for name in minio.names(path) if "_lakeskip" in name]
    assert expected["files"] > 30


def test_no_credential_is_written_into_a_task(minio):
    sent = []
    lakeskip.write(path := minio.new_location(), data.events(0, 100), storage_options=minio.options)

    def look(run, tasks):
        sent.append(pickle.dumps((run, tasks)))
        raise InterruptedError

    with pytest.raises(InterruptedError):
        lakeskip.open(path, storage_options=minio.options).optimize("key", map_tasks=look)
    assert minio.address.encode() in sent[0]
    assert servers.SECRET.encode() not in sent[0] and servers.KEY.encode() not in sent[0]
