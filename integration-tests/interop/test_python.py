"""The installed Python package."""

import contextlib
import datetime as dt
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lakeskip
from harness import data
from harness.cli import Lakeskip
from harness.peers import PyIceberg
from harness.proxy import Proxy

ROWS = pa.table({"id": [1, 2, 3], "name": ["é", None, ""], "x": [0.5, None, -1.0], "day": [dt.date(2024, 1, 2)] * 3})


def duck():
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def through_duckdb(scan):
    return pa.table(duck().sql("SELECT * FROM scan"))


LIBRARIES = {
    "pyarrow": (lambda: ROWS, pa.table),
    "pandas": (ROWS.to_pandas, lambda scan: pa.table(pd.DataFrame.from_arrow(scan))),
    "polars": (lambda: pl.from_arrow(ROWS), lambda scan: pl.DataFrame(scan).to_arrow()),
    "duckdb": (lambda: duck().from_arrow(ROWS), through_duckdb),
}


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_rows_go_in_and_out(tmp_path, library, table_format):
    give, take = LIBRARIES[library]
    assert lakeskip.write(tmp_path / "t", give(), format=table_format, max_rows_per_file=1).files_added == 3
    scan = lakeskip.open(tmp_path / "t").scan(where="id > 1")
    assert take(scan).to_pylist() == take(scan).to_pylist() == ROWS.to_pylist()[1:]
    lakeskip.write(tmp_path / "copy", scan)
    assert pa.table(lakeskip.open(tmp_path / "copy").scan(columns="x, id")) == ROWS.select(["x", "id"])[1:]


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_the_whole_job_gives_the_commands_reports(tmp_path, store, table_format):
    path, options = (store.new_location(), {"storage_options": store.options}) if store else (tmp_path / "t", {})
    command, properties = Lakeskip(*(store.flags if store else [])), {f"{table_format}.dataSkippingNumIndexedCols": 0}
    rows, layout = data.events(0, 9000), {"partition_by": ["part"], "max_rows_per_file": 300}
    lakeskip.write(path, rows, format=table_format, properties=properties, **layout, **options)
    table = lakeskip.open(path, memory_limit="256MiB", threads=2, **options)
    assert table.set_properties({f"{table_format}.dataSkippingStatsColumns": "id, key"}).committed
    assert (table.analyze().files_updated, table.files("id < 3").files_kept) == (30, 3)
    assert table.optimize(zorder_by=["key"], where="part = 1", max_rows_per_file=300).files_removed == 10
    assert table.files(where="part = 1 AND key = 5") == command("files", path, "--where=part = 1 AND key = 5")
    assert (table.explain("key = 5"), table.stats()) == (
        command("explain", path, "--where=key = 5"),
        command("stats", path),
    )
    assert table.advise(workload=["key = 5 -- one", "key = 7"]).workload["filtered_reads"] == 2
    history = pd.DataFrame({"user": ["a", "b"], "QUERY_TEXT": ["key = 5 -- one", "key\nIN (7, 8)"]})
    history.to_csv(tmp_path / "history.csv")
    history.to_json(tmp_path / "history.json", orient="records", indent=2)
    for export in ("history.csv", "history.json"):
        assert table.advise(workload=tmp_path / export) == table.advise(workload=history["QUERY_TEXT"])
    assert table.maintain(workload="key = 5; key = 7", target_file_size="1k").committed
    assert (table.verify().faults, table.count(), table.version) == ([], 9000, table.history().history[0]["version"])
    both = lakeskip.sql(f"SHOW TBLPROPERTIES '{path}'; DESCRIBE DETAIL '{path}'", **options)
    assert both.results == [{"properties": table.properties}, table.detail()]


def written(path, rows):
    lakeskip.write(path, rows)
    return pa.table(lakeskip.open(path).scan()).to_pylist()


@pytest.mark.parametrize("ids", [[101, 102, 103], [1, 5, 7]])
def test_a_named_index_is_a_column_and_another_is_not(tmp_path, ids):
    frame = pd.DataFrame({"id": ids, "v": list("abc")})
    for number, rows in enumerate([frame.set_index("id"), frame.set_index("id", drop=False), frame.iloc[[0, 1, 2]]]):
        assert written(tmp_path / str(number), rows) == frame.to_dict("records")


