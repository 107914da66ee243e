//! What a released lakeskip stored opens whole: its statistics, tags, file names, properties and record of reads.
//!
//! `interop/write_released_fixtures.py` had each release write a table, and note what it said about it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch};
use operations::api::*;
use serde_json::{Value as Json, json};

use crate::lake::{Format, Lake, batch, lines, longs, sorted, strings};

const ROWS: i64 = 12_000;

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    let x = |id: i64| if id == 7 { f64::NAN } else { (id % 100) as f64 / 2.0 };
    batch([
        ("id", longs(ids.clone())),
        ("a", longs(ids.clone().map(|id| id * 7919 % 1009))),
        ("b", longs(ids.clone().map(|id| id * 104_729 % 997))),
        ("x", Arc::new(Float64Array::from_iter_values(ids.clone().map(x)))),
        ("kind", strings(ids.map(|id| format!("k{}", id % 5)))),
    ])
}

/// A copy of each stored table, with what its release said about it.
async fn stored_tables() -> Vec<(Lake, Json)> {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released");
    let versions: Vec<PathBuf> = released.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!versions.is_empty());
    let mut tables = Vec::new();
    for version in versions {
        for (name, format) in [("delta", Format::Delta), ("iceberg", Format::Iceberg)] {
            let said = std::fs::read(version.join(format!("{name}.json"))).unwrap();
            let lake = Lake::copy_of(&version.join(name), format, |_| true).await;
            tables.push((lake, serde_json::from_slice(&said).unwrap()));
        }
    }
    tables
}

#[tokio::test]
async fn stored_tables_open_whole_and_skip_as_they_did() {
    for (lake, said) in stored_tables().await {
        let table = lake.open().await;
        assert_eq!(lake.rows().await, sorted(lines(&rows(0..ROWS))));
        assert_eq!(json!(table.info().properties), said["properties"]);
        assert!(table.verify().await.unwrap().faults.is_empty());
        for (predicate, kept) in said["files_kept"].as_object().unwrap() {
            assert_eq!(json!(lake.kept(predicate).await), *kept, "{predicate}");
            assert!(lake.matching(predicate).await > 0, "{predicate}");
        }
        // Only our own mark shows that a Delta file has no NaN above its maximum.
        assert_eq!(lake.kept("x > 2000").await, 1);
        assert!(2 * lake.kept("a = 500").await <= table.files(None).await.unwrap().files_total);
    }
}

#[tokio::test]
async fn stored_tables_are_not_clustered_again() {
    for (lake, said) in stored_tables().await {
        let mut table = lake.open().await;
        let before = lake.objects().await;

        let upkeep = table.maintain(MaintainOptions::default()).await.unwrap();
        assert_eq!(upkeep.advice.evidence, Evidence::Record);
        assert_eq!(json!(upkeep.advice.workload.filtered_reads), said["recorded_reads"]);
        assert_eq!(json!(upkeep.advice.zorder_by), said["zorder_by"]);
        assert!(!upkeep.committed);
        assert!(!table.optimize(OptimizeOptions::default()).await.unwrap().committed);
        assert!(!table.analyze(AnalyzeOptions::default()).await.unwrap().committed);
        assert_eq!(lake.objects().await, before);

        // New rows are clustered by the stored keys, and the old files stay.
        let mut table = lake.write(rows(ROWS..ROWS + 300), WriteOptions::default()).await;
        let optimized = table.optimize(OptimizeOptions::default()).await.unwrap();
        assert_eq!(json!(optimized.zorder_by), said["zorder_by"]);
        assert!(optimized.files_removed <= 1);
        assert_eq!(lake.rows().await, sorted(lines(&rows(0..ROWS + 300))));
    }
}
