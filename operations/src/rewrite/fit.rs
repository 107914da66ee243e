//! Fitting the files to their target size.
//!
//! A row's stored size depends on its neighbours, so clustering can make it several times larger or smaller than any
//! rows in input order suggest; and the sample knows keys alone, while rows may be far larger under some of them. The
//! first tree is therefore a guess. Once rows are routed, some real cells are encoded, and if a file would miss its
//! size, the rows are routed again by what was measured.
//!
//! A [`Fitting`] only decides. Threads or tasks carry out its steps, and so arrive at the same tree.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};
use table_io::write::Sizing;
use zorder::{RowTargets, SplitTree};

use super::load::CellLoad;

/// The shares of the target that a file may have. Compaction at the same target would merge smaller ones.
const ACCEPTED_SIZES: RangeInclusive<f64> = 0.75..=1.25;

/// A file whose size is this near to what the tree took it for gains nothing from being weighed.
const AS_EXPECTED: RangeInclusive<f64> = 0.85..=1.15;

/// A correction changes the cells, and so what can be known of their rows.
const MAX_CORRECTIONS: usize = 3;

/// The fewest cells that a correction rests on. One in [`QUICK_CHECK_ONE_IN`] of them, so 2 of the 8, is enough to
/// let the first tree stand.
const PROBES: usize = 8;
const QUICK_CHECK_ONE_IN: usize = 4;

/// Rows whose weights are within this factor are taken to compress alike, unless two cells of them prove to differ
/// by more than the next.
const ALIKE_FACTOR: f64 = 1.25;
const DISAGREEMENT_FACTOR: f64 = 1.5;

/// The `file_rows` where rows seem too few, or their limit too low, to fill a file.
pub(super) const UNLIMITED: u64 = u64::MAX;

/// What a [`Fitting`] needs done next.
pub(crate) enum FitStep {
    /// Route all rows by the present tree, and tell [`Fitting::routed`].
    Route,
    /// Encode these cells, and tell [`Fitting::measured`].
    Measure(Vec<usize>),
    Write,
}

/// What measuring showed, in a form from which any machine can refit a tree in the same way.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Correction {
    file_rows: u64,
    /// Left out under a limit on rows, which a tree can keep only while it counts rows.
    cell_bytes: Option<Vec<u64>>,
}

impl Correction {
    pub(crate) fn apply_to(&self, tree: &SplitTree) -> SplitTree {
        tree.refitted(RowTargets { file_rows: self.file_rows, ..tree.shape() }, self.cell_bytes.as_deref())
    }
}

/// A tree as it was before a correction, kept so that the correction can be undone.
struct PreviousTree {
    tree: SplitTree,
    mean_miss: f64,
}

/// A cell that was encoded: its [`CellLoad::weight`], and the bytes that it came to.
struct Measurement {
    weight: u64,
    bytes: u64,
}

/// The search for a split tree whose files have their target size.
pub(crate) struct Fitting {
    pub(crate) tree: SplitTree,
    /// What leads from the first tree to the present one.
    pub(crate) corrections: Vec<Correction>,
    sizing: Sizing,
    previous: Option<PreviousTree>,
    is_final: bool,
    /// Empty until the rows are routed by the present tree.
    loads: Vec<CellLoad>,
    /// The encoded bytes of some cells of the present tree.
    measured: BTreeMap<usize, u64>,
}

/// Cells from all along the curve: the middles of equal stretches. Of 32 cells these are 2, 6, 10, ... 30.
pub(super) fn probes(tree: &SplitTree) -> Vec<usize> {
    let count = tree.cells().min(PROBES);
    (0..count).map(|place| (2 * place + 1) * tree.cells() / (2 * count)).collect()
}

impl Fitting {
    pub(crate) fn new(tree: SplitTree, sizing: Sizing) -> Self {
        Self {
            tree,
            corrections: Vec::new(),
            sizing,
            previous: None,
            is_final: false,
            loads: Vec::new(),
            measured: BTreeMap::new(),
        }
    }

    pub(crate) fn routed(&mut self, loads: Vec<CellLoad>) {
        self.loads = loads;
    }

