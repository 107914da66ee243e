//! From a workload to advice, in four stages: survey the table, see what may be changed, choose a layout, and say
//! what follows from it.

use std::collections::BTreeSet;

use skipping_core::backend::{DataFile, FileRequest, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{Properties, ZORDER_BY, lookup};
use skipping_core::schema::ColumnId;
use skipping_core::sql::quote;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::cost::{CostModel, Prediction};
use super::keys::{CurrentKeys, Owner};
use super::query_mix::QueryMix;
use super::replay::Replay;
use super::sample::GroupSample;
use super::search::KeySearch;
use super::statistics::StatisticsChoice;
use super::{Advice, AdviseOptions, Evidence, TradeOff, keys, names};
use crate::listing::{bytes_of, each_file, sort_oldest_first};
use crate::optimize::{OptimizePlan, keys_of_last_manual_optimize};
use crate::ownership::Ownership;
use crate::rewrite::{ClusteringSpec, Group};

/// Advice, and the properties to set for it.
pub(crate) struct Decision {
    pub(crate) advice: Advice,
    pub(crate) properties: Properties,
    /// What to record about whose its keys are.
    pub(crate) marks: Properties,
    /// What one run would rewrite of the advice's bytes, and leave for the next.
    pub(crate) bytes_within_limit: u64,
    pub(crate) bytes_deferred: u64,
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
    let mut survey = Survey::take(table, resources, options, unattended)?;
    let limits = Limits::of(table.info(), &mut survey, unattended);
    let layout = Layout::choose(table, resources, &mut survey, &limits)?;
    conclude(table.info(), survey, &limits, layout, max_bytes)
}

/// What is known of the table and its queries before any layout is weighed.
struct Survey<'a> {
    mix: QueryMix,
    stats: StatisticsChoice<'a>,
    files: Vec<DataFile>,
    current_keys: Option<CurrentKeys>,
    /// Why the keys of a user's last OPTIMIZE can no longer be found, as after a column was dropped.
    lost_keys: Option<Error>,
    /// No keys, and the file size that new keys would get.
    unkeyed: ClusteringSpec,
    /// The current keys, and then the filtered columns.
    columns: Vec<ColumnId>,
    samples: Vec<GroupSample>,
}

impl<'a> Survey<'a> {
    fn take(table: &'a DynBackend, resources: &Resources, options: &AdviseOptions, unattended: bool) -> Result<Self> {
        let info = table.info();
        let mix = QueryMix::gather(table, resources, options, !unattended)?;
        let need_statistics = mix.columns.iter().copied().chain(Ownership::of(info).keys());
        let mut stats = StatisticsChoice::new(info, unattended, need_statistics);
        let files = list(table, resources, &mix, &mut stats)?;
        stats.keep_others();

        let manual_names = keys_of_last_manual_optimize(table, resources)?;
        let manual_keys = manual_names.map(|names| keys::resolve(info, &names)).transpose();
        let lost_keys = manual_keys.as_ref().err().cloned();
        let current_keys = CurrentKeys::find(info, manual_keys.unwrap_or_default(), &files, options.target_file_size)?;
        let sizing = keys::sizing(info, &files, options.target_file_size)?;
        let unkeyed = ClusteringSpec { keys: Vec::new(), sorts: false, weights: Vec::new(), sizing };

        let key_columns = current_keys.iter().flat_map(|current| &current.spec.keys);
        let columns: Vec<ColumnId> = key_columns.chain(&mix.columns).copied().collect();
        let groups = OptimizePlan::of_files(info, unkeyed.clone(), files.iter().cloned(), true, None)?.groups;
        let busiest = if mix.columns.is_empty() { Vec::new() } else { mix.busiest(info, &groups) };
        let draw = |stats: &StatisticsChoice| {
            GroupSample::draw(table, resources, &busiest, &columns, &stats.applied().selection, &unkeyed)
        };
        let mut samples = draw(&stats)?;
        // A sample ranks strings by the prefix that bounds keep, so a longer prefix needs a new one.
        if stats.lengthen_prefix(&samples, &mix.columns) {
            samples = draw(&stats)?;
        }
        Ok(Self { mix, stats, files, current_keys, lost_keys, unkeyed, columns, samples })
    }
}

