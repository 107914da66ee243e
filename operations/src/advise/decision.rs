//! From a workload to advice, in four stages: survey the table, see what may be changed, choose a layout, and say
//! what follows from it.

use skipping_core::backend::TableInfo;
use skipping_core::error::Result;
use skipping_core::properties::{Properties, ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_QUERIES, lookup};
use skipping_core::sql::quote;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::cost::Prediction;
use super::layout::Layout;
use super::survey::{Limits, Survey};
use super::{Advice, AdviseOptions, Evidence, keys, names};
use crate::listing::bytes_of;
use crate::optimize::{Assignment, OptimizePlan};
use crate::ownership::ASKED_FILE_SIZE;
use crate::rewrite::{ClusteringSpec, Group};

/// Advice, and the properties to set for it.
pub(crate) struct Decision {
    pub(crate) advice: Advice,
    pub(crate) properties: Properties,
    /// What to record about whose its keys are.
    pub(crate) marks: Properties,
    /// The files that this run rewrites, if any.
    pub(crate) assignment: Option<Assignment>,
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
    let layout = Layout::choose(table, resources, &mut survey, &limits, max_bytes)?;
    conclude(table.info(), survey, &limits, layout, options.target_file_size.is_some())
}

/// The properties and the rewrite that a layout calls for, and the report of it all.
fn conclude(
    table: &TableInfo,
    survey: Survey,
    limits: &Limits,
    layout: Layout,
    size_was_asked: bool,
) -> Result<Decision> {
    let would_guess = survey.mix.evidence == Evidence::Data;
    let evidence =
        if would_guess && survey.stored_queries().is_some() { Evidence::Workload } else { survey.mix.evidence };
    let Survey { mix, stats, files, current_keys, unkeyed, .. } = survey;
    let spec = layout.clustering.as_ref().map(|clustering| &clustering.spec);
    let ClusteringSpec { keys, weights, fitted, sizing, .. } = spec.unwrap_or(&unkeyed);
    let bytes_to_rewrite = layout.clustering.as_ref().map_or(0, Prediction::bytes_to_rewrite);
    let bytes_read = layout.clustering.as_ref().map_or(layout.bytes_read_unclustered, |own| own.bytes_read);

    let mut properties = stats.properties(&layout.bloom_filters);
    if let Some(spec) = spec {
        properties.extend(keys::properties(table, spec));
    }
    // The queries are named whenever the keys are, since a statement that names only keys drops them.
    properties.retain(|key, value| key == ZORDER_QUERIES || lookup(&table.properties, key) != Some(value));

    let bytes_within_limit = bytes_of(&layout.this_run.files);
    let bytes_deferred = layout.this_run.bytes_deferred;
    let assignment = spec.filter(|_| !layout.this_run.files.is_empty()).map(|spec| Assignment {
        schema: table.schema.clone(),
        spec: spec.clone(),
        files: layout.this_run.files.into_iter().map(|file| file.key).collect(),
    });

    let mut notes = stats.notes();
    if let Some(spec) = spec.filter(|_| !limits.unattended && bytes_to_rewrite > 0) {
        let plan = OptimizePlan::of_files(table, spec.clone(), files.iter().cloned(), false, None)?;
        if plan.groups.iter().map(Group::bytes).sum::<u64>() != bytes_to_rewrite {
            let note = "The figures are for maintain, which rewrites just the files that pay. \
                        OPTIMIZE takes those that are not yet clustered.";
            notes.push(note.into());
        }
    }
    notes.extend(limits.obstacle.iter().map(|obstacle| format!("maintain does not cluster: {obstacle}")));
    let keeps_current_keys = current_keys.as_ref().is_some_and(|current| current.spec.keys == *keys);
    if !limits.is_free && !keeps_current_keys && !keys.is_empty() {
        notes.push(format!(
            "maintain keeps the order that a user chose. To let it choose, set '{ZORDER_BY}' to 'auto'."
        ));
    }
    let (stats_columns, stats_columns_added) = stats.columns();
    let mut advice = Advice {
        evidence,
        workload: mix.summary,
        stats_columns: names(table, &stats_columns),
        files_to_analyze: if stats.lengthened().is_empty() { stats.files_lacking() } else { files.len() as u64 },
        stats_columns_added: names(table, &stats_columns_added),
        zorder_by: names(table, keys),
        zorder_weights: weights.clone(),
        is_fitted: fitted.is_some(),
        held_out: layout.held_out,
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
        queries: layout.queries,
    };
    advice.statements = statements(table, &properties, &advice);
    let mut marks = keys::marks(table, keys, current_keys.as_ref());
    if size_was_asked && let Some(size) = properties.get(ZORDER_FILE_SIZE) {
        marks.insert(ASKED_FILE_SIZE.to_owned(), size.clone());
    }
    Ok(Decision { advice, properties, marks, assignment, bytes_within_limit, bytes_deferred })
}

fn statements(table: &TableInfo, properties: &Properties, advice: &Advice) -> Vec<String> {
    let name = &table.sql_name;
    let settings: Vec<_> = properties.iter().map(|(key, value)| format!("{} = {}", quote(key), quote(value))).collect();
    let keys = if table.clustering.is_empty() && !advice.is_fitted {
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
