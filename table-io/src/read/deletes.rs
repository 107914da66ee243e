//! Iceberg's delete files: by position, and by the values of key columns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use arrow::row::Rows;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use skipping_core::backend::{EqualityDeletes, EqualitySeries};
use skipping_core::error::{Error, Result};
use skipping_core::schema::{Field, Schema, Type};
use tokio_util::task::AbortOnDropHandle;

use super::file::ParquetFile;
use super::key_map::KeyMap;
use super::remote::Remote;
use super::unreadable;
use crate::convert::Origin;
use crate::resources::{IoBridge, Sink, lock};
use crate::row_keys::row_keys;
use crate::storage::Storage;

const BATCH_BYTES: usize = 1 << 20;

/// A delete file up to this size takes one request.
const TAIL_BYTES: u64 = 128 << 10;

struct DeleteFile {
    location: String,
    parquet: ParquetFile,
}

impl DeleteFile {
    async fn open(storage: &Storage, io: &IoBridge, location: &str, bytes: u64) -> Result<Self> {
        let opened = async { ParquetFile::open(Remote::new(storage, io, location, bytes)?, TAIL_BYTES).await }.await;
        Ok(Self { location: location.to_owned(), parquet: opened.map_err(|error| unreadable(location, error))? })
    }

    fn read(&self, schema: &Schema, sink: Sink) -> Result<()> {
        let origin = Origin::Stored { by_id: true, constants: Vec::new(), calendar: Default::default() };
        // Taking an absent key for null would delete the wrong rows.
        let read = if self.parquet.leaves(schema.fields(), &origin).len() < schema.leaves().count() {
            Err(Error::corrupt("it lacks a column that it deletes by"))
        } else {
            self.parquet.read_all(schema.fields(), &origin, BATCH_BYTES, sink)
        };
        read.map_err(|error| unreadable(&self.location, error))
    }
}

/// Reads a Parquet file of `file_path` and `pos` columns into the deleted positions of each path.
pub async fn read_position_deletes(
    storage: &Storage,
    location: String,
    bytes: u64,
) -> Result<HashMap<String, RoaringTreemap>> {
    let file = DeleteFile::open(storage, &IoBridge::current(), &location, bytes).await?;
    let read = move || {
        let fields = vec![Field::new("file_path", Type::String).required(), Field::new("pos", Type::Long).required()];
        let mut deleted: HashMap<String, RoaringTreemap> = HashMap::new();
        file.read(&Schema::new(fields), &mut |batch| {
            let paths = batch.column(0).as_string::<i32>();
            let positions = batch.column(1).as_primitive::<Int64Type>();
            let rows: Vec<usize> = (0..batch.num_rows()).collect();
            for run in rows.chunk_by(|&a, &b| paths.value(a) == paths.value(b)) {
                deleted
                    .entry(paths.value(run[0]).to_owned())
                    .or_default()
                    .extend(run.iter().map(|&row| positions.value(row) as u64));
            }
            Ok(())
        })?;
        Ok(deleted)
    };
    tokio::task::spawn_blocking(read).await?
}

/// The keys of the equality delete files that an operation has met, each read once.
#[derive(Default)]
pub(super) struct EqualityIndex(Mutex<HashMap<SeriesAddress, Arc<LoadedSeries>>>);

/// A series is known by where it is in memory. [`LoadedSeries`] keeps it there.
type SeriesAddress = usize;

/// A series of equality delete files, and the keys of the newest of them.
struct LoadedSeries {
    series: Arc<EqualitySeries>,
    schema: Schema,
    /// Locked while more are read.
    files_read: tokio::sync::Mutex<usize>,
    /// The place in the series of the newest file that deletes each key.
    newest_delete: RwLock<KeyMap>,
}

/// The keys that the newest files of a series delete.
pub(super) struct DeletedKeys {
    loaded: Arc<LoadedSeries>,
    files: usize,
}

impl EqualityIndex {
    pub(super) async fn load(
        &self,
        storage: &Storage,
        io: &IoBridge,
        deletes: &EqualityDeletes,
    ) -> Result<DeletedKeys> {
        let unread = || {
            Arc::new(LoadedSeries {
                series: deletes.series.clone(),
                schema: Schema::new(deletes.series.fields.clone()),
                files_read: 0.into(),
                newest_delete: RwLock::default(),
            })
        };
        let loaded = lock(&self.0).entry(Arc::as_ptr(&deletes.series).addr()).or_insert_with(unread).clone();
        // A task of its own, since others wait for its lock, and the job that asks may not be run for a long time.
        AbortOnDropHandle::new(io.spawn(loaded.clone().read_up_to(deletes.count, storage.clone(), io.clone())))
            .await??;
        Ok(DeletedKeys { loaded, files: deletes.count })
    }
}

impl LoadedSeries {
    /// Reads those of the files that are not read yet. One that fails halfway is read again, to the same effect.
    async fn read_up_to(self: Arc<Self>, count: usize, storage: Storage, io: IoBridge) -> Result<()> {
        let mut files_read = self.files_read.lock().await;
        let files = &self.series.files;
        let open = |place: usize| DeleteFile::open(&storage, &io, &files[place].location, files[place].bytes);
        let mut opened = stream::iter(*files_read..count).map(open).buffered(io.most_requests());
        while let Some(file) = opened.try_next().await? {
            let series = self.clone();
            let place = *files_read;
            tokio::task::spawn_blocking(move || series.add_keys(&file, place)).await??;
            *files_read += 1;
        }
        Ok(())
    }

    fn add_keys(&self, file: &DeleteFile, place: usize) -> Result<()> {
        file.read(&self.schema, &mut |batch| {
            let keys = keys_of(&self.schema, &batch)?;
            let mut newest_delete = self.newest_delete.write().unwrap_or_else(PoisonError::into_inner);
            for key in &keys {
                newest_delete.add(key.data(), place as u32);
            }
            Ok(())
        })
    }
}

impl DeletedKeys {
    /// The key columns.
    pub(super) fn fields(&self) -> &[Field] {
        self.loaded.schema.fields()
    }

    /// Those of the rows `among` that are not deleted.
    pub(super) fn survivors(&self, batch: &RecordBatch, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let keys = keys_of(&self.loaded.schema, batch)?;
        let newest_delete = self.loaded.newest_delete.read().unwrap_or_else(PoisonError::into_inner);
        let is_deleted =
            |row| newest_delete.get(keys.row(row).data()).is_some_and(|place| (place as usize) < self.files);
        Ok(BooleanBuffer::collect_bool(among.len(), |row| among.value(row) && !is_deleted(row)))
    }
}

fn keys_of(schema: &Schema, batch: &RecordBatch) -> Result<Rows> {
    let columns = schema.leaves().map(|(_, column)| column.values_in(batch));
    row_keys(&columns.collect::<Result<Vec<_>>>()?)
}
