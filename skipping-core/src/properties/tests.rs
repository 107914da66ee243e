use super::*;
use crate::schema::{Field, Type};
use crate::stats::Detail;

const FORMAT: Format = Format {
    name: "lake",
    target_size_key: "lake.targetFileSize",
    column_stats_prefix: None,
    stores_partition_columns: false,
    counts_null_containers: true,
    lists_boolean_and_binary: false,
    max_covers_nan: true,
    has_empty_partition_values: false,
    rebases_legacy_calendar: true,
    has_manifests: false,
};

fn schema() -> Schema {
    let members = vec![Field::new("A", Type::Int), Field::new("b c", Type::String)];
    Schema::new(vec![
        Field::new("day", Type::Date),
        Field::new("tags", Type::List(Box::new(Field::new("element", Type::Int)))),
        Field::new("s", Type::Struct(members)),
        Field::new("s.A", Type::Long),
    ])
}

fn selected(properties: &[(&str, &str)], rules: NativeRules) -> Vec<String> {
    let properties = properties.iter().map(|(key, value)| (format!("lake.{key}"), value.to_string())).collect();
    let selection = Selection::resolve(&FORMAT, &schema(), &[0], &properties, rules);
    selection.collected().map(|(id, _)| schema()[id].to_string()).collect()
}

#[test]
fn the_count_takes_leaves_in_order_and_passes_over_partition_columns() {
    let first = |count| selected(&[("dataSkippingNumIndexedCols", count)], NativeRules::default());
    assert_eq!(first("2"), ["tags", "s.A"]);
    assert_eq!(first("-1"), ["tags", "s.A", "s.`b c`", "`s.A`"]);
    assert!(first("0").is_empty());
    assert!(first("many").is_empty());
}

#[test]
fn the_list_wins_even_when_empty() {
    let listed = |list| {
        selected(&[("dataSkippingNumIndexedCols", "1"), ("DATASKIPPINGSTATSCOLUMNS", list)], NativeRules::default())
    };
    assert_eq!(listed(" `S.a` , S.`B C`, dropped "), ["s.`b c`", "`s.A`"]);
    assert_eq!(listed("s"), ["s.A", "s.`b c`"]);
    assert!(listed(" ").is_empty());
}

#[test]
fn native_overrides_win_and_native_defaults_yield() {
    let choice = |detail| Choice { detail, reason: Reason::Native("key".into()) };
    let rules = NativeRules {
        overrides: [(5, choice(Some(Detail::Counts)))].into(),
        defaults: Some([1, 3, 4].map(|id| (id, choice(None))).into()),
        opaque: Vec::new(),
    };
    assert_eq!(selected(&[], rules.clone()), ["`s.A`"]);
    assert_eq!(selected(&[("dataSkippingStatsColumns", "s.a")], rules), ["s.A", "`s.A`"]);
}

#[test]
fn an_opaque_struct_takes_one_place() {
    let rules = NativeRules { opaque: vec![2], ..NativeRules::default() };
    assert_eq!(selected(&[("dataSkippingNumIndexedCols", "3")], rules), ["tags", "`s.A`"]);
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for text in ["67108864", "64MB", "64m", " 64 MiB "] {
        assert_eq!(parse_size(text).unwrap(), 64 << 20, "{text}");
    }
    for text in ["", "0", "-1", "MB", "1e30", "1,5GB", "99999999999TB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}
