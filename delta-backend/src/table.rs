//! A Delta table at one version.

use std::sync::Arc;

use delta_kernel::Snapshot;
use delta_kernel::scan::StatsOptions;
use delta_kernel::schema::StructType;
use futures::stream::{self, BoxStream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use skipping_core::backend::{DataFile, Deletes, FileRequest, Lineage, Listing, PartitionField, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{NativeRules, Properties, Selection};
use skipping_core::schema::{ColumnId, Field, Schema, Type};
use skipping_core::stats::FileStats;

use table_io::storage::Storage;

use crate::actions::{Add, Metadata, Protocol, now_ms};
use crate::adds::AddBatch;
use crate::configuration::{Configuration, MAPPING_MODE, MAX_COLUMN_ID, STATS_AS_JSON};
use crate::format::FORMAT;
use crate::log::Log;
use crate::partition::{EXACT_SPEC, ZONELESS_SPEC};
use crate::paths::{DataFolders, location};
use crate::stats::{Decoder, EXTRA_TAG};
use crate::{partition, schema, stats, user_types};

/// The name under which Spark and we cluster a table with clustering columns.
pub(crate) const CLUSTERING_PROVIDER: &str = "liquid";

#[derive(Clone)]
pub(crate) struct DeltaTable {
    pub(crate) log: Log,
    /// `None` until the table is created.
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    pub(crate) protocol: Protocol,
    pub(crate) metadata: Metadata,
    pub(crate) configuration: Configuration,
    pub(crate) info: TableInfo,
    pub(crate) is_mapped: bool,
    pub(crate) delta_schema: Arc<StructType>,
    was_float: Vec<ColumnId>,
}

impl DeltaTable {
    pub(crate) async fn load(storage: &Storage, version: Option<i64>) -> Result<Option<Self>> {
        let found = if version.is_some() {
            let log = Log::new(storage.clone())?;
            log.snapshot(version).await?.map(|snapshot| (log, snapshot))
        } else {
            Log::newest(storage).await?
        };
        let Some((log, snapshot)) = found else { return Ok(None) };
        Self::of_snapshot(log, snapshot).await.map(Some)
    }

    /// The newest version; `None` if there is no table.
    pub(crate) async fn newest(&self) -> Result<Option<Self>> {
        let Some(known) = &self.snapshot else { return Self::load(&self.log.storage, None).await };
        match self.log.newest_after(known).await? {
            Some((_, snapshot)) if Arc::ptr_eq(&snapshot, known) => Ok(Some(self.clone())),
            Some((log, snapshot)) => Self::of_snapshot(log, snapshot).await.map(Some),
            None => Ok(None),
        }
    }

    async fn of_snapshot(log: Log, snapshot: Arc<Snapshot>) -> Result<Self> {
        let protocol: Protocol = ours(snapshot.table_configuration().protocol())?;
        protocol.check_read()?;
        let mut metadata: Metadata = ours(snapshot.table_configuration().metadata())?;
        metadata.schema_string = user_types::original(&metadata.schema_string).unwrap_or(metadata.schema_string);
        let mut table = Self::new(log, protocol, metadata)?;
        let version = snapshot.version() as i64;
        table.info.id = Some(table.metadata.id.clone());
        table.info.version = Some(version);
        table.info.sequence = version;
        table.snapshot = Some(snapshot);
        if table.protocol.lists("clustering") {
            table.info.clustering = table.clustering_columns().await?;
        }
        Ok(table)
    }

    pub(crate) fn draft(
        log: Log,
        fields: Vec<Field>,
        partition_by: &[String],
        mut configuration: Properties,
    ) -> Result<Self> {
        // delta-rs decodes such a path once too often, and would read another folder.
        let root = log.storage.root();
        if percent_encoding::percent_decode_str(root).decode_utf8_lossy() != root {
            return Err(Error::unsupported(format!(
                "a new Delta table's path cannot hold a % before two hexadecimal digits; choose another than {root}"
            )));
        }
        let (delta_schema, last_column_id) = schema::for_new_table(&fields)?;
        let protocol = Protocol::for_new_table(&fields, last_column_id.is_some());
        if let Some(id) = last_column_id {
            configuration.extend([(MAPPING_MODE.into(), "name".into()), (MAX_COLUMN_ID.into(), id.to_string())]);
        }
        let rest = [("format", json!({"provider": "parquet", "options": {}})), ("createdTime", json!(now_ms()))];
        let metadata = Metadata {
            id: uuid::Uuid::new_v4().to_string(),
            schema_string: serde_json::to_string(&delta_schema).map_err(Error::internal)?,
            partition_columns: partition::columns_for_new_table(
                &Schema::new(schema::fields(&delta_schema, false)?),
                partition_by,
            )?,
            configuration,
            rest: rest.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        };
        Self::new(log, protocol, metadata)
    }

    fn new(log: Log, protocol: Protocol, metadata: Metadata) -> Result<Self> {
        let configuration = Configuration::new(&metadata.configuration);
        let delta_schema = Arc::new(schema::parse(&metadata.schema_string)?);
        let mode = configuration.mapping_mode()?;
        let has_renamed_field = schema::renamed_field(&delta_schema).is_some();
        // Spark goes by the mode alone, and other readers by the protocol too. Without a renamed field they agree.
        if mode != "none" && !protocol.has_column_mapping() && has_renamed_field {
            return Err(Error::unsupported(format!(
                "'{MAPPING_MODE}' is '{mode}' but the table's protocol lacks the feature columnMapping, so engines \
                 read other columns; set the property again with Spark"
            )));
        }
        let is_mapped = mode != "none" && protocol.has_column_mapping();
        let schema = Schema::new(schema::fields(&delta_schema, is_mapped)?);
        let schema = if is_mapped && mode == "id" { schema.matched_by_id() } else { schema };
        let partitioning = partition::fields(&schema, &metadata.partition_columns)?;
        let properties = metadata.configuration.clone();
        let was_float = schema
            .leaves()
            .filter(|(_, column)| schema::was_float(&delta_schema, &column.path))
            .map(|(id, _)| id)
            .collect();
        let info = TableInfo {
            format: &FORMAT,
            id: None,
            sql_name: skipping_core::sql::quote(log.storage.root()),
            location: log.storage.root().to_owned(),
            commits_by_put: true,
            version: None,
            sequence: -1,
            selection: selection(&schema, &delta_schema, &partitioning, &properties),
            schema: Arc::new(schema),
            has_mapped_columns: is_mapped && has_renamed_field,
            specs: [(EXACT_SPEC, partitioning.clone()), (ZONELESS_SPEC, partitioning)].into(),
            spec: EXACT_SPEC,
            features: protocol.describe(),
            clustering: Vec::new(),
            sorted_by: Vec::new(),
            sort_order: None,
            // `check` refuses a table that lacks the names of these fields.
            lineage: lineage_fields(&protocol, &configuration).unwrap_or_default(),
            placement: Arc::new(DataFolders {
                root: log.storage.root().to_owned(),
                random_prefix_length: configuration.random_prefix_length(),
            }),
            parquet: configuration.parquet(),
            bloom_filters: Vec::new(),
            properties,
        };
        Ok(Self { log, snapshot: None, protocol, metadata, configuration, info, is_mapped, delta_schema, was_float })
    }

    /// The configuration of a metadata domain; null if the table has none.
    pub(crate) async fn domain(&self, name: &'static str) -> Result<Json> {
        let Some(snapshot) = self.snapshot.clone() else { return Ok(Json::Null) };
        let text = self
            .log
            .on_snapshot(snapshot, move |snapshot, engine| snapshot.get_domain_metadata_internal(name, engine))
            .await?;
        serde_json::from_str(text.as_deref().unwrap_or("null"))
            .map_err(|error| Error::corrupt(format!("the domain {name} is unreadable: {error}")))
    }

    /// Spark stores each key as an array of physical names, and the protocol's example as one string.
    async fn clustering_columns(&self) -> Result<Vec<ColumnId>> {
        let find = |key: &Json| {
            let is_key = |path: &Vec<String>| *key == json!(path) || *key == json!(path.join("."));
            let found = self.info.schema.columns().iter().position(|column| is_key(&column.physical_path));
            found.ok_or_else(|| Error::corrupt(format!("the table is clustered by {key}, which is not in its schema")))
        };
        self.domain("delta.clustering").await?["clusteringColumns"].as_array().into_iter().flatten().map(find).collect()
    }

    /// Spark refuses every later change of metadata to a table whose statistics list names such a column.
    pub(crate) fn require_no_listed_user_type(&self, properties: &Properties) -> Result<()> {
        let key = FORMAT.stats_columns_key();
        let Some(list) = properties.get(&key).filter(|list| self.info.properties.get(&key) != Some(list)) else {
            return Ok(());
        };
        for name in skipping_core::sql::split_names(list) {
            let column = &self.info.schema[self.info.schema.find_named(&name)?];
            if schema::is_user_defined(&self.delta_schema, &column.path) {
                return Err(Error::invalid(format!(
                    "cannot set '{key}': {column} is of a user-defined type, which has no statistics; take it off the list"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn adds(&self, with_stats: bool) -> BoxStream<'static, Result<AddBatch>> {
        // Only when asked for typed statistics too does the kernel turn a checkpoint's into JSON.
        let has_struct_only = self.configuration.get(STATS_AS_JSON).is_some_and(|flag| flag != "true");
        let stats = match with_stats {
            false => StatsOptions::none(),
            true if has_struct_only => StatsOptions::all(),
            true => StatsOptions::json_only(),
        };
        self.snapshot.clone().map_or_else(|| stream::empty().boxed(), |snapshot| self.log.live_files(snapshot, stats))
    }

    pub(crate) fn decoder(&self, columns: impl Iterator<Item = ColumnId>, as_stored: bool) -> Decoder {
        Decoder::new(
            &self.info.schema,
            columns,
            &self.was_float,
            FORMAT.prefix_length(&self.info.properties),
            as_stored,
        )
    }

    pub(crate) fn encode_stats(
        &self,
        rows: u64,
        stats: &FileStats,
        is_wide: bool,
        previous: Option<&str>,
    ) -> (String, Option<String>) {
        stats::encode(&self.info.schema, FORMAT.prefix_length(&self.info.properties), rows, stats, is_wide, previous)
    }

    /// Files are judged one by one as they are decoded, so that a skipped one never leaves the cache.
    pub(crate) fn listing(&self, decoder: &Decoder, request: &FileRequest, batch: &AddBatch) -> Result<Listing> {
        let mut listing = Listing::default();
        let partition_fields = self.info.partition_fields(EXACT_SPEC);
        let is_filtered = |column| request.filter.as_ref().is_some_and(|filter| filter.columns().contains(&column));
        let filters_partitions = partition_fields.iter().filter_map(|field| field.source).any(is_filtered);
        for row in batch.rows()? {
            let partition = partition::decode(partition_fields, &row.partition_values()?)?;
            let mut judged = DataFile { partition, ..DataFile::default() };
            // Statistics are most of the work, so the partition is judged first.
            if filters_partitions && !request.keeps(&self.info, &judged) {
                listing.skipped_files += 1;
                continue;
            }
            (judged.rows, judged.stats) = decoder.decode(row.stats(), row.tag(EXTRA_TAG));
            if request.keeps(&self.info, &judged) {
                listing.files.push(self.data_file(judged, row.without_stats()?));
            } else {
                listing.skipped_files += 1;
            }
        }
        Ok(listing)
    }

    /// Completes a file of which the partition, rows and statistics are known.
    fn data_file(&self, judged: DataFile, add: Add) -> DataFile {
        let Add { file, modification_time, clustering_provider, .. } = add;
        let deletes = Deletes {
            positions: file.deletion_vector.iter().map(|vector| json!(vector).to_string()).collect(),
            position_count: file.deletion_vector.map(|vector| vector.cardinality as u64),
            equality: Vec::new(),
        };
        DataFile {
            location: location(&self.log.storage, &file.path),
            key: file.path,
            foreign_format: None,
            bytes: file.size.max(0) as u64,
            deletes,
            added: modification_time,
            lineage: Lineage { first_row_id: file.base_row_id, version: file.default_row_commit_version },
            reserved: !self.info.clustering.is_empty()
                && clustering_provider.is_some_and(|provider| provider != CLUSTERING_PROVIDER),
            ..judged
        }
    }
}

/// One of the kernel's actions as our own, by way of the JSON that both stand for.
fn ours<T: DeserializeOwned>(action: impl Serialize) -> Result<T> {
    serde_json::to_value(action).and_then(serde_json::from_value).map_err(Error::internal)
}

pub(crate) fn selection(
    schema: &Schema,
    delta_schema: &StructType,
    partitioning: &[PartitionField],
    properties: &Properties,
) -> Selection {
    let partition_columns: Vec<_> = partitioning.iter().filter_map(|field| field.source).collect();
    let opaque = (0..schema.columns().len()).filter(|&id| schema::is_user_defined(delta_schema, &schema[id].path));
    let rules = NativeRules { opaque: opaque.collect(), ..NativeRules::default() };
    Selection::resolve(&FORMAT, schema, &partition_columns, properties, rules)
}

pub(crate) fn lineage_fields(protocol: &Protocol, configuration: &Configuration) -> Result<Option<[Field; 2]>> {
    let field = |key: &str| match configuration.get(key) {
        Some(name) => Ok(Field::new(name, Type::Long)),
        None => {
            Err(Error::unsupported(format!("the table tracks rows but lacks the property {key}; change it with Spark")))
        }
    };
    if !protocol.lists("rowTracking") || !configuration.is_on("delta.enableRowTracking") {
        return Ok(None);
    }
    Ok(Some([
        field("delta.rowTracking.materializedRowIdColumnName")?,
        field("delta.rowTracking.materializedRowCommitVersionColumnName")?,
    ]))
}
