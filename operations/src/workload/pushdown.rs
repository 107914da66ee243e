//! The tables that a statement reads, and the conditions that an engine would push down to each.
//!
//! No schema is known here. A column without a table's name before it is therefore offered to every
//! table in its scope, and the tables that lack it drop the condition when it is bound.

use std::ops::ControlFlow;

use sqlparser::ast::*;

use super::condition::{Condition, is_named, name_of, named};
use super::need::{Need, need_of};
use super::scope::Scope;
use super::spelling::Test;

/// A CTE that is used twice is read twice, so nested ones could multiply without end.
const MAX_RELATIONS: usize = 1000;

/// One read of a table.
#[derive(Debug)]
pub(super) struct Read {
    /// The parts of the table's name in lower case; `None` for a bare predicate.
    pub(super) table: Option<Vec<String>>,
    pub(super) condition: Condition<Test>,
    pub(super) need: Need<Vec<String>>,
    /// The same for the reads of one FROM clause.
    pub(super) clause: usize,
}

type Conditions = Vec<Condition<Expr>>;

/// `None` for what only parses as an expression, such as a line of JSON, or a query in a CSV file's quotes.
pub(super) fn bare_predicate(predicate: &Expr) -> Option<Read> {
    match predicate {
        Expr::Identifier(name) if name.quote_style == Some('"') && name.value.contains(' ') => None,
        Expr::Value(_) | Expr::Dictionary(_) | Expr::Map(_) | Expr::Tuple(_) | Expr::Array(_) => None,
        _ => {
            let condition = Condition::translated(Condition::conjuncts(predicate));
            Some(Read { table: None, condition, need: Need::AllRows, clause: 0 })
        }
    }
}

pub(super) fn reads_of(statement: &Statement) -> Vec<Read> {
    let mut walk = Walk::default();
    walk.statement(statement, &[]);
    walk.reads.shrink_to_fit();
    walk.reads
}

/// The parts of a dotted name or of a path, in lower case. Hive ends a database's folder in `.db`.
pub(super) fn name_parts(name: &str) -> Vec<String> {
    let parts = name.split(if name.contains('/') { '/' } else { '.' }).filter(|part| !part.is_empty());
    parts.map(|part| part.trim_matches('`').trim_end_matches(".db").to_lowercase()).collect()
}

#[derive(Default)]
struct Walk {
    reads: Vec<Read>,
    relations: usize,
    /// The FROM clause that is being walked, known by the number of relations before it.
    clause: usize,
}

