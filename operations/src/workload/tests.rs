use skipping_core::predicate::Operator;
use skipping_core::schema::{Field, Schema, Type};

use super::*;

fn schema() -> Arc<Schema> {
    let geo = Type::Struct(vec![Field::new("lat", Type::Double)]);
    let fields = [
        ("a", Type::Long),
        ("b", Type::Long),
        ("kind", Type::String),
        ("user", Type::Long),
        ("geo", geo),
        ("current_price", Type::Long),
        ("day", Type::Date),
    ];
    Schema::new(fields.map(|(name, ty)| Field::new(name, ty)).into()).into()
}

/// The conditions of each read of `t`, or of no named table.
fn filters(text: &str) -> Vec<String> {
    let schema = schema();
    let workload = Workload::parse(text).unwrap();
    let reads = workload.0.iter().flat_map(|statement| statement.reads.as_ref().unwrap_or_else(|| panic!("{text}")));
    let ours = reads.filter(|read| read.table.as_ref().is_none_or(|name| name.last().unwrap() == "t"));
    let text = |read: &Read| {
        Binder::new(&schema).restrict(&read.condition).0.map(|known| known.to_string()).unwrap_or_default()
    };
    ours.map(|read| text(read).replace(['`', '(', ')'], "")).collect()
}

#[test]
fn filters_reach_the_table_that_they_apply_to() {
    for (query, expected) in [
        ("SELECT * FROM t WHERE a = 1 AND other = 2", &["a = 1"][..]),
        (
            "SELECT * FROM db.T x JOIN u ON x.a = u.id AND x.b > 3 WHERE u.a = 9 AND x.geo.lat < 1",
            &["geo.lat < 1 AND b > 3"],
        ),
        ("SELECT * FROM t x, t y WHERE x.a = 1 AND y.b = 2", &["a = 1", "b = 2"]),
        ("SELECT * FROM u JOIN t ON u.id = t.a WHERE u.id = 5", &["a = 5"]),
        ("SELECT * FROM t LEFT JOIN u ON t.a = 1", &[""]),
        ("SELECT * FROM u LEFT JOIN t ON t.a = 1 WHERE t.b IS NULL", &["a = 1"]),
        ("SELECT * FROM u LEFT JOIN t ON u.id = t.a WHERE u.id = 5", &["a = 5"]),
        (
            "SELECT * FROM t RIGHT JOIN u ON u.id = t.a AND t.b = 1 WHERE u.id = 5 AND t.user IS NULL",
            &["b = 1 AND a = 5"],
        ),
        ("SELECT * FROM u JOIN v ON u.id = v.id JOIN t ON t.a = v.id WHERE u.id = 5", &["a = 5"]),
        ("SELECT * FROM t FULL JOIN u ON t.a = 1", &[""]),
        (
            "WITH c AS (SELECT a AS x, b + 1 AS y FROM t WHERE kind = 'k') SELECT * FROM c WHERE x = 1 AND c.y = 2 AND b = 3",
            &["a = 1 AND b + 1 = 2 AND kind = 'k'"],
        ),
        ("WITH t AS (SELECT * FROM u) SELECT * FROM t WHERE a = 1", &[]),
        ("WITH t AS (SELECT * FROM t WHERE b = 2) SELECT * FROM t WHERE a = 1", &["a = 1 AND b = 2"]),
        ("SELECT * FROM (SELECT b, a FROM t) s (a, b) WHERE a = 1", &["b = 1"]),
        ("SELECT * FROM (SELECT u.* FROM t, u) s WHERE a = 1", &[""]),
        ("SELECT * FROM (SELECT * FROM t LIMIT 5) s WHERE a = 1", &[""]),
        ("SELECT * FROM (SELECT a, rank() OVER (ORDER BY b) r FROM t) s WHERE a = 1", &[""]),
        ("SELECT * FROM (SELECT a, max(b) b FROM t GROUP BY a) s WHERE a = 1 AND b = 2", &["a = 1"]),
        ("SELECT * FROM (SELECT * FROM t UNION ALL SELECT * FROM u) s WHERE a = 1", &["a = 1"]),
        (
            "SELECT (SELECT max(a) FROM t WHERE b = 1) FROM u WHERE id IN (SELECT a FROM t WHERE b = 2)",
            &["b = 1", "b = 2"],
        ),
        ("SELECT * FROM u WHERE EXISTS (SELECT 1 FROM t WHERE t.a = u.a AND b = 2) AND a = 7", &["b = 2"]),
        ("SELECT * FROM t, u WHERE (a = 1 AND id = 1) OR (a = 2 AND id = 2)", &["a = 1 OR a = 2"]),
        ("SELECT * FROM t, u WHERE a = 1 OR id = 2", &[""]),
        ("SELECT * FROM t WHERE kind LIKE '%x%' AND my_udf(a) = 1 AND b = 'not a number'", &[""]),
        ("SELECT * FROM u JOIN t USING (a) WHERE u.a = 1", &["a = 1"]),
        ("UPDATE u SET z = 1 FROM t WHERE t.a = 1", &["a = 1"]),
        (
            "SELECT * FROM t WHERE current_price = 1 AND \"day\" > current_date",
            &["current_price = 1 AND day > current_date"],
        ),
        ("INSERT INTO u SELECT * FROM t WHERE a = 1", &["a = 1"]),
        ("CREATE TABLE u AS SELECT * FROM t WHERE a = 1", &["a = 1"]),
        ("DELETE FROM t WHERE a = 1; UPDATE t SET b = 1 WHERE a = 2", &["a = 1", "a = 2"]),
        ("MERGE INTO t USING u ON t.a = u.id AND t.b = 4 WHEN MATCHED THEN DELETE", &["b = 4"]),
        ("MERGE INTO t USING u ON t.b = 4 WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *", &["b = 4"]),
        ("WITH s AS (SELECT 1 id) DELETE FROM t WHERE b > 5", &["b > 5"]),
        ("WITH s AS (SELECT * FROM t WHERE a = 1) MERGE INTO u USING s ON x = y WHEN MATCHED THEN DELETE", &["a = 1"]),
        ("SELECT * FROM u JOIN v ON u.id = v.id JOIN t ON t.a = v.id WHERE u.id = 1", &["a = 1"]),
        ("SELECT * FROM (SELECT a, b FROM u UNION ALL SELECT b, a FROM t) s WHERE a = 1", &["b = 1"]),
        ("SELECT * FROM (SELECT a, b FROM u UNION ALL BY NAME SELECT b, a FROM t) s WHERE a = 1", &["a = 1"]),
        ("SELECT * FROM (SELECT a::int, b FROM u UNION ALL SELECT a, b FROM t) s WHERE a = 1", &["a = 1"]),
        (
            "SELECT * FROM t WHERE floor(geo.lat) = 1 AND ceil(geo.lat, 1) > 0",
            &["floorgeo.lat = 1 AND ceilgeo.lat, 1 > 0"],
        ),
        ("SELECT * FROM t, u WHERE a IS NOT DISTINCT FROM 1 AND other = 2", &["a <=> 1"]),
        ("date_trunc(day, MONTH) = '2024-05-01'", &["date_trunc'MONTH', day = '2024-05-01'"]),
        ("date_trunc(month, day) = '2024-05-01'", &["date_trunc'month', day = '2024-05-01'"]),
        ("date_trunc('month', day) = '2024-05-01'", &["date_trunc'month', day = '2024-05-01'"]),
    ] {
        assert_eq!(filters(query), expected, "{query}");
    }
}

