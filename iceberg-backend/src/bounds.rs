//! Statistics to and from a manifest's metrics. Each known fault of a writer is allowed for here.

use iceberg::spec::FieldSummary;
use skipping_core::predicate::ValueRange;
use skipping_core::schema::Type;
use skipping_core::value::Value;

/// Reads the specification's single-value form. A type's promotion leaves old bounds as they were,
/// so the length tells which type wrote them.
pub(crate) fn from_bytes(bytes: &[u8], ty: &Type) -> Option<Value> {
    let int = || Some(i128::from(i32::from_le_bytes(bytes.try_into().ok()?)));
    let long = || Some(i128::from(i64::from_le_bytes(bytes.try_into().ok()?)));
    Some(match (ty, bytes) {
        (Type::Boolean, [byte]) => Value::Bool(*byte != 0),
        (Type::Int | Type::Date, _) | (Type::Long, [_, _, _, _]) => Value::Int(int()?),
        (Type::Timestamp { .. }, [_, _, _, _]) => Value::Int(int()? * Type::Date.tick_nanos()? / ty.tick_nanos()?),
        (Type::Long | Type::Time | Type::Timestamp { .. }, _) => Value::Int(long()?),
        (Type::Float, _) | (Type::Double, [_, _, _, _]) => {
            Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())
        }
        (Type::Double, _) => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        (Type::Decimal { .. }, [first, rest @ ..]) if rest.len() < 16 => {
            Value::Int(rest.iter().fold(i128::from(*first as i8), |digits, &byte| digits << 8 | i128::from(byte)))
        }
        (Type::String, _) => Value::Text(str::from_utf8(bytes).ok()?.to_owned()),
        (Type::Uuid, _) if bytes.len() != 16 => return None,
        (Type::Binary | Type::Fixed(_) | Type::Uuid, _) => Value::Bytes(bytes.to_vec()),
        _ => return None,
    })
}

pub(crate) fn to_bytes(value: &Value, ty: &Type) -> Vec<u8> {
    match (value, ty) {
        (Value::Bool(value), _) => vec![u8::from(*value)],
        (Value::Int(digits), Type::Decimal { .. }) => {
            let sign_bits = if *digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
            digits.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
        }
        (Value::Int(number), Type::Int | Type::Date) => (*number as i32).to_le_bytes().to_vec(),
        (Value::Int(number), _) => (*number as i64).to_le_bytes().to_vec(),
        (Value::Float(number), Type::Float) => (*number as f32).to_le_bytes().to_vec(),
        (Value::Float(number), _) => number.to_le_bytes().to_vec(),
        (Value::Text(_) | Value::Bytes(_), _) => value.as_bytes().to_vec(),
    }
}

/// Whether Java, which compares a UUID's halves as signed longs, would misorder values between these.
pub(crate) fn straddles_sign(low: &Value, high: &Value) -> bool {
    let low = low.as_bytes();
    let high = high.as_bytes();
    let deciding = if low.get(..8) == high.get(..8) { 8 } else { 0 };
    low.get(deciding).map(|byte| byte >> 7) != high.get(deciding).map(|byte| byte >> 7)
}

/// The partition values that a manifest's files could have in one field.
pub(crate) fn summary_range(summary: &FieldSummary, ty: &Type) -> ValueRange {
    let bound = |bytes: &Option<iceberg::spec::ByteBuf>| from_bytes(bytes.as_ref()?, ty);
    let is_sound = |(low, high): &(Value, Value)| {
        low.compare(high).is_le() && !high.is_nan() && (*ty != Type::Uuid || low == high)
    };
    let (low, high) = bound(&summary.lower_bound).zip(bound(&summary.upper_bound)).filter(is_sound).unzip();
    let nans = ty.is_float() && summary.contains_nan != Some(false);
    // Without bounds every value is null or NaN, if the summary admits to either.
    let values = summary.lower_bound.is_some()
        || summary.upper_bound.is_some()
        || !(summary.contains_null || summary.contains_nan == Some(true));
    ValueRange { low, high, values, nulls: summary.contains_null, nans }
}
