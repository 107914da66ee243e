//! Rows as bytes, while they wait in cells. Touching fresh pages is most of what waiting costs, so numbers and
//! the lengths of strings keep only the bytes by which they exceed their chunk's least. That about halves
//! typical rows at the speed of a copy, where a general codec costs more than it saves.
//!
//! A chunk has few rows, so it never exists as arrays: many are packed at once, and many unpacked as one batch.
//!
//! ```text
//! flat column   has nulls (1) | validity bits | integers | for strings, their bytes
//! integers      least (8) | width (1) | value - least (width each)
//! the others    one Arrow IPC stream, at the end
//! ```

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, BooleanBufferBuilder, RecordBatch, make_array};
use arrow::buffer::Buffer;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{ArrowNativeType, DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use zorder::Place;

use super::Result;
use super::gather::{gather, gather_column};

#[derive(Clone, Copy)]
enum Flat {
    Booleans,
    OneByte,
    TwoBytes,
    FourBytes,
    EightBytes,
    Strings,
}

impl Flat {
    fn of(data_type: &DataType) -> Option<Self> {
        match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Some(Self::Booleans),
            (DataType::Utf8 | DataType::Binary, _) => Some(Self::Strings),
            // A pair of 32-bit numbers, and so not aligned for one of 64.
            (DataType::Interval(_), _) => None,
            (_, Some(1)) => Some(Self::OneByte),
            (_, Some(2)) => Some(Self::TwoBytes),
            (_, Some(4)) => Some(Self::FourBytes),
            (_, Some(8)) => Some(Self::EightBytes),
            _ => None,
        }
    }
}

/// A chunk for each range of `places`, with its rows in that order. The batches have one schema.
pub(crate) fn pack(batches: &[RecordBatch], places: &[Place], ranges: &[Range<usize>]) -> Result<Vec<Vec<u8>>> {
    let mut chunks = vec![Vec::new(); ranges.len()];
    let mut others = Vec::new();
    for (column, field) in batches.iter().take(1).flat_map(|batch| batch.schema_ref().fields()).enumerate() {
        let Some(flat) = Flat::of(field.data_type()) else {
            others.push(column);
            continue;
        };
        let values = gather_column(batches, column, places)?;
        let values = if matches!(flat, Flat::Booleans) { cast(&values, &DataType::Int8)? } else { values }.to_data();
        for (chunk, rows) in chunks.iter_mut().zip(ranges) {
            put_flat(chunk, flat, &values, rows.clone());
        }
    }
    if !others.is_empty() {
        let others = batches.iter().map(|batch| batch.project(&others)).collect::<Result<Vec<_>>>()?;
        for (chunk, rows) in chunks.iter_mut().zip(ranges) {
            let own = gather(&others, &places[rows.clone()])?;
            StreamWriter::try_new(chunk, own.schema_ref())?.write(&own)?;
        }
    }
    Ok(chunks)
}

fn put_flat(chunk: &mut Vec<u8>, flat: Flat, values: &ArrayData, rows: Range<usize>) {
    fn numbers<T: ArrowNativeType + Ord + Into<i64>>(chunk: &mut Vec<u8>, values: &ArrayData, rows: Range<usize>) {
        put_integers(chunk, values.buffer::<T>(0)[rows].iter().copied());
    }
    chunk.push(u8::from(values.nulls().is_some()));
    if let Some(nulls) = values.nulls() {
        chunk.extend_from_slice(&nulls.inner().slice(rows.start, rows.len()).sliced()[..rows.len().div_ceil(8)]);
    }
    match flat {
        Flat::Booleans | Flat::OneByte => numbers::<i8>(chunk, values, rows),
        Flat::TwoBytes => numbers::<i16>(chunk, values, rows),
        Flat::FourBytes => numbers::<i32>(chunk, values, rows),
        Flat::EightBytes => numbers::<i64>(chunk, values, rows),
        Flat::Strings => {
            let ends = &values.buffer::<i32>(0)[rows.start..=rows.end];
            put_integers(chunk, ends.iter().zip(&ends[1..]).map(|(start, end)| end - start));
            chunk.extend_from_slice(&values.buffers()[1][ends[0] as usize..ends[rows.len()] as usize]);
        }
    }
}

/// What is left to unpack of a chunk.
pub(crate) struct Packed<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) rows: usize,
}

/// The rows of these chunks, one after another.
pub(crate) fn unpack(chunks: &mut [Packed], schema: SchemaRef) -> Result<RecordBatch> {
    let types = schema.fields().iter().map(|field| field.data_type());
    let flats = types.map(|data_type| Flat::of(data_type).map(|flat| take_flat(chunks, flat, data_type)).transpose());
    let flats: Vec<Option<ArrayRef>> = flats.collect::<Result<_>>()?;
    let mut others = Vec::new();
    for chunk in chunks.iter().filter(|chunk| !chunk.bytes.is_empty()) {
        others.extend(StreamReader::try_new(chunk.bytes, None)?.next().transpose()?);
    }
    let others = others.first().map(|first| concat_batches(first.schema_ref(), &others)).transpose()?;
    let mut others = others.iter().flat_map(RecordBatch::columns).cloned();
    RecordBatch::try_new(schema, flats.into_iter().filter_map(|flat| flat.or_else(|| others.next())).collect())
}

