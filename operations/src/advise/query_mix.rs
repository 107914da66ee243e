//! The queries to advise for, with constants from the sample wherever theirs are not known.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::Result;
use skipping_core::predicate::{ColumnUse, Filter, Operator, Test};
use skipping_core::schema::{Column, ColumnId, Type};
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::extents::Extents;
use super::replay::Replay;
use super::sample::GroupSample;
use super::{AdviseOptions, Evidence};
use crate::rewrite::Group;
use crate::workload::{Query, WorkloadSummary, record};

/// How many queries are replayed. A workload with more is sampled.
const REPLAYED: usize = 256;

/// The share of rows that a range keeps where nothing says.
const RANGE_SELECTIVITY: f64 = 0.05;

const MAX_GUESSES: usize = 12;
const MAX_LOOKUP_VALUES: usize = 64;

/// A column with fewer values, or with longer ones, is not guessed to be looked up.
const LOOKUP_MIN_VALUES: usize = 50;
const LOOKUP_MAX_BYTES: usize = 64;

pub(super) struct QueryMix {
    pub(super) evidence: Evidence,
    pub(super) summary: WorkloadSummary,
    queries: Vec<Query>,
    /// The filtered columns that have an order, the most filtered first.
    pub(super) columns: Vec<ColumnId>,
    uses: BTreeMap<ColumnId, f64>,
}

impl QueryMix {
    pub(super) fn gather(
        backend: &DynBackend,
        resources: &Resources,
        options: &AdviseOptions,
        may_guess: bool,
    ) -> Result<Self> {
        let table = backend.info();
        let given = options.workload.as_ref().map(|workload| workload.queries(table, options.table_name.as_deref()));
        let (mut queries, mut summary) = given.unwrap_or_default();
        let mut evidence = Evidence::Workload;
        if queries.is_empty() && table.is_predictive() {
            let (recorded, own_summary) = record::queries(backend, resources)?;
            summary = if options.workload.is_some() { summary } else { own_summary };
            queries = recorded;
            evidence = Evidence::Record;
        }
        if queries.is_empty() {
            queries = if may_guess { guesses(table) } else { Vec::new() };
            evidence = Evidence::Data;
        }
        let mut uses = BTreeMap::new();
        for query in &queries {
            let ordered = query.columns().into_iter().filter(|&id| table.schema[id].field.ty.is_orderable());
            for column in ordered {
                *uses.entry(column).or_insert(0.0) += query.weight;
            }
        }
        let mut columns: Vec<ColumnId> = uses.keys().copied().collect();
        columns.sort_by(|a, b| f64::total_cmp(&uses[b], &uses[a]));
        Ok(Self { evidence, summary, queries, columns, uses })
    }

    /// How many reads the workload makes.
    pub(super) fn weight(&self) -> f64 {
        self.queries.iter().map(|query| query.weight).sum()
    }

    /// How many of them filter on a column.
    pub(super) fn weight_of(&self, column: ColumnId) -> f64 {
        self.uses.get(&column).copied().unwrap_or(0.0)
    }

    /// The groups to sample, going by the constants that are known.
    pub(super) fn busiest<'g>(&self, table: &TableInfo, groups: &'g [Group]) -> Vec<(&'g Group, f64)> {
        let known = |(query, weight): (&Query, f64)| {
            (Filter::of_tests(&table.schema, query.filter.as_ref(), Vec::new()), weight)
        };
        Replay::new(table, self.replayed().into_iter().map(known).collect()).busiest(groups)
    }

    /// The queries to replay, and their weights.
    pub(super) fn filters(&self, table: &TableInfo, files: &[DataFile], sampled: &[GroupSample]) -> Vec<(Filter, f64)> {
        let random = &mut StdRng::seed_from_u64(0);
        let blank: BTreeSet<ColumnId> =
            self.queries.iter().flat_map(|query| &query.blanks).map(|own| own.column).collect();
        let extents = blank.into_iter().map(|column| (column, Extents::new(table, files, column))).collect();
        let is_plausible = |blank: &ColumnUse| {
            let is_lookup = |group: &GroupSample| {
                group.distinct(blank.column) >= LOOKUP_MIN_VALUES && group.mean_length(blank.column) <= LOOKUP_MAX_BYTES
            };
            self.evidence != Evidence::Data || blank.operator == Operator::Range || sampled.iter().any(is_lookup)
        };
        let plausible = self.replayed().into_iter().filter(|(query, _)| query.blanks.iter().all(is_plausible));
        let filled = plausible.map(|(query, weight)| {
            let tests = sampled.choose(random).map(|group| fill(query, group, sampled, &extents, random));
            (Filter::of_tests(&table.schema, query.filter.as_ref(), tests.unwrap_or_default()), weight)
        });
        filled.collect()
    }

    /// A query with blanks comes several times, to get other constants each time.
    fn replayed(&self) -> Vec<(&Query, f64)> {
        if self.queries.len() <= REPLAYED && self.queries.iter().all(|query| query.blanks.is_empty()) {
            return self.queries.iter().map(|query| (query, query.weight)).collect();
        }
        let step = self.weight() / REPLAYED as f64;
        let mut reached = 0.0;
        let mut chosen = Vec::new();
        for query in &self.queries {
            reached += query.weight;
            chosen.resize(chosen.len().max((reached / step).round() as usize), (query, step));
        }
        chosen
    }
}

