//! The table as core sees it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, StreamExt};
use skipping_core::backend::{
    Backend, Change, CommitOutcome, DataFile, FileRequest, HistoryEntry, Listing, Operation, RoaringTreemap,
    StoredColumn, TableInfo,
};
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;
use skipping_core::schema::Field;
use skipping_core::stats::FileStats;
use table_io::source::DynBackend;
use table_io::storage::Storage;

use crate::adds::AddBatch;
use crate::configuration::{self, MAPPING_MODE, MAX_COLUMN_ID};
use crate::partition::EXACT_SPEC;
use crate::table::{DeltaTable, lineage_fields, selection};
use crate::{commit, schema};

#[async_trait]
impl Backend for DeltaTable {
    type Storage = Storage;

    fn info(&self) -> &TableInfo {
        &self.info
    }

    fn storage(&self) -> &Storage {
        &self.log.storage
    }

    fn pin(&self) -> Vec<u8> {
        serde_json::json!(self.info.version).to_string().into()
    }

    fn check(&self, operation: Operation) -> Result<()> {
        self.protocol.check_write(operation, &self.delta_schema, &self.info.properties)?;
        self.configuration.check(operation)?;
        lineage_fields(&self.protocol, &self.configuration)?;
        match schema::renamed_field(&self.delta_schema) {
            Some(field) if !self.is_mapped => Err(Error::unsupported(format!(
                "the schema maps the column `{}` to another name, but '{MAPPING_MODE}' is not set, so its values \
                 could be lost; set the property with Spark",
                field.name
            ))),
            _ => Ok(()),
        }
    }

    /// Only a table with column mapping can drop a column, and its ids are never used again.
    fn was_dropped(&self, column: &StoredColumn) -> bool {
        let schema = &self.info.schema;
        let max_id = self.configuration.get(MAX_COLUMN_ID).and_then(|text| text.parse::<i32>().ok());
        match column.id {
            _ if !self.is_mapped => false,
            Some(id) => max_id.is_some_and(|max_id| id <= max_id) && schema.with_field_id(id).is_none(),
            // The file is older than the mapping, which numbered the columns of that time from 1. Had any of the
            // table's present columns been among them, it would have one of the first ids.
            None => {
                let is_newer = |field: &Field| field.id.is_some_and(|id| id as usize > column.position + 1);
                let is_partition = |field: &&Field| self.metadata.partition_columns.contains(&field.name);
                schema.fields().iter().filter(|field| !is_partition(field)).all(is_newer)
            }
        }
    }

    fn files(&self, request: FileRequest) -> BoxStream<'static, Result<Listing>> {
        let threads = request.threads;
        let decoder = self.decoder(request.columns.iter().copied(), request.as_stored);
        let shared = Arc::new((self.clone(), decoder, request));
        let decode = move |batch: Result<AddBatch>| {
            let shared = shared.clone();
            async move { tokio::task::spawn_blocking(move || shared.0.listing(&shared.1, &shared.2, &batch?)).await? }
        };
        self.adds(true).map(decode).buffered(threads).boxed()
    }

    fn deleted_rows(&self, file: &DataFile) -> BoxFuture<'static, Result<RoaringTreemap>> {
        let log = self.log.clone();
        let vector = file.deletes.positions.first().map(|vector| serde_json::from_str(vector));
        Box::pin(async move {
            match vector {
                Some(vector) => log.deleted_rows(vector.map_err(Error::internal)?).await,
                None => Ok(RoaringTreemap::new()),
            }
        })
    }

    fn stored_form(&self, file: &DataFile) -> FileStats {
        let (stats, extra) = self.encode_stats(file.rows.unwrap_or(0), &file.stats, file.has_deletes(), None);
        self.decoder(file.stats.keys().copied(), true).decode(Some(&stats), extra.as_deref()).1
    }

    fn complete_properties(&self, wanted: Properties) -> Result<Properties> {
        let properties = configuration::checked_change(&self.protocol, &self.info.properties, wanted)?;
        self.require_no_listed_user_type(&properties)?;
        let after =
            selection(&self.info.schema, &self.delta_schema, self.info.partition_fields(EXACT_SPEC), &properties);
        match self
            .info
            .clustering
            .iter()
            .find(|&&key| after.detail(key).is_none() && self.info.selection.detail(key).is_some())
        {
            Some(&key) => Err(Error::invalid(format!(
                "the table is clustered by {}, which must keep its statistics; include it",
                self.info.schema[key]
            ))),
            None => Ok(properties),
        }
    }

    async fn commit(&self, change: &Change) -> Result<CommitOutcome<Option<i64>>> {
        commit::commit(self, change).await
    }

    async fn refresh(&self) -> Result<Arc<DynBackend>> {
        Ok(Arc::new(match self.newest().await? {
            Some(newest) => newest,
            None if self.snapshot.is_none() => self.clone(),
            None => return Err(self.info.vanished()),
        }))
    }

    async fn history(&self) -> Result<Vec<HistoryEntry>> {
        self.log.history(usize::MAX).await
    }

    async fn recent_history(&self, count: usize) -> Result<Vec<HistoryEntry>> {
        self.log.history(count).await
    }
}
