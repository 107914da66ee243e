"""Reading TPC-H lineitem into memory from Python. Every reader opens the table anew each time."""

import datetime as dt
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.table import StaticTable

import lakeskip
import stores
from clustering import OUR_TARGET
from harness import data
from measure import REPEATS, Rows
from stores import Store


@dataclass
class Query:
    name: str
    # In SQL that lakeskip, delta-rs and PyIceberg all read, and for Polars.
    where: str | None
    expression: pl.Expr | None
    columns: list[str] | None = None
    limit: int | None = None
    is_selective: bool = True


QUERIES = [
    Query("Lookup on a key, all columns", "l_partkey = 77777", pl.col("l_partkey") == 77777),
    Query(
        "One month, 2 columns",
        "l_shipdate >= '1995-03-01' AND l_shipdate < '1995-04-01'",
        pl.col("l_shipdate").is_between(dt.date(1995, 3, 1), dt.date(1995, 4, 1), closed="left"),
        ["l_orderkey", "l_extendedprice"],
    ),
    Query("Lookup off the keys", "l_orderkey = 3000001", pl.col("l_orderkey") == 3000001),
    Query(
        "A rare match, limit 5",
        "l_suppkey = 4242 AND l_linenumber = 7",
        (pl.col("l_suppkey") == 4242) & (pl.col("l_linenumber") == 7),
        limit=5,
    ),
    Query(
        "Two strings, 3 columns",
        "l_shipmode = 'AIR' AND l_shipinstruct = 'COLLECT COD'",
        (pl.col("l_shipmode") == "AIR") & (pl.col("l_shipinstruct") == "COLLECT COD"),
        ["l_orderkey", "l_quantity", "l_discount"],
    ),
    Query("One column, all rows", None, None, ["l_extendedprice"], is_selective=False),
    Query("Half the rows, all columns", "l_suppkey <= 5000", pl.col("l_suppkey") <= 5000, is_selective=False),
]


def clustered_lineitem(store: Store, table_format: str) -> str:
    """The table's location, or for Iceberg its newest metadata file."""
    location = store.new_location()
    options = store.nearby_options
    lakeskip.write(location, data.lineitem(), format=table_format, storage_options=options)  # type: ignore[arg-type]
    table = lakeskip.open(location, storage_options=options)
    table.optimize(["l_shipdate", "l_partkey"], target_file_size=OUR_TARGET)
    # The write made the first metadata file, and OPTIMIZE the second.
    return location if table_format == "delta" else f"{location}/metadata/v2.metadata.json"


def ours(store: Store, table: str, query: Query) -> int:
    scan = lakeskip.open(table, storage_options=store.options).scan(query.where, query.columns, limit=query.limit)
    return int(pa.table(scan).num_rows)


def delta_rs(store: Store, table: str, query: Query) -> int:
    sql = f"SELECT {', '.join(query.columns or '*')} FROM t"
    sql += f" WHERE {query.where}" if query.where else ""
    sql += f" LIMIT {query.limit}" if query.limit else ""
    engine = QueryBuilder().register("t", DeltaTable(table, storage_options=store.options))
    return engine.execute(sql).read_all().num_rows


def pyiceberg(store: Store, table: str, query: Query) -> int:
    opened = StaticTable.from_metadata(table, store.iceberg_properties)
    return int(opened.scan(query.where or "true", tuple(query.columns or "*"), limit=query.limit).to_arrow().num_rows)


def polars(store: Store, table: str, query: Query) -> int:
    if table.endswith(".json"):
        frame = pl.scan_iceberg(table, storage_options=store.iceberg_properties or None)
    else:
        frame = pl.scan_delta(table, storage_options=store.options)
    if query.expression is not None:
        frame = frame.filter(query.expression)
    if query.columns:
        frame = frame.select(query.columns)
    return (frame.head(query.limit) if query.limit else frame).collect().height


Reader = Callable[[Store, str, Query], int]
PEERS: dict[str, dict[str, Reader]] = {
    "delta": {"Polars": polars, "delta-rs": delta_rs},
    "iceberg": {"Polars": polars, "PyIceberg": pyiceberg},
}


def contest(store: Store, table_format: str, table: str, rounds: int) -> Rows:
    readers = {"lakeskip": ours} | PEERS[table_format]
    ratios = {}
    for query in QUERIES:
        calls = {name: partial(read, store, table, query) for name, read in readers.items()}
        our_time, polars_time, other_time = stores.race(calls, rounds).values()
        ratios[query.name] = min(polars_time, other_time) / our_time
        yield {
            "Format": table_format,
            "Query": query.name,
            "lakeskip": f"{our_time * 1000:,.0f} ms",
            "Against Polars": f"{polars_time / our_time:.2f}x",
            "Against delta-rs or PyIceberg": f"{other_time / our_time:.2f}x",
        }
    selective = [ratios[query.name] for query in QUERIES if query.is_selective]
    for name, chosen in {"the selective ones": selective, "all": list(ratios.values())}.items():
        mean = f"{statistics.geometric_mean(chosen):.2f}x"
        yield {"Format": table_format, "Query": f"Mean of {name}, against the faster peer", "lakeskip": mean}


def on_disk(folder: Path) -> Rows:
    store = Store(str(folder))
    for table_format in PEERS:
        yield from contest(store, table_format, clustered_lineitem(store, table_format), 3 * REPEATS)


def on_a_distant_store(folder: Path) -> Rows:
    with stores.distant(folder) as store:
        for table_format in PEERS:
            yield from contest(store, table_format, clustered_lineitem(store, table_format), REPEATS)
