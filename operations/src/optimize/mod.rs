//! OPTIMIZE: plan, rewrite, commit.
//!
//! The plan has no side effects and is the dry run. It is a list of groups, each of which can be
//! rewritten and committed without the others.

mod keys;
mod plan;

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use serde::Serialize;
use skipping_core::backend::{Change, DataFile, EqualityDeletes, FileRequest, NewFile, Operation, Partition, Rewrite};
use skipping_core::error::Result;
use skipping_core::predicate::Predicate;
use skipping_core::properties::ZORDER_BY;
use skipping_core::schema::ColumnId;
use table_io::read::AbsentColumns;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::commit::{MAX_ROUNDS, commit, commit_files, kept_changing, require_supported, require_writable, still_live};
use crate::distributed::Driver;
use crate::listing::{bytes_of, each_file, total_rows};
use crate::lost_values::require_no_lost_values;
use crate::ownership::Ownership;
use crate::rewrite::{Group, Rewriter};
pub(crate) use keys::{current_keys, keys_of_last_manual_optimize};
pub(crate) use plan::{Assignment, OptimizePlan};

/// What to rewrite, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OptimizeOptions {
    /// A predicate that chooses whole files: those that may hold a match. It never drops rows.
    pub filter: Option<Predicate>,
    /// The columns to cluster by, as SQL spells them. Without any, the table's own keys
    /// apply, and without those small files are compacted.
    pub zorder_by: Vec<String>,
    /// Also rewrites the files that are already as asked.
    pub full: bool,
    /// Reports what would be rewritten, and changes nothing.
    pub dry_run: bool,
    /// The size that files aim for, instead of the table's.
    pub target_file_size: Option<u64>,
    /// The most rows in a file.
    pub max_rows_per_file: Option<u64>,
    /// The most bytes to rewrite in this run.
    pub max_bytes: Option<u64>,
    /// How long finished groups wait for more before they are committed.
    pub commit_interval: Duration,
    /// Makes it routine upkeep: `maintain` does not take its keys for a user's choice, and new files get
    /// bounds for every column that old ones have them for, selected or not.
    pub automatic: bool,
}

impl Default for OptimizeOptions {
    fn default() -> Self {
        Self {
            filter: None,
            zorder_by: Vec::new(),
            full: false,
            dry_run: false,
            target_file_size: None,
            max_rows_per_file: None,
            max_bytes: None,
            commit_interval: Duration::from_secs(10),
            automatic: false,
        }
    }
}

