//! Values that have made other writers' statistics lose rows.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field as ArrowField, Int32Type, Schema as ArrowSchema};
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    one_file_of_awkward_values_is_kept_and_skipped_rightly,
    a_rewrite_keeps_signs_nested_nulls_and_spelling,
    nested_values_may_be_cut_into_files_anywhere,
);

async fn one_file_of_awkward_values_is_kept_and_skipped_rightly(lake: Lake) {
    let emoji = format!("{}😀", "a".repeat(32));
    let surrogate_edge = format!("{}\u{d7ff}z", "a".repeat(31));
    let highest = "\u{10ffff}".repeat(90);
    let long = "w".repeat(5000);
    let equals = |text: &str| format!("c = '{text}'");
    // The file's values, a predicate with the number of its rows, and a predicate that skips the file.
    for (data_type, values, (keeps, rows), skips) in [
        (DataType::Float64, vec!["2.5", "8.0", "NaN"], ("c > 100".into(), 1), "c BETWEEN 9 AND 10"),
        (DataType::Float32, vec!["3.0", "NaN"], ("c != 3.0".into(), 1), "c < 3"),
        (DataType::Float64, vec!["NaN", "NULL"], ("isnan(c)".into(), 1), "c < 1e300"),
        (DataType::Float64, vec!["2.5", "8.0"], ("c >= 8".into(), 1), "c > 8"),
        (DataType::Float64, vec!["4.0", "inf"], ("c > 1e300".into(), 1), "c < 4 OR isnan(c)"),
        (DataType::Float64, vec!["-0.0", "-6.0"], ("c = 0.0".into(), 1), "c > 0"),
        (
            Type::TIMESTAMP.to_arrow(),
            vec!["2024-05-01T09:15:30.250731"],
            ("c > '2024-05-01 09:15:30.250100'".into(), 1),
            "c >= '2024-05-01 09:15:30.251'",
        ),
        (
            DataType::Decimal128(18, 0),
            vec!["9007199254740995"],
            ("c = 9007199254740995".into(), 1),
            "c = 9007199254741995",
        ),
        (DataType::UInt64, vec!["5", "9223372036854775817"], ("c IN (5, 9223372036854775817)".into(), 2), "c < 5"),
        (DataType::Utf8, vec![&emoji], (equals(&emoji), 1), "c > 'b'"),
        (DataType::Utf8, vec![&surrogate_edge], (equals(&surrogate_edge), 1), "c > 'b'"),
        (DataType::Utf8, vec![&highest], (equals(&highest), 1), "c < 'b'"),
        (DataType::Utf8, vec!["apple", "fig", &long], ("c > 'm'".into(), 1), "c > 'x'"),
        (DataType::Int32, vec!["NULL", "NULL"], ("c IS NULL".into(), 2), "c != 1"),
    ] {
        let lake = Lake::new(lake.format);
        let table = lake.write(batch([("c", column(&data_type, &values))]), WriteOptions::default()).await;
        assert_eq!((lake.matching(&keeps).await, lake.kept(skips).await), (rows, 0), "{keeps:.80}");
        assert!(table.verify().await.unwrap().faults.is_empty(), "{keeps:.80}");
        assert_eq!(lake.sql("ANALYZE TABLE t COMPUTE DELTA STATISTICS").await["committed"], false, "{keeps:.80}");
    }
}

async fn a_rewrite_keeps_signs_nested_nulls_and_spelling(lake: Lake) {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([None, Some(4)]), Some([None, Some(9)])]);
    let members = vec![ArrowField::new("X", DataType::Float64, true)];
    let nested = StructArray::new(
        members.into(),
        vec![column(&DataType::Float64, &["1.5", "2.5"])],
        Some(vec![true, false].into()),
    );
    let zeros = column(&DataType::Float64, &["0.0", "-0.0"]);
    lake.write(
        batch([("id", longs([2, 1])), ("ShipDate", zeros), ("l", Arc::new(lists)), ("s", Arc::new(nested))]),
        files_of(1),
    )
    .await;
    lake.sql("OPTIMIZE t ZORDER BY (ID, shipdate)").await;
    assert_eq!(lake.rows().await, ["1|-0.0|[NULL, 9]|NULL", "2|0.0|[NULL, 4]|{X: 1.5}"]);
    assert_eq!(
        (
            lake.matching("l IS NOT NULL").await,
            lake.matching("s.x IS NULL").await,
            lake.kept("ShipDate > 0 OR s.x = 2.5").await
        ),
        (2, 1, 0)
    );
}

