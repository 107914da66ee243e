"""Tables from other projects' test data. LAKESKIP_TEST_TABLES names a folder with them and their tables.json."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable

from harness.cli import canonical, lakeskip

FOLDER = os.environ.get("LAKESKIP_TEST_TABLES")
TABLES = json.loads(Path(FOLDER, "tables.json").read_text()) if FOLDER else []
UNREADABLE = {"iceberg_mixed_file_format_test": "ORC"}
UNCHANGEABLE = {"table_with_liquid_clustering": "the feature liquid"}
# Its log gives bounds and no nulls for a column that its files lack.
WRONG_STATISTICS = {"parsed-stats": "ts_col"}
# PyIceberg rounds a double that it fills in from the partition to a float.
MISREAD_BY_PEER = {"iceberg_alltypes_part": "p_double"}

pytestmark = pytest.mark.skipif(not FOLDER, reason="LAKESKIP_TEST_TABLES is not set")


class MovedFiles(PyArrowFileIO):
    """Opens a table's files where they now are, and never where its metadata says."""

    def __init__(self, recorded, folder):
        super().__init__({})
        self.recorded, self.folder = recorded.removeprefix("./").rstrip("/"), folder

    def new_input(self, location):
        relative = location.removeprefix("./").removeprefix(self.recorded)
        assert relative != location.removeprefix("./"), location
        path = f"{self.folder}/{relative.lstrip('/')}"
        return PyArrowFile(location, path, pa.fs.LocalFileSystem())


def independent_rows(entry, folder):
    """The rows by a reader that is known to read this table; None if there is none."""
    if "delta-rs" in entry["readers_that_agree"]:
        return canonical(pa.table(DeltaTable(folder).scan().read_all()))
    if "pyiceberg" in entry["readers_that_agree"]:
        newest = max(folder.glob("metadata/v*.metadata.json"), key=lambda file: int(file.name[1:].split(".")[0]))
        metadata = FromInputFile.table_metadata(PyArrowFileIO().new_input(str(newest)))
        files = MovedFiles(entry["location"], folder)
        rows = StaticTable(("moved", "table"), metadata, str(newest), files, None).scan().to_arrow()
        return canonical(
            rows.select([name for name in rows.column_names if name != MISREAD_BY_PEER.get(entry["name"])])
        )
    return None


def literal(value):
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


def predicates(folder, columns):
    for name in columns:
        column = lakeskip.scan(folder, "--columns", name).column(0)
        values = pc.unique(column.cast(getattr(column.type, "storage_type", column.type)).drop_null()).sort()
        yield f"{name} IS NULL"
        for place in {0, len(values) // 2, len(values) - 1} if len(values) else []:
            value = values[place]
            text = literal(value.cast(pa.string()).as_py() if pa.types.is_temporal(value.type) else value.as_py())
            yield from (f"{name} {operator} {text}" for operator in ("=", "!=", "<", ">="))


def assert_skipping_changes_nothing(folder, columns):
    for predicate in predicates(folder, columns):
        pruned, whole = (
            lakeskip("scan", folder, "--where", predicate, *more)["rows"] for more in ([], ["--no-skipping"])
        )
        assert pruned == whole and (whole or " = " not in predicate), predicate


@pytest.mark.parametrize("entry", TABLES or [None], ids=lambda entry: entry and entry["name"])
def test_table(entry, tmp_path):
    folder = Path(shutil.copytree(Path(FOLDER, entry["dir"]), tmp_path / "table"))
    folder.chmod(0o755)
    if entry["format"] == "iceberg":
        current = folder / entry["current_metadata"]
        assert lakeskip("files", current)["files_total"] == entry["live_files"]
        if not current.name.startswith("v"):
            assert "--catalog" in lakeskip.refusal("optimize", folder)
            shutil.copy(current, folder / "metadata/v1.metadata.json")
    assert lakeskip("files", folder)["files_total"] == entry["live_files"]
    assert lakeskip("scan", folder, "--count")["count"] == entry["rows"]
    if entry["name"] in UNREADABLE:
        assert UNREADABLE[entry["name"]] in lakeskip.refusal("scan", folder)
        return

    rows, theirs = sorted(map(json.dumps, lakeskip("scan", folder)["rows"])), independent_rows(entry, folder)
    assert len(rows) == entry["rows"]
    orderable = [
        c for c in lakeskip("stats", folder)["columns"] if not c["type"].startswith(("array", "map", "variant", "void"))
    ]
    columns = [column["name"] for column in orderable]
    if wrong := WRONG_STATISTICS.get(entry["name"]):
        assert {fault["column"] for fault in json.loads(lakeskip.attempt("verify", folder).stdout)["faults"]} == {wrong}
        for command in (["analyze"], ["optimize", "--full"]):
            assert f"lacks the column {wrong}" in lakeskip.refusal(*command, folder)
        return
    assert_skipping_changes_nothing(folder, columns)
    if entry["name"] in UNCHANGEABLE:
        assert UNCHANGEABLE[entry["name"]] in lakeskip.refusal("optimize", folder)
        return

    detail = lakeskip("sql", f"DESCRIBE DETAIL '{folder}'")
    keys = [c["name"] for c in orderable if c["selected"] and c["name"] not in detail["partition_by"]][:2]
    for command in (["analyze"], ["optimize", "--full", *(f"--zorder-by={key}" for key in keys)]):
        lakeskip(*command, folder)
        assert sorted(map(json.dumps, lakeskip("scan", folder)["rows"])) == rows, command
        assert independent_rows(entry, folder) == theirs, command
        assert lakeskip("verify", folder)["faults"] == [], command
    assert_skipping_changes_nothing(folder, columns[:3])
