//! Advice, upkeep, the record of reads, and clustered writes.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    maintain_follows_the_advice_once,
    the_statements_do_what_maintain_does,
    a_small_shift_keeps_the_keys_and_a_large_one_changes_them,
    a_layout_that_serves_the_workload_is_left,
    partition_columns_and_flags_are_no_keys,
    the_most_filtered_key_is_cut_finest,
    scattered_lookups_get_bloom_filters,
    small_partitions_are_not_credited_with_a_large_ones_gain,
    rare_values_and_long_prefixes_can_be_keys,
    a_users_list_stands,
    a_users_keys_stand,
    whose_the_keys_are_outlasts_the_history,
    the_latest_choice_of_a_user_stands,
    keys_that_cannot_be_followed_stop_no_run,
    a_range_of_partitions_needs_no_constants,
    a_chosen_file_size_gives_way_and_an_asked_one_stays,
    statistics_of_other_writers_survive,
    without_a_workload_advice_guesses_and_maintain_does_not,
    dry_runs_and_limits_hold,
    reads_are_recorded_only_when_enabled,
    the_record_is_bounded_and_never_fails_a_read,
    a_large_write_is_clustered,
);

const ROWS: i64 = 16_000;

/// `id` ascends; the others are scattered, and lie past the two columns that get statistics.
fn rows(ids: Range<i64>) -> RecordBatch {
    let over = |salt, values| longs(ids.clone().map(|id| scattered(id, salt) % values));
    let flags: BooleanArray = ids.clone().map(|id| Some(id % 2 == 0)).collect();
    let columns: [(&str, ArrayRef); 7] = [
        ("id", longs(ids.clone())),
        ("part", over(1, 2)),
        ("a", over(2, 1000)),
        ("b", over(3, 1000)),
        ("c", over(4, 1000)),
        ("token", strings(ids.clone().map(|id| format!("secret-{}", scattered(id, 5))))),
        ("flag", std::sync::Arc::new(flags)),
    ];
    batch(columns)
}

async fn table(lake: &Lake, options: WriteOptions) -> Table {
    let properties = [(lake.key("dataSkippingNumIndexedCols"), "2".into())].into();
    lake.write(rows(0..ROWS), options.with_properties(properties).with_max_rows_per_file(1000)).await
}

/// So many lookups on each column.
fn lookups(counts: &[(&str, i64)]) -> Vec<String> {
    let own = |&(column, count): &(&str, i64)| {
        (0..count).map(|n| format!("{column} = {}", (n * 997 / count + 31) % 1000)).collect::<Vec<_>>()
    };
    counts.iter().flat_map(own).collect()
}

fn advise(queries: &[String]) -> AdviseOptions {
    let workload = Workload::parse(&queries.join("\n")).unwrap();
    AdviseOptions::default().with_workload(workload).with_target_file_size(16_000)
}

async fn maintain(table: &mut Table, queries: &[String]) -> MaintainReport {
    table.maintain(MaintainOptions::default().with_advise(advise(queries))).await.unwrap()
}

async fn mean_bytes(table: &Table, queries: &[String]) -> u64 {
    let mut sum = 0;
    for query in queries {
        sum += table.files(Some(query)).await.unwrap().bytes_kept;
    }
    sum / queries.len() as u64
}

async fn files_with_bounds(table: &Table, name: &str) -> u64 {
    table.stats().await.unwrap().columns.iter().find(|column| column.name == name).unwrap().files_with_bounds
}