/// What the table's owner leaves for advice to choose.
struct Limits {
    unattended: bool,
    has_sort_order: bool,
    /// Why the table's own keys cannot be followed.
    obstacle: Option<String>,
    /// Whether no user has chosen an order, so that `maintain` may.
    is_free: bool,
    /// Whether other keys than the current ones are looked for.
    may_choose: bool,
}

impl Limits {
    /// Keys that cannot be followed are taken out of the survey.
    fn of(table: &TableInfo, survey: &mut Survey, unattended: bool) -> Self {
        let has_sort_order = survey.current_keys.is_none() && Ownership::of(table).keeps_sort_order();
        let obstacle = match &survey.lost_keys {
            Some(error) => Some(error.to_string()),
            None => keys::obstacle(&survey.stats.applied(), survey.current_keys.as_ref()),
        };
        if obstacle.is_some() {
            survey.current_keys = None;
        }
        let has_users_keys = survey.current_keys.as_ref().is_some_and(|current| current.owner != Owner::Maintain);
        let is_free = !has_sort_order && obstacle.is_none() && !has_users_keys;
        let would_replace_keys_on_a_guess = survey.current_keys.is_some() && survey.mix.evidence == Evidence::Data;
        let may_choose = table.clustering.is_empty() && (is_free || !unattended) && !would_replace_keys_on_a_guess;
        Self { unattended, has_sort_order, obstacle, is_free, may_choose }
    }
}

/// The order of rows that is advised, and what a query reads with and without it.
struct Layout {
    /// `None` if no clustering is worth its rewrite.
    clustering: Option<Prediction>,
    reason: &'static str,
    bloom_filters: Vec<ColumnId>,
    trade_offs: Vec<TradeOff>,
    bytes_read_now: f64,
    /// With the advised statistics, but the rows where they are.
    bytes_read_unclustered: f64,
}

impl Layout {
    /// Bounds that a longer prefix will replace are taken out of the survey's files.
    fn choose(table: &DynBackend, resources: &Resources, survey: &mut Survey, limits: &Limits) -> Result<Self> {
        let info = table.info();
        let Survey { mix, stats, files, current_keys, unkeyed, columns, samples, .. } = survey;
        let with_advised_stats = stats.applied();
        let replay = Replay::new(&with_advised_stats, mix.filters(info, files, samples));
        let bytes_read_now = Replay { table: info, ..replay.clone() }.mean_bytes(files);
        for file in files.iter_mut() {
            file.stats.retain(|id, _| !stats.lengthened().contains(id));
        }
        let unclustered = replay.with_statistics(files, samples);

        let can_be_key = |&key: &ColumnId| {
            limits.may_choose && with_advised_stats.selection.has_bounds(key) && !info.is_partition_column(key)
        };
        let candidates: Vec<ColumnId> = mix.columns.iter().copied().filter(can_be_key).collect();
        let search = KeySearch { resources, replay: &replay, samples };
        let ranking = search.run(&candidates, mix, unkeyed)?;

        let (clustering, reason) = if limits.unattended && limits.obstacle.is_some() {
            (None, "the table's own keys cannot be followed")
        } else if limits.unattended && limits.has_sort_order {
            (None, "the table has a sort order of its own")
        } else {
            let model = CostModel { table, files, columns, mix, search, unclustered };
            model.weigh(ranking.best.as_ref(), current_keys.as_ref())?
        };
        let bloom_filters = search.bloom_filter_columns(&mix.columns, clustering.as_ref().map(|own| &own.spec));
        Ok(Self {
            clustering,
            reason,
            bloom_filters,
            trade_offs: ranking.trade_offs,
            bytes_read_now,
            bytes_read_unclustered: unclustered,
        })
    }
}

