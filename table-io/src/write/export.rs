//! Rows as one Parquet file that belongs to no table.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use object_store::PutPayload;
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::properties::{DEFAULT_MAX_ROW_GROUP_ROW_COUNT, WriterProperties};
use skipping_core::error::Result;

use super::encode::{Encoder, FileSchema};
use crate::resources::Resources;

const ROW_GROUP_BYTES: usize = 64 << 20;

/// Writes the batches within the memory budget. Gives the number of rows.
pub fn export(
    resources: &Resources,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut file: impl Write,
) -> Result<u64> {
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
    let schema = FileSchema {
        fields: schema.fields().iter().map(|field| field.as_ref().clone()).collect(),
        descriptor: ArrowSchemaConverter::new().convert(&schema)?,
        stored: schema,
    };
    let mut encoder = Encoder::new(&schema, resources, properties.into(), Some(ROW_GROUP_BYTES))?;
    let mut store = |bytes: PutPayload| bytes.iter().try_for_each(|block| file.write_all(block));
    let mut rows = 0;
    for batch in batches {
        let batch = batch?;
        rows += batch.num_rows() as u64;
        encoder.write(&batch)?;
        if encoder.is_full() || encoder.pending_rows >= DEFAULT_MAX_ROW_GROUP_ROW_COUNT {
            store(encoder.end_row_group()?)?;
        }
    }
    store(encoder.end_row_group()?)?;
    let footer = encoder.finish()?.tail;
    store(footer)?;
    file.flush()?;
    Ok(rows)
}