async fn maintain_follows_the_advice_once(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 10), ("b", 10)]);
    let objects = lake.objects().await;
    let advice = table.advise(advise(&queries)).await.unwrap();
    assert_eq!((&advice.zorder_by, &advice.stats_columns), (&names("a b"), &names("id part a b")));
    assert_eq!((advice.bytes_read_now, lake.objects().await), (mean_bytes(&table, &queries).await, objects));
    let [alone, both] = [0, 1].map(|keys| advice.trade_offs[keys].share_read_by_column["a"]);
    assert!(2.0 * alone < both, "b costs the lookups on a: {alone} {both}");

    assert_eq!(maintain(&mut table, &queries).await.bytes_rewritten, advice.bytes_to_rewrite);
    let ratio = advice.bytes_read_predicted as f64 / mean_bytes(&table, &queries).await as f64;
    assert!(
        (0.8..1.2).contains(&ratio) && advice.bytes_read_predicted * 2 < advice.bytes_read_now,
        "{ratio} {advice:?}"
    );
    let objects = lake.objects().await;
    assert_eq!((maintain(&mut table, &queries).await.committed, lake.objects().await), (false, objects));

    let appended =
        lake.write(rows(ROWS..ROWS + 500), WriteOptions::default()).await.files(Some(&format!("id >= {ROWS}"))).await;
    assert_eq!(maintain(&mut table, &queries).await.bytes_rewritten, appended.unwrap().bytes_kept);
    assert_eq!(lake.rows().await, sorted(lines(&rows(0..ROWS + 500))));
}

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(String::from).collect()
}

async fn the_statements_do_what_maintain_does(lake: Lake) {
    let table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 40), ("b", 10)]);
    let advice = table.advise(advise(&queries)).await.unwrap();
    lake.sql(&advice.statements.join(";")).await;
    let mut table = lake.open().await;
    let ratio = advice.bytes_read_predicted as f64 / mean_bytes(&table, &queries).await as f64;
    assert!((0.8..1.2).contains(&ratio), "{ratio}");
    assert_eq!(table.advise(advise(&queries)).await.unwrap().statements, names(""));
    assert!(!maintain(&mut table, &queries).await.committed);
}

async fn a_small_shift_keeps_the_keys_and_a_large_one_changes_them(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    assert_eq!(maintain(&mut table, &lookups(&[("a", 12), ("b", 10), ("c", 1)])).await.advice.zorder_by, names("a b"));
    assert!(!maintain(&mut table, &lookups(&[("a", 8), ("b", 13), ("c", 3)])).await.committed);
    assert_eq!(maintain(&mut table, &lookups(&[("c", 10)])).await.advice.zorder_by, names("c"));
    assert!(lake.kept("c = 500").await <= 2 && files_with_bounds(&table, "a").await > 0);
}

async fn a_layout_that_serves_the_workload_is_left(lake: Lake) {
    let options = files_of(500).with_properties([(lake.key("dataSkippingNumIndexedCols"), "0".into())].into());
    let mut table = lake.write(rows(0..ROWS), options).await;
    let queries = lookups(&[("id", 10)]);
    let report = maintain(&mut table, &queries).await;
    assert_eq!((report.advice.zorder_by, report.bytes_rewritten, report.files_updated), (names(""), 0, 32));
    assert_eq!(
        (report.advice.bytes_read_predicted, lake.kept("id = 7").await),
        (mean_bytes(&table, &queries).await, 1)
    );
    assert!(!maintain(&mut table, &queries).await.committed);
}

async fn partition_columns_and_flags_are_no_keys(lake: Lake) {
    let mut table = table(&lake, partitioned_by(&["part"])).await;
    let queries: Vec<_> =
        lookups(&[("c", 10)]).iter().map(|lookup| format!("part = 1 AND flag AND {lookup}")).collect();
    let advice = maintain(&mut table, &queries).await.advice;
    assert_eq!((advice.zorder_by, files_with_bounds(&table, "flag").await > 0), (names("c"), true));
    assert!(!maintain(&mut table, &queries).await.committed);
}

async fn the_most_filtered_key_is_cut_finest(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let options = advise(&lookups(&[("b", 60), ("a", 12)])).with_target_file_size(5000);
    let advice = table.maintain(MaintainOptions::default().with_advise(options)).await.unwrap().advice;
    assert_eq!((advice.zorder_by, advice.zorder_weights[0] > advice.zorder_weights[1]), (names("b a"), true));
    assert!(2 * lake.kept("b = 333").await < lake.kept("a = 333").await);
}

