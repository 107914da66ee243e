//! The Parquet schema and settings of a table's new files.
//!
//! Unless the table asks for version 2 pages, only plain and dictionary encodings are used, which every engine's
//! vectorised reader takes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema as ArrowSchema;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, LogicalType, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterPropertiesPtr, WriterVersion,
};
use parquet::schema::types::{ColumnPath, SchemaDescriptor, Type as ParquetType, TypePtr};
use skipping_core::backend::{Codec, ColumnSettings, ParquetSettings, TableInfo};
use skipping_core::error::Result;
use skipping_core::properties::{BLOOM_FILTER_COLUMNS, Selection, listed_leaves, lookup};
use skipping_core::schema::{ColumnId, Field, Type};
use skipping_core::value::values_of;

use super::encode::{Encoder, FileSchema};
use crate::convert::WRITER;
use crate::resources::Resources;

/// The most rows in a row group.
pub const ROW_GROUP_ROWS: usize = 1 << 18;
/// The most rows in a page, and so the finest grain of skipping.
pub const PAGE_ROWS: usize = 1 << 14;

/// Values that are this often distinct cost more with a dictionary than without.
const MOSTLY_DISTINCT: f64 = 0.85;
const DISTINCT_SAMPLE_ROWS: usize = 4096;

const BLOOM_FALSE_POSITIVES: f64 = 0.01;

/// What all new files of one operation share: their columns, and which get statistics and Bloom filters.
pub(super) struct Layout<'a> {
    pub(super) table: &'a TableInfo,
    pub(super) schema: FileSchema,
    /// The columns that get statistics.
    pub(super) selection: Selection,
    bloom_filters: Vec<ColumnId>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(table: &'a TableInfo, hidden: &[Field]) -> Result<Self> {
        let top_level = table.schema.columns().iter().enumerate().filter(|(_, column)| column.path.len() == 1);
        let is_stored = |id: ColumnId| table.is_stored(id) || table.parquet.has_partition_columns;
        let stored = top_level.filter(|(id, column)| is_stored(*id) && column.field.ty != Type::Void);
        let fields: Vec<&Field> = stored.map(|(_, column)| &column.field).chain(hidden).collect();
        let stored_schema =
            Arc::new(ArrowSchema::new(fields.iter().map(|field| field.to_stored_arrow()).collect::<Vec<_>>()));
        let mut annotations = HashMap::new();
        for field in fields.iter() {
            add_annotations(field, &mut annotations);
        }
        let root = ArrowSchemaConverter::new().schema_root("table").convert(&stored_schema)?.root_schema_ptr();
        let listed = listed_leaves(&table.schema, lookup(&table.properties, BLOOM_FILTER_COLUMNS).unwrap_or(""));
        let schema = FileSchema {
            fields: fields.iter().map(|field| field.to_arrow()).collect(),
            stored: stored_schema,
            descriptor: SchemaDescriptor::new(annotated(&root, &annotations)?),
        };
        Ok(Self {
            table,
            schema,
            selection: table.selection.clone(),
            bloom_filters: listed.into_iter().chain(table.bloom_filters.iter().copied()).collect(),
        })
    }

    /// An encoder that collects the statistics of the selected columns.
    pub(super) fn encoder<'b>(
        &'b self,
        resources: &'b Resources,
        properties: WriterPropertiesPtr,
    ) -> Result<Encoder<'b>> {
        let mut encoder = Encoder::new(&self.schema, resources, properties, self.table.parquet.row_group_bytes)?;
        for (id, detail) in self.selection.collected() {
            encoder.collect_statistics(id, &self.table.schema[id], detail);
        }
        Ok(encoder)
    }

    /// The settings for a file that starts with these rows.
    pub(super) fn properties(&self, first: &RecordBatch) -> Result<WriterProperties> {
        let asked = &self.table.parquet;
        let page_rows = asked.page_rows.map_or(PAGE_ROWS, |rows| rows.min(PAGE_ROWS));
        let mut settings = WriterProperties::builder()
            .set_created_by(format!("{WRITER}{} (build parquet-rs)", env!("CARGO_PKG_VERSION")))
            .set_compression(compression(asked)?)
            // Spark 3 refuses dates before 1582 and times before 1900 unless this key says that the file is on the proleptic calendar.
            .set_key_value_metadata(Some(vec![KeyValue::new("org.apache.spark.version".into(), "3.5.0".to_owned())]))
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(rows_between_page_checks(asked, page_rows).min(first.num_rows().next_power_of_two()));
        if asked.has_v2_pages {
            settings = settings.set_writer_version(WriterVersion::PARQUET_2_0);
        }
        if let Some(bytes) = asked.page_bytes {
            settings = settings.set_data_page_size_limit(bytes);
        }
        if let Some(bytes) = asked.dictionary_bytes {
            settings = settings.set_dictionary_page_size_limit(bytes);
        }
        let sample = first.slice(0, first.num_rows().min(DISTINCT_SAMPLE_ROWS));
        for (id, column) in self.table.schema.leaves().filter(|(_, column)| column.field.ty.is_orderable()) {
            let path = || ColumnPath::new(column.physical_path.clone());
            let column_settings = asked.columns.get(&id).copied().unwrap_or_default();
            let has_dictionary = match column_settings.has_dictionary {
                Some(has_dictionary) => has_dictionary,
                None => !is_mostly_distinct(&column.values_in(&sample)?),
            };
            if !has_dictionary {
                settings = settings.set_column_dictionary_enabled(path(), false);
            }
            if column_settings.has_statistics == Some(false) {
                settings = settings.set_column_statistics_enabled(path(), EnabledStatistics::None);
            }
            if self.bloom_filters.contains(&id) {
                settings = with_bloom_filter(settings, path(), column_settings, asked.bloom_filter_bytes);
            }
        }
        Ok(settings.build())
    }
}

