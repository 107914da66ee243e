"""Commands stay within 1.25 times the memory limit on tables of awkward shapes."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.table import StaticTable
from pyiceberg.typedef import Record

import lakeskip as package
from harness import data, usage
from harness.cli import lakeskip

PATH_FIELD, POSITION_FIELD = 2147483546, 2147483545


def assert_within(mebibytes, *arguments):
    run = usage.run(lakeskip.command(*arguments, f"--memory-limit={mebibytes}MiB", "--json"))
    assert run.mebibytes <= 1.25 * mebibytes, arguments


def test_large_rows_under_few_keys(tmp_path):
    """One cell gets 570 MiB, as it is planned for rows of the mean size."""
    lakeskip.write(tmp_path, data.payloads(1_000_000, 0.006, 100_000))
    assert_within(256, "optimize", tmp_path, "--zorder-by=a")
    assert lakeskip("scan", tmp_path, "--count", "--no-skipping")["count"] == 1_000_000


SLOW_CONSUMER = """
import json, sys, time
import pyarrow as pa
import lakeskip

def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) >> 10

before, rows = peak(), 0
table = lakeskip.open(sys.argv[1], storage_options=json.loads(sys.argv[2]), memory_limit="128MiB")
for batch in pa.RecordBatchReader.from_stream(table.scan()):
    time.sleep(0 if rows else 3)
    rows += batch.num_rows
print(json.dumps({"rows": rows, "mebibytes": peak() - before}))
"""


def test_a_slow_consumer_holds_reading_ahead_back(minio):
    """There are 400 MB to read ahead, in files that could all be in flight at once."""
    random, location = np.random.default_rng(6), minio.new_location()
    rows = pa.table({name: random.random(12_500_000) for name in "abcd"})
    package.write(location, rows, max_rows_per_file=200_000, storage_options=minio.options)
    report = usage.run([sys.executable, "-c", SLOW_CONSUMER, location, json.dumps(minio.options)]).report
    assert report["rows"] == rows.num_rows
    assert report["mebibytes"] <= 128


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_thousands_of_columns(table_format, tmp_path):
    random = np.random.default_rng(5)
    rows = pa.table({f"c{number}": random.integers(1000, size=400) for number in range(3000)})
    pq.write_table(rows, source := tmp_path / "rows.parquet")
    table, copy = tmp_path / "table", tmp_path / "copy.parquet"
    options = ["--format", table_format, f"--property={table_format}.dataSkippingNumIndexedCols=-1"]
    assert_within(128, "write", table, source, "--max-rows-per-file=100", *options)
    assert_within(128, "scan", table, "--output", copy)
    assert_within(128, "verify", table)
    assert_within(128, "analyze", table)
    assert_within(128, "optimize", table, "--zorder-by=c1,c2")
    assert pq.read_table(copy).equals(rows)


class DeleteManifestWriter(manifest.ManifestWriterV2):
    """PyIceberg writes only manifests of data files by itself."""

    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def position_delete_file(path, targets, position):
    def field(name, kind, field_id):
        return pa.field(name, kind, nullable=False, metadata={"PARQUET:field_id": str(field_id)})

    schema = pa.schema([field("file_path", pa.string(), PATH_FIELD), field("pos", pa.int64(), POSITION_FIELD)])
    pq.write_table(pa.table([targets, [position] * len(targets)], schema=schema), path)
    return manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(targets),
        file_size_in_bytes=path.stat().st_size,
    )


def delete_first_and_last_rows(folder, rows_per_file):
    """Adds a delete file for each data file. Each names two files and has no bounds, so it may apply to any."""
    metadata_path = folder / "metadata/v1.metadata.json"
    table = StaticTable.from_metadata(str(metadata_path))
    snapshot = table.current_snapshot()
    paths = sorted(task.file.file_path for task in table.scan().plan_files())
    output = table.io.new_output(str(folder / "metadata/deletes.avro"))
    with DeleteManifestWriter(table.spec(), table.schema(), output, snapshot.snapshot_id, "deflate") as writer:
        for number, path in enumerate(paths):
            targets = sorted({path, paths[-1 - number]})
            position = 0 if number < len(paths) / 2 else rows_per_file - 1
            file = position_delete_file(folder / f"data/delete-{number}.parquet", targets, position)
            writer.add(manifest.ManifestEntry.from_args(status=manifest.ManifestEntryStatus.ADDED, data_file=file))
    manifests = [*snapshot.manifests(table.io), writer.to_manifest_file()]
    output = table.io.new_output(str(folder / "metadata/list.avro"))
    with manifest.write_manifest_list(2, output, snapshot.snapshot_id, None, 1, "deflate") as writer:
        writer.add_manifests(manifests)
    metadata = json.loads(metadata_path.read_text())
    metadata["snapshots"][0]["manifest-list"] = output.location
    metadata_path.write_text(json.dumps(metadata))


def test_thousands_of_position_delete_files(tmp_path):
    ids = np.arange(30_000)
    lakeskip.write(tmp_path, pa.table({"id": ids}), "--format=iceberg", "--max-rows-per-file=10")
    delete_first_and_last_rows(tmp_path, 10)
    assert_within(128, "optimize", tmp_path)
    assert lakeskip.ids(tmp_path) == ids[(ids % 10 != 0) & (ids % 10 != 9)].tolist()
