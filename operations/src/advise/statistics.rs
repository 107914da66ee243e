//! The columns that are to have statistics and Bloom filters. Advice only ever adds to either.

use std::collections::BTreeSet;

use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::properties::{
    BLOOM_FILTER_COLUMNS, DEFAULT_INDEXED_COLUMNS, Properties, Reason, listed_leaves, lookup,
};
use skipping_core::property_change::is_listable;
use skipping_core::schema::ColumnId;
use skipping_core::stats::{ColumnStats, Detail};
use skipping_core::value::Value;

use super::column::MAX_PREFIX_LENGTH;
use super::names;
use super::sample::GroupSample;
use crate::ownership::Ownership;

/// The statistics that advice adds to a table's, and what the table's files have of them so far.
pub(super) struct StatisticsChoice<'a> {
    table: &'a TableInfo,
    unattended: bool,
    added: BTreeSet<ColumnId>,
    /// Filtered columns that a user's setting keeps from having statistics.
    barred: BTreeSet<ColumnId>,
    /// A longer prefix for string bounds, and the columns that need it.
    prefix: Option<(usize, Vec<ColumnId>)>,
    /// The files that lack statistics of a selected or filtered column.
    incomplete_files: u64,
    /// The columns that some file has bounds for.
    bounded: BTreeSet<ColumnId>,
    /// The length of the longest stored bound that would say nothing if it were cut as ours are.
    longest_at_risk: Option<usize>,
}

impl<'a> StatisticsChoice<'a> {
    pub(super) fn new(table: &'a TableInfo, unattended: bool, filtered: impl Iterator<Item = ColumnId>) -> Self {
        let mut choice = Self {
            table,
            unattended,
            added: BTreeSet::new(),
            barred: BTreeSet::new(),
            prefix: None,
            incomplete_files: 0,
            bounded: BTreeSet::new(),
            longest_at_risk: None,
        };
        for column in filtered {
            if !choice.lacks(column) {
                continue;
            }
            if choice.may_add(column) {
                choice.added.insert(column);
            } else {
                choice.barred.insert(column);
            }
        }
        choice
    }

    fn lacks(&self, column: ColumnId) -> bool {
        !self.table.selection.has_bounds(column) && !self.table.is_partition_column(column)
    }

    fn has_users_list(&self) -> bool {
        Ownership::of(self.table).is_set_by_user(&self.table.format.stats_columns_key())
    }

    fn has_list(&self) -> bool {
        lookup(&self.table.properties, &self.table.format.stats_columns_key()).is_some()
    }

    /// Whether a user has a setting for this column alone.
    fn is_overridden(&self, column: ColumnId) -> bool {
        let Some(choice) = self.table.selection.choices().get(&column) else { return true };
        matches!(&choice.reason, Reason::Override(key) if !Ownership::of(self.table).is_set_by_maintain(key))
    }

    /// The format's property that selects this column alone.
    fn column_property(&self, column: ColumnId) -> Option<String> {
        Some(format!("{}{}", self.table.format.column_stats_prefix?, self.table.schema[column].path.join(".")))
    }

    fn may_add(&self, column: ColumnId) -> bool {
        let fits_list = !self.has_list() || is_listable(self.table, &self.table.schema[column]);
        !self.is_overridden(column) && fits_list && !(self.unattended && self.has_users_list())
    }

    /// Takes note of a file that was listed with every statistic.
    pub(super) fn inspect(&mut self, file: &DataFile) {
        let has = |(id, detail): (ColumnId, Detail)| {
            let ty = &self.table.schema[id].field.ty;
            !ty.is_orderable() || file.stats.get(&id).is_some_and(|stats| stats.is_complete(file.rows, ty, detail))
        };
        let added = self.added.iter().map(|&id| (id, Detail::Bounds { prefix: None }));
        let is_complete = self.table.selection.collected().chain(added).all(has);
        if !is_complete {
            self.incomplete_files += 1;
        }
        for (&id, stats) in &file.stats {
            if stats.min.is_some() {
                self.bounded.insert(id);
            }
            self.longest_at_risk = self.longest_at_risk.max(self.length_at_risk(id, stats));
        }
    }

    fn length_at_risk(&self, column: ColumnId, stats: &ColumnStats) -> Option<usize> {
        let (Some(min @ Value::Text(text)), Some(max)) = (&stats.min, &stats.max) else { return None };
        let our_length = match self.table.selection.detail(column) {
            Some(Detail::Bounds { prefix }) => prefix?,
            // Only a format with one length for all columns cuts the bounds of those that are not selected.
            _ => self.table.format.column_stats_prefix.is_none().then(|| self.prefix_length())?,
        };
        let length = text.chars().take(MAX_PREFIX_LENGTH).count();
        let would_say_nothing = length > our_length && min.prefix(our_length) == max.prefix(our_length);
        if would_say_nothing && !self.is_overridden(column) { Some(length) } else { None }
    }

    /// delta-rs counts a struct as one of the leading columns. A new list must not stop what it collects.
    pub(super) fn keep_others(&mut self) {
        let TableInfo { format, properties, schema, .. } = self.table;
        if !self.added.is_empty() && !self.has_list() && format.column_stats_prefix.is_none() {
            let count = lookup(properties, &format.indexed_columns_key()).and_then(|text| text.parse().ok());
            let leading: Vec<_> = schema.fields().iter().take(count.unwrap_or(DEFAULT_INDEXED_COLUMNS)).collect();
            let is_kept = |&id: &ColumnId| {
                let is_leading = leading.iter().any(|field| field.name == schema[id].path[0]);
                is_leading && self.lacks(id) && is_listable(self.table, &schema[id])
            };
            self.added.extend(self.bounded.iter().copied().filter(is_kept).collect::<Vec<_>>());
        }
    }

