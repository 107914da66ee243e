//! Predicates: bound once, then used both to prune and to filter rows.
//!
//! A [`Predicate`] comes from SQL or from the builder. Binding it to a schema gives a [`Filter`].
//!
//! Pruning is the row filter run on ranges instead of values. For each sub-expression it works out
//! what the rows of a container *could* give: which values, whether null, whether NaN. A container
//! is skipped only if no row could make the predicate true. Both sides call the same `Function`s
//! and the same [`Value::compare`](crate::value::Value::compare), so they cannot disagree on meaning.

mod bind;
mod builder;
mod calls;
mod coerce;
mod constants;
mod display;
mod expr;
mod from_sql;
mod function;
mod kernels;
mod literal;
mod numbers;
mod range;
mod rows;
mod set;
mod term;
mod uses;
mod verdict;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use chrono::{DateTime, Utc};

use crate::error::{Error, Result};
use crate::schema::{ColumnId, Schema};
use crate::sql::on_large_stack;
pub use builder::{Operand, Predicate, col, lit};
use expr::Expr;
pub use from_sql::from_syntax;
pub use range::ValueRange;
use term::Term;
pub use uses::{ColumnUse, Operator, Span, Test};
pub use verdict::{Facts, Verdict};

/// A [`Predicate`], bound to a schema.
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
    /// See [`Self::by_columns`].
    by_columns: OnceLock<Vec<Filter>>,
}

impl Filter {
    /// Parses and [binds](Predicate::bind) SQL.
    pub fn parse(text: &str, schema: &Arc<Schema>) -> Result<Self> {
        Predicate::parse(text)?.bind(schema)
    }

    fn bind(whole: &Term, schema: &Arc<Schema>, now: DateTime<Utc>) -> Result<Self> {
        let terms = whole.conditions();
        let bound = on_large_stack(|| bind::conditions(&terms, schema, now))?;
        let mut filter = Self::new(schema, whole.to_string(), Expr::and(bound.clone()));
        if terms.len() > 1 {
            let condition = |(term, expr): (&Term, Expr)| Self::new(schema, term.to_string(), expr);
            filter.conditions = terms.into_iter().zip(bound).map(condition).collect();
        }
        Ok(filter)
    }

    fn new(schema: &Arc<Schema>, text: String, root: Expr) -> Self {
        let columns = root.columns();
        Self {
            schema: schema.clone(),
            text,
            root: root.indexed(),
            columns,
            conditions: Vec::new(),
            by_columns: OnceLock::new(),
        }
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
        Ok(self.matches_among(batch, &BooleanBuffer::new_set(batch.num_rows()))?.into())
    }

    /// Which of some of a batch's rows match.
    pub fn matches_among(&self, batch: &RecordBatch, rows: &BooleanBuffer) -> Result<BooleanBuffer> {
        kernels::rows_where(&self.columns_in(batch)?, &self.root, true, rows)
    }

    fn columns_in(&self, batch: &RecordBatch) -> Result<rows::Batch> {
        let columns = self.columns.iter().map(|&id| Ok((id, self.schema[id].values_in(batch)?)));
        Ok(rows::Batch { columns: columns.collect::<Result<_>>()? })
    }

    /// Filters that must all hold, of which no two read the same column: `a > 1 AND b = 2 AND a < c` gives
    /// `a > 1 AND a < c`, and `b = 2`. They have no text.
    pub fn by_columns(&self) -> &[Self] {
        let Expr::And(terms) = &self.root else { return std::slice::from_ref(self) };
        self.by_columns.get_or_init(|| {
            let mut groups: Vec<(BTreeSet<ColumnId>, Vec<Expr>)> = Vec::new();
            for term in terms {
                let mut columns = term.columns();
                let mut together = Vec::new();
                let touched: Vec<_> = groups.extract_if(.., |(own, _)| !own.is_disjoint(&columns)).collect();
                for (own_columns, mut own_terms) in touched {
                    columns.extend(own_columns);
                    own_terms.append(&mut together);
                    together = own_terms;
                }
                together.push(term.clone());
                groups.push((columns, together));
            }
            groups.into_iter().map(|(_, terms)| Self::new(&self.schema, String::new(), Expr::And(terms))).collect()
        })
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
