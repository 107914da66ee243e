//! One Parquet file in the making. Columns are encoded, and their statistics collected, in parallel.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field as ArrowField, Float32Type, Float64Type, SchemaRef};
use object_store::{PutPayload, PutPayloadMut};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type as ParquetType};
use skipping_core::error::{Error, Result};
use skipping_core::schema::{Column, ColumnId};
use skipping_core::stats::{ColumnCollector, Detail, FileStats};

use crate::arrays::batch_bytes;
use crate::resources::{COLUMN_MEMORY, Resources};

const BLOCK_BYTES: usize = 256 << 10;

/// As in Iceberg's own writer.
const MIN_ROWS_BETWEEN_CHECKS: usize = 100;

/// Finished bytes. As one buffer, a row group would be copied as it grew, and held until its last part was stored.
struct Blocks(PutPayloadMut);

impl Blocks {
    fn new() -> Self {
        Self(PutPayloadMut::new().with_block_size(BLOCK_BYTES))
    }

    fn take(&mut self) -> PutPayload {
        std::mem::replace(self, Self::new()).0.freeze()
    }
}

impl std::io::Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The columns of a file.
pub(super) struct FileSchema {
    /// The top-level fields, under the names that batches have.
    pub(super) fields: Vec<ArrowField>,
    /// The same fields, under the names that the file has.
    pub(super) stored: SchemaRef,
    pub(super) descriptor: SchemaDescriptor,
}

/// Turns batches into the bytes of one file, a row group at a time.
pub(super) struct Encoder<'a> {
    resources: &'a Resources,
    file: SerializedFileWriter<Blocks>,
    columns: Vec<ColumnEncoder<'a>>,
    /// With very many columns, their encoders together outweigh the rows. The rows then wait here, and
    /// each column is encoded and closed in one go.
    backlog: Option<Vec<RecordBatch>>,
    backlog_bytes: usize,
    /// The size at which a row group ends, if memory does not end it sooner.
    row_group_bytes: Option<usize>,
    /// The rows of the row group in progress.
    pub(super) pending_rows: usize,
}

/// What is left of a file after its last row group.
pub(super) struct FileEnd {
    /// The last bytes to store.
    pub(super) tail: PutPayload,
    pub(super) footer: ParquetMetaData,
    pub(super) stats: FileStats,
}

/// Encodes a top-level field, with a writer for each of its leaves.
struct ColumnEncoder<'a> {
    field: &'a ArrowField,
    /// A column has a factory of its own, so that its encoders exist only while it has rows to encode.
    factory: ArrowRowGroupWriterFactory,
    writers: Vec<ArrowColumnWriter>,
    chunks: Vec<ArrowColumnChunk>,
    collectors: Vec<ColumnCollector<'a>>,
    has_nan: bool,
    time_taken: Duration,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(
        schema: &'a FileSchema,
        resources: &'a Resources,
        properties: WriterPropertiesPtr,
        row_group_bytes: Option<usize>,
    ) -> Result<Self> {
        let root = schema.descriptor.root_schema_ptr();
        let column_encoder = |(place, field): (usize, _)| {
            let stored_field = root.get_fields()[place].clone();
            let one_field_schema =
                ParquetType::group_type_builder(root.name()).with_fields(vec![stored_field]).build()?;
            let file = SerializedFileWriter::new(std::io::sink(), one_field_schema.into(), properties.clone())?;
            Ok(ColumnEncoder {
                field,
                factory: ArrowRowGroupWriterFactory::new(&file, schema.stored.project(&[place])?.into()),
                writers: Vec::new(),
                chunks: Vec::new(),
                collectors: Vec::new(),
                has_nan: false,
                time_taken: Duration::ZERO,
            })
        };
        let columns = schema.fields.iter().enumerate().map(column_encoder).collect::<Result<Vec<_>>>()?;
        let file = SerializedFileWriter::new(Blocks::new(), root, properties)?;
        let encoders_memory = schema.descriptor.num_columns() * COLUMN_MEMORY;
        let backlog = if encoders_memory > row_group_memory(resources) { Some(Vec::new()) } else { None };
        Ok(Self { resources, file, columns, backlog, backlog_bytes: 0, row_group_bytes, pending_rows: 0 })
    }

    /// Adds a column to the statistics that [`Self::finish`] gives.
    pub(super) fn collect_statistics(&mut self, id: ColumnId, column: &'a Column, detail: Detail) {
        // A column that is not stored, being void, is counted along with the first.
        let place = self.columns.iter().position(|top| *top.field.name() == column.path[0]).unwrap_or(0);
        self.columns[place].collectors.push(ColumnCollector::new(id, column, detail));
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let pieces = self.cut_at_page_ends(batch);
        self.pending_rows += batch.num_rows();
        if let Some(backlog) = &mut self.backlog {
            self.backlog_bytes += batch_bytes(batch);
            backlog.extend(pieces);
            return Ok(());
        }
        self.each_column(|column| pieces.iter().try_for_each(|piece| column.write(piece)))
    }

    /// A column's writer counts from the start of each call, so a call that spans the end of a page would overfill it.
    /// With pages of 100 rows and 70 rows pending, a batch of 150 is cut into 30, 100 and 20.
    fn cut_at_page_ends(&self, batch: &RecordBatch) -> Vec<RecordBatch> {
        let page_rows = self.file.properties().data_page_row_count_limit();
        let mut pieces = Vec::new();
        let mut start = 0;
        while start < batch.num_rows() {
            let left_in_page = page_rows - (self.pending_rows + start) % page_rows;
            let rows = left_in_page.min(batch.num_rows() - start);
            pieces.push(batch.slice(start, rows));
            start += rows;
        }
        pieces
    }

    /// The slowest columns so far go first, so that no thread ends up alone with one.
    fn each_column(&mut self, work: impl Fn(&mut ColumnEncoder) -> Result<()> + Sync) -> Result<()> {
        let mut columns: Vec<_> = self.columns.iter_mut().collect();
        columns.sort_by_key(|column| Reverse(column.time_taken));
        let timed = |column: &mut ColumnEncoder| {
            let started = Instant::now();
            work(column)?;
            column.time_taken += started.elapsed();
            Ok(())
        };
        self.resources.pool.map(self.resources.pool.threads(), columns.into_iter(), timed).map(drop)
    }

    /// Whether the row group in progress has used up its memory, or reached its size.
    pub(super) fn is_full(&self) -> bool {
        let encoded: usize = self.leaf_writers().map(ArrowColumnWriter::memory_size).sum();
        self.backlog_bytes + encoded > row_group_memory(self.resources) || self.free_bytes() == Some(0)
    }

    /// How many of these rows to write before asking [`Self::is_full`] again. Encoded rows are seldom larger than
    /// decoded ones, so these do not carry the row group far past its size.
    pub(super) fn rows_that_fit(&self, batch: &RecordBatch) -> usize {
        let Some(free_bytes) = self.free_bytes() else { return batch.num_rows() };
        let row_bytes = batch_bytes(batch).div_ceil(batch.num_rows().max(1)).max(1);
        (free_bytes / row_bytes).max(MIN_ROWS_BETWEEN_CHECKS).min(batch.num_rows())
    }

    fn free_bytes(&self) -> Option<usize> {
        let limit = self.row_group_bytes?;
        let encoded: usize = self.leaf_writers().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        Some(limit.saturating_sub(self.backlog_bytes + encoded))
    }

    fn leaf_writers(&self) -> impl Iterator<Item = &ArrowColumnWriter> {
        self.columns.iter().flat_map(|column| &column.writers)
    }

    /// The bytes of the finished row groups.
    pub(super) fn bytes_written(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    /// Ends the row group in progress, and gives the bytes that are ready to store.
    pub(super) fn end_row_group(&mut self) -> Result<PutPayload> {
        if std::mem::take(&mut self.pending_rows) > 0 {
            let backlog = self.backlog.as_mut().map(std::mem::take).unwrap_or_default();
            self.backlog_bytes = 0;
            self.each_column(|column| {
                for batch in &backlog {
                    column.write(batch)?;
                }
                column.close()
            })?;
            let mut group = self.file.next_row_group()?;
            for chunk in self.columns.iter_mut().flat_map(|column| column.chunks.drain(..)) {
                chunk.append_to_row_group(&mut group)?;
            }
            group.close()?;
        }
        Ok(self.file.inner_mut().take())
    }

    /// Ends a file whose last row group has ended.
    pub(super) fn finish(mut self) -> Result<FileEnd> {
        let footer = self.file.finish()?;
        let collectors = self.columns.into_iter().flat_map(|column| column.collectors);
        let stats = collectors.map(ColumnCollector::finish).collect();
        Ok(FileEnd { tail: self.file.inner_mut().take(), footer, stats })
    }
}

