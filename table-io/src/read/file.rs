//! One Parquet file: its footer, its page index, and chosen rows of its row groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData,
};
use skipping_core::error::{Error, Result};
use skipping_core::schema::Field;

use super::choice::RowChoice;
use super::chunks::Chunks;
use super::remote::{Remote, past_the_end};
use super::wide::decode_in_groups;
use crate::convert::{Conversion, Origin, reader_metadata};
use crate::resources::{DecodeBudget, Sink};
use crate::storage::{HeldBytes, merged};

const MAX_BATCH_ROWS: usize = 32_768;

#[derive(Clone)]
pub(super) struct ParquetFile {
    pub(super) remote: Remote,
    pub(super) footer: ArrowReaderMetadata,
    /// What has been fetched of it.
    pub(super) held: HeldBytes,
    /// The position of each row group's first row, and then the row count.
    starts: Arc<[u64]>,
}

impl ParquetFile {
    /// Fetches the last `tail_bytes`, and then the rest of the footer if it is longer.
    pub(super) async fn open(declared: Remote, tail_bytes: u64) -> Result<Self> {
        let with_tail = async |remote: Remote| {
            let mut held = HeldBytes::default();
            remote.complete(&mut held, vec![remote.size.saturating_sub(tail_bytes)..remote.size]).await?;
            Self::with_held(remote, held).await
        };
        match with_tail(declared.clone()).await {
            Ok(file) => Ok(file),
            // Some writers record a wrong size.
            Err(error) => match declared.measured().await? {
                measured if measured.size == declared.size => Err(error),
                measured => with_tail(measured).await,
            },
        }
    }

    pub(super) async fn with_held(remote: Remote, mut held: HeldBytes) -> Result<Self> {
        // The decoder would panic on a footer that is longer than the file.
        let tail = remote.size.saturating_sub(FOOTER_SIZE as u64)..remote.size;
        remote.complete(&mut held, vec![tail.clone()]).await?;
        let footer_bytes = FooterTail::try_from(&held.get(tail.clone()).unwrap_or_default()[..])?.metadata_length();
        if footer_bytes as u64 > tail.start {
            return Err(past_the_end());
        }
        let decoder = ParquetMetaDataPushDecoder::try_new(remote.size)?.with_page_index_policy(PageIndexPolicy::Skip);
        let metadata = decode_metadata(decoder, &remote, &mut held).await?;
        let mut starts = vec![0u64];
        for group in metadata.row_groups() {
            let rows = u64::try_from(group.num_rows()).map_err(Error::corrupt)?;
            starts.push(starts[starts.len() - 1].saturating_add(rows));
        }
        Ok(Self { remote, footer: reader_metadata(metadata, false)?, held, starts: starts.into() })
    }

    /// The same file with its page index, where it has one: where all pages are, and the bounds in those of some leaves.
    pub(super) async fn with_page_index(&self, bounded_leaves: &[usize]) -> Result<Self> {
        let mut metadata = self.metadata().clone().into_builder();
        for mut group in metadata.take_row_groups() {
            for (_, chunk) in
                group.columns_mut().iter_mut().enumerate().filter(|(leaf, _)| !bounded_leaves.contains(leaf))
            {
                *chunk = chunk.clone().into_builder().set_column_index_offset(None).build()?;
            }
            metadata = metadata.add_row_group(group);
        }
        let mut file = self.clone();
        let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(self.remote.size, metadata.build())?;
        let decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        file.footer = reader_metadata(decode_metadata(decoder, &self.remote, &mut file.held).await?, false)?;
        Ok(file)
    }

    pub(super) fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// Where the last page of rows ends. Only metadata follows.
    pub(super) fn data_end(&self) -> u64 {
        let chunks = self.metadata().row_groups().iter().flat_map(RowGroupMetaData::columns);
        chunks.filter_map(|chunk| Some(chunk_range(chunk).ok()?.end)).max().unwrap_or(0)
    }

    /// Fails if a row group claims more rows than it has values. A bit for each might not fit in memory.
    pub(super) fn require_plausible_row_counts(&self) -> Result<()> {
        let is_plausible =
            |group: &RowGroupMetaData| group.columns().iter().any(|own| own.num_values() >= group.num_rows());
        if self.metadata().row_groups().iter().all(is_plausible) {
            return Ok(());
        }
        Err(Error::corrupt("a row group claims more rows than it has values"))
    }

