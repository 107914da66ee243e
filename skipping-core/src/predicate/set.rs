//! Sets of values of one type, closed under AND, OR and NOT.
//!
//! Every test of an expression against constants becomes one set, so a 100,000-item IN costs a binary
//! search. It also keeps NaN apart: `x >= 1` and `x <= 2` could each hold in a file with negative
//! numbers and NaN, but their intersection holds neither.

use std::cmp::Ordering;

use super::uses::Span;
use crate::value::Value;

/// Past this many candidates, asking a Bloom filter or a bucket about each is not worth it.
const MAX_PROBES: usize = 1024;

/// A place between values.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Border {
    pub(super) value: Value,
    /// Just above the value, rather than just below.
    pub(super) above: bool,
}

impl Border {
    fn below(value: Value) -> Self {
        Self { value, above: false }
    }

    /// Nothing lies between two integers, so they share one border: above 5 is below 6.
    fn above(value: Value) -> Self {
        let next = value.as_int().and_then(|value| value.checked_add(1));
        match next {
            Some(next) => Self::below(Value::Int(next)),
            None => Self { value, above: true },
        }
    }

    fn order(&self, other: &Self) -> Ordering {
        self.value.compare(&other.value).then(self.above.cmp(&other.above))
    }
}

/// A border of one of the sets in a union.
struct Crossing {
    border: Border,
    /// 1 where the set is entered, and -1 where it is left.
    change: i64,
}

/// Membership flips at each border, in ascending order.
///
/// The borders divide all values into *stretches*, numbered from 0. The integers 3 to 5 have borders below 3 and
/// below 6: stretch 0 is outside, stretch 1 inside, and stretch 2 outside.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct ValueSet {
    starts_inside: bool,
    borders: Vec<Border>,
}

impl ValueSet {
    pub(super) const EMPTY: Self = Self { starts_inside: false, borders: Vec::new() };

    pub(super) fn only(value: Value) -> Self {
        Self { starts_inside: false, borders: vec![Border::below(value.clone()), Border::above(value)] }
    }

    pub(super) fn at_least(value: Value) -> Self {
        Self { starts_inside: false, borders: vec![Border::below(value)] }
    }

    pub(super) fn greater_than(value: Value) -> Self {
        Self { starts_inside: false, borders: vec![Border::above(value)] }
    }

    pub(super) fn starting_with(prefix: Value) -> Self {
        let end = prefix.after_prefix();
        Self { starts_inside: false, borders: [prefix].into_iter().chain(end).map(Border::below).collect() }
    }

    pub(super) fn complement(self) -> Self {
        Self { starts_inside: !self.starts_inside, ..self }
    }

