//! The queries to advise for, with constants from the sample wherever theirs are not known.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::StdRng;
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::Result;
use skipping_core::predicate::{Filter, Operator};
use skipping_core::schema::{Column, ColumnId, Type};
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::blanks::Constants;
use super::replay::Replay;
use super::sample::GroupSample;
use super::{AdviseOptions, Evidence};
use crate::rewrite::Group;
use crate::workload::rank::TOP_RANK;
use crate::workload::{Blank, Need, Query, TableQueries, WorkloadSummary, record};

/// How many queries are replayed. A workload with more is sampled.
pub(super) const REPLAYED: usize = 256;
/// How many times in all the queries with blanks are filled in, for a layout to be fitted to them.
const FILLED_EXAMPLES: f64 = 1024.0;
/// The share of the rows that a read of the least or greatest ones is taken to want.
const EXTREME_SELECTIVITY: f64 = 0.01;
const MAX_GUESSES: usize = 12;
/// A column with fewer values, or with longer ones, is not guessed to be looked up.
const LOOKUP_MIN_VALUES: usize = 50;
const LOOKUP_MAX_BYTES: usize = 64;

/// The queries that advice is for, and the columns that they filter on.
pub(super) struct QueryMix {
    pub(super) evidence: Evidence,
    pub(super) summary: WorkloadSummary,
    /// See [`TableQueries::fingerprint`].
    pub(super) fingerprint: u32,
    /// Those with a filter.
    queries: Vec<Query>,
    /// The reads without one: of all rows, and under a LIMIT.
    pub(super) full_scans: f64,
    pub(super) limited_scans: f64,
    /// The filtered columns that have an order, the most filtered first.
    pub(super) columns: Vec<ColumnId>,
    /// The summed weight of the queries that filter on each column.
    uses: BTreeMap<ColumnId, f64>,
}

/// A query with all its constants.
pub(super) struct Example {
    pub(super) filter: Filter,
    pub(super) weight: f64,
    /// Whether it was seen more than once with these constants, and so is likely to come again.
    pub(super) repeats: bool,
}

impl QueryMix {
    pub(super) fn gather(
        backend: &DynBackend,
        resources: &Resources,
        options: &AdviseOptions,
        may_guess: bool,
    ) -> Result<Self> {
        let table = backend.info();
        let mut found = match &options.workload {
            Some(workload) => {
                workload.queries(table, options.table_name.as_deref(), resources, options.neighbours.as_ref())?
            }
            None => TableQueries::default(),
        };
        let mut evidence = Evidence::Workload;
        if found.queries.is_empty() && table.is_predictive() {
            let recorded = record::queries(backend, resources)?;
            let summary = if options.workload.is_none() { recorded.summary.clone() } else { found.summary };
            found = TableQueries { summary, ..recorded };
            evidence = Evidence::Record;
        }
        let TableQueries { mut queries, summary, fingerprint } = found;
        if queries.is_empty() {
            queries = if may_guess { guesses(table) } else { Vec::new() };
            evidence = Evidence::Data;
        }

        let queries = queries.into_iter().flat_map(|query| as_engines_run_it(table, query));
        let (unfiltered, queries): (Vec<Query>, Vec<Query>) = queries.partition(|query| query.columns().is_empty());
        let reads_of =
            |need: Need<ColumnId>| unfiltered.iter().filter(|query| query.need == need).map(|query| query.weight).sum();
        let mut uses = BTreeMap::new();
        for query in &queries {
            let ordered = query.columns().into_iter().filter(|&id| table.schema[id].field.ty.is_orderable());
            for column in ordered {
                *uses.entry(column).or_insert(0.0) += query.weight;
            }
        }
        let mut columns: Vec<ColumnId> = uses.keys().copied().collect();
        columns.sort_by(|a, b| f64::total_cmp(&uses[b], &uses[a]));
        let (full_scans, limited_scans) = (reads_of(Need::AllRows), reads_of(Need::AnyRows));
        Ok(Self { evidence, summary, fingerprint, queries, full_scans, limited_scans, columns, uses })
    }

    pub(super) fn knows_no_filter(&self) -> bool {
        self.evidence == Evidence::Data || self.queries.is_empty()
    }

    /// How many filtered reads the workload makes.
    fn weight(&self) -> f64 {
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
        let is_plausible = |blank: &Blank| {
            let is_lookup = |group: &GroupSample| {
                let is_short = group.column(blank.column).is_some_and(|column| column.mean_length <= LOOKUP_MAX_BYTES);
                group.distinct(blank.column) >= LOOKUP_MIN_VALUES && is_short
            };
            self.evidence != Evidence::Data || blank.operator == Operator::Range || samples.iter().any(is_lookup)
        };
        let constants = Constants::new(table, files, samples, &self.queries);
        let random = &mut StdRng::seed_from_u64(0);
        let plausible = self.replayed().into_iter().filter(|(query, _)| query.blanks.iter().all(is_plausible));
        plausible.map(|(query, weight)| (constants.fill(query, random), weight)).collect()
    }

    /// The queries to fit a layout to: each one once, or several times if it has blanks.
    pub(super) fn examples(&self, table: &TableInfo, files: &[DataFile], samples: &[GroupSample]) -> Vec<Example> {
        let constants = Constants::new(table, files, samples, &self.queries);
        let random = &mut StdRng::seed_from_u64(1);
        let fillings_by_weight = FILLED_EXAMPLES / self.weight();
        let mut examples = Vec::new();
        for query in &self.queries {
            let count = if query.blanks.is_empty() { 1 } else { (query.weight * fillings_by_weight).ceil() as usize };
            let repeats = query.blanks.is_empty() && query.weight > 1.5;
            let weight = query.weight / count as f64;
            examples.extend((0..count).map(|_| Example { filter: constants.fill(query, random), weight, repeats }));
        }
        examples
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

/// A read of the least or greatest rows counts as three, since engines differ in what they make of it.
///
/// One reads all that matches. One goes straight to the files at that end. One keeps a threshold as it goes through the
/// files, and is quick only if they are all in order: it counts as a narrow range anywhere.
fn as_engines_run_it(table: &TableInfo, query: Query) -> Vec<Query> {
    let (column, ranks) = match query.need {
        Need::AllRows | Need::AnyRows => return vec![query],
        Need::Greatest(column) => (column, [TOP_RANK; 2]),
        Need::Least(column) => (column, [0; 2]),
    };
    let with = |range: Option<Blank>| Query {
        filter: query.filter.as_ref().map(|filter| Filter::of_tests(&table.schema, Some(filter), Vec::new())),
        blanks: query.blanks.iter().copied().chain(range).collect(),
        need: Need::AllRows,
        selectivity: query.blanks.is_empty().then_some(EXTREME_SELECTIVITY),
        weight: query.weight / 3.0,
    };
    let at_the_end = Blank { column, operator: Operator::Range, ranks: Some(ranks) };
    let anywhere = Blank { ranks: None, ..at_the_end };
    [None, Some(at_the_end), Some(anywhere)].map(with).into()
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
        Some(Query { blanks: vec![Blank { column, operator, ranks: None }], weight, ..Query::default() })
    };
    let mut queries: Vec<Query> =
        table.schema.leaves().filter(|(id, _)| !table.is_partition_column(*id)).filter_map(guess).collect();
    queries.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    queries.truncate(MAX_GUESSES);
    queries
}
