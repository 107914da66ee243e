//! The conditions of one FROM clause, sorted by the relation that each can filter.
//!
//! A query may join hundreds of relations, so each condition is looked at once, and not once for each relation.

use std::collections::{BTreeSet, HashMap, HashSet};

use sqlparser::ast::{Expr, Ident};

use super::condition::{Condition, named};

/// How many conditions are carried over to one column that is equal to theirs.
const MAX_CONSEQUENCES_PER_COLUMN: usize = 16;

/// How many conditions on columns without a relation's name are offered to every relation.
const MAX_UNQUALIFIED: usize = 256;

/// A column's name, with that of its relation if it is given, in lower case.
type Name = Vec<String>;

fn lowercase(name: &[Ident]) -> Name {
    name.iter().map(|part| part.value.to_lowercase()).collect()
}

/// The conditions of a WHERE clause and of inner joins, which filter every relation of their scope.
pub(super) struct Scope<'a> {
    /// The names that the relations are known by, in lower case.
    relations: &'a HashSet<String>,
    /// Those given, and then their consequences.
    conditions: Vec<Condition<Expr>>,
    /// The places of the conditions that test each column, other than by equating it with another.
    by_column: HashMap<Name, Vec<usize>>,
    /// The places of the conditions that name each relation. `None` stands for any relation.
    by_relation: HashMap<Option<String>, Vec<usize>>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(relations: &'a HashSet<String>, given: Vec<Condition<Expr>>) -> Self {
        let mut scope =
            Self { relations, conditions: Vec::new(), by_column: HashMap::new(), by_relation: HashMap::new() };
        // Equalities of two columns seldom skip a file, so they are the first to fall past `MAX_UNQUALIFIED`.
        let (equalities, tests): (Vec<_>, Vec<_>) = given.into_iter().partition(|own| own.equated().is_some());
        for test in tests {
            scope.add(test);
        }
        let consequences = scope.consequences(&equalities, |_| true);
        for condition in consequences.into_iter().chain(equalities) {
            scope.add(condition);
        }
        scope
    }

    fn add(&mut self, condition: Condition<Expr>) {
        let place = self.conditions.len();
        let names: BTreeSet<Name> = condition.names().iter().map(|name| lowercase(name)).collect();
        let owners: BTreeSet<Option<String>> = names.iter().map(|name| self.owner(name)).collect();
        if owners.contains(&None) {
            let unqualified = self.by_relation.entry(None).or_default();
            if unqualified.len() < MAX_UNQUALIFIED {
                unqualified.push(place);
            }
        } else {
            for owner in owners {
                self.by_relation.entry(owner).or_default().push(place);
            }
        }
        if condition.equated().is_none() {
            for name in names {
                self.by_column.entry(name).or_default().push(place);
            }
        }
        self.conditions.push(condition);
    }

    /// The relation that a name says its column is of.
    fn owner(&self, name: &Name) -> Option<String> {
        name[..name.len() - 1].iter().find(|part| self.relations.contains(*part)).cloned()
    }

    /// The conditions that may filter a relation.
    pub(super) fn conditions_for(&self, relation: Option<&Ident>) -> Vec<Condition<Expr>> {
        let named = relation.and_then(|name| self.by_relation.get(&Some(name.value.to_lowercase())));
        let places: BTreeSet<usize> = self.by_relation.get(&None).into_iter().chain(named).flatten().copied().collect();
        places.into_iter().map(|place| self.conditions[place].clone()).collect()
    }

    /// An outer join's own conditions, and what follows from them together with the scope's.
    ///
    /// On a side that is padded with nulls, a test for null looks for the padding, and so implies nothing.
    pub(super) fn of_outer_join(&self, mut on: Vec<Condition<Expr>>) -> Self {
        on.extend(self.consequences(&on, |condition| !condition.asks_for_null()));
        Self::new(self.relations, on)
    }

    /// `b.k = 5` where the scope has `a.k = 5` and the equalities have `a.k = b.k`, as engines infer.
    fn consequences(
        &self,
        equalities: &[Condition<Expr>],
        carries_over: impl Fn(&Condition<Expr>) -> bool,
    ) -> Vec<Condition<Expr>> {
        let mut consequences = Vec::new();
        for class in classes_of_equal_columns(equalities) {
            let tested = class.iter().map(|member| lowercase(member)).flat_map(|name| {
                let places = self.by_column.get(&name).into_iter().flatten();
                places.map(move |&place| (name.clone(), &self.conditions[place]))
            });
            let tested = tested.filter(|(_, condition)| carries_over(condition));
            for (tested_name, condition) in tested.take(MAX_CONSEQUENCES_PER_COLUMN) {
                for other in class.iter().filter(|other| lowercase(other) != tested_name) {
                    consequences
                        .extend(condition.renamed(&|name| (lowercase(name) == tested_name).then(|| named(other))));
                }
            }
        }
        consequences
    }
}

/// The sets of columns that these conditions make equal, directly or by way of others.
fn classes_of_equal_columns(conditions: &[Condition<Expr>]) -> Vec<Vec<&[Ident]>> {
    let pairs: Vec<_> = conditions.iter().filter_map(Condition::equated).collect();
    let mut partners: HashMap<Name, Vec<&[Ident]>> = HashMap::new();
    for &(left, right) in &pairs {
        partners.entry(lowercase(left)).or_default().push(right);
        partners.entry(lowercase(right)).or_default().push(left);
    }
    let mut classes = Vec::new();
    for (start, _) in pairs {
        let mut class = Vec::new();
        let mut pending = vec![start];
        while let Some(column) = pending.pop() {
            // A column leaves the map when it joins a class, so it joins only one.
            if let Some(more) = partners.remove(&lowercase(column)) {
                class.push(column);
                pending.extend(more);
            }
        }
        classes.push(class);
    }
    classes
}
