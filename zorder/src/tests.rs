use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;

use crate::sample::scramble;
use crate::*;

const ROWS: u64 = 60_000;

fn uniform(seed: u64) -> Vec<i64> {
    (0..ROWS).map(|row| (scramble(row + seed * ROWS) % 1_000_000) as i64).collect()
}

fn ints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn tree(keys: &[ArrayRef], rate: f64, shape: Shape) -> SplitTree {
    let sample = Sample::new(rate, usize::MAX);
    sample.offer(keys, 0).unwrap();
    SplitTree::build(sample, shape).unwrap()
}

fn files_of(rows: u64) -> Shape {
    Shape { file_rows: rows, max_file_rows: None, cell_rows: u64::MAX }
}

fn members(keys: &[ArrayRef], rate: f64, shape: Shape) -> Vec<Vec<usize>> {
    let tree = tree(keys, rate, shape);
    let mut cells = vec![Vec::new(); tree.cells()];
    for (row, cell) in tree.route(keys, 0).unwrap().into_iter().enumerate() {
        cells[cell as usize].push(row);
    }
    cells
}

fn span(values: &[i64], rows: &[usize]) -> (i64, i64) {
    let values = || rows.iter().map(|&row| values[row]);
    (values().min().unwrap(), values().max().unwrap())
}

/// The mean width of the cells over uniform keys, against that of perfect cubes.
fn ratio_to_cubes(keys: &[Vec<i64>], cells: &[Vec<usize>]) -> f64 {
    let widths = keys.iter().flat_map(|key| cells.iter().map(|rows| span(key, rows)));
    let mean = widths.map(|(low, high)| (high - low) as f64 / 1e6).sum::<f64>() / (keys.len() * cells.len()) as f64;
    mean / (cells.len() as f64).powf(-1.0 / keys.len() as f64)
}

#[test]
fn cells_are_near_cubic_for_any_file_count() {
    for (dimensions, files) in [(2, 9), (2, 23), (2, 64), (3, 27), (3, 50), (4, 90)] {
        let keys: Vec<_> = (0..dimensions).map(uniform).collect();
        let cells = members(&keys.iter().map(|key| ints(key)).collect::<Vec<_>>(), 0.5, files_of(ROWS / files));
        assert_eq!(cells.len() as u64, files);
        let ratio = ratio_to_cubes(&keys, &cells);
        assert!(ratio < 1.04, "{dimensions} keys in {files} files: {ratio}");
    }
}

#[test]
fn skew_and_shared_prefixes_do_not_matter() {
    let keys = [uniform(1), uniform(2)];
    let skewed = Float64Array::from_iter_values(keys[0].iter().map(|&v| (v as f64 / 1e4).exp() - 1e9));
    let prefixed = StringArray::from_iter_values(keys[1].iter().map(|v| format!("{}{v:07}", "tenant/".repeat(9))));
    let cells = members(&[Arc::new(skewed), Arc::new(prefixed)], 0.5, files_of(ROWS / 37));
    assert!(ratio_to_cubes(&keys, &cells) < 1.04);
}

#[test]
fn a_run_that_fits_a_file_stays_whole() {
    let values: Vec<i64> = uniform(1).iter().map(|value| value % 97).collect();
    let cells = members(&[ints(&values)], 1.0, Shape { max_file_rows: Some(5000), ..files_of(ROWS) });
    let spans: Vec<_> = cells.iter().map(|rows| span(&values, rows)).collect();
    assert!(spans.windows(2).all(|pair| pair[0].1 < pair[1].0), "{spans:?}");
    assert!(cells.iter().all(|rows| rows.len() <= 5000) && cells.len() <= 15);
}

#[test]
fn repeated_values_leave_every_file_within_a_fifth_of_its_size() {
    for seed in 0..60 {
        let pick = |salt: u64, choices: u64| scramble(seed * 10 + salt) % choices;
        let key = |salt: u64| {
            let (values, skew) = (2.0 + pick(salt, 150) as f64, 1 + pick(salt + 3, 4) as i32);
            ints(&uniform(salt).iter().map(|&v| ((v as f64 / 1e6).powi(skew) * values) as i64).collect::<Vec<_>>())
        };
        let (keys, file_rows): (Vec<_>, _) = ((0..=pick(6, 3)).map(key).collect(), ROWS / (3 + pick(7, 60)));
        for rows in members(&keys, 1.0, files_of(file_rows)) {
            assert!((0.8..=1.2).contains(&(rows.len() as f64 / file_rows as f64)), "seed {seed}: {}", rows.len());
        }
    }
}

#[test]
fn a_refitted_tree_evens_out_sizes() {
    let values = uniform(1);
    let (keys, size) = ([ints(&values)], |row: usize| if values[row] < 200_000 { 16 } else { 1 });
    let sizes = |tree: &SplitTree| {
        let mut sizes = vec![0; tree.cells()];
        tree.route(&keys, 0).unwrap().iter().enumerate().for_each(|(row, &cell)| sizes[cell as usize] += size(row));
        sizes
    };
    let shape = Shape { cell_rows: ROWS / 120, ..files_of(ROWS / 12) };
    let by_rows = tree(&keys, 0.5, shape);
    let by_size = by_rows.refitted(shape, Some(&sizes(&by_rows)));
    let files: Vec<u64> = by_size.files().iter().map(|cells| sizes(&by_size)[cells.clone()].iter().sum()).collect();
    assert!(files.len() == 12 && files.iter().all(|size| (17_000..23_000).contains(size)), "{files:?}");
}

