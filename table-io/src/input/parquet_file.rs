//! A Parquet file as rows to write. Each column gets the type that Spark gives it, and one whose meaning a table
//! would lose is refused.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::error::ArrowError;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{SchemaDescriptor, Type as ParquetType};
use serde_json::Value as Json;
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::{MAX_DEPTH, UUID_EXTENSION, VARIANT_EXTENSION, require_shallow, too_deep};
use skipping_core::sql::on_large_stack;

use super::Batches;
use crate::convert::{Calendar, pandas, reader_metadata};
use crate::read::{batch_rows, decode_in_groups};
use crate::resources::DecodeBudget;

/// The key under which Spark notes its own types in a footer.
const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

const INT96_VALUES_AT_ONCE: usize = 8192;

pub(super) fn reader(file: File, budget: &DecodeBudget) -> Result<Batches> {
    let footer = reader_metadata(shallow_footer(&file)?, true)?;
    require_shallow(footer.schema().fields())?;
    pandas::require_plain_columns(footer.schema(), note(footer.metadata(), pandas::DESCRIPTION_KEY))?;
    require_storable_types(footer.metadata())?;
    require_whole_microseconds(&file, footer.metadata())?;

    let schema = Arc::new(with_extension_types(&footer));
    let budget = budget.clone();
    let batches = (0..footer.metadata().num_row_groups()).flat_map(move |group| {
        read_group(&file, &footer, group, &budget).unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
    });
    let batches = batches.map(|batch| batch.map_err(|error| ArrowError::ExternalError(error.into())));
    Ok(Box::new(RecordBatchIterator::new(batches, schema)))
}

fn read_group(
    file: &File,
    footer: &ArrowReaderMetadata,
    group: usize,
    budget: &DecodeBudget,
) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
    let row_group = footer.metadata().row_group(group);
    let leaves: Vec<usize> = (0..row_group.num_columns()).collect();
    let rows = batch_rows(row_group, leaves.iter().copied(), budget.batch_bytes);
    let open = |leaves: &[usize]| {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, footer.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::leaves(footer.parquet_schema(), leaves.iter().copied()));
        Ok(builder.with_batch_size(rows).build()?)
    };
    let calendar = Calendar::of(footer.metadata().file_metadata());
    // The reader checks that text is UTF-8 only where it is annotated as a string.
    let has_unchecked_text = (footer.parquet_schema().columns().iter())
        .any(|leaf| matches!(leaf.converted_type(), ConvertedType::ENUM | ConvertedType::JSON));
    let finish = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        if has_unchecked_text {
            batch.columns().iter().try_for_each(|column| column.to_data().validate_full())?;
        }
        calendar.rebase_batch(batch)
    };
    Ok(Box::new(decode_in_groups(row_group, &leaves, budget, open)?.map(finish)))
}

/// Parsing a schema recurses, and so does dropping it. Both happen on a large stack until its depth is known.
fn shallow_footer(file: &File) -> Result<ParquetMetaData> {
    on_large_stack(|| {
        let footer = ParquetMetaDataReader::new().parse_and_finish(file)?;
        // A list takes two levels here. `require_shallow` counts exactly, once it is safe to convert the schema.
        let leaves = footer.file_metadata().schema_descr().columns();
        if let Some(deep) = leaves.iter().find(|leaf| leaf.path().parts().len() > 2 * MAX_DEPTH + 1) {
            return Err(too_deep(&deep.path().parts()[0]));
        }
        Ok(footer)
    })
}

fn note<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a String> {
    footer.file_metadata().key_value_metadata()?.iter().find(|note| note.key == key)?.value.as_ref()
}

