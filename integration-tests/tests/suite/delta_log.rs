//! Delta logs and Parquet files as other writers leave them.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, TimeUnit};
use operations::api::*;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use serde_json::{Value as Json, json};

use crate::lake::*;

pub(crate) async fn commit(lake: &Lake, actions: &[Json]) {
    let version = lake.open().await.info().version.unwrap() + 1;
    let content: String = actions.iter().map(|action| format!("{action}\n")).collect();
    lake.storage.write(&lake.storage.child(&format!("_delta_log/{version:020}.json")), content.into()).await.unwrap();
}

pub(crate) fn parquet(rows: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let settings =
        WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).set_offset_index_disabled(true);
    let settings = settings.set_statistics_enabled(parquet::file::properties::EnabledStatistics::Chunk);
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(settings.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

/// A table of one file that another writer added, with these statistics.
async fn foreign(rows: RecordBatch, file: Vec<u8>, stats: Json) -> Lake {
    let lake = Lake::new(Format::Delta);
    lake.write(rows.slice(0, 0), WriteOptions::default()).await;
    let add = json!({ "path": "a%3Ab é.parquet", "partitionValues": {}, "size": file.len(), "modificationTime": 1, "dataChange": true, "stats": stats.to_string(), "tags": { "theirs": "1" } });
    lake.storage.write(&lake.storage.child("a:b é.parquet"), file.into()).await.unwrap();
    commit(&lake, &[json!({ "add": add })]).await;
    lake
}

/// The same file with other footer statistics for the first column of its last row group.
fn with_footer_statistics(file: Vec<u8>, statistics: Statistics) -> Vec<u8> {
    let length = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
    let mut footer =
        ParquetMetaDataReader::decode_metadata(&file[file.len() - 8 - length..file.len() - 8]).unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups.last_mut().unwrap().columns_mut()[0];
    *chunk = chunk.clone().into_builder().set_statistics(statistics).build().unwrap();
    let mut changed = file[..file.len() - 8 - length].to_vec();
    ParquetMetaDataWriter::new(&mut changed, &footer.set_row_groups(groups).build()).finish().unwrap();
    changed
}

#[tokio::test]
async fn verify_reports_wrong_statistics_and_analyze_repairs_them() {
    let rows = batch([
        ("s", column(&DataType::Utf8, &["a", "y", "NULL"])),
        ("x", column(&DataType::Float64, &["2.5", "8", "NaN"])),
    ]);
    let stats = json!({ "numRecords": 4, "minValues": { "s": "z", "x": 2.5 }, "maxValues": { "s": "a", "x": 8.0 }, "nullCount": { "s": 0, "x": 0 } });
    let lake = foreign(rows.clone(), parquet(&rows, 1), stats).await;
    assert_eq!(
        (lake.matching("x > 100").await, lake.matching("s = 'y'").await, lake.kept("x BETWEEN 9 AND 10").await),
        (1, 1, 0)
    );
    let explanation = lake.open().await.explain("x > 100").await.unwrap();
    assert_eq!(explanation.conditions[0].reasons[0].cause, Cause::NanNotExcluded);

    let faults = lake.open().await.verify().await.unwrap().faults;
    assert_eq!(
        faults.iter().map(|fault| (fault.column.as_deref(), fault.problem.as_str())).collect::<Vec<_>>(),
        [
            (None, "the row count is 4, but the file has 3 rows"),
            (Some("s"), r#"the minimum is "z", but the file holds "a""#),
            (Some("s"), r#"the maximum is "a", but the file holds "y""#),
            (Some("s"), "the null count is 0, but the file has 1"),
            (Some("x"), "the maximum is 8.0, but the file holds NaN, which ranks above it"),
        ]
    );
    lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
    assert!(lake.open().await.verify().await.unwrap().faults.is_empty());

    // The path is spelled exactly as before, or the file would now be in the table twice.
    let restated = lake.storage.read(&lake.storage.child("_delta_log/00000000000000000002.json")).await.unwrap();
    let add = &serde_json::from_slice::<Json>(restated.split(|&byte| byte == b'\n').nth(1).unwrap()).unwrap()["add"];
    assert_eq!(
        (&add["path"], &add["tags"]["theirs"], &add["dataChange"]),
        (&json!("a%3Ab é.parquet"), &json!("1"), &json!(false))
    );
    lake.sql("OPTIMIZE t FULL").await;
    assert_eq!(lake.rows().await, sorted(lines(&rows)));
}

#[tokio::test]
async fn doubtful_footers_prune_nothing() {
    let text = |text: &str| Some(text.into());
    let names = batch([("c", strings(["apple", "fig", "hop", "bz", "bü", "c"]))]);
    let nullable = batch([("c", Arc::new(Int64Array::from(vec![Some(5), None, Some(9)])))]);
    for (rows, statistics, predicate) in [
        (&names, Statistics::byte_array(text("bü"), text("c"), None, Some(0), true), "c = 'bz'"),
        (&names, Statistics::byte_array(None, None, None, Some(0), false), "c = 'bz'"),
        (&nullable, Statistics::int64(Some(5), Some(9), None, None, false), "c IS NULL"),
        (&nullable, Statistics::int64(Some(9), Some(5), None, Some(1), false), "c = 5"),
    ] {
        let lake = foreign(rows.clone(), with_footer_statistics(parquet(rows, 3), statistics), Json::Null).await;
        assert_eq!(lake.matching(predicate).await, 1, "{predicate}");
        lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
        assert_eq!(lake.matching(predicate).await, 1, "{predicate}");
    }
}

#[tokio::test]
async fn a_file_in_milliseconds_is_compared_in_microseconds() {
    let rows = batch([(
        "ts",
        column(&DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), &["2023-05-01", "2023-06-01"]),
    )]);
    let lake = foreign(rows.clone(), parquet(&rows, 1), Json::Null).await;
    assert_eq!((lake.matching("ts > '2001-01-01'").await, lake.matching("ts > '2023-05-15'").await), (2, 1));
    lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
    assert_eq!((lake.matching("ts > '2001-01-01'").await, lake.kept("ts < '2023-05-01'").await), (2, 0));
}

#[tokio::test]
async fn pruning_is_the_same_after_either_form_of_checkpoint() {
    for as_json in ["true", "false"] {
        let lake = Lake::new(Format::Delta);
        let settings = [("checkpointInterval", "2"), ("checkpoint.writeStatsAsJson", as_json)];
        let properties: Properties = settings.map(|(key, value)| (lake.key(key), value.into())).into();
        for (number, colour) in (0..).zip(["red", "green", "blue", "red"]) {
            let x = column(&DataType::Float64, &[number.to_string()]);
            let rows = batch([("colour", strings([colour])), ("id", longs([number])), ("x", x)]);
            lake.write(rows, partitioned_by(&["colour"]).with_properties(properties.clone())).await;
        }
        lake.storage.discard((0..2).map(|version| lake.storage.child(&format!("_delta_log/{version:020}.json")))).await;
        assert_eq!(
            (lake.matching("colour != 'red'").await, lake.kept("id = 1").await, lake.kept("x > 2").await),
            (2, 1, 1)
        );
        assert_eq!(lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await["committed"], false);
    }
}

#[tokio::test]
async fn unknown_features_are_refused_by_name() {
    let protocol = |readers: Json| json!({ "protocol": { "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": ["teleport"] } });
    let lake = Lake::new(Format::Delta);
    lake.write(events(0..10), files_of(5)).await;
    commit(&lake, &[protocol(json!([]))]).await;
    let objects = lake.objects().await;
    for statement in
        ["OPTIMIZE t", "ANALYZE TABLE t COMPUTE DELTA STATISTICS", "ALTER TABLE t SET TBLPROPERTIES (a = 1)"]
    {
        assert_fails(lake.try_sql(statement).await, ErrorKind::Unsupported, "teleport");
    }
    assert_fails(lake.try_write(events(0..1), WriteOptions::default()).await, ErrorKind::Unsupported, "teleport");
    assert_eq!((lake.rows().await.len(), lake.objects().await), (10, objects));
    commit(&lake, &[protocol(json!(["teleport"]))]).await;
    assert_fails(lake.try_open().await, ErrorKind::Unsupported, "teleport");
}

#[tokio::test]
async fn what_delta_cannot_store_is_refused() {
    let lake = Lake::new(Format::Delta);
    let rows = batch([("p", strings(["a", ""])), ("id", longs(0..2))]);
    assert_fails(
        lake.try_write(rows.clone(), partitioned_by(&["p"])).await,
        ErrorKind::InvalidData,
        "would read back as null",
    );
    lake.write(rows.slice(0, 1), partitioned_by(&["p"])).await;
    for (pair, words) in [
        ("'delta.enableDeletionVectors' = true", "table feature"),
        ("'delta.dataSkippingStatsColumns' = 'p'", "partition column"),
    ] {
        assert_fails(
            lake.try_sql(&format!("ALTER TABLE t SET TBLPROPERTIES ({pair})")).await,
            ErrorKind::InvalidArgument,
            words,
        );
    }
}

#[tokio::test]
async fn a_timestamp_partition_without_a_zone_is_not_merged_with_one_in_utc() {
    let lake = Lake::new(Format::Delta);
    let rows = batch([("ts", column(&Type::TIMESTAMP.to_arrow(), &["2024-01-01"; 2])), ("id", longs(0..2))]);
    lake.write(rows.clone(), partitioned_by(&["ts"]).with_max_rows_per_file(1)).await;
    let zoneless =
        |log: Vec<u8>| String::from_utf8(log).unwrap().replace("2024-01-01T00:00:00Z", "2024-01-01 00:00:00").into();
    lake.tamper("_delta_log/00000000000000000000.json", zoneless).await;
    lake.write(rows, files_of(1)).await;
    assert_eq!(
        (lake.sql("OPTIMIZE t").await["files_added"].as_u64(), lake.matching("ts = '2024-01-01'").await),
        (Some(2), 4)
    );
}