    pub(crate) fn measured(&mut self, cell_bytes: impl IntoIterator<Item = (usize, u64)>) {
        self.measured.extend(cell_bytes);
    }

    pub(crate) fn next_step(&mut self) -> FitStep {
        if self.loads.is_empty() {
            return FitStep::Route;
        }
        if self.is_final || self.is_surely_small() {
            return FitStep::Write;
        }
        if self.corrections.is_empty() {
            let quick_cells: Vec<_> =
                probes(&self.tree).chunks(QUICK_CHECK_ONE_IN).map(|run| run[run.len() / 2]).collect();
            let unmeasured = self.unmeasured(quick_cells.iter().copied());
            if !unmeasured.is_empty() {
                return FitStep::Measure(unmeasured);
            }
            let is_at_quick_check = self.measured.keys().eq(&quick_cells);
            if is_at_quick_check && self.correction(self.cell_bytes()).is_none() {
                return FitStep::Write;
            }
        }
        let cells = self.cells_to_measure();
        if cells.is_empty() { self.correct_or_accept() } else { FitStep::Measure(cells) }
    }

    /// A correction may do harm, as where one row outweighs a file. It is then undone.
    fn correct_or_accept(&mut self) -> FitStep {
        let cell_bytes = self.cell_bytes();
        let miss = self.mean_miss(&cell_bytes);
        if let Some(previous) = self.previous.take()
            && miss > previous.mean_miss
        {
            self.tree = previous.tree;
            self.is_final = true;
            self.corrections.pop();
        } else if self.corrections.len() < MAX_CORRECTIONS
            && let Some(correction) = self.correction(cell_bytes)
        {
            let corrected = correction.apply_to(&self.tree);
            let tree = std::mem::replace(&mut self.tree, corrected);
            self.previous = Some(PreviousTree { tree, mean_miss: miss });
            self.corrections.push(correction);
        } else {
            self.is_final = true;
            return FitStep::Write;
        }
        self.loads = Vec::new();
        self.measured = BTreeMap::new();
        FitStep::Route
    }

    /// Whether the files are as large as they can be, and below the target even uncompressed.
    fn is_surely_small(&self) -> bool {
        let weight = |file: &Range<usize>| self.loads[file.clone()].iter().map(|load| load.weight).sum::<u64>();
        self.tree.shape().file_rows == UNLIMITED
            && self.tree.files().iter().all(|file| weight(file) < self.sizing.target_bytes)
    }

    fn unmeasured(&self, cells: impl IntoIterator<Item = usize>) -> Vec<usize> {
        cells.into_iter().filter(|cell| self.loads[*cell].rows > 0 && !self.measured.contains_key(cell)).collect()
    }

    /// How unlike the rows of two cells are in weight. Rows of 100 and of 200 bytes are ln 2 apart, either way round.
    fn distance(&self, cell: usize, other: usize) -> f64 {
        (self.loads[cell].weight_of_a_row() / self.loads[other].weight_of_a_row()).ln().abs()
    }

    /// The cells to measure before all others can be estimated: first some of every weight of row, and then all
    /// those for which the measurements disagree.
    fn cells_to_measure(&self) -> Vec<usize> {
        let mut chosen = self.unmeasured(probes(&self.tree));
        let unmeasured = self.unmeasured(0..self.tree.cells());
        for &cell in &unmeasured {
            let is_unlike = |&other: &usize| self.distance(cell, other) > ALIKE_FACTOR.ln();
            if self.measured.keys().chain(&chosen).all(is_unlike) {
                chosen.push(cell);
            }
        }
        if !chosen.is_empty() {
            return chosen;
        }
        unmeasured.into_iter().filter(|&cell| self.is_in_doubt(cell)).collect()
    }

    /// Whether the measured cells like this one compress too differently, as at 0.2 and 0.4 bytes for a unit of weight.
    fn is_in_doubt(&self, cell: usize) -> bool {
        let mut least_ratio = f64::MAX;
        let mut greatest_ratio = 0.0;
        for Measurement { weight, bytes } in self.most_alike(cell) {
            let ratio = bytes as f64 / weight as f64;
            least_ratio = ratio.min(least_ratio);
            greatest_ratio = ratio.max(greatest_ratio);
        }
        greatest_ratio > DISAGREEMENT_FACTOR * least_ratio
    }