/// The memory that the row group in progress may take.
fn row_group_memory(resources: &Resources) -> usize {
    resources.memory.per_thread() / 3
}

impl ColumnEncoder<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.writers.is_empty() {
            // The row group's number matters only to encryption.
            self.writers = self.factory.create_column_writers(0)?;
        }
        let array =
            batch.column_by_name(self.field.name()).ok_or_else(|| Error::internal("a batch lacks a stored column"))?;
        let field = self.field.clone().with_data_type(array.data_type().clone());
        let leaves = compute_leaves(&field, array)?;
        for (writer, leaf) in self.writers.iter_mut().zip(leaves) {
            writer.write(&leaf)?;
        }
        self.has_nan = self.has_nan || has_nan(array);
        self.collectors.iter_mut().try_for_each(|collector| collector.update(batch))
    }

    /// Parquet's float bounds leave NaN out, so an engine that ranks NaN highest would skip a chunk
    /// that holds one. Such a chunk gets no bounds.
    fn close(&mut self) -> Result<()> {
        for writer in self.writers.drain(..) {
            let mut chunk = writer.close()?;
            let closed = chunk.close_mut();
            if self.has_nan
                && let Some(unbounded) = closed.metadata.statistics().and_then(without_float_bounds)
            {
                closed.metadata = closed.metadata.clone().into_builder().set_statistics(unbounded).build()?;
                closed.column_index = None;
            }
            self.chunks.push(chunk);
        }
        self.has_nan = false;
        Ok(())
    }
}

/// The statistics of a float chunk with only their null count. `None` for any other type.
fn without_float_bounds(statistics: &Statistics) -> Option<Statistics> {
    match statistics {
        Statistics::Float(stats) => Some(Statistics::float(None, None, None, stats.null_count_opt(), false)),
        Statistics::Double(stats) => Some(Statistics::double(None, None, None, stats.null_count_opt(), false)),
        _ => None,
    }
}

/// May also see a NaN under a null struct or outside a sliced list, which only costs the chunk its bounds.
fn has_nan(array: &dyn Array) -> bool {
    match array.data_type() {
        DataType::Float32 => array.as_primitive::<Float32Type>().iter().flatten().any(f32::is_nan),
        DataType::Float64 => array.as_primitive::<Float64Type>().iter().flatten().any(f64::is_nan),
        DataType::Struct(_) => array.as_struct().columns().iter().any(|member| has_nan(member)),
        DataType::List(_) => has_nan(array.as_list::<i32>().values()),
        DataType::Map(..) => has_nan(array.as_map().entries()),
        _ => false,
    }
}
