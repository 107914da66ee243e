//! What queries read of real or simulated files, by the same evaluator that skips them in a scan.

use std::collections::HashMap;
use std::sync::Arc;

use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::predicate::{Filter, Verdict};
use skipping_core::stats::ColumnStats;

use super::sample::{GroupSample, Sketch};
use crate::listing::{bytes_of, judge};
use crate::rewrite::Group;

/// Past this many files, an even choice of them stands for all.
const MAX_FILES: usize = 8192;

/// The groups that are sampled.
const MAX_GROUPS: usize = 8;

/// What an engine spends on a file besides reading it, as the bytes of a file that take it as long: to open one on a disk
/// or in a bucket, and to pass one by in the table's metadata. docs/predictive.md has the measurements.
const LOCAL_OPEN_BYTES: u64 = 256 << 10;
const DISTANT_OPEN_BYTES: u64 = 4 << 20;
const LIST_BYTES: u64 = 16 << 10;
/// What a LIMIT without an order reads at most.
const LIMIT_BYTES: u64 = 1 << 20;

/// What each file costs beside its bytes, and the reads that no statistic helps.
#[derive(Clone, Copy, Default)]
pub(super) struct Overheads {
    open: f64,
    list: f64,
    full_scans: f64,
    /// The reads under a LIMIT alone, for each byte of the table. Any file may be the one that they read.
    limited_by_byte: f64,
}

impl Overheads {
    /// Whoever sets a size below what suits the store wants files of that size, so they cost no more than they hold.
    pub(super) fn new(table: &TableInfo, file_size: u64, table_bytes: u64, full_scans: f64, limited: f64) -> Self {
        let open = if table.is_local() { LOCAL_OPEN_BYTES } else { DISTANT_OPEN_BYTES };
        Self {
            open: open.min(file_size / 4) as f64,
            list: LIST_BYTES.min(file_size / 256) as f64,
            full_scans,
            limited_by_byte: limited / table_bytes.max(1) as f64,
        }
    }
}

/// A workload's filters, ready to be judged against any list of files.
#[derive(Clone)]
pub(super) struct Replay<'a> {
    pub(super) table: &'a TableInfo,
    /// Each query with its weight.
    pub(super) queries: Arc<Vec<(Filter, f64)>>,
    pub(super) overheads: Overheads,
}

impl<'a> Replay<'a> {
    pub(super) fn new(table: &'a TableInfo, queries: Vec<(Filter, f64)>) -> Self {
        Self { table, queries: Arc::new(queries), overheads: Overheads::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queries.is_empty()
    }

    /// The bytes that each query reads.
    pub(super) fn bytes(&self, files: &[DataFile]) -> Vec<f64> {
        let chosen = || files.iter().step_by(files.len().div_ceil(MAX_FILES).max(1));
        let scale = bytes_of(files) as f64 / chosen().map(|file| file.bytes).sum::<u64>().max(1) as f64;
        let read = |(filter, _): &(Filter, f64)| {
            let kept = chosen().filter(|file| judge(self.table, Some(filter), file) != Verdict::None);
            scale * kept.map(|file| file.bytes).sum::<u64>() as f64
        };
        self.queries.iter().map(read).collect()
    }

    /// The weighted mean of a figure for each query, over the queries that `counts`.
    pub(super) fn mean_of(&self, figures: &[f64], counts: impl Fn(&Filter) -> bool) -> f64 {
        let counted = self.queries.iter().zip(figures).filter(|((filter, _), _)| counts(filter));
        let mut weighted_sum = 0.0;
        let mut total_weight = 0.0;
        for ((_, weight), figure) in counted {
            weighted_sum += weight * figure;
            total_weight += weight;
        }
        if total_weight > 0.0 { weighted_sum / total_weight } else { 0.0 }
    }

    pub(super) fn mean_bytes(&self, files: &[DataFile]) -> f64 {
        self.mean_of(&self.bytes(files), |_| true)
    }

    /// The time that a run of the whole workload spends on a file, in bytes. It has one row group if none is given.
    pub(super) fn cost_of(&self, file: &DataFile, row_groups: &[DataFile]) -> f64 {
        let Overheads { open, list, full_scans, limited_by_byte } = self.overheads;
        let limited = limited_by_byte * file.bytes as f64;
        let mut cost =
            full_scans * (list + open + file.bytes as f64) + limited * (open + file.bytes.min(LIMIT_BYTES) as f64);
        for (filter, weight) in self.queries.iter() {
            let is_read = |part: &&DataFile| judge(self.table, Some(filter), part) != Verdict::None;
            cost += weight * list;
            if is_read(&file) {
                let of_row_groups = row_groups.iter().filter(is_read).map(|row_group| row_group.bytes).sum();
                cost += weight * (open + if row_groups.is_empty() { file.bytes } else { of_row_groups } as f64);
            }
        }
        cost
    }

    pub(super) fn cost<'f>(&self, sketches: impl IntoIterator<Item = &'f Sketch>) -> f64 {
        sketches.into_iter().map(|sketch| self.cost_of(&sketch.file, &sketch.row_groups)).sum()
    }

