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

/// The queries that advice is for, and the columns that they filter on.
pub(super) struct QueryMix {
    pub(super) evidence: Evidence,
    pub(super) summary: WorkloadSummary,
    queries: Vec<Query>,
    /// The filtered columns that have an order, the most filtered first.
    pub(super) columns: Vec<ColumnId>,
    /// The summed weight of the queries that filter on each column.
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
            let (recorded, recorded_summary) = record::queries(backend, resources)?;
            if options.workload.is_none() {
                summary = recorded_summary;
            }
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
    pub(super) fn filters(&self, table: &TableInfo, files: &[DataFile], samples: &[GroupSample]) -> Vec<(Filter, f64)> {
        let random = &mut StdRng::seed_from_u64(0);
        let blank_columns: BTreeSet<ColumnId> =
            self.queries.iter().flat_map(|query| &query.blanks).map(|blank| blank.column).collect();
        let extents = blank_columns.into_iter().map(|column| (column, Extents::new(table, files, column))).collect();
        let is_plausible = |blank: &ColumnUse| {
            let is_lookup = |group: &GroupSample| {
                group.distinct(blank.column) >= LOOKUP_MIN_VALUES && group.mean_length(blank.column) <= LOOKUP_MAX_BYTES
            };
            self.evidence != Evidence::Data || blank.operator == Operator::Range || samples.iter().any(is_lookup)
        };
        let plausible = self.replayed().into_iter().filter(|(query, _)| query.blanks.iter().all(is_plausible));
        let filled = plausible.map(|(query, weight)| {
            let tests = samples.choose(random).map(|group| fill_blanks(query, group, samples, &extents, random));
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
            let due = (reached / step).round() as usize;
            chosen.resize(chosen.len().max(due), (query, step));
        }
        chosen
    }
}

/// Constants around one sampled row. The ranges share the selectivity that the other tests leave: if a query
/// keeps 0.01 of the rows and has nothing but two ranges, each is 0.1 wide.
fn fill_blanks(
    query: &Query,
    group: &GroupSample,
    samples: &[GroupSample],
    extents: &BTreeMap<ColumnId, Extents>,
    random: &mut StdRng,
) -> Vec<(ColumnId, Test)> {
    let row = random.random_range(0..group.len());
    let mut tests = Vec::new();
    let mut passing = 1.0;
    // The share of the table in which the group's values of a column occur.
    let table_share = |column| group.around(column, 0, 1.0, 0.0).map_or(1.0, |bounds| extents[&column].share(&bounds));
    for &ColumnUse { column, operator } in &query.blanks {
        match operator {
            Operator::Equal { values } => {
                let point = |place| {
                    let other = samples.choose(random).map(|other| (other, random.random_range(0..other.len())));
                    let (group, row) = match other {
                        Some(other) if place > 0 => other,
                        _ => (group, row),
                    };
                    group.around(column, row, 0.0, random.random())
                };
                let points: Vec<_> = (0..values.min(MAX_LOOKUP_VALUES)).filter_map(point).collect();
                passing *= table_share(column) * group.frequency(column) * points.len().max(1) as f64;
                if !points.is_empty() {
                    tests.push((column, Test::Within(points)));
                }
            }
            Operator::IsNull => tests.push((column, Test::Null)),
            Operator::IsNotNull => tests.push((column, Test::NotNull)),
            Operator::Range | Operator::Other => {}
        }
    }
    let ranged = || query.blanks.iter().filter(|blank| blank.operator == Operator::Range);
    let width = match query.selectivity {
        Some(selectivity) => (selectivity / passing).min(1.0).powf(1.0 / ranged().count() as f64),
        None => RANGE_SELECTIVITY,
    };
    for &ColumnUse { column, .. } in ranged() {
        let width_in_group = width / table_share(column);
        let along = random.random();
        let Some(in_group) = group.around(column, row, width_in_group.min(1.0), along) else { continue };
        let range =
            if width_in_group > 1.0 { extents[&column].around(&in_group[0], width, along) } else { Some(in_group) };
        if let Some(range) = range {
            tests.push((column, Test::Within(vec![range])));
        }
    }
    tests
}

/// Times are asked for by range, and identifiers by value. Measures and flags seldom choose files.
fn guesses(table: &TableInfo) -> Vec<Query> {
    let guess = |(column, leaf): (ColumnId, &Column)| {
        let is_named_as_id = ["id", "key"].iter().any(|ending| leaf.field.name.to_lowercase().ends_with(ending));
        let (operator, weight) = match &leaf.field.ty {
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
