"""A table means what its writer takes it to mean. Spark decides what is right, before and after our changes."""

import datetime as dt
import json
import os
import re
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.transaction import AddAction
from py4j.protocol import Py4JJavaError
from pyiceberg.catalog.sql import SqlCatalog
from pyspark.ml.linalg import Vectors

from harness.cli import Lakeskip, lakeskip
from test_spark import Shared

LEGACY_CALENDAR = {f"spark.sql.parquet.{kind}RebaseModeInWrite": "LEGACY" for kind in ("datetime", "int96")}


@pytest.fixture
def delta(spark, warehouse, request):
    return Shared(spark, warehouse, re.sub(r"\W", "_", request.node.name), "delta")


@pytest.fixture
def iceberg(spark, warehouse, request):
    return Shared(spark, warehouse, re.sub(r"\W", "_", request.node.name), "iceberg")


def ids_in_spark(table, source="{}"):
    return sorted(row.id for row in table.sql(f"SELECT id FROM {source}").collect())


def ids_in_delta_rs(table):
    rows = QueryBuilder().register("t", DeltaTable(table.folder)).execute("SELECT id FROM t").read_all()
    return sorted(pa.table(rows)["id"].to_pylist())


def java_table(table):
    jvm = table.spark._jvm
    return jvm.org.apache.iceberg.hadoop.HadoopTables(table.spark._jsc.hadoopConfiguration()).load(str(table.folder))


def actions(table, version):
    return [json.loads(line) for line in (table.folder / "_delta_log" / f"{version:020}.json").open()]


@pytest.mark.parametrize("mode", ["NAME", "Id"])
def test_mapping_mode_and_flags_in_any_case(mode, delta):
    flags = {f"delta.enable{name}": "TRUE" for name in ("RowTracking", "InCommitTimestamps")}
    checkpoints = {"delta.checkpointInterval": "3", "delta.checkpoint.writeStatsAsJson": "False"}
    properties = {"delta.columnMapping.mode": mode} | flags | checkpoints
    delta.create("id INT, name STRING, day STRING", "PARTITIONED BY (day)", properties)
    delta.sql("INSERT INTO {} VALUES (1, 'a', 'mon'), (2, 'b', 'tue')")
    delta.sql("INSERT INTO {} VALUES (3, 'c', 'mon')")
    delta.assert_same_rows()
    rows = delta.everything("_metadata.row_id")
    assert lakeskip("optimize", delta.folder)["files_removed"] == 2
    assert delta.everything("_metadata.row_id") == rows
    assert "inCommitTimestamp" in actions(delta, 3)[0]["commitInfo"]
    assert lakeskip.kept(delta.folder, "id > 3") == 0, "the checkpoint has lost its statistics"


def test_vacuum_keeps_what_a_retention_without_the_word_interval_keeps(delta):
    delta.create("id BIGINT", "", {"delta.deletedFileRetentionDuration": "30 days", "delta.checkpointInterval": "3"})
    delta.sql("INSERT INTO {} VALUES (1)")
    delta.sql("DELETE FROM {}")
    for file in delta.folder.glob("*.parquet"):
        os.utime(file, (time.time() - 60 * 86400,) * 2)
    commit = delta.folder / "_delta_log" / f"{2:020}.json"
    ten_days_ago = f'"deletionTimestamp":{int((time.time() - 10 * 86400) * 1000)}'
    commit.write_text(re.sub(r'"deletionTimestamp":\d+', ten_days_ago, commit.read_text()))
    commit.with_name(f".{commit.name}.crc").unlink()
    delta.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()

    lakeskip.write(delta.folder, pa.table({"id": [2]}))
    assert (delta.folder / "_delta_log" / f"{3:020}.checkpoint.parquet").exists()
    delta.sql("VACUUM {}")
    assert ids_in_spark(delta, "{} VERSION AS OF 1") == [1]


@pytest.mark.parametrize("spelling", ["{}/a%20b.parquet", "./a%20b.parquet"], ids=["absolute", "dot"])
def test_a_path_that_spark_spells_otherwise(spelling, delta):
    write_deltalake(delta.folder, pa.table({"id": [1]}))
    adds = []
    for name, ids in [("a b", [2, 3]), ("kept", [4])]:
        pq.write_table(pa.table({"id": ids}), file := delta.folder / f"{name}.parquet")
        path = spelling.format(delta.folder).replace("a%20b", name)
        adds.append(AddAction(path, file.stat().st_size, {}, 0, True, json.dumps({"numRecords": len(ids)})))
    registering = DeltaTable(delta.folder)
    registering.create_write_transaction(adds, mode="append", schema=registering.schema())
    delta.sql("DELETE FROM {} WHERE id = 2")
    assert lakeskip.ids(delta.folder) == ids_in_spark(delta) == [1, 3, 4]
    assert lakeskip("analyze", delta.folder)["committed"] and lakeskip("optimize", delta.folder)["committed"]
    assert lakeskip.ids(delta.folder) == ids_in_spark(delta) == [1, 3, 4]


