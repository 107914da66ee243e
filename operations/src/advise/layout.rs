//! The order of rows that is advised: plain keys, a layout fitted to the queries, the table's present one, or none.

use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::cost::{CostModel, Prediction};
use super::fit::{Fitter, Outlook};
use super::replay::{Overheads, Replay};
use super::search::KeySearch;
use super::survey::{Limits, Survey};
use super::targets::{Run, Targets};
use super::{Evidence, HeldOut, Queries, TradeOff};
use crate::listing::bytes_of;

/// Plain keys are easier to understand and hold up better when queries change, so a fitted layout must leave held-out
/// queries at most this share of what they read under them.
const WORTH_FITTING: f64 = 0.95;

/// The order of rows that is advised, and what a query reads with and without it.
pub(super) struct Layout {
    /// `None` if no clustering is worth its rewrite.
    pub(super) clustering: Option<Prediction>,
    pub(super) this_run: Run,
    pub(super) reason: &'static str,
    pub(super) bloom_filters: Vec<ColumnId>,
    pub(super) trade_offs: Vec<TradeOff>,
    pub(super) held_out: Option<HeldOut>,
    pub(super) queries: Queries,
    pub(super) bytes_read_now: f64,
    /// With the advised statistics, but the rows where they are.
    pub(super) bytes_read_unclustered: f64,
}

impl Layout {
    /// Bounds that a longer prefix will replace are taken out of the survey's files.
    pub(super) fn choose(
        table: &DynBackend,
        resources: &Resources,
        survey: &mut Survey,
        limits: &Limits,
        max_bytes: Option<u64>,
    ) -> Result<Self> {
        let info = table.info();
        let with_advised_stats = survey.stats.applied();
        let stored_outlook = survey.stored_queries().and_then(|fitted| Outlook::new(&with_advised_stats, fitted));
        let Survey { mix, stats, files, current_keys, unkeyed, columns, samples, .. } = survey;
        let queries = match &stored_outlook {
            Some(outlook) => outlook.queries(samples),
            None => mix.filters(info, files, samples),
        };
        let file_size = current_keys.as_ref().map_or(&*unkeyed, |current| &current.spec).sizing.target_bytes;
        let overheads = Overheads::new(info, file_size, bytes_of(files), mix.full_scans, mix.limited_scans);
        let replay = Replay { overheads, ..Replay::new(&with_advised_stats, queries) };
        let bytes_read_now = Replay { table: info, ..replay.clone() }.mean_bytes(files);
        for file in files.iter_mut() {
            file.stats.retain(|id, _| !stats.lengthened().contains(id));
        }

        let can_be_key = |&key: &ColumnId| {
            limits.may_choose && with_advised_stats.selection.has_bounds(key) && !info.is_partition_column(key)
        };
        let candidates: Vec<ColumnId> = mix.columns.iter().copied().filter(can_be_key).collect();
        let search = KeySearch { resources, replay: &replay, samples };
        let ranking = search.run(&candidates, mix, unkeyed)?;
        // A guess says which columns are filtered, but not where.
        let fitter = if mix.evidence == Evidence::Data { None } else { Fitter::new(search, mix, files, &candidates)? };
        let fitted = fitter.as_ref().map(|fitter| fitter.spec(unkeyed));
        let held_out = match fitter.zip(ranking.best.as_ref()) {
            Some((fitter, plain)) => fitter.validate(search, plain)?,
            None => None,
        };
        let fitting_wins = held_out.is_some_and(|read| read.share_read_fitted < WORTH_FITTING * read.share_read_plain);
        let best = if fitting_wins || ranking.best.is_none() { fitted.as_ref() } else { ranking.best.as_ref() };

        let fitted_outlook = || Outlook::new(&with_advised_stats, fitted.as_ref()?.fitted.as_ref()?);
        let targets = Targets { replay: &replay, files, samples, outlook: stored_outlook.or_else(fitted_outlook) };
        let (clustering, reason) = if limits.unattended && limits.obstacle.is_some() {
            (None, "the table's own keys cannot be followed")
        } else if limits.unattended && limits.has_sort_order {
            (None, "the table has a sort order of its own")
        } else {
            let model = CostModel { table, columns, evidence: mix.evidence, held_out, search, targets: &targets };
            model.weigh(best, current_keys.as_ref())?
        };

        let this_run =
            clustering.as_ref().map(|own| targets.within(&own.spec, &own.groups, max_bytes.unwrap_or(u64::MAX)));
        Ok(Self {
            this_run: this_run.transpose()?.unwrap_or_default(),
            bloom_filters: search.bloom_filter_columns(&mix.columns, clustering.as_ref().map(|own| &own.spec))?,
            clustering,
            reason,
            trade_offs: ranking.trade_offs,
            held_out,
            queries: Queries(replay.queries.clone()),
            bytes_read_now,
            bytes_read_unclustered: replay.with_statistics(files, samples),
        })
    }
}
