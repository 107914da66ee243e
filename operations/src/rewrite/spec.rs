//! What rewritten files are to be like: their keys and their size.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skipping_core::backend::{SortOrder, TableInfo};
use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
use table_io::write::Sizing;
use zorder::Sample;

use super::fitted::{Fitted, fingerprint};
use crate::ownership::{Ownership, suitable_file_size};

/// The order of the rows in rewritten files, and the size of those files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusteringSpec {
    /// None for compaction.
    pub(crate) keys: Vec<ColumnId>,
    /// Whether compaction sorts the rows, as the table's sort order says.
    pub(crate) sorts: bool,
    pub(crate) weights: Vec<u32>,
    /// The queries that choose the cuts. Without them, all parts of the key space count alike.
    pub(crate) fitted: Option<Fitted>,
    pub(crate) sizing: Sizing,
}

impl ClusteringSpec {
    /// Whether rows are only copied from file to file, in the order that they have.
    pub(crate) fn keeps_row_order(&self) -> bool {
        self.keys.is_empty() && !self.sorts
    }

    /// The table's sort order, if the rows are to follow it.
    pub(crate) fn sort_order<'a>(&self, table: &'a TableInfo) -> Option<&'a SortOrder> {
        if self.sorts { table.sort_order.as_ref()?.as_ref().ok() } else { None }
    }

    /// The columns that decide where a row goes.
    pub(crate) fn key_columns(&self, table: &TableInfo) -> BTreeSet<ColumnId> {
        match self.sort_order(table) {
            Some(sort_order) => sort_order.fields.iter().map(|field| field.source).collect(),
            None => self.tree_columns().iter().copied().collect(),
        }
    }

    /// What a split tree is given: the keys, and the partition columns that tell which queries reach a group.
    pub(crate) fn tree_columns(&self) -> &[ColumnId] {
        self.fitted.as_ref().map_or(&self.keys, |fitted| &fitted.columns)
    }

    /// An empty sample, from which a tree for this order is built.
    pub(crate) fn sample(&self, rate: f64, max_bytes: usize) -> Sample {
        Sample::new(rate, max_bytes).weighted(&self.weights).fitted_to(self.fitted.as_ref().and_then(Fitted::demand))
    }

    /// The same keys as the table itself asks for them: fitted to its queries, if it has any.
    pub(crate) fn with_table_queries(self, table: &TableInfo) -> Result<Self> {
        let are_listed = !self.keys.is_empty() && table.clustering.is_empty();
        Ok(Self { fitted: if are_listed { Fitted::of_table(table, &self.keys)? } else { None }, ..self })
    }

    /// The table's own keys come with its weights and file size.
    pub(crate) fn of_keys(
        table: &TableInfo,
        keys: Vec<ColumnId>,
        target_bytes: Option<u64>,
        max_rows: Option<u64>,
    ) -> Result<Self> {
        let ownership = Ownership::of(table);
        let are_table_keys = !keys.is_empty() && keys == ownership.keys();
        let weights = if are_table_keys { ownership.weights() } else { vec![1; keys.len()] };
        let table_file_size = if are_table_keys { ownership.file_size() } else { None };
        let sizing = Sizing::new(table, target_bytes.or(table_file_size), max_rows)?;
        Ok(Self { keys, sorts: false, weights, fitted: None, sizing })
    }

    /// The same keys for so many bytes. A size that `maintain` chose while the table was young would cut
    /// a first large load into far too many files.
    pub(crate) fn grown_to(self, table: &TableInfo, bytes: u64) -> Self {
        let suitable = suitable_file_size(table, bytes);
        let ownership = Ownership::of(table);
        let is_outgrown =
            ownership.has_outgrown_file_size(suitable) && ownership.file_size() == Some(self.sizing.target_bytes);
        if is_outgrown { Self { sizing: Sizing { target_bytes: suitable, ..self.sizing }, ..self } } else { self }
    }

    /// Stored in file names, so it must never change: a fingerprint of the sizing, of the keys' stable names, each
    /// with its weight unless that is 1, and of the queries if there are any.
    pub(crate) fn layout(&self, table: &TableInfo) -> u32 {
        let name = |(&key, &weight): (&ColumnId, &u32)| match table.schema[key].stable_name() {
            name if weight == 1 => name,
            name => format!("{name}*{weight}"),
        };
        let names: Vec<_> = self.keys.iter().zip(&self.weights).map(name).collect();
        let text = format!("{} {} {}", self.sizing.target_bytes, self.sizing.max_rows.unwrap_or(0), names.join(","));
        match &self.fitted {
            Some(fitted) => fingerprint(&format!("{text} {}", fitted.identity)),
            None => fingerprint(&text),
        }
    }
}
