//! The queries that a table serves: from SQL text, or from the record that its reads keep.

mod binder;
mod condition;
mod export;
mod joins;
mod need;
mod pushdown;
pub(crate) mod rank;
pub(crate) mod record;
mod scope;
mod spelling;
mod statements;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde::Serialize;
use skipping_core::backend::TableInfo;
use skipping_core::error::{Error, Result};
use skipping_core::predicate::{ColumnUse, Filter, Operator, Predicate};
use skipping_core::schema::ColumnId;
use skipping_core::sql::{on_large_stack, without_mark};
use table_io::input::read_text;
use table_io::resources::Resources;

use binder::Binder;
pub(crate) use joins::Neighbours;
use joins::{Join, joins_of};
pub(crate) use need::Need;
use pushdown::Read;

use crate::rewrite::fingerprint;

const MAX_BYTES: usize = 64 << 20;

/// Past this many reads of one table, a random choice of them stands for all.
const MAX_READS: usize = 4096;

/// SQL queries or bare predicates, reduced to the tables that they read and the filters that reach each.
///
/// ```
/// use operations::api::{AdviseOptions, Workload};
///
/// let workload = Workload::parse("SELECT * FROM events e WHERE e.userId = 7; eventType = 'click'")?;
/// let options = AdviseOptions::default().with_workload(workload);
/// # Ok::<(), operations::api::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Workload(Arc<Vec<Statement>>);

/// `None` stands for a statement that does not parse.
#[derive(Debug)]
struct Statement {
    line: u64,
    reads: Option<Vec<Read>>,
}

/// How much of a workload concerns a table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WorkloadSummary {
    /// The statements and predicates, or the recorded reads.
    pub statements: u64,
    /// Those that do not parse.
    pub unparsed: u64,
    /// The lines on which the first few of those begin.
    pub unparsed_lines: Vec<u64>,
    /// Those that do not read this table.
    pub other_tables: u64,
    /// The reads of this table under a filter that could skip files. A statement may make several.
    pub filtered_reads: u64,
    /// Those of them that skip by the keys of a join with a filtered table.
    pub joined_reads: u64,
    /// The reads of this table without such a filter.
    pub unfiltered_reads: u64,
}

/// A condition whose constants are not known: a parameter's, or one in the record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Blank {
    pub(crate) column: ColumnId,
    pub(crate) operator: Operator,
    /// The [ranks](rank) of the least and the greatest value that pass.
    pub(crate) ranks: Option<[u8; 2]>,
}

impl From<ColumnUse> for Blank {
    fn from(ColumnUse { column, operator }: ColumnUse) -> Self {
        Self { column, operator, ranks: None }
    }
}

/// Reads of a table that ask the same.
#[derive(Debug, Default)]
pub(crate) struct Query {
    /// The conditions whose constants are known.
    pub(crate) filter: Option<Filter>,
    pub(crate) blanks: Vec<Blank>,
    pub(crate) need: Need<ColumnId>,
    /// The share of the table's rows that pass the blanks, if that is known.
    pub(crate) selectivity: Option<f64>,
    /// How often it runs.
    pub(crate) weight: f64,
}

impl Query {
    pub(crate) fn columns(&self) -> BTreeSet<ColumnId> {
        let known = self.filter.iter().flat_map(Filter::columns).copied();
        known.chain(self.blanks.iter().map(|blank| blank.column)).collect()
    }
}

/// The queries on one table.
#[derive(Default)]
pub(crate) struct TableQueries {
    pub(crate) queries: Vec<Query>,
    pub(crate) summary: WorkloadSummary,
    /// The same for the same queries; 0 for a record, whose ranks move with the data by themselves.
    pub(crate) fingerprint: u32,
}

type ReadInStatement<'a> = (&'a Read, &'a [Read]);

