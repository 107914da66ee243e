"""What skipping saves: files kept beside the peers, and queries in Polars."""

import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars as pl

import clustering
from harness import data
from harness.cli import lakeskip
from harness.peers import DeltaRs, PyIcebergFolder
from harness.usage import Run
from measure import Rows, in_turn, paths

PREDICATES = [
    "dest = 'SFO'",
    "dest IN ('ABQ', 'XNA')",
    "dest NOT IN ('ATL', 'ORD')",
    "dest LIKE 'S%'",
    "dest NOT LIKE 'M%'",
    "left(dest, 1) = 'B'",
    "lower(dest) = 'sfo'",
    "dep_delay > 120",
    "dep_delay IS NULL",
    "dep_delay / 60 >= 2",
    "abs(dep_delay) <= 1",
    "coalesce(dep_delay, 0) < -10",
    "dep_delay > distance",
    "time_hour >= '2013-12-01T00:00:00+00:00'",
    "date_trunc('month', time_hour) = '2013-03-01T00:00:00+00:00'",
    "year(time_hour) = 2014",
    "dest = 'SFO' AND dep_delay > 120 AND month = 7",
    "dest = 'SFO' OR dep_delay < -20",
    "NOT (dest < 'T' OR month <= 6)",
]


def attempt(count: Callable[[str], int], predicate: str) -> object:
    try:
        return count(predicate)
    except Exception:  # Each peer has its own errors for a predicate that it does not take.
        return "refused"


def files_kept(folder: Path) -> Rows:
    """nycflights13, clustered into Delta. Iceberg gets the same files, by writing them one by one."""
    delta, iceberg = DeltaRs(folder / "delta"), PyIcebergFolder(folder / "iceberg")
    lakeskip.write(delta.name, data.flights())
    lakeskip("optimize", delta.name, "--zorder-by=dest,dep_delay,time_hour", "--max-rows-per-file=2000")
    for path in (files := paths(delta.name)):
        lakeskip("write", iceberg.name, path, "--format=iceberg")
    oracle = duckdb.connect(config={"autoinstall_known_extensions": False})
    oracle.execute("SET TimeZone = 'UTC'")
    oracle.execute("CREATE TABLE flights AS SELECT * FROM read_parquet(?, filename = true)", [files])
    for predicate in PREDICATES:
        yield {
            f"Predicate, on {len(files)} files": f"`{predicate}`",
            "Hold a match": len(oracle.sql(f"SELECT DISTINCT filename FROM flights WHERE {predicate}").fetchall()),
            "lakeskip, Delta": lakeskip.kept(delta.name, predicate),
            "lakeskip, Iceberg": lakeskip.kept(iceberg.name, predicate),
            "delta-rs": attempt(delta.kept, predicate),
            "PyIceberg": attempt(iceberg.kept, predicate),
        }


def queries(folder: Path) -> Rows:
    before, after = (clustering.our_table(folder / name).folder for name in ("before", "after"))
    clustering.zorder(after, clustering.KEY_SETS[0])
    month, parts = (
        pl.col("l_shipdate").is_between(pl.date(1995, 9, 1), pl.date(1995, 9, 30)),
        pl.col("l_partkey") < 2000,
    )

    def revenue(table: Path, condition: pl.Expr) -> Run:
        started = time.perf_counter()
        rows = pl.scan_delta(str(table)).filter(condition)
        result = rows.select((pl.col("l_extendedprice") * (1 - pl.col("l_discount"))).sum()).collect().item()
        return Run(time.perf_counter() - started, 0, result)

    def contest(name: str, condition: pl.Expr) -> dict[str, object]:
        revenue(before, condition)
        slow, quick = in_turn(lambda: revenue(before, condition), lambda: revenue(after, condition))
        assert slow.report == quick.report
        times = {"Before": f"{slow.seconds * 1000:.0f} ms", "After": f"{quick.seconds * 1000:.0f} ms"}
        return {"Revenue in Polars, for": name, **times, "Speed": f"{slow.seconds / quick.seconds:.1f}x"}

    yield from (contest(*case) for case in [("one month", month), ("1% of parts", parts), ("both", month & parts)])
