"""How near clustered files come to their target size, on tables whose input says little about it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from clustering import outcome, zorder
from harness import data
from harness.cli import lakeskip
from measure import Rows

ROWS = 3_000_000


def tables() -> Iterator[tuple[str, pa.Table, str, int]]:
    random, ids = np.random.default_rng(1), np.arange(ROWS)
    items, users = random.integers(10**6, size=ROWS), random.integers(20_000, size=ROWS)
    sessions = random.integers(2**62, size=ROWS // 20).repeat(20)
    yield (
        "Events in order of session",
        pa.table({"id": ids, "session": sessions, "item": items}),
        "item",
        2**20,
    )
    mails = np.array([f"{random.bytes(8).hex()}@example.org" for _ in range(20_000)])
    yield "Columns that follow the key", pa.table({"user": users, "mail": mails[users]}), "user", 2**17
    yield "A fifth of the keys with 20x the payload", data.payloads(ROWS, 0.2, 400), "a,b", 2**23
    yield "0.3% of the keys with 98% of the bytes", data.payloads(ROWS // 3, 0.003, 300_000), "a,b", 2**25
    yield "nycflights13, keys with few values", data.flights(), "dest,carrier", 100_000


def near_the_target(folder: Path) -> Rows:
    for name, rows, keys, target in tables():
        lakeskip.write(table := folder / "t", rows)
        run = zorder(table, keys, target=target)
        found = outcome(table, keys)
        yield {
            "Table": name,
            "Clustered / input bytes": f"{run.report['bytes_added'] / run.report['bytes_removed']:.2f}x",
            "Files": found["files"],
            "Files / target": f"{found['least'] / target:.2f} to {found['most'] / target:.2f}",
        }
        shutil.rmtree(table)
