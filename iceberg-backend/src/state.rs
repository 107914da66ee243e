//! What a table's metadata file says, at one snapshot. Nothing here reads a manifest.

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::metadata_columns::{
    RESERVED_COL_NAME_LAST_UPDATED_SEQUENCE_NUMBER, RESERVED_COL_NAME_ROW_ID,
    RESERVED_FIELD_ID_LAST_UPDATED_SEQUENCE_NUMBER, RESERVED_FIELD_ID_ROW_ID,
};
use skipping_core::backend::TableInfo;
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::properties::Properties;
use skipping_core::schema::{Field, Type};
use skipping_core::stats::FileStats;

use crate::catalog::{Catalog, Version};
use crate::format::FORMAT;
use crate::locations::{Locations, METADATA_PATH};
use crate::manifest::Metrics;
use crate::metadata::{Metadata, Snapshot};
use crate::partition::Spec;
use crate::{configuration, entry_stats, metrics, schema, sort_order};

pub(crate) struct TableState {
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) version: Version,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) info: TableInfo,
    pub(crate) locations: Locations,
    pub(crate) specs: BTreeMap<i32, Spec>,
}

impl TableState {
    pub(crate) fn new(catalog: Arc<dyn Catalog>, version: Version, snapshot_id: Option<i64>) -> Result<Self> {
        let metadata = &version.metadata;
        let properties = &version.metadata.properties;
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
            location: version.storage.root().to_owned(),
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
            lineage: (metadata.format_version >= 3).then(|| {
                [
                    hidden(RESERVED_COL_NAME_ROW_ID, RESERVED_FIELD_ID_ROW_ID),
                    hidden(
                        RESERVED_COL_NAME_LAST_UPDATED_SEQUENCE_NUMBER,
                        RESERVED_FIELD_ID_LAST_UPDATED_SEQUENCE_NUMBER,
                    ),
                ]
            }),
            sort_order: sort_order::parse(metadata, &schema),
            placement: Arc::new(locations.clone()),
            // `check` refuses to write with settings that cannot be read.
            parquet: configuration::parquet(&schema, properties).unwrap_or_default(),
            bloom_filters: configuration::bloom_filters(&schema, properties),
            schema: Arc::new(schema),
        };
        let snapshot = snapshot.cloned();
        Ok(Self { catalog, version, snapshot, info, locations, specs })
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.version.metadata
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&Spec> {
        self.specs.get(&id).ok_or_else(|| Error::corrupt(format!("the table's metadata lacks the partition spec {id}")))
    }

    /// Fails if metadata cannot go where these properties say.
    pub(crate) fn check_metadata_folder(&self, properties: &Properties) -> Result<()> {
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
        let project = |schema: skipping_core::schema::Schema| {
            Some(schema.project(&ids.iter().map(|&id| schema.with_field_id(id as i32)).collect::<Option<_>>()?))
        };
        let fields = schemas.into_iter().find_map(project).filter(|fields| !fields.is_empty());
        fields.ok_or_else(|| {
            Error::corrupt(format!("an equality delete compares the field ids {ids:?}, which no schema has"))
        })
    }

    pub(crate) fn encode_metrics(&self, rows: u64, stats: &FileStats) -> Metrics {
        entry_stats::encode(&self.info.schema, &self.info.selection, rows, stats)
    }
}

pub(crate) fn encrypted() -> Error {
    Error::unsupported("the table uses encryption, which lakeskip cannot honour; use an engine that has its keys")
}
