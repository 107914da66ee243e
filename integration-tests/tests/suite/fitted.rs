//! Layouts that are fitted to a workload.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Date32Array, Int64Array, RecordBatch};
use operations::api::*;

use crate::distributed::{Elsewhere, rows_by_file};
use crate::lake::*;

on_both_formats!(
    a_fitted_layout_beats_plain_keys_on_unseen_queries,
    every_kind_of_test_can_be_fitted,
    the_table_remembers_its_queries_but_not_their_secrets,
    keys_that_a_user_names_are_cut_evenly,
    executors_fit_the_same_layout,
    recent_days_move_with_the_data,
    the_record_is_enough_to_fit_a_layout,
    stored_queries_keep_their_meaning,
    unreadable_queries_are_refused,
);

const DAYS: i64 = 60;
const ROWS_PER_DAY: i64 = 500;
const FILE_SIZE: u64 = 8000;
const QUERIES: &str = "lakeskip.zorderQueries";

pub(crate) fn requests(days: Range<i64>) -> RecordBatch {
    let ids = || days.start * ROWS_PER_DAY..days.end * ROWS_PER_DAY;
    let level = |id| match scattered(id, 2) % 100 {
        0..20 => "debug",
        20..22 => "error",
        _ => "info",
    };
    let retries: Int64Array = ids().map(|id| (scattered(id, 4) % 50 != 0).then_some(scattered(id, 5) % 9)).collect();
    batch([
        ("day", Arc::new(Date32Array::from_iter_values(ids().map(|id| (id / ROWS_PER_DAY) as i32)))),
        ("tenant", longs(ids().map(|id| scattered(id, 1) % 200))),
        ("level", strings(ids().map(level))),
        ("email", strings(ids().map(email))),
        ("retries", Arc::new(retries)),
    ])
}

fn email(id: i64) -> String {
    format!("{:x}@example.com", scattered(id, 3))
}

pub(crate) fn date(day: i64) -> String {
    format!("DATE '{}'", chrono::NaiveDate::from_epoch_days(day as i32).unwrap())
}

/// Recent days by tenant, errors, and a few lookups. Another seed gives other constants.
fn dashboards(today: i64, seed: i64) -> Vec<String> {
    let query = |number: i64| {
        let random = scattered(number, seed);
        match number % 10 {
            0 => format!("email = '{}'", email(random % (DAYS * ROWS_PER_DAY))),
            1 | 2 => "level = 'error'".into(),
            _ => format!("tenant = {} AND day >= {}", random % 200, date(today - 2 - random / 200 % 6)),
        }
    };
    (0..60).map(query).collect()
}

fn advise(queries: &[String]) -> AdviseOptions {
    let workload = Workload::parse(&queries.join(";\n")).unwrap();
    AdviseOptions::default().with_workload(workload).with_target_file_size(FILE_SIZE)
}

async fn fitted_table(lake: &Lake, days: i64, queries: &[String]) -> (Table, Advice) {
    let mut table = lake.write(requests(0..days), files_of(5000)).await;
    let advice = table.maintain(MaintainOptions::default().with_advise(advise(queries))).await.unwrap().advice;
    assert!(advice.is_fitted, "{advice:?}");
    (table, advice)
}

async fn share_read(lake: &Lake, queries: &[String]) -> f64 {
    let table = lake.open().await.with_settings(Settings::default().with_records_use(false));
    let mut bytes = 0;
    for query in queries {
        bytes += table.files(Some(query)).await.unwrap().bytes_kept;
    }
    bytes as f64 / queries.len() as f64 / table.detail().await.unwrap().bytes as f64
}

async fn a_fitted_layout_beats_plain_keys_on_unseen_queries(lake: Lake) {
    let (mut table, advice) = fitted_table(&lake, DAYS, &dashboards(DAYS, 1)).await;
    let fitted = share_read(&lake, &dashboards(DAYS, 2)).await;
    let predicted = advice.bytes_read_predicted as f64 / table.detail().await.unwrap().bytes as f64;
    assert!((0.8..1.2).contains(&(predicted / fitted)), "{predicted} {fitted}");
    assert!(2.0 * fitted < advice.held_out.unwrap().share_read_plain, "{fitted} {advice:?}");
    assert_eq!(lake.rows().await, sorted(lines(&requests(0..DAYS))));
    let again = MaintainOptions::default().with_advise(advise(&dashboards(DAYS, 3)));
    assert!(!table.maintain(again).await.unwrap().committed);
    assert!(!table.optimize(OptimizeOptions::default()).await.unwrap().committed);
}

