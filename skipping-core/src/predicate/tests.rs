use std::cell::Cell;

use super::*;
use crate::error::ErrorKind;
use crate::schema::{Field, Type};
use crate::value::Value;

fn schema() -> Arc<Schema> {
    let decimal = Type::Decimal { precision: 10, scale: 2 };
    let types = [("n", Type::Long), ("m", Type::Int), ("x", Type::Double), ("s", Type::String), ("d", Type::Date)];
    let more = [("ts", Type::TIMESTAMP), ("price", decimal), ("floor", Type::Boolean), ("f", Type::Float)];
    Arc::new(Schema::new(types.into_iter().chain(more).map(|(name, ty)| Field::new(name, ty)).collect()))
}

/// Columns with bounds, as `n:1..5`; a trailing `?` allows nulls and `!` NaN. The others are unknown.
struct Bounds<'a>(&'a str, Cell<usize>);

impl Facts for Bounds<'_> {
    fn range(&self, id: ColumnId) -> ValueRange {
        self.1.set(self.1.get() + 1);
        let column = &schema()[id];
        let own = self.0.split(';').find_map(|entry| entry.strip_prefix(&format!("{}:", column.field.name)));
        let Some((low, high)) = own.and_then(|own| own.trim_end_matches(['?', '!']).split_once("..")) else {
            return ValueRange::anything(column);
        };
        let [low, high] = [low, high].map(|text| Some(Value::parse(text, &column.field.ty).unwrap()));
        ValueRange {
            nulls: own.unwrap().ends_with('?'),
            nans: own.unwrap().ends_with('!'),
            ..ValueRange::between(low, high)
        }
    }
}

fn parse(predicate: &str) -> Result<Filter> {
    Filter::bind(Predicate::parse(predicate)?.term(), &schema(), "2024-06-15T12:00:00Z".parse().unwrap())
}

fn verdict(predicate: &str, bounds: &str) -> Verdict {
    parse(predicate).unwrap_or_else(|error| panic!("{predicate}: {error}")).judge(&Bounds(bounds, Cell::new(0)))
}

