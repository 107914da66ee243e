//! A column's values as a few thousand rungs, and the rungs that a condition cannot skip.
//!
//! The real pruner is asked about stretches of the ladder, so IN, prefixes, functions and NULL tests need no rules of
//! their own here. And what is stored of a query is then rungs of the data, so a lookup's constant is stored only where
//! the column has few values.

use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::predicate::{Facts, Filter, ValueRange, Verdict};
use skipping_core::schema::{ColumnId, Type};
use skipping_core::value::Value;
use zorder::KeyValue;

use crate::advise::column::MAX_PREFIX_LENGTH;
use crate::advise::extents::Extents;
use crate::advise::sample::GroupSample;

/// The rungs at even distances among the sampled rows. A column with no more values than this has them all.
const EVEN_RUNGS: usize = 2048;
/// Samples are of a few partitions, so so many files add their bounds.
const FILES_WITH_RUNGS: usize = 512;

/// Rung `r` is at `2r + 1`, and the gaps before and after it at `2r` and `2r + 2`.
pub(super) type Position = usize;

pub(super) struct Ladder {
    /// Ascending, finite, and never empty.
    rungs: Vec<Value>,
    /// Whether every sampled value is a rung.
    pub(super) is_complete: bool,
    has_nulls: bool,
    /// Whether new rows bring greater values, as with times and serial numbers.
    pub(super) grows: bool,
}

/// What a condition lets through of a column.
#[derive(Clone, PartialEq)]
pub(super) struct Footprint {
    /// The first and last position of each stretch; ascending and apart.
    pub(super) stretches: Vec<[Position; 2]>,
    pub(super) nulls: bool,
}

struct OneRange(ValueRange);

impl Facts for OneRange {
    fn range(&self, _: ColumnId) -> ValueRange {
        self.0.clone()
    }
}

impl Ladder {
    /// `None` unless the column has at least two values, or one and nulls.
    pub(super) fn new(
        table: &TableInfo,
        files: &[DataFile],
        samples: &[GroupSample],
        column: ColumnId,
    ) -> Option<Self> {
        let sampled: Vec<_> = samples.iter().map(|group| group.column(column)).collect::<Option<_>>()?;
        let is_complete = sampled.iter().all(|own| own.run_starts.len() <= EVEN_RUNGS);
        let mut rungs = Vec::new();
        for own in &sampled {
            let last = own.len().saturating_sub(1);
            let step = (own.len() * sampled.len()).div_ceil(EVEN_RUNGS).max(1);
            let near_an_end = std::iter::successors(Some(0), |&distance| Some(distance + 1 + distance / 4));
            let near_an_end = near_an_end.take_while(|&distance| distance <= last.min(4 * step));
            let places: Vec<usize> = match is_complete {
                true => own.run_starts.iter().map(|&start| start as usize).collect(),
                false => (0..last).step_by(step).chain(near_an_end.flat_map(|near| [near, last - near])).collect(),
            };
            rungs.extend(places.into_iter().filter_map(|place| own.value_at(place)));
        }

        let extents = Extents::new(table, files, column);
        let has_unsampled_files = samples.iter().map(|group| group.files.len()).sum::<usize>() < files.len();
        if has_unsampled_files {
            rungs.extend(extents.some(FILES_WITH_RUNGS).flatten().cloned());
        }
        rungs.retain(|rung| rung.to_number(&[]).is_finite());
        rungs.sort_by(Value::compare);
        rungs.dedup_by(|a, b| a.compare(b).is_eq());

        let has_nulls = sampled.iter().any(|own| own.has_nulls());
        let grows = match table.schema[column].field.ty {
            Type::Date | Type::Timestamp { .. } => true,
            Type::Int | Type::Long => extents.are_in_order(),
            // Partitions that are named for their day.
            Type::String => table.is_partition_column(column) && rungs.iter().all(is_date),
            _ => false,
        };
        (rungs.len() + usize::from(has_nulls) >= 2).then_some(Self { rungs, is_complete, has_nulls, grows })
    }

    pub(super) fn top(&self) -> Position {
        2 * self.rungs.len()
    }