/// Each wants about a fiftieth of the rows. Even cuts on its column and `tenant` would leave it an eighth.
async fn every_kind_of_test_can_be_fitted(lake: Lake) {
    for rare in [
        "retries IS NULL".into(),
        "level IN ('error', 'fatal')".into(),
        "level LIKE 'err%'".into(),
        format!("year(day) = 1970 AND month(day) = 3 OR level = 'error' AND day < {}", date(30)),
    ] {
        let lake = Lake::new(lake.format);
        let lookups = (0..20).map(|tenant| format!("tenant = {}", tenant * 10 + 3));
        fitted_table(&lake, DAYS, &lookups.chain(vec![rare.clone(); 20]).collect::<Vec<_>>()).await;
        let share = share_read(&lake, std::slice::from_ref(&rare)).await;
        assert!(share < 0.08, "{rare}: {share}");
    }
}

async fn the_table_remembers_its_queries_but_not_their_secrets(lake: Lake) {
    let secret = email(4242);
    let queries = [dashboards(DAYS, 1), vec![format!("email = '{secret}'"); 10]].concat();
    let table = lake.write(requests(0..DAYS), files_of(5000)).await;
    let statements = table.advise(advise(&queries)).await.unwrap().statements.join(";");
    assert!(statements.contains(QUERIES) && !statements.contains(&secret[..6]) && !statements.contains("example"));

    lake.sql(&statements).await;
    let fitted = share_read(&lake, &dashboards(DAYS, 2)).await;
    assert!(fitted < 0.09, "a plain OPTIMIZE follows them: {fitted}");

    let mut properties = lake.open().await.info().properties.clone();
    properties.insert("lakeskip.predictiveOptimization".into(), "true".into());
    let twin = Lake::new(lake.format);
    twin.write(requests(0..DAYS), WriteOptions::default().with_properties(properties)).await;
    let written = share_read(&twin, &dashboards(DAYS, 2)).await;
    assert!(written < 1.25 * fitted, "so does a large write: {written} {fitted}");
}

async fn keys_that_a_user_names_are_cut_evenly(lake: Lake) {
    for names_them_in_a_property in [false, true] {
        let lake = Lake::new(lake.format);
        let (mut table, advice) = fitted_table(&lake, DAYS, &dashboards(DAYS, 1)).await;
        let fitted = share_read(&lake, &dashboards(DAYS, 2)).await;
        let keys = advice.zorder_by.join(", ");
        lake.sql(&match names_them_in_a_property {
            true => format!("ALTER TABLE t SET TBLPROPERTIES ('lakeskip.zorderBy' = '{keys}'); OPTIMIZE t"),
            false => format!("OPTIMIZE t ZORDER BY ({keys})"),
        })
        .await;
        let report =
            table.maintain(MaintainOptions::default().with_advise(advise(&dashboards(DAYS, 1)))).await.unwrap();
        assert_eq!((report.bytes_rewritten, table.info().properties.get(QUERIES)), (0, None));
        assert!(share_read(&lake, &dashboards(DAYS, 2)).await > 1.5 * fitted);
    }
}

async fn executors_fit_the_same_layout(lake: Lake) {
    let twin = Lake::new(lake.format);
    fitted_table(&twin, DAYS, &dashboards(DAYS, 1)).await;
    lake.write(requests(0..DAYS), files_of(5000)).await;
    let options = MaintainOptions::default().with_advise(advise(&dashboards(DAYS, 1)));
    Arc::new(Elsewhere::new(&lake)).open().await.maintain(options).await.unwrap();
    assert_eq!(rows_by_file(&lake).await, rows_by_file(&twin).await);
}