def test_values_that_an_export_would_change_are_refused(tmp_path):
    numbered = pd.DataFrame({"v": ["a", "b"]}, index=pd.RangeIndex(5, 7, name="id"))
    periods = pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")})
    numbered.to_parquet(tmp_path / "numbered.parquet")
    periods.to_parquet(tmp_path / "periods.parquet")
    for words, rows in [
        ("reset_index", pa.table(numbered)),
        ("reset_index", tmp_path / "numbered.parquet"),
        ("to_timestamp", periods),
        ("to_timestamp", tmp_path / "periods.parquet"),
        ("Python objects", pl.DataFrame({"o": [object()]})),
        ("standard types", pd.Series([1])),
        ("null as a whole", pd.Series([{"a": 1}, None])),
        (
            "reader's schema",
            pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), ROWS.select([2]).to_batches()),
        ),
    ]:
        with pytest.raises(lakeskip.LakeskipError, match=words):
            lakeskip.write(tmp_path / "t", rows)
    with pytest.raises(lakeskip.NotFoundError):
        lakeskip.open(tmp_path / "t")


def test_slices_of_nested_structs_and_untyped_nulls_go_in(tmp_path):
    pairs = pa.array([[{"x": n}, None] for n in range(4)], pa.list_(pa.struct({"x": pa.int64()}), 2))
    rows = pa.table({"id": range(4), "c": [{"a": {"x": n}} for n in range(4)], "pair": pairs})
    assert written(tmp_path / "t", rows[1:]) == rows.to_pylist()[1:]
    assert written(tmp_path / "column", rows["c"][2:]) == rows["c"].to_pylist()[2:]
    assert written(tmp_path / "u", rows.to_reader(max_chunksize=3)) == rows.to_pylist()
    assert written(tmp_path / "u", pl.DataFrame({"id": [9], "c": [None]}))[-1] == {"id": 9, "c": None, "pair": None}


def test_only_a_change_moves_a_table_on(tmp_path):
    for _ in range(2):
        lakeskip.write(tmp_path / "t", ROWS)
    table = lakeskip.open(tmp_path / "t", at_version=0)
    assert table.optimize(dry_run=True).files_removed == 2 and not table.maintain(dry_run=True).committed
    assert (table.version, table.optimize(pd.Index(["id", "x"])).committed, table.version) == (0, True, 2)


def test_tasks_outlast_the_metadata_that_another_writer_deletes(tmp_path):
    (real := tmp_path / "real%20folder").mkdir()
    (link := tmp_path / "link").symlink_to(real)
    peer = PyIceberg(link)
    properties = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    theirs = peer.catalog.create_table(peer.name, data.events(0, 1).schema, properties=properties)
    appended = []

    def append():
        theirs.append(data.events(100 * len(appended), 100))
        appended.append(100)

    def beside_a_writer(run, tasks):
        append()
        append()
        return map(run, tasks)

    for _ in range(8):
        append()
    table = lakeskip.open(peer.name, catalog=f"sqlite:///{link}/catalog.db")
    assert table.optimize("key", max_rows_per_file=100, map_tasks=beside_a_writer, slots=1).files_removed == 8
    assert sorted(theirs.refresh().scan().to_arrow()["id"].to_pylist()) == list(range(sum(appended)))


def test_a_catalogs_table_and_a_process_pool(tmp_path):
    peer = PyIceberg(tmp_path)
    peer.ours.write(peer.name, data.events(0, 6000), "--max-rows-per-file=500")
    table = lakeskip.open(peer.name, catalog=f"sqlite:///{tmp_path}/catalog.db")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert table.optimize("key", max_rows_per_file=1000, map_tasks=pool.map).committed
    assert table.files("key = 5").files_kept == 1
    assert sorted(peer.catalog.load_table(peer.name).scan().to_arrow()["id"].to_pylist()) == list(range(6000))


