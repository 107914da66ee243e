//! Clustering one group: sample the keys, route the rows to cells, and write each file from its cells.

use arrow::array::{ArrayRef, RecordBatch};
use zorder::{Cells, Sample, Shape, SplitTree, gather};

use super::plan::Group;
use super::rewrite::{Rewriter, Share};
use super::scatter::Scatter;
use crate::backend::NewFile;
use crate::ops::listing::total_rows;
use crate::parquet_io::{Cube, PAGE_ROWS, Part, ROW_GROUP_ROWS, Request, Sizing, batch_bytes};
use crate::workers::Sink;
use crate::{Error, ErrorKind, Result};

/// Sampled rows for each file. A file's share of the rows is then right to about 2%.
const SAMPLE_PER_FILE: u64 = 2048;
const MIN_SAMPLE: u64 = 1 << 17;

/// A limit on rows is kept by leaving room for the sampling error, which a larger sample shrinks.
const SAMPLE_FACTOR_UNDER_ROW_LIMIT: u64 = 8;

/// What ordering one row of a cell takes, besides the row: for each key, and once.
const ORDERING_BYTES: usize = 40;

/// The parts whose first rows are encoded to learn a row's size.
const TRIAL_PARTS: usize = 4;

/// Gives the rows read and the files written.
pub(super) fn cluster(rewriter: &Rewriter, group: &Group, share: Share) -> Result<(u64, Vec<NewFile>)> {
    let (workers, clustering) = (rewriter.workers, Clustering { rewriter, group, share });
    let (sample, rows) = clustering.sample()?;
    if rows == 0 {
        return Ok((0, Vec::new()));
    }
    // On a pool thread, whose allocator then reuses the trial's memory for the real work.
    let (shape, memory) = workers.on_pool(|| clustering.shape(rows))?;
    let tree = SplitTree::build(sample, shape)?;
    // Rows that do not all fit are all spilled: the page cache then has the memory, and can give it back.
    let cells = Cells::new(
        if memory <= share.cell_memory as u64 { share.cell_memory } else { 0 },
        workers.settings.spill_dir.clone(),
    );
    let rows_in = clustering.route(&tree, &cells)?;

    let cube = Cube::new(rewriter.plan.layout);
    // With fewer files than threads, the spare ones arrange a file's next cells while it is encoded.
    let lanes_per_file = share.lanes / tree.files().len();
    let files = workers.map(share.lanes, tree.files().iter().enumerate(), |(number, own_cells)| {
        // The tree has decided the file's size; only the hard limit can still end it early.
        let sizing = Sizing { target_bytes: u64::MAX, ..rewriter.plan.sizing };
        let mut writer = rewriter.output.writer(&group.partition, sizing).in_cube(cube, number);
        let arrange = |cell, sink: Sink| clustering.arrange(&tree, cells.drain(cell).collect::<Result<_, _>>()?, sink);
        let mut write =
            |batch: RecordBatch| if batch.num_rows() == 0 { writer.end_row_group() } else { writer.write(batch) };
        if lanes_per_file > 1 {
            workers.in_order(lanes_per_file, own_cells.clone(), arrange, |mut batches| {
                Iterator::try_for_each(&mut batches, |batch| write(batch?))
            })?;
        } else {
            own_cells.clone().try_for_each(|cell| arrange(cell, &mut write))?;
        }
        writer.finish()
    })?;
    Ok((rows_in, files.into_iter().flatten().collect()))
}

struct Clustering<'a> {
    rewriter: &'a Rewriter<'a>,
    group: &'a Group,
    share: Share,
}

