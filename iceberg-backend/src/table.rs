//! A snapshot's manifests, and the live files in them.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use futures::future::join;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{ManifestContentType, ManifestFile};
use skipping_core::backend::{DataFile, FileRequest, Lineage, Listing};
use skipping_core::error::{Error, Result};
use skipping_core::predicate::ValueRange;
use skipping_core::properties::unreadable;
use table_io::resources::{IoBridge, METADATA_REQUESTS};
use table_io::storage::Storage;
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, MetadataFile, Version};
use crate::deletes::DeleteIndex;
use crate::manifest::{Entry, live_file_count, read_list, read_manifest};
use crate::metadata::Metadata;
use crate::state::{TableState, encrypted};
use crate::{bounds, entry_stats, schema};

/// The bytes of manifests that are fetched ahead of their decoding.
const READ_AHEAD_BYTES: i64 = 16 << 20;

/// The manifests that are decoded at once where the caller names no threads.
pub(crate) const DECODERS: usize = 4;

/// A table at one snapshot. Its clones share what has been read of its manifests.
#[derive(Clone)]
pub(crate) struct IcebergTable {
    state: Arc<TableState>,
    manifests: Arc<OnceCell<Vec<ManifestFile>>>,
    deletes: Arc<OnceCell<DeleteIndex>>,
}

/// A manifest that is not decoded yet.
pub(crate) struct FetchedManifest {
    pub(crate) file: ManifestFile,
    location: String,
    bytes: Bytes,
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
            let mut passed_over = Listing::default();
            let mut to_read = Vec::new();
            for manifest in manifests {
                match table.files_without_match(&manifest, &request)? {
                    Some(files) => passed_over.skipped_files += files,
                    None => to_read.push(manifest),
                }
            }
            let has_files = !to_read.is_empty();
            let threads = request.threads;
            let list = move |table: &Self, manifest: FetchedManifest| table.listing(&manifest, &request);
            // The first data manifests are on their way while the delete manifests are read.
            let mut fetched = table.fetch_manifests(to_read).peekable();
            if has_files {
                join(Pin::new(&mut fetched).peek(), table.delete_index()).await.1?;
            }
            Ok::<_, Error>(stream::iter([Ok(passed_over)]).chain(table.decode_manifests(fetched, threads, list)))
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
            let storage = &self.version.storage;
            let bytes = storage.read_unchanging(self.info.id.as_deref(), &location).await?;
            read_list(&location, &bytes, snapshot).inspect_err(|_| storage.forget_files())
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

    /// Fetches manifests many at a time, and gives them in order.
    pub(crate) fn fetch_manifests(&self, manifests: Vec<ManifestFile>) -> BoxStream<'static, Result<FetchedManifest>> {
        let longest = manifests.iter().map(|manifest| manifest.manifest_length).max().unwrap_or(0);
        let at_once = (READ_AHEAD_BYTES / longest.max(1)).clamp(2, METADATA_REQUESTS as i64);
        let table = self.clone();
        let io = IoBridge::current();
        let fetch = move |file: ManifestFile| {
            let table = table.clone();
            io.request(async move {
                file.key_metadata.is_none().then_some(()).ok_or_else(encrypted)?;
                let location = table.locations.resolve(&file.manifest_path);
                let bytes = table.version.storage.read_unchanging(table.info.id.as_deref(), &location).await?;
                Ok(FetchedManifest { file, location, bytes })
            })
        };
        stream::iter(manifests).map(fetch).buffered(at_once as usize).boxed()
    }

    /// Runs `decode` on manifests off the async threads, and gives its results in order.
    pub(crate) fn decode_manifests<T: Send + 'static>(
        &self,
        manifests: impl Stream<Item = Result<FetchedManifest>> + Send + 'static,
        threads: usize,
        decode: impl Fn(&Self, FetchedManifest) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let shared = Arc::new((self.clone(), decode));
        let start = move |manifest: Result<FetchedManifest>| {
            let shared = shared.clone();
            async move {
                let decoded = tokio::task::spawn_blocking(move || {
                    let (table, decode) = &*shared;
                    decode(table, manifest?)
                });
                decoded.await?
            }
        };
        // One more than there are threads, so that none is idle while a result waits to be taken.
        manifests.map(start).buffered(threads + 1).boxed()
    }

    /// A manifest's live entries, with the metrics of the `wanted` field ids.
    pub(crate) fn entries(&self, manifest: &FetchedManifest, wanted: &dyn Fn(i32) -> bool) -> Result<Vec<Entry>> {
        let FetchedManifest { file, location, bytes } = manifest;
        read_manifest(location, bytes, file, self.spec(file.partition_spec_id)?, wanted)
            .inspect_err(|_| self.version.storage.forget_files())
    }

    pub(crate) async fn delete_index(&self) -> Result<&DeleteIndex> {
        let read = || async {
            let manifests = self.fetch_manifests(self.live_manifests(ManifestContentType::Deletes).await?);
            let decode =
                |table: &Self, manifest| table.entries(&manifest, &|id| id == RESERVED_FIELD_ID_DELETE_FILE_PATH);
            DeleteIndex::new(self, self.decode_manifests(manifests, DECODERS, decode).try_concat().await?)
        };
        self.deletes.get_or_try_init(read).await
    }

    /// The range of each partition field in a manifest's files, if the manifest list has them.
    pub(crate) fn partition_ranges(&self, manifest: &ManifestFile) -> Result<Option<Vec<ValueRange>>> {
        let fields = &self.spec(manifest.partition_spec_id)?.fields;
        let Some(summaries) = manifest.partitions.as_ref().filter(|summaries| summaries.len() == fields.len()) else {
            return Ok(None);
        };
        let ranges =
            summaries.iter().zip(fields).map(|(summary, field)| bounds::summary_range(summary, &field.core.ty));
        Ok(Some(ranges.collect()))
    }

    /// The number of a manifest's files, if the manifest list shows that none of them matches.
    fn files_without_match(&self, manifest: &ManifestFile, request: &FileRequest) -> Result<Option<u64>> {
        let ranges = self.partition_ranges(manifest)?;
        let may_match = ranges.is_none_or(|ranges| request.may_match(&self.info, manifest.partition_spec_id, ranges));
        Ok(if may_match { None } else { live_file_count(manifest) })
    }

    fn listing(&self, manifest: &FetchedManifest, request: &FileRequest) -> Result<Listing> {
        let deletes = self.deletes.get().ok_or_else(|| Error::internal("the delete files were not read"))?;
        let ids: BTreeSet<i32> =
            request.columns.iter().filter_map(|&column| self.info.schema[column].field.id).collect();
        let mut listing = Listing::default();
        for entry in self.entries(manifest, &|id| ids.contains(&id))? {
            let file = self.data_file(entry, deletes, request);
            if request.keeps(&self.info, &file) {
                listing.files.push(DataFile { location: self.locations.resolve(&file.key), ..file });
            } else {
                listing.skipped_files += 1;
            }
        }
        Ok(listing)
    }

    /// Everything but the location.
    fn data_file(&self, entry: Entry, deletes: &DeleteIndex, request: &FileRequest) -> DataFile {
        DataFile {
            location: String::new(),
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
