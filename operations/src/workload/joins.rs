//! Joins whose filter is on the other table. An engine reads that table first, and then skips files of ours by the keys
//! that it found.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::compute::filter;
use futures::future::BoxFuture;
use skipping_core::backend::{DataFile, FileRequest, TableInfo};
use skipping_core::error::{ErrorKind, Result};
use skipping_core::predicate::{self, Filter, Span, ValueRange, Verdict};
use skipping_core::schema::{ColumnId, Schema, Type};
use skipping_core::value::{Value, values_of};
use table_io::read::{FilePart, ReadRequest, Reader};
use table_io::resources::Resources;
use table_io::source::{DynBackend, TableSource};

use super::binder::Binder;
use super::condition::Condition;
use super::pushdown::Read;
use super::spelling::Test;
use crate::listing::{each_file, judge, range_in, total_rows};

/// Engines push so many keys down as a list, and more as their least and greatest.
const MAX_LISTED_KEYS: usize = 32;
/// The other table is read if its rows times the filters on it are no more than this. Otherwise its statistics serve.
const MAX_ROW_TESTS: u64 = 100_000_000;
const MAX_OTHER_TABLES: usize = 32;

type FindTable = dyn Fn(String) -> BoxFuture<'static, Result<Box<dyn TableSource>>> + Send + Sync;

/// Finds the tables beside a table, by their names in lower case.
#[derive(Clone)]
pub(crate) struct Neighbours(pub(crate) Arc<FindTable>);

impl fmt::Debug for Neighbours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Neighbours")
    }
}

/// A column of ours that a read equates with a column of another table.
pub(super) struct Join<'a> {
    column: ColumnId,
    other_table: &'a str,
    other_column: &'a [String],
    other_condition: &'a Condition<Test>,
}

/// The joins of one read with the other reads of its statement.
///
/// An equality reaches both of its tables. Each has its own column without a qualifier, so only the last names agree.
pub(super) fn joins_of<'a>(schema: &Schema, read: &'a Read, statement: &'a [Read]) -> Vec<Join<'a>> {
    let equalities = |read: &'a Read| {
        let parts = if let Condition::All(parts) = &read.condition { &parts[..] } else { &[] };
        parts.iter().filter_map(|part| match part {
            Condition::Test(Test { equates: true, columns, .. }) => Some([columns.first()?, columns.get(1)?]),
            _ => None,
        })
    };
    let mut joins = Vec::new();
    for ours in equalities(read) {
        let known = ours.map(|path| schema.find(path).ok());
        let (column, other_side) = match known {
            [Some(column), None] => (column, 1),
            [None, Some(column)] => (column, 0),
            _ => continue,
        };
        let others = statement.iter().filter(|other| !std::ptr::eq(*other, read));
        let has_clause_mates = others.clone().any(|other| other.clause == read.clause);
        for other in others.filter(|other| other.clause == read.clause || !has_clause_mates) {
            let is_same = |theirs: &[&Vec<String>; 2]| theirs.map(|path| path.last()) == ours.map(|path| path.last());
            if let Some((theirs, name)) =
                equalities(other).find(is_same).zip(other.table.as_ref().and_then(|name| name.last()))
            {
                let other_column = theirs[other_side];
                joins.push(Join { column, other_table: name, other_column, other_condition: &other.condition });
            }
        }
    }
    joins
}

/// For each join, the keys that its other table gives, where that table can be read and is filtered.
pub(super) fn key_tests(
    table: &TableInfo,
    resources: &Resources,
    neighbours: &Neighbours,
    joins: &[&Join],
) -> Result<Vec<Option<(ColumnId, predicate::Test)>>> {
    let mut tests = vec![None; joins.len()];
    let names: BTreeSet<&str> = joins.iter().map(|join| join.other_table).collect();
    for name in names.into_iter().take(MAX_OTHER_TABLES) {
        let with_table: Vec<usize> = (0..joins.len()).filter(|&place| joins[place].other_table == name).collect();
        let find_keys = || {
            let opened = resources.io.wait(async { neighbours.0(name.to_owned()).await?.load(None).await })?;
            let Some(other) = opened else { return Ok(Vec::new()) };
            keys_in(table, &*other, resources, with_table.iter().map(|&place| joins[place]))
        };
        // Advice does without a table that it cannot find or read.
        let found = match find_keys() {
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            found => found.unwrap_or_default(),
        };
        for (&place, spans) in with_table.iter().zip(found) {
            tests[place] = spans.map(|spans| (joins[place].column, predicate::Test::Within(spans)));
        }
    }
    Ok(tests)
}

