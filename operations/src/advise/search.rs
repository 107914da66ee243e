//! The search for keys and their weights.

use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use skipping_core::predicate::{ColumnUse, Filter, Operator};
use skipping_core::schema::{ColumnId, Type};
use table_io::resources::Resources;
use table_io::write::ROW_GROUP_ROWS;

use super::query_mix::QueryMix;
use super::replay::Replay;
use super::sample::{GroupSample, Sketch};
use super::simulate::Simulation;
use super::{TradeOff, names};
use crate::listing::bytes_of;
use crate::rewrite::ClusteringSpec;

/// Every set of up to three of the columns that do best alone is tried, and then a fourth key for the best.
const FINALISTS: usize = 6;
const MAX_KEYS: usize = 4;

/// A flag has too few values to be a key: it is a partition column, if anything.
const MIN_VALUES: usize = 3;

/// Each further key, and weights, must earn this much, so that chance in the sample adds none. Two keys
/// that read 0.099 of the table score 0.103, and so lose to one that reads 0.1 and scores 0.102.
const HANDICAP: f64 = 1.02;

const MAX_WEIGHT: u32 = 16;

/// Each try lays out this many sampled rows for each file, within these bounds over all groups.
const ROWS_PER_FILE: usize = 256;
const TRIAL_ROWS: std::ops::RangeInclusive<usize> = 1 << 15..=1 << 17;

/// A Bloom filter is advised where a share of reads looks values up, still reads a share of the files, and
/// would find a value in at most a share of their row groups.
const BLOOM_MIN_LOOKUPS: f64 = 0.02;
const BLOOM_MIN_READ: f64 = 0.25;
const BLOOM_MAX_PRESENCE: f64 = 0.25;

/// Tries orders on the sampled rows, and replays the queries on the files that each would make.
#[derive(Clone, Copy)]
pub(super) struct KeySearch<'a> {
    pub(super) resources: &'a Resources,
    pub(super) replay: &'a Replay<'a>,
    pub(super) samples: &'a [GroupSample],
}

/// An order that was tried, and the share of the bytes that a query reads under it.
struct Trial {
    spec: ClusteringSpec,
    share_read: f64,
}

impl Trial {
    /// Lower is better.
    fn score(&self) -> f64 {
        let is_weighted = self.spec.weights.iter().any(|&weight| weight > 1);
        self.share_read * HANDICAP.powi(self.spec.keys.len() as i32 + i32::from(is_weighted))
    }
}

/// The best order that was found, and what each of its keys adds.
#[derive(Default)]
pub(super) struct Ranking {
    pub(super) best: Option<ClusteringSpec>,
    pub(super) trade_offs: Vec<TradeOff>,
}

