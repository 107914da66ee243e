//! Where a constant lies among a column's values, too coarsely to give the constant back.
//!
//! A *rank* is one of 42 stretches between the column's least and greatest value: each a 32nd of the way, but halving
//! toward both ends down to a 1,024th, where "recent" and "largest" are told apart. It does not depend on the layout.

use skipping_core::predicate::ValueRange;
use skipping_core::value::Value;

const EVEN_RANKS: u8 = 32;
const HALVINGS: u8 = 5;
pub(crate) const TOP_RANK: u8 = EVEN_RANKS + 2 * HALVINGS - 1;

/// The share of the way at which a rank begins. Records store ranks, so this must never change.
pub(crate) fn start_of(rank: u8) -> f64 {
    match rank {
        0 => 0.0,
        _ if rank <= HALVINGS => 0.5f64.powi(i32::from(HALVINGS + 1 - rank)) / f64::from(EVEN_RANKS),
        _ if rank < EVEN_RANKS + HALVINGS => f64::from(rank - HALVINGS) / f64::from(EVEN_RANKS),
        _ => 1.0 - start_of(TOP_RANK.saturating_sub(rank - 1)),
    }
}

/// The way from a column's least value to its greatest.
pub(crate) struct Axis {
    least: Value,
    greatest: Value,
}

impl Axis {
    pub(crate) fn between(least: Value, greatest: Value) -> Option<Self> {
        let axis = Self { least, greatest };
        (axis.length() > 0.0 && axis.length().is_finite()).then_some(axis)
    }

    /// `None` unless the range has both bounds.
    pub(crate) fn over(range: ValueRange) -> Option<Self> {
        Self::between(range.low?, range.high?)
    }

    fn number(&self, value: &Value) -> f64 {
        value.to_number(self.least.shared_prefix(&self.greatest))
    }

    fn length(&self) -> f64 {
        self.number(&self.greatest) - self.number(&self.least)
    }

    /// The share of the way at which a value lies.
    pub(crate) fn share_of(&self, value: &Value) -> f64 {
        (self.number(value) - self.number(&self.least)) / self.length()
    }

    pub(crate) fn rank_of(&self, value: &Value) -> u8 {
        let share = self.share_of(value);
        (1..=TOP_RANK).take_while(|&rank| start_of(rank) <= share).count() as u8
    }

    /// The number that lies this share of the way; `None` for other types.
    pub(crate) fn number_at(&self, share: f64) -> Option<Value> {
        let number = self.number(&self.least) + share * self.length();
        match self.least {
            Value::Int(_) => Some(Value::Int(number.round() as i128)),
            Value::Float(_) => Some(Value::Float(number)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_keep_their_stored_meaning() {
        let starts = [0, 1, 5, 6, 21, 36, 37, 41, 42].map(|rank| start_of(rank) * 1024.0);
        assert_eq!(starts, [0.0, 1.0, 16.0, 32.0, 512.0, 992.0, 1008.0, 1023.0, 1024.0]);
        let axis = Axis::between(Value::Int(1000), Value::Int(2024)).unwrap();
        assert_eq!([0, 1000, 1512, 1543, 2024, 9999].map(|n| axis.rank_of(&Value::Int(n))), [0, 0, 21, 21, 41, 41]);
    }
}
