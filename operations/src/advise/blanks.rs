//! Constants for the conditions that have none, taken from the data.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::predicate::{Filter, Operator, Span, Test};
use skipping_core::schema::ColumnId;
use skipping_core::value::Value;

use super::extents::Extents;
use super::sample::GroupSample;
use crate::listing::range_in;
use crate::workload::rank::{Axis, TOP_RANK, start_of};
use crate::workload::{Blank, Query};

/// The share of rows that a range keeps where nothing says.
const RANGE_SELECTIVITY: f64 = 0.05;
const MAX_LOOKUP_VALUES: usize = 64;

/// What is known of the columns that have blanks.
pub(super) struct Constants<'a> {
    table: &'a TableInfo,
    samples: &'a [GroupSample],
    columns: BTreeMap<ColumnId, (Extents, Option<Axis>)>,
}

/// A sampled row. The blanks of one query are filled around the same row, so that some rows match them all.
#[derive(Clone, Copy)]
struct Anchor<'a> {
    group: &'a GroupSample,
    row: usize,
}

impl<'a> Constants<'a> {
    pub(super) fn new(table: &'a TableInfo, files: &[DataFile], samples: &'a [GroupSample], queries: &[Query]) -> Self {
        let mut columns = BTreeMap::new();
        for &Blank { column, .. } in queries.iter().flat_map(|query| &query.blanks) {
            let sampled_axis = || {
                let sampled = || samples.iter().filter_map(|group| group.column(column));
                let least = sampled().filter_map(|own| own.value_at(0)).min_by(Value::compare)?;
                Axis::between(least, sampled().filter_map(|own| own.value_at(own.len())).max_by(Value::compare)?)
            };
            let survey = || {
                (Extents::new(table, files, column), Axis::over(range_in(table, files, column)).or_else(sampled_axis))
            };
            columns.entry(column).or_insert_with(survey);
        }
        Self { table, samples, columns }
    }

    pub(super) fn fill(&self, query: &Query, random: &mut StdRng) -> Filter {
        let tests = self.anchor(random).map(|anchor| self.tests(query, anchor, random));
        Filter::of_tests(&self.table.schema, query.filter.as_ref(), tests.unwrap_or_default())
    }

    fn anchor(&self, random: &mut StdRng) -> Option<Anchor<'a>> {
        self.samples.choose(random).map(|group| Anchor { group, row: random.random_range(0..group.len) })
    }

    /// The ranges share the selectivity that the other tests leave: if a query keeps 0.01 of the rows and has nothing
    /// but two ranges, each is 0.1 wide.
    fn tests(&self, query: &Query, anchor: Anchor, random: &mut StdRng) -> Vec<(ColumnId, Test)> {
        let mut tests = Vec::new();
        let mut passing = 1.0;
        for &Blank { column, operator, ranks } in &query.blanks {
            match operator {
                Operator::Equal { values } => {
                    let mut points = Vec::new();
                    for place in 0..values.min(MAX_LOOKUP_VALUES) {
                        let anchor = if place == 0 { anchor } else { self.anchor(random).unwrap_or(anchor) };
                        let ranked = ranks.and_then(|ranks| self.value_in_ranks(column, ranks, random));
                        let value =
                            ranked.or_else(|| anchor.group.column(column)?.value_at(anchor.place(column, random)?));
                        points.extend(value.map(|value| (Some(value.clone()), Some(value))));
                    }
                    let frequency = self.table_share(anchor.group, column) * anchor.group.frequency(column);
                    passing *= frequency * points.len().max(1) as f64;
                    tests.extend((!points.is_empty()).then_some((column, Test::Within(points))));
                }
                Operator::IsNull => tests.push((column, Test::Null)),
                Operator::IsNotNull => tests.push((column, Test::NotNull)),
                Operator::Range | Operator::Other => {}
            }
        }

        let ranged = || query.blanks.iter().filter(|blank| blank.operator == Operator::Range);
        let width = match query.selectivity {
            Some(selectivity) => (selectivity / passing).min(1.0).powf(1.0 / ranged().count() as f64),
            None => RANGE_SELECTIVITY,
        };
        for &Blank { column, ranks, .. } in ranged() {
            let ranked = ranks.and_then(|ranks| self.range_in_ranks(column, ranks, width, random));
            let range = ranked.or_else(|| self.range_around(column, anchor, width, random));
            tests.extend(range.map(|range| (column, Test::Within(vec![range]))));
        }
        tests
    }

    /// The share of the table in which a group's values of a column occur.
    fn table_share(&self, group: &GroupSample, column: ColumnId) -> f64 {
        let bounds = group.column(column).and_then(|sampled| sampled.around(0, 1.0, 0.0));
        bounds.map_or(1.0, |bounds| self.columns[&column].0.share(&bounds))
    }

    fn range_around(&self, column: ColumnId, anchor: Anchor, width: f64, random: &mut StdRng) -> Option<Span> {
        let width_in_group = width / self.table_share(anchor.group, column);
        let along = random.random();
        let place = anchor.place(column, random)?;
        let in_group = anchor.group.column(column)?.around(place, width_in_group.min(1.0), along)?;
        let extents = &self.columns[&column].0;
        let [low, high] = if width_in_group > 1.0 { extents.around(&in_group[0], width, along)? } else { in_group };
        Some((Some(low), Some(high)))
    }

    /// The value of a sampled row with one of these ranks, or else any number that has one.
    fn value_in_ranks(&self, column: ColumnId, [low, high]: [u8; 2], random: &mut StdRng) -> Option<Value> {
        let axis = self.columns[&column].1.as_ref()?;
        let sampled = self.samples.choose(random)?.column(column)?;
        let places = sampled.places(|value| axis.rank_of(value).cmp(&axis.rank_of(value).clamp(low, high)));
        if places.is_empty() {
            return axis.number_at(random.random_range(start_of(low)..start_of(high + 1)));
        }
        sampled.value_at(random.random_range(places))
    }

    /// The outermost ranks are open ends. A range within two ranks gets its width from its selectivity instead.
    fn range_in_ranks(&self, column: ColumnId, [low, high]: [u8; 2], width: f64, random: &mut StdRng) -> Option<Span> {
        let mut end_in = |rank: u8| self.value_in_ranks(column, [rank; 2], random);
        match [low, high] {
            [0, TOP_RANK] => Some((None, None)),
            [_, TOP_RANK] => Some((Some(end_in(low)?), None)),
            [0, _] => Some((None, Some(end_in(high)?))),
            _ if high > low + 1 => Some((Some(end_in(low)?), Some(end_in(high)?))),
            _ => {
                let start = end_in(low)?;
                let axis = self.columns[&column].1.as_ref()?;
                let end = axis.number_at((axis.share_of(&start) + width).min(start_of(high + 1)));
                Some((Some(start.clone()), Some(end.filter(|end| end.compare(&start).is_gt()).unwrap_or(start))))
            }
        }
    }
}

impl Anchor<'_> {
    /// The row's place among a column's values. For a row without a value, any place stands in.
    fn place(self, column: ColumnId, random: &mut StdRng) -> Option<usize> {
        let sampled = self.group.column(column).filter(|sampled| sampled.len() > 0)?;
        Some(sampled.place_of_row(self.row).unwrap_or_else(|| random.random_range(0..sampled.len())))
    }
}
