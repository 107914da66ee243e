//! Advice: the statistics, and the order of rows, under which a workload would read least.
//!
//! What a query reads is the size of the files that it cannot skip, which is the same for every engine. Its time also
//! counts each file that it opens, and the row groups that it skips. The present figure comes from the table's
//! metadata. A prediction replays the queries on files made of sampled rows, which the real split tree lays out.

mod blanks;
mod column;
mod cost;
mod decision;
mod extents;
mod fit;
mod keys;
mod layout;
mod query_mix;
mod replay;
mod sample;
mod search;
mod simulate;
mod statistics;
mod survey;
mod targets;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use skipping_core::backend::TableInfo;
use skipping_core::error::Result;
use skipping_core::predicate::Filter;
use skipping_core::schema::ColumnId;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::workload::{Neighbours, Workload, WorkloadSummary};
pub(crate) use decision::{Decision, decide};

/// What to advise on.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AdviseOptions {
    /// The queries. Without any for this table its record of reads serves, and without that its data alone.
    pub workload: Option<Workload>,
    /// What the queries call the table, if not by its own name or its folder's.
    pub table_name: Option<String>,
    /// The size of clustered files, instead of the table's or one that suits its size.
    pub target_file_size: Option<u64>,
    pub(crate) neighbours: Option<Neighbours>,
}

impl AdviseOptions {
    skipping_core::setters! {
        with_workload => workload: Option<Workload>;
        with_table_name => table_name: Option<String>;
        with_target_file_size => target_file_size: Option<u64>;
    }
}

/// What advice rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The workload that was given.
    Workload,
    /// The record of the table's reads.
    Record,
    /// No query is known, so some are guessed from the columns' types and values.
    Data,
}

/// How a table would best serve a workload. Bytes read are the mean over its filtered reads.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// Where the queries came from.
    pub evidence: Evidence,
    /// How much of the given workload, or else of the record, concerns this table.
    pub workload: WorkloadSummary,
    /// Every column that should have statistics. None that has them now is left out.
    pub stats_columns: Vec<String>,
    /// Those of them that are not yet selected.
    pub stats_columns_added: Vec<String>,
    /// The files that lack statistics of some.
    pub files_to_analyze: u64,
    /// The keys to cluster by; none to leave the rows as they are.
    pub zorder_by: Vec<String>,
    /// For each key, how many times as finely it is cut as one of weight 1.
    pub zorder_weights: Vec<u32>,
    /// Whether each cut is chosen by what it saves the queries. Otherwise all parts of the key space count alike.
    pub is_fitted: bool,
    /// How a fitted layout did against the best plain keys, if one was tried.
    pub held_out: Option<HeldOut>,
    /// The size of the clustered files.
    pub file_size: u64,
    /// Why these keys, or why none.
    pub reason: String,
    /// The columns whose single values are looked up, and are scattered over the files.
    pub bloom_filter_columns: Vec<String>,
    /// The size of the table.
    pub bytes_total: u64,
    /// What a query reads now.
    pub bytes_read_now: u64,
    /// What it would read after the statements.
    pub bytes_read_predicted: u64,
    /// What the statements would rewrite.
    pub bytes_to_rewrite: u64,
    /// The best keys, added one at a time, and then the best further one.
    pub trade_offs: Vec<TradeOff>,
    /// The statements that follow the advice.
    pub statements: Vec<String>,
    /// What users have set that stands in the advice's way.
    pub notes: Vec<String>,
    /// Some of the filtered reads, with any blanks filled in.
    #[serde(skip)]
    pub queries: Queries,
}

/// What queries read, as shares of the table from 0 to 1, that a fitted layout had not seen.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct HeldOut {
    /// Under that layout.
    pub share_read_fitted: f64,
    /// Under the best plain keys.
    pub share_read_plain: f64,
}

/// The filters that advice was judged on.
#[derive(Clone)]
pub struct Queries(Arc<Vec<(Filter, f64)>>);

impl Queries {
    /// Each filter, bound to the table's schema.
    pub fn filters(&self) -> impl ExactSizeIterator<Item = &Filter> {
        self.0.iter().map(|(filter, _)| filter)
    }
}

impl fmt::Debug for Queries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} queries", self.0.len())
    }
}

/// What queries would read under one set of keys, as shares of the table from 0 to 1.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TradeOff {
    /// The keys.
    pub keys: Vec<String>,
    /// The mean over all filtered reads.
    pub share_read: f64,
    /// The mean over the reads that filter on each key of the last set.
    pub share_read_by_column: BTreeMap<String, f64>,
}

pub(crate) fn advise(table: &DynBackend, resources: &Resources, options: &AdviseOptions) -> Result<Advice> {
    Ok(decide(table, resources, options, false, None)?.advice)
}

fn names(table: &TableInfo, columns: &[ColumnId]) -> Vec<String> {
    columns.iter().map(|&id| table.schema[id].to_string()).collect()
}
