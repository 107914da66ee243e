"""Every command through the command line, Python and Rust, on tables that other tools wrote."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

import lakeskip
import stores
from deletes import tables_with_deletes
from measure import Rows, Snapshot, ours
from shapes import SHAPES

LOOKUP = "id = 77"
# The arguments after the table, and the same call in Python. Rust's are in tables/examples/timed.rs.
COMMANDS: dict[str, tuple[list[str], Callable[[lakeskip.Table], object]]] = {
    "files": (["files", "--where", LOOKUP], lambda table: table.files(LOOKUP)),
    "explain": (["explain", "--where", LOOKUP], lambda table: table.explain(LOOKUP)),
    "stats": (["stats"], lambda table: table.stats()),
    "count": (["scan", "--count", "--where", LOOKUP], lambda table: table.count(LOOKUP)),
    "scan": (
        ["scan", "--output", "{folder}/rows.parquet"],
        lambda table: sum(1 for _ in pa.RecordBatchReader.from_stream(table.scan())),
    ),
    "verify": (["verify"], lambda table: table.verify()),
    "analyze": (["analyze"], lambda table: table.analyze()),
    "advise": (["advise", "--workload", "{folder}/workload.sql"], lambda table: table.advise([LOOKUP])),
    "compact": (["optimize"], lambda table: table.optimize()),
    "zorder": (["optimize", "--zorder-by", "id"], lambda table: table.optimize(["id"])),
}


def three_ways(table: Snapshot, command: str, folder: Path) -> str:
    (name, *arguments), call = COMMANDS[command]
    (folder / "rows.parquet").unlink(missing_ok=True)
    by_command = ours(name, table.restore(), *(argument.format(folder=folder) for argument in arguments)).seconds
    location = str(table.restore())
    by_python, _ = stores.timed(lambda: call(lakeskip.open(location)))
    example = Path(os.environ["CARGO_TARGET_DIR"], "release/examples/timed")
    by_rust = float(subprocess.check_output([example, table.restore(), command]))
    return " / ".join(f"{seconds * 1000:,.0f}" for seconds in (by_command, by_python, by_rust))


def time_commands(folder: Path, tables: dict[str, Path]) -> Rows:
    (folder / "workload.sql").write_text(LOOKUP)
    for name, table in tables.items():
        saved = Snapshot(table)
        yield {"Table": name} | {command: three_ways(saved, command, folder) for command in COMMANDS}


def through_each_interface(folder: Path) -> Rows:
    subprocess.run(["cargo", "build", "--quiet", "--release", "--example", "timed"], check=True)
    tables = {name: folder / str(number) for number, name in enumerate(SHAPES)}
    for name, write in SHAPES.items():
        write(tables[name])
    with tables_with_deletes(folder) as (_, with_deletes):
        tables |= {name: table for name, (table, _) in with_deletes.items()}
    yield from time_commands(folder, tables)
