//! Row groups, pages and Bloom filters.

use arrow::datatypes::DataType;
use operations::api::*;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::lake::*;

on_both_formats!(
    pages_of_a_clustered_file_are_skipped,
    bloom_filters_rule_out_scattered_values,
    a_chunk_with_nan_has_no_footer_bounds
);

async fn rows_left(table: &Table, predicate: &str, level: &str) -> u64 {
    table.explain(predicate).await.unwrap().levels.iter().find(|other| other.level == level).unwrap().rows.unwrap()
}

async fn pages_of_a_clustered_file_are_skipped(lake: Lake) {
    const ROWS: i64 = 18 << 14;
    let key = |salt| longs((0..ROWS).map(move |row| scattered(row, salt)));
    let mut table = lake.write(batch([("a", key(1)), ("b", key(2))]), WriteOptions::default()).await;
    table.optimize(OptimizeOptions::zorder_by(["a", "b"])).await.unwrap();
    let point = format!("a = {} AND b = {}", scattered(5, 1), scattered(5, 2));
    let group = rows_left(&table, &point, "row groups").await;
    let page = rows_left(&table, &point, "pages").await;
    assert!(group.abs_diff(9 << 14) < 1 << 12 && page == 1 << 14, "one of two row groups, one page: {group} {page}");

    let size = table.files(None).await.unwrap().bytes_kept;
    let before = lake.storage.data_bytes_read();
    assert_eq!(scan(&table, ScanOptions::matching(&point)).await.len(), 1);
    assert!(lake.storage.data_bytes_read() - before < size / 10);
}

async fn bloom_filters_rule_out_scattered_values(lake: Lake) {
    let even: Vec<String> = (0..500).map(|number| (number * 2).to_string()).chain(["-0".into()]).skip(1).collect();
    let types = [
        DataType::Int32,
        DataType::Int64,
        DataType::Float32,
        DataType::Float64,
        DataType::Utf8,
        DataType::Decimal128(12, 2),
        DataType::Decimal128(30, 2),
    ];
    let columns = types.iter().enumerate().map(|(place, data_type)| (format!("c{place}"), column(data_type, &even)));
    let properties = match lake.format {
        Format::Delta => [("lakeskip.bloomFilterColumns".into(), "c0, c1, c2, c3, c4, c5, c6".into())].into(),
        Format::Iceberg => {
            (0..7).map(|place| (format!("write.parquet.bloom-filter-enabled.column.c{place}"), "true".into())).collect()
        }
    };
    let table = lake
        .write(
            arrow::array::RecordBatch::try_from_iter(columns).unwrap(),
            WriteOptions::default().with_properties(properties),
        )
        .await;
    for place in 0..types.len() {
        assert_eq!(rows_left(&table, &format!("c{place} IN ('301', '555')"), "row groups").await, 0, "c{place}");
        assert_eq!(lake.matching(&format!("c{place} IN ('301', '554')")).await, 1, "c{place}");
    }
    assert_eq!(lake.matching("c2 = 0 AND c3 = 0").await, 1);
}

async fn a_chunk_with_nan_has_no_footer_bounds(lake: Lake) {
    let table = lake.write(batch([("x", column(&DataType::Float64, &["1", "NaN", "2", "3"]))]), files_of(2)).await;
    let mut bounded = Vec::new();
    for file in table.files(None).await.unwrap().files {
        let footer =
            ParquetMetaDataReader::new().parse_and_finish(&lake.storage.read(&file.path).await.unwrap()).unwrap();
        bounded.push(footer.row_group(0).column(0).statistics().unwrap().max_bytes_opt().is_some());
    }
    assert_eq!(bounded, [false, true]);
}
