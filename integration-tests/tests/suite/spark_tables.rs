//! Tables that Spark wrote, one commit at a time: see `interop/write_fixtures.py`.
//!
//! Each of Spark's commits is also a rival. The table is put back to the version before it, and the
//! commit appears between our plan and our commit.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use operations::api::*;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use serde_json::Value as Json;

use crate::lake::*;
use crate::store::{Moment, Script};

struct Step {
    change: String,
    commit: String,
    rows: Vec<String>,
}

struct Fixture {
    folder: PathBuf,
    format: Format,
    steps: Vec<Step>,
}

impl Fixture {
    fn named(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
        let text = |json: &Json| json.as_str().unwrap().to_owned();
        let step = |step: Json| Step {
            change: text(&step["change"]),
            commit: text(&step["commit"]),
            rows: step["rows"].as_array().unwrap().iter().map(text).collect(),
        };
        let steps: Vec<Json> = serde_json::from_slice(&std::fs::read(folder.join("steps.json")).unwrap()).unwrap();
        Self {
            folder,
            format: if name == "delta" { Format::Delta } else { Format::Iceberg },
            steps: steps.into_iter().map(step).collect(),
        }
    }

    /// A copy of the table without the commits after a step.
    async fn at(&self, step: usize) -> Lake {
        let is_kept = |name: &str| self.steps[step + 1..].iter().all(|later| later.commit != name);
        Lake::copy_of(&self.folder, self.format, is_kept).await
    }
}

/// Each part applies the deletes of its own files.
#[tokio::test]
async fn the_parts_of_a_plan_apply_deletes() {
    for fixture in ["delta", "iceberg_v2", "iceberg_v3"].map(Fixture::named) {
        let mut has_seen_deletes = false;
        for (place, step) in fixture.steps.iter().enumerate() {
            let lake = fixture.at(place).await;
            let plan = lake.open().await.plan_scan(ScanOptions::default().with_columns(["id", "kind"])).await.unwrap();
            has_seen_deletes |= plan.files().iter().any(DataFile::has_deletes);
            let mut rows = Vec::new();
            for part in plan.split(NonZeroUsize::MAX).iter().rev() {
                rows.extend(part.read().into_batches().await.unwrap().iter().flat_map(crate::lake::lines));
            }
            assert_eq!(sorted(rows), sorted(step.rows.clone()), "{}", step.change);
        }
        assert!(has_seen_deletes);
    }
}

/// Parts that wait for the same deletes must not hold the only request, or the only thread.
#[tokio::test]
async fn deletes_are_read_with_one_thread_and_one_request() {
    let settings = Settings::default().with_threads(NonZeroUsize::MIN).with_max_requests(NonZeroUsize::MIN);
    for fixture in ["delta", "iceberg_v2", "iceberg_v3"].map(Fixture::named) {
        for (place, step) in fixture.steps.iter().enumerate() {
            let lake = fixture.at(place).await;
            let table = lake.open().await.with_settings(settings.clone());
            let rows = scan(&table, ScanOptions::default().with_columns(["id", "kind"])).await;
            assert_eq!(sorted(rows), step.rows, "{}", step.change);
        }
    }
}

/// A deletion vector is applied with a bit for each row that the footer claims.
#[tokio::test]
async fn a_footer_with_an_absurd_row_count_is_named() {
    let lake = Fixture::named("delta").at(2).await;
    let table = lake.open().await;
    let plan = table.plan_scan(ScanOptions::default()).await.unwrap();
    let location = &plan.files().iter().find(|file| file.has_deletes()).unwrap().location;
    let content = lake.storage.read(location).await.unwrap();
    let mut footer = ParquetMetaDataReader::new().parse_and_finish(&content).unwrap().into_builder();
    for group in footer.take_row_groups() {
        footer = footer.add_row_group(group.into_builder().set_num_rows(1 << 50).build().unwrap());
    }
    // Without its last byte, the old footer is not found at the size that the log records.
    let mut content = content[..content.len() - 1].to_vec();
    ParquetMetaDataWriter::new(&mut content, &footer.build()).finish().unwrap();
    lake.storage.write(location, content.into()).await.unwrap();
    let rows = table.scan(ScanOptions::default()).await.unwrap().into_batches().await;
    assert_fails(rows, ErrorKind::Corrupt, "more rows than it has values");
}

