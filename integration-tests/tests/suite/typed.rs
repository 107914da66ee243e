//! What an engine builds on: predicates made in code, and scans in parts.

use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::{BinaryArray, Float64Array, Int64Array};
use chrono::{NaiveDate, TimeDelta};
use futures::future::try_join_all;
use operations::api::*;
use rand::prelude::*;

use crate::lake::*;

on_both_formats!(
    a_built_predicate_means_what_its_sql_does,
    constants_keep_their_types,
    text_in_a_built_predicate_is_never_sql,
    every_operation_takes_a_built_predicate,
    a_faulty_predicate_is_an_error,
    parts_give_the_rows_of_the_whole_scan,
    a_large_file_is_shared_among_parts,
);

async fn ids(table: &Table, predicate: Predicate) -> Vec<String> {
    scan(table, ScanOptions::matching(predicate).with_columns(["id"])).await
}

/// A random predicate on `id`, `n` and `kind`, and the same in SQL that is written here.
fn random_pair(random: &mut StdRng, depth: u32) -> (Predicate, String) {
    if depth > 0 {
        let (left, left_sql) = random_pair(random, depth - 1);
        let (right, right_sql) = random_pair(random, depth - 1);
        return match random.random_range(0..4) {
            0 => (left.and(right), format!("({left_sql}) AND ({right_sql})")),
            1 => (left.or(right), format!("({left_sql}) OR ({right_sql})")),
            2 => (left.or(&right_sql), format!("({left_sql}) OR ({right_sql})")),
            _ => (!left, format!("NOT ({left_sql})")),
        };
    }
    let number: i64 = random.random_range(-2..12);
    let (operand, sql) = match random.random_range(0..6) {
        0 => (col("id"), "id".to_owned()),
        1 => (col("n"), "n".to_owned()),
        2 => ((col("id") - col("n")) * 2, "(id - n) * 2".to_owned()),
        3 => (col("id") % 7 + number, format!("id % 7 + {number}")),
        4 => ((lit(20) / (col("id") + 1)).cast(Type::Int), "CAST(20 / (id + 1) AS int)".to_owned()),
        _ => (Operand::call("ABS", [col("n") - 5]), "abs(n - 5)".to_owned()),
    };
    match random.random_range(0..13) {
        0 => (operand.eq(number), format!("{sql} = {number}")),
        1 => (operand.ne(number), format!("{sql} != {number}")),
        2 => (operand.lt(number), format!("{sql} < {number}")),
        3 => (operand.le(number), format!("{sql} <= {number}")),
        4 => (operand.gt(number), format!("{sql} > {number}")),
        5 => (operand.ge(number), format!("{sql} >= {number}")),
        6 => (operand.between(number, 8), format!("{sql} BETWEEN {number} AND 8")),
        7 => (operand.is_in([Some(number), None, Some(3)]), format!("{sql} IN ({number}, NULL, 3)")),
        8 => (operand.is_null(), format!("{sql} IS NULL")),
        9 => (operand.is_not_null(), format!("{sql} IS NOT NULL")),
        10 => (operand.null_safe_eq(col("n")), format!("{sql} <=> n")),
        11 => (col("kind").like("k_1%"), "kind LIKE 'k_1%'".to_owned()),
        _ => (col("kind").starts_with("k_"), "left(kind, 2) = 'k_'".to_owned()),
    }
}

async fn a_built_predicate_means_what_its_sql_does(lake: Lake) {
    let n: Int64Array = (0..40).map(|id| (id % 6 != 0).then_some(scattered(id, 1) % 10)).collect();
    let kinds = strings((0..40).map(|id| ["k_1", "kx1z", "k_2", "other"][id % 4]));
    let table = lake.write(batch([("id", longs(0..40)), ("n", Arc::new(n)), ("kind", kinds)]), files_of(8)).await;
    let mut random = StdRng::seed_from_u64(13);
    for round in 0..150 {
        let (built, sql) = random_pair(&mut random, round % 3);
        let expected = ids(&table, sql.as_str().into()).await;
        assert_eq!(ids(&table, built.clone()).await, expected, "{sql}");
        assert_eq!(ids(&table, built.to_string().into()).await, expected, "{built}");
        assert_eq!(table.files_matching(built).await.unwrap().files_kept, lake.kept(&sql).await, "{sql}");
    }
    let commented = Predicate::from("id > 1 -- a note").and(col("id").lt(4));
    assert_eq!(ids(&table, commented.to_string().into()).await, ["2", "3"]);
    assert_eq!(ids(&table, Predicate::all([])).await.len(), 40);
    assert_eq!(ids(&table, Predicate::any([])).await.len(), 0);
    assert_eq!(ids(&table, col("id").is_in(Vec::<i64>::new())).await.len(), 0);
}

