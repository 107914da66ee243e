//! The main job: write, choose columns, ANALYZE, OPTIMIZE, and read less.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field as ArrowField, Int32Type, TimeUnit};
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    the_whole_job_reads_fewer_files_and_the_same_rows,
    rows_keep_their_order_across_files_and_appends,
    every_type_round_trips_with_statistics,
    any_value_can_name_a_partition,
    analyze_rewrites_no_data_and_commits_only_changes,
    old_versions_stay_readable,
    an_append_matches_columns_by_name,
    files_aim_for_the_target_size,
    an_empty_write_creates_an_empty_table,
    explain_gives_the_cause_and_a_fix_that_works,
    explain_keeps_the_keys_and_the_files_of_a_clustered_table,
    counts_and_limits_read_little,
);

async fn the_whole_job_reads_fewer_files_and_the_same_rows(lake: Lake) {
    let properties = [(lake.key("dataSkippingNumIndexedCols"), "0".into())].into();
    lake.write(events(0..3000), partitioned_by(&["day"]).with_properties(properties).with_max_rows_per_file(250)).await;
    let rows = lake.rows().await;
    assert_eq!((rows.len(), lake.kept("id < 10").await, lake.kept("day = '2024-01-02'").await), (3000, 12, 4));

    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'ID, kind')").await;
    assert_eq!(lake.kept("id < 10").await, 12);
    assert_eq!(lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await["files_updated"], 12);
    assert_eq!((lake.kept("id < 10").await, lake.kept("kind = 'k3'").await), (3, 12));

    let clicks = lake.matching("kind = 'k3'").await;
    let options = zorder(&["kind"], 250).with_filter("day >= DATE '2024-01-03' - INTERVAL 1 day");
    assert_eq!(lake.open().await.optimize(options).await.unwrap().files_removed, 8);
    assert_eq!(lake.kept("kind = 'k3'").await, 4 + 2);
    assert_eq!((lake.matching("kind = 'k3'").await, lake.rows().await), (clicks, rows));
    assert!(lake.open().await.verify().await.unwrap().faults.is_empty());
}

async fn rows_keep_their_order_across_files_and_appends(lake: Lake) {
    for start in (0..1200).step_by(100) {
        lake.write(events(start..start + 100), files_of(30)).await;
    }
    assert_eq!(scan(&lake.open().await, ScanOptions::default()).await, lines(&events(0..1200)));
    assert_eq!(lake.kept("id BETWEEN 95 AND 105").await, 2);
    let has_checkpoint = lake.objects().await.iter().any(|name| name.ends_with("10.checkpoint.parquet"));
    assert_eq!(has_checkpoint, lake.format == Format::Delta);
}

async fn every_type_round_trips_with_statistics(lake: Lake) {
    let leaves = [
        (DataType::Boolean, "false", "true"),
        (DataType::Int8, "-128", "127"),
        (DataType::UInt16, "1", "65535"),
        (DataType::Int64, "-9223372036854775808", "9223372036854775807"),
        (DataType::UInt64, "5", "9223372036854775817"),
        (DataType::Float32, "0.1", "3.4e38"),
        (DataType::Float64, "-1e300", "0.1"),
        (DataType::Decimal128(5, 2), "-999.99", "0.01"),
        (DataType::Decimal128(38, 10), "-0.0000000001", "9999999999999999999999999999.9999999999"),
        (DataType::Date32, "1582-10-10", "9999-12-31"),
        (
            DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
            "1969-12-31T23:59:59.999",
            "2023-05-01T00:00:00",
        ),
        (DataType::Timestamp(TimeUnit::Nanosecond, None), "2001-01-01T00:00:00.000001", "2023-05-01T09:15:30.250731"),
        (DataType::LargeUtf8, "", "é😀"),
        (DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into()), "a", "b"),
        (DataType::BinaryView, "a", "b"),
    ];
    let mut columns: Vec<_> = leaves
        .iter()
        .enumerate()
        .map(|(place, (ty, low, high))| (format!("c{place}"), column(ty, &[low, high, "NULL"])))
        .collect();
    let members = vec![ArrowField::new("in ner", DataType::Int64, false)];
    let nested = StructArray::new(members.into(), vec![longs([1, 2, 99])], Some(vec![true, true, false].into()));
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![None, Some(4)]), Some(vec![]), None]);
    let maps = MapArray::new_from_strings(["k"].into_iter(), &Int32Array::from(vec![1]), &[0, 1, 1, 1]).unwrap();
    columns.extend([
        ("s".into(), Arc::new(nested) as ArrayRef),
        ("l".into(), Arc::new(lists) as _),
        ("m".into(), Arc::new(maps) as _),
    ]);
    let input = RecordBatch::try_from_iter(columns).unwrap();
    let mut table = lake.write(input.clone(), files_of(1)).await;
    assert_eq!(scan(&table, ScanOptions::default()).await, lines(&input));

    let names = leaves.iter().enumerate().map(|(place, (_, low, high))| (format!("c{place}"), *low, *high));
    for (name, low, high) in names.chain([("s.`in ner`".into(), "1", "2")]) {
        for predicate in [format!("{name} = '{low}'"), format!("{name} = '{high}'"), format!("{name} IS NULL")] {
            assert_eq!((lake.kept(&predicate).await, lake.matching(&predicate).await), (1, 1), "{predicate}");
        }
        table.optimize(zorder(&[&name], 1)).await.unwrap();
    }
    assert_eq!((lake.matching("l IS NULL").await, lake.matching("s IS NOT NULL").await), (1, 2));
    assert_eq!(lake.rows().await, sorted(lines(&input)));
    assert!(table.verify().await.unwrap().faults.is_empty());
}

