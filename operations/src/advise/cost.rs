//! Whether new keys, the table's present ones, or none are worth their rewrite.
//!
//! What is weighed is time: see [`Replay::cost_of`](super::replay::Replay::cost_of).

use std::collections::BTreeSet;

use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
use table_io::read::FileSet;
use table_io::source::DynBackend;

use super::keys::{CurrentKeys, Owner};
use super::sample::GroupSample;
use super::search::KeySearch;
use super::simulate::Simulation;
use super::targets::{PAYBACK_RUNS, Targets};
use super::{Evidence, HeldOut};
use crate::rewrite::{ClusteringSpec, Group, GroupSource, ResourceBudget, Rewriter};

/// New keys must leave at most this share of the workload's time, and of the bytes read under the table's present keys.
const WORTH_CLUSTERING: f64 = 0.9;
const WORTH_CHANGING_KEYS: f64 = 0.75;
/// Less still under a fitted layout, since one day's favourite constants would otherwise replace the day's before.
const WORTH_REFITTING: f64 = 2.0 / 3.0;
/// What is read whole, to learn how large rows are in their new order.
const REHEARSAL_BYTES: u64 = 64 << 20;

/// What `maintain` would do to follow an order.
pub(super) struct Prediction {
    pub(super) spec: ClusteringSpec,
    pub(super) groups: Vec<Group>,
    pub(super) bytes_read: f64,
    /// The cost of a run of the workload now, and how much of it the rewrite saves.
    cost: f64,
    saving: f64,
}

impl Prediction {
    pub(super) fn bytes_to_rewrite(&self) -> u64 {
        self.groups.iter().map(Group::bytes).sum()
    }
}

/// Weighs what clustering would save in reads against what it would rewrite.
pub(super) struct CostModel<'a> {
    pub(super) table: &'a DynBackend,
    /// The columns to sample.
    pub(super) columns: &'a [ColumnId],
    pub(super) evidence: Evidence,
    pub(super) held_out: Option<HeldOut>,
    pub(super) search: KeySearch<'a>,
    pub(super) targets: &'a Targets<'a>,
}

