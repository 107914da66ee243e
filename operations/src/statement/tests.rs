use skipping_core::property_change::PropertyChange;
use skipping_core::sql::column_names;

use super::*;
use crate::optimize::OptimizeOptions;

fn one(text: &str) -> Statement {
    parse_statements(text).unwrap().remove(0)
}

#[test]
fn a_table_is_a_path_or_a_name() {
    let path = |format: Option<&str>| TableName::Path { format: format.map(Into::into), path: "/a b/it's".into() };
    assert_eq!(one(r"OPTIMIZE '/a b/it\'s'").table, path(None));
    assert_eq!(one("OPTIMIZE DELTA.`/a b/it's`").table, path(Some("delta")));
    assert_eq!(one("OPTIMIZE delta.events").table, TableName::Name(vec!["delta".into(), "events".into()]));
}

#[test]
fn a_script_reads_the_same_as_an_editor_saves_it() {
    let script = "\u{feff}-- nightly; é\r\nalter table t set tblproperties (a.b = -1, 'c' \"x;y\");\r\n\r\n\
                  /* then */ optimize t full where é = 'ZORDER BY'\r\n  zorder by a, s.`b``c`;;";
    let actions: Vec<Action> =
        parse_statements(script).unwrap().into_iter().map(|statement| statement.action).collect();
    let optimize = OptimizeOptions {
        full: true,
        filter: Some("é = 'ZORDER BY'".into()),
        zorder_by: vec!["a".into(), "s.`b``c`".into()],
        ..OptimizeOptions::default()
    };
    assert_eq!(
        actions,
        [Action::Alter(PropertyChange::set([("a.b", "-1"), ("c", "x;y")])), Action::Optimize(optimize)]
    );
}

#[test]
fn a_mistake_is_pointed_at() {
    let message = |text| parse_statements(text).unwrap_err().to_string();
    assert_eq!(
        message("OPTIMIZE t;\nOPTIMIZE t ZORDER (a)"),
        "expected WHERE, ZORDER BY or the end, found ZORDER\n  at line 2, column 12:\n  OPTIMIZE t ZORDER (a)\n             ^"
    );
    assert!(message("ANALYZE TABLE t COMPUTE STATISTICS").contains("expected COMPUTE DELTA STATISTICS"));
    assert!(message("OPTIMIZE t WHERE a = ZORDER BY (a)").contains("expected an expression, found the end"));
    assert!(message("OPTIMIZE ‘t’").contains("typographic quote"));
    assert!(message("OPTIMIZE t -- only today\rWHERE a = 1\r").contains("LF or CRLF"));
    assert!(message(" ; -- nothing").contains("no statement"));
}

#[test]
fn column_lists_need_backticks_for_special_characters() {
    assert_eq!(column_names(" a , s . `x,``y` ").unwrap(), [vec!["a"], vec!["s", "x,`y"]]);
    for wrong in ["a b", "a,,b", "a,", "`a", "a;b"] {
        assert!(column_names(wrong).is_err(), "{wrong}");
    }
}
