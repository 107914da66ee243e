//! Bound expressions. The constructors fold constants and merge tests of one operand into one set;
//! every rewrite keeps the three-valued result of every row.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use super::function::Function;
use super::set::ValueSet;
use crate::schema::ColumnId;
use crate::value::Value;

/// An OR with more terms than this becomes a search tree.
const MAX_FLAT_OR_TERMS: usize = 16;

/// An expression whose columns are resolved and whose types are checked.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Expr {
    Column(ColumnId),
    Literal(Option<Value>),
    /// Null if any argument is.
    Call(Function, Vec<Expr>),
    Coalesce(Vec<Expr>),
    Case(Vec<(Expr, Expr)>, Box<Expr>),
    In(Box<Expr>, ValueSet),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    IsNull(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// An OR that pruning leaves at the first term that may match, without trying to prove more.
    AnyOf(Vec<Expr>),
    /// A condition that uses the named construct, which we cannot evaluate.
    Unknown(String),
}

/// The orderings under which a comparison holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Comparison {
    pub(super) less: bool,
    pub(super) equal: bool,
    pub(super) greater: bool,
}

impl Comparison {
    pub(super) const EQUAL: Self = Self { less: false, equal: true, greater: false };
    pub(super) const AT_LEAST: Self = Self { less: false, equal: true, greater: true };
    pub(super) const AT_MOST: Self = Self::AT_LEAST.swapped();
    pub(super) const NOT_EQUAL: Self = Self { less: true, equal: false, greater: true };
    pub(super) const LESS: Self = Self { less: true, equal: false, greater: false };
    pub(super) const GREATER: Self = Self::LESS.swapped();

    pub(super) const fn swapped(self) -> Self {
        Self { less: self.greater, greater: self.less, ..self }
    }

    pub(super) fn negated(self) -> Self {
        Self { less: !self.less, equal: !self.equal, greater: !self.greater }
    }

    pub(super) fn holds(self, order: Ordering) -> bool {
        match order {
            Ordering::Less => self.less,
            Ordering::Equal => self.equal,
            Ordering::Greater => self.greater,
        }
    }
}

/// The sets that the terms of one AND or OR test the same operand against.
struct OperandTests {
    /// How many other operands were tested before its first test.
    place: usize,
    sets: Vec<ValueSet>,
}

impl Expr {
    pub(super) const NULL: Self = Self::Literal(None);

    pub(super) fn boolean(value: bool) -> Self {
        Self::Literal(Some(Value::Bool(value)))
    }

    pub(super) fn constant(&self) -> Option<&Value> {
        if let Self::Literal(value) = self { value.as_ref() } else { None }
    }

    pub(super) fn call(function: Function, arguments: Vec<Self>) -> Self {
        match arguments.iter().map(Self::constant).collect::<Option<Vec<_>>>() {
            Some(constants) => Self::Literal(function.apply(&constants)),
            None if arguments.contains(&Self::NULL) => Self::NULL,
            None => Self::Call(function, arguments),
        }
    }

    pub(super) fn coalesce(mut choices: Vec<Self>) -> Self {
        choices.retain(|choice| *choice != Self::NULL);
        match choices.first() {
            None => Self::NULL,
            Some(first) if choices.len() == 1 || first.constant().is_some() => choices.swap_remove(0),
            Some(_) => Self::Coalesce(choices),
        }
    }

    pub(super) fn in_set(self, set: ValueSet) -> Self {
        match self {
            Self::Literal(value) => Self::Literal(value.map(|value| Value::Bool(set.contains(&value)))),
            operand => Self::In(Box::new(operand), set),
        }
    }

    pub(super) fn null_test(self) -> Self {
        match self {
            Self::Literal(value) => Self::boolean(value.is_none()),
            operand => Self::IsNull(Box::new(operand)),
        }
    }

    pub(super) fn negated(self) -> Self {
        let all_negated = |terms: Vec<Self>| terms.into_iter().map(Self::negated).collect();
        match self {
            Self::Literal(value) => Self::Literal(value.map(|value| Value::Bool(value == Value::Bool(false)))),
            Self::In(operand, set) => Self::In(operand, set.complement()),
            Self::Compare(comparison, left, right) => Self::Compare(comparison.negated(), left, right),
            Self::Not(inner) => *inner,
            Self::And(terms) => Self::or(all_negated(terms)),
            Self::Or(terms) => Self::and(all_negated(terms)),
            other => Self::Not(Box::new(other)),
        }
    }

    pub(super) fn and(terms: Vec<Self>) -> Self {
        Self::junction(terms, false)
    }

    pub(super) fn or(terms: Vec<Self>) -> Self {
        Self::junction(terms, true)
    }

