//! Spark SQL's rules for operands of different types.
//!
//! A constant is moved into the other operand's type wherever that is exact, so `n > 1.5` becomes
//! `n >= 2`. The column then stays bare, and Bloom filters and hash partitions still apply to it.

use super::expr::{Comparison, Expr};
use super::function::{Arithmetic, Function, can_cast};
use super::set::ValueSet;
use crate::error::{Error, Result};
use crate::schema::Type;
use crate::value::Value;
use crate::value::number::{Decimal, MAX_DIGITS, Rounding, digit_count};

/// An expression and its type. A bare NULL has [`Type::Void`].
#[derive(Clone)]
pub(super) struct Typed {
    pub(super) expr: Expr,
    pub(super) ty: Type,
}

impl Typed {
    pub(super) const NULL: Self = Self { expr: Expr::NULL, ty: Type::Void };

    pub(super) fn constant(value: Value, ty: Type) -> Self {
        Self { expr: Expr::Literal(Some(value)), ty }
    }

    pub(super) fn condition(expr: Expr) -> Self {
        Self { expr, ty: Type::Boolean }
    }

    pub(super) fn call(self, function: Function, ty: Type) -> Self {
        Self { expr: Expr::call(function, vec![self.expr]), ty }
    }

    pub(super) fn is_number(&self) -> bool {
        self.ty.digits().is_some() || self.ty.is_float()
    }

    /// A cast that gives null for a value that does not fit.
    pub(super) fn try_cast(self, to: &Type) -> Result<Self> {
        match &self.ty {
            Type::Void => Ok(Self { expr: Expr::NULL, ty: to.clone() }),
            from if from == to || (*from == Type::Float && *to == Type::Double) => Ok(Self { ty: to.clone(), ..self }),
            from if can_cast(from, to) => {
                Ok(Self { expr: Expr::call(Function::Cast(from.clone(), to.clone()), vec![self.expr]), ty: to.clone() })
            }
            from => Err(Error::invalid(format!("cannot cast {from} to {to}"))),
        }
    }

    /// Like [`Self::try_cast`], except that a constant that does not fit is a mistake.
    pub(super) fn cast(self, to: &Type) -> Result<Self> {
        let text = self.expr.constant().map(|value| value.to_text(&self.ty).unwrap_or_default());
        let cast = self.try_cast(to)?;
        match text {
            Some(text) if cast.expr == Expr::NULL => Err(not_a(&text, to)),
            _ => Ok(cast),
        }
    }

    /// The precision and scale. An integer constant has just the digits that it is written with.
    fn digits(&self) -> Option<(i32, i32)> {
        let (precision, scale) = self.ty.digits()?;
        let written = if self.ty.is_integer() { self.expr.constant().and_then(Value::as_int) } else { None };
        let length = |value: i128| i32::from(digit_count(value));
        Some((written.map_or(i32::from(precision), length), i32::from(scale)))
    }
}

pub(super) fn not_a(text: &str, ty: &Type) -> Error {
    let form = match ty {
        Type::Date => "; write it as '2024-01-31'",
        Type::Timestamp { .. } => "; write it as '2024-01-31 23:59:00', with an offset such as +01:00 unless in UTC",
        _ => "",
    };
    Error::invalid(format!("'{text}' is not a valid {ty}{form}"))
}

pub(super) fn compare(comparison: Comparison, left: Typed, right: Typed) -> Result<Expr> {
    let is_text = |operand: &Typed| operand.ty == Type::String;
    match (left.expr.constant(), right.expr.constant()) {
        _ if left.expr == Expr::NULL || right.expr == Expr::NULL => Ok(Expr::NULL),
        (Some(_), other) if other.is_none() || (is_text(&left) && !is_text(&right)) => {
            compare(comparison.swapped(), right, left)
        }
        (_, Some(constant)) => {
            let constant = constant.clone();
            compare_with_constant(comparison, left, constant, right.ty)
        }
        _ => {
            let (mut both, _) = unify(vec![left, right])?;
            let right = both.remove(1);
            let left = both.remove(0);
            Ok(Expr::Compare(comparison, Box::new(left), Box::new(right)))
        }
    }
}

