//! Points in time as nanoseconds since 1970 in UTC, on the proleptic Gregorian calendar.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;

pub(crate) fn to_calendar(nanos: i128) -> Option<NaiveDateTime> {
    let seconds = i64::try_from(nanos.div_euclid(SECOND)).ok()?;
    Some(DateTime::from_timestamp(seconds, nanos.rem_euclid(SECOND) as u32)?.naive_utc())
}

pub(crate) fn from_calendar(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * SECOND + i128::from(time.nanosecond())
}

/// Reads `2020-01-02`, `2020-1-2 03:04` or `+12345-01-02T03:04:05.678-03:00` as the clock's reading
/// and the offset from UTC.
pub(crate) fn parse_timestamp(text: &str) -> Option<(i128, i128)> {
    let (date, rest) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let (sign, date) = date.strip_prefix('-').map_or((1, date.strip_prefix('+').unwrap_or(date)), |date| (-1, date));
    let mut parts = date.split('-');
    let year = sign * number(parts.next()?, 4..=6)? as i32;
    let mut next_part = || parts.next().map_or(Some(1), |part| number(part, 1..=2));
    let date = NaiveDate::from_ymd_opt(year, next_part()?, next_part()?)?;
    if parts.next().is_some() {
        return None;
    }
    let midnight = from_calendar(date.and_time(NaiveTime::MIN));

    let rest = rest.trim_start();
    let (clock, zone) = rest.split_at(rest.find(|c| !matches!(c, '0'..='9' | ':' | '.')).unwrap_or(rest.len()));
    let clock = if clock.is_empty() { 0 } else { parse_clock(clock)? };
    Some((midnight + clock, parse_offset(zone.trim_start())?))
}

/// Reads `03`, `03:04` or `03:04:05.678`.
pub(crate) fn parse_clock(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = whole.split(':');
    let mut next_part = || parts.next().map_or(Some(0), |part| number(part, 1..=2));
    let clock = NaiveTime::from_hms_opt(next_part()?, next_part()?, next_part()?)?;
    if parts.next().is_some() {
        return None;
    }
    let nanos = number(&format!("{fraction:0<9.9}"), 9..=9)?;
    Some(i128::from(clock.num_seconds_from_midnight()) * SECOND + i128::from(nanos))
}

fn parse_offset(zone: &str) -> Option<i128> {
    let zone = ["UTC", "GMT", "Z", "z"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    let (sign, size) = match zone.split_at_checked(1) {
        None if zone.is_empty() => return Some(0),
        Some(("+", size)) => (1, size),
        Some(("-", size)) => (-1, size),
        _ => return None,
    };
    let compact = if size.len() == 4 && !size.contains(':') { size.split_at_checked(2) } else { None };
    Some(
        sign * compact
            .map_or_else(|| parse_clock(size), |(hours, minutes)| parse_clock(&format!("{hours}:{minutes}")))?,
    )
}

fn number(text: &str, length: std::ops::RangeInclusive<usize>) -> Option<u32> {
    (length.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

/// Moves by calendar months; a day past the end of the month becomes its last day.
pub(crate) fn add_months(nanos: i128, months: i32) -> Option<i128> {
    let time = to_calendar(nanos)?;
    let step = Months::new(months.unsigned_abs());
    Some(from_calendar(if months < 0 { time.checked_sub_months(step)? } else { time.checked_add_months(step)? }))
}

/// A unit of the calendar or the clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Twelve months.
    Year,
    /// Three months.
    Quarter,
    /// A calendar month.
    Month,
    /// Seven days.
    Week,
    /// 24 hours.
    Day,
    /// 60 minutes.
    Hour,
    /// 60 seconds.
    Minute,
    /// A second.
    Second,
    /// A thousandth of a second.
    Millisecond,
    /// A millionth of a second.
    Microsecond,
}

impl Unit {
    /// The unit with a name as SQL spells it, singular or plural.
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().trim_end_matches('s') {
            "year" | "yyyy" | "yy" => Self::Year,
            "quarter" => Self::Quarter,
            "month" | "mm" | "mon" => Self::Month,
            "week" => Self::Week,
            "day" | "dd" | "dayofmonth" => Self::Day,
            "hour" => Self::Hour,
            "minute" => Self::Minute,
            "second" => Self::Second,
            "millisecond" => Self::Millisecond,
            "microsecond" => Self::Microsecond,
            _ => return None,
        })
    }

    /// The unit's length in months and nanoseconds, of which one is zero.
    pub(crate) fn length(self) -> (i32, i128) {
        match self {
            Self::Year => (12, 0),
            Self::Quarter => (3, 0),
            Self::Month => (1, 0),
            Self::Week => (0, 7 * DAY),
            Self::Day => (0, DAY),
            Self::Hour => (0, 3600 * SECOND),
            Self::Minute => (0, 60 * SECOND),
            Self::Second => (0, SECOND),
            Self::Millisecond => (0, 1_000_000),
            Self::Microsecond => (0, 1000),
        }
    }

    /// The start of the unit that holds this time. Weeks start on Monday.
    pub(crate) fn truncate(self, nanos: i128) -> Option<i128> {
        const A_MONDAY: i128 = 4 * DAY;
        match self.length() {
            (0, length) => nanos.checked_sub(nanos.checked_sub(A_MONDAY)?.rem_euclid(length)),
            (months, _) => {
                let time = to_calendar(nanos)?;
                let month = time.month0() - time.month0() % months.unsigned_abs() + 1;
                Some(from_calendar(NaiveDate::from_ymd_opt(time.year(), month, 1)?.and_time(NaiveTime::MIN)))
            }
        }
    }

    /// The unit's number, as SQL's `year`, `month` or `hour` gives it.
    pub(crate) fn extract(self, nanos: i128) -> Option<i128> {
        let time = to_calendar(nanos)?;
        Some(match self {
            Self::Year => time.year().into(),
            Self::Quarter => time.quarter().into(),
            Self::Month => time.month().into(),
            Self::Day => time.day().into(),
            Self::Hour => time.hour().into(),
            Self::Minute => time.minute().into(),
            Self::Second => time.second().into(),
            Self::Week | Self::Millisecond | Self::Microsecond => return None,
        })
    }

    /// The unit inside which [`Self::extract`] never falls.
    pub(crate) fn cycle(self) -> Option<Self> {
        match self {
            Self::Quarter | Self::Month => Some(Self::Year),
            Self::Day => Some(Self::Month),
            Self::Hour => Some(Self::Day),
            Self::Minute => Some(Self::Hour),
            Self::Second => Some(Self::Minute),
            _ => None,
        }
    }
}