impl Workload {
    /// SQL text, or an exported query history if the file's name says so.
    pub fn read(file: &Path) -> Result<Self> {
        let parse = match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv" | "tsv") => Self::parse_csv,
            Some("json" | "jsonl" | "ndjson") => Self::parse_json,
            _ => Self::parse,
        };
        parse(&read_text(file)?).map_err(|error| error.context(format!("cannot read {}", file.display())))
    }

    /// Reads statements that end with `;` or with their line, in the dialect of any common engine.
    /// One that does not parse is counted, and is no error.
    pub fn parse(text: &str) -> Result<Self> {
        let text = accepted(text)?;
        on_large_stack(|| Ok(Self(Arc::new(statements::parse(text)))))
    }

    /// Reads a query history that was exported as CSV with a header. The queries are in the column
    /// `statement_text`, `query_text`, `querytxt`, `query`, `statement` or `sql`.
    pub fn parse_csv(text: &str) -> Result<Self> {
        Self::of_rows(&export::from_csv(accepted(text)?)?)
    }

    /// The same for JSON: an array of objects, or an object on each line.
    pub fn parse_json(text: &str) -> Result<Self> {
        Self::of_rows(&export::from_json(accepted(text)?)?)
    }

    fn of_rows(rows: &[(String, u64)]) -> Result<Self> {
        let statements = rows.iter().flat_map(|&(ref text, line)| {
            statements::parse(text).into_iter().map(move |statement| Statement { line, ..statement })
        });
        on_large_stack(|| Ok(Self(Arc::new(statements.collect()))))
    }

    /// The reads of a table, each with all reads of its statement.
    fn reads_of(&self, table: &TableInfo, name: Option<&str>) -> (Vec<ReadInStatement<'_>>, WorkloadSummary) {
        let is_ours = self.recognizer(table, name);
        let binder = Binder::new(&table.schema);
        let mut summary = WorkloadSummary::default();
        let mut reads = Vec::new();
        for Statement { line, reads: own } in self.0.iter() {
            summary.statements += 1;
            let before = reads.len();
            let statement = own.as_deref().unwrap_or_default();
            let ours = statement.iter().filter(|read| match &read.table {
                Some(name) => is_ours(name),
                None => binder.knows_a_column(&read.condition),
            });
            reads.extend(ours.map(|read| (read, statement)));
            if own.is_none() {
                summary.unparsed += 1;
                summary.unparsed_lines.extend((summary.unparsed <= 10).then_some(line));
            } else if reads.len() == before {
                summary.other_tables += 1;
            }
        }
        (reads, summary)
    }

    /// The queries on a table, which they call `name` or else by its own name.
    pub(crate) fn queries(
        &self,
        table: &TableInfo,
        name: Option<&str>,
        resources: &Resources,
        neighbours: Option<&Neighbours>,
    ) -> Result<TableQueries> {
        let (reads, mut summary) = self.reads_of(table, name);
        let chosen = chosen(&reads);
        let joins: Vec<Vec<Join>> = chosen.iter().map(|((read, all), _)| joins_of(&table.schema, read, all)).collect();
        let all_joins: Vec<&Join> = joins.iter().flatten().collect();
        let key_tests = neighbours.map(|neighbours| joins::key_tests(table, resources, neighbours, &all_joins));
        let mut key_tests = key_tests.transpose()?.unwrap_or_default().into_iter();

        // Reads that ask the same are one query, with their weights added up.
        let mut binder = Binder::new(&table.schema);
        let mut distinct = BTreeMap::new();
        let mut joined_reads = 0.0;
        for (((read, _), weight), joins) in chosen.into_iter().zip(&joins) {
            let (known, blanks) = binder.restrict(&read.condition);
            let keys: Vec<_> = key_tests.by_ref().take(joins.len()).flatten().collect();
            joined_reads += if keys.is_empty() { 0.0 } else { weight };
            let is_ordered = |&id: &ColumnId| table.schema[id].field.ty.is_orderable();
            let need = read.need.with_column(|path| table.schema.find(path).ok().filter(is_ordered));
            let identity = format!("{:?} {blanks:?} {keys:?} {need:?}", known.as_ref().map(Predicate::to_string));
            let new_query = || {
                let own = known.and_then(|predicate| predicate.bind(&table.schema).ok());
                let filter =
                    if keys.is_empty() { own } else { Some(Filter::of_tests(&table.schema, own.as_ref(), keys)) };
                Query { filter, blanks: blanks.into_iter().map(Blank::from).collect(), need, ..Query::default() }
            };
            distinct.entry(identity).or_insert_with(new_query).weight += weight;
        }

        let fingerprint = fingerprint(&distinct.keys().map(String::as_str).collect::<String>());
        let queries: Vec<Query> = distinct.into_values().collect();
        let filtered = queries.iter().filter(|query| !query.columns().is_empty());
        summary.filtered_reads = filtered.map(|query| query.weight).sum::<f64>().round() as u64;
        summary.joined_reads = joined_reads.round() as u64;
        summary.unfiltered_reads = reads.len() as u64 - summary.filtered_reads;
        Ok(TableQueries { queries, summary, fingerprint })
    }

    /// A folder's parent need not be the database that queries know the table by. So the part before the
    /// table's own name must agree only where it is certain, or where some query does use it.
    fn recognizer(&self, table: &TableInfo, name: Option<&str>) -> impl Fn(&[String]) -> bool {
        let is_folder = name.is_none() && table.sql_name.starts_with('\'');
        let own = pushdown::name_parts(name.unwrap_or(if is_folder { &table.location } else { &table.sql_name }));
        let shared = move |name: &[String]| {
            let alike = name.iter().rev().zip(own.iter().rev()).take(2).take_while(|(a, b)| a == b).count();
            (alike, name.len().min(own.len()).min(2))
        };
        let mut names =
            self.0.iter().flat_map(|statement| statement.reads.iter().flatten()).flat_map(|read| &read.table);
        let is_strict = !is_folder || names.any(|name| shared(name).0 == 2);
        move |name| matches!(shared(name), (alike @ 1.., most) if alike == most || !is_strict)
    }
}

/// Reads that stand for all, each with how many. Those of each set of columns get their share, and at least one
/// place, so that a column that is seldom filtered still gets statistics.
fn chosen<'a>(reads: &[ReadInStatement<'a>]) -> Vec<(ReadInStatement<'a>, f64)> {
    let mut by_columns = BTreeMap::<_, Vec<ReadInStatement>>::new();
    let mut random = StdRng::seed_from_u64(0);
    for &read in reads {
        let columns: BTreeSet<_> = read.0.condition.tests().into_iter().flat_map(|test| &test.columns).collect();
        by_columns.entry(columns).or_default().push(read);
    }
    let own = |alike: Vec<ReadInStatement<'a>>| {
        let count = (alike.len() * MAX_READS).div_ceil(reads.len()).min(alike.len());
        alike.sample(&mut random, count).map(|&read| (read, alike.len() as f64 / count as f64)).collect::<Vec<_>>()
    };
    by_columns.into_values().flat_map(own).collect()
}

fn accepted(text: &str) -> Result<&str> {
    let too_long = || format!("the workload is longer than {} MiB; give a sample of its queries", MAX_BYTES >> 20);
    (text.len() <= MAX_BYTES).then(|| without_mark(text)).ok_or_else(|| Error::invalid(too_long()))
}

#[cfg(test)]
mod tests;
