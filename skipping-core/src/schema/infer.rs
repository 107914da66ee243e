//! The table schema for given Arrow data: for each type, the narrowest one that loses nothing.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field as ArrowField, Fields};

use super::types::{Field, Type};
use crate::error::{Error, ErrorKind, Result};
use crate::value::number::MAX_DIGITS;

/// How deeply the structs, lists and maps of a new table may nest. A struct takes three levels of a schema's JSON,
/// and the parser that delta-rs and iceberg-rust share stops at 128.
pub const MAX_DEPTH: usize = 40;

/// The name of Arrow's extension type for UUIDs.
pub const UUID_EXTENSION: &str = "arrow.uuid";
/// The name of Arrow's extension type for variants.
pub const VARIANT_EXTENSION: &str = "arrow.parquet.variant";

/// Fails if a column nests too deeply. It does not recurse, so that no depth can overflow the stack.
pub fn require_shallow(columns: &Fields) -> Result<()> {
    for column in columns {
        let mut pending = vec![(column, 0)];
        while let Some((field, depth)) = pending.pop() {
            if depth > MAX_DEPTH {
                return Err(too_deep(column.name()));
            }
            match field.data_type() {
                DataType::Struct(members) => pending.extend(members.iter().map(|member| (member, depth + 1))),
                DataType::List(inner)
                | DataType::LargeList(inner)
                | DataType::ListView(inner)
                | DataType::LargeListView(inner)
                | DataType::FixedSizeList(inner, _)
                | DataType::Map(inner, _) => pending.push((inner, depth + 1)),
                _ => {}
            }
        }
    }
    Ok(())
}

/// The error for a column that nests deeper than a table allows.
pub fn too_deep(column: &str) -> Error {
    let message = format!(
        "column `{column}` nests more than {MAX_DEPTH} levels deep, which is the limit of a table; flatten it, or \
         store it as JSON text"
    );
    Error::new(ErrorKind::InvalidData, message)
}

/// The fields of a new table. They are all nullable, as Spark makes them, so that later data fits.
pub fn fields_from_arrow(fields: &Fields) -> Result<Vec<Field>> {
    let invalid = |message: String| Err(Error::new(ErrorKind::InvalidData, message));
    if fields.is_empty() {
        return invalid("a table or struct needs at least one column".into());
    }
    let mut names = HashSet::new();
    if let Some(twin) = fields.iter().find(|field| !names.insert(field.name().to_lowercase())) {
        return invalid(format!("two columns are named `{}`, apart from letter case; rename one", twin.name()));
    }
    if names.contains("") {
        return invalid("a column has an empty name; name it".into());
    }
    let named =
        |field: &ArrowField| field_type(field).map_err(|error| error.context(format!("column `{}`", field.name())));
    fields.iter().map(|field| Ok(Field::new(field.name(), named(field)?))).collect()
}

fn field_type(field: &ArrowField) -> Result<Type> {
    let member = |name: &str, field: &ArrowField| Ok::<_, Error>(Field::new(name, field_type(field)?));
    match field.data_type() {
        DataType::FixedSizeBinary(16) if field.extension_type_name() == Some(UUID_EXTENSION) => Ok(Type::Uuid),
        DataType::Struct(_) if field.extension_type_name() == Some(VARIANT_EXTENSION) => Ok(Type::Variant),
        DataType::Struct(fields) => Ok(Type::Struct(fields_from_arrow(fields)?)),
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::ListView(element)
        | DataType::LargeListView(element)
        | DataType::FixedSizeList(element, _) => Ok(Type::List(Box::new(member("element", element)?))),
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => {
                Ok(Type::Map(Box::new(member("key", &pair[0])?.required()), Box::new(member("value", &pair[1])?)))
            }
            other => Err(no_such_type(other)),
        },
        DataType::Null => Err(Error::new(
            ErrorKind::InvalidData,
            "it has no values to take a type from; cast it to one, such as string, or start with a file that has some",
        )),
        other => leaf_type(other).ok_or_else(|| no_such_type(other)),
    }
}

fn no_such_type(data_type: &DataType) -> Error {
    Error::new(ErrorKind::InvalidData, format!("a table cannot store the type {data_type}; cast the column to another"))
}

/// The table type for an Arrow type without members.
pub fn leaf_type(data_type: &DataType) -> Option<Type> {
    use DataType::*;
    Some(match data_type {
        Null => Type::Void,
        Boolean => Type::Boolean,
        Int8 => Type::Byte,
        Int16 | UInt8 => Type::Short,
        Int32 | UInt16 => Type::Int,
        Int64 | UInt32 => Type::Long,
        UInt64 => Type::Decimal { precision: 20, scale: 0 },
        Float16 | Float32 => Type::Float,
        Float64 => Type::Double,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)
            if *precision <= MAX_DIGITS =>
        {
            Type::Decimal { precision: *precision, scale: u8::try_from(*scale).ok()? }
        }
        Date32 | Date64 => Type::Date,
        Time32(_) | Time64(_) => Type::Time,
        Timestamp(_, zone) => Type::Timestamp { zoned: zone.is_some(), nanos: false },
        Utf8 | LargeUtf8 | Utf8View => Type::String,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(0) => Type::Binary,
        FixedSizeBinary(length) => Type::Fixed(*length),
        Dictionary(_, values) => leaf_type(values)?,
        RunEndEncoded(_, values) => leaf_type(values.data_type())?,
        _ => return None,
    })
}
