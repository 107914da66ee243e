//! Rows as bytes for the spill. Writing and reading pages is most of a spill's cost, so numbers and the
//! lengths of strings keep only the bytes by which they exceed their chunk's least. That about halves
//! typical rows at the speed of a copy, where a general codec costs more than it saves.
//!
//! ```text
//! flat column   has nulls (1) | validity bits | integers | for strings, their bytes
//! integers      least (8) | width (1) | value - least (width each)
//! the others    one Arrow IPC stream, at the end
//! ```

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::Result;

enum Flat {
    FourBytes,
    EightBytes,
    Strings,
}

impl Flat {
    fn of(data_type: &DataType) -> Option<Self> {
        match (data_type, data_type.primitive_width()) {
            (DataType::Utf8 | DataType::Binary, _) => Some(Self::Strings),
            // A pair of 32-bit numbers, and so not aligned for one of 64.
            (DataType::Interval(_), _) => None,
            (_, Some(4)) => Some(Self::FourBytes),
            (_, Some(8)) => Some(Self::EightBytes),
            _ => None,
        }
    }
}

pub(crate) fn pack(rows: &RecordBatch) -> Result<Vec<u8>> {
    let (mut bytes, mut others) = (Vec::with_capacity(rows.get_array_memory_size()), Vec::new());
    for (place, column) in rows.columns().iter().enumerate() {
        let Some(flat) = Flat::of(column.data_type()) else {
            others.push(place);
            continue;
        };
        let (data, length) = (column.to_data(), column.len());
        bytes.push(u8::from(data.nulls().is_some()));
        if let Some(nulls) = data.nulls() {
            bytes.extend_from_slice(&nulls.inner().sliced()[..length.div_ceil(8)]);
        }
        match flat {
            Flat::FourBytes => put_integers(&mut bytes, data.buffer::<i32>(0)[..length].iter().map(|&n| n.into())),
            Flat::EightBytes => put_integers(&mut bytes, data.buffer::<i64>(0)[..length].iter().copied()),
            Flat::Strings => {
                let ends = &data.buffer::<i32>(0)[..=length];
                put_integers(&mut bytes, ends.iter().zip(&ends[1..]).map(|(start, end)| (end - start).into()));
                bytes.extend_from_slice(&data.buffers()[1][ends[0] as usize..ends[length] as usize]);
            }
        }
    }
    if !others.is_empty() {
        let others = rows.project(&others)?;
        StreamWriter::try_new(&mut bytes, others.schema_ref())?.write(&others)?;
    }
    Ok(bytes)
}

/// The `length` rows that [`pack`] was given.
pub(crate) fn unpack(mut bytes: &[u8], schema: SchemaRef, length: usize) -> Result<RecordBatch> {
    let mut flat_column = |data_type: &DataType, flat: Flat| {
        let nulls = if take(&mut bytes, 1)? == [0] { None } else { Some(take(&mut bytes, length.div_ceil(8))?) };
        let buffers = match flat {
            Flat::FourBytes => vec![take_integers(&mut bytes, length, Vec::new(), |value| value as i32)?],
            Flat::EightBytes => vec![take_integers(&mut bytes, length, Vec::new(), |value| value)?],
            Flat::Strings => {
                let mut end = 0i32;
                let ends = take_integers(&mut bytes, length, vec![0], |size| {
                    end = end.wrapping_add(size as i32);
                    end
                })?;
                vec![ends, take(&mut bytes, end as usize)?.into()]
            }
        };
        let nulls = nulls.map(|bits| NullBuffer::new(BooleanBuffer::new(bits.into(), 0, length)));
        ArrayData::builder(data_type.clone()).len(length).nulls(nulls).buffers(buffers).build().map(make_array)
    };
    let types = schema.fields().iter().map(|field| field.data_type());
    let flats = types.map(|data_type| Flat::of(data_type).map(|flat| flat_column(data_type, flat)).transpose());
    let flats: Vec<Option<ArrayRef>> = flats.collect::<Result<_>>()?;
    let others = if bytes.is_empty() { None } else { StreamReader::try_new(bytes, None)?.next().transpose()? };
    let mut others = others.iter().flat_map(RecordBatch::columns).cloned();
    RecordBatch::try_new(schema, flats.into_iter().filter_map(|flat| flat.or_else(|| others.next())).collect())
}

fn put_integers(bytes: &mut Vec<u8>, values: impl ExactSizeIterator<Item = i64> + Clone) {
    fn put<const WIDTH: usize>(bytes: &mut Vec<u8>, values: impl ExactSizeIterator<Item = i64>, least: i64) {
        bytes.extend(least.to_le_bytes().into_iter().chain([WIDTH as u8]));
        let start = bytes.len();
        bytes.resize(start + WIDTH * values.len(), 0);
        for (room, value) in bytes[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
            room.copy_from_slice(&value.wrapping_sub(least).to_le_bytes()[..WIDTH]);
        }
    }
    let (least, most) = values.clone().fold((i64::MAX, i64::MIN), |(least, most), n| (least.min(n), most.max(n)));
    match most.abs_diff(least) {
        ..=0xff => put::<1>(bytes, values, least),
        0x100..=0xffff => put::<2>(bytes, values, least),
        0x1_0000..=0xffff_ffff => put::<4>(bytes, values, least),
        _ => put::<8>(bytes, values, least),
    }
}

/// Adds `count` integers to `values`, as `convert` makes them.
fn take_integers<T: ArrowNativeType>(
    bytes: &mut &[u8],
    count: usize,
    mut values: Vec<T>,
    mut convert: impl FnMut(i64) -> T,
) -> Result<Buffer> {
    fn numbers<const WIDTH: usize>(bytes: &[u8]) -> impl Iterator<Item = i64> {
        let widened = |low: &[u8; WIDTH]| std::array::from_fn(|place| low.get(place).copied().unwrap_or(0));
        bytes.as_chunks::<WIDTH>().0.iter().map(move |low| i64::from_le_bytes(widened(low)))
    }
    let (least, width) = (numbers::<8>(take(bytes, 8)?).sum::<i64>(), usize::from(take(bytes, 1)?[0]));
    let (packed, restore) = (take(bytes, count * width)?, |excess: i64| convert(excess.wrapping_add(least)));
    match width {
        1 => values.extend(numbers::<1>(packed).map(restore)),
        2 => values.extend(numbers::<2>(packed).map(restore)),
        4 => values.extend(numbers::<4>(packed).map(restore)),
        _ => values.extend(numbers::<8>(packed).map(restore)),
    }
    Ok(values.into())
}

pub(crate) fn take_numbers<const N: usize>(bytes: &mut &[u8]) -> Result<[u64; N]> {
    let numbers = take(bytes, 8 * N)?.as_chunks().0;
    Ok(std::array::from_fn(|place| u64::from_le_bytes(numbers[place])))
}

pub(crate) fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(|| ArrowError::IpcError("a spilled chunk is cut short".into()))
}
