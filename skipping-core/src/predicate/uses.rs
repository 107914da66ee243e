//! A predicate without its constants, and a predicate built from constants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Filter;
use super::expr::Expr;
use super::set::ValueSet;
use crate::schema::{ColumnId, Schema};
use crate::value::Value;

/// An OR that would make more alternatives than this is taken to match every row.
const MAX_ALTERNATIVES: usize = 8;

/// How a predicate tests a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnUse {
    /// The column.
    pub column: ColumnId,
    /// The kind of test.
    pub operator: Operator,
}

/// The kind of test that a predicate makes of a column. Stored in the workload record under these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "operator", rename_all = "snake_case")]
pub enum Operator {
    /// `=` or IN.
    Equal {
        /// How many values it may equal.
        values: usize,
    },
    /// `<`, `>`, BETWEEN or a prefix.
    Range,
    /// IS NULL.
    IsNull,
    /// IS NOT NULL.
    IsNotNull,
    /// Statistics may help it, but no order of the rows is known to.
    Other,
}

/// What a column must be.
#[derive(Debug, Clone)]
pub enum Test {
    /// Null.
    Null,
    /// Anything but null.
    NotNull,
    /// In one of these spans, ends included.
    Within(Vec<Span>),
}

/// The values from the first to the second; `None` leaves a side open.
pub type Span = (Option<Value>, Option<Value>);

impl Filter {
    /// A filter that `base` and each of `tests` must pass.
    pub fn of_tests(schema: &Arc<Schema>, base: Option<&Self>, tests: Vec<(ColumnId, Test)>) -> Self {
        let between = |(low, high): Span| {
            let from_low = low.map(ValueSet::at_least);
            let up_to_high = high.map(|high| ValueSet::greater_than(high).complement());
            ValueSet::intersection(from_low.into_iter().chain(up_to_high))
        };
        let test = |(column, test)| match test {
            Test::Null => Expr::Column(column).null_test(),
            Test::NotNull => Expr::Column(column).null_test().negated(),
            Test::Within(ranges) => Expr::Column(column).in_set(ValueSet::union(ranges.into_iter().map(between))),
        };
        let terms = base.map(|base| base.root.clone()).into_iter().chain(tests.into_iter().map(test));
        Self::new(schema, String::new(), Expr::and(terms.collect()))
    }

    /// The tests that statistics could help.
    pub fn uses(&self) -> BTreeSet<ColumnUse> {
        let mut uses = BTreeSet::new();
        for term in self.root.factors().iter().filter(|term| !term.has_opaque_part()) {
            let columns = term.columns();
            let operator = match term {
                _ if columns.len() != 1 => Operator::Other,
                Expr::In(operand, set) => match (set.points(), set.clone().complement().points()) {
                    (Some(values), _) if matches!(**operand, Expr::Column(_)) => Operator::Equal { values },
                    (None, Some(_)) => Operator::Other,
                    _ => Operator::Range,
                },
                Expr::IsNull(_) => Operator::IsNull,
                Expr::Not(inner) if matches!(**inner, Expr::IsNull(_)) => Operator::IsNotNull,
                _ => Operator::Other,
            };
            uses.extend(columns.into_iter().map(|column| ColumnUse { column, operator }));
        }
        uses
    }

    /// The predicate as an OR of ANDs, each part of which tests one column. It may match more rows than the predicate:
    /// `a = 1 AND (b = 2 OR c = 3) AND a < b` gives `a = 1 AND b = 2`, and `a = 1 AND c = 3`.
    pub fn alternatives(&self) -> Vec<Vec<(ColumnId, Self)>> {
        let by_column = |terms: Vec<(ColumnId, &Expr)>| {
            let mut grouped = BTreeMap::<ColumnId, Vec<Expr>>::new();
            for (column, term) in terms {
                grouped.entry(column).or_default().push(term.clone());
            }
            let filter = |terms| Self::new(&self.schema, String::new(), Expr::and(terms));
            grouped.into_iter().map(|(column, terms)| (column, filter(terms))).collect()
        };
        alternatives(&self.root).into_iter().map(by_column).collect()
    }

    /// The spans that a column must lie in for a row to match, if the predicate says.
    pub fn spans(&self, column: ColumnId) -> Option<Vec<Span>> {
        self.root.required_set(column).map(ValueSet::spans)
    }
}

/// An alternative without terms matches every row.
fn alternatives(expr: &Expr) -> Vec<Vec<(ColumnId, &Expr)>> {
    let columns = expr.columns();
    match expr {
        _ if columns.len() <= 1 => vec![columns.into_iter().map(|column| (column, expr)).collect()],
        Expr::Or(terms) if terms.len() <= MAX_ALTERNATIVES => terms.iter().flat_map(alternatives).collect(),
        Expr::And(terms) => {
            let mut so_far = vec![Vec::new()];
            for choices in terms.iter().map(alternatives) {
                if so_far.len() * choices.len() <= MAX_ALTERNATIVES {
                    let extended = so_far.iter().flat_map(|old| choices.iter().map(|new| [&old[..], new].concat()));
                    so_far = extended.collect();
                }
            }
            so_far
        }
        _ => vec![Vec::new()],
    }
}
