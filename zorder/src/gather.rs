//! Picking rows out of several batches. Every row goes through here twice, so flat columns have
//! kernels of their own: Arrow's take indices of 16 bytes, and call `memcpy` for each short string.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, PrimitiveArray, RecordBatch, downcast_primitive};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{ArrowPrimitiveType, BinaryType, ByteArrayType, DataType, Utf8Type};
use arrow::error::ArrowError;

use crate::Result;

/// A batch's number, and a row in it.
pub type Place = (u32, u32);

/// A value up to this long is copied as a block of exactly this length, which needs no call.
const BLOCK: usize = 48;

/// A batch for each group of places, with its rows in that order. The batches have one schema.
///
/// A column is finished for every group before the next is begun, so that it is read from the cache.
pub fn gather(batches: &[RecordBatch], groups: &[&[Place]]) -> Result<Vec<RecordBatch>> {
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(Vec::new()) };
    let widened = |places: &&[Place]| places.iter().map(|&(batch, row)| (batch as usize, row as usize)).collect();
    let wide_groups = LazyCell::new(|| groups.iter().map(widened).collect::<Vec<Vec<_>>>());
    let mut gathered = vec![Vec::new(); groups.len()];
    for column in 0..schema.fields().len() {
        let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        macro_rules! of_type {
            ($type:ty) => {
                groups.iter().map(|places| primitives::<$type>(&arrays, places)).collect()
            };
        }
        let pieces: Vec<ArrayRef> = downcast_primitive! {
            arrays[0].data_type() => (of_type),
            DataType::Utf8 => groups.iter().map(|places| bytes::<Utf8Type>(&arrays, places)).collect::<Result<_>>()?,
            DataType::Binary => groups.iter().map(|places| bytes::<BinaryType>(&arrays, places)).collect::<Result<_>>()?,
            _ => wide_groups.iter().map(|places| interleave(&arrays, places)).collect::<Result<_>>()?,
        };
        gathered.iter_mut().zip(pieces).for_each(|(columns, piece)| columns.push(piece));
    }
    gathered.into_iter().map(|columns| RecordBatch::try_new(schema.clone(), columns)).collect()
}

fn nulls(arrays: &[&dyn Array], places: &[Place]) -> Option<NullBuffer> {
    let sources: Vec<Option<&NullBuffer>> =
        arrays.iter().map(|array| array.nulls().filter(|nulls| nulls.null_count() > 0)).collect();
    let is_valid =
        |place: usize| sources[places[place].0 as usize].is_none_or(|nulls| nulls.is_valid(places[place].1 as usize));
    sources.iter().any(Option::is_some).then(|| BooleanBuffer::collect_bool(places.len(), is_valid).into())
}

fn primitives<T: ArrowPrimitiveType>(arrays: &[&dyn Array], places: &[Place]) -> ArrayRef {
    let sources: Vec<&[T::Native]> = arrays.iter().map(|array| &array.as_primitive::<T>().values()[..]).collect();
    let values: Vec<T::Native> = places.iter().map(|&(batch, row)| sources[batch as usize][row as usize]).collect();
    Arc::new(
        PrimitiveArray::<T>::new(values.into(), nulls(arrays, places)).with_data_type(arrays[0].data_type().clone()),
    )
}

fn bytes<T: ByteArrayType<Offset = i32>>(arrays: &[&dyn Array], places: &[Place]) -> Result<ArrayRef> {
    let sources: Vec<(&[i32], &[u8])> = arrays
        .iter()
        .map(|array| array.as_bytes::<T>())
        .map(|array| (array.value_offsets(), array.value_data()))
        .collect();
    let (mut starts, mut offsets, mut total) =
        (Vec::with_capacity(places.len()), Vec::with_capacity(places.len() + 1), 0usize);
    offsets.push(0);
    for &(batch, row) in places {
        let ends = &sources[batch as usize].0[row as usize..row as usize + 2];
        total += (ends[1] - ends[0]) as usize;
        starts.push(ends[0]);
        offsets.push(total as i32);
    }
    i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;

    // A block runs past its value, over bytes that the next value then overwrites.
    let mut data = vec![0; total + BLOCK];
    for ((&(batch, _), &start), ends) in places.iter().zip(&starts).zip(offsets.windows(2)) {
        let (source, target) = (&sources[batch as usize].1[start as usize..], &mut data[ends[0] as usize..]);
        let length = (ends[1] - ends[0]) as usize;
        match (source.first_chunk::<BLOCK>(), target.first_chunk_mut::<BLOCK>()) {
            (Some(block), Some(room)) if length <= BLOCK => *room = *block,
            _ => target[..length].copy_from_slice(&source[..length]),
        }
    }
    data.truncate(total);
    Ok(Arc::new(GenericByteArray::<T>::try_new(OffsetBuffer::new(offsets.into()), data.into(), nulls(arrays, places))?))
}
