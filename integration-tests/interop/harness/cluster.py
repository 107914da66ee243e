"""A Spark with two executor processes on loopback. It needs a process without another Spark."""

import os
import sys
from pathlib import Path
from typing import Any

import pyspark
from pyspark.sql import SparkSession


def start(credentials: dict[str, str]) -> Any:
    """Only the executors' environment has the credentials."""
    os.environ.update(
        SPARK_HOME=str(Path(pyspark.__file__).parent), SPARK_SCALA_VERSION="2.13", PYSPARK_PYTHON=sys.executable
    )
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executor.memory": "512m",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "FATAL",
    }
    settings |= {f"spark.executorEnv.{key.upper()}": value for key, value in credentials.items()}
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


def executor_ids(spark: Any) -> list[int]:
    """The process ids of both executors: each Python worker's daemon is the child of one."""

    def parent(process: int) -> int:
        return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])

    both = spark.sparkContext.parallelize(range(2), 2).barrier()
    executors = list(both.mapPartitions(lambda _: [parent(os.getppid())]).collect())
    # A test kills them, so they must be this Spark's own.
    assert {parent(executor) for executor in executors} == {spark.sparkContext._gateway.proc.pid}
    return executors


def failed_tasks(spark: Any, job_group: str) -> int:
    tracker = spark.sparkContext.statusTracker()
    stages = [stage for job in tracker.getJobIdsForGroup(job_group) for stage in tracker.getJobInfo(job).stageIds]
    return sum(tracker.getStageInfo(stage).numFailedTasks for stage in stages)
