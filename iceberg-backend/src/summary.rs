//! A snapshot's summary. Other engines build their totals on ours.

use std::collections::{BTreeMap, HashSet};

use skipping_core::backend::Partition;
use skipping_core::properties::Properties;

use crate::manifest::{Content, Entry};
use crate::metadata::Snapshot;

pub(crate) const ZORDER_BY_NOTE: &str = "lakeskip.zorder-by";
pub(crate) const AUTOMATIC_NOTE: &str = "lakeskip.automatic";

/// Each quantity, and the word for its removal.
const QUANTITIES: [(&str, &str); 6] = [
    ("data-files", "deleted"),
    ("records", "deleted"),
    ("files-size", "removed"),
    ("delete-files", "removed"),
    ("position-deletes", "removed"),
    ("equality-deletes", "removed"),
];

#[derive(Default)]
pub(crate) struct Summary {
    /// The amount of each quantity that was added, and that was removed.
    changes: BTreeMap<&'static str, [i64; 2]>,
    partitions: HashSet<Partition>,
    /// A change in the recorded number of rows, without a change in the rows.
    pub(crate) corrected_records: i64,
    pub(crate) notes: Properties,
}

impl Summary {
    pub(crate) fn added(&mut self, entry: &Entry) {
        self.count(entry, 0);
    }

    pub(crate) fn removed(&mut self, entry: &Entry) {
        self.count(entry, 1);
    }

    fn count(&mut self, entry: &Entry, side: usize) {
        let (files, rows) = match entry.content {
            Content::Data => ("data-files", "records"),
            Content::PositionDeletes => ("delete-files", "position-deletes"),
            Content::EqualityDeletes => ("delete-files", "equality-deletes"),
        };
        for (quantity, amount) in
            [(files, 1), (rows, entry.rows), ("files-size", entry.content_bytes.unwrap_or(entry.bytes))]
        {
            self.changes.entry(quantity).or_default()[side] += amount;
        }
        self.partitions.insert(entry.partition.clone());
    }

    /// A total that the parent lacks stays absent.
    pub(crate) fn finish(self, operation: &str, parent: Option<&Snapshot>) -> Properties {
        let mut summary = self.notes;
        for (quantity, removal) in QUANTITIES {
            let [added, removed] = self.changes.get(quantity).copied().unwrap_or_default();
            let changes = [("added", added), (removal, removed)].into_iter().filter(|(_, amount)| *amount > 0);
            summary.extend(changes.map(|(verb, amount)| (format!("{verb}-{quantity}"), amount.to_string())));
            let key = format!("total-{quantity}");
            let correction = if quantity == "records" { self.corrected_records } else { 0 };
            let total =
                parent.map_or(Some(0), |parent| parent.total(&key)).map(|before| before + added - removed + correction);
            summary.extend(total.filter(|&total| total >= 0).map(|total| (key, total.to_string())));
        }
        let changed_partitions = self.partitions.len().to_string();
        let fixed = [
            ("operation", operation),
            ("changed-partition-count", &changed_partitions),
            ("engine-name", "lakeskip"),
            ("engine-version", env!("CARGO_PKG_VERSION")),
        ];
        summary.extend(fixed.map(|(key, value)| (key.to_owned(), value.to_owned())));
        summary
    }
}
