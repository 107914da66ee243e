//! An Iceberg table at one snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use iceberg::spec::{ManifestContentType, ManifestFile};
use skipping_core::backend::{Backend, Change, FileRequest, Lineage, Listing, Operation, Outcome, RoaringTreemap};
use skipping_core::{
    DataFile, Error, ErrorKind, Field, FileStats, HistoryEntry, Properties, Result, Storage, TableInfo, Type,
};
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, Version};
use crate::create::FORMAT_VERSION;
use crate::deletes::{DeleteIndex, PATH_FIELD_ID};
use crate::manifest::{Entry, Metrics, read_list, read_manifest};
use crate::metadata::{Metadata, Snapshot};
use crate::partition::Spec;
use crate::{FORMAT, bounds, commit, metrics, schema};

/// Manifests that are fetched at once, beyond one for each thread.
pub(crate) const READ_AHEAD: usize = 4;

const CODEC_KEY: &str = "write.parquet.compression-codec";
const CODECS: [&str; 4] = ["zstd", "snappy", "gzip", "uncompressed"];

/// Names that Iceberg's metadata takes for itself.
const RESERVED_PROPERTIES: &[&str] = &[
    "uuid",
    "snapshot-count",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "current-schema",
    "default-partition-spec",
    "default-sort-order",
];

#[derive(Clone)]
pub(crate) struct IcebergTable(Arc<State>);

pub(crate) struct State {
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) version: Version,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) info: TableInfo,
    specs: BTreeMap<i32, Spec>,
    manifests: OnceCell<Vec<ManifestFile>>,
    deletes: OnceCell<DeleteIndex>,
}