async fn scattered_lookups_get_bloom_filters(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let token = format!("token = 'secret-{}'", scattered(77, 5));
    let advice =
        maintain(&mut table, &[lookups(&[("a", 30)]), vec![token.clone(), "c = 5".into()]].concat()).await.advice;
    assert_eq!((advice.zorder_by, advice.bloom_filter_columns), (names("a"), names("token")));
    let levels = table.explain(&token).await.unwrap().levels;
    assert!(levels[levels.len() - 3].files > 8 && levels[levels.len() - 2].files <= 2, "{levels:?}");
}

async fn small_partitions_are_not_credited_with_a_large_ones_gain(lake: Lake) {
    let part = longs((0..ROWS).map(|id| if id % 4 == 0 { 1 + id / 4 % 20 } else { 0 }));
    let rows = batch([("part", part), ("a", longs((0..ROWS).map(|id| scattered(id, 2) % 1000)))]);
    let mut table = lake.write(rows, partitioned_by(&["part"])).await;
    let queries = lookups(&[("a", 10)]);
    let advise = advise(&queries).with_target_file_size(2000);
    let advice = table.maintain(MaintainOptions::default().with_advise(advise)).await.unwrap().advice;
    let ratio = advice.bytes_read_predicted as f64 / mean_bytes(&table, &queries).await as f64;
    assert!((0.8..1.2).contains(&ratio) && advice.zorder_by == ["a"], "{ratio} {advice:?}");
}

async fn rare_values_and_long_prefixes_can_be_keys(lake: Lake) {
    let url = |id| format!("https://example.com/customers/profile/{:07}", scattered(id, 1) % 10_000_000);
    let rare: arrow::array::Int64Array = (0..ROWS).map(|id| (id % 100 == 0).then_some(scattered(id, 2))).collect();
    let mut table = lake
        .write(batch([("url", strings((0..ROWS).map(url))), ("rare", std::sync::Arc::new(rare))]), files_of(1000))
        .await;
    assert_eq!(table.advise(advise(&vec!["rare = ?".into(); 10])).await.unwrap().zorder_by, names("rare"));
    let queries: Vec<_> = (0..10).map(|id| format!("url = '{}'", url(id))).collect();
    assert_eq!(
        (maintain(&mut table, &queries).await.advice.zorder_by, lake.kept(&queries[0]).await),
        (names("url"), 1)
    );
    let for_other_writers = table.info().properties.get("write.metadata.metrics.column.url");
    assert_eq!(for_other_writers.is_some_and(|mode| mode == "truncate(64)"), lake.format == Format::Iceberg);
    assert!(!maintain(&mut table, &queries).await.committed);
}

async fn a_users_list_stands(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 20), ("b", 10)]);
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'b')").await;
    let advice = maintain(&mut table, &queries).await.advice;
    assert_eq!((advice.zorder_by, &*table.info().properties[&lake.key("dataSkippingStatsColumns")]), (names("b"), "b"));
    assert_eq!(files_with_bounds(&table, "id").await, table.detail().await.unwrap().files, "the rewrite kept them");
    assert!(advice.notes[0].contains("filter on a"), "{:?}", advice.notes);
    assert_eq!(table.advise(advise(&queries)).await.unwrap().stats_columns_added, names("a"));
}

