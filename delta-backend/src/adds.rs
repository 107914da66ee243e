//! The kernel's listing, as `add` actions.

use std::ops::Range;
use std::rc::Rc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};
use skipping_core::error::{Error, Result};

use crate::actions::{Add, DeletionVector, FileFields, TextMap};
use crate::translation::PATH_TAG;

/// Live files, in the kernel's scan row schema.
pub(crate) struct AddBatch(pub(crate) StructArray);

impl AddBatch {
    pub(crate) fn adds(&self) -> Result<impl Iterator<Item = Result<Add>>> {
        Ok(self.rows()?.map(|row| row.to_add()))
    }

    /// The files as they lie in the batch, so that one that is skipped is never copied.
    pub(crate) fn rows(&self) -> Result<impl Iterator<Item = AddRow<'_>>> {
        let columns = Rc::new(self.columns().ok_or_else(unexpected)?);
        Ok((0..self.0.len()).map(move |row| AddRow { columns: columns.clone(), row }))
    }

    fn columns(&self) -> Option<AddColumns<'_>> {
        let top = &self.0;
        let vector = top.column_by_name("deletionVector")?.as_struct_opt()?;
        let constants = top.column_by_name("fileConstantValues")?.as_struct_opt()?;
        Some(AddColumns {
            top: members(top, ["path", "size", "modificationTime", "stats"])?,
            vector,
            vector_members: members(vector, ["storageType", "pathOrInlineDv", "offset", "sizeInBytes", "cardinality"])?,
            constants: members(
                constants,
                ["partitionValues", "tags", "baseRowId", "defaultRowCommitVersion", "clusteringProvider"],
            )?,
        })
    }
}

struct AddColumns<'a> {
    top: [&'a ArrayRef; 4],
    vector: &'a StructArray,
    vector_members: [&'a ArrayRef; 5],
    constants: [&'a ArrayRef; 5],
}

/// One file of an [`AddBatch`].
pub(crate) struct AddRow<'a> {
    columns: Rc<AddColumns<'a>>,
    row: usize,
}

impl<'a> AddRow<'a> {
    pub(crate) fn stats(&self) -> Option<&'a str> {
        let [.., stats] = self.columns.top;
        borrowed_text(stats, self.row)
    }

    pub(crate) fn tag(&self, name: &str) -> Option<&'a str> {
        let [_, tags, ..] = self.columns.constants;
        let tags = tags.as_map_opt().filter(|tags| tags.is_valid(self.row))?;
        let entry = entries(tags, self.row).rfind(|&entry| borrowed_text(tags.keys(), entry) == Some(name))?;
        borrowed_text(tags.values(), entry)
    }

    pub(crate) fn partition_values(&self) -> Result<TextMap> {
        let [partition, ..] = self.columns.constants;
        map(partition, self.row).ok_or_else(unexpected)
    }

    pub(crate) fn to_add(&self) -> Result<Add> {
        Ok(Add { stats: self.stats().map(str::to_owned), ..self.without_stats()? })
    }

    pub(crate) fn without_stats(&self) -> Result<Add> {
        self.read().ok_or_else(unexpected)
    }

    fn read(&self) -> Option<Add> {
        let row = self.row;
        let vector = self.columns.vector;
        let [path, size, modified, _] = self.columns.top;
        let [kind, place, offset, length, count] = self.columns.vector_members;
        let [partition, tags, row_id, version, provider] = self.columns.constants;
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
            stats: None,
            clustering_provider: text(provider, row),
        })
    }
}

fn unexpected() -> Error {
    Error::internal("the Delta kernel listed files in an unexpected form")
}

fn members<'a, const N: usize>(parent: &'a StructArray, names: [&str; N]) -> Option<[&'a ArrayRef; N]> {
    names.iter().map(|name| parent.column_by_name(name)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn text(array: &ArrayRef, row: usize) -> Option<String> {
    borrowed_text(array, row).map(str::to_owned)
}

fn borrowed_text(array: &ArrayRef, row: usize) -> Option<&str> {
    array.is_valid(row).then(|| array.as_string::<i32>().value(row))
}

fn entries(maps: &MapArray, row: usize) -> Range<usize> {
    maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize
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
    entries(array, row).map(|entry| Some((text(array.keys(), entry)?, text(array.values(), entry)))).collect()
}
