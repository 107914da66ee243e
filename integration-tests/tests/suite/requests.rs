//! How many requests reads and writes make, and how many of them overlap. Nothing here is timed.

use std::num::NonZeroUsize;
use std::sync::Arc;

use operations::api::*;

use crate::lake::*;
use crate::store::Script;

on_both_formats!(
    one_thread_keeps_as_many_requests_in_flight_as_are_allowed,
    a_small_file_is_fetched_once,
    a_selective_scan_fetches_only_the_pages_that_it_needs,
    a_limit_stops_fetching,
    a_footer_longer_than_its_file_is_named,
    a_table_that_is_made_again_is_not_taken_for_the_old_one,
);

const REQUESTS: usize = 12;

/// The most requests for data files that were in flight together during some work.
async fn most_in_flight(lake: &Lake, work: impl AsyncFnOnce(&mut Table)) -> usize {
    let script = Arc::new(Script { gathers: REQUESTS, ..Script::default() });
    let settings = Settings::default().with_threads(NonZeroUsize::MIN);
    let settings = settings.with_max_requests(NonZeroUsize::new(REQUESTS).unwrap());
    work(&mut script.on(lake).open().await.with_settings(settings)).await;
    script.crowd.borrow().most_in_flight
}

async fn one_thread_keeps_as_many_requests_in_flight_as_are_allowed(lake: Lake) {
    lake.write(events(0..400), files_of(10)).await;
    let read = async |table: &mut Table| assert_eq!(scan(table, ScanOptions::default()).await.len(), 400);
    assert_eq!(most_in_flight(&lake, read).await, REQUESTS);
    let explain = async |table: &mut Table| drop(table.explain(col("user").gt(lit(400))).await.unwrap());
    assert_eq!(most_in_flight(&lake, explain).await, REQUESTS);
    let analyze = async |table: &mut Table| drop(table.analyze(AnalyzeOptions::default()).await.unwrap());
    assert_eq!(most_in_flight(&lake, analyze).await, REQUESTS);
    let append = async |table: &mut Table| {
        let rows = events(400..800);
        let rows = arrow::array::RecordBatchIterator::new([Ok(rows.clone())], rows.schema());
        table.append(rows, files_of(10)).await.unwrap();
    };
    assert_eq!(most_in_flight(&lake, append).await, REQUESTS);
    let cluster = async |table: &mut Table| drop(table.optimize(zorder(&["user"], 400)).await.unwrap());
    assert_eq!(most_in_flight(&lake, cluster).await, REQUESTS);

    // Each partition has only two files, so the requests must come from several.
    let lake = Lake::new(lake.format);
    let rows = || batch([("part", longs(0..30)), ("n", longs(0..30))]);
    lake.write(rows(), partitioned_by(&["part"])).await;
    lake.write(rows(), WriteOptions::default()).await;
    let compact = async |table: &mut Table| drop(table.optimize(OptimizeOptions::default()).await.unwrap());
    assert_eq!(most_in_flight(&lake, compact).await, REQUESTS);
    assert_eq!(lake.rows().await.len(), 60);
}

async fn a_small_file_is_fetched_once(lake: Lake) {
    lake.write(events(0..2000), files_of(100)).await;
    let script = Arc::new(Script::default());
    let table = script.on(&lake).open().await;
    matching(&table, "user = 7").await;
    assert!(script.take_count(".parquet") <= 20);
    scan(&table, ScanOptions::default()).await;
    script.take_count("");
    assert_eq!(matching(&table, "id % 2 = 0").await.len(), 1000);
    assert_eq!(script.take_count(""), 0, "an open table keeps its metadata and footers");
    table.verify().await.unwrap();
    assert_eq!(script.take_count(".parquet"), 20, "verify looks at the store itself");

    let report = script.on(&lake).open().await.optimize(zorder(&["user", "kind"], 1000)).await.unwrap();
    assert_eq!(script.take_count(".parquet") as u64, 20 + report.files_added);
}

