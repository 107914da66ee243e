//! A rewrite proves its content. Each check is shown to fire on an injected fault, and to leave the table as it was.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema as ArrowSchema;
use operations::api::*;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::distributed::Elsewhere;
use crate::lake::*;

on_both_formats!(
    a_file_with_only_other_columns_is_refused,
    a_file_that_lacks_a_column_with_recorded_values_is_refused,
    a_byte_that_changes_between_tasks_is_seen,
);

#[cfg(target_os = "linux")]
mod spill {
    use super::a_byte_that_changes_in_the_spill_is_seen;
    on_both_formats!(a_byte_that_changes_in_the_spill_is_seen);
}

/// Replaces the table's oldest file with one of other columns, and gives its path.
async fn rewrite_oldest_file(lake: &Lake, change: impl Fn(RecordBatch) -> RecordBatch) -> String {
    let path = lake.open().await.files(None).await.unwrap().files.remove(0).path;
    let mut reader = ParquetRecordBatchReader::try_new(lake.storage.read(&path).await.unwrap(), 1 << 20).unwrap();
    let rows = change(reader.next().unwrap().unwrap());
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    lake.storage.write(&path, writer.into_inner().unwrap().into()).await.unwrap();
    path
}

/// Every way to rewrite or restate the table fails with these words, and stores nothing.
async fn assert_all_refuse(lake: &Lake, words: &[&str]) {
    let objects = lake.objects().await;
    for mut table in [lake.open().await, Arc::new(Elsewhere::new(lake)).open().await] {
        let errors = [
            table.optimize(OptimizeOptions::default()).await.unwrap_err(),
            table.optimize(zorder(&["user", "id"], 50)).await.unwrap_err(),
            table.analyze(AnalyzeOptions::default()).await.unwrap_err(),
        ];
        for error in errors {
            assert!(words.iter().all(|words| error.to_string().contains(words)), "{error}");
        }
    }
    assert_eq!(lake.objects().await, objects);
}

async fn a_file_with_only_other_columns_is_refused(lake: Lake) {
    let keys_only = [(lake.key("dataSkippingStatsColumns"), "user, id".into())].into();
    lake.write(events(0..400), files_of(100).with_properties(keys_only)).await;
    let path = rewrite_oldest_file(&lake, |rows| {
        let foreign = rows.schema_ref().fields().iter().zip(100..).map(|(field, id)| {
            let id = [("PARQUET:field_id".to_owned(), id.to_string())];
            field.as_ref().clone().with_name(format!("col-{}", field.name())).with_metadata(id.into())
        });
        RecordBatch::try_new(ArrowSchema::new(foreign.collect::<Vec<_>>()).into(), rows.columns().to_vec()).unwrap()
    })
    .await;
    assert_all_refuse(&lake, &[&path, "none of the table's columns", "`col-id`"]).await;
}

async fn a_file_that_lacks_a_column_with_recorded_values_is_refused(lake: Lake) {
    lake.write(events(0..400), files_of(100)).await;
    let path = rewrite_oldest_file(&lake, |rows| rows.project(&[0, 1, 3]).unwrap()).await;
    assert_all_refuse(&lake, &[&path, "lacks the column kind"]).await;
}

/// Rows whose `note` can be found again in any uncompressed copy of them.
fn marked_rows(count: i64) -> RecordBatch {
    let notes = strings((0..count).map(|row| format!("marked row {row:>200}")));
    batch([("id", longs(0..count)), ("user", longs((0..count).map(|row| scattered(row, 2)))), ("note", notes)])
}

fn place_of_a_mark(bytes: &[u8]) -> Option<usize> {
    bytes.windows(6).position(|window| window == b"marked")
}

/// Changes one letter in the rows that tasks have staged.
struct Tampering {
    inner: Elsewhere,
    lake: Lake,
    runtime: tokio::runtime::Handle,
}

impl Executor for Tampering {
    fn map(&self, tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let results = self.inner.map(tasks)?;
        self.runtime.block_on(async {
            if let Some(staged) = self.lake.objects().await.iter().find(|name| name.contains("/rows-")) {
                let change = |mut bytes: Vec<u8>| {
                    let place = place_of_a_mark(&bytes).unwrap();
                    bytes[place] = b'p';
                    bytes
                };
                self.lake.tamper(staged, change).await;
            }
        });
        Ok(results)
    }

    fn slots(&self) -> usize {
        1
    }
}

async fn a_byte_that_changes_between_tasks_is_seen(lake: Lake) {
    lake.write(marked_rows(800), files_of(100)).await;
    let objects = lake.objects().await;
    let executor =
        Tampering { inner: Elsewhere::new(&lake), lake: lake.clone(), runtime: tokio::runtime::Handle::current() };
    let mut table =
        lake.open().await.with_settings(Settings::default().with_executor(Arc::new(executor) as Arc<dyn Executor>));
    assert_fails(table.optimize(zorder(&["user", "id"], 100)).await, ErrorKind::Storage, "the values of `note`");
    assert_eq!(lake.objects().await, objects);
}

/// Changes one letter in a spill file. Those have no name, but the process's list of open files leads to them.
struct FailingDisk {
    spill_dir: tempfile::TempDir,
    has_failed: AtomicBool,
}

#[cfg(target_os = "linux")]
impl Progress for FailingDisk {
    fn begin(&self, _: &str, _: Option<u64>) {}

    fn advance(&self, _: u64) {
        use std::os::unix::fs::FileExt;
        let open_files = std::fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
        for link in open_files.filter(|link| link.read_link().is_ok_and(|file| file.starts_with(self.spill_dir.path())))
        {
            if let Some(place) = std::fs::read(&link).ok().and_then(|bytes| place_of_a_mark(&bytes))
                && !self.has_failed.swap(true, Ordering::SeqCst)
            {
                std::fs::File::options().write(true).open(&link).unwrap().write_all_at(b"p", place as u64).unwrap();
            }
        }
    }
}

#[cfg(target_os = "linux")]
async fn a_byte_that_changes_in_the_spill_is_seen(lake: Lake) {
    lake.write(marked_rows(50_000), files_of(10_000)).await;
    let objects = lake.objects().await;
    let disk = Arc::new(FailingDisk { spill_dir: tempfile::tempdir().unwrap(), has_failed: false.into() });
    let settings = Settings::default()
        .with_memory_limit(Settings::MIN_MEMORY)
        .with_spill_dir(disk.spill_dir.path().into())
        .with_progress(disk.clone() as Arc<dyn Progress>);
    let outcome = lake.open().await.with_settings(settings).optimize(zorder(&["user", "id"], 10_000)).await;
    assert!(disk.has_failed.load(Ordering::SeqCst), "nothing was spilled");
    assert_fails(outcome, ErrorKind::Storage, "the values of `note`");
    assert_eq!(lake.objects().await, objects);
}