async fn a_users_keys_stand(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 20)]);
    let by_hand = OptimizeOptions::zorder_by(["id"]).with_target_file_size(16_000);
    table.optimize(by_hand).await.unwrap();
    for start in [ROWS, ROWS + 2000] {
        lake.write(rows(start..start + 2000), WriteOptions::default()).await;
        let report = maintain(&mut table, &queries).await;
        assert_eq!((report.advice.zorder_by, report.bytes_rewritten > 0), (names("id"), true));
    }
    assert_eq!(table.advise(advise(&queries)).await.unwrap().zorder_by, names("a"));

    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakeskip.zorderBy' = 'auto')").await;
    assert_eq!(maintain(&mut table, &queries).await.advice.zorder_by, names("a"));
    lake.sql("OPTIMIZE t FULL").await;
    assert_eq!(maintain(&mut table, &lookups(&[("c", 20)])).await.advice.zorder_by, names("c"));
    for statement in ["OPTIMIZE t FULL ZORDER BY c", "ALTER TABLE t SET TBLPROPERTIES ('lakeskip.zorderBy' = 'c')"] {
        lake.sql(statement).await;
        let report = maintain(&mut table, &lookups(&[("b", 20)])).await;
        assert_eq!((report.advice.zorder_by, report.bytes_rewritten), (names("c"), 0));
    }
}

async fn whose_the_keys_are_outlasts_the_history(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 20)]);
    for (key, start) in [("id", ROWS), ("part", ROWS + 500)] {
        let by_hand = OptimizeOptions::zorder_by([key]).with_target_file_size(16_000);
        table.optimize(by_hand).await.unwrap();
        assert_eq!(maintain(&mut table, &queries).await.bytes_rewritten, 0);
        // Its own clustering of new rows hides the user's, as an expired history would.
        lake.write(rows(start..start + 500), WriteOptions::default()).await;
        assert!(maintain(&mut table, &queries).await.bytes_rewritten > 0);
        let report = maintain(&mut table, &queries).await;
        assert_eq!((report.advice.zorder_by, report.committed), (names(key), false));
    }
    lake.sql("OPTIMIZE t ZORDER BY id; ALTER TABLE t SET TBLPROPERTIES ('lakeskip.zorderBy' = 'auto')").await;
    let no_room = MaintainOptions::default().with_advise(advise(&queries)).with_max_bytes(1);
    assert_eq!(table.maintain(no_room).await.unwrap().bytes_rewritten, 0);
    assert_eq!(maintain(&mut table, &queries).await.advice.zorder_by, names("a"));

    let no_room = MaintainOptions::default().with_advise(advise(&lookups(&[("b", 20)]))).with_max_bytes(1);
    assert_eq!(table.maintain(no_room).await.unwrap().advice.zorder_by, names("b"));
    let report = maintain(&mut table, &queries).await;
    assert_eq!((report.advice.zorder_by, report.bytes_rewritten), (names("a"), 0), "the files never left that order");
}

async fn the_latest_choice_of_a_user_stands(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 20)]);
    let set = |property: &str| format!("ALTER TABLE t SET TBLPROPERTIES ({property})");
    let auto = set("'lakeskip.zorderBy' = 'auto'");
    maintain(&mut table, &queries).await;
    for (statements, keys) in [
        ("OPTIMIZE t ZORDER BY id; OPTIMIZE t FULL".into(), "id"),
        (format!("{auto}; OPTIMIZE t ZORDER BY part"), "part"),
        (format!("OPTIMIZE t ZORDER BY id; {auto}"), "a"),
        (format!("OPTIMIZE t ZORDER BY id; {}", set("'@.dataSkippingStatsColumns' = 'a'")), ""),
    ] {
        lake.sql(&statements).await;
        let advise = advise(&queries).with_target_file_size((keys == "a").then_some(16_000));
        let report = table.maintain(MaintainOptions::default().with_advise(advise)).await.unwrap();
        assert_eq!(report.advice.zorder_by, names(keys), "{statements}");
    }
    lake.sql(&format!("{auto}; {}; OPTIMIZE t ZORDER BY a", set("'lakeskip.zorderFileSize' = '20000'"))).await;
    table.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(table.info().properties["lakeskip.zorderFileSize"], "20000");
}

