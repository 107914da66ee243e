"""delta-rs and PyIceberg read our tables and skip by our statistics, and we maintain theirs."""

import datetime as dt
import decimal
import uuid

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import convert_to_deltalake

from harness import data
from harness.cli import canonical
from harness.peers import DeltaRs, PyIceberg, PyIcebergFolder


@pytest.fixture(scope="module")
def flights():
    return data.flights()


def same_flights(a, b):
    order = [(name, "ascending") for name in ("time_hour", "carrier", "flight", "origin", "sched_dep_time")]
    return a.select(b.column_names).cast(b.schema).sort_by(order).equals(b.sort_by(order))


def maintain(peer, rows):
    """Runs the job on a table whose statistics lack `distance`, and has the peer check each step."""
    ours, name, predicate = peer.ours, peer.name, "distance > 4000"
    table = name if name == PyIceberg.name else f"'{name}'"
    long_flights = pc.sum(pc.greater(rows["distance"], 4000)).as_py()
    kept = []
    for statement in [
        f"ALTER TABLE {table} SET TBLPROPERTIES ('{peer.format}.dataSkippingStatsColumns' = 'dest')",
        f"ANALYZE TABLE {table} COMPUTE DELTA STATISTICS",
        f"ALTER TABLE {table} SET TBLPROPERTIES ('{peer.format}.dataSkippingStatsColumns' = 'dest, distance')",
        f"ANALYZE TABLE {table} COMPUTE DELTA STATISTICS",
    ]:
        ours("sql", statement)
        assert same_flights(peer.read(), rows), statement
        kept.append(peer.kept("distance > 5000"))
    assert kept[2] > 0 and kept[3] == 0

    ours("optimize", name, "--where", "origin != 'LGA'", "--zorder-by", "distance,dest", "--max-rows-per-file", 8000)
    assert same_flights(peer.read(), rows) and same_flights(ours.scan(name), rows)
    assert peer.read(predicate).num_rows == ours("scan", name, "--where", predicate, "--count")["count"] == long_flights
    assert ours.kept(name, predicate) == peer.kept(predicate) < ours("files", name)["files_total"] / 3
    assert ours("verify", name)["faults"] == []


@pytest.mark.parametrize("kind", [DeltaRs, PyIcebergFolder, PyIceberg])
def test_peers_read_our_table_after_each_step(kind, store, flights, tmp_path):
    peer = kind(tmp_path, store)
    peer.ours.write(peer.name, flights, "--format", peer.format, "--partition-by=origin", "--max-rows-per-file=20000")
    assert same_flights(peer.read(), flights)
    assert peer.kept("month = 3") == peer.ours.kept(peer.name, "month = 3") < 10
    maintain(peer, flights)


@pytest.mark.parametrize("kind", [DeltaRs, PyIceberg])
def test_we_maintain_their_table_and_they_carry_on(kind, store, flights, tmp_path):
    peer = kind(tmp_path, store)
    for start in range(0, flights.num_rows, 100_000):
        peer.append(flights.slice(start, 100_000), partition_by="origin")
    maintain(peer, flights)

    peer.append(flights.slice(0, 10), partition_by="origin")
    peer.delete("distance > 4000")
    peer.ours.write(peer.name, flights.slice(10, 10))
    expected = flights.num_rows + 20 - pc.sum(pc.greater(flights["distance"], 4000)).as_py()
    assert peer.read().num_rows == peer.ours("scan", peer.name, "--count")["count"] == expected
    if kind is PyIceberg:
        assert int(peer.table().current_snapshot().summary["total-records"]) == expected


def every_type():
    moments = [dt.datetime(1969, 12, 31, 23, 59, 59, 999500), dt.datetime(2024, 5, 1, 9, 15, 30, 250731), None]
    return pa.table(
        {
            "id": [1, 2, 3],
            "flag": [True, False, None],
            "ratio": pa.array([0.1, float("inf"), None], pa.float32()),
            "x": [-0.0, float("nan"), None],
            "price": pa.array(
                [decimal.Decimal("-1.50"), decimal.Decimal("9007199254740995.01"), None], pa.decimal128(20, 2)
            ),
            "day": [dt.date(1, 1, 1), dt.date(9999, 12, 31), None],
            "instant": pa.array(moments, pa.timestamp("us", "UTC")),
            "local": moments,
            "Odd Name": ["a b/c%20:é", "😀" * 40, None],
            "raw": [b"\x00\xff", b"", None],
            "nested": [{"a": 1, "b": ["x", None]}, {"a": None, "b": None}, None],
            "lookup": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int32())),
        }
    )


