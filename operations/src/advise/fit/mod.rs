//! A layout that is fitted to the queries, and whether it beats plain keys on queries that it has not seen.

mod ladder;
mod outlook;
mod patterns;

use std::collections::{BTreeMap, BTreeSet};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::Result;
use skipping_core::predicate::Filter;
use skipping_core::schema::ColumnId;
use skipping_core::value::Value;
use zorder::Demand;

use super::HeldOut;
use super::query_mix::{Example, QueryMix, REPLAYED};
use super::replay::Replay;
use super::sample::GroupSample;
use super::search::KeySearch;
use crate::listing::total_rows;
use crate::rewrite::{ClusteringSpec, Fitted, STRAY_ROWS_ONE_IN, newest_start};
use ladder::Ladder;
pub(super) use outlook::Outlook;
use patterns::{Probed, patterns};

/// Each key costs a rewrite some time and memory.
const MAX_KEYS: usize = 8;
/// The zones of a test at first. They are halved until the property is no longer than this.
const DETAIL: f64 = 64.0;
const MAX_PROPERTY_BYTES: usize = 16 << 10;

/// A workload's queries as footprints on the columns that could be cut.
pub(super) struct Fitter<'a> {
    table: &'a TableInfo,
    examples: Vec<Example>,
    probed: Vec<Probed>,
    ladders: BTreeMap<ColumnId, Ladder>,
    /// The keys, and then the partition columns.
    columns: Vec<ColumnId>,
    newest: Vec<Option<f64>>,
    fingerprint: u32,
}

/// The greatest value that a column has, but for stray rows.
pub(super) fn newest(
    table: &TableInfo,
    files: &[DataFile],
    samples: &[GroupSample],
    column: ColumnId,
) -> Option<Value> {
    let stray_rows = total_rows(files).unwrap_or(0) / STRAY_ROWS_ONE_IN;
    let newest_in = |group: &GroupSample| {
        let sampled = group.column(column)?;
        let strays = (stray_rows as f64 * group.len as f64 / group.rows as f64) as usize;
        sampled.value_at(sampled.len().checked_sub(1 + strays)?)
    };
    samples.iter().filter_map(newest_in).chain(newest_start(table, files, column)).max_by(Value::compare)
}

impl<'a> Fitter<'a> {
    /// `None` if no query could gain from a cut on any of the `candidates`.
    pub(super) fn new(
        search: KeySearch<'a>,
        mix: &QueryMix,
        files: &[DataFile],
        candidates: &[ColumnId],
    ) -> Result<Option<Self>> {
        if candidates.is_empty() {
            return Ok(None);
        }
        let KeySearch { resources, replay, samples } = search;
        let table = replay.table;
        let partition_columns: Vec<_> =
            mix.columns.iter().copied().filter(|&id| table.is_partition_column(id)).collect();
        let with_ladder = |&column: &ColumnId| Some((column, Ladder::new(table, files, samples, column)?));
        let ladders: BTreeMap<_, _> = candidates.iter().chain(&partition_columns).filter_map(with_ladder).collect();

        let examples = mix.examples(table, files, samples);
        let probe = |(place, example)| Ok(probe(place, example, &ladders));
        let probed = resources.pool.map(resources.pool.threads(), examples.iter().enumerate(), probe)?;
        let mut probed: Vec<Probed> = probed.into_iter().flatten().collect();

        let mut columns = most_selective(&probed, candidates, &ladders);
        if columns.is_empty() {
            return Ok(None);
        }
        columns.extend(partition_columns.into_iter().filter(|column| ladders.contains_key(column)));
        for Probed { tests, .. } in &mut probed {
            tests.retain(|(column, _)| columns.contains(column));
            tests.sort_by_key(|(column, _)| columns.iter().position(|own| own == column));
        }
        let newest_if_growing = |&column: &ColumnId| {
            let newest = if ladders[&column].grows { newest(table, files, samples, column) } else { None };
            newest?.as_int().map(|ticks| ticks as f64)
        };
        let newest = columns.iter().map(newest_if_growing).collect();
        Ok(Some(Self { table, examples, probed, ladders, columns, newest, fingerprint: mix.fingerprint }))
    }

    /// The order that is fitted to all queries.
    pub(super) fn spec(&self, template: &ClusteringSpec) -> ClusteringSpec {
        self.spec_for(template, |_| true)
    }

    fn spec_for(&self, template: &ClusteringSpec, is_seen: impl Fn(usize) -> bool) -> ClusteringSpec {
        let seen: Vec<&Probed> = self.probed.iter().filter(|query| is_seen(query.example)).collect();
        let mut detail = DETAIL;
        let fitted = loop {
            let demand =
                Demand { newest: self.newest.clone(), patterns: patterns(&seen, &self.columns, &self.ladders, detail) };
            let fitted = Fitted::new(self.table, self.columns.clone(), demand, self.fingerprint);
            if fitted.text.len() <= MAX_PROPERTY_BYTES || detail <= 2.0 {
                break fitted;
            }
            detail /= 2.0;
        };
        let keys: Vec<ColumnId> =
            self.columns.iter().copied().filter(|&id| !self.table.is_partition_column(id)).collect();
        ClusteringSpec { weights: vec![1; keys.len()], keys, fitted: Some(fitted), ..template.clone() }
    }

