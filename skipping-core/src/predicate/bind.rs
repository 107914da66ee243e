//! From SQL's syntax tree to bound expressions.
//!
//! A construct that we do not know travels up as [`ErrorKind::Unsupported`] to the nearest
//! condition, which becomes [`Expr::Unknown`]; the conditions beside it still prune.

use chrono::{DateTime, Utc};
use sqlparser::ast::{self, BinaryOperator, Expr as Ast, Spanned, UnaryOperator};

use super::calls::{add_interval, boolean, call, case, like, unknown_function};
use super::coerce::{Typed, arithmetic, compare, number};
use super::expr::{Comparison, Expr};
use super::function::{Arithmetic, Function};
use super::literal::{Interval, constant, type_named};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::{Schema, Type};
use crate::sql::{chain, point_at, unbracketed};

/// How deep expressions may nest. A chain of ANDs, or of ORs, is one level however it is bracketed.
const MAX_DEPTH: usize = 128;

/// How large a predicate may grow when IN, BETWEEN and CASE repeat their operand.
const MAX_NODES: usize = 4_000_000;

/// Binds each operand of the outermost AND, and gives it with its text.
pub(super) fn conditions(ast: &Ast, text: &str, schema: &Schema, now: DateTime<Utc>) -> Result<Vec<(String, Expr)>> {
    let mut binder = Binder { schema, now, text, depth: 0, nodes: 0, error_has_place: false };
    chain(ast, &BinaryOperator::And).into_iter().map(|part| Ok((part.to_string(), binder.condition(part)?))).collect()
}

struct Binder<'a> {
    schema: &'a Schema,
    now: DateTime<Utc>,
    text: &'a str,
    depth: usize,
    nodes: usize,
    error_has_place: bool,
}

