//! Fitting the files to their target size.
//!
//! A row's stored size depends on its neighbours, so clustering can make it several times larger or smaller than any
//! rows in input order suggest; and the sample knows keys alone, while rows may be far larger under some of them. The
//! first tree is therefore a guess. Once rows are routed, some real cells are encoded, and if a file would miss its
//! size, the rows are routed again by what was measured.

use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use zorder::{Cells, Shape, SplitTree};

use super::{Clusterer, Load};
use crate::Result;
use crate::parquet_io::{ROW_GROUP_ROWS, Sizing, batch_bytes};
use crate::workers::lock;

/// The shares of the target that a file may have. Spark's compaction, and ours, would merge smaller ones.
const SIZES: RangeInclusive<f64> = 0.75..=1.25;

/// A file whose size is this near to what the tree took it for gains nothing from being weighed.
const AS_EXPECTED: RangeInclusive<f64> = 0.85..=1.15;

/// A correction changes the cells, and so what can be known of their rows.
pub(crate) const MAX_CORRECTIONS: usize = 3;

/// The cells that a correction rests on. One in [`GLANCE`] of them is enough to let a tree stand.
const PROBES: usize = 8;
const GLANCE: usize = 4;

/// Rows whose weights are within this factor are taken to compress alike.
const ALIKE: f64 = 1.25;

/// The `file_rows` where rows seem too few, or their limit too low, to fill a file.
const UNLIMITED: u64 = u64::MAX;

/// Rows are gathered faster from a cell that is one row group, even a fifth oversize, than from a larger one.
const QUICK_CELL_ROWS: u64 = ROW_GROUP_ROWS as u64 * 5 / 6;

/// Past this many cells, each one's share of a batch gets too small for that to pay.
const MAX_QUICK_CELLS: u64 = 1024;

/// Where the rows go that a tree routes.
pub(crate) struct Destination {
    pub(crate) tree: SplitTree,
    pub(crate) cells: Cells,
    loads: Mutex<Vec<Load>>,
}

impl Destination {
    pub(crate) fn new(tree: SplitTree, cells: Cells) -> Self {
        Self { loads: Mutex::new(vec![Load::default(); tree.cells()]), tree, cells }
    }

    /// Adds each row to the load of its cell.
    pub(super) fn note(&self, batch: &RecordBatch, cells: &[u32]) {
        let (rows, mut loads) = (Load::of_each_row(batch), lock(&self.loads));
        rows.zip(cells).for_each(|(row, &cell)| loads[cell as usize].add(row));
    }

