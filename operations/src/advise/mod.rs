//! Advice: the statistics, and the order of rows, under which a workload would read least.
//!
//! What a query reads is the size of the files that it cannot skip, which is the same for every engine.
//! The present figure comes from the table's metadata. A prediction replays the queries on files made of
//! sampled rows, which the real split tree lays out.

mod cost;
mod extents;
mod keys;
mod query_mix;
mod replay;
mod sample;
mod search;
mod statistics;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use skipping_core::backend::{DataFile, FileRequest, TableInfo};
use skipping_core::error::Result;
use skipping_core::properties::{Properties, ZORDER_BY, lookup};
use skipping_core::schema::ColumnId;
use skipping_core::sql::quote;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::listing::{bytes_of, each_file, sort_oldest_first};
use crate::optimize::{OptimizePlan, keys_of_last_manual_optimize};
use crate::ownership::Ownership;
use crate::rewrite::{ClusteringSpec, Group};
use crate::workload::{Workload, WorkloadSummary};
use cost::CostModel;
use keys::{CurrentKeys, Owner};
use query_mix::QueryMix;
use replay::Replay;
use sample::GroupSample;
use search::KeySearch;

/// What to advise on.
#[derive(Debug, Clone, Default)]
pub struct AdviseOptions {
    /// The queries. Without any for this table its record of reads serves, and without that its data alone.
    pub workload: Option<Workload>,
    /// What the queries call the table, if not by its own name or its folder's.
    pub table_name: Option<String>,
    /// The size of clustered files, instead of the table's or one that suits its size.
    pub target_file_size: Option<u64>,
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
}

/// What queries would read under one set of keys, as shares of the table from 0 to 1.
#[derive(Debug, Clone, Serialize)]
pub struct TradeOff {
    /// The keys.
    pub keys: Vec<String>,
    /// The mean over all filtered reads.
    pub share_read: f64,
    /// The mean over the reads that filter on each key of the last set.
    pub share_read_by_column: BTreeMap<String, f64>,
}

/// Advice, and the properties to set for it.
pub(crate) struct Decision {
    pub(super) advice: Advice,
    pub(super) properties: Properties,
    /// What to record about whose its keys are.
    pub(super) marks: Properties,
    /// What one run would rewrite of the advice's bytes, and leave for the next.
    pub(super) bytes_within_limit: u64,
    pub(super) bytes_deferred: u64,
}

pub(crate) fn advise(table: &DynBackend, resources: &Resources, options: &AdviseOptions) -> Result<Advice> {
    Ok(decide(table, resources, options, false, None)?.advice)
}

