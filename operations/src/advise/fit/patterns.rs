//! From yesterday's queries to tomorrow's: those that test the same columns become one [`Pattern`], in which constants
//! that came often stay, and the others are spread over the values around them.

use std::collections::BTreeMap;

use skipping_core::schema::ColumnId;
use zorder::{KeyTest, Pattern, Spans, Zone};

use super::ladder::{Footprint, Ladder, Position};

const MAX_PATTERNS: usize = 32;
/// A list that every query of a pattern has is kept as it is, up to this length.
const MAX_FIXED_STRETCHES: usize = 16;
/// Fewer single values than this say nothing about where the next will lie.
const MIN_SPREAD_VALUES: usize = 4;
/// A test of a growing column moves with it if it reaches past this share of the ladder.
const RECENT: f64 = 0.9;
/// Two tests are one if their constants rise together in this share of at least so many queries.
const LINKED: f64 = 0.95;
const MIN_LINKED_QUERIES: usize = 8;

/// One way for a row to match a query: what it lets through of each column, in the order of the keys.
pub(super) struct Probed {
    /// The query's place among the examples.
    pub(super) example: usize,
    pub(super) tests: Vec<(ColumnId, Footprint)>,
    pub(super) weight: f64,
    pub(super) repeats: bool,
}

/// One end of a stretch in one query, with its share of all that the pattern's test has.
#[derive(Clone, Copy)]
struct End {
    position: Position,
    share: f64,
    repeats: bool,
}

/// The patterns of some queries. A pattern that has all the reads gets at most `detail` zones for each end of a test.
pub(super) fn patterns(
    queries: &[&Probed],
    keys: &[ColumnId],
    ladders: &BTreeMap<ColumnId, Ladder>,
    detail: f64,
) -> Vec<Pattern> {
    let mut by_shape = BTreeMap::<_, Vec<&Probed>>::new();
    for query in queries.iter().filter(|query| !query.tests.is_empty()) {
        let shape: Vec<_> =
            query.tests.iter().map(|(column, own)| (*column, own.nulls, own.stretches.len().min(2))).collect();
        by_shape.entry(shape).or_default().push(query);
    }
    let mut groups: Vec<Vec<&Probed>> = by_shape.into_values().collect();
    groups.sort_by(|a, b| weight_of(b).total_cmp(&weight_of(a)));

    let all_reads = weight_of(queries);
    let pattern = |group: &Vec<&Probed>| {
        let reads = weight_of(group);
        let most_zones = (detail * (reads / all_reads).sqrt()).max(2.0) as usize;
        let is_own = |&test: &usize| !(0..test).any(|earlier| are_linked(group, earlier, test));
        let key_test = |test: usize| {
            let column = group[0].tests[test].0;
            let key = keys.iter().position(|&key| key == column)?;
            Some(Smoother { group, test, ladder: &ladders[&column], most_zones }.key_test(key))
        };
        Pattern {
            reads: rounded(reads),
            tests: (0..group[0].tests.len()).filter(is_own).filter_map(key_test).collect(),
        }
    };
    groups.iter().take(MAX_PATTERNS).map(pattern).collect()
}

fn weight_of(queries: &[&Probed]) -> f64 {
    queries.iter().map(|query| query.weight).sum()
}

/// To three significant digits, which keeps the property short.
fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

/// Whether two tests say the same, as a day's partition and the times of that day do. Drawn apart, they would hardly
/// ever meet.
fn are_linked(group: &[&Probed], first: usize, second: usize) -> bool {
    let start = |query: &Probed, test: usize| query.tests[test].1.stretches.first().map(|&[low, _]| low);
    let mut starts: Vec<_> = group.iter().map(|query| (start(query, first), start(query, second))).collect();
    starts.sort_unstable();
    starts.dedup_by_key(|(first, _)| *first);
    let changes: Vec<bool> =
        starts.windows(2).filter(|pair| pair[0].1 != pair[1].1).map(|pair| pair[0].1 < pair[1].1).collect();
    let rises = changes.iter().filter(|&&rises| rises).count();
    changes.len() >= MIN_LINKED_QUERIES && rises as f64 >= LINKED * changes.len() as f64
}

/// Makes one test of a pattern from that test in each of its queries.
struct Smoother<'a> {
    group: &'a [&'a Probed],
    test: usize,
    ladder: &'a Ladder,
    most_zones: usize,
}

