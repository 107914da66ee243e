//! The keys that an OPTIMIZE clusters by: those that it names, or else the table's own.

use skipping_core::backend::TableInfo;
use skipping_core::error::{Error, Result};
use skipping_core::properties::ZORDER_BY;
use skipping_core::property_change::statement_to_select;
use skipping_core::schema::ColumnId;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::OptimizeOptions;
use crate::ownership::{Ownership, RELEASED_VERSION};
use crate::rewrite::ClusteringSpec;

/// How far back a description of the table looks for its last OPTIMIZE.
const COMMITS_SEARCHED: usize = 1000;

pub(super) fn clustering_spec(table: &TableInfo, options: &OptimizeOptions) -> Result<ClusteringSpec> {
    let keys = resolve_keys(table, &options.zorder_by)?;
    let sorts = keys.is_empty() && table.sort_order.clone().transpose()?.is_some();
    let spec = ClusteringSpec::of_keys(table, keys, options.target_file_size, options.max_rows_per_file)?;
    // A ZORDER BY treats its keys alike, even where they are the table's own.
    let spec = if options.zorder_by.is_empty() { spec.with_table_queries(table)? } else { spec };
    Ok(ClusteringSpec { sorts, ..spec })
}

/// The keys of the last clustering, if a user asked for it and has neither set nor released keys since.
pub(crate) fn keys_of_last_manual_optimize(table: &DynBackend, resources: &Resources) -> Result<Option<Vec<String>>> {
    manual_keys_within(table, resources, usize::MAX)
}

fn manual_keys_within(table: &DynBackend, resources: &Resources, commits: usize) -> Result<Option<Vec<String>>> {
    let info = table.info();
    let ownership = Ownership::of(info);
    let released = ownership.released_to_maintain(RELEASED_VERSION);
    if !info.clustering.is_empty() || (ownership.is_set_by_user(ZORDER_BY) && released.is_none()) {
        return Ok(None);
    }
    let history = resources.io.wait(table.recent_history(commits))?.into_iter();
    let mut since = history.take_while(|entry| released != Some(entry.version.to_string()));
    let last_clustering = since.find(|entry| !entry.zorder_by.is_empty());
    Ok(last_clustering.filter(|entry| !entry.automatic).map(|entry| entry.zorder_by))
}

/// The keys that the table is kept clustered by, whoever chose them; for describing it.
pub(crate) fn current_keys(table: &DynBackend, resources: &Resources) -> Result<Vec<ColumnId>> {
    let info = table.info();
    Ok(match manual_keys_within(table, resources, COMMITS_SEARCHED)? {
        Some(names) => names.iter().filter_map(|name| info.schema.find_named(name).ok()).collect(),
        None => Ownership::of(info).keys(),
    })
}

fn resolve_keys(table: &TableInfo, names: &[String]) -> Result<Vec<ColumnId>> {
    let mut keys = names.iter().map(|name| table.schema.find_named(name)).collect::<Result<Vec<_>>>()?;
    if keys.is_empty() {
        let ownership = Ownership::of(table);
        // A user's list that can no longer be followed is an error, where `keys` would only come back empty.
        if !ownership.has_automatic_keys() {
            ownership.listed_keys()?;
        }
        keys = ownership.keys();
    }
    if table.clustering.is_empty() {
        require_usable_keys(table, &keys)?;
        require_bounds(table, &keys)?;
    } else if keys != table.clustering {
        let clustered_by: Vec<_> = table.clustering.iter().map(|&key| table.schema[key].to_string()).collect();
        return Err(Error::invalid(format!(
            "the table is clustered by {}, so it takes no ZORDER BY; run OPTIMIZE {}",
            clustered_by.join(", "),
            table.sql_name
        )));
    }
    Ok(keys)
}

fn require_usable_keys(table: &TableInfo, keys: &[ColumnId]) -> Result<()> {
    for (place, &key) in keys.iter().enumerate() {
        let column = &table.schema[key];
        let refusal = if !column.field.ty.is_orderable() {
            format!(
                "values of the type {} have no order; choose a column, or a struct's member, that does",
                column.field.ty
            )
        } else if keys[..place].contains(&key) {
            "it is named twice; name it once".into()
        } else if table.is_partition_column(key) {
            let others: Vec<_> = keys
                .iter()
                .filter(|&&key| !table.is_partition_column(key))
                .map(|&key| table.schema[key].to_string())
                .collect();
            let clause = if others.is_empty() { String::new() } else { format!(" ZORDER BY ({})", others.join(", ")) };
            format!(
                "it is a partition column, so each file has one value already; run OPTIMIZE {}{clause}",
                table.sql_name
            )
        } else {
            continue;
        };
        return Err(Error::invalid(format!("cannot ZORDER BY {column}: {refusal}")));
    }
    Ok(())
}

fn require_bounds(table: &TableInfo, keys: &[ColumnId]) -> Result<()> {
    let unselected: Vec<_> = keys.iter().copied().filter(|&key| !table.selection.has_bounds(key)).collect();
    match unselected.first() {
        Some(&key) => Err(Error::invalid(format!(
            "cannot ZORDER BY {}: no bounds are collected for it, so no file could be skipped; first run {}",
            table.schema[key],
            statement_to_select(table, &unselected)
        ))),
        None => Ok(()),
    }
}
