//! Whether new keys, the table's present ones, or none are worth their rewrite.

use std::collections::BTreeSet;

use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
use table_io::read::FileSet;
use table_io::source::DynBackend;

use super::Evidence;
use super::keys::{CurrentKeys, Owner};
use super::query_mix::QueryMix;
use super::sample::GroupSample;
use super::search::KeySearch;
use crate::optimize::OptimizePlan;
use crate::rewrite::{ClusteringSpec, Group, GroupSource, ResourceBudget, Rewriter};

/// New keys must leave at most this share of the bytes read, and of those read under the table's present keys.
const WORTH_CLUSTERING: f64 = 0.9;
const WORTH_CHANGING_KEYS: f64 = 0.75;

/// A rewrite must be paid back, byte for byte, within this many runs of the workload. If a run makes 20 reads,
/// rewriting 100 GB must save each of them 0.5 GB.
const PAYBACK_RUNS: f64 = 10.0;

/// What is read whole, to learn how large rows are in their new order.
const REHEARSAL_BYTES: u64 = 256 << 20;

/// What an incremental OPTIMIZE by some keys would do.
pub(super) struct Prediction {
    pub(super) spec: ClusteringSpec,
    pub(super) bytes_read: f64,
    pub(super) bytes_to_rewrite: u64,
}

/// Weighs what clustering would save in reads against what it would rewrite.
pub(super) struct CostModel<'a> {
    pub(super) table: &'a DynBackend,
    pub(super) files: &'a [DataFile],
    /// The columns to sample.
    pub(super) columns: &'a [ColumnId],
    pub(super) mix: &'a QueryMix,
    pub(super) search: KeySearch<'a>,
    /// What a query reads if the rows stay as they are, but get their statistics.
    pub(super) unclustered: f64,
}

impl CostModel<'_> {
    /// The order to cluster by, if any, and why.
    pub(super) fn weigh(
        &self,
        best: Option<&ClusteringSpec>,
        current_keys: Option<&CurrentKeys>,
    ) -> Result<(Option<Prediction>, &'static str)> {
        // Keys must earn their keep by what they skip, not by a better codec: so these are shares, not bytes.
        let share_under = |spec| self.search.share_read(Some(spec));
        let share_now = self.search.share_read(None);
        let share_under_current = current_keys.map_or(f64::INFINITY, |current| share_under(&current.spec));
        let may_replace = current_keys.is_some_and(|current| current.owner == Owner::Maintain);

        let mut challenger = None;
        if let Some(best) = best {
            let share_under_best = share_under(best);
            let beats_current_keys = share_under_best < WORTH_CHANGING_KEYS * share_under_current;
            let gains_now = share_under_best < WORTH_CLUSTERING * share_now;
            if beats_current_keys && (gains_now || may_replace) {
                let prediction = self.predict(best)?;
                if gains_now && self.pays(&prediction) {
                    return Ok((Some(prediction), "the gain outweighs the rewrite"));
                }
                challenger = Some(prediction);
            }
        }
        if let Some(current) = current_keys {
            let may_stay = current.is_binding || share_under_current < WORTH_CLUSTERING * share_now;
            if may_stay {
                let incumbent = self.predict(&current.spec)?;
                // Keys that the files do not follow yet, as after a run that had no room, have no head start.
                let costs_no_more =
                    challenger.as_ref().is_some_and(|new| new.bytes_to_rewrite <= incumbent.bytes_to_rewrite);
                if may_replace && costs_no_more {
                    return Ok((challenger, "they serve better than the table's present ones, for no more rewriting"));
                }
                if current.is_binding || self.pays(&incumbent) {
                    return Ok((Some(incumbent), current.reason()));
                }
            }
            return Ok((None, "clustering again by the keys of the last OPTIMIZE would gain too little"));
        }
        let reason = match challenger {
            _ if self.mix.columns.is_empty() => "no query is known that filters the table",
            Some(_) => "the gain would not outweigh the rewrite",
            None => "no keys would save a tenth of the bytes read",
        };
        Ok((None, reason))
    }

    fn pays(&self, prediction: &Prediction) -> bool {
        let saved = PAYBACK_RUNS * self.mix.weight() * (self.unclustered - prediction.bytes_read);
        prediction.bytes_read < WORTH_CLUSTERING * self.unclustered
            && (saved >= prediction.bytes_to_rewrite as f64 || self.mix.evidence == Evidence::Data)
    }

    fn predict(&self, spec: &ClusteringSpec) -> Result<Prediction> {
        let Self { table, files, columns, .. } = *self;
        let KeySearch { resources, replay, samples: table_samples } = self.search;
        let groups = OptimizePlan::of_files(table.info(), spec.clone(), files.iter().cloned(), false, None)?.groups;
        let rewritten: Vec<DataFile> = groups.iter().flat_map(|group| group.files.clone()).collect();
        let rewritten_keys: BTreeSet<&String> = rewritten.iter().map(|file| &file.key).collect();
        let untouched: Vec<DataFile> =
            files.iter().filter(|file| !rewritten_keys.contains(&file.key)).cloned().collect();
        let mut bytes_read = replay.with_statistics(&untouched, table_samples);

        let busiest = if replay.is_empty() { Vec::new() } else { replay.busiest(&groups) };
        let samples = GroupSample::draw(table, resources, &busiest, columns, &replay.table.selection, spec)?;
        let rewriter = Rewriter::new(table, resources, spec)?;
        let mut read_before = 0.0;
        let mut read_after = 0.0;
        for group in &samples {
            let files = &busiest[group.place].0.files;
            let source = GroupSource::new(&rewriter, FileSet::new(files), ResourceBudget::all(resources));
            let row_bytes = source.measure_clustered_row(REHEARSAL_BYTES / samples.len() as u64)?;
            read_before += group.weight * replay.with_statistics(files, &samples);
            read_after += group.weight * replay.mean_bytes(&group.clustered(spec, row_bytes));
        }
        // The groups that were not sampled are taken to gain as much as those that stand for them.
        let needs_no_scaling = busiest.len() == groups.len() || read_before == 0.0;
        let scale = if needs_no_scaling { 1.0 } else { replay.with_statistics(&rewritten, &samples) / read_before };
        bytes_read += read_after * scale;
        let bytes_to_rewrite = groups.iter().map(Group::bytes).sum();
        Ok(Prediction { spec: spec.clone(), bytes_read, bytes_to_rewrite })
    }
}
