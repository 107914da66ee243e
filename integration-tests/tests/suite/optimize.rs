//! Compaction and clustering.

use std::time::Duration;

use arrow::array::RecordBatch;
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    compaction_merges_small_files_once,
    a_dry_run_writes_and_reads_nothing,
    where_chooses_whole_files,
    clustering_serves_every_key,
    clustering_is_incremental,
    files_reach_their_size_however_rows_compress,
    a_row_that_outweighs_a_file_leaves_the_others_whole,
    large_rows_under_few_keys_stay_in_order,
    little_memory_gives_the_same_layout,
    max_bytes_leaves_the_rest_for_the_next_run,
    each_group_can_be_its_own_commit,
);

async fn compaction_merges_small_files_once(lake: Lake) {
    lake.write(events(0..900), partitioned_by(&["day"]).with_max_rows_per_file(50)).await;
    let rows = lake.rows().await;
    let report = lake.sql("OPTIMIZE t").await;
    assert_eq!((report["files_removed"].as_u64(), report["files_added"].as_u64()), (Some(18), Some(3)));
    assert_eq!((lake.sql("OPTIMIZE t").await["committed"].as_bool(), lake.rows().await), (Some(false), rows));
}

async fn a_dry_run_writes_and_reads_nothing(lake: Lake) {
    let mut table = lake.write(events(0..500), files_of(50)).await;
    let objects = lake.objects().await;
    let report = table.optimize(zorder(&["user"], 250).with_dry_run(true)).await.unwrap();
    assert_eq!((report.committed, report.files_removed, report.files_added), (false, 10, 2));
    assert_eq!((lake.objects().await, lake.storage.data_bytes_read()), (objects, 0));
}

async fn where_chooses_whole_files(lake: Lake) {
    lake.write(events(0..500), files_of(50)).await;
    let rows = lake.rows().await;
    assert_eq!(lake.sql("OPTIMIZE t WHERE id BETWEEN 90 AND 110 ZORDER BY (user)").await["files_removed"], 2);
    assert_eq!(lake.rows().await, rows);
}

async fn clustering_serves_every_key(lake: Lake) {
    let name = |row| format!("tenant/eu-west/device-{:09}", scattered(row, 3) % 1_000_000_000);
    let skewed = (0..9000).map(|row| (scattered(row, 4) % 30_000).pow(4));
    let mut table =
        lake.write(batch([("name", strings((0..9000).map(name))), ("n", longs(skewed))]), files_of(1000)).await;
    let rows = lake.rows().await;
    let report = table.optimize(zorder(&["name", "n"], 360)).await.unwrap();
    assert_eq!((report.files_added, lake.rows().await), (25, rows));
    let by_name = format!("name = '{}'", name(77));
    let by_number = format!("n = {}", 14_321i64.pow(4));
    assert!(lake.kept(&by_name).await <= 6 && lake.kept(&by_number).await <= 6);
    assert!(lake.kept(&format!("{by_name} AND {by_number}")).await <= 1);
}

async fn clustering_is_incremental(lake: Lake) {
    let mut table = lake.write(events(0..5000), files_of(1000)).await;
    let options = zorder(&["kind", "user"], 500);
    table.optimize(options.clone()).await.unwrap();
    let read = lake.storage.data_bytes_read();
    assert_eq!(
        (table.optimize(options.clone()).await.unwrap().committed, lake.storage.data_bytes_read()),
        (false, read)
    );

    let mut removed = Vec::new();
    for start in [5000, 5100] {
        lake.write(events(start..start + 100), WriteOptions::default()).await;
        removed.push(table.optimize(options.clone()).await.unwrap().files_removed);
    }
    assert_eq!(removed, [1, 2], "new rows alone, then with the earlier ones of like size");
    for again in [options.with_full(true), zorder(&["user"], 500)] {
        let files = table.files(None).await.unwrap().files_total;
        assert_eq!(table.optimize(again).await.unwrap().files_removed, files);
    }
    assert_eq!(lake.rows().await, sorted(lines(&events(0..5200))));
}

/// Rows that take more room once clustered by `key`, and rows that take less. Then rows that under some keys are long,
/// only look so, or compress less.
pub(crate) fn hard_to_size() -> [RecordBatch; 5] {
    let noise = |seed: i64, words: i64| (0..words).map(|word| format!("{:x}", scattered(seed, word))).collect();
    let rows = |key: &dyn Fn(i64) -> i64, text: &dyn Fn(i64) -> String| {
        batch([("key", longs((0..12_000).map(key))), ("text", strings((0..12_000).map(text)))])
    };
    let any = |row| scattered(row, 90) % 1_000_000;
    let few = |row| scattered(row, 91) % 1500;
    [
        rows(&any, &|row| noise(row / 8, 12)),
        rows(&few, &|row| noise(few(row), 30)),
        rows(&any, &|row| noise(row, if any(row) < 200_000 { 20 } else { 2 })),
        rows(&any, &|row| if any(row) < 20_000 { "same".repeat(1000) } else { noise(row, 6) }),
        rows(&any, &|row| format!("{:0>100.100}", noise(row, if any(row) < 400_000 { 14 } else { 3 }))),
    ]
}