impl OptimizeOptions {
    /// Clusters the whole table by these columns.
    pub fn zorder_by(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { zorder_by: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    skipping_core::setters! {
        with_filter => filter: Option<Predicate>;
        with_zorder_by => zorder_by: names;
        with_full => full: bool;
        with_dry_run => dry_run: bool;
        with_target_file_size => target_file_size: Option<u64>;
        with_max_rows_per_file => max_rows_per_file: Option<u64>;
        with_max_bytes => max_bytes: Option<u64>;
        with_commit_interval => commit_interval: Duration;
        with_automatic => automatic: bool;
    }
}

/// What OPTIMIZE did, or in a dry run would do.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct OptimizeReport {
    /// False for a dry run, and if there was nothing to do.
    pub committed: bool,
    /// Whether this was a dry run, in which the added files and bytes are estimates.
    pub dry_run: bool,
    /// The Delta version or Iceberg snapshot id of the last commit.
    pub version: Option<i64>,
    /// The columns clustered by; none for compaction.
    pub zorder_by: Vec<String>,
    /// The files that the predicate chose.
    pub files_considered: u64,
    /// The files replaced.
    pub files_removed: u64,
    /// The files written.
    pub files_added: u64,
    /// The size of the files replaced.
    pub bytes_removed: u64,
    /// The size of the files written.
    pub bytes_added: u64,
    /// The bytes that [`OptimizeOptions::max_bytes`] left for a later run.
    pub bytes_deferred: u64,
}

/// What a later round may touch: the partitions whose work was lost, less what this run wrote.
#[derive(Default)]
struct Retry {
    partitions: Option<HashSet<Partition>>,
    written_files: HashSet<String>,
}

pub(crate) fn optimize(table: &DynBackend, resources: &Resources, options: &OptimizeOptions) -> Result<OptimizeReport> {
    // Until `maintain` runs again, the keys that it stored may be older than a user's ZORDER BY.
    let may_be_stale = options.zorder_by.is_empty() && Ownership::of(table.info()).is_set_by_maintain(ZORDER_BY);
    let newer = if may_be_stale { keys_of_last_manual_optimize(table, resources)? } else { None };
    let options = &OptimizeOptions { zorder_by: newer.unwrap_or(options.zorder_by.clone()), ..options.clone() };
    run(table, resources, options, |current, allowance, in_scope| {
        OptimizePlan::new(current, resources, options, allowance, in_scope)
    })
}

/// Rewrites the files that `maintain` has chosen, as far as the table still has them.
pub(crate) fn optimize_assigned(
    table: &DynBackend,
    resources: &Resources,
    assignment: &Assignment,
) -> Result<OptimizeReport> {
    let options = OptimizeOptions::default().with_automatic(true);
    run(table, resources, &options, |current, _, in_scope| {
        OptimizePlan::assigned(current, resources, assignment, in_scope)
    })
}

/// `plan` is given the table as it is now, the bytes that may still be rewritten, and the files that it may touch.
fn run(
    table: &DynBackend,
    resources: &Resources,
    options: &OptimizeOptions,
    plan: impl Fn(&DynBackend, Option<u64>, &dyn Fn(&DataFile) -> bool) -> Result<OptimizePlan>,
) -> Result<OptimizeReport> {
    let mut report = OptimizeReport { dry_run: options.dry_run, ..OptimizeReport::default() };
    let mut retry = Retry::default();
    let mut replanned = None;
    for round in 0..MAX_ROUNDS {
        let current = replanned.as_deref().unwrap_or(table);
        require_supported(current, Operation::Optimize)?;
        let in_scope = |file: &DataFile| {
            retry.partitions.as_ref().is_none_or(|lost| lost.contains(&file.partition))
                && !retry.written_files.contains(&file.location)
        };
        let allowance = options.max_bytes.map(|most| most.saturating_sub(report.bytes_removed));
        let plan = plan(current, allowance, &in_scope)?;
        if round == 0 {
            report.zorder_by = plan.spec.keys.iter().map(|&key| current.info().schema[key].to_string()).collect();
            report.files_considered = plan.files_considered;
            report.bytes_deferred = plan.bytes_deferred;
        }
        if options.dry_run {
            for group in plan.groups.iter() {
                report.add(&group.files, group.expected_files(plan.spec.sizing), group.bytes());
            }
            return Ok(report);
        }
        let lost = carry_out(current, resources, options, &plan, &mut retry.written_files, &mut report)?;
        if lost.is_empty() {
            return Ok(report);
        }
        retry.partitions = Some(lost);
        replanned = Some(resources.io.wait(table.refresh())?);
    }
    Err(kept_changing("OPTIMIZE"))
}

/// Carries out a plan, and gives the partitions in which another writer made the work void.
fn carry_out(
    table: &DynBackend,
    resources: &Resources,
    options: &OptimizeOptions,
    plan: &OptimizePlan,
    written_files: &mut HashSet<String>,
    report: &mut OptimizeReport,
) -> Result<HashSet<Partition>> {
    let mut lost = HashSet::new();
    if plan.groups.is_empty() {
        return Ok(lost);
    }
    require_writable(table, resources, Operation::Optimize)?;
    let also_measured = if options.automatic { unselected_with_bounds(table, resources)? } else { Vec::new() };
    let absent = AbsentColumns::default();
    let mut rewriter = Rewriter::new(table, resources, &plan.spec)?.noting(&absent);
    rewriter.output.also_measure(&also_measured);
    begin_progress(resources, plan);
    let mut remaining = plan.groups.as_slice();
    let mut interval = options.commit_interval;
    while !remaining.is_empty() {
        let outputs = match Driver::new(table, resources, &absent) {
            Some(driver) => driver.also_measuring(&also_measured).rewrite_some(&rewriter, remaining)?,
            None => rewriter.rewrite_some(remaining, interval)?,
        };
        rewriter.output.adopt(outputs.iter().flatten());
        require_no_lost_values(table, resources, &absent)?;
        let finished: Vec<_> = remaining.iter().zip(outputs).collect();
        remaining = &remaining[finished.len()..];

        let started = Instant::now();
        let valid = commit_groups(table, resources, options, plan, &rewriter, &finished, report)?;
        // On a table that is slow to commit to, commits stay a small part of the run.
        if !options.commit_interval.is_zero() {
            interval = options.commit_interval.max(10 * started.elapsed());
        }
        for ((group, added), is_valid) in finished.iter().zip(valid) {
            if is_valid {
                report.add(&group.files, added.len() as u64, added.iter().map(|file| file.bytes).sum());
                written_files.extend(added.iter().map(|file| file.location.clone()));
            } else {
                lost.insert(group.partition.clone());
            }
        }
    }
    Ok(lost)
}

fn begin_progress(resources: &Resources, plan: &OptimizePlan) {
    // Clustering handles each row twice: to route it and to write it.
    let (step, passes) = match &plan.spec {
        spec if spec.keeps_row_order() => ("Compacting", 1),
        spec if spec.sorts => ("Sorting", 2),
        _ => ("Clustering", 2),
    };
    let rows = total_rows(plan.groups.iter().flat_map(|group| &group.files));
    resources.progress.begin(step, rows.map(|rows| rows * passes));
}

fn unselected_with_bounds(table: &DynBackend, resources: &Resources) -> Result<Vec<ColumnId>> {
    let info = table.info();
    let mut found = BTreeSet::new();
    let columns = info
        .schema
        .leaves()
        .map(|(id, _)| id)
        .filter(|&id| !info.selection.has_bounds(id) && info.is_stored(id))
        .collect();
    each_file(table, resources, FileRequest { columns, ..FileRequest::default() }, |file| {
        found.extend(file.stats.iter().filter(|(_, stats)| stats.min.is_some()).map(|(&id, _)| id));
    })?;
    Ok(found.into_iter().collect())
}

/// Commits the groups whose inputs are still as they were read, and says which those were.
fn commit_groups(
    table: &DynBackend,
    resources: &Resources,
    options: &OptimizeOptions,
    plan: &OptimizePlan,
    rewriter: &Rewriter,
    finished: &[(&Group, Vec<NewFile>)],
    report: &mut OptimizeReport,
) -> Result<Vec<bool>> {
    let mut valid = Vec::new();
    let change_for = |newest: &DynBackend| {
        let live = still_live(table, newest, resources, finished.iter().flat_map(|(group, _)| &group.files))?;
        let is_unchanged = |file: &DataFile| live.get(&file.key).is_some_and(|now| has_same_rows(file, now));
        let same_layout = newest.info().has_layout_of(table.info());
        valid = finished.iter().map(|(group, _)| same_layout && group.files.iter().all(is_unchanged)).collect();
        let kept = || finished.iter().zip(&valid).filter(|(_, valid)| **valid).map(|(finished, _)| finished);
        if kept().next().is_none() {
            return Ok(None);
        }
        // Keys that come from the table are nobody's new choice.
        let follows_listed_keys =
            options.zorder_by.is_empty() && !plan.spec.keys.is_empty() && table.info().clustering.is_empty();
        Ok(Some(Change::Rewrite(Rewrite {
            removed: kept().flat_map(|(group, _)| &group.files).map(|file| live[&file.key].clone()).collect(),
            added: kept().flat_map(|(_, added)| added).cloned().collect(),
            read_sequence: table.info().sequence,
            filter: options.filter.as_ref().map(Predicate::to_string),
            keys: plan.spec.keys.clone(),
            automatic: options.automatic || follows_listed_keys,
        })))
    };
    let written: Vec<NewFile> = finished.iter().flat_map(|(_, added)| added).cloned().collect();
    let committed = commit_files(table, resources, &rewriter.output, &written, || {
        commit(table, resources, Operation::Optimize, change_for)
    })?;
    if let Some(committed) = committed {
        report.committed = true;
        report.version = committed.version;
    }
    Ok(valid)
}

/// New equality deletes are harmless, since they apply to the rewritten rows as well. New position
/// deletes would be lost with the file that they point into.
fn has_same_rows(read: &DataFile, now: &DataFile) -> bool {
    let still_applies = |applied: &EqualityDeletes| now.deletes.equality.iter().any(|now| extends(now, applied));
    read.deletes.positions == now.deletes.positions
        && read.lineage == now.lineage
        && read.added == now.added
        && read.deletes.equality.iter().all(still_applies)
}

/// Whether `now` is `before` with only newer files in front. Files are in order of age, so one that has gone, as in
/// a rollback, changes an end or the distance between the ends.
fn extends(now: &EqualityDeletes, before: &EqualityDeletes) -> bool {
    let Some(newer) = now.count.checked_sub(before.count) else { return false };
    let older = &now.files()[newer..];
    older.first() == before.files().first() && older.last() == before.files().last()
}

impl OptimizeReport {
    fn add(&mut self, removed: &[DataFile], files_added: u64, bytes_added: u64) {
        self.files_removed += removed.len() as u64;
        self.bytes_removed += bytes_of(removed);
        self.files_added += files_added;
        self.bytes_added += bytes_added;
    }
}
