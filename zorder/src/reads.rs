//! How many of a [`Demand`]'s reads must open a box of rows, given only its minima, maxima and nulls.
//!
//! Values are *coordinates* here: a number is itself, a string is its place among the sample's distinct strings, and a
//! null is NaN.

use crate::demand::{Demand, KeyTest, KeyValue, Spans, Zone};
use crate::ranks::RankedKey;

/// The range of some rows on one key. It has no values while `low` is above `high`.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) low: f64,
    pub(crate) high: f64,
    pub(crate) has_nulls: bool,
}

impl Extent {
    pub(crate) const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY, has_nulls: false };

    /// `min` and `max` pass over NaN.
    #[inline]
    pub(crate) fn add(&mut self, coordinate: f64) {
        self.low = self.low.min(coordinate);
        self.high = self.high.max(coordinate);
        self.has_nulls |= coordinate.is_nan();
    }
}

/// A [`Demand`] in the coordinates of one sample.
pub(crate) struct Reads(Vec<(f64, Vec<Test>)>);

struct Test {
    key: usize,
    nulls: bool,
    spans: Vec<PlacedSpans>,
}

struct PlacedSpans {
    count: i32,
    lows: Vec<PlacedZone>,
    highs: Vec<PlacedZone>,
}

struct PlacedZone {
    share: f64,
    from: f64,
    to: f64,
    /// The width of one value: 1 where values can be counted, and 0 for floats.
    unit: f64,
}

impl Reads {
    pub(crate) fn new(mut demand: Demand, keys: &[RankedKey]) -> Self {
        for (place, key) in keys.iter().enumerate() {
            demand.advance(place, key.newest());
        }
        let placed = |test: &KeyTest| {
            let key = keys.get(test.key)?;
            let spans: Vec<_> = test.spans.iter().map(|spans| PlacedSpans::new(spans, key)).collect();
            // Strings cannot be moved along, so rows past all that a moving test knows are taken to pass it.
            let is_overtaken = test.moves
                && demand.newest.get(test.key) == Some(&None)
                && spans.iter().flat_map(|spans| &spans.highs).all(|zone| zone.to < 0.0)
                && spans.iter().any(|spans| !spans.highs.is_empty());
            (!is_overtaken).then_some(Test { key: test.key, nulls: test.nulls, spans })
        };
        let patterns = demand.patterns.iter();
        Self(patterns.map(|pattern| (pattern.reads, pattern.tests.iter().filter_map(placed).collect())).collect())
    }

    /// The reads that cannot skip rows with these extents.
    pub(crate) fn of(&self, extents: &[Extent]) -> f64 {
        let chance = |tests: &[Test]| tests.iter().map(|test| test.chance(extents[test.key])).product::<f64>();
        self.0.iter().map(|(reads, tests)| reads * chance(tests)).sum()
    }
}

impl Test {
    fn chance(&self, extent: Extent) -> f64 {
        if self.nulls && extent.has_nulls {
            return 1.0;
        }
        if extent.low > extent.high {
            return 0.0;
        }
        let all_miss = self.spans.iter().map(|spans| spans.chance_to_miss(extent).powi(spans.count));
        1.0 - all_miss.product::<f64>()
    }
}

impl PlacedSpans {
    fn new(spans: &Spans, key: &RankedKey) -> Self {
        let placed = |zones: &[Zone]| zones.iter().map(|zone| PlacedZone::new(zone, key)).collect();
        let highs = spans.highs.as_ref().unwrap_or(&spans.lows);
        Self { count: spans.count as i32, lows: placed(&spans.lows), highs: placed(highs) }
    }

    /// A span misses if it begins above the extent or ends below it. It cannot do both, so the chances add up, and it
    /// does not matter which begin goes with which end.
    fn chance_to_miss(&self, extent: Extent) -> f64 {
        let begins_above: f64 = self.lows.iter().map(|zone| zone.share_beyond(zone.to - extent.high)).sum();
        let ends_below: f64 = self.highs.iter().map(|zone| zone.share_beyond(extent.low - zone.from)).sum();
        (begins_above + ends_below).clamp(0.0, 1.0)
    }
}

impl PlacedZone {
    fn new(Zone(share, from, to): &Zone, key: &RankedKey) -> Self {
        let coordinate = |value: &KeyValue| match value {
            KeyValue::Number(number) => *number,
            KeyValue::Text(text) => key.coordinate_of_bytes(text.as_bytes()),
            KeyValue::Bytes(bytes) => key.coordinate_of_bytes(bytes),
        };
        let unit = if key.is_float { 0.0 } else { 1.0 };
        let (mut from, mut to) = (coordinate(from), coordinate(to));
        if !key.is_float && from.ceil() <= to.floor() {
            (from, to) = (from.ceil(), to.floor());
        }
        Self { share: *share, from, to, unit }
    }

    /// The share of all constants that lie in the outermost `length` of the zone. Of the integers 1 to 10, those above
    /// 7 are the outermost 3.
    fn share_beyond(&self, length: f64) -> f64 {
        if length <= 0.0 {
            return 0.0;
        }
        let width = self.to - self.from;
        if length > width { self.share } else { self.share * length / (width + self.unit) }
    }
}
