//! The split tree. Every row reaches exactly one leaf, whether or not the sample saw its like.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::Result;
use crate::keys::KeyColumn;
use crate::sample::{RankedSample, Sample};
use crate::split::{Cut, split, split_for_queries, tie_order};

/// How far a part may outgrow its target to keep a run of equal values whole.
const MAX_OVERSIZE: f64 = 1.2;

/// The share of its capacity that a file must reach, and a cell. Any rows that are enough for two files of the first
/// share can be divided into files within the bounds. A small cell costs nothing but a small row group.
///
/// With a target of 100 rows the capacity is 120, so a file should have 80 to 120 rows and a cell 40 to 120.
const MIN_FILE_FILL: f64 = 2.0 / 3.0;
const MIN_CELL_FILL: f64 = 1.0 / 3.0;

/// Where rows are too few to fill their files, a file may still have this share of an even one.
const MIN_SHARE_OF_EVEN_FILE: f64 = 0.95;

/// Cuts for queries may be very uneven. Below this depth they are even, which bounds the work of routing a row.
pub(crate) const MAX_FITTED_DEPTH: usize = 48;

/// The sizes that a [`SplitTree`] aims for.
#[derive(Debug, Clone, Copy)]
pub struct RowTargets {
    /// The rows wanted in a file. Files get within a fifth of it, where the rows are enough for two.
    pub file_rows: u64,
    /// Rows that a file should not exceed. This is exact when every row was sampled, and holds
    /// within four standard deviations of the sampling error otherwise.
    pub max_file_rows: Option<u64>,
    /// The rows that fit in memory at once. A larger file is made of several cells.
    pub cell_rows: u64,
}

/// Assigns rows to cells, and cells to files.
pub struct SplitTree {
    pub(crate) sample: Arc<RankedSample>,
    targets: RowTargets,
    /// The root is last.
    nodes: Vec<Node>,
    files: Vec<Range<usize>>,
    /// The sampled rows in the order of the cells. One that stands for large rows is there several times.
    rows: Vec<u32>,
    /// Where each cell's rows start, and where the last one's end.
    cell_borders: Vec<usize>,
}

/// A leaf with its cell's number, or a cut with the indices of its left and right nodes.
enum Node {
    Cell(u32),
    Branch { cut: Cut, children: [usize; 2] },
}

/// The size of a file or a cell, in sampled rows.
#[derive(Clone, Copy)]
struct PartSize {
    least: f64,
    target: f64,
    capacity: f64,
}

impl PartSize {
    fn of(rows: u64, rate: f64) -> Self {
        let target = (rows as f64 * rate).max(1.0);
        Self { least: target * MAX_OVERSIZE * MIN_CELL_FILL, target, capacity: target * MAX_OVERSIZE }
    }

    fn of_file(targets: RowTargets, sample: &RankedSample) -> Self {
        let rate = sample.rate();
        let rows = sample.positions.len();
        let mut file = Self::of(targets.file_rows, rate);
        if let Some(max_rows) = targets.max_file_rows {
            // A limit of 1,000,000 rows, sampled at 1%, is 10,000 sampled rows with a standard deviation of 99.5.
            // The capacity is then at most 9,602.
            let limit = Self::of(max_rows, rate).target;
            let deviation = (limit * (1.0 - rate)).sqrt();
            let safe_limit = (limit - 4.0 * deviation).max(limit / 2.0).max(1.0);
            file.capacity = file.capacity.min(safe_limit);
        }
        let even_file_rows = rows as f64 / file.parts(rows).max(1) as f64;
        let least = (file.capacity * MIN_FILE_FILL).min(even_file_rows * MIN_SHARE_OF_EVEN_FILE);
        Self { least, ..file }
    }

