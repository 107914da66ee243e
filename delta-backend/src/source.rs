//! A folder that holds a Delta table, or is to.

use std::sync::Arc;

use async_trait::async_trait;
use skipping_core::error::Result;
use skipping_core::properties::Properties;
use skipping_core::schema::Field;
use table_io::source::{DynBackend, TableSource};
use table_io::storage::Storage;

use crate::log::Log;
use crate::table::DeltaTable;

/// The place of a Delta table, for [`Table::open`](crate::Table::open) and [`Table::write`](crate::Table::write).
#[derive(Debug, Clone)]
pub struct DeltaSource {
    storage: Storage,
}

impl DeltaSource {
    /// The table in this folder.
    pub fn new(storage: Storage) -> Self {
        Self { storage }
    }

    /// Whether the folder has a Delta log.
    pub async fn exists(&self) -> Result<bool> {
        self.storage.has_files(&self.storage.child("_delta_log")).await
    }
}

#[async_trait]
impl TableSource for DeltaSource {
    async fn load(&self, version: Option<i64>) -> Result<Option<Arc<DynBackend>>> {
        Ok(DeltaTable::load(&self.storage, version).await?.map(|table| Arc::new(table) as _))
    }

    async fn draft(
        &self,
        fields: Vec<Field>,
        partition_by: &[String],
        properties: Properties,
    ) -> Result<Arc<DynBackend>> {
        Ok(Arc::new(DeltaTable::draft(Log::new(self.storage.clone())?, fields, partition_by, properties)?))
    }

    fn describe(&self) -> String {
        self.storage.root().to_owned()
    }
}