fn take_flat(chunks: &mut [Packed], flat: Flat, data_type: &DataType) -> Result<ArrayRef> {
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    let mut validity = BooleanBufferBuilder::new(rows);
    for chunk in chunks.iter_mut() {
        match take(&mut chunk.bytes, 1)? {
            [0] => validity.append_n(chunk.rows, true),
            _ => validity.append_packed_range(0..chunk.rows, take(&mut chunk.bytes, chunk.rows.div_ceil(8))?),
        }
    }
    let buffers: Vec<Buffer> = match flat {
        Flat::Booleans => vec![take_all(chunks, Vec::new(), |value| value != 0)?.into_iter().collect()],
        Flat::OneByte => vec![take_all(chunks, Vec::new(), |value| value as i8)?.into()],
        Flat::TwoBytes => vec![take_all(chunks, Vec::new(), |value| value as i16)?.into()],
        Flat::FourBytes => vec![take_all(chunks, Vec::new(), |value| value as i32)?.into()],
        Flat::EightBytes => vec![take_all(chunks, Vec::new(), |value| value)?.into()],
        Flat::Strings => {
            let mut end = 0i32;
            let mut row = 0;
            let ends = take_all(chunks, vec![0], |length| {
                end = end.wrapping_add(length as i32);
                end
            })?;
            let texts = chunks.iter_mut().map(|chunk| {
                row += chunk.rows;
                take(&mut chunk.bytes, ends[row].wrapping_sub(ends[row - chunk.rows]) as usize)
            });
            let texts = texts.collect::<Result<Vec<_>>>()?.concat();
            vec![ends.into(), texts.into()]
        }
    };
    let nulls = Some(validity.finish().into());
    ArrayData::builder(data_type.clone()).len(rows).nulls(nulls).buffers(buffers).build().map(make_array)
}

fn put_integers<T: Copy + Ord + Into<i64>>(chunk: &mut Vec<u8>, values: impl ExactSizeIterator<Item = T> + Clone) {
    fn put<const WIDTH: usize>(chunk: &mut Vec<u8>, excesses: impl ExactSizeIterator<Item = i64>) {
        chunk.push(WIDTH as u8);
        let start = chunk.len();
        chunk.resize(start + WIDTH * excesses.len(), 0);
        for (room, excess) in chunk[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(excesses) {
            room.copy_from_slice(&excess.to_le_bytes()[..WIDTH]);
        }
    }
    let first = values.clone().next();
    let bounds = first.map(|first| values.clone().fold((first, first), |(least, most), n| (least.min(n), most.max(n))));
    let (least, most) = bounds.map_or((0, 0), |(least, most)| (least.into(), most.into()));
    let excesses = values.map(|value| value.into().wrapping_sub(least));
    chunk.extend(least.to_le_bytes());
    match most.abs_diff(least) {
        ..=0xff => put::<1>(chunk, excesses),
        0x100..=0xffff => put::<2>(chunk, excesses),
        0x1_0000..=0xffff_ffff => put::<4>(chunk, excesses),
        _ => put::<8>(chunk, excesses),
    }
}

/// Adds the next integers of every chunk to `values`, as `convert` makes them.
fn take_all<T>(chunks: &mut [Packed], mut values: Vec<T>, mut convert: impl FnMut(i64) -> T) -> Result<Vec<T>> {
    fn numbers<const WIDTH: usize>(bytes: &[u8]) -> impl Iterator<Item = i64> {
        let widened = |low: &[u8; WIDTH]| std::array::from_fn(|place| low.get(place).copied().unwrap_or(0));
        bytes.as_chunks::<WIDTH>().0.iter().map(move |low| i64::from_le_bytes(widened(low)))
    }
    values.reserve_exact(chunks.iter().map(|chunk| chunk.rows).sum());
    for Packed { bytes, rows } in chunks {
        let [least] = take_numbers(bytes)?;
        let width = usize::from(take(bytes, 1)?[0]);
        let packed = take(bytes, *rows * width)?;
        let restore = |excess: i64| convert(excess.wrapping_add(least as i64));
        match width {
            1 => values.extend(numbers::<1>(packed).map(restore)),
            2 => values.extend(numbers::<2>(packed).map(restore)),
            4 => values.extend(numbers::<4>(packed).map(restore)),
            _ => values.extend(numbers::<8>(packed).map(restore)),
        }
    }
    Ok(values)
}

pub(crate) fn take_numbers<const N: usize>(bytes: &mut &[u8]) -> Result<[u64; N]> {
    let numbers = take(bytes, 8 * N)?.as_chunks().0;
    Ok(std::array::from_fn(|place| u64::from_le_bytes(numbers[place])))
}

pub(crate) fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(|| ArrowError::IpcError("a spilled chunk is cut short".into()))
}
