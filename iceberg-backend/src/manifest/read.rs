//! Reading a manifest's live entries.

use iceberg::spec::{ManifestContentType, ManifestFile};
use skipping_core::error::{Error, Result};
use skipping_core::schema::Type;
use skipping_core::value::Value;

use super::{Content, Entry, Status};
use crate::avro::{AvroType, Container, Cursor, Scalar};
use crate::bounds;
use crate::partition::Spec;

/// The live entries of a manifest, with the statistics of the field ids that `wanted` accepts.
pub(crate) fn read_manifest(
    location: &str,
    file: &[u8],
    manifest: &ManifestFile,
    spec: &Spec,
    wanted: &dyn Fn(i32) -> bool,
) -> Result<Vec<Entry>> {
    let reader = EntryReader { manifest, spec, wanted };
    let entries =
        Container::open(file).and_then(|container| container.records(|cursor, shape| reader.entry(cursor, shape)));
    let mut entries = entries.ok_or_else(|| Error::damaged(location, "it is not a whole manifest"))?;
    entries.retain(|entry| entry.status != Status::Deleted);
    // A file that ends between two blocks is valid Avro.
    if manifest.added_files_count.unwrap_or(0) as usize + manifest.existing_files_count.unwrap_or(0) as usize
        > entries.len()
    {
        return Err(Error::damaged(location, "its entries do not add up"));
    }
    if manifest.content == ManifestContentType::Data
        && let Some(mut next) = manifest.first_row_id.map(|id| id as i64)
    {
        for entry in entries.iter_mut().filter(|entry| entry.first_row_id.is_none()) {
            entry.first_row_id = Some(next);
            next += entry.rows;
        }
    }
    Ok(entries)
}

struct EntryReader<'a> {
    manifest: &'a ManifestFile,
    spec: &'a Spec,
    wanted: &'a dyn Fn(i32) -> bool,
}

impl EntryReader<'_> {
    fn entry(&self, cursor: &mut Cursor, shape: &AvroType) -> Option<Entry> {
        let mut entry = Entry::default();
        let mut snapshot_id = None;
        let mut sequence = None;
        cursor.members(shape, |cursor, member| {
            if member.name == "data_file" {
                return cursor.members(&member.shape, |cursor, member| {
                    self.file_member(cursor, &member.name, &member.shape, &mut entry)
                });
            }
            let number = cursor.scalar(&member.shape)?.long();
            match member.name.as_str() {
                "status" => {
                    entry.status =
                        *[Status::Existing, Status::Added, Status::Deleted].get(usize::try_from(number?).ok()?)?
                }
                "snapshot_id" => snapshot_id = number,
                "sequence_number" => sequence = number,
                "file_sequence_number" => entry.file_sequence = number,
                _ => {}
            }
            Some(())
        })?;
        // Only new entries inherit a sequence number, and those of version 1, where it is 0.
        let inherits = entry.status != Status::Existing || self.manifest.sequence_number == 0;
        let inherited = inherits.then_some(self.manifest.sequence_number);
        entry.snapshot_id = snapshot_id.unwrap_or(self.manifest.added_snapshot_id);
        entry.sequence = sequence.or(inherited)?;
        entry.file_sequence = entry.file_sequence.or(inherited);
        (!entry.path.is_empty() && entry.partition.values.len() == self.spec.fields.len()).then_some(entry)
    }

    fn file_member(&self, cursor: &mut Cursor, name: &str, shape: &AvroType, entry: &mut Entry) -> Option<()> {
        let count = |value: Scalar| value.long();
        let bound = |value: Scalar| value.bytes().map(<[u8]>::to_vec);
        let numbers = |cursor: &mut Cursor, into: &mut Vec<i64>| {
            cursor.items(shape, |cursor, item| cursor.scalar(item)?.long().map(|number| into.push(number)))
        };
        match name {
            "partition" => return self.partition(cursor, shape, entry),
            "column_sizes" => return self.by_field_id(cursor, shape, count, &mut entry.column_sizes),
            "value_counts" => return self.by_field_id(cursor, shape, count, &mut entry.metrics.value_counts),
            "null_value_counts" => return self.by_field_id(cursor, shape, count, &mut entry.metrics.null_counts),
            "nan_value_counts" => return self.by_field_id(cursor, shape, count, &mut entry.metrics.nan_counts),
            "lower_bounds" => return self.by_field_id(cursor, shape, bound, &mut entry.metrics.lower_bounds),
            "upper_bounds" => return self.by_field_id(cursor, shape, bound, &mut entry.metrics.upper_bounds),
            "split_offsets" => return numbers(cursor, &mut entry.split_offsets),
            "equality_ids" => return numbers(cursor, &mut entry.equality_ids),
            _ => {}
        }
        let value = cursor.scalar(shape)?;
        match name {
            "content" => {
                entry.content = *[Content::Data, Content::PositionDeletes, Content::EqualityDeletes]
                    .get(usize::try_from(value.long().unwrap_or(0)).ok()?)?
            }
            "file_path" => entry.path = value.text()?,
            "file_format" => entry.format = value.text()?.to_uppercase(),
            "record_count" => entry.rows = value.long()?,
            "file_size_in_bytes" => entry.bytes = value.long()?,
            "key_metadata" => entry.key_metadata = bound(value),
            "sort_order_id" => entry.sort_order_id = value.long(),
            "first_row_id" => entry.first_row_id = value.long(),
            "referenced_data_file" => entry.referenced_file = value.text(),
            "content_offset" => entry.content_offset = value.long(),
            "content_size_in_bytes" => entry.content_bytes = value.long(),
            _ => {}
        }
        Some(())
    }

    fn by_field_id<T>(
        &self,
        cursor: &mut Cursor,
        shape: &AvroType,
        convert: impl Fn(Scalar) -> Option<T>,
        into: &mut Vec<(i32, T)>,
    ) -> Option<()> {
        cursor.items(shape, |cursor, pair| {
            let AvroType::Record(pair) = pair else { return None };
            let [key, value] = pair.as_slice() else { return None };
            let id = cursor.scalar(&key.shape)?.long()? as i32;
            let value = cursor.scalar(&value.shape)?;
            if (self.wanted)(id) {
                into.extend(convert(value).map(|value| (id, value)));
            }
            Some(())
        })
    }

    /// Values are in the order of the spec's fields; an id, where there is one, must agree.
    fn partition(&self, cursor: &mut Cursor, shape: &AvroType, entry: &mut Entry) -> Option<()> {
        entry.partition.spec = self.spec.id;
        let values = &mut entry.partition.values;
        cursor.members(shape, |cursor, member| {
            let field = self.spec.fields.get(values.len())?;
            let is_elsewhere = |id| id != field.id && self.spec.fields.iter().any(|other| other.id == id);
            (!member.id.is_some_and(is_elsewhere)).then_some(())?;
            values.push(match cursor.scalar(&member.shape)? {
                Scalar::Null => None,
                Scalar::Boolean(value) => Some(Value::Bool(value)),
                Scalar::Long(value) => Some(Value::Int(value.into())),
                Scalar::Double(value) => Some(Value::Float(value)),
                Scalar::Bytes(bytes) if !field.is_known => Some(Value::Bytes(bytes.to_vec())),
                Scalar::Bytes(text) if field.core.ty == Type::Uuid && text.len() == 36 => {
                    Some(Value::parse(str::from_utf8(text).ok()?, &Type::Uuid)?)
                }
                Scalar::Bytes(bytes) => Some(bounds::from_bytes(bytes, &field.core.ty)?),
            });
            Some(())
        })
    }
}
