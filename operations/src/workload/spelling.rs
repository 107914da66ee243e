//! One test of a condition, from any engine's spelling to ours.

use std::ops::ControlFlow;

use skipping_core::predicate::{Operator, Predicate, from_syntax};
use skipping_core::sql::unbracketed;
use skipping_core::value::time::Unit;
use sqlparser::ast::*;

use super::condition::name_of;

/// A list that is one parameter is taken to have this many values.
const LIST_PARAMETER_VALUES: usize = 4;

/// A test without AND or OR at its top.
#[derive(Debug)]
pub(super) struct Test {
    pub(super) columns: Vec<Vec<String>>,
    pub(super) predicate: Predicate,
    /// How it compares its one column with a constant, for where the constant is a parameter or unreadable.
    pub(super) operator: Option<Operator>,
    /// Whether it says that its two columns are equal, as a join does.
    pub(super) equates: bool,
}

impl Test {
    pub(super) fn of(test: &Expr) -> Option<Self> {
        let mut rewritten = test.clone();
        let mut columns = Vec::new();
        // However the query quotes its names and its text, the predicate gets them in one way.
        each_part(&mut rewritten, |expr| {
            if let Some(name) = name_of(expr) {
                let path: Vec<String> = name.iter().map(|part| part.value.clone()).collect();
                *expr = Expr::CompoundIdentifier(path.iter().map(|part| Ident::with_quote('`', part)).collect());
                columns.push(path);
            } else if let Expr::Value(ValueWithSpan { value, .. }) = expr
                && !matches!(value, Value::HexStringLiteral(_))
                && let Some(text) = value.clone().into_string()
            {
                *value = Value::SingleQuotedString(text);
            }
        });
        let operator = match columns.len() {
            0 => return None,
            1 => operator_of(test),
            _ => None,
        };
        let equates = match test {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => name_of(left).and(name_of(right)).is_some(),
            _ => false,
        };
        Some(Self { columns, predicate: from_syntax(&rewritten), operator, equates })
    }
}

fn each_part(test: &mut Expr, mut visit: impl FnMut(&mut Expr)) {
    let _ = visit_expressions_mut(test, |expr| {
        visit(expr);
        ControlFlow::<()>::Continue(())
    });
}

fn arguments(function: &mut Function) -> impl Iterator<Item = &mut Expr> {
    let list = if let FunctionArguments::List(list) = &mut function.args { &mut list.args[..] } else { &mut [] };
    list.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    })
}

fn operator_of(test: &Expr) -> Option<Operator> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq};
    // A day of a timestamp is a range of it.
    let on = |operand: &Expr, operator: Operator| match unbracketed(operand).clone() {
        Expr::Cast { expr, data_type: DataType::Date, .. } => name_of(&expr).map(|_| Operator::Range),
        Expr::Function(mut function)
            if ["date", "to_date", "date_trunc"].contains(&&*function.name.to_string().to_lowercase()) =>
        {
            arguments(&mut function).any(|argument| name_of(argument).is_some()).then_some(Operator::Range)
        }
        other => name_of(&other).map(|_| operator),
    };
    match test {
        Expr::BinaryOp { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right } => {
            let operator = if *op == Eq { Operator::Equal { values: 1 } } else { Operator::Range };
            on(left, operator).or(on(right, operator))
        }
        Expr::AnyOp { left, compare_op: Eq, .. } => on(left, Operator::Equal { values: LIST_PARAMETER_VALUES }),
        Expr::InList { expr, list, negated: false } => on(expr, Operator::Equal { values: list.len() }),
        Expr::Between { expr, negated: false, .. } => on(expr, Operator::Range),
        _ => None,
    }
}

/// From Snowflake's `date_trunc(month, ts)` and BigQuery's `timestamp_trunc(ts, MONTH)` to `date_trunc('month', ts)`.
fn with_unit_first(function: &mut Function) {
    let is_unit = |expr: &Expr| matches!(expr, Expr::Identifier(name) if Unit::parse(&name.to_string()).is_some());
    let [first, second] = &mut arguments(function).collect::<Vec<_>>()[..] else { return };
    // Of two units, `day` is the one that columns are named after.
    let is_second = is_unit(second) && (!is_unit(first) || first.to_string().eq_ignore_ascii_case("day"));
    if is_second && !matches!(first, Expr::Value(_)) {
        std::mem::swap(*first, *second);
    }
    if is_unit(first) {
        **first = Expr::value(Value::SingleQuotedString(first.to_string()));
        function.name = Ident::new("date_trunc").into();
    }
}

/// Settles which words are columns. `user` is one, though the parser sees a function; `@id`, a subquery, and
/// the `day` of `dateadd(day, …)` are not. `"click"` is a column in most dialects and a string in Spark's: beside
/// a column that is not quoted that way it is taken for a string.
pub(super) fn normalised(mut test: Expr) -> Expr {
    let unknown = || Expr::value(Value::Placeholder("?".into()));
    each_part(&mut test, |expr| match expr {
        Expr::Identifier(name) if name.value.starts_with('@') && name.quote_style.is_none() => *expr = unknown(),
        Expr::Subquery(_) => *expr = unknown(),
        Expr::Function(function) if function.name.to_string().to_lowercase().ends_with("_trunc") => {
            with_unit_first(function)
        }
        Expr::Function(Function { name, args: FunctionArguments::None, .. }) => {
            *expr = Expr::Identifier(Ident::new(name.to_string()))
        }
        Expr::Function(function) if function.name.to_string().to_lowercase().ends_with("add") => {
            if let [unit, _, _] = &mut arguments(function).collect::<Vec<_>>()[..]
                && Unit::parse(&unit.to_string()).is_some()
            {
                **unit = unknown();
            }
        }
        _ => {}
    });
    let is_double_quoted = |name: &[Ident]| name.iter().any(|part| part.quote_style == Some('"'));
    let mut has_plain_column = false;
    each_part(&mut test, |expr| has_plain_column |= name_of(expr).is_some_and(|name| !is_double_quoted(name)));
    each_part(&mut test, |expr| {
        if has_plain_column
            && let Some(name @ [only]) = name_of(expr)
            && is_double_quoted(name)
        {
            *expr = Expr::value(Value::SingleQuotedString(only.value.clone()));
        }
    });
    test
}