#[test]
fn dialects_give_the_same_filter() {
    for query in [
        r#"SELECT * FROM "t" WHERE "t"."kind" = 'it''s' AND "user" = 1"#,
        r"SELECT * FROM delta.`s3://lake/db/t` WHERE `kind` = 'it\'s' AND user = 1",
        r#"SELECT * FROM t WHERE kind = "it's" AND user = 1"#,
        "SELECT TOP 5 * FROM [t] WHERE [kind] = N'it''s' AND [user] = 1",
        "SELECT * FROM delta_scan('/lake/t/') WHERE kind = 'it''s' AND user = 1",
        "SELECT * FROM `project.dataset.t` WHERE kind = 'it''s' AND user = 1",
        "WHERE kind = 'it''s'\n  AND user = 1",
    ] {
        assert_eq!(filters(query), [r"kind = 'it\'s' AND user = 1"], "{query}");
    }
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let plain = "SELECT *\nFROM t\nWHERE a = 1\nAND b = 2;\nkind = ';';\nSELECT * FROM t WHERE b < 3;\n";
    let expected = ["a = 1 and b = 2", "kind = ';'", "b < 3"];
    for text in [
        plain.to_owned(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        format!("-- note\n{plain}").replace('\n', "\r"),
        plain.to_uppercase(),
        plain.replace(";\n", "\n"),
        plain.replace(";\n", " /* it's; fine */ -- isn't; it\n\n"),
        plain.replace(";\n", ";;").replace('\n', " "),
    ] {
        assert_eq!(filters(&text).iter().map(|filter| filter.to_lowercase()).collect::<Vec<_>>(), expected, "{text}");
    }
}

#[test]
fn a_statement_that_does_not_parse_spoils_no_other() {
    let long_chain = format!("SELECT {}1 FROM t", "1+".repeat(300_000));
    for broken in [
        "SELEC * FRM t",
        r#""SELECT * FROM t""#,
        r#"{"sql": "SELECT 1"}"#,
        "SELECT * FROM t WHERE kind = 'open",
        "SELECT * FROM t WHERE kind = 'log in",
        "SELECT (a b",
        &("(".repeat(5000) + "a b"),
        &long_chain,
    ] {
        for (margin, end) in [("", ";\n"), ("", "\n"), ("    ", "\n")] {
            let lines = ["a = 1", broken, "SELECT * FROM t WHERE b = 2"].map(|line| [margin, line].concat());
            let workload = Workload::parse(&lines.join(end)).unwrap();
            let parsed: Vec<_> =
                workload.0.iter().map(|statement| (statement.line, statement.reads.is_some())).collect();
            assert_eq!(parsed, [(1, true), (2, false), (3, true)], "{broken:.40}{end}");
        }
    }
}

#[test]
fn another_tables_where_is_no_bare_predicate() {
    let query = "SELECT x\nFROM other\n-- why\nWHERE a = 1\nAND b = 2";
    for (text, statements) in [(format!("{query}\nAND z = 'cut sh"), 1), ([query; 25_000].join("\n"), 25_000)] {
        let workload = Workload::parse(&text).unwrap();
        let mut reads = workload.0.iter().flat_map(|statement| statement.reads.iter().flatten());
        assert!(workload.0.len() == statements && reads.all(|read| read.table.is_some()));
    }
}

#[test]
fn a_sample_of_the_reads_has_every_column() {
    let workload = Workload::parse(&format!("{}b = 1", "a = 1;".repeat(20 * MAX_READS))).unwrap();
    let reads = workload.0.iter().flat_map(|statement| statement.reads.iter().flatten());
    let reads: Vec<_> = reads.map(|read| (read, &[][..])).collect();
    let weights: Vec<_> = chosen(&reads).iter().map(|(_, weight)| *weight).collect();
    assert_eq!(weights, [vec![20.0; MAX_READS], vec![1.0]].concat());
}

#[test]
fn nested_ctes_cannot_multiply_without_end() {
    let ctes = (1..60).map(|n| format!(", c{n} AS (SELECT x.a + x.a AS a FROM c{0} x, c{0} y)", n - 1));
    let reads =
        filters(&format!("WITH c0 AS (SELECT * FROM t){} SELECT * FROM c59 WHERE a = 1", ctes.collect::<String>()));
    assert!((1..1000).contains(&reads.len()));
}

#[test]
fn parameters_and_predicates_give_the_same_uses() {
    let schema = schema();
    let workload = Workload::parse("a IN (?, ?) AND b >= $1 AND b < $2 AND kind = :k").unwrap();
    let blanks = Binder::new(&schema).restrict(&workload.0[0].reads.as_ref().unwrap()[0].condition).1;
    let operators: Vec<_> = blanks.iter().map(|blank| (blank.column, blank.operator)).collect();
    assert_eq!(
        operators,
        [(0, Operator::Equal { values: 2 }), (1, Operator::Range), (2, Operator::Equal { values: 1 })]
    );
    let filter =
        Filter::parse("a IN (1, 5) AND b >= 1 AND b < 9 AND kind = 'k' AND lower(kind) = 'k'", &schema).unwrap();
    assert_eq!(Vec::from_iter(filter.uses()), blanks);
}

#[test]
fn a_constant_that_cannot_be_read_counts_as_a_parameter() {
    for (predicate, operator) in [
        ("a = @id", Operator::Equal { values: 1 }),
        ("(a) = ? OR a = ?", Operator::Equal { values: 2 }),
        ("a = ANY($1)", Operator::Equal { values: 4 }),
        ("day = '{{ ds }}'", Operator::Equal { values: 1 }),
        ("date(day) = ?", Operator::Range),
        ("day >= (SELECT max(day) FROM u)", Operator::Range),
        ("day >= localtimestamp - INTERVAL '7' DAY", Operator::Range),
        ("day >= dateadd(day, -7, current_timestamp())", Operator::Range),
    ] {
        let schema = schema();
        let workload = Workload::parse(predicate).unwrap();
        let (known, blanks) = Binder::new(&schema).restrict(&workload.0[0].reads.as_ref().unwrap()[0].condition);
        assert_eq!((known, blanks.iter().map(|blank| blank.operator).collect()), (None, vec![operator]), "{predicate}");
    }
}

#[test]
fn an_exported_history_gives_the_queries_of_its_rows() {
    let csv = "\u{feff}query,QUERY_TEXT\r\n1,\"SELECT *\r\nFROM t WHERE kind IN ('a,b', '\"\"')\"\r\n2,\r\n\r\n3,SELEC x y\r\n4,a = 1";
    let separated =
        |mark: &str| csv.replace(',', mark).replace(&format!("a{mark}b"), "a,b").replace(&format!("{mark} "), ", ");
    let rows = [
        r#"{"query": 1, "Query_Text": "SELECT *\nFROM t WHERE kind IN ('a,b', '\"')"}"#,
        r#"{"id": 2}"#,
        r#"{"query_text": null}"#,
        r#"{"query_text": "SELEC x y"}"#,
        r#"{"query_text": "a = 1"}"#,
    ];
    for (workload, lines) in [
        (Workload::parse_csv(csv), [2, 6, 7]),
        (Workload::parse_csv(&separated(";")), [2, 6, 7]),
        (Workload::parse_csv(&separated("\t").replace("QUERY_TEXT", "Query Text")), [2, 6, 7]),
        (Workload::parse_csv(&csv.replace("\r\n\r\n", "\n  \n")), [2, 6, 7]),
        (Workload::parse_json(&rows.join("\r\n")), [1, 4, 5]),
        (Workload::parse_json(&format!("\u{feff}[\n{}]", rows.join(",\n"))), [2, 5, 6]),
    ] {
        let filter = |reads: &Vec<Read>| Binder::new(&schema()).restrict(&reads[0].condition).0.unwrap().to_string();
        let workload = workload.unwrap();
        let found: Vec<_> = workload.0.iter().map(|own| (own.line, own.reads.as_ref().map(filter))).collect();
        let expected = [Some("(`kind` IN ('a,b', '\"'))".to_owned()), None, Some("(`a` = 1)".to_owned())];
        assert_eq!(found, Vec::from_iter(lines.into_iter().zip(expected)));
    }
}

#[test]
fn an_export_that_could_be_misread_is_refused() {
    for (workload, words) in [
        (Workload::parse_csv("id|query\n1|a = 1"), "columns are `id|query`"),
        (Workload::parse_csv("a = 1\nb = 2"), "one of the names statement_text"),
        (Workload::parse_csv("id,query\n1,a IN (1, 2)"), "line 2 has 3 fields"),
        (Workload::parse_json(r#"{"res": [{"query": "a = 1"}]}"#), "columns are `res`"),
        (Workload::parse_json("{\"query\": \"a = 1\"}\n{\"query\": \"a"), "line 2"),
        (Workload::parse_json(r#"["a = 1"]"#), "array of objects"),
    ] {
        let message = workload.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

/// With an attempt for each way to read each level, these would take longer than any test run.
#[test]
fn a_mistake_deep_inside_calls_spoils_only_its_statement() {
    for (before, after) in [
        ("replace(", ", 'a', 'b')"),
        ("CAST(", " AS INT)"),
        ("TRIM(", ")"),
        ("NOT (", ")"),
        ("CASE WHEN ", " THEN 1 END"),
    ] {
        let nested = |inner: &str, depth| format!("{}{inner}{}", before.repeat(depth), after.repeat(depth));
        let workload =
            Workload::parse(&format!("SELECT {} FROM t\nSELECT * FROM t WHERE a = 1", nested("{{ ? ,", 44))).unwrap();
        let parsed: Vec<bool> = workload.0.iter().map(|statement| statement.reads.is_some()).collect();
        assert_eq!(parsed, [false, true], "{before}");
        assert_eq!(filters(&format!("SELECT {} FROM t WHERE a = 1", nested("b", 20))), ["a = 1"]);
    }
}

#[test]
fn each_of_many_joined_tables_gets_only_its_own_conditions() {
    let joins: String = (0..500).map(|number| format!(" JOIN d{number} ON t.a = d{number}.id")).collect();
    let workload = Workload::parse(&format!("SELECT * FROM t {joins} WHERE d499.id = 1")).unwrap();
    let reads = workload.0[0].reads.as_ref().unwrap();
    assert!(reads[1..].iter().all(|read| read.condition.tests().len() == 2));
    assert_eq!(Binder::new(&schema()).restrict(&reads[0].condition).0.unwrap().to_string().replace('`', ""), "(a = 1)");
}

#[test]
fn a_read_knows_how_many_rows_it_needs() {
    let column = |name: &str| vec![name.to_owned()];
    for (query, expected) in [
        ("SELECT * FROM t ORDER BY day DESC, a LIMIT 50", Need::Greatest(column("day"))),
        ("SELECT x.day AS d FROM t x WHERE a = 1 ORDER BY d FETCH FIRST 5 ROWS ONLY", Need::Least(column("day"))),
        ("SELECT max(t.day), min(day) FROM t", Need::Greatest(column("day"))),
        ("SELECT * FROM t LIMIT 5", Need::AnyRows),
        ("SELECT * FROM t ORDER BY day", Need::AllRows),
        ("SELECT sum(a) FROM t LIMIT 5", Need::AllRows),
        ("SELECT max(day), count(*) FROM t", Need::AllRows),
        ("SELECT day FROM t GROUP BY day ORDER BY day LIMIT 5", Need::AllRows),
        ("SELECT * FROM t JOIN u ON t.a = u.a LIMIT 5", Need::AllRows),
    ] {
        let workload = Workload::parse(query).unwrap();
        assert_eq!(workload.0[0].reads.as_ref().unwrap()[0].need, expected, "{query}");
    }
}
