"""Layouts that are fitted to a workload, measured on queries with other constants than they have seen."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

import lakeskip
import stores
from harness import dashboards, workloads
from harness import spark as sparks
from harness.cli import lakeskip as command
from harness.workloads import Case, saved_queries
from measure import REPEATS, Rows, Snapshot, in_turn, ours
from stores import Store

CASES = [dashboards.FLIGHTS, dashboards.EVENTS, workloads.LINEITEM, dashboards.STORE_SALES]
FILES = 110


def share_read(table: Path, predicates: list[str]) -> float:
    opened = lakeskip.open(table)
    return (
        float(np.mean([sum(file["rows"] for file in opened.files(own)["files"]) for own in predicates]))
        / opened.count()
    )


def described(table: Path, predicates: list[str]) -> str:
    return f"{share_read(table, predicates):.1%} in {lakeskip.open(table).files()['files_total']}"


def contest(folder: Path, case: Case, table_format: str, spark: Any) -> dict[str, object]:
    folder.mkdir()
    saved = Snapshot(table := case.write(folder, table_format))
    unseen = case.predicates(seed=2)
    size = command("files", table)["bytes_kept"] // FILES
    options = ["--workload", saved_queries(case.queries(seed=1), folder / "seen.sql"), "--target-file-size", size]
    advised = ours("advise", table, *options)
    command("maintain", table, *options)
    row: dict[str, object] = {"Workload": f"{case.title}, {table_format}", "Fitted": described(table, unseen)}
    error = advised.report["bytes_read_predicted"] / workloads.bytes_read(table, unseen) - 1
    files = command("files", table)["files_total"]

    keys = ", ".join(min(advised.report["trade_offs"], key=lambda own: own["share_read"])["keys"][:4])
    command("optimize", saved.restore(), "--zorder-by", keys, "--target-file-size", size)
    row |= {"ZORDER BY the best keys": described(table, unseen), "Liquid clustering on them": ""}
    if table_format == "delta":
        # Spark cuts by the size of its input.
        spark.conf.set("spark.databricks.delta.optimize.maxFileSize", size * FILES // files)
        spark.sql(f"ALTER TABLE delta.`{saved.restore()}` CLUSTER BY ({keys})")
        spark.sql(f"OPTIMIZE delta.`{table}`").collect()
        row["Liquid clustering on them"] = described(table, unseen)
    return row | {"Prediction": f"{error:+.0%}", "advise": advised}


def rows_read(folder: Path) -> Rows:
    with sparks.start(folder, memory="8g") as spark:
        for case in CASES:
            for table_format in ("delta", "iceberg"):
                yield contest(folder / f"{case.table}-{table_format}", case, table_format, spark)


def advice(folder: Path) -> Rows:
    table = workloads.LINEITEM.write(folder, "delta")
    queries = [query for seed in range(17) for query in workloads.LINEITEM.queries(seed)][:1000]
    advise = partial(ours, "advise", table, "--workload", saved_queries(queries, folder / "seen.sql"))
    default, limited = in_turn(advise, partial(advise, "--memory-limit=256MiB"))
    yield {"Workload": "lineitem SF1, 1,000 queries", "Default": default, "256 MiB limit": limited}


def moving_window(folder: Path) -> Rows:
    """Each night brings a day of events. The workload is given every night, or only on the first."""
    first_days, all_days, rows_per_day = dashboards.DAYS, dashboards.DAYS + 30, 5000

    def queries(seed: int, today: int) -> list[workloads.Query]:
        return list(dashboards.event_queries(random.Random(seed), today))

    def fitted(table: Path, days: int) -> None:
        lakeskip.write(table, dashboards.event_rows(range(days), rows_per_day))
        lakeskip.open(table).maintain(
            [sql for sql, _ in queries(days, days)], table_name="events", target_file_size="80KiB"
        )

    unseen = [predicate for _, (predicate,) in queries(0, all_days)]
    fitted(fresh := folder / "fresh", all_days)
    for name, is_given in {"Each night's": True, "None after the first": False}.items():
        fitted(table := folder / str(is_given), first_days)
        appended = rewritten = 0
        for today in range(first_days + 1, all_days + 1):
            appended += lakeskip.write(table, dashboards.event_rows(range(today - 1, today), rows_per_day))[
                "bytes_added"
            ]
            workload = [sql for sql, _ in queries(today, today)] if is_given else None
            rewritten += lakeskip.open(table).maintain(workload, table_name="events")["bytes_rewritten"]
        ratio = share_read(table, unseen) / share_read(fresh, unseen)
        yield {
            "Workload": name,
            "Rewritten / appended": f"{rewritten / appended:.1f}x",
            "Rows read against a fresh fit": f"{ratio:.2f}x",
        }


def in_duckdb(store: Store, table: str, name: str, statements: list[str]) -> None:
    """DuckDB's own extensions for Delta and S3 would have to be downloaded. On disk it is given all live files."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as engine:
        engine.execute("SET TimeZone = 'UTC'")
        delta = DeltaTable(table, storage_options=store.options)
        engine.register(name, delta.to_pyarrow_dataset() if store.options else engine.read_parquet(delta.file_uris()))
        for statement in statements:
            engine.sql(statement).fetchall()


