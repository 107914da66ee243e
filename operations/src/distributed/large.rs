//! Clustering groups that are too large for one task, into exactly the layout that one machine would give them.
//!
//! Once the keys are sampled, tasks route the rows to cells in staged files, probe the size of some cells, and
//! finish the cells as files. Each stage serves all groups of a wave at once.

use std::ops::Range;

use skipping_core::backend::NewFile;
use skipping_core::error::Result;
use table_io::write::{Checksum, Cube, WrittenFiles};

use super::driver::{Driver, unexpected_result};
use super::staging::{StagedCells, StagedPiece};
use super::task::{TaskResult, Tree, Work};
use crate::rewrite::{CellLoad, FitStep, Fitting, Group, GroupSlice, GroupSource, ResourceBudget, Rewriter};

/// A probing task has at least this many cells, where there are that many.
const CELLS_PER_PROBE: usize = 4;

pub(super) struct LargeGroups<'a> {
    /// Its place in the wave.
    pub(super) place: usize,
    pub(super) group: &'a Group,
    pub(super) slices: Vec<GroupSlice>,
}

/// A large group on its way to being written.
struct RoutedGroup<'a> {
    large: &'a LargeGroups<'a>,
    first_tree: Tree,
    fitting: Fitting,
    /// What each routing task staged under the present tree.
    staged: Vec<StagedCells>,
    /// The rows that those tasks read.
    read: Checksum,
}

impl RoutedGroup<'_> {
    fn tree(&self) -> Tree {
        let Fitting { tree, corrections, .. } = &self.fitting;
        Tree { corrections: corrections.clone(), size: (tree.files().len(), tree.cells()), ..self.first_tree.clone() }
    }

    fn pieces_of(&self, cells: Range<usize>) -> impl Iterator<Item = StagedPiece> {
        self.staged.iter().flat_map(move |staged| staged.pieces_of(cells.clone()))
    }

    /// The tasks of the next step. There are none once the files can be written.
    fn next_works(&mut self, driver: &Driver) -> Vec<Work> {
        let slices = &self.large.slices;
        match self.fitting.next_step() {
            FitStep::Route => {
                driver.staging.discard_cells(self.staged.drain(..));
                slices.iter().map(|slice| Work::Route { tree: self.tree(), slice: slice.clone() }).collect()
            }
            FitStep::Measure(chosen) => {
                let probe = |own: &[usize]| {
                    let pieces = own.iter().flat_map(|&cell| self.pieces_of(cell..cell + 1)).collect();
                    Work::Probe { tree: self.tree(), chosen: own.to_vec(), pieces }
                };
                chosen.chunks(chosen.len().div_ceil(slices.len()).max(CELLS_PER_PROBE)).map(probe).collect()
            }
            FitStep::Write => Vec::new(),
        }
    }

    fn take_results(&mut self, results: impl Iterator<Item = TaskResult>) -> Result<()> {
        let mut all_loads = Vec::new();
        let mut all_read = Checksum::default();
        for done in results {
            match done {
                TaskResult::Probed(cell_bytes) => self.fitting.measured(cell_bytes),
                TaskResult::Routed { cells, loads, read } => {
                    self.staged.push(cells);
                    all_loads.resize(loads.len(), CellLoad::default());
                    for (all, own) in all_loads.iter_mut().zip(loads) {
                        all.add(own);
                    }
                    all_read.add(&read);
                }
                _ => return Err(unexpected_result()),
            }
        }
        if !all_loads.is_empty() {
            self.fitting.routed(all_loads);
            self.read = all_read;
        }
        Ok(())
    }

    fn finishing_works(&self, cube: Cube) -> Vec<Work> {
        let all = self.fitting.tree.files();
        let tasks = all.len().min(self.large.slices.len());
        let finish = |task: usize| {
            let files = all.len() * task / tasks..all.len() * (task + 1) / tasks;
            let pieces = self.pieces_of(all[files.start].start..all[files.end - 1].end).collect();
            Work::Finish { tree: self.tree(), files, pieces, partition: self.large.group.partition.clone(), cube }
        };
        (0..tasks).map(finish).collect()
    }
}

impl Driver<'_> {
    /// Takes the result of sampling each slice, and gives each group's place and files.
    pub(super) fn cluster(
        &self,
        rewriter: &Rewriter,
        large: &[LargeGroups],
        mut sampled: impl Iterator<Item = TaskResult>,
    ) -> Result<Vec<(usize, Vec<NewFile>)>> {
        let mut groups = Vec::new();
        for own in large {
            groups.extend(self.guess(rewriter, own, sampled.by_ref().take(own.slices.len()))?);
        }
        loop {
            let works: Vec<_> = groups.iter_mut().map(|own| own.next_works(self)).collect();
            if works.iter().all(Vec::is_empty) {
                break;
            }
            for (own, results) in groups.iter_mut().zip(self.map_each(works)?) {
                own.take_results(results.into_iter())?;
            }
        }
        let layout = rewriter.spec.layout(self.table.info());
        let finished = self.map_each(groups.iter().map(|own| own.finishing_works(Cube::new(layout))).collect())?;
        let files_of = |(own, results): (&RoutedGroup, Vec<TaskResult>)| {
            let mut all_written = Vec::new();
            for done in results {
                let TaskResult::Finished(written) = done else { return Err(unexpected_result()) };
                all_written.push(written);
            }
            Ok((own.large.place, WrittenFiles::from_iter(all_written).verified(&own.read, &rewriter.fields)?))
        };
        groups.iter().zip(finished).map(files_of).collect()
    }

    /// Runs the work of every group as one stage.
    fn map_each(&self, works: Vec<Vec<Work>>) -> Result<Vec<Vec<TaskResult>>> {
        let counts: Vec<usize> = works.iter().map(Vec::len).collect();
        let mut results = self.map(works.into_iter().flatten())?.into_iter();
        Ok(counts.into_iter().map(|count| results.by_ref().take(count).collect()).collect())
    }

    /// Stages the sample. `None` for a group without live rows.
    fn guess<'a>(
        &self,
        rewriter: &Rewriter,
        large: &'a LargeGroups<'a>,
        sampled: impl Iterator<Item = TaskResult>,
    ) -> Result<Option<RoutedGroup<'a>>> {
        let share = ResourceBudget::one_thread(self.resources);
        let merged = rewriter.clusterer(share).empty_sample(1.0);
        let mut all_rows = 0;
        for done in sampled {
            let TaskResult::Sampled { sample, rows } = done else { return Err(unexpected_result()) };
            merged.merge(&sample)?;
            all_rows += rows;
        }
        if all_rows == 0 {
            return Ok(None);
        }
        let (shape, _) = GroupSource::new(rewriter, &large.group.files, share).shape(all_rows)?;
        let sample = merged.to_bytes()?;
        let spec = rewriter.spec.clone();
        let name = self.staging.write("sample-", sample.clone())?;
        let tree = Tree {
            spec,
            sample: name,
            file_rows: shape.file_rows,
            cell_rows: shape.cell_rows,
            corrections: Vec::new(),
            size: (0, 0),
        };
        let fitting = Fitting::new(tree.build(&sample)?, rewriter.spec.sizing);
        Ok(Some(RoutedGroup { large, first_tree: tree, fitting, staged: Vec::new(), read: Checksum::default() }))
    }
}
