//! What an open table keeps of files that never change: the footers of data files, and manifests.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use super::held::HeldBytes;
use crate::resources::lock;

/// About what an entry takes besides its bytes.
const ENTRY_BYTES: u64 = 1024;

/// Names one content. A table that is dropped and made again may use a location again, but has another id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct FileKey {
    pub(crate) table: Option<String>,
    pub(crate) location: String,
    pub(crate) size: u64,
}

/// The oldest entries make room for new ones.
#[derive(Default)]
pub(crate) struct FileCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<FileKey, HeldBytes>,
    oldest_first: VecDeque<FileKey>,
    bytes: u64,
}

impl FileCache {
    pub(crate) fn get(&self, key: &FileKey) -> Option<HeldBytes> {
        lock(&self.0).by_key.get(key).cloned()
    }

    pub(crate) fn put(&self, key: &FileKey, held: HeldBytes, most_bytes: u64) {
        let entries = &mut *lock(&self.0);
        entries.bytes += held.size() + ENTRY_BYTES;
        match entries.by_key.insert(key.clone(), held) {
            Some(replaced) => entries.bytes -= replaced.size() + ENTRY_BYTES,
            None => entries.oldest_first.push_back(key.clone()),
        }
        while entries.bytes > most_bytes
            && let Some(oldest) = entries.oldest_first.pop_front()
        {
            entries.bytes -= entries.by_key.remove(&oldest).map_or(0, |held| held.size() + ENTRY_BYTES);
        }
    }

    pub(crate) fn clear(&self) {
        *lock(&self.0) = Entries::default();
    }
}
