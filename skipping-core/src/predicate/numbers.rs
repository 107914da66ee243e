//! Arithmetic on whole columns, as 64-bit integers or doubles. Whatever does not fit them is left to the scalar
//! evaluator, which works exactly: an overflow, a division by zero, or a decimal with a fraction.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Float64Array, Int64Array, Scalar};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

use super::expr::Expr;
use super::function::{Arithmetic, Function};
use super::rows::Batch;
use crate::value::Value;

/// The values of an expression in every row, if they can be computed so.
pub(super) fn numbers(batch: &Batch, expr: &Expr) -> Option<ArrayRef> {
    match expr {
        Expr::Column(column) => {
            let array = batch.columns.get(column)?;
            match array.data_type() {
                DataType::Float32 | DataType::Float64 => cast(array, &DataType::Float64).ok(),
                DataType::Date32 | DataType::Timestamp(..) => cast(array, &DataType::Int64).ok(),
                other if other.is_signed_integer() => cast(array, &DataType::Int64).ok(),
                _ => None,
            }
        }
        Expr::Call(function, arguments) => match (function, &arguments[..]) {
            (Function::Exact(operator, [0, 0, 0]), [left, right]) if *operator != Arithmetic::Divide => {
                arithmetic(batch, *operator, left, right)
            }
            (Function::Float(operator), [left, right]) => {
                // Arrow's division by zero gives infinity, and Spark's null.
                let divides = matches!(operator, Arithmetic::Divide | Arithmetic::Remainder);
                let is_safe = !divides || matches!(right, Expr::Literal(Some(Value::Float(by))) if *by != 0.0);
                if is_safe { arithmetic(batch, *operator, left, right) } else { None }
            }
            (_, [only]) => of_integers(function, numbers(batch, only)?.as_primitive_opt::<Int64Type>()?),
            _ => None,
        },
        _ => None,
    }
}

fn arithmetic(batch: &Batch, operator: Arithmetic, left: &Expr, right: &Expr) -> Option<ArrayRef> {
    let operand = |expr: &Expr| -> Option<Box<dyn Datum>> {
        Some(match expr {
            Expr::Literal(Some(Value::Int(number))) => Box::new(Int64Array::new_scalar(i64::try_from(*number).ok()?)),
            Expr::Literal(Some(Value::Float(number))) => Box::new(Scalar::new(Float64Array::from(vec![*number]))),
            _ => Box::new(numbers(batch, expr)?),
        })
    };
    let (left, right) = (operand(left)?, operand(right)?);
    let are_both_constant = left.get().1 && right.get().1;
    let compute = match operator {
        _ if are_both_constant => return None,
        Arithmetic::Add => numeric::add,
        Arithmetic::Subtract => numeric::sub,
        Arithmetic::Multiply => numeric::mul,
        Arithmetic::Divide => numeric::div,
        Arithmetic::Remainder => numeric::rem,
    };
    compute(&*left, &*right).ok()
}

/// A function of one integer, date or time, if its results are numbers.
fn of_integers(function: &Function, integers: &Int64Array) -> Option<ArrayRef> {
    let apply = |integer: i64| function.apply(&[&Value::Int(integer.into())]);
    match apply(integers.iter().flatten().next()?)? {
        Value::Int(_) => {
            let result = |integer| apply(integer).and_then(|value| i64::try_from(value.as_int()?).ok()).ok_or(());
            Some(Arc::new(integers.try_unary::<_, Int64Type, ()>(result).ok()?))
        }
        Value::Float(_) => {
            let result = |integer| if let Some(Value::Float(number)) = apply(integer) { Ok(number) } else { Err(()) };
            Some(Arc::new(integers.try_unary::<_, Float64Type, ()>(result).ok()?))
        }
        _ => None,
    }
}
