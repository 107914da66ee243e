//! The cut that saves the queries most.
//!
//! A tree with N leaves has log2(N) bits to spend on each row, and a cut spends the entropy of its two shares. So cuts
//! are compared by what they save for each bit: one that sets a few hot rows apart costs the others almost nothing.

use std::cmp::Ordering;

use crate::reads::{Extent, Reads};

/// The most rows that a cut is judged on.
pub(crate) const MAX_POINTS: usize = 1 << 14;
/// Borders between parts that are tried at even distances. More are tried near both ends.
const EVEN_BORDERS: usize = 16;
/// A cut that saves less than this share of the reads for each bit is not worth leaving the even split for.
const MIN_GAIN: f64 = 0.002;
/// A side is taken to be narrower on another key only if chance would make it look so this seldom.
const MAX_CHANCE: f64 = 0.001;

/// Some rows as coordinates, one key after another within each row.
pub(crate) struct Points {
    keys: usize,
    coordinates: Vec<f64>,
}

/// Where to cut.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub(crate) key: usize,
    /// The key that orders the rows of a run that is cut.
    pub(crate) tie_key: usize,
    pub(crate) left_parts: usize,
    /// The first point on the right, if the cut lies at the edge of its run. Otherwise the parts are of equal size.
    pub(crate) edge: Option<usize>,
    gain: f64,
}

/// A place to cut the points, once they are in the order of a key.
#[derive(Clone, Copy)]
struct Border {
    left_points: usize,
    left_parts: usize,
    is_edge: bool,
}

/// What the points are to become.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub(crate) count: usize,
    /// The share of the rows in each part but the last, which may be shorter.
    pub(crate) share: f64,
    /// How many parts go left of a run's edge at this share of the rows, if both sides then have acceptable sizes.
    pub(crate) left_of: &'a dyn Fn(f64) -> Option<usize>,
}

/// The search for one cut.
pub(crate) struct CutSearch<'a> {
    reads: &'a Reads,
    points: &'a Points,
    parts: Parts<'a>,
    /// For each key, the points in its order with nulls first, and how many are null.
    orders: Vec<(Vec<u32>, usize)>,
    whole: Vec<Extent>,
    reads_of_whole: f64,
}

impl Points {
    pub(crate) fn new(keys: usize, rows: &[u32], coordinate: impl Fn(usize, u32) -> f64) -> Self {
        let coordinate = &coordinate;
        let coordinates = rows.iter().flat_map(|&row| (0..keys).map(move |key| coordinate(key, row))).collect();
        Self { keys, coordinates }
    }

    fn len(&self) -> usize {
        self.coordinates.len() / self.keys
    }

    fn row(&self, point: u32) -> &[f64] {
        &self.coordinates[point as usize * self.keys..][..self.keys]
    }

    /// Integers in the order of the coordinates, with nulls first.
    fn sort_key(&self, point: u32, key: usize) -> i64 {
        let coordinate = self.row(point)[key];
        let magnitude = coordinate.abs().to_bits() as i64;
        match coordinate.partial_cmp(&0.0) {
            None => i64::MIN,
            Some(Ordering::Less) => -magnitude,
            Some(_) => magnitude,
        }
    }

    fn in_order_of(&self, key: usize) -> Vec<u32> {
        let mut keyed: Vec<(i64, u32)> =
            (0..self.len() as u32).map(|point| (self.sort_key(point, key), point)).collect();
        // Equal values keep no order, which would be that of an earlier cut and would not hold for the real rows.
        keyed.sort_unstable_by_key(|&(value, point)| (value, point.wrapping_mul(0x9e37_79b9)));
        keyed.into_iter().map(|(_, point)| point).collect()
    }

    fn widen(&self, extents: &mut [Extent], points: &[u32]) {
        for &point in points {
            extents.iter_mut().zip(self.row(point)).for_each(|(extent, &coordinate)| extent.add(coordinate));
        }
    }
}

impl<'a> CutSearch<'a> {
    /// The best way to cut `points` into `parts`, if the queries care.
    pub(crate) fn run(reads: &'a Reads, points: &'a Points, parts: Parts<'a>) -> Option<Choice> {
        let with_null_count = |key: usize| {
            let order = points.in_order_of(key);
            let nulls = order.partition_point(|&point| points.row(point)[key].is_nan());
            (order, nulls)
        };
        let orders: Vec<_> = (0..points.keys).map(with_null_count).collect();
        let mut whole = vec![Extent::EMPTY; points.keys];
        points.widen(&mut whole, &orders.first()?.0);
        let reads_of_whole = reads.of(&whole);
        let search = Self { reads, points, parts, orders, whole, reads_of_whole };

        let on_each_key = (0..points.keys).filter_map(|key| search.best_in(&search.orders[key].0, key, key));
        let best = best_of(on_each_key).filter(|best| best.gain > MIN_GAIN * reads_of_whole)?;
        Some(search.with_best_tie_key(best))
    }

    /// A cut through a run can narrow a second key as well.
    fn with_best_tie_key(&self, choice: Choice) -> Choice {
        let order = &self.orders[choice.key].0;
        let run = self.run_at(order, choice.key, self.points_in(choice.left_parts));
        if choice.edge.is_some() || run.len() * self.parts.count * 4 < order.len() {
            return choice;
        }
        let with_tie_key = |tie_key: usize| {
            let mut order = order.clone();
            order[run.clone()].sort_by_cached_key(|&point| self.points.sort_key(point, tie_key));
            self.best_in(&order, choice.key, tie_key)
        };
        let others = (0..self.points.keys).filter(|&key| key != choice.key).filter_map(with_tie_key);
        best_of([choice].into_iter().chain(others)).unwrap_or(choice)
    }

