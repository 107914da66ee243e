//! The row filter, a column at a time. What has no kernel here goes to [`Batch`], which works a value at a time and
//! defines what every kernel must give.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Datum};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal64Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};

use super::expr::{Comparison, Expr};
use super::function::Function;
use super::numbers::numbers;
use super::rows::Batch;
use super::set::{Border, ValueSet};
use crate::error::Result;
use crate::value::Value;

/// A kernel looks at every row, so it does not pay when fewer than one in this many are undecided.
const SPARSE: usize = 24;

/// Each border of a set costs a pass over the column. Past this many, a binary search is faster.
const MAX_BORDERS: usize = 8;

/// Those of the rows `among` for which a condition is `wanted`. A row for which it is null is in neither answer.
pub(super) fn rows_where(batch: &Batch, expr: &Expr, wanted: bool, among: &BooleanBuffer) -> Result<BooleanBuffer> {
    if among.count_set_bits() * SPARSE < among.len() {
        return value_by_value(batch, expr, wanted, among);
    }
    match (expr, wanted) {
        (Expr::Not(inner), _) => rows_where(batch, inner, !wanted, among),
        (Expr::And(terms), true) | (Expr::Or(terms) | Expr::AnyOf(terms), false) => {
            terms.iter().try_fold(among.clone(), |left, term| rows_where(batch, term, wanted, &left))
        }
        (Expr::And(terms), false) | (Expr::Or(terms) | Expr::AnyOf(terms), true) => {
            let mut undecided = among.clone();
            for term in terms {
                undecided = &undecided ^ &rows_where(batch, term, wanted, &undecided)?;
            }
            Ok(among ^ &undecided)
        }
        _ => match kernel(batch, expr)? {
            None => value_by_value(batch, expr, wanted, among),
            Some(truths) => {
                let found = if wanted { among & truths.values() } else { among & &!truths.values() };
                Ok(truths.nulls().map_or_else(|| found.clone(), |nulls| &found & nulls.inner()))
            }
        },
    }
}

fn value_by_value(batch: &Batch, expr: &Expr, wanted: bool, among: &BooleanBuffer) -> Result<BooleanBuffer> {
    let rows: Vec<u32> = among.set_indices_u32().collect();
    if rows.is_empty() {
        return Ok(among.clone());
    }
    let mut found = BooleanBufferBuilder::new(among.len());
    found.append_n(among.len(), false);
    for (&row, truth) in rows.iter().zip(batch.test(expr, &rows)?) {
        found.set_bit(row as usize, truth == Some(wanted));
    }
    Ok(found.finish())
}

/// The truth of a condition in every row, if there is a kernel for it.
fn kernel(batch: &Batch, expr: &Expr) -> Result<Option<BooleanArray>> {
    let column = |operand: &Expr| match operand {
        Expr::Column(column) => batch.columns.get(column),
        _ => None,
    };
    let values = |operand: &Expr| column(operand).cloned().or_else(|| numbers(batch, operand));
    let strings = |operand: &Expr| column(operand)?.as_string_opt::<i32>();
    Ok(match expr {
        Expr::In(operand, set) => values(operand).and_then(|array| members(&array, set)),
        Expr::IsNull(operand) => column(operand).map(|array| arrow::compute::is_null(array)).transpose()?,
        Expr::Compare(comparison, left, right) => match values(left).zip(values(right)) {
            Some((left, right)) => compared(*comparison, &left, &right)?,
            None => None,
        },
        Expr::Call(function, arguments) => match (function, &arguments[..]) {
            (Function::Matches(pattern), [text]) => {
                strings(text).map(|texts| BooleanArray::from_unary(texts, |text| pattern.0.is_match(text)))
            }
            (Function::Contains, [text, Expr::Literal(Some(Value::Text(part)))]) => {
                strings(text).map(|texts| BooleanArray::from_unary(texts, |text| text.contains(part)))
            }
            _ => None,
        },
        _ => None,
    })
}

/// Arrow orders floats by their bits, where Spark has one zero and one NaN, so they have no kernel here.
fn compared(comparison: Comparison, left: &ArrayRef, right: &ArrayRef) -> Result<Option<BooleanArray>> {
    let data_type = left.data_type();
    let is_ordered_alike = data_type.is_primitive() && !data_type.is_floating() || *data_type == DataType::Utf8;
    if data_type != right.data_type() || !is_ordered_alike {
        return Ok(None);
    }
    let compare: fn(&dyn Datum, &dyn Datum) -> _ = match (comparison.less, comparison.equal, comparison.greater) {
        (true, false, false) => cmp::lt,
        (true, true, false) => cmp::lt_eq,
        (false, true, false) => cmp::eq,
        (true, false, true) => cmp::neq,
        (false, true, true) => cmp::gt_eq,
        (false, false, true) => cmp::gt,
        _ => return Ok(None),
    };
    Ok(Some(compare(left, right)?))
}

