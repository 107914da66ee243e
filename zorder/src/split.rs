//! Where to cut one cell: on which key, in what ratio, and on which side of a run of equal values.

use std::ops::RangeInclusive;

use crate::fitted::{Choice, CutSearch, MAX_POINTS, Parts, Points, some_of};
use crate::ranks::RankedKey;
use crate::sample::RankedSample;

/// The sampled rows that a cut for the queries is judged on, for each part that it leads to.
const POINTS_PER_PART: usize = 512;

/// Rows that compare below the sampled `row` go left.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub(crate) key: usize,
    pub(crate) row: u32,
    /// The cut lies inside a run of equal values, so the other keys and then the position decide.
    pub(crate) splits_run: bool,
    /// The first of those other keys.
    pub(crate) tie_key: usize,
}

/// A cut, and how it divides the sampled rows and the parts that they are to become.
pub(crate) struct Split {
    pub(crate) cut: Cut,
    pub(crate) left_rows: usize,
    pub(crate) left_parts: usize,
    pub(crate) right_parts: usize,
}

/// How many rows and parts a cut leaves on each side.
#[derive(Clone, Copy)]
struct Division {
    left_rows: usize,
    left_parts: usize,
    right_parts: usize,
}

/// The best place to cut one key.
struct Candidate {
    key: usize,
    division: Division,
    splits_run: bool,
    /// Its weighted [`narrowing`].
    gain: f64,
}

/// Splits sampled `rows`, which are to become about `parts` parts, and moves the left side to the front.
///
/// The widest key is cut at the edge of a run of equal values, if the parts on both sides then have `sizes`; that may
/// take one part more or less. Otherwise the cut that narrows the rows most is taken, on any key.
pub(crate) fn split(sample: &RankedSample, rows: &mut [u32], parts: usize, sizes: &RangeInclusive<f64>) -> Split {
    let weighted_width = |key: &RankedKey| key.weight * useful_width(key, &mut ranks_of(key, rows));
    let widths: Vec<f64> = sample.keys.iter().map(weighted_width).collect();

    let candidate_on = |key: usize| {
        let ranked_key = &sample.keys[key];
        let mut ranks = ranks_of(ranked_key, rows);
        let at_run_edge = divide_at_run_edge(&mut ranks, &widths, parts, sizes);
        let division = at_run_edge.unwrap_or_else(|| divide_evenly(ranks.len(), &widths, parts));
        let gain = ranked_key.weight * narrowing(ranked_key, &mut ranks, division.left_rows);
        Candidate { key, division, splits_run: at_run_edge.is_none(), gain }
    };
    let mut best = candidate_on(widest(&widths));
    if best.splits_run {
        for key in 0..widths.len() {
            let candidate = candidate_on(key);
            if candidate.gain > best.gain {
                best = candidate;
            }
        }
    }

    let Candidate { key, division, splits_run, .. } = best;
    cut_at(sample, rows, [key, key + 1], division, splits_run)
}

/// Splits as [`split`] does, but where the sample's queries gain most. `None` if they gain nothing.
pub(crate) fn split_for_queries(
    sample: &RankedSample,
    rows: &mut [u32],
    parts: usize,
    sizes: &RangeInclusive<f64>,
) -> Option<Split> {
    let reads = sample.reads.as_ref()?;
    let judged_rows = some_of(rows, MAX_POINTS.min(POINTS_PER_PART * parts));
    let points = Points::new(sample.keys.len(), &judged_rows, |key, row| sample.keys[key].coordinate(row));
    let parts_left_of_share =
        |share: f64| parts_left_of((share * rows.len() as f64) as usize, rows.len(), parts, sizes);
    let Choice { key, tie_key, left_parts, edge, .. } = CutSearch::run(
        reads,
        &points,
        Parts { count: parts, share: 1.0 / parts as f64, left_of: &parts_left_of_share },
    )?;

    // The edge lies at a slightly different share of all rows than of those that were judged.
    let ranks = &sample.keys[key].ranks;
    let at_run_edge = edge.and_then(|point| {
        let border = ranks[judged_rows[point] as usize];
        let left_rows = rows.iter().filter(|&&row| ranks[row as usize] < border).count();
        let left_parts = parts_left_of(left_rows, rows.len(), parts, sizes)?;
        Some(Division { left_rows, left_parts, right_parts: parts - left_parts })
    });
    let even = Division { left_rows: rows.len() * left_parts / parts, left_parts, right_parts: parts - left_parts };
    Some(cut_at(sample, rows, [key, tie_key], at_run_edge.unwrap_or(even), at_run_edge.is_none()))
}

fn cut_at(
    sample: &RankedSample,
    rows: &mut [u32],
    [key, tie_key]: [usize; 2],
    division: Division,
    splits_run: bool,
) -> Split {
    let Division { left_rows, left_parts, right_parts } = division;
    let compared_keys = || std::iter::once(key).chain(tie_order(tie_key, sample.keys.len()));
    let sort_key = |row: u32| compared_keys().map(move |key| sample.keys[key].ranks[row as usize]);
    rows.select_nth_unstable_by(left_rows, |&a, &b| sort_key(a).cmp(sort_key(b)).then(a.cmp(&b)));
    let cut = Cut { key, row: rows[left_rows], splits_run, tie_key };
    Split { cut, left_rows, left_parts, right_parts }
}