impl KeySearch<'_> {
    /// `columns` are the most filtered first, as the keys of every order then are.
    pub(super) fn run(&self, columns: &[ColumnId], mix: &QueryMix, template: &ClusteringSpec) -> Result<Ranking> {
        let unweighted =
            |keys: Vec<ColumnId>| ClusteringSpec { weights: vec![1; keys.len()], keys, ..template.clone() };
        let has_enough_values = |&key: &ColumnId| self.samples.iter().any(|group| group.distinct(key) >= MIN_VALUES);
        let single_keys = columns.iter().copied().filter(has_enough_values).map(|key| unweighted(vec![key]));
        let mut trials = self.try_all(single_keys)?;
        let finalists: Vec<ColumnId> = trials.iter().take(FINALISTS).map(|trial| trial.spec.keys[0]).collect();

        let mut combinations = Vec::new();
        for subset in pairs_and_triples(&finalists) {
            let keys = columns.iter().copied().filter(|key| subset.contains(key)).collect();
            let spec = unweighted(keys);
            let weighted = weighted_by_use(&spec, mix);
            if weighted != spec {
                combinations.push(weighted);
            }
            combinations.push(spec);
        }
        trials.extend(self.try_all(combinations.into_iter())?);
        let Some(best) = trials.into_iter().min_by(|a, b| a.score().total_cmp(&b.score())) else {
            return Ok(Ranking::default());
        };
        let best = self.improve(best, &finalists)?.spec;

        let runner_up = self.best_of(with_one_more_key(&best, &finalists).into_iter())?;
        let longest = runner_up.as_ref().map_or(&best, |trial| &trial.spec);
        let pool = &self.resources.pool;
        let trade_offs = pool.map(pool.threads(), 1..=longest.keys.len(), |count| self.trade_off(longest, count))?;
        Ok(Ranking { best: Some(best), trade_offs })
    }

    /// Changes one weight or adds one key at a time, for as long as the score falls.
    fn improve(&self, mut best: Trial, finalists: &[ColumnId]) -> Result<Trial> {
        loop {
            let longer =
                with_one_more_key(&best.spec, finalists).into_iter().filter(|spec| spec.keys.len() <= MAX_KEYS);
            let neighbours = reweighted(&best.spec).into_iter().chain(longer);
            match self.best_of(neighbours)? {
                Some(next) if next.score() < best.score() => best = next,
                _ => return Ok(best),
            }
        }
    }

    /// What queries would read under the first `key_count` keys of `longest`.
    fn trade_off(&self, longest: &ClusteringSpec, key_count: usize) -> Result<TradeOff> {
        let spec = ClusteringSpec {
            keys: longest.keys[..key_count].to_vec(),
            weights: longest.weights[..key_count].to_vec(),
            ..longest.clone()
        };
        let shares = self.shares_by_query(Some(&spec))?;
        let table = self.replay.table;
        let by_column =
            longest.keys.iter().map(|key| self.replay.mean_of(&shares, |filter| filter.columns().contains(key)));
        Ok(TradeOff {
            keys: names(table, &spec.keys),
            share_read: self.replay.mean_of(&shares, |_| true),
            share_read_by_column: names(table, &longest.keys).into_iter().zip(by_column).collect(),
        })
    }

    /// The best first. Of equal ones, the earlier stays in front.
    fn try_all(&self, specs: impl Iterator<Item = ClusteringSpec> + Send) -> Result<Vec<Trial>> {
        let pool = &self.resources.pool;
        let mut trials = pool.map(pool.threads(), specs, |spec| {
            let share_read = self.share_read(&spec)?;
            Ok(Trial { spec, share_read })
        })?;
        trials.sort_by(|a, b| a.score().total_cmp(&b.score()));
        Ok(trials)
    }

    fn best_of(&self, specs: impl Iterator<Item = ClusteringSpec> + Send) -> Result<Option<Trial>> {
        Ok(self.try_all(specs)?.into_iter().next())
    }

    /// The share of the sampled groups that a query reads under an order.
    fn share_read(&self, spec: &ClusteringSpec) -> Result<f64> {
        Ok(self.replay.mean_of(&self.shares_by_query(Some(spec))?, |_| true))
    }

    /// The same by all sampled rows, which rare values need, and halfway between whole files and their row groups. In a
    /// table of a few large files, the row groups are what tells two orders apart.
    pub(super) fn share_read_exactly(&self, spec: &ClusteringSpec) -> Result<f64> {
        let file_and_row_groups = |Sketch { file, row_groups, .. }| {
            let row_groups = if row_groups.is_empty() { vec![file.clone()] } else { row_groups };
            row_groups.into_iter().chain([file])
        };
        let parts_of = |group: &GroupSample| {
            Ok(Simulation::of(group).files(spec)?.into_iter().flat_map(file_and_row_groups).collect())
        };
        Ok(self.replay.mean_of(&self.shares_of(parts_of)?, |_| true))
    }

    fn shares_by_query(&self, spec: Option<&ClusteringSpec>) -> Result<Vec<f64>> {
        self.shares_of(|group| {
            let Some(spec) = spec else { return Ok(group.files.iter().map(|sketch| sketch.file.clone()).collect()) };
            let wanted_rows = ROWS_PER_FILE * group.expected_files() * self.samples.len();
            let trial_rows = wanted_rows.clamp(*TRIAL_ROWS.start(), *TRIAL_ROWS.end());
            let sketches = Simulation::roughly(group, trial_rows / self.samples.len()).files(spec)?;
            Ok(sketches.into_iter().map(|sketch| sketch.file).collect())
        })
    }

    fn shares_of(&self, files_of: impl Fn(&GroupSample) -> Result<Vec<DataFile>>) -> Result<Vec<f64>> {
        let total: f64 = self.samples.iter().map(|group| group.weight * group.bytes as f64).sum();
        let mut shares_by_query = vec![0.0; self.replay.queries.len()];
        for group in self.samples {
            self.resources.stop.check()?;
            let files = files_of(group)?;
            let scale = group.weight * group.bytes as f64 / (total * bytes_of(&files).max(1) as f64);
            for (share, bytes) in shares_by_query.iter_mut().zip(self.replay.bytes(&files)) {
                *share += bytes * scale;
            }
        }
        Ok(shares_by_query)
    }

    pub(super) fn bloom_filter_columns(
        &self,
        columns: &[ColumnId],
        spec: Option<&ClusteringSpec>,
    ) -> Result<Vec<ColumnId>> {
        let table = self.replay.table;
        let shares_by_query = self.shares_by_query(spec)?;
        let benefits = |&column: &ColumnId| {
            let is_lookup = |filter: &Filter| {
                filter
                    .uses()
                    .iter()
                    .any(|used: &ColumnUse| used.column == column && matches!(used.operator, Operator::Equal { .. }))
            };
            let lookups: Vec<f64> =
                self.replay.queries.iter().map(|(filter, _)| if is_lookup(filter) { 1.0 } else { 0.0 }).collect();
            table.schema[column].field.ty != Type::Boolean
                && spec.is_none_or(|spec| spec.fitted.is_some() || !spec.keys.contains(&column))
                && self.replay.mean_of(&lookups, |_| true) >= BLOOM_MIN_LOOKUPS
                && self.replay.mean_of(&shares_by_query, is_lookup) >= BLOOM_MIN_READ
                && self.samples.iter().any(|group| group.presence(column, ROW_GROUP_ROWS as u64) <= BLOOM_MAX_PRESENCE)
        };
        Ok(columns.iter().copied().filter(benefits).collect())
    }
}