/// Refuses the types that Arrow reads as plain bytes or numbers, without what they mean.
fn require_storable_types(footer: &ParquetMetaData) -> Result<()> {
    let refuse = |column: &str, what: &str, fix: &str| {
        let message = format!("`{column}` holds {what}, which a table cannot store; convert them to {fix} first");
        Err(Error::new(ErrorKind::InvalidData, message))
    };
    for leaf in footer.file_metadata().schema_descr().columns() {
        if matches!(leaf.logical_type_ref(), Some(LogicalType::Geometry { .. } | LogicalType::Geography { .. })) {
            return refuse(&leaf.path().string(), "geometries with their reference system", "binary or text");
        }
    }
    let spark_schema: Json =
        note(footer, SPARK_SCHEMA_KEY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    match spark_schema["fields"].as_array().into_iter().flatten().find(|field| has_interval(&field["type"])) {
        Some(field) => refuse(field["name"].as_str().unwrap_or_default(), "Spark's intervals", "numbers"),
        None => Ok(()),
    }
}

fn has_interval(spark_type: &Json) -> bool {
    if let Some(name) = spark_type.as_str() {
        return name.starts_with("interval");
    }
    let members = spark_type["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
    let inner = ["elementType", "keyType", "valueType"].into_iter().filter_map(|key| spark_type.get(key));
    members.chain(inner).any(has_interval)
}

/// INT96 is read in microseconds, which drops finer digits unseen. So its values are looked at as they are stored.
fn require_whole_microseconds(file: &File, footer: &ParquetMetaData) -> Result<()> {
    let file = Arc::new(file.try_clone()?);
    for group in footer.row_groups() {
        for chunk in group.columns().iter().filter(|chunk| chunk.column_type() == PhysicalType::INT96) {
            let pages = SerializedPageReader::new(file.clone(), chunk, group.num_rows() as usize, None)?;
            let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
            loop {
                let mut values = Vec::new();
                let (_, _, levels) = reader.read_records(
                    INT96_VALUES_AT_ONCE,
                    Some(&mut Vec::new()),
                    Some(&mut Vec::new()),
                    &mut values,
                )?;
                // The first two of a value's three words are the nanoseconds of its day.
                let nanos = |words: &[u32]| (i64::from(words[1]) << 32) | i64::from(words[0]);
                if values.iter().any(|value| nanos(value.data()) % 1000 != 0) {
                    let column = chunk.column_path().string();
                    let message = format!("some values of `{column}` are finer than microseconds; round them first");
                    return Err(Error::new(ErrorKind::InvalidData, message));
                }
                if levels == 0 {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// The file's schema, with the UUIDs and variants that it annotates marked as Arrow marks them.
fn with_extension_types(footer: &ArrowReaderMetadata) -> Schema {
    let mut marker = Marker { leaves: footer.parquet_schema(), variant_starts: Vec::new(), next_leaf: 0 };
    marker.find_variants(footer.parquet_schema().root_schema());
    marker.next_leaf = 0;
    let fields: Vec<FieldRef> = footer.schema().fields().iter().map(|field| marker.marked(field)).collect();
    Schema::new_with_metadata(fields, footer.schema().metadata().clone())
}

/// Parquet's tree and Arrow's differ around lists, but they have the same leaves in the same order.
struct Marker<'a> {
    leaves: &'a SchemaDescriptor,
    /// The first leaf of each variant.
    variant_starts: Vec<usize>,
    next_leaf: usize,
}

impl Marker<'_> {
    fn find_variants(&mut self, node: &ParquetType) {
        if node.is_primitive() {
            self.next_leaf += 1;
            return;
        }
        if matches!(node.get_basic_info().logical_type_ref(), Some(LogicalType::Variant { .. })) {
            self.variant_starts.push(self.next_leaf);
        }
        for member in node.get_fields().iter() {
            self.find_variants(member);
        }
    }

    fn marked(&mut self, field: &FieldRef) -> FieldRef {
        let first_leaf = self.next_leaf;
        let mut extension = None;
        let data_type = match field.data_type() {
            DataType::Struct(members) => {
                let has_metadata = members.find("metadata").is_some_and(|(_, member)| !member.data_type().is_nested());
                if has_metadata && self.variant_starts.contains(&first_leaf) {
                    extension = Some(VARIANT_EXTENSION);
                }
                DataType::Struct(members.iter().map(|member| self.marked(member)).collect())
            }
            DataType::List(element) => DataType::List(self.marked(element)),
            DataType::LargeList(element) => DataType::LargeList(self.marked(element)),
            DataType::ListView(element) => DataType::ListView(self.marked(element)),
            DataType::LargeListView(element) => DataType::LargeListView(self.marked(element)),
            DataType::FixedSizeList(element, length) => DataType::FixedSizeList(self.marked(element), *length),
            DataType::Map(entries, sorted) => DataType::Map(self.marked(entries), *sorted),
            plain => {
                if self.leaves.column(first_leaf).logical_type_ref() == Some(&LogicalType::Uuid) {
                    extension = Some(UUID_EXTENSION);
                }
                self.next_leaf += 1;
                plain.clone()
            }
        };
        let mut marked = field.as_ref().clone().with_data_type(data_type);
        marked.metadata_mut().extend(extension.map(|name| ("ARROW:extension:name".to_owned(), name.to_owned())));
        Arc::new(marked)
    }
}
