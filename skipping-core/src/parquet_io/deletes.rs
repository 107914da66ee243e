//! Delete files. Every kind of delete becomes the positions of the deleted rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use roaring::RoaringTreemap;
use tokio::runtime::Handle;

use super::Origin;
use super::file::ParquetFile;
use crate::backend::EqualityDelete;
use crate::value::values_of;
use crate::workers::{Sink, lock};
use crate::{Field, Result, Schema, Storage, Type, Value};

const BATCH_BYTES: usize = 1 << 20;

fn read_delete_file(
    storage: &Storage,
    runtime: &Handle,
    location: &str,
    bytes: u64,
    fields: &[Field],
    sink: Sink,
) -> Result<()> {
    let origin = Origin::Stored { by_id: true, constants: Vec::new(), calendar: Default::default() };
    let read = ParquetFile::open(storage, runtime, location, bytes).and_then(|file| {
        // Taking an absent key for null would delete the wrong rows.
        let schema = Schema::new(fields.to_vec());
        if origin.leaves(file.footer.schema().fields(), fields).len() < schema.leaves().count() {
            return Err(crate::Error::corrupt("it lacks a column that it deletes by"));
        }
        file.read_all(fields, &origin, BATCH_BYTES, sink)
    });
    read.map_err(|error| super::unreadable(location, error))
}

/// Reads a Parquet file of `file_path` and `pos` columns into the deleted positions of each path.
pub async fn read_position_deletes(
    storage: &Storage,
    location: String,
    bytes: u64,
) -> Result<HashMap<String, RoaringTreemap>> {
    let (storage, runtime) = (storage.clone(), Handle::current());
    let read = move || {
        let fields = [Field::new("file_path", Type::String).required(), Field::new("pos", Type::Long).required()];
        let mut deleted: HashMap<String, RoaringTreemap> = HashMap::new();
        read_delete_file(&storage, &runtime, &location, bytes, &fields, &mut |batch| {
            let (paths, positions) = (batch.column(0).as_string::<i32>(), batch.column(1).as_primitive::<Int64Type>());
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

type Key = Vec<Option<Value>>;

/// The keys of the equality delete files that an operation has met, each read once.
#[derive(Default)]
pub(super) struct EqualityIndex(Mutex<HashMap<Vec<Field>, Arc<RwLock<Keys>>>>);

/// The keys of the files that compare one set of fields.
#[derive(Default)]
struct Keys {
    numbers: HashMap<String, u32>,
    /// The numbers of the files that delete each key.
    deleted_by: HashMap<Key, Vec<u32>>,
}

impl EqualityIndex {
    /// The rows of a data file that these deletes remove.
    pub(super) fn deleted_rows(
        &self,
        storage: &Storage,
        runtime: &Handle,
        file: &ParquetFile,
        origin: &Origin,
        deletes: &[Arc<EqualityDelete>],
    ) -> Result<RoaringTreemap> {
        let mut by_fields: HashMap<&Vec<Field>, Vec<&EqualityDelete>> = HashMap::new();
        for delete in deletes {
            by_fields.entry(&delete.fields).or_default().push(delete);
        }
        let mut deleted = RoaringTreemap::new();
        for (fields, deletes) in by_fields {
            let (schema, keys) =
                (Schema::new(fields.clone()), lock(&self.0).entry(fields.clone()).or_default().clone());
            let load =
                |delete| keys.write().unwrap_or_else(PoisonError::into_inner).load(storage, runtime, delete, &schema);
            let applying = deletes.into_iter().map(load).collect::<Result<BTreeSet<u32>>>()?;
            let (keys, mut position) = (keys.read().unwrap_or_else(PoisonError::into_inner), 0);
            file.read_all(fields, origin, BATCH_BYTES, &mut |batch| {
                for key in keys_of(&schema, &batch)? {
                    if keys.deleted_by.get(&key).is_some_and(|files| files.iter().any(|file| applying.contains(file))) {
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

impl Keys {
    fn load(&mut self, storage: &Storage, runtime: &Handle, delete: &EqualityDelete, schema: &Schema) -> Result<u32> {
        if let Some(&number) = self.numbers.get(&delete.location) {
            return Ok(number);
        }
        // Nothing is kept of a file that fails halfway, so its number stays free.
        let mut keys = Vec::new();
        read_delete_file(storage, runtime, &delete.location, delete.bytes, &delete.fields, &mut |batch| {
            keys_of(schema, &batch).map(|more| keys.extend(more))
        })?;
        let number = self.numbers.len() as u32;
        for key in keys {
            self.deleted_by.entry(key).or_default().push(number);
        }
        self.numbers.insert(delete.location.clone(), number);
        Ok(number)
    }
}

fn keys_of(schema: &Schema, batch: &RecordBatch) -> Result<Vec<Key>> {
    let mut keys = vec![Key::new(); batch.num_rows()];
    for (_, column) in schema.leaves() {
        for (key, value) in keys.iter_mut().zip(values_of(&column.values_in(batch)?)) {
            key.push(value);
        }
    }
    Ok(keys)
}