impl Binder<'_> {
    fn condition(&mut self, ast: &Ast) -> Result<Expr> {
        match self.bind(ast).and_then(|operand| boolean(operand).map_err(|error| self.placed(error, ast))) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(Expr::Unknown(error.to_string())),
            result => result,
        }
    }

    fn bind(&mut self, ast: &Ast) -> Result<Typed> {
        if self.depth == MAX_DEPTH {
            self.error_has_place = true;
            return Err(Error::invalid(format!("the predicate nests more than {MAX_DEPTH} levels deep; flatten it")));
        }
        self.depth += 1;
        let result = self.bind_node(unbracketed(ast));
        self.depth -= 1;
        result.map_err(|error| self.placed(error, ast))
    }

    /// Points an error at the innermost expression that gave it.
    fn placed(&mut self, error: Error, ast: &Ast) -> Error {
        if error.kind() == ErrorKind::Unsupported || std::mem::replace(&mut self.error_has_place, true) {
            return error;
        }
        point_at(self.text, ast.span().start, error)
    }

    fn repeat(&mut self, operand: &Typed) -> Result<Typed> {
        self.nodes += operand.expr.descendants().count();
        if self.nodes > MAX_NODES {
            return Err(Error::invalid("the predicate is too large; simplify the operand of IN, BETWEEN or CASE"));
        }
        Ok(operand.clone())
    }

    fn compare_to(&mut self, comparison: Comparison, operand: &Typed, other: &Ast) -> Result<Expr> {
        compare(comparison, self.repeat(operand)?, self.bind(other)?).map_err(|error| self.placed(error, other))
    }

    fn bind_node(&mut self, ast: &Ast) -> Result<Typed> {
        match ast {
            Ast::Identifier(name) => self.column(std::slice::from_ref(name)),
            Ast::CompoundIdentifier(names) => self.column(names),
            Ast::Value(value) => self.require_unambiguous(value).and_then(|()| constant(&value.value)),
            Ast::TypedString(typed) => self.cast(constant(&typed.value.value)?, &typed.data_type, false),
            Ast::Cast { kind, expr, data_type, .. } => {
                let operand = self.bind(expr)?;
                self.cast(operand, data_type, *kind == ast::CastKind::TryCast)
            }
            Ast::UnaryOp { op: UnaryOperator::Plus, expr } => number(self.bind(expr)?),
            Ast::UnaryOp { op: UnaryOperator::Minus, expr } => {
                number(self.bind(expr)?).map(|operand| operand.clone().call(Function::Negate, operand.ty))
            }
            Ast::BinaryOp { left, op: BinaryOperator::StringConcat, right } => self.call("concat", [&**left, right]),
            Ast::BinaryOp { left, op, right } if let Some(operator) = operator(op) => {
                self.arithmetic(operator, left, right)
            }
            Ast::Function(function) => self.function(function),
            // Unlike the function `second`, this would keep the fraction.
            Ast::Extract { field: ast::DateTimeField::Second | ast::DateTimeField::Seconds, .. } => {
                Err(unknown_function("extract(SECOND …)"))
            }
            Ast::Extract { field, expr, .. } => self.call(&field.to_string().to_lowercase(), [&**expr]),
            Ast::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.bind(operand)).transpose()?;
                let mut branches = Vec::new();
                for ast::CaseWhen { condition, result } in conditions {
                    let when = match &operand {
                        Some(operand) => self.compare_to(Comparison::EQUAL, operand, condition)?,
                        None => self.condition(condition)?,
                    };
                    branches.push((when, self.bind(result)?));
                }
                case(branches, else_result.as_ref().map_or(Ok(Typed::NULL), |otherwise| self.bind(otherwise))?)
            }
            Ast::Substring { expr, substring_from, substring_for, .. } => self.call(
                "substring",
                [&**expr].into_iter().chain(substring_from.as_deref()).chain(substring_for.as_deref()),
            ),
            Ast::Interval(_) => {
                Err(Error::invalid("an interval can only be added to or taken from a date or timestamp"))
            }
            test => self.test(test).map(Typed::condition),
        }
    }

    fn test(&mut self, ast: &Ast) -> Result<Expr> {
        let unless = |negated: bool, test: Expr| if negated { test.negated() } else { test };
        let holds = |test: Expr| Expr::coalesce(vec![test, Expr::boolean(false)]);
        Ok(match ast {
            Ast::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let terms = chain(ast, op).into_iter().map(|term| self.condition(term)).collect::<Result<_>>()?;
                if *op == BinaryOperator::And { Expr::and(terms) } else { Expr::or(terms) }
            }
            Ast::UnaryOp { op: UnaryOperator::Not | UnaryOperator::BangNot, expr } => self.condition(expr)?.negated(),
            Ast::BinaryOp { left, op, right } if let Some(comparison) = comparison(op) => {
                let left = self.bind(left)?;
                self.compare_to(comparison, &left, right)?
            }
            Ast::BinaryOp { left, op: BinaryOperator::Spaceship, right } | Ast::IsNotDistinctFrom(left, right) => {
                self.null_safe_equal(left, right)?
            }
            Ast::IsDistinctFrom(left, right) => self.null_safe_equal(left, right)?.negated(),
            Ast::IsNull(operand) | Ast::IsUnknown(operand) => self.bind(operand)?.expr.null_test(),
            Ast::IsNotNull(operand) | Ast::IsNotUnknown(operand) => self.bind(operand)?.expr.null_test().negated(),
            Ast::IsTrue(operand) => holds(self.condition(operand)?),
            Ast::IsNotTrue(operand) => holds(self.condition(operand)?).negated(),
            Ast::IsFalse(operand) => holds(self.condition(operand)?.negated()),
            Ast::IsNotFalse(operand) => holds(self.condition(operand)?.negated()).negated(),
            Ast::InList { expr, list, negated } => {
                let operand = self.bind(expr)?;
                let tests = list.iter().map(|item| self.compare_to(Comparison::EQUAL, &operand, item));
                unless(*negated, Expr::or(tests.collect::<Result<_>>()?))
            }
            Ast::Between { expr, negated, low, high } => {
                let operand = self.bind(expr)?;
                let from = self.compare_to(Comparison::AT_LEAST, &operand, low)?;
                unless(*negated, Expr::and(vec![from, self.compare_to(Comparison::AT_MOST, &operand, high)?]))
            }
            Ast::Like { negated, any: false, expr, pattern, escape_char }
            | Ast::ILike { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.clone().and_then(ast::ValueWithSpan::into_string).unwrap_or("\\".into());
                let escape = escape.parse().map_err(|_| Error::invalid("ESCAPE takes one character"))?;
                let (text, any_case) = (self.bind(expr)?, matches!(ast, Ast::ILike { .. }));
                unless(*negated, like(self.repeat(&text)?, &self.bind(pattern)?, escape, any_case)?)
            }
            other => return Err(Error::unsupported(format!("the expression {:.60}", other.to_string()))),
        })
    }

    fn null_safe_equal(&mut self, left: &Ast, right: &Ast) -> Result<Expr> {
        let (left, right) = (self.bind(left)?, self.bind(right)?);
        let equal = compare(Comparison::EQUAL, self.repeat(&left)?, self.repeat(&right)?)?;
        Ok(Expr::coalesce(vec![equal, Expr::and(vec![left.expr.null_test(), right.expr.null_test()])]))
    }

    /// Here `"text"` is a string, but in most dialects it is a column, and would silently match nothing.
    fn require_unambiguous(&self, constant: &ast::ValueWithSpan) -> Result<()> {
        let (ast::Value::SingleQuotedString(text), start) = (&constant.value, constant.span.start) else {
            return Ok(());
        };
        let first_character =
            || self.text.lines().nth((start.line as usize).checked_sub(1)?)?.chars().nth(start.column as usize - 1);
        if self.schema.has_path(std::slice::from_ref(text)) && first_character() == Some('"') {
            return Err(Error::invalid(format!("\"{text}\" could be the column or text; write `{text}` or '{text}'")));
        }
        Ok(())
    }

    fn column(&mut self, names: &[ast::Ident]) -> Result<Typed> {
        match (self.schema.find(&names.iter().map(|name| name.value.clone()).collect::<Vec<_>>()), names) {
            (Ok(id), _) => Ok(match &self.schema[id].field.ty {
                Type::Void => Typed::NULL,
                ty => Typed { expr: Expr::Column(id), ty: ty.clone() },
            }),
            // `current_date` and its like need no brackets.
            (Err(error), [name]) if name.quote_style.is_none() && name.value.to_lowercase().starts_with("current_") => {
                call(&name.value.to_lowercase(), &[], self.now).map_err(|_| error)
            }
            (Err(error), [name]) if name.quote_style.is_none() && !error.to_string().ends_with('?') => {
                Err(error.hint("text needs 'single quotes'"))
            }
            (Err(error), _) => Err(error),
        }
    }

    fn cast(&self, operand: Typed, name: &ast::DataType, or_null: bool) -> Result<Typed> {
        let ty = type_named(name).ok_or_else(|| Error::unsupported(format!("a cast to {name}")))?;
        if or_null { operand.try_cast(&ty) } else { operand.cast(&ty) }
    }

    fn arithmetic(&mut self, operator: Arithmetic, left: &Ast, right: &Ast) -> Result<Typed> {
        match (operator, unbracketed(left), unbracketed(right)) {
            (Arithmetic::Add, time, Ast::Interval(span)) | (Arithmetic::Add, Ast::Interval(span), time) => {
                add_interval(self.bind(time)?, Interval::parse(span)?)
            }
            (Arithmetic::Subtract, time, Ast::Interval(span)) => {
                add_interval(self.bind(time)?, Interval::parse(span)?.negated())
            }
            _ => match (operator, self.bind(left)?, self.bind(right)?) {
                (Arithmetic::Add | Arithmetic::Subtract, date, days)
                    if date.ty == Type::Date && days.ty.is_integer() =>
                {
                    call(if operator == Arithmetic::Add { "date_add" } else { "date_sub" }, &[date, days], self.now)
                }
                (_, left, right) => arithmetic(operator, left, right),
            },
        }
    }

    fn function(&mut self, function: &ast::Function) -> Result<Typed> {
        let name = function.name.to_string().to_lowercase();
        let arguments = match &function.args {
            ast::FunctionArguments::None => &[][..],
            ast::FunctionArguments::List(list) if function.over.is_none() => &list.args,
            _ => return Err(unknown_function(&name)),
        };
        let plain = arguments.iter().map(|argument| match argument {
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument)) => Ok(argument),
            _ => Err(unknown_function(&name)),
        });
        let plain = plain.collect::<Result<Vec<_>>>()?;
        // A first argument such as DAY in `timestampadd(DAY, 1, ts)` is a keyword, not a column.
        let takes_keyword = ["timestampadd", "timestampdiff", "dateadd", "datediff", "date_add", "date_diff"];
        if plain.len() == 3 && takes_keyword.contains(&name.as_str()) {
            return Err(unknown_function(&format!("{name} with 3 arguments")));
        }
        self.call(&name, plain)
    }

    fn call<'b>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'b Ast>) -> Result<Typed> {
        let arguments = arguments.into_iter().map(|argument| self.bind(argument).and_then(|bound| self.repeat(&bound)));
        call(name, &arguments.collect::<Result<Vec<_>>>()?, self.now)
    }
}

fn operator(op: &BinaryOperator) -> Option<Arithmetic> {
    Some(match op {
        BinaryOperator::Plus => Arithmetic::Add,
        BinaryOperator::Minus => Arithmetic::Subtract,
        BinaryOperator::Multiply => Arithmetic::Multiply,
        BinaryOperator::Divide => Arithmetic::Divide,
        BinaryOperator::Modulo => Arithmetic::Remainder,
        _ => return None,
    })
}

fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::EQUAL,
        BinaryOperator::NotEq => Comparison::EQUAL.negated(),
        BinaryOperator::GtEq => Comparison::AT_LEAST,
        BinaryOperator::Lt => Comparison::AT_LEAST.negated(),
        BinaryOperator::LtEq => Comparison::AT_MOST,
        BinaryOperator::Gt => Comparison::AT_MOST.negated(),
        _ => return None,
    })
}
