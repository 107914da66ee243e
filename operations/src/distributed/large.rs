//! Clustering groups that are too large for one task, into exactly the layout that one machine would give them.
//!
//! Once the keys are sampled, tasks route the rows to cells in staged files, probe the size of some cells, and
//! finish the cells as files. Each stage serves all groups of a wave at once.

use std::ops::Range;

use skipping_core::backend::NewFile;
use skipping_core::error::Result;
use table_io::read::FileSet;
use table_io::write::{Checksum, Cube, WrittenFiles};

use super::driver::{Driver, unexpected_result};
use super::staging::{StagedCells, StagedPiece};
use super::task::{TaskResult, Tree, Work};
use crate::rewrite::{CellLoad, FitStep, Fitting, Group, GroupSlice, GroupSource, ResourceBudget, Rewriter};

/// A probing task has at least this many cells, where there are that many.
const CELLS_PER_PROBE: usize = 4;

/// A group that takes several tasks, with the slice that each of them reads.
pub(super) struct LargeGroup<'a> {
    /// Its place in the wave.
    pub(super) place: usize,
    pub(super) group: &'a Group,
    pub(super) slices: Vec<GroupSlice>,
}

/// A large group on its way to being written.
struct RoutedGroup<'a> {
    large: &'a LargeGroup<'a>,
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
    fn next_tasks(&mut self, driver: &Driver) -> Vec<Work> {
        let slices = &self.large.slices;
        match self.fitting.next_step() {
            FitStep::Route => {
                driver.staging.discard_cells(self.staged.drain(..));
                slices.iter().map(|slice| Work::Route { tree: self.tree(), slice: slice.clone() }).collect()
            }
            FitStep::Measure(chosen) => {
                let probe = |cells: &[usize]| {
                    let pieces = cells.iter().flat_map(|&cell| self.pieces_of(cell..cell + 1)).collect();
                    Work::Probe { tree: self.tree(), chosen: cells.to_vec(), pieces }
                };
                let cells_per_task = chosen.len().div_ceil(slices.len()).max(CELLS_PER_PROBE);
                chosen.chunks(cells_per_task).map(probe).collect()
            }
            FitStep::Write => Vec::new(),
        }
    }

    fn take_results(&mut self, results: impl Iterator<Item = TaskResult>) -> Result<()> {
        let mut all_loads = Vec::new();
        let mut all_read = Checksum::default();
        for result in results {
            match result {
                TaskResult::Probed(cell_bytes) => self.fitting.measured(cell_bytes),
                TaskResult::Routed { cells, loads, read } => {
                    self.staged.push(cells);
                    all_loads.resize(loads.len(), CellLoad::default());
                    for (total, load) in all_loads.iter_mut().zip(loads) {
                        total.add(load);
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

    /// Each task writes consecutive files: 10 files over 3 tasks are 0..3, 3..6 and 6..10.
    fn finishing_tasks(&self, cube: Cube) -> Vec<Work> {
        let cells_of_file = self.fitting.tree.files();
        let file_count = cells_of_file.len();
        let task_count = file_count.min(self.large.slices.len());
        let finish = |task: usize| {
            let files = file_count * task / task_count..file_count * (task + 1) / task_count;
            let cells = cells_of_file[files.start].start..cells_of_file[files.end - 1].end;
            let pieces = self.pieces_of(cells).collect();
            Work::Finish { tree: self.tree(), files, pieces, partition: self.large.group.partition.clone(), cube }
        };
        (0..task_count).map(finish).collect()
    }

    /// The files of the finishing tasks, if together they hold the rows that the routing tasks read.
    fn verified_files(&self, rewriter: &Rewriter, results: Vec<TaskResult>) -> Result<Vec<NewFile>> {
        let mut all_written = Vec::new();
        for result in results {
            let TaskResult::Finished(written) = result else { return Err(unexpected_result()) };
            all_written.push(written);
        }
        WrittenFiles::from_iter(all_written).verified(&self.read, &rewriter.fields)
    }
}

impl Driver<'_> {
    /// Takes the result of sampling each slice, and gives each group's place and files.
    pub(super) fn cluster(
        &self,
        rewriter: &Rewriter,
        large: &[LargeGroup],
        mut sample_results: impl Iterator<Item = TaskResult>,
    ) -> Result<Vec<(usize, Vec<NewFile>)>> {
        let mut groups = Vec::new();
        for group in large {
            let results = sample_results.by_ref().take(group.slices.len());
            if let Some(routed) = self.plan_first_tree(rewriter, group, results)? {
                groups.push(routed);
            }
        }
        loop {
            let tasks_by_group: Vec<_> = groups.iter_mut().map(|group| group.next_tasks(self)).collect();
            if tasks_by_group.iter().all(Vec::is_empty) {
                break;
            }
            for (group, results) in groups.iter_mut().zip(self.run_stage_by_group(tasks_by_group)?) {
                group.take_results(results.into_iter())?;
            }
        }
        let layout = rewriter.spec.layout(self.table.info());
        let finishing_tasks = groups.iter().map(|group| group.finishing_tasks(Cube::new(layout))).collect();
        let finished = self.run_stage_by_group(finishing_tasks)?;
        let mut files_by_place = Vec::new();
        for (group, results) in groups.iter().zip(finished) {
            files_by_place.push((group.large.place, group.verified_files(rewriter, results)?));
        }
        Ok(files_by_place)
    }

    /// Runs the work of every group as one stage.
    fn run_stage_by_group(&self, tasks_by_group: Vec<Vec<Work>>) -> Result<Vec<Vec<TaskResult>>> {
        let counts: Vec<usize> = tasks_by_group.iter().map(Vec::len).collect();
        let mut results = self.run_stage(tasks_by_group.into_iter().flatten())?.into_iter();
        Ok(counts.into_iter().map(|count| results.by_ref().take(count).collect()).collect())
    }

    /// Stages the sample. `None` for a group without live rows.
    fn plan_first_tree<'a>(
        &self,
        rewriter: &Rewriter,
        large: &'a LargeGroup<'a>,
        sample_results: impl Iterator<Item = TaskResult>,
    ) -> Result<Option<RoutedGroup<'a>>> {
        let budget = ResourceBudget::one_thread(self.resources);
        let merged = rewriter.clusterer(budget).empty_sample(1.0);
        let mut all_rows = 0;
        for result in sample_results {
            let TaskResult::Sampled { sample, rows } = result else { return Err(unexpected_result()) };
            merged.merge(&sample)?;
            all_rows += rows;
        }
        if all_rows == 0 {
            return Ok(None);
        }
        let targets =
            GroupSource::new(rewriter, FileSet::new(&large.group.files), budget).first_guess(all_rows)?.targets;
        let sample = merged.to_bytes()?;
        let spec = rewriter.spec.clone();
        let name = self.staging.write("sample-", sample.clone())?;
        let tree = Tree {
            spec,
            sample: name,
            file_rows: targets.file_rows,
            cell_rows: targets.cell_rows,
            corrections: Vec::new(),
            size: (0, 0),
        };
        let fitting = Fitting::new(tree.build(&sample)?, rewriter.spec.sizing);
        Ok(Some(RoutedGroup { large, first_tree: tree, fitting, staged: Vec::new(), read: Checksum::default() }))
    }
}
