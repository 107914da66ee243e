//! What pandas keeps beside its columns, and a table would silently lose.

use arrow::datatypes::{DataType, Field, Schema};
use serde_json::Value as Json;
use skipping_core::error::{Error, ErrorKind, Result};

/// The key of pandas' description, in an Arrow schema or a Parquet footer.
pub const DESCRIPTION_KEY: &str = "pandas";

/// Fails if pandas' description of a frame shows that its columns alone would lose or change something.
pub fn require_plain_columns(schema: &Schema, description: Option<&String>) -> Result<()> {
    let refuse = |why: String| Err(Error::new(ErrorKind::InvalidData, why));
    let description: Json = description.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    // An index of evenly spaced integers is only described. Any other is listed by the name of its column.
    let mut ranges =
        description["index_columns"].as_array().into_iter().flatten().filter_map(|index| index["name"].as_str());
    if let Some(name) = ranges.find(|name| schema.field_with_name(name).is_err()) {
        return refuse(format!(
            "`{name}` is only pandas' index and would be lost; call reset_index() on the frame first"
        ));
    }
    // A file without Arrow's own schema, such as fastparquet's, tells of its periods only in the description.
    let is_described_as_period = |name: &str| {
        let mut columns = description["columns"].as_array().into_iter().flatten();
        columns.any(|column| {
            column["field_name"] == name && column["numpy_type"].as_str().is_some_and(|ty| ty.starts_with("period["))
        })
    };
    let is_period = |field: &Field| {
        field.extension_type_name() == Some("pandas.period")
            || field.data_type() == &DataType::Int64 && is_described_as_period(field.name())
    };
    match schema.fields().iter().find(|field| is_period(field)) {
        Some(field) => refuse(format!(
            "`{}` holds pandas periods, which a table cannot store; convert them with to_timestamp()",
            field.name()
        )),
        None => Ok(()),
    }
}
