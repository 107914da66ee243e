//! Which columns get statistics, and which are used.

use std::sync::Arc;

use arrow::array::{RecordBatch, StructArray};
use operations::api::*;

use crate::lake::*;

on_both_formats!(
    the_first_32_leaves_are_the_default,
    a_list_takes_nested_and_quoted_names_in_any_case,
    a_change_governs_later_writes_and_ends_skipping_on_dropped_columns,
    the_prefix_length_bounds_strings,
);

async fn selected(lake: &Lake) -> Vec<String> {
    let columns = lake.open().await.stats().await.unwrap().columns;
    columns.into_iter().filter(|column| column.selected).map(|column| column.name).collect()
}

async fn the_first_32_leaves_are_the_default(lake: Lake) {
    let wide = RecordBatch::try_from_iter((1..=40).map(|number| (format!("c{number}"), longs(0..20)))).unwrap();
    lake.write(wide, files_of(10)).await;
    assert_eq!((lake.kept("c32 = 1").await, lake.kept("c33 = 1").await, lake.matching("c38 = 1").await), (1, 2, 1));
    let past = lake.open().await.stats().await.unwrap().columns.remove(32);
    assert_eq!((past.selected, past.reason.as_str(), past.coverage), (false, "past the first 32 columns", 0.0));

    lake.sql(
        "ALTER TABLE t SET TBLPROPERTIES (@.dataskippingnumindexedcols = -1); ANALYZE TABLE t COMPUTE DELTA STATISTICS",
    )
    .await;
    let last = lake.open().await.stats().await.unwrap().columns.remove(39);
    assert_eq!((lake.kept("c40 = 1").await, last.coverage, last.overlap_depth), (1, 1.0, Some(1.0)));
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingNumIndexedCols' = '0')").await;
    assert_eq!((selected(&lake).await.len(), lake.kept("c1 = 1").await), (0, 2));
}

async fn a_list_takes_nested_and_quoted_names_in_any_case(lake: Lake) {
    let nested = StructArray::from(batch([("Lat", longs(0..20)), ("a`b", longs(0..20))]));
    lake.write(batch([("id", longs(0..20)), ("Geo", Arc::new(nested)), ("x.y", longs(0..20))]), files_of(10)).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = ' `X.Y`,geo.`A``B`', '@.dataSkippingNumIndexedCols' = 1)").await;
    assert_eq!(selected(&lake).await, ["Geo.`a``b`", "`x.y`"]);
    assert_eq!((lake.kept("GEO.`a``b` = 1").await, lake.kept("geo.lat = 1").await), (1, 2));
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'geo')").await;
    assert_eq!(selected(&lake).await, ["Geo.Lat", "Geo.`a``b`"]);
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('@.dataSkippingStatsColumns')").await;
    assert_eq!(selected(&lake).await, ["id"]);
}

async fn a_change_governs_later_writes_and_ends_skipping_on_dropped_columns(lake: Lake) {
    let rows = |start| batch([("a", longs(start..start + 20)), ("b", longs(start..start + 20))]);
    lake.write(rows(0), files_of(10).with_properties([(lake.key("dataSkippingStatsColumns"), "a".into())].into()))
        .await;
    assert_eq!((lake.kept("a = 1").await, lake.kept("b = 1").await), (1, 2));
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'b')").await;
    lake.write(rows(20), files_of(10)).await;
    assert_eq!((lake.kept("a = 1").await, lake.kept("b = 1").await), (4, 2));
}

async fn the_prefix_length_bounds_strings(lake: Lake) {
    let names = ["tenant/eu-west/device-group-0001/a", "tenant/eu-west/device-group-0001/c"];
    lake.write(batch([("s", strings(names))]), files_of(1)).await;
    let predicate = format!("s = '{}'", names[1]);
    assert_eq!((lake.kept(&predicate).await, lake.matching(&predicate).await), (2, 1));
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStringPrefixLength' = 40); ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
    assert_eq!((lake.kept(&predicate).await, lake.matching(&predicate).await), (1, 1));
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStringPrefixLength' = 0); ANALYZE TABLE t COMPUTE DELTA STATISTICS").await;
    assert_eq!((lake.kept(&predicate).await, lake.matching(&predicate).await), (2, 1));
}

#[tokio::test]
async fn iceberg_mirrors_a_list_and_undoes_only_its_own_keys() {
    let lake = Lake::new(Format::Iceberg);
    let own = [("write.metadata.metrics.default", "counts"), ("write.metadata.metrics.column.id", "full")];
    let properties: Properties = own.map(|(key, value)| (key.into(), value.into())).into();
    lake.write(events(0..20), files_of(10).with_properties(properties.clone())).await;
    assert_eq!((lake.kept("id = 1").await, lake.kept("user = -1").await), (1, 2));

    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'kind')").await;
    let set = lake.sql("ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'USER')").await;
    let mode = |name: &str| set["properties"][format!("write.metadata.metrics.{name}")].as_str();
    assert_eq!(
        ["default", "column.id", "column.kind", "column.user"].map(mode),
        [Some("none"), Some("full"), None, Some("truncate(32)")]
    );
    assert_eq!(selected(&lake).await, ["id", "user"]);

    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('@.dataSkippingStatsColumns')").await;
    assert_eq!(lake.open().await.info().properties, properties);
}
