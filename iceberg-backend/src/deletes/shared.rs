//! The position delete files of one partition that may each name several data files.
//!
//! One applies to a data file that is no newer than it, and whose path is within its bounds. Listing those for each
//! data file would take their product, 9 million entries for 3,000 of each. A data file gets their number and a sum of
//! their hashes instead, which is enough to see that it has deletes, and that they have changed.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use futures::{StreamExt, TryStreamExt, stream};
use skipping_core::backend::RoaringTreemap;
use skipping_core::error::Result;
use tokio::sync::Mutex;

use super::{path_bounds, read_positions};
use crate::manifest::Entry;
use crate::state::TableState;

const CONCURRENT_READS: usize = 8;

/// A file's weight is this plus a hash of 64 bits, so the top of a sum of weights is their number.
const ONE_FILE: u128 = 1 << 96;

pub(super) struct SharedPositions {
    /// Newest first, so that those that are new enough for a data file are a prefix.
    deletes: Vec<Entry>,
    /// A Fenwick tree: block `n` has the `n & -n` files that end with the `n`th. Any prefix is a few blocks.
    blocks: Vec<Block>,
    loaded: Mutex<Loaded>,
}

/// Some files in the order of their lower bounds and of their upper bounds: each one's place, and the weight of those
/// up to it. A file without bounds is first in `by_lower`, and is not in `by_upper`.
struct Block {
    by_lower: Vec<(usize, u128)>,
    by_upper: Vec<(usize, u128)>,
}

/// What the files that have been read so far say. Each is read once.
struct Loaded {
    unread: Vec<usize>,
    /// For each data file, the oldest sequence number that names it, and all its rows that are named.
    by_path: HashMap<String, (i64, RoaringTreemap)>,
}

fn covers(delete: &Entry, path: &str) -> bool {
    path_bounds(delete).is_none_or(|(lower, upper)| (lower..=upper).contains(&path.as_bytes()))
}

fn lower_bound(delete: &Entry) -> &[u8] {
    path_bounds(delete).map_or(&[], |(lower, _)| lower)
}

fn upper_bound(delete: &Entry) -> Option<&[u8]> {
    path_bounds(delete).map(|(_, upper)| upper)
}

