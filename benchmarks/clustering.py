"""Writing, ANALYZE and OPTIMIZE on TPC-H lineitem."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import data
from harness import spark as sparks
from harness.cli import lakeskip
from harness.peers import PyIceberg
from harness.usage import Run
from measure import Rows, Snapshot, in_turn, ours, paths, size, theirs

KEY_SETS = ["l_shipdate,l_partkey", "l_shipdate,l_partkey,l_suppkey"]

# Each tool measures its target in its own way. These give each about 64 files of SF1.
OUR_TARGET, DELTA_RS_TARGET, ZAMBONI_TARGET = 2_530_000, 4_000_000, 16_000_000


def our_table(folder: Path, table_format: str = "delta", scale: int = 1) -> Snapshot:
    lakeskip("write", folder, data.lineitem(scale), "--format", table_format, "--target-file-size", OUR_TARGET * scale)
    return Snapshot(folder)


def zorder(table: object, keys: str, *options: object, target: int = OUR_TARGET) -> Run:
    return ours("optimize", table, "--zorder-by", keys, "--target-file-size", target, *options)


def outcome(table: object, keys: str, *options: object) -> dict[str, float]:
    sizes = [file["bytes"] for file in lakeskip("files", table, *options)["files"]]
    return data.layout(paths(table, *options), keys.split(",")) | {
        "bytes": sum(sizes),
        "least": min(sizes),
        "most": max(sizes),
    }


def described(found: dict[str, float]) -> str:
    return f"{found['one_key']:.1%} / {found['all_keys']:.2%} in {found['files']} files"


def against_peers(folder: Path) -> Rows:
    theirs("delta_write", folder / "delta", data.lineitem(), DELTA_RS_TARGET)
    (folder / "iceberg").mkdir()
    catalog = PyIceberg(folder / "iceberg")
    catalog.ours("write", catalog.name, data.lineitem(), "--target-file-size", OUR_TARGET)
    contests: list[tuple[str, str, int, Snapshot, list[object]]] = [
        ("delta-rs", "delta_zorder", DELTA_RS_TARGET, Snapshot(folder / "delta"), [folder / "delta"]),
        (
            "zamboni",
            "zamboni_zorder",
            ZAMBONI_TARGET,
            Snapshot(folder / "iceberg"),
            [catalog.name, *catalog.ours.options],
        ),
    ]
    for contest in contests:
        for keys in KEY_SETS:
            yield against_peer(keys, *contest)


def against_peer(
    keys: str, peer: str, job: str, target: int, input: Snapshot, table: list[object]
) -> dict[str, object]:
    found: dict[str, dict[str, float]] = {}

    def turn(name: str) -> Run:
        folder = input.restore()
        run = theirs(job, folder, keys, target) if name == peer else zorder(table[0], keys, *table[1:])
        found[name] = found.get(name) or outcome(table[0], keys, *table[1:])
        return run

    their_run, our_run = in_turn(lambda: turn(peer), lambda: turn("ours"))
    return {
        "Peer, keys": f"{peer}, {keys.count(',') + 1}",
        "Peer": their_run,
        "lakeskip": our_run,
        "Speed": f"{their_run.seconds / our_run.seconds:.1f}x",
        "Output bytes": f"{found['ours']['bytes'] / found[peer]['bytes']:.2f}x",
        "Peer's layout": described(found[peer]),
        "Our layout": described(found["ours"]),
        "To the limit": f"{found['ours']['to_limit']:.3f}",
        "Files / target": " to ".join(f"{found['ours'][end] / OUR_TARGET:.2f}" for end in ("least", "most")),
    }


def against_spark(folder: Path) -> Rows:
    spark: Any = sparks.start(folder, memory="8g")
    tables = {name: our_table(folder / "db" / name, name) for name in ("delta", "iceberg")}
    spark.conf.set("spark.databricks.delta.optimize.maxFileSize", OUR_TARGET)

    def rewrite(kind: str, keys: str) -> Run:
        table = f"delta.`{tables['iceberg' if kind == 'rewrite_data_files' else 'delta'].restore()}`"
        spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
        statement = f"OPTIMIZE {table} ZORDER BY ({keys})"
        if kind == "liquid clustering":
            spark.sql(f"ALTER TABLE {table} CLUSTER BY ({keys})")
            statement = f"OPTIMIZE {table}"
        elif kind == "rewrite_data_files":
            options = f"map('rewrite-all', 'true', 'target-file-size-bytes', '{OUR_TARGET}')"
            statement = f"CALL ice.system.{kind}('db.iceberg', 'sort', 'zorder({keys})', {options})"
        started = time.perf_counter()
        spark.sql(statement).collect()
        return Run(time.perf_counter() - started, 0, None)

    def contest(kind: str, table: Snapshot, keys: str) -> dict[str, object]:
        (their_run,) = in_turn(lambda: rewrite(kind, keys))
        their_layout = outcome(table.folder, keys)
        # The same number of files as Spark made, so that the layouts compare.
        target = round(OUR_TARGET * 64 / their_layout["files"])
        (our_run,) = in_turn(lambda: zorder(table.restore(), keys, target=target))
        our_layout = outcome(table.folder, keys)
        return {
            "Spark's, keys": f"{kind}, {keys.count(',') + 1}",
            "Spark": f"{their_run.seconds:.1f} s",
            "lakeskip": f"{our_run.seconds:.2f} s",
            "Speed": f"{their_run.seconds / our_run.seconds:.1f}x",
            "Spark's layout": described(their_layout),
            "Our layout": described(our_layout),
            "Fewer rows": " / ".join(f"{their_layout[on] / our_layout[on]:.2f}x" for on in ("one_key", "all_keys")),
        }

    for kind, table in [("ZORDER BY", "delta"), ("liquid clustering", "delta"), ("rewrite_data_files", "iceberg")]:
        if kind != "liquid clustering":
            rewrite(kind, KEY_SETS[0])  # Warms Spark up.
        yield from (contest(kind, tables[table], keys) for keys in KEY_SETS)
    spark.stop()


def under_a_limit(folder: Path) -> Rows:
    table = our_table(folder / "t")

    def contest(keys: str, target: int) -> dict[str, object]:
        free, capped = in_turn(
            lambda: zorder(table.restore(), keys, target=target),
            lambda: zorder(table.restore(), keys, "--memory-limit=256MiB", target=target),
        )
        files = capped.report["files_added"]
        name = f"{keys.count(',') + 1} keys, {files} file{'s' * (files > 1)}"
        return {
            "Output": name,
            "Default": free,
            "256 MiB limit": capped,
            "Time": f"{capped.seconds / free.seconds:.2f}x",
        }

    yield from (
        contest(*case) for case in [(KEY_SETS[0], OUR_TARGET), (KEY_SETS[1], OUR_TARGET), (KEY_SETS[0], 1 << 28)]
    )


def at_ten_times_the_size(folder: Path) -> Rows:
    small, large = our_table(folder / "1"), our_table(folder / "10", scale=10)
    one, ten = in_turn(
        lambda: zorder(small.restore(), KEY_SETS[0], "--memory-limit=1GiB"),
        lambda: zorder(large.restore(), KEY_SETS[0], "--memory-limit=1GiB", target=10 * OUR_TARGET),
    )
    yield {"SF1, 1 GiB limit": one, "SF10, 1 GiB limit": ten, "Time": f"{ten.seconds / one.seconds:.1f}x"}


def awkward_tables() -> Iterator[tuple[str, list[pa.Table], list[str]]]:
    random = np.random.default_rng(1)

    def keyed(rows: int, **more: object) -> pa.Table:
        return pa.table({"a": random.random(rows), "b": random.random(rows)} | more)

    yield (
        "1,000 columns, 60,000 rows",
        [keyed(10_000, **{f"c{n}": random.integers(1000, size=10_000) for n in range(998)})] * 6,
        [],
    )
    texts = [random.bytes(8).hex() * (300_000 // 16) for _ in range(100)]
    yield "9,000 strings of 300 KB: 2.5 GiB in one column", [keyed(100, text=texts) for _ in range(90)], []
    # Written at once, these would make pages of 300 MB, and a page is decoded whole.
    dense = data.payloads(3000, 1, 300_000)
    yield "3,000 strings of 300 KB that hardly compress", [dense.slice(row, 100) for row in range(0, 3000, 100)], []
    yield "The same under 0.3% of the keys of 1,000,000 rows", [data.payloads(1_000_000, 0.003, 300_000)], []
    yield (
        "10,000 partitions, 2,000,000 rows",
        [keyed(2_000_000, part=random.integers(10_000, size=2_000_000))],
        ["--partition-by=part"],
    )
    rows = 6_000_000
    yield (
        "Keys all equal and all null, 6,000,000 rows",
        [keyed(rows, a=np.ones(rows), b=pa.nulls(rows, pa.int64()), c=random.random(rows))],
        [],
    )


def awkward_shapes(folder: Path) -> Rows:
    for name, parts, options in awkward_tables():
        with pq.ParquetWriter(source := folder / "rows.parquet", parts[0].schema) as writer:
            for part in parts:
                writer.write_table(part)
        written = ours("write", table := folder / "t", source, "--memory-limit=256MiB", *options)
        clustered = ours("optimize", table, "--zorder-by=a,b", "--memory-limit=256MiB")
        assert lakeskip("scan", table, "--count")["count"] == sum(part.num_rows for part in parts)
        yield {"Table, under a 256 MiB limit": name, "write": written, "ZORDER on 2 keys": clustered}
        shutil.rmtree(table)


def incremental(folder: Path) -> Rows:
    keys, source = KEY_SETS[0], pq.read_table(data.lineitem())
    source = source.cast(
        pa.schema(f.with_type(pa.string()) if f.type == pa.string_view() else f for f in source.schema)
    )
    order = np.random.default_rng(1).permutation(source.num_rows)

    def append(table: Path, first_percent: int, percent: int) -> int:
        rows = np.sort(order[first_percent * len(order) // 100 : (first_percent + percent) * len(order) // 100])
        return int(lakeskip.write(table, source.take(rows))["bytes_added"])

    for table_format in ("delta", "iceberg"):
        table = our_table(folder / table_format, table_format)
        zorder(table.folder, keys)
        again, clustered = zorder(table.folder, keys), size(table.folder)
        append(table.folder, 0, 1)
        after_one = zorder(table.folder, keys).report["bytes_removed"]

        zorder(table.restore(), keys)
        appended = rewritten = 0
        for step in range(50):
            appended += append(table.folder, 2 * step, 2)
            rewritten += zorder(table.folder, keys).report["bytes_removed"]
        piecemeal = outcome(table.folder, keys)
        zorder(table.folder, keys, "--full")
        full = outcome(table.folder, keys)
        yield {
            "Format": table_format,
            "Again, nothing new": f"{'a' if again.report['committed'] else 'no'} commit, {again.seconds:.2f} s",
            "Rewritten after a 1% append": f"{after_one / clustered:.1%}",
            "50 appends of 2%: rewritten / appended": f"{rewritten / appended:.1f}x",
            "Rows read against --full": " / ".join(
                f"{piecemeal[on] / full[on]:.2f}x" for on in ("one_key", "all_keys")
            ),
        }


def write_and_analyze(folder: Path) -> Rows:
    def empty() -> Path:
        shutil.rmtree(folder / "new", ignore_errors=True)
        return folder / "new"

    their_run, our_run = in_turn(
        lambda: theirs("delta_write", empty(), data.lineitem(), DELTA_RS_TARGET),
        lambda: ours("write", empty(), data.lineitem(), "--target-file-size", OUR_TARGET),
    )
    yield {
        "Work": "write, against delta-rs",
        "Other": their_run,
        "lakeskip": our_run,
        "Speed": f"{their_run.seconds / our_run.seconds:.1f}x",
    }
    lakeskip("sql", f"ALTER TABLE '{folder}/new' SET TBLPROPERTIES (delta.dataSkippingStatsColumns = '{KEY_SETS[1]}')")
    table = Snapshot(folder / "new")
    rewrite, analyze = in_turn(
        lambda: ours("optimize", table.restore(), "--full", "--target-file-size", OUR_TARGET),
        lambda: ours("analyze", table.restore()),
    )
    yield {
        "Work": "ANALYZE of 3 columns, against our plain rewrite",
        "Other": rewrite,
        "lakeskip": analyze,
        "Speed": f"{rewrite.seconds / analyze.seconds:.0f}x",
    }
