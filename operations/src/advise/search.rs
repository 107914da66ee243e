//! The search for keys and their weights.

use skipping_core::error::Result;
use skipping_core::predicate::{ColumnUse, Filter, Operator};
use skipping_core::schema::{ColumnId, Type};
use table_io::resources::Resources;
use table_io::write::ROW_GROUP_ROWS;

use super::query_mix::QueryMix;
use super::replay::Replay;
use super::sample::GroupSample;
use super::{TradeOff, names};
use crate::listing::bytes_of;
use crate::rewrite::ClusteringSpec;

/// Every set of up to three of the columns that do best alone is tried, and then a fourth key for the best.
const FINALISTS: usize = 8;
const MAX_KEYS: usize = 4;

/// A flag has too few values to be a key: it is a partition column, if anything.
const MIN_VALUES: usize = 3;

/// Each further key, and weights, must earn this much, so that chance in the sample adds none.
const HANDICAP: f64 = 1.02;

const MAX_WEIGHT: u32 = 16;

/// Each try lays out this many sampled rows for each file, within these bounds over all groups.
const ROWS_PER_FILE: usize = 256;
const EFFORT: std::ops::RangeInclusive<usize> = 1 << 15..=1 << 17;

/// A Bloom filter is advised where a share of reads looks values up, still reads a share of the files, and
/// would find a value in at most a share of their row groups.
const BLOOM_MIN_LOOKUPS: f64 = 0.02;
const BLOOM_MIN_READ: f64 = 0.25;
const BLOOM_MAX_PRESENCE: f64 = 0.25;

#[derive(Clone, Copy)]
pub(super) struct KeySearch<'a> {
    pub(super) resources: &'a Resources,
    pub(super) replay: &'a Replay<'a>,
    pub(super) sampled: &'a [GroupSample],
}

#[derive(Default)]
pub(super) struct Ranking {
    pub(super) best: Option<ClusteringSpec>,
    pub(super) trade_offs: Vec<TradeOff>,
}

