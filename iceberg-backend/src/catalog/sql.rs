//! The SQL catalog on SQLite, in the tables that PyIceberg and Java's JDBC catalog share.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use serde_json::Value as Json;
use skipping_core::backend::CommitOutcome;
use skipping_core::error::{Error, ErrorKind, Result};

use super::folder::catalog_version;
use super::{Catalog, CatalogOptions, Identifier, KeptStorage, Version};
use crate::metadata::{Metadata, NextFile, Update};

const DEFAULT_NAME: &str = "default";
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

const CREATE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));";

pub(super) struct SqlCatalog {
    database: PathBuf,
    options: CatalogOptions,
    table: Identifier,
    storage: KeptStorage,
}

/// The catalog's name, the namespace and the table's name.
type Key = [String; 3];

impl SqlCatalog {
    pub(super) fn new(database: &str, options: &CatalogOptions, table: Identifier) -> Self {
        Self { database: database.into(), options: options.clone(), table, storage: KeptStorage::default() }
    }

    /// Runs statements in the database. Gives `None` if there is no catalog in it, unless `create`.
    async fn run<T: Send + 'static>(
        &self,
        create: bool,
        statements: impl FnOnce(&mut Connection, Key) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let path = self.database.clone();
        let name = self.options.name.clone();
        let table = self.table.clone();
        let failed = {
            let path = path.clone();
            move |error| {
                Error::new(ErrorKind::Storage, format!("cannot use the catalog database {}: {error}", path.display()))
            }
        };
        let run = move || {
            if !create && !path.exists() {
                return Ok(None);
            }
            let mut database = Connection::open(&path).map_err(&failed)?;
            database.busy_timeout(LOCK_PATIENCE).map_err(&failed)?;
            if create {
                database.execute_batch(CREATE_TABLES).map_err(&failed)?;
            } else if !database.table_exists(None, "iceberg_tables").map_err(&failed)? {
                return Ok(None);
            }
            let name = name.map_or_else(|| only_name(catalog_names(&database).map_err(&failed)?), Ok)?;
            statements(&mut database, [name, table.namespace.join("."), table.name]).map(Some).map_err(failed)
        };
        tokio::task::spawn_blocking(run).await?
    }

    async fn current_file(&self) -> Result<Option<String>> {
        let query = "SELECT metadata_location FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ? AND table_name = ?";
        Ok(self
            .run(false, |database, key| database.query_row(query, key, |row| row.get(0)).optional())
            .await?
            .flatten())
    }
}

fn catalog_names(database: &Connection) -> rusqlite::Result<Vec<String>> {
    let query = "SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties";
    database.prepare(query)?.query_map([], |row| row.get(0))?.collect()
}

fn only_name(names: Vec<String>) -> Result<String> {
    match names.as_slice() {
        [] => Ok(DEFAULT_NAME.into()),
        [only] => Ok(only.clone()),
        _ => Err(Error::invalid(format!(
            "the database holds the catalogs {}; choose one with --catalog-name",
            names.join(", ")
        ))),
    }
}

/// Points the table's row at a new file if it still points at the old one, or adds it if there was none.
fn swap(
    database: &mut Connection,
    [catalog, namespace, name]: Key,
    old: Option<String>,
    new: String,
) -> rusqlite::Result<bool> {
    if let Some(old) = old {
        let update = "UPDATE iceberg_tables SET metadata_location = ?1, previous_metadata_location = ?2
                      WHERE catalog_name = ?3 AND table_namespace = ?4 AND table_name = ?5 AND metadata_location = ?2";
        return Ok(database.execute(update, [new, old, catalog, namespace, name])? == 1);
    }
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute(
        "INSERT OR IGNORE INTO iceberg_namespace_properties VALUES (?, ?, 'exists', 'true')",
        [&catalog, &namespace],
    )?;
    let insert = "INSERT OR IGNORE INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) VALUES (?, ?, ?, ?)";
    let inserted = transaction.execute(insert, [catalog, namespace, name, new])?;
    transaction.commit().map(|()| inserted == 1)
}

#[async_trait]
impl Catalog for SqlCatalog {
    async fn load(&self) -> Result<Option<Version>> {
        let Some(file) = self.current_file().await? else { return Ok(None) };
        let storage = self.storage.at(&file, &self.options.storage_options)?;
        let metadata = Metadata::parse(&file, &storage.read(storage.root()).await?)?;
        Ok(Some(Version {
            storage: self.storage.at(&metadata.location, &self.options.storage_options)?,
            metadata,
            file: Some(file),
        }))
    }

    async fn draft(&self, metadata: Json) -> Result<Version> {
        let Identifier { namespace, name } = &self.table;
        if namespace.iter().chain([name]).any(|part| part.contains('/') || part.trim_matches('.').is_empty()) {
            return Err(Error::invalid(format!(
                "{} cannot be the name of a folder; choose a name without slashes",
                self.table
            )));
        }
        let query = "SELECT property_value FROM iceberg_namespace_properties WHERE catalog_name = ? AND namespace = ? AND property_key = 'location'";
        let own = self.run(false, |database, [catalog, namespace, _]| {
            database.query_row(query, [catalog, namespace], |row| row.get(0)).optional()
        });
        let in_warehouse = self
            .options
            .warehouse
            .as_ref()
            .map(|warehouse| format!("{}/{}", warehouse.trim_end_matches('/'), namespace.join(".")));
        let folder: String = own.await?.flatten().or(in_warehouse).unwrap_or_else(|| namespace.join("."));
        Version::draft_in(
            self.storage.at(&format!("{}/{name}", folder.trim_end_matches('/')), &self.options.storage_options)?,
            metadata,
        )
    }

    async fn publish(&self, base: &Version, update: &Update) -> Result<CommitOutcome<()>> {
        let number = base.file.as_deref().and_then(catalog_version).map_or(0, |number| number + 1);
        let NextFile { ending, content, obsolete } = base.metadata.next_file(update, base.file.as_deref())?;
        let locations = base.locations(base.metadata.properties_after(update));
        locations.check_metadata_folder()?;
        let stored = locations.in_metadata_folder(&format!("{number:05}-{}{ending}", uuid::Uuid::new_v4()));
        let recorded = locations.recorded(&stored);
        base.storage.write(&stored, content.into()).await?;

        let old = base.file.clone();
        let new = recorded.clone();
        let outcome = match self.run(base.file.is_none(), |database, key| swap(database, key, old, new)).await {
            Ok(Some(true)) => Ok(CommitOutcome::Committed(())),
            Ok(_) => Ok(CommitOutcome::LostRace),
            Err(error) => match self.current_file().await {
                Ok(current) if current == Some(recorded) => Ok(CommitOutcome::Committed(())),
                Ok(current) if current == base.file => Err(error),
                _ => return Ok(CommitOutcome::Unknown(error)),
            },
        };
        match outcome {
            Ok(CommitOutcome::Committed(())) => base.delete_obsolete(&obsolete).await,
            _ => base.storage.discard([stored]).await,
        }
        outcome
    }

    fn describe(&self) -> String {
        format!("{} in the catalog {}", self.table, std::path::absolute(&self.database).unwrap_or_default().display())
    }

    fn sql_name(&self) -> String {
        self.table.to_string()
    }
}