@pytest.mark.parametrize("kind", [DeltaRs, PyIcebergFolder])
@pytest.mark.parametrize("partition_by", [[], ["--partition-by=flag,day,instant,local,Odd Name"]])
def test_peers_read_every_type_through_checkpoints(kind, partition_by, tmp_path):
    peer, rows = kind(tmp_path), every_type()
    for _ in range(11):
        peer.ours.write(peer.name, rows, "--format", peer.format, "--max-rows-per-file=1", *partition_by)
    assert canonical(peer.read()) == sorted(canonical(rows) * 11)
    assert peer.kept("id = 2") == peer.kept("price > 5.00") == peer.read("price > 5.00").num_rows == 11
    peer.ours("optimize", peer.name, "--zorder-by=price,nested.a")
    assert canonical(peer.read()) == sorted(canonical(rows) * 11)


def test_pyiceberg_agrees_on_transforms_and_its_own_types(tmp_path):
    peer, ids = PyIcebergFolder(tmp_path), [uuid.UUID(bytes=bytes([first] * 16)) for first in (0x1A, 0xE4, 0x30)]
    rows = every_type().select(["id", "price", "instant"])
    rows = rows.append_column("u", pa.array([value.bytes for value in ids], pa.uuid()))
    rows = rows.append_column("clock", [[dt.time(1), dt.time(2), None]]).append_column("s", [["abc", "abd", "b"]])
    transforms = "bucket(64, id), truncate(100, price), hour(instant), bucket(64, u), clock, truncate(2, s)"
    options = ["--format=iceberg", "--partition-by", transforms, "--property=iceberg.dataSkippingNumIndexedCols=0"]
    peer.ours.write(peer.name, rows, *options)
    assert canonical(peer.read()) == canonical(rows)
    for predicate in ["id = 2", "price = -1.50", "instant < '1970-01-01T00:00:00+00:00'", f"u = '{ids[1]}'", "s = 'b'"]:
        assert peer.kept(predicate) == peer.ours.kept(peer.name, predicate) == 1, predicate


@pytest.mark.parametrize("kind", [DeltaRs, PyIceberg])
def test_analyze_gives_back_the_rows_that_wrong_bounds_lose(kind, tmp_path):
    """PyArrow writes no bounds for the row group with the long string, and both peers take the other group's."""
    peer, rows = kind(tmp_path), pa.table({"x": ["a"] * 1048576 + ["y"] * 1000 + ["z" * 5000]})
    if kind is DeltaRs:
        (tmp_path / "events").mkdir()
        pq.write_table(rows, tmp_path / "events/a.parquet")
        convert_to_deltalake(peer.name)
    else:
        peer.append(rows)
    assert peer.read("x = 'y'").num_rows == 0

    verified = peer.ours.attempt("verify", peer.name)
    assert verified.returncode == 1 and '"column":"x"' in verified.stdout and "the maximum is" in verified.stdout
    assert peer.ours("analyze", peer.name)["files_updated"] == 1
    assert (
        peer.read("x = 'y'").num_rows == peer.ours("scan", peer.name, "--where", "x = 'y'", "--count")["count"] == 1000
    )
    assert peer.ours("verify", peer.name)["faults"] == []


def test_analyze_makes_delta_rs_find_nan(tmp_path):
    peer = DeltaRs(tmp_path)
    peer.append(pa.table({"x": [1.0, float("nan"), 2.0]}))
    assert peer.kept("x > 5") == 0 and peer.ours.scan(peer.name, "--where", "x > 5").num_rows == 1
    peer.ours("analyze", peer.name)
    assert peer.kept("x > 5") == 1