#[tokio::test]
async fn iceberg_finds_uuids_on_both_sides_of_the_sign() {
    let lake = Lake::new(Format::Iceberg);
    let field = ArrowField::new("u", DataType::FixedSizeBinary(16), true)
        .with_metadata([("ARROW:extension:name".into(), "arrow.uuid".into())].into());
    let uuids = FixedSizeBinaryArray::try_from_iter([[0x1a; 16], [0xe4; 16], [0x20; 16], [0x30; 16]].iter()).unwrap();
    lake.write(RecordBatch::try_new(ArrowSchema::new(vec![field]).into(), vec![Arc::new(uuids)]).unwrap(), files_of(2))
        .await;
    for (byte, files) in [("1a", 1), ("e4", 1), ("20", 2)] {
        let predicate = format!("u = '{}'", byte.repeat(16));
        assert_eq!((lake.matching(&predicate).await, lake.kept(&predicate).await), (1, files));
    }
}

#[tokio::test]
async fn iceberg_prunes_by_every_transform_without_statistics() {
    let times = [
        "1969-12-31T18:00:00",
        "2024-06-15T10:30:00",
        "2024-06-15T11:00:00",
        "2024-07-01T00:00:00",
        "2025-01-01T00:00:00",
    ];
    let rows = batch([
        ("ts", column(&Type::TIMESTAMP.to_arrow(), &times)),
        ("id", longs([-1, 0, 9, 10, 34])),
        ("s", strings(["a", "ab", "abc", "b", "é😀z"])),
    ]);
    for (transform, predicate, files, matches) in [
        ("year(ts)", "ts < '2024-01-01'", 1, 1),
        ("months(ts)", "ts BETWEEN '2024-06-01' AND '2024-06-30'", 1, 2),
        ("day(ts)", "to_date(ts) = '1969-12-31'", 1, 1),
        ("hour(ts)", "ts >= '2024-06-15 11:00' AND year(ts) = 2024", 2, 2),
        ("truncate(10, id)", "id * 2 IN (18, -2)", 2, 2),
        ("truncate(2, s)", "s LIKE 'abc%' OR s = 'aa'", 1, 1),
        ("bucket(1000, id)", "id IN (9, 34, 35)", 2, 2),
    ] {
        let lake = Lake::new(Format::Iceberg);
        let properties = [("iceberg.dataSkippingNumIndexedCols".into(), "0".into())].into();
        let table = lake.write(rows.clone(), partitioned_by(&[transform]).with_properties(properties)).await;
        assert_eq!((lake.kept(predicate).await, lake.matching(predicate).await), (files, matches), "{transform}");
        let levels = table.explain("ts > '2030-01-01' AND id = 77777 AND s = ''").await.unwrap().levels;
        assert!(
            transform.starts_with("bucket") || (levels[1].level, levels[1].files) == ("manifests", 0),
            "{transform}"
        );
    }
}

async fn nested_values_may_be_cut_into_files_anywhere(lake: Lake) {
    let flags: BooleanArray = (0..100).map(|row| (row % 5 != 0).then_some(row % 2 == 0)).collect();
    let members = vec![ArrowField::new("flag", DataType::Boolean, true)].into();
    let structs = StructArray::new(members, vec![Arc::new(flags)], Some((0..100).map(|row| row % 3 != 0).collect()));
    let lists = (0..100).map(|row| (row % 7 != 0).then(|| vec![Some(row); row as usize % 4]));
    let lists = LargeListArray::from_iter_primitive::<Int32Type, _, _>(lists);
    let mut maps = MapBuilder::new(None, Int32Builder::new(), Int32Builder::new());
    for row in 0..100 {
        maps.keys().append_value(row);
        maps.values().append_value(-row);
        maps.append(true).unwrap();
    }
    let rows = batch([
        ("id", longs(0..100)),
        ("s", Arc::new(structs)),
        ("l", Arc::new(lists)),
        ("m", Arc::new(maps.finish())),
    ]);
    let rows = rows.slice(3, 95);
    let mut table = lake.write(rows.clone(), files_of(30)).await;
    table.optimize(zorder(&["s.flag", "id"], 13)).await.unwrap();
    table.optimize(OptimizeOptions::default().with_max_rows_per_file(41)).await.unwrap();
    assert_eq!((lake.rows().await, table.verify().await.unwrap().faults.len()), (sorted(lines(&rows)), 0));
    assert_eq!(
        lake.matching("s.flag").await,
        (3..98).filter(|row| row % 3 != 0 && row % 5 != 0 && row % 2 == 0).count()
    );
}
