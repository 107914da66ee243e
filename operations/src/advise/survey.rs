//! What is known of a table and its queries before any layout is weighed, and what its owner leaves to be chosen.

use std::collections::BTreeSet;

use skipping_core::backend::{DataFile, FileRequest, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::schema::ColumnId;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::fit::{Outlook, newest};
use super::keys::{self, CurrentKeys, Owner};
use super::query_mix::QueryMix;
use super::replay::Replay;
use super::sample::GroupSample;
use super::statistics::StatisticsChoice;
use super::{AdviseOptions, Evidence};
use crate::listing::{each_file, sort_oldest_first};
use crate::optimize::{OptimizePlan, keys_of_last_manual_optimize};
use crate::ownership::Ownership;
use crate::rewrite::{ClusteringSpec, Fitted};

/// What is known of the table and its queries before any layout is weighed.
pub(super) struct Survey<'a> {
    pub(super) mix: QueryMix,
    pub(super) stats: StatisticsChoice<'a>,
    pub(super) files: Vec<DataFile>,
    pub(super) current_keys: Option<CurrentKeys>,
    /// Why the keys of a user's last OPTIMIZE can no longer be found, as after a column was dropped.
    pub(super) lost_keys: Option<Error>,
    /// No keys, and the file size that new keys would get.
    pub(super) unkeyed: ClusteringSpec,
    /// The current keys, and then the filtered columns.
    pub(super) columns: Vec<ColumnId>,
    pub(super) samples: Vec<GroupSample>,
}

impl<'a> Survey<'a> {
    pub(super) fn take(
        table: &'a DynBackend,
        resources: &Resources,
        options: &AdviseOptions,
        unattended: bool,
    ) -> Result<Self> {
        let info = table.info();
        let mix = QueryMix::gather(table, resources, options, !unattended)?;
        let need_statistics = mix.columns.iter().copied().chain(Ownership::of(info).keys());
        let mut stats = StatisticsChoice::new(info, unattended, need_statistics);
        let files = list(table, resources, &mix, &mut stats)?;
        stats.keep_others();

        let manual_names = keys_of_last_manual_optimize(table, resources)?;
        let manual_keys = manual_names.map(|names| keys::resolve(info, &names)).transpose();
        let lost_keys = manual_keys.as_ref().err().cloned();
        let mut current_keys =
            CurrentKeys::find(info, manual_keys.unwrap_or_default(), &files, options.target_file_size)?;
        let sizing = keys::sizing(info, &files, options.target_file_size)?;
        let unkeyed = ClusteringSpec { keys: Vec::new(), sorts: false, weights: Vec::new(), fitted: None, sizing };

        let key_columns = current_keys.iter().flat_map(|current| current.spec.tree_columns());
        let columns: Vec<ColumnId> = key_columns.chain(&mix.columns).copied().collect();
        let groups = OptimizePlan::of_files(info, unkeyed.clone(), files.iter().cloned(), true, None)?.groups;
        let busiest = match fitted_of(current_keys.as_ref()).and_then(|fitted| Outlook::new(info, fitted)) {
            Some(outlook) if mix.knows_no_filter() => Replay::new(info, outlook.queries(&[])).busiest(&groups),
            _ if mix.columns.is_empty() => Vec::new(),
            _ => mix.busiest(info, &groups),
        };
        let draw = |stats: &StatisticsChoice| {
            GroupSample::draw(table, resources, &busiest, &columns, &stats.applied().selection, &unkeyed)
        };
        let mut samples = draw(&stats)?;
        // A sample ranks strings by the prefix that bounds keep, so a longer prefix needs a new one.
        if stats.lengthen_prefix(&samples, &mix.columns) {
            samples = draw(&stats)?;
        }
        if let Some(fitted) = current_keys.as_mut().and_then(|current| current.spec.fitted.as_mut()) {
            fitted.advance(|column| newest(info, &files, &samples, column));
        }
        Ok(Self { mix, stats, files, current_keys, lost_keys, unkeyed, columns, samples })
    }

    /// The queries that the table is fitted to, where they say more about its reads than the workload does. That is so
    /// without a workload, and for the very same one once the data has moved on from its constants.
    pub(super) fn stored_queries(&self) -> Option<&Fitted> {
        let is_old_news = |fitted: &Fitted| {
            self.mix.evidence == Evidence::Workload
                && fitted.has_advanced()
                && fitted.is_made_from(self.mix.fingerprint)
        };
        fitted_of(self.current_keys.as_ref()).filter(|fitted| self.mix.knows_no_filter() || is_old_news(fitted))
    }
}

fn fitted_of(current_keys: Option<&CurrentKeys>) -> Option<&Fitted> {
    current_keys?.spec.fitted.as_ref()
}

/// What the table's owner leaves for advice to choose.
pub(super) struct Limits {
    pub(super) unattended: bool,
    pub(super) has_sort_order: bool,
    /// Why the table's own keys cannot be followed.
    pub(super) obstacle: Option<String>,
    /// Whether no user has chosen an order, so that `maintain` may.
    pub(super) is_free: bool,
    /// Whether other keys than the current ones are looked for.
    pub(super) may_choose: bool,
}

impl Limits {
    /// Keys that cannot be followed are taken out of the survey.
    pub(super) fn of(table: &TableInfo, survey: &mut Survey, unattended: bool) -> Self {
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
        let would_replace_keys_on_a_guess = survey.stored_queries().is_some()
            || (survey.current_keys.is_some() && survey.mix.evidence == Evidence::Data);
        let may_choose = table.clustering.is_empty() && (is_free || !unattended) && !would_replace_keys_on_a_guess;
        Self { unattended, has_sort_order, obstacle, is_free, may_choose }
    }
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
    let used: BTreeSet<ColumnId> = mix.columns.iter().copied().chain(Ownership::of(table.info()).keys()).collect();
    each_file(table, resources, FileRequest { columns, ..FileRequest::default() }, |mut file| {
        stats.inspect(&file);
        file.stats = std::mem::take(&mut file.stats).into_iter().filter(|(id, _)| used.contains(id)).collect();
        files.push(file);
    })?;
    sort_oldest_first(&mut files);
    Ok(files)
}