    /// The points in the first so many parts, which are not all of them.
    fn points_in(&self, parts: usize) -> usize {
        let points = self.points.len();
        ((parts as f64 * self.parts.share * points as f64).round() as usize).min(points - 1)
    }

    fn run_at(&self, order: &[u32], key: usize, place: usize) -> std::ops::Range<usize> {
        let value = self.points.sort_key(order[place], key);
        let start = order.partition_point(|&point| self.points.sort_key(point, key) < value);
        start..order.partition_point(|&point| self.points.sort_key(point, key) <= value)
    }

    /// The borders between parts that are tried, and the edges of the runs that they would cut; ascending.
    fn borders(&self, order: &[u32], key: usize) -> Vec<Border> {
        let parts = self.parts.count;
        let even = (1..EVEN_BORDERS).map(|step| (parts * step).div_ceil(EVEN_BORDERS));
        let near_an_end = std::iter::successors(Some(1), |&count: &usize| Some(count + count.div_ceil(3)));
        let near_an_end = near_an_end.take_while(|&count| count * 4 <= parts).flat_map(|count| [count, parts - count]);
        let mut borders = Vec::new();
        for left_parts in even.chain(near_an_end).filter(|&left_parts| left_parts < parts) {
            let left_points = self.points_in(left_parts);
            let run = self.run_at(order, key, left_points);
            borders.push(Border { left_points, left_parts, is_edge: false });
            for edge in [run.start, run.end].into_iter().filter(|&edge| run.len() > 1 && edge < order.len()) {
                let left_parts = (self.parts.left_of)(edge as f64 / order.len() as f64);
                borders.extend(left_parts.map(|left_parts| Border { left_points: edge, left_parts, is_edge: true }));
            }
        }
        borders.retain(|border| border.left_points > 0);
        borders.sort_by_key(|border| (border.left_points, !border.is_edge));
        borders.dedup_by_key(|border| border.left_points);
        borders
    }

    fn best_in(&self, order: &[u32], key: usize, tie_key: usize) -> Option<Choice> {
        if self.run_at(order, key, 0).len() == order.len() {
            return None;
        }
        let borders = self.borders(order, key);
        let share_left = |border: &Border| border.left_points as f64 / order.len() as f64;

        let mut left_reads = Vec::new();
        let mut extents = vec![Extent::EMPTY; self.points.keys];
        let mut start = 0;
        for border in &borders {
            self.points.widen(&mut extents, &order[start..border.left_points]);
            start = border.left_points;
            left_reads.push(self.reads_of_side(&extents, key, share_left(border)));
        }

        let mut choices = Vec::new();
        extents.fill(Extent::EMPTY);
        let mut end = order.len();
        for (border, left_reads) in borders.iter().zip(left_reads).rev() {
            self.points.widen(&mut extents, &order[border.left_points..end]);
            end = border.left_points;
            let (left, right) = (share_left(border), 1.0 - share_left(border));
            let saved = self.reads_of_whole - left * left_reads - right * self.reads_of_side(&extents, key, right);
            let bits = -left * left.log2() - right * right.log2();
            let edge = border.is_edge.then(|| order[border.left_points] as usize);
            choices.push(Choice { key, tie_key, left_parts: border.left_parts, edge, gain: saved / bits });
        }
        best_of(choices.into_iter())
    }

    /// The reads of one side of a cut on `cut_key`, which has this share of the points.
    ///
    /// A side of a tenth lacks all of the 20 largest values of an unrelated key once in eight times, but the rows that
    /// it stands for have their like. So an end counts only if it leaves out too many values for that.
    fn reads_of_side(&self, extents: &[Extent], cut_key: usize, share: f64) -> f64 {
        let too_many = (MAX_CHANCE.ln() / (1.0 - share).ln()).ceil() as usize;
        let trusted = |(key, &extent): (usize, &Extent)| {
            let (order, nulls) = &self.orders[key];
            let values = &order[*nulls..];
            let whole = self.whole[key];
            if key == cut_key {
                return extent;
            }
            let has_nulls = extent.has_nulls || (whole.has_nulls && *nulls < too_many);
            if values.len() < too_many {
                return Extent { has_nulls, ..whole };
            }
            let value_at = |place: usize| self.points.row(values[place])[key];
            let low = if extent.low > value_at(too_many - 1) { extent.low } else { whole.low };
            let high = if extent.high < value_at(values.len() - too_many) { extent.high } else { whole.high };
            Extent { low, high, has_nulls }
        };
        self.reads.of(&extents.iter().enumerate().map(trusted).collect::<Vec<_>>())
    }
}

/// The first of the best.
fn best_of(choices: impl Iterator<Item = Choice>) -> Option<Choice> {
    choices.reduce(|best, other| if other.gain > best.gain { other } else { best })
}

/// At most `count` of the rows, evenly spaced.
pub(crate) fn some_of(rows: &[u32], count: usize) -> Vec<u32> {
    let count = count.min(rows.len());
    (0..count).map(|place| rows[place * rows.len() / count]).collect()
}
