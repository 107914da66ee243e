//! From terms to bound expressions: names become columns, and types are checked and coerced.
//!
//! A construct that we do not know travels up as [`ErrorKind::Unsupported`] to the nearest
//! condition, which becomes [`Expr::Unknown`]; the conditions beside it still prune.

use chrono::{DateTime, Utc};

use super::calls::{add_interval, boolean, call, case, like};
use super::coerce::{Typed, arithmetic, compare, number};
use super::expr::{Comparison, Expr};
use super::function::{Arithmetic, Function};
use super::term::{Kind, Term};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::{ColumnId, Schema, Type};
use crate::sql::point_at;
use crate::value::Value;

/// How large a predicate may grow when IN, BETWEEN and CASE repeat their operand.
const MAX_NODES: usize = 4_000_000;

/// Binds conditions that belong to one predicate.
pub(super) fn conditions(terms: &[&Term], schema: &Schema, now: DateTime<Utc>) -> Result<Vec<Expr>> {
    let mut binder = Binder { schema, now, source: "", nodes: 0, error_has_place: false };
    terms.iter().map(|term| binder.condition(term)).collect()
}

struct Binder<'a> {
    schema: &'a Schema,
    now: DateTime<Utc>,
    /// The SQL that the term at hand came from; empty for one that was built in code.
    source: &'a str,
    nodes: usize,
    error_has_place: bool,
}

