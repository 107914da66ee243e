//! How many of its matching rows a query needs. An engine can stop early for some, if the rows lie in a helpful order.

use sqlparser::ast::*;

use super::condition::name_of;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need<Column> {
    #[default]
    AllRows,
    /// A LIMIT without an order.
    AnyRows,
    /// `ORDER BY column DESC LIMIT n`, or `max(column)`.
    Greatest(Column),
    Least(Column),
}

impl<Column> Need<Column> {
    /// The same need on another form of its column; all rows, if there is none.
    pub(super) fn with_column<Other>(&self, convert: impl FnOnce(&Column) -> Option<Other>) -> Need<Other> {
        match self {
            Self::AllRows => Need::AllRows,
            Self::AnyRows => Need::AnyRows,
            Self::Greatest(column) => convert(column).map_or(Need::AllRows, Need::Greatest),
            Self::Least(column) => convert(column).map_or(Need::AllRows, Need::Least),
        }
    }
}

/// What a query needs of the one table that its SELECT reads. The column is spelled as the query spells it.
pub(super) fn need_of<'a>(query: &'a Query, select: &'a Select) -> Need<&'a [Ident]> {
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    if is_grouped || select.distinct.is_some() {
        return Need::AllRows;
    }
    let extremes: Option<Vec<_>> = select.projection.iter().map(extreme).collect();
    if let Some(first) = extremes.and_then(|extremes| extremes.into_iter().next()) {
        return first;
    }
    let has_limit = query.limit_clause.is_some() || query.fetch.is_some() || select.top.is_some();
    let may_aggregate = || select.projection.iter().all(|item| function_of(item).is_some());
    match query.order_by.as_ref().map(|order| &order.kind) {
        _ if !has_limit || may_aggregate() => Need::AllRows,
        None => Need::AnyRows,
        Some(OrderByKind::Expressions(keys)) => match keys.first().and_then(|key| Some((name_of(&key.expr)?, key))) {
            Some((name, key)) if key.options.asc == Some(false) => Need::Greatest(name),
            Some((name, _)) => Need::Least(name),
            None => Need::AllRows,
        },
        Some(_) => Need::AllRows,
    }
}

fn function_of(item: &SelectItem) -> Option<&Function> {
    match item {
        SelectItem::UnnamedExpr(Expr::Function(function))
        | SelectItem::ExprWithAlias { expr: Expr::Function(function), .. } => Some(function),
        _ => None,
    }
}

/// `min` or `max` of a bare column.
fn extreme(item: &SelectItem) -> Option<Need<&[Ident]>> {
    let function = function_of(item).filter(|function| function.over.is_none())?;
    let FunctionArguments::List(list) = &function.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] else { return None };
    match &*function.name.to_string().to_lowercase() {
        "max" => name_of(argument).map(Need::Greatest),
        "min" => name_of(argument).map(Need::Least),
        _ => None,
    }
}
