//! What pandas keeps beside its columns, and a table would silently lose.

use arrow::datatypes::Schema;
use serde_json::Value as Json;

use crate::{Error, ErrorKind, Result};

/// The key of pandas' description, in an Arrow schema or a Parquet footer.
pub(crate) const DESCRIPTION_KEY: &str = "pandas";

pub(crate) fn require_plain_columns(schema: &Schema, description: Option<&String>) -> Result<()> {
    let refuse = |why: String| Err(Error::new(ErrorKind::InvalidData, why));
    let description: Json = description.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    // An index of evenly spaced integers is only described. Any other is listed by the name of its column.
    let mut ranges =
        description["index_columns"].as_array().into_iter().flatten().filter_map(|own| own["name"].as_str());
    if let Some(name) = ranges.find(|name| schema.field_with_name(name).is_err()) {
        return refuse(format!(
            "`{name}` is only pandas' index and would be lost; call reset_index() on the frame first"
        ));
    }
    match schema.fields().iter().find(|field| field.extension_type_name() == Some("pandas.period")) {
        Some(field) => refuse(format!(
            "`{}` holds pandas periods, which a table cannot store; convert them with to_timestamp()",
            field.name()
        )),
        None => Ok(()),
    }
}
