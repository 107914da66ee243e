//! The ways to reach an Iceberg table.

use std::sync::Arc;

use async_trait::async_trait;
use skipping_core::error::Result;
use skipping_core::properties::Properties;
use skipping_core::schema::Field;
use table_io::source::{DynBackend, TableSource};
use table_io::storage::Storage;

use crate::catalog::{self, Catalog, CatalogOptions, Folder, MetadataFile, is_metadata_file};
use crate::create;
use crate::table::IcebergTable;

/// The place of an Iceberg table, for [`Table::open`](crate::Table::open) and [`Table::write`](crate::Table::write).
#[derive(Clone)]
pub struct IcebergSource {
    catalog: Arc<dyn Catalog>,
}

impl IcebergSource {
    /// The table in a folder, as Spark's Hadoop catalog keeps it; or, read-only, the version in a
    /// `.metadata.json` file.
    pub fn new(storage: Storage) -> Self {
        Self {
            catalog: if is_metadata_file(storage.root()) {
                Arc::new(MetadataFile(storage))
            } else {
                Arc::new(Folder(storage))
            },
        }
    }

    /// A table in a SQL or REST catalog, by the parts of its name: its namespace and then its own.
    pub fn in_catalog(options: &CatalogOptions, name: &[String]) -> Result<Self> {
        Ok(Self { catalog: catalog::connect(options, name)? })
    }

    /// Whether a location is named as an Iceberg metadata file is.
    pub fn is_metadata_file(storage: &Storage) -> bool {
        is_metadata_file(storage.root())
    }

    /// Whether a location is an Iceberg metadata file, or a folder that holds some.
    pub async fn is_at(storage: &Storage) -> Result<bool> {
        let folder = storage.child("metadata");
        Ok(is_metadata_file(storage.root()) || storage.list(&folder).await?.iter().any(|name| is_metadata_file(name)))
    }
}

#[async_trait]
impl TableSource for IcebergSource {
    async fn load(&self, version: Option<i64>) -> Result<Option<Arc<DynBackend>>> {
        let loaded = self.catalog.load().await?;
        loaded.map(|loaded| Ok(Arc::new(IcebergTable::new(self.catalog.clone(), loaded, version)?) as _)).transpose()
    }

    async fn draft(
        &self,
        fields: Vec<Field>,
        partition_by: &[String],
        properties: Properties,
    ) -> Result<Arc<DynBackend>> {
        let draft = self.catalog.draft(create::metadata(&fields, partition_by, properties)?).await?;
        Ok(Arc::new(IcebergTable::new(self.catalog.clone(), draft, None)?))
    }

    fn describe(&self) -> String {
        self.catalog.describe()
    }
}