    pub(super) fn row_count(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub(super) fn positions(&self, group: usize) -> Range<u64> {
        self.starts[group]..self.starts[group + 1]
    }

    /// The row groups that have any of these rows.
    pub(super) fn groups_with(&self, rows: &Range<u64>) -> Range<usize> {
        if rows.is_empty() {
            return 0..0;
        }
        let first = self.starts.partition_point(|&start| start <= rows.start) - 1;
        first..self.starts.partition_point(|&start| start < rows.end)
    }

    pub(super) fn all_rows(&self, group: usize) -> RowChoice {
        RowChoice::new(group, vec![self.positions(group)])
    }

    /// The leaves to decode for these fields.
    pub(super) fn leaves(&self, fields: &[Field], origin: &Origin) -> Vec<usize> {
        origin.leaves(self.footer.schema().fields(), fields)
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
        let mut conversion = None;
        let mut rows_decoded = 0;
        for batch in self.decode(rows, &self.leaves(fields, origin), budget)? {
            let mut batch = batch?;
            let first_row = rows_decoded;
            rows_decoded += batch.num_rows();
            if rows.mask.is_some() {
                batch = filter_record_batch(&batch, &BooleanArray::from(rows.mask_of(first_row, batch.num_rows())))?;
            }
            let conversion = match &mut conversion {
                Some(conversion) => conversion,
                none => none.insert(Conversion::new(batch.schema_ref().fields(), fields, origin)?),
            };
            if batch.num_rows() > 0 {
                sink(conversion.apply(&batch)?)?;
            }
        }
        Ok(())
    }

    /// Every row of the choice's ranges, as the file stores it. Any other number of rows is an error.
    pub(super) fn decode(
        &self,
        rows: &RowChoice,
        leaves: &[usize],
        budget: &DecodeBudget,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let group = self.metadata().row_group(rows.group);
        let batch_rows = batch_rows(group, leaves.iter().copied(), budget.batch_bytes);
        let open = |leaves: &[usize]| {
            let chunks = Chunks::new(&self.remote, &self.held, self.byte_ranges(rows, leaves)?, budget.stored_bytes)?;
            let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.footer.clone())
                .with_row_groups(vec![rows.group])
                .with_batch_size(batch_rows)
                .with_projection(ProjectionMask::leaves(self.footer.parquet_schema(), leaves.iter().copied()));
            if let Some(selection) = self.selection(rows) {
                // The other policy decodes the pages between the chosen ones, which have not been fetched.
                builder =
                    builder.with_row_selection(selection).with_row_selection_policy(RowSelectionPolicy::Selectors);
            }
            Ok(builder.build()?)
        };
        let promised = rows.decoded_count();
        let mut batches = if promised > 0 { Some(decode_in_groups(group, leaves, budget, open)?) } else { None };
        let mut given = 0;
        Ok(std::iter::from_fn(move || {
            let next = batches.as_mut()?.next();
            if let Some(Ok(batch)) = &next {
                given += batch.num_rows() as u64;
            }
            if given > promised || (next.is_none() && given < promised) {
                batches = None;
                let fault = format!("a row group gave {given} rows where its footer promised {promised}");
                return Some(Err(Error::corrupt(fault)));
            }
            next
        }))
    }

    /// `None` for a whole row group.
    fn selection(&self, rows: &RowChoice) -> Option<RowSelection> {
        let whole = self.positions(rows.group);
        let inside = |position: u64| (position - whole.start) as usize;
        let ranges = rows.ranges.iter().map(|range| inside(range.start)..inside(range.end));
        let is_whole = rows.decoded_count() == whole.end - whole.start;
        (!is_whole).then(|| RowSelection::from_consecutive_ranges(ranges, inside(whole.end)))
    }

    /// The bytes that hold the chosen rows of these leaves: their pages, where the file has an index of them.
    pub(super) fn byte_ranges(&self, rows: &RowChoice, leaves: &[usize]) -> Result<Vec<Range<u64>>> {
        let selection = self.selection(rows);
        let mut ranges = Vec::new();
        for &leaf in leaves {
            let chunk = chunk_range(self.metadata().row_group(rows.group).column(leaf))?;
            let pages = self.metadata().offset_index().and_then(|index| index.get(rows.group)?.get(leaf));
            match selection.as_ref().zip(pages.map(|pages| pages.page_locations()).filter(|pages| !pages.is_empty())) {
                None => ranges.push(chunk),
                Some((selection, pages)) => {
                    let dictionary = chunk.start..pages[0].offset as u64;
                    ranges.extend(merged([dictionary].into_iter().chain(selection.scan_ranges(pages)), 0));
                }
            }
        }
        if ranges.iter().any(|range| range.end > self.remote.size) {
            return Err(past_the_end());
        }
        Ok(ranges)
    }
}

async fn decode_metadata(
    mut decoder: ParquetMetaDataPushDecoder,
    remote: &Remote,
    held: &mut HeldBytes,
) -> Result<ParquetMetaData> {
    loop {
        match decoder.try_decode()? {
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::Finished => return Err(Error::internal("a footer was decoded twice")),
            DecodeResult::NeedsData(ranges) => {
                remote.complete(held, ranges.clone()).await?;
                for range in ranges {
                    decoder.push_range(range.clone(), held.get(range).ok_or_else(past_the_end)?)?;
                }
            }
        }
    }
}

fn chunk_range(chunk: &ColumnChunkMetaData) -> Result<Range<u64>> {
    let start =
        u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).map_err(Error::corrupt)?;
    Ok(start..start + u64::try_from(chunk.compressed_size()).map_err(Error::corrupt)?)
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