impl Clustering<'_> {
    /// Each part, with the position of its first row. Both passes see the same rows at the same positions.
    fn parts(&self) -> impl Iterator<Item = (Part<'_>, u64)> + Send {
        Part::of(&self.group.files).zip((0u64..).map(|place| place << 36))
    }

    fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.rewriter.plan.keys.iter().map(|&key| self.rewriter.table.schema[key].values_in(batch)).collect()
    }

    /// Reads the key columns alone. Gives the sample and the number of live rows.
    fn sample(&self) -> Result<(Sample, u64)> {
        let Rewriter { table, workers, plan, reader, .. } = self.rewriter;
        let factor = if plan.sizing.max_rows.is_some() { SAMPLE_FACTOR_UNDER_ROW_LIMIT } else { 1 };
        let wanted = factor * MIN_SAMPLE.max(SAMPLE_PER_FILE * self.group.expected_files(plan.sizing));
        // Without row counts, the sample starts with every row and thins itself.
        let rate = total_rows(&self.group.files).map_or(1.0, |rows| wanted as f64 / rows as f64);
        let (sample, fields) =
            (Sample::new(rate, self.share.cell_memory / 2), table.schema.project(&plan.keys.iter().copied().collect()));
        let rows = workers.map(self.share.lanes, self.parts(), |(part, mut position)| {
            reader.read(&part, Request { fields: &fields, ..Request::default() }, &mut |batch| {
                sample.offer(&self.keys_of(&batch)?, position)?;
                position += batch.num_rows() as u64;
                Ok(())
            })
        })?;
        Ok((sample, rows.iter().sum()))
    }

    /// The input's size says little about the output's, whose codec may differ, so some rows are tried.
    /// Also gives the memory that all rows would take.
    fn shape(&self, rows: u64) -> Result<(Shape, u64)> {
        let Rewriter { workers, plan, output, .. } = self.rewriter;
        let (trial, sizing) = (self.trial_rows(rows)?, plan.sizing);
        let trial_rows: usize = trial.iter().map(RecordBatch::num_rows).sum();
        let row_memory =
            trial.iter().map(batch_bytes).sum::<usize>() / trial_rows.max(1) + ORDERING_BYTES * (plan.keys.len() + 1);
        let fits_one_file = rows * (row_memory as u64) < sizing.target_bytes;
        let file_rows =
            if fits_one_file { rows } else { (sizing.target_bytes as f64 / output.measure_row(&trial)?) as u64 };
        let cell_rows = workers.thread_memory() / 2 / row_memory;
        Ok((
            Shape { file_rows: file_rows.max(1), max_file_rows: sizing.max_rows, cell_rows: cell_rows.max(1) as u64 },
            rows * row_memory as u64,
        ))
    }

    /// The first rows of parts from across the group: about as many as a file will hold, if that is few.
    fn trial_rows(&self, rows: u64) -> Result<Vec<RecordBatch>> {
        let Rewriter { plan, reader, .. } = self.rewriter;
        let parts = self.parts().count();
        let wanted = (rows / self.group.expected_files(plan.sizing).max(1))
            .div_ceil(parts.min(TRIAL_PARTS) as u64)
            .max(1) as usize;
        let mut trial = Vec::new();
        // A part may have no live rows, so the ones after it stand in.
        for (place, (part, _)) in self.parts().enumerate() {
            if place * TRIAL_PARTS < trial.len() * parts {
                continue;
            }
            let mut first = None;
            let result = reader.read(&part, self.rewriter.whole_rows(), &mut |batch| {
                first = Some(batch.slice(0, batch.num_rows().min(wanted)));
                Err(Error::new(ErrorKind::Cancelled, "one batch is enough"))
            });
            match first {
                Some(first) => trial.push(first),
                None => drop(result?),
            }
        }
        Ok(trial)
    }

    fn route(&self, tree: &SplitTree, cells: &Cells) -> Result<u64> {
        let Rewriter { workers, reader, .. } = self.rewriter;
        let rows = workers.map(self.share.lanes, self.parts(), |(part, mut position)| {
            let mut scatter = Scatter::new(cells, workers);
            let rows = reader.read(&part, self.rewriter.whole_rows(), &mut |batch| {
                let (rows, destinations) = (batch.num_rows(), tree.route(&self.keys_of(&batch)?, position)?);
                scatter.add(batch, destinations, position, tree.cells())?;
                position += rows as u64;
                workers.advance(rows);
                Ok(())
            })?;
            scatter.flush().map(|()| rows)
        })?;
        Ok(rows.iter().sum())
    }

    /// Gives a cell's rows as row groups of equal size, each ended by an empty batch. Their borders, and
    /// those of their pages, are the tree's cuts.
    fn arrange(&self, tree: &SplitTree, chunks: Vec<RecordBatch>, sink: Sink) -> Result<()> {
        let rows: usize = chunks.iter().map(RecordBatch::num_rows).sum();
        if rows == 0 {
            return Ok(());
        }
        let group_rows = rows.div_ceil(rows.div_ceil(ROW_GROUP_ROWS)).next_multiple_of(PAGE_ROWS);
        let keys = chunks.iter().map(|chunk| self.keys_of(chunk)).collect::<Result<Vec<_>>>()?;
        let order = tree.arrange(&keys, &[group_rows, PAGE_ROWS])?;

        let row_bytes = chunks.iter().map(batch_bytes).sum::<usize>() / rows + 1;
        let batch_rows = PAGE_ROWS.min(1 << (self.rewriter.workers.batch_bytes() / row_bytes).max(1).ilog2());
        let batches_at_once = (self.rewriter.workers.thread_memory() / 6 / (batch_rows * row_bytes)).clamp(1, 8);
        for row_group in order.chunks(group_rows) {
            for batches in row_group.chunks(batch_rows).collect::<Vec<_>>().chunks(batches_at_once) {
                gather(&chunks, batches)?.into_iter().try_for_each(&mut *sink)?;
            }
            sink(RecordBatch::new_empty(chunks[0].schema()))?;
        }
        Ok(())
    }
}
