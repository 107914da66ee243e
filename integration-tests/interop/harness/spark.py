"""One local Spark, with Delta as its session catalog and Iceberg's Hadoop catalog as `ice`."""

import os
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession


def start(warehouse: Path, memory: str = "3g") -> SparkSession:
    extensions = (
        "io.delta.sql.DeltaSparkSessionExtension,org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
    )
    settings = {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": memory,
        "spark.driver.extraClassPath": str(Path(os.environ["LAKESKIP_CACHE"], "jars/spark/*")),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.extensions": extensions,
        "spark.sql.warehouse.dir": str(warehouse),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": str(warehouse),
        "spark.sql.catalog.ice.cache-enabled": "false",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


def tune_for_small_tables(spark: SparkSession) -> None:
    for key, value in [("shuffle.partitions", "1"), ("adaptive.enabled", "false"), ("codegen.wholeStage", "false")]:
        spark.conf.set(f"spark.sql.{key}", value)
    spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "1")


def files_opened(spark: SparkSession, table: str, predicate: str) -> int:
    """The data files that Spark plans to read."""
    frame: Any = spark.sql(f"SELECT id FROM {table} WHERE {predicate}")
    frame.collect()
    metrics = frame._jdf.queryExecution().executedPlan().collectLeaves().head().metrics()
    counts = (metrics.get(name) for name in ("resultDataFiles", "numFiles"))
    return next((int(count.get().value()) for count in counts if count.isDefined()), 0)


def delete_by_equality(spark: Any, folder: Path, ids: list[int]) -> None:
    """Commits an equality delete on `id` to an unpartitioned table. Spark's SQL writes none, so this is Java's API."""
    iceberg = spark._jvm.org.apache.iceberg
    table = iceberg.hadoop.HadoopTables(spark._jsc.hadoopConfiguration()).load(str(folder))
    key = table.schema().select(["id"])
    key_ids = spark.sparkContext._gateway.new_array(spark._jvm.int, 1)
    key_ids[0] = key.findField("id").fieldId()
    output = iceberg.io.OutputFileFactory.builderFor(table, 1, 1).build().newOutputFile()
    factory = iceberg.data.GenericAppenderFactory(table.schema(), table.spec(), key_ids, key, None)
    writer = factory.newEqDeleteWriter(output, iceberg.FileFormat.PARQUET, None)
    for value in ids:
        writer.write(iceberg.data.GenericRecord.create(key).copy("id", value))
    writer.close()
    table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()