    /// How many parts `rows` make. With a target of 100 and a capacity of 120, 240 rows make two and 245 make three.
    fn parts(self, rows: usize) -> usize {
        let nearest_to_target = (rows as f64 / self.target).round();
        let fewest_that_fit = (rows as f64 / self.capacity).ceil();
        nearest_to_target.max(fewest_that_fit) as usize
    }
}

impl SplitTree {
    /// Fits a tree to a sample.
    pub fn build(sample: Sample, targets: RowTargets) -> Result<Self> {
        let sample = sample.rank()?;
        let rows = (0..sample.positions.len() as u32).collect();
        Ok(Self::fit(sample.into(), rows, targets))
    }

    /// Fits another tree to the same sample. Given the real size of each of this tree's cells, in any unit, it evens
    /// out sizes instead of rows: the rows of `targets` are then rows of the mean size.
    pub fn refitted(&self, targets: RowTargets, cell_sizes: Option<&[u64]>) -> Self {
        let Some(sizes) = cell_sizes.filter(|sizes| sizes.iter().any(|&size| size > 0)) else {
            return Self::fit(self.sample.clone(), self.rows.clone(), targets);
        };
        Self::fit(self.sample.clone(), self.rows_weighted_by(sizes), targets)
    }

    /// As many sampled rows as before, repeated or dropped so that each cell's share of them is its share of the size.
    /// Two cells of 100 rows, with sizes 3 and 1, give 150 rows and 50.
    fn rows_weighted_by(&self, cell_sizes: &[u64]) -> Vec<u32> {
        let total_size = cell_sizes.iter().map(|&size| u128::from(size)).sum::<u128>();
        let mut size_so_far = 0;
        let mut rows = Vec::new();
        for (borders, &size) in self.cell_borders.windows(2).zip(cell_sizes) {
            size_so_far += u128::from(size);
            let cell_rows = &self.rows[borders[0]..borders[1]];
            let rows_so_far = (self.rows.len() as u128 * size_so_far / total_size) as usize;
            let count = rows_so_far - rows.len();
            rows.extend((0..count).map(|place| cell_rows[place * cell_rows.len() / count]));
        }
        rows
    }

    fn fit(sample: Arc<RankedSample>, mut rows: Vec<u32>, targets: RowTargets) -> Self {
        let file = PartSize::of_file(targets, &sample);
        let cell = PartSize::of(targets.cell_rows, sample.rate());
        let mut tree =
            Self { sample, targets, nodes: Vec::new(), files: Vec::new(), rows: Vec::new(), cell_borders: vec![0] };
        let files = file.parts(rows.len());
        tree.grow(&mut rows, files, file, Some(cell), 0);
        Self { rows, ..tree }
    }

    /// Adds the subtree that divides `rows` into `parts`, and gives the index of its root.
    ///
    /// With a `cell_size`, the parts are files, and each is divided again into cells. Without, the parts are cells.
    fn grow(
        &mut self,
        rows: &mut [u32],
        parts: usize,
        size: PartSize,
        cell_size: Option<PartSize>,
        depth: usize,
    ) -> usize {
        let parts = parts.min(rows.len());
        let node = if parts > 1 {
            let sizes = size.least..=size.capacity;
            let for_queries = (depth < MAX_FITTED_DEPTH).then(|| split_for_queries(&self.sample, rows, parts, &sizes));
            let split = for_queries.flatten().unwrap_or_else(|| split(&self.sample, rows, parts, &sizes));
            let (left, right) = rows.split_at_mut(split.left_rows);
            let left_child = self.grow(left, split.left_parts, size, cell_size, depth + 1);
            let right_child = self.grow(right, split.right_parts, size, cell_size, depth + 1);
            Node::Branch { cut: split.cut, children: [left_child, right_child] }
        } else if let Some(cell) = cell_size {
            let first_cell = self.cells();
            let root = self.grow(rows, cell.parts(rows.len()), cell, None, depth);
            self.files.push(first_cell..self.cells());
            return root;
        } else {
            let cell_start = self.cell_borders[self.cells()];
            self.cell_borders.push(cell_start + rows.len());
            Node::Cell(self.cells() as u32 - 1)
        };
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.cell_borders.len() - 1
    }