impl Walk {
    fn statement(&mut self, statement: &Statement, ctes: &[&Cte]) {
        let alone = |relation: &TableFactor| TableWithJoins { relation: relation.clone(), joins: Vec::new() };
        let (from, filter): (Vec<TableWithJoins>, _) = match statement {
            Statement::Delete(Delete { from, using, selection, .. }) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
                (from.iter().chain(using.iter().flatten()).cloned().collect(), selection.as_ref())
            }
            Statement::Update(Update { table, from, selection, .. }) => {
                let others = from
                    .iter()
                    .flat_map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| from);
                ([table].into_iter().chain(others).cloned().collect(), selection.as_ref())
            }
            Statement::Merge(Merge { table, source, on, .. }) => (vec![alone(table), alone(source)], Some(&**on)),
            Statement::CreateView(_) | Statement::Explain { .. } => return,
            other => return self.subqueries(other, ctes),
        };
        self.from(&from, filter.map(Condition::conjuncts).unwrap_or_default(), ctes);
        if let Some(filter) = filter {
            self.subqueries(filter, ctes);
        }
    }

    /// `pushed` is in terms of the query's result, whose columns are `renamed` in order.
    fn query(&mut self, query: &Query, mut pushed: Conditions, renamed: &[Ident], ctes: &[&Cte]) {
        if query.limit_clause.is_some() || query.fetch.is_some() {
            pushed.clear();
        }
        let ctes: Vec<&Cte> = ctes.iter().copied().chain(query.with.iter().flat_map(|with| &with.cte_tables)).collect();
        let first_names = if renamed.is_empty() { names_by_position(&query.body) } else { None };
        let renamed = first_names.as_deref().unwrap_or(renamed);
        let mut pending = vec![&*query.body];
        while let Some(body) = pending.pop() {
            match body {
                SetExpr::Select(select) => {
                    let first_read = self.reads.len();
                    self.select(select, &pushed, renamed, &ctes);
                    if std::ptr::eq(body, &*query.body) {
                        self.note_need(first_read, query, select);
                    }
                }
                SetExpr::Query(inner) => self.query(inner, pushed.clone(), renamed, &ctes),
                SetExpr::SetOperation { left, right, .. } => pending.extend([&**right, &**left]),
                SetExpr::Delete(change) | SetExpr::Update(change) | SetExpr::Merge(change) => {
                    self.statement(change, &ctes)
                }
                other => self.subqueries(other, &ctes),
            }
        }
    }

    /// Only a SELECT from one table tells what is needed of that table.
    fn note_need(&mut self, read: usize, query: &Query, select: &Select) {
        let [TableWithJoins { relation: relation @ TableFactor::Table { .. }, joins }] = &select.from[..] else {
            return;
        };
        let Some(read) = self.reads.get_mut(read).filter(|_| joins.is_empty()) else { return };
        read.need = need_of(query, select).with_column(|name| {
            let source = source_of(select, &[], name);
            let name = without_qualifier(source.as_ref().map_or(Some(*name), name_of)?, known_as(relation));
            Some(name.iter().map(|part| part.value.clone()).collect())
        });
    }

    fn select(&mut self, select: &Select, pushed: &Conditions, renamed: &[Ident], ctes: &[&Cte]) {
        let has_window = visit_expressions(&select.projection, |expr| match expr {
            Expr::Function(Function { over: Some(_), .. }) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        let lets_through = has_window.is_continue() && select.top.is_none() && select.qualify.is_none();
        let from_above = if lets_through { pushed.iter() } else { [].iter() };
        let from_above = from_above.filter_map(|condition| condition.renamed(&|name| source_of(select, renamed, name)));
        let own = [&select.prewhere, &select.selection].into_iter().flatten().flat_map(Condition::conjuncts);
        self.from(&select.from, from_above.chain(own).collect(), ctes);
        self.subqueries(&select.projection, ctes);
        for clause in [&select.selection, &select.having, &select.qualify] {
            self.subqueries(clause, ctes);
        }
    }

    fn from(&mut self, from: &[TableWithJoins], mut conditions: Conditions, ctes: &[&Cte]) {
        let joins = || from.iter().flat_map(|item| &item.joins).map(|join| sides(&join.join_operator));
        conditions.extend(joins().filter(|(_, sides)| *sides == [true; 2]).flat_map(|(on, _)| conjuncts(on)));
        conditions.extend(from.iter().flat_map(using));
        for on in joins().filter_map(|(on, _)| on_clause(on)) {
            self.subqueries(on, ctes);
        }
        let names = from.iter().flat_map(relations_of).filter_map(known_as);
        let names = names.map(|name| name.value.to_lowercase()).collect();
        let scope = Scope::new(&names, conditions);
        let outer_clause = std::mem::replace(&mut self.clause, self.relations);
        for item in from {
            self.joined(item, &scope, ctes);
        }
        self.clause = outer_clause;
    }

    /// One item of a FROM clause: a relation, and those that are joined to it.
    fn joined(&mut self, item: &TableWithJoins, scope: &Scope, ctes: &[&Cte]) {
        let relations: Vec<&TableFactor> = relations_of(item).take(MAX_RELATIONS).collect();
        // The joins further right that filter their left side alone, each with whether a still later one pads it.
        let mut later_joins: Vec<(Scope, bool)> = Vec::new();
        let mut is_padded_later = false;
        let mut reaching = Vec::new();
        for (place, relation) in relations.iter().enumerate().rev() {
            let own_join = place.checked_sub(1).map(|join| sides(&item.joins[join].join_operator));
            let (on, [filters_left, filters_right]) = own_join.unwrap_or((None, [true, true]));
            let name = known_as(relation);

            let mut conditions = for_side(scope.conditions_for(name), is_padded_later || !filters_left);
            if filters_right && !filters_left {
                let own = scope.of_outer_join(conjuncts(on));
                conditions.extend(for_side(own.conditions_for(name), is_padded_later));
            }
            for (later, is_padded) in &later_joins {
                conditions.extend(for_side(later.conditions_for(name), *is_padded));
            }
            reaching.push(conditions);

            if filters_left && !filters_right {
                let own = scope.of_outer_join(conjuncts(on));
                later_joins.push((own, is_padded_later));
            }
            is_padded_later |= !filters_right;
        }
        for (relation, conditions) in relations.into_iter().zip(reaching.into_iter().rev()) {
            self.relation(relation, conditions, ctes);
        }
    }

    fn relation(&mut self, relation: &TableFactor, conditions: Conditions, ctes: &[&Cte]) {
        self.relations += 1;
        match relation {
            _ if self.relations > MAX_RELATIONS => {}
            TableFactor::NestedJoin { table_with_joins, .. } => {
                self.from(std::slice::from_ref(table_with_joins), conditions, ctes);
            }
            TableFactor::Derived { subquery, alias, .. } => {
                let own = local(&conditions, known_as(relation));
                self.query(subquery, own, &alias.as_ref().map(columns_of).unwrap_or_default(), ctes);
            }
            TableFactor::Table { name, args, .. } => {
                let parts: Vec<&Ident> = name.0.iter().filter_map(ObjectNamePart::as_ident).collect();
                let own = local(&conditions, known_as(relation));
                let is_cte = |cte: &&Cte| matches!(parts[..], [only] if is_named(only, &cte.alias.name));
                match ctes.iter().rposition(is_cte) {
                    Some(place) => self.query(&ctes[place].query, own, &columns_of(&ctes[place].alias), &ctes[..place]),
                    None => {
                        let table = table_name(&parts, args.as_ref());
                        let condition = Condition::translated(own);
                        self.reads.push(Read {
                            table: Some(table),
                            condition,
                            need: Need::AllRows,
                            clause: self.clause,
                        });
                    }
                }
            }
            other => self.subqueries(other, ctes),
        }
    }

    /// The outermost queries inside any node. No condition reaches them.
    fn subqueries(&mut self, node: &impl Visit, ctes: &[&Cte]) {
        struct Outermost<F>(usize, F);
        impl<F: FnMut(&Query)> Visitor for Outermost<F> {
            type Break = ();

            fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
                if self.0 == 0 {
                    self.1(query);
                }
                self.0 += 1;
                ControlFlow::Continue(())
            }

            fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
                self.0 -= 1;
                ControlFlow::Continue(())
            }
        }
        let _ = node.visit(&mut Outermost(0, |query: &Query| self.query(query, Vec::new(), &[], ctes)));
    }
}

