"""delta-rs and PyIceberg, behind the same few calls."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table

from harness.cli import Lakeskip
from harness.servers import Minio


class DeltaRs:
    """A table that delta-rs and lakeskip share."""

    format = "delta"

    def __init__(self, folder: Path, minio: Minio | None = None) -> None:
        self.name = minio.new_location() if minio else str(folder / "events")
        self.options = minio.options if minio else None
        self.ours = Lakeskip(*(minio.flags if minio else []))

    def table(self) -> DeltaTable:
        return DeltaTable(self.name, storage_options=self.options)

    def append(self, rows: pa.Table, partition_by: str | None = None) -> None:
        write_deltalake(self.name, rows, mode="append", partition_by=partition_by, storage_options=self.options)

    def delete(self, predicate: str) -> None:
        self.table().delete(predicate)

    def read(self, predicate: str | None = None) -> pa.Table:
        return pa.table(self.table().scan(predicate=predicate).read_all())

    def kept(self, predicate: str) -> int:
        return len(self.table().file_uris(file_pruning_predicate=predicate))


class PyIceberg:
    """A table in a SQL catalog that PyIceberg and lakeskip share."""

    format = "iceberg"
    name = "db.events"

    def __init__(self, folder: Path, minio: Minio | None = None) -> None:
        uri, warehouse = f"sqlite:///{folder}/catalog.db", minio.new_location() if minio else f"file://{folder}"
        self.catalog = SqlCatalog("shared", uri=uri, warehouse=warehouse, **(minio.iceberg_properties if minio else {}))
        self.catalog.create_namespace_if_not_exists("db")
        self.ours = Lakeskip("--catalog", uri, "--warehouse", warehouse, *(minio.flags if minio else []))

    def table(self) -> Table:
        return self.catalog.load_table(self.name)

    def append(self, rows: pa.Table, partition_by: str | None = None) -> None:
        if not self.catalog.table_exists(self.name):
            created = self.catalog.create_table(self.name, rows.schema)
            if partition_by:
                created.update_spec().add_identity(partition_by).commit()
        self.table().append(rows)

    def delete(self, predicate: str) -> None:
        self.table().delete(predicate)

    def read(self, predicate: str | None = None) -> pa.Table:
        return self.table().scan(predicate or "true").to_arrow()

    def kept(self, predicate: str) -> int:
        return len(list(self.table().scan(predicate).plan_files()))


class PyIcebergFolder(PyIceberg):
    """A folder table, which PyIceberg can only read."""

    def __init__(self, folder: Path, minio: Minio | None = None) -> None:
        self.name = minio.new_location() if minio else str(folder / "events")
        self.properties = minio.iceberg_properties if minio else {}
        self.ours = Lakeskip(*(minio.flags if minio else []))

    def table(self) -> Table:
        return StaticTable.from_metadata(self.name, self.properties)
