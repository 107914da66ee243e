//! The split tree. Every row reaches exactly one leaf, whether or not the sample saw its like.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::Result;
use crate::keys::KeyColumn;
use crate::sample::{Ranked, Sample};
use crate::split::{Cut, split, tie_order};

/// How far a part may outgrow its target to keep a run of equal values whole.
const MAX_OVERSIZE: f64 = 1.2;

/// The share of its capacity that a file must reach, and a cell. Any rows that are enough for two files of the first
/// share can be divided into files within the bounds. A small cell costs nothing but a small row group.
const MIN_FILE_FILL: f64 = 2.0 / 3.0;
const MIN_CELL_FILL: f64 = 1.0 / 3.0;

/// Where rows are too few to fill their files, a file may still have this share of an even one.
const MIN_OF_EVEN: f64 = 0.95;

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
    pub(crate) sample: Arc<Ranked>,
    shape: RowTargets,
    /// The root is last.
    nodes: Vec<Node>,
    files: Vec<Range<usize>>,
    /// The sampled rows in the order of the cells. One that stands for large rows is there several times.
    rows: Vec<u32>,
    /// Where each cell's rows start, and where the last one's end.
    borders: Vec<usize>,
}

enum Node {
    Cell(u32),
    Branch { cut: Cut, children: [usize; 2] },
}

/// The size of a file or a cell, in sampled rows.
#[derive(Clone, Copy)]
struct Size {
    least: f64,
    target: f64,
    capacity: f64,
}

impl Size {
    fn of(rows: u64, rate: f64) -> Self {
        let target = (rows as f64 * rate).max(1.0);
        Self { least: target * MAX_OVERSIZE * MIN_CELL_FILL, target, capacity: target * MAX_OVERSIZE }
    }

    fn of_file(shape: RowTargets, sample: &Ranked) -> Self {
        let rate = sample.rate();
        let rows = sample.positions.len();
        let mut file = Self::of(shape.file_rows, rate);
        if let Some(max_rows) = shape.max_file_rows {
            let limit = Self::of(max_rows, rate).target;
            file.capacity = file.capacity.min((limit - 4.0 * (limit * (1.0 - rate)).sqrt()).max(limit / 2.0).max(1.0));
        }
        let even = rows as f64 / file.parts(rows).max(1) as f64;
        Self { least: (file.capacity * MIN_FILE_FILL).min(even * MIN_OF_EVEN), ..file }
    }

    fn parts(self, rows: usize) -> usize {
        (rows as f64 / self.target).round().max((rows as f64 / self.capacity).ceil()) as usize
    }
}

impl SplitTree {
    /// Fits a tree to a sample.
    pub fn build(sample: Sample, shape: RowTargets) -> Result<Self> {
        let sample = sample.rank()?;
        let rows = (0..sample.positions.len() as u32).collect();
        Ok(Self::fit(sample.into(), rows, shape))
    }

    /// Fits another tree to the same sample. Given the real size of each of this tree's cells, in any unit, it evens
    /// out sizes instead of rows: the rows of `shape` are then rows of the mean size.
    pub fn refitted(&self, shape: RowTargets, cell_sizes: Option<&[u64]>) -> Self {
        let Some(sizes) = cell_sizes.filter(|sizes| sizes.iter().any(|&size| size > 0)) else {
            return Self::fit(self.sample.clone(), self.rows.clone(), shape);
        };
        let total = sizes.iter().map(|&size| u128::from(size)).sum::<u128>();
        let mut sum = 0;
        let mut rows = Vec::new();
        for (cell, &size) in self.borders.windows(2).zip(sizes) {
            sum += u128::from(size);
            let own = &self.rows[cell[0]..cell[1]];
            let count = (self.rows.len() as u128 * sum / total) as usize - rows.len();
            rows.extend((0..count).map(|place| own[place * own.len() / count]));
        }
        Self::fit(self.sample.clone(), rows, shape)
    }

    fn fit(sample: Arc<Ranked>, mut rows: Vec<u32>, shape: RowTargets) -> Self {
        let file = Size::of_file(shape, &sample);
        let cell = Size::of(shape.cell_rows, sample.rate());
        let mut tree = Self { sample, shape, nodes: Vec::new(), files: Vec::new(), rows: Vec::new(), borders: vec![0] };
        let files = file.parts(rows.len());
        tree.grow(&mut rows, files, file, Some(cell));
        Self { rows, ..tree }
    }

    /// Adds the subtree that divides `rows` into `parts`, and each of those into `inner` cells.
    fn grow(&mut self, rows: &mut [u32], parts: usize, size: Size, inner: Option<Size>) -> usize {
        let parts = parts.min(rows.len());
        let node = if parts > 1 {
            let split = split(&self.sample, rows, parts, &(size.least..=size.capacity));
            let (left, right) = rows.split_at_mut(split.left_rows);
            let children =
                [self.grow(left, split.left_parts, size, inner), self.grow(right, split.right_parts, size, inner)];
            Node::Branch { cut: split.cut, children }
        } else if let Some(cell) = inner {
            let first_cell = self.cells();
            let root = self.grow(rows, cell.parts(rows.len()), cell, None);
            self.files.push(first_cell..self.cells());
            return root;
        } else {
            self.borders.push(self.borders[self.cells()] + rows.len());
            Node::Cell(self.cells() as u32 - 1)
        };
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.borders.len() - 1
    }

    /// The cells of each file, in curve order.
    pub fn files(&self) -> &[Range<usize>] {
        &self.files
    }

    /// The rows that the tree expects in these cells.
    pub fn rows(&self, cells: Range<usize>) -> f64 {
        (self.borders[cells.end] - self.borders[cells.start]) as f64 / self.sample.rate()
    }

    /// The shape that the tree was fitted to.
    pub fn shape(&self) -> RowTargets {
        self.shape
    }

    /// The number of files that a shape would give if no value were repeated.
    pub fn even_files(&self, shape: RowTargets) -> usize {
        Size::of_file(shape, &self.sample).parts(self.sample.positions.len())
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
                    let exactly = |row: u32| self.compare(&keys, row, first_position + u64::from(row), cut).is_lt();
                    let left_rows = match (&keys[cut.key], &self.sample.keys[cut.key].values) {
                        (KeyColumn::Numbers(values), KeyColumn::Numbers(sampled)) => {
                            let border = sampled[cut.row as usize];
                            partition(rows, |row| {
                                if values[row as usize] == border {
                                    exactly(row)
                                } else {
                                    values[row as usize] < border
                                }
                            })
                        }
                        _ => partition(rows, exactly),
                    };
                    let (left, right) = rows.split_at_mut(left_rows);
                    pending.extend(children.iter().copied().zip([left, right]).filter(|(_, rows)| !rows.is_empty()));
                }
            }
        }
        Ok(cells)
    }

    fn compare(&self, keys: &[KeyColumn], row: u32, position: u64, cut: &Cut) -> Ordering {
        let on = |key: usize| keys[key].compare(row, &self.sample.keys[key].values, cut.row);
        let order = on(cut.key);
        if !cut.splits_run || order.is_ne() {
            return order;
        }
        let by_keys = tie_order(cut.key, keys.len()).skip(1).map(on).find(|order| order.is_ne());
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
