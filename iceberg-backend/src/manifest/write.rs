//! Writing a manifest. Every entry's snapshot id and sequence numbers are explicit, so a file keeps
//! its age, and the deletes that apply to it, whichever manifest it moves to.

use iceberg::spec::{FieldSummary, ManifestContentType, ManifestFile};
use serde_json::{Value as Json, json};
use skipping_core::error::Result;
use skipping_core::schema::Type;
use skipping_core::value::Value;

use super::{Content, Entry, Status};
use crate::avro::{Encoder, container};
use crate::bounds;
use crate::partition::Spec;

/// Version 1 requires this field, which nothing reads.
const BLOCK_SIZE: i64 = 64 << 20;

pub(crate) struct ManifestWriter<'a> {
    pub(crate) format_version: u8,
    pub(crate) spec: &'a Spec,
    /// A schema that has all of the spec's source columns.
    pub(crate) schema: &'a Json,
    pub(crate) snapshot_id: i64,
    pub(crate) sequence: i64,
}

impl ManifestWriter<'_> {
    /// The manifest's bytes, and its entry in a manifest list. `entries` are all data or all deletes.
    pub(crate) fn write(&self, path: String, entries: &[Entry]) -> Result<(Vec<u8>, ManifestFile)> {
        let has_deletes = entries.iter().any(|entry| entry.content != Content::Data);
        let content = if has_deletes { ManifestContentType::Deletes } else { ManifestContentType::Data };
        let header = vec![
            ("schema", self.schema.to_string()),
            ("schema-id", self.schema["schema-id"].as_i64().unwrap_or(0).to_string()),
            ("partition-spec", self.spec.json.to_string()),
            ("partition-spec-id", self.spec.id.to_string()),
            ("format-version", self.format_version.to_string()),
            ("content", content.to_string()),
        ];
        let bytes =
            container(self.avro_schema().to_string(), header, entries, |encoder, entry| self.encode(encoder, entry))?;

        let with = |status| entries.iter().filter(move |entry| entry.status == status);
        let files = |status| Some(with(status).count() as u32);
        let rows = |status| Some(with(status).map(|entry| entry.rows as u64).sum());
        let live_sequences = entries.iter().filter(|entry| entry.status != Status::Deleted).map(|entry| entry.sequence);
        let listed = ManifestFile {
            manifest_path: path,
            manifest_length: bytes.len() as i64,
            partition_spec_id: self.spec.id,
            content,
            sequence_number: self.sequence,
            min_sequence_number: live_sequences.min().unwrap_or(self.sequence),
            added_snapshot_id: self.snapshot_id,
            added_files_count: files(Status::Added),
            existing_files_count: files(Status::Existing),
            deleted_files_count: files(Status::Deleted),
            added_rows_count: rows(Status::Added),
            existing_rows_count: rows(Status::Existing),
            deleted_rows_count: rows(Status::Deleted),
            partitions: (0..self.spec.fields.len()).map(|place| self.summarise(entries, place)).collect(),
            key_metadata: None,
            first_row_id: None,
        };
        Ok((bytes, listed))
    }

    /// Absent bounds would mean "all null" here, so where readers disagree on the order there is no summary.
    fn summarise(&self, entries: &[Entry], place: usize) -> Option<FieldSummary> {
        let values = || entries.iter().map(|entry| &entry.partition.values[place]);
        let ty = &self.spec.fields[place].core.ty;
        let numbers = || values().flatten().filter(|value| !value.is_nan());
        let order = |a: &&Value, b: &&Value| match (a, b) {
            (Value::Float(a), Value::Float(b)) => a.total_cmp(b),
            _ => a.compare(b),
        };
        let low = numbers().min_by(order).cloned();
        let high = numbers().max_by(order).cloned();
        if *ty == Type::Uuid
            && low.as_ref().zip(high.as_ref()).is_some_and(|(low, high)| bounds::straddles_sign(low, high))
        {
            return None;
        }
        let encode = |bound: Option<Value>| bound.map(|bound| bounds::to_bytes(&bound, ty).into());
        Some(FieldSummary {
            contains_null: values().any(Option::is_none),
            contains_nan: Some(values().flatten().any(Value::is_nan)),
            lower_bound: encode(low),
            upper_bound: encode(high),
        })
    }

    /// [`Self::encode`] follows this field by field.
    fn avro_schema(&self) -> Json {
        let required = |name: &str, id: i32, ty: Json| json!({ "name": name, "type": ty, "field-id": id });
        let optional = |name: &str, id: i32, ty: Json| json!({ "name": name, "type": ["null", ty], "default": null, "field-id": id });
        let record = |name: &str, fields: Vec<Json>| json!({ "type": "record", "name": name, "fields": fields });
        let list = |name, id, element_id: i32, ty: &str| {
            optional(name, id, json!({ "type": "array", "items": ty, "element-id": element_id }))
        };
        let map = |name, id, key_id: i32, ty: &str| {
            let pair = vec![required("key", key_id, json!("int")), required("value", key_id + 1, json!(ty))];
            optional(
                name,
                id,
                json!({ "type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), pair) }),
            )
        };
        let partition = self
            .spec
            .fields
            .iter()
            .map(|field| optional(&avro_name(&field.core.name), field.id, avro_type(&field.core.ty, field.id)));
        let long = || json!("long");
        let text = || json!("string");
        let version = self.format_version;
        let in_version = |fields: Vec<(std::ops::RangeInclusive<u8>, Json)>| {
            fields.into_iter().filter(|(versions, _)| versions.contains(&version)).map(|(_, field)| field).collect()
        };
        let file = in_version(vec![
            (2..=3, required("content", 134, json!("int"))),
            (1..=3, required("file_path", 100, text())),
            (1..=3, required("file_format", 101, text())),
            (1..=3, required("partition", 102, record("r102", partition.collect()))),
            (1..=3, required("record_count", 103, long())),
            (1..=3, required("file_size_in_bytes", 104, long())),
            (1..=1, required("block_size_in_bytes", 105, long())),
            (1..=3, map("column_sizes", 108, 117, "long")),
            (1..=3, map("value_counts", 109, 119, "long")),
            (1..=3, map("null_value_counts", 110, 121, "long")),
            (1..=3, map("nan_value_counts", 137, 138, "long")),
            (1..=3, map("lower_bounds", 125, 126, "bytes")),
            (1..=3, map("upper_bounds", 128, 129, "bytes")),
            (1..=3, optional("key_metadata", 131, json!("bytes"))),
            (1..=3, list("split_offsets", 132, 133, "long")),
            (2..=3, list("equality_ids", 135, 136, "int")),
            (1..=3, optional("sort_order_id", 140, json!("int"))),
            (3..=3, optional("first_row_id", 142, long())),
            (2..=3, optional("referenced_data_file", 143, text())),
            (3..=3, optional("content_offset", 144, long())),
            (3..=3, optional("content_size_in_bytes", 145, long())),
        ]);
        let entry = in_version(vec![
            (1..=3, required("status", 0, json!("int"))),
            (1..=1, required("snapshot_id", 1, long())),
            (2..=3, optional("snapshot_id", 1, long())),
            (2..=3, optional("sequence_number", 3, long())),
            (2..=3, optional("file_sequence_number", 4, long())),
            (1..=3, required("data_file", 2, record("r2", file))),
        ]);
        record("manifest_entry", entry)
    }

    fn encode(&self, out: &mut Encoder, entry: &Entry) {
        let version = self.format_version;
        let metrics = &entry.metrics;
        out.long(entry.status as i64);
        if version == 1 {
            out.long(entry.snapshot_id);
        } else {
            [Some(entry.snapshot_id), Some(entry.sequence), entry.file_sequence]
                .into_iter()
                .for_each(|number| out.optional(number, Encoder::long));
            out.long(entry.content as i64);
        }
        out.bytes(&entry.path);
        out.bytes(&entry.format);
        for (field, value) in self.spec.fields.iter().zip(&entry.partition.values) {
            out.optional(value.as_ref(), |out, value| encode_value(out, value, &field.core.ty));
        }
        [entry.rows, entry.bytes]
            .into_iter()
            .chain((version == 1).then_some(BLOCK_SIZE))
            .for_each(|number| out.long(number));
        for counts in [&entry.column_sizes, &metrics.value_counts, &metrics.null_counts, &metrics.nan_counts] {
            out.map(counts, |out, &(id, count)| [id.into(), count].into_iter().for_each(|number| out.long(number)));
        }
        for bounds in [&metrics.lower_bounds, &metrics.upper_bounds] {
            out.map(bounds, |out, (id, bound)| {
                out.long((*id).into());
                out.bytes(bound);
            });
        }
        out.optional(entry.key_metadata.as_ref(), Encoder::bytes);
        out.optional_array(&entry.split_offsets, |out, &offset| out.long(offset));
        if version >= 2 {
            out.optional_array(&entry.equality_ids, |out, &id| out.long(id));
        }
        out.optional(entry.sort_order_id, Encoder::long);
        if version >= 3 {
            out.optional(entry.first_row_id, Encoder::long);
        }
        if version >= 2 {
            out.optional(entry.referenced_file.as_ref(), Encoder::bytes);
        }
        if version >= 3 {
            [entry.content_offset, entry.content_bytes]
                .into_iter()
                .for_each(|number| out.optional(number, Encoder::long));
        }
    }
}

fn decimal_bytes(precision: u8) -> usize {
    (1..16).find(|bytes| 10u128.pow(precision.into()) <= 1 << (8 * bytes - 1)).unwrap_or(16)
}

fn avro_type(ty: &Type, field_id: i32) -> Json {
    let name = format!("fixed_{field_id}");
    match ty {
        Type::Boolean => json!("boolean"),
        Type::Long => json!("long"),
        Type::Float => json!("float"),
        Type::Double => json!("double"),
        Type::String => json!("string"),
        Type::Binary => json!("bytes"),
        Type::Date => json!({ "type": "int", "logicalType": "date" }),
        Type::Time => json!({ "type": "long", "logicalType": "time-micros" }),
        Type::Timestamp { zoned, nanos } => {
            json!({ "type": "long", "logicalType": if *nanos { "timestamp-nanos" } else { "timestamp-micros" }, "adjust-to-utc": zoned })
        }
        Type::Uuid => json!({ "type": "fixed", "name": name, "size": 16, "logicalType": "uuid" }),
        Type::Fixed(size) => json!({ "type": "fixed", "name": name, "size": size }),
        Type::Decimal { precision, scale } => {
            json!({ "type": "fixed", "name": name, "size": decimal_bytes(*precision), "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        _ => json!("int"),
    }
}

fn encode_value(out: &mut Encoder, value: &Value, ty: &Type) {
    match (value, ty) {
        (Value::Int(digits), Type::Decimal { precision, .. }) => {
            out.fixed(&digits.to_be_bytes()[16 - decimal_bytes(*precision)..])
        }
        (Value::Int(number), _) => out.long(*number as i64),
        (_, Type::String | Type::Binary) => out.bytes(value.as_bytes()),
        _ => out.fixed(&bounds::to_bytes(value, ty)),
    }
}

/// A name that Avro allows, made the way that Java makes it.
fn avro_name(name: &str) -> String {
    let piece = |(place, character): (usize, char)| match character {
        '0'..='9' if place == 0 => format!("_{character}"),
        _ if character.is_ascii_alphanumeric() || character == '_' => character.to_string(),
        _ => format!("_x{:X}", u32::from(character)),
    };
    name.chars().enumerate().map(piece).collect()
}
