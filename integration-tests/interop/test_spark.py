"""Spark writes each feature; we read, ANALYZE and OPTIMIZE; Spark carries on."""

import json
import math
from dataclasses import dataclass, field

import pyarrow as pa
import pytest
from pyiceberg.table import StaticTable

from harness.cli import canonical, lakeskip
from harness.spark import delete_by_equality, files_opened

COLUMNS = """id INT, day DATE, x DOUBLE, ratio FLOAT, amount DECIMAL(20, 2), ts TIMESTAMP, name STRING,
    s STRUCT<a: INT, b: STRING>, tags ARRAY<STRING>, score INT"""
NAMES = "id, day, x, ratio, amount, ts, name, s, tags, score"
ROWS = """SELECT /*+ COALESCE(1) */ CAST(id AS INT) id, date_add(DATE '1969-12-31', CAST(id % 2 AS INT)) day,
    CASE id % 29 WHEN 0 THEN double('NaN') WHEN 1 THEN NULL ELSE id / 10 END x, float(id / 10) ratio,
    CAST(id * 1.01 AS DECIMAL(20, 2)) amount,
    TIMESTAMP '2024-03-09 20:00:00.000731Z' + make_interval(0, 0, 0, 0, 0, id * 5) ts,
    concat('n', lpad(string(id * 37 % 200), 3, '0')) name, if(id % 7 = 0, NULL, named_struct('a', int(id), 'b', 'b')) s,
    array('t', NULL) tags, int(id % 9) score FROM range({}, {})"""
PREDICATES = [
    "id BETWEEN 45 AND 50",
    "day = DATE '1969-12-31' AND id IN (2, 44, 100)",
    "x < 1.5",
    "ts >= TIMESTAMP '2024-03-09 22:20:00.000100-05:00'",
    "amount = 44.44 OR amount <= 3.03",
    "name LIKE 'n00%' AND s.a > 80",
    "s.a IS NULL AND score IS NOT NULL",
]
# Spark skips files that hold NaN for these on Iceberg, and on Delta trusts a finite maximum from any writer.
NAN_PREDICATES = ["x > 100", "x = double('NaN')", "NOT (x < 3)"]


@dataclass
class Case:
    format: str
    properties: dict = field(default_factory=dict)
    clause: str = ""
    more_columns: str = ""
    more_values: str = ""
    changes: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    row_ids: str = ""
    append_refusal: str = ""
    deletes: bool = True


MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update")}
SCORE_DROPPED_AND_ADDED = ["ALTER TABLE {} DROP COLUMN score", "ALTER TABLE {} ADD COLUMN score INT"]
RENAMED = ["ALTER TABLE {} RENAME COLUMN s.b TO `b 2`"]
WIDENED = [
    "ALTER TABLE {} ALTER COLUMN id TYPE BIGINT",
    "ALTER TABLE {} ALTER COLUMN ratio TYPE DOUBLE",
    "ALTER TABLE {} ALTER COLUMN amount TYPE DECIMAL(24, 2)",
]
CASES = {
    "delta_change_feed_int96_multi_part_checkpoint": Case(
        "delta",
        {"delta.enableChangeDataFeed": "true", "delta.checkpointInterval": "3"},
        "PARTITIONED BY (day)",
        changes=["ALTER TABLE {} ADD COLUMNS (extra STRING, s.c INT)"],
        settings={"spark.databricks.delta.checkpoint.partSize": "3", "spark.sql.session.timeZone": "America/New_York"},
    ),
    "delta_vectors_row_tracking_timestamps_v2_checkpoint": Case(
        "delta",
        {
            f"delta.enable{name}": "true"
            for name in ("DeletionVectors", "RowTracking", "InCommitTimestamps", "ChangeDataFeed")
        }
        | {"delta.checkpointPolicy": "v2", "delta.checkpointInterval": "4"},
        row_ids="_metadata.row_id, _metadata.row_commit_version",
    ),
    "delta_mapping_by_name_struct_statistics": Case(
        "delta",
        {
            "delta.columnMapping.mode": "name",
            "delta.checkpointInterval": "4",
            "delta.checkpoint.writeStatsAsJson": "false",
        },
        "PARTITIONED BY (day)",
        changes=RENAMED + SCORE_DROPPED_AND_ADDED,
    ),
    "delta_mapping_by_id_widening_ntz": Case(
        "delta",
        {"delta.columnMapping.mode": "id", "delta.enableTypeWidening": "true", "delta.enableDeletionVectors": "true"},
        more_columns=", local TIMESTAMP_NTZ",
        more_values=", CAST(ts AS TIMESTAMP_NTZ) local",
        changes=[*WIDENED, *RENAMED, "ALTER TABLE {} ALTER COLUMN day TYPE TIMESTAMP_NTZ"],
    ),
    "delta_variant_append_only": Case(
        "delta",
        {"delta.appendOnly": "true"},
        more_columns=", v VARIANT",
        more_values=", parse_json(to_json(s)) v",
        deletes=False,
    ),
    "delta_liquid_clustering_constraint": Case(
        "delta",
        clause="CLUSTER BY (name, s.a)",
        changes=["ALTER TABLE {} ADD CONSTRAINT positive CHECK (id >= 0)"],
        append_refusal="the CHECK constraint positive",
    ),
    "iceberg_v1_gzip_transforms_branches": Case(
        "iceberg",
        {"format-version": "1", "write.metadata.compression-codec": "gzip"},
        "PARTITIONED BY (years(day), bucket(2, id), days(ts))",
        changes=["ALTER TABLE {} CREATE TAG before", "ALTER TABLE {} CREATE BRANCH side RETAIN 9 DAYS"],
    ),
    "iceberg_v2_position_deletes_evolution": Case(
        "iceberg",
        MERGE_ON_READ | {"write.delete.granularity": "partition"},
        "PARTITIONED BY (day, truncate(2, name))",
        changes=[
            *WIDENED,
            *RENAMED,
            *SCORE_DROPPED_AND_ADDED,
            "ALTER TABLE {} REPLACE PARTITION FIELD day WITH months(ts)",
            "ALTER TABLE {} DROP PARTITION FIELD truncate(2, name)",
        ],
    ),
    "iceberg_v2_equality_deletes": Case("iceberg", MERGE_ON_READ, changes=[[3, 44, 130]]),
    "iceberg_v3_vectors_lineage_variant": Case(
        "iceberg",
        MERGE_ON_READ | {"format-version": "3"},
        "PARTITIONED BY (hours(ts))",
        more_columns=", v VARIANT",
        more_values=", parse_json(to_json(s)) v",
        row_ids="_row_id, _last_updated_sequence_number",
    ),
}


class Shared:
    """A table that Spark and lakeskip take turns on."""

    def __init__(self, spark, warehouse, name, table_format):
        self.spark, self.folder, self.is_delta = spark, warehouse / "db" / name, table_format == "delta"
        self.name = f"delta.`{self.folder}`" if self.is_delta else f"ice.db.{name}"

    def sql(self, statement):
        return self.spark.sql(statement.replace("{}", self.name))

    def create(self, columns, clause="", properties=None):
        pairs = ", ".join(f"'{key}' = '{value}'" for key, value in ({"purpose": "test"} | (properties or {})).items())
        using = "delta" if self.is_delta else "iceberg"
        self.sql(f"CREATE TABLE {{}} ({columns}) USING {using} {clause} TBLPROPERTIES ({pairs})")

    def insert(self, first, end, more_values=""):
        shape = self.sql("SELECT * FROM {} LIMIT 0").schema
        members = {"a": "s.a", "b": "s.b", "b 2": "s.b", "c": "7"}
        nested = ", ".join(f"'{name}', {members[name]}" for name in shape["s"].dataType.names)
        rows = self.sql(f"SELECT *, 'new' extra {more_values} FROM ({ROWS.format(first, end)})")
        values = [f"if(s IS NULL, NULL, named_struct({nested}))" if name == "s" else name for name in shape.names]
        rows.selectExpr(*values).createOrReplaceTempView("arriving")
        self.sql("INSERT INTO {} SELECT * FROM arriving")

    def everything(self, extra="", version=None):
        """Spark's view of every row, variants included."""
        source = "{}" if version is None else f"{{}} VERSION AS OF {version}"
        return sorted(map(tuple, self.sql(f"SELECT to_json(struct(*)){extra and ', '}{extra} FROM {source}").collect()))

    def assert_same_rows(self):
        rows = self.sql("SELECT * FROM {}").drop("v")
        assert canonical(lakeskip.scan(self.folder, "--columns", ",".join(rows.columns))) == canonical(rows.toArrow())

    def assert_same_matches_from_no_more_files(self):
        # As columns rather than filters, so that Spark's own skipping has no say in the expected rows.
        verdicts = self.sql(f"SELECT id, {', '.join(PREDICATES + NAN_PREDICATES)} FROM {{}} ORDER BY id").collect()
        for place, predicate in enumerate(PREDICATES + NAN_PREDICATES, 1):
            assert lakeskip.ids(self.folder, "--where", predicate) == [row[0] for row in verdicts if row[place]], (
                predicate
            )
        for predicate in PREDICATES:
            assert lakeskip.kept(self.folder, predicate) <= files_opened(self.spark, self.name, predicate), predicate

    def version(self):
        return lakeskip("sql", f"DESCRIBE DETAIL '{self.folder}'")["version"]