#[test]
fn equal_and_null_keys_still_fill_files_evenly() {
    for key in [ints(&vec![7; ROWS as usize]), Arc::new(Int64Array::new_null(ROWS as usize))] {
        let cells = members(&[key.clone(), key], 1.0, files_of(ROWS / 6));
        assert_eq!(cells.iter().map(Vec::len).collect::<Vec<_>>(), [10_000; 6]);
    }
}

#[test]
fn a_dominant_value_leaves_the_cuts_to_the_other_key() {
    let mostly_zero: Vec<i64> = uniform(1).iter().map(|&value| if value % 50 == 0 { value } else { 0 }).collect();
    let other = uniform(2);
    let cells = members(&[ints(&mostly_zero), ints(&other)], 1.0, files_of(ROWS / 16));
    assert!(ratio_to_cubes(&[other], &cells) < 1.1);
}

#[test]
fn a_sampled_tree_keeps_files_under_the_row_limit() {
    let shape = Shape { max_file_rows: Some(6000), ..files_of(ROWS) };
    let cells = members(&[ints(&uniform(1)), ints(&uniform(2))], 0.3, shape);
    assert!(cells.iter().all(|rows| rows.len() <= 6000) && cells.len() <= 12);
}

#[test]
fn a_file_too_large_for_memory_has_several_cells() {
    let tree = tree(&[ints(&uniform(1))], 1.0, Shape { cell_rows: 10_000, ..files_of(ROWS / 2) });
    assert_eq!(tree.files(), [0..3, 3..6]);
}

#[test]
fn a_sample_thins_itself_to_its_budget() {
    let sample = Sample::new(1.0, 100_000);
    sample.offer(&[ints(&uniform(1))], 0).unwrap();
    assert!((500..1400).contains(&sample.rank().unwrap().positions.len()));
}

#[test]
fn blocks_inside_a_cell_are_boxes_too() {
    let keys = [uniform(1), uniform(2)];
    let arrays = vec![ints(&keys[0]), ints(&keys[1])];
    let order = tree(&arrays, 0.2, files_of(ROWS)).arrange(&[arrays], &[15_000, 3750]).unwrap();
    let pages: Vec<Vec<usize>> =
        order.chunks(3750).map(|page| page.iter().map(|&(_, row)| row as usize).collect()).collect();
    assert!(ratio_to_cubes(&keys, &pages) < 1.02);
    assert!(pages.iter().all(|page| page.is_sorted()));
}

#[test]
fn one_key_is_a_stable_sort_in_sql_order() {
    let values = [Some(f64::NAN), Some(0.0), None, Some(-0.0), Some(f64::INFINITY), Some(-2.0), Some(-f64::NAN)];
    let keys: Vec<ArrayRef> = vec![Arc::new(Float64Array::from(values.to_vec()))];
    let order = tree(&keys, 1.0, files_of(10)).arrange(&[keys], &[4]).unwrap();
    assert_eq!(order.iter().map(|&(_, row)| row).collect::<Vec<_>>(), [2, 5, 1, 3, 4, 0, 6]);
}

#[test]
fn cells_return_spilled_rows_in_position_order() {
    let cells = Cells::new(30, std::env::temp_dir());
    for first in [20, 0, 10] {
        let batch = RecordBatch::try_from_iter([("v", ints(&[first, first + 1, first + 2]))]).unwrap();
        cells.scatter(&[batch], &[vec![1, 0, 1]], first as u64).unwrap();
    }
    let values = |rows: Result<RecordBatch>| rows.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec();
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
fn overlap_depth_counts_the_ranges_over_a_point() {
    assert_eq!(overlap_depth(&[(1, 2), (3, 4), (5, 5)], i32::cmp), Some(1.0));
    assert_eq!(overlap_depth(&[(1, 9), (1, 9), (1, 9)], i32::cmp), Some(3.0));
    assert_eq!(overlap_depth(&[], i32::cmp), None);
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
            let chunks = pack::pack(std::slice::from_ref(&batch), &places, &ranges).unwrap();
            let unpacked = |share: usize| {
                let packed = chunks.iter().zip(&ranges);
                let packed =
                    packed.map(|(bytes, rows)| pack::Packed { bytes: &bytes[..bytes.len() / share], rows: rows.len() });
                pack::unpack(&mut packed.collect::<Vec<_>>(), batch.schema())
            };
            assert!(unpacked(1).unwrap() == batch && unpacked(2).is_err());
        }
    }
}

#[test]
fn a_heavier_key_gets_more_of_the_splits() {
    let values = [uniform(0), uniform(1)];
    let (keys, sample) = (values.each_ref().map(|key| ints(key)), Sample::new(1.0, usize::MAX).weighted(&[4, 1]));
    sample.offer(&keys, 0).unwrap();
    let cells = SplitTree::build(sample, files_of(ROWS.div_ceil(64))).unwrap().route(&keys, 0).unwrap();
    let first: Vec<usize> = (0..cells.len()).filter(|&row| cells[row] == 0).collect();
    let slabs = values.map(|key| span(&key, &first)).map(|(low, high)| (1e6 / (high - low) as f64).round());
    assert_eq!(slabs, [16.0, 4.0]);
}