async fn keys_that_cannot_be_followed_stop_no_run(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 40), ("b", 4)]);
    assert_eq!(maintain(&mut table, &queries).await.advice.zorder_by[0], "a");
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'c')").await;
    // On Iceberg the setting for `a` alone outranks the list.
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES IF EXISTS ('write.metadata.metrics.column.a')").await;
    lake.write(rows(ROWS..ROWS + 500), WriteOptions::default()).await;
    assert!(!maintain(&mut table, &queries).await.advice.zorder_by.contains(&"a".into()));

    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakeskip.zorderBy' = 'c, token')").await;
    let report = maintain(&mut table, &queries).await;
    assert!(report.bytes_rewritten == 0 && report.advice.notes.concat().contains("token has no statistics"));

    let mut properties = table.info().properties.clone();
    properties.insert("lakeskip.zorderBy".into(), "c, renamed".into());
    let backend = lake.source().load(None).await.unwrap().unwrap();
    backend.commit(&skipping_core::backend::Change::SetProperties(properties)).await.unwrap();
    let report = maintain(&mut table, &lookups(&[("c", 40)])).await;
    assert!(report.bytes_rewritten == 0 && report.advice.notes.concat().contains("renamed"), "{report:?}");
    assert_fails(lake.try_sql("OPTIMIZE t").await, ErrorKind::InvalidArgument, "set it again");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_order_that_is_set_later_stands_until_it_is_released() {
    let lake = Lake::new(Format::Iceberg);
    let mut table = table(&lake, WriteOptions::default()).await;
    let queries = lookups(&[("a", 20)]);
    maintain(&mut table, &queries).await;
    let versions = lake.objects().await.iter().filter(|name| name.ends_with(".metadata.json")).count();
    let sort = |bytes: Vec<u8>| {
        let mut json: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
        let field = serde_json::json!({"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-first"});
        json["sort-orders"] = serde_json::json!([{"order-id": 1, "fields": [field]}]);
        json["default-sort-order-id"] = 1.into();
        json.to_string().into()
    };
    lake.tamper(&format!("metadata/v{versions}.metadata.json"), sort).await;
    for (start, clusters) in [(ROWS, false), (ROWS + 500, true), (ROWS + 1000, true)] {
        lake.write(rows(start..start + 500), WriteOptions::default()).await;
        assert_eq!(maintain(&mut table, &queries).await.bytes_rewritten > 0, clusters);
        if !clusters {
            lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakeskip.zorderBy' = 'auto')").await;
            lake.write(rows(2 * ROWS..4 * ROWS), files_of(1000)).await;
        }
    }
}

async fn a_range_of_partitions_needs_no_constants(lake: Lake) {
    let day = || longs((0..ROWS).map(|id| id % 40));
    let rows = batch([("day", day()), ("hour", longs((0..ROWS).map(|id| id % 40 * 24 + scattered(id, 1) % 24)))]);
    lake.write(rows, partitioned_by(&["day"])).await;
    lake.sql("ALTER TABLE t ENABLE PREDICTIVE OPTIMIZATION").await;
    let table = lake.open().await;
    let queries = ["day >= 20", "hour < 480"];
    for query in queries {
        table.count(ScanOptions::matching(query)).await.unwrap();
        let advice = table.advise(AdviseOptions::default()).await.unwrap();
        let share = advice.bytes_read_now as f64 / advice.bytes_total as f64;
        assert!(advice.evidence == Evidence::Record && (0.45..0.55).contains(&share), "{query}: {share}");
    }
}

