"""The ways in: open a table, write rows, or run SQL."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol, TypedDict

from lakeskip._arguments import Names, Path, Size, names, path, sizing, texts, whole_number
from lakeskip._native import Connection
from lakeskip._report import Report
from lakeskip._rows import exportable
from lakeskip._table import Table

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ArrowStream(Protocol):
    """A pyarrow table or reader, a pandas or Polars frame, a DuckDB relation, or any other Arrow producer."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


class Options(TypedDict, total=False):
    """The options of every command, under the names of their flags."""

    storage_options: Mapping[str, object] | None
    catalog: str | None
    catalog_name: str | None
    catalog_options: Mapping[str, object] | None
    warehouse: Path | None
    threads: int | None
    max_requests: int | None
    memory_limit: Size | None
    spill_dir: Path | None


def _connect(options: Options) -> Connection:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise TypeError(
            f"unexpected keyword argument {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}"
        )
    warehouse, spill_dir = options.get("warehouse"), options.get("spill_dir")
    converted = {
        "storage_options": texts(options.get("storage_options")),
        "catalog_options": texts(options.get("catalog_options")),
        "warehouse": warehouse and path(warehouse),
        "spill_dir": spill_dir and path(spill_dir),
        "threads": whole_number("threads", options.get("threads")),
        "max_requests": whole_number("max_requests", options.get("max_requests")),
    }
    return Connection({**options, **converted})


def open(table: Path, *, at_version: int | None = None, **options: "Unpack[Options]") -> Table:
    """Opens a folder, an `s3://` prefix, an Iceberg metadata file, or with `catalog` a name."""
    return Table(_connect(options).open(path(table), at_version), texts(options.get("storage_options")))


def write(
    table: Path,
    data: ArrowStream | Path | Sequence[Path],
    *,
    format: Literal["delta", "iceberg"] | None = None,
    partition_by: Names | None = None,
    properties: Mapping[str, object] | None = None,
    target_file_size: Size | None = None,
    max_rows_per_file: int | None = None,
    **options: "Unpack[Options]",
) -> Report:
    """Creates a table, Delta unless told, or appends to it. `data` is Arrow rows, or Parquet or Arrow files."""
    given = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(given, list | tuple) and all(isinstance(file, str | os.PathLike) for file in given):
        rows: object = [path(file) for file in given]
    elif hasattr(given, "__arrow_c_stream__"):
        rows = exportable(given)
    else:
        raise TypeError(f"cannot write a {type(data).__name__}; give an Arrow table or stream, a data frame, or paths")
    layout, size = (format, names(partition_by), texts(properties)), sizing(target_file_size, max_rows_per_file)
    return Report(_connect(options).write(path(table), rows, layout, size))


def sql(statements: str, **options: "Unpack[Options]") -> Report:
    """Runs statements until one fails. Several give one report, whose `results` has each one's."""
    shown = _connect(options).sql(statements)
    if len(shown) == 1:
        return Report(shown[0])
    results, lines = zip(*shown, strict=True)
    return Report((f'{{"results": [{",".join(results)}]}}', "\n".join(lines)))
