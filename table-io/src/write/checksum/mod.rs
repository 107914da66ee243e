//! A fingerprint of rows that does not depend on their order, or on how they are cut into batches.
//!
//! Each value is hashed, and a column's hashes are summed. Sums alone would not see two rows swap the values of
//! one column, or two changes that cancel out, so each row's hashes are also mixed into one, and those are summed as
//! well. This guards against faults of a disk, a network or this program, and not against an adversary.

mod hash;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::Field;

use self::hash::{append_values, mix};

/// Rows are hashed this many at a time, so that their hashes stay in the cache.
const ROWS_AT_ONCE: usize = 16_384;

/// What some rows hold, whatever their order. The checksums of two sets of rows add up to that of both.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    /// The number of rows.
    pub rows: u64,
    /// The sum of each column's hashes. Empty until there is a row.
    columns: Vec<u64>,
    whole_rows: u64,
}

impl Checksum {
    /// Adds rows in the table's types. A decimal has the same hash in 64 bits as in 128.
    pub fn update(&mut self, batch: &RecordBatch) {
        let mut row_hashes = Vec::new();
        for start in (0..batch.num_rows()).step_by(ROWS_AT_ONCE) {
            let count = ROWS_AT_ONCE.min(batch.num_rows() - start);
            self.columns.resize(batch.num_columns(), 0);
            row_hashes.clear();
            row_hashes.resize(count, 0u64);
            for (column, sum) in batch.columns().iter().zip(&mut self.columns) {
                let column_sum = append_values(&column.slice(start, count), &mut row_hashes);
                *sum = sum.wrapping_add(column_sum);
            }
            self.whole_rows = row_hashes.iter().map(|&hash| mix(hash)).fold(self.whole_rows, u64::wrapping_add);
        }
        self.rows += batch.num_rows() as u64;
    }

    /// Adds the rows of another checksum.
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.whole_rows = self.whole_rows.wrapping_add(other.whole_rows);
        self.columns.resize(self.columns.len().max(other.columns.len()), 0);
        for (sum, other) in self.columns.iter_mut().zip(&other.columns) {
            *sum = sum.wrapping_add(*other);
        }
    }

    /// Fails, naming the first column that differs, unless the rows written are these rows.
    pub(crate) fn require_written(&self, written: &Self, fields: &[Field]) -> Result<()> {
        if self == written {
            return Ok(());
        }
        let changed_column = self.columns.iter().zip(&written.columns).position(|(read, written)| read != written);
        let difference = match changed_column.and_then(|place| fields.get(place)) {
            _ if self.rows != written.rows => format!("{} rows were read but {} written", self.rows, written.rows),
            Some(field) => format!("the values of `{}` that were written are not those that were read", field.name),
            None => "values changed, or changed places, between the rows that were read and those written".into(),
        };
        Err(Error::new(
            ErrorKind::Storage,
            format!(
                "the checksum differs: {difference}, so these rows were not committed; \
                 check the memory, the spill folder and the store, and run it again"
            ),
        ))
    }
}

impl FromIterator<Self> for Checksum {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.add(&part);
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::compute::{cast, nullif, take_record_batch};
    use arrow::datatypes::{DataType, Int32Type};

    use skipping_core::schema::Type;

    use super::*;

    fn of(columns: &[ArrayRef]) -> Checksum {
        let mut checksum = Checksum::default();
        checksum.update(&batch(columns));
        checksum
    }

    fn batch(columns: &[ArrayRef]) -> RecordBatch {
        RecordBatch::try_from_iter(columns.iter().map(|column| ("c", column.clone()))).unwrap()
    }

