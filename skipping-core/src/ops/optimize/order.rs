//! What rewritten files are to be like: their keys and their size.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::OptimizeOptions;
use crate::backend::{Backend, SortOrder};
use crate::parquet_io::Sizing;
use crate::properties::ZORDER_BY;
use crate::properties::tuning::{RELEASED_VERSION, suitable_file_size};
use crate::workers::Workers;
use crate::{ColumnId, Error, Result, TableInfo};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Order {
    /// None for compaction.
    pub(crate) keys: Vec<ColumnId>,
    /// Whether compaction sorts the rows, as the table's sort order says.
    pub(crate) sorts: bool,
    pub(crate) weights: Vec<u32>,
    pub(crate) sizing: Sizing,
}

impl Order {
    pub(super) fn new(table: &TableInfo, options: &OptimizeOptions) -> Result<Self> {
        let keys = keys(table, &options.zorder_by)?;
        let sorts = keys.is_empty() && table.sort_order.clone().transpose()?.is_some();
        Ok(Self { sorts, ..Self::of_keys(table, keys, options.target_file_size, options.max_rows_per_file)? })
    }

    /// Whether rows are only copied from file to file, in the order that they have.
    pub(crate) fn keeps_row_order(&self) -> bool {
        self.keys.is_empty() && !self.sorts
    }

    /// The table's sort order, if the rows are to follow it.
    pub(crate) fn sort_order<'a>(&self, table: &'a TableInfo) -> Option<&'a SortOrder> {
        table.sort_order.as_ref()?.as_ref().ok().filter(|_| self.sorts)
    }

    /// The columns that decide where a row goes.
    pub(crate) fn key_columns(&self, table: &TableInfo) -> BTreeSet<ColumnId> {
        match self.sort_order(table) {
            Some(sort_order) => sort_order.fields.iter().map(|field| field.source).collect(),
            None => self.keys.iter().copied().collect(),
        }
    }

    /// The table's own keys come with its weights and file size.
    pub(crate) fn of_keys(
        table: &TableInfo,
        keys: Vec<ColumnId>,
        target_bytes: Option<u64>,
        max_rows: Option<u64>,
    ) -> Result<Self> {
        let are_own = !keys.is_empty() && keys == table.own_keys();
        Ok(Self {
            weights: if are_own { table.own_weights() } else { vec![1; keys.len()] },
            sizing: Sizing::new(table, target_bytes.or(table.own_file_size().filter(|_| are_own)), max_rows)?,
            keys,
            sorts: false,
        })
    }

    /// The same keys for so many bytes. A size that `maintain` chose while the table was young would cut
    /// a first large load into far too many files.
    pub(crate) fn grown_to(self, table: &TableInfo, bytes: u64) -> Self {
        let suitable = suitable_file_size(bytes, 0);
        let is_outgrown =
            table.has_outgrown_file_size(suitable) && table.own_file_size() == Some(self.sizing.target_bytes);
        if is_outgrown { Self { sizing: Sizing { target_bytes: suitable, ..self.sizing }, ..self } } else { self }
    }

    /// Stored in file names, so it must never change: 32-bit FNV-1a of the sizing and the keys' stable names,
    /// each with its weight unless that is 1.
    pub(crate) fn layout(&self, table: &TableInfo) -> u32 {
        let name = |(&key, &weight): (&ColumnId, &u32)| match table.schema[key].stable_name() {
            name if weight == 1 => name,
            name => format!("{name}*{weight}"),
        };
        let names: Vec<_> = self.keys.iter().zip(&self.weights).map(name).collect();
        let text = format!("{} {} {}", self.sizing.target_bytes, self.sizing.max_rows.unwrap_or(0), names.join(","));
        text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    }
}

/// The keys of the last clustering, if a user asked for it and has neither set nor released keys since.
pub(crate) fn keys_by_hand(table: &dyn Backend, workers: &Workers) -> Result<Option<Vec<String>>> {
    let (info, released) = (table.info(), table.info().released(RELEASED_VERSION));
    if !info.clustering.is_empty() || info.is_users(ZORDER_BY) && released.is_none() {
        return Ok(None);
    }
    let history = workers.wait(table.history())?.into_iter();
    let mut since = history.take_while(|entry| released != Some(entry.version.to_string()));
    Ok(since.find(|entry| !entry.zorder_by.is_empty()).filter(|entry| !entry.automatic).map(|entry| entry.zorder_by))
}

fn keys(table: &TableInfo, names: &[String]) -> Result<Vec<ColumnId>> {
    let keys = names.iter().map(|name| table.schema.find_named(name)).collect::<Result<Vec<_>>>()?;
    if keys.is_empty() && !table.has_automatic_keys() {
        table.listed_keys()?;
    }
    let keys = if keys.is_empty() { table.own_keys() } else { keys };
    if !table.clustering.is_empty() {
        let own: Vec<_> = table.clustering.iter().map(|&key| table.schema[key].to_string()).collect();
        return (keys == table.clustering).then(|| table.clustering.clone()).ok_or_else(|| {
            Error::invalid(format!(
                "the table is clustered by {}, so it takes no ZORDER BY; run OPTIMIZE {}",
                own.join(", "),
                table.sql_name
            ))
        });
    }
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
    let unselected: Vec<_> = keys.iter().copied().filter(|&key| !table.selection.has_bounds(key)).collect();
    match unselected.first() {
        Some(&key) => Err(Error::invalid(format!(
            "cannot ZORDER BY {}: no bounds are collected for it, so no file could be skipped; first run {}",
            table.schema[key],
            table.statement_to_select(&unselected)
        ))),
        None => Ok(keys),
    }
}
