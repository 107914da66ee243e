//! The one evaluator for manifests, partitions, files, row groups and pages.

use super::expr::{Comparison, Expr};
use super::range::ValueRange;
use super::set::ValueSet;
use crate::schema::ColumnId;
use crate::value::Value;

/// What is known about a container of rows.
pub trait Facts {
    /// The values that a column could have.
    fn range(&self, column: ColumnId) -> ValueRange;

    /// False only if the column certainly lacks this value: by a Bloom filter, or a hash partition.
    fn may_hold(&self, _column: ColumnId, _value: &Value) -> bool {
        true
    }
}

/// How many rows of a container match a predicate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Certainly none: the container is skipped.
    None,
    /// Possibly some: its rows are filtered.
    Some,
    /// Certainly all: its rows are taken as they are.
    All,
}

pub(super) fn judge(expr: &Expr, facts: &dyn Facts) -> Verdict {
    match truth(expr, facts) {
        Truth { yes: false, .. } => Verdict::None,
        Truth { no: false, null: false, .. } => Verdict::All,
        _ => Verdict::Some,
    }
}

/// Which of the three truth values a condition could have. For `x > 5`, with x from 1 to 9 and never null,
/// those are `yes` and `no`.
#[derive(Clone, Copy)]
struct Truth {
    yes: bool,
    no: bool,
    null: bool,
}

impl Truth {
    const ANY: Self = Self { yes: true, no: true, null: true };
    const FALSE: Self = Self { yes: false, no: true, null: false };

    fn negated(self) -> Self {
        Self { yes: self.no, no: self.yes, ..self }
    }

    fn or(self, other: Self) -> Self {
        Self {
            yes: self.yes || other.yes,
            no: self.no && other.no,
            null: (self.null && (other.null || other.no)) || (other.null && self.no),
        }
    }

    fn is_always_true(self) -> bool {
        self.yes && !self.no && !self.null
    }
}

fn truth(expr: &Expr, facts: &dyn Facts) -> Truth {
    match expr {
        Expr::In(operand, set) => truth_of_membership(operand, set, facts),
        Expr::Compare(comparison, left, right) => truth_of_comparison(*comparison, left, right, facts),
        Expr::IsNull(operand) => {
            let range = range_of(operand, facts);
            Truth { yes: range.nulls, no: range.values || range.nans, null: false }
        }
        Expr::Not(inner) => truth(inner, facts).negated(),
        Expr::And(terms) => truth_of_or(terms.iter().map(|term| truth(term, facts).negated())).negated(),
        Expr::Or(terms) => truth_of_or(terms.iter().map(|term| truth(term, facts))),
        Expr::AnyOf(terms) => {
            let mut so_far = Truth::FALSE;
            for term in terms {
                so_far = so_far.or(truth(term, facts));
                if so_far.yes {
                    return if so_far.is_always_true() { so_far } else { Truth::ANY };
                }
            }
            so_far
        }
        Expr::Unknown(_) => Truth::ANY,
        Expr::Column(_) | Expr::Literal(_) | Expr::Call(..) | Expr::Coalesce(_) | Expr::Case(..) => {
            let range = range_of(expr, facts);
            let all_false = range.high == Some(Value::Bool(false));
            let all_true = range.low == Some(Value::Bool(true));
            Truth { yes: range.values && !all_false, no: range.values && !all_true, null: range.nulls }
        }
    }
}

fn truth_of_membership(operand: &Expr, set: &ValueSet, facts: &dyn Facts) -> Truth {
    let range = range_of(operand, facts);
    let low = range.low.as_ref();
    let high = range.high.as_ref();
    let (mut inside, mut outside) = if range.values { set.overlap(low, high) } else { (false, false) };
    // The bounds 1 and 9 allow `x IN (4, 7)`, but a Bloom filter or a hash partition may rule out both values.
    if let Expr::Column(column) = *operand
        && inside
        && !set.any_member(low, high, |value| facts.may_hold(column, value))
    {
        inside = false;
        outside = true;
    }
    // The bounds leave NaN out.
    if range.nans {
        if set.contains(&Value::NAN) {
            inside = true;
        } else {
            outside = true;
        }
    }
    Truth { yes: inside, no: outside, null: range.nulls }
}

fn truth_of_comparison(comparison: Comparison, left: &Expr, right: &Expr, facts: &dyn Facts) -> Truth {
    let left = range_of(left, facts);
    let right = range_of(right, facts);
    let could_be_less = left.could_be_below(&right);
    let could_be_equal = left.could_equal(&right);
    let could_be_greater = right.could_be_below(&left);
    let could_hold = |comparison: Comparison| {
        (could_be_less && comparison.less)
            || (could_be_equal && comparison.equal)
            || (could_be_greater && comparison.greater)
    };
    Truth { yes: could_hold(comparison), no: could_hold(comparison.negated()), null: left.nulls || right.nulls }
}

fn truth_of_or(terms: impl Iterator<Item = Truth>) -> Truth {
    let mut so_far = Truth::FALSE;
    for term in terms {
        so_far = so_far.or(term);
        if so_far.is_always_true() {
            break;
        }
    }
    so_far
}

fn range_of(expr: &Expr, facts: &dyn Facts) -> ValueRange {
    match expr {
        Expr::Column(column) => facts.range(*column),
        Expr::Literal(value) => ValueRange::exactly(value.clone()),
        Expr::Call(function, arguments) => {
            let ranges: Vec<_> = arguments.iter().map(|argument| range_of(argument, facts)).collect();
            ValueRange::of_call(function, &ranges)
        }
        Expr::Coalesce(choices) => {
            let mut result = ValueRange::exactly(None);
            for choice in choices {
                if result.nulls {
                    result = ValueRange { nulls: false, ..result }.widened(range_of(choice, facts));
                }
            }
            result
        }
        Expr::Case(branches, otherwise) => {
            let mut result = ValueRange::NOTHING;
            for (when, then) in branches {
                let taken = truth(when, facts);
                if taken.yes {
                    result = result.widened(range_of(then, facts));
                }
                if taken.is_always_true() {
                    return result;
                }
            }
            result.widened(range_of(otherwise, facts))
        }
        condition => {
            let Truth { yes, no, null } = truth(condition, facts);
            // False sorts below true.
            let low = Value::Bool(!no);
            let high = Value::Bool(yes);
            ValueRange { values: yes || no, nulls: null, ..ValueRange::between(Some(low), Some(high)) }
        }
    }
}
