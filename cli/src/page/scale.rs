//! An axis on which equal lengths hold about equal numbers of rows, so that skew and text draw well.

use operations::api::{Outline, Type, Value};
use skipping_core::predicate::Span;

const LABEL_LENGTH: usize = 10;

/// Rows are taken to lie evenly within each file's range.
pub(super) struct Scale {
    ty: Type,
    /// The bytes that all text on the axis starts with.
    prefix: Vec<u8>,
    ranges: Vec<[f64; 2]>,
    /// The ranges' ends, ascending.
    ends: Vec<Value>,
}

pub(super) fn of_columns(outline: &Outline) -> Vec<Scale> {
    let scale = |(axis, column): (usize, &operations::api::Column)| {
        let known =
            outline.boxes.iter().filter_map(|file| file.ranges[axis].clone()).filter_map(|(low, high)| low.zip(high));
        let is_finite = |end: &Value| !matches!(end, Value::Float(number) if !number.is_finite());
        let ranges: Vec<[Value; 2]> = known.map(<[Value; 2]>::from).filter(|ends| ends.iter().all(is_finite)).collect();
        let mut ends = ranges.concat();
        ends.sort_by(Value::compare);
        let prefix = ends.first().zip(ends.last()).map_or(&[][..], |(first, last)| first.shared_prefix(last)).to_vec();
        let scale = Scale { ty: column.field.ty.clone(), prefix, ranges: Vec::new(), ends };
        Scale { ranges: ranges.iter().map(|ends| ends.each_ref().map(|end| scale.number(end))).collect(), ..scale }
    };
    outline.columns.iter().enumerate().map(scale).collect()
}

impl Scale {
    fn number(&self, value: &Value) -> f64 {
        value.to_number(&self.prefix)
    }

    /// Where a span lies, from 0 to 1. An end that is not known is the axis's own.
    pub(super) fn place(&self, (low, high): &Span) -> [f64; 2] {
        let share_below = |value: &Value, counts_equal: bool| {
            let number = self.number(value);
            let share = |&[low, high]: &[f64; 2]| match low < high {
                true => ((number - low) / (high - low)).clamp(0.0, 1.0),
                false => f64::from(u8::from(number > low || counts_equal && number == low)),
            };
            (!self.ranges.is_empty()).then(|| self.ranges.iter().map(share).sum::<f64>() / self.ranges.len() as f64)
        };
        [
            low.as_ref().and_then(|low| share_below(low, false)).unwrap_or(0.0),
            high.as_ref().and_then(|high| share_below(high, true)).unwrap_or(1.0),
        ]
    }

    /// A few values, well apart, with their places.
    pub(super) fn ticks(&self) -> Vec<(f64, String)> {
        let middle = |end: &Value| self.place(&(Some(end.clone()), Some(end.clone()))).iter().sum::<f64>() / 2.0;
        let mut ticks: Vec<(f64, String)> = Vec::new();
        for wanted in [0.0, 0.24, 0.49, 0.74, 1.0] {
            let Some(end) = self.ends.get(self.ends.partition_point(|end| middle(end) < wanted)).or(self.ends.last())
            else {
                break;
            };
            if ticks.last().is_none_or(|(place, _)| middle(end) - place > 0.18) {
                ticks.push((middle(end), self.label(end)));
            }
        }
        ticks
    }

    /// A time keeps its date, a number its size, and text the part in which the axis's values differ.
    fn label(&self, value: &Value) -> String {
        let text = value.to_text(&self.ty).unwrap_or_default();
        let cut = |skipped: usize, length: usize| text.chars().skip(skipped).take(length).collect::<String>();
        let length = text.chars().count();
        let shared = String::from_utf8_lossy(&self.prefix).chars().count();
        match (value, text.parse::<f64>()) {
            _ if length <= LABEL_LENGTH || matches!(self.ty, Type::Timestamp { .. } | Type::Time) => {
                cut(0, LABEL_LENGTH)
            }
            (Value::Int(_) | Value::Float(_), Ok(number)) => format!("{number:.4e}"),
            (Value::Text(_), _) if shared > 2 && length < shared + LABEL_LENGTH => {
                format!("…{}", cut(length + 1 - LABEL_LENGTH, LABEL_LENGTH))
            }
            (Value::Text(_), _) if shared > 2 => format!("…{}…", cut(shared, LABEL_LENGTH - 2)),
            _ => format!("{}…", cut(0, LABEL_LENGTH - 1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_never_another_value() {
        let text = |text: &str| Value::Text(text.into());
        for (ty, prefix, value, label) in [
            (Type::Long, "", Value::Int(1_700_004_999_000), "1.7000e12"),
            (Type::Double, "", Value::Float(1.123_356_78e-8), "1.1234e-8"),
            (Type::Long, "", Value::Int(42), "42"),
            (Type::String, "", text("Saarbrücken"), "Saarbrück…"),
            (Type::String, "https://a.example/", text("https://a.example/17"), "…xample/17"),
            (Type::String, "https://a.example/", text("https://a.example/17/and/more"), "…17/and/m…"),
        ] {
            assert_eq!(Scale { ty, prefix: prefix.into(), ranges: Vec::new(), ends: Vec::new() }.label(&value), label);
        }
    }
}
