"""What clustering through tasks costs the store, beside clustering on one machine."""

import collections
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import clustering
import lakeskip
from harness import data, servers
from harness.proxy import Proxy
from measure import Rows


def contest(minio: servers.Minio, slots: int | None) -> dict[str, object]:
    path, size, stages, staged = minio.new_location(), clustering.OUR_TARGET, [], [0]
    written = lakeskip.write(path, data.lineitem(), target_file_size=size, storage_options=minio.options)

    def map_tasks(run: Callable[[bytes], bytes], tasks: list[bytes]) -> list[bytes]:
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(run, tasks))
        listing = minio.client.list_objects_v2(Bucket=servers.BUCKET, Prefix=f"{path.split('/', 3)[3]}/_lakeskip")
        staged.append(sum(item["Size"] for item in listing.get("Contents", [])))
        stages.append(len(tasks))
        return results

    with Proxy(minio.port) as proxy:
        table = lakeskip.open(path, storage_options=minio.options | {"aws_endpoint": proxy.address})
        where = map_tasks if slots else None
        report = table.optimize(clustering.KEY_SETS[0], target_file_size=size, map_tasks=where, slots=slots)
    kinds = collections.Counter("LIST" if "list-type" in request else method for method, request in proxy.requests)
    return {
        "Tasks in each stage": " + ".join(map(str, stages)) or "one machine",
        "Files": f"{report.files_removed} to {report.files_added}",
        "Staging / table": f"{max(staged) / written.bytes_added:.1f}x",
        **{kind: kinds[kind] for kind in ("LIST", "GET", "HEAD", "PUT", "POST")},
    }


def requests_and_staging(folder: Path) -> Rows:
    minio = servers.Minio(folder)
    try:
        # Tasks carry no keys, and take them from the environment.
        with mock.patch.dict(os.environ, {key.upper(): value for key, value in minio.options.items() if "key" in key}):
            yield from (contest(minio, slots) for slots in (None, 2, 8))
    finally:
        minio.stop()