    pub(crate) fn loads(&self) -> Vec<Load> {
        lock(&self.loads).clone()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Correction {
    file_rows: u64,
    /// Left out under a limit on rows, which a tree can keep only while it counts rows.
    cell_bytes: Option<Vec<u64>>,
}

impl Correction {
    pub(crate) fn of(&self, tree: SplitTree) -> SplitTree {
        let shape = Shape { file_rows: self.file_rows, ..tree.shape() };
        tree.refitted(shape, self.cell_bytes.as_deref())
    }
}

/// The cells that [`Clusterer::correction`] looks at, from all along the curve.
pub(crate) fn probes(tree: &SplitTree) -> Vec<usize> {
    let count = tree.cells().min(PROBES);
    (0..count).map(|place| (2 * place + 1) * tree.cells() / (2 * count)).collect()
}

/// Whether the files are as large as they can be, and too small to be worth measuring even uncompressed.
pub(crate) fn surely_fits(tree: &SplitTree, loads: &[Load], sizing: Sizing) -> bool {
    let weight = |file: &Range<usize>| loads[file.clone()].iter().map(|load| load.weight).sum::<u64>();
    tree.shape().file_rows == UNLIMITED && tree.files().iter().all(|file| weight(file) < sizing.target_bytes)
}

impl Clusterer<'_> {
    /// The input's size says little about the output's, whose codec may differ, so some rows are tried.
    /// Also gives the memory that all rows would take.
    pub(super) fn guess_shape(&self, trial: &[RecordBatch], rows: u64) -> Result<(Shape, u64)> {
        let (trial_rows, sizing) = (trial.iter().map(RecordBatch::num_rows).sum::<usize>(), self.order.sizing);
        let row_memory = trial.iter().map(batch_bytes).sum::<usize>() / trial_rows.max(1) + self.ordering_bytes();
        let most_file_rows = rows.min(sizing.max_rows.unwrap_or(rows));
        let file_rows = if most_file_rows * (row_memory as u64) < sizing.target_bytes {
            UNLIMITED
        } else {
            sizing.rows_of(self.output.measure_row(trial)?)
        };
        let cell_rows =
            ((self.planned_cell_memory() / row_memory) as u64).min(QUICK_CELL_ROWS.max(rows / MAX_QUICK_CELLS));
        let shape = Shape { file_rows, max_file_rows: sizing.max_rows, cell_rows: cell_rows.max(1) };
        Ok((shape, rows * row_memory as u64))
    }

    /// Runs `route`, which is told whether it has run before, until the files fit. Gives its last outcome too.
    pub(super) fn route_to_fit<T>(
        &self,
        mut tree: SplitTree,
        memory: u64,
        route: impl Fn(&Destination, bool) -> Result<T>,
    ) -> Result<(Destination, T)> {
        let mut corrections = 0;
        loop {
            let routed = Destination::new(tree, self.cells(memory));
            let outcome = route(&routed, corrections > 0)?;
            let correction = match corrections {
                MAX_CORRECTIONS => None,
                _ => self.correction(&routed.tree, &routed.cells, &routed.loads())?,
            };
            let Some(correction) = correction else { return Ok((routed, outcome)) };
            (tree, corrections) = (correction.of(routed.tree), corrections + 1);
        }
    }

    /// What the tree should have known, if some file would miss its size and knowing would help.
    pub(crate) fn correction(&self, tree: &SplitTree, cells: &Cells, loads: &[Load]) -> Result<Option<Correction>> {
        if surely_fits(tree, loads, self.order.sizing) {
            return Ok(None);
        }
        let probes = probes(tree);
        let glance = probes.chunks(GLANCE).map(|some| some[some.len() / 2]).collect();
        let by = |chosen| {
            let cell_bytes = self.cell_bytes(tree, cells, loads, chosen)?;
            Ok(cell_bytes.and_then(|cell_bytes| self.correction_for(tree, loads, cell_bytes)))
        };
        match by(glance)? {
            Some(_) => by(probes),
            None => Ok(None),
        }
    }

    fn correction_for(&self, tree: &SplitTree, loads: &[Load], cell_bytes: Vec<u64>) -> Option<Correction> {
        let (sizing, row_bytes) = (self.order.sizing, mean_row_bytes(loads, &cell_bytes));
        let bytes = |file: &Range<usize>| cell_bytes[file.clone()].iter().sum::<u64>() as f64;
        let files = || tree.files().iter().filter(|file| bytes(file) > 0.0);
        let misses = files().any(|file| !SIZES.contains(&(bytes(file) / sizing.target_bytes as f64)));
        let is_odd = |file: &Range<usize>| !AS_EXPECTED.contains(&(bytes(file) / row_bytes / tree.rows(file.clone())));
        let shape = Shape { file_rows: sizing.rows_of(row_bytes), ..tree.shape() };
        let weighs = sizing.max_rows.is_none();
        let helps = tree.even_files(shape) != tree.even_files(tree.shape()) || weighs && files().any(is_odd);
        (misses && helps).then(|| Correction { file_rows: shape.file_rows, cell_bytes: weighs.then_some(cell_bytes) })
    }

    /// The stored bytes of a clustered row.
    pub(super) fn row_bytes(&self, routed: &Destination) -> Result<f64> {
        let loads = routed.loads();
        let cell_bytes = self.cell_bytes(&routed.tree, &routed.cells, &loads, probes(&routed.tree))?;
        Ok(cell_bytes.map_or(0.0, |cell_bytes| mean_row_bytes(&loads, &cell_bytes)))
    }

    /// Encodes the chosen cells, and foretells every cell's bytes by those whose rows are most like its own.
    fn cell_bytes(
        &self,
        tree: &SplitTree,
        cells: &Cells,
        loads: &[Load],
        chosen: Vec<usize>,
    ) -> Result<Option<Vec<u64>>> {
        let filled = chosen.into_iter().filter(|&cell| loads[cell].rows > 0);
        let measured = self.workers.map(self.share.lanes, filled, |cell| {
            let bytes = self.output.measure_file(|sink| self.arrange(tree, cells, cell, sink))?;
            Ok((loads[cell], bytes))
        })?;
        let foretell = |own: &Load| {
            let distance = |other: &Load| (own.weight_of_a_row() / other.weight_of_a_row()).ln().abs();
            let nearest = measured.iter().map(|(load, _)| distance(load)).fold(f64::INFINITY, f64::min);
            let alike = measured.iter().filter(|(load, _)| distance(load) <= nearest + ALIKE.ln());
            let (weight, bytes) = alike.fold((0, 0), |sum, (load, bytes)| (sum.0 + load.weight, sum.1 + bytes));
            (own.weight as f64 * bytes as f64 / weight.max(1) as f64).ceil() as u64
        };
        Ok((!measured.is_empty()).then(|| loads.iter().map(foretell).collect()))
    }
}

fn mean_row_bytes(loads: &[Load], cell_bytes: &[u64]) -> f64 {
    cell_bytes.iter().sum::<u64>() as f64 / loads.iter().map(|load| load.rows).sum::<u64>() as f64
}
