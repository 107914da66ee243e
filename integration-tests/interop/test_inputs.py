"""Files as pandas, Polars and pyarrow save them, and exports as they read them."""

import decimal
import json
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.cli import lakeskip


def test_categoricals_of_any_type_and_with_a_dictionary_in_each_row_group(tmp_path):
    def part(first):
        labels = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), [f"c{first + n}" for n in range(100)])
        flags, prices = pa.array([True] * 100), pa.array([decimal.Decimal("1.50")] * 100)
        return pa.table({"label": labels, "flag": flags.dictionary_encode(), "price": prices.dictionary_encode()})

    with pq.ParquetWriter(tmp_path / "in.parquet", part(0).schema) as writer:
        for first in (0, 100):
            writer.write_table(part(first))
    lakeskip("write", tmp_path / "t", tmp_path / "in.parquet")
    assert lakeskip("scan", tmp_path / "t")["rows"] == [
        {"label": f"c{n}", "flag": True, "price": 1.5} for n in range(200)
    ]


def test_types_that_a_table_cannot_take_are_named(tmp_path):
    pl.DataFrame({"n": pl.Series([1], dtype=pl.Int128)}).write_parquet(tmp_path / "wide.parquet")
    pd.DataFrame({"n": [None]}).to_parquet(tmp_path / "empty.parquet")
    for name, words in [("wide", "Int128"), ("empty", "cast it to one")]:
        message = lakeskip.refusal("write", tmp_path / "t", tmp_path / f"{name}.parquet")
        assert words in message and "panicked" not in message


def test_exports_read_back(tmp_path):
    key = uuid.uuid4()
    lookup = pa.array([[(1, "a"), (2, None)], None, []], pa.map_(pa.int32(), pa.string()))
    rows = pa.table({"n": [1, None, 3], "u": pa.array([key.bytes] * 3, pa.uuid()), "lookup": lookup})
    lakeskip.write(tmp_path / "t", rows, "--format=iceberg")
    lakeskip("scan", tmp_path / "t", "--columns=n", "--output", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["n"].isna().tolist() == [False, True, False]
    lakeskip("scan", tmp_path / "t", "--output", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").open().readline()) == {
        "n": 1,
        "u": str(key),
        "lookup": {"1": "a", "2": None},
    }


def edit_footer(path, old, new):
    """Gives a pyarrow file a footer that only other writers produce."""
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    assert content[start:].count(old) == 1
    footer = content[start:-8].replace(old, new)
    path.write_bytes(content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def test_a_footer_whose_total_is_zero(tmp_path):
    pq.write_table(pa.table({"id": [1, 2, 3]}), source := tmp_path / "in.parquet", store_schema=False)
    # In Thrift: the file's row count, which is followed by its list of row groups.
    edit_footer(source, b"\x16\x06\x19\x1c\x19", b"\x16\x00\x19\x1c\x19")
    assert pq.read_metadata(source).num_rows == 0
    lakeskip("write", tmp_path / "t", source)
    assert lakeskip.ids(tmp_path / "t") == [1, 2, 3]


def test_an_enum_is_a_string_and_a_uuid_a_uuid(tmp_path):
    pq.write_table(pa.table({"suit": ["hearts"]}), source := tmp_path / "enum.parquet", store_schema=False)
    # In Thrift: the converted and the logical type, from UTF8 and STRING to ENUM.
    edit_footer(source, b"suit\x25\x00\x4c\x1c", b"suit\x25\x08\x4c\x4c")
    assert pq.ParquetFile(source).schema.column(0).logical_type.type == "ENUM"
    lakeskip("write", tmp_path / "enum", source)
    assert lakeskip.scan(tmp_path / "enum").to_pylist() == [{"suit": "hearts"}]

    key = uuid.uuid4()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as engine:
        rows = f"SELECT [key, NULL] AS keys, MAP([key], [key]) AS pairs FROM (SELECT '{key}'::UUID AS key)"
        engine.execute(f"COPY ({rows}) TO '{tmp_path}/uuid.parquet'")
    lakeskip("write", tmp_path / "uuid", tmp_path / "uuid.parquet", "--format=iceberg")
    assert lakeskip("scan", tmp_path / "uuid")["rows"] == [{"keys": [str(key), None], "pairs": {str(key): str(key)}}]


def test_columns_that_are_only_in_folder_names_are_never_dropped(tmp_path):
    rows = pa.table({"id": [1, 2], "year": [2024, 2024], "_shop": ["east", "west"]})
    pq.write_to_dataset(rows, hive := tmp_path / "hive", partition_cols=["year", "_shop"])
    for paths in ([hive], list(hive.glob("*/*")), list(hive.glob("*/*/*")), list(hive.glob("*/*/*"))[:1]):
        assert "only in a folder name" in lakeskip.refusal("write", tmp_path / "t", *paths)

    (job := tmp_path / "run=7" / "output" / "Year=2024").mkdir(parents=True)
    pq.write_table(rows, job / "rows.parquet")
    assert lakeskip("write", tmp_path / "t", job / "rows.parquet")["rows"] == 2


def test_int96_is_held_to_the_same_checks_as_other_timestamps(tmp_path):
    def write(**columns):
        pd.DataFrame(columns).to_parquet(tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
        return lakeskip.attempt("write", tmp_path / "t", tmp_path / "in.parquet")

    whole = pd.to_datetime(["2020-01-01 00:00:00.000001"]).as_unit("ns")
    assert "finer than microseconds" in write(at=whole + pd.Timedelta(1, "ns")).stderr
    assert "periods" in write(at=whole, month=whole.to_period("M")).stderr
    assert "Duration" in write(at=whole, lasted=[pd.Timedelta(1, "s")]).stderr
    assert write(at=whole.tz_localize("Asia/Tokyo")).returncode == 0
    assert lakeskip("scan", tmp_path / "t")["rows"] == [{"at": "2019-12-31T15:00:00.000001Z"}]


@pytest.mark.parametrize("depth", [41, 2000])
def test_nesting_past_the_limit_is_refused_before_anything_is_written(depth, tmp_path):
    deep = pa.array([1])
    for _ in range(depth):
        deep = pa.StructArray.from_arrays([deep], ["a"])
    pq.write_table(pa.table({"deep": deep}), tmp_path / "in.parquet", store_schema=False)
    assert "more than 40 levels" in lakeskip.refusal("write", tmp_path / "t", tmp_path / "in.parquet")
    assert not (tmp_path / "t").exists()


def test_the_last_timestamp_has_a_text_in_every_output(tmp_path):
    never = pa.array([2**63 - 1], pa.timestamp("us"))
    lakeskip.write(tmp_path / "t", pa.table({"until": never, "all": pa.ListArray.from_arrays([0, 1], never)}))
    text = "+294247-01-10T04:00:54.775807"
    assert lakeskip("scan", tmp_path / "t")["rows"] == [{"until": text, "all": [text]}]
    lakeskip("scan", tmp_path / "t", "--output", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().count(text) == 2
