//! Filtering a few columns at a time, and by dictionaries, gives the rows that filtering whole rows does.

use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use operations::api::*;

use crate::lake::*;

on_both_formats!(late_filters_give_the_same_rows_in_the_same_order);

const ROWS: i64 = 40_000;

async fn late_filters_give_the_same_rows_in_the_same_order(lake: Lake) {
    // `kind` starts with a whole batch of nulls, and `rare` has matches both close together and far apart.
    let kind = |row: i64| (row >= 33_000 && row % 7 != 0).then(|| format!("k{}", scattered(row, 1) % 5));
    let rare = |row: i64| (row % 11 != 0).then_some(i64::from(row % 9001 < 3 || row == ROWS - 1));
    let rows = batch([
        ("id", longs(0..ROWS)),
        ("kind", Arc::new((0..ROWS).map(kind).collect::<StringArray>())),
        ("mode", strings((0..ROWS).map(|row| ["air", "rail", "sea"][scattered(row, 2) as usize % 3]))),
        ("rare", Arc::new((0..ROWS).map(rare).collect::<Int64Array>())),
        ("text", strings((0..ROWS).map(|row| format!("{:x}", scattered(row, 3))))),
    ]);
    let table = lake.write(rows, WriteOptions::default()).await;
    // Under the least memory, the pages are streamed and not held.
    let streaming = lake.open().await.with_settings(Settings::default().with_memory_limit(Settings::MIN_MEMORY));
    let cases = [
        ("kind = 'k3'", true),
        ("kind = 'k11'", false),
        ("kind IS NULL AND id > 32000", true),
        ("coalesce(kind, 'k11') = 'k11' AND mode LIKE '%ail' AND id % 5 = 0", true),
        ("upper(mode) = 'SEA' AND NOT kind IN ('k1', 'k2')", true),
        ("rare = 1", true),
        ("rare = 1 AND mode <> 'air' AND text NOT LIKE '%f'", true),
        ("(rare = 1 OR kind = 'k0') AND rare < id AND mode = 'air'", true),
        ("text LIKE '%ab%'", true),
    ];
    for (predicate, has_rows) in cases {
        for columns in [&[][..], &["text"], &["rare", "kind"]] {
            let options = ScanOptions::default().with_filter(Predicate::parse(predicate).unwrap());
            let options = options.with_columns(columns.iter().copied());
            let expected = scan(&table, options.clone().with_no_skipping(true)).await;
            assert_eq!(!expected.is_empty(), has_rows, "{predicate}");
            assert_eq!(scan(&table, options.clone()).await, expected, "{predicate}");
            assert_eq!(scan(&streaming, options.clone()).await, expected, "{predicate}");
            assert_eq!(table.count(options.clone()).await.unwrap(), expected.len() as u64, "{predicate}");
            assert_eq!(scan(&table, options.with_limit(4)).await, expected[..expected.len().min(4)], "{predicate}");
        }
    }
}