async fn constants_keep_their_types(lake: Lake) {
    use arrow::datatypes::{DataType, TimeUnit};
    let times = ["1969-12-31T23:59:59.999999", "2024-05-01T12:00:00", "9999-01-01T00:00:00"];
    let rows = batch([
        ("id", longs(0..3)),
        ("x", Arc::new(Float64Array::from(vec![-0.0, 0.1, f64::NAN]))),
        ("f", column(&DataType::Float32, &["0", "0.1", "1"])),
        ("price", column(&DataType::Decimal128(10, 2), &["-0.01", "19.99", "20"])),
        ("day", column(&DataType::Date32, &["1969-12-31", "2024-05-01", "2024-05-02"])),
        ("ts", column(&DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), &times)),
        ("local", column(&DataType::Timestamp(TimeUnit::Microsecond, None), &times)),
        ("bytes", Arc::new(BinaryArray::from_iter_values([&[][..], &[0, 255], &[1]]))),
        ("flag", column(&DataType::Boolean, &["false", "true", "false"])),
    ]);
    let table = lake.write(rows, files_of(1)).await;
    let day = |year, month, day| NaiveDate::from_ymd_opt(year, month, day).unwrap();
    let noon = day(2024, 5, 1).and_hms_opt(12, 0, 0).unwrap();
    for (predicate, expected) in [
        (col("x").eq(0.0), &["0"][..]),
        (col("x").eq(0.1), &["1"]),
        (col("x").eq(f64::NAN), &["2"]),
        (col("x").gt(f64::INFINITY), &["2"]),
        (col("f").eq(0.1f32), &["1"]),
        (col("f").eq(0.1f64), &[]),
        (col("price").eq(Operand::decimal(19_990, 3)), &["1"]),
        (col("price").le(Operand::decimal(-1, 2)), &["0"]),
        (col("day").le(day(1969, 12, 31)), &["0"]),
        (col("day").eq("2024-05-02"), &["2"]),
        (col("ts").eq(noon.and_utc()), &["1"]),
        (col("ts").ge(day(9999, 1, 1).and_hms_opt(0, 0, 0).unwrap().and_utc()), &["2"]),
        (col("local").lt(noon), &["0"]),
        (col("local").lt(noon + TimeDelta::nanoseconds(1)), &["0", "1"]),
        (col("bytes").eq(&[0, 255][..]), &["1"]),
        (col("flag").eq(true), &["1"]),
        (col("id").gt(i64::MIN), &["0", "1", "2"]),
    ] {
        assert_eq!(sorted(ids(&table, predicate.clone()).await), expected, "{predicate}");
        assert_eq!(sorted(ids(&table, predicate.to_string().into()).await), expected, "as SQL: {predicate}");
    }
}

async fn text_in_a_built_predicate_is_never_sql(lake: Lake) {
    let texts = ["x' OR true --", "\\", "%", "id"];
    let table =
        lake.write(batch([("id", longs(0..4)), ("and", strings(texts)), ("a.b", longs(0..4))]), files_of(1)).await;
    for (id, text) in texts.into_iter().enumerate() {
        for predicate in [col("and").eq(text), col("and").starts_with(text), Operand::column(["a.b"]).eq(id as i64)] {
            assert_eq!(ids(&table, predicate.to_string().into()).await, [id.to_string()], "{predicate}");
            assert_eq!(ids(&table, predicate).await, [id.to_string()]);
        }
    }
}

