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
const SIZES: RangeInclusive<f64> = 0.75..=1.25;

/// A file whose size is this near to what the tree took it for gains nothing from being weighed.
const AS_EXPECTED: RangeInclusive<f64> = 0.85..=1.15;

/// A correction changes the cells, and so what can be known of their rows.
const MAX_CORRECTIONS: usize = 3;

/// The least cells that a correction rests on. One in [`QUICK_CHECK_ONE_IN`] of them is enough to let the first tree stand.
const PROBES: usize = 8;
const QUICK_CHECK_ONE_IN: usize = 4;

/// Rows whose weights are within this factor are taken to compress alike, unless two cells of them prove to differ
/// by more than the next.
const ALIKE: f64 = 1.25;
const DISAGREEMENT: f64 = 1.5;

/// The `file_rows` where rows seem too few, or their limit too low, to fill a file.
pub(super) const UNLIMITED: u64 = u64::MAX;

pub(crate) enum FitStep {
    /// Route all rows by the present tree, and tell [`Fitting::routed`].
    Route,
    /// Encode these cells, and tell [`Fitting::measured`].
    Measure(Vec<usize>),
    Write,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Correction {
    file_rows: u64,
    /// Left out under a limit on rows, which a tree can keep only while it counts rows.
    cell_bytes: Option<Vec<u64>>,
}

impl Correction {
    pub(crate) fn of(&self, tree: &SplitTree) -> SplitTree {
        tree.refitted(RowTargets { file_rows: self.file_rows, ..tree.shape() }, self.cell_bytes.as_deref())
    }
}

pub(crate) struct Fitting {
    pub(crate) tree: SplitTree,
    /// What leads from the first tree to the present one.
    pub(crate) corrections: Vec<Correction>,
    sizing: Sizing,
    /// The tree before the last correction, and its [`Self::mean_miss`].
    before: Option<(SplitTree, f64)>,
    is_final: bool,
    /// Empty until the rows are routed by the present tree.
    loads: Vec<CellLoad>,
    measured: BTreeMap<usize, u64>,
}

/// Cells from all along the curve.
pub(super) fn probes(tree: &SplitTree) -> Vec<usize> {
    let count = tree.cells().min(PROBES);
    (0..count).map(|place| (2 * place + 1) * tree.cells() / (2 * count)).collect()
}

impl Fitting {
    pub(crate) fn new(tree: SplitTree, sizing: Sizing) -> Self {
        let (corrections, loads, measured) = Default::default();
        Self { tree, corrections, sizing, before: None, is_final: false, loads, measured }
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
            let glance: Vec<_> =
                probes(&self.tree).chunks(QUICK_CHECK_ONE_IN).map(|some| some[some.len() / 2]).collect();
            let unseen = self.unmeasured(glance.iter().copied());
            if !unseen.is_empty() {
                return FitStep::Measure(unseen);
            }
            if self.measured.keys().eq(&glance) && self.correction(self.cell_bytes()).is_none() {
                return FitStep::Write;
            }
        }
        match self.cells_to_measure() {
            cells if cells.is_empty() => self.judge(),
            cells => FitStep::Measure(cells),
        }
    }

