//! An Iceberg table at one snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use iceberg::spec::ManifestFile;
use skipping_core::backend::{Backend, Change, FileRequest, Listing, Operation, Outcome, RoaringTreemap, StoredColumn};
use skipping_core::properties::unreadable;
use skipping_core::sql::split_names;
use skipping_core::{
    DataFile, Error, ErrorKind, Field, FileStats, HistoryEntry, Properties, Result, Storage, TableInfo, Type,
};
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, MetadataFile, Version};
use crate::deletes::DeleteIndex;
use crate::locations::{Locations, METADATA_PATH};
use crate::manifest::{Entry, Metrics};
use crate::metadata::{Metadata, Snapshot};
use crate::partition::Spec;
use crate::summary::{AUTOMATIC_NOTE, ZORDER_BY_NOTE};
use crate::{FORMAT, bounds, commit, configuration, metrics, schema, sort_order};

#[derive(Clone)]
pub(crate) struct IcebergTable(Arc<State>);

pub(crate) struct State {
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) version: Version,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) info: TableInfo,
    pub(crate) locations: Locations,
    specs: BTreeMap<i32, Spec>,
    pub(crate) manifests: OnceCell<Vec<ManifestFile>>,
    pub(crate) deletes: OnceCell<DeleteIndex>,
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
        let sorted_by = sort_order::ordered_field_ids(metadata);
        let locations = version.locations(properties);
        let hidden = |name: &str, id: i32| Field { id: Some(id), ..Field::new(name, Type::Long) };
        let info = TableInfo {
            format: &FORMAT,
            id: version.file.as_ref().map(|_| metadata.table_uuid.clone().unwrap_or_default()),
            sql_name: catalog.sql_name(),
            storage: version.storage.clone(),
            commits_by_put: catalog.commits_by_put(),
            version: snapshot.map(|snapshot| snapshot.snapshot_id),
            sequence: snapshot.and_then(|snapshot| snapshot.sequence_number).unwrap_or(0),
            has_mapped_columns: schema::has_renamed_columns(&schema, &schemas),
            specs: specs
                .iter()
                .map(|(&id, spec)| (id, spec.fields.iter().map(|field| field.core.clone()).collect()))
                .collect(),
            spec: metadata.default_spec_id,
            properties: properties.clone(),
            selection: metrics::selection(&schema, properties, &sorted_by),
            features: vec![format!("format version {}", metadata.format_version)],
            clustering: Vec::new(),
            sorted_by: sorted_by.iter().filter_map(|&id| schema.with_field_id(id)).collect(),
            lineage: (metadata.format_version >= 3)
                .then(|| [hidden("_row_id", i32::MAX - 107), hidden("_last_updated_sequence_number", i32::MAX - 108)]),
            sort_order: sort_order::parse(metadata, &schema),
            placement: Arc::new(locations.clone()),
            // `check` refuses to write with settings that cannot be read.
            parquet: configuration::parquet(&schema, properties).unwrap_or_default(),
            bloom_filters: configuration::bloom_filters(&schema, properties),
            schema: Arc::new(schema),
        };
        let snapshot = snapshot.cloned();
        Ok(Self(Arc::new(State {
            catalog,
            version,
            snapshot,
            info,
            locations,
            specs,
            manifests: OnceCell::new(),
            deletes: OnceCell::new(),
        })))
    }

    /// The version that [`Backend::pin`] gave these bytes for.
    pub(crate) fn from_pin(storage: Storage, pin: &[u8]) -> Result<Self> {
        let file = storage.root().to_owned();
        let version = Version { metadata: Metadata::parse(&file, pin)?, file: Some(file), storage: storage.clone() };
        Self::new(Arc::new(MetadataFile(storage)), version, None)
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.version.metadata
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&Spec> {
        self.specs.get(&id).ok_or_else(|| Error::corrupt(format!("the table's metadata lacks the partition spec {id}")))
    }

    /// Fails if metadata cannot go where these properties say.
    fn check_metadata_folder(&self, properties: &Properties) -> Result<()> {
        if properties.contains_key(METADATA_PATH) && !self.catalog.can_move_metadata() {
            return Err(Error::unsupported(format!(
                "a table without a catalog cannot have '{METADATA_PATH}', since its readers look in its own folder; unset it"
            )));
        }
        self.version.locations(properties).check_metadata_folder()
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

    pub(crate) fn encode_metrics(&self, rows: u64, stats: &FileStats) -> Metrics {
        bounds::encode(&self.info.schema, &self.info.selection, rows, stats)
    }
}

pub(crate) fn encrypted() -> Error {
    Error::unsupported("the table uses encryption, which lakeskip cannot honour; use an engine that has its keys")
}

#[async_trait]
impl Backend for IcebergTable {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    /// The metadata itself, since a later commit may delete its file. Tasks work on its current snapshot.
    fn pin(&self) -> Vec<u8> {
        self.metadata().json.to_string().into()
    }

    fn check(&self, operation: Operation) -> Result<()> {
        self.catalog.check_writable()?;
        // ALTER TABLE is how a property is corrected.
        if operation == Operation::SetProperties {
            return Ok(());
        }
        configuration::require_readable(&self.info.schema, &self.info.properties).map_err(unreadable)?;
        self.check_metadata_folder(&self.info.properties)?;
        if operation != Operation::Analyze {
            configuration::require_parquet(&self.info.properties)?;
            self.locations.check_data_folder()?;
        }
        let written = self.specs.values().filter(|spec| operation != Operation::Append || spec.id == self.info.spec);
        match written.flat_map(|spec| &spec.fields).find(|field| !field.is_known) {
            Some(field) => Err(Error::unsupported(format!(
                "the table has the partition transform {}, which lakeskip does not know; change it with an engine that does",
                field.core.spelling
            ))),
            None => Ok(()),
        }
    }

    fn files(&self, request: FileRequest) -> BoxStream<'static, Result<Listing>> {
        self.list_files(request)
    }

    async fn deleted_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        self.delete_index().await?.deleted_rows(self, file).await
    }

    /// Field ids are never used again, and a name mapping keeps the names of dropped columns.
    fn was_dropped(&self, column: &StoredColumn) -> bool {
        let mapped_id = || {
            let mapping = schema::name_mapping(&self.info.properties).ok()??;
            mapping.fields().iter().find(|field| field.names().iter().any(|name| name == column.name))?.field_id()
        };
        let last_id = self.metadata().json["last-column-id"].as_i64().unwrap_or(0);
        let is_dropped = |id: i32| i64::from(id) <= last_id && self.info.schema.with_field_id(id).is_none();
        column.id.or_else(mapped_id).is_some_and(is_dropped)
    }

    fn stored_form(&self, file: &DataFile) -> FileStats {
        let entry = Entry { metrics: self.encode_metrics(file.rows.unwrap_or(0), &file.stats), ..Entry::default() };
        bounds::decode(&self.info.schema, file.stats.keys().copied(), &entry, true)
    }

    fn complete_properties(&self, wanted: Properties) -> Result<Properties> {
        if wanted.get(METADATA_PATH) != self.info.properties.get(METADATA_PATH) {
            self.check_metadata_folder(&wanted).map_err(Error::invalid)?;
        }
        configuration::checked_change(&self.info, wanted)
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
            zorder_by: snapshot.summary.get(ZORDER_BY_NOTE).map_or(Vec::new(), |keys| split_names(keys)),
            automatic: snapshot.summary.contains_key(AUTOMATIC_NOTE),
            details: snapshot.summary,
        };
        Ok(snapshots.into_iter().map(entry).collect())
    }
}
