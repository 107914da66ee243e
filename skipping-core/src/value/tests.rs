use super::number::{Decimal, Rounding};
use super::time::{DAY, Unit};
use super::*;
use crate::schema::Type;

fn text(value: &str) -> Value {
    Value::Text(value.into())
}

#[test]
fn floats_follow_spark_order() {
    assert!(Value::NAN.compare(&Value::Float(f64::INFINITY)).is_gt());
    assert!(Value::Float(-f64::NAN).compare(&Value::NAN).is_eq());
    assert!(Value::Float(-0.0).compare(&Value::Float(0.0)).is_eq());
    assert_ne!(Value::Float(-0.0), Value::Float(0.0));
}

#[test]
fn an_upper_bound_steps_over_surrogates_and_carries() {
    assert_eq!(text("a\u{d7ff}z").shortened_upper_bound(2), Some(text("a\u{e000}")));
    assert_eq!(text("a\u{10ffff}z").shortened_upper_bound(2), Some(text("b")));
    assert_eq!(text("\u{10ffff}z").shortened_upper_bound(1), None);
    assert_eq!(text("ab").shortened_upper_bound(2), Some(text("ab")));
    assert_eq!(Value::Bytes(vec![1, 255, 3]).shortened_upper_bound(2), Some(Value::Bytes(vec![2])));
}

#[test]
fn decimals_are_read_exactly() {
    let wide = Type::Decimal { precision: 38, scale: 10 };
    assert_eq!(Value::parse("1.00E-8", &wide), Some(Value::Int(100)));
    assert_eq!(Value::parse("0E-10", &wide), Some(Value::Int(0)));
    assert_eq!(Value::parse("9007199254740995", &wide), Some(Value::Int(90_071_992_547_409_950_000_000_000)));
    assert_eq!(Value::parse("1e99", &wide), None);
    assert_eq!(Value::Int(-5).to_text(&wide).unwrap(), "-0.0000000005");
    let rounded = |rounding| Decimal::parse("-2.5").unwrap().at_scale(0, rounding).unwrap();
    assert_eq!(
        [Rounding::Floor, Rounding::Ceiling, Rounding::TowardZero, Rounding::Nearest].map(rounded),
        [-3, -2, -2, -3]
    );
}

#[test]
fn times_are_read_as_writers_spell_them() {
    let micros = |text| Value::parse(text, &Type::TIMESTAMP).and_then(|value| value.as_int());
    for spelling in ["1970-01-01T03:00:00.5+03:00", "1970-1-1 0:00:00.500Z", "1969-12-31 21:00:00.5 -0300"] {
        assert_eq!(micros(spelling), Some(500_000), "{spelling}");
    }
    assert_eq!(micros("1970-01-01T00:00:00-00:00:28"), Some(28_000_000));
    assert_eq!(micros("1969-12-31 23:59:59.9999995"), Some(-1));
    for wrong in ["01/02/2024", "2024-02-30", "24-01-01", "2024-01-01 25:00", "2024-01-01 10:00 CET", ""] {
        assert_eq!(micros(wrong), None, "{wrong}");
    }
    for date in ["+12345-01-01", "-0044-03-15", "2020-01-02"] {
        assert_eq!(Value::parse(date, &Type::Date).unwrap().to_text(&Type::Date).unwrap(), date);
    }
}

#[test]
fn truncation_floors_before_1970() {
    assert_eq!(Unit::Day.truncate(-1), Some(-DAY));
    assert_eq!(Unit::Week.truncate(0), Some(-3 * DAY));
    assert_eq!(Unit::Quarter.truncate(-1), Some(-92 * DAY));
}
