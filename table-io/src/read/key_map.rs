//! A map from millions of short keys to numbers, without an allocation for each key.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

#[derive(Default)]
pub(super) struct KeyMap {
    /// All keys, one after another.
    bytes: Vec<u8>,
    slots: HashTable<Slot>,
    hasher: RandomState,
}

/// Arrow holds a batch's values of one column in under 4 GiB, so a key's length fits.
struct Slot {
    start: usize,
    length: u32,
    number: u32,
}

impl Slot {
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..self.start + self.length as usize]
    }
}

impl KeyMap {
    /// A key that is already there keeps its number.
    pub(super) fn add(&mut self, key: &[u8], number: u32) {
        let Self { bytes, slots, hasher } = self;
        let rehash = |slot: &Slot| hasher.hash_one(slot.key(bytes));
        if let Entry::Vacant(vacant) = slots.entry(hasher.hash_one(key), |slot| slot.key(bytes) == key, rehash) {
            vacant.insert(Slot { start: bytes.len(), length: key.len() as u32, number });
            bytes.extend_from_slice(key);
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<u32> {
        let found = self.slots.find(self.hasher.hash_one(key), |slot| slot.key(&self.bytes) == key);
        found.map(|slot| slot.number)
    }
}
