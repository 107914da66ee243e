//! The hash of each value of an array.
//!
//! A rewrite hashes every value twice, so a general hasher's cost per call would be a tenth of its time. These loops
//! pass over an array once, and do not branch on a value. A number is its own hash, which lets the compiler take
//! several in one instruction: the bits are mixed once for each row, struct or list element instead.

use arrow::array::{Array, AsArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type};

use crate::arrays::elements;

/// Odd constants without a pattern: the fractional digits of the golden ratio, of pi and of e.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
const PI: u64 = 0x243f_6a88_85a3_08d3;
const E: u64 = 0xb7e1_5162_8aed_2a6b;

/// The hash of a null, whatever bytes lie under it.
const NULL: u64 = PI.rotate_left(32);

/// Strings are hashed in blocks of this many bytes.
const BLOCK: usize = 64;

/// From `BLOCK - n` on, these bytes are a mask that keeps the first `n` bytes of a block.
static MASKS: [u8; 2 * BLOCK] = {
    let mut masks = [0; 2 * BLOCK];
    let mut place = 0;
    while place < BLOCK {
        masks[place] = u8::MAX;
        place += 1;
    }
    masks
};

/// Both halves of a 128-bit product, so that every bit of the word reaches every bit of the result.
#[inline(always)]
fn folded_product(word: u64, factor: u64) -> u64 {
    let product = u128::from(word) * u128::from(factor);
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
pub(super) fn mix(word: u64) -> u64 {
    folded_product(word ^ PI, GOLDEN)
}

/// Adds each of the array's values, as one more member, to the hash of its row or struct in `parent_hashes`.
/// Gives the sum of the values' hashes.
pub(super) fn append_values(array: &dyn Array, parent_hashes: &mut [u64]) -> u64 {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let parents = ParentHashes { hashes: parent_hashes, nulls };
    match array.data_type() {
        DataType::Null => parents.append(std::iter::repeat(NULL)),
        DataType::Boolean => parents.append(array.as_boolean().values().iter().map(u64::from)),
        DataType::Decimal128(..) => {
            let decimals = array.as_primitive::<Decimal128Type>().values();
            parents.append(decimals.iter().map(|&digits| hash_decimal(digits)))
        }
        DataType::Utf8 => {
            let strings = array.as_string::<i32>();
            parents.append_strings(strings.value_offsets(), strings.value_data())
        }
        DataType::Binary => {
            let strings = array.as_binary::<i32>();
            parents.append_strings(strings.value_offsets(), strings.value_data())
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            let length = values.value_length() as usize;
            parents.append((0..array.len()).map(|row| hash_string(&values.value_data()[row * length..], length)))
        }
        DataType::Struct(_) => {
            let mut structs = vec![E; array.len()];
            for member in array.as_struct().columns() {
                append_values(member, &mut structs);
            }
            parents.append(structs.into_iter().map(mix))
        }
        DataType::List(_) => parents.append_lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => parents.append_lists(array.as_map().offsets(), array.as_map().entries()),
        // Every other type of a table is a number or a time. Floats count by their bits.
        number => match number.primitive_width() {
            Some(1) => parents.append_numbers::<i8>(array),
            Some(2) => parents.append_numbers::<i16>(array),
            Some(4) => parents.append_numbers::<i32>(array),
            _ => parents.append_numbers::<i64>(array),
        },
    }
}

/// The hashes of rows or structs that are about to get one more member.
struct ParentHashes<'a> {
    hashes: &'a mut [u64],
    /// Where that member is null.
    nulls: Option<&'a NullBuffer>,
}