impl SharedPositions {
    /// `deletes` are newest first.
    pub(super) fn new(deletes: Vec<Entry>) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let weights: Vec<u128> =
            deletes.iter().map(|delete| ONE_FILE + u128::from(hasher.hash_one(&delete.path))).collect();
        let with_sums = |places: Vec<usize>| {
            let add = |sum: &mut u128, place: usize| {
                *sum += weights[place];
                Some((place, *sum))
            };
            places.into_iter().scan(0, add).collect()
        };
        let block = |end: usize| {
            let mut by_lower: Vec<usize> = (without_lowest_bit(end)..end).collect();
            let mut by_upper = by_lower.clone();
            by_lower.sort_by_key(|&place| lower_bound(&deletes[place]));
            by_upper.retain(|&place| upper_bound(&deletes[place]).is_some());
            by_upper.sort_by_key(|&place| upper_bound(&deletes[place]));
            Block { by_lower: with_sums(by_lower), by_upper: with_sums(by_upper) }
        };
        let blocks = (1..=deletes.len()).map(block).collect();
        let loaded = Loaded { unread: (0..deletes.len()).collect(), by_path: HashMap::new() };
        Self { deletes, blocks, loaded: Mutex::new(loaded) }
    }

    /// A text that stands for the files that apply to a data file, if any does.
    pub(super) fn describe(&self, path: &str, sequence: i64) -> Option<String> {
        let path = path.as_bytes();
        let weight_while = |sorted: &[(usize, u128)], holds: &dyn Fn(&Entry) -> bool| {
            let count = sorted.partition_point(|&(place, _)| holds(&self.deletes[place]));
            sorted[..count].last().map_or(0, |&(_, sum)| sum)
        };
        let mut weight = 0;
        let mut end = self.new_enough(sequence);
        while end > 0 {
            // Those that start at or before the path, less those that also end before it.
            let block = &self.blocks[end - 1];
            weight += weight_while(&block.by_lower, &|delete| lower_bound(delete) <= path);
            weight -= weight_while(&block.by_upper, &|delete| upper_bound(delete) < Some(path));
            end = without_lowest_bit(end);
        }
        (weight > 0).then(|| format!("{} shared files: {:x}", weight / ONE_FILE, weight % ONE_FILE))
    }

    fn new_enough(&self, sequence: i64) -> usize {
        self.deletes.partition_point(|delete| sequence <= delete.sequence)
    }

    /// The rows of a data file that these files name.
    pub(super) async fn deleted_rows(&self, table: &TableState, path: &str, sequence: i64) -> Result<RoaringTreemap> {
        let new_enough = self.new_enough(sequence);
        let applies = |place: usize| place < new_enough && covers(&self.deletes[place], path);
        let mut loaded = self.loaded.lock().await;
        let (wanted, others): (Vec<usize>, Vec<usize>) = loaded.unread.iter().partition(|&&place| applies(place));
        self.read_into(table, wanted, &mut loaded.by_path).await?;
        loaded.unread = others;
        match loaded.by_path.get(path) {
            None => Ok(RoaringTreemap::new()),
            Some((oldest, rows)) if sequence <= *oldest => Ok(rows.clone()),
            // The path was added again after a delete named it, and that one no longer applies.
            Some(_) => {
                let mut by_path = HashMap::new();
                self.read_into(table, (0..new_enough).filter(|&place| applies(place)).collect(), &mut by_path).await?;
                Ok(by_path.remove(path).unwrap_or_default().1)
            }
        }
    }

    async fn read_into(
        &self,
        table: &TableState,
        places: Vec<usize>,
        by_path: &mut HashMap<String, (i64, RoaringTreemap)>,
    ) -> Result<()> {
        let read = |place: usize| async move {
            let delete = &self.deletes[place];
            read_positions(table, delete).await.map(|positions| (delete.sequence, positions))
        };
        let mut files = stream::iter(places).map(read).buffer_unordered(CONCURRENT_READS);
        while let Some((sequence, positions)) = files.try_next().await? {
            for (path, rows) in positions {
                let (oldest, all_rows) = by_path.entry(path).or_insert((sequence, RoaringTreemap::new()));
                *oldest = sequence.min(*oldest);
                *all_rows |= rows;
            }
        }
        Ok(())
    }
}

fn without_lowest_bit(number: usize) -> usize {
    number & (number - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Metrics;
    use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;

    #[test]
    fn a_description_depends_on_exactly_the_files_that_apply() {
        let delete = |number: usize| {
            let bound = |path: usize| {
                Vec::from_iter(
                    (!number.is_multiple_of(5))
                        .then(|| (RESERVED_FIELD_ID_DELETE_FILE_PATH, format!("{path:02}").into())),
                )
            };
            let lower = number * 7 % 23;
            let metrics =
                Metrics { lower_bounds: bound(lower), upper_bounds: bound(lower + number % 6), ..Metrics::default() };
            Entry { path: number.to_string(), sequence: 20 - number as i64 / 2, metrics, ..Entry::default() }
        };
        let deletes: Vec<Entry> = (1..38).map(delete).collect();
        let all = SharedPositions::new(deletes.clone());
        for sequence in 0..23 {
            for path in (0..30).map(|path| format!("{path:02}")) {
                let mut applying = deletes.clone();
                applying.retain(|delete| sequence <= delete.sequence && covers(delete, &path));
                let count = applying.len();
                let description = all.describe(&path, sequence);
                assert_eq!(description, SharedPositions::new(applying).describe(&path, sequence));
                assert_eq!(description.map_or(0, |text| text.split(' ').next().unwrap().parse().unwrap()), count);
            }
        }
    }
}
