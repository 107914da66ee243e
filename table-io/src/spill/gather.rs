//! Picking rows out of several batches. Every row goes through here twice, so flat columns have
//! kernels of their own: Arrow's take indices of 16 bytes, and call `memcpy` for each short string.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, PrimitiveArray, RecordBatch, downcast_primitive};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{ArrowPrimitiveType, BinaryType, ByteArrayType, DataType, Utf8Type};
use arrow::error::ArrowError;
use zorder::Place;

use super::Result;

/// The rows at these places, in that order. The batches have one schema.
pub fn gather(batches: &[RecordBatch], places: &[Place]) -> Result<RecordBatch> {
    let first = batches.first().ok_or_else(|| ArrowError::InvalidArgumentError("no batch to gather from".into()))?;
    let columns = (0..first.num_columns()).map(|column| gather_column(batches, column, places));
    RecordBatch::try_new(first.schema(), columns.collect::<Result<_>>()?)
}

pub(crate) fn gather_column(batches: &[RecordBatch], column: usize, places: &[Place]) -> Result<ArrayRef> {
    let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
    macro_rules! of_type {
        ($type:ty) => {
            Ok(primitives::<$type>(&arrays, places))
        };
    }
    downcast_primitive! {
        arrays[0].data_type() => (of_type),
        DataType::Utf8 => bytes::<Utf8Type>(&arrays, places),
        DataType::Binary => bytes::<BinaryType>(&arrays, places),
        _ => interleave(&arrays, &places.iter().map(|&(batch, row)| (batch as usize, row as usize)).collect::<Vec<_>>()),
    }
}

fn nulls(arrays: &[&dyn Array], places: &[Place]) -> Option<NullBuffer> {
    let sources: Vec<Option<&NullBuffer>> =
        arrays.iter().map(|array| array.nulls().filter(|nulls| nulls.null_count() > 0)).collect();
    if sources.iter().all(Option::is_none) {
        return None;
    }
    let is_valid = |index: usize| {
        let (batch, row) = places[index];
        sources[batch as usize].is_none_or(|nulls| nulls.is_valid(row as usize))
    };
    Some(BooleanBuffer::collect_bool(places.len(), is_valid).into())
}

fn primitives<T: ArrowPrimitiveType>(arrays: &[&dyn Array], places: &[Place]) -> ArrayRef {
    let sources: Vec<&[T::Native]> = arrays.iter().map(|array| &array.as_primitive::<T>().values()[..]).collect();
    let values: Vec<T::Native> = places.iter().map(|&(batch, row)| sources[batch as usize][row as usize]).collect();
    let array = PrimitiveArray::<T>::new(values.into(), nulls(arrays, places));
    Arc::new(array.with_data_type(arrays[0].data_type().clone()))
}

/// The two buffers of a string or binary array.
struct ByteSource<'a> {
    offsets: &'a [i32],
    data: &'a [u8],
}

fn bytes<T: ByteArrayType<Offset = i32>>(arrays: &[&dyn Array], places: &[Place]) -> Result<ArrayRef> {
    let sources: Vec<ByteSource> = arrays
        .iter()
        .map(|array| array.as_bytes::<T>())
        .map(|array| ByteSource { offsets: array.value_offsets(), data: array.value_data() })
        .collect();
    let mut starts = vec![0; places.len()];
    let mut offsets = vec![0; places.len() + 1];
    let mut total = 0;
    let mut longest = 0;
    for ((&(batch, row), start), end) in places.iter().zip(&mut starts).zip(&mut offsets[1..]) {
        let ends = &sources[batch as usize].offsets[row as usize..row as usize + 2];
        let length = (ends[1] - ends[0]) as usize;
        total += length;
        longest = length.max(longest);
        *start = ends[0];
        *end = total as i32;
    }
    i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;

    let values = places.iter().zip(starts).map(|(&(batch, _), start)| &sources[batch as usize].data[start as usize..]);
    let data = match longest {
        ..=1 => copy_values::<1>(values, &offsets),
        2..=16 => copy_values::<16>(values, &offsets),
        17..=32 => copy_values::<32>(values, &offsets),
        _ => copy_values::<48>(values, &offsets),
    };
    let offsets = OffsetBuffer::new(offsets.into());
    let array = GenericByteArray::<T>::try_new(offsets, data.into(), nulls(arrays, places))?;
    Ok(Arc::new(array))
}

/// The start of each source, put between two of `offsets`. A value up to `BLOCK` long is copied as a block of
/// exactly that length, which needs no call. It runs past its end, over bytes that the next value overwrites.
fn copy_values<'a, const BLOCK: usize>(sources: impl Iterator<Item = &'a [u8]>, offsets: &[i32]) -> Vec<u8> {
    let total = offsets[offsets.len() - 1] as usize;
    let mut data = vec![0; total + BLOCK];
    for (source, ends) in sources.zip(offsets.windows(2)) {
        let target = &mut data[ends[0] as usize..];
        let length = (ends[1] - ends[0]) as usize;
        match (source.first_chunk::<BLOCK>(), target.first_chunk_mut::<BLOCK>()) {
            (Some(block), Some(room)) if length <= BLOCK => *room = *block,
            _ => target[..length].copy_from_slice(&source[..length]),
        }
    }
    data.truncate(total);
    data
}
