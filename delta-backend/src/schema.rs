//! Delta's schema to and from core's.

use delta_kernel::expressions::ColumnName;
use delta_kernel::schema::{ArrayType, DataType, MapType, MetadataValue, PrimitiveType, StructField, StructType};
use skipping_core::error::{Error, Result};
use skipping_core::schema::{Field, Type};

use crate::user_types;

const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
const COLUMN_ID: &str = "delta.columnMapping.id";

/// Spark refuses to alter a table without column mapping that has one of these in a name.
const NEEDS_MAPPING: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// A table's schema, with the types that its files hold.
pub(crate) fn parse(text: &str) -> Result<StructType> {
    let stored = user_types::as_stored(text);
    serde_json::from_str(stored.as_deref().unwrap_or(text)).map_err(|error| {
        Error::unsupported(format!("the table's schema has something that lakeskip does not support: {error}"))
    })
}

/// A column that is to have another name in the files than in the table.
pub(crate) fn renamed_field(schema: &StructType) -> Option<&StructField> {
    let is_renamed = |field: &&StructField| matches!(field.metadata.get(PHYSICAL_NAME), Some(MetadataValue::String(name)) if *name != field.name);
    all_fields(schema).into_iter().find(is_renamed)
}

/// The fields of a table. With `mapped` columns, files know them by physical names and ids.
pub(crate) fn fields(schema: &StructType, mapped: bool) -> Result<Vec<Field>> {
    let convert = |field: &StructField| {
        let plain = Field { nullable: field.nullable, ..Field::new(&field.name, core_type(&field.data_type, mapped)?) };
        let entry = |key: &str| if mapped { field.metadata.get(key) } else { None };
        Ok(match (entry(PHYSICAL_NAME), entry(COLUMN_ID)) {
            (Some(MetadataValue::String(name)), Some(MetadataValue::Number(id))) => {
                Field { physical_name: name.clone(), aliases: vec![name.clone()], id: i32::try_from(*id).ok(), ..plain }
            }
            _ if mapped && !field.metadata.contains_key(user_types::MARK) => {
                return Err(Error::corrupt(format!("the column `{}` lacks its column mapping", field.name)));
            }
            _ => plain,
        })
    };
    schema.fields().map(convert).collect()
}

fn core_type(data_type: &DataType, mapped: bool) -> Result<Type> {
    let member = |name: &str, data_type, nullable| {
        Ok::<_, Error>(Box::new(Field { nullable, ..Field::new(name, core_type(data_type, mapped)?) }))
    };
    Ok(match data_type {
        DataType::Struct(members) => Type::Struct(fields(members, mapped)?),
        DataType::Array(array) => Type::List(member("element", &array.element_type, array.contains_null)?),
        DataType::Map(map) => {
            Type::Map(member("key", &map.key_type, false)?, member("value", &map.value_type, map.value_contains_null)?)
        }
        DataType::Variant(_) => Type::Variant,
        DataType::Primitive(PrimitiveType::Decimal(decimal)) => {
            Type::Decimal { precision: decimal.precision(), scale: decimal.scale() }
        }
        DataType::Primitive(primitive) => match PRIMITIVES.iter().find(|(delta, _)| delta == primitive) {
            Some((_, ty)) => ty.clone(),
            None => {
                return Err(Error::unsupported(format!(
                    "the table has a column of the type {primitive}, which is not supported"
                )));
            }
        },
    })
}

static PRIMITIVES: [(PrimitiveType, Type); 13] = [
    (PrimitiveType::Boolean, Type::Boolean),
    (PrimitiveType::Byte, Type::Byte),
    (PrimitiveType::Short, Type::Short),
    (PrimitiveType::Integer, Type::Int),
    (PrimitiveType::Long, Type::Long),
    (PrimitiveType::Float, Type::Float),
    (PrimitiveType::Double, Type::Double),
    (PrimitiveType::String, Type::String),
    (PrimitiveType::Binary, Type::Binary),
    (PrimitiveType::Date, Type::Date),
    (PrimitiveType::Timestamp, Type::TIMESTAMP),
    (PrimitiveType::TimestampNtz, Type::TIMESTAMP_NTZ),
    (PrimitiveType::Void, Type::Void),
];

