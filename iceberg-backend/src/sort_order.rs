//! The order that a table declares for the rows of its files.

use serde_json::Value as Json;
use skipping_core::backend::{SortField, SortOrder};
use skipping_core::error::{Error, Result};
use skipping_core::schema::Schema;

use crate::metadata::Metadata;
use crate::partition::Spec;

/// The default sort order, if the table has one, or the reason why it cannot be followed.
pub(crate) fn parse(metadata: &Metadata, schema: &Schema) -> Option<Result<SortOrder>> {
    let id = metadata.json["default-sort-order-id"].as_i64()? as i32;
    // A void field is null in every row, and so orders nothing.
    let fields = metadata.sort_fields().filter(|field| field["transform"] != "void");
    match fields.map(|field| sort_field(field, schema)).collect::<Result<Vec<_>>>() {
        Ok(fields) if fields.is_empty() => None,
        fields => Some(fields.map(|fields| SortOrder { id, fields })),
    }
}

fn sort_field(json: &Json, schema: &Schema) -> Result<SortField> {
    let unknown = || {
        Error::unsupported(format!(
            "the table's sort order has the field {json}, which lakeskip cannot follow; give ZORDER BY, or compact it \
             with another engine"
        ))
    };
    let is = |key: &str, yes: &str, no: &str| match json[key].as_str().map(str::to_lowercase) {
        Some(text) if text == yes || text == no => Ok(text == yes),
        _ => Err(unknown()),
    };
    // A sort field names its column and its transform just as a partition field does.
    let transformed = Spec::parse(0, &Json::Array(vec![json.clone()]), schema, |_| None).fields.remove(0).core;
    Ok(SortField {
        source: transformed.source.filter(|&source| schema[source].field.ty.is_orderable()).ok_or_else(unknown)?,
        transform: transformed.transform,
        is_descending: is("direction", "desc", "asc")?,
        has_nulls_first: is("null-order", "nulls-first", "nulls-last")?,
    })
}

/// The field ids of the columns that the order keeps in order, which a hash does not.
pub(crate) fn ordered_field_ids(metadata: &Metadata) -> Vec<i32> {
    let keeps_order =
        |field: &&Json| field["transform"].as_str().is_some_and(|name| !name.starts_with("bucket") && name != "void");
    metadata.sort_fields().filter(keeps_order).filter_map(|field| Some(field["source-id"].as_i64()? as i32)).collect()
}
