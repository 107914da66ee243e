"""Has Spark write the tables in integration-tests/fixtures, so that `cargo test` needs no Java.

Each table goes through one change after another, and `steps.json` records Spark's rows after each.

    source integration-tests/environment.sh && python integration-tests/interop/write_fixtures.py
"""

import json
import shutil
from pathlib import Path

from pyspark.sql import SparkSession

from harness import spark as sparks

# Iceberg records this location in its metadata.
WAREHOUSE = Path("/tmp/lakeskip-fixtures")
FIXTURES = Path(__file__).parent.parent / "fixtures"

INSERT = "INSERT INTO {} SELECT id, concat('k', id % 3), id / 2 FROM range(%d, %d, 1, 2)"
EQUALITY_DELETE = "equality delete"
MERGE_ON_READ = "'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read'"
ROW_CHANGES = {
    "row delete": "DELETE FROM {} WHERE id IN (2, 9)",
    "second row delete": "DELETE FROM {} WHERE id = 3",
    "update": "UPDATE {} SET kind = 'updated' WHERE id = 10",
}
TABLES = {
    "delta": (
        "'delta.enableDeletionVectors' = true, 'delta.enableRowTracking' = true, 'delta.columnMapping.mode' = 'name'",
        {"append": INSERT.replace("%d, %d", "12, 16")}
        | ROW_CHANGES
        | {
            "file delete": "DELETE FROM {} WHERE id >= 14",
            "schema change": "ALTER TABLE {} ADD COLUMN extra INT",
            "protocol change": "ALTER TABLE {} SET TBLPROPERTIES ('delta.enableInCommitTimestamps' = true)",
            "compaction": "OPTIMIZE {}",
        },
    ),
    "iceberg_v2": (
        MERGE_ON_READ,
        {EQUALITY_DELETE: ""}
        | ROW_CHANGES
        | {
            "schema change": "ALTER TABLE {} ADD COLUMN extra INT",
            "compaction": "CALL ice.system.rewrite_data_files('db.iceberg_v2', options => map('rewrite-all', 'true'))",
            "partitioning change": "ALTER TABLE {} ADD PARTITION FIELD kind",
        },
    ),
    "iceberg_v3": (
        MERGE_ON_READ + ", 'format-version' = 3",
        ROW_CHANGES | {"file delete": "DELETE FROM {} WHERE id < 6"},
    ),
}


def write(spark: SparkSession, name: str, properties: str, changes: dict[str, str]) -> None:
    folder, table_format = WAREHOUSE / "db" / name, name.split("_")[0]
    table = f"delta.`{folder}`" if table_format == "delta" else f"ice.db.{name}"
    # Spark's statistics differ from ours on these columns, so ANALYZE always has work to do: on Delta it counts
    # no NaN, and on Iceberg it does not know the property.
    columns = "id INT, kind STRING, x DOUBLE"
    properties += ", 'iceberg.dataSkippingNumIndexedCols' = 1" if table_format == "iceberg" else ""
    spark.sql(f"CREATE TABLE {table} ({columns}) USING {table_format} TBLPROPERTIES ({properties})")
    steps = []
    for change, statement in ({"first rows": INSERT.replace("%d, %d", "0, 12")} | changes).items():
        if change == EQUALITY_DELETE:
            sparks.delete_by_equality(spark, folder, [1, 7])
        else:
            spark.sql(statement.replace("{}", table))
        commits = [*folder.glob("_delta_log/*.json"), *folder.glob("metadata/v*.json")]
        newest = max(commits, key=lambda commit: int(commit.name.split(".")[0].lstrip("v")))
        rows = sorted(f"{row.id}|{row.kind}" for row in spark.table(table).collect())
        steps.append({"change": change, "commit": str(newest.relative_to(folder)), "rows": rows})
    shutil.copytree(folder, FIXTURES / name, ignore=shutil.ignore_patterns("*.crc", "version-hint.text", "_staged*"))
    (FIXTURES / name / "steps.json").write_text("[\n" + ",\n".join(map(json.dumps, steps)) + "\n]\n")


if __name__ == "__main__":
    for old in (WAREHOUSE, FIXTURES):
        shutil.rmtree(old, ignore_errors=True)
    session = sparks.start(WAREHOUSE)
    sparks.tune_for_small_tables(session)
    for table_name, (table_properties, table_changes) in TABLES.items():
        write(session, table_name, table_properties, table_changes)
    shutil.rmtree(WAREHOUSE)
