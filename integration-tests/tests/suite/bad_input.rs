//! A mistake gets its cause and its fix, and leaves the table as it was.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Int32Type, TimeUnit};
use operations::api::ErrorKind::*;
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    wrong_statements_change_nothing,
    a_key_without_statistics_comes_with_a_fix_that_works,
    rows_that_do_not_fit_change_nothing,
    a_failed_creation_leaves_no_table,
    a_truncated_data_file_is_named,
    truncated_metadata_is_named,
    an_unknown_function_keeps_files_and_fails_a_scan,
);

async fn wrong_statements_change_nothing(lake: Lake) {
    let tags = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]));
    lake.write(batch([("day", longs([1])), ("eventType", strings(["a"])), ("tags", tags)]), partitioned_by(&["day"]))
        .await;
    let objects = lake.objects().await;
    let other = if lake.format == Format::Delta { "iceberg" } else { "delta" };
    let set = |pair: &str| format!("ALTER TABLE t SET TBLPROPERTIES ({pair})");
    for (statement, words) in [
        (set("'@.dataSkippingStatsColumns' = 'evenType'"), "unknown column evenType; did you mean eventType?"),
        (set("'@.dataSkippingStatsColumns' = 'tags'"), "tags has the type array<int>"),
        (set("'@.dataSkippingStatsColumns' = 'eventType, EVENTTYPE'"), "covers eventType twice"),
        (set("'@.dataSkippingStatsColumns' = 'eventType tags'"), "separate names by commas"),
        (set("'@.dataSkippingNumIndexedCols' = '-2'"), "use -1 for all"),
        (set("'@.dataSkippingStringPrefixLength' = 'long'"), "'long' is not a number of characters"),
        (
            set("'@.dataSkippingStatColumns' = 'day'"),
            &format!("did you mean '{}'?", lake.key("dataSkippingStatsColumns")),
        ),
        (
            set(&format!("'{other}.dataSkippingStatsColumns' = 'day'")),
            &format!("use '{}'", lake.key("dataSkippingStatsColumns")),
        ),
        (set("'lakeskip.bloomFilterColumns' = 'tags'"), "has no Bloom filters"),
        ("ALTER TABLE t UNSET TBLPROPERTIES ('absent')".into(), "IF EXISTS"),
        ("OPTIMIZE t ZORDER BY (day)".into(), "it is a partition column"),
        ("OPTIMIZE t ZORDER BY (tags)".into(), "have no order"),
        ("OPTIMIZE t ZORDER BY (eventType, eventtype)".into(), "named twice"),
        ("OPTIMIZE t WHERE dya = 1".into(), "unknown column dya"),
        ("OPTIMIZE t WHERE soundex(eventType) = 'a'".into(), "the function soundex"),
    ] {
        assert_fails(lake.try_sql(&statement).await, InvalidArgument, words);
    }
    assert_eq!(lake.objects().await, objects);
}

async fn a_key_without_statistics_comes_with_a_fix_that_works(lake: Lake) {
    let rows = batch([("id", longs([1])), ("user", longs([2])), ("flag", column(&DataType::Boolean, &["true"]))]);
    lake.write(
        rows,
        WriteOptions::default().with_properties([(lake.key("dataSkippingStatsColumns"), "id".into())].into()),
    )
    .await;
    for statement in ["OPTIMIZE t ZORDER BY (id, user)", "OPTIMIZE t ZORDER BY (flag)"] {
        let refusal = lake.try_sql(statement).await.unwrap_err().to_string();
        lake.sql(refusal.split_once("first run ").unwrap().1).await;
        assert_eq!(lake.sql(statement).await["committed"], true);
    }
}

async fn rows_that_do_not_fit_change_nothing(lake: Lake) {
    let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
    lake.write(
        batch([("n", column(&DataType::Int32, &["1"])), ("ts", column(&nanos, &["2024-01-01"]))]),
        WriteOptions::default(),
    )
    .await;
    let objects = lake.objects().await;
    for (rows, words) in [
        (batch([("n", strings(["1"]))]), "column `n`: the data has the type string, but the table has int"),
        (batch([("n", longs([1])), ("extra", longs([1]))]), "unknown column extra"),
        (batch([("n", longs([1])), ("N", longs([1]))]), "two columns are named"),
        (
            batch([(
                "ts",
                Arc::new(DictionaryArray::new(
                    Int32Array::from(vec![0]),
                    column(&nanos, &["2024-01-01T00:00:00.0000015"]),
                )),
            )]),
            "round them first",
        ),
        (batch([("n", longs([1, 1 << 40]))]), "1099511627776"),
        (batch([("ts", column(&nanos, &["2024-01-01T00:00:00.000000001"]))]), "round them first"),
        (batch([("ts", column(&Type::TIMESTAMP.to_arrow(), &["2024-01-01"]))]), "the table has timestamp_ntz"),
    ] {
        assert_fails(lake.try_write(rows, files_of(1)).await, InvalidData, words);
    }
    let good = batch([("n", longs(0..3))]);
    let bad = batch([("n", longs([1 << 40]))]);
    let late_failure = RecordBatchIterator::new([Ok(good.clone()), Ok(bad)], good.schema());
    assert_fails(lake.open().await.append(late_failure, files_of(1)).await, InvalidData, "column `n`");
    assert_fails(lake.try_write(good.clone(), partitioned_by(&["n"])).await, InvalidArgument, "is not partitioned");
    let properties = [(lake.key("dataSkippingNumIndexedCols"), "1".into())].into();
    assert_fails(
        lake.try_write(good, WriteOptions::default().with_properties(properties)).await,
        InvalidArgument,
        "ALTER TABLE",
    );
    assert_eq!(lake.objects().await, objects);
}