/// A constant, moved into an operand's type. For an integer operand, 1.5 has the floor 1 and is not exact.
struct Floor {
    /// The greatest value of the type that is not above the constant.
    value: Value,
    /// Whether that value equals the constant.
    is_exact: bool,
}

impl Floor {
    fn exact(value: Value) -> Self {
        Self { value, is_exact: true }
    }

    fn of_decimal(number: Decimal, scale: u8) -> Self {
        let beyond_all_values = if number.digits < 0 { i128::MIN } else { i128::MAX };
        let floor = number.at_scale(i32::from(scale), Rounding::Floor);
        let ceiling = number.at_scale(i32::from(scale), Rounding::Ceiling);
        Self { value: Value::Int(floor.unwrap_or(beyond_all_values)), is_exact: floor.is_some() && floor == ceiling }
    }

    /// The values for which `comparison` with the constant holds.
    fn values_where(self, comparison: Comparison) -> ValueSet {
        let above = ValueSet::greater_than(self.value.clone());
        let (at_least, equal) = if self.is_exact {
            (ValueSet::at_least(self.value.clone()), ValueSet::only(self.value))
        } else {
            (above.clone(), ValueSet::EMPTY)
        };
        let parts = [(comparison.less, at_least.complement()), (comparison.equal, equal), (comparison.greater, above)];
        ValueSet::union(parts.into_iter().filter(|(holds, _)| *holds).map(|(_, set)| set))
    }
}

fn compare_with_constant(comparison: Comparison, operand: Typed, constant: Value, ty: Type) -> Result<Expr> {
    let (operand, floor) = match (&constant, &operand.ty) {
        (Value::Text(text), Type::Decimal { scale, .. }) => {
            let number = Decimal::parse(text.trim()).ok_or_else(|| not_a(text, &operand.ty))?;
            (operand.expr, Floor::of_decimal(number, *scale))
        }
        (Value::Text(text), target) if target.is_orderable() => {
            let value = Value::parse(text, target).ok_or_else(|| not_a(text, target))?;
            (operand.expr, Floor::exact(value))
        }
        (Value::Int(digits), target)
            if let Some(((_, from_scale), (_, to_scale))) = ty.digits().zip(target.digits()) =>
        {
            let number = Decimal { digits: *digits, scale: i32::from(from_scale) };
            (operand.expr, Floor::of_decimal(number, to_scale))
        }
        (Value::Int(ticks), target) if let Some((from_tick, to_tick)) = ty.tick_nanos().zip(target.tick_nanos()) => {
            let nanos = ticks.saturating_mul(from_tick);
            let value = Value::Int(nanos.div_euclid(to_tick));
            (operand.expr, Floor { value, is_exact: nanos.rem_euclid(to_tick) == 0 })
        }
        _ => {
            let (mut both, _) = unify(vec![operand, Typed::constant(constant, ty)])?;
            let Expr::Literal(Some(constant)) = both.remove(1) else { return Ok(Expr::NULL) };
            (both.remove(0), Floor::exact(constant))
        }
    };
    Ok(operand.in_set(floor.values_where(comparison)))
}

/// Brings operands to one type.
pub(super) fn unify(operands: Vec<Typed>) -> Result<(Vec<Expr>, Type)> {
    let is_text_constant = |operand: &&Typed| operand.ty == Type::String && operand.expr.constant().is_some();
    let mut types = operands.iter().filter(|operand| operand.ty != Type::Void && !is_text_constant(operand));
    let ty = match types.next() {
        Some(first) => types.try_fold(first.ty.clone(), |ty, operand| common_type(&ty, &operand.ty))?,
        None => Type::String,
    };
    if !ty.is_orderable() {
        return Err(Error::invalid(format!("values of the type {ty} have no order; only IS NULL tests them")));
    }
    let convert = |operand: Typed| {
        let factor = match (operand.ty.digits().zip(ty.digits()), operand.ty.tick_nanos().zip(ty.tick_nanos())) {
            (Some(((_, from), (_, to))), _) => 10i128.pow(u32::from(to - from)),
            (_, Some((from, to))) => from / to,
            _ if operand.ty.is_bytes() => 1,
            _ => return Ok(operand.cast(&ty)?.expr),
        };
        Ok(if factor == 1 { operand.expr } else { Expr::call(Function::Refine(factor), vec![operand.expr]) })
    };
    Ok((operands.into_iter().map(convert).collect::<Result<_>>()?, ty))
}

