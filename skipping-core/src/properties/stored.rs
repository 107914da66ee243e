//! Reading the properties that a table already has. A value that cannot be read is never replaced by a default.

use super::change::checked_value;
use super::tuning::{CHOSEN, PREDICTIVE_OPTIMIZATION, ZORDER_FILE_SIZE, ZORDER_WEIGHTS};
use super::{BLOOM_FILTER_COLUMNS, Properties, lookup};
use crate::{Error, Result, TableInfo};

/// Reads one of a format's own properties. The key must match exactly, as it must for the format's engines.
///
/// `expected` ends the sentence "… which is not". The error suits a value that a user is setting; [`unreadable`]
/// turns it into one for a value that is stored.
pub fn read<T>(
    properties: &Properties,
    key: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = properties.get(key) else { return Ok(None) };
    match parse(text) {
        Some(value) => Ok(Some(value)),
        None => Err(Error::invalid(format!("'{key}' is '{text:.200}', which is not {expected}"))),
    }
}

/// Reads one of a format's own properties that is a count or a size in bytes.
pub fn read_positive(properties: &Properties, key: &str) -> Result<Option<usize>> {
    read(properties, key, "a positive number", |text| text.parse().ok().filter(|&number| number > 0))
}

/// The refusal of a table for a stored value that [`read`] failed on.
pub fn unreadable(cause: Error) -> Error {
    Error::unsupported(format!(
        "the table has a property that lakeskip cannot follow: {cause}; correct or unset it with ALTER TABLE"
    ))
}

/// Fails if a property that core follows when it writes files or statistics cannot be read.
pub(crate) fn require_readable(table: &TableInfo) -> Result<()> {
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
            crate::sql::stored_column_names(list).map_err(|error| unreadable(error.context(format!("'{key}'"))))?;
        }
    }
    Ok(())
}
