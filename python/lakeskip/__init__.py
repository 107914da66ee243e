"""Data skipping for Delta Lake and Apache Iceberg tables: statistics, ANALYZE and OPTIMIZE ZORDER BY."""

from lakeskip._native import VERSION, Scan
from lakeskip._report import Report
from lakeskip._table import Table
from lakeskip._tables import open, sql, write
from lakeskip.errors import (
    CancelledError,
    CommitUnknownError,
    ConflictError,
    CorruptError,
    InternalError,
    InvalidArgumentError,
    InvalidDataError,
    LakeskipError,
    NotFoundError,
    StorageError,
    UnsupportedError,
)

__version__ = VERSION

__all__ = [
    "CancelledError",
    "CommitUnknownError",
    "ConflictError",
    "CorruptError",
    "InternalError",
    "InvalidArgumentError",
    "InvalidDataError",
    "LakeskipError",
    "NotFoundError",
    "Report",
    "Scan",
    "StorageError",
    "Table",
    "UnsupportedError",
    "open",
    "sql",
    "write",
]
