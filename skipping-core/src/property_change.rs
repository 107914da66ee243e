//! Checking a change of properties before it is stored.

use std::collections::BTreeSet;

use crate::backend::TableInfo;
use crate::error::{Error, Result};
use crate::properties::{
    AUTO, BLOOM_FILTER_COLUMNS, CHOSEN, MAX_WEIGHT, PREDICTIVE_OPTIMIZATION, Properties, Reason, ZORDER_BY,
    ZORDER_FILE_SIZE, ZORDER_QUERIES, ZORDER_WEIGHTS, lookup, parse_size, parse_weights, unreadable,
};
use crate::schema::{Column, ColumnId, Type};
use crate::sql::{column_names, quote, stored_column_names};

/// Properties to set and to remove, in one commit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PropertyChange {
    /// Keys and their new values.
    pub set: Properties,
    /// Keys to remove.
    pub unset: Vec<String>,
    /// Whether removing a key that is not set is allowed.
    pub if_exists: bool,
}

impl PropertyChange {
    /// A change that sets these properties.
    pub fn set<K: Into<String>, V: Into<String>>(properties: impl IntoIterator<Item = (K, V)>) -> Self {
        Self { set: properties.into_iter().map(|(key, value)| (key.into(), value.into())).collect(), ..Self::default() }
    }

