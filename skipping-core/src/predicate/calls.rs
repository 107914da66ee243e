//! SQL's functions by name, and the types that they take and give.
//!
//! A function that we do not know gives [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported)
//! with its name as the message.

use chrono::{DateTime, Utc};
use regex::Regex;

use super::coerce::{Typed, arithmetic, compare, number, temporal, unify};
use super::expr::{Comparison, Expr};
use super::function::{Arithmetic, Function, Pattern};
use super::literal::{Interval, simple_type};
use super::set::ValueSet;
use crate::error::{Error, Result};
use crate::schema::Type;
use crate::value::Value;
use crate::value::number::{MAX_DIGITS, Rounding};
use crate::value::time::{DAY, Unit};

pub(super) fn unknown_function(name: &str) -> Error {
    Error::unsupported(format!("the function {name}"))
}

pub(super) fn call(name: &str, arguments: &[Typed], now: DateTime<Utc>) -> Result<Typed> {
    let whole = |argument: &Typed| {
        let value = if argument.ty.is_integer() { argument.expr.constant().and_then(Value::as_int) } else { None };
        value.and_then(|value| i32::try_from(value).ok())
    };
    let integer = |value: i128| Typed::constant(Value::Int(value), Type::Long);
    let now = Typed::constant(Value::Int(now.timestamp_micros().into()), Type::TIMESTAMP);
    let unit = |argument: &Typed| match argument.expr.constant() {
        Some(Value::Text(name)) if let Some(unit) = Unit::parse(name) => Ok(unit),
        _ => Err(Error::invalid(format!("{name} takes a unit in quotes, such as 'month', 'day' or 'hour'"))),
    };
    match (name, arguments) {
        ("current_timestamp" | "now" | "getdate" | "localtimestamp", []) => Ok(now),
        ("current_date" | "curdate", []) => now.cast(&Type::Date),
        (_, [value]) if let Some(ty) = simple_type(name) => value.clone().cast(&ty),

        ("coalesce", [_, ..]) | ("nvl" | "ifnull", [_, _]) => {
            unify(arguments.to_vec()).map(|(choices, ty)| Typed { expr: Expr::coalesce(choices), ty })
        }
        ("nullif", [value, other]) => {
            case(vec![(compare(Comparison::EQUAL, value.clone(), other.clone())?, Typed::NULL)], value.clone())
        }
        ("if" | "iff", [when, then, otherwise]) => {
            case(vec![(boolean(when.clone())?, then.clone())], otherwise.clone())
        }
        ("isnull", [value]) => Ok(Typed::condition(value.expr.clone().null_test())),
        ("isnotnull", [value]) => Ok(Typed::condition(value.expr.clone().null_test().negated())),
        ("isnan", [value]) => {
            let is_nan = number(value.clone())?.cast(&Type::Double)?.expr.in_set(ValueSet::only(Value::NAN));
            Ok(Typed::condition(Expr::coalesce(vec![is_nan, Expr::boolean(false)])))
        }

        ("abs", [value]) => number(value.clone()).map(|value| value.clone().call(Function::Abs, value.ty)),
        ("mod", [left, right]) => arithmetic(Arithmetic::Remainder, left.clone(), right.clone()),
        ("floor" | "ceil" | "ceiling" | "round", [value, places @ ..])
            if places.len() <= 1
                && let Some(places @ -38..=38) = places.first().map_or(Some(0), whole) =>
        {
            round(name, number(value.clone())?, places)
        }

        ("date_trunc", [name, time]) => {
            let time = if time.ty == Type::Date { time.clone().cast(&Type::TIMESTAMP)? } else { time.clone() };
            truncate(time, unit(name)?)
        }
        ("trunc", [date, name]) => truncate(date.clone().cast(&Type::Date)?, unit(name)?),
        ("year" | "quarter" | "month" | "day" | "dayofmonth" | "hour" | "minute" | "second", [time]) => {
            let (time, tick) = temporal(time.clone())?;
            Ok(time.call(
                Function::Extract { unit: Unit::parse(name).ok_or_else(|| unknown_function(name))?, tick },
                Type::Int,
            ))
        }
        ("date_add" | "dateadd" | "date_sub", [date, days]) if days.ty.is_integer() => {
            let operator = if name == "date_sub" { Arithmetic::Subtract } else { Arithmetic::Add };
            Ok(on_days(operator, date.clone().cast(&Type::Date)?, days.clone(), Type::Date))
        }
        ("datediff" | "date_diff", [end, start]) => Ok(on_days(
            Arithmetic::Subtract,
            end.clone().cast(&Type::Date)?,
            start.clone().cast(&Type::Date)?,
            Type::Int,
        )),
        ("add_months", [date, months]) if let Some(months) = whole(months) => {
            add_interval(date.clone().cast(&Type::Date)?, Interval { months, nanos: 0 })
        }

        ("left", [text, length]) => {
            call("substring", &[text.clone(), integer(1), length.clone()], DateTime::UNIX_EPOCH)
        }
        ("right", [text, length]) if let Some(length) = whole(length) => call(
            "substring",
            &[text.clone(), integer(-i128::from(length)), integer(length.into())],
            DateTime::UNIX_EPOCH,
        ),
        ("substring" | "substr", [text, position]) => {
            call(name, &[text.clone(), position.clone(), integer(i32::MAX.into())], DateTime::UNIX_EPOCH)
        }
        ("substring" | "substr", [text, position, length]) => Ok(match (whole(position), whole(length)) {
            (Some(0 | 1), Some(length)) => string(text)?.call(Function::Left(length.max(0) as usize), Type::String),
            _ => {
                let numbers = [position, length].map(|value| number(value.clone())?.cast(&Type::Long));
                let operands = [string(text)].into_iter().chain(numbers).map(|operand| Ok(operand?.expr));
                Typed { expr: Expr::call(Function::Substring, operands.collect::<Result<_>>()?), ty: Type::String }
            }
        }),
        ("length" | "len" | "char_length" | "character_length", [value]) => {
            Ok(if value.ty.is_bytes() { value.clone() } else { string(value)? }.call(Function::Length, Type::Int))
        }
        ("startswith" | "starts_with", [text, Typed { expr: Expr::Literal(Some(prefix @ Value::Text(_))), .. }]) => {
            Ok(Typed::condition(string(text)?.expr.in_set(ValueSet::starting_with(prefix.clone()))))
        }
        _ => on_strings(name, arguments),
    }
}