    /// The measured cells whose rows are within [`ALIKE_FACTOR`] of this one's, or else the nearest.
    fn most_alike(&self, cell: usize) -> impl Iterator<Item = Measurement> {
        let nearest = self.measured.keys().map(|&other| self.distance(cell, other)).fold(f64::MAX, f64::min);
        let max_distance = nearest.max(ALIKE_FACTOR.ln());
        let alike = self.measured.iter().filter(move |&(&other, _)| self.distance(cell, other) <= max_distance);
        alike.map(|(&other, &bytes)| Measurement { weight: self.loads[other].weight, bytes })
    }

    /// If the cells like this one weigh 1,000 and took 250 bytes, a weight of 400 is taken for 100 bytes.
    fn estimated_bytes(&self, cell: usize) -> u64 {
        let mut alike_weight = 0;
        let mut alike_bytes = 0;
        for measurement in self.most_alike(cell) {
            alike_weight += measurement.weight;
            alike_bytes += measurement.bytes;
        }
        (self.loads[cell].weight as f64 * alike_bytes as f64 / alike_weight.max(1) as f64).ceil() as u64
    }

    /// The bytes of every cell, measured or else estimated.
    fn cell_bytes(&self) -> Vec<u64> {
        let bytes_of_cell = |cell: usize| match self.measured.get(&cell) {
            Some(&bytes) => bytes,
            None => self.estimated_bytes(cell),
        };
        (0..self.tree.cells()).map(bytes_of_cell).collect()
    }

    /// The cells and bytes of each file that gets any rows.
    fn files<'a>(&'a self, cell_bytes: &'a [u64]) -> impl Iterator<Item = (Range<usize>, f64)> + 'a {
        let sized = |file: &Range<usize>| (file.clone(), cell_bytes[file.clone()].iter().sum::<u64>() as f64);
        self.tree.files().iter().map(sized).filter(|(_, bytes)| *bytes > 0.0)
    }

    /// How far a file of these bytes lies outside [`ACCEPTED_SIZES`], as a logarithm. Under a target of 100,
    /// files of 75 to 125 bytes miss by 0, and one of 250 by ln 2.
    fn miss(&self, bytes: f64) -> f64 {
        let share = bytes / self.sizing.target_bytes as f64;
        (share / share.clamp(*ACCEPTED_SIZES.start(), *ACCEPTED_SIZES.end())).ln().abs()
    }

    fn mean_miss(&self, cell_bytes: &[u64]) -> f64 {
        let misses: Vec<f64> = self.files(cell_bytes).map(|(_, bytes)| self.miss(bytes)).collect();
        misses.iter().sum::<f64>() / misses.len() as f64
    }

    /// What the tree should have known, if it would then have cut otherwise, and even files would miss by less.
    fn correction(&self, cell_bytes: Vec<u64>) -> Option<Correction> {
        let tree = &self.tree;
        let total_bytes = cell_bytes.iter().sum::<u64>() as f64;
        let total_rows = self.loads.iter().map(|load| load.rows).sum::<u64>() as f64;
        let row_bytes = total_bytes / total_rows;
        let file_rows = self.sizing.rows_of(row_bytes);
        let may_cut_by_bytes = self.sizing.max_rows.is_none();
        let file_count = tree.even_files(RowTargets { file_rows, ..tree.shape() });

        let has_unexpected_size =
            |(cells, bytes): (Range<usize>, f64)| !AS_EXPECTED.contains(&(bytes / row_bytes / tree.rows(cells)));
        let changes_file_count = file_count != tree.even_files(tree.shape());
        let would_cut_otherwise =
            changes_file_count || (may_cut_by_bytes && self.files(&cell_bytes).any(has_unexpected_size));
        if !would_cut_otherwise {
            return None;
        }
        let even_miss = self.miss(total_bytes / file_count as f64);
        if even_miss < self.mean_miss(&cell_bytes) {
            Some(Correction { file_rows, cell_bytes: may_cut_by_bytes.then_some(cell_bytes) })
        } else {
            None
        }
    }
}
