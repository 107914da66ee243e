//! Which manifests an append merges, so that their number does not grow with every commit.

use iceberg::spec::ManifestFile;
use skipping_core::error::Result;
use skipping_core::properties::{Properties, read};

use crate::manifest::live_file_count;

pub(crate) const MERGE_ENABLED: &str = "commit.manifest-merge.enabled";

/// A table's `commit.manifest*` properties, with Java's defaults.
pub(crate) struct MergePolicy {
    is_enabled: bool,
    min_count: i32,
    target_bytes: i64,
}

impl MergePolicy {
    pub(crate) fn of(properties: &Properties) -> Result<Self> {
        let min_count =
            read(properties, "commit.manifest.min-count-to-merge", "a whole number", |text| text.parse().ok())?;
        let target_bytes =
            read(properties, "commit.manifest.target-size-bytes", "a whole number", |text| text.parse().ok())?;
        Ok(Self {
            is_enabled: properties.get(MERGE_ENABLED).is_none_or(|text| text.eq_ignore_ascii_case("true")),
            min_count: min_count.unwrap_or(100),
            target_bytes: target_bytes.unwrap_or(8 << 20),
        })
    }

    /// Runs of manifests that each become one, newest first as the manifests are.
    ///
    /// Runs are filled from the oldest manifest on, so that only the newest is short. That one waits until it has
    /// `min_count` manifests with the `new_count` of this commit, or else every commit would write it again.
    pub(crate) fn bins(
        &self,
        manifests: Vec<ManifestFile>,
        new_count: usize,
        most_files: u64,
    ) -> Vec<Vec<ManifestFile>> {
        let mut bins: Vec<Vec<ManifestFile>> = Vec::new();
        let mut bytes: i64 = 0;
        let mut files = 0;
        for manifest in manifests.into_iter().rev() {
            let own_files = live_file_count(&manifest).unwrap_or(most_files);
            bytes = bytes.saturating_add(manifest.manifest_length);
            files += own_files;
            let fits = self.is_enabled && bytes <= self.target_bytes && files <= most_files;
            match bins.last_mut().filter(|bin| fits && bin[0].partition_spec_id == manifest.partition_spec_id) {
                Some(bin) => bin.push(manifest),
                None => {
                    bytes = manifest.manifest_length;
                    files = own_files;
                    bins.push(vec![manifest]);
                }
            }
        }
        if let Some(newest) = bins.pop_if(|bin| ((bin.len() + new_count) as i64) < self.min_count.into()) {
            bins.extend(newest.into_iter().map(|manifest| vec![manifest]));
        }
        bins.reverse();
        bins.iter_mut().for_each(|bin| bin.reverse());
        bins
    }
}