async fn rows(lake: &Lake) -> Vec<String> {
    sorted(scan(&lake.open().await, ScanOptions::default().with_columns(["id", "kind"])).await)
}

const ANALYZE: &str =
    "ALTER TABLE t SET TBLPROPERTIES ('@.dataSkippingStatsColumns' = 'id'); ANALYZE TABLE t COMPUTE DELTA STATISTICS";

async fn every_version_survives_maintenance(fixture: &Fixture) {
    for (place, step) in fixture.steps.iter().enumerate() {
        let lake = fixture.at(place).await;
        for statement in ["DESCRIBE DETAIL t", ANALYZE, "OPTIMIZE t WHERE id < 5 ZORDER BY id", "OPTIMIZE t FULL"] {
            lake.sql(statement).await;
            assert_eq!(rows(&lake).await, step.rows, "{}: {statement}", step.change);
            assert_eq!(lake.matching("id >= 0").await, step.rows.len());
            assert!(lake.open().await.verify().await.unwrap().faults.is_empty(), "{}: {statement}", step.change);
        }
    }
}

async fn every_version_survives_an_executor(fixture: &Fixture) {
    for (place, step) in fixture.steps.iter().enumerate() {
        let lake = fixture.at(place).await;
        let mut table = std::sync::Arc::new(crate::distributed::Elsewhere::new(&lake)).open().await;
        table.analyze(AnalyzeOptions::default()).await.unwrap();
        assert!(table.optimize(zorder(&["id"], 3)).await.unwrap().committed);
        assert_eq!(
            (rows(&lake).await, table.verify().await.unwrap().faults.len()),
            (step.rows.clone(), 0),
            "{}",
            step.change
        );
    }
}

async fn every_commit_is_a_rival(fixture: &Fixture) {
    for (place, step) in fixture.steps.iter().enumerate().skip(1) {
        let statements = [
            "append",
            "ANALYZE TABLE t COMPUTE DELTA STATISTICS",
            "OPTIMIZE t FULL",
            "OPTIMIZE t ZORDER BY id",
            "ALTER TABLE t SET TBLPROPERTIES (a = 1)",
        ];
        for (statement, moment) in
            statements.into_iter().flat_map(|statement| [(statement, Moment::Working), (statement, Moment::Committing)])
        {
            if statement.starts_with("ALTER") && moment == Moment::Working {
                continue;
            }
            let lake = fixture.at(place - 1).await;
            let case = format!("{statement} against {} while {moment:?}", step.change);
            let storage = lake.storage.clone();
            let location = lake.storage.child(&step.commit);
            let content = std::fs::read(fixture.folder.join(&step.commit)).unwrap();
            let script =
                Script::with_rival(moment, async move { storage.write(&location, content.into()).await.unwrap() });
            let scripted = script.on(&lake);
            let mut expected = step.rows.clone();
            if statement != "append" {
                scripted.try_sql(statement).await.unwrap_or_else(|error| panic!("{case}: {error}"));
            } else if let Err(error) = scripted
                .try_write(batch([("id", longs([7])), ("kind", strings(["ours"]))]), WriteOptions::default())
                .await
            {
                assert!(
                    error.kind() == ErrorKind::Conflict
                        && ["schema change", "partitioning change"].contains(&&*step.change),
                    "{case}: {error}"
                );
            } else {
                expected.push("7|ours".into());
            }
            assert!(script.rival.lock().unwrap().is_none(), "{case}: the rival never ran");
            assert_eq!(rows(&lake).await, sorted(expected), "{case}");
        }
    }
}

async fn check(name: &str) {
    let fixture = Fixture::named(name);
    every_version_survives_maintenance(&fixture).await;
    every_version_survives_an_executor(&fixture).await;
    every_commit_is_a_rival(&fixture).await;
}

#[tokio::test]
async fn delta_with_vectors_mapping_and_row_tracking() {
    check("delta").await;
}

#[tokio::test]
async fn iceberg_with_position_and_equality_deletes() {
    check("iceberg_v2").await;
}

#[tokio::test]
async fn iceberg_with_vectors_and_lineage() {
    check("iceberg_v3").await;
}