    /// A correction may do harm, as where one row outweighs a file. It is then undone.
    fn judge(&mut self) -> FitStep {
        let cell_bytes = self.cell_bytes();
        let miss = self.mean_miss(&cell_bytes);
        if let Some((tree, _)) = self.before.take().filter(|(_, miss_before)| miss > *miss_before) {
            self.tree = tree;
            self.is_final = true;
            self.corrections.pop();
        } else if self.corrections.len() < MAX_CORRECTIONS
            && let Some(correction) = self.correction(cell_bytes)
        {
            let corrected = correction.of(&self.tree);
            self.before = Some((std::mem::replace(&mut self.tree, corrected), miss));
            self.corrections.push(correction);
        } else {
            self.is_final = true;
            return FitStep::Write;
        }
        (self.loads, self.measured) = Default::default();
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

    fn distance(&self, cell: usize, other: usize) -> f64 {
        (self.loads[cell].weight_of_a_row() / self.loads[other].weight_of_a_row()).ln().abs()
    }

    /// The cells to measure before all others can be foretold: first some of every weight of row, and then all
    /// those whose like disagree.
    fn cells_to_measure(&self) -> Vec<usize> {
        let mut chosen = self.unmeasured(probes(&self.tree));
        let all = self.unmeasured(0..self.tree.cells());
        for &cell in &all {
            if self.measured.keys().chain(&chosen).all(|&other| self.distance(cell, other) > ALIKE.ln()) {
                chosen.push(cell);
            }
        }
        let is_in_doubt = |&cell: &usize| {
            let ratios = self.most_alike(cell).map(|(weight, bytes)| bytes as f64 / weight as f64);
            let (least, most) = ratios.fold((f64::MAX, 0.0), |(least, most), own| (own.min(least), own.max(most)));
            most > DISAGREEMENT * least
        };
        if chosen.is_empty() { all.into_iter().filter(is_in_doubt).collect() } else { chosen }
    }

    /// The weight and bytes of the measured cells whose rows are most like those of this one.
    fn most_alike(&self, cell: usize) -> impl Iterator<Item = (u64, u64)> {
        let reach =
            self.measured.keys().map(|&other| self.distance(cell, other)).fold(f64::MAX, f64::min).max(ALIKE.ln());
        let alike = self.measured.iter().filter(move |&(&other, _)| self.distance(cell, other) <= reach);
        alike.map(|(&other, &bytes)| (self.loads[other].weight, bytes))
    }

    fn cell_bytes(&self) -> Vec<u64> {
        let foretell = |cell: usize| {
            let (weight, bytes) = self.most_alike(cell).fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
            (self.loads[cell].weight as f64 * bytes as f64 / weight.max(1) as f64).ceil() as u64
        };
        (0..self.tree.cells()).map(|cell| self.measured.get(&cell).copied().unwrap_or_else(|| foretell(cell))).collect()
    }

    /// The cells and bytes of each file that gets any rows.
    fn files<'a>(&'a self, cell_bytes: &'a [u64]) -> impl Iterator<Item = (Range<usize>, f64)> + 'a {
        let sized = |file: &Range<usize>| (file.clone(), cell_bytes[file.clone()].iter().sum::<u64>() as f64);
        self.tree.files().iter().map(sized).filter(|(_, bytes)| *bytes > 0.0)
    }

    /// How far a file of these bytes lies outside its sizes, as a logarithm.
    fn miss(&self, bytes: f64) -> f64 {
        let share = bytes / self.sizing.target_bytes as f64;
        (share / share.clamp(*SIZES.start(), *SIZES.end())).ln().abs()
    }

    fn mean_miss(&self, cell_bytes: &[u64]) -> f64 {
        let misses: Vec<f64> = self.files(cell_bytes).map(|(_, bytes)| self.miss(bytes)).collect();
        misses.iter().sum::<f64>() / misses.len() as f64
    }

    /// What the tree should have known, if it would then have cut otherwise, and even files would miss by less.
    fn correction(&self, cell_bytes: Vec<u64>) -> Option<Correction> {
        let tree = &self.tree;
        let bytes = cell_bytes.iter().sum::<u64>() as f64;
        let row_bytes = bytes / self.loads.iter().map(|load| load.rows).sum::<u64>() as f64;
        let file_rows = self.sizing.rows_of(row_bytes);
        let weighs = self.sizing.max_rows.is_none();
        let files = tree.even_files(RowTargets { file_rows, ..tree.shape() });
        let is_odd =
            |(cells, bytes): (Range<usize>, f64)| !AS_EXPECTED.contains(&(bytes / row_bytes / tree.rows(cells)));
        let differs = files != tree.even_files(tree.shape()) || weighs && self.files(&cell_bytes).any(is_odd);
        let helps = differs && self.miss(bytes / files as f64) < self.mean_miss(&cell_bytes);
        helps.then(|| Correction { file_rows, cell_bytes: weighs.then_some(cell_bytes) })
    }
}
