"""Upkeep and writes on a store that is 30 ms away, from Python. Each tool opens the table anew each time."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

import lakeskip
import scans
import stores
from clustering import DELTA_RS_TARGET, OUR_TARGET
from harness import data
from measure import REPEATS, Rows
from stores import Store

FORMATS = ["delta", "iceberg"]
KEYS = ["l_shipdate", "l_partkey"]
SMALL_FILES, SMALL_FILE_ROWS = 1000, 100

# Sets a table up by the nearby way, and gives the call to time.
Job = Callable[[], Callable[[], object]]


def first_rows(count: int) -> pa.Table:
    return next(pq.ParquetFile(data.lineitem()).iter_batches(count))


def written(store: Store, rows: Any, table_format: Any, **sizing: Any) -> str:
    location = store.new_location()
    lakeskip.write(location, rows, format=table_format, storage_options=store.nearby_options, **sizing)
    return location


def contest(
    store: Store, name: str, theirs: Job | None, ours: Callable[[str], Job], files: int = 0
) -> dict[str, object]:
    def run(job: Job) -> tuple[float, int]:
        call = job()
        store.count_gets()
        return stores.timed(call)[0], store.count_gets()

    jobs = [ours(table_format) for table_format in FORMATS] + ([theirs] if theirs else [])
    rounds = [[run(job) for job in jobs] for _ in range(REPEATS)]
    seconds = [statistics.median(time for time, _ in runs) for runs in zip(*rounds, strict=True)]
    row: dict[str, object] = {"Work": name, "delta-rs": f"{seconds[2]:.1f} s" if theirs else ""}
    for table_format, own, (_, gets) in zip(FORMATS, seconds, rounds[0], strict=False):
        ratio = f", {seconds[2] / own:.1f}x" if theirs else ""
        per_file = f", {gets / files:.2f} GETs a file" if files else ""
        row[f"lakeskip on {table_format}"] = f"{own:.2f} s{ratio}{per_file}"
    return row


def small_files(store: Store) -> Rows:
    rows = pa.table(first_rows(SMALL_FILES * SMALL_FILE_ROWS))
    everything = scans.Query("", None, None)

    def job(table_format: str, work: Callable[[str], object]) -> Job:
        def set_up() -> Callable[[], object]:
            location = written(store, rows, table_format, max_rows_per_file=SMALL_FILE_ROWS)
            return lambda: work(location)

        return set_up

    def opened(location: str) -> lakeskip.Table:
        return lakeskip.open(location, storage_options=store.options)

    def compare(name: str, theirs: Callable[[str], object] | None, ours: Callable[[str], object]) -> dict[str, object]:
        their_job = job("delta", theirs) if theirs else None
        return contest(store, name, their_job, lambda table_format: job(table_format, ours), SMALL_FILES)

    yield compare(
        "Scan 1,000 files of 100 rows",
        lambda location: scans.delta_rs(store, location, everything),
        lambda location: scans.ours(store, location, everything),
    )
    yield compare("ANALYZE them", None, lambda location: opened(location).analyze())
    yield compare(
        "Compact them",
        lambda location: DeltaTable(location, storage_options=store.options).optimize.compact(),
        lambda location: opened(location).optimize(),
    )


def partitioned_write(store: Store) -> dict[str, object]:
    rows = pa.table(first_rows(1_000_000))

    def theirs() -> object:
        write_deltalake(store.new_location(), rows, partition_by=["l_shipdate"], storage_options=store.options)
        return None

    def ours(table_format: Any) -> object:
        location = store.new_location()
        return lakeskip.write(
            location, rows, format=table_format, partition_by="l_shipdate", storage_options=store.options
        )

    name = "Write 1,000,000 rows to 2,500 partitions"
    return contest(store, name, lambda: theirs, lambda table_format: lambda: lambda: ours(table_format))


def zorder(store: Store) -> dict[str, object]:
    def theirs() -> Callable[[], object]:
        location = written(store, data.lineitem(), "delta", target_file_size=OUR_TARGET)
        return lambda: DeltaTable(location, storage_options=store.options).optimize.z_order(
            KEYS, target_size=DELTA_RS_TARGET
        )

    def ours(table_format: str) -> Callable[[], object]:
        location = written(store, data.lineitem(), table_format, target_file_size=OUR_TARGET)
        return lambda: lakeskip.open(location, storage_options=store.options).optimize(
            KEYS, target_file_size=OUR_TARGET
        )

    return contest(store, "ZORDER lineitem", theirs, lambda table_format: lambda: ours(table_format))


def upkeep(folder: Path) -> Rows:
    with stores.distant(folder) as store:
        yield from small_files(store)
        yield partitioned_write(store)
        yield zorder(store)
