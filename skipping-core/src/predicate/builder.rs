//! Predicates as programs hold them: built in code or parsed from SQL, and not yet bound to a table.

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, ops};

use chrono::Utc;

use super::expr::Comparison;
use super::function::Arithmetic;
use super::literal::is_cast_target;
use super::term::{Kind, MAX_DEPTH, Term};
use super::{Filter, from_sql};
use crate::error::{Error, Result};
use crate::schema::{Schema, Type};

/// A condition on rows, with Spark SQL's meaning.
///
/// Build one from [`col`] and [`lit`], parse it from SQL, or mix the two. Names and types are checked when it is
/// [bound](Self::bind), which every operation does once. A value is never read as SQL, so it needs no escaping.
///
/// ```
/// use skipping_core::predicate::{Predicate, col};
///
/// let built = col("userId").gt(5).and(col("eventType").is_in(["click", "it's"]));
/// assert_eq!(built.to_string(), r"(`userId` > 5) AND (`eventType` IN ('click', 'it\'s'))");
///
/// let mixed = Predicate::parse("ts >= current_date - 7")?.or(col("ts").is_null());
/// assert_eq!(mixed.to_string(), "(ts >= current_date - 7) OR (`ts` IS NULL)");
/// # Ok::<(), skipping_core::error::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Predicate(Tree);

/// A column, a constant, or a value computed from them. Comparing it gives a [`Predicate`].
///
/// Numbers, text, bytes and `chrono`'s dates and times convert into constants, and `None` into NULL. The operators
/// `+`, `-`, `*`, `/` and `%` are SQL's.
#[derive(Debug, Clone)]
pub struct Operand(Tree);

/// A term that knows its depth, so that no loop of calls can build one that overflows the stack.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Tree {
    term: Term,
    depth: usize,
}

impl Tree {
    /// `operand_depth` is that of the deepest term in `kind`.
    fn new(kind: Kind, operand_depth: usize) -> Self {
        if operand_depth >= MAX_DEPTH {
            return Self { term: Kind::too_deep().into(), depth: 1 };
        }
        Self { term: kind.into(), depth: operand_depth + 1 }
    }

    fn unary(self, kind: impl FnOnce(Box<Term>) -> Kind) -> Self {
        Self::new(kind(self.term.into()), self.depth)
    }

    fn binary(self, other: Self, kind: impl FnOnce(Box<Term>, Box<Term>) -> Kind) -> Self {
        Self::new(kind(self.term.into(), other.term.into()), self.depth.max(other.depth))
    }

    fn of_list(operands: impl IntoIterator<Item = Self>, kind: impl FnOnce(Vec<Term>) -> Kind) -> Self {
        let operands: Vec<Self> = operands.into_iter().collect();
        let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        Self::new(kind(operands.into_iter().map(|operand| operand.term).collect()), depth)
    }
}

/// A column as SQL spells it: `userId`, `geo.lat`, or `` `a.b` `` for a name with a dot in it.
pub fn col(name: impl Into<String>) -> Operand {
    Operand::leaf(Kind::Named(name.into()))
}

/// A constant. It is needed only on the left of an operator, since values on the right convert by themselves.
pub fn lit(value: impl Into<Operand>) -> Operand {
    value.into()
}

impl Predicate {
    /// Reads SQL such as `a > 5 AND b LIKE 'x%'`. Only its syntax is checked here.
    pub fn parse(text: &str) -> Result<Self> {
        from_sql::parse(text)
    }

    /// Holds where all of these do. Without any, it holds for every row.
    pub fn all(predicates: impl IntoIterator<Item = Self>) -> Self {
        Self(Tree::of_list(predicates.into_iter().map(|predicate| predicate.0), Kind::And))
    }

    /// Holds where at least one of these does. Without any, it holds for no row.
    pub fn any(predicates: impl IntoIterator<Item = Self>) -> Self {
        Self(Tree::of_list(predicates.into_iter().map(|predicate| predicate.0), Kind::Or))
    }

    /// Holds where both do.
    pub fn and(self, other: impl Into<Self>) -> Self {
        self.chained(other.into(), true)
    }

    /// Holds where either does.
    pub fn or(self, other: impl Into<Self>) -> Self {
        self.chained(other.into(), false)
    }

    /// Finds its columns in a schema, and checks its types. `current_timestamp()` is fixed at this moment.
    pub fn bind(&self, schema: &Arc<Schema>) -> Result<Filter> {
        Filter::bind(&self.0.term, schema, Utc::now())
    }

    pub(super) fn of_depth(term: Term, depth: usize) -> Self {
        Self(Tree { term, depth })
    }

    #[cfg(test)]
    pub(super) fn term(&self) -> &Term {
        &self.0.term
    }

    /// A chain grows longer rather than deeper, whichever end it is added to.
    fn chained(self, other: Self, is_and: bool) -> Self {
        let operands = |tree: Tree| match tree.term.kind {
            Kind::And(terms) if is_and => (terms, tree.depth - 1),
            Kind::Or(terms) if !is_and => (terms, tree.depth - 1),
            _ => (vec![tree.term], tree.depth),
        };
        let (mut terms, depth) = operands(self.0);
        let (more, other_depth) = operands(other.0);
        terms.extend(more);
        let kind = if is_and { Kind::And(terms) } else { Kind::Or(terms) };
        Self(Tree::new(kind, depth.max(other_depth)))
    }
}

