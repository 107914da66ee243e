//! Iceberg's schema to and from core's.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    self, Literal, MappedField, NameMapping, NestedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType,
};
use serde::Deserialize;
use serde_json::Value as Json;
use skipping_core::error::{Error, Result};
use skipping_core::properties::{Properties, read};
use skipping_core::schema::{Field, Schema, Type};
use skipping_core::value::Value;

static PRIMITIVES: [(PrimitiveType, Type); 14] = [
    (PrimitiveType::Boolean, Type::Boolean),
    (PrimitiveType::Int, Type::Int),
    (PrimitiveType::Long, Type::Long),
    (PrimitiveType::Float, Type::Float),
    (PrimitiveType::Double, Type::Double),
    (PrimitiveType::Date, Type::Date),
    (PrimitiveType::Time, Type::Time),
    (PrimitiveType::Timestamp, Type::TIMESTAMP_NTZ),
    (PrimitiveType::Timestamptz, Type::TIMESTAMP),
    (PrimitiveType::TimestampNs, Type::Timestamp { zoned: false, nanos: true }),
    (PrimitiveType::TimestamptzNs, Type::Timestamp { zoned: true, nanos: true }),
    (PrimitiveType::String, Type::String),
    (PrimitiveType::Uuid, Type::Uuid),
    (PrimitiveType::Binary, Type::Binary),
];

/// The names that identify each field id in data files without ids.
type Aliases = HashMap<i32, Vec<String>>;

const NAME_MAPPING: &str = "schema.name-mapping.default";

pub(crate) fn name_mapping(properties: &Properties) -> Result<Option<NameMapping>> {
    read(properties, NAME_MAPPING, "a name mapping in JSON", |json| serde_json::from_str(json).ok())
}

/// A table whose name mapping is unreadable still opens, so that ALTER TABLE can correct it. It lists no files.
pub(crate) fn parse(json: &Json, properties: &Properties) -> Result<Schema> {
    let mut aliases = Aliases::new();
    if let Ok(Some(mapping)) = name_mapping(properties) {
        for field in mapping.fields().iter() {
            add_aliases(field, &mut aliases);
        }
    }
    let field = |json: &Json| match NestedField::deserialize(json) {
        Ok(field) => core_field(&field, &aliases),
        Err(_) => Err(Error::unsupported(format!(
            "the column {} has the type {}, or a default value, that is not supported",
            json["name"], json["type"]
        ))),
    };
    let fields = json["fields"].as_array().ok_or_else(|| Error::corrupt("the table's metadata has no schema"))?;
    Ok(Schema::new(fields.iter().map(field).collect::<Result<_>>()?).matched_by_id())
}

/// Whether a file of any of these schemas may have one of the current columns under another name, or another column
/// under its name. Columns that were only added or only dropped do not count.
pub(crate) fn has_renamed_columns(current: &Schema, all: &[&Json]) -> bool {
    fn add_names<'a>(ty: &'a Json, parent: Option<i64>, names: &mut Vec<(Option<i64>, i64, &'a str)>) {
        for field in ty["fields"].as_array().into_iter().flatten() {
            let id = field["id"].as_i64().unwrap_or(0);
            let name = field["name"].as_str().unwrap_or_default();
            names.push((parent, id, name));
            add_names(&field["type"], Some(id), names);
        }
        for (inner, id) in [("element", "element-id"), ("key", "key-id"), ("value", "value-id")] {
            if let Some(inner) = ty.get(inner) {
                add_names(inner, ty[id].as_i64(), names);
            }
        }
    }
    let mut names = Vec::new();
    add_names(all.first().unwrap_or(&&Json::Null), None, &mut names);
    let name_of: HashMap<i64, &str> = names.iter().map(|&(_, id, name)| (id, name)).collect();
    let id_of: HashMap<(Option<i64>, &str), i64> =
        names.iter().map(|&(parent, id, name)| ((parent, name), id)).collect();
    let differs = |schema: &&Json| {
        let mut older = Vec::new();
        add_names(schema, None, &mut older);
        older.into_iter().any(|(parent, id, name)| {
            name_of.get(&id).is_some_and(|&now| now != name) || id_of.get(&(parent, name)).is_some_and(|&now| now != id)
        })
    };
    let has_other_alias = |field: &Field| field.aliases.iter().any(|alias| *alias != field.name);
    all.iter().skip(1).any(differs) || current.columns().iter().any(|column| has_other_alias(&column.field))
}