@pytest.mark.parametrize("name", CASES)
def test_feature(name, spark, warehouse, settings):
    case = CASES[name]
    table = Shared(spark, warehouse, name, case.format)
    settings(case.settings | {"spark.databricks.delta.retentionDurationCheck.enabled": "false"})
    table.create(COLUMNS + case.more_columns, case.clause, case.properties)
    for first in (0, 40, 80):
        table.insert(first, first + 40, case.more_values)
    if case.deletes:
        table.sql("DELETE FROM {} WHERE id % 11 = 5")
        table.sql("UPDATE {} SET score = NULL WHERE id IN (7, 47)")
    for change in case.changes:
        delete_by_equality(spark, table.folder, change) if isinstance(change, list) else table.sql(change)
    table.insert(120, 160, case.more_values)
    settings({"spark.sql.session.timeZone": "UTC"})
    table.assert_same_rows()
    table.assert_same_matches_from_no_more_files()

    rows, before = table.everything(case.row_ids), table.version()
    old_rows = table.everything(version=before)
    refs = [] if table.is_delta else table.sql("SELECT * FROM {}.refs WHERE name != 'main' ORDER BY name").collect()
    listed = f"'{case.format}.dataSkippingStatsColumns' = 'id, x, amount, ts, name, s'"
    lakeskip("sql", f"ALTER TABLE '{table.folder}' SET TBLPROPERTIES ({listed})")
    assert lakeskip("analyze", table.folder)["committed"]
    assert table.everything(case.row_ids) == rows
    assert lakeskip("verify", table.folder)["faults"] == []
    keys = [] if "CLUSTER BY" in case.clause else ["--zorder-by=name,s.a"]
    assert lakeskip("optimize", table.folder, "--max-rows-per-file=8", *keys)["zorder_by"] == ["name", "s.a"]
    assert table.everything(case.row_ids) == rows
    assert table.everything(version=before) == old_rows
    table.assert_same_matches_from_no_more_files()
    files = lakeskip("files", table.folder)
    assert files_opened(spark, table.name, "name = 'n037'") < 0.7 * files["files_total"]
    assert not any(file["has_deletes"] for file in files["files"])

    if "delta.enableChangeDataFeed" in case.properties:
        assert table.sql(f"SELECT * FROM table_changes_by_path('{table.folder}', {before + 1})").count() == 0
    if not table.is_delta:
        assert table.sql("SELECT * FROM {}.refs WHERE name != 'main' ORDER BY name").collect() == refs
        assert table.sql("SELECT * FROM {}.delete_files").count() == 0
        changes = spark.read.format("iceberg").option("start-snapshot-id", before).load(f"{table.name}.changes")
        assert changes.count() == 0

    ours = pa.table({"id": pa.array([1000], pa.int32()), "name": ["ours"]})
    if case.append_refusal:
        with pytest.raises(AssertionError, match=case.append_refusal):
            lakeskip.write(table.folder, ours)
    else:
        lakeskip.write(table.folder, ours)
    table.insert(160, 170, case.more_values)
    if case.deletes:
        table.sql("DELETE FROM {} WHERE id % 10 = 1")
    rows = table.everything(case.row_ids)
    assert not case.row_ids or len({row[1] for row in rows}) == len(rows)
    table.sql("ALTER TABLE {} SET TBLPROPERTIES ('still' = 'changeable')")
    if table.is_delta:
        table.sql("VACUUM {} RETAIN 0 HOURS")
    else:
        table.sql(f"CALL ice.system.expire_snapshots('db.{name}', TIMESTAMP '9000-01-01 00:00:00')")
    assert table.everything(case.row_ids) == rows
    table.assert_same_rows()


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_merged_manifests_keep_deletes_and_row_ids(version, spark, warehouse):
    table = Shared(spark, warehouse, f"merged_v{version}", "iceberg")
    properties = {"format-version": version, "commit.manifest-merge.enabled": "false"}
    table.create(
        "id BIGINT, kind STRING", "PARTITIONED BY (kind)", properties if version == "1" else MERGE_ON_READ | properties
    )
    for first in (0, 10, 20):
        table.sql(f"INSERT INTO {{}} SELECT id, concat('k', id % 2) FROM range({first}, {first + 10}, 1, 1)")
        table.sql(f"DELETE FROM {{}} WHERE id = {first + 3}")
    merging = "'commit.manifest-merge.enabled' = 'true', 'commit.manifest.min-count-to-merge' = '2'"
    table.sql(f"ALTER TABLE {{}} SET TBLPROPERTIES ({merging})")
    row_ids = "_row_id, _last_updated_sequence_number" if version == "3" else ""
    rows = table.everything(row_ids)
    lakeskip.write(table.folder, pa.table({"id": [100], "kind": ["k0"]}))
    after = table.everything(row_ids)
    assert [row for row in after if '"id":100' not in row[0]] == rows
    assert len({row[1:2] or row for row in after}) == 28
    assert table.sql("SELECT * FROM {}.manifests").count() == (2 if version == "1" else 3)
    table.assert_same_rows()


