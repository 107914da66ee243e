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
//!
//! The integers 1000, 1003 and 1200 take 8 + 1 + 3 bytes: the least is 1000, and 0, 3 and 200 fit in a byte each.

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

/// How a column without children is packed. Fixed-width values of any type are taken as integers of that width.
#[derive(Clone, Copy)]
enum FlatEncoding {
    Booleans,
    OneByte,
    TwoBytes,
    FourBytes,
    EightBytes,
    Strings,
}

impl FlatEncoding {
    /// `None` for a column that goes into the Arrow IPC stream.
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
    let Some(first_batch) = batches.first() else { return Ok(chunks) };
    let mut ipc_columns = Vec::new();
    for (column, field) in first_batch.schema_ref().fields().iter().enumerate() {
        let Some(encoding) = FlatEncoding::of(field.data_type()) else {
            ipc_columns.push(column);
            continue;
        };
        let mut values = gather_column(batches, column, places)?;
        if matches!(encoding, FlatEncoding::Booleans) {
            values = cast(&values, &DataType::Int8)?;
        }
        let values = values.to_data();
        for (chunk, rows) in chunks.iter_mut().zip(ranges) {
            pack_column(chunk, encoding, &values, rows.clone());
        }
    }
    if !ipc_columns.is_empty() {
        let ipc_batches = batches.iter().map(|batch| batch.project(&ipc_columns)).collect::<Result<Vec<_>>>()?;
        for (chunk, rows) in chunks.iter_mut().zip(ranges) {
            let chunk_rows = gather(&ipc_batches, &places[rows.clone()])?;
            StreamWriter::try_new(chunk, chunk_rows.schema_ref())?.write(&chunk_rows)?;
        }
    }
    Ok(chunks)
}

fn pack_column(chunk: &mut Vec<u8>, encoding: FlatEncoding, values: &ArrayData, rows: Range<usize>) {
    fn numbers<T: ArrowNativeType + Ord + Into<i64>>(chunk: &mut Vec<u8>, values: &ArrayData, rows: Range<usize>) {
        pack_integers(chunk, values.buffer::<T>(0)[rows].iter().copied());
    }
    chunk.push(u8::from(values.nulls().is_some()));
    if let Some(nulls) = values.nulls() {
        let validity = nulls.inner().slice(rows.start, rows.len()).sliced();
        chunk.extend_from_slice(&validity[..rows.len().div_ceil(8)]);
    }
    match encoding {
        FlatEncoding::Booleans | FlatEncoding::OneByte => numbers::<i8>(chunk, values, rows),
        FlatEncoding::TwoBytes => numbers::<i16>(chunk, values, rows),
        FlatEncoding::FourBytes => numbers::<i32>(chunk, values, rows),
        FlatEncoding::EightBytes => numbers::<i64>(chunk, values, rows),
        FlatEncoding::Strings => {
            let offsets = &values.buffer::<i32>(0)[rows.start..=rows.end];
            let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start);
            pack_integers(chunk, lengths);
            let text_range = offsets[0] as usize..offsets[rows.len()] as usize;
            chunk.extend_from_slice(&values.buffers()[1][text_range]);
        }
    }
}

/// What is left to unpack of a chunk.
pub(crate) struct PackedChunk<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) rows: usize,
}

/// The rows of these chunks, one after another.
pub(crate) fn unpack(chunks: &mut [PackedChunk], schema: SchemaRef) -> Result<RecordBatch> {
    // One entry for each field: `None` where the column is in the IPC stream.
    let mut flat_columns: Vec<Option<ArrayRef>> = Vec::new();
    for field in schema.fields() {
        let column = match FlatEncoding::of(field.data_type()) {
            Some(encoding) => Some(unpack_column(chunks, encoding, field.data_type())?),
            None => None,
        };
        flat_columns.push(column);
    }
    let ipc_batch = unpack_ipc_streams(chunks)?;
    let mut ipc_columns = ipc_batch.iter().flat_map(RecordBatch::columns).cloned();
    let columns = flat_columns.into_iter().filter_map(|flat| flat.or_else(|| ipc_columns.next())).collect();
    RecordBatch::try_new(schema, columns)
}

/// What the chunks hold after their flat columns, as one batch. `None` if every column is flat.
fn unpack_ipc_streams(chunks: &[PackedChunk]) -> Result<Option<RecordBatch>> {
    let mut batches = Vec::new();
    for chunk in chunks.iter().filter(|chunk| !chunk.bytes.is_empty()) {
        if let Some(batch) = StreamReader::try_new(chunk.bytes, None)?.next() {
            batches.push(batch?);
        }
    }
    let Some(first) = batches.first() else { return Ok(None) };
    concat_batches(first.schema_ref(), &batches).map(Some)
}

