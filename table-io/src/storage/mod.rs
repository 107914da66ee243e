//! The folder or bucket prefix that holds a table.
//!
//! A *location* is an absolute path or a `scheme://bucket/key`, as plain text with nothing escaped.

mod cache;
mod cloud;
mod commit;
mod disk;
mod held;
mod s3_options;
mod throttle;
mod traced;

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::properties::Properties;
use tokio::sync::OnceCell;
use url::Url;

pub(crate) use cache::{FileCache, FileKey};
pub(crate) use held::{HeldBytes, merged, total_length};
pub use s3_options::layered_options;
use traced::Traced;

const DELETE_ATTEMPTS: usize = 3;

/// The most that is kept of the files that [`Storage::read_unchanging`] has read.
const UNCHANGING_BYTES: u64 = 4 << 20;

/// A table's folder in a store.
#[derive(Clone)]
pub struct Storage {
    store: Arc<dyn ObjectStore>,
    /// `scheme://bucket`, or nothing on local disk.
    origin: String,
    root: String,
    encryption: Option<String>,
    data_bytes_read: Arc<AtomicU64>,
    pub(crate) footers: Arc<FileCache>,
    unchanging: Arc<FileCache>,
    /// `None` unless the store is the local disk itself.
    pub(crate) disk: Option<Arc<disk::DiskSpeed>>,
    refuses_overwrites: Arc<OnceCell<()>>,
}

