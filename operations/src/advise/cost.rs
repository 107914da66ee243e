//! Whether new keys, the table's present ones, or none are worth their rewrite.

use std::collections::BTreeSet;

use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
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

/// A rewrite must be paid back, byte for byte, within this many runs of the workload.
const PAYBACK_RUNS: f64 = 10.0;

/// What is read whole, to learn how large rows are in their new order.
const REHEARSAL_BYTES: u64 = 256 << 20;

/// What an incremental OPTIMIZE by some keys would do.
pub(super) struct Prediction {
    pub(super) spec: ClusteringSpec,
    pub(super) bytes_read: f64,
    pub(super) bytes_to_rewrite: u64,
}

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
        let share = |spec| self.search.share_read(Some(spec));
        let now = self.search.share_read(None);
        let held_share = current_keys.map_or(f64::INFINITY, |current_keys| share(&current_keys.spec));
        let better = best.map(|best| (best, share(best))).filter(|&(_, own)| own < WORTH_CHANGING_KEYS * held_share);
        let gains_now = better.is_some_and(|(_, own)| own < WORTH_CLUSTERING * now);
        let may_replace = current_keys.is_some_and(|current_keys| current_keys.owner == Owner::Maintain);
        let challenger = match better {
            Some((spec, _)) if gains_now || may_replace => Some(self.predict(spec)?),
            _ => None,
        };
        if gains_now && challenger.as_ref().is_some_and(|own| self.pays(own)) {
            return Ok((challenger, "the gain outweighs the rewrite"));
        }
        if let Some(current_keys) = current_keys {
            let may_stay = current_keys.is_binding || held_share < WORTH_CLUSTERING * now;
            let outcome = may_stay.then(|| self.predict(&current_keys.spec)).transpose()?;
            // Keys that the files do not follow yet, as after a run that had no room, have no head start.
            let costs_no_more = |(new, old): (&Prediction, &Prediction)| new.bytes_to_rewrite <= old.bytes_to_rewrite;
            if may_replace && challenger.as_ref().zip(outcome.as_ref()).is_some_and(costs_no_more) {
                return Ok((challenger, "they serve better than the table's present ones, for no more rewriting"));
            }
            return Ok(match outcome.filter(|outcome| current_keys.is_binding || self.pays(outcome)) {
                Some(outcome) => (Some(outcome), current_keys.reason()),
                None => (None, "clustering again by the keys of the last OPTIMIZE would gain too little"),
            });
        }
        let reason = match challenger {
            _ if self.mix.columns.is_empty() => "no query is known that filters the table",
            Some(_) => "the gain would not outweigh the rewrite",
            None => "no keys would save a tenth of the bytes read",
        };
        Ok((None, reason))
    }

    fn pays(&self, outcome: &Prediction) -> bool {
        let saved = PAYBACK_RUNS * self.mix.weight() * (self.unclustered - outcome.bytes_read);
        outcome.bytes_read < WORTH_CLUSTERING * self.unclustered
            && (saved >= outcome.bytes_to_rewrite as f64 || self.mix.evidence == Evidence::Data)
    }

    fn predict(&self, spec: &ClusteringSpec) -> Result<Prediction> {
        let Self { table, files, columns, search: KeySearch { resources, replay, sampled: whole }, .. } = *self;
        let groups = OptimizePlan::of_files(table.info(), spec.clone(), files.iter().cloned(), false, None)?.groups;
        let rewritten: Vec<DataFile> = groups.iter().flat_map(|group| group.files.clone()).collect();
        let keys: BTreeSet<&String> = rewritten.iter().map(|file| &file.key).collect();
        let others: Vec<DataFile> = files.iter().filter(|file| !keys.contains(&file.key)).cloned().collect();
        let mut bytes_read = replay.with_statistics(&others, whole);

        let busiest = if replay.is_empty() { Vec::new() } else { replay.busiest(&groups) };
        let sampled = GroupSample::draw(table, resources, &busiest, columns, &replay.table.selection, spec)?;
        let rewriter = Rewriter::new(table, resources, spec)?;
        let mut before = 0.0;
        let mut after = 0.0;
        for group in &sampled {
            let files = &busiest[group.place].0.files;
            let row_bytes = GroupSource::new(&rewriter, files, ResourceBudget::all(resources))
                .rehearse(REHEARSAL_BYTES / sampled.len() as u64)?;
            before += group.weight * replay.with_statistics(files, &sampled);
            after += group.weight * replay.mean_bytes(&group.clustered(spec, row_bytes));
        }
        // The groups that were not sampled are taken to gain as much as those that stand for them.
        let is_whole = busiest.len() == groups.len() || before == 0.0;
        bytes_read += after * if is_whole { 1.0 } else { replay.with_statistics(&rewritten, &sampled) / before };
        Ok(Prediction { spec: spec.clone(), bytes_read, bytes_to_rewrite: groups.iter().map(Group::bytes).sum() })
    }
}
