//! `maintain` rewrites only where all reads together gain.

use operations::api::*;

use crate::fitted::{date, requests};
use crate::lake::*;

on_both_formats!(
    an_order_that_most_reads_rely_on_is_kept,
    full_scans_outweigh_a_few_lookups,
    a_small_table_stays_in_few_files,
    cold_partitions_are_left_and_hot_ones_come_first,
    new_partitions_are_not_taken_for_cold,
    runs_under_a_limit_come_to_an_end,
    joins_skip_by_the_other_tables_keys,
);

fn options(queries: &[(&str, usize)]) -> MaintainOptions {
    let text: String = queries.iter().map(|(query, count)| format!("{query};\n").repeat(*count)).collect();
    let advise =
        AdviseOptions::default().with_workload(Workload::parse(&text).unwrap()).with_table_name("t".to_owned());
    MaintainOptions::default().with_advise(advise.with_target_file_size(20_000))
}

fn lookups() -> String {
    (0..5).map(|tenant| format!("SELECT * FROM t WHERE tenant = {}", tenant * 41)).collect::<Vec<_>>().join(";")
}

async fn an_order_that_most_reads_rely_on_is_kept(lake: Lake) {
    let mut table = lake.write(requests(0..60), files_of(3400)).await;
    let lookups = lookups();
    let newest = [("SELECT * FROM t ORDER BY day DESC LIMIT 50", 200), ("SELECT max(day) FROM t", 50), (&lookups, 1)];
    let on_defaults = options(&newest).advise.with_target_file_size(None);
    assert!(table.advise(on_defaults).await.unwrap().zorder_by.first().is_none_or(|key| key == "day"));
    let advice = table.maintain(options(&newest)).await.unwrap().advice;
    assert_eq!(lake.kept(&format!("day = {}", date(59))).await, 1, "{advice:?}");
    assert_eq!(table.maintain(options(&[(&lookups, 2)])).await.unwrap().advice.zorder_by, ["tenant"]);
}

async fn full_scans_outweigh_a_few_lookups(lake: Lake) {
    let mut table = lake.write(requests(0..60), files_of(3400)).await;
    let report = table.maintain(options(&[("SELECT sum(tenant) FROM t", 200), (&lookups(), 1)])).await.unwrap();
    assert_eq!((report.bytes_rewritten, report.advice.workload.unfiltered_reads), (0, 200));
    let report = table.maintain(options(&[("SELECT * FROM t LIMIT 10", 20), (&lookups(), 2)])).await.unwrap();
    assert_eq!(report.advice.zorder_by, ["tenant"], "a LIMIT reads little");
}

async fn a_small_table_stays_in_few_files(lake: Lake) {
    for night in 0..6 {
        let mut table = lake.write(requests(10 * night..10 * night + 10), files_of(500)).await;
        let advise = options(&[(&lookups(), 10)]).advise.with_target_file_size(None);
        table.maintain(MaintainOptions::default().with_advise(advise)).await.unwrap();
        assert!(table.detail().await.unwrap().files <= 3);
    }
}

async fn cold_partitions_are_left_and_hot_ones_come_first(lake: Lake) {
    let ids = || 0..40_000;
    let rows = batch([("part", longs(ids().map(|id| id % 4))), ("a", longs(ids().map(|id| scattered(id, 1))))]);
    let mut table = lake.write(rows, partitioned_by(&["part"])).await;
    let in_part = |part: i64, count: i64| {
        (0..count).map(move |n| format!("part = {part} AND a = {}", scattered(n * 4 + part, 1)))
    };
    let queries = in_part(1, 10).chain(in_part(3, 40)).collect::<Vec<_>>().join(";");
    let files_by_part = async || {
        let mut counts = Vec::new();
        for part in 0..4 {
            counts.push(lake.kept(&format!("part = {part}")).await > 1);
        }
        counts
    };
    let room_for_one = table.detail().await.unwrap().bytes * 3 / 10;
    let options = MaintainOptions::default().with_advise(options(&[(&queries, 2)]).advise.with_target_file_size(8000));
    table.maintain(options.clone().with_max_bytes(room_for_one)).await.unwrap();
    assert_eq!(files_by_part().await, [false, false, false, true]);
    table.maintain(options.clone()).await.unwrap();
    assert_eq!(files_by_part().await, [false, true, false, true]);
    assert!(!table.maintain(options).await.unwrap().committed);
}

