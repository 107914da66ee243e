//! Which manifests an append merges, so that their number does not grow with every commit.

use iceberg::spec::ManifestFile;

use crate::configuration::MergePolicy;
use crate::manifest::live_file_count;

impl MergePolicy {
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