fn compression(asked: &ParquetSettings) -> Result<Compression> {
    let level = asked.level.map(i32::unsigned_abs);
    Ok(match asked.codec {
        Codec::Zstd => Compression::ZSTD(ZstdLevel::try_new(asked.level.unwrap_or(1))?),
        Codec::Gzip => Compression::GZIP(level.map(GzipLevel::try_new).transpose()?.unwrap_or_default()),
        Codec::Brotli => Compression::BROTLI(level.map(BrotliLevel::try_new).transpose()?.unwrap_or_default()),
        Codec::Snappy => Compression::SNAPPY,
        Codec::Lz4 => Compression::LZ4,
        Codec::Lz4Raw => Compression::LZ4_RAW,
        Codec::Uncompressed => Compression::UNCOMPRESSED,
    })
}

/// The writer looks at a page's limits only after this many rows. The number divides `page_rows`, so that the limit
/// on rows is met exactly, and values of 64 bytes overshoot the limit on bytes by at most a page.
fn rows_between_page_checks(asked: &ParquetSettings, page_rows: usize) -> usize {
    let most = asked.page_bytes.map_or(1024, |bytes| (bytes / 64).clamp(1, 1024));
    (1..=most).rev().find(|&rows| page_rows.is_multiple_of(rows)).unwrap_or(1)
}

fn with_bloom_filter(
    settings: WriterPropertiesBuilder,
    path: ColumnPath,
    asked: ColumnSettings,
    most_bytes: Option<usize>,
) -> WriterPropertiesBuilder {
    let false_positives = asked.bloom_false_positives.unwrap_or(BLOOM_FALSE_POSITIVES);
    // A filter's size is a power of two, and a value takes this many of its bytes: 1.21 at 1% false positives.
    let value_bytes = -1.0 / (1.0 - false_positives.powf(1.0 / 8.0)).ln();
    let room = most_bytes.map_or(usize::MAX, |bytes| ((1usize << bytes.ilog2()) as f64 / value_bytes) as usize);
    let distinct_values = asked.bloom_distinct_values.unwrap_or(usize::MAX).min(ROW_GROUP_ROWS).min(room).max(1);
    settings
        .set_column_bloom_filter_fpp(path.clone(), false_positives)
        .set_column_bloom_filter_max_ndv(path, distinct_values as u64)
}

fn is_mostly_distinct(array: &ArrayRef) -> bool {
    let count = array.len() - array.logical_null_count();
    // Of 1,000 values, 851 must be distinct, which allows 149 repeats.
    let fewest_distinct = (MOSTLY_DISTINCT * count.max(256) as f64) as usize + 1;
    let Some(most_repeats) = count.checked_sub(fewest_distinct) else { return false };
    let mut seen = HashSet::with_capacity(count);
    let mut repeats = values_of(array).flatten().filter_map(|value| seen.replace(value));
    repeats.nth(most_repeats).is_none()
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