impl ops::Not for Predicate {
    type Output = Self;

    /// SQL's NOT: a row for which the predicate is null matches neither it nor its negation.
    fn not(self) -> Self {
        Self(self.0.unary(Kind::Not))
    }
}

impl FromStr for Predicate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

/// Reads SQL. If it does not parse, the error comes when the predicate is bound.
impl From<&str> for Predicate {
    fn from(text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|error| {
            let failed = Box::new(Kind::Failed(error).into());
            Self(Tree::new(Kind::Written { text: text.to_owned(), source: "".into(), term: failed }, 1))
        })
    }
}

impl From<&String> for Predicate {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Predicate {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.term.fmt(f)
    }
}

impl Operand {
    /// A column by the exact parts of its path, none of which is read as SQL.
    pub fn column(path: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::leaf(Kind::Column(path.into_iter().map(Into::into).collect()))
    }

    /// A function of Spark SQL, such as `lower` or `date_trunc`. One that lakeskip does not know skips no file.
    pub fn call(name: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        let arguments = arguments.into_iter().map(|argument| argument.0);
        Self(Tree::of_list(arguments, |terms| Kind::Call(name.to_lowercase(), terms)))
    }

    /// `CAST(self AS ty)`, for a type that SQL can name.
    pub fn cast(self, ty: Type) -> Self {
        let ty =
            if is_cast_target(&ty) { Ok(ty) } else { Err(Error::invalid(format!("a predicate cannot cast to {ty}"))) };
        Self(self.0.unary(|operand| Kind::Cast { operand, ty: Box::new(ty), or_null: false }))
    }

    /// `self = other`
    pub fn eq(self, other: impl Into<Self>) -> Predicate {
        self.compare(Comparison::EQUAL, other.into())
    }

    /// `self <> other`
    pub fn ne(self, other: impl Into<Self>) -> Predicate {
        self.compare(Comparison::NOT_EQUAL, other.into())
    }

    /// `self < other`
    pub fn lt(self, other: impl Into<Self>) -> Predicate {
        self.compare(Comparison::LESS, other.into())
    }

    /// `self <= other`
    pub fn le(self, other: impl Into<Self>) -> Predicate {
        self.compare(Comparison::AT_MOST, other.into())
    }

    /// `self > other`
    pub fn gt(self, other: impl Into<Self>) -> Predicate {
        self.compare(Comparison::GREATER, other.into())
    }

    /// `self >= other`
    pub fn ge(self, other: impl Into<Self>) -> Predicate {
        self.compare(Comparison::AT_LEAST, other.into())
    }

    /// `self <=> other`, which takes two nulls for equal.
    pub fn null_safe_eq(self, other: impl Into<Self>) -> Predicate {
        Predicate(self.0.binary(other.into().0, Kind::NullSafeEqual))
    }

    /// `self BETWEEN low AND high`, both ends included.
    pub fn between(self, low: impl Into<Self>, high: impl Into<Self>) -> Predicate {
        let Self(low) = low.into();
        let Self(high) = high.into();
        let depth = self.0.depth.max(low.depth).max(high.depth);
        let kind = Kind::Between { operand: self.0.term.into(), low: low.term.into(), high: high.term.into() };
        Predicate(Tree::new(kind, depth))
    }

    /// `self IN (values)`. No row matches an empty list.
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Self>>) -> Predicate {
        let values = values.into_iter().map(|value| value.into().0);
        let operand_and_values = std::iter::once(self.0).chain(values);
        Predicate(Tree::of_list(operand_and_values, |mut terms| Kind::In(terms.remove(0).into(), terms)))
    }

    /// `self IS NULL`
    pub fn is_null(self) -> Predicate {
        Predicate(self.0.unary(Kind::IsNull))
    }

    /// `self IS NOT NULL`
    pub fn is_not_null(self) -> Predicate {
        !self.is_null()
    }

    /// `self LIKE pattern`, where `%` is any text, `_` is any character, and a backslash escapes either.
    pub fn like(self, pattern: &str) -> Predicate {
        let like = |text, pattern| Kind::Like { text, pattern, escape: '\\', any_case: false };
        Predicate(self.0.binary(lit(pattern).0, like))
    }

    /// Whether the text begins with `prefix`, in which no character is special.
    pub fn starts_with(self, prefix: &str) -> Predicate {
        Predicate(Self::call("startswith", [self, lit(prefix)]).0)
    }

    pub(super) fn leaf(kind: Kind) -> Self {
        Self(Tree::new(kind, 0))
    }

    fn compare(self, comparison: Comparison, other: Self) -> Predicate {
        Predicate(self.0.binary(other.0, |left, right| Kind::Compare(comparison, left, right)))
    }
}

macro_rules! arithmetic {
    ($($operator:ident :: $method:ident => $meaning:ident),*) => {$(
        impl<T: Into<Operand>> ops::$operator<T> for Operand {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self(self.0.binary(other.into().0, |left, right| Kind::Arithmetic(Arithmetic::$meaning, left, right)))
            }
        }
    )*};
}

arithmetic!(Add::add => Add, Sub::sub => Subtract, Mul::mul => Multiply, Div::div => Divide, Rem::rem => Remainder);
