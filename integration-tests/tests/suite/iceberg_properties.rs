//! Iceberg's own properties and sort orders. `interop/test_meaning.py` has Spark read the results.

use std::sync::Arc;

use arrow::datatypes::DataType;
use operations::api::*;
use parquet::basic::Compression;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use serde_json::{Value as Json, json};

use crate::distributed::Elsewhere;
use crate::lake::*;

fn with_properties(pairs: &[(&str, &str)], options: WriteOptions) -> WriteOptions {
    options.with_properties(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
}

/// Edits the metadata of a table with one commit, as another writer might have written it.
async fn edit_metadata(lake: &Lake, edit: impl FnOnce(&mut Json)) {
    let edited = |content: Vec<u8>| {
        let mut metadata = serde_json::from_slice(&content).unwrap();
        edit(&mut metadata);
        metadata.to_string().into()
    };
    lake.tamper("metadata/v1.metadata.json", edited).await;
}

async fn paths(lake: &Lake) -> Vec<String> {
    lake.open().await.files(None).await.unwrap().files.into_iter().map(|file| file.path).collect()
}

#[tokio::test]
async fn metadata_files_go_as_they_leave_the_log() {
    let lake = Lake::new(Format::Iceberg);
    let properties =
        [("write.metadata.delete-after-commit.enabled", "TRUE"), ("write.metadata.previous-versions-max", "2")];
    for id in 0..5 {
        lake.write(events(id..id + 1), with_properties(&properties, files_of(1))).await;
    }
    let mut versions = lake.objects().await;
    versions.retain(|name| name.ends_with(".metadata.json"));
    assert_eq!(versions, [3, 4, 5].map(|version| format!("metadata/v{version}.metadata.json")));
}

#[tokio::test]
async fn data_files_go_where_the_table_says() {
    let lake = Lake::new(Format::Iceberg);
    let elsewhere = format!("{} data", lake.storage.root());
    let properties = [("write.data.path", elsewhere.as_str()), ("write.object-storage.enabled", "true")];
    lake.write(events(0..12), with_properties(&properties, partitioned_by(&["day"]).with_max_rows_per_file(2))).await;
    Arc::new(Elsewhere::new(&lake)).open().await.optimize(OptimizeOptions::default()).await.unwrap();
    assert_eq!(lake.rows().await, sorted(lines(&events(0..12))));
    for path in paths(&lake).await {
        let folders: Vec<&str> = path.strip_prefix(&elsewhere).unwrap().split('/').collect();
        let is_bits = |folder: &&str| folder.bytes().all(|byte| matches!(byte, b'0' | b'1'));
        assert!(folders[1..5].iter().all(is_bits) && folders[folders.len() - 2].starts_with("day="), "{path}");
    }

    // The mark of a clustered file is still found after the bits that now come before its name.
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('write.data.path')").await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('write.object-storage.partitioned-paths' = false)").await;
    for committed in [true, false] {
        assert_eq!(lake.sql("OPTIMIZE t ZORDER BY user").await["committed"], committed);
    }
    assert!(
        paths(&lake).await.iter().all(|path| path.starts_with(&lake.storage.child("data/")) && !path.contains("day="))
    );
}

#[tokio::test]
async fn files_are_encoded_as_the_table_says() {
    let lake = Lake::new(Format::Iceberg);
    let properties = [
        ("write.parquet.compression-codec", "LZ4_RAW"),
        ("write.parquet.row-group-size-bytes", "65536"),
        ("write.parquet.page-row-limit", "700"),
        ("write.parquet.dict-encoding-enabled.column.kind", "false"),
        ("write.parquet.stats-enabled.column.user", "false"),
    ];
    lake.write(events(0..30_000), with_properties(&properties, WriteOptions::default())).await;
    for statement in ["DESCRIBE DETAIL t", "OPTIMIZE t ZORDER BY (user, id)"] {
        lake.sql(statement).await;
        let file = lake.storage.read(&paths(&lake).await[0]).await.unwrap();
        let footer = ParquetMetaDataReader::new()
            .with_offset_index_policy(PageIndexPolicy::Required)
            .parse_and_finish(&file)
            .unwrap();
        let sizes: Vec<i64> = footer.row_groups().iter().map(|group| group.compressed_size()).collect();
        assert!(sizes.len() > 2 && sizes.iter().all(|&size| size < 80_000) && sizes[0] > 50_000, "{sizes:?}");
        let [id, _, kind, user] = footer.row_group(0).columns() else { panic!() };
        assert_eq!(
            (id.compression(), kind.dictionary_page_offset(), user.statistics()),
            (Compression::LZ4_RAW, None, None)
        );
        let pages = footer.offset_index().unwrap()[0][0].page_locations();
        assert!(pages.windows(2).all(|pair| pair[1].first_row_index - pair[0].first_row_index <= 700), "{pages:?}");
    }
}