async fn a_chosen_file_size_gives_way_and_an_asked_one_stays(lake: Lake) {
    let properties = [("lakeskip.zorderBy", "a"), ("lakeskip.predictiveOptimization", "true")];
    let properties = properties.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let mut table = lake.write(rows(0..0), WriteOptions::default().with_properties(properties)).await;
    assert!(
        !table
            .maintain(MaintainOptions::default())
            .await
            .unwrap()
            .properties_set
            .contains_key("lakeskip.zorderFileSize")
    );
    lake.write(rows(0..10), WriteOptions::default()).await;
    table.maintain(MaintainOptions::default()).await.unwrap();
    assert!(table.info().properties["lakeskip.zorderFileSize"].parse::<u64>().unwrap() >= 4 << 20);

    // What format version 1 chose for a table of this size.
    let mut properties = table.info().properties.clone();
    properties.insert("lakeskip.zorderFileSize".into(), "65536".into());
    properties.insert("lakeskip.chosen".into(), r#"{"lakeskip.zorderFileSize":"65536"}"#.into());
    let backend = lake.source().load(None).await.unwrap().unwrap();
    backend.commit(&skipping_core::backend::Change::SetProperties(properties)).await.unwrap();
    assert_eq!(lake.write(rows(0..2 * ROWS), WriteOptions::default()).await.detail().await.unwrap().files, 2);
    table.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(table.detail().await.unwrap().files, 1);

    // A size that was asked for stays.
    let advise = AdviseOptions::default().with_target_file_size(65_536);
    table.maintain(MaintainOptions::default().with_advise(advise)).await.unwrap();
    assert!(!table.maintain(MaintainOptions::default()).await.unwrap().committed);
    assert!(table.detail().await.unwrap().files > 4);
}

async fn statistics_of_other_writers_survive(lake: Lake) {
    let mut table = table(&lake, WriteOptions::default()).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'token'); ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('@.dataSkippingStatsColumns')").await;
    let analyzed = maintain(&mut table, &lookups(&[("id", 1)])).await;
    assert_eq!(
        (analyzed.files_updated, analyzed.bytes_rewritten, files_with_bounds(&table, "token").await),
        (16, 0, 16)
    );
    assert!(maintain(&mut table, &lookups(&[("a", 10)])).await.bytes_rewritten > 0);
    assert_eq!(files_with_bounds(&table, "token").await, table.detail().await.unwrap().files);
}

async fn without_a_workload_advice_guesses_and_maintain_does_not(lake: Lake) {
    let over = |salt, values| longs((0..ROWS).map(move |row| scattered(row, salt) % values));
    let mut table = lake.write(batch([("grade", over(1, 5)), ("userId", over(2, 5000))]), files_of(1000)).await;
    let elsewhere = ["SELECT * FROM other WHERE a = 1;".into(), "SELEC FROM;".into()];
    let advice = table.advise(advise(&elsewhere).with_target_file_size(2000)).await.unwrap();
    assert_eq!(
        (advice.evidence, advice.workload.other_tables, advice.workload.unparsed_lines),
        (Evidence::Data, 1, vec![2])
    );
    assert_eq!(advice.zorder_by, names("userId"));
    assert!(!maintain(&mut table, &elsewhere).await.committed);
}

async fn dry_runs_and_limits_hold(lake: Lake) {
    let mut table = table(&lake, partitioned_by(&["part"])).await;
    let objects = lake.objects().await;
    let most = table.detail().await.unwrap().bytes * 6 / 10;
    let options =
        MaintainOptions::default().with_advise(advise(&lookups(&[("a", 10)]))).with_dry_run(true).with_max_bytes(most);
    let planned = table.maintain(options.clone()).await.unwrap();
    assert_eq!((planned.committed, lake.objects().await), (false, objects));
    let mut runs = Vec::new();
    for _ in 0..3 {
        let report = table.maintain(options.clone().with_dry_run(false)).await.unwrap();
        assert!(
            report.bytes_rewritten <= most && (!runs.is_empty() || report.bytes_rewritten == planned.bytes_rewritten)
        );
        runs.push((report.committed, report.bytes_deferred > 0));
    }
    assert_eq!(runs, [(true, true), (true, false), (false, false)]);
}

async fn record(lake: &Lake) -> Vec<String> {
    let mut entries = Vec::new();
    for name in lake.objects().await.iter().filter(|name| name.starts_with("_lakeskip/workload/")) {
        entries.push(String::from_utf8(lake.storage.read(&lake.storage.child(name)).await.unwrap().into()).unwrap());
    }
    entries
}