async fn a_failed_creation_leaves_no_table(lake: Lake) {
    assert_fails(lake.try_write(events(0..3), partitioned_by(&["dya"])).await, InvalidArgument, "unknown column dya");
    let too_long = Arc::new(Decimal128Array::from(vec![(1 << 64) + 5]).with_precision_and_scale(5, 0).unwrap());
    assert_fails(lake.try_write(batch([("d", too_long)]), WriteOptions::default()).await, InvalidData, "too large");
    let durations = Arc::new(DurationSecondArray::from(vec![1]));
    assert_fails(
        lake.try_write(batch([("d", durations)]), WriteOptions::default()).await,
        InvalidData,
        "cast the column",
    );
    let properties = [(lake.key("dataSkippingStatsColumns"), "usr".into())].into();
    assert_fails(
        lake.try_write(events(0..3), WriteOptions::default().with_properties(properties)).await,
        InvalidArgument,
        "did you mean user?",
    );
    assert_fails(lake.try_open().await, NotFound, "there is no table at");
    assert_eq!(lake.objects().await, [""; 0]);
}

async fn a_truncated_data_file_is_named(lake: Lake) {
    let mut table = lake.write(events(0..300), files_of(100)).await;
    let objects = lake.objects().await;
    let victim = objects.iter().rfind(|name| name.ends_with(".parquet")).unwrap();
    lake.tamper(victim, |bytes| bytes[..bytes.len() / 2].into()).await;
    assert_fails(table.scan(ScanOptions::default()).await.unwrap().into_batches().await, Corrupt, victim);
    assert_fails(table.analyze(AnalyzeOptions::default()).await, Corrupt, "restore it from a copy");
    for options in [OptimizeOptions::default().with_max_rows_per_file(150), zorder(&["user"], 50)] {
        assert_fails(table.optimize(options).await, Corrupt, victim);
    }
    assert_eq!(lake.objects().await, objects);
}

async fn truncated_metadata_is_named(lake: Lake) {
    lake.write(events(0..10), files_of(5)).await;
    let before = lake.objects().await;
    lake.write(events(10..20), files_of(5)).await;
    for name in lake.objects().await.iter().filter(|name| !before.contains(name) && !name.ends_with(".parquet")) {
        let whole = lake.storage.read(&lake.storage.child(name)).await.unwrap();
        for length in [0, whole.len() / 2, whole.len() - 20] {
            lake.tamper(name, |_| whole[..length].into()).await;
            assert_fails(async { lake.try_open().await?.files(None).await }.await, Corrupt, name);
            assert_fails(lake.try_sql("OPTIMIZE t").await, Corrupt, "restore it from a copy");
        }
        lake.tamper(name, |_| whole.into()).await;
    }
    assert_eq!(lake.rows().await.len(), 20);
}

async fn an_unknown_function_keeps_files_and_fails_a_scan(lake: Lake) {
    let table = lake.write(events(0..300), files_of(100)).await;
    let predicate = "soundex(kind) = 'K' AND id < 200";
    let report = table.files(Some(predicate)).await.unwrap();
    assert_eq!((report.files_kept, report.unknown.len()), (2, 1));
    assert_fails(table.scan(ScanOptions::matching(predicate)).await, InvalidArgument, "soundex");
}

#[tokio::test]
async fn iceberg_refuses_what_it_does_not_know() {
    let lake = Lake::new(Format::Iceberg);
    lake.write(events(0..10), partitioned_by(&["bucket(2, id)"]).with_max_rows_per_file(1)).await;
    let edit = async |from: &str, to: &str| {
        lake.tamper("metadata/v1.metadata.json", |json| String::from_utf8(json).unwrap().replace(from, to).into()).await
    };
    edit("bucket[2]", "zorder[2]").await;
    assert_eq!(lake.matching("id = 3").await, 1);
    assert_fails(lake.try_sql("OPTIMIZE t").await, Unsupported, "zorder[2]");
    edit("\"string\"", "\"geometry\"").await;
    assert_fails(lake.try_open().await, Unsupported, "geometry");
    edit("\"format-version\":2", "\"format-version\":4").await;
    assert_fails(lake.try_open().await, Unsupported, "format version 4");
}
