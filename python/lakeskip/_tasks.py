"""Running the tasks of OPTIMIZE and ANALYZE elsewhere. All that this takes is a `map`."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lakeskip._arguments import whole_number
from lakeskip._native import Connection
from lakeskip.errors import InvalidArgumentError, StorageError

Run = Callable[[bytes], bytes]
MapTasks = Callable[[Run, list[bytes]], Iterable[bytes]]
Mapper = tuple[Callable[[list[bytes]], list[bytes]], int]

# The storage options that say where and how to store, but not who may. Executors bring their own credentials.
SHAREABLE = {
    "allow_http",
    "checksum_algorithm",
    "default_region",
    "endpoint",
    "endpoint_url",
    "endpoint_url_s3",
    "region",
    "request_payer",
    "s3_express",
    "server_side_encryption",
    "sse_bucket_key_enabled",
    "sse_kms_key_id",
    "unsigned_payload",
    "virtual_hosted_style_request",
}


def run_task(task: bytes, storage_options: dict[str, str]) -> bytes:
    try:
        return Connection({"storage_options": storage_options}).run_task(task)
    except StorageError as error:
        raise StorageError(f"{error}; a task gets no keys from the driver, so check the executor's own") from None


def mapper(
    spark: Any, map_tasks: MapTasks | None, slots: int | None, storage_options: Mapping[str, str]
) -> Mapper | None:
    if spark is not None and map_tasks is not None:
        raise InvalidArgumentError("give either spark or map_tasks")
    if spark is not None:
        if not hasattr(spark, "sparkContext"):
            raise InvalidArgumentError(
                "spark must be a classic SparkSession; Spark Connect has no RDDs to run tasks in"
            )
        map_tasks, slots = functools.partial(_map_on_spark, spark), slots or spark.sparkContext.defaultParallelism
    if map_tasks is None:
        return None
    shared = {key: value for key, value in storage_options.items() if key.lower().removeprefix("aws_") in SHAREABLE}
    if any("@" in value for value in shared.values()):
        raise InvalidArgumentError("the store's endpoint holds a login, which is not sent to executors; take it out")
    run = functools.partial(run_task, storage_options=shared)
    return lambda tasks: list(map_tasks(run, tasks)), whole_number("slots", slots) or os.cpu_count() or 1


def _map_on_spark(spark: Any, run: Run, tasks: list[bytes]) -> Iterable[bytes]:
    return map(bytes, spark.sparkContext.parallelize(tasks, len(tasks)).map(run).collect())
