//! The kernel's listing, as `add` actions.

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};
use skipping_core::error::{Error, Result};

use crate::actions::{Add, DeletionVector, FileFields, TextMap};
use crate::translation::PATH_TAG;

/// Live files, in the kernel's scan row schema.
pub(crate) struct AddBatch(pub(crate) StructArray);

impl AddBatch {
    pub(crate) fn adds(&self) -> Result<impl Iterator<Item = Result<Add>>> {
        let unexpected = || Error::internal("the Delta kernel listed files in an unexpected form");
        Ok(self.read().ok_or_else(unexpected)?.map(move |add| add.ok_or_else(unexpected)))
    }

    fn read(&self) -> Option<impl Iterator<Item = Option<Add>>> {
        let top = &self.0;
        let vector = top.column_by_name("deletionVector")?.as_struct_opt()?;
        let constants = top.column_by_name("fileConstantValues")?.as_struct_opt()?;
        let [path, size, modified, stats] = members(top, ["path", "size", "modificationTime", "stats"])?;
        let [kind, place, offset, length, count] =
            members(vector, ["storageType", "pathOrInlineDv", "offset", "sizeInBytes", "cardinality"])?;
        let [partition, tags, row_id, version, provider] = members(
            constants,
            ["partitionValues", "tags", "baseRowId", "defaultRowCommitVersion", "clusteringProvider"],
        )?;
        let add = move |row| {
            let storage_type = if vector.is_valid(row) { text(kind, row) } else { None };
            let deletion_vector = match storage_type {
                None => None,
                Some(storage_type) => Some(DeletionVector {
                    storage_type,
                    path_or_inline_dv: text(place, row)?,
                    offset: int(offset, row),
                    size_in_bytes: int(length, row)?,
                    cardinality: long(count, row)?,
                }),
            };
            let mut tags = map(tags, row)?;
            let file = FileFields {
                path: tags.remove(PATH_TAG).flatten().or_else(|| text(path, row))?,
                partition_values: map(partition, row)?,
                size: long(size, row)?,
                tags,
                deletion_vector,
                base_row_id: long(row_id, row),
                default_row_commit_version: long(version, row),
            };
            Some(Add {
                file,
                modification_time: long(modified, row).unwrap_or(0),
                data_change: false,
                stats: text(stats, row),
                clustering_provider: text(provider, row),
            })
        };
        Some((0..top.len()).map(add))
    }
}

fn members<'a, const N: usize>(parent: &'a StructArray, names: [&str; N]) -> Option<[&'a ArrayRef; N]> {
    names.iter().map(|name| parent.column_by_name(name)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn text(array: &ArrayRef, row: usize) -> Option<String> {
    array.is_valid(row).then(|| array.as_string::<i32>().value(row).to_owned())
}

fn long(array: &ArrayRef, row: usize) -> Option<i64> {
    array.is_valid(row).then(|| array.as_primitive::<Int64Type>().value(row))
}

fn int(array: &ArrayRef, row: usize) -> Option<i32> {
    array.is_valid(row).then(|| array.as_primitive::<Int32Type>().value(row))
}

fn map(array: &ArrayRef, row: usize) -> Option<TextMap> {
    let array = array.as_map_opt()?;
    if array.is_null(row) {
        return Some(TextMap::new());
    }
    let entries = array.value_offsets()[row] as usize..array.value_offsets()[row + 1] as usize;
    entries.map(|entry| Some((text(array.keys(), entry)?, text(array.values(), entry)))).collect()
}