    /// Lengthens string bounds where they are too short to tell files apart, or would be once they replace
    /// another writer's. Says whether it did.
    pub(super) fn lengthen_prefix(&mut self, samples: &[GroupSample], columns: &[ColumnId]) -> bool {
        let mut short = Vec::new();
        let mut lengths = Vec::new();
        for &id in columns {
            let needed = samples.iter().filter_map(|group| group.column(id)?.prefix_needed()).max();
            if let Some(length) = needed
                && !self.is_overridden(id)
            {
                short.push(id);
                lengths.push(length);
            }
        }
        lengths.extend(self.longest_at_risk.map(usize::next_power_of_two));
        let may_change =
            !self.unattended || !Ownership::of(self.table).is_set_by_user(&self.table.format.prefix_length_key());
        let needed = if may_change { lengths.into_iter().max() } else { None };
        self.prefix = needed.map(|length| (length.max(self.prefix_length()), short));
        self.prefix.is_some()
    }

    /// The columns whose stored bounds are too short.
    pub(super) fn lengthened(&self) -> &[ColumnId] {
        self.prefix.as_ref().map_or(&[], |(_, columns)| columns)
    }

    fn prefix_length(&self) -> usize {
        self.prefix.as_ref().map_or(self.table.format.prefix_length(&self.table.properties), |(length, _)| *length)
    }

    fn column_mode(&self) -> String {
        format!("truncate({})", self.prefix_length().max(1))
    }

    /// The table as if the columns were selected.
    pub(super) fn applied(&self) -> TableInfo {
        let columns = self.added.iter().chain(self.lengthened()).copied();
        TableInfo { selection: self.table.selection.including(columns, self.prefix_length()), ..self.table.clone() }
    }

    /// All columns that are to have statistics, and the new ones among them.
    pub(super) fn columns(&self) -> (Vec<ColumnId>, Vec<ColumnId>) {
        let all: BTreeSet<ColumnId> =
            self.table.selection.collected().map(|(id, _)| id).chain(self.added.iter().copied()).collect();
        (all.into_iter().collect(), self.added.iter().copied().collect())
    }

    pub(super) fn files_lacking(&self) -> u64 {
        self.incomplete_files
    }

    pub(super) fn properties(&self, bloom_filters: &[ColumnId]) -> Properties {
        let table = self.table;
        let ownership = Ownership::of(table);
        let mut properties = self.selection_properties();
        if let Some((length, _)) = &self.prefix {
            properties.insert(table.format.prefix_length_key(), length.to_string());
        }
        // Other writers know only the format's own settings, which a list is mirrored into.
        let column_properties = self.lengthened().iter().filter_map(|&id| self.column_property(id));
        let column_properties = column_properties.filter(|key| !self.has_list() || ownership.is_set_by_maintain(key));
        properties.extend(column_properties.map(|key| (key, self.column_mode())));
        let listed = listed_leaves(&table.schema, lookup(&table.properties, BLOOM_FILTER_COLUMNS).unwrap_or(""));
        let new: Vec<_> = bloom_filters
            .iter()
            .copied()
            .filter(|id| !listed.contains(id) && !table.bloom_filters.contains(id))
            .collect();
        let may_change = !self.unattended || !ownership.is_set_by_user(BLOOM_FILTER_COLUMNS);
        if may_change && !new.is_empty() {
            properties.insert(BLOOM_FILTER_COLUMNS.into(), names(table, &[listed, new].concat()).join(", "));
        }
        properties
    }

    /// A new list would stop other engines from collecting what it leaves out. So a format's settings for
    /// single columns come first, and the count where a list cannot name every column.
    fn selection_properties(&self) -> Properties {
        let table = self.table;
        let (all, added) = self.columns();
        let can_list = |id: &ColumnId| is_listable(table, &table.schema[*id]);
        match (added.last(), table.format.column_stats_prefix) {
            (None, _) => Properties::new(),
            (_, Some(_)) if !self.has_list() => {
                added.iter().filter_map(|&id| Some((self.column_property(id)?, self.column_mode()))).collect()
            }
            _ if self.has_list() || all.iter().all(can_list) => {
                let listed: Vec<_> = all.into_iter().filter(can_list).collect();
                [(table.format.stats_columns_key(), names(table, &listed).join(", "))].into()
            }
            (Some(&last), _) => {
                let count = table.schema.leaves().filter(|&(id, _)| id <= last && table.is_stored(id)).count();
                [(table.format.indexed_columns_key(), count.to_string())].into()
            }
        }
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.barred.is_empty() {
            let barred = names(self.table, &Vec::from_iter(self.barred.iter().copied())).join(", ");
            notes.push(format!("Queries filter on {barred}, which a user's setting keeps from having statistics."));
        }
        if self.has_users_list() && !self.added.is_empty() {
            let key = self.table.format.stats_columns_key();
            notes.push(format!("maintain leaves the list in '{key}' alone, since a user set it."));
        }
        notes
    }
}
