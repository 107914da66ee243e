//! Durations as Spark reads them in a property: `30 days`, `interval 1 week`, `1 day 12 hours`, `1.5 seconds`.

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Each unit in microseconds, from the largest down.
const UNITS: [(&str, i64); 7] = [
    ("week", 7 * DAY),
    ("day", DAY),
    ("hour", 3600 * SECOND),
    ("minute", 60 * SECOND),
    ("second", SECOND),
    ("millisecond", 1000),
    ("microsecond", 1),
];

/// The same duration as `interval N unit`, the one form that delta-rs reads too. `text` is in lower case.
pub(crate) fn respelled(text: &str) -> Option<String> {
    let mut words = text.split_whitespace().peekable();
    words.next_if_eq(&"interval");
    let mut months = 0i64;
    let mut micros = 0i64;
    let mut last_unit = None;
    while let Some(word) = words.next() {
        // A sign may stand apart from its number.
        let amount = if matches!(word, "+" | "-") { format!("{word}{}", words.next()?) } else { word.to_owned() };
        let unit = words.next()?;
        match unit.strip_suffix('s').unwrap_or(unit) {
            "year" => months = months.checked_add(amount.parse::<i64>().ok()?.checked_mul(12)?)?,
            "month" => months = months.checked_add(amount.parse().ok()?)?,
            name => {
                let place = UNITS.iter().position(|(own, _)| *own == name)?;
                micros = micros.checked_add(in_micros(&amount, UNITS[place].1)?)?;
                last_unit = Some(place);
            }
        }
    }
    if months != 0 || micros < 0 {
        return None;
    }
    // The unit that was typed stays, where it measures the whole.
    let (name, length) = UNITS[last_unit?..].iter().find(|(_, length)| micros % length == 0)?;
    let count = micros / length;
    Some(format!("interval {count} {name}{}", if count == 1 { "" } else { "s" }))
}

/// Only seconds take a fraction, of up to nine digits. Those past the sixth are dropped.
fn in_micros(amount: &str, unit: i64) -> Option<i64> {
    let Some((whole, fraction)) = amount.split_once('.') else { return amount.parse::<i64>().ok()?.checked_mul(unit) };
    let has_digit = amount.contains(|character: char| character.is_ascii_digit());
    if unit != SECOND || !has_digit || fraction.len() > 9 || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    format!("{whole}{fraction:0<6.6}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_spark_takes_gets_one_spelling() {
        for (typed, stored) in [
            ("30 days", "interval 30 days"),
            ("interval 1 weeks", "interval 1 week"),
            ("interval\t7  day", "interval 7 days"),
            ("1 day 12 hours", "interval 36 hours"),
            ("12 hours + 1 day", "interval 36 hours"),
            ("2 weeks -1 day", "interval 13 days"),
            ("1.5 seconds", "interval 1500 milliseconds"),
            ("1 year -12 months 0 hours", "interval 0 hours"),
        ] {
            assert_eq!(respelled(typed).as_deref(), Some(stored), "{typed}");
        }
    }

    #[test]
    fn what_spark_refuses_is_refused() {
        let overflowing = "99999999999 weeks";
        for typed in [
            "",
            "interval",
            "interval 7 dayss",
            "7days",
            "7",
            "1 month",
            "-1 day",
            "1.5 days",
            ". seconds",
            overflowing,
        ] {
            assert_eq!(respelled(typed), None, "{typed}");
        }
    }
}
