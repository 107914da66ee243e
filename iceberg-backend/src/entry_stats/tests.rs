use skipping_core::schema::Field;

use super::*;

fn stats(ty: Type, lower: &[u8], upper: &[u8], change: impl FnOnce(&mut Entry)) -> ColumnStats {
    let schema = Schema::new(vec![Field { id: Some(1), ..Field::new("c", ty) }]);
    let metrics =
        Metrics { lower_bounds: vec![(1, lower.into())], upper_bounds: vec![(1, upper.into())], ..Metrics::default() };
    let mut entry = Entry { rows: 10, metrics, ..Entry::default() };
    change(&mut entry);
    decode(&schema, 0..1, &entry, false).remove(&0).unwrap_or_default()
}

#[test]
fn promoted_bounds_are_read_by_their_length() {
    assert_eq!(from_bytes(&(-10i32).to_le_bytes(), &Type::Long), Some(Value::Int(-10)));
    assert_eq!(from_bytes(&0.1f32.to_le_bytes(), &Type::Double), Some(Value::Float(0.1f32.into())));
    assert_eq!(from_bytes(&2i32.to_le_bytes(), &Type::TIMESTAMP_NTZ), Some(Value::Int(172_800_000_000)));
    assert_eq!(from_bytes(&[1, 2, 3], &Type::Long), None);
}

#[test]
fn decimals_take_the_fewest_bytes() {
    let ty = Type::Decimal { precision: 38, scale: 2 };
    for (digits, bytes) in
        [(0, &[0][..]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])]
    {
        assert_eq!(
            (to_bytes(&Value::Int(digits), &ty).as_slice(), from_bytes(bytes, &ty)),
            (bytes, Some(Value::Int(digits)))
        );
    }
}

#[test]
fn a_nan_or_undecodable_bound_is_unknown() {
    assert_eq!(stats(Type::Double, &f64::NAN.to_le_bytes(), &1f64.to_le_bytes(), |_| ()), ColumnStats::default());
    let cut_inside_a_character = stats(Type::String, b"a", b"b\xe2\x82", |_| ());
    assert_eq!((cut_inside_a_character.min, cut_inside_a_character.max), (Some(Value::Text("a".into())), None));
    assert!(stats(Type::String, b"ab\xed\x9f\xbf", b"ab?", |_| ()).is_impossible(Some(10)));
}

#[test]
fn absent_or_short_counts_are_unknown() {
    let counts = |values: Option<i64>| {
        let counted = stats(Type::Double, &1f64.to_le_bytes(), &2f64.to_le_bytes(), |entry| {
            entry.metrics.value_counts.extend(values.map(|values| (1, values)));
            entry.metrics.null_counts.extend(values.map(|_| (1, 0)));
        });
        (counted.null_count, counted.nan_count)
    };
    assert_eq!([Some(10), Some(7), None].map(counts), [(Some(0), None), (None, None), (None, None)]);
}

#[test]
fn uuid_bounds_hold_in_both_orders_or_not_at_all() {
    let low = [0x1a; 16];
    let middle = [0x30; 16];
    let high = [0xe4; 16];
    assert!(stats(Type::Uuid, &high, &low, |_| ()).is_impossible(Some(10)));
    assert_eq!(stats(Type::Uuid, &low, &middle, |entry| entry.split_offsets = vec![4, 900]), ColumnStats::default());
    assert_eq!(stats(Type::Uuid, &low, &middle, |_| ()).max, Some(Value::Bytes([[0x30; 8], [0xff; 8]].concat())));
    let straddles = |a: [u8; 16], b: [u8; 16]| straddles_sign(&Value::Bytes(a.into()), &Value::Bytes(b.into()));
    assert!(straddles(low, high) && !straddles(low, middle));
}
