//! Predicates: bound once, then used both to prune and to filter rows.
//!
//! Pruning is the row filter run on ranges instead of values. For each sub-expression it works out
//! what the rows of a container *could* give: which values, whether null, whether NaN. A container
//! is skipped only if no row could make the predicate true. Both sides call the same [`Function`]s
//! and the same [`Value::compare`](crate::Value::compare), so they cannot disagree on meaning.
//!
//! [`Function`]: function::Function

mod bind;
mod calls;
mod coerce;
mod expr;
mod function;
mod literal;
mod range;
mod rows;
mod set;
mod uses;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use chrono::{DateTime, Utc};

use crate::error::{Error, Result};
use crate::schema::{ColumnId, Schema};
use crate::sql::with_expression;
use expr::Expr;
pub use range::ValueRange;
pub use uses::{ColumnUse, Operator, Span, Test};
pub use verdict::{Facts, Verdict};

/// A SQL predicate, bound to a schema.
///
/// ```
/// use skipping_core::predicate::{Facts, Filter, ValueRange, Verdict};
/// use skipping_core::schema::{ColumnId, Field, Schema, Type};
/// use skipping_core::value::Value;
///
/// struct TenToTwenty;
/// impl Facts for TenToTwenty {
///     fn range(&self, _: ColumnId) -> ValueRange {
///         ValueRange::between(Some(Value::Int(10)), Some(Value::Int(20)))
///     }
/// }
///
/// let schema = Schema::new(vec![Field::new("n", Type::Long)]).into();
/// assert_eq!(Filter::parse("n * 2 IN (4, 41)", &schema)?.judge(&TenToTwenty), Verdict::None);
/// assert_eq!(Filter::parse("n > 9.5", &schema)?.judge(&TenToTwenty), Verdict::All);
/// # Ok::<(), skipping_core::error::Error>(())
/// ```
#[derive(Debug)]
pub struct Filter {
    schema: Arc<Schema>,
    text: String,
    root: Expr,
    columns: BTreeSet<ColumnId>,
    /// The operands of the outermost AND, if it has several.
    conditions: Vec<Filter>,
}

impl Filter {
    /// Parses and binds a predicate. `current_timestamp()` is fixed at this moment.
    pub fn parse(text: &str, schema: &Arc<Schema>) -> Result<Self> {
        Self::parse_at(text, schema, Utc::now())
    }

    /// Like [`Self::parse`], with a given moment for `current_timestamp()`.
    pub(crate) fn parse_at(text: &str, schema: &Arc<Schema>, now: DateTime<Utc>) -> Result<Self> {
        let parts = with_expression(text, |ast, text| bind::conditions(ast, text, schema, now))?;
        let root = Expr::and(parts.iter().map(|(_, expr)| expr.clone()).collect());
        let several = parts.len() > 1;
        let conditions = parts.into_iter().filter(|_| several).map(|(text, expr)| Self::new(schema, text, expr));
        Ok(Self { conditions: conditions.collect(), ..Self::new(schema, text.trim().to_owned(), root) })
    }

    fn new(schema: &Arc<Schema>, text: String, root: Expr) -> Self {
        let columns = root.columns();
        Self { schema: schema.clone(), text, root: root.indexed(), columns, conditions: Vec::new() }
    }

    /// The predicate as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The columns that it reads.
    pub fn columns(&self) -> &BTreeSet<ColumnId> {
        &self.columns
    }

    /// The conditions that must all hold.
    pub fn conditions(&self) -> &[Self] {
        if self.conditions.is_empty() { std::slice::from_ref(self) } else { &self.conditions }
    }

    /// The functions and constructs in it that we do not know. They keep every file.
    pub fn unknown_parts(&self) -> Vec<String> {
        let unknown = |expr: &Expr| if let Expr::Unknown(name) = expr { Some(name.clone()) } else { None };
        self.root.descendants().filter_map(unknown).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether none, some or all of the rows of a container match.
    pub fn judge(&self, facts: &dyn Facts) -> Verdict {
        verdict::judge(&self.root, facts)
    }

    /// Which rows match. The batch holds at least [`Self::columns`], under the table's names.
    pub fn matches(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let columns =
            self.columns.iter().map(|&id| Ok((id, self.schema[id].values_in(batch)?))).collect::<Result<_>>()?;
        rows::matches(&self.root, &columns, batch.num_rows())
    }

    /// Fails if rows cannot be filtered because a part of the predicate is unknown.
    pub fn require_known(&self) -> Result<()> {
        self.unknown_parts().first().map_or(Ok(()), |name| Err(cannot_evaluate(name)))
    }

    /// Whether some part of it says nothing about a range of values, however narrow.
    pub fn has_opaque_part(&self) -> bool {
        self.root.has_opaque_part()
    }
}

fn cannot_evaluate(name: &str) -> Error {
    Error::invalid(format!("cannot filter rows by {name}; rewrite the predicate without it, and filter the output"))
}

#[cfg(test)]
mod tests;
