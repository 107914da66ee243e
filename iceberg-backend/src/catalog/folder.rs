//! Tables without a catalog: the highest `metadata/vN.metadata.json` is current.

use async_trait::async_trait;
use object_store::ObjectStoreExt;
use serde_json::Value as Json;
use skipping_core::backend::CommitOutcome;
use skipping_core::error::{Error, ErrorKind, Result};
use table_io::storage::Storage;

use super::{Catalog, Version};
use crate::metadata::{Metadata, NextFile, Update};

const ENDINGS: [&str; 3] = [".gz.metadata.json", ".metadata.json.gz", ".metadata.json"];

pub(crate) fn is_metadata_file(name: &str) -> bool {
    stem(name).is_some()
}

fn stem(name: &str) -> Option<&str> {
    ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))
}

/// The N of `vN.metadata.json`.
fn folder_version(location: &str) -> Option<u64> {
    stem(location.rsplit('/').next()?)?.strip_prefix('v')?.parse().ok()
}

/// The N of a catalog's `0000N-<uuid>.metadata.json`.
pub(super) fn catalog_version(location: &str) -> Option<u64> {
    stem(location.rsplit('/').next()?)?.split_once('-')?.0.parse().ok()
}

async fn read(storage: &Storage, file: String) -> Result<Version> {
    Ok(Version {
        metadata: Metadata::parse(&file, &storage.read(&file).await?)?,
        file: Some(file),
        storage: storage.clone(),
    })
}

pub(crate) struct Folder(pub(crate) Storage);

impl Folder {
    /// With `write.metadata.delete-after-commit.enabled`, a version's name can be free because it is
    /// long past. Versions are removed oldest first, so that needs the one before to be gone too.
    async fn was_overtaken(&self, base: &Version, update: &Update) -> bool {
        let Some(Ok(previous)) = base.file.as_deref().map(|file| self.0.path(file)) else { return false };
        matches!(self.0.store().head(&previous).await, Err(object_store::Error::NotFound { .. }))
            && !self.load().await.ok().flatten().is_some_and(|newest| newest.metadata.has(update))
    }
}

#[async_trait]
impl Catalog for Folder {
    /// Lists the folder rather than trust `version-hint.text`, which can lag and cannot show that a
    /// catalog has taken the table over.
    async fn load(&self) -> Result<Option<Version>> {
        let storage = &self.0;
        let folder = self.0.child("metadata");
        let names = storage.list(&folder).await?;
        let newest = |version: fn(&str) -> Option<u64>| {
            names
                .iter()
                .filter_map(|name| Some((version(name)?, name)))
                .max()
                .map(|(_, name)| format!("{folder}/{name}"))
        };
        let own = match newest(folder_version) {
            Some(file) => Some(read(storage, file).await?),
            None => None,
        };
        let Some(theirs) = newest(catalog_version) else { return Ok(own) };
        match own {
            Some(own)
                if read(storage, theirs.clone()).await?.metadata.last_updated_ms <= own.metadata.last_updated_ms =>
            {
                Ok(Some(own))
            }
            _ => Err(Error::unsupported(format!(
                "a catalog owns the Iceberg table at {}, and only it knows the current version; name the table with --catalog, \
                 or read the newest metadata file, {theirs}",
                storage.root()
            ))),
        }
    }

    async fn draft(&self, metadata: Json) -> Result<Version> {
        Version::draft_in(self.0.clone(), metadata)
    }

    async fn publish(&self, base: &Version, update: &Update) -> Result<CommitOutcome<()>> {
        let number = base.file.as_deref().and_then(folder_version).unwrap_or(0) + 1;
        let previous = base.file.as_deref().and_then(|file| file.strip_prefix(self.0.root()));
        let previous = previous.map(|file| format!("{}{file}", base.metadata.location.trim_end_matches('/')));
        let NextFile { ending, content, obsolete } = base.metadata.next_file(update, previous.as_deref())?;
        let outcome = self.0.commit(&self.0.child(&format!("metadata/v{number}{ending}")), content.into()).await?;
        if matches!(outcome, CommitOutcome::Committed(())) && self.was_overtaken(base, update).await {
            let cause =
                "another writer went on and removed old metadata meanwhile, so our version may have been unused";
            return Ok(CommitOutcome::Unknown(Error::new(ErrorKind::Conflict, cause)));
        }
        if matches!(outcome, CommitOutcome::Committed(())) {
            // Readers probe upward from the hint, so the commit stands without it. Hadoop would hold
            // the new hint against its checksum of the old one.
            self.0.discard([self.0.child("metadata/.version-hint.text.crc")]).await;
            drop(self.0.write(&self.0.child("metadata/version-hint.text"), number.to_string().into()).await);
            base.delete_obsolete(&obsolete).await;
        }
        Ok(outcome)
    }

    fn can_move_metadata(&self) -> bool {
        false
    }

    fn commits_by_put(&self) -> bool {
        true
    }

    fn describe(&self) -> String {
        self.0.root().to_owned()
    }
}

/// One version, named by its file.
pub(crate) struct MetadataFile(pub(crate) Storage);

impl MetadataFile {
    fn read_only(&self) -> Error {
        Error::unsupported(format!(
            "{} is one version of a table, and read-only; to change the table, name its folder or use --catalog",
            self.0.root()
        ))
    }
}

#[async_trait]
impl Catalog for MetadataFile {
    async fn load(&self) -> Result<Option<Version>> {
        let version = read(&self.0, self.0.root().to_owned()).await?;
        let folder = self.0.root().rsplit_once('/').and_then(|(folder, _)| folder.strip_suffix("/metadata"));
        Ok(Some(Version { storage: self.0.at(folder.unwrap_or(&version.metadata.location))?, ..version }))
    }

    async fn draft(&self, _: Json) -> Result<Version> {
        Err(self.read_only())
    }

    async fn publish(&self, _: &Version, _: &Update) -> Result<CommitOutcome<()>> {
        Err(self.read_only())
    }

    fn check_writable(&self) -> Result<()> {
        Err(self.read_only())
    }

    fn describe(&self) -> String {
        self.0.root().to_owned()
    }
}