    /// The cost of a sampled group as it is.
    pub(super) fn cost_now(&self, group: &GroupSample) -> f64 {
        let sampled_bytes: u64 = group.files.iter().map(|sketch| sketch.file.bytes).sum();
        self.cost(&group.files) * group.bytes as f64 / sampled_bytes.max(1) as f64
    }

    /// The cost of files that only their metadata is known of.
    pub(super) fn cost_by_metadata(&self, files: &[DataFile]) -> f64 {
        let step = files.len().div_ceil(MAX_FILES).max(1);
        step as f64 * files.iter().step_by(step).map(|file| self.cost_of(file, &[])).sum::<f64>()
    }

    /// The reads that open a file without wanting all of it. Only they can gain from its rewrite.
    pub(super) fn reads_in_vain(&self, file: &DataFile) -> f64 {
        let on_a_border =
            self.queries.iter().filter(|(filter, _)| judge(self.table, Some(filter), file) == Verdict::Some);
        on_a_border.map(|(_, weight)| weight).sum()
    }

    /// The mean bytes read once these files have the statistics that they lack. Those that were not sampled
    /// are taken to gain as much as those that were.
    pub(super) fn with_statistics(&self, files: &[DataFile], samples: &[GroupSample]) -> f64 {
        let guessed = samples
            .iter()
            .flat_map(|group| group.files.iter().map(|Sketch { file, .. }| (&file.key, (file, group.weight))));
        let guessed: HashMap<&String, (&DataFile, f64)> = guessed.collect();
        let pair = |file: &DataFile| {
            let &(guess, weight) = guessed.get(&file.key)?;
            let weighted = DataFile { bytes: (file.bytes as f64 * weight) as u64, ..file.clone() };
            Some((weighted.clone(), with_guessed_stats(weighted, guess)))
        };
        let (before, after): (Vec<_>, Vec<_>) = files.iter().filter_map(pair).unzip();
        match self.mean_bytes(&before) {
            0.0 => self.mean_bytes(files),
            before => self.mean_bytes(files) * self.mean_bytes(&after) / before,
        }
    }

    /// A few groups, each as likely to be among them as the queries read of it, with how many it stands for.
    pub(super) fn busiest<'g>(&self, groups: &'g [Group]) -> Vec<(&'g Group, f64)> {
        if groups.len() <= MAX_GROUPS {
            return groups.iter().map(|group| (group, 1.0)).collect();
        }
        let mut by_bytes: Vec<(&Group, f64)> =
            groups.iter().map(|group| (group, self.mean_bytes(&group.files) + 1.0)).collect();
        by_bytes.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut bytes_left = by_bytes.iter().map(|(_, bytes)| bytes).sum::<f64>();
        let mut chosen = Vec::new();
        let mut rest = by_bytes.into_iter().peekable();
        // One that is certain to be drawn stands for itself alone.
        while let Some((group, bytes)) = rest.next_if(|(_, bytes)| {
            chosen.len() + 1 < MAX_GROUPS && *bytes >= bytes_left / (MAX_GROUPS - chosen.len()) as f64
        }) {
            chosen.push((group, 1.0));
            bytes_left -= bytes;
        }
        // The others lie end to end, and one is drawn at every step. One of a quarter of a step stands for 4.
        let step = bytes_left / (MAX_GROUPS - chosen.len()) as f64;
        let mut reached = 0.5f64;
        for (group, bytes) in rest {
            let before = reached.floor();
            reached += bytes / step;
            if reached.floor() > before {
                chosen.push((group, step / bytes));
            }
        }
        chosen
    }
}

/// A file with the sample's statistics wherever it has no bounds of its own.
fn with_guessed_stats(file: DataFile, guess: &DataFile) -> DataFile {
    let bounded = file.stats.iter().filter(|(_, stats)| stats.is_bounded(file.rows));
    let mut stats = guess.stats.clone();
    for (&id, stored) in bounded {
        let nan_count = stored.nan_count.or(stats.get(&id).and_then(|guess| guess.nan_count));
        stats.insert(id, ColumnStats { nan_count, ..stored.clone() });
    }
    DataFile { stats, ..file }
}