/// The keys that one filter leaves of the other table.
struct KeySearch {
    filter: Filter,
    key: ColumnId,
    range: ValueRange,
    /// `None` once they are too many, or not all known.
    listed: Option<HashSet<Value>>,
}

impl KeySearch {
    fn add(&mut self, key: Value) {
        if let Some(listed) = &mut self.listed {
            listed.insert(key.clone());
        }
        self.listed.take_if(|listed| listed.len() > MAX_LISTED_KEYS);
        self.range = std::mem::replace(&mut self.range, ValueRange::NOTHING).widened(ValueRange::exactly(Some(key)));
    }

    fn spans(&self) -> Option<Vec<Span>> {
        let whole = (Some(self.range.low.clone()?), Some(self.range.high.clone()?));
        let point = |key: &Value| (Some(key.clone()), Some(key.clone()));
        let Some(listed) = &self.listed else { return Some(vec![whole]) };
        let mut keys: Vec<&Value> = listed.iter().collect();
        keys.sort_by(|a, b| a.compare(b));
        Some(keys.into_iter().map(point).collect())
    }
}

fn keys_in<'a>(
    table: &TableInfo,
    other: &DynBackend,
    resources: &Resources,
    joins: impl Iterator<Item = &'a Join<'a>>,
) -> Result<Vec<Option<Vec<Span>>>> {
    let schema = &other.info().schema;
    let mut binder = Binder::new(schema);
    let mut searches = Vec::new();
    let mut places = BTreeMap::new();
    let search_for = |join: &Join| {
        let key = schema.find(join.other_column).ok()?;
        let predicate = binder.restrict(join.other_condition).0?;
        let identity = (key, predicate.to_string());
        if !places.contains_key(&identity) {
            let filter = predicate.bind(schema).ok()?;
            places.insert(identity.clone(), searches.len());
            searches.push(KeySearch { filter, key, range: ValueRange::NOTHING, listed: Some(HashSet::new()) });
        }
        hold_alike(&schema[key].field.ty, &table.schema[join.column].field.ty).then(|| places[&identity])
    };
    let search_of_join: Vec<Option<usize>> = joins.map(search_for).collect();
    if !searches.is_empty() {
        run_searches(other, resources, &mut searches)?;
    }
    Ok(search_of_join.into_iter().map(|place| searches[place?].spans()).collect())
}

/// Whether equal [`Value`]s mean the same in both types.
fn hold_alike(a: &Type, b: &Type) -> bool {
    a == b || a.digits().zip(b.digits()).is_some_and(|((_, a_scale), (_, b_scale))| a_scale == b_scale)
}

fn run_searches(other: &DynBackend, resources: &Resources, searches: &mut [KeySearch]) -> Result<()> {
    let info = other.info();
    let columns: BTreeSet<ColumnId> =
        searches.iter().flat_map(|search| search.filter.columns().iter().copied().chain([search.key])).collect();
    let fields = info.schema.project(&columns);
    let mut files: Vec<DataFile> = Vec::new();
    each_file(other, resources, FileRequest { columns, ..FileRequest::default() }, |file| files.push(file))?;

    if total_rows(&files).is_none_or(|rows| rows.saturating_mul(searches.len() as u64) > MAX_ROW_TESTS) {
        for search in searches {
            resources.stop.check()?;
            search.listed = None;
            let kept = files.iter().filter(|file| judge(info, Some(&search.filter), file) != Verdict::None);
            search.range = range_in(info, kept, search.key);
        }
        return Ok(());
    }

    let reader = Reader::new(other, resources);
    let request = ReadRequest { fields: &fields, ..ReadRequest::default() };
    for part in reader.load(1, FilePart::of(&files).map(|part| (part, request))) {
        part.read(&mut |batch| {
            for search in searches.iter_mut() {
                let keys = filter(&info.schema[search.key].values_in(&batch)?, &search.filter.matches(&batch)?)?;
                values_of(&keys).flatten().for_each(|key| search.add(key));
            }
            Ok(())
        })?;
    }
    Ok(())
}
