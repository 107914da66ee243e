//! Where a table's files are, and where new ones go.
//!
//! Metadata records whole paths. A table may have been copied or moved since, so those under its recorded location are
//! taken to be under the folder that was opened, for reads and for writes.

use skipping_core::backend::Placement;
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;
use table_io::storage::Storage;

use crate::configuration::{OBJECT_STORAGE, PARTITIONED_PATHS, flag};

pub(crate) const METADATA_PATH: &str = "write.metadata.path";
const PROVIDER: &str = "write.location-provider.impl";

/// The first of these that is set names the folder of data files. The others are its older names.
const DATA_PATHS: [&str; 3] = ["write.data.path", OBJECT_STORAGE_PATH, "write.folder-storage.path"];
const OBJECT_STORAGE_PATH: &str = "write.object-storage.path";

#[derive(Debug, Clone)]
pub(crate) struct Locations {
    storage: Storage,
    /// The table's folder, as its metadata records it. So are the next two.
    table: String,
    data: String,
    metadata: String,
    /// The property that gave `data`.
    data_key: Option<&'static str>,
    has_provider: bool,
    /// Whether data files are spread over random folders, which an object store serves faster.
    is_spread: bool,
    has_partition_folders: bool,
}

impl Locations {
    pub(crate) fn new(storage: &Storage, recorded_location: &str, properties: &Properties) -> Self {
        let table = recorded_location.trim_end_matches('/').to_owned();
        let is_spread = flag(properties, OBJECT_STORAGE) == Some(true);
        let applies = |key: &&str| properties.contains_key(*key) && (is_spread || *key != OBJECT_STORAGE_PATH);
        let data_key = DATA_PATHS.into_iter().find(applies);
        let folder = |key: Option<&str>, default: &str| match key.and_then(|key| properties.get(key)) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{table}/{default}"),
        };
        Self {
            storage: storage.clone(),
            data: folder(data_key, "data"),
            metadata: folder(Some(METADATA_PATH), "metadata"),
            table,
            data_key,
            has_provider: properties.contains_key(PROVIDER),
            is_spread,
            has_partition_folders: !is_spread || flag(properties, PARTITIONED_PATHS) != Some(false),
        }
    }

    /// Where a recorded path is now.
    pub(crate) fn resolve(&self, path: &str) -> String {
        let [path, table] =
            [path, &self.table].map(|path| Storage::normalised(path.trim_start_matches("./").trim_end_matches('/')));
        match path.strip_prefix(&table) {
            Some("") => self.storage.root().to_owned(),
            Some(rest) if rest.starts_with('/') => self.storage.child(rest.trim_start_matches('/')),
            _ => path,
        }
    }

    /// The path to record for a new file, in the spelling of the folder that it is in.
    pub(crate) fn recorded(&self, location: &str) -> String {
        let under = |folder: &String| {
            let rest = location.strip_prefix(&self.resolve(folder)).filter(|rest| rest.starts_with('/'))?;
            Some(format!("{folder}{rest}"))
        };
        [&self.data, &self.metadata, &self.table].into_iter().find_map(under).unwrap_or_else(|| location.to_owned())
    }

    /// The location of a new metadata file, manifest or manifest list.
    pub(crate) fn in_metadata_folder(&self, name: &str) -> String {
        format!("{}/{name}", self.resolve(&self.metadata))
    }

    /// Whether a location is in a folder that holds this table's metadata.
    pub(crate) fn is_in_metadata_folder(&self, location: &str) -> bool {
        let Some((folder, _)) = location.rsplit_once('/') else { return false };
        folder == self.resolve(&self.metadata) || folder == self.storage.child("metadata")
    }

    /// Fails, naming the property, if data files cannot go where the table says.
    pub(crate) fn check_data_folder(&self) -> Result<()> {
        if self.has_provider {
            return Err(Error::unsupported(format!(
                "'{PROVIDER}' has Java code place the table's files, which lakeskip cannot run; use another engine, or unset it"
            )));
        }
        self.data_key.map_or(Ok(()), |key| self.check_reachable(key, &self.data))
    }

    /// The same for metadata files.
    pub(crate) fn check_metadata_folder(&self) -> Result<()> {
        self.check_reachable(METADATA_PATH, &self.metadata)
    }

    fn check_reachable(&self, key: &str, folder: &str) -> Result<()> {
        let location = self.resolve(folder);
        if location.is_empty() || self.storage.path(&location).is_err() {
            return Err(Error::unsupported(format!(
                "'{key}' is '{folder}', but lakeskip writes only to whole paths in the store that holds the table at \
                 {}; use another engine, or change the property",
                self.storage.root()
            )));
        }
        Ok(())
    }
}

impl Placement for Locations {
    fn locate(&self, partition: &str, name: &str) -> String {
        let folder = self.resolve(&self.data);
        if !self.is_spread {
            return format!("{folder}/{partition}{name}");
        }
        // Java's layout: 20 bits in four parts. It takes them from the name, which is as random as this.
        let bits = format!("{:020b}", uuid::Uuid::new_v4().as_fields().0 >> 12);
        let spread = [&bits[..4], &bits[4..8], &bits[8..12], &bits[12..]].join("/");
        let partition = if self.has_partition_folders { partition } else { "" };
        if !self.data.starts_with(&self.table) {
            // Other tables may share the folder, so the path tells the database and the table.
            let parts: Vec<&str> = self.table.split("://").last().unwrap_or_default().split('/').skip(1).collect();
            let owner: String = parts[parts.len().saturating_sub(2)..].iter().map(|part| format!("{part}/")).collect();
            return format!("{folder}/{spread}/{owner}{partition}{name}");
        }
        let separator = if self.has_partition_folders { '/' } else { '-' };
        format!("{folder}/{spread}{separator}{partition}{name}")
    }
}