impl ParentHashes<'_> {
    #[inline(always)]
    fn append(self, members: impl Iterator<Item = u64>) -> u64 {
        let mut sum = 0u64;
        let mut add = |parent: &mut u64, member: u64| {
            // The rotation makes the members' order count.
            *parent = parent.rotate_left(23).wrapping_add(member);
            sum = sum.wrapping_add(member);
        };
        let pairs = self.hashes.iter_mut().zip(members);
        match self.nulls {
            None => pairs.for_each(|(parent, member)| add(parent, member)),
            Some(nulls) => {
                for ((parent, member), is_valid) in pairs.zip(nulls) {
                    add(parent, if is_valid { member } else { NULL });
                }
            }
        }
        sum
    }

    fn append_numbers<T: ArrowNativeType + Into<i64>>(self, array: &dyn Array) -> u64 {
        let data = array.to_data();
        let numbers = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        self.append(numbers.iter().map(|&number| number.into() as u64))
    }

    /// Reads as many bytes of each string as the longest has, which changes the speed but not the hashes.
    fn append_strings(self, offsets: &[i32], data: &[u8]) -> u64 {
        let longest = offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start).max().unwrap_or(0);
        match longest {
            ..=8 => self.append_short_strings::<8>(offsets, data),
            9..=16 => self.append_short_strings::<16>(offsets, data),
            17..=24 => self.append_short_strings::<24>(offsets, data),
            25..=32 => self.append_short_strings::<32>(offsets, data),
            33..=48 => self.append_short_strings::<48>(offsets, data),
            _ => self.append(strings(offsets, data).map(|(bytes, length)| hash_string(bytes, length))),
        }
    }

    fn append_short_strings<const WIDTH: usize>(self, offsets: &[i32], data: &[u8]) -> u64 {
        self.append(strings(offsets, data).map(|(bytes, length)| match bytes.first_chunk::<WIDTH>() {
            Some(block) => add_block(first_hash(length), block, length),
            None => hash_string(bytes, length),
        }))
    }

    fn append_lists(self, offsets: &[i32], all_elements: &dyn Array) -> u64 {
        let elements = elements(offsets, all_elements);
        let mut element_hashes = vec![0; elements.len()];
        append_values(&elements, &mut element_hashes);
        self.append(offsets.windows(2).map(|ends| {
            let list = &element_hashes[(ends[0] - offsets[0]) as usize..(ends[1] - offsets[0]) as usize];
            list.iter().fold(E, |hash, element| mix(hash ^ element))
        }))
    }
}

/// Digits that fit 64 bits have the hash of that number, since what lies above them is then zero.
#[inline(always)]
fn hash_decimal(digits: i128) -> u64 {
    let low = digits as i64;
    let above = (digits.wrapping_sub(low.into()) >> 64) as u64;
    low as u64 ^ above.wrapping_mul(E)
}

/// For each string, the buffer from its start on, and its length.
#[inline(always)]
fn strings<'a>(offsets: &'a [i32], data: &'a [u8]) -> impl Iterator<Item = (&'a [u8], usize)> {
    offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| (&data[start as usize..], (end - start) as usize))
}

#[inline(always)]
fn first_hash(length: usize) -> u64 {
    (length as u64).wrapping_mul(E)
}

/// Hashes the first `length` bytes.
fn hash_string(mut bytes: &[u8], mut length: usize) -> u64 {
    let mut hash = first_hash(length);
    while let Some((block, rest)) = bytes.split_first_chunk::<BLOCK>() {
        if length <= BLOCK {
            return add_block(hash, block, length);
        }
        hash = mix(add_block(hash, block, BLOCK));
        bytes = rest;
        length -= BLOCK;
    }
    let mut padded = [0; BLOCK];
    padded[..length].copy_from_slice(&bytes[..length]);
    add_block(hash, &padded, length)
}

/// Adds the first `length` bytes of a block to a hash. The rest are masked off, which spares a copy and a branch on
/// the length. A word of zeros adds nothing, so the result does not depend on `WIDTH`.
#[inline(always)]
fn add_block<const WIDTH: usize>(mut hash: u64, block: &[u8; WIDTH], length: usize) -> u64 {
    let mask = &MASKS[BLOCK - length.min(WIDTH)..][..WIDTH];
    let words = block.as_chunks().0.iter().zip(mask.as_chunks().0);
    // Each place has its own odd factor, so that the words' order counts.
    let mut factor = 1;
    for (word, mask) in words {
        let kept = u64::from_le_bytes(*word) & u64::from_le_bytes(*mask);
        hash = hash.wrapping_add(folded_product(kept, factor));
        factor = factor.wrapping_mul(PI);
    }
    hash
}
