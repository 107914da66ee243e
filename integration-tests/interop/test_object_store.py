"""S3, as MinIO serves it."""

import json
import os
import subprocess
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

from harness import data, servers
from harness.cli import Lakeskip
from harness.peers import DeltaRs, PyIcebergFolder
from harness.proxy import Proxy

FOLDER_TABLES = pytest.mark.parametrize("kind", [DeltaRs, PyIcebergFolder])


def through(proxy, minio):
    return Lakeskip(*minio.flags, f"--storage-option=aws_endpoint={proxy.address}")


def noise(rows):
    return pa.table({"id": np.arange(rows), "key": np.random.default_rng(1).random(rows)})


def test_the_conformance_suite(minio):
    bucket = {"LAKESKIP_TEST_S3": json.dumps(minio.options | {"bucket": servers.BUCKET})}
    ran = subprocess.run(
        ["cargo", "test", "--workspace", "--locked", "--test", "suite"],
        env=os.environ | bucket,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout[-6000:] + ran.stderr[-2000:]
    assert len(minio.client.list_objects_v2(Bucket=servers.BUCKET, Delimiter="/")["CommonPrefixes"]) > 100


@FOLDER_TABLES
def test_large_files_go_up_in_parts_and_come_down_in_ranges(kind, minio, tmp_path):
    peer = kind(tmp_path, minio)
    with Proxy(minio.port) as proxy:
        through(proxy, minio).write(peer.name, noise(2_000_000), "--format", peer.format)
        assert sum("partNumber=" in path for _, path in proxy.requests) >= 2
    size = peer.ours("files", peer.name.replace("s3:", "s3a:"))["bytes_kept"]
    assert peer.ours("scan", peer.name, "--where", "id = 1234567")["bytes_read"] < size / 20
    assert peer.read().num_rows == 2_000_000


@FOLDER_TABLES
@pytest.mark.parametrize("fault", ["refuse", "lose reply"])
def test_a_failing_store_is_retried_and_a_commit_is_applied_once(kind, fault, minio, tmp_path):
    peer, failed = kind(tmp_path, minio), set()
    peer.ours.write(peer.name, data.events(0, 10), "--format", peer.format)

    def fail_everything_once(method, path, forward):
        if (method, path) in failed:
            return forward()
        failed.add((method, path))
        if fault == "lose reply":
            forward()
        return 500, [("Content-Length", "0")], b""

    with Proxy(minio.port, fail_everything_once) as proxy:
        through(proxy, minio).write(peer.name, data.events(10, 10))
        assert through(proxy, minio)("optimize", peer.name, "--zorder-by=key")["files_removed"] == 2
    assert sorted(peer.read()["id"].to_pylist()) == list(range(20))


@FOLDER_TABLES
def test_a_store_without_conditional_put_is_refused(kind, minio, tmp_path):
    peer = kind(tmp_path, minio)
    with pytest.raises(AssertionError, match="conditional put"):
        peer.ours.write(
            peer.name, data.events(0, 10), "--format", peer.format, "--storage-option=conditional_put=disabled"
        )
    assert minio.names(peer.name) == []


def test_keys_come_from_the_environment_and_never_show(minio, tmp_path, monkeypatch):
    for key, value in minio.options.items():
        monkeypatch.setenv(key.upper(), value)
    location, ours = minio.new_location(), Lakeskip()
    ours.write(location, data.events(0, 10), "--format=iceberg")
    stored = [minio.client.get_object(Bucket=servers.BUCKET, Key=name)["Body"].read() for name in minio.names(location)]
    assert stored and not any(servers.SECRET.encode() in content for content in stored)
    for option in ["aws_secret_access_key=wrong-hush", "aws_secret_acess_key=wrong-hush", "wrong-hush"]:
        assert "hush" not in ours.refusal("scan", location, "--storage-option", option)


@FOLDER_TABLES
def test_a_restart_of_the_server_in_mid_run(kind, minio, tmp_path):
    peer, uploads = kind(tmp_path, minio), []
    peer.ours.write(peer.name, data.events(0, 3000), "--format", peer.format, "--max-rows-per-file=300")
    restart = threading.Thread(target=lambda: (time.sleep(5), minio.start()))

    def stop_at_the_third_upload(method, path, forward):
        uploads.extend([path] if method == "PUT" and ".parquet" in path else [])
        if len(uploads) == 3 and not restart.ident:
            minio.stop()
            restart.start()
        try:
            return forward()
        except OSError:
            return None

    with Proxy(minio.port, stop_at_the_third_upload) as proxy:
        through(proxy, minio)("optimize", peer.name, "--zorder-by=key", "--max-rows-per-file=300", "--threads=1")
    restart.join()
    assert sorted(peer.read()["id"].to_pylist()) == list(range(3000)) and peer.kept("key = 5") == 1
