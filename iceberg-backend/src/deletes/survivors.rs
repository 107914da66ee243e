//! Which delete files a rewrite must keep: those that may apply to a data file of the new snapshot.

use std::collections::{BTreeSet, HashMap, HashSet};

use skipping_core::backend::Partition;
use skipping_core::error::Result;

use super::{DeleteIndex, Scope, describe, path_bounds, scope_of};
use crate::manifest::{Content, Entry};
use crate::state::TableState;

/// What is known of the data files that the new snapshot has.
pub(crate) struct Survivors<'a> {
    index: &'a DeleteIndex,
    /// The sequence number of the oldest file in each partition.
    oldest: HashMap<Partition, i64>,
    /// The deletes of single files that still apply, and the files that hold those.
    own_deletes: HashSet<String>,
    own_delete_files: HashSet<&'a str>,
    /// In each partition, the files that position deletes of several files apply to, and the oldest of them.
    with_shared_deletes: HashMap<Partition, (i64, BTreeSet<Vec<u8>>)>,
}

impl<'a> Survivors<'a> {
    pub(crate) fn new(index: &'a DeleteIndex) -> Self {
        Self {
            index,
            oldest: HashMap::new(),
            own_deletes: HashSet::new(),
            own_delete_files: HashSet::new(),
            with_shared_deletes: HashMap::new(),
        }
    }

    /// A file that the rewrite wrote. No position delete can name it yet.
    pub(crate) fn add_new(&mut self, data: &Entry) {
        if !self.index.equality.is_empty() {
            let oldest = self.oldest.entry(data.partition.clone()).or_insert(data.sequence);
            *oldest = data.sequence.min(*oldest);
        }
    }

    /// A file that the rewrite leaves as it is.
    pub(crate) fn add_kept(&mut self, data: &Entry) {
        self.add_new(data);
        let own = self.index.own_deletes(&data.path, data.sequence);
        self.own_deletes.extend(own.iter().map(|delete| describe(delete)));
        self.own_delete_files.extend(own.iter().map(|delete| delete.path.as_str()));
        let shared = self.index.shared_deletes(&data.partition, &own);
        if shared.is_some_and(|shared| shared.describe(&data.path, data.sequence).is_some()) {
            let (oldest, paths) =
                self.with_shared_deletes.entry(data.partition.clone()).or_insert((data.sequence, BTreeSet::new()));
            *oldest = data.sequence.min(*oldest);
            paths.insert(data.path.clone().into());
        }
    }

    /// Whether a delete file may still apply. Keeping one that does not is harmless.
    pub(crate) fn need(&self, table: &TableState, delete: &Entry) -> Result<bool> {
        let is_older = |&oldest: &i64| oldest < delete.sequence;
        Ok(match (scope_of(table, delete)?, delete.content) {
            (Scope::DataFile(_), _) => self.own_deletes.contains(&describe(delete)),
            (Scope::Table, _) => self.oldest.values().any(is_older),
            (Scope::Partition(partition), Content::EqualityDeletes) => {
                self.oldest.get(&partition).is_some_and(is_older)
            }
            (Scope::Partition(partition), _) => {
                self.with_shared_deletes.get(&partition).is_some_and(|(oldest, paths)| {
                    let has_path_within =
                        |(lower, upper): (&[u8], &[u8])| paths.range(lower.to_vec()..=upper.to_vec()).next().is_some();
                    *oldest <= delete.sequence && path_bounds(delete).is_none_or(has_path_within)
                })
            }
        })
    }

    /// Whether the file that holds a delete also holds one that is needed, as a Puffin file may.
    pub(crate) fn need_file_of(&self, delete: &Entry) -> bool {
        self.own_delete_files.contains(delete.path.as_str())
    }
}
