//! A fingerprint of rows that does not depend on their order, or on how they are cut into batches.
//!
//! Each value is hashed, and a column's hashes are summed. Sums alone would not see two rows swap the values of
//! one column, so each row's hashes are also mixed into one, and those are summed as well. This guards against faults
//! of a disk, a network or this program, and not against an adversary.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type};
use serde::{Deserialize, Serialize};

use super::slices::elements;
use crate::{Error, ErrorKind, Field, Result};

/// Odd constants without a pattern: the fractional digits of the golden ratio, of pi and of e.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
const PI: u64 = 0x243f_6a88_85a3_08d3;
const E: u64 = 0xb7e1_5162_8aed_2a6b;

/// The hash of a null, whatever bytes lie under it.
const NULL: u64 = PI.rotate_left(32);

/// Rows are hashed this many at a time, so that their hashes stay in the nearest cache.
const ROWS_AT_ONCE: usize = 2048;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub(crate) rows: u64,
    /// The sum of each column's hashes. Empty until there is a row.
    columns: Vec<u64>,
    whole_rows: u64,
}

impl Checksum {
    /// Adds rows in the table's types. A decimal has the same hash in 64 bits as in 128.
    pub(crate) fn update(&mut self, batch: &RecordBatch) {
        let mut row_hashes = Vec::new();
        let mut value_hashes = Vec::new();
        for start in (0..batch.num_rows()).step_by(ROWS_AT_ONCE) {
            let count = ROWS_AT_ONCE.min(batch.num_rows() - start);
            self.columns.resize(batch.num_columns(), 0);
            row_hashes.clear();
            row_hashes.resize(count, 0u64);
            for (column, sum) in batch.columns().iter().zip(&mut self.columns) {
                hash_values(&column.slice(start, count), &mut value_hashes);
                *sum = sum.wrapping_add(sum_of(value_hashes.iter().copied()));
                append_member(&mut row_hashes, &value_hashes);
            }
            self.whole_rows = self.whole_rows.wrapping_add(sum_of(row_hashes.iter().map(|&hash| mix(hash))));
        }
        self.rows += batch.num_rows() as u64;
    }

    pub(crate) fn add(&mut self, other: &Self) {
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
            None => "values changed places between the rows that were read and those written".into(),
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
        parts.into_iter().for_each(|part| total.add(&part));
        total
    }
}

fn sum_of(hashes: impl Iterator<Item = u64>) -> u64 {
    hashes.fold(0, u64::wrapping_add)
}

/// Both halves of a 128-bit product, so that every bit of the word reaches every bit of the hash.
#[inline]
fn mix(word: u64) -> u64 {
    let product = u128::from(word ^ PI) * u128::from(GOLDEN);
    (product >> 64) as u64 ^ product as u64
}

/// Adds one more member to the hash of each row or struct. The rotation makes the members' order count.
fn append_member(wholes: &mut [u64], members: &[u64]) {
    for (whole, member) in wholes.iter_mut().zip(members) {
        *whole = whole.rotate_left(5).wrapping_add(*member);
    }
}