def test_generated_and_identity_columns(spark, warehouse):
    table = Shared(spark, warehouse, "generated", "delta")
    table.create("id BIGINT GENERATED ALWAYS AS IDENTITY, n INT, twice INT GENERATED ALWAYS AS (n * 2)")
    for values in ("(3), (1)", "(2)"):
        table.sql(f"INSERT INTO {{}} (n) VALUES {values}")
    lakeskip("sql", f"ALTER TABLE '{table.folder}' SET TBLPROPERTIES (delta.dataSkippingStatsColumns = 'n')")
    assert (
        lakeskip("analyze", table.folder)["committed"]
        and lakeskip("optimize", table.folder, "--zorder-by=n")["committed"]
    )
    with pytest.raises(AssertionError, match="identityColumns"):
        lakeskip.write(table.folder, pa.table({"n": [4]}))
    table.sql("INSERT INTO {} (n) VALUES (4)")
    table.assert_same_rows()
    assert len(set(lakeskip.ids(table.folder, "--where", "twice = n * 2"))) == 4


def test_files_added_by_name_mapping(spark, warehouse, tmp_path):
    table = Shared(spark, warehouse, "mapped", "iceberg")
    table.create(COLUMNS, "PARTITIONED BY (score)")
    spark.sql(ROWS.format(0, 40)).write.partitionBy("score").parquet(str(tmp_path / "plain"))
    table.sql(f"CALL ice.system.add_files('db.mapped', '`parquet`.`{tmp_path}/plain`')")
    table.sql("ALTER TABLE {} RENAME COLUMN name TO label")
    table.assert_same_rows()
    rows = table.everything()
    assert (
        lakeskip("analyze", table.folder)["committed"]
        and lakeskip("optimize", table.folder, "--zorder-by=label")["committed"]
    )
    assert table.everything() == rows


