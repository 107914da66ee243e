//! Conditions on their way down to a table. Every step may only weaken one: a part that cannot go on is
//! left out of an AND, and takes a whole OR with it.

use std::ops::ControlFlow;

use skipping_core::sql::chain;
use sqlparser::ast::*;

use super::spelling::{Test, normalised};

/// A test with more than this many parts, constants aside, is not one that skips files.
const MAX_TEST_NODES: usize = 128;

const CLOCKS: [&str; 4] = ["current_date", "current_timestamp", "localtimestamp", "sysdate"];

#[derive(Debug, Clone)]
pub(super) enum Condition<T> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Test(T),
}

impl<T> Condition<T> {
    pub(super) fn weakened<U>(&self, keep: &mut impl FnMut(&T) -> Option<U>) -> Option<Condition<U>> {
        match self {
            Self::All(parts) => {
                let mut kept: Vec<_> = parts.iter().filter_map(|part| part.weakened(keep)).collect();
                kept.shrink_to_fit();
                (!kept.is_empty()).then_some(Condition::All(kept))
            }
            Self::Any(parts) => parts.iter().map(|part| part.weakened(keep)).collect::<Option<_>>().map(Condition::Any),
            Self::Test(test) => keep(test).map(Condition::Test),
        }
    }

    pub(super) fn tests(&self) -> Vec<&T> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
            Self::Test(test) => vec![test],
        }
    }
}

impl Condition<Expr> {
    pub(super) fn conjuncts(expr: &Expr) -> Vec<Self> {
        let condition = |part: &Expr| match chain(part, &BinaryOperator::Or)[..] {
            [test] => is_small(test).then(|| Self::Test(normalised(test.clone()))),
            ref choices => Some(Self::Any(choices.iter().map(|choice| Self::All(Self::conjuncts(choice))).collect())),
        };
        chain(expr, &BinaryOperator::And).into_iter().filter_map(condition).collect()
    }

    /// The condition with each column replaced, without the tests of a column that has no replacement.
    pub(super) fn renamed(&self, replace: &dyn Fn(&[Ident]) -> Option<Expr>) -> Option<Self> {
        self.weakened(&mut |test| {
            let mut test = test.clone();
            let outcome = visit_expressions_mut(&mut test, |expr| match name_of(expr).map(replace) {
                Some(None) => ControlFlow::Break(()),
                Some(Some(replacement)) => {
                    *expr = replacement;
                    ControlFlow::Continue(())
                }
                None => ControlFlow::Continue(()),
            });
            (outcome.is_continue() && is_small(&test)).then_some(test)
        })
    }

    pub(super) fn asks_for_null(&self) -> bool {
        self.tests().into_iter().any(|test| matches!(test, Expr::IsNull(_)))
    }

    /// The columns that it tests, as it spells them.
    pub(super) fn names(&self) -> Vec<Vec<Ident>> {
        let mut names = Vec::new();
        for test in self.tests() {
            let _: ControlFlow<()> = visit_expressions(test, |expr| {
                names.extend(name_of(expr).map(<[Ident]>::to_vec));
                ControlFlow::Continue(())
            });
        }
        names
    }

    pub(super) fn equality(left: &[Ident], right: &[Ident]) -> Self {
        Self::Test(Expr::BinaryOp { left: named(left).into(), op: BinaryOperator::Eq, right: named(right).into() })
    }

    pub(super) fn equated(&self) -> Option<(&[Ident], &[Ident])> {
        let Self::Test(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) = self else { return None };
        name_of(left).zip(name_of(right))
    }

    /// As predicates, which take far less memory than a syntax tree.
    pub(super) fn translated(conditions: Vec<Self>) -> Condition<Test> {
        Self::All(conditions).weakened(&mut Test::of).unwrap_or(Condition::All(Vec::new()))
    }
}

/// Also false for a test with a subquery, whose columns are another scope's, unless that stands for a constant.
fn is_small(test: &Expr) -> bool {
    let mut nodes = 0;
    let outcome = visit_expressions(test, |expr| {
        nodes += usize::from(!matches!(expr, Expr::Value(_)));
        let has_query = match expr {
            Expr::Subquery(query) => may_be_correlated(query),
            other => matches!(other, Expr::InSubquery { .. } | Expr::Exists { .. }),
        };
        if has_query || nodes > MAX_TEST_NODES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    outcome.is_continue()
}

/// Without a schema, any two columns that a subquery compares may be of different scopes.
fn may_be_correlated(query: &Query) -> bool {
    let outcome = visit_expressions(query, |expr| match expr {
        Expr::BinaryOp { left, right, .. } if name_of(left).and(name_of(right)).is_some() => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    outcome.is_break()
}

/// The name that an expression is, unless that is the clock's.
pub(super) fn name_of(expr: &Expr) -> Option<&[Ident]> {
    let is_clock =
        |name: &Ident| name.quote_style.is_none() && CLOCKS.iter().any(|clock| name.value.eq_ignore_ascii_case(clock));
    match expr {
        Expr::Identifier(name) if is_clock(name) => None,
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(name) => Some(name),
        _ => None,
    }
}

pub(super) fn named(name: &[Ident]) -> Expr {
    Expr::CompoundIdentifier(name.to_vec())
}

pub(super) fn is_named(name: &Ident, other: &Ident) -> bool {
    name.value.to_lowercase() == other.value.to_lowercase()
}
