//! From SQL's syntax tree to terms. Nothing here fails: what cannot be read becomes [`Kind::Failed`].

use std::sync::Arc;

use sqlparser::ast::{self, BinaryOperator, Expr as Ast, Spanned, UnaryOperator};
use sqlparser::tokenizer::Location;

use super::builder::Predicate;
use super::calls::unknown_function;
use super::expr::Comparison;
use super::function::Arithmetic;
use super::literal::{Interval, constant, type_named};
use super::term::{Kind, MAX_DEPTH, Term};
use crate::error::{Error, Result};
use crate::sql::{chain, unbracketed, with_expression};

/// A first argument such as DAY in `timestampadd(DAY, 1, ts)` is a keyword, not a column.
const TAKE_A_UNIT_FIRST: [&str; 6] = ["timestampadd", "timestampdiff", "dateadd", "datediff", "date_add", "date_diff"];

/// The predicate of a condition that is already parsed, as those of a workload's queries are.
pub fn from_syntax(ast: &Ast) -> Predicate {
    let mut reader = Reader::default();
    let term = reader.term(ast);
    Predicate::of_depth(term, reader.deepest)
}

/// Parses a predicate, and keeps its text and that of each of its conditions.
pub(super) fn parse(text: &str) -> Result<Predicate> {
    with_expression(text, |ast, source| {
        let source = Arc::<str>::from(source);
        let written =
            |text: String, term: Term| Term::from(Kind::Written { text, source: source.clone(), term: term.into() });
        let mut reader = Reader::default();
        let conditions = chain(ast, &BinaryOperator::And).into_iter();
        let conditions = conditions.map(|part| written(part.to_string(), reader.term(part))).collect();
        let whole = written(text.trim().to_owned(), Kind::And(conditions).into());
        Ok(Predicate::of_depth(whole, reader.deepest))
    })
}

#[derive(Default)]
struct Reader {
    depth: usize,
    deepest: usize,
    /// Where each name and constant so far starts. A term starts at its first; the parser's own way to tell walks the
    /// whole tree below it, however deep.
    places: Vec<Location>,
}

impl Reader {
    fn term(&mut self, ast: &Ast) -> Term {
        if self.depth == MAX_DEPTH {
            return Kind::too_deep().into();
        }
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        let ast = unbracketed(ast);
        let first_place = self.places.len();
        self.places.extend(own_place(ast));
        let kind = self.kind(ast).unwrap_or_else(Kind::Failed);
        self.depth -= 1;
        Term { kind, place: self.places.get(first_place).copied().unwrap_or(Location::empty()) }
    }

    fn boxed(&mut self, ast: &Ast) -> Box<Term> {
        Box::new(self.term(ast))
    }

