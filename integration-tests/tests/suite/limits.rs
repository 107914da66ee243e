//! Input at and past the stated limits.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field as ArrowField;
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    nesting_works_up_to_its_limit_and_is_refused_past_it,
    columns_past_the_memory_for_decoders_are_read_in_groups,
    a_far_version_is_refused_at_once,
);

fn nested(depth: usize) -> RecordBatch {
    let inner = (0..depth).fold(longs(0..4), |inner, _| Arc::new(StructArray::from(batch([("a", inner)]))));
    batch([("id", longs(0..4)), ("deep", inner)])
}

async fn nesting_works_up_to_its_limit_and_is_refused_past_it(lake: Lake) {
    assert_fails(lake.try_write(nested(41), files_of(2)).await, ErrorKind::InvalidData, "`deep` nests more than 40");
    assert!(lake.objects().await.is_empty());
    let properties = if lake.format == Format::Delta {
        [("delta.checkpointInterval".into(), "1".into())].into()
    } else {
        Properties::new()
    };
    lake.write(nested(40), files_of(2).with_properties(properties)).await;
    lake.sql("OPTIMIZE t ZORDER BY id; ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
    assert_eq!(lake.rows().await, lines(&nested(40)));
}

async fn columns_past_the_memory_for_decoders_are_read_in_groups(lake: Lake) {
    let rows = 60;
    let numbers = |salt: i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter((0..rows).map(|row| Some(scattered(row, salt)).filter(|number| number % 5 > 0))))
    };
    let members = |first: i64, count: i64| (first..first + count).map(|salt| (format!("c{salt}"), numbers(salt)));
    let as_struct = |members: Vec<(String, ArrayRef)>| -> ArrayRef {
        let (fields, arrays, _) = StructArray::from(RecordBatch::try_from_iter(members).unwrap()).into_parts();
        Arc::new(StructArray::new(fields, arrays, numbers(-1).nulls().cloned()))
    };
    let inner = as_struct(members(100, 90).collect());
    let outer = as_struct(members(200, 20).chain([("inner".into(), inner.clone())]).collect());
    let element = Arc::new(ArrowField::new("element", inner.data_type().clone(), true));
    let list = Arc::new(ListArray::new(element, OffsetBuffer::from_lengths(vec![1; rows as usize]), inner, None));
    let wide =
        members(0, 70).chain([("outer".into(), outer), ("list".into(), list as ArrayRef)]).chain(members(300, 9));
    let wide = RecordBatch::try_from_iter(wide).unwrap();
    lake.write(wide.clone(), files_of(30)).await;

    let settings = Settings::default().with_memory_limit(Settings::MIN_MEMORY);
    let mut table = lake.open().await.with_settings(settings);
    assert_eq!(scan(&table, ScanOptions::default()).await, lines(&wide));
    table.optimize(zorder(&["c1", "c2"], 30)).await.unwrap();
    assert_eq!(lake.rows().await, sorted(lines(&wide)));
}

async fn a_far_version_is_refused_at_once(lake: Lake) {
    lake.write(events(0..1), WriteOptions::default()).await;
    for version in [1_767_225_600_000, i64::MAX, -2] {
        assert_fails(Table::open(&*lake.source(), Some(version)).await, ErrorKind::NotFound, &version.to_string());
    }
}
