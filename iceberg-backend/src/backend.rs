//! The table as core sees it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use skipping_core::backend::{
    Backend, Change, CommitOutcome, DataFile, FileRequest, HistoryEntry, Listing, Operation, RoaringTreemap,
    StoredColumn, TableInfo,
};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{Properties, unreadable};
use skipping_core::sql::split_names;
use skipping_core::stats::FileStats;
use table_io::source::DynBackend;
use table_io::storage::Storage;

use crate::locations::METADATA_PATH;
use crate::manifest::Entry;
use crate::metadata::Snapshot;
use crate::summary::{AUTOMATIC_NOTE, ZORDER_BY_NOTE};
use crate::table::IcebergTable;
use crate::{commit, configuration, entry_stats, schema};

#[async_trait]
impl Backend for IcebergTable {
    type Storage = Storage;

    fn info(&self) -> &TableInfo {
        &self.info
    }

    fn storage(&self) -> &Storage {
        &self.version.storage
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

    fn deleted_rows(&self, file: &DataFile) -> BoxFuture<'static, Result<RoaringTreemap>> {
        let table = self.clone();
        let file = file.clone();
        Box::pin(async move { table.delete_index().await?.deleted_rows(&table, &file).await })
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
        entry_stats::decode(&self.info.schema, file.stats.keys().copied(), &entry, true)
    }

    fn complete_properties(&self, wanted: Properties) -> Result<Properties> {
        if wanted.get(METADATA_PATH) != self.info.properties.get(METADATA_PATH) {
            self.check_metadata_folder(&wanted).map_err(Error::invalid)?;
        }
        configuration::checked_change(&self.info, wanted)
    }

    async fn commit(&self, change: &Change) -> Result<CommitOutcome<Option<i64>>> {
        commit::commit(self, change).await
    }

    async fn refresh(&self) -> Result<Arc<DynBackend>> {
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