/// One file of 200,000 rows in pages of 16,384, with a `key` that no statistic can find and two larger columns.
async fn scattered_keys(format: Format) -> (Lake, u64) {
    let lake = Lake::on_disk(format);
    let text = |salt| strings((0..200_000).map(|row| format!("{:x}", scattered(row, salt))));
    let keys = longs((0..200_000).map(|row| row * 7919 % 200_000));
    let table = lake.write(batch([("a", text(1)), ("key", keys), ("b", text(2))]), WriteOptions::default()).await;
    let bytes = table.files(None).await.unwrap().bytes_kept;
    (lake, bytes)
}

async fn bytes_fetched(lake: &Lake, options: ScanOptions, rows: usize) -> u64 {
    let before = lake.storage.data_bytes_read();
    assert_eq!(scan(&lake.open().await, options).await.len(), rows);
    lake.storage.data_bytes_read() - before
}

async fn a_selective_scan_fetches_only_the_pages_that_it_needs(lake: Lake) {
    let (lake, all_bytes) = scattered_keys(lake.format).await;
    let key_bytes = bytes_fetched(&lake, ScanOptions::default().with_columns(["key"]), 200_000).await;
    assert!(key_bytes < all_bytes / 2, "{key_bytes} of {all_bytes}");
    let lookup = bytes_fetched(&lake, ScanOptions::default().with_filter(col("key").eq(lit(77_777))), 1).await;
    // The row is in one page of thirteen.
    assert!(lookup < key_bytes + (all_bytes - key_bytes) / 8, "{lookup} of {all_bytes}");
    let nothing = ScanOptions::default().with_filter(Predicate::parse("key % 200000 > 199999").unwrap());
    assert!(bytes_fetched(&lake, nothing, 0).await <= key_bytes);
}

async fn a_limit_stops_fetching(lake: Lake) {
    let (large, all_bytes) = scattered_keys(lake.format).await;
    assert!(bytes_fetched(&large, ScanOptions::default().with_limit(5), 5).await < all_bytes / 8);

    lake.write(events(0..2000), files_of(10)).await;
    let script = Arc::new(Script::default());
    let table = script.on(&lake).open().await;
    let all = scan(&lake.open().await, ScanOptions::default()).await;
    assert_eq!(scan(&table, ScanOptions::default().with_limit(25)).await, all[..25]);
    assert_eq!(script.take_count(".parquet"), 3);
    let even = ScanOptions::default().with_filter(Predicate::parse("id % 2 = 0").unwrap());
    assert_eq!(scan(&table, even.clone().with_limit(7)).await, scan(&lake.open().await, even).await[..7]);
}

async fn a_footer_longer_than_its_file_is_named(lake: Lake) {
    let table = lake.write(events(0..10), WriteOptions::default()).await;
    let path = table.files(None).await.unwrap().files.remove(0).path;
    let mut content = lake.storage.read(&path).await.unwrap().to_vec();
    let length_at = content.len() - 8;
    content[length_at..length_at + 4].copy_from_slice(&(length_at as u32 + 1).to_le_bytes());
    lake.storage.write(&path, content.into()).await.unwrap();
    let rows = table.scan(ScanOptions::default()).await.unwrap().into_batches().await;
    assert_fails(rows, ErrorKind::Corrupt, &path);
}

async fn a_table_that_is_made_again_is_not_taken_for_the_old_one(lake: Lake) {
    let mut table = lake.write(events(0..10), WriteOptions::default()).await;
    scan(&table, ScanOptions::default()).await;
    for round in 1..3 {
        let root = lake.storage.path(lake.storage.root()).unwrap();
        let objects = futures::StreamExt::map(lake.storage.store().list(Some(&root)), |file| Ok(file?.location));
        futures::StreamExt::count(lake.storage.store().delete_stream(Box::pin(objects))).await;
        // First as many commits as the old table had, and then more.
        for start in (0..round).map(|commit| 100 * round + 10 * commit) {
            lake.write(events(start..start + 10), WriteOptions::default()).await;
        }
        table.refresh().await.unwrap();
        assert_eq!(sorted(scan(&table, ScanOptions::default()).await), lake.rows().await);
    }
}

