//! How well a layout separates one column.

use std::cmp::Ordering;

/// The mean number of ranges that contain an end point of a range: about how many files a lookup of
/// one value has to open. It is 1 when no two overlap, and their count when all are alike.
///
/// Each range is (low, high), both included. Returns `None` without ranges.
pub fn overlap_depth<T>(ranges: &[(T, T)], order: impl Fn(&T, &T) -> Ordering) -> Option<f64> {
    let (mut lows, mut highs): (Vec<&T>, Vec<&T>) = ranges.iter().map(|(low, high)| (low, high)).unzip();
    lows.sort_by(|a, b| order(a, b));
    highs.sort_by(|a, b| order(a, b));
    let containing = |point: &&T| {
        let begun = lows.partition_point(|low| order(low, point).is_le());
        begun.saturating_sub(highs.partition_point(|high| order(high, point).is_lt()))
    };
    let total: usize = lows.iter().chain(&highs).map(containing).sum();
    (!ranges.is_empty()).then(|| total as f64 / (2 * ranges.len()) as f64)
}
