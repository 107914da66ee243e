"""The lakeskip binary."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


class Lakeskip:
    """Runs commands with the same options each time, such as those of a store or a catalog."""

    def __init__(self, *options: object) -> None:
        self.options = options

    def command(self, *arguments: object) -> list[str]:
        return [os.environ["LAKESKIP"], *map(str, arguments), *map(str, self.options)]

    def attempt(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(*arguments, "--json"), capture_output=True, text=True, timeout=600)

    def __call__(self, *arguments: object) -> Any:
        ran = self.attempt(*arguments)
        assert ran.returncode == 0, f"{arguments}: {ran.stderr}{ran.stdout:.2000}"
        return json.loads(ran.stdout)

    def refusal(self, *arguments: object) -> str:
        ran = self.attempt(*arguments)
        assert ran.returncode in (1, 2), f"{arguments} gave {ran.returncode}: {ran.stderr}"
        return ran.stderr

    def write(self, table: object, rows: pa.Table, *options: object) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(rows, source := Path(folder, "rows.parquet"))
            return self("write", table, source, *options)

    def scan(self, table: object, *options: object) -> pa.Table:
        with tempfile.TemporaryDirectory() as folder:
            self("scan", table, "--output", output := Path(folder, "rows.parquet"), *options)
            return pq.ParquetFile(output).read()

    def ids(self, table: object, *options: object) -> list[int]:
        return sorted(row["id"] for row in self("scan", table, "--columns", "id", *options)["rows"])

    def kept(self, table: object, predicate: str) -> int:
        return int(self("files", table, "--where", predicate)["files_kept"])


lakeskip = Lakeskip()


def canonical(rows: pa.Table) -> list[str]:
    """Each row as text that is the same for every engine, sorted. NaN equals NaN, and -0.0 is not 0.0."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value.isoformat() if hasattr(value, "isoformat") else getattr(value, "bytes", value)

    return sorted(repr(plain(row)) for row in rows.select(sorted(rows.column_names)).to_pylist())
