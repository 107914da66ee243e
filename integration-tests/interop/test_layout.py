"""Layouts come within 10% of what perfect cubes would give."""

import numpy as np
import pyarrow as pa
import pytest

from harness import data
from harness.cli import lakeskip


def score(table, keys):
    return data.layout([file["path"] for file in lakeskip("files", table)["files"]], keys)


@pytest.mark.parametrize(
    ("table_format", "keys"),
    [("delta", ["l_shipdate", "l_partkey"]), ("iceberg", ["l_shipdate", "l_partkey", "l_suppkey"])],
)
def test_lineitem(table_format, keys, tmp_path):
    lakeskip("write", tmp_path, data.lineitem(), "--format", table_format, "--target-file-size=2500000")
    lakeskip("optimize", tmp_path, "--zorder-by", ",".join(keys), "--target-file-size=2500000")
    found = score(tmp_path, keys)
    assert 55 <= found["files"] <= 75 and found["to_limit"] <= 1.10, found
    assert lakeskip("scan", tmp_path, "--count", "--no-skipping")["count"] == 6_001_215


@pytest.mark.parametrize("files", [23, 50, 111])
@pytest.mark.parametrize("keys", [["skewed", "prefixed"], ["skewed", "prefixed", "tiny"]])
def test_skewed_numbers_and_shared_prefixes(files, keys, tmp_path):
    random, rows = np.random.default_rng(3), 200_000
    prefixed = [f"tenant/eu-west/a-very-long-shared-prefix/device-{n:010d}" for n in random.integers(10**10, size=rows)]
    table = pa.table({"skewed": random.lognormal(0, 6, rows), "prefixed": prefixed, "tiny": -random.pareto(0.5, rows)})
    lakeskip.write(tmp_path, table, "--property=delta.dataSkippingStringPrefixLength=64")
    lakeskip("optimize", tmp_path, "--zorder-by", ",".join(keys), "--max-rows-per-file", -(-rows // files))
    found = score(tmp_path, keys)
    assert found["files"] == files and found["to_limit"] <= 1.10, found