fn members(array: &ArrayRef, set: &ValueSet) -> Option<BooleanArray> {
    Some(match array.data_type() {
        DataType::Int8 => integer_members::<Int8Type>(array, set),
        DataType::Int16 => integer_members::<Int16Type>(array, set),
        DataType::Int32 => integer_members::<Int32Type>(array, set),
        DataType::Int64 => integer_members::<Int64Type>(array, set),
        DataType::Decimal64(..) => integer_members::<Decimal64Type>(array, set),
        DataType::Decimal128(..) => integer_members::<Decimal128Type>(array, set),
        DataType::Date32 => integer_members::<Date32Type>(array, set),
        DataType::Timestamp(TimeUnit::Microsecond, _) => integer_members::<TimestampMicrosecondType>(array, set),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => integer_members::<TimestampNanosecondType>(array, set),
        DataType::Float32 => float_members::<Float32Type>(array, set),
        DataType::Float64 => float_members::<Float64Type>(array, set),
        DataType::Boolean => {
            let [holds_false, holds_true] = [false, true].map(|value| set.contains(&Value::Bool(value)));
            BooleanArray::from_unary(array.as_boolean(), |value| if value { holds_true } else { holds_false })
        }
        DataType::Utf8 => match set.only_member() {
            Some(Value::Text(member)) => BooleanArray::from_unary(array.as_string::<i32>(), |text| text == member),
            _ => BooleanArray::from_unary(array.as_string::<i32>(), |text| set.contains_text(text)),
        },
        _ => return None,
    })
}

fn integer_members<T>(array: &ArrayRef, set: &ValueSet) -> BooleanArray
where
    T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
{
    let numbers = array.as_primitive::<T>();
    if let Some(Value::Int(member)) = set.only_member()
        && let Ok(member) = T::Native::try_from(*member)
    {
        return BooleanArray::from_unary(numbers, |number| number == member);
    }
    let above = |border: &Border| {
        let value = border.value.as_int()?;
        Some(match T::Native::try_from(value) {
            Ok(value) if border.above => test_each(numbers.values(), |number| number > value),
            Ok(value) => test_each(numbers.values(), |number| number >= value),
            // The border lies beyond all numbers of this type.
            Err(_) => constant(numbers.len(), value < 0),
        })
    };
    by_borders(array, set, above)
        .unwrap_or_else(|| BooleanArray::from_unary(numbers, |number| set.contains(&Value::Int(number.into()))))
}

fn float_members<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &ArrayRef, set: &ValueSet) -> BooleanArray {
    let numbers = array.as_primitive::<T>();
    let above = |border: &Border| {
        let Value::Float(value) = border.value else { return None };
        // NaN is above every number, and no comparison with it holds. So the test is for "below".
        let below = match (value.is_nan(), border.above) {
            (true, true) => constant(numbers.len(), true),
            (true, false) => test_each(numbers.values(), |number| !number.into().is_nan()),
            (false, true) => test_each(numbers.values(), |number| number.into() <= value),
            (false, false) => test_each(numbers.values(), |number| number.into() < value),
        };
        Some(!&below)
    };
    by_borders(array, set, above)
        .unwrap_or_else(|| BooleanArray::from_unary(numbers, |number| set.contains(&Value::Float(number.into()))))
}

/// Membership flips at each border, so it is the XOR of the rows that are `above` each.
fn by_borders(
    array: &ArrayRef,
    set: &ValueSet,
    above: impl Fn(&Border) -> Option<BooleanBuffer>,
) -> Option<BooleanArray> {
    if set.borders().len() > MAX_BORDERS {
        return None;
    }
    let mut inside = constant(array.len(), set.starts_inside());
    for border in set.borders() {
        inside = &inside ^ &above(border)?;
    }
    Some(BooleanArray::new(inside, array.nulls().cloned()))
}

fn test_each<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    BooleanBuffer::collect_bool(values.len(), |row| test(values[row]))
}

