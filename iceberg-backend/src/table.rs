//! A snapshot's manifests, and the live files in them.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{ManifestContentType, ManifestFile};
use skipping_core::backend::{DataFile, FileRequest, Lineage, Listing};
use skipping_core::error::{Error, Result};
use skipping_core::properties::unreadable;
use table_io::storage::Storage;
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, MetadataFile, Version};
use crate::deletes::DeleteIndex;
use crate::manifest::{Entry, read_list, read_manifest};
use crate::metadata::Metadata;
use crate::state::{TableState, encrypted};
use crate::{bounds, entry_stats, schema};

/// Manifests that are fetched at once, beyond one for each thread.
pub(crate) const READ_AHEAD: usize = 4;

/// A table at one snapshot. Its clones share what has been read of its manifests.
#[derive(Clone)]
pub(crate) struct IcebergTable {
    state: Arc<TableState>,
    manifests: Arc<OnceCell<Vec<ManifestFile>>>,
    deletes: Arc<OnceCell<DeleteIndex>>,
}

impl std::ops::Deref for IcebergTable {
    type Target = TableState;

    fn deref(&self) -> &TableState {
        &self.state
    }
}

impl IcebergTable {
    pub(crate) fn new(catalog: Arc<dyn Catalog>, version: Version, snapshot_id: Option<i64>) -> Result<Self> {
        let state = Arc::new(TableState::new(catalog, version, snapshot_id)?);
        Ok(Self { state, manifests: Arc::default(), deletes: Arc::default() })
    }

    /// The version that `Backend::pin` gave these bytes for.
    pub(crate) fn from_pin(storage: Storage, pin: &[u8]) -> Result<Self> {
        let file = storage.root().to_owned();
        let version = Version { metadata: Metadata::parse(&file, pin)?, file: Some(file), storage: storage.clone() };
        Self::new(Arc::new(MetadataFile(storage)), version, None)
    }

    pub(crate) fn list_files(&self, request: FileRequest) -> BoxStream<'static, Result<Listing>> {
        let table = self.clone();
        let request = Arc::new(request);
        let start = async move {
            // Without it, the columns of some files would read as null.
            schema::name_mapping(&table.info.properties).map_err(unreadable)?;
            let manifests = table.live_manifests(ManifestContentType::Data).await?;
            let at_once = request.threads + READ_AHEAD;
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
            read_list(&location, &self.version.storage.read(&location).await?, snapshot)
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
        let bytes = self.version.storage.read(&location).await?;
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
                self.clone().with_entries(
                    manifest,
                    |id| id == RESERVED_FIELD_ID_DELETE_FILE_PATH,
                    |_, _, entries| Ok(entries),
                )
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
            stats: entry_stats::decode(&self.info.schema, request.columns.iter().copied(), &entry, request.as_stored),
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