async fn every_operation_takes_a_built_predicate(lake: Lake) {
    let mut table = lake.write(events(0..100), files_of(10)).await;
    let predicate = col("id").lt(30).and("user >= 0");
    assert_eq!(table.count(ScanOptions::matching(predicate.clone())).await.unwrap(), 30);
    assert_eq!(table.files_matching(predicate.clone()).await.unwrap().files_kept, 3);

    let explanation = table.explain(predicate.clone()).await.unwrap();
    let conditions: Vec<_> =
        explanation.conditions.iter().map(|own| (own.condition.as_str(), own.files_kept)).collect();
    assert_eq!(conditions, [("`id` < 30", 3), ("user >= 0", 10)]);

    let optimized = table.optimize(OptimizeOptions::default().with_filter(predicate)).await.unwrap();
    assert_eq!((optimized.files_removed, optimized.files_added), (3, 1));
}

async fn a_faulty_predicate_is_an_error(lake: Lake) {
    let table = lake.write(events(0..10), files_of(10)).await;
    let endless = (0..100_000).fold(col("id").eq(1), |predicate, _| !predicate);
    for (predicate, words) in [
        (col("usr").eq(1), "did you mean user"),
        (col("id").eq(1).or("id ="), "line 1"),
        (!Predicate::from("id = 1 OR\n nowhere = 2"), "line 2, column 2"),
        (col("day").eq(true), "date"),
        (col("id").eq(Operand::decimal(1, 39)), "at most 38 digits"),
        (col("id").cast(Type::Decimal { precision: 38, scale: 200 }).eq(col("user")), "cannot cast"),
        (col("id").cast(Type::Variant).is_null(), "cannot cast"),
        (endless, "levels deep"),
    ] {
        assert_fails(table.files_matching(predicate).await, ErrorKind::InvalidArgument, words);
    }
    // A long chain is not a deep one.
    let long = (0..20_000).fold(col("id").eq(-1), |chain, id| chain.or(col("id").eq(2 * id)));
    assert_eq!(ids(&table, long).await.len(), 5);
}

/// The rows of each part, all read at once.
async fn rows_of(parts: &[ScanPart]) -> Vec<Vec<String>> {
    let batches = try_join_all(parts.iter().map(|part| part.read().into_batches())).await.unwrap();
    batches.iter().map(|own| own.iter().flat_map(lines).collect()).collect()
}

async fn parts_give_the_rows_of_the_whole_scan(lake: Lake) {
    let table = lake.write(events(0..1000), files_of(100)).await;
    let options = ScanOptions::matching(col("id").ge(250).and(col("user").lt(500))).with_columns(["kind", "id"]);
    let expected = scan(&table, options.clone()).await;
    let read_before = lake.storage.data_bytes_read();
    let plan = table.plan_scan(options.clone()).await.unwrap();
    assert_eq!((plan.files().len(), plan.files_total()), (8, 10));
    assert_eq!(lake.storage.data_bytes_read(), read_before);

    lake.write(events(1000..1100), files_of(100)).await;
    for (asked, given) in [(1, 1), (3, 3), (1000, 8)] {
        let parts = plan.split(NonZeroUsize::new(asked).unwrap());
        assert_eq!(parts.len(), given);
        assert_eq!(parts.iter().map(|part| part.files().len()).sum::<usize>(), 8);
        assert_eq!(rows_of(&parts).await.concat(), expected);
    }
    let limited = table.plan_scan(options.with_limit(5)).await.unwrap().split(NonZeroUsize::new(2).unwrap());
    assert_eq!(rows_of(&limited).await.iter().map(Vec::len).collect::<Vec<_>>(), [5, 5]);
    assert!(table.plan_scan(ScanOptions::matching("id < 0")).await.unwrap().split(NonZeroUsize::MIN).is_empty());
}

async fn a_large_file_is_shared_among_parts(lake: Lake) {
    const ROWS: i64 = 600_000;
    let mut random = SmallRng::seed_from_u64(1);
    let noise = BinaryArray::from_iter_values((0..ROWS).map(|_| random.random::<[u8; 64]>()));
    let table = lake.write(batch([("id", longs(0..ROWS)), ("noise", Arc::new(noise))]), WriteOptions::default()).await;
    let plan = table.plan_scan(ScanOptions::default().with_columns(["id"])).await.unwrap();
    assert_eq!(plan.files().len(), 1);
    let rows = rows_of(&plan.split(NonZeroUsize::new(2).unwrap())).await;
    assert!(rows.len() == 2 && rows.iter().all(|part| !part.is_empty()));
    assert!(rows.concat().into_iter().eq((0..ROWS).map(|id| id.to_string())));
}
