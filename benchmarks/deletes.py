"""Tables from which Spark has deleted a seventh of the rows without rewriting a file, and scans of them."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import scans
import stores
from harness import spark as sparks
from measure import Rows
from shapes import QUERIES

ROWS = 7_000_000
SOURCE = f"SELECT id * 7919 % {ROWS} id, rand(1) x, concat('word-', id % 1000) text FROM range(0, {ROWS}, 1, 8)"


def commit_equality_deletes(spark: Any, folder: Path, ids: Any, name: str) -> None:
    """Spark's SQL writes none, so this is Iceberg's Java API."""
    path = folder / "data" / f"{name}.parquet"
    pq.write_table(pa.table([ids], pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])), path)
    iceberg = spark._jvm.org.apache.iceberg
    table = iceberg.hadoop.HadoopTables(spark._jsc.hadoopConfiguration()).load(str(folder))
    key_ids = spark.sparkContext._gateway.new_array(spark._jvm.int, 1)
    key_ids[0] = 1
    file = iceberg.FileMetadata.deleteFileBuilder(table.spec()).ofEqualityDeletes(key_ids).withPath(str(path))
    table.newRowDelta().addDeletes(
        file.withFileSizeInBytes(path.stat().st_size).withRecordCount(len(ids)).build()
    ).commit()


@contextlib.contextmanager
def tables_with_deletes(folder: Path) -> Iterator[tuple[Any, dict[str, tuple[Path, str]]]]:
    """Spark, and each table's folder and name in SQL."""
    tables = {
        "Deletion vectors": (folder / "vectors", f"delta.`{folder}/vectors`"),
        "Position deletes": (folder / "db/positions", "ice.db.positions"),
        "Equality deletes": (folder / "db/keys", "ice.db.keys"),
    }
    vectors, positions, keys = (name for _, name in tables.values())
    with sparks.start(folder) as spark:
        spark.sql(f"CREATE TABLE {vectors} USING delta TBLPROPERTIES (delta.enableDeletionVectors = true) AS {SOURCE}")
        for name in (positions, keys):
            spark.sql(
                f"CREATE TABLE {name} USING iceberg TBLPROPERTIES (write.delete.mode = 'merge-on-read') AS {SOURCE}"
            )
        for name in (vectors, positions):
            spark.sql(f"DELETE FROM {name} WHERE id % 7 = 1")
        for number, ids in enumerate(np.array_split(np.arange(1, ROWS, 7), 20)):
            commit_equality_deletes(spark, folder / "db/keys", ids, f"deletes-{number}")
        yield spark, tables


def against_spark(spark: Any, table: Path, name: str, query: scans.Query) -> str:
    def by_spark() -> int:
        """Decodes every column, which `count()` on the frame would not."""
        frame = spark.sql(f"SELECT * FROM {name} WHERE {query.where or 'true'}")
        return int(frame._jdf.queryExecution().toRdd().count())

    by_us = partial(scans.ours, stores.Store(""), str(table), query)
    ours, theirs = stores.race({"lakeskip": by_us, "Spark": by_spark}).values()
    return f"{ours * 1000:,.0f} ms: {theirs / ours:.1f}x"


def scans_with_deletes(folder: Path) -> Rows:
    with tables_with_deletes(folder) as (spark, tables):
        for kind, (table, name) in tables.items():
            yield {"Table": kind} | {query.name: against_spark(spark, table, name, query) for query in QUERIES}
