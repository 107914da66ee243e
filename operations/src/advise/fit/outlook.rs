//! What a [`Demand`] says about the reads to come: queries drawn from it, and how often a real file may be read.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use skipping_core::backend::{DataFile, FileFacts, TableInfo};
use skipping_core::predicate::{Facts, Filter, Test, ValueRange};
use skipping_core::schema::{ColumnId, Type};
use skipping_core::value::Value;
use zorder::{Demand, KeyTest, KeyValue, Spans, Zone};

use crate::advise::query_mix::REPLAYED;
use crate::advise::sample::GroupSample;
use crate::listing::range_in;
use crate::rewrite::Fitted;

const MAX_DRAWN_SPANS: u32 = 64;

pub(in crate::advise) struct Outlook<'a> {
    table: &'a TableInfo,
    columns: Vec<ColumnId>,
    demand: Demand,
}

impl<'a> Outlook<'a> {
    pub(in crate::advise) fn new(table: &'a TableInfo, fitted: &Fitted) -> Option<Self> {
        Some(Self { table, columns: fitted.columns.clone(), demand: fitted.demand()? })
    }

    /// At least as many reads as would open the file.
    pub(in crate::advise) fn most_reads(&self, file: &DataFile) -> f64 {
        let facts = FileFacts::of_file(self.table, file);
        let ranges: Vec<ValueRange> = self.columns.iter().map(|&column| facts.range(column)).collect();
        let chance = |tests: &[KeyTest]| tests.iter().map(|test| self.chance(test, &ranges[test.key])).product::<f64>();
        self.demand.patterns.iter().map(|pattern| pattern.reads * chance(&pattern.tests)).sum()
    }

    /// The greatest value that these files have in each of the demand's columns, where all of them say.
    pub(in crate::advise) fn greatest_values<'f>(
        &self,
        files: impl Iterator<Item = &'f DataFile> + Clone,
    ) -> Vec<Option<Value>> {
        self.columns.iter().map(|&column| range_in(self.table, files.clone(), column).high).collect()
    }

    /// Whether a file carries on where one of the [`Self::greatest_values`] left off.
    pub(in crate::advise) fn lies_beyond(&self, file: &DataFile, greatest_values: &[Option<Value>]) -> bool {
        let facts = FileFacts::of_file(self.table, file);
        let carries_on = |(&column, greatest): (&ColumnId, &Option<Value>)| {
            let ValueRange { low: Some(low), high: Some(high), .. } = facts.range(column) else { return false };
            greatest.as_ref().is_some_and(|greatest| low.compare(greatest).is_ge() && high.compare(greatest).is_gt())
        };
        self.columns.iter().zip(greatest_values).any(carries_on)
    }

    /// A zone that reaches into the range counts in full.
    fn chance(&self, test: &KeyTest, range: &ValueRange) -> f64 {
        if (test.nulls && range.nulls) || range.nans {
            return 1.0;
        }
        let is_above =
            |zone: &&Zone| range.high.as_ref().is_some_and(|high| self.value(test, &zone.1).compare(high).is_gt());
        let is_below =
            |zone: &&Zone| range.low.as_ref().is_some_and(|low| self.value(test, &zone.2).compare(low).is_lt());
        let hits = |spans: &Spans| {
            let highs = spans.highs.as_ref().unwrap_or(&spans.lows);
            let misses: f64 =
                spans.lows.iter().filter(is_above).chain(highs.iter().filter(is_below)).map(|zone| zone.0).sum();
            // Shares are rounded, so they may fall just short of 1.
            if misses > 0.995 { 0.0 } else { f64::from(spans.count) * (1.0 - misses) }
        };
        if range.values { test.spans.iter().map(hits).sum::<f64>().min(1.0) } else { 0.0 }
    }

    fn value(&self, test: &KeyTest, value: &KeyValue) -> Value {
        match (value, &self.table.schema[self.columns[test.key]].field.ty) {
            (KeyValue::Text(text), _) => Value::Text(text.clone()),
            (KeyValue::Bytes(bytes), _) => Value::Bytes(bytes.clone()),
            (KeyValue::Number(number), Type::Boolean) => Value::Bool(*number >= 0.5),
            (KeyValue::Number(number), Type::Float | Type::Double) => Value::Float(*number),
            (KeyValue::Number(number), _) => Value::Int(number.round() as i128),
        }
    }

    /// Queries like those that the demand was made from, with their weights.
    pub(in crate::advise) fn queries(&self, samples: &[GroupSample]) -> Vec<(Filter, f64)> {
        let random = &mut StdRng::seed_from_u64(0);
        let all_reads: f64 = self.demand.patterns.iter().map(|pattern| pattern.reads).sum();
        let mut queries = Vec::new();
        for pattern in self.demand.patterns.iter().filter(|pattern| pattern.reads > 0.0) {
            let count = (REPLAYED as f64 * pattern.reads / all_reads).ceil().min(REPLAYED as f64);
            for _ in 0..count as usize {
                let tests = pattern.tests.iter().map(|test| (self.columns[test.key], self.draw(test, samples, random)));
                queries.push((Filter::of_tests(&self.table.schema, None, tests.collect()), pattern.reads / count));
            }
        }
        queries
    }

    /// Both ends lie equally far through their zones, which keeps the width of a window that slides.
    fn draw(&self, test: &KeyTest, samples: &[GroupSample], random: &mut StdRng) -> Test {
        let mut drawn = Vec::new();
        for spans in &test.spans {
            let highs = spans.highs.as_ref().unwrap_or(&spans.lows);
            let open_lows = 1.0 - spans.lows.iter().map(|zone| zone.0).sum::<f64>();
            for _ in 0..spans.count.min(MAX_DRAWN_SPANS) {
                let along: f64 = random.random_range(0.005..0.995);
                let along_lows = if spans.highs.is_some() { along - open_lows } else { along };
                drawn.push((
                    self.end_at(test, &spans.lows, along_lows, samples),
                    self.end_at(test, highs, along, samples),
                ));
            }
        }
        if drawn.is_empty() { Test::Null } else { Test::Within(drawn) }
    }

    /// The value that lies this far through the zones' shares; `None` outside them.
    fn end_at(&self, test: &KeyTest, zones: &[Zone], mut along: f64, samples: &[GroupSample]) -> Option<Value> {
        let Zone(share, from, to) = zones.iter().find(|Zone(share, ..)| {
            along -= share;
            along < 0.0
        })?;
        let through = Some(1.0 + along / share).filter(|&through| through >= 0.0)?;
        if let (KeyValue::Number(from), KeyValue::Number(to)) = (from, to) {
            return Some(self.value(test, &KeyValue::Number(from + through * (to - from))));
        }
        let [from, to] = [from, to].map(|end| self.value(test, end));
        let sampled_in_zone = |group: &GroupSample| {
            let sampled = group.column(self.columns[test.key])?;
            let places = sampled.places(|value| {
                if value.compare(&from).is_lt() {
                    std::cmp::Ordering::Less
                } else {
                    value.compare(&to).max(std::cmp::Ordering::Equal)
                }
            });
            let place = places.start + (through * places.len() as f64) as usize;
            places.contains(&place).then(|| sampled.value_at(place))?
        };
        Some(samples.iter().find_map(sampled_in_zone).unwrap_or(from))
    }
}