    /// An OR if one true term is `decisive`, and an AND if one false term is.
    fn junction(mut pending: Vec<Self>, decisive: bool) -> Self {
        let mut others = Vec::new();
        let mut has_null = false;
        let mut tests: HashMap<Box<Self>, OperandTests> = HashMap::new();
        pending.reverse();
        while let Some(term) = pending.pop() {
            match term {
                Self::Or(terms) if decisive => pending.extend(terms.into_iter().rev()),
                Self::And(terms) if !decisive => pending.extend(terms.into_iter().rev()),
                Self::Literal(Some(Value::Bool(value))) if value == decisive => return term,
                Self::Literal(value) => has_null |= value.is_none(),
                Self::In(operand, set) => {
                    let place = tests.len();
                    let operand_tests = tests.entry(operand).or_insert(OperandTests { place, sets: Vec::new() });
                    operand_tests.sets.push(set);
                }
                other => others.push(other),
            }
        }
        let mut tests: Vec<_> = tests.into_iter().collect();
        tests.sort_by_key(|(_, operand_tests)| operand_tests.place);
        let merged = tests.into_iter().map(|(operand, OperandTests { sets, .. })| {
            Self::In(operand, if decisive { ValueSet::union(sets) } else { ValueSet::intersection(sets) })
        });
        let mut terms: Vec<Self> = merged.chain(others).collect();
        if has_null {
            terms.push(Self::NULL);
        }
        match terms.len() {
            0 => Self::boolean(!decisive),
            1 => terms.swap_remove(0),
            _ if decisive => Self::Or(terms),
            _ => Self::And(terms),
        }
    }

    /// This expression and everything inside it.
    pub(super) fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            match next {
                Self::Column(_) | Self::Literal(_) | Self::Unknown(_) => {}
                Self::Call(_, all) | Self::Coalesce(all) | Self::And(all) | Self::Or(all) | Self::AnyOf(all) => {
                    pending.extend(all);
                }
                Self::Case(branches, otherwise) => {
                    pending.extend(branches.iter().flat_map(|(when, then)| [when, then]).chain([&**otherwise]));
                }
                Self::In(inner, _) | Self::IsNull(inner) | Self::Not(inner) => pending.push(inner),
                Self::Compare(_, left, right) => pending.extend([&**left, &**right]),
            }
            Some(next)
        })
    }

    pub(super) fn columns(&self) -> BTreeSet<ColumnId> {
        self.descendants().filter_map(|expr| if let Self::Column(id) = expr { Some(*id) } else { None }).collect()
    }

    pub(super) fn has_opaque_part(&self) -> bool {
        self.descendants().any(|expr| match expr {
            Self::Call(function, _) => function.is_opaque(),
            other => matches!(other, Self::Unknown(_)),
        })
    }

    /// The terms that must all hold.
    pub(super) fn factors(&self) -> &[Self] {
        if let Self::And(factors) = self { factors } else { std::slice::from_ref(self) }
    }

    /// Turns each wide OR, such as `(a = 1 AND b = 2) OR (a = 3 AND b = 4) OR …`, into a search tree,
    /// so that a file or a row meets only the terms near its own values.
    pub(super) fn indexed(self) -> Self {
        match self {
            Self::And(terms) => Self::And(terms.into_iter().map(Self::indexed).collect()),
            Self::Or(mut terms) if terms.len() > MAX_FLAT_OR_TERMS => {
                let mut shared: Vec<ColumnId> = terms[0].required_sets().map(|(column, _)| column).collect();
                shared.retain(|&column| terms.iter().all(|term| term.required_set(column).is_some()));
                if let Some(&column) = shared.first() {
                    let start =
                        |a: &Self, b: &Self| Some(a.required_set(column)?.order_by_start(b.required_set(column)?));
                    terms.sort_by(|a, b| start(a, b).unwrap_or(Ordering::Equal));
                }
                Self::search_tree(terms, &shared)
            }
            Self::Or(terms) => Self::Or(terms.into_iter().map(Self::indexed).collect()),
            other => other,
        }
    }

    /// Guards each half with what all of its terms require. A false guard means that every term is
    /// false, and a null guard that none is true, so the guard never changes the result.
    fn search_tree(mut terms: Vec<Self>, shared: &[ColumnId]) -> Self {
        let guard = |&column: &ColumnId| {
            let required = terms.iter().filter_map(|term| term.required_set(column).cloned());
            Self::Column(column).in_set(ValueSet::union(required))
        };
        let mut guarded: Vec<Self> = shared.iter().map(guard).collect();
        let branches = if terms.len() <= 4 || shared.is_empty() {
            terms
        } else {
            let upper = terms.split_off(terms.len() / 2);
            vec![Self::search_tree(terms, shared), Self::search_tree(upper, shared)]
        };
        guarded.push(Self::AnyOf(branches));
        Self::And(guarded)
    }

    /// The sets that columns must lie in for this term to hold.
    fn required_sets(&self) -> impl Iterator<Item = (ColumnId, &ValueSet)> {
        self.factors().iter().filter_map(|factor| match factor {
            Self::In(operand, set) if let Self::Column(column) = **operand => Some((column, set)),
            _ => None,
        })
    }

    pub(super) fn required_set(&self, column: ColumnId) -> Option<&ValueSet> {
        self.required_sets().find(|(other, _)| *other == column).map(|(_, set)| set)
    }
}