fn common_type(a: &Type, b: &Type) -> Result<Type> {
    let is_number = |ty: &Type| ty.digits().is_some() || ty.is_float();
    Ok(match (a, b) {
        _ if a == b => a.clone(),
        _ if a.is_integer() && b.is_integer() => Type::Long,
        _ if let Some(((a_precision, a_scale), (b_precision, b_scale))) = a.digits().zip(b.digits()) => {
            let scale = a_scale.max(b_scale);
            let whole = a_precision.saturating_sub(a_scale).max(b_precision.saturating_sub(b_scale));
            Type::Decimal { precision: (whole + scale).min(MAX_DIGITS), scale }
        }
        _ if is_number(a) && is_number(b) => Type::Double,
        _ if let Some((a_tick, b_tick)) = a.tick_nanos().zip(b.tick_nanos()) => {
            if a_tick <= b_tick { a } else { b }.clone()
        }
        (Type::String, time) | (time, Type::String) if time.tick_nanos().is_some() => time.clone(),
        _ if a.is_bytes() && b.is_bytes() => Type::Binary,
        _ => return Err(Error::invalid(format!("cannot compare {a} with {b}; put text in quotes, or CAST one side"))),
    })
}

pub(super) fn arithmetic(operator: Arithmetic, left: Typed, right: Typed) -> Result<Typed> {
    let left = number(left)?;
    let right = number(right)?;
    let integers = left.ty.is_integer() && right.ty.is_integer();
    let divides_integers = integers && operator == Arithmetic::Divide;
    let digits = if divides_integers { None } else { left.digits().zip(right.digits()) };
    let Some(((left_precision, left_scale), (right_precision, right_scale))) = digits else {
        let stays_float = left.ty == Type::Float && right.ty == Type::Float && operator != Arithmetic::Divide;
        let operands = vec![left.cast(&Type::Double)?.expr, right.cast(&Type::Double)?.expr];
        let result = Typed { expr: Expr::call(Function::Float(operator), operands), ty: Type::Double };
        return if stays_float { result.try_cast(&Type::Float) } else { Ok(result) };
    };
    let left_whole = left_precision - left_scale;
    let right_whole = right_precision - right_scale;
    let (whole, scale) = match operator {
        Arithmetic::Add | Arithmetic::Subtract => (left_whole.max(right_whole) + 1, left_scale.max(right_scale)),
        Arithmetic::Remainder => (left_whole.min(right_whole), left_scale.max(right_scale)),
        Arithmetic::Multiply => (left_whole + right_whole + 1, left_scale + right_scale),
        Arithmetic::Divide => (left_whole + right_scale, (left_scale + right_precision + 1).max(6)),
    };
    // Past 38 digits Spark gives up decimal places, down to six: 30 whole digits and 10 places become 30 and 8.
    let max_digits = i32::from(MAX_DIGITS);
    let scale = scale.min((max_digits - whole).max(scale.min(6)));
    let decimal = Type::Decimal { precision: (whole + scale).clamp(1, max_digits) as u8, scale: scale as u8 };
    let expr = Expr::call(Function::Exact(operator, [left_scale, right_scale, scale]), vec![left.expr, right.expr]);
    Ok(Typed { expr, ty: if integers { Type::Long } else { decimal } })
}

pub(super) fn number(operand: Typed) -> Result<Typed> {
    match &operand.ty {
        _ if operand.is_number() => Ok(operand),
        Type::Void => operand.cast(&Type::Int),
        other => Err(Error::invalid(format!("expected a number, found {other}; CAST it"))),
    }
}

/// A date or timestamp, and the nanoseconds in its tick.
pub(super) fn temporal(operand: Typed) -> Result<(Typed, i128)> {
    match (&operand.ty, operand.ty.tick_nanos()) {
        (_, Some(tick)) => Ok((operand, tick)),
        (Type::String | Type::Void, _) => temporal(operand.cast(&Type::TIMESTAMP)?),
        (other, _) => Err(Error::invalid(format!("expected a date or timestamp, found {other}"))),
    }
}
