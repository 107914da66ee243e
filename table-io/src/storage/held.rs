//! The bytes of a file that are in memory, and arithmetic on byte ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

/// Pieces of a file by their offsets. They never overlap.
#[derive(Clone, Default)]
pub(crate) struct HeldBytes(BTreeMap<u64, Bytes>);

impl HeldBytes {
    pub(crate) fn size(&self) -> u64 {
        self.0.values().map(|piece| piece.len() as u64).sum()
    }

    /// Adds a piece, which replaces what is held of its range.
    pub(crate) fn insert(&mut self, start: u64, piece: Bytes) {
        let end = start + piece.len() as u64;
        if let Some(after) = self.starting_at(end) {
            self.0.insert(end, after);
        }
        self.0.extract_if(start..end, |_, _| true).for_each(drop);
        if let Some((offset, before)) = self.0.range_mut(..start).next_back() {
            before.truncate((start - offset) as usize);
        }
        self.0.insert(start, piece);
    }

    /// From an offset to the end of the piece that holds it.
    pub(crate) fn starting_at(&self, start: u64) -> Option<Bytes> {
        let (offset, piece) = self.0.range(..=start).next_back()?;
        (start - offset < piece.len() as u64).then(|| piece.slice((start - offset) as usize..))
    }

    /// A range, if all of it is held. One that spans pieces is copied.
    pub(crate) fn get(&self, range: Range<u64>) -> Option<Bytes> {
        let length = range.end.checked_sub(range.start)? as usize;
        let first = self.starting_at(range.start)?;
        if first.len() >= length {
            return Some(first.slice(..length));
        }
        let mut whole = first.to_vec();
        while whole.len() < length {
            let next = self.starting_at(range.start + whole.len() as u64)?;
            whole.extend_from_slice(&next[..next.len().min(length - whole.len())]);
        }
        Some(whole.into())
    }

    /// What is not held of these ranges, ascending and without overlaps.
    pub(crate) fn missing(&self, ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
        let mut missing = Vec::new();
        for Range { mut start, end } in merged(ranges, 0) {
            while start < end {
                if let Some(held) = self.starting_at(start) {
                    start += held.len() as u64;
                    continue;
                }
                let gap_end = self.0.range(start..end).next().map_or(end, |(&offset, _)| offset);
                missing.push(start..gap_end);
                start = gap_end;
            }
        }
        missing
    }

    /// What is held from an offset on, in buffers that keep nothing else alive.
    pub(crate) fn copied_from(&self, start: u64) -> Self {
        let first = self.starting_at(start).map(|piece| (start, piece));
        let rest = self.0.range(start + 1..).map(|(&offset, piece)| (offset, piece.clone()));
        Self(first.into_iter().chain(rest).map(|(offset, piece)| (offset, Bytes::copy_from_slice(&piece))).collect())
    }
}

/// Ascending ranges, with those that are at most `gap` apart made one.
pub(crate) fn merged(ranges: impl IntoIterator<Item = Range<u64>>, gap: u64) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_near = next.start <= last.end.saturating_add(gap);
        if is_near {
            last.end = last.end.max(next.end);
        }
        is_near
    });
    ranges
}

pub(crate) fn total_length(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn pieces_give_exactly_the_bytes_that_were_put_in() {
        let file: Bytes = (0..200).collect::<Vec<u8>>().into();
        let mut random = StdRng::seed_from_u64(1);
        let mut any_range = || {
            let start = random.random_range(0..170u64);
            start..start + random.random_range(1..30)
        };
        let part = |range: &Range<u64>| file.slice(range.start as usize..range.end as usize);
        for _ in 0..300 {
            let mut held = HeldBytes::default();
            let mut is_held = [false; 200];
            for _ in 0..12 {
                let added = any_range();
                held.insert(added.start, part(&added));
                added.for_each(|offset| is_held[offset as usize] = true);
                assert_eq!(held.size(), is_held.iter().filter(|&&is| is).count() as u64);

                let asked = any_range();
                let absent: Vec<u64> = asked.clone().filter(|&offset| !is_held[offset as usize]).collect();
                assert_eq!(held.missing(vec![asked.clone()]).into_iter().flatten().collect::<Vec<_>>(), absent);
                assert_eq!(held.get(asked.clone()), absent.is_empty().then(|| part(&asked)));
                assert_eq!(held.copied_from(asked.start).get(asked.clone()), held.get(asked));
            }
        }
    }
}
