//! The Parquet schema and settings of a table's new files.
//!
//! Only plain and dictionary encodings and version 1 pages are used, which every engine's vectorised
//! reader takes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, LogicalType, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{ColumnPath, SchemaDescriptor, Type as ParquetType, TypePtr};

use crate::properties::{BLOOM_FILTER_COLUMNS, Selection, listed_leaves, lookup};
use crate::value::values_of;
use crate::{ColumnId, Field, Result, TableInfo, Type};

/// The start of the `created_by` of our files.
pub(super) const WRITER: &str = "lakeskip version ";

pub(crate) const ROW_GROUP_ROWS: usize = 1 << 18;
pub(crate) const PAGE_ROWS: usize = 1 << 14;

/// Values that are this often distinct cost more with a dictionary than without.
const MOSTLY_DISTINCT: f64 = 0.85;
const DISTINCT_SAMPLE_ROWS: usize = 4096;

const BLOOM_FALSE_POSITIVES: f64 = 0.01;

pub(super) struct Layout<'a> {
    pub(super) table: &'a TableInfo,
    /// The stored top-level fields, under the names that batches have.
    pub(super) fields: Vec<ArrowField>,
    pub(super) stored_schema: SchemaRef,
    pub(super) descriptor: SchemaDescriptor,
    /// The columns that get statistics.
    pub(super) selection: Selection,
    bloom_filters: Vec<ColumnId>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(table: &'a TableInfo, hidden: &[Field]) -> Result<Self> {
        let top_level = table.schema.columns().iter().enumerate().filter(|(_, column)| column.path.len() == 1);
        let stored = top_level.filter(|(id, column)| table.is_stored(*id) && column.field.ty != Type::Void);
        let fields: Vec<&Field> = stored.map(|(_, column)| &column.field).chain(hidden).collect();
        let stored_schema =
            Arc::new(ArrowSchema::new(fields.iter().map(|field| field.to_stored_arrow()).collect::<Vec<_>>()));
        let mut annotations = HashMap::new();
        fields.iter().for_each(|field| add_annotations(field, &mut annotations));
        let root = ArrowSchemaConverter::new().schema_root("table").convert(&stored_schema)?.root_schema_ptr();
        let listed = listed_leaves(&table.schema, lookup(&table.properties, BLOOM_FILTER_COLUMNS).unwrap_or(""));
        Ok(Self {
            table,
            fields: fields.iter().map(|field| field.to_arrow()).collect(),
            stored_schema,
            selection: table.selection.clone(),
            descriptor: SchemaDescriptor::new(annotated(&root, &annotations)?),
            bloom_filters: listed.into_iter().chain(table.bloom_filters.iter().copied()).collect(),
        })
    }

    /// The settings for a file that starts with these rows.
    pub(super) fn properties(&self, first: &RecordBatch) -> Result<WriterProperties> {
        let compression = match self.table.codec.as_deref().map(str::to_lowercase).as_deref() {
            Some("snappy") => Compression::SNAPPY,
            Some("gzip") => Compression::GZIP(Default::default()),
            Some("none" | "uncompressed") => Compression::UNCOMPRESSED,
            _ => Compression::ZSTD(ZstdLevel::try_new(1)?),
        };
        let mut settings = WriterProperties::builder()
            .set_created_by(format!("{WRITER}{} (build parquet-rs)", env!("CARGO_PKG_VERSION")))
            .set_compression(compression)
            // Spark 3 refuses dates before 1582 and times before 1900 unless this key says that the file is on the proleptic calendar.
            .set_key_value_metadata(Some(vec![KeyValue::new("org.apache.spark.version".into(), "3.5.0".to_owned())]))
            .set_data_page_row_count_limit(PAGE_ROWS)
            .set_write_batch_size(PAGE_ROWS.min(first.num_rows().next_power_of_two()).clamp(1, 1024));
        let sample = first.slice(0, first.num_rows().min(DISTINCT_SAMPLE_ROWS));
        for (id, column) in self.table.schema.leaves().filter(|(_, column)| column.field.ty.is_orderable()) {
            let path = || ColumnPath::new(column.physical_path.clone());
            if is_mostly_distinct(&column.values_in(&sample)?) {
                settings = settings.set_column_dictionary_enabled(path(), false);
            }
            if self.bloom_filters.contains(&id) {
                settings = settings
                    .set_column_bloom_filter_fpp(path(), BLOOM_FALSE_POSITIVES)
                    .set_column_bloom_filter_max_ndv(path(), ROW_GROUP_ROWS as u64);
            }
        }
        Ok(settings.build())
    }
}

fn is_mostly_distinct(array: &ArrayRef) -> bool {
    let count = array.len() - array.logical_null_count();
    let Some(most_repeats) = count.checked_sub((MOSTLY_DISTINCT * count.max(256) as f64) as usize + 1) else {
        return false;
    };
    let mut seen = HashSet::with_capacity(count);
    values_of(array).flatten().filter_map(|value| seen.replace(value)).nth(most_repeats).is_none()
}

/// The logical types that Arrow's types do not imply, by field id.
fn add_annotations(field: &Field, annotations: &mut HashMap<i32, LogicalType>) {
    match (&field.ty, field.id) {
        (Type::Uuid, Some(id)) => drop(annotations.insert(id, LogicalType::Uuid)),
        (Type::Variant, Some(id)) => drop(annotations.insert(id, LogicalType::variant(Some(1)))),
        (ty, _) => ty.children().into_iter().for_each(|child| add_annotations(child, annotations)),
    }
}

fn annotated(node: &TypePtr, annotations: &HashMap<i32, LogicalType>) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let annotation = id.and_then(|id| annotations.get(&id)).cloned();
    Ok(Arc::new(match &**node {
        ParquetType::PrimitiveType { .. } if annotation.is_none() => return Ok(node.clone()),
        ParquetType::PrimitiveType { physical_type, type_length, .. } => {
            ParquetType::primitive_type_builder(node.name(), *physical_type)
                .with_length(*type_length)
                .with_repetition(info.repetition())
                .with_id(id)
                .with_logical_type(annotation)
                .build()?
        }
        ParquetType::GroupType { fields, .. } => {
            let group = ParquetType::group_type_builder(node.name())
                .with_id(id)
                .with_logical_type(annotation.or(info.logical_type_ref().cloned()))
                .with_fields(fields.iter().map(|field| annotated(field, annotations)).collect::<Result<_>>()?);
            if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }.build()?
        }
    }))
}