async fn any_value_can_name_a_partition(lake: Lake) {
    let long = "x".repeat(400);
    let names = ["a b", "a%20b", "a/../b", "a:b=c#?", "é\n😀", "..", "__HIVE_DEFAULT_PARTITION__", &long, "NULL"];
    let floats = ["0.0", "-0.0", "NaN", "inf", "1e-300", "NULL", "1", "1", "1"];
    let input = batch([
        ("id", longs(0..9)),
        ("p q", column(&DataType::Utf8, &names)),
        ("x", column(&DataType::Float64, &floats)),
        ("ts", column(&Type::TIMESTAMP.to_arrow(), &["1969-12-31T23:59:59.000001"; 9])),
        ("price", column(&DataType::Decimal128(20, 3), &["-1.5"; 9])),
    ]);
    lake.write(input.clone(), partitioned_by(&["p q", "X", "ts", "price"])).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = ''); ANALYZE TABLE t COMPUTE DELTA STATISTICS; OPTIMIZE t FULL").await;
    assert_eq!(lake.rows().await, sorted(lines(&input)));
    for (predicate, files) in
        [("`p q` = 'a%20b'", 1), ("`p q` IS NULL", 1), ("x = 0", 2), ("x > 5", 2), ("price > -1.5", 0)]
    {
        assert_eq!(
            (lake.kept(predicate).await, lake.matching(predicate).await),
            (files, files as usize),
            "{predicate}"
        );
    }
}

async fn analyze_rewrites_no_data_and_commits_only_changes(lake: Lake) {
    let properties = [(lake.key("dataSkippingStatsColumns"), "kind".into())].into();
    lake.write(events(0..200), files_of(100).with_properties(properties)).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'kind, id')").await;
    let mut table = lake.write(events(200..300), files_of(100)).await;
    let before = table.files(None).await.unwrap().files;

    let report = table.analyze(AnalyzeOptions::default().with_missing_only(true)).await.unwrap();
    assert_eq!((report.committed, report.files_read, report.files_updated), (true, 2, 2));
    let objects = lake.objects().await;
    let again = table.analyze(AnalyzeOptions::default()).await.unwrap();
    assert_eq!((again.committed, again.files_read, lake.objects().await), (false, 3, objects));
    assert!(
        table.files(None).await.unwrap().files.iter().map(|file| &file.path).eq(before.iter().map(|file| &file.path))
    );
    let operation = if lake.format == Format::Delta { "COMPUTE STATS" } else { "replace" };
    assert_eq!(table.history().await.unwrap()[0].operation, operation);
}

async fn old_versions_stay_readable(lake: Lake) {
    let first = lake.write(events(0..100), files_of(10)).await.info().version;
    lake.write(events(100..200), files_of(10)).await;
    lake.sql("OPTIMIZE t ZORDER BY user").await;
    let old = Table::open(&*lake.source(), first).await.unwrap();
    assert_eq!(scan(&old, ScanOptions::default()).await, lines(&events(0..100)));
    assert_fails(Table::open(&*lake.source(), Some(12_345)).await, ErrorKind::NotFound, "12345");
}

async fn an_append_matches_columns_by_name(lake: Lake) {
    lake.write(batch([("a", longs([1])), ("B", strings(["x"])), ("c", longs([2]))]), WriteOptions::default()).await;
    lake.write(batch([("b", strings(["y"])), ("A", column(&DataType::Int16, &["3"]))]), WriteOptions::default()).await;
    assert_eq!(lake.rows().await, ["1|x|2", "3|y|NULL"]);
}

