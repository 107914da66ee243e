//! The queries that a table's layout is fitted to, as the property [`ZORDER_QUERIES`] keeps them.

use serde::{Deserialize, Serialize};
use skipping_core::backend::{DataFile, FileFacts, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::predicate::Facts;
use skipping_core::properties::{ZORDER_QUERIES, lookup, unreadable};
use skipping_core::schema::ColumnId;
use skipping_core::value::Value;
use zorder::Demand;

const VERSION: u32 = 1;
/// One in so many of a table's rows may be dated far ahead by mistake.
pub(crate) const STRAY_ROWS_ONE_IN: u64 = 10_000;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// A [`fingerprint`] of the workload that it was made from.
    workload: u32,
    /// Names that outlast a renaming: the keys, and then the partition columns that the queries test.
    columns: Vec<String>,
    demand: Demand,
}

impl Stored {
    fn parse(text: &str) -> Result<Self> {
        let stored = serde_json::from_str::<Self>(text).ok();
        let usable = stored.filter(|stored| stored.version == VERSION && stored.demand.suits(stored.columns.len()));
        usable.ok_or_else(|| {
            Error::invalid(format!("'{ZORDER_QUERIES}' is not what this version of advise stores there"))
        })
    }

    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// A [`Demand`] on columns of a table. It is held as text, so that every executor reads the same numbers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fitted {
    /// The demand's keys.
    pub(crate) columns: Vec<ColumnId>,
    pub(crate) text: String,
    /// The fingerprint of the text as the table has it. It stays when the demand advances.
    pub(crate) identity: u32,
}

impl Fitted {
    pub(crate) fn new(table: &TableInfo, columns: Vec<ColumnId>, demand: Demand, workload: u32) -> Self {
        let names = columns.iter().map(|&id| table.schema[id].stable_name()).collect();
        let text = Stored { version: VERSION, workload, columns: names, demand }.text();
        Self { columns, identity: fingerprint(&text), text }
    }

    /// Fails unless the text can be the property's value.
    pub(crate) fn check(text: &str) -> Result<()> {
        if text.is_empty() { Ok(()) } else { Stored::parse(text).map(drop) }
    }

    /// The table's, if it was made for these keys. Another engine may have set other keys since.
    pub(super) fn of_table(table: &TableInfo, keys: &[ColumnId]) -> Result<Option<Self>> {
        let Some(text) = lookup(&table.properties, ZORDER_QUERIES).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let stored = Stored::parse(text).map_err(unreadable)?;
        let find =
            |name: &String| table.schema.leaves().find(|(_, leaf)| leaf.stable_name() == *name).map(|(id, _)| id);
        let columns: Option<Vec<ColumnId>> = stored.columns.iter().map(find).collect();
        let is_for_keys = |columns: &Vec<ColumnId>| {
            columns.strip_prefix(keys).is_some_and(|rest| rest.iter().all(|&id| table.is_partition_column(id)))
        };
        Ok(columns.filter(is_for_keys).map(|columns| Self { columns, text: text.into(), identity: fingerprint(text) }))
    }

    /// The text was checked when this was made.
    pub(crate) fn demand(&self) -> Option<Demand> {
        Stored::parse(&self.text).ok().map(|stored| stored.demand)
    }

    pub(crate) fn is_made_from(&self, workload: u32) -> bool {
        Stored::parse(&self.text).is_ok_and(|stored| stored.workload == workload)
    }

    pub(crate) fn has_advanced(&self) -> bool {
        fingerprint(&self.text) != self.identity
    }

    /// Moves the queries for recent rows up to each column's newest value.
    pub(crate) fn advance(&mut self, newest_of: impl Fn(ColumnId) -> Option<Value>) {
        let Ok(mut stored) = Stored::parse(&self.text) else { return };
        let mut has_moved = false;
        for (key, &column) in self.columns.iter().enumerate() {
            has_moved |= newest_of(column).is_some_and(|newest| stored.demand.advance(key, newest.to_number(&[])));
        }
        if has_moved {
            self.text = stored.text();
        }
    }
}

/// The greatest of the files' minima, but for files of stray rows. A maximum would move with any one row.
pub(crate) fn newest_start(table: &TableInfo, files: &[DataFile], column: ColumnId) -> Option<Value> {
    let rows = |file: &DataFile| file.rows.unwrap_or(1);
    let start = |file: &DataFile| Some((FileFacts::of_file(table, file).range(column).low?, rows(file)));
    let mut starts: Vec<(Value, u64)> = files.iter().filter_map(start).collect();
    starts.sort_by(|a, b| b.0.compare(&a.0));
    let mut strays_left = files.iter().map(rows).sum::<u64>() / STRAY_ROWS_ONE_IN;
    let is_stray = |(_, rows): &(Value, u64)| strays_left.checked_sub(*rows).map(|left| strays_left = left).is_some();
    starts.into_iter().skip_while(is_stray).map(|(start, _)| start).next()
}

/// 32-bit FNV-1a. It is stored, so it must never change.
pub(crate) fn fingerprint(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
