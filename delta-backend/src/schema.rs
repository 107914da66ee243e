//! Delta's schema to and from core's.

use delta_kernel::schema::{ArrayType, DataType, MapType, MetadataValue, PrimitiveType, StructField, StructType};
use skipping_core::{Error, Field, Result, Type};

/// The fields of a table. With `mapped` columns, files know them by physical names and ids.
pub(crate) fn fields(schema: &StructType, mapped: bool) -> Result<Vec<Field>> {
    let convert = |field: &StructField| {
        let plain = Field { nullable: field.nullable, ..Field::new(&field.name, core_type(&field.data_type, mapped)?) };
        let entry = |key: &str| field.metadata.get(key).filter(|_| mapped);
        Ok(match (entry("delta.columnMapping.physicalName"), entry("delta.columnMapping.id")) {
            (Some(MetadataValue::String(name)), Some(MetadataValue::Number(id))) => {
                Field { physical_name: name.clone(), aliases: vec![name.clone()], id: i32::try_from(*id).ok(), ..plain }
            }
            _ if mapped => return Err(Error::corrupt(format!("the column `{}` lacks its column mapping", field.name))),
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

/// The schema of a new table.
pub(crate) fn delta_schema(fields: &[Field]) -> Result<StructType> {
    let convert = |field: &Field| {
        let data_type = delta_type(&field.ty).map_err(|error| error.context(format!("column `{}`", field.name)))?;
        Ok(StructField::new(&field.name, data_type, field.nullable))
    };
    StructType::try_new(fields.iter().map(convert).collect::<Result<Vec<_>>>()?).map_err(Error::invalid)
}

fn delta_type(ty: &Type) -> Result<DataType> {
    Ok(match ty {
        Type::Struct(members) => delta_schema(members)?.into(),
        Type::List(element) => ArrayType::new(delta_type(&element.ty)?, element.nullable).into(),
        Type::Map(key, value) => MapType::new(delta_type(&key.ty)?, delta_type(&value.ty)?, value.nullable).into(),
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
    match (path.first().and_then(|name| schema.field(name)), &path[1..]) {
        (Some(StructField { data_type: DataType::Struct(members), .. }), rest @ [_, ..]) => was_float(members, rest),
        (Some(field), _) => {
            field.metadata.get("delta.typeChanges").is_some_and(|changes| changes.to_string().contains("float"))
        }
        (None, _) => false,
    }
}
