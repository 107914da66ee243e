//! The types that either format has, and their one Arrow form each.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::value::Value;
use crate::value::time::DAY;

/// The key under which an Arrow field carries its Parquet field id.
const PARQUET_FIELD_ID_META_KEY: &str = "PARQUET:field_id";

/// The type of a field.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Type {
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// Microseconds since midnight.
    Time,
    /// An instant if `zoned`, and otherwise a clock's reading; in microseconds unless `nanos`.
    Timestamp {
        zoned: bool,
        nanos: bool,
    },
    String,
    Binary,
    Fixed(i32),
    Uuid,
    /// Always null.
    Void,
    /// Semi-structured values, carried without being looked into.
    Variant,
    Struct(Vec<Field>),
    List(Box<Field>),
    Map(Box<Field>, Box<Field>),
}

/// A named part of a row, a struct, a list or a map.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    /// The name that users see.
    pub name: String,
    /// The type of its values.
    pub ty: Type,
    /// Whether it may be null.
    pub nullable: bool,
    /// The name in new data files.
    pub physical_name: String,
    /// The Parquet field id in new data files.
    pub id: Option<i32>,
    /// The names that identify it in a data file, where an id does not.
    pub aliases: Vec<String>,
    /// Its value in data files that lack it.
    pub initial_default: Option<Value>,
    /// Its value in appended rows that lack it.
    pub write_default: Option<Value>,
}

impl Field {
    /// A nullable field that data files know by the same name.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        let name = name.into();
        let physical_name = name.clone();
        let aliases = vec![name.clone()];
        Self { name, ty, nullable: true, physical_name, id: None, aliases, initial_default: None, write_default: None }
    }

    /// The same field, never null.
    pub fn required(self) -> Self {
        Self { nullable: false, ..self }
    }

    /// The field as users see it.
    pub fn to_arrow(&self) -> ArrowField {
        let uuid = (self.ty == Type::Uuid).then(|| ("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned()));
        ArrowField::new(&self.name, self.ty.to_arrow(), self.nullable).with_metadata(HashMap::from_iter(uuid))
    }

    /// The field as data files hold it.
    pub fn to_stored_arrow(&self) -> ArrowField {
        let id = self.id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        ArrowField::new(&self.physical_name, self.ty.arrow_with(Self::to_stored_arrow), self.nullable)
            .with_metadata(HashMap::from_iter(id))
    }
}

impl Type {
    /// An instant in microseconds: SQL's `TIMESTAMP`.
    pub const TIMESTAMP: Self = Self::Timestamp { zoned: true, nanos: false };
    /// A clock's reading in microseconds: SQL's `TIMESTAMP_NTZ`.
    pub const TIMESTAMP_NTZ: Self = Self::Timestamp { zoned: false, nanos: false };

    /// The Arrow type of the arrays that a scan returns.
    pub fn to_arrow(&self) -> DataType {
        self.arrow_with(Field::to_arrow)
    }

    fn arrow_with(&self, field: fn(&Field) -> ArrowField) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp { zoned, nanos } => {
                let unit = if *nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, zoned.then(|| "UTC".into()))
            }
            Self::String => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Fixed(length) => DataType::FixedSizeBinary(*length),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Void => DataType::Null,
            Self::Variant => DataType::Struct(Self::variant_fields().iter().map(field).collect()),
            Self::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
            Self::List(element) => DataType::List(Arc::new(field(element))),
            Self::Map(key, value) => {
                let entries = DataType::Struct(Fields::from(vec![field(key), field(value)]));
                DataType::Map(Arc::new(ArrowField::new("key_value", entries, false)), false)
            }
        }
    }

    /// The two fields in which a variant is stored.
    pub fn variant_fields() -> [Field; 2] {
        ["metadata", "value"].map(|name| Field::new(name, Self::Binary).required())
    }

    /// The fields directly inside a struct, list or map.
    pub fn children(&self) -> Vec<&Field> {
        match self {
            Self::Struct(fields) => fields.iter().collect(),
            Self::List(element) => vec![element],
            Self::Map(key, value) => vec![key, value],
            _ => Vec::new(),
        }
    }

    /// Whether this type, or any type inside it, passes the test.
    pub fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.ty.contains(test))
    }

    /// Whether values compare, and so have bounds.
    pub fn is_orderable(&self) -> bool {
        !matches!(self, Self::Void | Self::Variant | Self::Struct(_) | Self::List(_) | Self::Map(..))
    }

    /// Whether values may be NaN.
    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Whether it is a whole number of 8 to 64 bits.
    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    /// Whether its values are raw bytes.
    pub fn is_bytes(&self) -> bool {
        matches!(self, Self::Binary | Self::Fixed(_) | Self::Uuid)
    }

    /// The precision and scale of an integer or decimal type.
    pub fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::Byte => Some((3, 0)),
            Self::Short => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::Long => Some((20, 0)),
            Self::Decimal { precision, scale } => Some((*precision, *scale)),
            _ => None,
        }
    }

    /// The nanoseconds in one tick of a date or timestamp.
    pub fn tick_nanos(&self) -> Option<i128> {
        match self {
            Self::Date => Some(DAY),
            Self::Timestamp { nanos, .. } => Some(if *nanos { 1 } else { 1000 }),
            _ => None,
        }
    }

    /// Whether a [`Value::Int`] lies in this type's range.
    pub fn holds(&self, value: i128) -> bool {
        match self {
            Self::Byte => i8::try_from(value).is_ok(),
            Self::Short => i16::try_from(value).is_ok(),
            Self::Int | Self::Date => i32::try_from(value).is_ok(),
            Self::Decimal { precision, .. } => value.unsigned_abs() < 10u128.saturating_pow(u32::from(*precision)),
            _ => i64::try_from(value).is_ok(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte => f.write_str("tinyint"),
            Self::Short => f.write_str("smallint"),
            Self::Long => f.write_str("bigint"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Timestamp { zoned, nanos } => {
                write!(f, "timestamp{}{}", if *zoned { "" } else { "_ntz" }, if *nanos { "_ns" } else { "" })
            }
            Self::Fixed(length) => write!(f, "fixed({length})"),
            Self::Struct(_) => f.write_str("struct"),
            Self::List(element) => write!(f, "array<{}>", element.ty),
            Self::Map(key, value) => write!(f, "map<{}, {}>", key.ty, value.ty),
            named => f.write_str(&format!("{named:?}").to_lowercase()),
        }
    }
}