/// Each bit of a mask stands for one column, so 0b101 is the first and the third.
fn pairs_and_triples(columns: &[ColumnId]) -> Vec<Vec<ColumnId>> {
    let mut subsets = Vec::new();
    for mask in 0u32..1 << columns.len() {
        if (2..MAX_KEYS as u32).contains(&mask.count_ones()) {
            let places = (0..columns.len()).filter(|place| (mask >> place) & 1 == 1);
            subsets.push(places.map(|place| columns[place]).collect());
        }
    }
    subsets
}

/// A key's share of the rows read is in inverse proportion to its weight, so the sum over the queries is least
/// where the weights are as the numbers of queries. They are rounded to powers of two: 50 and 10 queries give 4 and 1.
fn weighted_by_use(spec: &ClusteringSpec, mix: &QueryMix) -> ClusteringSpec {
    let fewest_queries = spec.keys.iter().map(|&key| mix.weight_of(key)).fold(f64::INFINITY, f64::min);
    let weight = |&key: &ColumnId| {
        let ratio = mix.weight_of(key) / fewest_queries;
        let power_of_two = ratio.log2().round().exp2() as u32;
        power_of_two.min(MAX_WEIGHT)
    };
    ClusteringSpec { weights: spec.keys.iter().map(weight).collect(), ..spec.clone() }
}

/// The orders that have one of the other finalists as a last key, of weight 1.
fn with_one_more_key(spec: &ClusteringSpec, finalists: &[ColumnId]) -> Vec<ClusteringSpec> {
    let others = finalists.iter().filter(|key| !spec.keys.contains(key));
    let with_key = |&key: &ColumnId| {
        let mut longer = spec.clone();
        longer.keys.push(key);
        longer.weights.push(1);
        longer
    };
    others.map(with_key).collect()
}

/// The orders in which one key weighs twice or half as much, against the others. A key is halved by doubling the
/// others, and the least weight is then brought back to 1: for its first key, [2, 1] gives [4, 1] and [1, 1].
fn reweighted(spec: &ClusteringSpec) -> Vec<ClusteringSpec> {
    let mut specs = Vec::new();
    for changed in 0..spec.keys.len() {
        for is_raised in [true, false] {
            let mut weights = spec.weights.clone();
            for (place, weight) in weights.iter_mut().enumerate() {
                let is_doubled = if is_raised { place == changed } else { place != changed };
                if is_doubled {
                    *weight <<= 1;
                }
            }
            let Some(&least) = weights.iter().min() else { continue };
            for weight in &mut weights {
                *weight /= least;
            }
            if weights != spec.weights && weights.iter().all(|&weight| weight <= MAX_WEIGHT) {
                specs.push(ClusteringSpec { weights, ..spec.clone() });
            }
        }
    }
    specs
}
