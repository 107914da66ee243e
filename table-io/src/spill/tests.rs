use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use rand::prelude::*;
use skipping_core::error::Result;
use zorder::Place;

use super::cells::Cells;
use super::gather::gather;
use super::pack::{PackedChunk, pack, unpack};

fn ints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

/// A number that looks random, and is the same for the same seed.
fn scramble(seed: u64) -> u64 {
    SmallRng::seed_from_u64(seed).random()
}

#[test]
fn cells_return_spilled_rows_in_position_order() {
    let cells = Cells::new(30, std::env::temp_dir());
    for first in [20, 0, 10] {
        let batch = RecordBatch::try_from_iter([("v", ints(&[first, first + 1, first + 2]))]).unwrap();
        cells.scatter(&[batch], &[vec![1, 0, 1]], first as u64).unwrap();
    }
    let values =
        |rows: Result<RecordBatch, ArrowError>| rows.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec();
    assert_eq!(cells.drain(1).flat_map(values).collect::<Vec<_>>(), [0, 2, 10, 12, 20, 22]);
    assert_eq!(cells.drain(1).count(), 0);
}

#[test]
fn a_missing_spill_folder_is_named() {
    let rows = RecordBatch::try_from_iter([("v", ints(&[1]))]).unwrap();
    let error = Cells::new(0, "/no/such/folder".into()).scatter(&[rows], &[vec![0]], 0).unwrap_err();
    assert!(error.to_string().contains("cannot spill to /no/such/folder"));
}

#[test]
fn gathering_agrees_with_arrow() {
    let batch = |seed: u64, letters: usize| {
        let present = |row: &u64| seed == 0 || !scramble(row + seed).is_multiple_of(4);
        let rows = || (0..200).map(|row| Some(row).filter(present));
        let texts: StringArray = rows()
            .map(|row| Some("zé😀".chars().cycle().take(scramble(row?) as usize % letters).collect::<String>()))
            .collect();
        let numbers: Int64Array = rows().map(|row| Some(row? as i64)).collect();
        let flags = arrow::compute::is_null(&numbers).unwrap();
        let columns: [ArrayRef; 3] = [Arc::new(texts), Arc::new(numbers), Arc::new(flags)];
        RecordBatch::try_from_iter_with_nullable(
            ["a", "b", "c"].into_iter().zip(columns).map(|(name, array)| (name, array, true)),
        )
        .unwrap()
        .slice(7, 193)
    };
    let places: Vec<Place> =
        (0..2000).map(|place| ((scramble(place) % 2) as u32, (scramble(place + 9999) % 193) as u32)).collect();
    let wide: Vec<_> = places.iter().map(|&(batch, row)| (batch as usize, row as usize)).collect();
    for letters in 1..30 {
        let batches = [batch(0, letters), batch(1, letters)];
        assert_eq!(
            gather(&batches, &places).unwrap(),
            arrow::compute::interleave_record_batch(&batches.each_ref(), &wide).unwrap()
        );
    }
}

#[test]
fn packed_rows_come_back_the_same() {
    use arrow::array::*;
    for span in [1, 256, 257, 65_536, 65_537, 1 << 32, (1 << 32) + 1, u64::MAX] {
        let value = |row: u64| i64::MIN.wrapping_add_unsigned([0, span - 1, scramble(row) % span][row as usize % 3]);
        let rows = || (0..100u64).map(|row| Some(row).filter(|row| row % 7 != 1));
        let texts: StringArray = rows().map(|row| Some("é".repeat((scramble(row?) % span % 300) as usize))).collect();
        let lists = rows().map(|row| Some(vec![Some(value(row?)); row? as usize % 3]));
        let columns: [ArrayRef; 10] = [
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
            ints(&(0..100).map(value).collect::<Vec<_>>()),
            Arc::new(texts),
            Arc::new(rows().map(|row| Some(scramble(row?).is_multiple_of(2))).collect::<BooleanArray>()),
            Arc::new(Int8Array::from_iter_values((0..100).map(|row| value(row) as i8))),
            Arc::new(Int16Array::from_iter_values((0..100).map(|row| value(row) as i16))),
            Arc::new(Date32Array::from_iter_values((0..100).map(|row| value(row) as i32))),
            Arc::new(Decimal128Array::from_iter_values((0..100).map(|row| value(row).into()))),
            Arc::new(Float64Array::from_iter_values((0..100).map(|row| f64::from_bits(value(row) as u64)))),
            Arc::new(rows().map(|row| Some(value(row?))).collect::<Int64Array>()),
        ];
        let batch = RecordBatch::try_from_iter(('a'..).map(String::from).zip(columns)).unwrap();
        for batch in [batch.slice(3, 90), batch.project(&[1, 2]).unwrap(), batch] {
            let places: Vec<Place> = (0..batch.num_rows() as u32).map(|row| (0, row)).collect();
            let ranges = [0..11, 11..12, 12..places.len()];
            let chunks = pack(std::slice::from_ref(&batch), &places, &ranges).unwrap();
            let unpacked = |share: usize| {
                let packed = chunks.iter().zip(&ranges);
                let packed =
                    packed.map(|(bytes, rows)| PackedChunk { bytes: &bytes[..bytes.len() / share], rows: rows.len() });
                unpack(&mut packed.collect::<Vec<_>>(), batch.schema())
            };
            assert!(unpacked(1).unwrap() == batch && unpacked(2).is_err());
        }
    }
}
