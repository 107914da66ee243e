//! One Parquet file: its footer, and chosen rows of its row groups.

use std::ops::Range;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use skipping_core::error::{Error, Result};
use skipping_core::schema::Field;

use super::fetch::Remote;
use super::wide::decode_in_groups;
use crate::convert::{Conversion, Origin, reader_metadata};
use crate::resources::{DecodeBudget, IoBridge, Sink};
use crate::storage::Storage;

/// Most footers fit in this, and so take one request.
const FOOTER_GUESS: u64 = 16 << 10;

const MAX_BATCH_ROWS: usize = 32_768;

/// Rows of one row group, by their positions in the file.
#[derive(Debug, Clone)]
pub struct RowChoice {
    pub(crate) group: usize,
    pub(crate) ranges: Vec<Range<u64>>,
}

impl RowChoice {
    /// The number of rows.
    pub fn count(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }
}

#[derive(Clone)]
pub(super) struct ParquetFile {
    pub(super) remote: Remote,
    pub(super) footer: ArrowReaderMetadata,
    /// The position of each row group's first row, and then the row count.
    starts: Vec<u64>,
}

impl ParquetFile {
    pub(super) fn open(storage: &Storage, io: &IoBridge, location: &str, size: u64) -> Result<Self> {
        let declared = Remote::new(storage, io, location, size)?;
        // Some writers record a wrong size.
        Self::with_footer(declared.clone()).or_else(|error| match declared.measured()? {
            measured if measured.size == size => Err(error),
            measured => Self::with_footer(measured),
        })
    }

    fn with_footer(remote: Remote) -> Result<Self> {
        let tail = remote.size.saturating_sub(FOOTER_GUESS)..remote.size;
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&remote.plan(vec![tail], u64::MAX)?)?;
        let mut starts = vec![0u64];
        for group in metadata.row_groups() {
            let rows = u64::try_from(group.num_rows()).map_err(Error::corrupt)?;
            starts.push(starts[starts.len() - 1].saturating_add(rows));
        }
        Ok(Self { remote, footer: reader_metadata(metadata, false)?, starts })
    }

    /// The same file with its page index, where it has one.
    pub(super) fn with_page_index(&self) -> Result<Self> {
        let mut reader = ParquetMetaDataReader::new_with_metadata(self.metadata().clone())
            .with_page_index_policy(PageIndexPolicy::Optional);
        reader.read_page_indexes(&self.remote.plan(Vec::new(), 0)?)?;
        Ok(Self { footer: reader_metadata(reader.finish()?, false)?, ..self.clone() })
    }

    pub(super) fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    pub(super) fn row_count(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub(super) fn positions(&self, group: usize) -> Range<u64> {
        self.starts[group]..self.starts[group + 1]
    }

    pub(super) fn all_rows(&self, group: usize) -> RowChoice {
        RowChoice { group, ranges: vec![self.positions(group)] }
    }

    pub(super) fn read_all(&self, fields: &[Field], origin: &Origin, batch_bytes: usize, sink: Sink) -> Result<()> {
        let budget = DecodeBudget::of_batches(batch_bytes);
        (0..self.metadata().num_row_groups())
            .try_for_each(|group| self.read(&self.all_rows(group), fields, origin, &budget, sink))
    }

    /// Reads rows as `fields`.
    pub(super) fn read(
        &self,
        rows: &RowChoice,
        fields: &[Field],
        origin: &Origin,
        budget: &DecodeBudget,
        sink: Sink,
    ) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let group = self.metadata().row_group(rows.group);
        let whole = self.positions(rows.group);
        let leaves = origin.leaves(self.footer.schema().fields(), fields);
        let inside =
            rows.ranges.iter().map(|range| (range.start - whole.start) as usize..(range.end - whole.start) as usize);
        let selection = (rows.count() < whole.end - whole.start)
            .then(|| RowSelection::from_consecutive_ranges(inside, (whole.end - whole.start) as usize));

        let batch_rows = batch_rows(group, leaves.iter().copied(), budget.batch_bytes);
        let open = |leaves: &[usize]| {
            let ranges = self.byte_ranges(rows.group, leaves, selection.as_ref())?;
            let fetched = self.remote.plan(ranges, 4 * budget.batch_bytes as u64)?;
            let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.footer.clone())
                .with_row_groups(vec![rows.group])
                .with_batch_size(batch_rows)
                .with_projection(ProjectionMask::leaves(self.footer.parquet_schema(), leaves.iter().copied()));
            if let Some(selection) = &selection {
                builder = builder.with_row_selection(selection.clone());
            }
            Ok(builder.build()?)
        };

        let mut conversion = None;
        let mut rows_read = 0;
        for batch in decode_in_groups(group, &leaves, budget, open)? {
            let batch = batch?;
            let conversion = match &mut conversion {
                Some(conversion) => conversion,
                none => none.insert(Conversion::new(batch.schema_ref().fields(), fields, origin)?),
            };
            rows_read += batch.num_rows() as u64;
            sink(conversion.apply(&batch)?)?;
        }
        if rows_read != rows.count() {
            return Err(Error::corrupt(format!(
                "a row group gave {rows_read} rows where its footer promised {}",
                rows.count()
            )));
        }
        Ok(())
    }

    /// The bytes that hold the selected rows of these leaves: their pages, where the file has an index of them.
    fn byte_ranges(&self, group: usize, leaves: &[usize], selection: Option<&RowSelection>) -> Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        for &leaf in leaves {
            let chunk = chunk_range(self.metadata().row_group(group).column(leaf))?;
            let pages = self.metadata().offset_index().and_then(|index| index.get(group)?.get(leaf));
            match selection.zip(pages.map(|pages| pages.page_locations()).filter(|pages| !pages.is_empty())) {
                None => ranges.push(chunk),
                Some((selection, pages)) => {
                    let dictionary = chunk.start..pages[0].offset as u64;
                    ranges.extend(joined([dictionary].into_iter().chain(selection.scan_ranges(pages))));
                }
            }
        }
        Ok(ranges)
    }
}