fn ranks_of(key: &RankedKey, rows: &[u32]) -> Vec<u32> {
    rows.iter().map(|&row| key.ranks[row as usize]).collect()
}

/// A division that keeps equal values together, if there is one whose parts have `sizes`.
fn divide_at_run_edge(
    ranks: &mut [u32],
    widths: &[f64],
    wanted_parts: usize,
    sizes: &RangeInclusive<f64>,
) -> Option<Division> {
    for parts in [wanted_parts, wanted_parts + 1, wanted_parts - 1] {
        if parts <= 1 {
            continue;
        }
        let ideal_left_rows = ranks.len() * left_share(widths, parts) / parts;
        let run = Run::at(ranks, ideal_left_rows);
        let mut edges = [run.start, run.end];
        edges.sort_by_key(|edge| edge.abs_diff(ideal_left_rows));
        for edge in edges {
            if let Some(left_parts) = parts_left_of(edge, ranks.len(), parts, sizes) {
                return Some(Division { left_rows: edge, left_parts, right_parts: parts - left_parts });
            }
        }
    }
    None
}

/// A division into parts of equal size, wherever that falls among the values.
fn divide_evenly(rows: usize, widths: &[f64], parts: usize) -> Division {
    let left_parts = left_share(widths, parts);
    Division { left_rows: rows * left_parts / parts, left_parts, right_parts: parts - left_parts }
}

/// The keys in the order in which they break a tie, from `key` on: 1, 2, 0 for key 1 of three.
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
/// fit `slabs` times along the widest key, so the cut belongs on a border between slabs. Nine parts of a square
/// lie in three slabs, so one slab goes left: three parts.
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
    let left_slabs = (slabs / 2.0).floor();
    let left_parts = (parts as f64 * left_slabs / slabs).round() as usize;
    left_parts.clamp(1, parts - 1)
}

/// How many parts the rows before `edge` get, if both sides then have acceptable sizes.
///
/// Of 1,000 rows in 10 parts, an edge at 320 gives 3 parts of about 107 rows, and leaves 7 of about 97.
fn parts_left_of(edge: usize, rows: usize, parts: usize, sizes: &RangeInclusive<f64>) -> Option<usize> {
    let rows_per_part = rows as f64 / parts as f64;
    let fits = |rows: usize, parts: usize| rows >= parts && sizes.contains(&(rows as f64 / parts as f64));
    let left_parts = ((edge as f64 / rows_per_part).round() as usize).clamp(1, parts - 1);
    let both_fit = fits(edge, left_parts) && fits(rows - edge, parts - left_parts);
    both_fit.then_some(left_parts)
}

/// Twice the mean rank range that a cut near the median saves a row.
///
/// For distinct values that is the rank range itself. It is less where one value dominates, since
/// the rows of a run gain nothing from being cut apart. A sample of 100 distinct values has a width
/// of 100. If 90 of the rows share the lowest value, it is 2 * (90 * 10 + 10 * 90) / 100 = 36.
fn useful_width(key: &RankedKey, ranks: &mut [u32]) -> f64 {
    let (low, high) = ranks.iter().fold((u32::MAX, 0), |(low, high), &rank| (low.min(rank), high.max(rank)));
    let end = key.run_ends[high as usize];
    let run = Run::at(ranks, ranks.len() / 2);
    let saved = |left_rows: usize, border: u32| {
        left_rows as f64 * f64::from(end - border) + (ranks.len() - left_rows) as f64 * f64::from(border - low)
    };
    let saved_before_run = saved(run.start, run.rank);
    let saved_after_run = saved(run.end, key.run_ends[run.rank as usize]);
    2.0 * saved_before_run.max(saved_after_run) / ranks.len() as f64
}

/// Twice the mean rank range that a cut after `left_rows` saves a row. A run that is cut stays on both sides.
fn narrowing(key: &RankedKey, ranks: &mut [u32], left_rows: usize) -> f64 {
    let (below, &mut first_right, above) = ranks.select_nth_unstable(left_rows);
    let end_of = |ranks: &[u32]| ranks.iter().max().map(|&rank| key.run_ends[rank as usize]);
    let left_end = end_of(below).unwrap_or(0);
    let end = end_of(above).unwrap_or(key.run_ends[first_right as usize]);
    let low = below.iter().copied().min().unwrap_or(first_right);
    let right_rows = above.len() + 1;
    let saved_left = left_rows as f64 * f64::from(end - left_end);
    let saved_right = right_rows as f64 * f64::from(first_right - low);
    2.0 * (saved_left + saved_right) / ranks.len() as f64
}

/// The places that one value would take if the ranks were sorted.
struct Run {
    rank: u32,
    start: usize,
    end: usize,
}

impl Run {
    /// The run that covers `place` in sorted order. It reorders `ranks`.
    fn at(ranks: &mut [u32], place: usize) -> Self {
        let rank = *ranks.select_nth_unstable(place).1;
        let start = ranks.iter().filter(|&&other| other < rank).count();
        let end = ranks.iter().filter(|&&other| other <= rank).count();
        Self { rank, start, end }
    }
}