/// Replaces `hashes` with the hash of each of the array's values.
fn hash_values(array: &dyn Array, hashes: &mut Vec<u64>) {
    hashes.clear();
    match array.data_type() {
        DataType::Null => hashes.resize(array.len(), NULL),
        DataType::Boolean => hashes.extend(array.as_boolean().values().iter().map(|value| mix(value.into()))),
        DataType::Decimal128(..) => {
            hashes.extend(array.as_primitive::<Decimal128Type>().values().iter().map(|&digits| hash_decimal(digits)));
        }
        DataType::Utf8 => {
            let strings = array.as_string::<i32>();
            hash_strings(strings.value_offsets(), strings.value_data(), hashes);
        }
        DataType::Binary => {
            let strings = array.as_binary::<i32>();
            hash_strings(strings.value_offsets(), strings.value_data(), hashes);
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            hashes.extend((0..array.len()).map(|row| hash_bytes(values.value(row), values.value_length() as usize)));
        }
        DataType::Struct(_) => {
            hashes.resize(array.len(), E);
            let mut member_hashes = Vec::new();
            for member in array.as_struct().columns() {
                hash_values(member, &mut member_hashes);
                append_member(hashes, &member_hashes);
            }
            hashes.iter_mut().for_each(|hash| *hash = mix(*hash));
        }
        DataType::List(_) => hash_lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values(), hashes),
        DataType::Map(..) => hash_lists(array.as_map().offsets(), array.as_map().entries(), hashes),
        // Every other type of a table is a number or a time. Floats count by their bits.
        number => match number.primitive_width() {
            Some(1) => hash_numbers::<i8>(array, hashes),
            Some(2) => hash_numbers::<i16>(array, hashes),
            Some(4) => hash_numbers::<i32>(array, hashes),
            _ => hash_numbers::<i64>(array, hashes),
        },
    }
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = NULL);
    }
}

fn hash_numbers<T: ArrowNativeType + Into<i64>>(array: &dyn Array, hashes: &mut Vec<u64>) {
    let data = array.to_data();
    let numbers = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
    hashes.extend(numbers.iter().map(|&number| mix(number.into() as u64)));
}

/// Digits that fit 64 bits have the hash of that number, since what lies above them is then zero.
#[inline]
fn hash_decimal(digits: i128) -> u64 {
    let low = digits as i64;
    let above = (digits.wrapping_sub(low.into()) >> 64) as u64;
    mix(low as u64 ^ above.wrapping_mul(E))
}

fn hash_strings(offsets: &[i32], data: &[u8], hashes: &mut Vec<u64>) {
    hashes.extend(offsets.windows(2).map(|ends| hash_bytes(&data[ends[0] as usize..], (ends[1] - ends[0]) as usize)));
}

/// Hashes the first `length` bytes, 16 at a time. The last block is read whole where the buffer goes on, and the
/// bytes past the value are masked off: that spares short strings a copy and a branch on their length.
#[inline]
fn hash_bytes(mut bytes: &[u8], mut length: usize) -> u64 {
    let absorb = |hash: u64, block: u128| mix(hash ^ block as u64 ^ mix((block >> 64) as u64).rotate_left(23));
    let mut hash = (length as u64).wrapping_mul(E);
    while let Some((block, rest)) = bytes.split_first_chunk()
        && length >= 16
    {
        hash = absorb(hash, u128::from_le_bytes(*block));
        bytes = rest;
        length -= 16;
    }
    let block = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..length].copy_from_slice(&bytes[..length]);
        padded
    });
    absorb(hash, u128::from_le_bytes(block) & ((1 << (8 * length)) - 1))
}

fn hash_lists(offsets: &[i32], all_elements: &dyn Array, hashes: &mut Vec<u64>) {
    let mut element_hashes = Vec::new();
    hash_values(&elements(offsets, all_elements), &mut element_hashes);
    hashes.extend(offsets.windows(2).map(|ends| {
        let own = &element_hashes[(ends[0] - offsets[0]) as usize..(ends[1] - offsets[0]) as usize];
        own.iter().fold(E, |hash, element| mix(hash ^ element))
    }));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::compute::{cast, nullif, take_record_batch};
    use arrow::datatypes::Int32Type;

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
            let fields = [Field::new("price", crate::Type::Double)];
            let error = of(&[before]).require_written(&of(&[after]), &fields).unwrap_err();
            assert!(error.to_string().contains("`price`"), "{error}");
        }
    }

    #[test]
    fn values_that_change_rows_are_seen() {
        let read = of(&[strings(&["a", "b"]), strings(&["x", "y"])]);
        let written = of(&[strings(&["a", "b"]), strings(&["y", "x"])]);
        assert!(read.require_written(&written, &[]).unwrap_err().to_string().contains("changed places"));
    }
}