impl std::ops::Deref for IcebergTable {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl IcebergTable {
    pub(crate) fn new(catalog: Arc<dyn Catalog>, version: Version, snapshot_id: Option<i64>) -> Result<Self> {
        let (metadata, properties) = (&version.metadata, &version.metadata.properties);
        if properties.contains_key("encryption.key-id") {
            return Err(encrypted());
        }
        let missing = |id| {
            Error::new(
                ErrorKind::NotFound,
                format!("the table has no snapshot {id}; DESCRIBE HISTORY lists those that it has"),
            )
        };
        let snapshot = match snapshot_id {
            Some(id) => Some(metadata.snapshot(id).ok_or_else(|| missing(id))?),
            None => metadata.current_snapshot()?,
        };
        let schemas = metadata.schemas(snapshot_id.and(snapshot).and_then(|snapshot| snapshot.schema_id));
        let schema = schema::parse(schemas.first().unwrap_or(&&serde_json::Value::Null), properties)?;
        let dropped_type = |id| {
            let older = schemas.iter().filter_map(|json| schema::parse(json, properties).ok());
            older.into_iter().find_map(|older| Some(older[older.with_field_id(id)?].field.ty.clone()))
        };
        let specs: BTreeMap<_, _> =
            metadata.specs().into_iter().map(|(id, json)| (id, Spec::parse(id, json, &schema, dropped_type))).collect();
        let keeps_order = |field: &&serde_json::Value| {
            field["transform"].as_str().is_some_and(|name| !name.starts_with("bucket") && name != "void")
        };
        let sorted_by: Vec<i32> = metadata
            .sort_fields()
            .filter(keeps_order)
            .filter_map(|field| Some(field["source-id"].as_i64()? as i32))
            .collect();
        let has_bloom_filter = |path: &[String]| {
            properties
                .get(&format!("write.parquet.bloom-filter-enabled.column.{}", path.join(".")))
                .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        let hidden = |name: &str, id: i32| Field { id: Some(id), ..Field::new(name, Type::Long) };
        let info = TableInfo {
            format: &FORMAT,
            id: version.file.as_ref().map(|_| metadata.table_uuid.clone().unwrap_or_default()),
            sql_name: catalog.sql_name(),
            storage: version.storage.clone(),
            commits_by_put: catalog.commits_by_put(),
            version: snapshot.map(|snapshot| snapshot.snapshot_id),
            sequence: snapshot.and_then(|snapshot| snapshot.sequence_number).unwrap_or(0),
            has_mapped_columns: schemas.len() > 1,
            specs: specs
                .iter()
                .map(|(&id, spec)| (id, spec.fields.iter().map(|field| field.core.clone()).collect()))
                .collect(),
            spec: metadata.default_spec_id,
            properties: properties.clone(),
            selection: metrics::selection(&schema, properties, &sorted_by),
            features: vec![format!("format version {}", metadata.format_version)],
            clustering: Vec::new(),
            lineage: (metadata.format_version >= 3)
                .then(|| [hidden("_row_id", i32::MAX - 107), hidden("_last_updated_sequence_number", i32::MAX - 108)]),
            data_folder: "data/",
            codec: properties.get(CODEC_KEY).cloned(),
            bloom_filters: schema
                .leaves()
                .filter(|(_, column)| has_bloom_filter(&column.path))
                .map(|(id, _)| id)
                .collect(),
            schema: Arc::new(schema),
        };
        let snapshot = snapshot.cloned();
        Ok(Self(Arc::new(State {
            catalog,
            version,
            snapshot,
            info,
            specs,
            manifests: OnceCell::new(),
            deletes: OnceCell::new(),
        })))
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.version.metadata
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&Spec> {
        self.specs.get(&id).ok_or_else(|| Error::corrupt(format!("the table's metadata lacks the partition spec {id}")))
    }

    /// Where a recorded path is now. Paths under the recorded location move with the table's folder.
    pub(crate) fn resolve(&self, path: &str) -> String {
        let [path, recorded] = [path, &self.metadata().location]
            .map(|path| Storage::normalised(path.trim_start_matches("./").trim_end_matches('/')));
        match path.strip_prefix(&recorded).filter(|rest| rest.starts_with('/')) {
            Some(rest) => self.info.storage.child(rest.trim_start_matches('/')),
            None => path,
        }
    }

    /// The path to record for a file in the table's folder.
    pub(crate) fn recorded(&self, relative: &str) -> String {
        format!("{}/{relative}", self.metadata().location.trim_end_matches('/'))
    }

    /// The fields with these ids, from the newest schema that has them all.
    pub(crate) fn fields_with_ids(&self, ids: &[i64]) -> Result<Vec<Field>> {
        let schemas = self
            .metadata()
            .schemas(None)
            .into_iter()
            .filter_map(|json| schema::parse(json, &self.info.properties).ok());
        let project = |schema: skipping_core::Schema| {
            Some(schema.project(&ids.iter().map(|&id| schema.with_field_id(id as i32)).collect::<Option<_>>()?))
        };
        let fields = schemas.into_iter().find_map(project).filter(|fields| !fields.is_empty());
        fields.ok_or_else(|| {
            Error::corrupt(format!("an equality delete compares the field ids {ids:?}, which no schema has"))
        })
    }

    pub(crate) async fn manifests(&self) -> Result<&[ManifestFile]> {
        let read = || async {
            let Some(snapshot) = &self.snapshot else { return Ok(Vec::new()) };
            let no_list = || {
                Error::unsupported(
                    "the snapshot lists its manifests inline, as only the earliest writers did; commit to it with Spark once",
                )
            };
            let location = self.resolve(snapshot.manifest_list.as_ref().ok_or_else(no_list)?);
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
        let location = self.resolve(&manifest.manifest_path);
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
            location: self.resolve(&entry.path),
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

    pub(crate) fn encode_metrics(&self, rows: u64, stats: &FileStats) -> Metrics {
        bounds::encode(&self.info.schema, &self.info.selection, rows, stats)
    }
}

fn encrypted() -> Error {
    Error::unsupported("the table uses encryption, which lakeskip cannot honour; use an engine that has its keys")
}

#[async_trait]
impl Backend for IcebergTable {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    fn check(&self, operation: Operation) -> Result<()> {
        self.catalog.check_writable()?;
        let written = self.specs.values().filter(|spec| operation != Operation::Append || spec.id == self.info.spec);
        match written
            .flat_map(|spec| &spec.fields)
            .find(|field| !field.is_known && operation != Operation::SetProperties)
        {
            Some(field) => Err(Error::unsupported(format!(
                "the table has the partition transform {}, which lakeskip does not know; change it with an engine that does",
                field.core.spelling
            ))),
            None => Ok(()),
        }
    }

    fn files(&self, request: FileRequest) -> BoxStream<'static, Result<Listing>> {
        let (table, request) = (self.clone(), Arc::new(request));
        let start = async move {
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

    async fn deleted_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        let mut rows = RoaringTreemap::new();
        for description in &file.deletes.positions {
            rows |= self.delete_index().await?.positions(self, description, &file.key).await?;
        }
        Ok(rows)
    }

    fn stored_form(&self, file: &DataFile) -> FileStats {
        let entry = Entry { metrics: self.encode_metrics(file.rows.unwrap_or(0), &file.stats), ..Entry::default() };
        bounds::decode(&self.info.schema, file.stats.keys().copied(), &entry, true)
    }

    fn complete_properties(&self, wanted: Properties) -> Result<Properties> {
        let is_new = self.info.id.is_none();
        let changed = |key: &str| wanted.get(key).filter(|value| self.info.properties.get(key) != Some(value));
        if changed("delta.targetFileSize").is_some() {
            return Err(Error::invalid(format!("'delta.targetFileSize' is Delta's; use '{}'", FORMAT.target_size_key)));
        }
        if let Some(codec) = changed(CODEC_KEY).filter(|codec| !CODECS.contains(&codec.to_lowercase().as_str())) {
            return Err(Error::invalid(format!(
                "cannot set '{CODEC_KEY}': '{codec}' is not one of {}",
                CODECS.join(", ")
            )));
        }
        let is_reserved = |key: &str| {
            RESERVED_PROPERTIES.contains(&key) || key.starts_with("encryption.") || (key == FORMAT_VERSION && !is_new)
        };
        match wanted.iter().find(|(key, value)| is_reserved(key) && self.info.properties.get(*key) != Some(value)) {
            Some((key, _)) => Err(Error::invalid(format!("'{key}' is reserved by Iceberg; change it with Spark"))),
            None => metrics::complete(&self.info.schema, &self.info.properties, wanted, is_new),
        }
    }

    async fn commit(&self, change: &Change) -> Result<Outcome<Option<i64>>> {
        commit::commit(self, change).await
    }

    async fn refresh(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(match self.catalog.load().await? {
            Some(newest) => Self::new(self.catalog.clone(), newest, None)?,
            None if self.info.id.is_none() => self.clone(),
            None => return Err(self.info.vanished()),
        }))
    }

    async fn history(&self) -> Result<Vec<HistoryEntry>> {
        let mut snapshots = self.metadata().snapshots.clone();
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse((snapshot.sequence_number, snapshot.timestamp_ms)));
        let entry = |mut snapshot: Snapshot| HistoryEntry {
            version: snapshot.snapshot_id,
            timestamp_ms: Some(snapshot.timestamp_ms),
            operation: snapshot.summary.remove("operation").unwrap_or_default(),
            details: snapshot.summary,
        };
        Ok(snapshots.into_iter().map(entry).collect())
    }
}