/// `unattended` advice is carried out with nobody looking: it stays within what users have set, and
/// changes nothing on a guess.
pub(crate) fn decide(
    table: &DynBackend,
    resources: &Resources,
    options: &AdviseOptions,
    unattended: bool,
    max_bytes: Option<u64>,
) -> Result<Decision> {
    let info = table.info();
    let mix = QueryMix::gather(table, resources, options, !unattended)?;
    let mut stats = statistics::StatisticsChoice::new(
        info,
        unattended,
        mix.columns.iter().copied().chain(Ownership::of(info).keys()),
    );
    let mut files = list(table, resources, &mix, &mut stats)?;
    stats.keep_others();
    let by_hand = keys_of_last_manual_optimize(table, resources)?.map(|names| keys::resolve(info, &names)).transpose();
    let current_keys = CurrentKeys::find(info, by_hand.clone().unwrap_or_default(), &files, options.target_file_size)?;
    let fresh = ClusteringSpec {
        keys: Vec::new(),
        sorts: false,
        weights: Vec::new(),
        sizing: keys::sizing(info, &files, options.target_file_size)?,
    };

    let columns: Vec<ColumnId> =
        current_keys.iter().flat_map(|current_keys| &current_keys.order.keys).chain(&mix.columns).copied().collect();
    let everything = OptimizePlan::of_files(info, fresh.clone(), files.iter().cloned(), true, None)?.groups;
    let busiest = if mix.columns.is_empty() { Vec::new() } else { mix.busiest(info, &everything) };
    let draw = |stats: &statistics::StatisticsChoice| {
        GroupSample::draw(table, resources, &busiest, &columns, &stats.applied().selection, &fresh)
    };
    let mut sampled = draw(&stats)?;
    if stats.lengthen_prefix(&sampled, &mix.columns) {
        sampled = draw(&stats)?;
    }
    let widened = stats.applied();
    let replay = Replay::new(&widened, mix.filters(info, &files, &sampled));
    let now = Replay { table: info, ..replay.clone() }.mean_bytes(&files);
    files.iter_mut().for_each(|file| file.stats.retain(|id, _| !stats.lengthened().contains(id)));
    let unclustered = replay.with_statistics(&files, &sampled);

    let has_sort_order = current_keys.is_none() && Ownership::of(info).keeps_sort_order();
    let obstacle =
        by_hand.err().map(|error| error.to_string()).or_else(|| keys::obstacle(&widened, current_keys.as_ref()));
    let current_keys = current_keys.filter(|_| obstacle.is_none());
    let is_free = !has_sort_order
        && obstacle.is_none()
        && current_keys.as_ref().is_none_or(|current_keys| current_keys.owner == Owner::Maintain);
    let may_choose = info.clustering.is_empty()
        && (is_free || !unattended)
        && (current_keys.is_none() || mix.evidence != Evidence::Data);
    let can_be_key =
        |key: &ColumnId| may_choose && widened.selection.has_bounds(*key) && !info.is_partition_column(*key);
    let search = KeySearch { resources, replay: &replay, sampled: &sampled };
    let ranking = search.run(&mix.columns.iter().copied().filter(can_be_key).collect::<Vec<_>>(), &mix, &fresh)?;
    let model = CostModel { table, files: &files, columns: &columns, mix: &mix, search, unclustered };
    let (outcome, reason) = match unattended {
        true if obstacle.is_some() => (None, "the table's own keys cannot be followed"),
        true if has_sort_order => (None, "the table has a sort order of its own"),
        _ => model.weigh(ranking.best.as_ref(), current_keys.as_ref())?,
    };

    let order = outcome.as_ref().map(|outcome| &outcome.order);
    let (keys, bytes_to_rewrite) =
        (order.map_or(&[][..], |order| &order.keys), outcome.as_ref().map_or(0, |outcome| outcome.bytes_to_rewrite));
    let blooms = search.bloom_filter_columns(&mix.columns, order);
    let mut properties = stats.properties(&blooms);
    properties.extend(order.map(|order| keys::properties(info, order)).unwrap_or_default());
    properties.retain(|key, value| lookup(&info.properties, key) != Some(value));

    let within_limit = order
        .zip(max_bytes)
        .map(|(order, most)| OptimizePlan::of_files(info, order.clone(), files.iter().cloned(), false, Some(most)));
    let split = |plan: OptimizePlan| (plan.groups.iter().map(Group::bytes).sum(), plan.bytes_deferred);
    let (bytes_within_limit, bytes_deferred) = within_limit.transpose()?.map_or((bytes_to_rewrite, 0), split);

    let mut notes = stats.notes();
    notes.extend(obstacle.map(|obstacle| format!("maintain does not cluster: {obstacle}")));
    let keeps_held = current_keys.as_ref().is_some_and(|current_keys| current_keys.order.keys == keys);
    if !is_free && !keeps_held && !keys.is_empty() {
        notes.push(format!(
            "maintain keeps the order that a user chose. To let it choose, set '{ZORDER_BY}' to 'auto'."
        ));
    }
    let (stats_columns, stats_columns_added) = stats.columns();
    let mut advice = Advice {
        evidence: mix.evidence,
        workload: mix.summary.clone(),
        stats_columns: names(info, &stats_columns),
        files_to_analyze: if stats.lengthened().is_empty() { stats.files_lacking() } else { files.len() as u64 },
        stats_columns_added: names(info, &stats_columns_added),
        zorder_by: names(info, keys),
        zorder_weights: order.map_or(Vec::new(), |order| order.weights.clone()),
        file_size: order.unwrap_or(&fresh).sizing.target_bytes,
        reason: reason.into(),
        bloom_filter_columns: names(info, &blooms),
        bytes_total: bytes_of(&files),
        bytes_read_now: now as u64,
        bytes_read_predicted: outcome.as_ref().map_or(unclustered, |outcome| outcome.bytes_read) as u64,
        bytes_to_rewrite,
        trade_offs: ranking.trade_offs,
        statements: Vec::new(),
        notes,
    };
    advice.statements = statements(info, &properties, &advice);
    let marks = keys::marks(info, keys, current_keys.as_ref());
    Ok(Decision { advice, properties, marks, bytes_within_limit, bytes_deferred })
}

/// The table's files, oldest first, with the statistics that the queries can use.
fn list(
    table: &DynBackend,
    resources: &Resources,
    mix: &QueryMix,
    stats: &mut statistics::StatisticsChoice,
) -> Result<Vec<DataFile>> {
    let (mut files, columns) = (Vec::new(), table.info().schema.leaves().map(|(id, _)| id).collect());
    let used: BTreeSet<ColumnId> = mix.columns.iter().copied().collect();
    each_file(table, resources, FileRequest { columns, ..FileRequest::default() }, |mut file| {
        stats.inspect(&file);
        file.stats = std::mem::take(&mut file.stats).into_iter().filter(|(id, _)| used.contains(id)).collect();
        files.push(file);
    })?;
    sort_oldest_first(&mut files);
    Ok(files)
}

fn names(table: &TableInfo, columns: &[ColumnId]) -> Vec<String> {
    columns.iter().map(|&id| table.schema[id].to_string()).collect()
}

fn statements(table: &TableInfo, properties: &Properties, advice: &Advice) -> Vec<String> {
    let name = &table.sql_name;
    let settings: Vec<_> = properties.iter().map(|(key, value)| format!("{} = {}", quote(key), quote(value))).collect();
    let keys = if table.clustering.is_empty() {
        format!(" ZORDER BY ({})", advice.zorder_by.join(", "))
    } else {
        String::new()
    };
    let all = [
        (!settings.is_empty(), format!("ALTER TABLE {name} SET TBLPROPERTIES ({})", settings.join(", "))),
        (advice.bytes_to_rewrite > 0, format!("OPTIMIZE {name}{keys}")),
        // A rewrite of every file collects their statistics anyway.
        (
            advice.files_to_analyze > 0 && advice.bytes_to_rewrite < advice.bytes_total,
            format!("ANALYZE TABLE {name} COMPUTE DELTA STATISTICS"),
        ),
    ];
    all.into_iter().filter_map(|(is_needed, statement)| is_needed.then_some(statement)).collect()
}
