//! Putting the rows of one cell in order, within a thread's memory.

use arrow::array::RecordBatch;
use zorder::{Cells, Sample, Shape, SplitTree, gather};

use super::{Clusterer, Destination};
use crate::Result;
use crate::parquet_io::{PAGE_ROWS, ROW_GROUP_ROWS, batch_bytes};
use crate::workers::Sink;

/// What ordering one row of a cell takes, besides the row: for each key, and once.
const ORDERING_BYTES: usize = 40;

/// Sampled rows for each piece of a cell that is divided.
const SAMPLE_PER_PIECE: usize = 256;

impl Clusterer<'_> {
    pub(super) fn ordering_bytes(&self) -> usize {
        ORDERING_BYTES * (self.order.keys.len() + 1)
    }

    /// A cell may outgrow this by half before it is divided.
    pub(super) fn planned_cell_memory(&self) -> usize {
        self.workers.thread_memory() / 2
    }

    fn memory_of(&self, batch: &RecordBatch) -> usize {
        batch_bytes(batch) + batch.num_rows() * self.ordering_bytes()
    }

    /// Gives a cell's rows as row groups, each ended by an empty batch. The cell keeps them.
    pub(super) fn arrange(&self, tree: &SplitTree, cells: &Cells, cell: usize, sink: Sink) -> Result<()> {
        if let Some(chunks) = self.rows_if_they_fit(cells, cell)? {
            return self.arrange_in_memory(tree, chunks, sink);
        }
        // Cells are planned for rows of the mean size, and those under some keys may be far larger. Every piece has
        // fewer rows than the cell, unless the sample could not hold two keys.
        let pieces = self.divided(cells, cell)?;
        match pieces.tree.cells() {
            1 => self.arrange_in_memory(tree, cells.peek(cell).collect::<Result<_, _>>()?, sink),
            count => (0..count).try_for_each(|piece| self.arrange(tree, &pieces.cells, piece, sink)),
        }
    }

    fn rows_if_they_fit(&self, cells: &Cells, cell: usize) -> Result<Option<Vec<RecordBatch>>> {
        let (mut chunks, mut memory) = (Vec::new(), 0);
        for chunk in cells.peek(cell) {
            let chunk = chunk?;
            memory += self.memory_of(&chunk);
            if memory > self.planned_cell_memory() * 3 / 2 {
                return Ok(None);
            }
            chunks.push(chunk);
        }
        Ok(Some(chunks))
    }

    fn divided(&self, cells: &Cells, cell: usize) -> Result<Destination> {
        let (rows, mut memory) = (cells.rows(cell), 0);
        self.each_batch(cells, cell, &mut |batch| {
            memory += self.memory_of(&batch);
            Ok(())
        })?;
        let count = memory.div_ceil(self.planned_cell_memory());
        let rate = (SAMPLE_PER_PIECE * count) as f64 / rows as f64;
        let sample = Sample::new(rate, self.planned_cell_memory()).weighted(&self.order.weights);
        let shape = Shape { file_rows: u64::MAX, max_file_rows: None, cell_rows: (rows / count).max(1) as u64 };
        let tree = SplitTree::build(self.sampled(sample, cells, cell)?, shape)?;
        let pieces = Destination::new(tree, self.cells(u64::MAX));
        self.route(&pieces, 0, |sink| self.each_batch(cells, cell, sink)).map(|()| pieces)
    }

    /// The row groups are of equal size. Their borders, and those of their pages, are the tree's cuts.
    fn arrange_in_memory(&self, tree: &SplitTree, chunks: Vec<RecordBatch>, sink: Sink) -> Result<()> {
        let rows: usize = chunks.iter().map(RecordBatch::num_rows).sum();
        if rows == 0 {
            return Ok(());
        }
        let group_rows = rows.div_ceil(rows.div_ceil(ROW_GROUP_ROWS)).next_multiple_of(PAGE_ROWS);
        let keys = chunks.iter().map(|chunk| self.keys_of(chunk)).collect::<Result<Vec<_>>>()?;
        let order = tree.arrange(&keys, &[group_rows, PAGE_ROWS])?;

        let row_bytes = chunks.iter().map(batch_bytes).sum::<usize>() / rows + 1;
        let batch_rows = PAGE_ROWS.min(1 << (self.workers.batch_bytes() / row_bytes).max(1).ilog2());
        // Each batch draws on the whole cell, so a column is gathered for several while it is in the cache.
        let batches_at_once = (self.workers.thread_memory() / 6 / (batch_rows * row_bytes)).clamp(1, 8);
        for row_group in order.chunks(group_rows) {
            for places in row_group.chunks(batches_at_once * batch_rows) {
                let rows = gather(&chunks, places)?;
                for start in (0..places.len()).step_by(batch_rows) {
                    sink(rows.slice(start, batch_rows.min(places.len() - start)))?;
                }
            }
            sink(RecordBatch::new_empty(chunks[0].schema()))?;
        }
        Ok(())
    }
}