impl<'a> Binder<'a> {
    fn condition(&mut self, term: &'a Term) -> Result<Expr> {
        if let Kind::Written { source, term, .. } = &term.kind {
            let outer = std::mem::replace(&mut self.source, source);
            let bound = self.condition(term);
            self.source = outer;
            return bound;
        }
        match self.bind(term).and_then(|operand| boolean(operand).map_err(|error| self.placed(error, term))) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(Expr::Unknown(error.to_string())),
            result => result,
        }
    }

    fn conditions(&mut self, terms: &'a [Term]) -> Result<Vec<Expr>> {
        terms.iter().map(|term| self.condition(term)).collect()
    }

    fn bind(&mut self, term: &'a Term) -> Result<Typed> {
        self.bind_kind(term).map_err(|error| self.placed(error, term))
    }

    /// Points an error at the innermost term that gave it and has a place.
    fn placed(&mut self, error: Error, term: &Term) -> Error {
        if error.kind() == ErrorKind::Unsupported || self.error_has_place || term.place.line == 0 {
            return error;
        }
        self.error_has_place = true;
        point_at(self.source, term.place, error)
    }

    fn repeat(&mut self, operand: &Typed) -> Result<Typed> {
        self.nodes += operand.expr.descendants().count();
        if self.nodes > MAX_NODES {
            return Err(Error::invalid("the predicate is too large; simplify the operand of IN, BETWEEN or CASE"));
        }
        Ok(operand.clone())
    }

    fn compare_to(&mut self, comparison: Comparison, operand: &Typed, other: &'a Term) -> Result<Expr> {
        compare(comparison, self.repeat(operand)?, self.bind(other)?).map_err(|error| self.placed(error, other))
    }

    fn bind_kind(&mut self, term: &'a Term) -> Result<Typed> {
        let test = match &term.kind {
            Kind::Column(path) => return Ok(self.column(self.schema.find(path)?)),
            Kind::Named(name) => return Ok(self.column(self.schema.find_named(name)?)),
            Kind::Word(word) => return self.word(word),
            Kind::Null => return Ok(Typed::NULL),
            Kind::Constant(value, ty) => {
                self.require_unambiguous(value, term)?;
                return Ok(Typed::constant(value.clone(), Type::clone(ty)));
            }
            Kind::Interval(_) => {
                return Err(Error::invalid("an interval can only be added to or taken from a date or timestamp"));
            }
            Kind::Cast { operand, ty, or_null } => {
                let operand = self.bind(operand)?;
                let ty = Result::clone(ty)?;
                return if *or_null { operand.try_cast(&ty) } else { operand.cast(&ty) };
            }
            Kind::Plus(operand) => return number(self.bind(operand)?),
            Kind::Minus(operand) => {
                let operand = number(self.bind(operand)?)?;
                let ty = operand.ty.clone();
                return Ok(operand.call(Function::Negate, ty));
            }
            Kind::Arithmetic(operator, left, right) => return self.arithmetic(*operator, left, right),
            Kind::Call(name, arguments) => return self.call(name, arguments),
            Kind::Case { operand, branches, otherwise } => return self.case(operand.as_deref(), branches, otherwise),
            Kind::Failed(error) => {
                // Where it has no place of its own, that of a term around it would mislead.
                self.error_has_place |= term.place.line == 0 && error.kind() != ErrorKind::Unsupported;
                return Err(error.clone());
            }

            Kind::Written { .. } => self.condition(term)?,
            Kind::And(terms) => Expr::and(self.conditions(terms)?),
            Kind::Or(terms) => Expr::or(self.conditions(terms)?),
            Kind::Not(operand) => self.condition(operand)?.negated(),
            Kind::Compare(comparison, left, right) => {
                let left = self.bind(left)?;
                self.compare_to(*comparison, &left, right)?
            }
            Kind::NullSafeEqual(left, right) => self.null_safe_equal(left, right)?,
            Kind::IsNull(operand) => self.bind(operand)?.expr.null_test(),
            Kind::IsTrue(operand) => Expr::coalesce(vec![self.condition(operand)?, Expr::boolean(false)]),
            Kind::In(operand, list) => {
                let operand = self.bind(operand)?;
                let tests = list.iter().map(|item| self.compare_to(Comparison::EQUAL, &operand, item));
                Expr::or(tests.collect::<Result<_>>()?)
            }
            Kind::Between { operand, low, high } => {
                let operand = self.bind(operand)?;
                let from = self.compare_to(Comparison::AT_LEAST, &operand, low)?;
                let to = self.compare_to(Comparison::AT_MOST, &operand, high)?;
                Expr::and(vec![from, to])
            }
            Kind::Like { text, pattern, escape, any_case } => {
                let text = self.bind(text)?;
                like(self.repeat(&text)?, &self.bind(pattern)?, *escape, *any_case)?
            }
        };
        Ok(Typed::condition(test))
    }

    fn case(&mut self, operand: Option<&'a Term>, branches: &'a [(Term, Term)], otherwise: &'a Term) -> Result<Typed> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let mut bound = Vec::new();
        for (when, then) in branches {
            let when = match &operand {
                Some(operand) => self.compare_to(Comparison::EQUAL, operand, when)?,
                None => self.condition(when)?,
            };
            bound.push((when, self.bind(then)?));
        }
        case(bound, self.bind(otherwise)?)
    }

    fn null_safe_equal(&mut self, left: &'a Term, right: &'a Term) -> Result<Expr> {
        let left = self.bind(left)?;
        let right = self.bind(right)?;
        let equal = compare(Comparison::EQUAL, self.repeat(&left)?, self.repeat(&right)?)?;
        Ok(Expr::coalesce(vec![equal, Expr::and(vec![left.expr.null_test(), right.expr.null_test()])]))
    }

    /// Here `"text"` is a string, but in most dialects it is a column, and would silently match nothing.
    fn require_unambiguous(&self, value: &Value, term: &Term) -> Result<()> {
        let Value::Text(text) = value else { return Ok(()) };
        let first_character = || {
            let line = self.source.lines().nth((term.place.line as usize).checked_sub(1)?)?;
            line.chars().nth(term.place.column as usize - 1)
        };
        if self.schema.has_path(std::slice::from_ref(text)) && first_character() == Some('"') {
            return Err(Error::invalid(format!("\"{text}\" could be the column or text; write `{text}` or '{text}'")));
        }
        Ok(())
    }

    fn column(&self, id: ColumnId) -> Typed {
        match &self.schema[id].field.ty {
            Type::Void => Typed::NULL,
            ty => Typed { expr: Expr::Column(id), ty: ty.clone() },
        }
    }

    fn word(&self, word: &str) -> Result<Typed> {
        let no_column = match self.schema.find(&[word.to_owned()]) {
            Ok(id) => return Ok(self.column(id)),
            Err(error) => error,
        };
        // `current_date` and its like need no brackets.
        if word.to_lowercase().starts_with("current_") {
            return call(&word.to_lowercase(), &[], self.now).map_err(|_| no_column);
        }
        let suggests_a_column = no_column.to_string().ends_with('?');
        Err(if suggests_a_column { no_column } else { no_column.hint("text needs 'single quotes'") })
    }

    fn arithmetic(&mut self, operator: Arithmetic, left: &'a Term, right: &'a Term) -> Result<Typed> {
        match (operator, &left.kind, &right.kind) {
            (Arithmetic::Add, _, Kind::Interval(span)) => return add_interval(self.bind(left)?, *span),
            (Arithmetic::Add, Kind::Interval(span), _) => return add_interval(self.bind(right)?, *span),
            (Arithmetic::Subtract, _, Kind::Interval(span)) => return add_interval(self.bind(left)?, span.negated()),
            _ => {}
        }
        let left = self.bind(left)?;
        let right = self.bind(right)?;
        let counts_days = left.ty == Type::Date && right.ty.is_integer();
        match operator {
            Arithmetic::Add if counts_days => call("date_add", &[left, right], self.now),
            Arithmetic::Subtract if counts_days => call("date_sub", &[left, right], self.now),
            _ => arithmetic(operator, left, right),
        }
    }

    fn call(&mut self, name: &str, arguments: &'a [Term]) -> Result<Typed> {
        let arguments = arguments.iter().map(|argument| self.bind(argument).and_then(|bound| self.repeat(&bound)));
        call(name, &arguments.collect::<Result<Vec<_>>>()?, self.now)
    }
}