    fn terms<'a>(&mut self, asts: impl IntoIterator<Item = &'a Ast>) -> Vec<Term> {
        asts.into_iter().map(|ast| self.term(ast)).collect()
    }

    fn call<'a>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'a Ast>) -> Kind {
        Kind::Call(name.to_owned(), self.terms(arguments))
    }

    fn kind(&mut self, ast: &Ast) -> Result<Kind> {
        use ast::CeilFloorKind::DateTimeField as ToUnit;
        use ast::DateTimeField::{NoDateTime, Second, Seconds};
        Ok(match ast {
            Ast::Identifier(name) => column(std::slice::from_ref(name)),
            Ast::CompoundIdentifier(names) => column(names),
            Ast::Value(value) => constant(&value.value)?,
            Ast::Interval(interval) => Kind::Interval(Interval::parse(interval)?),
            Ast::TypedString(typed) => cast(constant(&typed.value.value)?.into(), &typed.data_type, false),
            Ast::Cast { kind, expr, data_type, .. } => {
                let or_null = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                cast(self.term(expr), data_type, or_null)
            }
            Ast::UnaryOp { op: UnaryOperator::Plus, expr } => Kind::Plus(self.boxed(expr)),
            Ast::UnaryOp { op: UnaryOperator::Minus, expr } => Kind::Minus(self.boxed(expr)),
            Ast::BinaryOp { left, op: BinaryOperator::StringConcat, right } => self.call("concat", [&**left, right]),
            Ast::BinaryOp { left, op, right } if let Some(operator) = arithmetic(op) => {
                Kind::Arithmetic(operator, self.boxed(left), self.boxed(right))
            }
            Ast::Function(function) => self.function(function)?,
            // Unlike the function `second`, this would keep the fraction.
            Ast::Extract { field: Second | Seconds, .. } => return Err(unknown_function("extract(SECOND …)")),
            Ast::Extract { field, expr, .. } => self.call(&field.to_string().to_lowercase(), [&**expr]),
            Ast::Substring { expr, substring_from, substring_for, .. } => {
                let arguments = [Some(expr), substring_from.as_ref(), substring_for.as_ref()];
                self.call("substring", arguments.into_iter().flatten().map(Box::as_ref))
            }
            // Other dialects have a syntax of their own for these three functions.
            Ast::Floor { expr, field: ToUnit(NoDateTime) } => self.call("floor", [&**expr]),
            Ast::Ceil { expr, field: ToUnit(NoDateTime) } => self.call("ceil", [&**expr]),
            Ast::Floor { expr, field: ast::CeilFloorKind::Scale(places) } => {
                self.call("floor", [&**expr, &Ast::value(places.clone())])
            }
            Ast::Ceil { expr, field: ast::CeilFloorKind::Scale(places) } => {
                self.call("ceil", [&**expr, &Ast::value(places.clone())])
            }
            Ast::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                self.call("trim", [&**expr])
            }
            Ast::Case { operand, conditions, else_result, .. } => Kind::Case {
                operand: operand.as_ref().map(|operand| self.boxed(operand)),
                branches: conditions.iter().map(|when| (self.term(&when.condition), self.term(&when.result))).collect(),
                otherwise: Box::new(else_result.as_ref().map_or(Kind::Null.into(), |result| self.term(result))),
            },
            test => self.test(test)?,
        })
    }

    /// The expressions whose value is true, false or null.
    fn test(&mut self, ast: &Ast) -> Result<Kind> {
        let not = |kind: Kind| Kind::Not(Box::new(kind.into()));
        let negated_if = |is_negated: bool, kind: Kind| if is_negated { not(kind) } else { kind };
        let is_false = |operand: Box<Term>| Kind::IsTrue(Box::new(Kind::Not(operand).into()));
        Ok(match ast {
            Ast::BinaryOp { op: op @ BinaryOperator::And, .. } => Kind::And(self.terms(chain(ast, op))),
            Ast::BinaryOp { op: op @ BinaryOperator::Or, .. } => Kind::Or(self.terms(chain(ast, op))),
            Ast::UnaryOp { op: UnaryOperator::Not | UnaryOperator::BangNot, expr } => Kind::Not(self.boxed(expr)),
            Ast::BinaryOp { left, op, right } if let Some(comparison) = comparison(op) => {
                Kind::Compare(comparison, self.boxed(left), self.boxed(right))
            }
            Ast::BinaryOp { left, op: BinaryOperator::Spaceship, right } | Ast::IsNotDistinctFrom(left, right) => {
                Kind::NullSafeEqual(self.boxed(left), self.boxed(right))
            }
            Ast::IsDistinctFrom(left, right) => not(Kind::NullSafeEqual(self.boxed(left), self.boxed(right))),
            Ast::IsNull(operand) | Ast::IsUnknown(operand) => Kind::IsNull(self.boxed(operand)),
            Ast::IsNotNull(operand) | Ast::IsNotUnknown(operand) => not(Kind::IsNull(self.boxed(operand))),
            Ast::IsTrue(operand) => Kind::IsTrue(self.boxed(operand)),
            Ast::IsNotTrue(operand) => not(Kind::IsTrue(self.boxed(operand))),
            Ast::IsFalse(operand) => is_false(self.boxed(operand)),
            Ast::IsNotFalse(operand) => not(is_false(self.boxed(operand))),
            Ast::InList { expr, list, negated } => negated_if(*negated, Kind::In(self.boxed(expr), self.terms(list))),
            Ast::Between { expr, negated, low, high } => {
                let between = Kind::Between { operand: self.boxed(expr), low: self.boxed(low), high: self.boxed(high) };
                negated_if(*negated, between)
            }
            Ast::Like { negated, any: false, expr, pattern, escape_char }
            | Ast::ILike { negated, any: false, expr, pattern, escape_char } => {
                let text = self.boxed(expr);
                let pattern = self.boxed(pattern);
                let escape = escape_char.clone().and_then(ast::ValueWithSpan::into_string).unwrap_or("\\".into());
                let escape = escape.parse().map_err(|_| Error::invalid("ESCAPE takes one character"))?;
                let any_case = matches!(ast, Ast::ILike { .. });
                negated_if(*negated, Kind::Like { text, pattern, escape, any_case })
            }
            other => return Err(Error::unsupported(format!("the expression {:.60}", other.to_string()))),
        })
    }

    fn function(&mut self, function: &ast::Function) -> Result<Kind> {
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
        if plain.len() == 3 && TAKE_A_UNIT_FIRST.contains(&name.as_str()) {
            return Err(unknown_function(&format!("{name} with 3 arguments")));
        }
        Ok(self.call(&name, plain))
    }
}

/// Where an expression starts, if that is not simply where its first operand does.
fn own_place(ast: &Ast) -> Option<Location> {
    let span = match ast {
        Ast::Identifier(_) | Ast::CompoundIdentifier(_) | Ast::Value(_) | Ast::TypedString(_) => ast.span(),
        Ast::Interval(interval) => return own_place(&interval.value),
        Ast::Function(function) => function.name.span(),
        Ast::Case { case_token, .. } => case_token.0.span,
        _ => return None,
    };
    Some(span.start)
}

fn column(names: &[ast::Ident]) -> Kind {
    match names {
        [name] if name.quote_style.is_none() => Kind::Word(name.value.clone()),
        _ => Kind::Column(names.iter().map(|name| name.value.clone()).collect()),
    }
}

fn cast(operand: Term, name: &ast::DataType, or_null: bool) -> Kind {
    let ty = type_named(name).ok_or_else(|| Error::unsupported(format!("a cast to {name}")));
    Kind::Cast { operand: operand.into(), ty: ty.into(), or_null }
}

fn arithmetic(op: &BinaryOperator) -> Option<Arithmetic> {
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
        BinaryOperator::NotEq => Comparison::NOT_EQUAL,
        BinaryOperator::GtEq => Comparison::AT_LEAST,
        BinaryOperator::Lt => Comparison::LESS,
        BinaryOperator::LtEq => Comparison::AT_MOST,
        BinaryOperator::Gt => Comparison::GREATER,
        _ => return None,
    })
}
