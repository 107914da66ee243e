//! A place for one table, and shorthand for what tests do with it.

use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use delta_backend::DeltaSource;
use futures::TryStreamExt;
use iceberg_backend::IcebergSource;
use operations::api::sql::parse_statements;
use operations::api::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Delta,
    Iceberg,
}

#[derive(Clone)]
pub(crate) struct Lake {
    pub(crate) format: Format,
    pub(crate) storage: Storage,
    _folder: Arc<tempfile::TempDir>,
}

impl Lake {
    pub(crate) fn new(format: Format) -> Self {
        let local = Self::on_disk(format);
        let Ok(s3) = std::env::var("LAKESKIP_TEST_S3") else { return local };
        let mut options: Properties = serde_json::from_str(&s3).unwrap();
        let location = format!("s3://{}/{:x}/a table é", options.remove("bucket").unwrap(), rand::random::<u64>());
        Self { storage: Storage::open(&location, &options).unwrap(), ..local }
    }

    pub(crate) fn on_disk(format: Format) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let storage =
            Storage::open(folder.path().join("a table 100% é").to_str().unwrap(), &Properties::new()).unwrap();
        Self { format, storage, _folder: Arc::new(folder) }
    }

    /// A copy of a table on disk, with the files whose paths in its folder pass `is_kept`.
    pub(crate) async fn copy_of(folder: &Path, format: Format, is_kept: impl Fn(&str) -> bool) -> Self {
        let lake = Self::new(format);
        let mut pending = vec![folder.to_owned()];
        while let Some(path) = pending.pop() {
            let name = path.strip_prefix(folder).unwrap().to_str().unwrap();
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if is_kept(name) {
                lake.storage.write(&lake.storage.child(name), std::fs::read(&path).unwrap().into()).await.unwrap();
            }
        }
        lake
    }

    pub(crate) fn source(&self) -> Box<dyn TableSource> {
        match self.format {
            Format::Delta => Box::new(DeltaSource::new(self.storage.clone())),
            Format::Iceberg => Box::new(IcebergSource::new(self.storage.clone())),
        }
    }

    /// A property's full name in this format.
    pub(crate) fn key(&self, name: &str) -> String {
        format!("{}.{name}", format!("{:?}", self.format).to_lowercase())
    }

    pub(crate) async fn try_open(&self) -> Result<Table> {
        Table::open(&*self.source(), None).await
    }

    pub(crate) async fn open(&self) -> Table {
        self.try_open().await.unwrap()
    }

    pub(crate) async fn try_write(&self, batch: RecordBatch, options: WriteOptions) -> Result<Table> {
        let rows = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
        Ok(Table::write(&*self.source(), rows, options, Settings::default()).await?.0)
    }

    pub(crate) async fn write(&self, batch: RecordBatch, options: WriteOptions) -> Table {
        self.try_write(batch, options).await.unwrap()
    }

    /// Runs statements in which `@.` stands for the format's prefix, and gives the last report.
    pub(crate) async fn try_sql(&self, text: &str) -> Result<serde_json::Value> {
        let mut report = serde_json::Value::Null;
        for statement in parse_statements(&text.replace("@.", &self.key("")))? {
            report = serde_json::json!(self.try_open().await?.execute(statement.action).await?);
        }
        Ok(report)
    }

    pub(crate) async fn sql(&self, text: &str) -> serde_json::Value {
        self.try_sql(text).await.unwrap()
    }

    pub(crate) async fn kept(&self, predicate: &str) -> u64 {
        self.open().await.files(Some(predicate)).await.unwrap().files_kept
    }

    pub(crate) async fn rows(&self) -> Vec<String> {
        sorted(scan(&self.open().await, ScanOptions::default()).await)
    }

    /// The number of matching rows, once it is seen that skipping changes none of them.
    pub(crate) async fn matching(&self, predicate: &str) -> usize {
        matching(&self.open().await, predicate).await.len()
    }

    /// Every file under the table's folder.
    pub(crate) async fn objects(&self) -> Vec<String> {
        let root = self.storage.path(self.storage.root()).unwrap();
        let names = self
            .storage
            .store()
            .list(Some(&root))
            .map_ok(|object| object.location.as_ref()[root.as_ref().len() + 1..].to_owned());
        sorted(names.try_collect().await.unwrap())
    }

    /// Replaces a file's content.
    pub(crate) async fn tamper(&self, name: &str, change: impl FnOnce(Vec<u8>) -> Vec<u8>) {
        let location = self.storage.child(name);
        self.storage.write(&location, change(self.storage.read(&location).await.unwrap().into()).into()).await.unwrap();
    }
}

pub(crate) async fn matching(table: &Table, predicate: &str) -> Vec<String> {
    let options = ScanOptions::matching(predicate);
    let pruned = scan(table, options.clone()).await;
    assert_eq!(pruned, scan(table, options.clone().with_no_skipping(true)).await, "{predicate}");
    assert_eq!(table.count(options).await.unwrap(), pruned.len() as u64, "{predicate}");
    pruned
}

pub(crate) async fn scan(table: &Table, options: ScanOptions) -> Vec<String> {
    let batches = async { table.scan(options.clone()).await?.into_batches().await };
    batches.await.unwrap_or_else(|error| panic!("{options:?}: {error}")).iter().flat_map(lines).collect()
}

/// Each row as text, in which -0.0 and 0.0 differ.
pub(crate) fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    (0..batch.num_rows())
        .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|"))
        .collect()
}

pub(crate) fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub(crate) fn longs(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub(crate) fn strings<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// Values of a type from their text, with `NULL` for null.
pub(crate) fn column<T: AsRef<str>>(data_type: &DataType, texts: &[T]) -> ArrayRef {
    let texts: StringArray = texts.iter().map(|text| Some(text.as_ref()).filter(|text| *text != "NULL")).collect();
    let array = cast(&texts, data_type).unwrap();
    assert_eq!(array.null_count(), texts.null_count(), "{texts:?} as {data_type}");
    array
}

/// A number that looks unrelated to the row's.
pub(crate) fn scattered(row: i64, salt: i64) -> i64 {
    let mixed = ((row + 1_000_003 * salt) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) as i64
}

/// `id` ascends, `day` has three values, and `kind` and `user` are scattered over 10 and 1,000.
pub(crate) fn events(ids: std::ops::Range<i64>) -> RecordBatch {
    batch([
        ("id", longs(ids.clone())),
        ("day", Arc::new(Date32Array::from_iter_values(ids.clone().map(|id| 19_723 + (id % 3) as i32)))),
        ("kind", strings(ids.clone().map(|id| format!("k{}", scattered(id, 1) % 10)))),
        ("user", longs(ids.map(|id| scattered(id, 2) % 1000))),
    ])
}

pub(crate) fn files_of(rows: u64) -> WriteOptions {
    WriteOptions::default().with_max_rows_per_file(rows)
}

pub(crate) fn partitioned_by(columns: &[&str]) -> WriteOptions {
    WriteOptions::default().with_partition_by(columns.iter().copied())
}

pub(crate) fn zorder(keys: &[&str], rows_per_file: u64) -> OptimizeOptions {
    OptimizeOptions::zorder_by(keys.iter().copied()).with_max_rows_per_file(rows_per_file)
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error about {words}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}
