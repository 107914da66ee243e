"""What each library needs so that its Arrow stream holds the values that its user sees. None is imported for that."""

import sys
from typing import Any

from lakeskip.errors import InvalidDataError


def exportable(data: object) -> object:
    if _is(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if _is(data, "polars", "DataFrame") or _is(data, "polars", "LazyFrame"):
        return _from_polars(data)
    return _from_reader(data) if _is(data, "pyarrow", "RecordBatchReader") else data


def _is(data: object, library: str, kind: str) -> bool:
    return library in sys.modules and isinstance(data, getattr(sys.modules[library], kind))


def _from_pandas(frame: Any) -> object:
    """A named index is data, and one without a name only numbers the rows."""
    import pyarrow as pa

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return pa.Table.from_pandas(frame.reset_index(level=named) if named else frame, preserve_index=False)


def _from_polars(frame: Any) -> object:
    """Polars exports objects as their addresses, and its null type in a form that only pyarrow takes."""
    polars, types = sys.modules["polars"], frame.collect_schema()
    for name, dtype in types.items():
        if polars.Object in _leaves(dtype):
            raise InvalidDataError(f"`{name}` holds Python objects, which a table cannot store; convert them first")
    has_null_type = any(polars.Null in _leaves(dtype) for dtype in types.values())
    return frame.lazy().collect().to_arrow() if has_null_type else frame


def _leaves(dtype: Any) -> list[Any]:
    members = [dtype.inner] if hasattr(dtype, "inner") else [field.dtype for field in getattr(dtype, "fields", [])]
    return [leaf for member in members for leaf in _leaves(member)] or [dtype]


def _from_reader(reader: Any) -> object:
    """pyarrow exports each batch as if it had the declared schema, whatever it really has."""

    def checked(batch: Any) -> Any:
        if (batch.schema.names, batch.schema.types) != (reader.schema.names, reader.schema.types):
            raise InvalidDataError(f"a batch does not have its reader's schema; cast it. It has:\n{batch.schema}")
        return batch

    return sys.modules["pyarrow"].RecordBatchReader.from_batches(reader.schema, map(checked, reader))