async fn files_aim_for_the_target_size(lake: Lake) {
    let mut table = lake.write(events(0..60_000), WriteOptions::default().with_target_file_size(40_000)).await;
    let within_a_quarter = |report: FilesReport, target: f64| {
        let off: Vec<_> = report
            .files
            .iter()
            .map(|file| file.bytes)
            .filter(|&bytes| (bytes as f64 / target - 1.0).abs() > 0.25)
            .collect();
        assert!(report.files.len() > 2 && off.len() <= 1, "{off:?} among {} files", report.files.len());
    };
    within_a_quarter(table.files(None).await.unwrap(), 40_000.0);
    table.optimize(OptimizeOptions::zorder_by(["id"]).with_target_file_size(60_000)).await.unwrap();
    within_a_quarter(table.files(None).await.unwrap(), 60_000.0);
}

async fn an_empty_write_creates_an_empty_table(lake: Lake) {
    lake.write(events(0..0), partitioned_by(&["day"])).await;
    assert_eq!(lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS; OPTIMIZE t ZORDER BY id").await["committed"], false);
    assert_eq!((lake.matching("id > 0").await, lake.sql("DESCRIBE DETAIL t").await["rows"].as_u64()), (0, Some(0)));
}

async fn explain_gives_the_cause_and_a_fix_that_works(lake: Lake) {
    let properties = [(lake.key("dataSkippingNumIndexedCols"), "1".into())].into();
    lake.write(events(0..3000), partitioned_by(&["day"]).with_properties(properties).with_max_rows_per_file(250)).await;
    let diagnosis = async |predicate: &str| {
        let mut explanation = lake.open().await.explain(predicate).await.unwrap();
        let survivors = explanation.conditions.remove(0).reasons.remove(0);
        (survivors.cause, survivors.fix.unwrap_or_default())
    };
    let (cause, fix) = diagnosis("user = 7").await;
    let (select, analyze) = fix.split_once("; ").unwrap();
    assert_eq!(cause, Cause::NotSelected);
    lake.sql(select).await;
    assert_eq!(diagnosis("user = 7").await, (Cause::NoStatistics, analyze.into()));
    lake.sql(analyze).await;
    let (cause, fix) = diagnosis("user = 500").await;
    assert_eq!((cause, lake.sql(&fix).await["files_removed"].as_u64()), (Cause::Overlap, Some(12)));
    assert_eq!(diagnosis("user % 2 = 0").await.0, Cause::CannotPrune);

    let levels = lake.open().await.explain("day = '2024-01-01' AND user < 0").await.unwrap().levels;
    let files = |name| levels.iter().find(|level| level.level == name).unwrap().files;
    assert!(files("table") >= 9 && (3..=5).contains(&files("partitions")), "the files kept their size: {levels:?}");
    assert_eq!(["file statistics", "pages"].map(files), [0, 0]);
}

async fn explain_keeps_the_keys_and_the_files_of_a_clustered_table(lake: Lake) {
    let mut table = lake.write(events(0..6000), files_of(300)).await;
    table.optimize(zorder(&["user", "id"], 300)).await.unwrap();
    assert_eq!(table.detail().await.unwrap().clustered_by, ["user", "id"]);
    let overlap =
        async |predicate: &str| lake.open().await.explain(predicate).await.unwrap().conditions[0].reasons[0].clone();

    let on_a_key = overlap("user = 500").await;
    assert!(on_a_key.reason.contains("clustered by user, id") && on_a_key.fix.is_none(), "{on_a_key:?}");

    lake.sql(&overlap("kind = 'k3'").await.fix.unwrap()).await;
    let detail = lake.open().await.detail().await.unwrap();
    assert!(detail.clustered_by == ["user", "id", "kind"] && (15..30).contains(&detail.files), "{detail:?}");

    lake.write(events(6000..6300), WriteOptions::default()).await;
    let fix = overlap("user = 500").await.fix.unwrap();
    assert_eq!(lake.sql(&fix).await["files_removed"], 1, "{fix}");
}

async fn counts_and_limits_read_little(lake: Lake) {
    let table = lake.write(events(0..4000), files_of(100)).await;
    let total = table.files(None).await.unwrap().bytes_kept;
    let read = || lake.storage.data_bytes_read();
    assert_eq!((table.count(ScanOptions::matching("id >= 1000")).await.unwrap(), read()), (3000, 0));
    let first = scan(&table, ScanOptions::matching("id > 150").with_limit(3).with_columns(["ID"])).await;
    assert_eq!(first, ["151", "152", "153"]);
    assert!(read() < total / 3, "{} of {total}", read());
}
