//! Single values as text.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

/// The Gregorian calendar repeats after this many days, which are 400 years.
const CYCLE_DAYS: i64 = 146_097;
const DAY_MICROS: i64 = 86_400_000_000;

/// Arrow's formatter, which gives an error's text for dates past the year 262,142. A table can hold those, and the
/// largest timestamp is a common stand-in for "never".
pub(crate) struct Formatter<'a> {
    array: &'a dyn Array,
    arrow: ArrayFormatter<'a>,
}

impl<'a> Formatter<'a> {
    pub(crate) fn new(array: &'a dyn Array) -> Result<Self, ArrowError> {
        Ok(Self { array, arrow: ArrayFormatter::try_new(array, &FormatOptions::new())? })
    }

    pub(crate) fn text(&self, row: usize) -> String {
        self.arrow.value(row).try_to_string().ok().or_else(|| far_time(&self.array.slice(row, 1))).unwrap_or_default()
    }
}

/// Formats the same moment of a nearer cycle, and puts the years back. A time of day that is none is its number.
fn far_time(value: &dyn Array) -> Option<String> {
    let ticks = cast(value, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0);
    let cycle = match value.data_type() {
        DataType::Date32 => CYCLE_DAYS,
        // Only microseconds reach that far.
        DataType::Timestamp(..) => CYCLE_DAYS * DAY_MICROS,
        _ => return Some(ticks.to_string()),
    };
    let near = cast(&Int64Array::from(vec![ticks.rem_euclid(cycle)]), value.data_type()).ok()?;
    let text = ArrayFormatter::try_new(&near, &FormatOptions::new()).ok()?.value(0).try_to_string().ok()?;
    let (year, rest) = text.split_once('-')?;
    Some(format!("{:+}-{rest}", year.parse::<i64>().ok()? + 400 * ticks.div_euclid(cycle)))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn the_ends_of_time_are_written_as_java_writes_them() {
        let texts = |array: &dyn Array| [0, 1].map(|row| Formatter::new(array).unwrap().text(row));
        let times = TimestampMicrosecondArray::from(vec![i64::MIN, i64::MAX]).with_timezone("UTC");
        assert_eq!(texts(&times), ["-290308-12-21T19:59:05.224192Z", "+294247-01-10T04:00:54.775807Z"]);
        assert_eq!(texts(&Date32Array::from(vec![i32::MIN, i32::MAX])), ["-5877641-06-23", "+5881580-07-11"]);
    }
}