fn constant(rows: usize, truth: bool) -> BooleanBuffer {
    if truth { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{RecordBatch, StringArray};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::predicate::Filter;
    use crate::schema::{Field, Schema, Type, arrow_schema};

    const INTEGERS: &[&str] = &["-128", "-1", "0", "1", "2", "5", "127"];
    const LONGS: &[&str] = &["-9223372036854775808", "-1", "0", "1", "128", "2147483648", "9223372036854775807"];
    const FLOATS: &[&str] = &["NaN", "-NaN", "-inf", "-1.5", "-0.0", "0.0", "0.1", "1", "inf"];
    const TEXTS: &[&str] = &["", "a", "ab", "b", "é", "zz"];
    const TIMES: &[&str] = &["1969-12-31", "1970-01-01", "2024-02-29"];

    /// Each kind of column twice, with the values that it takes and the literals that it is compared with.
    fn columns() -> Vec<(Field, &'static [&'static str], Vec<String>)> {
        let plain = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
        let quoted = |texts: &[&str]| texts.iter().map(|text| format!("'{text}'")).collect::<Vec<_>>();
        let numbers = [plain(INTEGERS), plain(LONGS), plain(&["0.5", "-0.0", "9223372036854775808"])].concat();
        let floats = [plain(&["-0.0", "0", "0.1", "-1.5"]), quoted(&["NaN", "Infinity", "-Infinity"])].concat();
        let kinds = [
            (Type::Byte, INTEGERS, numbers.clone()),
            (Type::Long, LONGS, numbers.clone()),
            (Type::Decimal { precision: 25, scale: 2 }, LONGS, numbers),
            (Type::Float, FLOATS, floats.clone()),
            (Type::Double, FLOATS, floats),
            (Type::String, TEXTS, quoted(TEXTS)),
            (Type::Date, TIMES, quoted(TIMES)),
            (Type::TIMESTAMP_NTZ, TIMES, quoted(TIMES)),
            (Type::Boolean, &["true", "false"][..], plain(&["true", "false"])),
        ];
        let twice = kinds.into_iter().flat_map(|kind| [kind.clone(), kind]).enumerate();
        twice.map(|(place, (ty, values, literals))| (Field::new(format!("c{place}"), ty), values, literals)).collect()
    }

    fn condition(random: &mut StdRng, depth: u32) -> String {
        let columns = columns();
        let place = random.random_range(0..columns.len());
        let (field, _, literals) = &columns[place];
        let operator = ["=", "<>", "<", "<=", ">", ">=", "<=>"].choose(random).unwrap();
        let some: Vec<_> = (0..random.random_range(2..9)).map(|_| literals.choose(random).unwrap().as_str()).collect();
        match random.random_range(0..if depth == 0 { 6 } else { 12 }) {
            0 => format!("c{place} IS NULL"),
            1 => format!("c{place} {operator} c{}", place ^ 1),
            2 => format!("c{place} IN ({})", some.join(", ")),
            3 if field.ty == Type::String => format!("c{place} LIKE '{}'", ["%b%", "%b", "_"].choose(random).unwrap()),
            3 | 4 if place < 10 => {
                let arithmetic = ["+", "-", "*", "/", "%"].choose(random).unwrap();
                let other = [format!("c{}", place ^ 1), random.random_range(-1..3).to_string()];
                let result = format!("c{place} {arithmetic} {}", other.choose(random).unwrap());
                let result = [format!("abs({result})"), format!("CAST({result} AS DOUBLE)"), result];
                let limit = [random.random_range(-1..3).to_string(), format!("c{place}")];
                format!("{} {operator} {}", result.choose(random).unwrap(), limit.choose(random).unwrap())
            }
            4 if field.ty.tick_nanos().is_some() => format!("month(c{place}) {operator} 2"),
            3 => format!("c{place} BETWEEN {} AND {}", some[0], some[1]),
            4 | 5 => format!("c{place} {operator} {}", some[0]),
            6 | 7 => format!("NOT ({})", condition(random, depth - 1)),
            8 | 9 => format!("({} OR {})", condition(random, depth - 1), condition(random, depth - 1)),
            _ => format!("({} AND {})", condition(random, depth - 1), condition(random, depth - 1)),
        }
    }

    #[test]
    fn kernels_agree_with_the_scalar_evaluator() {
        let mut random = StdRng::seed_from_u64(3);
        let fields: Vec<Field> = columns().into_iter().map(|(field, ..)| field).collect();
        let mut column = |(field, values, _): (Field, &[&str], _)| {
            let value = |_| if random.random_bool(0.1) { None } else { values.choose(&mut random).copied() };
            arrow::compute::cast(&(0..303).map(value).collect::<StringArray>(), &field.ty.to_arrow()).unwrap()
        };
        let arrays = columns().into_iter().map(&mut column).collect();
        // A slice, so that no buffer starts at a whole byte.
        let rows = RecordBatch::try_new(arrow_schema(&fields), arrays).unwrap().slice(3, 300);
        let schema = Arc::new(Schema::new(fields));
        let all: Vec<u32> = (0..300).collect();
        for _ in 0..3000 {
            let text = condition(&mut random, 3);
            let filter = Filter::parse(&text, &schema).unwrap();
            let truths = filter.columns_in(&rows).unwrap().test(&filter.root, &all).unwrap();
            let expected: BooleanBuffer = truths.into_iter().map(|truth| truth == Some(true)).collect();
            assert_eq!(*filter.matches(&rows).unwrap().values(), expected, "{text}");
            let narrow = |among, part: &Filter| part.matches_among(&rows, &among).unwrap();
            assert_eq!(filter.by_columns().iter().fold(constant(300, true), narrow), expected, "{text}");
        }
    }
}
