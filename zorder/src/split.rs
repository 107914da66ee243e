//! Where to cut one cell: on which key, in what ratio, and on which side of a run of equal values.

use std::ops::RangeInclusive;

use crate::sample::{Ranked, RankedKey};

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

/// A place to cut one key.
struct Choice {
    key: usize,
    left_rows: usize,
    parts: [usize; 2],
    splits_run: bool,
    /// Its weighted [`narrowing`].
    gain: f64,
}

/// Splits sampled `rows`, which are to become about `parts` parts, and moves the left side to the front.
///
/// The widest key is cut at the edge of a run of equal values, if the parts on both sides then have `sizes`; that may
/// take one part more or less. Otherwise the cut that narrows the rows most is taken, on any key.
pub(crate) fn split(sample: &Ranked, rows: &mut [u32], parts: usize, sizes: &RangeInclusive<f64>) -> Split {
    let ranks_of = |key: &RankedKey| rows.iter().map(|&row| key.ranks[row as usize]).collect::<Vec<_>>();
    let widths: Vec<f64> = sample.keys.iter().map(|key| key.weight * useful_width(key, &mut ranks_of(key))).collect();
    let choice_on = |key: usize| {
        let ranked = &sample.keys[key];
        let mut ranks = ranks_of(&sample.keys[key]);
        let on_edge = [parts, parts + 1, parts - 1].into_iter().filter(|&parts| parts > 1).find_map(|parts| {
            let wanted = ranks.len() * left_share(&widths, parts) / parts;
            let run = Run::at(&mut ranks, wanted);
            let mut edges = [run.start, run.end];
            edges.sort_by_key(|edge| edge.abs_diff(wanted));
            edges.into_iter().find_map(|edge| Some((edge, parts_left_of(edge, ranks.len(), parts, sizes)?, parts)))
        });
        let (left_rows, left_parts, parts) = on_edge.unwrap_or_else(|| {
            let left_parts = left_share(&widths, parts);
            (ranks.len() * left_parts / parts, left_parts, parts)
        });
        let gain = ranked.weight * narrowing(ranked, &mut ranks, left_rows);
        Choice { key, left_rows, parts: [left_parts, parts - left_parts], splits_run: on_edge.is_none(), gain }
    };
    let mut best = choice_on(widest(&widths));
    if best.splits_run {
        best = (0..widths.len())
            .map(choice_on)
            .fold(best, |best, other| if other.gain > best.gain { other } else { best });
    }
    let Choice { key, left_rows, parts: [left_parts, right_parts], splits_run, .. } = best;
    let order = |row: u32| tie_order(key, sample.keys.len()).map(move |key| sample.keys[key].ranks[row as usize]);
    rows.select_nth_unstable_by(left_rows, |&a, &b| order(a).cmp(order(b)).then(a.cmp(&b)));
    let cut = Cut { key, row: rows[left_rows], splits_run };
    Split { cut, left_rows, left_parts, right_parts }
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
fn parts_left_of(edge: usize, rows: usize, parts: usize, sizes: &RangeInclusive<f64>) -> Option<usize> {
    let even = rows as f64 / parts as f64;
    let fits = |rows: usize, parts: usize| rows >= parts && sizes.contains(&(rows as f64 / parts as f64));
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

/// Twice the mean rank range that a cut after `left_rows` saves a row. A run that is cut stays on both sides.
fn narrowing(key: &RankedKey, ranks: &mut [u32], left_rows: usize) -> f64 {
    let (below, &mut first_right, above) = ranks.select_nth_unstable(left_rows);
    let end_of = |ranks: &[u32]| ranks.iter().max().map(|&rank| key.run_ends[rank as usize]);
    let left_end = end_of(below).unwrap_or(0);
    let end = end_of(above).unwrap_or(key.run_ends[first_right as usize]);
    let low = below.iter().copied().min().unwrap_or(first_right);
    let saved = left_rows as f64 * f64::from(end - left_end) + (above.len() + 1) as f64 * f64::from(first_right - low);
    2.0 * saved / ranks.len() as f64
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
