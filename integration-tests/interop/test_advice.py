"""Advice on real workloads, and maintained tables in other engines' hands."""

import os
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable

import lakeskip as package
from harness import dashboards, data, usage, workloads
from harness.cli import lakeskip
from harness.peers import DeltaRs
from harness.spark import files_opened


@pytest.mark.parametrize(("case", "table_format"), [(workloads.WIDE, "iceberg"), (workloads.FLIGHTS, "delta")])
def test_the_prediction_holds_for_queries_that_it_did_not_see(tmp_path, case, table_format):
    table = case.write(tmp_path, table_format)
    seen = workloads.saved_queries(case.queries(seed=1), tmp_path / "seen.sql")
    options = ["--workload", seen, "--target-file-size", lakeskip("files", table)["bytes_kept"] // 64]
    advice = lakeskip("advise", table, *options)
    assert set(case.filtered) <= set(advice["stats_columns"])
    assert lakeskip("maintain", table, *options)["committed"]
    measured = workloads.bytes_read(table, case.predicates(seed=2))
    assert advice["bytes_read_predicted"] == pytest.approx(measured, rel=0.2)
    assert measured < advice["bytes_read_now"] / 3
    assert not lakeskip("maintain", table, "--workload", seen)["committed"]


def test_maintain_takes_nothing_from_what_delta_rs_collects(tmp_path):
    """It keeps longer string bounds than we do, and counts a struct as one of its 32 columns."""
    peer, url = DeltaRs(tmp_path), "https://shop.example.com/catalogue/items/{:06}".format

    def append(first):
        ids = range(first, first + 100)
        wide = [{f"m{member}": 0 for member in range(32)}] * 100
        peer.append(pa.table({"url": [url(n) for n in ids], "price": [0.5] * 100, "s": wide, "c0": ids, "c1": ids}))

    for first in range(0, 500, 100):
        append(first)
    (queries := tmp_path / "queries.sql").write_text("c1 = 5")
    assert lakeskip("maintain", peer.name, "--workload", queries)["tables"][0]["files_updated"] == 5
    append(500)
    assert (peer.kept(f"url = '{url(205)}'"), peer.kept("c0 = 205")) == (1, 1)


def spark_table(spark, warehouse, table_format, name):
    """105 columns, so that `key` is past what either format collects by itself."""
    folder = warehouse / "db" / name
    table = f"delta.`{folder}`" if table_format == "delta" else f"ice.db.{name}"
    filler = ", ".join(f"0 AS c{n}" for n in range(103))
    rows = f"SELECT id, {filler}, id * 7919 % 1009 AS key FROM range({{}}, {{}}, 1, 4)"
    spark.sql(f"CREATE TABLE {table} USING {table_format} AS {rows.format(0, 40_000)}")
    return folder, table, rows


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_spark_follows_maintain_and_its_cleaning_spares_the_record(spark, warehouse, table_format):
    folder, table, rows = spark_table(spark, warehouse, table_format, name := f"predictive_{table_format}")
    lakeskip("sql", f"ALTER TABLE '{folder}' ENABLE PREDICTIVE OPTIMIZATION")
    for key in range(5):
        lakeskip("scan", folder, "--count", "--where", f"key = {key}")
    record = sorted((folder / "_lakeskip/workload").iterdir())
    (stray := folder / "stray.parquet").touch()
    for path in [*record, stray]:
        os.utime(path, (long_ago := time.time() - 30 * 86_400, long_ago))
    if table_format == "delta":
        spark.sql(f"VACUUM {table}")
        DeltaTable(folder).vacuum(dry_run=False, full=True)
    else:
        spark.sql(f"CALL ice.system.remove_orphan_files('db.{name}')")
    assert record and all(path.exists() for path in record) and not stray.exists()

    advice = lakeskip("maintain", folder, "--target-file-size=20k")["tables"][0]["advice"]
    assert (advice["evidence"], advice["zorder_by"]) == ("record", ["key"])
    assert files_opened(spark, table, "key = 500") == 1 < lakeskip("files", folder)["files_total"]
    spark.sql(f"INSERT INTO {table} {rows.format(40_000, 40_100)}")
    assert {own["coverage"] for own in lakeskip("stats", folder)["columns"] if own["name"] in ("id", "key")} == {1}
    assert spark.sql(f"SELECT count(DISTINCT id), count(*) FROM {table}").first() == (40_100, 40_100)


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_an_order_that_was_chosen_in_spark_stands(spark, warehouse, tmp_path, table_format):
    folder = warehouse / "db" / (name := f"ordered_{table_format}")
    lakeskip.write(folder, data.events(0, 50_000), "--format", table_format, "--max-rows-per-file=2000")
    if table_format == "delta":
        spark.sql(f"OPTIMIZE delta.`{folder}` ZORDER BY (id)")
    else:
        spark.sql(f"ALTER TABLE ice.db.{name} WRITE ORDERED BY id")
    (queries := tmp_path / "queries.sql").write_text("\n".join(f"key = {key}" for key in range(20)))
    options = ["--workload", queries, "--target-file-size=8k"]
    assert lakeskip("advise", folder, *options)["zorder_by"] == ["key"]
    assert not lakeskip("maintain", folder, *options)["committed"]


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_spark_skips_in_a_fitted_layout_and_keeps_its_queries(spark, warehouse, tmp_path, table_format):
    folder = warehouse / "db" / (name := f"fitted_{table_format}")
    table = f"delta.`{folder}`" if table_format == "delta" else f"ice.db.{name}"
    rows = dashboards.event_rows(range(dashboards.DAYS), 2000)
    lakeskip.write(folder, rows.append_column("id", pa.array(range(len(rows)))), "--format", table_format)
    seen = workloads.saved_queries(dashboards.EVENTS.queries(seed=1), tmp_path / "seen.sql")
    options = ["--workload", seen, "--table-name=events", "--target-file-size=64k"]
    on_executors = package.open(folder).maintain(seen, table_name="events", target_file_size="64k", spark=spark)
    assert on_executors["advice"]["is_fitted"]
    unseen = dashboards.EVENTS.predicates(seed=2)[:10]
    opened = [files_opened(spark, table, predicate) for predicate in unseen]
    assert opened == [lakeskip.kept(folder, predicate) for predicate in unseen]
    assert sum(opened) / len(unseen) < 0.12 * lakeskip("files", folder)["files_total"]

    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('team' = 'web')")
    assert not lakeskip("maintain", folder, *options)["committed"]
    assert spark.sql(f"SELECT count(DISTINCT id), count(*) FROM {table}").first() == (len(rows), len(rows))


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_a_join_finds_the_table_beside_it_and_no_other(tmp_path, table_format):
    keys = pa.table({"k": range(1009), "band": [key // 50 for key in range(1009)]})
    for folder, rows in [("db/facts", data.events(0, 50_000)), ("db/bands", keys), ("elsewhere", keys)]:
        lakeskip.write(tmp_path / folder, rows, "--format", table_format)
    for other, joined_reads in [("bands", 20), (f"delta.`{tmp_path}/elsewhere`", 0)]:
        joins = [f"SELECT * FROM facts JOIN {other} b ON key = b.k WHERE band = {band}" for band in range(20)]
        (queries := tmp_path / "queries.sql").write_text(";".join(joins))
        advice = lakeskip("advise", tmp_path / "db/facts", "--workload", queries, "--target-file-size=8k")
        assert (advice["workload"]["joined_reads"], advice["zorder_by"]) == (
            joined_reads,
            ["key"] if joined_reads else [],
        )


def test_advice_on_a_thousand_queries_stays_within_the_memory_limit(tmp_path):
    table = dashboards.EVENTS.write(tmp_path, "delta")
    queries = [query for seed in range(4) for query in dashboards.EVENTS.queries(seed)]
    options = ["--workload", workloads.saved_queries(queries, tmp_path / "seen.sql"), "--target-file-size=512k"]
    run = usage.run(lakeskip.command("advise", table, *options, "--memory-limit=128MiB", "--json"))
    assert run.report["is_fitted"] and run.mebibytes <= 1.25 * 128, run.mebibytes
