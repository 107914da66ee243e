"""Signals and full disks."""

import random
import resource
import signal
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import data, servers
from harness.cli import Lakeskip
from harness.peers import DeltaRs, PyIcebergFolder
from harness.proxy import Proxy

pytestmark = pytest.mark.parametrize("kind", [DeltaRs, PyIcebergFolder])

KILLS = 40


def noise(rows):
    return pa.table(
        {"id": np.arange(rows)} | {f"c{seed}": np.random.default_rng(seed).random(rows) for seed in range(3)}
    )


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_kill_9_at_any_moment(kind, tmp_path):
    peer, rows, choices = kind(tmp_path), 3000, random.Random(2)
    peer.ours.write(peer.name, data.events(0, rows), "--format", peer.format, "--partition-by=part")
    pq.write_table(data.events(0, rows), source := tmp_path / "rows.parquet")
    commands = [["write", peer.name, source], ["optimize", peer.name, "--zorder-by=key", "--full"]]
    copies, killed = 1, 0
    for command in commands * 200:
        started = time.monotonic()
        peer.ours(*command)
        duration, copies = time.monotonic() - started, copies + (command[0] == "write")
        process = subprocess.Popen(peer.ours.command(*command), stdout=subprocess.DEVNULL)
        time.sleep(choices.random() * duration)
        process.kill()
        killed += process.wait() == -signal.SIGKILL
        counts = set(np.bincount(peer.ours.scan(peer.name)["id"].to_numpy(), minlength=rows))
        assert counts in ([{copies}, {copies + 1}] if command[0] == "write" else [{copies}])
        copies = counts.pop()
        if killed == KILLS:
            break
    # PyIceberg trusts the version hint, which a kill can leave one behind until the next commit.
    peer.ours(*commands[1])
    assert killed == KILLS and set(np.bincount(peer.read()["id"].to_numpy())) == {copies}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_files_and_uploads(kind, number, minio, tmp_path):
    peer = kind(tmp_path, minio)
    peer.ours.write(peer.name, noise(2_000_000), "--format", peer.format)
    before, signalled = minio.names(peer.name), []

    def signal_at_the_first_part(_method, path, forward):
        if "partNumber=" in path and not signalled:
            signalled.append(process.send_signal(number))
        return forward()

    with Proxy(minio.port, signal_at_the_first_part) as proxy:
        ours = Lakeskip(*minio.flags, f"--storage-option=aws_endpoint={proxy.address}", "--spill-dir", tmp_path)
        command = ours.command("optimize", peer.name, "--zorder-by=c0,c1", "--memory-limit=64MiB")
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "stopped" in process.communicate()[1] and process.returncode == 1
    assert minio.names(peer.name) == before and files_under(tmp_path) == []
    assert "Uploads" not in minio.client.list_multipart_uploads(Bucket=servers.BUCKET)


def room_for(size):
    """A limit on the size of files fails writes as a full disk does, and needs no mount."""

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit_files


@pytest.mark.parametrize(("memory", "words"), [("32MiB", "cannot spill"), ("2GiB", "cannot write")])
def test_a_disk_without_room(kind, memory, words, tmp_path):
    peer = kind(tmp_path)
    peer.ours.write(peer.name, noise(1_000_000), "--format", peer.format)
    before = files_under(tmp_path)
    command = peer.ours.command(
        "optimize", peer.name, "--zorder-by=c0", "--memory-limit", memory, "--spill-dir", tmp_path
    )
    ran = subprocess.run(command, preexec_fn=room_for(1 << 20), capture_output=True, text=True)
    assert ran.returncode == 1 and words in ran.stderr, ran.stderr
    assert files_under(tmp_path) == before
    assert subprocess.run(command, capture_output=True).returncode == 0 and peer.read().num_rows == 1_000_000


def test_a_disk_that_fills_at_the_commit(kind, tmp_path):
    """The data files and manifests fit. The commit does not, as it holds a long property."""
    peer = kind(tmp_path)
    pq.write_table(noise(10), source := tmp_path / "rows.parquet")
    command = peer.ours.command("write", peer.name, source, "--format", peer.format, "--property=note=" + "x" * 100_000)
    ran = subprocess.run(command, preexec_fn=room_for(1 << 16), capture_output=True, text=True)
    assert ran.returncode == 1 and "File too large" in ran.stderr and "unknown" not in ran.stderr, ran.stderr
    assert files_under(tmp_path) == [source]
    assert subprocess.run(command, capture_output=True).returncode == 0 and peer.read().num_rows == 10


def test_an_export_without_room_names_its_file(kind, tmp_path):
    peer = kind(tmp_path)
    peer.ours.write(peer.name, noise(100_000), "--format", peer.format)
    before = files_under(tmp_path)
    for output in [tmp_path / "rows.parquet", tmp_path / "rows.csv"]:
        command = peer.ours.command("scan", peer.name, "--output", output)
        ran = subprocess.run(command, preexec_fn=room_for(1 << 16), capture_output=True, text=True)
        assert ran.returncode == 1 and f"cannot write {output}" in ran.stderr, ran.stderr
    assert files_under(tmp_path) == before