impl KeySearch<'_> {
    /// `columns` are the most filtered first, as the keys of every order then are.
    pub(super) fn run(&self, columns: &[ColumnId], mix: &QueryMix, like: &ClusteringSpec) -> Result<Ranking> {
        let even = |keys: Vec<ColumnId>| ClusteringSpec { weights: vec![1; keys.len()], keys, ..*like };
        // A key's share of the rows read is in inverse proportion to its weight, so the sum over the queries is
        // least where the weights are as the numbers of queries.
        let by_use = |spec: &ClusteringSpec| {
            let least = spec.keys.iter().map(|&key| mix.weight_of(key)).fold(f64::INFINITY, f64::min);
            let weight = |&key: &ColumnId| ((mix.weight_of(key) / least).log2().round().exp2() as u32).min(MAX_WEIGHT);
            Some(ClusteringSpec { weights: spec.keys.iter().map(weight).collect(), ..spec.clone() })
                .filter(|new| new != spec)
        };
        let has_values = |&key: &ColumnId| self.sampled.iter().any(|group| group.distinct(key) >= MIN_VALUES);
        let mut tried = self.try_all(columns.iter().copied().filter(has_values).map(|key| even(vec![key])))?;
        let finalists: Vec<ColumnId> = tried.iter().take(FINALISTS).map(|(spec, _)| spec.keys[0]).collect();
        let in_order = |keys: &[ColumnId]| even(columns.iter().copied().filter(|key| keys.contains(key)).collect());

        let masks = (0u32..1 << finalists.len()).filter(|mask| (2..MAX_KEYS as u32).contains(&mask.count_ones()));
        let sets = masks.map(|mask| {
            in_order(
                &(0..finalists.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| finalists[bit]).collect::<Vec<_>>(),
            )
        });
        tried.extend(self.try_all(sets.flat_map(|spec| [by_use(&spec), Some(spec)]).flatten())?);
        let Some(mut best) = tried.into_iter().min_by(|a, b| score(a).total_cmp(&score(b))) else {
            return Ok(Ranking::default());
        };

        let with_one_more = |spec: &ClusteringSpec| {
            let others = finalists.iter().filter(|key| !spec.keys.contains(key));
            let add = |&key: &ColumnId| ClusteringSpec {
                keys: [&spec.keys[..], &[key]].concat(),
                weights: [&spec.weights[..], &[1]].concat(),
                ..*spec
            };
            others.map(add).collect::<Vec<_>>()
        };
        loop {
            let larger = with_one_more(&best.0).into_iter().filter(|spec| spec.keys.len() <= MAX_KEYS);
            match self.try_all(reweighted(&best.0).into_iter().chain(larger))?.into_iter().next() {
                Some(next) if score(&next) < score(&best) => best = next,
                _ => break,
            }
        }

        let runner_up = self.try_all(with_one_more(&best.0).into_iter())?.into_iter().next().map(|(spec, _)| spec);
        let longest = runner_up.unwrap_or_else(|| best.0.clone());
        let trade_off = |count: usize| {
            let spec = ClusteringSpec {
                keys: longest.keys[..count].to_vec(),
                weights: longest.weights[..count].to_vec(),
                ..longest
            };
            let shares = self.shares(Some(&spec));
            let table = self.replay.table;
            let by_column =
                longest.keys.iter().map(|key| self.replay.mean_of(&shares, |filter| filter.columns().contains(key)));
            Ok(TradeOff {
                keys: names(table, &spec.keys),
                share_read: self.replay.mean_of(&shares, |_| true),
                share_read_by_column: names(table, &longest.keys).into_iter().zip(by_column).collect(),
            })
        };
        let trade_offs = self.resources.pool.map(self.resources.pool.threads(), 1..=longest.keys.len(), trade_off)?;
        Ok(Ranking { best: Some(best.0), trade_offs })
    }

    /// The best first.
    fn try_all(&self, orders: impl Iterator<Item = ClusteringSpec> + Send) -> Result<Vec<(ClusteringSpec, f64)>> {
        let mut tried = self
            .resources
            .pool
            .map(self.resources.pool.threads(), orders, |spec| Ok((spec.clone(), self.share_read(Some(&spec)))))?;
        tried.sort_by(|a, b| score(a).total_cmp(&score(b)));
        Ok(tried)
    }

    /// The share of the sampled groups that a query reads under an order, or as the rows are now.
    pub(super) fn share_read(&self, spec: Option<&ClusteringSpec>) -> f64 {
        self.replay.mean_of(&self.shares(spec), |_| true)
    }

    fn shares(&self, spec: Option<&ClusteringSpec>) -> Vec<f64> {
        let total: f64 = self.sampled.iter().map(|group| group.weight * group.bytes as f64).sum();
        let mut shares = vec![0.0; self.replay.queries.len()];
        for group in self.sampled {
            let effort =
                (ROWS_PER_FILE * group.expected_files() * self.sampled.len()).clamp(*EFFORT.start(), *EFFORT.end());
            let files = spec
                .map_or_else(|| group.files.clone(), |spec| group.roughly_clustered(spec, effort / self.sampled.len()));
            let scale = group.weight * group.bytes as f64 / (total * bytes_of(&files).max(1) as f64);
            for (share, bytes) in shares.iter_mut().zip(self.replay.bytes(&files)) {
                *share += bytes * scale;
            }
        }
        shares
    }

    pub(super) fn bloom_filter_columns(&self, columns: &[ColumnId], spec: Option<&ClusteringSpec>) -> Vec<ColumnId> {
        let table = self.replay.table;
        let shares = self.shares(spec);
        let benefits = |&column: &ColumnId| {
            let is_lookup = |filter: &Filter| {
                filter.uses().iter().any(|&ColumnUse { column: own, operator }| {
                    own == column && matches!(operator, Operator::Equal { .. })
                })
            };
            let lookups: Vec<f64> =
                self.replay.queries.iter().map(|(filter, _)| f64::from(u8::from(is_lookup(filter)))).collect();
            table.schema[column].field.ty != Type::Boolean
                && spec.is_none_or(|spec| !spec.keys.contains(&column))
                && self.replay.mean_of(&lookups, |_| true) >= BLOOM_MIN_LOOKUPS
                && self.replay.mean_of(&shares, is_lookup) >= BLOOM_MIN_READ
                && self.sampled.iter().any(|group| group.presence(column, ROW_GROUP_ROWS as u64) <= BLOOM_MAX_PRESENCE)
        };
        columns.iter().copied().filter(benefits).collect()
    }
}

fn score((spec, share): &(ClusteringSpec, f64)) -> f64 {
    let is_weighted = spec.weights.iter().any(|&weight| weight > 1);
    share * HANDICAP.powi(spec.keys.len() as i32 + i32::from(is_weighted))
}

/// The orders in which one key weighs twice or half as much, against the others.
fn reweighted(spec: &ClusteringSpec) -> Vec<ClusteringSpec> {
    let changes = (0..spec.keys.len()).flat_map(|place| [(place, true), (place, false)]);
    let change = |(place, is_raised): (usize, bool)| {
        let doubled =
            spec.weights.iter().enumerate().map(|(own, &weight)| weight << u32::from((own == place) == is_raised));
        let least = doubled.clone().min()?;
        let weights: Vec<u32> = doubled.map(|weight| weight / least).collect();
        (weights != spec.weights && weights.iter().all(|&weight| weight <= MAX_WEIGHT))
            .then(|| ClusteringSpec { weights, ..spec.clone() })
    };
    changes.filter_map(change).collect()
}