#[test]
fn each_form_prunes_what_it_can() {
    // A predicate, and bounds under which no row, some rows and every row match.
    for (predicate, none, some, all) in [
        ("n > 1.5", "n:0..1", "n:1..2", "n:2..9"),
        ("n IN (1, 10, 11)", "n:2..9", "n:0..1", "n:10..11"),
        ("n NOT IN (1, 2)", "n:1..2", "n:1..3", "n:3..9"),
        ("s != 'a'", "s:a..a", "s:a..b", "s:b..c"),
        ("n <=> 3", "n:4..5?", "n:3..3?", "n:3..3"),
        ("NOT floor", "floor:true..true", "floor:false..true", "floor:false..false"),
        ("s LIKE 'ab%'", "s:ac..b", "s:a..b", "s:ab..abzz"),
        ("s NOT LIKE 'ab%'", "s:ab..abzz", "s:ab..ac", "s:ac..b"),
        ("startswith(s, 'a%')", "s:ab..b", "s:a..b", "s:a%..a%z"),
        ("n < m", "n:5..9;m:1..5", "n:1..9;m:1..5", "n:1..4;m:5..9"),
        ("coalesce(n, m, 0) = 7", "n:1..2?;m:3..6?", "n:1..2?;m:7..9", "n:7..7?;m:7..7"),
        ("n * -2 + m > 0", "n:3..9;m:0..6", "n:0..9;m:0..6", "n:-9..-1;m:0..6"),
        ("100 / n >= 10", "n:11..50", "n:-1..50", "n:1..10"),
        ("price / 10 = 0.007", "price:0.08..9", "price:0..1", "price:0.07..0.07"),
        ("CAST(x AS INT) = 2", "x:3..9", "x:1..2.5", "x:2..2.9"),
        ("abs(n) < 5", "n:-9..-5", "n:-9..1", "n:-4..4"),
        ("round(price) = 3 AND floor(price) < 3 AND ceil(price) = 3", "price:1..2.49", "price:2..3", "price:2.5..2.99"),
        ("left(s, 2) = 'ab' AND substring(s, 1, 1) = 'a'", "s:ac..b", "s:a..b", "s:abc..abd"),
        ("year(d) = 2024", "d:2025-01-01..2026-01-01", "d:2023-12-31..2024-01-01", "d:2024-01-01..2024-12-31"),
        ("month(d) = 3", "d:2024-04-01..2024-12-31", "d:2023-04-01..2024-12-31", "d:2024-03-01..2024-03-31"),
        (
            "to_date(ts) = '1969-12-31'",
            "ts:1970-01-01..1971",
            "ts:1969..1970",
            "ts:1969-12-31..1969-12-31 23:59:59.999999",
        ),
        ("date_trunc('MONTH', ts) = '2024-02-01'", "ts:2024-03-01..2025", "ts:2024..2025", "ts:2024-02-02..2024-02-29"),
        ("d >= current_timestamp() - INTERVAL 1 day", "d:2024..2024-06-14", "d:2024..2025", "d:2024-06-15..2025"),
        (
            "ts + INTERVAL '2 hours' < current_date",
            "ts:2024-06-14 22:00..2025",
            "ts:2024..2025",
            "ts:2024..2024-06-14 21:59",
        ),
        ("x BETWEEN 1 AND 2", "x:-9..0!", "x:1..2!", "x:1..2"),
        ("x > 100", "x:1..8", "x:1..8!", "x:101..200!"),
        ("x = 0", "x:1..2", "x:-1..-0.0", "x:-0.0..0"),
        ("CASE WHEN n > 5 THEN m ELSE 0 END = 1", "n:1..5", "n:1..9", "n:6..9;m:1..1"),
        ("lower(s) = 'a'", "s:B..B", "s:B..C", "s:A..A"),
    ] {
        assert_eq!(
            [none, some, all].map(|bounds| verdict(predicate, bounds)),
            [Verdict::None, Verdict::Some, Verdict::All],
            "{predicate}"
        );
    }
}

#[test]
fn an_unknown_weakens_only_its_own_leaf() {
    assert_eq!(verdict("m = 1 AND n = 5", "n:1..2"), Verdict::None);
    assert_eq!(verdict("m = 1 OR n = 5", "n:1..2"), Verdict::Some);
    assert_eq!(verdict("NOT (soundex(s) = 'x' OR n < 5)", "n:1..2"), Verdict::None);
    assert_eq!(parse("soundex(s) = 'x'").unwrap().unknown_parts(), ["the function soundex with 1 argument"]);
}

#[test]
fn traps_keep_the_container() {
    for (predicate, bounds) in [
        ("n + 1 > 0", "n:9223372036854775806..9223372036854775807"),
        ("n * n * n IS NULL", "n:1..9223372036854775807"),
        ("CAST(n AS INT) IS NULL", "n:1..9999999999"),
        ("x - x = double('NaN')", "x:1..Infinity"),
        ("ts + INTERVAL 1 MONTH < '2023-02-28 02:00'", "ts:2023-01-30 23:00..2023-01-31 23:00"),
        ("CAST(x AS STRING) = '-0.0'", "x:0..0"),
        ("f = '0.1'", "f:0.1..0.1"),
    ] {
        assert_ne!(verdict(predicate, bounds), Verdict::None, "{predicate}");
    }
    assert_eq!(verdict("n NOT IN (1, NULL)", "n:2..3"), Verdict::None);
}

