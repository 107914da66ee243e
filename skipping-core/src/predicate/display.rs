//! Terms as SQL, for `explain` and a table's history. What was parsed is shown as it was written.

use std::fmt::{self, Display, Formatter};

use super::expr::Comparison;
use super::function::Arithmetic;
use super::literal::Interval;
use super::term::{Kind, Term};
use crate::schema::Type;
use crate::sql::{column_names, in_backticks, quote};
use crate::value::Value;
use crate::value::time::Unit;

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Column(path) => f.write_str(&backticked(path)),
            Kind::Word(word) => f.write_str(word),
            Kind::Named(name) => match column_names(name).as_deref() {
                Ok([path]) => f.write_str(&backticked(path)),
                _ => f.write_str(&backticked(std::slice::from_ref(name))),
            },
            Kind::Null => f.write_str("NULL"),
            Kind::Constant(value, ty) => f.write_str(&constant(value, ty)),
            Kind::Interval(interval) => write!(f, "{interval}"),
            Kind::Cast { operand, ty, or_null } => {
                let cast = if *or_null { "TRY_CAST" } else { "CAST" };
                let ty = Result::as_ref(ty).map_or("?".into(), Type::to_string);
                write!(f, "{cast}({operand} AS {ty})")
            }
            Kind::Plus(operand) => write!(f, "+({operand})"),
            Kind::Minus(operand) => write!(f, "-({operand})"),
            Kind::Arithmetic(operator, left, right) => {
                write!(f, "{} {} {}", bracketed(left), arithmetic_sign(*operator), bracketed(right))
            }
            Kind::Call(name, arguments) => write!(f, "{name}({})", listed(arguments)),
            Kind::Case { operand, branches, otherwise } => {
                f.write_str("CASE")?;
                if let Some(operand) = operand {
                    write!(f, " {operand}")?;
                }
                for (when, then) in branches {
                    write!(f, " WHEN {when} THEN {then}")?;
                }
                write!(f, " ELSE {otherwise} END")
            }
            Kind::And(terms) => f.write_str(&joined(terms, " AND ", "true")),
            Kind::Or(terms) => f.write_str(&joined(terms, " OR ", "false")),
            Kind::Not(operand) => write!(f, "NOT {}", bracketed(operand)),
            Kind::Compare(comparison, left, right) => {
                write!(f, "{} {} {}", bracketed(left), comparison_sign(*comparison), bracketed(right))
            }
            Kind::NullSafeEqual(left, right) => write!(f, "{} <=> {}", bracketed(left), bracketed(right)),
            Kind::IsNull(operand) => write!(f, "{} IS NULL", bracketed(operand)),
            Kind::IsTrue(operand) => write!(f, "{} IS TRUE", bracketed(operand)),
            Kind::In(_, list) if list.is_empty() => f.write_str("false"),
            Kind::In(operand, list) => write!(f, "{} IN ({})", bracketed(operand), listed(list)),
            Kind::Between { operand, low, high } => {
                write!(f, "{} BETWEEN {} AND {}", bracketed(operand), bracketed(low), bracketed(high))
            }
            Kind::Like { text, pattern, escape, any_case } => {
                let like = if *any_case { "ILIKE" } else { "LIKE" };
                write!(f, "{} {like} {}", bracketed(text), bracketed(pattern))?;
                if *escape != '\\' {
                    write!(f, " ESCAPE {}", quote(&escape.to_string()))?;
                }
                Ok(())
            }
            Kind::Failed(_) => f.write_str("?"),
            Kind::Written { text, .. } => f.write_str(text),
        }
    }
}

impl Display for Interval {
    /// In the largest unit that the fixed part is a whole number of.
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let units = [Unit::Day, Unit::Hour, Unit::Minute, Unit::Second, Unit::Millisecond];
        let unit = units.into_iter().find(|unit| self.nanos % unit.length().1 == 0).unwrap_or(Unit::Microsecond);
        write!(f, "INTERVAL '{} Month {} {unit:?}'", self.months, self.nanos / unit.length().1)
    }
}

/// Every part is quoted, since any could be a keyword.
fn backticked(path: &[String]) -> String {
    let parts: Vec<_> = path.iter().map(|part| in_backticks(part)).collect();
    parts.join(".")
}

/// A term as the operand of an operator.
fn bracketed(term: &Term) -> String {
    match term.kind {
        Kind::Column(_)
        | Kind::Word(_)
        | Kind::Named(_)
        | Kind::Null
        | Kind::Constant(..)
        | Kind::Interval(_)
        | Kind::Cast { .. }
        | Kind::Call(..) => term.to_string(),
        _ => in_brackets(term),
    }
}

/// SQL as a user wrote it may end in a comment, which would swallow the bracket.
fn in_brackets(term: &Term) -> String {
    match &term.kind {
        Kind::Written { text, .. } if text.contains("--") => format!("({text}\n)"),
        _ => format!("({term})"),
    }
}

fn listed(terms: &[Term]) -> String {
    terms.iter().map(Term::to_string).collect::<Vec<_>>().join(", ")
}

/// The operands of AND or OR.
fn joined(terms: &[Term], word: &str, if_none: &str) -> String {
    if terms.is_empty() {
        return if_none.to_owned();
    }
    terms.iter().map(in_brackets).collect::<Vec<_>>().join(word)
}

fn constant(value: &Value, ty: &Type) -> String {
    let text = value.to_text(ty).unwrap_or("?".into());
    match (value, ty) {
        (Value::Text(_), _) => quote(&text),
        (Value::Bytes(_), _) => format!("X'{text}'"),
        // Without an exponent it would be read as a decimal.
        (Value::Float(number), Type::Double) if number.is_finite() => format!("{number:e}"),
        (_, Type::Boolean | Type::Int | Type::Long | Type::Decimal { .. }) => text,
        _ => format!("CAST('{text}' AS {ty})"),
    }
}

fn arithmetic_sign(operator: Arithmetic) -> &'static str {
    match operator {
        Arithmetic::Add => "+",
        Arithmetic::Subtract => "-",
        Arithmetic::Multiply => "*",
        Arithmetic::Divide => "/",
        Arithmetic::Remainder => "%",
    }
}

fn comparison_sign(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::EQUAL => "=",
        Comparison::LESS => "<",
        Comparison::AT_MOST => "<=",
        Comparison::GREATER => ">",
        Comparison::AT_LEAST => ">=",
        _ => "<>",
    }
}
