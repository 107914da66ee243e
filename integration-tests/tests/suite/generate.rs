//! Random schemas, awkward values and predicate trees, from a seed.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::Field as ArrowField;
use operations::api::Type;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::lake::column;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Number,
    Text,
    Time,
    Flag,
}

struct Kind {
    ty: Type,
    family: Family,
    /// In ascending order, so that neighbours make narrow files.
    values: &'static [&'static str],
}

const FLOATS: &[&str] = &["-inf", "-3e38", "-2.5", "-0.0", "0.0", "1e-30", "0.1", "1", "2.5", "16777217", "inf", "NaN"];
const TIMES: &[&str] = &[
    "0001-01-01T00:00:00",
    "1969-12-31T23:59:59.999500",
    "1970-01-01T00:00:00",
    "2023-01-30T23:00:00",
    "2023-01-31T01:00:00",
    "2023-01-31T23:30:00",
    "2024-02-29T09:15:30.250100",
    "2024-02-29T09:15:30.250731",
    "9999-12-31T23:59:59.999999",
];

static KINDS: [Kind; 11] = [
    Kind {
        ty: Type::Int,
        family: Family::Number,
        values: &["-2147483648", "-7", "-1", "0", "1", "2", "3", "100", "2147483647"],
    },
    Kind {
        ty: Type::Long,
        family: Family::Number,
        values: &["-9223372036854775808", "-2", "0", "1", "5", "9007199254740993", "9223372036854775807"],
    },
    Kind { ty: Type::Float, family: Family::Number, values: FLOATS },
    Kind { ty: Type::Double, family: Family::Number, values: FLOATS },
    Kind {
        ty: Type::Decimal { precision: 5, scale: 2 },
        family: Family::Number,
        values: &["-999.99", "-2.50", "-0.01", "0", "0.10", "2.49", "2.50", "999.99"],
    },
    Kind {
        ty: Type::Decimal { precision: 38, scale: 4 },
        family: Family::Number,
        values: &[
            "-9999999999999999999999999999999999.9999",
            "-0.0001",
            "1",
            "9007199254740995",
            "9007199254740995.0001",
        ],
    },
    Kind {
        ty: Type::String,
        family: Family::Text,
        values: &[
            "",
            "1",
            "A",
            "a",
            "a%",
            "ab",
            "abc",
            "abc\u{7f}",
            "abcdefghijklmnopqrstuvwxyz0123456789",
            "abcdefghijklmnopqrstuvwxyz012345😀",
            "abc\u{d7ff}z",
            "abc\u{fffd}",
            "b",
            "bü",
            "😀",
            "\u{10ffff}\u{10ffff}\u{10ffff}\u{10ffff}",
        ],
    },
    Kind {
        ty: Type::Date,
        family: Family::Time,
        values: &["0001-01-01", "1969-12-31", "1970-01-01", "2023-01-31", "2024-02-29", "2024-03-01", "9999-12-31"],
    },
    Kind { ty: Type::TIMESTAMP, family: Family::Time, values: TIMES },
    Kind { ty: Type::TIMESTAMP_NTZ, family: Family::Time, values: TIMES },
    Kind { ty: Type::Boolean, family: Family::Flag, values: &["false", "true"] },
];

pub(crate) struct Generator {
    pub(crate) random: StdRng,
    /// The last column is inside the struct `s`.
    columns: Vec<(String, &'static Kind)>,
}

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut names: Vec<String> = (0..random.random_range(2..6)).map(|place| format!("c{place}")).collect();
        names.push("s.c".into());
        Self { columns: names.into_iter().map(|name| (name, KINDS.choose(&mut random).unwrap())).collect(), random }
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.columns.iter().map(|(name, kind)| (name.as_str(), &kind.ty))
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    /// A few rows in which each column has neighbouring values, and now and then nulls or an outlier.
    pub(crate) fn rows(&mut self) -> RecordBatch {
        let rows = self.random.random_range(1..6);
        let mut arrays: Vec<(String, ArrayRef)> = Vec::new();
        for (name, kind) in self.columns.clone() {
            let start = self.random.random_range(0..kind.values.len());
            let near = &kind.values[start..kind.values.len().min(start + self.pick(&[1, 2, 3]))];
            let null_share = self.pick(&[0.0, 0.0, 0.3, 1.0]);
            let text = |_| match (self.random.random_bool(null_share), self.random.random_bool(0.1)) {
                (true, _) => "NULL",
                (_, is_outlier) => self.pick(if is_outlier { kind.values } else { near }),
            };
            arrays.push((name, column(&kind.ty.to_arrow(), &(0..rows).map(text).collect::<Vec<_>>())));
        }
        let (_, member) = arrays.pop().unwrap();
        let present: Vec<bool> = (0..rows).map(|_| self.random.random_bool(0.9)).collect();
        let nested = StructArray::new(
            vec![ArrowField::new("c", member.data_type().clone(), true)].into(),
            vec![member],
            Some(present.into()),
        );
        arrays.push(("s".into(), Arc::new(nested)));
        RecordBatch::try_from_iter_with_nullable(arrays.into_iter().map(|(name, array)| (name, array, true))).unwrap()
    }