/// The nightly job keeps its first file of queries, whose dates grow stale. One row is dated far ahead.
async fn recent_days_move_with_the_data(lake: Lake) {
    let first_queries = dashboards(DAYS, 1);
    let (mut table, _) = fitted_table(&lake, DAYS, &first_queries).await;
    let stored = table.info().properties[QUERIES].clone();
    lake.write(requests(50_000..50_001).slice(0, 1), WriteOptions::default()).await;
    let (mut appended, mut rewritten) = (0, 0);
    for today in (DAYS..DAYS + 20).step_by(4) {
        let before = table.detail().await.unwrap().bytes;
        appended += lake.write(requests(today..today + 4), WriteOptions::default()).await.detail().await.unwrap().bytes
            - before;
        let options = MaintainOptions::default().with_advise(advise(&first_queries));
        rewritten += table.maintain(options).await.unwrap().bytes_rewritten;
    }
    assert!(rewritten < 6 * appended && table.info().properties[QUERIES] == stored, "{rewritten} {appended}");

    let fresh = Lake::new(lake.format);
    fitted_table(&fresh, DAYS + 20, &dashboards(DAYS + 20, 1)).await;
    let todays = dashboards(DAYS + 20, 2);
    let best = share_read(&fresh, &todays).await;
    let kept_up = share_read(&lake, &todays).await;
    lake.sql("OPTIMIZE t FULL").await;
    let refitted = share_read(&lake, &todays).await;
    assert!(kept_up < 1.5 * best && refitted < 1.15 * best, "{kept_up} {refitted} {best}");
}

async fn the_record_is_enough_to_fit_a_layout(lake: Lake) {
    lake.write(requests(0..DAYS), files_of(5000)).await;
    lake.sql("ALTER TABLE t ENABLE PREDICTIVE OPTIMIZATION").await;
    let mut table = lake.open().await;
    for query in dashboards(DAYS, 1) {
        table.count(ScanOptions::matching(query)).await.unwrap();
    }
    let options = MaintainOptions::default().with_advise(advise(&[]).with_workload(None));
    let advice = table.maintain(options).await.unwrap().advice;
    let share = share_read(&lake, &dashboards(DAYS, 2)).await;
    assert!(advice.evidence == Evidence::Record && advice.is_fitted && share < 0.09, "{share} {advice:?}");
}

/// Tables hold this text, so every later release must follow it. It was made when day 29 was the newest.
async fn stored_queries_keep_their_meaning(lake: Lake) {
    let mut table = lake.write(requests(0..DAYS), files_of(5000)).await;
    let names = ["day", "tenant", "level"]
        .map(|name| table.info().schema[table.info().schema.find_named(name).unwrap()].stable_name());
    let recent = r#"{"key":0,"moves":true,"spans":[{"count":1,"lows":[[1.0,24.0,24.0]],"highs":[]}]}"#;
    let tenant = r#"{"key":1,"spans":[{"count":1,"lows":[[1.0,0.0,199.0]]}]}"#;
    let errors = r#"{"key":2,"spans":[{"count":1,"lows":[[1.0,"e","f"]]}]}"#;
    let patterns = format!(r#"[{{"reads":5.0,"tests":[{recent},{tenant}]}},{{"reads":5.0,"tests":[{errors}]}}]"#);
    let demand = format!(r#"{{"newest":[29.0,null,null],"patterns":{patterns}}}"#);
    let stored = format!(r#"{{"version":1,"workload":0,"columns":{names:?},"demand":{demand}}}"#);
    table.alter(PropertyChange::set([("lakeskip.zorderBy", "day, tenant, level"), (QUERIES, &stored)])).await.unwrap();
    table.optimize(OptimizeOptions::default().with_max_rows_per_file(500)).await.unwrap();
    assert!(lake.kept("level = 'error'").await <= 3);
    assert!(lake.kept(&format!("tenant = 77 AND day >= {}", date(54))).await <= 3);
}

async fn unreadable_queries_are_refused(lake: Lake) {
    let (table, _) = fitted_table(&lake, DAYS, &dashboards(DAYS, 1)).await;
    let newer = table.info().properties[QUERIES].replace(r#""version":1"#, r#""version":2"#);
    assert_fails(
        lake.open().await.alter(PropertyChange::set([(QUERIES, &newer)])).await,
        ErrorKind::InvalidArgument,
        QUERIES,
    );

    let mut properties = table.info().properties.clone();
    properties.insert(QUERIES.into(), newer);
    let backend = lake.source().load(None).await.unwrap().unwrap();
    backend.commit(&skipping_core::backend::Change::SetProperties(properties)).await.unwrap();
    assert_fails(lake.try_sql("OPTIMIZE t FULL").await, ErrorKind::Unsupported, "unset it");
    lake.sql(&format!("ALTER TABLE t UNSET TBLPROPERTIES ('{QUERIES}'); OPTIMIZE t")).await;
}
