//! Manifests and manifest lists. An entry holds every field of the specification, so that one that
//! is read and written again loses nothing.

mod list;
mod read;
mod write;

use skipping_core::backend::Partition;

pub(crate) use list::{live_file_count, read_list, write_list};
pub(crate) use read::read_manifest;
pub(crate) use write::ManifestWriter;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Status {
    #[default]
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

/// A file in a manifest. After reading, whatever it inherits from the manifest is filled in.
#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    pub(crate) status: Status,
    pub(crate) snapshot_id: i64,
    /// The age of the file's rows, which decides the deletes that apply to them.
    pub(crate) sequence: i64,
    /// When the file itself was added. Early writers of version 2 left it out.
    pub(crate) file_sequence: Option<i64>,
    pub(crate) content: Content,
    pub(crate) path: String,
    pub(crate) format: String,
    pub(crate) partition: Partition,
    pub(crate) rows: i64,
    pub(crate) bytes: i64,
    pub(crate) column_sizes: Vec<(i32, i64)>,
    pub(crate) metrics: Metrics,
    pub(crate) key_metadata: Option<Vec<u8>>,
    pub(crate) split_offsets: Vec<i64>,
    pub(crate) equality_ids: Vec<i64>,
    pub(crate) sort_order_id: Option<i64>,
    pub(crate) first_row_id: Option<i64>,
    pub(crate) referenced_file: Option<String>,
    pub(crate) content_offset: Option<i64>,
    pub(crate) content_bytes: Option<i64>,
}

/// Statistics by field id.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) value_counts: Vec<(i32, i64)>,
    pub(crate) null_counts: Vec<(i32, i64)>,
    pub(crate) nan_counts: Vec<(i32, i64)>,
    pub(crate) lower_bounds: Vec<(i32, Vec<u8>)>,
    pub(crate) upper_bounds: Vec<(i32, Vec<u8>)>,
}

impl Metrics {
    /// Adds what older metrics say about some fields.
    pub(crate) fn carry_over(&mut self, old: Self, ids: &[i32]) {
        fn carry<T>(new: &mut Vec<(i32, T)>, old: Vec<(i32, T)>, ids: &[i32]) {
            new.extend(old.into_iter().filter(|(id, _)| ids.contains(id)));
        }
        carry(&mut self.value_counts, old.value_counts, ids);
        carry(&mut self.null_counts, old.null_counts, ids);
        carry(&mut self.lower_bounds, old.lower_bounds, ids);
        carry(&mut self.upper_bounds, old.upper_bounds, ids);
    }
}