impl Smoother<'_> {
    fn stretches_of<'q>(&self, query: &'q Probed) -> &'q [[Position; 2]] {
        &query.tests[self.test].1.stretches
    }

    fn key_test(&self, key: usize) -> KeyTest {
        let first = self.stretches_of(self.group[0]);
        let is_fixed =
            first.len() <= MAX_FIXED_STRETCHES && self.group.iter().all(|query| self.stretches_of(query) == first);
        let is_repeated = self.group.len() > 1 || self.group[0].repeats;
        let spans = if first.is_empty() || (is_fixed && is_repeated) {
            first.iter().map(|&stretch| self.spans(1, &[(stretch, 1.0, true)])).collect()
        } else {
            vec![self.pooled()]
        };
        let reach = self.group.iter().filter_map(|query| self.stretches_of(query).last()).map(|&[_, high]| high).max();
        let moves = self.ladder.grows && reach.is_some_and(|reach| reach as f64 >= RECENT * self.ladder.top() as f64);
        KeyTest { key, nulls: self.group[0].tests[self.test].1.nulls, moves, spans }
    }

    /// All stretches of all queries, as draws from one distribution.
    fn pooled(&self) -> Spans {
        let reads = weight_of(self.group);
        let mut stretches = Vec::new();
        for query in self.group {
            let own = self.stretches_of(query);
            let share = query.weight / reads / own.len() as f64;
            stretches.extend(own.iter().map(|&stretch| (stretch, share, query.repeats)));
        }
        self.spans((stretches.len() as f64 / self.group.len() as f64).round() as u32, &stretches)
    }

    fn spans(&self, count: u32, stretches: &[([Position; 2], f64, bool)]) -> Spans {
        let are_points = stretches.iter().all(|([low, high], ..)| low == high);
        let zones_of = |side: usize, is_open: &dyn Fn(Position) -> bool| {
            let closed = stretches.iter().filter(|(ends, ..)| ends[0] == ends[1] || !is_open(ends[side]));
            self.zones(
                closed.map(|&(ends, share, repeats)| End { position: ends[side], share, repeats }).collect(),
                are_points,
            )
        };
        let lows = zones_of(0, &|low| low <= 1);
        let highs = (!are_points).then(|| zones_of(1, &|high| high + 1 >= self.ladder.top()));
        Spans { count, lows, highs }
    }

    fn zones(&self, mut ends: Vec<End>, are_points: bool) -> Vec<Zone> {
        ends.sort_by_key(|end| end.position);
        let mut zones: Vec<([Position; 2], f64)> = Vec::new();
        let mut rare = Vec::new();
        for same in ends.chunk_by(|a, b| a.position == b.position) {
            let share = share_of(same);
            if (same.len() > 1 || same[0].repeats) && share * self.most_zones as f64 >= 1.0 {
                zones.push(([same[0].position; 2], share));
            } else {
                rare.extend_from_slice(same);
            }
        }

        if are_points && rare.len() < MIN_SPREAD_VALUES {
            // One of a column's few values may well be asked for again, but one of millions will not.
            let kept = if self.ladder.is_complete { 0.5 } else { 0.0 };
            zones.extend(rare.iter().map(|end| ([end.position; 2], kept * end.share)));
            zones.push(([0, self.ladder.top()], (1.0 - kept) * share_of(&rare)));
        } else {
            zones.extend(self.spread(&rare));
        }
        zones.retain(|&(_, share)| share > 0.0);
        zones.sort_by_key(|&(positions, _)| positions);
        let zone = |(positions, share)| {
            let [from, to] = self.ladder.bounds(positions);
            Zone(rounded(share), from, to)
        };
        zones.into_iter().map(zone).collect()
    }

    /// A histogram with as many ends in each bar. Bars meet halfway between their ends, and the outer ones reach as far
    /// past theirs as neighbours lie apart.
    fn spread(&self, ends: &[End]) -> Vec<([Position; 2], f64)> {
        let count = ((ends.len() as f64).sqrt() * 0.7).ceil().min(self.most_zones as f64) as usize;
        let bar = |number: usize| {
            let (start, end) = (number * ends.len() / count, (number + 1) * ends.len() / count);
            let (first, last) = (ends[start].position, ends[end - 1].position);
            let gap = (last - first) / (end - start - 1).max(1);
            let from = if start > 0 { ends[start - 1].position.midpoint(first + 1) } else { first.saturating_sub(gap) };
            let to = ends.get(end).map_or((last + gap).min(self.ladder.top()), |next| last.midpoint(next.position));
            ([from, to], share_of(&ends[start..end]))
        };
        (0..count).map(bar).collect()
    }
}

fn share_of(ends: &[End]) -> f64 {
    ends.iter().map(|end| end.share).sum()
}