def test_an_empty_partition_value_stays_apart_from_null(delta):
    for _ in range(2):
        write_deltalake(delta.folder, pa.table({"id": [1, 2], "d": ["", None]}), partition_by=["d"], mode="append")
    delta.assert_same_rows()
    rows = delta.everything()
    assert lakeskip("optimize", delta.folder)["files_added"] == 2
    assert delta.everything() == rows


@pytest.mark.parametrize("mode", ["none", "name"])
def test_a_column_of_ml_vectors(mode, delta, spark):
    vectors = [Vectors.dense([0.5, 1.5]), Vectors.sparse(2, [1], [3.0]), None]
    frame = spark.createDataFrame(
        [(n, vector, [vector], -n) for n, vector in enumerate(vectors)], ["id", "v", "vs", "n"]
    )
    options = {
        "delta.columnMapping.mode": mode,
        "delta.checkpointInterval": "1",
        "delta.checkpoint.writeStatsAsStruct": "true",
    }
    frame.repartition(3).write.format("delta").options(**options).save(str(delta.folder))
    rows = delta.sql("SELECT * FROM {} ORDER BY id").collect()
    assert lakeskip("scan", delta.folder, "--where=id = 0")["rows"][0]["v"]["values"] == [0.5, 1.5]
    assert not lakeskip("analyze", delta.folder)["committed"], "our statistics differ from Spark's"
    assert "user-defined" in lakeskip.refusal(
        "sql", f"ALTER TABLE '{delta.folder}' SET TBLPROPERTIES (delta.dataSkippingStatsColumns = 'v')"
    )
    lakeskip(
        "sql", f"ALTER TABLE '{delta.folder}' SET TBLPROPERTIES (purpose = 'training'); OPTIMIZE '{delta.folder}' FULL"
    )

    schemas = [
        action["metaData"]["schemaString"] for n in (0, 1) for action in actions(delta, n) if "metaData" in action
    ]
    checkpoint = pq.read_table(delta.folder / "_delta_log" / f"{2:020}.checkpoint.parquet")
    assert schemas == [checkpoint["metaData"].drop_null()[0]["schemaString"].as_py()] * 2
    assert delta.sql("SELECT * FROM {} WHERE n < 1 ORDER BY id").collect() == rows


def test_symlink_manifests_are_never_left_stale(delta):
    delta.create("id BIGINT", "", {"delta.compatibility.symlinkFormatManifest.enabled": "true"})
    delta.sql("INSERT INTO {} VALUES (1)")
    assert "symlinkFormatManifest" in lakeskip.refusal("optimize", delta.folder, "--full")
    with pytest.raises(AssertionError, match="symlinkFormatManifest"):
        lakeskip.write(delta.folder, pa.table({"id": [2]}))
    assert lakeskip.ids(delta.folder) == [1]


def test_delta_files_go_and_look_as_the_table_says(delta):
    properties = {
        "delta.randomizeFilePrefixes": "True",
        "delta.randomPrefixLength": "3",
        "delta.writePartitionColumnsToParquet": "true",
        "delta.parquet.format.version": "2.12.0",
    }
    delta.create("id BIGINT, day STRING", "PARTITIONED BY (day)", properties)
    lakeskip.write(delta.folder, pa.table({"id": [1], "day": ["mon"]}))
    (file,) = delta.folder.glob("???/*.parquet")
    assert pq.read_schema(file).names == ["id", "day"] and pq.read_metadata(file).format_version != "1.0"
    delta.assert_same_rows()


def test_spark_takes_our_cube_for_its_own(delta):
    delta.create("id BIGINT, `my key` BIGINT", "CLUSTER BY (id, `my key`)", {"delta.columnMapping.mode": "name"})
    delta.sql("INSERT INTO {} VALUES (1, 1)")
    lakeskip("optimize", delta.folder)
    delta.sql("INSERT INTO {} VALUES (2, 2)")
    delta.sql("OPTIMIZE {}")
    tags = [action["add"]["tags"]["ZCUBE_ZORDER_BY"] for n in (2, 4) for action in actions(delta, n) if "add" in action]
    assert tags[0] == tags[1] and lakeskip("files", delta.folder)["files_total"] == 1


