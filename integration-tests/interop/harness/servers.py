"""Real servers on loopback. Every client gets explicit keys and an explicit endpoint."""

import collections
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import boto3

KEY, SECRET, REGION, BUCKET = "lakeskip-test", "hush-hush-secret", "us-east-1", "lake"
REST_TOKEN = "hush-hush-token"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    """A process that listens on a port."""

    def __init__(self, port: int, command: list[str], environment: dict[str, str], log: Path) -> None:
        self.port, self.command, self.environment, self.log = port, command, environment, log
        self.address = f"http://127.0.0.1:{port}"
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=os.environ | self.environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.log.read_text()}")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Minio(Server):
    def __init__(self, folder: Path) -> None:
        port = free_port()
        settings = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder / "data")]
        super().__init__(port, command, settings, folder / "minio.log")
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        self.options = keys | {"aws_region": REGION, "aws_endpoint": self.address, "aws_allow_http": "true"}
        self.flags = [f"--storage-option={key}={value}" for key, value in self.options.items()]
        self.iceberg_properties = {
            "s3.endpoint": self.address,
            "s3.access-key-id": KEY,
            "s3.secret-access-key": SECRET,
            "s3.region": REGION,
        }
        self.client = boto3.client("s3", endpoint_url=self.address, region_name=REGION, **keys)
        self.client.create_bucket(Bucket=BUCKET)

    def new_location(self) -> str:
        return f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def names(self, location: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=location.split("/", 3)[3])
        return [item["Key"] for page in pages for item in page.get("Contents", [])]


class DistantStore(Server):
    """A MinIO server as seen from 30 ms away."""

    def __init__(self, folder: Path, minio: Minio) -> None:
        port = free_port()
        command = [sys.executable, str(Path(__file__).with_name("latency.py")), str(port), str(minio.port)]
        super().__init__(port, command, {}, folder / "latency.log")
        self.options = minio.options | {"aws_endpoint": self.address}
        self.iceberg_properties = minio.iceberg_properties | {"s3.endpoint": self.address}

    def traffic(self) -> collections.Counter[str]:
        """The requests by method, and the bytes downloaded, since the last call."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.address}/traffic") as answer:
            return collections.Counter(json.load(answer))


def rest_catalog(folder: Path, minio: Minio) -> Server:
    port, jars = free_port(), Path(os.environ["LAKESKIP_CACHE"], "jars/rest/*")
    properties = minio.iceberg_properties | {
        "uri": f"jdbc:sqlite:{folder}/rest.db",
        "clients": "1",
        "warehouse": minio.new_location(),
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.path-style-access": "true",
        "client.region": REGION,
    }
    source = Path(__file__).parent.parent / "java/RestServer.java"
    command = ["java", "-cp", str(jars), str(source), str(port), REST_TOKEN, *map("=".join, properties.items())]
    return Server(port, command, {}, folder / "rest.log")
