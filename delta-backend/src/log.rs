//! The log, replayed by delta-rs's kernel. The kernel blocks, so it runs off the async threads.

use std::sync::{Arc, LazyLock};

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::StatsOptions;
use delta_kernel::{Engine, Snapshot};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use futures::stream::{BoxStream, StreamExt};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;
use skipping_core::backend::RoaringTreemap;
use skipping_core::object_store::prefix::PrefixStore;
use skipping_core::{Error, ErrorKind, HistoryEntry, Result, Storage};
use tokio::runtime::{Builder, Runtime};

use crate::actions::DeletionVector;
use crate::adds::AddBatch;
use crate::engine::StoreEngine;

/// The kernel waits on I/O from inside its own tasks, which a caller's single-threaded runtime
/// could not serve.
static KERNEL_RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("delta-log").enable_all().build());

const CONCURRENT_READS: usize = 16;

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) storage: Storage,
    engine: Arc<dyn Engine>,
}

impl Log {
    pub(crate) fn new(storage: Storage) -> Result<Self> {
        // The kernel decodes the path once too often, and would read another folder's log.
        if percent_decode_str(storage.root()).decode_utf8_lossy() != storage.root() {
            return Err(Error::unsupported(format!(
                "a Delta table's path cannot hold a % before two hexadecimal digits; rename {}",
                storage.root()
            )));
        }
        let prefixed = Arc::new(PrefixStore::new(storage.store().clone(), storage.path(storage.root())?));
        let store = default_logstore(prefixed, storage.store().clone(), &storage.url()?, &StorageConfig::default());
        let runtime = KERNEL_RUNTIME.as_ref().map_err(Error::internal)?.handle().clone();
        let _inside = runtime.enter();
        let engine = StoreEngine { inner: store.engine(None), storage: storage.clone(), runtime: runtime.clone() };
        Ok(Self { engine: Arc::new(engine), storage })
    }

    pub(crate) fn commit_location(&self, version: i64) -> String {
        self.storage.child(&format!("_delta_log/{version:020}.json"))
    }