def test_ancient_dates_in_the_legacy_calendar(spark, warehouse, settings):
    table = Shared(spark, warehouse, "ancient", "delta")
    settings({f"spark.sql.parquet.{kind}RebaseModeInWrite": "LEGACY" for kind in ("datetime", "int96")})
    table.create("id INT, day DATE, ts TIMESTAMP")
    table.sql(
        "INSERT INTO {} VALUES (1, DATE '0001-01-01', TIMESTAMP '1000-02-03 04:05:06'), (2, DATE '1582-10-04', NULL)"
    )
    table.assert_same_rows()
    rows = table.everything()
    lakeskip("optimize", table.folder, "--full")
    # Spark 3's default, under which a file must say which calendar it is on.
    settings({"spark.sql.parquet.datetimeRebaseModeInRead": "EXCEPTION"})
    assert table.everything() == rows


def test_far_timestamps_in_a_checkpoint_of_typed_statistics(spark, warehouse):
    """Spark stores these bounds as INT96, which wraps around if it is read in nanoseconds."""
    table = Shared(spark, warehouse, "far", "delta")
    table.create(
        "id INT, ts TIMESTAMP", "", {"delta.checkpointInterval": "1", "delta.checkpoint.writeStatsAsJson": "false"}
    )
    table.sql("INSERT INTO {} VALUES (1, TIMESTAMP '9999-12-31 00:00:00')")
    for _ in range(2):
        assert lakeskip.ids(table.folder, "--where", "ts > '9000-01-01'") == [1]
        assert lakeskip.kept(table.folder, "ts < '9000-01-01'") == 0
        lakeskip.write(table.folder, pa.table({"id": [2]}))
    assert table.sql("SELECT id FROM {} WHERE ts > '9000-01-01'").count() == 1


@pytest.mark.parametrize("file_format", ["orc", "avro"])
def test_other_file_formats_are_listed_and_refused_by_name(file_format, spark, warehouse):
    table = Shared(spark, warehouse, f"in_{file_format}", "iceberg")
    table.create("id INT, part INT", "PARTITIONED BY (part)", {"write.format.default": file_format})
    table.sql("INSERT INTO {} VALUES (1, 1), (2, 2)")
    assert lakeskip.kept(table.folder, "part = 2") == 1
    for command in (["scan"], ["analyze"], ["verify"], ["optimize", "--zorder-by=id"]):
        assert file_format.upper() in lakeskip.refusal(*command, table.folder)


def delta_statistics(folder):
    actions = [json.loads(line) for commit in sorted(folder.glob("_delta_log/*.json")) for line in commit.open()]
    return json.loads([action["add"] for action in actions if "add" in action][-1]["stats"])


def iceberg_statistics(folder):
    table = StaticTable.from_metadata(str(folder))
    file = next(iter(table.scan().plan_files())).file
    parts = ("value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")
    return {
        part: {table.schema().find_column_name(key): value for key, value in getattr(file, part).items()}
        for part in parts
    }


@pytest.mark.parametrize(
    ("table_format", "properties"),
    [
        ("delta", {}),
        ("delta", {"delta.dataSkippingNumIndexedCols": "8", "delta.dataSkippingStringPrefixLength": "2"}),
        ("delta", {"delta.dataSkippingStatsColumns": "S, `amount`"}),
        ("iceberg", {"write.metadata.metrics.default": "truncate(2)", "write.metadata.metrics.column.x": "counts"}),
        ("iceberg", {"iceberg.dataSkippingStatsColumns": "S, `amount`, name"}),
    ],
)
def test_statistics_agree_with_sparks(table_format, properties, spark, warehouse, request):
    table = Shared(spark, warehouse, f"agree_{request.node.callspec.indices['properties']}", table_format)
    rows = spark.sql(ROWS.format(1, 20) + " WHERE id % 7 != 0").selectExpr("*", "id > 3 flag", "binary(name) raw")
    options = [f"--property={key}={value}" for key, value in properties.items()]
    lakeskip.write(table.folder, rows.toArrow(), "--format", table_format, *options)
    read = delta_statistics if table.is_delta else iceberg_statistics
    ours = read(table.folder)
    rows.createOrReplaceTempView("same")
    table.sql("INSERT OVERWRITE {} SELECT * FROM same")
    theirs = read(table.folder)
    for side in ("minValues", "maxValues"):
        # We print a float with the digits of its double.
        if "ratio" in ours.get(side, {}):
            assert math.isclose(ours[side].pop("ratio"), theirs[side].pop("ratio"), rel_tol=1e-7)
    assert ours == theirs
