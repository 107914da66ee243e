"""Scans of tables that nothing was tuned to, against Polars and delta-rs. Other tools wrote them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake, write_deltalake

import scans
import stores
from measure import Rows

RANDOM = np.random.default_rng(8)
SHAPES: dict[str, Callable[[Path], None]] = {}


def shape(name: str) -> Callable[[Callable[[Path], None]], None]:
    return lambda write: SHAPES.update({name: write})


def with_id(count: int, columns: dict[str, object]) -> pa.Table:
    """`id` has each number below `count` once, in no order."""
    return pa.table({"id": RANDOM.permutation(count)} | columns)


def words(count: int, distinct: int) -> pa.Array:
    return pc.binary_join_element_wise("word", pa.array(RANDOM.integers(distinct, size=count)).cast(pa.string()), "-")


@shape("100 rows")
def tiny(folder: Path) -> None:
    write_deltalake(folder, with_id(100, {"text": words(100, 10)}))


@shape("500 columns")
def wide(folder: Path) -> None:
    for _ in range(4):
        columns: dict[str, object] = {f"c{number}": RANDOM.integers(1000, size=25_000) for number in range(500)}
        write_deltalake(folder, with_id(25_000, columns), mode="append")


@shape("Structs and lists")
def nested(folder: Path) -> None:
    count = 500_000
    for _ in range(4):
        items = pa.StructArray.from_arrays([words(3 * count, 500), RANDOM.random(3 * count)], ["name", "price"])
        basket = pa.ListArray.from_arrays(np.arange(count + 1, dtype="int32") * 3, items)
        user = pa.StructArray.from_arrays([words(count, 10_000), RANDOM.integers(99, size=count)], ["name", "age"])
        write_deltalake(folder, with_id(count, {"basket": basket, "user": user}), mode="append")


@shape("Strings of 4 KB")
def long_strings(folder: Path) -> None:
    for _ in range(4):
        write_deltalake(
            folder, with_id(20_000, {"text": [RANDOM.bytes(2000).hex() for _ in range(20_000)]}), mode="append"
        )


@shape("One row group of 10 million rows")
def huge_row_group(folder: Path) -> None:
    count = 10_000_000
    rows = with_id(count, {"x": RANDOM.random(count), "y": RANDOM.random(count), "text": words(count, 1000)})
    folder.mkdir()
    pq.write_table(rows, folder / "rows.parquet", row_group_size=count, write_page_index=True)
    convert_to_deltalake(folder)


QUERIES = [
    scans.Query("All rows", None, None),
    scans.Query("Lookup", "id = 77", pl.col("id") == 77),
    scans.Query("One row in ten", "id % 10 = 3", pl.col("id") % 10 == 3),
]


def against_peers(table: str, query: scans.Query) -> str:
    store = stores.Store("")
    readers = {"lakeskip": scans.ours} | scans.PEERS["delta"]
    ours, polars, delta_rs = stores.race(
        {name: partial(read, store, table, query) for name, read in readers.items()}
    ).values()
    return f"{ours * 1000:,.0f} ms: {polars / ours:.1f}x, {delta_rs / ours:.1f}x"


def scans_of_shapes(folder: Path) -> Rows:
    for number, (name, write) in enumerate(SHAPES.items()):
        if not (table := folder / str(number)).exists():
            write(table)
        yield {"Table": name} | {query.name: against_peers(str(table), query) for query in QUERIES}