def test_errors_have_types(tmp_path):
    lakeskip.write(path := tmp_path / "t", ROWS)
    table = lakeskip.open(path)

    def failing():
        yield from ROWS.to_batches()
        raise RuntimeError("the producer broke")

    for error, words, attempt in [
        (lakeskip.NotFoundError, "no table at", lambda: lakeskip.open(tmp_path / "none")),
        (lakeskip.NotFoundError, "queries.sql", lambda: table.advise(workload="queries.sql")),
        (lakeskip.NotFoundError, "queries.sql", lambda: table.advise(workload="my folder/queries.sql")),
        (lakeskip.InvalidArgumentError, "limit is -1", lambda: table.scan(limit=-1)),
        (lakeskip.InvalidArgumentError, "give an int", lambda: table.optimize(max_rows_per_file=1e6)),
        (lakeskip.InvalidArgumentError, "unset_properties", lambda: table.set_properties({"a": None})),
        (lakeskip.InvalidArgumentError, "did you mean name", lambda: table.scan(where="nmae = 'a'")),
        (lakeskip.InvalidArgumentError, "not a size", lambda: table.optimize(target_file_size="big")),
        (lakeskip.InvalidArgumentError, "not a size", lambda: lakeskip.open(path, memory_limit="lots")),
        (lakeskip.InvalidArgumentError, "not a format", lambda: lakeskip.write(path, ROWS, format="hudi")),
        (lakeskip.InvalidDataError, "do not fit", lambda: lakeskip.write(path, pa.table({"other": [1]}))),
        (
            lakeskip.LakeskipError,
            "broke",
            lambda: lakeskip.write(path, pa.RecordBatchReader.from_batches(ROWS.schema, failing())),
        ),
        (ZeroDivisionError, "zero", lambda: table.analyze(map_tasks=lambda run, tasks: 1 / 0)),
        (TypeError, "cannot write a dict", lambda: lakeskip.write(path, {"id": [1]})),
        (TypeError, "storage_option'", lambda: lakeskip.open(path, storage_option={})),
    ]:
        with pytest.raises(error, match=words):
            attempt()
    assert lakeskip.open(path).version == 0

    Path(table.files().files[0]["path"]).write_bytes(b"PAR1")
    with pytest.raises(lakeskip.CorruptError, match="cannot read"):
        table.analyze(map_tasks=map)
    with pytest.raises(pa.ArrowException, match="cannot read"):
        pa.table(table.scan())


def test_reports_print_as_text(tmp_path):
    lakeskip.write(tmp_path / "t", pa.table({"<b>": [1]}), format="iceberg")
    report = lakeskip.open(tmp_path / "t").stats()
    assert repr(report).startswith("column") and "&lt;b&gt;" in report._repr_html_()
    assert json.loads(json.dumps(report)) == pickle.loads(pickle.dumps(report)) == report


def test_ctrl_c_stops_an_operation_while_other_threads_run(minio):
    """The proxy is a Python thread, so nothing gets through it unless the GIL is released."""
    lakeskip.write(
        path := minio.new_location(), data.events(0, 20_000), max_rows_per_file=500, storage_options=minio.options
    )
    before, first, is_writing = minio.names(path), threading.Lock(), True

    def interrupt(method, request, forward):
        if (
            method == ("PUT" if is_writing else "GET")
            and request.endswith(".parquet")
            and first.acquire(blocking=False)
        ):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        return forward()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Proxy(minio.port, interrupt) as proxy:
            table = lakeskip.open(path, storage_options=minio.options | {"aws_endpoint": proxy.address})
            with pytest.raises(KeyboardInterrupt):
                table.optimize(zorder_by="key", max_rows_per_file=100)
            assert minio.names(path) == before
            first, is_writing = threading.Lock(), False
            # The open table has kept its small files.
            table = lakeskip.open(path, storage_options=minio.options | {"aws_endpoint": proxy.address})
            # The reader stops with an error of its own, and forgiving that does not swallow the Ctrl-C.
            with pytest.raises(KeyboardInterrupt) as raised, contextlib.suppress(pa.ArrowException):
                pa.table(table.scan())
            assert isinstance(raised.value.__context__, pa.ArrowException)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_fork_is_refused_rather_than_left_to_hang(tmp_path):
    script = "import lakeskip, os, pyarrow as pa\nlakeskip.write('t', pa.table({'a': [1]}))\n"
    script += "os.wait() if os.fork() else lakeskip.open('t')"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "UnsupportedError" in ran.stderr and "spawn" in ran.stderr


def test_the_package_installs_the_command(tmp_path):
    command = Path(sys.executable).with_name("lakeskip")
    lakeskip.write(tmp_path / "t", ROWS)
    assert subprocess.check_output([command, "scan", tmp_path / "t", "--count"]) == b"3\n"
    assert subprocess.run([command, "files", tmp_path / "t", "--where=("], capture_output=True).returncode == 2


def test_scans_that_nobody_reads_hold_no_thread(tmp_path):
    lakeskip.write(tmp_path / "t", data.events(0, 50), max_rows_per_file=5)
    table = lakeskip.open(tmp_path / "t")
    scans = [table.scan() for _ in range(600)]
    assert len(os.listdir("/proc/self/task")) < 300 and pa.table(scans[0]).num_rows == 50


def test_a_password_in_a_location_is_refused_unseen(minio):
    with pytest.raises(lakeskip.InvalidArgumentError, match="password") as refusal:
        lakeskip.open("s3://key:hush/hush@lake/t", storage_options=minio.options)
    assert "hush" not in str(refusal.value)
