"""What each library needs so that its Arrow stream holds the values that its user sees. None is imported for that."""

import sys
from collections.abc import Iterator
from typing import Any

from lakeskip.errors import InvalidDataError


def exportable(data: object) -> object:
    if _is(data, "pandas", "DataFrame"):
        data = _from_pandas(data)
    elif _is(data, "polars", "DataFrame") or _is(data, "polars", "LazyFrame"):
        data = _from_polars(data)
    is_pyarrows = any(_is(data, "pyarrow", kind) for kind in ("Table", "RecordBatch", "RecordBatchReader"))
    return _from_pyarrow(data) if is_pyarrows else data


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


def _from_pyarrow(data: Any) -> object:
    """A reader exports each batch as if it had the declared schema, whatever it really has."""
    import pyarrow as pa

    schema, is_reader = data.schema, isinstance(data, pa.RecordBatchReader)
    copied = [_slices_wrongly(column) for column in schema.types]
    if not is_reader and not any(copied):
        return data

    def batches() -> Iterator[Any]:
        for batch in data if is_reader else pa.RecordBatchReader.from_stream(data):
            if (batch.schema.names, batch.schema.types) != (schema.names, schema.types):
                raise InvalidDataError(f"a batch does not have its reader's schema; cast it. It has:\n{batch.schema}")
            columns = zip(batch.columns, copied, strict=True)
            yield pa.record_batch([pa.concat_arrays([own]) if copy else own for own, copy in columns], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _slices_wrongly(outer: Any) -> bool:
    """arrow-rs applies a slice's offset twice to a struct in a struct or a fixed-size list. A copy has no offset."""
    types, members = sys.modules["pyarrow"].types, [outer.field(place).type for place in range(outer.num_fields)]
    passes_offset = types.is_struct(outer) or types.is_fixed_size_list(outer)
    return any(passes_offset and types.is_struct(member) or _slices_wrongly(member) for member in members)
