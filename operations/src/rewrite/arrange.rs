//! Putting the rows of one cell in order, within a thread's memory.

use arrow::array::RecordBatch;
use skipping_core::error::Result;
use table_io::arrays::batch_bytes;
use table_io::resources::Sink;
use table_io::spill::{Cells, gather};
use table_io::write::{FileContent, PAGE_ROWS, ROW_GROUP_ROWS};
use zorder::{RowTargets, SplitTree};

use super::cluster::Clusterer;
use super::fit::UNLIMITED;
use super::load::Destination;

/// What ordering one row of a cell takes, besides the row: for each key, and once.
const ORDERING_BYTES: usize = 40;

/// Sampled rows for each piece of a cell that is divided.
const SAMPLE_PER_PIECE: usize = 256;

impl Clusterer<'_> {
    pub(super) fn ordering_bytes(&self) -> usize {
        // A sort key is held twice: for each batch, and joined.
        let copies = if self.spec.sorts { 2 } else { 1 };
        ORDERING_BYTES * (copies * self.spec.key_columns(self.table).len() + 1)
    }

    /// A cell may outgrow this by half before it is divided.
    pub(super) fn planned_cell_memory(&self) -> usize {
        self.resources.memory.per_thread() / 2
    }

    /// Gives a cell's rows in order, cut into row groups. The cell keeps them.
    pub(super) fn arrange(&self, tree: &SplitTree, cells: &Cells, cell: usize, sink: Sink<FileContent>) -> Result<()> {
        if let Some(chunks) = self.rows_if_they_fit(cells, cell)? {
            return self.arrange_in_memory(tree, chunks, sink);
        }
        // Cells are planned for rows of the mean size, and those under some keys may be far larger. Every piece has
        // fewer rows than the cell, unless the sample could not hold two keys.
        let (pieces, count) = self.divide(cells, cell)?;
        match count {
            1 => self.arrange_in_memory(tree, cells.peek(cell).collect::<Result<_, _>>()?, sink),
            _ => (0..count).try_for_each(|piece| self.arrange(tree, &pieces, piece, sink)),
        }
    }

    fn rows_if_they_fit(&self, cells: &Cells, cell: usize) -> Result<Option<Vec<RecordBatch>>> {
        let room = (self.planned_cell_memory() * 3 / 2).saturating_sub(cells.rows(cell) * self.ordering_bytes());
        if cells.bytes(cell) > room {
            return Ok(None);
        }
        let mut chunks = Vec::new();
        let mut bytes = 0;
        for chunk in cells.peek(cell) {
            let chunk = chunk?;
            bytes += batch_bytes(&chunk);
            if bytes > room {
                return Ok(None);
            }
            chunks.push(chunk);
        }
        Ok(Some(chunks))
    }

    /// Gives the pieces and their number.
    fn divide(&self, cells: &Cells, cell: usize) -> Result<(Cells, usize)> {
        let rows = cells.rows(cell);
        // Pieces are cut by rows, which are uneven here, so they aim for half of what a cell may take.
        let cell_memory = cells.bytes(cell) + rows * self.ordering_bytes();
        let count = cell_memory.div_ceil(self.planned_cell_memory() / 2).max(2);
        let rate = (SAMPLE_PER_PIECE * count) as f64 / rows as f64;
        let sample = self.spec.sample(rate, self.planned_cell_memory());
        let targets = RowTargets { file_rows: UNLIMITED, max_file_rows: None, cell_rows: (rows / count).max(1) as u64 };
        let tree = SplitTree::build(self.sample_cell(sample, cells, cell)?, targets)?;
        let pieces = self.cells(u64::MAX);
        self.route(&Destination::new(&tree, &pieces), 0, |sink| self.each_batch(cells, cell, sink))?;
        Ok((pieces, tree.cells()))
    }

    /// The row groups are of equal size. Their borders, and those of their pages, are the tree's cuts.
    fn arrange_in_memory(&self, tree: &SplitTree, chunks: Vec<RecordBatch>, sink: Sink<FileContent>) -> Result<()> {
        let rows: usize = chunks.iter().map(RecordBatch::num_rows).sum();
        if rows == 0 {
            return Ok(());
        }
        let row_group_count = rows.div_ceil(ROW_GROUP_ROWS);
        let group_rows = rows.div_ceil(row_group_count).next_multiple_of(PAGE_ROWS);
        let keys = chunks.iter().map(|chunk| self.keys_of(chunk)).collect::<Result<Vec<_>>>()?;
        let ordered = tree.arrange(&keys, &[group_rows, PAGE_ROWS])?;

        let row_bytes = chunks.iter().map(batch_bytes).sum::<usize>() / rows + 1;
        let rows_that_fit = (self.resources.memory.batch_bytes() / row_bytes).max(1);
        let batch_rows = PAGE_ROWS.min(1 << rows_that_fit.ilog2());
        // Each batch draws on the whole cell, so a column is gathered for several while it is in the cache.
        let batches_at_once = (self.resources.memory.per_thread() / 6 / (batch_rows * row_bytes)).clamp(1, 8);
        for row_group in ordered.chunks(group_rows) {
            for places in row_group.chunks(batches_at_once * batch_rows) {
                let rows = gather(&chunks, places)?;
                for start in (0..places.len()).step_by(batch_rows) {
                    self.emit_in_bounded_batches(rows.slice(start, batch_rows.min(places.len() - start)), sink)?;
                }
            }
            sink(FileContent::EndOfRowGroup)?;
        }
        Ok(())
    }

    /// Ordering may bring a cell's largest rows together, and an encoder holds several copies of a batch.
    fn emit_in_bounded_batches(&self, batch: RecordBatch, sink: Sink<FileContent>) -> Result<()> {
        let rows = batch.num_rows();
        let half = batch.num_rows() / 2;
        if half == 0 || batch_bytes(&batch) <= 2 * self.resources.memory.batch_bytes() {
            return sink(FileContent::Rows(batch));
        }
        self.emit_in_bounded_batches(batch.slice(0, half), sink)?;
        self.emit_in_bounded_batches(batch.slice(half, rows - half), sink)
    }
}
