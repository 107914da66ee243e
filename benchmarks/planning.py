"""Opening and pruning large tables that have metadata only, and the requests that work on S3 makes."""

import collections
import datetime as dt
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from harness import data, servers
from harness.cli import Lakeskip
from harness.peers import PyIceberg
from harness.proxy import Proxy
from measure import Rows, in_turn, ours, theirs

SCHEMA = pa.schema(
    [("id", pa.int64()), ("user", pa.int64()), ("n", pa.int32()), ("x", pa.float64())]
    + [("day", pa.date32()), ("ts", pa.timestamp("us", "UTC")), ("kind", pa.string()), ("url", pa.string())]
)
PREDICATE = "id >= 5000000 AND id < 5100000"


def bounds(file: int, end: int) -> list[Any]:
    """The minima (end 0) or maxima (end 1) of a file's columns."""
    moment = dt.datetime(2024, 1, 1, tzinfo=dt.UTC) + dt.timedelta(minutes=file + end)
    numbers = [file * 1000 + 999 * end, file * 7919 % 100_003 + 10**9 * end, file % 97 + 900 * end, file / 7 + end]
    return [*numbers, moment.date(), moment, ["click", "view"][end], f"https://example.com/{end}/page/{file}"]


def delta_table(folder: Path, files: int) -> str:
    DeltaTable.create(folder, SCHEMA)
    for version, first in enumerate(range(0, files, 50_000), 1):
        with (folder / f"_delta_log/{version:020}.json").open("w") as commit:
            for file in range(first, first + 50_000):
                low, high = (dict(zip(SCHEMA.names, bounds(file, end), strict=True)) for end in (0, 1))
                stats = {"numRecords": 1000, "minValues": low, "maxValues": high, "nullCount": dict.fromkeys(low, 0)}
                text = json.dumps(stats, separators=(",", ":"), default=lambda value: value.isoformat())
                add = {"path": f"part-{uuid.uuid4()}.parquet", "partitionValues": {}, "size": 1 << 20, "stats": text}
                print(json.dumps({"add": add | {"modificationTime": 1, "dataChange": True}}), file=commit)
    DeltaTable(folder).create_checkpoint()
    return str(folder)


def iceberg_table(folder: Path, files: int) -> str:
    table = PyIceberg(folder).catalog.create_table(PyIceberg.name, SCHEMA)
    fields: Any = table.schema().fields
    for first in range(0, files, 5000):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for file in range(first, first + 5000):
                low, high = (
                    {f.field_id: to_bytes(f.field_type, v) for f, v in zip(fields, bounds(file, end), strict=True)}
                    for end in (0, 1)
                )
                entry = DataFile.from_args(
                    content=DataFileContent.DATA,
                    file_path=f"{table.location()}/data/{uuid.uuid4()}.parquet",
                    file_format=FileFormat.PARQUET,
                    partition=Record(),
                    record_count=1000,
                    file_size_in_bytes=1 << 20,
                    column_sizes=dict.fromkeys(low, 1 << 17),
                    value_counts=dict.fromkeys(low, 1000),
                    null_value_counts=dict.fromkeys(low, 0),
                    lower_bounds=low,
                    upper_bounds=high,
                )
                entry.spec_id = 0
                append.append_data_file(entry)
    return str(table.metadata_location)


def generated_once(generate: Callable[[Path, int], str], files: int) -> str:
    folder = Path(os.environ["LAKESKIP_CACHE"], f"{generate.__name__}_{files}")
    if not (note := folder / "location").exists():
        folder.mkdir()
        note.write_text(generate(folder, files))
    return note.read_text()


def open_and_prune(_: Path) -> Rows:
    def contest(name: str, job: str, table: str) -> dict[str, object]:
        their_run, our_run = in_turn(
            lambda: theirs(job, table, PREDICATE), lambda: ours("files", table, "--where", PREDICATE)
        )
        assert their_run.report == our_run.report["files_kept"] == 100
        speed, memory = their_run.seconds / our_run.seconds, our_run.mebibytes / their_run.mebibytes
        return {
            "Table": name,
            "Peer": their_run,
            "lakeskip": our_run,
            "Speed": f"{speed:.1f}x",
            "Memory": f"{memory:.2f}x",
        }

    yield contest("Delta, 1,000,000 files, against delta-rs", "delta_plan", generated_once(delta_table, 1_000_000))
    yield contest("Iceberg, 100,000 files, against PyIceberg", "iceberg_plan", generated_once(iceberg_table, 100_000))


def report(folder: Path) -> Rows:
    table, page = generated_once(iceberg_table, 100_000), folder / "page.html"
    (run,) = in_turn(lambda: ours("report", table, "--where", PREDICATE, "--output", page))
    yield {"Table": "Iceberg, 100,000 files", "report": run, "Page": f"{page.stat().st_size >> 10} KiB"}


def requests(folder: Path) -> Rows:
    minio = servers.Minio(folder)
    try:
        with Proxy(minio.port) as proxy:
            counted = Lakeskip(*minio.flags, f"--storage-option=aws_endpoint={proxy.address}")
            for table_format in ("delta", "iceberg"):
                counted.write(
                    table := minio.new_location(), data.flights(), "--format", table_format, "--max-rows-per-file=5263"
                )
                for command in (
                    ["files", "--where=dest = 'SFO'"],
                    ["optimize", "--zorder-by=dest,dep_delay", "--max-rows-per-file=5263"],
                ):
                    proxy.requests.clear()
                    report = counted(*command, table)
                    kinds = collections.Counter(
                        "LIST" if "list-type" in path else method for method, path in proxy.requests
                    )
                    files = report.get("files_total") or f"{report['files_removed']} to {report['files_added']}"
                    counts = {kind: kinds[kind] for kind in ("LIST", "GET", "HEAD", "PUT", "POST", "DELETE")}
                    yield {"Work": f"{table_format} {command[0]}", "Files": files, **counts}
    finally:
        minio.stop()
