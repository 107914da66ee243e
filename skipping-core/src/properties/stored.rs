//! Reading the properties that a table already has. A value that cannot be read is never replaced by a default.

use super::Properties;
use crate::error::{Error, Result};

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