    pub(super) fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        // A sweep from low to high, which counts the sets that hold the current value.
        let mut sets_inside = 0;
        let mut crossings = Vec::new();
        for set in sets {
            sets_inside += i64::from(set.starts_inside);
            let changes = if set.starts_inside { [-1, 1] } else { [1, -1] };
            let borders = set.borders.into_iter().zip(changes.into_iter().cycle());
            crossings.extend(borders.map(|(border, change)| Crossing { border, change }));
        }
        crossings.sort_by(|a, b| a.border.order(&b.border));
        let mut union = Self { starts_inside: sets_inside > 0, borders: Vec::new() };
        for same_place in crossings.chunk_by(|a, b| a.border.order(&b.border).is_eq()) {
            let was_inside = sets_inside > 0;
            sets_inside += same_place.iter().map(|crossing| crossing.change).sum::<i64>();
            if was_inside != (sets_inside > 0) {
                union.borders.push(same_place[0].border.clone());
            }
        }
        union
    }

    pub(super) fn intersection(sets: impl IntoIterator<Item = Self>) -> Self {
        Self::union(sets.into_iter().map(Self::complement)).complement()
    }

    pub(super) fn starts_inside(&self) -> bool {
        self.starts_inside
    }

    pub(super) fn borders(&self) -> &[Border] {
        &self.borders
    }

    /// The value of a set that has just one.
    pub(super) fn only_member(&self) -> Option<&Value> {
        let first = &self.borders.first()?.value;
        (*self == Self::only(first.clone())).then_some(first)
    }

    /// The number of borders below a value, given how any other value compares with it.
    #[inline]
    fn stretch_of(&self, order: impl Fn(&Value) -> Ordering) -> usize {
        self.borders.partition_point(|border| order(&border.value).then(border.above.cmp(&false)).is_le())
    }

    fn is_inside(&self, stretch: usize) -> bool {
        self.starts_inside == stretch.is_multiple_of(2)
    }

    #[inline]
    pub(super) fn contains(&self, value: &Value) -> bool {
        self.is_inside(self.stretch_of(|other| other.compare(value)))
    }

    pub(super) fn contains_text(&self, text: &str) -> bool {
        self.is_inside(self.stretch_of(|other| other.as_bytes().cmp(text.as_bytes())))
    }

    /// The first and the last stretch that values from `low` to `high` lie in.
    fn stretches(&self, low: Option<&Value>, high: Option<&Value>) -> (usize, usize) {
        let stretch_of = |value: &Value| self.stretch_of(|other| other.compare(value));
        let first = low.map_or(0, stretch_of);
        let last = high.map_or(self.borders.len(), stretch_of);
        (first, last)
    }

    /// Whether a value from `low` to `high` can lie inside the set, and whether one can lie outside.
    pub(super) fn overlap(&self, low: Option<&Value>, high: Option<&Value>) -> (bool, bool) {
        let (first, last) = self.stretches(low, high);
        let crosses_a_border = first != last;
        let starts_inside = self.is_inside(first);
        (crosses_a_border || starts_inside, crosses_a_border || !starts_inside)
    }

    /// False only if the members from `low` to `high` are few, and `probe` rejects every one.
    pub(super) fn any_member(&self, low: Option<&Value>, high: Option<&Value>, probe: impl Fn(&Value) -> bool) -> bool {
        let (first, last) = self.stretches(low, high);
        let mut probes = 0;
        let mut passes = |value: &Value| {
            probes += 1;
            probes > MAX_PROBES || probe(value)
        };
        let mut inside = (first..=last).filter(|&stretch| self.is_inside(stretch));
        inside.any(|stretch| match (self.start_of(stretch), self.end_of(stretch)) {
            (Some(Value::Int(start)), Some(Value::Int(end))) => (*start..*end).any(|n| passes(&Value::Int(n))),
            (Some(start), Some(end)) if start.compare(end).is_eq() => passes(start),
            _ => true,
        })
    }

    /// The value at a stretch's lower border. The first stretch has none.
    fn start_of(&self, stretch: usize) -> Option<&Value> {
        let border = stretch.checked_sub(1)?;
        Some(&self.borders[border].value)
    }

    /// The value at a stretch's upper border. The last stretch has none.
    fn end_of(&self, stretch: usize) -> Option<&Value> {
        self.borders.get(stretch).map(|border| &border.value)
    }

    /// The stretches inside the set. An end may itself lie outside.
    pub(super) fn spans(&self) -> Vec<Span> {
        let inside = (0..=self.borders.len()).filter(|&stretch| self.is_inside(stretch));
        inside.map(|stretch| (self.start_of(stretch).cloned(), self.end_of(stretch).cloned())).collect()
    }

    /// The number of members, if each stands alone.
    pub(super) fn points(&self) -> Option<usize> {
        let is_point = |span: &Span| match span {
            (Some(Value::Int(start)), Some(Value::Int(end))) => start.abs_diff(*end) == 1,
            (Some(start), Some(end)) => start.compare(end).is_eq(),
            _ => false,
        };
        let spans = self.spans();
        if spans.iter().all(is_point) { Some(spans.len()) } else { None }
    }

    /// Orders sets by where they begin.
    pub(super) fn order_by_start(&self, other: &Self) -> Ordering {
        other.starts_inside.cmp(&self.starts_inside).then_with(|| match (self.borders.first(), other.borders.first()) {
            (Some(ours), Some(theirs)) => ours.order(theirs),
            (ours, theirs) => ours.is_some().cmp(&theirs.is_some()),
        })
    }
}
