use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};

use crate::sample::scramble;
use crate::*;

const ROWS: u64 = 60_000;

fn uniform(seed: u64) -> Vec<i64> {
    (0..ROWS).map(|row| (scramble(row + seed * ROWS) % 1_000_000) as i64).collect()
}

fn ints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn tree(keys: &[ArrayRef], rate: f64, shape: RowTargets) -> SplitTree {
    let sample = Sample::new(rate, usize::MAX);
    sample.offer(keys, 0).unwrap();
    SplitTree::build(sample, shape).unwrap()
}

fn files_of(rows: u64) -> RowTargets {
    RowTargets { file_rows: rows, max_file_rows: None, cell_rows: u64::MAX }
}

fn members(keys: &[ArrayRef], rate: f64, shape: RowTargets) -> Vec<Vec<usize>> {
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
    let cells = members(&[ints(&values)], 1.0, RowTargets { max_file_rows: Some(5000), ..files_of(ROWS) });
    let spans: Vec<_> = cells.iter().map(|rows| span(&values, rows)).collect();
    assert!(spans.windows(2).all(|pair| pair[0].1 < pair[1].0), "{spans:?}");
    assert!(cells.iter().all(|rows| rows.len() <= 5000) && cells.len() <= 15);
}

#[test]
fn repeated_values_leave_every_file_within_a_fifth_of_its_size() {
    for seed in 0..60 {
        let pick = |salt: u64, choices: u64| scramble(seed * 10 + salt) % choices;
        let key = |salt: u64| {
            let values = 2.0 + pick(salt, 150) as f64;
            let skew = 1 + pick(salt + 3, 4) as i32;
            ints(&uniform(salt).iter().map(|&v| ((v as f64 / 1e6).powi(skew) * values) as i64).collect::<Vec<_>>())
        };
        let keys: Vec<_> = (0..=pick(6, 3)).map(key).collect();
        let file_rows = ROWS / (3 + pick(7, 60));
        for rows in members(&keys, 1.0, files_of(file_rows)) {
            assert!((0.8..=1.2).contains(&(rows.len() as f64 / file_rows as f64)), "seed {seed}: {}", rows.len());
        }
    }
}

#[test]
fn a_refitted_tree_evens_out_sizes() {
    let values = uniform(1);
    let keys = [ints(&values)];
    let size = |row: usize| if values[row] < 200_000 { 16 } else { 1 };
    let sizes = |tree: &SplitTree| {
        let mut sizes = vec![0; tree.cells()];
        for (row, &cell) in tree.route(&keys, 0).unwrap().iter().enumerate() {
            sizes[cell as usize] += size(row);
        }
        sizes
    };
    let shape = RowTargets { cell_rows: ROWS / 120, ..files_of(ROWS / 12) };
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
    let shape = RowTargets { max_file_rows: Some(6000), ..files_of(ROWS) };
    let cells = members(&[ints(&uniform(1)), ints(&uniform(2))], 0.3, shape);
    assert!(cells.iter().all(|rows| rows.len() <= 6000) && cells.len() <= 12);
}

#[test]
fn a_file_too_large_for_memory_has_several_cells() {
    let tree = tree(&[ints(&uniform(1))], 1.0, RowTargets { cell_rows: 10_000, ..files_of(ROWS / 2) });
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
fn overlap_depth_counts_the_ranges_over_a_point() {
    assert_eq!(overlap_depth(&[(1, 2), (3, 4), (5, 5)], i32::cmp), Some(1.0));
    assert_eq!(overlap_depth(&[(1, 9), (1, 9), (1, 9)], i32::cmp), Some(3.0));
    assert_eq!(overlap_depth(&[], i32::cmp), None);
}

#[test]
fn a_heavier_key_gets_more_of_the_splits() {
    let values = [uniform(0), uniform(1)];
    let keys = values.each_ref().map(|key| ints(key));
    let sample = Sample::new(1.0, usize::MAX).weighted(&[4, 1]);
    sample.offer(&keys, 0).unwrap();
    let cells = SplitTree::build(sample, files_of(ROWS.div_ceil(64))).unwrap().route(&keys, 0).unwrap();
    let first: Vec<usize> = (0..cells.len()).filter(|&row| cells[row] == 0).collect();
    let slabs = values.map(|key| span(&key, &first)).map(|(low, high)| (1e6 / (high - low) as f64).round());
    assert_eq!(slabs, [16.0, 4.0]);
}

/// Every query looks up one value of key 1 among the top 3% of key 0, whose newest value was `newest`.
fn lookups_in_recent_rows(newest: f64) -> Demand {
    let zone = |from: f64, to: f64| vec![Zone(1.0, KeyValue::Number(from), KeyValue::Number(to))];
    let recent = Spans { count: 1, lows: zone(newest - 3e4, newest - 3e4), highs: Some(Vec::new()) };
    let lookup = Spans { count: 1, lows: zone(0.0, 1e6), highs: None };
    let test = |key: usize, spans: Spans| KeyTest { key, nulls: false, moves: key == 0, spans: vec![spans] };
    let tests = vec![test(0, recent), test(1, lookup)];
    Demand { newest: vec![Some(newest), None], patterns: vec![Pattern { reads: 1.0, tests }] }
}

/// The blocks of rows that such a query reads, in the mean.
fn blocks_read<'a>(keys: &[Vec<i64>; 2], blocks: impl Iterator<Item = &'a [usize]>) -> f64 {
    let recent = blocks.filter(|rows| span(&keys[0], rows).1 >= 975_000);
    recent.map(|rows| span(&keys[1], rows)).map(|(low, high)| (high - low) as f64 / 1e6).sum()
}

#[test]
fn cuts_go_where_the_queries_are_in_files_and_inside_them() {
    let keys = [uniform(1), uniform(2)];
    let arrays = [ints(&keys[0]), ints(&keys[1])];
    for newest in [1e6, 4e5] {
        let fitted = |file_rows: u64| {
            let sample = Sample::new(0.5, usize::MAX).fitted_to(Some(lookups_in_recent_rows(newest)));
            sample.offer(&arrays, 0).unwrap();
            SplitTree::build(sample, files_of(file_rows)).unwrap()
        };
        let tree = fitted(ROWS / 300);
        let mut cells = vec![Vec::new(); tree.cells()];
        tree.route(&arrays, 0).unwrap().into_iter().enumerate().for_each(|(row, cell)| cells[cell as usize].push(row));
        assert!(cells.iter().all(|rows| (130..=280).contains(&rows.len())));
        assert!(blocks_read(&keys, cells.iter().map(Vec::as_slice)) < 1.05);

        let places = fitted(ROWS).arrange(&[arrays.to_vec()], &[7200, 450]).unwrap();
        let rows: Vec<usize> = places.iter().map(|&(_, row)| row as usize).collect();
        assert!(blocks_read(&keys, rows.chunks(450)) < 1.05);
    }
}
