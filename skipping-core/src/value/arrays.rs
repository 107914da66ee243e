//! Values to and from Arrow arrays of the types that [`Type::to_arrow`] gives.

use arrow::array::*;
use arrow::datatypes::*;

use super::Value;

type Values<'a> = Box<dyn Iterator<Item = Option<Value>> + 'a>;

/// The rows of an array. A list, map or struct counts as `true` wherever it is not null.
pub fn values_of(array: &dyn Array) -> Values<'_> {
    fn ints<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array) -> Values<'_> {
        Box::new(array.as_primitive::<T>().iter().map(|value| Some(Value::Int(value?.into()))))
    }
    fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &dyn Array) -> Values<'_> {
        Box::new(array.as_primitive::<T>().iter().map(|value| Some(Value::Float(value?.into()))))
    }
    let bytes = |value: Option<&[u8]>| Some(Value::Bytes(value?.to_vec()));
    match array.data_type() {
        DataType::Boolean => Box::new(array.as_boolean().iter().map(|value| value.map(Value::Bool))),
        DataType::Int8 => ints::<Int8Type>(array),
        DataType::Int16 => ints::<Int16Type>(array),
        DataType::Int32 => ints::<Int32Type>(array),
        DataType::Int64 => ints::<Int64Type>(array),
        DataType::Decimal64(..) => ints::<Decimal64Type>(array),
        DataType::Decimal128(..) => ints::<Decimal128Type>(array),
        DataType::Date32 => ints::<Date32Type>(array),
        DataType::Time64(TimeUnit::Microsecond) => ints::<Time64MicrosecondType>(array),
        DataType::Timestamp(TimeUnit::Microsecond, _) => ints::<TimestampMicrosecondType>(array),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => ints::<TimestampNanosecondType>(array),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        DataType::Utf8 => Box::new(array.as_string::<i32>().iter().map(|value| Some(Value::Text(value?.into())))),
        DataType::Binary => Box::new(array.as_binary::<i32>().iter().map(bytes)),
        DataType::FixedSizeBinary(_) => Box::new(array.as_fixed_size_binary().iter().map(bytes)),
        DataType::Null => Box::new(std::iter::repeat_n(None, array.len())),
        _ => Box::new((0..array.len()).map(|row| array.is_valid(row).then_some(Value::Bool(true)))),
    }
}