/// Constants around one sampled row. The ranges share the selectivity that the other tests leave.
fn fill(
    query: &Query,
    group: &GroupSample,
    all: &[GroupSample],
    extents: &BTreeMap<ColumnId, Extents>,
    random: &mut StdRng,
) -> Vec<(ColumnId, Test)> {
    let row = random.random_range(0..group.len());
    let mut tests = Vec::new();
    let mut passing = 1.0;
    // The share of the table in which the group's values of a column occur.
    let reach = |column| group.around(column, 0, 1.0, 0.0).map_or(1.0, |own| extents[&column].share(&own));
    for &ColumnUse { column, operator } in &query.blanks {
        match operator {
            Operator::Equal { values } => {
                let point = |place| {
                    let other = all.choose(random).map(|other| (other, random.random_range(0..other.len())));
                    let (group, row) = match other {
                        Some(other) if place > 0 => other,
                        _ => (group, row),
                    };
                    group.around(column, row, 0.0, random.random())
                };
                let points: Vec<_> = (0..values.min(MAX_LOOKUP_VALUES)).filter_map(point).collect();
                passing *= reach(column) * group.frequency(column) * points.len().max(1) as f64;
                tests.extend((!points.is_empty()).then_some((column, Test::Within(points))));
            }
            Operator::IsNull => tests.push((column, Test::Null)),
            Operator::IsNotNull => tests.push((column, Test::NotNull)),
            Operator::Range | Operator::Other => {}
        }
    }
    let ranged = || query.blanks.iter().filter(|blank| blank.operator == Operator::Range);
    let width =
        query.selectivity.map_or(RANGE_SELECTIVITY, |all| (all / passing).min(1.0).powf(1.0 / ranged().count() as f64));
    tests.extend(ranged().filter_map(|&ColumnUse { column, .. }| {
        let within_group = width / reach(column);
        let along = random.random();
        let own = group.around(column, row, within_group.min(1.0), along)?;
        let range = if within_group > 1.0 { extents[&column].around(&own[0], width, along)? } else { own };
        Some((column, Test::Within(vec![range])))
    }));
    tests
}

/// Times are asked for by range, and identifiers by value. Measures and flags seldom choose files.
fn guesses(table: &TableInfo) -> Vec<Query> {
    let guess = |(column, own): (ColumnId, &Column)| {
        let is_named_as_id = ["id", "key"].iter().any(|ending| own.field.name.to_lowercase().ends_with(ending));
        let (operator, weight) = match &own.field.ty {
            Type::Date | Type::Timestamp { .. } => (Operator::Range, 4.0),
            Type::Int | Type::Long | Type::String | Type::Uuid => {
                (Operator::Equal { values: 1 }, if is_named_as_id { 4.0 } else { 1.0 })
            }
            _ => return None,
        };
        Some(Query { filter: None, blanks: vec![ColumnUse { column, operator }], selectivity: None, weight })
    };
    let mut queries: Vec<Query> =
        table.schema.leaves().filter(|(id, _)| !table.is_partition_column(*id)).filter_map(guess).collect();
    queries.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    queries.truncate(MAX_GUESSES);
    queries
}
