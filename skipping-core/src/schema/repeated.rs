//! One value as a column of a type.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;

use super::types::Type;
use crate::error::{Error, Result};
use crate::value::Value;

impl Value {
    /// An array that holds this value `rows` times.
    pub fn repeated(&self, ty: &Type, rows: usize) -> Result<ArrayRef> {
        let target = ty.to_arrow();
        let plain: ArrayRef = match (self, &target) {
            (Self::Bool(value), _) => Arc::new(BooleanArray::from(vec![*value; rows])),
            (Self::Float(value), _) => Arc::new(Float64Array::from_value(*value, rows)),
            (Self::Text(text), _) => Arc::new(StringArray::new_repeated(text, rows)),
            (Self::Bytes(bytes), _) => Arc::new(BinaryArray::new_repeated(bytes, rows)),
            (Self::Int(digits), DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from_value(*digits, rows).with_data_type(target.clone()))
            }
            (Self::Int(value), _) => {
                let value = i64::try_from(*value).map_err(|_| Error::corrupt(format!("{value} is not a {ty}")))?;
                Arc::new(Int64Array::from_value(value, rows))
            }
        };
        Ok(cast_with_options(&plain, &target, &CastOptions { safe: false, ..CastOptions::default() })?)
    }
}
