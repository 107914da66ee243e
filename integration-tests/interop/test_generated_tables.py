"""Spark builds a random table; we scan, ANALYZE, OPTIMIZE and append; Spark finds the same rows and carries on.

`LAKESKIP_TEST_SCALE` multiplies the number of tables. A failure prints its seed and every statement, and
`-k 'seed_17_'` runs that table alone, under a scale that reaches it.
"""

import os
import shlex

import pyarrow as pa
import pytest

from harness.cli import Lakeskip, canonical
from harness.generated import DeltaTable, IcebergTable

SEEDS = range(8 * int(os.environ.get("LAKESKIP_TEST_SCALE", "1")))
SETTINGS = {
    # Allows a VACUUM that removes every file of earlier versions.
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    # The rest save time: on so few rows, compiling and optimizing a query costs more than running it.
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.leafNodeDefaultParallelism": "1",
    "spark.sql.ui.explainMode": "simple",
    # Spark reads the whole log again after each commit, and would make two for a VACUUM.
    "spark.databricks.delta.vacuum.logging.enabled": "false",
}


class PrintingLakeskip(Lakeskip):
    """Prints each command, for pytest to show among Spark's statements if the test fails."""

    def command(self, *arguments):
        print("-- lakeskip", shlex.join(map(str, arguments)))
        return super().command(*arguments)


lakeskip = PrintingLakeskip()


@pytest.fixture
def sql(spark):
    """Prints and runs a statement, under SETTINGS."""

    def run(statement):
        print(f"{statement};")
        return spark.sql(statement)

    earlier = {key: spark.conf.get(key, None) for key in SETTINGS}
    for key, value in SETTINGS.items():
        spark.conf.set(key, value)
    yield run
    # Spark keeps the state of each Delta table that it has opened, which adds up over hundreds of tables.
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    for key, value in earlier.items():
        if value is None:
            spark.conf.unset(key)
        else:
            spark.conf.set(key, value)


def format_of(seed):
    return "iceberg" if seed % 2 else "delta"


def new_table(seed, warehouse):
    folder = warehouse / "db" / f"seed_{seed}"
    if format_of(seed) == "delta":
        return DeltaTable(seed, f"delta.`{folder}`", folder)
    return IcebergTable(seed, f"ice.db.{folder.name}", folder)


def assert_same_rows(found, expected):
    assert found.column_names == expected.column_names
    assert canonical(with_sparks_variants(found)) == canonical(with_sparks_variants(expected))


def with_sparks_variants(rows):
    """Puts the two members of each variant in Spark's order, since their order has no meaning."""
    variant = pa.struct({"value": pa.binary(), "metadata": pa.binary()})
    for place, column in enumerate(rows.schema):
        if pa.types.is_struct(column.type) and column.type.names == ["metadata", "value"]:
            reordered = pa.array(rows[place].to_pylist(), variant)
            rows = rows.set_column(place, column.name, reordered)
    return rows


def analyze(table):
    if table.chance(0.5):
        # Where Spark's statistics are already complete, ANALYZE only commits after the selection has changed.
        selection = f"'{table.format}.dataSkippingStringPrefixLength' = '3'"
        lakeskip("sql", f"ALTER TABLE '{table.folder}' SET TBLPROPERTIES ({selection})")
    lakeskip("analyze", table.folder)
    assert lakeskip("verify", table.folder)["faults"] == []


def gets_bounds(table, column):
    deciding_property = column["reason"].removeprefix("by ")
    only_counts = table.properties.get(deciding_property, "").lower() == "counts"
    return column["selected"] and column["files_with_bounds"] and not only_counts


def possible_zorder_keys(table):
    """A key needs statistics and cannot be a partition column. Liquid clustering brings its own keys."""
    if table.has_liquid_clustering:
        return []
    candidates = {column.path().replace("`", "") for column in table.orderable_columns() if not column.few_values}
    candidates.add("id")
    columns = lakeskip("stats", table.folder)["columns"]
    with_bounds = [column["name"] for column in columns if gets_bounds(table, column)]
    return [name for name in with_bounds if name.replace("`", "") in candidates]


def optimize(table):
    options = []
    kind = table.random.choice(["plain", "full", "zorder"])
    if kind == "zorder":
        keys = table.some(possible_zorder_keys(table), at_most=3)
        if keys:
            options.append(f"--zorder-by={','.join(keys)}")
        else:
            kind = "full"
    if kind == "full":
        options.append("--full")
    if table.chance(0.3):
        # The last append always has rows that match.
        options.append(f"--where=id >= {table.random.randrange(table.rows_made)}")
    if table.chance(0.3):
        options.append(f"--max-rows-per-file={table.random.randint(3, 9)}")
    result = lakeskip("optimize", table.folder, *options)
    if kind == "full":
        assert result["committed"]


def append_copies(table, rows):
    """Appends the newest rows again under new ids, and returns those copies. They have values in every column."""
    newest = rows.sort_by([("id", "descending")]).slice(0, 8)
    new_ids = pa.array(range(table.rows_made, table.rows_made + len(newest)), pa.int32())
    copies = newest.set_column(0, rows.field("id"), new_ids)
    lakeskip.write(table.folder, copies)
    return copies


def remove_old_files(table, spark, sql):
    if table.format == "delta":
        sql(f"VACUUM {table.name} RETAIN 0 HOURS")
    elif table.chance(0.5):
        sql(f"CALL ice.system.expire_snapshots('db.{table.folder.name}', TIMESTAMP '9000-01-01 00:00:00')")
    else:
        # Java's API finds the unused files in another way than Spark's procedure does.
        print("-- expireSnapshots() of Iceberg's Java API")
        tables = spark._jvm.org.apache.iceberg.hadoop.HadoopTables(spark._jsc.hadoopConfiguration())
        far_future_in_milliseconds = 10**14
        tables.load(str(table.folder)).expireSnapshots().expireOlderThan(far_future_in_milliseconds).commit()


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"seed_{seed}_{format_of(seed)}")
def test_generated_table(seed, spark, warehouse, sql):
    print(f"-- seed {seed}")
    table = new_table(seed, warehouse)
    for statement in table.statements():
        sql(statement)
    original = sql(f"SELECT * FROM {table.name}").toArrow()
    assert original.num_rows > 0
    assert_same_rows(lakeskip.scan(table.folder), original)
    original_version = lakeskip("sql", f"DESCRIBE DETAIL '{table.folder}'")["version"]

    analyze(table)
    optimize(table)
    expected = pa.concat_tables([original, append_copies(table, original)])
    assert lakeskip("verify", table.folder)["faults"] == []
    assert_same_rows(lakeskip.scan(table.folder), expected)

    # A change of schema makes Spark check the table's metadata, and commit on top of ours.
    sql(f"ALTER TABLE {table.name} ADD COLUMN added_last INT")
    expected = expected.append_column("added_last", pa.nulls(len(expected), pa.int32()))
    assert_same_rows(sql(f"SELECT * FROM {table.name} VERSION AS OF {original_version}").toArrow(), original)

    remove_old_files(table, spark, sql)
    # Spark's reads take most of the time, so this one checks both our changes and the removal.
    assert_same_rows(sql(f"SELECT * FROM {table.name}").toArrow(), expected)
    assert_same_rows(lakeskip.scan(table.folder), expected)
