//! Where to cut one cell: on which key, in what ratio, and on which side of a run of equal values.

use crate::sample::{Ranked, RankedKey};

/// A cut moves to the edge of a run only while each part keeps this share of its even size.
const MIN_FILL: f64 = 0.4;

/// Rows that compare below the sampled `row` go left.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub(crate) key: usize,
    pub(crate) row: u32,
    /// The cut lies inside a run of equal values, so the other keys and then the position decide.
    pub(crate) splits_run: bool,
}

pub(crate) struct Split {
    pub(crate) cut: Cut,
    pub(crate) left_rows: usize,
    pub(crate) left_parts: usize,
    pub(crate) right_parts: usize,
}

/// Splits sampled `rows`, which are to become `parts` parts of at most `capacity` rows, and moves
/// the left side to the front. Keeping a run whole may cost one more part.
pub(crate) fn split(sample: &Ranked, rows: &mut [u32], parts: usize, capacity: f64) -> Split {
    let ranks_of = |key: &RankedKey| rows.iter().map(|&row| key.ranks[row as usize]).collect::<Vec<_>>();
    let widths: Vec<f64> = sample.keys.iter().map(|key| key.weight * useful_width(key, &mut ranks_of(key))).collect();
    let key = widest(&widths);
    let mut ranks = ranks_of(&sample.keys[key]);
    let on_edge = [parts, parts + 1].into_iter().find_map(|parts| {
        let wanted = ranks.len() * left_share(&widths, parts) / parts;
        let run = Run::at(&mut ranks, wanted);
        let mut edges = [run.start, run.end];
        edges.sort_by_key(|edge| edge.abs_diff(wanted));
        edges.into_iter().find_map(|edge| Some((edge, parts_left_of(edge, ranks.len(), parts, capacity)?, parts)))
    });
    let (left_rows, left_parts, parts) = on_edge.unwrap_or_else(|| {
        let left_parts = left_share(&widths, parts);
        (rows.len() * left_parts / parts, left_parts, parts)
    });
    let order = |row: u32| tie_order(key, sample.keys.len()).map(move |key| sample.keys[key].ranks[row as usize]);
    rows.select_nth_unstable_by(left_rows, |&a, &b| order(a).cmp(order(b)).then(a.cmp(&b)));
    let cut = Cut { key, row: rows[left_rows], splits_run: on_edge.is_none() };
    Split { cut, left_rows, left_parts, right_parts: parts - left_parts }
}

/// The keys in the order that they are compared by a cut on `key`.
pub(crate) fn tie_order(key: usize, keys: usize) -> impl Iterator<Item = usize> {
    (key..keys).chain(0..key)
}

/// The first of the widest keys.
pub(crate) fn widest(widths: &[f64]) -> usize {
    (0..widths.len()).rev().max_by(|&a, &b| widths[a].total_cmp(&widths[b])).unwrap_or(0)
}

/// How many of `parts` go left of a cut on the widest key, so that the final cells are near-cubic.
///
/// Halving always would make nine parts of a square into unequal oblongs. Cubes of the final volume
/// fit `slabs` times along the widest key, so the cut belongs on a border between slabs.
pub(crate) fn left_share(widths: &[f64], parts: usize) -> usize {
    let mut widths: Vec<f64> = widths.iter().copied().filter(|&width| width > 0.0).collect();
    widths.sort_by(|a, b| b.total_cmp(a));
    let slabs = loop {
        let Some(&narrowest) = widths.last() else { break 2.0 };
        let log_volume = widths.iter().map(|width| width.ln()).sum::<f64>() - (parts as f64).ln();
        let side = (log_volume / widths.len() as f64).exp();
        if narrowest >= side {
            break (widths[0] / side).round().max(2.0);
        }
        // A key narrower than a cube is never cut, so it takes no part in the volume.
        widths.pop();
    };
    ((parts as f64 * (slabs / 2.0).floor() / slabs).round() as usize).clamp(1, parts - 1)
}

/// How many parts the rows before `edge` get, if both sides then have acceptable sizes.
fn parts_left_of(edge: usize, rows: usize, parts: usize, capacity: f64) -> Option<usize> {
    let even = rows as f64 / parts as f64;
    let fits = |rows: usize, parts: usize| {
        rows >= parts && (MIN_FILL * even..=capacity).contains(&(rows as f64 / parts as f64))
    };
    let left = ((edge as f64 / even).round() as usize).clamp(1, parts - 1);
    (fits(edge, left) && fits(rows - edge, parts - left)).then_some(left)
}

/// Twice the mean rank range that a cut near the median saves a row.
///
/// For distinct values that is the rank range itself. It is less where one value dominates, since
/// the rows of a run gain nothing from being cut apart.
fn useful_width(key: &RankedKey, ranks: &mut [u32]) -> f64 {
    let (low, high) = ranks.iter().fold((u32::MAX, 0), |(low, high), &rank| (low.min(rank), high.max(rank)));
    let end = key.run_ends[high as usize];
    let run = Run::at(ranks, ranks.len() / 2);
    let saved = |left_rows: usize, border: u32| {
        left_rows as f64 * f64::from(end - border) + (ranks.len() - left_rows) as f64 * f64::from(border - low)
    };
    2.0 * saved(run.start, run.rank).max(saved(run.end, key.run_ends[run.rank as usize])) / ranks.len() as f64
}

/// The places that one value would take if the ranks were sorted.
struct Run {
    rank: u32,
    start: usize,
    end: usize,
}

impl Run {
    fn at(ranks: &mut [u32], place: usize) -> Self {
        let rank = *ranks.select_nth_unstable(place).1;
        let start = ranks.iter().filter(|&&other| other < rank).count();
        Self { rank, start, end: ranks.iter().filter(|&&other| other <= rank).count() }
    }
}
