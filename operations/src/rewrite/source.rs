//! A table's files as the rows to cluster. Their keys are read for the sample, and then the whole rows.

use std::iter::StepBy;
use std::ops::Range;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use skipping_core::backend::{DataFile, Partition};
use skipping_core::error::{Error, ErrorKind, Result};
use table_io::read::{FilePart, FileSet, PartRead, ReadRequest};
use table_io::write::{Checksum, Cube, WrittenFiles};
use zorder::{Sample, SplitTree};

use super::cluster::{Clusterer, FirstGuess, ResourceBudget, Routed};
use super::fit::probes;
use super::group::expected_files;
use super::load::Destination;
use super::rewriter::Rewriter;
use crate::listing::{bytes_of, total_rows};

/// The parts whose first rows are encoded to learn a row's size.
const TRIAL_PARTS: usize = 4;
const MAX_TRIAL_ROWS: u64 = 32_768;

/// A row's position has its part's number above this many bits: row 5 of part 2 is at `(2 << 36) + 5`. Parts can so be
/// read in any order, without knowing how many rows the earlier ones have.
pub(crate) const PART_POSITION_BITS: u32 = 36;

/// Consecutive parts of the files that are clustered together.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupSlice {
    pub(crate) files: Vec<DataFile>,
    /// The number of the first file's first part, among those of all files.
    first_part: u64,
    /// The parts of `files` that belong to it.
    parts: Range<usize>,
}

impl GroupSlice {
    /// Slices that each reach `bytes`, but for the last.
    pub(crate) fn cut(files: &[DataFile], bytes: u64) -> Vec<Self> {
        let mut slices = Vec::<Self>::new();
        let mut last_slice_bytes = bytes;
        let mut first_part = 0;
        for file in files {
            let part_count = FilePart::of([file]).count();
            for part in 0..part_count {
                match slices.last_mut() {
                    Some(last) if last_slice_bytes < bytes => {
                        if part == 0 {
                            last.files.push(file.clone());
                        }
                        last.parts.end += 1;
                    }
                    _ => {
                        slices.push(Self { files: vec![file.clone()], first_part, parts: part..part + 1 });
                        last_slice_bytes = 0;
                    }
                }
                last_slice_bytes += file.bytes / part_count as u64;
            }
            first_part += part_count as u64;
        }
        slices
    }
}

/// Reads the files of a group, or a slice of them, for a [`Clusterer`].
pub(crate) struct GroupSource<'a> {
    rewriter: &'a Rewriter<'a>,
    clusterer: Clusterer<'a>,
    files: FileSet<'a>,
    /// As in a [`GroupSlice`].
    first_part: u64,
    parts: Range<usize>,
    /// One part in this many is read.
    stride: usize,
}

impl<'a> GroupSource<'a> {
    pub(crate) fn new(rewriter: &'a Rewriter<'a>, files: FileSet<'a>, budget: ResourceBudget) -> Self {
        Self { rewriter, clusterer: rewriter.clusterer(budget), files, first_part: 0, parts: 0..usize::MAX, stride: 1 }
    }

    pub(crate) fn of_slice(rewriter: &'a Rewriter<'a>, slice: &'a GroupSlice, budget: ResourceBudget) -> Self {
        Self {
            first_part: slice.first_part,
            parts: slice.parts.clone(),
            ..Self::new(rewriter, FileSet::new(&slice.files), budget)
        }
    }

    /// Gives the checksum of the rows read, and the files written.
    pub(super) fn cluster(&self, partition: &Partition) -> Result<(Checksum, WrittenFiles)> {
        let Some(Routed { tree, cells, read }) = self.sample_and_route()? else { return Ok(Default::default()) };
        let cube = Cube::new(self.rewriter.spec.layout(self.rewriter.table));
        let written = self.clusterer.write(&tree, &cells, 0..tree.files().len(), partition, cube)?;
        Ok((read, written))
    }

    /// The bytes that a row would take once clustered, which its new neighbours decide. About `bytes` are
    /// read, and nothing is stored.
    pub(crate) fn measure_clustered_row(self, bytes: u64) -> Result<f64> {
        let stride = bytes_of(self.files.files).div_ceil(bytes).max(1) as usize;
        let subset = Self { stride, ..self };
        let Some(Routed { tree, cells, .. }) = subset.sample_and_route()? else { return Ok(0.0) };
        let measured = subset.clusterer.measure(&tree, &cells, probes(&tree))?;
        let measured_bytes: u64 = measured.iter().map(|&(_, bytes)| bytes).sum();
        let measured_rows: usize = measured.iter().map(|&(cell, _)| cells.rows(cell)).sum();
        Ok(measured_bytes as f64 / measured_rows.max(1) as f64)
    }

    /// `None` without live rows.
    fn sample_and_route(&self) -> Result<Option<Routed<Checksum>>> {
        let (sample, rows) = self.sample(self.sample_rate() * self.stride as f64)?;
        if rows == 0 {
            return Ok(None);
        }
        let FirstGuess { targets, memory } = self.first_guess(rows)?;
        let first_tree = SplitTree::build(sample, targets)?;
        let route = |to: &Destination, is_repeat| self.route(to, is_repeat);
        self.clusterer.route_to_fit(first_tree, memory, route).map(Some)
    }

    /// Each part, with the position of its first row. Both passes see the same rows at the same positions.
    fn parts(&self) -> impl Iterator<Item = (FilePart<'_>, u64)> + Send {
        let first_positions = (self.first_part..).map(|number| number << PART_POSITION_BITS);
        let all_parts = self.files.parts().zip(first_positions);
        all_parts.take(self.parts.end).skip(self.parts.start).step_by(self.stride)
    }