    /// The cells of each file, in curve order.
    pub fn files(&self) -> &[Range<usize>] {
        &self.files
    }

    /// The rows that the tree expects in these cells.
    pub fn rows(&self, cells: Range<usize>) -> f64 {
        (self.cell_borders[cells.end] - self.cell_borders[cells.start]) as f64 / self.sample.rate()
    }

    /// The targets that the tree was fitted to.
    pub fn shape(&self) -> RowTargets {
        self.targets
    }

    /// The number of files that these targets would give if no value were repeated.
    pub fn even_files(&self, targets: RowTargets) -> usize {
        PartSize::of_file(targets, &self.sample).parts(self.sample.positions.len())
    }

    /// The cell of each row. Positions are those that [`Sample::offer`] was given.
    pub fn route(&self, keys: &[ArrayRef], first_position: u64) -> Result<Vec<u32>> {
        let keys = keys.iter().map(|key| KeyColumn::new(key)).collect::<Result<Vec<_>>>()?;
        let mut rows: Vec<u32> = (0..keys.first().map_or(0, KeyColumn::len) as u32).collect();
        let mut cells = vec![0; rows.len()];
        let mut pending = vec![(self.nodes.len() - 1, rows.as_mut_slice())];
        while let Some((node, rows)) = pending.pop() {
            match &self.nodes[node] {
                Node::Cell(cell) => rows.iter().for_each(|&row| cells[row as usize] = *cell),
                Node::Branch { cut, children } => {
                    let left_rows = self.apply_cut(cut, &keys, rows, first_position);
                    let (left, right) = rows.split_at_mut(left_rows);
                    for (&child, child_rows) in children.iter().zip([left, right]) {
                        if !child_rows.is_empty() {
                            pending.push((child, child_rows));
                        }
                    }
                }
            }
        }
        Ok(cells)
    }

    /// Moves the rows that go left of `cut` to the front, and gives their number.
    fn apply_cut(&self, cut: &Cut, keys: &[KeyColumn], rows: &mut [u32], first_position: u64) -> usize {
        let is_below_cut = |row: u32| self.compare(keys, row, first_position + u64::from(row), cut).is_lt();
        match (&keys[cut.key], &self.sample.keys[cut.key].values) {
            // Numbers need the full comparison only where they tie with the cut.
            (KeyColumn::Numbers(values), KeyColumn::Numbers(sampled)) => {
                let border = sampled[cut.row as usize];
                partition(rows, |row| {
                    let value = values[row as usize];
                    if value == border { is_below_cut(row) } else { value < border }
                })
            }
            _ => partition(rows, is_below_cut),
        }
    }

    /// Compares a row with the sampled row of `cut`, in the order that [`split`] used.
    fn compare(&self, keys: &[KeyColumn], row: u32, position: u64, cut: &Cut) -> Ordering {
        let compare_on = |key: usize| keys[key].compare(row, &self.sample.keys[key].values, cut.row);
        let order = compare_on(cut.key);
        if !cut.splits_run || order.is_ne() {
            return order;
        }
        let by_keys = tie_order(cut.tie_key, keys.len()).map(compare_on).find(|order| order.is_ne());
        by_keys.unwrap_or_else(|| position.cmp(&self.sample.positions[cut.row as usize]))
    }
}

/// Moves the rows that go left to the front, and gives their number. It does not branch on the
/// outcome, which is a coin toss.
fn partition(rows: &mut [u32], goes_left: impl Fn(u32) -> bool) -> usize {
    let mut left = 0;
    for place in 0..rows.len() {
        let goes_left = goes_left(rows[place]);
        rows.swap(left, place);
        left += usize::from(goes_left);
    }
    left
}
