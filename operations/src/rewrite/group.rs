//! The unit of a rewrite.

use serde::{Deserialize, Serialize};
use skipping_core::backend::{DataFile, Partition};
use table_io::write::Sizing;

use crate::listing::{bytes_of, total_rows};

/// Files of one partition that are rewritten together, oldest first.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) partition: Partition,
    pub(crate) files: Vec<DataFile>,
}

impl Group {
    pub(crate) fn bytes(&self) -> u64 {
        bytes_of(&self.files)
    }

    pub(crate) fn expected_files(&self, sizing: Sizing) -> u64 {
        expected_files(&self.files, sizing)
    }
}

pub(super) fn expected_files(files: &[DataFile], sizing: Sizing) -> u64 {
    let by_rows = total_rows(files).zip(sizing.max_rows).map_or(1, |(rows, most)| rows.div_ceil(most));
    bytes_of(files).div_ceil(sizing.target_bytes).max(by_rows)
}
