//! Partition values, which the log holds as text.

use skipping_core::backend::{Partition, PartitionField};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::{Schema, Type};
use skipping_core::value::Value;

use crate::actions::TextMap;

/// The two specs have the same fields. A timestamp without a zone means another instant to Spark in each
/// session zone, so files that have one are never merged with those that name the same time in UTC.
pub(crate) const EXACT_SPEC: i32 = 0;
pub(crate) const ZONELESS_SPEC: i32 = 1;

pub(crate) fn fields(schema: &Schema, names: &[String]) -> Result<Vec<PartitionField>> {
    let field = |name: &String| {
        let id = schema
            .find(std::slice::from_ref(name))
            .map_err(|error| Error::corrupt(format!("the table's partition columns are wrong: {error}")))?;
        let field = &schema[id].field;
        Ok(PartitionField {
            name: field.physical_name.clone(),
            spelling: schema[id].to_string(),
            ty: field.ty.clone(),
            source: Some(id),
            transform: None,
        })
    };
    names.iter().map(field).collect()
}

/// The partition columns of a new table, in the schema's own spelling.
pub(crate) fn columns_for_new_table(schema: &Schema, wanted: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for name in wanted {
        let column = match schema.find_named(name) {
            Ok(id) => &schema[id],
            Err(_) if name.contains('(') => {
                return Err(Error::invalid(format!(
                    "Delta has no partition transforms such as {name}; name a column, or write an Iceberg table"
                )));
            }
            Err(error) => return Err(error.context("cannot partition")),
        };
        let why = match &column.field.ty {
            _ if column.path.len() > 1 => "Delta takes only top-level columns".to_owned(),
            _ if names.contains(&column.field.name) => "it is named twice".to_owned(),
            ty if !ty.is_orderable() || *ty == Type::Binary => format!("it has the type {ty}"),
            _ if names.len() + 1 == schema.fields().len() => "no column would be left for the data files".to_owned(),
            _ => {
                names.push(column.field.name.clone());
                continue;
            }
        };
        return Err(Error::invalid(format!("cannot partition by {column}: {why}; choose other columns")));
    }
    Ok(names)
}

/// The values as Spark casts them. A text that we might read otherwise than Spark is refused, since OPTIMIZE merges
/// the files whose values are equal.
pub(crate) fn decode(fields: &[PartitionField], texts: &TextMap) -> Result<Partition> {
    let mut partition = Partition { spec: EXACT_SPEC, values: Vec::with_capacity(fields.len()) };
    for field in fields {
        let text = text_of(field, texts)?;
        if field.ty == Type::TIMESTAMP && text.is_some_and(is_zoneless) {
            partition.spec = ZONELESS_SPEC;
        }
        partition.values.push(text.map(|text| value_of(field, text)).transpose()?);
    }
    Ok(partition)
}

/// `None` for null. The protocol has an empty text stand for null in every type, but Spark casts it like any other:
/// a string that delta-rs logs as `''` is empty there, and not null.
fn text_of<'a>(field: &PartitionField, texts: &'a TextMap) -> Result<Option<&'a str>> {
    let Some(text) = texts.get(&field.name) else {
        return match texts.keys().find(|name| name.eq_ignore_ascii_case(&field.name)) {
            None => Ok(None),
            Some(name) => Err(Error::unsupported(format!(
                "the log has values for `{name}`, but the partition column is {}, and engines differ on whether those \
                 are its values; write the table again with Spark",
                field.spelling
            ))),
        };
    };
    let takes_any_text = matches!(field.ty, Type::String | Type::Binary);
    Ok(text.as_deref().filter(|text| takes_any_text || !matches!(text.trim(), "" | "__HIVE_DEFAULT_PARTITION__")))
}

fn value_of(field: &PartitionField, text: &str) -> Result<Value> {
    let fits = |value: &Value| value.as_int().is_none_or(|number| field.ty.holds(number));
    Value::parse(text, &field.ty).filter(fits).ok_or_else(|| {
        Error::unsupported(format!(
            "the log gives '{text}' as a value of the partition column {}, which lakeskip cannot read as a {}; \
             write that partition again with Spark",
            field.spelling, field.ty
        ))
    })
}

/// Whether nothing but a clock's reading follows the date.
fn is_zoneless(timestamp: &str) -> bool {
    let (_, time) = timestamp.trim().split_once([' ', 'T']).unwrap_or_default();
    time.chars().all(|character| character.is_ascii_digit() || matches!(character, ':' | '.' | ' '))
}

pub(crate) fn encode(fields: &[PartitionField], partition: &Partition) -> Result<TextMap> {
    let text = |field: &PartitionField, value: &Value| {
        let text = match (value, &field.ty) {
            (Value::Bytes(bytes), _) => String::from_utf8(bytes.clone()).ok().filter(|text| !text.is_empty()),
            // Without a zone, Spark would read the time in its session's.
            (_, &Type::TIMESTAMP) => value.to_text(&field.ty).map(|text| text.replace(' ', "T") + "Z"),
            _ => value.to_text(&field.ty),
        };
        text.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidData,
                format!(
                    "a value of the partition column {} has no text form in a Delta log; leave its rows out",
                    field.spelling
                ),
            )
        })
    };
    let entry = |(field, value): (&PartitionField, &Option<Value>)| {
        Ok((field.name.clone(), value.as_ref().map(|value| text(field, value)).transpose()?))
    };
    fields.iter().zip(&partition.values).map(entry).collect()
}
