//! The steps of clustering, wherever the rows come from: sample the keys, route the rows to cells, and
//! write each file from its cells.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use skipping_core::backend::{Partition, TableInfo};
use skipping_core::error::Result;
use table_io::arrays::batch_bytes;
use table_io::resources::{Resources, Sink};
use table_io::spill::Cells;
use table_io::write::{Cube, FileContent, Output, ROW_GROUP_ROWS, Sizing, WrittenFiles};
use zorder::{RowTargets, Sample, SplitTree};

use super::fit::{FitStep, Fitting, UNLIMITED};
use super::load::Destination;
use super::scatter::Scatter;
use super::sort_key::sort_key;
use super::spec::ClusteringSpec;

/// Sampled rows for each file. A file's share of the rows is then right to about 2%.
const SAMPLE_PER_FILE: u64 = 2048;
const MIN_SAMPLE: u64 = 1 << 17;

/// A limit on rows is kept by leaving room for the sampling error, which a larger sample shrinks.
const SAMPLE_FACTOR_UNDER_ROW_LIMIT: u64 = 8;

/// Rows are gathered faster from a cell that is one row group, even a fifth oversize, than from a larger one.
const QUICK_CELL_ROWS: u64 = ROW_GROUP_ROWS as u64 * 5 / 6;

/// Past this many cells, each one's share of a batch gets too small for that to pay.
const MAX_QUICK_CELLS: u64 = 1024;

/// The threads and memory that one group may use.
#[derive(Clone, Copy)]
pub(crate) struct ResourceBudget {
    /// How many threads may work at once.
    pub(crate) lanes: usize,
    pub(super) cell_memory: usize,
}

impl ResourceBudget {
    pub(crate) fn all(resources: &Resources) -> Self {
        Self { lanes: resources.pool.threads(), cell_memory: resources.memory.for_cells() }
    }

    pub(crate) fn one_thread(resources: &Resources) -> Self {
        Self { lanes: 1, cell_memory: resources.memory.for_cells() / resources.pool.threads() }
    }
}

/// How to cut the rows before any cell has been measured.
pub(crate) struct FirstGuess {
    pub(crate) targets: RowTargets,
    /// The memory that all rows would take.
    pub(super) memory: u64,
}

/// Every row in its cell.
pub(super) struct Routed<T> {
    pub(super) tree: SplitTree,
    pub(super) cells: Cells,
    /// What the last routing gave.
    pub(super) read: T,
}

/// Clusters one group's rows within a budget.
pub(crate) struct Clusterer<'a> {
    pub(crate) table: &'a TableInfo,
    pub(crate) resources: &'a Resources,
    pub(crate) output: &'a Output<'a>,
    pub(crate) spec: &'a ClusteringSpec,
    pub(crate) budget: ResourceBudget,
}

