//! What an expression could give for the rows of a container. Every operation errs toward "could".

use std::cmp::Ordering;

use super::function::{Arithmetic, Function};
use crate::schema::Column;
use crate::stats::ColumnStats;
use crate::value::Value;

/// The values that a column or an expression could take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValueRange {
    /// No ordinary value is smaller; `None` if unknown.
    pub low: Option<Value>,
    /// No ordinary value is larger; `None` if unknown.
    pub high: Option<Value>,
    /// Whether a row could have an ordinary value: neither null nor NaN.
    pub values: bool,
    /// Whether a row could be null.
    pub nulls: bool,
    /// Whether a row could be NaN.
    pub nans: bool,
}

impl ValueRange {
    /// No row at all.
    pub const NOTHING: Self = Self { low: None, high: None, values: false, nulls: false, nans: false };

    /// Ordinary values only, from `low` to `high`, both included.
    pub fn between(low: Option<Value>, high: Option<Value>) -> Self {
        Self { low, high, values: true, ..Self::NOTHING }
    }

    /// Every row has this value.
    pub fn exactly(value: Option<Value>) -> Self {
        match value {
            None => Self { nulls: true, ..Self::NOTHING },
            Some(value) if value.is_nan() => Self { nans: true, ..Self::NOTHING },
            value => Self::between(value.clone(), value),
        }
    }

    /// Whatever the column's type allows.
    pub(crate) fn anything(column: &Column) -> Self {
        Self { nulls: column.nullable, ..Self::unknown(column.field.ty.is_float()) }
    }

    pub(super) fn unknown(float: bool) -> Self {
        let end = |end: f64| float.then_some(Value::Float(end));
        Self { low: end(f64::NEG_INFINITY), high: end(f64::INFINITY), values: true, nulls: true, nans: float }
    }

    /// What statistics say about a column in a container of `rows` rows.
    pub fn of_stats(column: &Column, stats: &ColumnStats, rows: Option<u64>) -> Self {
        let anything = Self::anything(column);
        if stats.is_impossible(rows) {
            return anything;
        }
        let values = stats.may_have_values(rows);
        Self {
            low: stats.min.clone().or(anything.low),
            high: stats.max.clone().or(anything.high),
            values,
            nulls: stats.null_count.map_or(anything.nulls, |count| count > 0),
            nans: anything.nans && stats.nan_count.map_or(values, |count| count > 0),
        }
    }

    /// What both ranges allow. Sources that contradict each other leave `self` standing.
    pub fn narrowed(self, other: Self) -> Self {
        let tighter = |a: &Option<Value>, b: Option<Value>, side: Ordering| match (a, b) {
            (Some(a), Some(b)) => Some(if a.compare(&b) == side { a.clone() } else { b }),
            (a, b) => b.or_else(|| a.clone()),
        };
        let low = tighter(&self.low, other.low, Ordering::Greater);
        let high = tighter(&self.high, other.high, Ordering::Less);
        let crossed = matches!((&low, &high), (Some(low), Some(high)) if low.compare(high).is_gt());
        let values = self.values && other.values;
        let nulls = self.nulls && other.nulls;
        let nans = self.nans && other.nans;
        if crossed || !(values || nulls || nans) { self } else { Self { low, high, values, nulls, nans } }
    }

    /// What either range allows.
    pub fn widened(self, other: Self) -> Self {
        let nulls = self.nulls || other.nulls;
        let nans = self.nans || other.nans;
        let values = match (self.values, other.values) {
            (true, true) => Self::between(
                self.low.zip(other.low).map(|(a, b)| std::cmp::min_by(a, b, Value::compare)),
                self.high.zip(other.high).map(|(a, b)| std::cmp::max_by(a, b, Value::compare)),
            ),
            (true, false) => self,
            (false, _) => other,
        };
        Self { nulls, nans, ..values }
    }

    /// The one value of every row that is not null. Bounds of zero may hide either sign.
    fn single_value(&self) -> Option<&Value> {
        let has_one_value = self.values && !self.nans && self.low == self.high;
        let only = if has_one_value { self.low.as_ref() } else { None };
        only.filter(|value| !matches!(value, Value::Float(number) if *number == 0.0))
    }

    fn finite_ends(&self) -> Option<[&Value; 2]> {
        let ends = [self.low.as_ref()?, self.high.as_ref()?];
        let has_infinite_end = ends.iter().any(|end| matches!(end, Value::Float(end) if end.is_infinite()));
        if self.values && !has_infinite_end { Some(ends) } else { None }
    }