async fn reads_are_recorded_only_when_enabled(lake: Lake) {
    let read = async |table: &Table| {
        for n in 0..12 {
            scan(table, ScanOptions::matching(format!("c BETWEEN {0} AND {0} + 49", 77 * n))).await;
        }
        table.count(ScanOptions::matching("token = 'secret-1'")).await.unwrap();
    };
    read(&table(&lake, WriteOptions::default()).await).await;
    assert_eq!(record(&lake).await, names(""));

    lake.sql("ALTER TABLE t ENABLE PREDICTIVE OPTIMIZATION").await;
    let mut table = lake.open().await;
    read(&table).await;
    let entries = record(&lake).await;
    assert!(entries.len() > 9 && !entries.concat().contains("secret"), "{entries:?}");
    for entry in entries.iter().filter(|entry| entry.contains("range")) {
        let entry: serde_json::Value = serde_json::from_str(entry).unwrap();
        assert!((0.04..0.06).contains(&entry["selectivity"].as_f64().unwrap()), "{entry}");
    }
    let advise = advise(&[]).with_workload(None);
    let advice = table.maintain(MaintainOptions::default().with_advise(advise)).await.unwrap().advice;
    assert_eq!((advice.evidence, &*advice.zorder_by[0]), (Evidence::Record, "c"));

    let entries = record(&lake).await;
    let enabled = table.info().version;
    lake.sql("ALTER TABLE t DISABLE PREDICTIVE OPTIMIZATION").await;
    read(&lake.open().await).await;
    read(&Table::open(&*lake.source(), enabled).await.unwrap()).await;
    assert_eq!(record(&lake).await, entries);
}

async fn the_record_is_bounded_and_never_fails_a_read(lake: Lake) {
    let lake = Lake::on_disk(lake.format);
    lake.write(rows(0..10), WriteOptions::default()).await;
    lake.sql("ALTER TABLE t ENABLE PREDICTIVE OPTIMIZATION").await;
    let table = lake.open().await;
    let folder = lake.storage.child("_lakeskip");
    std::fs::write(&folder, "a file where the folder should be").unwrap();
    assert_eq!(table.count(ScanOptions::matching("id < 3")).await.unwrap(), 3);
    std::fs::remove_file(&folder).unwrap();

    for _ in 0..150 {
        futures::future::try_join_all((0..8).map(|_| table.files(Some("a = 1")))).await.unwrap();
    }
    std::fs::write(format!("{folder}/workload/0000.json"), "{cut sh").unwrap();
    let summary = table.advise(AdviseOptions::default()).await.unwrap().workload;
    assert!((600..=1024).contains(&summary.filtered_reads) && summary.unparsed == 1, "{summary:?}");
}

async fn a_large_write_is_clustered(lake: Lake) {
    let mut table = table(&lake, partitioned_by(&["part"])).await;
    let queries = lookups(&[("c", 10)]);
    maintain(&mut table, &queries).await;
    let mut write = async |ids: Range<i64>| {
        lake.write(rows(ids.clone()), WriteOptions::default()).await;
        let own = format!("id >= {}", ids.start);
        let kept = (lake.kept(&own).await, lake.kept(&format!("{own} AND c = 1")).await);
        (kept, maintain(&mut table, &queries).await.bytes_rewritten > 0)
    };
    assert_eq!(write(ROWS..ROWS + 6000).await, ((2, 2), true), "without ENABLE");
    lake.sql("ALTER TABLE t ENABLE PREDICTIVE OPTIMIZATION").await;
    let ((files, kept), was_rewritten) = write(ROWS + 6000..2 * ROWS).await;
    assert!(files >= 8 && kept == 2 && !was_rewritten, "{files} {kept} {was_rewritten}");
    assert_eq!(write(2 * ROWS..2 * ROWS + 100).await.0.0, 2, "a small write");
    assert_eq!(lake.rows().await, sorted(lines(&rows(0..2 * ROWS + 100))));
}
