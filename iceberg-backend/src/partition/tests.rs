use super::*;

fn apply(kind: Kind, source_type: Type, text: &str) -> Value {
    let value = Value::parse(text, &source_type).unwrap();
    let function = Function { kind, source_type };
    let partition = function.apply(&value).unwrap();
    if let Some((low, high)) = function.source_bounds(Some(&partition), Some(&partition)) {
        assert!(low.unwrap().compare(&value).is_le() && high.unwrap().compare(&value).is_ge(), "{kind} of {text}");
    }
    partition
}

#[test]
fn times_floor_on_the_calendar() {
    for (kind, text, expected) in [
        (Kind::Month, "2024-06-15", 653),
        (Kind::Month, "1969-12-31 18:00", -1),
        (Kind::Day, "1969-12-31 18:00", -1),
        (Kind::Day, "1969-12-30 23:59:59.5", -2),
        (Kind::Year, "1968-12-31", -2),
        (Kind::Hour, "1969-12-31 23:59:59.999999", -1),
    ] {
        assert_eq!(apply(kind, Type::TIMESTAMP, text), Value::Int(expected), "{kind} of {text}");
    }
}

#[test]
fn truncation_floors_and_counts_characters() {
    assert_eq!(apply(Kind::Truncate(10), Type::Int, "-1"), Value::Int(-10));
    assert_eq!(apply(Kind::Truncate(50), Type::Decimal { precision: 9, scale: 2 }, "10.65"), Value::Int(1050));
    assert_eq!(apply(Kind::Truncate(2), Type::String, "é😀z"), Value::Text("é😀".into()));
    assert_eq!(apply(Kind::Truncate(2), Type::Binary, "abc"), Value::Bytes(b"ab".into()));
}

/// The hashes are the examples in the specification's appendix B.
#[test]
fn buckets_follow_the_specification() {
    for (ty, text, hash) in [
        (Type::Int, "34", 2_017_239_379),
        (Type::Decimal { precision: 9, scale: 2 }, "14.20", -500_754_589),
        (Type::TIMESTAMP, "2017-11-16T14:31:08-08:00", -2_047_944_441),
        (Type::String, "iceberg", 1_210_000_089),
        (Type::Uuid, "f79c3e09-677c-4bbd-a479-3f349cb785e7", 1_488_055_340),
    ] {
        assert_eq!(apply(Kind::Bucket(1000), ty, text), Value::Int(i128::from(hash & i32::MAX) % 1000), "{text}");
    }
}
