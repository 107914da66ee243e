//! One test of rows, by a filter or by equality deletes, and a faster way to make it on a dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field as ArrowField, Int32Type, Schema as ArrowSchema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Encoding;
use skipping_core::error::Result;
use skipping_core::predicate::Filter;
use skipping_core::schema::Field;

use super::choice::RowChoice;
use super::deletes::DeletedKeys;
use super::file::ParquetFile;
use super::open::KeptRows;
use crate::convert::{Conversion, Origin};
use crate::resources::DecodeBudget;

/// For fewer rows than this, testing a whole dictionary does not pay.
const MIN_ROWS_FOR_DICTIONARY: u64 = 4096;

/// A test of rows, and the columns that it reads.
pub(super) struct Test<'a> {
    pub(super) kind: TestKind<'a>,
    pub(super) fields: Vec<Field>,
    pub(super) leaves: Vec<usize>,
}

pub(super) enum TestKind<'a> {
    /// With its place among [`Filter::by_columns`].
    Condition(usize, &'a Filter),
    NotDeleted(DeletedKeys),
}

impl Test<'_> {
    pub(super) fn applies_to(&self, group: &KeptRows) -> bool {
        match self.kind {
            TestKind::Condition(place, _) => group.undecided.contains(&place),
            TestKind::NotDeleted(_) => true,
        }
    }

    /// Those of the rows `among` that pass.
    pub(super) fn passed(&self, batch: &RecordBatch, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        match &self.kind {
            TestKind::Condition(_, filter) => filter.matches_among(batch, among),
            TestKind::NotDeleted(keys) => keys.survivors(batch, among),
        }
    }
}

/// A test of one string column whose pages all refer to a dictionary. Each distinct string is tested once.
pub(super) struct DictionaryTest<'a> {
    test: &'a Test<'a>,
    origin: &'a Origin<'a>,
    /// The file, with the column read as keys into the dictionary.
    file: ParquetFile,
    /// The column alone, as it is otherwise read.
    plain: Arc<ArrowSchema>,
}

impl<'a> DictionaryTest<'a> {
    pub(super) fn new(file: &ParquetFile, origin: &'a Origin, rows: &RowChoice, test: &'a Test) -> Option<Self> {
        let &[leaf] = &test.leaves[..] else { return None };
        let footer = &file.footer;
        let root = footer.parquet_schema().get_column_root_idx(leaf);
        let column = footer.schema().fields().get(root)?;
        let encodings = footer.metadata().row_group(rows.group).column(leaf).page_encoding_stats_mask()?;
        let has_only_keys =
            encodings.is_only(Encoding::RLE_DICTIONARY) || encodings.is_only(Encoding::PLAIN_DICTIONARY);
        if *column.data_type() != DataType::Utf8 || !has_only_keys || rows.count() < MIN_ROWS_FOR_DICTIONARY {
            return None;
        }
        let mut columns = footer.schema().fields().to_vec();
        let keys = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        columns[root] = Arc::new(ArrowField::clone(column).with_data_type(keys));
        let options = ArrowReaderOptions::new().with_schema(Arc::new(ArrowSchema::new(columns)));
        let mut file = file.clone();
        file.footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), options).ok()?;
        let plain = Arc::new(ArrowSchema::new([ArrowField::clone(column).with_nullable(true)].to_vec()));
        Some(Self { test, origin, file, plain })
    }

    fn passing_values(&self, values: ArrayRef) -> Result<Vec<bool>> {
        let all = BooleanBuffer::new_set(values.len());
        let batch = RecordBatch::try_new(self.plain.clone(), vec![values])?;
        let batch = Conversion::new(self.plain.fields(), &self.test.fields, self.origin)?.apply(&batch)?;
        Ok(self.test.passed(&batch, &all)?.iter().collect())
    }

    pub(super) fn passing_rows(&self, rows: &RowChoice, budget: &DecodeBudget) -> Result<RowChoice> {
        // An error, where the table allows no null, counts only once a null is met.
        let null_passes = self.passing_values(new_null_array(&DataType::Utf8, 1)).map(|passed| passed[0]);
        let mut tested: Option<(ArrayData, Vec<bool>)> = None;
        let mut passed = BooleanBufferBuilder::new(0);
        for batch in self.file.decode(rows, &self.test.leaves, budget)? {
            let batch = batch?;
            let column = batch.column(0).as_dictionary::<Int32Type>();
            let dictionary = column.values().to_data();
            let (_, by_key) = match tested.take().filter(|(earlier, _)| earlier.ptr_eq(&dictionary)) {
                Some(same) => tested.insert(same),
                None => tested.insert((dictionary, self.passing_values(column.values().clone())?)),
            };
            // A batch of nulls may come without the dictionary.
            let is_whole_dictionary = column.null_count() < column.len();
            if is_whole_dictionary && !by_key.contains(&true) && !matches!(null_passes, Ok(true)) {
                let rest = rows.decoded_count() as usize - passed.len();
                passed.append_n(rest, false);
                break;
            }
            // The key of a null may be any number.
            let keys = column.keys().values();
            let by_row = BooleanBuffer::collect_bool(keys.len(), |row| by_key.get(keys[row] as usize) == Some(&true));
            let by_row = match column.nulls().filter(|nulls| nulls.null_count() > 0) {
                None => by_row,
                Some(nulls) if null_passes.clone()? => &by_row | &!nulls.inner(),
                Some(nulls) => &by_row & nulls.inner(),
            };
            passed.append_buffer(&(&by_row & &rows.mask_of(passed.len(), batch.num_rows())));
        }
        Ok(rows.with_mask(&passed.finish()))
    }
}