pub(crate) const TARGET: u64 = 40_000;

pub(crate) fn by_key_to_target() -> OptimizeOptions {
    OptimizeOptions::zorder_by(["key"]).with_target_file_size(TARGET)
}

pub(crate) async fn assert_near_target(lake: &Lake) {
    let sizes: Vec<_> = lake.open().await.files(None).await.unwrap().files.iter().map(|file| file.bytes).collect();
    assert!(sizes.iter().all(|size| size.abs_diff(TARGET) <= TARGET / 4), "{sizes:?}");
}

async fn files_reach_their_size_however_rows_compress(lake: Lake) {
    for rows in hard_to_size() {
        let lake = Lake::new(lake.format);
        lake.write(rows.clone(), files_of(3000)).await.optimize(by_key_to_target()).await.unwrap();
        assert_near_target(&lake).await;
        assert_eq!(lake.rows().await, sorted(lines(&rows)));
    }
}

async fn a_row_that_outweighs_a_file_leaves_the_others_whole(lake: Lake) {
    let text =
        |row| (0..if row == 5000 { 500_000 } else { 4 }).map(|word| format!("{:x}", scattered(row, word))).collect();
    let rows = batch([("key", longs(0..12_000)), ("text", strings::<String>((0..12_000).map(text)))]);
    let mut table = lake.write(rows, files_of(3000)).await;
    table.optimize(by_key_to_target()).await.unwrap();
    let sizes: Vec<_> = table.files(None).await.unwrap().files.iter().map(|file| file.bytes).collect();
    assert_eq!(sizes.iter().filter(|size| size.abs_diff(TARGET) > TARGET / 4).count(), 1, "{sizes:?}");
}

async fn large_rows_under_few_keys_stay_in_order(lake: Lake) {
    let keys = || (0..20_000).map(|row| row * 7919 % 20_000);
    let text = |key: i64| format!("{key:0width$}", width = if key < 600 { 50_000 } else { 1 });
    let table = lake.write(batch([("key", longs(keys())), ("text", strings(keys().map(text)))]), files_of(5000)).await;
    let mut table = table.with_settings(Settings::default().with_memory_limit(Settings::MIN_MEMORY));
    assert_eq!(table.optimize(OptimizeOptions::zorder_by(["key"])).await.unwrap().files_added, 1);
    assert_eq!(
        scan(&table, ScanOptions::default().with_columns(["key"])).await,
        lines(&batch([("key", longs(0..20_000))]))
    );
    assert_eq!(table.count(ScanOptions::matching("CAST(text AS INT) = key")).await.unwrap(), 20_000);
}

async fn little_memory_gives_the_same_layout(lake: Lake) {
    let wide = strings((0..1500).map(|row| format!("{row:020000}")));
    let table =
        lake.write(batch([("key", longs((0..1500).map(|row| row * 7 % 1500))), ("wide", wide)]), files_of(500)).await;
    let tight = Settings::default().with_memory_limit(Settings::MIN_MEMORY);

    let objects = lake.objects().await;
    let mut nowhere = table.clone().with_settings(tight.clone().with_spill_dir("/no/such/folder".into()));
    assert_fails(nowhere.optimize(zorder(&["key"], 750)).await, ErrorKind::Storage, "cannot spill to /no/such/folder");
    assert_eq!(lake.objects().await, objects);

    let mut table = table.with_settings(tight);
    assert_eq!(table.optimize(zorder(&["key"], 750)).await.unwrap().files_added, 2);
    assert_eq!(
        scan(&table, ScanOptions::default().with_columns(["key"])).await,
        lines(&batch([("key", longs(0..1500))]))
    );
    assert_eq!(table.count(ScanOptions::matching("CAST(wide AS INT) * 7 % 1500 = key")).await.unwrap(), 1500);
}

async fn max_bytes_leaves_the_rest_for_the_next_run(lake: Lake) {
    let mut table = lake.write(events(0..900), partitioned_by(&["day"])).await;
    let cap = table.files(None).await.unwrap().bytes_kept * 3 / 4;
    let options = OptimizeOptions::zorder_by(["user"]).with_max_bytes(cap);
    let first = table.optimize(options.clone()).await.unwrap();
    let second = table.optimize(options).await.unwrap();
    assert_eq!((first.files_removed, first.bytes_deferred, second.files_removed), (2, second.bytes_removed, 1));
}

async fn each_group_can_be_its_own_commit(lake: Lake) {
    let mut table = lake.write(events(0..900), partitioned_by(&["day"])).await;
    table.optimize(OptimizeOptions::zorder_by(["user"]).with_commit_interval(Duration::ZERO)).await.unwrap();
    assert_eq!((table.history().await.unwrap().len(), lake.rows().await), (4, sorted(lines(&events(0..900)))));
}