#[tokio::test]
async fn a_delta_refresh_reads_only_the_new_commits() {
    let lake = Lake::new(Format::Delta);
    for start in 0..5 {
        lake.write(events(start..start + 1), WriteOptions::default()).await;
    }
    let script = Arc::new(Script::default());
    let mut table = script.on(&lake).open().await;
    scan(&table, ScanOptions::default()).await;
    assert_eq!(script.take_count(".json"), 5);
    lake.write(events(5..6), WriteOptions::default()).await;
    table.refresh().await.unwrap();
    assert_eq!(scan(&table, ScanOptions::default()).await.len(), 6);
    assert_eq!(script.take_count(".json"), 1);

    // A commit that is lost between two others is never passed over.
    lake.write(events(6..7), WriteOptions::default()).await;
    lake.write(events(7..8), WriteOptions::default()).await;
    lake.storage.discard([lake.storage.child("_delta_log/00000000000000000006.json")]).await;
    assert_fails(table.refresh().await, ErrorKind::Corrupt, "damaged or missing");
}

async fn manifests_read_after_appends(properties: &[(&str, &str)]) -> usize {
    let lake = Lake::new(Format::Iceberg);
    let properties = properties.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    lake.write(events(0..3), partitioned_by(&["day"]).with_properties(properties)).await;
    for start in (3..36).step_by(3) {
        lake.write(events(start..start + 3), WriteOptions::default()).await;
    }
    let script = Arc::new(Script::default());
    assert_eq!(script.on(&lake).rows().await, sorted(lines(&events(0..36))));
    // One of them is the manifest list.
    script.take_count(".avro") - 1
}

#[tokio::test]
async fn iceberg_appends_merge_manifests_as_the_table_asks() {
    let five = ("commit.manifest.min-count-to-merge", "5");
    assert_eq!(manifests_read_after_appends(&[]).await, 12);
    // The 5th, 8th and 11th appends each leave two.
    assert_eq!(manifests_read_after_appends(&[five]).await, 3);
    assert_eq!(manifests_read_after_appends(&[five, ("commit.manifest-merge.enabled", "false")]).await, 12);
    assert_eq!(manifests_read_after_appends(&[five, ("commit.manifest.target-size-bytes", "100")]).await, 12);
}

#[tokio::test]
async fn an_iceberg_rewrite_opens_only_the_manifests_of_its_partitions() {
    let lake = Lake::new(Format::Iceberg);
    for append in 0..12 {
        lake.write(batch([("part", longs([append / 2])), ("n", longs([append]))]), partitioned_by(&["part"])).await;
    }
    let rows = lake.rows().await;
    let script = Arc::new(Script::default());
    let options = OptimizeOptions::default().with_filter(col("part").eq(lit(3)));
    assert_eq!(script.on(&lake).open().await.optimize(options).await.unwrap().files_removed, 2);
    let names = script.names.lock().unwrap().clone();
    let manifests = names.iter().filter(|name| name.ends_with(".avro") && !name.starts_with("snap-"));
    assert_eq!(manifests.count(), 2 + 2, "two are read, and two written: {names:?}");
    assert_eq!(lake.rows().await, rows);
}

#[tokio::test]
async fn manifests_with_an_unknown_transform_are_never_merged() {
    let lake = Lake::new(Format::Iceberg);
    let properties = [("commit.manifest.min-count-to-merge".into(), "1000".into())].into();
    lake.write(events(0..5), partitioned_by(&["kind"]).with_properties(properties)).await;
    lake.write(events(5..10), WriteOptions::default()).await;
    let change = |content: Vec<u8>| {
        let mut metadata: serde_json::Value = serde_json::from_slice(&content).unwrap();
        metadata["partition-specs"][0]["fields"][0]["transform"] = "novel".into();
        metadata["partition-specs"].as_array_mut().unwrap().push(serde_json::json!({"spec-id": 1, "fields": []}));
        metadata["default-spec-id"] = 1.into();
        metadata.to_string().into_bytes()
    };
    lake.tamper("metadata/v2.metadata.json", change).await;
    lake.write(events(10..15), WriteOptions::default()).await;
    lake.write(events(15..20), WriteOptions::default()).await;
    let script = Arc::new(Script::default());
    assert_eq!(script.on(&lake).rows().await, sorted(lines(&events(0..20))));
    assert_eq!(script.take_count(".avro"), 1 + 4);
}