fn on_strings(name: &str, arguments: &[Typed]) -> Result<Typed> {
    let (function, ty) = match (name, arguments.len()) {
        ("lower" | "lcase", 1) => (Function::Lower, Type::String),
        ("upper" | "ucase", 1) => (Function::Upper, Type::String),
        ("trim" | "ltrim" | "rtrim", 1) => {
            (Function::Trim { start: name != "rtrim", end: name != "ltrim" }, Type::String)
        }
        ("concat", 1..) => (Function::Concat, Type::String),
        ("startswith" | "starts_with", 2) => (Function::StartsWith, Type::Boolean),
        ("endswith" | "ends_with", 2) => (Function::EndsWith, Type::Boolean),
        ("contains", 2) => (Function::Contains, Type::Boolean),
        (_, count) => {
            return Err(unknown_function(&format!(
                "{name} with {count} argument{}",
                if count == 1 { "" } else { "s" }
            )));
        }
    };
    let strings = arguments.iter().map(|argument| Ok(string(argument)?.expr)).collect::<Result<_>>()?;
    Ok(Typed { expr: Expr::call(function, strings), ty })
}

fn string(operand: &Typed) -> Result<Typed> {
    operand.clone().cast(&Type::String)
}

pub(super) fn boolean(operand: Typed) -> Result<Expr> {
    match operand.ty {
        Type::Boolean | Type::Void => Ok(operand.expr),
        other => Err(Error::invalid(format!("expected a condition, found {other}; compare it with something"))),
    }
}

