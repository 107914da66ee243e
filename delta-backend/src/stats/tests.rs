use skipping_core::schema::{Field, Schema, Type};
use skipping_core::stats::ColumnStats;
use skipping_core::value::Value;

use super::*;

const WIDE: Type = Type::Decimal { precision: 38, scale: 0 };

fn schema(ty: &Type) -> Schema {
    Schema::new(vec![Field::new("c", ty.clone())])
}

fn decode(ty: &Type, document: &str, was_float: &[usize]) -> ColumnStats {
    let decoder = Decoder::new(&schema(ty), 0..1, was_float, 32, false);
    decoder.decode(Some(document), None).1.remove(&0).unwrap_or_default()
}

fn bounds(ty: &Type, min: &str, max: &str) -> [Option<String>; 2] {
    let stats = decode(ty, &format!(r#"{{"numRecords":2,"minValues":{{"c":{min}}},"maxValues":{{"c":{max}}}}}"#), &[]);
    [stats.min, stats.max].map(|bound| bound?.to_text(ty))
}

fn some(min: &str, max: &str) -> [Option<String>; 2] {
    [min, max].map(|text| Some(text.to_owned()).filter(|text| text != "?"))
}

fn encoded(ty: &Type, min: &str, max: &str, nans: Option<u64>) -> (String, Option<String>) {
    let stats =
        ColumnStats { min: Value::parse(min, ty), max: Value::parse(max, ty), null_count: Some(0), nan_count: nans };
    encode(&schema(ty), 4, 3, &[(0, stats)].into(), false, None)
}

#[test]
fn numbers_are_read_exactly_and_padded_where_a_double_may_have_rounded_them() {
    assert_eq!(
        bounds(&Type::Long, "9007199254740993", "9007199254740995"),
        some("9007199254740993", "9007199254740995")
    );
    assert_eq!(
        bounds(&Type::Decimal { precision: 20, scale: 10 }, "0E-10", "\"1.00E-8\""),
        some("0.0000000000", "0.0000000100")
    );
    assert_eq!(bounds(&WIDE, "9007199254740996", "9007199254740996"), some("9007199254740987", "9007199254741005"));
    assert_eq!(bounds(&WIDE, "9223372036854775807", "9223372036854775807"), some("?", "?"));
}

#[test]
fn floats_allow_for_nan_and_widening() {
    assert_eq!(bounds(&Type::Double, "\"-Infinity\"", "\"NaN\""), some("-Infinity", "?"));
    assert_eq!(bounds(&Type::Double, "\"NaN\"", "8.0"), some("?", "?"));
    assert_eq!(bounds(&Type::Double, "4.0", "null"), some("4.0", "?"));
    let widened = decode(&Type::Double, r#"{"minValues":{"c":0.1},"maxValues":{"c":0.1},"nullCount":{"c":0}}"#, &[0]);
    assert_eq!(
        (widened.min, widened.max, widened.nan_count),
        (Some(Value::Float(0.1)), Some(Value::Float(0.1f32.into())), None)
    );
}

#[test]
fn times_allow_for_flooring_and_lost_seconds() {
    let at = |ty, text: &str| bounds(&ty, &format!("\"{text}\""), &format!("\"{text}\""));
    assert_eq!(
        at(Type::TIMESTAMP, "2024-05-01T06:15:30.250-03:00"),
        some("2024-05-01 09:15:30.25", "2024-05-01 09:15:30.250999")
    );
    assert_eq!(
        at(Type::TIMESTAMP, "1960-01-01T00:00:00.000-00:44"),
        some("1960-01-01 00:43:00", "1960-01-01 00:45:00.000999")
    );
    assert_eq!(
        at(Type::TIMESTAMP_NTZ, "2024-05-01T06:15:30Z"),
        some("2024-05-01 06:15:30", "2024-05-01 06:15:30.000999")
    );
    assert_eq!(at(Type::TIMESTAMP, "+294247-01-10T04:00:54.775Z"), some("?", "?"));
    assert_eq!(at(Type::Date, "+12345-01-01"), some("+12345-01-01", "+12345-01-01"));
    // How delta-rs before 0.12 wrote 2024-06-15 and 9999-12-31.
    assert_eq!(at(Type::Date, "0055-06-15"), some("0055-06-15", "?"));
    assert_eq!(at(Type::Date, "8030-12-31"), some("8030-12-31", "?"));
}

#[test]
fn a_string_maximum_that_may_be_cut_covers_its_extensions() {
    let letters = "a".repeat(31);
    let max = |text: &str| bounds(&Type::String, "\"\"", &format!("\"{text}\""))[1].clone();
    assert_eq!(max("SFO").unwrap(), "SFO");
    assert_eq!(max(&format!("{letters}b")).unwrap(), format!("{letters}c"));
    assert_eq!(max(&format!("{letters}b\u{7f}")).unwrap(), format!("{letters}c"));
    assert_eq!(max(&format!("{letters}?\u{fffd}")).unwrap(), format!("{}b", &letters[1..]));
    assert_eq!(max(r"\ud83d"), None);
}

#[test]
fn doubtful_counts_and_malformed_documents_are_unknown() {
    let nulls = |ty: &Type, rest: &str| decode(ty, &format!(r#"{{"numRecords":5,{rest}}}"#), &[]).null_count;
    assert_eq!(nulls(&Type::Int, r#""nullCount":{"c":2}"#), Some(2));
    assert_eq!(nulls(&Type::Int, r#""nullCount":{"c":2},"tightBounds":false"#), None);
    assert_eq!(nulls(&Type::Int, r#""nullCount":null"#), None);
    assert_eq!(nulls(&Type::Int, r#""nullCount":{"c":-1}"#), None);
    assert_eq!(nulls(&Type::List(Field::new("element", Type::Int).into()), r#""nullCount":{"c":5}"#), None);
    for malformed in ["", "[]", r#"{"minValues":{"c":1"#, r#"{"minValues":{"c":"x"},"maxValues":{"c":{"d":1}}}"#] {
        assert_eq!(decode(&Type::Int, malformed, &[]), ColumnStats::default(), "{malformed}");
    }
}

#[test]
fn bounds_are_written_as_spark_writes_them() {
    let document = |min: &str, max: &str| {
        format!(r#"{{"numRecords":3,"minValues":{{{min}}},"maxValues":{{{max}}},"nullCount":{{"c":0}}}}"#)
    };
    for (ty, min, max, written_min, written_max) in [
        (WIDE, "9007199254740995", "1e25", "9007199254740995", "10000000000000000000000000"),
        (
            Type::TIMESTAMP,
            "1969-12-31 23:59:59.9995",
            "2024-05-01 09:15:30.250731",
            "\"1969-12-31T23:59:59.999Z\"",
            "\"2024-05-01T09:15:30.250Z\"",
        ),
        (Type::TIMESTAMP_NTZ, "2024", "2025", "\"2024-01-01T00:00:00.000\"", "\"2025-01-01T00:00:00.000\""),
        (Type::String, "abcdef", "abcdz", "\"abcd\"", "\"abcd\u{7f}\""),
        (Type::String, "😀😀😀😀😀", "😀z😀", "\"😀😀😀😀\"", "\"😀z\u{10ffff}\""),
    ] {
        assert_eq!(
            encoded(&ty, min, max, None),
            (document(&format!("\"c\":{written_min}"), &format!("\"c\":{written_max}")), None)
        );
    }
    let (with_nan, tag) = encoded(&Type::Double, "2.5", "8", Some(1));
    assert_eq!(with_nan, document("\"c\":2.5", ""));
    assert_eq!(tag.unwrap(), r#"{"minValues":{},"maxValues":{"c":"8.0"},"nanCount":{"c":1}}"#);
    assert_eq!(encoded(&Type::Double, "4", "Infinity", Some(0)).0, document("\"c\":4.0", ""));
    assert_eq!(encoded(&Type::String, "a", &"\u{10ffff}".repeat(5), None).0, document("\"c\":\"a\"", ""));
}
