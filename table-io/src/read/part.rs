//! The parts in which files are read, each by one thread.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;
use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use tokio::sync::OnceCell;

use super::file::ParquetFile;
use crate::resources::Turn;

/// A file is read in parts of about this size, so that one large file still uses every thread.
const PART_BYTES: u64 = 16 << 20;

/// A page at the border of two shares is decoded twice, so a share is many pages long.
const MIN_SHARED_ROWS: u64 = 100_000;

/// Some row groups of a file. The parts of one file share its footer and deletes, and so one request.
pub struct FilePart<'a> {
    /// The file.
    pub file: &'a DataFile,
    pub(super) shared: Arc<SharedFile>,
    pub(super) index: usize,
    pub(super) count: usize,
}

/// What the parts of one file share. The first part that needs a field loads it.
#[derive(Default)]
pub(super) struct SharedFile {
    pub(super) plain: OnceCell<Result<ParquetFile>>,
    /// The same file with its page index.
    pub(super) indexed: OnceCell<ParquetFile>,
    pub(super) deleted: OnceCell<Result<RoaringTreemap>>,
}

impl<'a> FilePart<'a> {
    /// The parts of these files, in the order of their rows.
    pub fn of(files: impl IntoIterator<Item = &'a DataFile>) -> impl Iterator<Item = Self> {
        files.into_iter().flat_map(|file| Self::sharing(file, Arc::default()))
    }

    fn sharing(file: &'a DataFile, shared: Arc<SharedFile>) -> impl Iterator<Item = Self> {
        let count = file.bytes.div_ceil(PART_BYTES).clamp(1, 4096) as usize;
        (0..count).map(move |index| Self { file, shared: shared.clone(), index, count })
    }

    /// About how much of its file it covers. Never 0.
    pub fn bytes(&self) -> u64 {
        (self.file.bytes / self.count as u64).max(1)
    }

    /// Its share of a file's row groups. Ten in three parts are 0..3, 3..6 and 6..10.
    pub(super) fn row_groups(&self, groups: usize) -> Range<usize> {
        groups * self.index / self.count..groups * (self.index + 1) / self.count
    }

    /// Its share of the rows of a file whose row groups are much larger than parts, if pages can be found in them.
    pub(super) fn shared_rows(&self, file: &ParquetFile) -> Option<Range<u64>> {
        let groups = file.metadata().row_groups();
        let shares = (self.count as u64).min(file.row_count() / MIN_SHARED_ROWS);
        let has_index =
            || groups.iter().flat_map(|group| group.columns()).all(|own| own.offset_index_offset().is_some());
        if shares < 2 * groups.len().max(1) as u64 || !has_index() {
            return None;
        }
        let start_of = |share: usize| {
            (u128::from(file.row_count()) * u128::from(shares.min(share as u64)) / u128::from(shares)) as u64
        };
        Some(start_of(self.index)..start_of(self.index + 1))
    }
}

/// Files that are read together, perhaps several times. If they are small, they may all be in memory already.
pub struct FileSet<'a> {
    /// The files.
    pub files: &'a [DataFile],
    /// One for each file, or none.
    pub(super) fetched: Vec<Arc<SharedFile>>,
    pub(super) _memory: Option<Turn>,
}

impl<'a> FileSet<'a> {
    /// Files of which nothing has been fetched.
    pub fn new(files: &'a [DataFile]) -> Self {
        Self { files, fetched: Vec::new(), _memory: None }
    }

    /// Their parts, in the order of their rows.
    pub fn parts(&self) -> impl Iterator<Item = FilePart<'a>> + Send {
        let shared = |place: usize| self.fetched.get(place).cloned().unwrap_or_default();
        self.files.iter().enumerate().flat_map(move |(place, file)| FilePart::sharing(file, shared(place)))
    }
}
