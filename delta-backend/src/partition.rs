//! Partition values, which the log holds as text.

use skipping_core::backend::{Partition, PartitionField};
use skipping_core::{Error, ErrorKind, Result, Schema, Type, Value};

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

pub(crate) fn decode(fields: &[PartitionField], texts: &TextMap) -> Result<Partition> {
    let mut spec = EXACT_SPEC;
    let value = |field: &PartitionField| {
        let any_case = || texts.iter().find(|(name, _)| name.eq_ignore_ascii_case(&field.name)).map(|(_, text)| text);
        let text = texts.get(&field.name).or_else(any_case).and_then(Option::as_deref).filter(|text| !text.is_empty());
        if field.ty == Type::TIMESTAMP && text.is_some_and(|text| !text.ends_with('Z')) {
            spec = ZONELESS_SPEC;
        }
        let wrong = |text| {
            Error::corrupt(format!(
                "the log gives '{text}' as a value of the partition column {}, a {}",
                field.spelling, field.ty
            ))
        };
        text.map(|text| Value::parse(text, &field.ty).ok_or_else(|| wrong(text))).transpose()
    };
    let values = fields.iter().map(value).collect::<Result<_>>()?;
    Ok(Partition { spec, values })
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
