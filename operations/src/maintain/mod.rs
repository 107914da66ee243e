//! Upkeep: advice carried out with nobody looking, until there is nothing left that it would do.

use serde::Serialize;
use skipping_core::backend::{Change, Operation};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::properties::{Properties, ZORDER_QUERIES};
use skipping_core::property_change::{PropertyChange, require_readable};
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::advise::{Advice, AdviseOptions, Decision, decide};
use crate::analyze::{AnalyzeOptions, Unselected, analyze};
use crate::commit::{commit, require_writable};
use crate::optimize::optimize_assigned;
use crate::ownership::record_as_maintains;

/// How to keep a table tuned.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MaintainOptions {
    /// The queries to tune it for.
    pub advise: AdviseOptions,
    /// Reports what would be done, and changes nothing.
    pub dry_run: bool,
    /// The most bytes to rewrite in this run.
    pub max_bytes: Option<u64>,
}

impl MaintainOptions {
    skipping_core::setters! {
        with_advise => advise: AdviseOptions;
        with_dry_run => dry_run: bool;
        with_max_bytes => max_bytes: Option<u64>;
    }
}

/// What upkeep did, or in a dry run would do.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct MaintainReport {
    /// Whether anything changed.
    pub committed: bool,
    /// Whether this was a dry run, whose figures are the advice's.
    pub dry_run: bool,
    /// The properties that were set.
    pub properties_set: Properties,
    /// The files whose statistics changed.
    pub files_updated: u64,
    /// The size of the files that were rewritten.
    pub bytes_rewritten: u64,
    /// The bytes that [`MaintainOptions::max_bytes`] left for a later run.
    pub bytes_deferred: u64,
    /// The advice that was followed.
    pub advice: Advice,
}

pub(crate) fn maintain(table: &DynBackend, resources: &Resources, options: &MaintainOptions) -> Result<MaintainReport> {
    table.check(Operation::SetProperties)?;
    require_readable(table.info())?;
    let decision = decide(table, resources, &options.advise, true, options.max_bytes)?;
    let advice = decision.advice.clone();
    let mut report = MaintainReport {
        committed: false,
        dry_run: options.dry_run,
        properties_set: Properties::new(),
        files_updated: 0,
        bytes_rewritten: 0,
        bytes_deferred: 0,
        advice,
    };
    if options.dry_run {
        report.bytes_rewritten = decision.bytes_within_limit;
        report.bytes_deferred = decision.bytes_deferred;
        let files_updated =
            if report.bytes_rewritten < report.advice.bytes_total { report.advice.files_to_analyze } else { 0 };
        return Ok(MaintainReport { properties_set: decision.properties, files_updated, ..report });
    }
    follow(table, resources, &decision, &mut report)?;
    // Real statistics may tip a balance that sampled ones did not. The next run should find nothing to do.
    if report.files_updated > 0 && decision.advice.zorder_by.is_empty() {
        let analyzed = resources.io.wait(table.refresh())?;
        let second = decide(&*analyzed, resources, &options.advise, true, options.max_bytes)?;
        follow(&*analyzed, resources, &second, &mut report)?;
        if !second.advice.zorder_by.is_empty() {
            report.advice = Advice { bytes_read_now: decision.advice.bytes_read_now, ..second.advice };
        }
    }
    Ok(report)
}

/// Files are rewritten first, since that gives them their statistics too.
fn follow(table: &DynBackend, resources: &Resources, decision: &Decision, report: &mut MaintainReport) -> Result<()> {
    let Decision { advice, properties, .. } = decision;
    if !properties.is_empty() || !decision.marks.is_empty() {
        report.committed |= set_properties(table, resources, decision)?;
        report.properties_set.extend(properties.clone());
    }
    report.bytes_deferred = decision.bytes_deferred;
    if let Some(assignment) = &decision.assignment {
        let newest = resources.io.wait(table.refresh())?;
        let optimized = optimize_assigned(&*newest, resources, assignment)?;
        report.bytes_rewritten = optimized.bytes_removed;
        report.committed |= optimized.committed;
    }
    if advice.files_to_analyze > 0 || !advice.stats_columns_added.is_empty() {
        // Bounds that are too short do not count as missing.
        let has_short_bounds = properties.contains_key(&table.info().format.prefix_length_key())
            && report.bytes_rewritten < advice.bytes_total;
        let options = AnalyzeOptions { missing_only: !has_short_bounds };
        let newest = resources.io.wait(table.refresh())?;
        let analyzed = analyze(&*newest, resources, &options, Unselected::Recompute)?;
        report.files_updated += analyzed.files_updated;
        report.committed |= analyzed.committed;
    }
    Ok(())
}

fn set_properties(table: &DynBackend, resources: &Resources, decision: &Decision) -> Result<bool> {
    require_writable(table, resources, Operation::SetProperties)?;
    let committed = commit(table, resources, Operation::SetProperties, |newest| {
        // Otherwise a list or keys that a user set just now would be overridden.
        if newest.info().properties != table.info().properties {
            return Err(Error::new(ErrorKind::Conflict, "the table's properties changed meanwhile; run it again"));
        }
        let mut properties = PropertyChange::set(decision.properties.clone()).apply(newest.info())?;
        properties.retain(|key, value| key != ZORDER_QUERIES || !value.is_empty());
        // The queries are long, and belong to whoever chose the keys.
        let settings = decision.properties.iter().filter(|(key, _)| *key != ZORDER_QUERIES);
        record_as_maintains(&mut properties, settings.chain(&decision.marks));
        Ok(Some(Change::SetProperties(newest.complete_properties(properties)?)))
    })?;
    Ok(committed.is_some())
}