impl CostModel<'_> {
    /// The order to cluster by, if any, and why.
    pub(super) fn weigh(
        &self,
        best: Option<&ClusteringSpec>,
        current_keys: Option<&CurrentKeys>,
    ) -> Result<(Option<Prediction>, &'static str)> {
        let may_replace = current_keys.is_some_and(|current| current.owner == Owner::Maintain);
        let mut challenger = None;
        if let Some(best) = best
            && self.beats(best, current_keys)?
        {
            let gains_now = self.would_gain(best)?;
            if gains_now || may_replace {
                let prediction = self.predict(best, self.targets.worthwhile(best)?)?;
                if gains_now && self.pays(&prediction) {
                    return Ok((Some(prediction), "the gain outweighs the rewrite"));
                }
                challenger = Some(prediction);
            }
        }

        if let Some(current) = current_keys {
            if current.is_binding || self.would_gain(&current.spec)? {
                let spec = &current.spec;
                let groups = if may_replace { self.targets.worthwhile(spec)? } else { self.targets.all_due(spec)? };
                let incumbent = self.predict(spec, groups)?;
                // Keys that the files do not follow yet, as after a run that had no room, have no head start.
                let costs_no_more =
                    challenger.as_ref().is_some_and(|new| new.bytes_to_rewrite() <= incumbent.bytes_to_rewrite());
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
            _ if self.search.replay.is_empty() => "no query is known that filters the table",
            Some(_) => "the gain would not outweigh the rewrite",
            None => "no keys would save the queries a tenth of their time",
        };
        Ok((None, reason))
    }

    fn beats(&self, best: &ClusteringSpec, current_keys: Option<&CurrentKeys>) -> Result<bool> {
        let Some(current) = current_keys else { return Ok(true) };
        // A fitted layout has seen these very queries, and the present one has not.
        let share_under_best = match self.held_out.filter(|_| best.fitted.is_some()) {
            Some(held_out) => held_out.share_read_fitted,
            None => self.search.share_read_exactly(best)?,
        };
        let margin = if current.spec.fitted.is_some() { WORTH_REFITTING } else { WORTH_CHANGING_KEYS };
        Ok(share_under_best < margin * self.search.share_read_exactly(&current.spec)?)
    }

    /// Whether the sampled groups would cost less under an order than they do now, if rows kept their size.
    fn would_gain(&self, spec: &ClusteringSpec) -> Result<bool> {
        let KeySearch { replay, samples, .. } = self.search;
        let mut surplus = 0.0;
        for group in samples {
            let clustered = replay.cost(&Simulation::of(group).files(spec)?);
            surplus += group.weight * (WORTH_CLUSTERING * replay.cost_now(group) - clustered);
        }
        Ok(surplus > 0.0)
    }

    fn pays(&self, prediction: &Prediction) -> bool {
        let is_paid_back = PAYBACK_RUNS * prediction.saving >= prediction.bytes_to_rewrite() as f64;
        prediction.saving > (1.0 - WORTH_CLUSTERING) * prediction.cost
            && (is_paid_back || self.evidence == Evidence::Data)
    }

    fn predict(&self, spec: &ClusteringSpec, groups: Vec<Group>) -> Result<Prediction> {
        let KeySearch { resources, replay, samples: table_samples } = self.search;
        let rewritten: Vec<DataFile> = groups.iter().flat_map(|group| group.files.clone()).collect();
        let rewritten_keys: BTreeSet<&String> = rewritten.iter().map(|file| &file.key).collect();
        let untouched: Vec<DataFile> =
            self.targets.files.iter().filter(|file| !rewritten_keys.contains(&file.key)).cloned().collect();

        let busiest = if replay.is_empty() { Vec::new() } else { replay.busiest(&groups) };
        let drawn;
        let samples = if untouched.is_empty() && is_sampled(&busiest, table_samples, spec) {
            table_samples
        } else {
            drawn = GroupSample::draw(self.table, resources, &busiest, self.columns, &replay.table.selection, spec)?;
            &drawn
        };

        let rewriter = Rewriter::new(self.table, resources, spec)?;
        let [mut read_before, mut read_after, mut cost_before, mut cost_after] = [0.0; 4];
        for group in samples {
            let files = &busiest[group.place].0.files;
            let source = GroupSource::new(&rewriter, FileSet::new(files), ResourceBudget::all(resources));
            let row_bytes = source.measure_clustered_row(REHEARSAL_BYTES / samples.len() as u64)?;
            let clustered = Simulation::of(group).with_row_bytes(spec, row_bytes).files(spec)?;
            let clustered_files: Vec<DataFile> = clustered.iter().map(|sketch| sketch.file.clone()).collect();
            read_before += group.weight * replay.with_statistics(files, samples);
            read_after += group.weight * replay.mean_bytes(&clustered_files);
            // Keys must earn their keep by what they skip, not by a better codec.
            let shrinkage = (group.bytes as f64 / (group.rows as f64 * row_bytes).max(1.0)).max(1.0);
            cost_before += group.weight * replay.cost_now(group);
            cost_after += group.weight * shrinkage * replay.cost(&clustered);
        }

        // The groups that were not sampled are taken to gain as much as those that stand for them.
        let needs_no_scaling = busiest.len() == groups.len() || read_before == 0.0;
        let scale = if needs_no_scaling { 1.0 } else { replay.with_statistics(&rewritten, samples) / read_before };
        Ok(Prediction {
            spec: spec.clone(),
            bytes_read: replay.with_statistics(&untouched, table_samples) + scale * read_after,
            cost: replay.cost_by_metadata(&untouched) + scale * cost_before,
            saving: scale * (cost_before - cost_after),
            groups,
        })
    }
}

/// Whether the samples are of just these groups, and have the columns that an order needs.
fn is_sampled(groups: &[(&Group, f64)], samples: &[GroupSample], spec: &ClusteringSpec) -> bool {
    let is_of = |(place, (&(group, weight), sample)): (usize, (&(&Group, f64), &GroupSample))| {
        let has_keys = spec.tree_columns().iter().all(|&column| sample.column(column).is_some());
        let is_same = (&sample.partition, sample.bytes, sample.place) == (&group.partition, group.bytes(), place);
        is_same && sample.weight == weight && has_keys
    };
    groups.len() == samples.len() && groups.iter().zip(samples).enumerate().all(is_of)
}