    /// Runs kernel calls. Their errors seldom name a file, so a damaged commit is looked for.
    pub(crate) async fn with_kernel<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&dyn Engine) -> delta_kernel::DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        match tokio::task::spawn_blocking(move || calls(&*engine)).await? {
            Ok(value) => Ok(value),
            Err(error) => Err(self.explained(error).await),
        }
    }

    async fn explained(&self, error: delta_kernel::Error) -> Error {
        use delta_kernel::Error::*;
        let (table, error) = (self.storage.root(), without_backtrace(error));
        match error {
            Unsupported(_) => Error::unsupported(format!("cannot read the Delta table at {table}: {error}")),
            GenericError { ref source } if let Some(ours) = source.downcast_ref::<Error>() => ours.clone(),
            ObjectStore(error) => Error::from(error).context(format!("cannot read the Delta log of {table}")),
            other => self.history().await.err().filter(|damage| damage.kind() == ErrorKind::Corrupt).unwrap_or_else(|| {
                Error::corrupt(format!("cannot read the Delta log of {table}: {other}; a file in _delta_log is damaged or missing, so restore it from a copy"))
            }),
        }
    }

    /// The table at a version or at its newest; `None` if the log has no commit or checkpoint.
    pub(crate) async fn snapshot(&self, version: Option<i64>) -> Result<Option<Arc<Snapshot>>> {
        let url = self.storage.url()?;
        let load = move |engine: &dyn Engine| match version {
            Some(version) => Snapshot::builder_for(url).at_version(version as u64).build(engine),
            None => Snapshot::builder_for(url).build(engine),
        };
        let error = match self.with_kernel(load).await {
            Ok(snapshot) => return self.require_whole(&snapshot).map(|()| Some(snapshot)),
            Err(error) if error.kind() == ErrorKind::Storage => return Err(error),
            Err(error) => error,
        };
        let versions = self.versions("").await?;
        match (versions.first(), versions.last(), version) {
            (None, ..) => Ok(None),
            (Some(oldest), Some(newest), Some(version)) if !(oldest..=newest).contains(&&version) => Err(Error::new(
                ErrorKind::NotFound,
                format!("the table has no version {version}; its log runs from {oldest} to {newest}"),
            )),
            _ => Err(error),
        }
    }

    /// The kernel takes an empty commit file for a commit without actions, which would hide lost rows.
    fn require_whole(&self, snapshot: &Snapshot) -> Result<()> {
        let empty =
            snapshot.log_segment().listed.ascending_commit_files.iter().find(|commit| commit.location.size == 0);
        empty.map_or(Ok(()), |commit| Err(Error::damaged(&self.commit_location(commit.version as i64), "it is empty")))
    }

    /// The versions of the log's files whose names end in `suffix`, ascending.
    async fn versions(&self, suffix: &str) -> Result<Vec<i64>> {
        let names = self.storage.list(&self.storage.child("_delta_log")).await?;
        let version = |name: &String| {
            name.split_at_checked(20).filter(|(_, rest)| suffix.is_empty() || *rest == suffix)?.0.parse().ok()
        };
        let mut versions: Vec<i64> = names.iter().filter_map(version).collect();
        versions.sort_unstable();
        Ok(versions)
    }

    /// The live files, in batches.
    pub(crate) fn live_files(
        &self,
        snapshot: Arc<Snapshot>,
        stats: StatsOptions,
    ) -> BoxStream<'static, Result<AddBatch>> {
        let log = self.clone();
        let start = async move {
            let (send, mut receive) = tokio::sync::mpsc::channel(4);
            let deliver = send.clone();
            let replay = move |engine: &dyn Engine| {
                for batch in
                    snapshot.scan_builder().with_stats(stats).without_row_transforms().build()?.scan_metadata(engine)?
                {
                    let live = ArrowEngineData::try_from_engine_data(batch?.scan_files.apply_selection_vector()?)?;
                    if deliver.blocking_send(Some(Ok(AddBatch(live.record_batch().clone().into())))).is_err() {
                        break;
                    }
                }
                Ok(())
            };
            // The end is a message of its own, so that a replay that is cut off cannot pass for complete.
            tokio::spawn(async move { drop(send.send(log.with_kernel(replay).await.err().map(Err)).await) });
            let cut_off = || Some(Err(Error::new(ErrorKind::Cancelled, "the runtime stopped while the log was read")));
            futures::stream::poll_fn(move |context| {
                receive.poll_recv(context).map(|message| message.unwrap_or_else(cut_off))
            })
        };
        futures::stream::once(start).flatten().boxed()
    }

    pub(crate) async fn deleted_rows(&self, vector: DeletionVector) -> Result<RoaringTreemap> {
        let unreadable = |error: delta_kernel::Error| match without_backtrace(error) {
            delta_kernel::Error::ObjectStore(error) => Error::from(error).context("cannot read its deletion vector"),
            other => Error::corrupt(format!("its deletion vector is unreadable: {other}")),
        };
        let DeletionVector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } = vector;
        let descriptor = DeletionVectorDescriptor {
            storage_type: storage_type.parse().map_err(unreadable)?,
            path_or_inline_dv,
            offset,
            size_in_bytes,
            cardinality,
        };
        let (root, engine) = (self.storage.url()?, self.engine.clone());
        if let Some(url) = descriptor.absolute_path(&root).map_err(unreadable)? {
            self.storage.path(&location(&self.storage, url.as_str()))?;
        }
        let rows = tokio::task::spawn_blocking(move || descriptor.read(engine.storage_handler(), &root))
            .await?
            .map_err(unreadable)?;
        if rows.len() != cardinality as u64 {
            return Err(Error::corrupt(format!(
                "its deletion vector has {} rows where the log says {cardinality}",
                rows.len()
            )));
        }
        Ok(rows)
    }

    pub(crate) async fn history(&self) -> Result<Vec<HistoryEntry>> {
        let entries = self.versions(".json").await?.into_iter().rev().map(|version| self.history_entry(version));
        futures::TryStreamExt::try_collect(futures::stream::iter(entries).buffered(CONCURRENT_READS)).await
    }

    async fn history_entry(&self, version: i64) -> Result<HistoryEntry> {
        let location = self.commit_location(version);
        let (content, mut info) = (self.storage.read(&location).await?, Json::Null);
        for action in serde_json::Deserializer::from_slice(&content).into_iter::<Json>() {
            if let Some(found) = action.map_err(|error| Error::damaged(&location, error))?.get_mut("commitInfo") {
                info = found.take();
            }
        }
        let details =
            ["operationParameters", "operationMetrics"].into_iter().filter_map(|part| info[part].as_object()).flatten();
        let parameter = |name: &str| info["operationParameters"][name].as_str().unwrap_or_default();
        Ok(HistoryEntry {
            zorder_by: serde_json::from_str(parameter("zOrderBy")).unwrap_or_default(),
            automatic: parameter("auto") == "true",
            version,
            timestamp_ms: info["inCommitTimestamp"].as_i64().or(info["timestamp"].as_i64()),
            operation: info["operation"].as_str().unwrap_or_default().to_owned(),
            details: details
                .map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
                .collect(),
        })
    }
}

/// Where a path of the log points.
pub(crate) fn location(storage: &Storage, path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let has_scheme =
        path.split_once(":/").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    if has_scheme || path.starts_with('/') {
        Storage::normalised(&decoded)
    } else {
        storage.child(decoded.trim_start_matches("./"))
    }
}

fn without_backtrace(mut error: delta_kernel::Error) -> delta_kernel::Error {
    while let delta_kernel::Error::Backtraced { source, .. } = error {
        error = *source;
    }
    error
}
