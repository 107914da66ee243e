//! A predicate before it meets a schema: its columns are still names, and no type has been checked.
//!
//! SQL and the builder both give this tree, and the binder takes nothing else. So the two cannot differ in meaning.

use std::sync::Arc;

use sqlparser::tokenizer::Location;

use super::expr::Comparison;
use super::function::Arithmetic;
use super::literal::Interval;
use crate::error::{Error, Result};
use crate::schema::Type;
use crate::value::Value;

/// How deep terms may nest, which bounds the stack that walks them. A chain of ANDs, or of ORs, is one level however
/// it is bracketed.
pub(super) const MAX_DEPTH: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Term {
    pub(super) kind: Kind,
    /// Where it starts in the SQL that it came from. Line 0 stands for nowhere.
    pub(super) place: Location,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Kind {
    /// A column, or a struct's member.
    Column(Vec<String>),
    /// One unquoted word of SQL: a column, or else a clock such as `current_date`.
    Word(String),
    /// A name as [`Schema::find_named`](crate::schema::Schema::find_named) takes it.
    Named(String),
    Null,
    Constant(Value, Box<Type>),
    Interval(Interval),
    /// The type is an error if we do not know its name.
    Cast {
        operand: Box<Term>,
        ty: Box<Result<Type>>,
        or_null: bool,
    },
    Plus(Box<Term>),
    Minus(Box<Term>),
    Arithmetic(Arithmetic, Box<Term>, Box<Term>),
    /// A function, by its name in lower case.
    Call(String, Vec<Term>),
    Case {
        operand: Option<Box<Term>>,
        branches: Vec<(Term, Term)>,
        otherwise: Box<Term>,
    },
    And(Vec<Term>),
    Or(Vec<Term>),
    Not(Box<Term>),
    Compare(Comparison, Box<Term>, Box<Term>),
    NullSafeEqual(Box<Term>, Box<Term>),
    IsNull(Box<Term>),
    IsTrue(Box<Term>),
    In(Box<Term>, Vec<Term>),
    Between {
        operand: Box<Term>,
        low: Box<Term>,
        high: Box<Term>,
    },
    Like {
        text: Box<Term>,
        pattern: Box<Term>,
        escape: char,
        any_case: bool,
    },
    /// A part that cannot be bound. The error waits for the binder, which can often do without the part.
    Failed(Error),
    /// A term as it was written. The places in it point into `source`.
    Written {
        text: String,
        source: Arc<str>,
        term: Box<Term>,
    },
}

impl From<Kind> for Term {
    fn from(kind: Kind) -> Self {
        Self { kind, place: Location::empty() }
    }
}

impl Term {
    /// The operands of the outermost AND, or else the term alone.
    pub(super) fn conditions(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::And(parts) => parts.iter().flat_map(Self::conditions).collect(),
            Kind::Written { term, .. } if matches!(term.kind, Kind::And(_)) => term.conditions(),
            _ => vec![self],
        }
    }
}

impl Kind {
    pub(super) fn constant(value: Value, ty: Type) -> Self {
        Self::Constant(value, Box::new(ty))
    }

    pub(super) fn too_deep() -> Self {
        Self::Failed(Error::invalid(format!("the predicate nests more than {MAX_DEPTH} levels deep; flatten it")))
    }
}
