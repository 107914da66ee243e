//! Which columns get statistics. The same selection governs writing and skipping.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{DEFAULT_INDEXED_COLUMNS, Format, Properties, listed_leaves, lookup};
use crate::schema::{ColumnId, Schema};
use crate::sql::stored_column_names;
use crate::stats::Detail;

/// A format's own settings for statistics, where it has them.
#[derive(Debug, Clone, Default)]
pub struct NativeRules {
    /// Settings for single columns, which win over everything else.
    pub overrides: BTreeMap<ColumnId, Choice>,
    /// What the format would collect by itself. It applies when neither the list nor the count is set.
    pub defaults: Option<BTreeMap<ColumnId, Choice>>,
    /// Columns that the format's engines do not look into. Each counts as one leaf, and has no statistics.
    pub opaque: Vec<ColumnId>,
}

/// What is collected for a leaf, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    /// `None` if nothing is collected.
    pub detail: Option<Detail>,
    /// The rule that decided.
    pub reason: Reason,
}

/// Why a leaf does or does not get statistics.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    /// The statistics list names it.
    Listed,
    /// There is a statistics list, and it does not name it.
    NotListed,
    /// It is among this many leading columns; `None` stands for all.
    Leading(Option<usize>),
    /// It lies past this many leading columns.
    Trailing(usize),
    /// The partition value stands in for statistics.
    Partition,
    /// The format keeps no statistics for its type.
    Ineligible,
    /// This property would decide, and cannot be read.
    Unreadable(String),
    /// This property of the format decides, for this column alone.
    Override(String),
    /// This property of the format, or its default value, decides.
    Native(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed => f.write_str("in dataSkippingStatsColumns"),
            Self::NotListed => f.write_str("not in dataSkippingStatsColumns"),
            Self::Leading(Some(count)) => write!(f, "among the first {count} columns"),
            Self::Leading(None) => f.write_str("dataSkippingNumIndexedCols is -1"),
            Self::Trailing(count) => write!(f, "past the first {count} columns"),
            Self::Partition => f.write_str("partition column"),
            Self::Ineligible => f.write_str("its type has no statistics"),
            Self::Unreadable(key) => write!(f, "{key} cannot be read"),
            Self::Override(key) | Self::Native(key) => write!(f, "by {key}"),
        }
    }
}

/// The choice for every leaf of a schema.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    choices: BTreeMap<ColumnId, Choice>,
    /// Whether the format's own defaults decide. They govern writing only.
    native: bool,
}

impl Selection {
    /// Resolves a table's properties: a native setting for one column wins, then the list, then the
    /// count, then the format's native defaults, then the first 32 columns.
    pub fn resolve(
        format: &Format,
        schema: &Schema,
        partition_columns: &[ColumnId],
        properties: &Properties,
        rules: NativeRules,
    ) -> Self {
        let list: Option<BTreeSet<_>> = lookup(properties, &format.stats_columns_key())
            .map(|list| listed_leaves(schema, list).into_iter().collect());
        let count = lookup(properties, &format.indexed_columns_key()).and_then(|text| text.parse::<i64>().ok());
        let count = count.filter(|&count| count >= -1);
        let defaults = if list.is_none() && count.is_none() { rules.defaults } else { None };
        let leading = count.map_or(Some(DEFAULT_INDEXED_COLUMNS), |count| usize::try_from(count).ok());
        let bounds = Some(Detail::Bounds { prefix: Some(format.prefix_length(properties)) });
        let has_own_prefix = lookup(properties, &format.prefix_length_key()).is_some();

        let unreadable_key = unreadable_key(format, properties);

        let mut choices = BTreeMap::new();
        let mut slots_used = 0;
        for (id, column) in schema.leaves() {
            if partition_columns.contains(&id) && !format.stores_partition_columns {
                choices.insert(id, Choice { detail: None, reason: Reason::Partition });
                continue;
            }
            if let Some(&outer) = rules.opaque.iter().find(|&&outer| column.path.starts_with(&schema[outer].path)) {
                slots_used += usize::from(schema.leaves_of(outer).next() == Some(id));
                choices.insert(id, Choice { detail: None, reason: Reason::Ineligible });
                continue;
            }
            if let Some(key) = &unreadable_key {
                choices.insert(id, Choice { detail: None, reason: Reason::Unreadable(key.clone()) });
                continue;
            }
            slots_used += 1;
            let native = defaults.as_ref().and_then(|defaults| defaults.get(&id));
            let (detail, reason) = match (rules.overrides.get(&id), &list, native, leading) {
                _ if !column.field.ty.is_orderable() && !format.counts_null_containers => (None, Reason::Ineligible),
                (Some(choice), ..) => (choice.detail, choice.reason.clone()),
                (_, Some(list), ..) if list.contains(&id) => (bounds, Reason::Listed),
                (_, Some(_), ..) => (None, Reason::NotListed),
                (_, _, Some(Choice { detail: Some(Detail::Bounds { .. }), reason }), _) if has_own_prefix => {
                    (bounds, reason.clone())
                }
                (_, _, Some(choice), _) => (choice.detail, choice.reason.clone()),
                (.., Some(count)) if slots_used > count => (None, Reason::Trailing(count)),
                (.., count) => (bounds, Reason::Leading(count)),
            };
            let detail = detail.map(|detail| if column.field.ty.is_orderable() { detail } else { Detail::Counts });
            choices.insert(id, Choice { detail, reason });
        }
        Self { choices, native: defaults.is_some() && unreadable_key.is_none() }
    }

    /// The same selection, with bounds of this length for these columns.
    pub fn including(&self, columns: impl IntoIterator<Item = ColumnId>, prefix: usize) -> Self {
        let added = Choice { detail: Some(Detail::Bounds { prefix: Some(prefix) }), reason: Reason::Listed };
        let added = columns.into_iter().map(|id| (id, added.clone()));
        Self { choices: self.choices.clone().into_iter().chain(added).collect(), ..*self }
    }

    /// Whether a column gets a minimum and a maximum.
    pub fn has_bounds(&self, column: ColumnId) -> bool {
        matches!(self.detail(column), Some(Detail::Bounds { .. }))
    }

    /// The choice for each leaf, in schema order.
    pub fn choices(&self) -> &BTreeMap<ColumnId, Choice> {
        &self.choices
    }

    /// What is collected for a column.
    pub fn detail(&self, column: ColumnId) -> Option<Detail> {
        self.choices.get(&column)?.detail
    }

    /// The columns that get statistics.
    pub fn collected(&self) -> impl Iterator<Item = (ColumnId, Detail)> {
        self.choices.iter().filter_map(|(&id, choice)| Some((id, choice.detail?)))
    }

    /// Whether stored statistics of this column are used to skip files.
    pub fn skips_on(&self, column: ColumnId) -> bool {
        self.native || self.detail(column).is_some()
    }
}

/// A property of the selection that cannot be read. No statistic is then trusted, so a read keeps every file.
fn unreadable_key(format: &Format, properties: &Properties) -> Option<String> {
    let fails = |key: String, is_valid: fn(&str) -> bool| {
        let value = lookup(properties, &key)?;
        (!is_valid(value)).then_some(key)
    };
    fails(format.stats_columns_key(), |list| stored_column_names(list).is_ok())
        .or_else(|| fails(format.indexed_columns_key(), |count| count.parse::<i32>().is_ok_and(|count| count >= -1)))
        .or_else(|| fails(format.prefix_length_key(), |length| length.parse::<i32>().is_ok_and(|length| length >= 0)))
}