    /// `None` if the condition, which tests this column alone, lets everything through.
    pub(super) fn footprint(&self, condition: &Filter) -> Option<Footprint> {
        let last = self.rungs.len() - 1;
        let judge = |low: Option<usize>, high: Option<usize>| {
            let rung = |place: Option<usize>| place.map(|place| self.rungs[place].clone());
            condition.judge(&OneRange(ValueRange::between(rung(low), rung(high))))
        };
        let mut stretches = Vec::new();
        self.collect(&judge, [0, last], &mut stretches);
        if stretches.is_empty() && judge(Some(last), None) != Verdict::None {
            stretches.push([self.top(); 2]);
        }
        // A range ends somewhere in the gap beyond its last rung, and a cut must leave that gap with it.
        for [low, high] in stretches.iter_mut().filter(|[low, high]| low < high && !self.is_complete) {
            (*low, *high) = (*low / 2 * 2, high.next_multiple_of(2));
        }

        let nulls = condition.judge(&OneRange(ValueRange::exactly(None))) != Verdict::None;
        let has_all_values = matches!(stretches[..], [[low, high]] if low <= 1 && high + 1 >= self.top());
        let has_everything = has_all_values && (nulls || !self.has_nulls);
        (!has_everything).then_some(Footprint { stretches, nulls })
    }

    /// Adds what is let through from one rung to another.
    fn collect(
        &self,
        judge: &impl Fn(Option<usize>, Option<usize>) -> Verdict,
        [low, high]: [usize; 2],
        stretches: &mut Vec<[Position; 2]>,
    ) {
        let is_kept = |rung: usize| judge(Some(rung), Some(rung)) != Verdict::None;
        let [first, last] = match judge(Some(low), Some(high)) {
            Verdict::None => return,
            Verdict::Some if high > low + 1 => {
                let middle = low.midpoint(high);
                self.collect(judge, [low, middle], stretches);
                return self.collect(judge, [middle, high], stretches);
            }
            Verdict::Some if high > low => match (is_kept(low), is_kept(high)) {
                (true, true) => [2 * low + 1, 2 * high + 1],
                (true, false) => [2 * low + 1; 2],
                (false, true) => [2 * high + 1; 2],
                (false, false) => [2 * high; 2],
            },
            Verdict::Some | Verdict::All => [2 * low + 1, 2 * high + 1],
        };
        match stretches.last_mut() {
            Some([_, end]) if first <= *end => *end = last,
            _ => stretches.push([first, last]),
        }
    }

    /// Bounds of the values from one position to another. A string is cut as short as its neighbouring rung allows.
    pub(super) fn bounds(&self, [low, high]: [Position; 2]) -> [KeyValue; 2] {
        let first = low.saturating_sub(1) / 2;
        let last = (high / 2).min(self.rungs.len() - 1);
        let previous = first.checked_sub(1).map(|place| &self.rungs[place]);
        let prefixes = (1..=MAX_PREFIX_LENGTH).map(|length| self.rungs[first].prefix(length));
        let from = first_or_last(prefixes, |from| previous.is_none_or(|previous| from.compare(previous).is_gt()));
        let next = self.rungs.get(last + 1);
        let upper_bounds = (1..=MAX_PREFIX_LENGTH).filter_map(|length| self.rungs[last].shortened_upper_bound(length));
        let to = first_or_last(upper_bounds, |to| next.is_none_or(|next| to.compare(next).is_lt()));
        [from, to].map(|bound| match bound.unwrap_or_else(|| self.rungs[last].clone()) {
            Value::Text(text) => KeyValue::Text(text),
            Value::Bytes(bytes) => KeyValue::Bytes(bytes),
            number => KeyValue::Number(number.to_number(&[])),
        })
    }
}

/// Whether a string begins with a year.
fn is_date(value: &Value) -> bool {
    value.as_bytes().get(..4).is_some_and(|year| year.iter().all(u8::is_ascii_digit))
}

fn first_or_last(values: impl Iterator<Item = Value>, will_do: impl Fn(&Value) -> bool) -> Option<Value> {
    let mut last = None;
    for value in values {
        if will_do(last.insert(value)) {
            break;
        }
    }
    last
}
