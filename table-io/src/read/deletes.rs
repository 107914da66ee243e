//! Delete files. Every kind of delete becomes the positions of the deleted rows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::row::Rows;
use roaring::RoaringTreemap;
use skipping_core::backend::{EqualityDelete, EqualityDeletes, EqualitySeries};
use skipping_core::error::{Error, Result};
use skipping_core::schema::{Field, Schema, Type};

use super::file::ParquetFile;
use super::unreadable;
use crate::convert::Origin;
use crate::resources::{IoBridge, Sink, lock};
use crate::row_keys::row_keys;
use crate::storage::Storage;

const BATCH_BYTES: usize = 1 << 20;

fn read_delete_file(
    storage: &Storage,
    io: &IoBridge,
    location: &str,
    bytes: u64,
    fields: &[Field],
    sink: Sink,
) -> Result<()> {
    let origin = Origin::Stored { by_id: true, constants: Vec::new(), calendar: Default::default() };
    let read = ParquetFile::open(storage, io, location, bytes).and_then(|file| {
        // Taking an absent key for null would delete the wrong rows.
        let schema = Schema::new(fields.to_vec());
        if origin.leaves(file.footer.schema().fields(), fields).len() < schema.leaves().count() {
            return Err(Error::corrupt("it lacks a column that it deletes by"));
        }
        file.read_all(fields, &origin, BATCH_BYTES, sink)
    });
    read.map_err(|error| unreadable(location, error))
}

/// Reads a Parquet file of `file_path` and `pos` columns into the deleted positions of each path.
pub async fn read_position_deletes(
    storage: &Storage,
    location: String,
    bytes: u64,
) -> Result<HashMap<String, RoaringTreemap>> {
    let storage = storage.clone();
    let io = IoBridge::current();
    let read = move || {
        let fields = [Field::new("file_path", Type::String).required(), Field::new("pos", Type::Long).required()];
        let mut deleted: HashMap<String, RoaringTreemap> = HashMap::new();
        read_delete_file(&storage, &io, &location, bytes, &fields, &mut |batch| {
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

/// A series of equality delete files, and the keys read from it so far.
struct LoadedSeries {
    series: Arc<EqualitySeries>,
    keys: RwLock<SeriesKeys>,
}

/// The keys of the newest files of a series.
#[derive(Default)]
struct SeriesKeys {
    files_read: usize,
    /// The place in the series of the newest file that deletes each key.
    newest_delete: HashMap<Box<[u8]>, usize>,
}

impl EqualityIndex {
    /// The rows of a data file that these deletes remove.
    pub(super) fn deleted_rows(
        &self,
        storage: &Storage,
        io: &IoBridge,
        file: &ParquetFile,
        origin: &Origin,
        all_deletes: &[EqualityDeletes],
    ) -> Result<RoaringTreemap> {
        let mut deleted = RoaringTreemap::new();
        for deletes in all_deletes {
            let unread = || Arc::new(LoadedSeries { series: deletes.series.clone(), keys: RwLock::default() });
            let loaded = lock(&self.0).entry(Arc::as_ptr(&deletes.series).addr()).or_insert_with(unread).clone();
            let schema = Schema::new(loaded.series.fields.clone());
            let keys = &loaded.keys;
            if keys.read().unwrap_or_else(PoisonError::into_inner).files_read < deletes.count {
                keys.write().unwrap_or_else(PoisonError::into_inner).load(storage, io, deletes.files(), &schema)?;
            }
            let keys = keys.read().unwrap_or_else(PoisonError::into_inner);
            let mut position = 0;
            file.read_all(schema.fields(), origin, BATCH_BYTES, &mut |batch| {
                for key in &keys_of(&schema, &batch)? {
                    if keys.newest_delete.get(key.data()).is_some_and(|&place| place < deletes.count) {
                        deleted.insert(position);
                    }
                    position += 1;
                }
                Ok(())
            })?;
        }
        Ok(deleted)
    }
}

impl SeriesKeys {
    /// Reads those of the files that are not read yet. One that fails halfway is read again, to the same effect.
    fn load(&mut self, storage: &Storage, io: &IoBridge, files: &[EqualityDelete], schema: &Schema) -> Result<()> {
        while let Some(file) = files.get(self.files_read) {
            read_delete_file(storage, io, &file.location, file.bytes, schema.fields(), &mut |batch| {
                for key in &keys_of(schema, &batch)? {
                    self.newest_delete.entry(key.data().into()).or_insert(self.files_read);
                }
                Ok(())
            })?;
            self.files_read += 1;
        }
        Ok(())
    }
}

fn keys_of(schema: &Schema, batch: &RecordBatch) -> Result<Rows> {
    let columns = schema.leaves().map(|(_, column)| column.values_in(batch));
    row_keys(&columns.collect::<Result<Vec<_>>>()?)
}
