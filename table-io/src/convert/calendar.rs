//! Old Spark files count days before 15 October 1582 on the Julian calendar. Reading them as they
//! are would move those dates by up to ten days, and a rewrite would make that permanent.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use chrono::NaiveDate;
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::FileMetaData;
use skipping_core::error::{Error, Result};

const FIRST_GREGORIAN_DAY: i64 = -141_427;
const DAY_SECONDS: i64 = 86_400;

/// Before 1900, the old and new Java libraries also disagree on time zones.
const FIRST_DAY_OF_1900: i64 = -25_567;

/// Which of a file's values are on the Julian calendar.
#[derive(Debug, Clone, Copy, Default)]
pub struct Calendar {
    dates: bool,
    timestamps: bool,
    written_in_utc: bool,
}

impl Calendar {
    pub(crate) fn of(file: &FileMetaData) -> Self {
        let entry = |name: &str| {
            let key = format!("org.apache.spark.{name}");
            Some(file.key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref().unwrap_or(""))
        };
        let is_legacy =
            |until: &str, mark: &str| entry("version").is_some_and(|version| version < until) || entry(mark).is_some();
        let dates = is_legacy("3.0", "legacyDateTime");
        let has_int96 =
            file.schema_descr().columns().iter().any(|column| column.physical_type() == PhysicalType::INT96);
        let timestamps = if has_int96 { is_legacy("3.1", "legacyINT96") } else { dates };
        Self { dates, timestamps, written_in_utc: matches!(entry("timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z")) }
    }

    pub(crate) fn rebase_batch(self, batch: RecordBatch) -> Result<RecordBatch> {
        let (schema, columns, _) = batch.into_parts();
        Ok(RecordBatch::try_new(schema, columns.into_iter().map(|column| self.rebase(column)).collect::<Result<_>>()?)?)
    }

    /// The same dates and times on the proleptic Gregorian calendar.
    pub(super) fn rebase(self, array: ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            nested if nested.is_nested() && (self.dates || self.timestamps) => {
                let data = array.to_data();
                let children =
                    data.child_data().iter().map(|child| Ok(self.rebase(make_array(child.clone()))?.to_data()));
                let children = children.collect::<Result<_>>()?;
                make_array(data.into_builder().child_data(children).build()?)
            }
            DataType::Date32 if self.dates => Arc::new(
                array.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| rebased_day(day.into()) as i32),
            ),
            DataType::Date64 if self.dates => rebase_ticks(&array, 1000 * DAY_SECONDS, true)?,
            // Spark never rebases a timestamp without a zone.
            DataType::Timestamp(unit, Some(_)) if self.timestamps => {
                let ticks_per_second = match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                };
                rebase_ticks(&array, ticks_per_second * DAY_SECONDS, self.written_in_utc)?
            }
            _ => array,
        })
    }
}

/// Moves each value to its Gregorian day, at the same time of day.
fn rebase_ticks(array: &ArrayRef, ticks_per_day: i64, is_in_utc: bool) -> Result<ArrayRef> {
    let rebase = |ticks: i64| match ticks.div_euclid(ticks_per_day) {
        FIRST_DAY_OF_1900.. => Ok(ticks),
        day if is_in_utc => Ok(ticks.saturating_add((rebased_day(day) - day) * ticks_per_day)),
        _ => Err(Error::unsupported(
            "it holds timestamps before 1900 in Spark's legacy calendar and a local time zone; \
             rewrite it with Spark 3.1 or later in CORRECTED rebase mode",
        )),
    };
    let ticks = cast(array, &DataType::Int64)?;
    let rebased = ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(rebase)?;
    Ok(cast(&rebased, array.data_type())?)
}

/// The Gregorian day with the same year, month and day as this day has on the Julian calendar.
fn rebased_day(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Julian years that start on 1 March repeat every 1,461 days; the year 0 starts on day -719,470.
    let since_year_zero = day + 719_470;
    let year = (4 * since_year_zero + 3).div_euclid(1461);
    let day_of_year = since_year_zero - (1461 * year).div_euclid(4);
    let first_of_march = i32::try_from(year).ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    first_of_march.map_or(day, |first| i64::from(first.to_epoch_days()) + day_of_year)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn julian_days_keep_their_year_month_and_day() {
        let day = |year, month, day| i64::from(NaiveDate::from_ymd_opt(year, month, day).unwrap().to_epoch_days());
        assert_eq!(rebased_day(FIRST_GREGORIAN_DAY), day(1582, 10, 15));
        assert_eq!(rebased_day(FIRST_GREGORIAN_DAY - 1), day(1582, 10, 4));
        assert_eq!(rebased_day(day(1, 1, 1) - 2), day(1, 1, 1));
    }
}