/// The properties and the rewrite that a layout calls for, and the report of it all.
fn conclude(
    table: &TableInfo,
    survey: Survey,
    limits: &Limits,
    layout: Layout,
    max_bytes: Option<u64>,
) -> Result<Decision> {
    let Survey { mix, stats, files, current_keys, unkeyed, .. } = survey;
    let spec = layout.clustering.as_ref().map(|clustering| &clustering.spec);
    let ClusteringSpec { keys, weights, sizing, .. } = spec.unwrap_or(&unkeyed);
    let bytes_to_rewrite = layout.clustering.as_ref().map_or(0, |clustering| clustering.bytes_to_rewrite);
    let bytes_read = layout.clustering.as_ref().map_or(layout.bytes_read_unclustered, |own| own.bytes_read);

    let mut properties = stats.properties(&layout.bloom_filters);
    if let Some(spec) = spec {
        properties.extend(keys::properties(table, spec));
    }
    properties.retain(|key, value| lookup(&table.properties, key) != Some(value));

    let mut bytes_within_limit = bytes_to_rewrite;
    let mut bytes_deferred = 0;
    if let Some(spec) = spec
        && max_bytes.is_some()
    {
        let plan = OptimizePlan::of_files(table, spec.clone(), files.iter().cloned(), false, max_bytes)?;
        bytes_within_limit = plan.groups.iter().map(Group::bytes).sum();
        bytes_deferred = plan.bytes_deferred;
    }

    let mut notes = stats.notes();
    notes.extend(limits.obstacle.iter().map(|obstacle| format!("maintain does not cluster: {obstacle}")));
    let keeps_current_keys = current_keys.as_ref().is_some_and(|current| current.spec.keys == *keys);
    if !limits.is_free && !keeps_current_keys && !keys.is_empty() {
        notes.push(format!(
            "maintain keeps the order that a user chose. To let it choose, set '{ZORDER_BY}' to 'auto'."
        ));
    }
    let (stats_columns, stats_columns_added) = stats.columns();
    let mut advice = Advice {
        evidence: mix.evidence,
        workload: mix.summary,
        stats_columns: names(table, &stats_columns),
        files_to_analyze: if stats.lengthened().is_empty() { stats.files_lacking() } else { files.len() as u64 },
        stats_columns_added: names(table, &stats_columns_added),
        zorder_by: names(table, keys),
        zorder_weights: weights.clone(),
        file_size: sizing.target_bytes,
        reason: layout.reason.into(),
        bloom_filter_columns: names(table, &layout.bloom_filters),
        bytes_total: bytes_of(&files),
        bytes_read_now: layout.bytes_read_now as u64,
        bytes_read_predicted: bytes_read as u64,
        bytes_to_rewrite,
        trade_offs: layout.trade_offs,
        statements: Vec::new(),
        notes,
    };
    advice.statements = statements(table, &properties, &advice);
    let marks = keys::marks(table, keys, current_keys.as_ref());
    Ok(Decision { advice, properties, marks, bytes_within_limit, bytes_deferred })
}

/// The table's files, oldest first, with the statistics that the queries can use.
fn list(
    table: &DynBackend,
    resources: &Resources,
    mix: &QueryMix,
    stats: &mut StatisticsChoice,
) -> Result<Vec<DataFile>> {
    let mut files = Vec::new();
    let columns = table.info().schema.leaves().map(|(id, _)| id).collect();
    let used: BTreeSet<ColumnId> = mix.columns.iter().copied().collect();
    each_file(table, resources, FileRequest { columns, ..FileRequest::default() }, |mut file| {
        stats.inspect(&file);
        file.stats = std::mem::take(&mut file.stats).into_iter().filter(|(id, _)| used.contains(id)).collect();
        files.push(file);
    })?;
    sort_oldest_first(&mut files);
    Ok(files)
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
