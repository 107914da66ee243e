//! Where a table's current metadata is recorded, and how it is swapped for the next.

mod folder;
mod rest;
mod rest_client;
mod sql;
mod vended;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use serde_json::Value as Json;
use skipping_core::backend::CommitOutcome;
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;
use table_io::storage::Storage;

use crate::locations::Locations;
use crate::metadata::{Metadata, Update};

pub(crate) use folder::{Folder, MetadataFile, is_metadata_file};

/// One version of a table's metadata.
pub(crate) struct Version {
    pub(crate) metadata: Metadata,
    /// The file that it was read from; `None` for a table that is not yet created.
    pub(crate) file: Option<String>,
    /// The table's folder.
    pub(crate) storage: Storage,
}

/// The record of one table.
#[async_trait]
pub(crate) trait Catalog: Send + Sync {
    /// The current version, if the table exists.
    async fn load(&self) -> Result<Option<Version>>;

    /// The first version of a new table, given all of its metadata but the location.
    async fn draft(&self, metadata: Json) -> Result<Version>;

    /// Makes the update current if `base` still is. An error means that nothing changed.
    async fn publish(&self, base: &Version, update: &Update) -> Result<CommitOutcome<()>>;

    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Whether metadata files may be anywhere, because the catalog records where the current one is.
    fn can_move_metadata(&self) -> bool {
        true
    }

    /// Whether [`Self::publish`] relies on the store's conditional put.
    fn commits_by_put(&self) -> bool {
        false
    }

    /// The table, for messages.
    fn describe(&self) -> String;

    /// The table as a statement would name it.
    fn sql_name(&self) -> String {
        skipping_core::sql::quote(&self.describe())
    }
}

impl Version {
    /// The table's folders under these properties.
    pub(crate) fn locations(&self, properties: &Properties) -> Locations {
        Locations::new(&self.storage, &self.metadata.location, properties)
    }

    /// Deletes the metadata files that a commit on top of this version made obsolete.
    ///
    /// One that stayed would be a trap in a folder table: a writer that last saw it finds the next version's name
    /// free, and commits there unseen. They go oldest first, so that such a writer finds its own version gone first.
    async fn delete_obsolete(&self, recorded_paths: &[String]) {
        let locations = self.locations(&self.metadata.properties);
        for file in recorded_paths.iter().map(|path| locations.resolve(path)) {
            // A table that was registered from another's metadata lists that table's files too.
            if let Some((folder, name)) = file.rsplit_once('/')
                && is_metadata_file(name)
                && locations.is_in_metadata_folder(&file)
            {
                let hadoop_checksum = format!("{folder}/.{name}.crc");
                self.storage.discard([file, hadoop_checksum]).await;
            }
        }
    }

    fn draft_in(storage: Storage, mut metadata: Json) -> Result<Self> {
        metadata["location"] = storage.root().into();
        Ok(Self { metadata: Metadata::from_json(metadata)?, file: None, storage })
    }
}

/// How to reach a catalog, and the stores that its tables are in.
#[derive(Clone, Default)]
pub struct CatalogOptions {
    /// `sqlite:///relative.db`, `sqlite:////absolute.db`, or a REST catalog's `http(s)://` address.
    pub uri: String,
    /// The name of a SQL catalog, where its database holds several.
    pub name: Option<String>,
    /// Where a SQL catalog puts new tables, or the warehouse to ask a REST catalog for.
    pub warehouse: Option<String>,
    /// A REST catalog's `token`, `credential`, `scope`, `oauth2-server-uri`, `prefix` and `header.*`.
    pub properties: Properties,
    /// Settings for the store, as [`Storage::open`] takes them.
    pub storage_options: Properties,
}

/// Leaves out everything that may be a secret.
impl std::fmt::Debug for CatalogOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CatalogOptions").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A table's name in a catalog.
#[derive(Clone)]
struct Identifier {
    namespace: Vec<String>,
    name: String,
}

impl std::fmt::Display for Identifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&skipping_core::sql::dotted(&[&self.namespace[..], std::slice::from_ref(&self.name)].concat()))
    }
}

pub(crate) fn connect(options: &CatalogOptions, name: &[String]) -> Result<Arc<dyn Catalog>> {
    let Some((name, namespace @ [_, ..])) = name.split_last() else {
        return Err(Error::invalid("a table in a catalog is named with its namespace, as in db.events"));
    };
    let table = Identifier { namespace: namespace.to_vec(), name: name.clone() };
    match options.uri.split_once("://") {
        Some(("sqlite", path)) if path.len() > 1 && path.starts_with('/') => {
            Ok(Arc::new(sql::SqlCatalog::new(&path[1..], options, table)))
        }
        Some(("http" | "https", _)) => Ok(Arc::new(rest::RestCatalog::new(options, table)?)),
        _ => Err(Error::invalid(
            "a catalog is sqlite:///relative.db, sqlite:////absolute.db or a REST catalog's http(s):// address",
        )),
    }
}

/// Keeps a table's store, and so its connections, from one load to the next.
#[derive(Default)]
struct KeptStorage(Mutex<Option<(Properties, Storage)>>);

impl KeptStorage {
    fn at(&self, location: &str, options: &Properties) -> Result<Storage> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Iceberg's locations are plain text, even those that start with `file:`.
        let location = Storage::normalised(location);
        match kept.as_ref().filter(|(kept, _)| kept == options).and_then(|(_, storage)| storage.at(&location).ok()) {
            Some(storage) if location.starts_with('/') || location.contains("://") => Ok(storage),
            _ => Ok(kept.insert((options.clone(), Storage::open(&location, options)?)).1.clone()),
        }
    }
}