    /// Loads the parts, and gives each with the position of its first row.
    fn load<'r>(&'r self, request: ReadRequest<'r>) -> impl Iterator<Item = (PartRead<'r>, u64)> + Send {
        let requests = self.parts().map(move |(part, _)| (part, request));
        let positions = self.parts().map(|(_, position)| position);
        self.rewriter.reader.load(self.clusterer.budget.lanes, requests).zip(positions)
    }

    pub(crate) fn sample_rate(&self) -> f64 {
        self.clusterer
            .sample_rate(total_rows(self.files.files), expected_files(self.files.files, self.rewriter.spec.sizing))
    }

    /// Reads the key columns alone. Gives the sample and the number of live rows.
    pub(crate) fn sample(&self, rate: f64) -> Result<(Sample, u64)> {
        let Rewriter { table, resources, spec, .. } = self.rewriter;
        let sample = self.clusterer.empty_sample(rate);
        let fields = table.schema.project(&spec.key_columns(table));
        let parts = self.load(ReadRequest { fields: &fields, ..ReadRequest::default() });
        let rows = resources.pool.map(self.clusterer.budget.lanes, parts, |(part, mut position)| {
            part.read(&mut |batch| {
                sample.offer(&self.clusterer.keys_of(&batch)?, position)?;
                position += batch.num_rows() as u64;
                Ok(())
            })
        })?;
        Ok((sample, rows.iter().sum()))
    }

    /// How to cut this many live rows, going by a few of them.
    pub(crate) fn first_guess(&self, rows: u64) -> Result<FirstGuess> {
        // On a pool thread, whose allocator then reuses the trial's memory for the real work.
        self.rewriter.resources.pool.install(|| {
            let trial = self.trial_rows(rows * self.stride as u64)?;
            self.clusterer.first_guess(&trial, rows)
        })
    }

    /// The first rows of parts from across the group: about as many as a file will hold, if that is few.
    fn trial_rows(&self, rows: u64) -> Result<Vec<RecordBatch>> {
        let Rewriter { spec, reader, .. } = self.rewriter;
        let part_count = self.parts().count();
        let rows_per_file = rows / expected_files(self.files.files, spec.sizing).max(1);
        let rows_per_part = rows_per_file.div_ceil(part_count.min(TRIAL_PARTS) as u64).clamp(1, MAX_TRIAL_ROWS);
        let request = ReadRequest { limit: Some(rows_per_part), ..self.rewriter.whole_rows() };
        let parts_at = |places: StepBy<Range<usize>>| {
            let mut places = places.peekable();
            let chosen = self.parts().enumerate().filter(move |(place, _)| places.next_if_eq(place).is_some());
            reader.load(1, chosen.map(|(_, (part, _))| (part, request)))
        };
        // Of 100 parts, 0, 25, 50 and 75 are tried. A part may have no live rows, so the ones after it stand in.
        let step = part_count.div_ceil(TRIAL_PARTS).max(1);
        let mut trial = Vec::new();
        for (part, place) in parts_at((0..part_count).step_by(step)).zip((0..).step_by(step)) {
            let stand_ins = std::iter::once_with(|| parts_at((place + 1..place + step).step_by(1))).flatten();
            let mut candidates = std::iter::once(part).chain(stand_ins);
            trial.extend(candidates.find_map(|part| first_batch(part).transpose()).transpose()?);
        }
        Ok(trial)
    }

    /// Gives the checksum of the rows read. A repeat is no progress.
    pub(crate) fn route(&self, to: &Destination, is_repeat: bool) -> Result<Checksum> {
        let resources = self.rewriter.resources;
        let parts = self.load(self.rewriter.whole_rows());
        let checksums = resources.pool.map(self.clusterer.budget.lanes, parts, |(part, position)| {
            self.clusterer.route(to, position, |sink| {
                Rewriter::read(part, &mut |batch| {
                    resources.progress.advance(if is_repeat { 0 } else { batch.num_rows() });
                    sink(batch)
                })
            })
        })?;
        Ok(checksums.into_iter().collect())
    }
}

fn first_batch(part: PartRead) -> Result<Option<RecordBatch>> {
    let mut first = None;
    let result = part.read(&mut |batch| {
        first = Some(batch);
        Err(Error::new(ErrorKind::Cancelled, "one batch is enough"))
    });
    if first.is_some() { Ok(first) } else { result.map(|_| None) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_hold_every_part_once_under_its_own_number() {
        let file = |(number, mebibytes): (usize, u64)| DataFile {
            key: number.to_string(),
            bytes: mebibytes << 20,
            ..DataFile::default()
        };
        let files: Vec<_> = [1, 100, 0, 16, 17, 3, 3, 900, 2].into_iter().enumerate().map(file).collect();
        let numbered = |files: &[DataFile], first: u64| {
            FilePart::of(files).map(|part| part.file.key.clone()).zip(first..).collect::<Vec<_>>()
        };
        for mebibytes in [0, 1, 15, 40, 333, 5000] {
            let slices = GroupSlice::cut(&files, mebibytes << 20);
            let parts =
                slices.iter().flat_map(|slice| numbered(&slice.files, slice.first_part)[slice.parts.clone()].to_vec());
            assert_eq!(parts.collect::<Vec<_>>(), numbered(&files, 0));
        }
    }
}
