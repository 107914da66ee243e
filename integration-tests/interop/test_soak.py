"""A peer appends and deletes while two lakeskip processes maintain the table and append to it.

The run ends on counts of commits, and pauses scale with the steps, so writers overlap alike on fast and slow machines.
"""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from deltalake.exceptions import CommitFailedError
from pyiceberg.exceptions import CommitFailedException, ValidationException

from harness import data
from harness.peers import DeltaRs, PyIceberg

UPKEEP = {"analyze": ["analyze"], "compact": ["optimize"], "cluster": ["optimize", "--zorder-by=key", "--full"]}
QUOTA = Counter({"peer append": 15, "peer delete": 15, "write": 5} | dict.fromkeys(UPKEEP, 5))
MAX_STEPS = 1000


class Writer:
    """Knows which of its own ids must exist. A change that is reported as failed must not have happened."""

    def __init__(self, peer, seed):
        self.peer, self.choices, self.next_id = peer, random.Random(seed), seed * 1_000_000
        self.live, self.commits, self.seconds_a_step = set(), [], 0

    def append(self, count):
        first, self.next_id = self.next_id, self.next_id + count
        self.write(data.events(first, count))
        self.live |= set(range(first, first + count))


class Theirs(Writer):
    def write(self, rows):
        self.peer.append(rows, partition_by="part")

    def step(self):
        try:
            if self.choices.random() < 0.5:
                self.append(30)
                self.commits.append("peer append")
            else:
                doomed = self.choices.sample(sorted(self.live), 3)
                self.peer.delete(f"id IN ({', '.join(map(str, doomed))})")
                self.live -= set(doomed)
                self.commits.append("peer delete")
        except (CommitFailedError, CommitFailedException, ValidationException):
            pass


class Ours(Writer):
    def write(self, rows):
        self.peer.ours.write(self.peer.name, rows)

    def step(self):
        kind = self.choices.choice(["write", *UPKEEP])
        if kind == "write":
            self.append(10)
            self.commits.append(kind)
            return
        if kind == "analyze":
            # Other columns give ANALYZE entries to replace, which is how it could revive a file.
            setting = f"'{self.peer.format}.dataSkippingStatsColumns' = '{self.choices.choice(['key', 'key,id'])}'"
            self.peer.ours("sql", f"ALTER TABLE {sql_name(self.peer)} SET TBLPROPERTIES ({setting})")
        ran = self.peer.ours.attempt(*UPKEEP[kind], self.peer.name)
        assert ran.returncode == 0 or "kept changing" in ran.stderr, ran.stderr
        if ran.returncode == 0 and json.loads(ran.stdout)["committed"]:
            self.commits.append(kind)


def sql_name(peer):
    return peer.name if peer.format == "iceberg" else f"'{peer.name}'"


@pytest.mark.parametrize("kind", [DeltaRs, PyIceberg])
def test_no_row_is_lost_doubled_or_revived(kind, store, tmp_path):
    peer, finished = kind(tmp_path, store), threading.Event()
    writers = [Theirs(peer, 0), Ours(peer, 1), Ours(peer, 2)]
    writers[0].append(300)

    def commits():
        return Counter(commit for writer in writers for commit in writer.commits)

    def keep_writing(writer):
        try:
            for _ in range(MAX_STEPS):
                slowest_rival = max(rival.seconds_a_step for rival in writers if rival is not writer)
                if finished.wait(writer.choices.random() * 3 * slowest_rival) or commits() >= QUOTA:
                    break
                started = time.monotonic()
                writer.step()
                writer.seconds_a_step = time.monotonic() - started
        finally:
            finished.set()

    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(keep_writing, writers))
    expected = sorted(set().union(*(writer.live for writer in writers)))
    assert sorted(peer.read()["id"].to_pylist()) == peer.ours.ids(peer.name) == expected
    assert peer.ours("verify", peer.name)["faults"] == []
    print(dict(commits()))
    assert commits() >= QUOTA, "a writer was starved"