impl Clusterer<'_> {
    pub(super) fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        match self.spec.sort_order(self.table) {
            Some(sort_order) => Ok(vec![sort_key(&self.table.schema, sort_order, batch)?]),
            None => self.spec.tree_columns().iter().map(|&key| self.table.schema[key].values_in(batch)).collect(),
        }
    }

    /// The share of rows to sample. Without a row count, a sample starts with every row and thins itself.
    /// 100 files want 204,800 sampled rows, which of 10 million is a rate of about 0.02.
    pub(super) fn sample_rate(&self, rows: Option<u64>, files: u64) -> f64 {
        let factor = if self.spec.sizing.max_rows.is_some() { SAMPLE_FACTOR_UNDER_ROW_LIMIT } else { 1 };
        let Some(rows) = rows else { return 1.0 };
        let sample_rows = factor * MIN_SAMPLE.max(SAMPLE_PER_FILE * files);
        sample_rows as f64 / rows as f64
    }

    pub(crate) fn empty_sample(&self, rate: f64) -> Sample {
        self.spec.sample(rate, self.budget.cell_memory / 2)
    }

    /// The input's size says little about the output's, whose codec may differ, so some rows are tried.
    pub(super) fn first_guess(&self, trial: &[RecordBatch], rows: u64) -> Result<FirstGuess> {
        let trial_rows = trial.iter().map(RecordBatch::num_rows).sum::<usize>();
        let sizing = self.spec.sizing;
        let trial_memory = trial.iter().map(batch_bytes).sum::<usize>();
        let row_memory = trial_memory / trial_rows.max(1) + self.ordering_bytes();
        let most_file_rows = rows.min(sizing.max_rows.unwrap_or(rows));
        let file_rows = if most_file_rows * (row_memory as u64) < sizing.target_bytes {
            UNLIMITED
        } else {
            sizing.rows_of(self.output.measure_row(trial)?)
        };
        let rows_that_fit = (self.planned_cell_memory() / row_memory) as u64;
        let quick_rows = QUICK_CELL_ROWS.max(rows / MAX_QUICK_CELLS);
        let cell_rows = rows_that_fit.min(quick_rows).max(1);
        let targets = RowTargets { file_rows, max_file_rows: sizing.max_rows, cell_rows };
        Ok(FirstGuess { targets, memory: rows * row_memory as u64 })
    }

    /// Runs `route`, which is told whether it has run before, until the files fit.
    pub(super) fn route_to_fit<T: Default>(
        &self,
        first_tree: SplitTree,
        memory: u64,
        route: impl Fn(&Destination, bool) -> Result<T>,
    ) -> Result<Routed<T>> {
        let mut fitting = Fitting::new(first_tree, self.spec.sizing);
        let mut cells = self.cells(memory);
        let mut read = None;
        loop {
            match fitting.next_step() {
                FitStep::Route => {
                    cells = self.cells(memory);
                    let to = Destination::new(&fitting.tree, &cells);
                    read = Some(route(&to, read.is_some())?);
                    fitting.routed(to.into_loads());
                }
                FitStep::Measure(chosen) => fitting.measured(self.measure(&fitting.tree, &cells, chosen)?),
                FitStep::Write => return Ok(Routed { tree: fitting.tree, cells, read: read.unwrap_or_default() }),
            }
        }
    }

    /// The bytes that each chosen cell would be stored in.
    pub(crate) fn measure(&self, tree: &SplitTree, cells: &Cells, chosen: Vec<usize>) -> Result<Vec<(usize, u64)>> {
        self.resources.pool.map(self.budget.lanes, chosen.into_iter(), |cell| {
            let bytes = self.output.measure_file(|sink| self.arrange(tree, cells, cell, sink))?;
            Ok((cell, bytes))
        })
    }

    /// Rows that do not all fit are all spilled: the page cache then has the memory, and can give it back.
    pub(crate) fn cells(&self, memory: u64) -> Cells {
        let limit = if memory <= self.budget.cell_memory as u64 { self.budget.cell_memory } else { 0 };
        Cells::new(limit, self.resources.memory.spill_dir().to_owned())
    }

    /// Sends the consecutive rows that `read` gives, which were sampled from `position` on, to their cells.
    pub(super) fn route<T>(
        &self,
        to: &Destination,
        mut position: u64,
        read: impl FnOnce(Sink) -> Result<T>,
    ) -> Result<T> {
        let mut scatter = Scatter::new(to.cells, self.resources);
        let read_result = read(&mut |batch| {
            let rows = batch.num_rows() as u64;
            let cells = to.tree.route(&self.keys_of(&batch)?, position)?;
            to.add_loads(&batch, &cells);
            scatter.add(batch, cells, position, to.tree.cells())?;
            position += rows;
            Ok(())
        })?;
        scatter.flush()?;
        Ok(read_result)
    }

    /// Gives the rows of a cell, which keeps them.
    pub(super) fn each_batch(&self, cells: &Cells, cell: usize, sink: Sink) -> Result<()> {
        for batch in cells.peek(cell) {
            self.resources.stop.check()?;
            sink(batch?)?;
        }
        Ok(())
    }

    /// Offers the rows of a cell to a sample, from position 0.
    pub(super) fn sample_cell(&self, sample: Sample, cells: &Cells, cell: usize) -> Result<Sample> {
        let mut position = 0;
        self.each_batch(cells, cell, &mut |batch| {
            sample.offer(&self.keys_of(&batch)?, position)?;
            position += batch.num_rows() as u64;
            Ok(())
        })?;
        Ok(sample)
    }

    /// Writes these of the tree's files.
    pub(crate) fn write(
        &self,
        tree: &SplitTree,
        cells: &Cells,
        file_numbers: Range<usize>,
        partition: &Partition,
        cube: Cube,
    ) -> Result<WrittenFiles> {
        // With fewer files than threads, the spare ones arrange a file's next cells while it is encoded.
        let lanes_per_file = self.budget.lanes / file_numbers.len().max(1);
        let files = self.resources.pool.map(self.budget.lanes, file_numbers, |number| {
            // The tree has decided the file's size; only the hard limit can still end it early.
            let sizing = Sizing { target_bytes: u64::MAX, ..self.spec.sizing };
            let mut file_cells = tree.files()[number].clone();
            let writer = self.output.writer(partition, sizing);
            let mut writer = match self.spec.sort_order(self.table) {
                Some(sort_order) => writer.in_sort_order(sort_order.id),
                None => writer.in_cube(cube, number),
            };
            let arrange = |cell, sink: Sink<FileContent>| {
                self.arrange(tree, cells, cell, sink)?;
                drop(cells.drain(cell));
                Ok(())
            };
            let mut write = |content| match content {
                FileContent::Rows(batch) => writer.write(batch),
                FileContent::EndOfRowGroup => writer.end_row_group(),
            };
            if lanes_per_file > 1 {
                self.resources.pool.in_order(lanes_per_file, 1, file_cells, arrange, |contents| {
                    for content in contents {
                        write(content?)?;
                    }
                    Ok(())
                })?;
            } else {
                file_cells.try_for_each(|cell| arrange(cell, &mut write))?;
            }
            writer.finish()
        })?;
        Ok(files.into_iter().collect())
    }

    /// Clusters the rows that wait in one cell of `waiting`, unless they are too few for two files.
    pub(crate) fn cluster_waiting(
        &self,
        waiting: &Cells,
        cell: usize,
        partition: &Partition,
    ) -> Result<Option<WrittenFiles>> {
        let rows = waiting.rows(cell) as u64;
        let mut trial = Vec::new();
        let mut trial_bytes = 0;
        for batch in waiting.peek(cell) {
            trial_bytes += batch.as_ref().map_or(0, batch_bytes);
            trial.push(batch?);
            if trial_bytes >= self.resources.memory.batch_bytes() {
                break;
            }
        }
        let targets = self.first_guess(&trial, rows)?.targets;
        let file_rows = targets.file_rows.min(targets.max_file_rows.unwrap_or(u64::MAX));
        let files = rows / file_rows;
        if files < 2 {
            return Ok(None);
        }
        let rate = self.sample_rate(Some(rows), files);
        let sample = self.sample_cell(self.empty_sample(rate), waiting, cell)?;
        let first_tree = SplitTree::build(sample, targets)?;
        let route = |to: &Destination, _| self.route(to, 0, |sink| self.each_batch(waiting, cell, sink));
        // The waiting rows already have the memory for cells.
        let Routed { tree, cells, .. } = self.route_to_fit(first_tree, u64::MAX, route)?;
        drop(waiting.drain(cell));
        let cube = Cube::new(self.spec.layout(self.table));
        self.write(&tree, &cells, 0..tree.files().len(), partition, cube).map(Some)
    }
}