fn chunk_range(chunk: &ColumnChunkMetaData) -> Result<Range<u64>> {
    let start =
        u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).map_err(Error::corrupt)?;
    Ok(start..start + u64::try_from(chunk.compressed_size()).map_err(Error::corrupt)?)
}

/// Ascending ranges, with those that touch made one.
pub(super) fn joined(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        match joined.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => joined.push(range),
        }
    }
    joined
}

/// How many rows of these leaves decode to about `batch_bytes`.
pub(crate) fn batch_rows(group: &RowGroupMetaData, leaves: impl Iterator<Item = usize>, batch_bytes: usize) -> usize {
    let decoded = |chunk: &ColumnChunkMetaData| {
        let values = chunk.num_values().max(0) as f64;
        let stored = chunk.uncompressed_size() as f64;
        let text = match (chunk.column_type(), chunk.unencoded_byte_array_data_bytes()) {
            (_, Some(bytes)) => bytes as f64,
            // A dictionary hides how long its strings are; a thousandth of it is a cautious guess.
            (PhysicalType::BYTE_ARRAY, None) => {
                let dictionary = chunk.dictionary_page_offset().map_or(0, |start| chunk.data_page_offset() - start);
                let expansion = stored / chunk.compressed_size().max(1) as f64;
                values * dictionary as f64 * expansion / 1000.0
            }
            _ => 0.0,
        };
        stored.max(text) + 8.0 * values
    };
    let row_bytes = leaves.map(|leaf| decoded(group.column(leaf))).sum::<f64>() / group.num_rows().max(1) as f64;
    ((batch_bytes as f64 / row_bytes.max(1.0)) as usize).clamp(1, MAX_BATCH_ROWS)
}