    /// Fits a layout to each half of the queries, and replays the other half on it and on the `plain` keys.
    ///
    /// `None` if most queries are alone of their kind, so that there is nothing to hold out.
    pub(super) fn validate(&self, search: KeySearch, plain: &ClusteringSpec) -> Result<Option<HeldOut>> {
        let halves = self.halves();
        let alone = self.examples.iter().zip(&halves).filter(|(example, half)| half.is_none() && !example.repeats);
        let all_reads: f64 = self.examples.iter().map(|example| example.weight).sum();
        if 2.0 * alone.map(|(example, _)| example.weight).sum::<f64>() > all_reads {
            return Ok(None);
        }

        let held_out = |half: usize| {
            let own = self.examples.iter().zip(&halves).filter(|(_, own)| own.is_none_or(|own| own == half));
            let step = own.clone().count().div_ceil(2 * REPLAYED).max(1);
            let query = |(example, own): (&Example, &Option<usize>)| {
                let weight = if own.is_none() { example.weight / 2.0 } else { example.weight };
                (Filter::of_tests(&self.table.schema, Some(&example.filter), Vec::new()), weight)
            };
            own.step_by(step).map(query).collect::<Vec<_>>()
        };
        let fitted_without =
            |half: usize| (self.spec_for(plain, |example| halves[example] != Some(half)), held_out(half));
        let trials = [fitted_without(0), fitted_without(1), (plain.clone(), (0..2).flat_map(held_out).collect())];
        let pool = &search.resources.pool;
        let shares = pool.map(pool.threads(), trials.into_iter(), |(spec, queries)| {
            KeySearch { replay: &Replay::new(self.table, queries), ..search }.share_read_exactly(&spec)
        })?;
        Ok(Some(HeldOut { share_read_fitted: shares[0].midpoint(shares[1]), share_read_plain: shares[2] }))
    }

    /// The half of each example. Those on the same columns are dealt out evenly. `None` stands for both halves, for one
    /// that repeats or is alone on its columns.
    fn halves(&self) -> Vec<Option<usize>> {
        let mut by_columns = BTreeMap::<&BTreeSet<ColumnId>, Vec<usize>>::new();
        for (place, example) in self.examples.iter().enumerate().filter(|(_, example)| !example.repeats) {
            by_columns.entry(example.filter.columns()).or_default().push(place);
        }
        let mut halves = vec![None; self.examples.len()];
        let random = &mut StdRng::seed_from_u64(0);
        for mut places in by_columns.into_values().filter(|places| places.len() > 1) {
            places.shuffle(random);
            places.into_iter().enumerate().for_each(|(turn, place)| halves[place] = Some(turn % 2));
        }
        halves
    }
}

/// Each alternative of an OR counts as a query of its own. One that matches no row needs no layout.
fn probe(place: usize, example: &Example, ladders: &BTreeMap<ColumnId, Ladder>) -> Vec<Probed> {
    let footprint =
        |(column, condition): (ColumnId, Filter)| Some((column, ladders.get(&column)?.footprint(&condition)?));
    let probed = |conditions: Vec<(ColumnId, Filter)>| {
        let tests: Vec<_> = conditions.into_iter().filter_map(footprint).collect();
        let may_match = tests.iter().all(|(_, own)| own.nulls || !own.stretches.is_empty());
        may_match.then_some(Probed { example: place, tests, weight: example.weight, repeats: example.repeats })
    };
    example.filter.alternatives().into_iter().filter_map(probed).collect()
}

/// The columns of which the queries leave out most, the most first.
fn most_selective(probed: &[Probed], candidates: &[ColumnId], ladders: &BTreeMap<ColumnId, Ladder>) -> Vec<ColumnId> {
    let mut left_out = BTreeMap::<ColumnId, f64>::new();
    for query in probed {
        for (column, footprint) in &query.tests {
            let covered: usize = footprint.stretches.iter().map(|[low, high]| high - low + 1).sum();
            *left_out.entry(*column).or_default() +=
                query.weight * (1.0 - covered as f64 / (ladders[column].top() + 2) as f64);
        }
    }
    let mut columns: Vec<ColumnId> =
        candidates.iter().copied().filter(|column| left_out.contains_key(column)).collect();
    columns.sort_by(|a, b| left_out[b].total_cmp(&left_out[a]));
    columns.truncate(MAX_KEYS);
    columns
}
