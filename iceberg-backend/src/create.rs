//! The metadata of a new table.

use std::collections::HashMap;

use iceberg::spec::{self, FormatVersion, PartitionSpec, SortOrder, TableMetadataBuilder, Transform};
use serde_json::{Value as Json, json};
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;
use skipping_core::schema::{Field, Schema, Type};
use skipping_core::sql::split_names;

use crate::schema::iceberg_field;

/// The property that chooses the format version of a new table. It is not stored.
pub(crate) const FORMAT_VERSION: &str = "format-version";

/// The metadata, with a location that the catalog is to fill in.
pub(crate) fn metadata(fields: &[Field], partition_by: &[String], mut properties: Properties) -> Result<Json> {
    let variant = fields.iter().find(|field| field.ty.contains(&|ty| *ty == Type::Variant));
    let version = match properties.remove(FORMAT_VERSION).as_deref().map(str::trim) {
        None if variant.is_some() => FormatVersion::V3,
        Some("1" | "2") if let Some(field) = variant => {
            return Err(Error::invalid(format!(
                "`{}` holds variants, which need '{FORMAT_VERSION}' 3; leave the property out",
                field.name
            )));
        }
        Some("1") => FormatVersion::V1,
        Some("2") | None => FormatVersion::V2,
        Some("3") => FormatVersion::V3,
        Some(other) => {
            return Err(Error::invalid(format!("cannot set '{FORMAT_VERSION}': '{other}' is not 1, 2 or 3")));
        }
    };
    let invalid = |error: iceberg::Error| Error::invalid(format!("cannot create the table: {}", error.message()));
    let mut last_id = 0;
    let numbered = fields.iter().map(|field| iceberg_field(field, &mut last_id)).collect::<Result<Vec<_>>>()?;
    let schema = spec::Schema::builder().with_fields(numbered).build().map_err(invalid)?;

    let names = Schema::new(fields.to_vec());
    let mut spec = PartitionSpec::builder(schema.clone());
    for text in partition_by {
        let (source, transform) =
            partition_field(&names, text).map_err(|error| error.context(format!("cannot partition by {text}")))?;
        let name = match transform {
            Transform::Identity => source.clone(),
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            other => format!("{source}_{other}"),
        };
        spec = spec
            .add_partition_field(source, name, transform)
            .map_err(|error| Error::invalid(format!("cannot partition by {text}: {}", error.message())))?;
    }
    let builder = TableMetadataBuilder::new(
        schema,
        spec.build().map_err(invalid)?,
        SortOrder::unsorted_order(),
        String::new(),
        version,
        HashMap::new(),
    );
    let mut json = serde_json::to_value(builder.and_then(TableMetadataBuilder::build).map_err(invalid)?.metadata)
        .map_err(Error::internal)?;
    json["properties"] = json!(properties);
    Ok(json)
}

/// Reads `region`, `day(ts)` or `bucket(16, id)` as a column's full name and a transform.
fn partition_field(schema: &Schema, text: &str) -> Result<(String, Transform)> {
    let is_column = schema.find_named(text).is_ok();
    let call = if is_column { None } else { text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) };
    let (function, arguments) = call.map_or(("identity".into(), vec![text.to_owned()]), |(name, list)| {
        (name.trim().to_lowercase(), split_names(list))
    });
    let width = |text: &String| text.parse::<i32>().ok().filter(|&width| width > 0).map(i32::unsigned_abs);
    let (column, transform) = match (function.trim_end_matches('s'), arguments.as_slice()) {
        ("identity", [column]) => (column, Transform::Identity),
        ("year", [column]) => (column, Transform::Year),
        ("month", [column]) => (column, Transform::Month),
        ("day" | "date", [column]) => (column, Transform::Day),
        ("hour", [column]) => (column, Transform::Hour),
        ("bucket", [count, column] | [column, count]) if let Some(count) = width(count) => {
            (column, Transform::Bucket(count))
        }
        ("truncate", [length, column] | [column, length]) if let Some(length) = width(length) => {
            (column, Transform::Truncate(length))
        }
        _ => {
            return Err(Error::invalid(
                "the transforms are year(c), month(c), day(c), hour(c), bucket(N, c) and truncate(N, c)",
            ));
        }
    };
    Ok((schema[schema.find_named(column)?].path.join("."), transform))
}