/// The schema of a new table and, if its names call for column mapping, the highest column id.
pub(crate) fn for_new_table(fields: &[Field]) -> Result<(StructType, Option<i64>)> {
    fn needs_mapping(field: &Field) -> bool {
        field.name.contains(NEEDS_MAPPING) || field.ty.children().into_iter().any(needs_mapping)
    }
    let mut last_id = fields.iter().any(needs_mapping).then_some(0);
    Ok((delta_struct(fields, &mut last_id)?, last_id))
}

/// With a `last_id`, the fields are mapped. A name that can stay as it is does, as when Spark adds mapping to a table.
fn delta_struct(fields: &[Field], last_id: &mut Option<i64>) -> Result<StructType> {
    let mut members = Vec::new();
    for field in fields {
        let mut metadata = Vec::new();
        if let Some(id) = last_id {
            *id += 1;
            let physical_name = match field.name.contains(NEEDS_MAPPING) {
                true => format!("col-{}", uuid::Uuid::new_v4()),
                false => field.name.clone(),
            };
            metadata =
                vec![(COLUMN_ID, MetadataValue::Number(*id)), (PHYSICAL_NAME, MetadataValue::String(physical_name))];
        }
        let data_type =
            delta_type(&field.ty, last_id).map_err(|error| error.context(format!("column `{}`", field.name)))?;
        members.push(StructField::new(&field.name, data_type, field.nullable).with_metadata(metadata));
    }
    StructType::try_new(members).map_err(Error::invalid)
}

fn delta_type(ty: &Type, last_id: &mut Option<i64>) -> Result<DataType> {
    Ok(match ty {
        Type::Struct(members) => delta_struct(members, last_id)?.into(),
        Type::List(element) => ArrayType::new(delta_type(&element.ty, last_id)?, element.nullable).into(),
        Type::Map(key, value) => {
            MapType::new(delta_type(&key.ty, last_id)?, delta_type(&value.ty, last_id)?, value.nullable).into()
        }
        Type::Variant => DataType::unshredded_variant(),
        Type::Decimal { precision, scale } => DataType::decimal(*precision, *scale).map_err(Error::invalid)?,
        Type::Fixed(_) | Type::Uuid => DataType::BINARY,
        _ => match PRIMITIVES.iter().find(|(_, core)| core == ty) {
            Some((primitive, _)) => primitive.clone().into(),
            None => {
                return Err(Error::unsupported(format!(
                    "Delta has no type {ty}; cast the column, or write an Iceberg table"
                )));
            }
        },
    })
}

/// Every field at any depth.
pub(crate) fn all_fields(schema: &StructType) -> Vec<&StructField> {
    fn inside(data_type: &DataType) -> Vec<&StructField> {
        match data_type {
            DataType::Struct(members) => all_fields(members),
            DataType::Array(array) => inside(&array.element_type),
            DataType::Map(map) => [inside(&map.key_type), inside(&map.value_type)].concat(),
            _ => Vec::new(),
        }
    }
    schema.fields().flat_map(|field| [field].into_iter().chain(inside(&field.data_type))).collect()
}

/// Whether the field at a path has been widened from float.
pub(crate) fn was_float(schema: &StructType, path: &[String]) -> bool {
    let changes =
        schema.field_at(&ColumnName::new(path)).ok().and_then(|field| field.metadata.get("delta.typeChanges"));
    changes.is_some_and(|changes| changes.to_string().contains("float"))
}

/// Whether the field at a path has a user-defined type, or is inside one.
pub(crate) fn is_user_defined(schema: &StructType, path: &[String]) -> bool {
    schema.field_at(&ColumnName::new(path)).is_ok_and(|field| field.metadata.contains_key(user_types::MARK))
}