pub(super) fn case(branches: Vec<(Expr, Typed)>, otherwise: Typed) -> Result<Typed> {
    let (conditions, results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    let (mut results, ty) = unify(results.into_iter().chain([otherwise]).collect())?;
    let otherwise = Box::new(results.pop().unwrap_or(Expr::NULL));
    Ok(Typed { expr: Expr::Case(conditions.into_iter().zip(results).collect(), otherwise), ty })
}

fn round(name: &str, value: Typed, places: i32) -> Result<Typed> {
    let rounding = match name {
        "floor" => Rounding::Floor,
        "round" => Rounding::Nearest,
        _ => Rounding::Ceiling,
    };
    let Some((precision, scale)) = value.ty.digits() else {
        let ty = value.ty.clone();
        return value.call(Function::RoundFloat(rounding, places), Type::Double).try_cast(&ty);
    };
    let kept = scale.min(places.max(0) as u8);
    let decimal =
        Type::Decimal { precision: (precision.saturating_sub(scale) + kept + 1).min(MAX_DIGITS), scale: kept };
    let ty = if value.ty.is_integer() { Type::Long } else { decimal };
    Ok(value.call(Function::RoundExact { rounding, scale: i32::from(scale), places }, ty))
}

fn truncate(time: Typed, unit: Unit) -> Result<Typed> {
    let (time, tick) = temporal(time)?;
    Ok(time.clone().call(Function::Truncate { unit, tick }, time.ty))
}

fn on_days(operator: Arithmetic, left: Typed, right: Typed, ty: Type) -> Typed {
    Typed { expr: Expr::call(Function::Exact(operator, [0; 3]), vec![left.expr, right.expr]), ty }
}

/// A date stays a date unless the interval has a part of a day.
pub(super) fn add_interval(time: Typed, Interval { months, nanos }: Interval) -> Result<Typed> {
    let (time, tick) =
        temporal(if time.ty == Type::Date && nanos % DAY != 0 { time.cast(&Type::TIMESTAMP)? } else { time })?;
    Ok(time.clone().call(Function::AddInterval { months, nanos, tick }, time.ty))
}

/// The text before the first wildcard becomes a range, which can prune.
pub(super) fn like(text: Typed, pattern: &Typed, escape: char, any_case: bool) -> Result<Expr> {
    let pattern = match &pattern.expr {
        Expr::Literal(None) => return Ok(Expr::NULL),
        Expr::Literal(Some(Value::Text(pattern))) => {
            if any_case {
                pattern.to_lowercase()
            } else {
                pattern.clone()
            }
        }
        _ => return Err(Error::unsupported("LIKE with a pattern that is not constant text")),
    };
    let text = if any_case { string(&text)?.call(Function::Lower, Type::String) } else { string(&text)? }.expr;
    let mut prefix = String::new();
    let mut rest = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let literal = match character {
            _ if character == escape => characters.next().ok_or_else(|| {
                Error::invalid(format!("the pattern ends in its escape character; double the {escape} to match it"))
            })?,
            '%' | '_' => {
                rest += if character == '%' { ".*" } else { "." };
                continue;
            }
            literal => literal,
        };
        if rest.is_empty() { prefix.push(literal) } else { rest += &regex::escape(&literal.to_string()) }
    }
    if rest.is_empty() {
        return Ok(text.in_set(ValueSet::only(Value::Text(prefix))));
    }
    let mut conditions = vec![text.clone().in_set(ValueSet::starting_with(Value::Text(prefix.clone())))];
    if !rest.replace(".*", "").is_empty() {
        let whole = Regex::new(&format!("(?s)^{}{rest}$", regex::escape(&prefix)));
        let whole = whole.map_err(|_| Error::invalid("the pattern is too long"))?;
        conditions.push(Expr::call(Function::Matches(Pattern(whole)), vec![text]));
    }
    Ok(Expr::and(conditions))
}