#[tokio::test]
async fn a_property_that_cannot_be_followed_stops_writes_until_it_is_corrected() {
    for (key, value, can_be_set) in [
        ("schema.name-mapping.default", "junk", false),
        ("write.metadata.compression-codec", "zstd", false),
        ("write.metadata.metrics.default", "some", false),
        ("write.metadata.previous-versions-max", "few", false),
        ("write.metadata.path", "/elsewhere", false),
        ("write.parquet.compression-codec", "lzo", false),
        ("write.parquet.compression-level", "99", false),
        ("write.parquet.row-group-size-bytes", "128MB", false),
        ("iceberg.dataSkippingNumIndexedCols", "all", false),
        ("write.data.path", "s3://another-bucket/data", true),
        ("write.format.default", "orc", true),
        ("write.location-provider.impl", "com.example.Provider", true),
    ] {
        let lake = Lake::new(Format::Iceberg);
        lake.write(events(0..4), files_of(2)).await;
        if !can_be_set {
            let set = format!("ALTER TABLE t SET TBLPROPERTIES ('{key}' = '{value}')");
            assert_fails(lake.try_sql(&set).await, ErrorKind::InvalidArgument, key);
        }
        edit_metadata(&lake, |metadata| metadata["properties"][key] = json!(value)).await;
        assert_fails(lake.try_sql("OPTIMIZE t").await, ErrorKind::Unsupported, key);
        assert_fails(lake.try_write(events(0..1), WriteOptions::default()).await, ErrorKind::Unsupported, key);
        lake.sql(&format!("ALTER TABLE t UNSET TBLPROPERTIES ('{key}'); OPTIMIZE t")).await;
        assert_eq!(lake.rows().await.len(), 4);
    }
}

#[tokio::test]
async fn compaction_follows_the_sort_order() {
    let rows = batch([
        ("name", column(&DataType::Utf8, &["ab", "NULL", "ba", "az", "bb", "aa", "NULL", "ac"])),
        ("x", column(&DataType::Float64, &["1", "2", "NULL", "NaN", "-1", "-3", "1", "NULL"])),
    ]);
    let field = |id, transform, direction, nulls| json!({ "source-id": id, "transform": transform, "direction": direction, "null-order": nulls });
    for is_spread in [false, true] {
        let lake = Lake::new(Format::Iceberg);
        lake.write(rows.clone(), files_of(1)).await;
        edit_metadata(&lake, |metadata| {
            let fields = [field(1, "truncate[1]", "desc", "nulls-first"), field(2, "identity", "asc", "nulls-last")];
            metadata["sort-orders"] = json!([{ "order-id": 1, "fields": fields }]);
            metadata["default-sort-order-id"] = json!(1);
        })
        .await;
        let mut table = if is_spread { Arc::new(Elsewhere::new(&lake)).open().await } else { lake.open().await };
        for committed in [true, false] {
            let options = OptimizeOptions::default().with_max_rows_per_file(4);
            assert_eq!(table.optimize(options).await.unwrap().committed, committed);
        }
        let halves = [["NULL|1.0", "NULL|2.0", "bb|-1.0", "ba|NULL"], ["aa|-3.0", "ab|1.0", "az|NaN", "ac|NULL"]];
        let found = scan(&table, ScanOptions::default()).await;
        assert!(found == halves.concat() || found == [halves[1], halves[0]].concat(), "{found:?}");
    }
}