impl Storage {
    /// Opens a folder, `file://…` or `s3://bucket/prefix`, which need not exist.
    ///
    /// S3 settings come from `options`, whose keys are those of
    /// [`AmazonS3ConfigKey`](object_store::aws::AmazonS3ConfigKey), and else from the `AWS_*` variables. Credentials
    /// and the endpoint each come whole from one of the two.
    pub fn open(location: &str, options: &Properties) -> Result<Self> {
        let invalid = |why: &dyn fmt::Display| Error::invalid(format!("'{location}' is not a table location: {why}"));
        let login =
            location.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map_or("", |(login, _)| login);
        if login.split('/').next().is_some_and(|start| start.contains(':')) {
            return Err(Error::invalid(
                "a table's location cannot hold a password; give keys as storage options or variables",
            ));
        }
        if location.is_empty() {
            return Err(invalid(&"it is empty"));
        }
        let mut encryption = None;
        let mut origin = String::new();
        let (store, root): (Arc<dyn ObjectStore>, String) = match Self::normalised(location).split_once("://") {
            None => {
                let from_url = Url::parse(location).ok().filter(|url| url.scheme() == "file");
                let path = from_url.and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| location.into());
                let root = resolved(path)?.into_os_string().into_string().map_err(|_| invalid(&"it is not UTF-8"))?;
                (Arc::new(LocalFileSystem::new()), root)
            }
            Some((_, rest)) if rest.starts_with('/') || rest.is_empty() => return Err(invalid(&"it names no bucket")),
            Some((scheme, rest)) => {
                origin = format!("{scheme}://{}", rest.split('/').next().unwrap_or(rest));
                let (store, bucket_encryption) = cloud::store(scheme, &origin, options)?;
                encryption = bucket_encryption;
                (store, format!("{scheme}://{rest}"))
            }
        };
        let root = root.trim_end_matches('/').to_owned();
        let storage = Self {
            store: Arc::new(Traced(store)),
            disk: origin.is_empty().then(Arc::default),
            origin,
            root,
            encryption,
            data_bytes_read: Arc::default(),
            footers: Arc::default(),
            unchanging: Arc::default(),
            refuses_overwrites: Arc::default(),
        };
        storage.path(&storage.root).map_err(|error| invalid(&error))?;
        Ok(storage)
    }

    /// The same folder through a store that wraps the present one: to throttle, count or cache.
    pub fn wrapped(self, wrap: impl FnOnce(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore>) -> Self {
        Self { store: wrap(self.store), disk: None, footers: Arc::default(), unchanging: Arc::default(), ..self }
    }

    /// Another folder of the same store.
    pub fn at(&self, location: &str) -> Result<Self> {
        self.path(location)?;
        Ok(Self { root: Self::normalised(location).trim_end_matches('/').to_owned(), ..self.clone() })
    }

    /// The store, rooted at the bucket or at `/`.
    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// The folder's location.
    pub fn root(&self) -> &str {
        &self.root
    }

    /// The location of something in the folder.
    pub fn child(&self, relative: &str) -> String {
        format!("{}/{relative}", self.root)
    }

    /// The folder as a URL that ends in a slash.
    pub fn url(&self) -> Result<Url> {
        let origin = if self.is_local() { "file:///" } else { &self.origin };
        let mut url = Url::parse(origin).map_err(Error::invalid)?;
        let parts = self.root[self.origin.len()..].split('/').filter(|part| !part.is_empty());
        url.path_segments_mut().map_err(|()| Error::invalid(origin))?.pop_if_empty().extend(parts).push("");
        Ok(url)
    }

    /// The store's path for a location. A location in any other store is refused, never contacted.
    pub fn path(&self, location: &str) -> Result<Path> {
        let location = Self::normalised(location);
        let inside = location.strip_prefix(&self.origin).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let inside = inside.ok_or_else(|| {
            Error::unsupported(format!("{location} is outside the store that holds the table at {}", self.root))
        })?;
        // On disk these spellings name one file. In a bucket they are different keys, which the client cannot address.
        let inside = if self.is_local() { without_dots(inside) } else { inside.into() };
        Path::parse(inside).map_err(|error| Error::unsupported(format!("lakeskip cannot address {location}: {error}")))
    }

    /// A whole file.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        self.read_if_present(location)
            .await?
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{location} is missing")))
    }

    /// A whole file of the table with this id, which is never written again. It may have been kept from an earlier read.
    pub async fn read_unchanging(&self, table: Option<&str>, location: &str) -> Result<Bytes> {
        let key = FileKey { table: table.map(str::to_owned), location: location.to_owned(), size: 0 };
        if let Some(content) = self.unchanging.get(&key).and_then(|held| held.starting_at(0)) {
            return Ok(content);
        }
        let content = self.read(location).await?;
        if content.len() as u64 <= UNCHANGING_BYTES / 4 {
            let mut held = HeldBytes::default();
            held.insert(0, Bytes::copy_from_slice(&content));
            self.unchanging.put(&key, held, UNCHANGING_BYTES);
        }
        Ok(content)
    }

    /// A whole file, if it exists.
    pub async fn read_if_present(&self, location: &str) -> Result<Option<Bytes>> {
        match self.store.get(&self.path(location)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    /// The names of the files directly in a folder, which need not exist.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        if self.lacks_folder(folder) {
            return Ok(Vec::new());
        }
        let listing = self.store.list_with_delimiter(Some(&self.path(folder)?)).await?;
        Ok(listing.objects.iter().filter_map(|object| Some(object.location.filename()?.to_owned())).collect())
    }

    /// Whether a folder holds any file.
    pub async fn has_files(&self, folder: &str) -> Result<bool> {
        if self.lacks_folder(folder) {
            return Ok(false);
        }
        let first = futures::StreamExt::next(&mut self.store.list(Some(&self.path(folder)?))).await;
        Ok(first.transpose()?.is_some())
    }

    /// Whether a folder is known not to exist, without a request. A disk would refuse to list it.
    pub fn lacks_folder(&self, folder: &str) -> bool {
        self.is_local() && !std::path::Path::new(&Self::normalised(folder)).is_dir()
    }

    /// Writes a file durably, replacing any that is there.
    pub async fn write(&self, location: &str, content: Bytes) -> Result<()> {
        self.store.put(&self.path(location)?, content.into()).await?;
        self.sync(location).await
    }

    /// Removes files that nothing refers to. One that stays behind is only wasted space.
    pub async fn discard(&self, locations: impl IntoIterator<Item = String>) {
        let paths: Vec<_> = locations.into_iter().filter_map(|location| self.path(&location).ok()).collect();
        // S3 deletes by POST, which the client does not send again after a broken connection.
        for _ in 0..DELETE_ATTEMPTS {
            let deletes = self.store.delete_stream(Box::pin(futures::stream::iter(paths.clone().into_iter().map(Ok))));
            let results: Vec<_> = futures::StreamExt::collect(deletes).await;
            if results.iter().all(|result| matches!(result, Ok(_) | Err(object_store::Error::NotFound { .. }))) {
                return;
            }
        }
    }

    /// Flushes a local file, and the folders that lead to it from the table's parent.
    pub async fn sync(&self, location: &str) -> Result<()> {
        if !self.is_local() {
            return Ok(());
        }
        let file = PathBuf::from(Self::normalised(location));
        let root = PathBuf::from(&self.root);
        let flush = move || {
            let own = file.ancestors().take_while(|path| path.starts_with(&root)).count();
            file.ancestors().take(own.max(1) + 1).try_for_each(|path| match std::fs::File::open(path)?.sync_all() {
                // Some network file systems cannot flush a folder.
                Err(_) if path.is_dir() => Ok(()),
                result => result,
            })
        };
        Ok(tokio::task::spawn_blocking(flush).await??)
    }

    /// The same folder, for reads that do not count as data.
    pub(crate) fn metadata_only(&self) -> Self {
        Self { data_bytes_read: Arc::default(), ..self.clone() }
    }

    /// Makes the next reads fetch anew what has been kept of earlier ones. A damaged file may have been restored.
    pub fn forget_files(&self) {
        self.footers.clear();
        self.unchanging.clear();
    }

    /// The bytes of data and delete files read through this storage and its clones.
    pub fn data_bytes_read(&self) -> u64 {
        self.data_bytes_read.load(Ordering::Relaxed)
    }

    pub(crate) fn count_read(&self, bytes: usize) {
        self.data_bytes_read.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// How new files are encrypted, where the store is told to. It holds no secret.
    pub fn encryption(&self) -> Option<&str> {
        self.encryption.as_deref()
    }

    /// Whether the folder is on local disk.
    pub fn is_local(&self) -> bool {
        self.origin.is_empty()
    }

    /// One spelling for the ways in which engines write a location.
    pub fn normalised(location: &str) -> String {
        match location.split_once(':') {
            Some(("file", path)) => format!("/{}", path.trim_start_matches("//localhost/").trim_start_matches('/')),
            Some(("s3a" | "s3n", rest)) => format!("s3:{rest}"),
            _ => location.to_owned(),
        }
    }
}

/// Shows the location alone, since the store holds credentials.
impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Storage").field(&self.root).finish()
    }
}

/// A path without `.`, `..` and doubled slashes, as Hadoop resolves them: by the text alone.
pub fn without_dots(path: &str) -> Cow<'_, str> {
    let is_plain = |part: &str| !matches!(part, "" | "." | "..");
    let (root, rest) = path.strip_prefix('/').map_or(("", path), |rest| ("/", rest));
    if rest.split('/').all(is_plain) {
        return path.into();
    }
    let mut parts: Vec<&str> = Vec::new();
    for part in rest.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|last| is_plain(last)) {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    format!("{root}{}", parts.join("/")).into()
}

/// An absolute path without links or dots, whether or not its end exists.
fn resolved(path: PathBuf) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}