    /// Whether a row here could be less than one there, leaving nulls aside.
    pub(super) fn could_be_below(&self, other: &Self) -> bool {
        let by_bounds = self.low.as_ref().zip(other.high.as_ref()).is_none_or(|(low, high)| low.compare(high).is_lt());
        self.values && (other.nans || (other.values && by_bounds))
    }

    /// Whether a row here could equal one there, leaving nulls aside.
    pub fn could_equal(&self, other: &Self) -> bool {
        let reaches =
            |a: &Self, b: &Self| a.low.as_ref().zip(b.high.as_ref()).is_none_or(|(a, b)| a.compare(b).is_le());
        (self.nans && other.nans) || (self.values && other.values && reaches(self, other) && reaches(other, self))
    }

    /// The range of a function's result.
    pub(super) fn of_call(function: &Function, arguments: &[Self]) -> Self {
        if arguments.iter().any(|argument| !argument.values && !argument.nans) {
            return Self::exactly(None);
        }
        let single_values: Option<Vec<_>> = arguments.iter().map(Self::single_value).collect();
        let result = match (single_values, arguments) {
            (Some(values), _) => Some(Self::exactly(function.apply(&values))),
            (None, [only]) => only.of_unary_call(function),
            (None, [left, right]) => Self::of_arithmetic(function, left, right),
            (None, _) => None,
        };
        let result = result.unwrap_or_else(|| Self::unknown(function.makes_floats()));
        Self { nulls: result.nulls || arguments.iter().any(|argument| argument.nulls), ..result }
    }

    fn of_unary_call(&self, function: &Function) -> Option<Self> {
        let of_nans = if self.nans { Self::exactly(function.apply(&[&Value::NAN])) } else { Self::NOTHING };
        if !self.values {
            return Some(of_nans);
        }
        let result_at = |end: &Option<Value>| function.apply(&[end.as_ref()?]);
        let (low, high) = match function {
            Function::Negate => (result_at(&self.high), result_at(&self.low)),
            Function::Abs => {
                let sign = |end: &Option<Value>| end.as_ref().map(|end| end.compare(&zero_like(end)));
                match (sign(&self.low), sign(&self.high)) {
                    (Some(Ordering::Greater), _) => (result_at(&self.low), result_at(&self.high)),
                    (_, Some(Ordering::Less)) => (result_at(&self.high), result_at(&self.low)),
                    // The range may hold zero: -7 to 3 gives 0 to 7.
                    _ => {
                        let both_ends = result_at(&self.low).zip(result_at(&self.high));
                        let larger = both_ends.map(|(a, b)| std::cmp::max_by(a, b, Value::compare));
                        let zero = self.low.as_ref().or(self.high.as_ref()).map(zero_like);
                        (zero, larger)
                    }
                }
            }
            // Months keep their order only within a year: November to February gives 11, 12, 1, 2.
            Function::Extract { unit, tick } if let Some(cycle) = unit.cycle() => {
                let cycle_start = |end: &Value| Function::Truncate { unit: cycle, tick: *tick }.apply(&[end]);
                let [low, high] = self.finite_ends()?;
                if cycle_start(low)? != cycle_start(high)? {
                    return None;
                }
                (result_at(&self.low), result_at(&self.high))
            }
            _ if function.preserves_order() => (result_at(&self.low), result_at(&self.high)),
            _ => return None,
        };
        // An end without a result means that rows near it may have none.
        let nulls = low.is_none() || high.is_none();
        Some(Self { nulls, ..Self::between(low, high) }.widened(of_nans))
    }

    /// `+ - * /` take their extremes at the corners. An overflow, an infinity or a possible division
    /// by zero gives no answer. -2 to 3 times 4 to 5 has the corners -8, -10, 12 and 15, so it gives -10 to 15.
    fn of_arithmetic(function: &Function, left: &Self, right: &Self) -> Option<Self> {
        let (Function::Float(operator) | Function::Exact(operator, _)) = function else { return None };
        let left_ends = left.finite_ends()?;
        let right_ends = right.finite_ends()?;
        let spans_zero = right.could_equal(&Self::exactly(Some(zero_like(right_ends[0]))));
        if *operator == Arithmetic::Remainder || (*operator == Arithmetic::Divide && spans_zero) {
            return None;
        }
        let mut result = Self { nans: left.nans || right.nans, ..Self::NOTHING };
        for corner in left_ends.iter().flat_map(|&left| right_ends.map(|right| [left, right])) {
            result = result.widened(Self::exactly(Some(function.apply(&corner)?)));
        }
        Some(result)
    }
}

fn zero_like(value: &Value) -> Value {
    if matches!(value, Value::Float(_)) { Value::Float(0.0) } else { Value::Int(0) }
}
