//! The row filter, a value at a time. Each term of an AND or OR sees only the rows that are still undecided.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;

use super::cannot_evaluate;
use super::expr::Expr;
use crate::error::{Error, Result};
use crate::schema::ColumnId;
use crate::value::{Value, values_of};

/// The columns that a condition reads.
pub(super) struct Batch {
    pub(super) columns: HashMap<ColumnId, ArrayRef>,
}

/// One value for each selected row, or a single one for them all.
struct Vector(Vec<Option<Value>>);

impl Vector {
    fn at(&self, place: usize) -> Option<&Value> {
        self.0[if self.0.len() == 1 { 0 } else { place }].as_ref()
    }
}

impl Batch {
    /// `rows` ascend without repeats, here and below.
    fn column(&self, column: ColumnId, rows: &[u32]) -> Result<ArrayRef> {
        let array = self.columns.get(&column).ok_or_else(|| Error::internal("a filter column was not read"))?;
        Ok(if rows.len() == array.len() {
            array.clone()
        } else {
            take(array, &UInt32Array::from(rows.to_vec()), None)?
        })
    }

    pub(super) fn test(&self, expr: &Expr, rows: &[u32]) -> Result<Vec<Option<bool>>> {
        let places = 0..rows.len();
        Ok(match expr {
            Expr::In(operand, set) => {
                let operand = self.evaluate(operand, rows)?;
                places.map(|place| Some(set.contains(operand.at(place)?))).collect()
            }
            Expr::Compare(comparison, left, right) => {
                let left = self.evaluate(left, rows)?;
                let right = self.evaluate(right, rows)?;
                places.map(|place| Some(comparison.holds(left.at(place)?.compare(right.at(place)?)))).collect()
            }
            Expr::IsNull(operand) => {
                let operand = self.evaluate(operand, rows)?;
                places.map(|place| Some(operand.at(place).is_none())).collect()
            }
            Expr::Not(inner) => self.test(inner, rows)?.into_iter().map(|truth| Some(!truth?)).collect(),
            Expr::And(terms) => self.junction(terms, false, rows)?,
            Expr::Or(terms) | Expr::AnyOf(terms) => self.junction(terms, true, rows)?,
            Expr::Unknown(name) => return Err(cannot_evaluate(name)),
            Expr::Column(_) | Expr::Literal(_) | Expr::Call(..) | Expr::Coalesce(_) | Expr::Case(..) => {
                let values = self.evaluate(expr, rows)?;
                places.map(|place| Some(*values.at(place)? == Value::Bool(true))).collect()
            }
        })
    }

    fn junction(&self, terms: &[Expr], decisive: bool, rows: &[u32]) -> Result<Vec<Option<bool>>> {
        let mut results = vec![Some(!decisive); rows.len()];
        let mut undecided: Vec<usize> = (0..rows.len()).collect();
        for term in terms {
            if undecided.is_empty() {
                break;
            }
            let truths = self.test(term, &undecided.iter().map(|&place| rows[place]).collect::<Vec<_>>())?;
            for (&place, truth) in undecided.iter().zip(truths).filter(|(_, truth)| *truth != Some(!decisive)) {
                results[place] = truth;
            }
            undecided.retain(|&place| results[place] != Some(decisive));
        }
        Ok(results)
    }

    fn evaluate(&self, expr: &Expr, rows: &[u32]) -> Result<Vector> {
        let all = |exprs: &[Expr]| exprs.iter().map(|expr| self.evaluate(expr, rows)).collect::<Result<Vec<_>>>();
        let places = 0..rows.len();
        Ok(Vector(match expr {
            Expr::Column(column) => values_of(&self.column(*column, rows)?).collect(),
            Expr::Literal(value) => vec![value.clone()],
            Expr::Call(function, arguments) => {
                let arguments = all(arguments)?;
                let mut present = Vec::new();
                let call = |place| {
                    present.clear();
                    present.extend(arguments.iter().map_while(|argument| argument.at(place)));
                    (present.len() == arguments.len()).then(|| function.apply(&present))?
                };
                places.map(call).collect()
            }
            Expr::Coalesce(choices) => {
                let choices = all(choices)?;
                places.map(|place| choices.iter().find_map(|choice| choice.at(place)).cloned()).collect()
            }
            Expr::Case(branches, otherwise) => {
                let otherwise = self.evaluate(otherwise, rows)?;
                let mut results: Vec<_> = places.map(|place| otherwise.at(place).cloned()).collect();
                for (when, then) in branches.iter().rev() {
                    let taken = self.test(when, rows)?;
                    let then = self.evaluate(then, rows)?;
                    for place in (0..rows.len()).filter(|&place| taken[place] == Some(true)) {
                        results[place] = then.at(place).cloned();
                    }
                }
                results
            }
            condition => self.test(condition, rows)?.into_iter().map(|truth| truth.map(Value::Bool)).collect(),
        }))
    }
}
