//! Committing by conditional put.

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use skipping_core::backend::CommitOutcome;
use skipping_core::error::{Error, Result};
use uuid::Uuid;

use super::Storage;

/// How often a commit file is sent when the store neither takes nor shows it.
const PUT_ATTEMPTS: usize = 3;

impl Storage {
    /// Creates a commit file unless it exists. `content` must be unique to this commit: after any
    /// failure, even "it exists", the file is read back to see whose it is, since the store may
    /// have taken an attempt whose reply was lost.
    pub async fn commit(&self, location: &str, content: Bytes) -> Result<CommitOutcome<()>> {
        self.require_conditional_put().await?;
        let path = self.path(location)?;
        let mut failure = Error::internal("no commit was attempted");
        let mut is_absent = false;
        for _ in 0..PUT_ATTEMPTS {
            match self.put_new(location, &path, content.clone()).await {
                Ok(()) => return Ok(CommitOutcome::Committed(())),
                Err(error) => failure = error,
            }
            match self.read_if_present(location).await {
                Ok(Some(stored)) if stored == content => return Ok(CommitOutcome::Committed(())),
                Ok(Some(_)) => return Ok(CommitOutcome::LostRace),
                Ok(None) => is_absent = true,
                Err(_) => is_absent = false,
            }
        }
        // A request to a remote store may still be under way, but a disk has done all that it will do.
        if is_absent && self.is_local() {
            return Err(failure.context(format!("cannot write {location}, so nothing was committed")));
        }
        Ok(CommitOutcome::Unknown(failure))
    }

    async fn put_new(&self, location: &str, path: &Path, content: Bytes) -> Result<()> {
        if !self.is_local() {
            return Ok(self.store.put_opts(path, content.into(), PutMode::Create.into()).await.map(drop)?);
        }
        // The content reaches the disk before its name does, so a crash leaves no half commit.
        let folder = location.rsplit_once('/').map_or("", |(folder, _)| folder);
        let draft = format!("{folder}/.{}.tmp", Uuid::new_v4());
        let linked = async {
            self.write(&draft, content).await?;
            self.store.copy_if_not_exists(&self.path(&draft)?, path).await?;
            self.sync(location).await
        };
        let linked = linked.await;
        self.discard([draft]).await;
        linked
    }

    /// Finds out whether the store refuses to overwrite, which every commit relies on.
    pub async fn require_conditional_put(&self) -> Result<()> {
        let probe = || async {
            let location = self.child(&format!("_lakeskip/probe-{}", Uuid::new_v4()));
            let path = self.path(&location)?;
            let put = || self.store.put_opts(&path, Bytes::new().into(), PutMode::Create.into());
            let first = put().await;
            let second = if first.is_ok() { put().await } else { first };
            self.discard([location]).await;
            match second {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
                Ok(_) | Err(object_store::Error::NotImplemented { .. } | object_store::Error::NotSupported { .. }) => {
                    Err(Error::unsupported(format!(
                        "{} does not honour conditional put (If-None-Match), so one commit could overwrite another; \
                         use a store that does",
                        self.origin
                    )))
                }
                Err(error) => Err(Error::from(error).context("cannot write with conditional put (If-None-Match)")),
            }
        };
        if self.is_local() { Ok(()) } else { self.refuses_overwrites.get_or_try_init(probe).await.copied() }
    }
}
