//! A snapshot's manifests, and the live files in them.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use iceberg::spec::{ManifestContentType, ManifestFile};
use skipping_core::backend::{FileRequest, Lineage, Listing};
use skipping_core::properties::unreadable;
use skipping_core::{DataFile, Error, Result};

use crate::deletes::{DeleteIndex, PATH_FIELD_ID};
use crate::manifest::{Entry, read_list, read_manifest};
use crate::table::{IcebergTable, encrypted};
use crate::{bounds, schema};

/// Manifests that are fetched at once, beyond one for each thread.
pub(crate) const READ_AHEAD: usize = 4;

impl IcebergTable {
    pub(crate) fn list_files(&self, request: FileRequest) -> BoxStream<'static, Result<Listing>> {
        let (table, request) = (self.clone(), Arc::new(request));
        let start = async move {
            // Without it, the columns of some files would read as null.
            schema::name_mapping(&table.info.properties).map_err(unreadable)?;
            let (manifests, at_once) =
                (table.live_manifests(ManifestContentType::Data).await?, request.threads + READ_AHEAD);
            Ok::<_, Error>(
                stream::iter(manifests)
                    .map(move |manifest| table.clone().listing(manifest, request.clone()))
                    .buffered(at_once),
            )
        };
        stream::once(start).try_flatten().boxed()
    }

    pub(crate) async fn manifests(&self) -> Result<&[ManifestFile]> {
        let read = || async {
            let Some(snapshot) = &self.snapshot else { return Ok(Vec::new()) };
            let no_list = || {
                Error::unsupported(
                    "the snapshot lists its manifests inline, as only the earliest writers did; commit to it with Spark once",
                )
            };
            let location = self.locations.resolve(snapshot.manifest_list.as_ref().ok_or_else(no_list)?);
            read_list(&location, &self.info.storage.read(&location).await?, snapshot)
        };
        Ok(self.manifests.get_or_try_init(read).await?)
    }

    /// The manifests of one kind that have live files.
    pub(crate) async fn live_manifests(&self, content: ManifestContentType) -> Result<Vec<ManifestFile>> {
        let is_live = |manifest: &&ManifestFile| {
            manifest.content == content && (manifest.has_added_files() || manifest.has_existing_files())
        };
        Ok(self.manifests().await?.iter().filter(is_live).cloned().collect())
    }

    /// Reads a manifest off the async threads, and gives its live entries to `consume` there.
    pub(crate) async fn with_entries<T: Send + 'static>(
        self,
        manifest: ManifestFile,
        wanted: impl Fn(i32) -> bool + Send + 'static,
        consume: impl FnOnce(&Self, ManifestFile, Vec<Entry>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let location = self.locations.resolve(&manifest.manifest_path);
        let bytes = self.info.storage.read(&location).await?;
        let decode = move || {
            manifest.key_metadata.is_none().then_some(()).ok_or_else(encrypted)?;
            let entries = read_manifest(&location, &bytes, &manifest, self.spec(manifest.partition_spec_id)?, &wanted)?;
            consume(&self, manifest, entries)
        };
        tokio::task::spawn_blocking(decode).await?
    }

    pub(crate) async fn delete_index(&self) -> Result<&DeleteIndex> {
        let read = || async {
            let manifests = stream::iter(self.live_manifests(ManifestContentType::Deletes).await?);
            let entries = manifests.map(|manifest| {
                self.clone().with_entries(manifest, |id| id == PATH_FIELD_ID, |_, _, entries| Ok(entries))
            });
            DeleteIndex::new(self, entries.buffered(READ_AHEAD).try_concat().await?)
        };
        self.deletes.get_or_try_init(read).await
    }

    async fn listing(self, manifest: ManifestFile, request: Arc<FileRequest>) -> Result<Listing> {
        let fields = &self.spec(manifest.partition_spec_id)?.fields;
        let summaries = manifest.partitions.as_ref().filter(|summaries| summaries.len() == fields.len());
        let ranges = summaries.map(|summaries| {
            summaries
                .iter()
                .zip(fields)
                .map(|(summary, field)| bounds::summary_range(summary, &field.core.ty))
                .collect()
        });
        if let (Some(ranges), Some(added), Some(existing)) =
            (ranges, manifest.added_files_count, manifest.existing_files_count)
            && !request.may_match(&self.info, manifest.partition_spec_id, ranges)
        {
            return Ok(Listing { files: Vec::new(), skipped_files: u64::from(added) + u64::from(existing) });
        }
        self.delete_index().await?;
        let ids: BTreeSet<i32> =
            request.columns.iter().filter_map(|&column| self.info.schema[column].field.id).collect();
        let convert = move |table: &Self, _, entries: Vec<Entry>| {
            let deletes = table.deletes.get().ok_or_else(|| Error::internal("the delete files were not read"))?;
            Ok(Listing {
                files: entries.into_iter().map(|entry| table.data_file(entry, deletes, &request)).collect(),
                skipped_files: 0,
            })
        };
        self.with_entries(manifest, move |id| ids.contains(&id), convert).await
    }

    fn data_file(&self, entry: Entry, deletes: &DeleteIndex, request: &FileRequest) -> DataFile {
        DataFile {
            location: self.locations.resolve(&entry.path),
            bytes: entry.bytes.max(0) as u64,
            rows: u64::try_from(entry.rows).ok(),
            stats: bounds::decode(&self.info.schema, request.columns.iter().copied(), &entry, request.as_stored),
            deletes: deletes.deletes_of(&entry),
            added: entry.sequence,
            lineage: Lineage { first_row_id: entry.first_row_id, version: entry.first_row_id.map(|_| entry.sequence) },
            reserved: false,
            foreign_format: Some(entry.format).filter(|format| format != "PARQUET"),
            partition: entry.partition,
            key: entry.path,
        }
    }
}
