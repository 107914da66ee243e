"""What the peers do in the benchmarks: `peer_jobs.py JOB ARGUMENT...` prints the job's time and result."""

import json
import os
import sys
import time
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

Job = Callable[[], object]


def delta_write(table: str, source: str, target: str) -> Job:
    def write() -> None:
        file = pq.ParquetFile(source)
        rows = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
        write_deltalake(table, rows, target_file_size=int(target))

    return write


def delta_zorder(table: str, keys: str, target: str) -> Job:
    return lambda: DeltaTable(table).optimize.z_order(keys.split(","), target_size=int(target))["numFilesAdded"]


def delta_plan(table: str, predicate: str) -> Job:
    return lambda: len(DeltaTable(table).file_uris(file_pruning_predicate=predicate))


def iceberg_plan(metadata: str, predicate: str) -> Job:
    from pyiceberg.table import StaticTable

    return lambda: len(list(StaticTable.from_metadata(metadata).scan(predicate).plan_files()))


def zamboni_zorder(folder: str, keys: str, target: str) -> Job:
    from zamboni import CatalogSession, CompactionConfig, TableCompactor

    uri, threads = f"sqlite:///{folder}/catalog.db", os.cpu_count()
    session = CatalogSession.for_local(warehouse_path=folder, uri=uri, name="shared", threads=threads)
    settings = CompactionConfig(target_file_size_bytes=int(target), rewrite_all=True, zorder_columns=keys.split(","))
    return lambda: TableCompactor(session, "db.events", settings).execute().describe()


if __name__ == "__main__":
    job = globals()[sys.argv[1]](*sys.argv[2:])
    started = time.perf_counter()
    result = job()
    print(json.dumps({"seconds": time.perf_counter() - started, "result": result}))
