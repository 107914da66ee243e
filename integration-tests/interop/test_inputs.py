"""Files as pandas, Polars and pyarrow save them, and exports as they read them."""

import decimal
import json
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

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
