"""From the values that Python programs pass to those that the native part takes."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import SupportsIndex

from lakeskip import _native
from lakeskip.errors import InvalidArgumentError

Path = str | os.PathLike[str]
Size = int | str
Names = str | Iterable[str]
Workload = Path | Iterable[str]

WORKLOAD_ENDINGS = (".sql", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson")


def path(given: Path) -> str:
    return os.path.expanduser(given)


def names(given: Names | None) -> list[str]:
    """A string is a list as a flag takes it: `"a, b"`."""
    return _native.split_names(given) if isinstance(given, str) else [] if given is None else list(given)


def texts(values: Mapping[str, object] | None) -> dict[str, str]:
    given = ((key, value) for key, value in (values or {}).items() if value is not None)
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in given}


def whole_number(name: str, value: object, least: int = 1) -> int | None:
    if value is None:
        return None
    if isinstance(value, SupportsIndex) and least <= operator.index(value) < 2**63:
        return operator.index(value)
    raise InvalidArgumentError(f"{name} is {value!r}; give an int of at least {least}")


def sizing(target_file_size: Size | None, max_rows_per_file: int | None) -> dict[str, object]:
    rows = whole_number("max_rows_per_file", max_rows_per_file)
    return {"target_file_size": target_file_size, "max_rows_per_file": rows}


def advice(workload: Workload | None, table_name: str | None, target_file_size: Size | None) -> dict[str, object]:
    file = text = None
    if isinstance(workload, os.PathLike) or isinstance(workload, str) and _is_file_name(workload):
        file = path(workload)
    elif workload is not None:
        text = workload if isinstance(workload, str) else "\n;\n".join(workload)
    return {
        "workload_file": file,
        "workload_text": text,
        "table_name": table_name,
        "target_file_size": target_file_size,
    }


def _is_file_name(text: str) -> bool:
    """A missing `queries.sql` must be an error, not a predicate that concerns no table."""
    marks = "\n=<>" if text.lower().endswith(WORKLOAD_ENDINGS) else " \n=<>("
    return os.path.isfile(text) or not any(mark in text for mark in marks)