@pytest.mark.parametrize("when", [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1)], ids=["legacy", "features"])
def test_spark_alters_a_new_table_whose_names_need_mapping(when, delta):
    rows = pa.table({"id": [1], "event type": ["x"], "s": [[{"a=b": 1, "c": 2}]], "when": [when]})
    lakeskip.write(delta.folder, rows, "--partition-by=`event type`")
    delta.sql("ALTER TABLE {} ADD COLUMN extra INT")
    delta.sql("INSERT INTO {} SELECT * FROM {}")
    lakeskip("optimize", delta.folder)
    delta.assert_same_rows()
    assert ids_in_delta_rs(delta) == [1, 1]


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_a_file_whose_columns_were_all_replaced_is_rewritten(table_format, spark, warehouse):
    table = Shared(spark, warehouse, f"replaced_{table_format}", table_format)
    table.create("old INT")
    table.sql("INSERT INTO {} VALUES (1)")
    if table.is_delta:
        table.sql("ALTER TABLE {} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    table.sql("INSERT INTO {} VALUES (2)")
    table.sql("ALTER TABLE {} ADD COLUMN id INT")
    table.sql("ALTER TABLE {} DROP COLUMN old")
    assert lakeskip("optimize", table.folder)["files_removed"] == 2
    assert [row.id for row in table.sql("SELECT * FROM {}").collect()] == [None, None]


@pytest.mark.parametrize("unit", ["INT96", "TIMESTAMP_MICROS", "TIMESTAMP_MILLIS"])
def test_the_legacy_calendar_in_every_unit(unit, delta, spark, settings, tmp_path):
    settings(LEGACY_CALENDAR | {"spark.sql.parquet.outputTimestampType": unit})
    ancient = "TIMESTAMP '1000-02-03 04:05:06'"
    frame = spark.sql(f"SELECT 1 id, DATE '1000-01-01' day, {ancient} ts, array({ancient}) list")
    frame.write.parquet(str(delta.folder))
    lakeskip("write", tmp_path, delta.folder)
    assert spark.read.format("delta").load(str(tmp_path)).exceptAll(frame).count() == 0
    spark.sql(f"CONVERT TO DELTA parquet.`{delta.folder}`")
    lakeskip("optimize", delta.folder, "--full")
    assert delta.sql("SELECT * FROM {}").exceptAll(frame).count() == 0


def test_a_legacy_date_that_was_widened_to_a_timestamp(delta, settings):
    settings(LEGACY_CALENDAR)
    delta.create("day DATE", "", {"delta.enableTypeWidening": "true", "delta.feature.timestampNtz": "supported"})
    delta.sql("INSERT INTO {} VALUES (DATE '1000-01-01')")
    delta.sql("ALTER TABLE {} ALTER COLUMN day TYPE TIMESTAMP_NTZ")
    assert lakeskip("scan", delta.folder)["rows"] == [{"day": "1000-01-01T00:00:00"}]


@pytest.mark.parametrize("older_member", ["MAP<INT, INT>", "ARRAY<MAP<INT, INT>>", "STRUCT<m MAP<INT, INT>>"])
@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_a_member_added_to_a_struct_that_held_only_a_map(request, table_format, older_member):
    table = request.getfixturevalue(table_format)
    table.create(f"id INT, s STRUCT<older {older_member}>")
    table.sql("INSERT INTO {} VALUES (1, named_struct('older', NULL)), (2, NULL)")
    table.sql("ALTER TABLE {} ADD COLUMN s.newer INT")
    lakeskip("analyze", table.folder)
    assert lakeskip("verify", table.folder)["faults"] == []
    assert lakeskip.ids(table.folder, "--where=s.newer IS NULL") == [1, 2]


def test_iceberg_does_not_rebase_the_legacy_calendar(iceberg, spark, settings, tmp_path):
    settings(LEGACY_CALENDAR)
    spark.sql("SELECT 1 id, DATE '1000-01-01' day").write.parquet(str(tmp_path / "old"))
    iceberg.create("id INT, day DATE")
    iceberg.sql(f"CALL ice.system.add_files('db.{iceberg.folder.name}', '`parquet`.`{tmp_path}/old`')")
    iceberg.assert_same_rows()
    for command in (["analyze"], ["optimize", "--full"]):
        lakeskip(*command, iceberg.folder)
        assert ids_in_spark(iceberg, "{} WHERE day = DATE '1000-01-06'") == [1]


def test_an_idle_writers_commit_does_not_vanish(iceberg, spark):
    retention = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    iceberg.create("id BIGINT", "", retention)
    idle = java_table(iceberg)
    iceberg.sql("INSERT INTO {} VALUES (1)")
    lakeskip.write(iceberg.folder, pa.table({"id": [2]}))
    iceberg.sql("INSERT INTO {} VALUES (3)")
    assert sorted(file.name for file in iceberg.folder.glob("metadata/v*.json")) == [
        "v3.metadata.json",
        "v4.metadata.json",
    ]
    # With v1 left behind and v2 gone, this writer would take v1 for the newest, and commit a v2 that nobody reads.
    with pytest.raises(Py4JJavaError, match="Metadata file for version 1 is missing"):
        idle.updateProperties().set("idle", "here").commit()


def test_java_expires_snapshots_without_losing_a_shared_puffin_file(iceberg, settings):
    properties = {"format-version": "3", "write.delete.mode": "merge-on-read", "write.delete.distribution-mode": "none"}
    iceberg.create("id BIGINT, d STRING", "PARTITIONED BY (d)", properties)
    iceberg.sql("INSERT INTO {} SELECT id, string(id % 2) FROM range(0, 8, 1, 1)")
    settings({"spark.sql.iceberg.split-size": str(1 << 28)})
    iceberg.sql("DELETE FROM {} WHERE id IN (2, 3)")
    assert tuple(iceberg.sql("SELECT count(*), count(DISTINCT file_path) FROM {}.delete_files").first()) == (2, 1)
    for partition, puffin_files_left in [("0", 1), ("1", 0)]:
        lakeskip("optimize", iceberg.folder, f"--where=d = '{partition}'")
        lakeskip.write(iceberg.folder, pa.table({"id": [100], "d": ["other"]}))
        java_table(iceberg).expireSnapshots().expireOlderThan(2**62).commit()
        assert len(list(iceberg.folder.rglob("*.puffin"))) == puffin_files_left
        assert ids_in_spark(iceberg, "{} WHERE id < 100") == [0, 1, 4, 5, 6, 7]


def test_compaction_sorts_as_spark_does(iceberg):
    iceberg.create("id BIGINT, name STRING, x DOUBLE")
    iceberg.sql("ALTER TABLE {} WRITE ORDERED BY bucket(3, name) DESC, x NULLS LAST, id DESC")
    for first in (0, 50):
        values = "id, nullif(string(id % 11), '3'), nullif(id % 7, 2)"
        iceberg.sql(f"INSERT INTO {{}} SELECT {values} FROM range({first}, {first + 50})")
    lakeskip("optimize", iceberg.folder)
    (file,) = iceberg.sql("SELECT file_path, sort_order_id FROM {}.data_files").collect()
    in_order = iceberg.sql(
        "SELECT id FROM {} ORDER BY ice.system.bucket(3, name) DESC, x NULLS LAST, id DESC"
    ).collect()
    assert pq.read_table(file.file_path.removeprefix("file:"))["id"].to_pylist() == [row.id for row in in_order]
    assert file.sort_order_id == 1


def test_deletes_in_avro_are_refused_by_name(iceberg):
    iceberg.create("id BIGINT", "", {"write.delete.mode": "merge-on-read", "write.delete.format.default": "avro"})
    iceberg.sql("INSERT INTO {} SELECT id FROM range(0, 4, 1, 1)")
    iceberg.sql("DELETE FROM {} WHERE id = 1")
    message = lakeskip.refusal("optimize", iceberg.folder)
    assert "AVRO" in message and "damaged" not in message


def test_a_catalog_table_keeps_its_files_in_the_folders_that_it_names(tmp_path):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    catalog = SqlCatalog("default", uri=uri, warehouse=f"file://{tmp_path}/warehouse")
    catalog.create_namespace("db")
    folders = {"write.data.path": f"file://{tmp_path}/rows/", "write.metadata.path": f"file://{tmp_path}/lists"}
    retention = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    catalog.create_table("db.t", pa.schema([("id", pa.int64())]), properties=folders | retention)
    ours = Lakeskip("--catalog", uri)
    for number in range(3):
        ours.write("db.t", pa.table({"id": [number]}))
    ours("optimize", "db.t")
    assert sorted(catalog.load_table("db.t").scan().to_arrow()["id"].to_pylist()) == [0, 1, 2]
    assert not list(tmp_path.glob("warehouse/**/*.*")) and len(list(tmp_path.glob("rows/*.parquet"))) == 4
    assert len(list(tmp_path.glob("lists/*.metadata.json"))) == 2


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_a_variant_in_an_input_file_stays_one(table_format, spark, warehouse, settings, tmp_path):
    settings({"spark.sql.variant.writeShredding.enabled": "false"})
    spark.sql("""SELECT 1 id, parse_json('{"a": 7}') v""").write.parquet(str(tmp_path / "in"))
    table = Shared(spark, warehouse, f"variant_in_{table_format}", table_format)
    lakeskip("write", table.folder, tmp_path / "in", "--format", table_format)
    assert table.sql("SELECT variant_get(v, '$.a', 'int') FROM {}").first()[0] == 7


def test_intervals_in_an_input_file_are_not_stored_as_bare_numbers(spark, tmp_path):
    spark.sql("SELECT INTERVAL 2 DAYS lasted").write.parquet(str(tmp_path / "in"))
    assert "`lasted` holds Spark's intervals" in lakeskip.refusal("write", tmp_path / "t", tmp_path / "in")
