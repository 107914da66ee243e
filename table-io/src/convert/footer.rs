//! A footer as the reader needs it: with the right row count, and the Arrow type that each column is read as.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Schema as ArrowSchema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataBuilder};
use parquet::schema::types::ColumnDescPtr;
use skipping_core::error::Result;

/// Prepares a footer for reading. With `is_input`, the Arrow types that the file's writer noted in it count too.
pub(crate) fn reader_metadata(metadata: ParquetMetaData, is_input: bool) -> Result<ArrowReaderMetadata> {
    let metadata = Arc::new(with_true_row_count(metadata));
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(!is_input);
    let plain = ArrowReaderMetadata::try_new(metadata.clone(), options)?;
    let mut leaves = metadata.file_metadata().schema_descr().columns().iter();
    let fields: Vec<_> = plain.schema().fields().iter().map(|field| read_as(field, &mut leaves, is_input)).collect();
    if fields[..] == plain.schema().fields()[..] {
        return Ok(plain);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(ArrowSchema::new(fields)));
    Ok(ArrowReaderMetadata::try_new(metadata.clone(), options)?)
}

/// Early parquet-rs left the file's total at 0. Other readers go by the row groups, but this one caps its batches
/// at the total, and would give no row.
fn with_true_row_count(metadata: ParquetMetaData) -> ParquetMetaData {
    let rows = metadata.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let file = metadata.file_metadata();
    if rows == file.num_rows() {
        return metadata;
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaDataBuilder::new(file).set_row_groups(metadata.row_groups().to_vec()).build()
}

/// The field to read a column as. Each of its leaves takes the next of `leaves`.
fn read_as(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>, is_input: bool) -> FieldRef {
    let mut member = |member: &FieldRef| read_as(member, leaves, is_input);
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(member).collect()),
        DataType::List(element) => DataType::List(member(element)),
        DataType::LargeList(element) => DataType::LargeList(member(element)),
        DataType::ListView(element) => DataType::ListView(member(element)),
        DataType::LargeListView(element) => DataType::LargeListView(member(element)),
        DataType::FixedSizeList(element, length) => DataType::FixedSizeList(member(element), *length),
        DataType::Map(entries, sorted) => DataType::Map(member(entries), *sorted),
        plain => match (plain, leaves.next()) {
            // Nanoseconds overflow outside the years 1677 to 2262, and INT96's writers mean an instant.
            (_, Some(leaf)) if leaf.physical_type() == PhysicalType::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            // Arrow takes an enum for binary, and Spark for a string. A table's own files follow its schema.
            (_, Some(leaf)) if is_input && leaf.converted_type() == ConvertedType::ENUM => DataType::Utf8,
            // Each row group has a dictionary of its own.
            (DataType::Dictionary(_, values), _) => (**values).clone(),
            // Views would be converted to plain strings anyway.
            (DataType::Utf8View, _) => DataType::Utf8,
            _ => plain.clone(),
        },
    };
    Arc::new(ArrowField::clone(field).with_data_type(data_type))
}
