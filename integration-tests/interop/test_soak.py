"""A peer appends and deletes while two lakeskip processes maintain the table and append to it."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from deltalake.exceptions import CommitFailedError
from pyiceberg.exceptions import CommitFailedException, ValidationException

from harness import data
from harness.peers import DeltaRs, PyIceberg

PEER_CHANGES = 40
MAX_OWN_RUNS = 400


@pytest.mark.parametrize("kind", [DeltaRs, PyIceberg])
def test_no_row_is_lost_doubled_or_revived(kind, store, tmp_path):
    peer, finished = kind(tmp_path, store), threading.Event()
    peer.append(data.events(0, 300), partition_by="part")

    def change():
        """Returns the ids that must exist. A change that the peer reports as failed must not have happened."""
        live, choices = set(range(300)), random.Random(1)
        for number in range(1, PEER_CHANGES + 1):
            doomed = choices.sample(sorted(live), 3)
            try:
                if number % 2:
                    peer.append(data.events(number * 1000, 30), partition_by="part")
                    live |= set(range(number * 1000, number * 1000 + 30))
                else:
                    peer.delete(f"id IN ({', '.join(map(str, doomed))})")
                    live -= set(doomed)
            except (CommitFailedError, CommitFailedException, ValidationException):
                pass
        return live

    def maintain(seed):
        added, choices = set(), random.Random(seed)
        for run in range(MAX_OWN_RUNS):
            if finished.wait(choices.random() / 2):
                break
            command = choices.choice(
                [["analyze"], ["optimize"], ["optimize", "--zorder-by=key,id", "--full"], ["write"]]
            )
            if command == ["write"]:
                first = seed * 1_000_000 + run * 10
                peer.ours.write(peer.name, data.events(first, 10))
                added |= set(range(first, first + 10))
            else:
                ran = peer.ours.attempt(*command, peer.name)
                assert ran.returncode == 0 or "kept changing" in ran.stderr, ran.stderr
        return added

    with ThreadPoolExecutor() as pool:
        maintainers = [pool.submit(maintain, seed) for seed in (1, 2)]
        try:
            expected = change()
        finally:
            finished.set()
        expected = sorted(expected.union(*(maintainer.result() for maintainer in maintainers)))
    assert sorted(peer.read()["id"].to_pylist()) == peer.ours.ids(peer.name) == expected

    table = peer.name if kind is PyIceberg else f"'{peer.name}'"
    operations = [entry["operation"] for entry in peer.ours("sql", f"DESCRIBE HISTORY {table}")["history"]]
    print(f"{len(operations)} commits: { {name: operations.count(name) for name in set(operations)} }")
    assert {"OPTIMIZE", "replace"} & set(operations) and {"DELETE", "overwrite"} & set(operations)
