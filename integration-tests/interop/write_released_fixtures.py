"""Has a released lakeskip write the tables in integration-tests/fixtures/released, which every later one must open.

Build the release's commit, and give its command and the format version. Never write a version's tables again.

    python integration-tests/interop/write_released_fixtures.py PATH/TO/lakeskip 1
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

# Iceberg records this location in its metadata.
WAREHOUSE = Path("/tmp/lakeskip-fixtures")
RELEASED = Path(__file__).parent.parent / "fixtures" / "released"
ROWS = 12_000
PREDICATES = ["a = 500", "b BETWEEN 100 AND 120", "a < 100 AND b < 100", "x > 2000", "id = 77"]


def rows() -> pa.Table:
    """suite/released.rs computes the same rows."""
    ids = range(ROWS)
    return pa.table(
        {
            "id": ids,
            "a": [row * 7919 % 1009 for row in ids],
            "b": [row * 104729 % 997 for row in ids],
            "x": [float("nan") if row == 7 else row % 100 / 2 for row in ids],
            "kind": [f"k{row % 5}" for row in ids],
        }
    )


def write_table(program: str, table_format: str) -> dict[str, Any]:
    """Writes a table, and gives what the release itself says about it."""

    def run(*arguments: str) -> Any:
        ran = subprocess.run([program, *arguments, "--json"], cwd=WAREHOUSE, check=True, stdout=subprocess.PIPE)
        return json.loads(ran.stdout)

    table = table_format
    properties = [
        f"{table_format}.dataSkippingStatsColumns=a,b,x",
        "lakeskip.bloomFilterColumns=id",
        "lakeskip.predictiveOptimization=true",
    ]
    flags = [f"--property={own}" for own in properties]
    run("write", table, "rows.parquet", f"--format={table_format}", "--max-rows-per-file=4000", *flags)
    for constant in range(50, 950, 150):
        run("scan", table, "--count", f"--where=a BETWEEN {constant} AND {constant + 9}")
        run("scan", table, "--count", f"--where=b BETWEEN {constant} AND {constant + 9}")
    advice = run("maintain", table, "--target-file-size=16KiB")["tables"][0]["advice"]
    assert sorted(advice["zorder_by"]) == ["a", "b"], advice
    assert not run("maintain", table)["committed"]

    # These reads are of a copy, so that they stay out of the record.
    shutil.copytree(WAREHOUSE / table, WAREHOUSE / f"{table}-copy")
    return {
        "properties": run("sql", f"SHOW TBLPROPERTIES {table}")["properties"],
        "zorder_by": advice["zorder_by"],
        "recorded_reads": advice["workload"]["filtered_reads"],
        "files_kept": {own: run("files", f"{table}-copy", f"--where={own}")["files_kept"] for own in PREDICATES},
    }


def main(program: str, version: str) -> None:
    WAREHOUSE.mkdir()
    pq.write_table(rows(), WAREHOUSE / "rows.parquet")
    for table_format in ["delta", "iceberg"]:
        said = write_table(str(Path(program).resolve()), table_format)
        shutil.copytree(WAREHOUSE / table_format, RELEASED / version / table_format)
        (RELEASED / version / f"{table_format}.json").write_text(json.dumps(said, indent=1) + "\n")
    shutil.rmtree(WAREHOUSE)


if __name__ == "__main__":
    main(*sys.argv[1:])