fn unpack_column(chunks: &mut [PackedChunk], encoding: FlatEncoding, data_type: &DataType) -> Result<ArrayRef> {
    let rows = chunks.iter().map(|chunk| chunk.rows).sum();
    let mut validity = BooleanBufferBuilder::new(rows);
    for chunk in chunks.iter_mut() {
        match take_bytes(&mut chunk.bytes, 1)? {
            [0] => validity.append_n(chunk.rows, true),
            _ => validity.append_packed_range(0..chunk.rows, take_bytes(&mut chunk.bytes, chunk.rows.div_ceil(8))?),
        }
    }
    let buffers: Vec<Buffer> = match encoding {
        FlatEncoding::Booleans => vec![unpack_integers(chunks, Vec::new(), |value| value != 0)?.into_iter().collect()],
        FlatEncoding::OneByte => vec![unpack_integers(chunks, Vec::new(), |value| value as i8)?.into()],
        FlatEncoding::TwoBytes => vec![unpack_integers(chunks, Vec::new(), |value| value as i16)?.into()],
        FlatEncoding::FourBytes => vec![unpack_integers(chunks, Vec::new(), |value| value as i32)?.into()],
        FlatEncoding::EightBytes => vec![unpack_integers(chunks, Vec::new(), |value| value)?.into()],
        FlatEncoding::Strings => unpack_strings(chunks)?,
    };
    let nulls = Some(validity.finish().into());
    let data = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls).buffers(buffers).build()?;
    Ok(make_array(data))
}

/// The two buffers of a string column: offsets and text. The lengths 2, 0, 3 give the offsets 0, 2, 2, 5.
fn unpack_strings(chunks: &mut [PackedChunk]) -> Result<Vec<Buffer>> {
    let mut end = 0i32;
    let offsets = unpack_integers(chunks, vec![0], |length| {
        end = end.wrapping_add(length as i32);
        end
    })?;
    let mut texts = Vec::new();
    let mut first_row = 0;
    for chunk in chunks {
        let end_row = first_row + chunk.rows;
        let text_length = offsets[end_row].wrapping_sub(offsets[first_row]) as usize;
        texts.push(take_bytes(&mut chunk.bytes, text_length)?);
        first_row = end_row;
    }
    Ok(vec![offsets.into(), texts.concat().into()])
}

fn pack_integers<T: Copy + Ord + Into<i64>>(chunk: &mut Vec<u8>, values: impl ExactSizeIterator<Item = T> + Clone) {
    fn put<const WIDTH: usize>(chunk: &mut Vec<u8>, excesses: impl ExactSizeIterator<Item = i64>) {
        chunk.push(WIDTH as u8);
        let start = chunk.len();
        chunk.resize(start + WIDTH * excesses.len(), 0);
        for (room, excess) in chunk[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(excesses) {
            room.copy_from_slice(&excess.to_le_bytes()[..WIDTH]);
        }
    }
    let (least, most): (i64, i64) = match values.clone().next() {
        Some(first) => {
            let (least, most) = values.clone().fold((first, first), |(least, most), n| (least.min(n), most.max(n)));
            (least.into(), most.into())
        }
        None => (0, 0),
    };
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
fn unpack_integers<T>(
    chunks: &mut [PackedChunk],
    mut values: Vec<T>,
    mut convert: impl FnMut(i64) -> T,
) -> Result<Vec<T>> {
    fn numbers<const WIDTH: usize>(bytes: &[u8]) -> impl Iterator<Item = i64> {
        let widened = |low: &[u8; WIDTH]| std::array::from_fn(|place| low.get(place).copied().unwrap_or(0));
        bytes.as_chunks::<WIDTH>().0.iter().map(move |low| i64::from_le_bytes(widened(low)))
    }
    values.reserve_exact(chunks.iter().map(|chunk| chunk.rows).sum());
    for PackedChunk { bytes, rows } in chunks {
        let [least] = take_u64s(bytes)?;
        let width = usize::from(take_bytes(bytes, 1)?[0]);
        let packed = take_bytes(bytes, *rows * width)?;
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

/// Removes `N` little-endian numbers from the front of `bytes`.
pub(crate) fn take_u64s<const N: usize>(bytes: &mut &[u8]) -> Result<[u64; N]> {
    let numbers = take_bytes(bytes, 8 * N)?.as_chunks().0;
    Ok(std::array::from_fn(|place| u64::from_le_bytes(numbers[place])))
}

/// Removes `length` bytes from the front of `bytes`.
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(|| ArrowError::IpcError("a spilled chunk is cut short".into()))
}