fn add_aliases(field: &MappedField, aliases: &mut Aliases) {
    aliases.extend(field.field_id().map(|id| (id, field.names().to_vec())));
    for member in field.fields().iter() {
        add_aliases(member, aliases);
    }
}

fn core_field(field: &NestedField, aliases: &Aliases) -> Result<Field> {
    let member = |field: &NestedFieldRef| core_field(field, aliases);
    let ty = match &*field.field_type {
        spec::Type::Struct(members) => Type::Struct(members.fields().iter().map(member).collect::<Result<_>>()?),
        spec::Type::List(list) => Type::List(member(&list.element_field)?.into()),
        spec::Type::Map(map) => Type::Map(member(&map.key_field)?.into(), member(&map.value_field)?.into()),
        spec::Type::Variant(_) => Type::Variant,
        spec::Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            Type::Decimal { precision: *precision as u8, scale: *scale as u8 }
        }
        spec::Type::Primitive(PrimitiveType::Fixed(length)) => Type::Fixed(*length as i32),
        spec::Type::Primitive(primitive) => match PRIMITIVES.iter().find(|(theirs, _)| theirs == primitive) {
            Some((_, ours)) => ours.clone(),
            None => {
                return Err(Error::unsupported(format!(
                    "the column `{}` has the type {primitive}, which is not supported",
                    field.name
                )));
            }
        },
    };
    let default = |literal: &Option<Literal>| {
        let unsupported = || {
            Error::unsupported(format!(
                "the column `{}` has a default value of the type {ty}, which is not supported",
                field.name
            ))
        };
        literal
            .as_ref()
            .map(|literal| literal.as_primitive_literal().and_then(value).ok_or_else(unsupported))
            .transpose()
    };
    Ok(Field {
        nullable: !field.required,
        id: Some(field.id),
        aliases: aliases.get(&field.id).cloned().unwrap_or_default(),
        initial_default: default(&field.initial_default)?,
        write_default: default(&field.write_default)?,
        ..Field::new(&field.name, ty)
    })
}

pub(crate) fn value(literal: PrimitiveLiteral) -> Option<Value> {
    Some(match literal {
        PrimitiveLiteral::Boolean(value) => Value::Bool(value),
        PrimitiveLiteral::Int(value) => Value::Int(value.into()),
        PrimitiveLiteral::Long(value) => Value::Int(value.into()),
        PrimitiveLiteral::Int128(value) => Value::Int(value),
        PrimitiveLiteral::Float(value) => Value::Float(value.0.into()),
        PrimitiveLiteral::Double(value) => Value::Float(value.0),
        PrimitiveLiteral::String(value) => Value::Text(value),
        PrimitiveLiteral::Binary(value) => Value::Bytes(value),
        PrimitiveLiteral::UInt128(value) => Value::Bytes(value.to_be_bytes().into()),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    })
}

pub(crate) fn primitive(ty: &Type) -> Option<PrimitiveType> {
    match ty {
        Type::Byte | Type::Short => Some(PrimitiveType::Int),
        Type::Decimal { precision, scale } => {
            Some(PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).into() })
        }
        Type::Fixed(length) => Some(PrimitiveType::Fixed(*length as u64)),
        _ => PRIMITIVES.iter().find(|(_, ours)| ours == ty).map(|(theirs, _)| theirs.clone()),
    }
}

/// The fields of a new table, numbered from `last_id` on.
pub(crate) fn iceberg_field(field: &Field, last_id: &mut i32) -> Result<NestedFieldRef> {
    *last_id += 1;
    let id = *last_id;
    let ty = match &field.ty {
        Type::Struct(members) => spec::Type::Struct(spec::StructType::new(
            members.iter().map(|member| iceberg_field(member, last_id)).collect::<Result<_>>()?,
        )),
        Type::List(element) => spec::Type::List(spec::ListType::new(iceberg_field(element, last_id)?)),
        Type::Map(key, value) => {
            spec::Type::Map(spec::MapType::new(iceberg_field(key, last_id)?, iceberg_field(value, last_id)?))
        }
        Type::Variant => spec::Type::Variant(spec::VariantType),
        other => primitive(other)
            .ok_or_else(|| {
                Error::unsupported(format!("a new table cannot have the type {other}; cast `{}`", field.name))
            })?
            .into(),
    };
    Ok(Arc::new(NestedField::new(id, &field.name, ty, !field.nullable)))
}
