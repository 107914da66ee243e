//! The record of a table's own reads: columns, kinds of operator, coarse ranks and selectivity, never a constant.
//!
//! Each read overwrites one of a fixed number of small files, chosen at random. The record is so bounded
//! and forgets old reads at a steady rate, and readers need no lock, listing or compaction. Delta's VACUUM
//! and Iceberg's `remove_orphan_files` pass over a folder whose name starts with `_`.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use skipping_core::backend::{DataFile, FileFacts, FileRequest};
use skipping_core::error::Result;
use skipping_core::predicate::{ColumnUse, Facts, Filter, Operator, ValueRange};
use skipping_core::schema::ColumnId;
use skipping_core::value::Value;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::rank::{Axis, TOP_RANK};
use super::{Blank, Need, Query, TableQueries, WorkloadSummary};
use crate::listing::each_file;

const FOLDER: &str = "_lakeskip/workload";
const SLOTS: u32 = 1024;
const VERSION: u32 = 1;
const MAX_CONDITIONS: usize = 32;
const CONCURRENT_READS: usize = 32;

/// Ranks need the bounds of all files. On a larger table only some reads get ranks, so a read lists this many files on
/// average.
const FILES_LISTED: u64 = 5000;

/// Fewer different reads than this do not stand for others.
const MIN_RANKED: usize = 4;

/// A read waits this long for its entry to be stored, so that a program that exits at once still leaves one.
const PATIENCE: Duration = Duration::from_millis(100);

/// An entry counts half as much as one that is this much newer.
const HALF_LIFE_SECONDS: f64 = 14.0 * 86_400.0;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    table: Option<String>,
    /// Seconds since 1970.
    time: i64,
    conditions: Vec<Condition>,
    selectivity: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    limited: bool,
}

#[derive(Serialize, Deserialize)]
struct Condition {
    /// A name that outlasts a renaming.
    column: String,
    #[serde(flatten)]
    operator: Operator,
    /// See [`Blank::ranks`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ranks: Option<[u8; 2]>,
}

/// A read, as far as it is recorded.
pub(crate) struct Reading<'a> {
    pub(crate) filter: Option<&'a Filter>,
    pub(crate) selectivity: Option<f64>,
    pub(crate) has_limit: bool,
    pub(crate) files_total: u64,
}

fn conditions(backend: &DynBackend, resources: &Resources, filter: &Filter, files_total: u64) -> Vec<Condition> {
    let table = backend.info();
    let mut ranges = BTreeMap::new();
    if rand::random_range(0..files_total.max(1)) < FILES_LISTED {
        let widen = |file: DataFile| {
            for &column in filter.columns() {
                let so_far = ranges.remove(&column).unwrap_or(ValueRange::NOTHING);
                ranges.insert(column, so_far.widened(FileFacts::of_file(table, &file).range(column)));
            }
        };
        let request = FileRequest { columns: filter.columns().clone(), ..FileRequest::default() };
        if each_file(backend, resources, request, widen).is_err() {
            ranges.clear();
        }
    }
    let ranks = |column: ColumnId, operator: Operator| {
        let spans = filter.spans(column)?;
        let axis = Axis::over(ranges.get(&column)?.clone())?;
        let (last_low, last_high) = spans.last()?;
        // The upper end of a single value's span lies outside it.
        let high = if matches!(operator, Operator::Equal { .. }) { last_low } else { last_high };
        let rank = |end: &Option<Value>, if_open: u8| end.as_ref().map_or(if_open, |end| axis.rank_of(end));
        Some([rank(&spans.first()?.0, 0), rank(high, TOP_RANK)])
    };
    let condition = |ColumnUse { column, operator }| Condition {
        column: table.schema[column].stable_name(),
        operator,
        ranks: ranks(column, operator),
    };
    filter.uses().into_iter().take(MAX_CONDITIONS).map(condition).collect()
}