fn relations_of(item: &TableWithJoins) -> impl Iterator<Item = &TableFactor> {
    [&item.relation].into_iter().chain(item.joins.iter().map(|join| &join.relation))
}

/// Where a side is padded with nulls, a test for null looks for the padding, and filters none of the side's own rows.
fn for_side(mut conditions: Conditions, is_padded: bool) -> Conditions {
    if is_padded {
        conditions.retain(|condition| !condition.asks_for_null());
    }
    conditions
}

fn columns_of(alias: &TableAlias) -> Vec<Ident> {
    alias.columns.iter().map(|column| column.name.clone()).collect()
}

/// The names that a union's first branch gives to the columns of every branch, where they can be told.
fn names_by_position(union: &SetExpr) -> Option<Vec<Ident>> {
    use SetQuantifier::{AllByName, ByName, DistinctByName};
    let mut first = union;
    let select = loop {
        first = match first {
            SetExpr::SetOperation { set_quantifier: ByName | AllByName | DistinctByName, .. } => return None,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Query(inner) => &inner.body,
            SetExpr::Select(select) => break select,
            _ => return None,
        };
    };
    let name = |item| Some(listed(item)?.1.cloned().unwrap_or_else(|| Ident::new("")));
    select.projection.iter().map(name).collect()
}

/// A column of a SELECT's result, and its name if it has one. `None` for a wildcard.
fn listed(item: &SelectItem) -> Option<(&Expr, Option<&Ident>)> {
    match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((expr, Some(alias))),
        SelectItem::UnnamedExpr(expr) => Some((expr, name_of(expr).and_then(<[Ident]>::last))),
        _ => None,
    }
}

fn on_clause(constraint: Option<&JoinConstraint>) -> Option<&Expr> {
    if let JoinConstraint::On(on) = constraint? { Some(on) } else { None }
}