    fn lists(rows: &[&[i32]]) -> ArrayRef {
        let rows = rows.iter().map(|row| Some(row.iter().copied().map(Some)));
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows))
    }

    fn strings(rows: &[&str]) -> ArrayRef {
        Arc::new(StringArray::from(rows.to_vec()))
    }

    #[test]
    fn order_batches_and_the_width_of_decimals_do_not_count() {
        let rows = 0..5000;
        let decimals: ArrayRef = Arc::new(
            Decimal128Array::from_iter_values(rows.clone().map(|row| row - 70)).with_precision_and_scale(9, 2).unwrap(),
        );
        let texts: ArrayRef = Arc::new(StringArray::from_iter(
            rows.clone().map(|row| (row % 7 > 0).then(|| format!("{row}é").repeat(row as usize % 9))),
        ));
        let nested: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
            rows.map(|row| (row % 5 > 0).then(|| (0..row as i32 % 4).map(Some))),
        ));
        let narrow = cast(&decimals, &DataType::Decimal64(9, 2)).unwrap();
        let backwards = UInt32Array::from_iter_values((0..5000).rev());
        let reversed = take_record_batch(&batch(&[narrow, texts.clone(), nested.clone()]), &backwards).unwrap();
        let mut in_parts = Checksum::default();
        for (start, length) in [(3000, 2000), (0, 1), (1, 0), (1, 2999)] {
            in_parts.update(&reversed.slice(start, length));
        }
        assert_eq!(in_parts, of(&[decimals, texts, nested]));
    }

    #[test]
    fn a_string_counts_the_same_beside_longer_ones_and_every_byte_counts() {
        let text = "abcdefghijklmnopqrstuvwxyz".repeat(8);
        let filler = "-".repeat(64);
        for length in 1..text.len() {
            let value = &text[..length];
            for neighbour in [0, 9, 17, 25, 33, 49, 65].map(|length| &text[..length]) {
                // The filler lies in the buffer after the values, but is not one of them.
                let together = of(&[strings(&[value, neighbour, &filler]).slice(0, 2)]);
                let apart = [value, neighbour].into_iter().map(|one| of(&[strings(&[one])])).collect();
                assert_eq!(together, apart, "{length}");
            }
            for place in 0..length {
                let changed = format!("{}#{}", &value[..place], &value[place + 1..]);
                assert_ne!(of(&[strings(&[value])]), of(&[strings(&[&changed])]), "{length} {place}");
            }
        }
    }

    #[test]
    fn what_lies_under_a_null_does_not_count() {
        let hidden = |text| nullif(&strings(&[text]), &BooleanArray::from(vec![true])).unwrap();
        assert_eq!(of(&[hidden("a")]), of(&[hidden("bc")]));
        assert_ne!(of(&[hidden("")]), of(&[strings(&[""])]));
    }

    #[test]
    fn every_change_of_a_value_counts() {
        let doubles = |value: f64| Arc::new(Float64Array::from(vec![value])) as ArrayRef;
        let decimals = |digits: i128| Arc::new(Decimal128Array::from(vec![digits])) as ArrayRef;
        for (before, after) in [
            (doubles(0.0), doubles(-0.0)),
            (decimals(5), decimals(5 + (1 << 64))),
            (decimals(-1), decimals(u64::MAX.into())),
            (strings(&["a"]), strings(&["a\0"])),
            (strings(&["ab", "c"]), strings(&["a", "bc"])),
            (strings(&["a", "a", "b", "b"]), strings(&["c", "c", "b", "b"])),
            (strings(&["0123456789abcdef!"]), strings(&["0123456789abcdef?"])),
            (strings(&["0123456789abcdef"]), strings(&["89abcdef01234567"])),
            (lists(&[&[1, 2]]), lists(&[&[2, 1]])),
            (lists(&[&[1], &[]]), lists(&[&[], &[]])),
        ] {
            let fields = [Field::new("price", Type::Double)];
            let error = of(&[before]).require_written(&of(&[after]), &fields).unwrap_err();
            assert!(error.to_string().contains("`price`"), "{error}");
        }
    }

    #[test]
    fn changes_that_cancel_out_in_a_column_are_seen() {
        let longs = |values: [i64; 2]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
        for first in -300..300 {
            let before = of(&[longs([first, first + 3]), longs([7, 7])]);
            for after in [[first + 1, first + 2], [first ^ i64::MIN, (first + 3) ^ i64::MIN]] {
                assert_ne!(before, of(&[longs(after), longs([7, 7])]), "{first}");
            }
        }
    }

    #[test]
    fn values_that_change_rows_are_seen() {
        let read = of(&[strings(&["a", "b"]), strings(&["x", "y"])]);
        let written = of(&[strings(&["a", "b"]), strings(&["y", "x"])]);
        assert!(read.require_written(&written, &[]).unwrap_err().to_string().contains("changed places"));
    }
}