/// Records a read, if the table asks for that. It cannot fail.
pub(crate) fn note(backend: &DynBackend, resources: &Resources, reading: Reading) {
    let table = backend.info();
    if !resources.records_use || !table.is_predictive() {
        return;
    }
    let Reading { filter, selectivity, has_limit, files_total } = reading;
    let entry = Entry {
        version: VERSION,
        table: table.id.clone(),
        time: chrono::Utc::now().timestamp(),
        conditions: filter.map(|filter| conditions(backend, resources, filter, files_total)).unwrap_or_default(),
        // An exact share could be traced back to the constant that gave it.
        selectivity: selectivity.and_then(|share| format!("{share:.1e}").parse().ok()),
        limited: has_limit,
    };
    let storage = backend.storage();
    let location = storage.child(&format!("{FOLDER}/{:04}.json", rand::random_range(0..SLOTS)));
    let Ok(path) = storage.path(&location) else { return };
    let Ok(json) = serde_json::to_vec(&entry) else { return };
    let store = storage.store().clone();
    let (stored, wait) = std::sync::mpsc::channel();
    resources.io.spawn(async move { stored.send(store.put(&path, json.into()).await.is_ok()) });
    let _ = wait.recv_timeout(PATIENCE);
}

/// The recorded reads, with like ones as one query.
pub(crate) fn queries(backend: &DynBackend, resources: &Resources) -> Result<TableQueries> {
    let table = backend.info();
    let storage = backend.storage();
    let folder = storage.child(FOLDER);
    let names = resources.io.wait(storage.list(&folder))?;
    let reads = names.iter().map(|name| async { storage.read_if_present(&[&folder, "/", name].concat()).await });
    let contents: Vec<_> = resources.io.wait(futures::stream::iter(reads).buffered(CONCURRENT_READS).try_collect())?;
    let parsed = contents.iter().flatten().filter_map(|json| serde_json::from_slice::<Entry>(json).ok());
    let (entries, foreign): (Vec<_>, Vec<_>) =
        parsed.filter(|entry| entry.version == VERSION).partition(|entry| entry.table == table.id);

    // Ages count from the newest entry, so that the same record always gives the same advice.
    let newest = entries.iter().map(|entry| entry.time).max().unwrap_or(0);
    let columns: BTreeMap<_, _> = table.schema.leaves().map(|(id, column)| (column.stable_name(), id)).collect();
    let mut weights = BTreeMap::new();
    let mut filtered_reads = 0;
    for entry in &entries {
        let blank = |own: &Condition| {
            let ranks = own.ranks.filter(|&[low, high]| low <= high && high <= TOP_RANK);
            Some(Blank { column: *columns.get(&own.column)?, operator: own.operator, ranks })
        };
        let blanks: Vec<Blank> = entry.conditions.iter().filter_map(blank).collect();
        filtered_reads += u64::from(!blanks.is_empty());
        *weights.entry((blanks, entry.selectivity.map(f64::to_bits), entry.limited)).or_insert(0.0) +=
            0.5f64.powf(newest.abs_diff(entry.time) as f64 / HALF_LIFE_SECONDS);
    }
    let query = |((blanks, selectivity, limited), weight): ((_, Option<u64>, bool), _)| Query {
        filter: None,
        blanks,
        need: if limited { Need::AnyRows } else { Need::AllRows },
        selectivity: selectivity.map(f64::from_bits),
        weight,
    };
    let summary = WorkloadSummary {
        statements: names.len() as u64,
        unparsed: (names.len() - entries.len() - foreign.len()) as u64,
        unparsed_lines: Vec::new(),
        other_tables: foreign.len() as u64,
        filtered_reads,
        joined_reads: 0,
        unfiltered_reads: entries.len() as u64 - filtered_reads,
    };
    let queries = weights.into_iter().map(query).filter(|query| query.weight > 0.0).collect();
    Ok(TableQueries { queries: ranked_where_known(queries), summary, fingerprint: 0 })
}

/// Reads with ranks stand in for the reads of the same kind that have none.
fn ranked_where_known(queries: Vec<Query>) -> Vec<Query> {
    let mut by_kind = BTreeMap::<Vec<_>, Vec<Query>>::new();
    for query in queries {
        by_kind
            .entry(query.blanks.iter().map(|blank| (blank.column, blank.operator)).collect())
            .or_default()
            .push(query);
    }
    let is_ranked = |query: &Query| query.blanks.iter().any(|blank| blank.ranks.is_some());
    let weight_of = |queries: &[Query]| queries.iter().map(|query| query.weight).sum::<f64>();
    for alike in
        by_kind.values_mut().filter(|alike| alike.iter().filter(|query| is_ranked(query)).count() >= MIN_RANKED)
    {
        let all_reads = weight_of(alike);
        alike.retain(is_ranked);
        let scale = all_reads / weight_of(alike);
        alike.iter_mut().for_each(|query| query.weight *= scale);
    }
    by_kind.into_values().flatten().collect()
}