    /// A change that removes these properties, which must be set.
    pub fn unset(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { unset: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The table's properties after this change, or the reason to refuse it.
    pub fn apply(&self, table: &TableInfo) -> Result<Properties> {
        let mut properties = table.properties.clone();
        for key in &self.unset {
            let count = properties.len();
            properties.retain(|other, _| !same_key(table, key, other));
            if properties.len() == count && !self.if_exists {
                known_key(table, key)?;
                return Err(Error::invalid(format!(
                    "the property '{key}' is not set; SHOW TBLPROPERTIES lists those that are, and IF EXISTS allows this"
                )));
            }
        }
        for (key, value) in &self.set {
            let key = known_key(table, key)?;
            let value =
                checked_value(table, &key, value).map_err(|error| error.context(format!("cannot set '{key}'")))?;
            properties.retain(|other, _| !same_key(table, &key, other));
            properties.insert(key, value);
        }
        Ok(properties)
    }
}

fn same_key(table: &TableInfo, key: &str, other: &str) -> bool {
    let namespace = key.split('.').next().unwrap_or_default().to_lowercase();
    let ignores_case = namespace == table.format.name || namespace == "lakeskip";
    key == other || (ignores_case && key.eq_ignore_ascii_case(other))
}

/// The proper spelling of a key of ours; any other key as it is.
fn known_key(table: &TableInfo, key: &str) -> Result<String> {
    let format = table.format;
    let known = [
        format.stats_columns_key(),
        format.indexed_columns_key(),
        format.prefix_length_key(),
        format.target_size_key.to_owned(),
    ];
    let own = [
        BLOOM_FILTER_COLUMNS,
        PREDICTIVE_OPTIMIZATION,
        ZORDER_BY,
        ZORDER_FILE_SIZE,
        ZORDER_QUERIES,
        ZORDER_WEIGHTS,
        CHOSEN,
    ];
    let known = [&known[..], &own.map(str::to_owned)].concat();
    let lower = key.trim().to_lowercase();
    if lower.is_empty() {
        return Err(Error::invalid("a property needs a name"));
    }
    if let Some(proper) = known.iter().find(|known| known.to_lowercase() == lower) {
        return Ok(proper.clone());
    }
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_lowercase();
    if !last_part(&lower).starts_with("dataskip") && !lower.starts_with("lakeskip.") {
        return Ok(key.to_owned());
    }
    let distance = |known: &&String| strsim::levenshtein(&last_part(known), &last_part(&lower));
    let nearest = known.iter().min_by_key(distance).unwrap_or(&known[0]);
    Err(Error::invalid(match distance(&nearest) {
        0 => format!("'{key}' has the wrong prefix for this table, whose format is {}; use '{nearest}'", format.name),
        _ => format!("unknown property '{key}'; did you mean '{nearest}'?"),
    }))
}

pub(crate) fn checked_value(table: &TableInfo, key: &str, value: &str) -> Result<String> {
    let format = table.format;
    let whole_number = |least: i32, meaning: &str| match value.trim().parse::<i32>() {
        Ok(number) if number >= least => Ok(number.to_string()),
        _ => Err(Error::invalid(format!("'{value}' is not {meaning}"))),
    };
    match key {
        _ if key == format.indexed_columns_key() => {
            whole_number(-1, "a number of columns; use -1 for all, or 0 or more")
        }
        _ if key == format.prefix_length_key() => whole_number(0, "a number of characters; use 0 or more"),
        _ if key == format.target_size_key => Ok(parse_size(value)?.to_string()),
        _ if key == format.stats_columns_key() => check_list(table, value, check_stats_column).map(|()| value.into()),
        BLOOM_FILTER_COLUMNS => check_list(table, value, check_bloom_column).map(|()| value.into()),
        PREDICTIVE_OPTIMIZATION => match value.trim().to_lowercase() {
            flag if flag == "true" || flag == "false" => Ok(flag),
            _ => Err(Error::invalid(format!("'{value}' is not true or false"))),
        },
        ZORDER_BY if value.trim().eq_ignore_ascii_case(AUTO) => Ok(AUTO.into()),
        ZORDER_BY => check_list(table, value, check_key).map(|()| value.into()),
        ZORDER_FILE_SIZE => Ok(parse_size(value)?.to_string()),
        ZORDER_WEIGHTS => parse_weights(value).map(|_| value.into()).ok_or_else(|| {
            Error::invalid(format!("'{value}' is not a list of weights; give each key a number from 1 to {MAX_WEIGHT}"))
        }),
        CHOSEN if serde_json::from_str::<Properties>(value).is_err() => {
            Err(Error::invalid(format!("'{value}' is not what maintain stores there")))
        }
        _ => Ok(value.to_owned()),
    }
}

/// Checks that a list names columns of the table, each once, and that all of them pass `check`.
pub fn check_list(table: &TableInfo, list: &str, check: fn(&TableInfo, &Column) -> Result<()>) -> Result<()> {
    let mut seen: BTreeSet<ColumnId> = BTreeSet::new();
    for path in column_names(list)? {
        let id = table.schema.find(&path)?;
        let column = &table.schema[id];
        if !table.is_stored(id) {
            return Err(Error::invalid(format!(
                "{column} is a partition column, which skips by its value already; take it off the list"
            )));
        }
        check(table, column)?;
        if let Some(twice) = table.schema.leaves_of(id).find(|&leaf| !seen.insert(leaf)) {
            return Err(Error::invalid(format!("the list covers {} twice; name it once", table.schema[twice])));
        }
    }
    Ok(())
}

/// Whether a statistics list may name this column. Spark refuses every later metadata change to a
/// table whose list breaks these rules.
pub fn is_listable(table: &TableInfo, column: &Column) -> bool {
    match &column.field.ty {
        Type::Struct(_) => true,
        _ if column.path.len() > 1 => true,
        Type::Boolean | Type::Binary => table.format.lists_boolean_and_binary,
        other => other.is_orderable(),
    }
}

fn check_stats_column(table: &TableInfo, column: &Column) -> Result<()> {
    refuse_unless(
        is_listable(table, column),
        column,
        &format!("which {} statistics lists cannot name", table.format.name),
    )
}

fn check_bloom_column(_: &TableInfo, column: &Column) -> Result<()> {
    let ty = &column.field.ty;
    refuse_unless(ty.is_orderable() && *ty != Type::Boolean, column, "which has no Bloom filters")
}

/// Fails unless rows can be clustered by a column.
pub fn check_key(table: &TableInfo, column: &Column) -> Result<()> {
    if !table.clustering.is_empty() {
        return Err(Error::invalid("the table has clustering columns of its own; change those with Spark"));
    }
    if table.is_partition_column(table.schema.find(&column.path)?) {
        return Err(Error::invalid(format!("{column} is a partition column; take it off the list")));
    }
    refuse_unless(column.field.ty.is_orderable(), column, "which has no order")
}

fn refuse_unless(eligible: bool, column: &Column, why: &str) -> Result<()> {
    let refusal = || Error::invalid(format!("{column} has the type {}, {why}; take it off the list", column.field.ty));
    eligible.then_some(()).ok_or_else(refusal)
}

/// Fails if a property that core follows when it writes files or statistics cannot be read.
pub fn require_readable(table: &TableInfo) -> Result<()> {
    let format = table.format;
    let single_values = [
        &format.indexed_columns_key(),
        &format.prefix_length_key(),
        format.target_size_key,
        PREDICTIVE_OPTIMIZATION,
        ZORDER_FILE_SIZE,
        ZORDER_WEIGHTS,
        CHOSEN,
    ];
    for key in single_values {
        if let Some(value) = lookup(&table.properties, key) {
            checked_value(table, key, value).map_err(|error| unreadable(error.context(format!("'{key}'"))))?;
        }
    }
    // A list may name a column that has been dropped since, so only its syntax counts.
    for key in [&format.stats_columns_key(), BLOOM_FILTER_COLUMNS] {
        if let Some(list) = lookup(&table.properties, key) {
            stored_column_names(list).map_err(|error| unreadable(error.context(format!("'{key}'"))))?;
        }
    }
    Ok(())
}

/// The statement that makes the table collect statistics for these columns as well.
pub fn statement_to_select(table: &TableInfo, columns: &[ColumnId]) -> String {
    let listable = |&id: &ColumnId| is_listable(table, &table.schema[id]);
    let own_keys = columns.iter().filter_map(|id| match &table.selection.choices().get(id)?.reason {
        Reason::Override(key) => Some(format!("{} = 'truncate(16)'", quote(key))),
        _ => None,
    });
    let mut settings: Vec<String> = own_keys.collect();
    let mut prelude = String::new();
    if settings.len() < columns.len() && columns.iter().all(listable) {
        let all = table.schema.leaves().map(|(id, _)| id);
        let wanted = all.filter(|id| columns.contains(id) || table.selection.detail(*id).is_some()).filter(listable);
        let list = wanted.map(|id| table.schema[id].to_string()).collect::<Vec<_>>().join(", ");
        settings.push(format!("'{}' = {}", table.format.stats_columns_key(), quote(&list)));
    } else if settings.len() < columns.len() {
        // No list may name a column of this type, so only the count can select it.
        let list_key = table.format.stats_columns_key();
        if lookup(&table.properties, &list_key).is_some() {
            prelude = format!("ALTER TABLE {} UNSET TBLPROPERTIES ('{list_key}'); ", table.sql_name);
        }
        settings.push(format!("'{}' = '-1'", table.format.indexed_columns_key()));
    }
    format!("{prelude}ALTER TABLE {} SET TBLPROPERTIES ({})", table.sql_name, settings.join(", "))
}
