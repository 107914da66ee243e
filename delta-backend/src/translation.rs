//! Actions on their way from the log to the kernel, and back into a checkpoint.
//!
//! The kernel compares paths as text, where Spark compares their [`replay_key`]s, and it cannot parse a schema with
//! user-defined types. It is therefore shown the keys and another schema. Each carries the original along, which is
//! what we write: delta-rs would not match a `remove` that spells its path otherwise than the `add`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::paths::replay_key;
use crate::user_types;

type Result<T> = std::result::Result<T, ArrowError>;

/// The tag that carries an `add`'s own spelling of its path through the kernel. It is never stored.
pub(crate) const PATH_TAG: &str = "lakeskip.path";

/// A batch of actions as the kernel is to see them.
pub(crate) fn for_kernel(batch: RecordBatch) -> Result<RecordBatch> {
    let key_of = |path: &str| Some(replay_key(path)).filter(|key| key != path).map(String::from);
    let batch = with_action(batch, "add", |adds| {
        let Some(paths) = texts(adds, "path") else { return Ok(None) };
        let Some(keys) = replaced(paths, key_of) else { return Ok(None) };
        let original = |row: usize| (keys.value(row) != paths.value(row)).then(|| paths.value(row));
        with_path_tags(&with_member(adds, "path", Arc::new(keys.clone()))?, original).map(Some)
    })?;
    let batch = with_action(batch, "remove", |removes| with_texts(removes, "path", key_of))?;
    with_action(batch, "metaData", |metadata| with_texts(metadata, "schemaString", user_types::for_kernel))
}

/// A batch of actions from the kernel as the log had them. A `remove` keeps its key, as in Spark's checkpoints.
pub(crate) fn for_checkpoint(batch: RecordBatch) -> Result<RecordBatch> {
    let batch = with_action(batch, "add", |adds| {
        let (Some(keys), Some(tags)) = (texts(adds, "path"), tags(adds)) else { return Ok(None) };
        if !tags.keys().as_string::<i32>().iter().any(|key| key == Some(PATH_TAG)) {
            return Ok(None);
        }
        let original = |row: usize| entries(tags, row).find(|(key, _)| *key == PATH_TAG).and_then(|(_, path)| path);
        let paths: StringArray = keys.iter().enumerate().map(|(row, key)| original(row).or(key)).collect();
        with_path_tags(&with_member(adds, "path", Arc::new(paths))?, |_| None).map(Some)
    })?;
    with_action(batch, "metaData", |metadata| with_texts(metadata, "schemaString", user_types::original))
}

/// Replaces one kind of action, if the batch has it and `edit` changes it.
fn with_action(
    batch: RecordBatch,
    name: &str,
    edit: impl FnOnce(&StructArray) -> Result<Option<StructArray>>,
) -> Result<RecordBatch> {
    let Some(actions) = batch.column_by_name(name).and_then(|column| column.as_struct_opt()) else { return Ok(batch) };
    let Some(edited) = edit(actions)? else { return Ok(batch) };
    let mut columns = batch.columns().to_vec();
    columns[batch.schema_ref().index_of(name)?] = Arc::new(edited);
    RecordBatch::try_new(batch.schema(), columns)
}

fn with_member(actions: &StructArray, name: &str, member: ArrayRef) -> Result<StructArray> {
    let (fields, mut members, nulls) = actions.clone().into_parts();
    if let Some((place, _)) = fields.find(name) {
        members[place] = member;
    }
    StructArray::try_new(fields, members, nulls)
}

fn texts<'a>(actions: &'a StructArray, name: &str) -> Option<&'a StringArray> {
    actions.column_by_name(name)?.as_string_opt()
}

fn with_texts(
    actions: &StructArray,
    name: &str,
    replace: impl Fn(&str) -> Option<String>,
) -> Result<Option<StructArray>> {
    let replacements = texts(actions, name).and_then(|texts| replaced(texts, replace));
    replacements.map(|texts| with_member(actions, name, Arc::new(texts))).transpose()
}

/// The texts with their replacements; `None` if none has one.
fn replaced(texts: &StringArray, replace: impl Fn(&str) -> Option<String>) -> Option<StringArray> {
    texts.iter().flatten().find_map(&replace)?;
    Some(texts.iter().map(|text| text.map(|text| replace(text).unwrap_or_else(|| text.to_owned()))).collect())
}

fn tags(adds: &StructArray) -> Option<&MapArray> {
    adds.column_by_name("tags")?.as_map_opt()
}

fn entries(tags: &MapArray, row: usize) -> impl Iterator<Item = (&str, Option<&str>)> {
    let keys = tags.keys().as_string::<i32>();
    let values = tags.values().as_string::<i32>();
    let places = tags.value_offsets()[row] as usize..tags.value_offsets()[row + 1] as usize;
    let places = if tags.is_valid(row) { places } else { 0..0 };
    places.map(|place| (keys.value(place), values.is_valid(place).then(|| values.value(place))))
}

/// Gives each `add` the [`PATH_TAG`] that `path_of` has for its row, or none.
fn with_path_tags<'a>(adds: &'a StructArray, path_of: impl Fn(usize) -> Option<&'a str>) -> Result<StructArray> {
    // Tags that the kernel has not asked for are not passed on, and then neither is the path.
    let Some((tags, DataType::Map(entry_field, is_sorted))) = tags(adds).map(|tags| (tags, tags.data_type())) else {
        return Ok(adds.clone());
    };
    let rows: Vec<Vec<(&str, Option<&str>)>> = (0..tags.len())
        .map(|row| {
            let others = entries(tags, row).filter(|(key, _)| *key != PATH_TAG);
            others.chain(path_of(row).map(|path| (PATH_TAG, Some(path)))).collect()
        })
        .collect();
    let keys = StringArray::from_iter_values(rows.iter().flatten().map(|(key, _)| *key).collect::<Vec<_>>());
    let values: StringArray = rows.iter().flatten().map(|(_, value)| *value).collect();
    let pairs = StructArray::try_new(tags.entries().fields().clone(), vec![Arc::new(keys), Arc::new(values)], None)?;
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(Vec::len));
    let nulls = NullBuffer::from_iter(rows.iter().map(|row| !row.is_empty()));
    with_member(
        adds,
        "tags",
        Arc::new(MapArray::try_new(entry_field.clone(), offsets, pairs, Some(nulls), *is_sorted)?),
    )
}