async fn new_partitions_are_not_taken_for_cold(lake: Lake) {
    let day = |day: i64| {
        let ids = || 4000 * day..4000 * (day + 1);
        batch([
            ("dt", strings(ids().map(|_| format!("2026-01-0{day}")))),
            ("a", longs(ids().map(|id| scattered(id, 1)))),
        ])
    };
    let queries: Vec<_> = (0..20).map(|id| format!("dt = '2026-01-02' AND a = {}", scattered(8000 + id, 1))).collect();
    let options =
        MaintainOptions::default().with_advise(options(&[(&queries.join(";"), 1)]).advise.with_target_file_size(4000));
    lake.write(day(1), partitioned_by(&["dt"])).await;
    for today in 2..5 {
        let report = lake.write(day(today), WriteOptions::default()).await.maintain(options.clone()).await.unwrap();
        assert!(lake.kept(&format!("dt = '2026-01-0{today}'")).await > 2, "{today}: {report:?}");
    }
    assert_eq!(lake.kept("dt = '2026-01-01'").await, 1);
}

async fn runs_under_a_limit_come_to_an_end(lake: Lake) {
    let keys = [("lakeskip.zorderBy".to_owned(), "tenant, day".to_owned())].into();
    let mut table = lake.write(requests(0..24), files_of(1000).with_properties(keys)).await;
    let bytes = table.detail().await.unwrap().bytes;
    let options = options(&[(&format!("day >= {} AND tenant = 7", date(21)), 10)]).with_max_bytes(bytes * 3 / 10);
    let mut rewritten = Vec::new();
    for _ in 0..6 {
        rewritten.push(table.maintain(options.clone()).await.unwrap().bytes_rewritten);
    }
    assert!(rewritten[5] == 0 && rewritten.iter().sum::<u64>() >= bytes, "{rewritten:?} of {bytes}");
}

async fn joins_skip_by_the_other_tables_keys(lake: Lake) {
    let tenants = Lake::new(lake.format);
    tenants
        .write(batch([("id", longs(0..200)), ("region", longs((0..200).map(|id| id / 10)))]), WriteOptions::default())
        .await;
    let table = lake.write(requests(0..60), files_of(3400)).await;
    let by_region = |region| match region % 2 {
        0 => format!("SELECT * FROM t JOIN tenants x ON t.tenant = x.id WHERE x.region = {region}"),
        _ => format!(
            "SELECT * FROM t, tenants, missing WHERE id = tenant AND region = {region} AND retries = m AND z = 1"
        ),
    };
    let options = options(&[(&(0..20).map(by_region).collect::<Vec<_>>().join(";"), 1)]);
    assert_eq!(table.advise(options.advise.clone()).await.unwrap().workload.unfiltered_reads, 20);

    let mut table = table.with_neighbours(move |name| {
        let source = tenants.source();
        async move { if name == "tenants" { Ok(source) } else { Err(Error::invalid("there is no such table")) } }
    });
    let advice = table.maintain(options).await.unwrap().advice;
    assert_eq!((advice.workload.joined_reads, &advice.zorder_by[..]), (20, &["tenant".to_owned()][..]));
    let read = table.files(Some("tenant BETWEEN 70 AND 79")).await.unwrap().bytes_kept;
    assert!(read * 5 < advice.bytes_total && advice.bytes_read_predicted * 5 < advice.bytes_total, "{advice:?}");
}