#[test]
fn constants_fold_as_spark_evaluates_them() {
    for truth in [
        "7 / 2 = 3.5 AND -7 % 3 = -1 AND 1 / 0 IS NULL",
        "0.1 + 0.2 = 0.3 AND 1e-1 + 2e-1 != 0.3 AND 1.0 / 3 = 0.333333",
        "round(2.675e0, 2) = 2.68 AND round(-2.5) = -3 AND round(1250, -2) = 1300",
        "double('NaN') > double('Infinity') AND double('NaN') = double('nan') AND -0.0e0 = 0e0",
        r"'a_c' LIKE 'a\_c' AND 'abc' NOT LIKE 'a\_c' AND 'ÉA' ILIKE 'é_' AND 'a\nb' LIKE 'a%b'",
        r"'\uFFFF' < '\uD83D\uDE00' AND length('😀') = 1 AND 'it''s' = 'it\'s'",
        "substring('hello', -3, 2) = 'll' AND right('hello', 9) = 'hello' AND right('hello', 0) = ''",
        "DATE '2024-01-31' + INTERVAL 1 MONTH = '2024-02-29' AND DATE '2024-03-01' - 1 = '2024-02-29'",
        "TIMESTAMP '2024-01-01 01:00+01:00' = DATE '2024-01-01' AND extract(YEAR FROM now()) = 2024",
        r"'\143' = 'c' AND CAST(1e10 AS STRING) = '1.0E10' AND CAST(-2.5e-4 AS STRING) = '-2.5E-4'",
        "NOT (true IS DISTINCT FROM false AND false) AND (1 IS NOT DISTINCT FROM 2 OR true)",
        "NULL <=> NULL AND (NULL AND false) IS FALSE AND (NULL OR false) IS NULL",
    ] {
        assert_eq!(verdict(truth, ""), Verdict::All, "{truth}");
    }
}

#[test]
fn long_generated_predicates_cost_each_container_little() {
    let items = (0..100_000).map(|item| (item * 3).to_string()).collect::<Vec<_>>().join(", ");
    let bracketed = (1..5000).fold("(".repeat(4999) + "n = 0", |sql, term| sql + &format!(" OR n = {})", term * 3));
    let pairs = (0..5000).map(|term| format!("(n = {} AND m = {term})", term * 3)).collect::<Vec<_>>().join(" OR ");
    for predicate in [format!("n IN ({items})"), bracketed, pairs] {
        let filter = parse(&predicate).unwrap();
        for (bounds, expected) in [("n:301..302", Verdict::None), ("n:299..302", Verdict::Some), ("", Verdict::Some)] {
            let facts = Bounds(bounds, Cell::new(0));
            assert_eq!(filter.judge(&facts), expected);
            assert!(facts.1.get() < 100, "{} look-ups", facts.1.get());
        }
    }
}

#[test]
fn past_the_limits_comes_a_refusal() {
    for (predicate, limit) in [
        ("(".repeat(50_000) + "n = 1" + &")".repeat(50_000), "nests more than"),
        ("NOT ".repeat(50_000) + "floor", "nests more than"),
        ("n".to_owned() + &" + 1".repeat(150_000) + " = 1", "nests more than 128"),
        ("n = 1".to_owned() + &" OR n = 1".repeat(150_000), "more than 200000 operators"),
        ("CAST(".repeat(60) + "n AS", "expected"),
        ("(".repeat(60) + "floor" + &" BETWEEN floor AND floor)".repeat(60), "too large"),
    ] {
        let error = parse(&predicate).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(limit), "{error:.200}");
    }
}

#[test]
fn mistakes_are_pointed_at() {
    let message = |predicate| parse(predicate).unwrap_err().to_string();
    assert_eq!(
        message("n = 1 AND pirce > 2"),
        "unknown column pirce; did you mean price?\n  at line 1, column 11:\n  n = 1 AND pirce > 2\n            ^"
    );
    assert!(
        message("d = '01/02/2024'")
            .starts_with("'01/02/2024' is not a valid date; write it as '2024-01-31'\n  at line 1, column 5")
    );
    assert!(message("\"S\" = 'a'").contains("write `S` or 'S'"));
    assert!(message("s = click").contains("text needs 'single quotes'"));
    assert!(message("s = 5").starts_with("cannot compare string with int"));
    assert!(message("n + 1").starts_with("expected a condition, found bigint"));
    assert!(
        message("n = 1 n")
            .starts_with("expected an operator or the end of the predicate, found n\n  at line 1, column 7")
    );
}