def in_polars(store: Store, table: str, name: str, statements: list[str]) -> None:
    engine = pl.SQLContext({name: pl.scan_delta(table, storage_options=store.options)})
    for statement in statements:
        engine.execute(statement).collect()


def before_and_after(
    store: Store, title: str, name: str, build: Callable[[str, bool], None], timed: list[str]
) -> dict[str, object]:
    tables = {is_maintained: f"{store.new_location()}/{name}" for is_maintained in (False, True)}
    for is_maintained, table in tables.items():
        build(table, is_maintained)
    counts = [
        lakeskip.open(table, storage_options=store.nearby_options).files()["files_total"] for table in tables.values()
    ]
    row: dict[str, object] = {
        "Workload": title,
        "Store": "distant" if store.options else "local",
        "Files": "{} to {}".format(*counts),
    }
    for engine, run in {"DuckDB": in_duckdb, "Polars": in_polars}.items():
        calls = {table: partial(run, store, table, name, timed) for table in tables.values()}
        before, after = stores.race(calls, 1 if store.options else REPEATS).values()
        row[engine] = f"{before:.2f} to {after:.2f} s, {before / after:.1f}x"
    return row


def on_a_case(store: Store, folder: Path, case: Case, count: int) -> dict[str, object]:
    """Joins are timed as the ranges of keys that they come to."""
    rows = without_zones(pq.read_table(case.source(folder)))

    def build(table: str, is_maintained: bool) -> None:
        lakeskip.write(table, rows, max_rows_per_file=len(rows) // 9 + 1, storage_options=store.nearby_options)
        if is_maintained:
            lakeskip.open(table, storage_options=store.nearby_options).maintain(case.predicates(seed=1))

    columns = ", ".join(f"max({column}) AS m{place}" for place, column in enumerate(rows.column_names[5:7]))
    predicates = case.predicates(seed=2)[:count]
    return before_and_after(
        store, case.title, case.table, build, [f"SELECT {columns} FROM {case.table} WHERE {own}" for own in predicates]
    )


def without_zones(rows: pa.Table) -> pa.Table:
    """Polars' SQL does not compare a time in a zone with a constant."""
    return rows.cast(
        pa.schema(f.with_type(pa.timestamp("us")) if pa.types.is_timestamp(f.type) else f for f in rows.schema)
    )


def on_newest_rows(store: Store, count: int) -> dict[str, object]:
    """A table in order of time, whose readers nearly all want its newest rows."""
    workload = ["SELECT * FROM events ORDER BY ts DESC LIMIT 50"] * 200 + ["SELECT max(ts) FROM events"] * 50
    workload += [f"SELECT * FROM events WHERE device = {device}" for device in range(5)]

    def build(table: str, is_maintained: bool) -> None:
        rows = without_zones(dashboards.event_rows(range(dashboards.DAYS)))
        lakeskip.write(table, rows, max_rows_per_file=len(rows) // 9, storage_options=store.nearby_options)
        if is_maintained:
            lakeskip.open(table, storage_options=store.nearby_options).maintain(workload)

    return before_and_after(
        store, "The newest rows, and 5 lookups", "events", build, workload[:: -(len(workload) // count)]
    )


def on_a_small_table(store: Store, count: int) -> dict[str, object]:
    """A small table that grows for five nights."""
    workload = [f"SELECT * FROM events WHERE device = {device * 997}" for device in range(200)]

    def build(table: str, is_maintained: bool) -> None:
        for night in range(6):
            rows = without_zones(dashboards.event_rows(range(8 * night, 8 * night + 8)))
            lakeskip.write(
                table, rows, max_rows_per_file=None if night else len(rows) // 4, storage_options=store.nearby_options
            )
            if is_maintained:
                lakeskip.open(table, storage_options=store.nearby_options).maintain(workload[::2])

    return before_and_after(
        store, "Lookups in a small table, after five nights", "events", build, workload[1::2][:count]
    )


def query_times(folder: Path) -> Rows:
    """`maintain` runs on its defaults, and so chooses the size of the files too."""
    with stores.distant(folder) as distant:
        for store, count in [(Store(str(folder / "local")), 40), (distant, 10)]:
            yield from (on_a_case(store, folder, case, count) for case in CASES)
            yield on_newest_rows(store, count)
            yield on_a_small_table(store, count)