    pub(crate) fn predicate(&mut self, depth: u32) -> String {
        if depth > 0 && self.random.random_bool(0.5) {
            let a = self.predicate(depth - 1);
            let b = self.predicate(depth - 1);
            return match self.random.random_range(0..12) {
                0..4 => format!("({a} AND {b})"),
                4..8 => format!("({a} OR {b})"),
                8 | 9 => format!("NOT ({a})"),
                10 => format!("({a}) IS {}", self.pick(&["NULL", "NOT TRUE", "FALSE"])),
                _ => self.wide_or(),
            };
        }
        let family = self.columns.choose(&mut self.random).unwrap().1.family;
        let operand = self.operand(family, 2);
        let not = self.pick(&["", "NOT "]);
        let operator = self.pick(&["=", "!=", "<", "<=", ">", ">=", "<=>"]);
        match self.random.random_range(0..12) {
            0 => format!("{operand} IS {not}NULL"),
            1 | 2 => format!(
                "{operand} {not}IN ({}, {}, {})",
                self.constant(family),
                self.constant(family),
                self.constant(family)
            ),
            3 => format!("{operand} {not}BETWEEN {} AND {}", self.constant(family), self.constant(family)),
            4 | 5 if family == Family::Text => format!(
                "{operand} {not}{} '{}'",
                self.pick(&["LIKE", "ILIKE"]),
                self.pick(&["a%", "abc%", "ab_", "%c", r"a\%", "%", "abc%9"])
            ),
            4 | 5 if family == Family::Flag => format!("{not}{operand}"),
            6 | 7 => format!("{operand} {operator} {}", self.operand(family, 1)),
            _ => format!("{operand} {operator} {}", self.constant(family)),
        }
    }

    fn wide_or(&mut self) -> String {
        let [(a, a_kind), (b, b_kind)] = [0, 1].map(|place| self.columns[place].clone());
        let terms: Vec<_> = (0..20)
            .map(|_| format!("{a} = {} AND {b} >= {}", self.constant(a_kind.family), self.constant(b_kind.family)))
            .collect();
        format!("({})", terms.join(" OR "))
    }

    fn constant(&mut self, family: Family) -> String {
        let kinds: Vec<&Kind> = KINDS.iter().filter(|kind| kind.family == family).collect();
        let kind = self.pick(&kinds);
        let text = self.pick(kind.values);
        match family {
            _ if self.random.random_bool(0.02) => "NULL".into(),
            Family::Text => format!("'{text}'"),
            _ if family == Family::Time || kind.ty.is_float() => format!("CAST('{text}' AS {})", kind.ty),
            _ => text.into(),
        }
    }

    fn operand(&mut self, family: Family, depth: u32) -> String {
        let names: Vec<String> =
            self.columns.iter().filter(|(_, kind)| kind.family == family).map(|(name, _)| name.clone()).collect();
        if depth == 0 || self.random.random_bool(0.55) {
            return names.choose(&mut self.random).cloned().unwrap_or_else(|| self.constant(family));
        }
        let forms: &[&str] = match family {
            Family::Number => &[
                "($ + #)",
                "($ - #)",
                "(# - $)",
                "($ * #)",
                "($ / #)",
                "(# / $)",
                "($ % #)",
                "(- $)",
                "abs($)",
                "floor($)",
                "ceil($)",
                "round($, 1)",
                "round($, -1)",
                "TRY_CAST($ AS INT)",
                "TRY_CAST($ AS FLOAT)",
                "TRY_CAST($ AS DECIMAL(6, 1))",
                "year(@)",
                "month(@)",
                "hour(@)",
                "coalesce($, #)",
                "nullif($, #)",
            ],
            Family::Text => &[
                "left($, 2)",
                "substring($, 1, 4)",
                "substring($, 2)",
                "lower($)",
                "coalesce($, #)",
                "TRY_CAST(@ AS STRING)",
            ],
            Family::Time => &[
                "date_trunc('month', $)",
                "date_trunc('week', $)",
                "to_date($)",
                "($ + INTERVAL 1 MONTH)",
                "($ - INTERVAL 90 MINUTES)",
                "CAST($ AS TIMESTAMP)",
                "coalesce($, #)",
            ],
            Family::Flag => &["coalesce($, #)", "(?)", "CASE WHEN ? THEN $ ELSE # END"],
        };
        let form = self.pick(forms);
        let piece = |character| match character {
            '$' => self.operand(family, depth - 1),
            '#' if self.random.random_bool(0.6) => self.constant(family),
            '#' => self.operand(family, 0),
            '@' => self.operand(Family::Time, depth - 1),
            '?' => self.predicate(0),
            other => other.into(),
        };
        form.chars().map(piece).collect()
    }
}
