//! Late materialisation: a part's rows are tested a few columns at a time, and each test fetches and decodes only the
//! pages in which the earlier ones left a row. The columns that were asked for come last.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use skipping_core::error::Result;
use skipping_core::predicate::Filter;
use skipping_core::schema::{Field, Schema};

use super::choice::RowChoice;
use super::deletes::DeletedKeys;
use super::file::ParquetFile;
use super::open::KeptRows;
use super::row_test::{DictionaryTest, Test, TestKind};
use crate::convert::{Conversion, Origin};
use crate::resources::{DecodeBudget, Turn};
use crate::storage::total_length;

/// A part of a file on its way from the rows that may match to those that do, with the bytes that hold them.
pub(super) struct Sieve<'a> {
    pub(super) file: ParquetFile,
    pub(super) origin: Origin<'a>,
    pub(super) groups: Vec<KeptRows>,
    pub(super) budget: DecodeBudget,
    /// What it would rather fetch for nothing than ask for later.
    pub(super) spare_bytes: u64,
    pub(super) turn: Turn,
}

impl<'a> Sieve<'a> {
    /// The tests that a filter still needs, cheapest first, and apart from them those to make on the rows of `fields`.
    ///
    /// A column that is both tested and asked for is decoded twice. That does not pay if it is most of what is asked for.
    pub(super) fn conditions(&self, filter: &'a Filter, schema: &Schema, fields: &[Field]) -> [Vec<Test<'a>>; 2] {
        let mut tests = Vec::new();
        for (place, condition) in filter.by_columns().iter().enumerate() {
            if self.groups.iter().any(|group| group.undecided.contains(&place)) {
                tests.push(self.test(TestKind::Condition(place, condition), schema.project(condition.columns())));
            }
        }
        tests.sort_by_cached_key(|test| self.decoded_bytes(&test.leaves));
        let bytes_asked_for = self.decoded_bytes(&self.file.leaves(fields, &self.origin));
        let goes_first = |test: &Test| {
            let is_asked_for = test.fields.iter().all(|field| fields.contains(field));
            !is_asked_for || 2 * self.decoded_bytes(&test.leaves) < bytes_asked_for
        };
        let (first, last) = tests.into_iter().partition(goes_first);
        [first, last]
    }

    pub(super) fn not_deleted(&self, keys: DeletedKeys) -> Test<'a> {
        let fields = keys.fields().to_vec();
        self.test(TestKind::NotDeleted(keys), fields)
    }

    fn test(&self, kind: TestKind<'a>, fields: Vec<Field>) -> Test<'a> {
        Test { kind, leaves: self.file.leaves(&fields, &self.origin), fields }
    }

    /// A measure of the work of decoding these leaves.
    fn decoded_bytes(&self, leaves: &[usize]) -> u128 {
        let groups = self.groups.iter().map(|group| self.file.metadata().row_group(group.rows.group));
        let chunks = groups.flat_map(|group| leaves.iter().map(|&leaf| group.column(leaf)));
        chunks.map(|chunk| chunk.uncompressed_size().max(0) as u128 + chunk.num_values().max(0) as u128).sum()
    }

    pub(super) fn narrow(&mut self, mut narrowed: impl FnMut(&RowChoice) -> RowChoice) {
        self.groups.iter_mut().for_each(|group| group.rows = narrowed(&group.rows));
        self.groups.retain(|group| !group.rows.ranges.is_empty());
    }

    pub(super) fn row_count(&self) -> u64 {
        self.groups.iter().map(|group| group.rows.count()).sum()
    }

    pub(super) fn keep_first(&mut self, mut wanted: u64) {
        self.narrow(|rows| {
            let first = rows.first(wanted);
            wanted -= first.count();
            first
        });
    }

    /// Keeps the rows that pass all tests. The caller goes on to read `fields`.
    pub(super) async fn apply(&mut self, tests: &[Test<'_>], fields: &[Field]) -> Result<()> {
        for (place, test) in tests.iter().enumerate() {
            let later = tests[place + 1..].iter().map(|later| self.bytes_to_test(later));
            let last = std::iter::once_with(|| self.bytes_to_read(fields));
            let wanted = self.with_cheap_extras(self.bytes_to_test(test)?, later.chain(last))?;
            self.fetch(wanted).await?;
            self.turn.spare_thread().await;
            for place in 0..self.groups.len() {
                if test.applies_to(&self.groups[place]) {
                    self.groups[place].rows = self.passing_rows(&self.groups[place].rows, test)?;
                }
            }
            self.groups.retain(|group| !group.rows.ranges.is_empty());
            if self.groups.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Adds the bytes of later steps, for as long as they cost less than a round trip of their own would.
    fn with_cheap_extras(
        &self,
        mut wanted: Vec<Range<u64>>,
        later: impl Iterator<Item = Result<Vec<Range<u64>>>>,
    ) -> Result<Vec<Range<u64>>> {
        if self.file.held.missing(wanted.clone()).is_empty() {
            return Ok(Vec::new());
        }
        let room = self.budget.stored_bytes.saturating_sub(self.turn.reserved() + total_length(&wanted));
        let mut allowance = self.spare_bytes.max(total_length(&wanted) / 2).min(room);
        for ranges in later {
            let ranges = self.file.held.missing(ranges?);
            let Some(left) = allowance.checked_sub(total_length(&ranges)) else { break };
            allowance = left;
            wanted.extend(ranges);
        }
        Ok(wanted)
    }

    fn bytes_to_test(&self, test: &Test) -> Result<Vec<Range<u64>>> {
        let groups = self.groups.iter().filter(|group| test.applies_to(group));
        Ok(groups.map(|group| self.file.byte_ranges(&group.rows, &test.leaves)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) fn bytes_to_read(&self, fields: &[Field]) -> Result<Vec<Range<u64>>> {
        let leaves = self.file.leaves(fields, &self.origin);
        let ranges = self.groups.iter().map(|group| self.file.byte_ranges(&group.rows, &leaves));
        Ok(ranges.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Fetches nothing if the ranges are too large to hold. They are then streamed as they are decoded.
    pub(super) async fn fetch(&mut self, wanted: Vec<Range<u64>>) -> Result<()> {
        let ParquetFile { remote, held, .. } = &mut self.file;
        let room = self.budget.stored_bytes.saturating_sub(self.turn.reserved());
        remote.fetch_ahead(held, wanted, room, &self.turn).await
    }

    fn passing_rows(&self, rows: &RowChoice, test: &Test) -> Result<RowChoice> {
        if let Some(dictionary) = DictionaryTest::new(&self.file, &self.origin, rows, test) {
            return dictionary.passing_rows(rows, &self.budget);
        }
        let mut conversion = None;
        let mut passed = BooleanBufferBuilder::new(0);
        for batch in self.file.decode(rows, &test.leaves, &self.budget)? {
            let batch = batch?;
            let conversion = match &mut conversion {
                Some(conversion) => conversion,
                none => none.insert(Conversion::new(batch.schema_ref().fields(), &test.fields, &self.origin)?),
            };
            let among = rows.mask_of(passed.len(), batch.num_rows());
            passed.append_buffer(&test.passed(&conversion.apply(&batch)?, &among)?);
        }
        Ok(rows.with_mask(&passed.finish()))
    }
}