fn conjuncts(constraint: Option<&JoinConstraint>) -> Conditions {
    on_clause(constraint).map(Condition::conjuncts).unwrap_or_default()
}

/// The equalities that inner joins with USING make with the first relation.
fn using(item: &TableWithJoins) -> Conditions {
    let of = |relation: &TableFactor, column: &ObjectName| {
        Some([known_as(relation)?.clone(), column.0.last()?.as_ident()?.clone()])
    };
    let equalities = item.joins.iter().flat_map(|join| {
        let columns = if let (Some(JoinConstraint::Using(columns)), [true, true]) = sides(&join.join_operator) {
            &columns[..]
        } else {
            &[]
        };
        columns.iter().filter_map(move |column| {
            Some(Condition::equality(&of(&item.relation, column)?, &of(&join.relation, column)?))
        })
    });
    equalities.collect()
}

/// The name that goes before a relation's columns.
fn known_as(relation: &TableFactor) -> Option<&Ident> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// A join's condition, and whether it filters the left and the right side.
fn sides(join: &JoinOperator) -> (Option<&JoinConstraint>, [bool; 2]) {
    use JoinOperator::*;
    let (constraint, sides) = match join {
        Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) | Semi(on) | LeftSemi(on) | RightSemi(on) => {
            (on, [true, true])
        }
        Left(on) | LeftOuter(on) | Anti(on) | LeftAnti(on) => (on, [false, true]),
        Right(on) | RightOuter(on) | RightAnti(on) => (on, [true, false]),
        FullOuter(on) => (on, [false, false]),
        _ => return (None, [true, true]),
    };
    (Some(constraint), sides)
}

/// The conditions without a relation's name before its columns. Another relation's columns keep theirs,
/// and so match nothing further down.
fn local(conditions: &Conditions, relation: Option<&Ident>) -> Conditions {
    let unqualified = |name: &[Ident]| Some(named(without_qualifier(name, relation)));
    conditions.iter().filter_map(|condition| condition.renamed(&unqualified)).collect()
}

fn without_qualifier<'a>(name: &'a [Ident], relation: Option<&Ident>) -> &'a [Ident] {
    let qualifier = name[..name.len() - 1].iter().position(|part| relation.is_some_and(|own| is_named(part, own)));
    &name[qualifier.map_or(0, |place| place + 1)..]
}

/// What a column of a SELECT's result is computed from.
fn source_of(select: &Select, renamed: &[Ident], name: &[Ident]) -> Option<Expr> {
    let with_members = |expr: &Expr| match name_of(expr) {
        Some(path) => Some(named(&[path, &name[1..]].concat())),
        None => (name.len() == 1).then(|| Expr::Nested(Box::new(expr.clone()))),
    };
    let by_name = select.projection.iter().enumerate().find_map(|(place, item)| {
        let (expr, own_name) = listed(item)?;
        is_named(renamed.get(place).filter(|name| !name.value.is_empty()).or(own_name)?, &name[0])
            .then(|| with_members(expr))
    });
    let by_wildcard = || {
        let mut wildcards = select.projection.iter().filter_map(|item| match item {
            SelectItem::Wildcard(_) => Some(None),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(of), _) => {
                Some(of.0.last()?.as_ident().cloned())
            }
            _ => None,
        });
        let first = wildcards.next()?;
        // Of several wildcards, any could give the column, so its name stays unqualified.
        let qualifier = if wildcards.next().is_none() { first } else { None };
        Some(named(&[qualifier.as_slice(), name].concat()))
    };
    by_name.unwrap_or_else(by_wildcard)
}

/// A table may be named by its path: as ``delta.`path` ``, as `'path'`, or as `delta_scan('path')`.
fn table_name(parts: &[&Ident], arguments: Option<&TableFunctionArgs>) -> Vec<String> {
    let path = match (parts, arguments.and_then(|arguments| arguments.args.first())) {
        (_, Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(path))))) => path.clone().into_string(),
        ([.., last], _) if last.value.contains('/') || parts.len() == 1 => Some(last.value.clone()),
        _ => None,
    };
    path.map_or_else(|| parts.iter().map(|part| part.value.to_lowercase()).collect(), |path| name_parts(&path))
}
