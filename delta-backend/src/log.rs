//! The log, replayed by delta-rs's kernel. The kernel blocks, so it runs off the async threads.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::scan::StatsOptions;
use delta_kernel::{DeltaResult, Engine, Snapshot};
use futures::stream::{BoxStream, StreamExt};
use object_store::ObjectStoreExt;
use serde_json::Value as Json;
use skipping_core::backend::{HistoryEntry, RoaringTreemap};
use skipping_core::error::{Error, ErrorKind, Result};
use table_io::resources::METADATA_REQUESTS;
use table_io::storage::Storage;
use tokio::runtime::{Builder, Runtime};
use url::Url;

use crate::actions::DeletionVector;
use crate::adds::AddBatch;
use crate::engine::{StoreEngine, TABLE_URL};
use crate::snapshots;
use crate::view::{LogView, ViewedStore};

/// The kernel waits on I/O from inside its own tasks, which a caller's single-threaded runtime
/// could not serve.
static KERNEL_RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("delta-log").enable_all().build());

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) storage: Storage,
    engine: StoreEngine,
    /// What the engine sees of the log, if not the store itself.
    view: Option<Arc<LogView>>,
}

impl Log {
    pub(crate) fn new(storage: Storage) -> Result<Self> {
        Ok(Self { engine: engine_for(storage.clone())?, storage, view: None })
    }

    fn viewed(storage: &Storage, view: LogView) -> Result<Self> {
        let view = Arc::new(view);
        let viewed = storage.clone().wrapped(|store| Arc::new(ViewedStore { store, view: view.clone() }));
        Ok(Self { engine: engine_for(viewed)?, storage: storage.clone(), view: Some(view) })
    }

    /// The newest version, with the log as it is now; `None` if the log has no commit or checkpoint.
    pub(crate) async fn newest(storage: &Storage) -> Result<Option<(Self, Arc<Snapshot>)>> {
        let unreadable = |error: Error| unreadable_log(storage, error);
        let view = LogView::list(storage).await.map_err(unreadable)?;
        if view.is_empty() {
            return Ok(None);
        }
        let log = Self::viewed(storage, view.with_contents(storage, None).await.map_err(unreadable)?)?;
        Ok(log.snapshot(None).await?.map(|snapshot| (log, snapshot)))
    }

    /// The same as [`Self::newest`], but only the commits after `known` are read.
    pub(crate) async fn newest_after(&self, known: &Arc<Snapshot>) -> Result<Option<(Self, Arc<Snapshot>)>> {
        let storage = &self.storage;
        let unreadable = |error: Error| unreadable_log(storage, error);
        let Some(earlier) = &self.view else { return Self::newest(storage).await };
        let first_version = known.log_segment().checkpoint_version.unwrap_or(0);
        let view = LogView::list_from(storage, first_version).await.map_err(unreadable)?;
        if !view.continues(earlier, first_version) {
            return Self::newest(storage).await;
        }
        if view.newest_version() == Some(known.version()) {
            return Ok(Some((self.clone(), known.clone())));
        }
        let log = Self::viewed(storage, view.with_contents(storage, Some(earlier)).await.map_err(unreadable)?)?;
        let engine = log.engine.clone();
        let known = known.clone();
        match tokio::task::spawn_blocking(move || Snapshot::builder_from(known).build(&engine)).await? {
            Ok(snapshot) => log.require_whole(&snapshot).map(|()| Some((log, snapshot))),
            // A load from the start can pass over a damaged checkpoint, and says what else is wrong.
            Err(_) => Self::newest(storage).await,
        }
    }

    pub(crate) fn commit_location(&self, version: i64) -> String {
        self.storage.child(&format!("_delta_log/{version:020}.json"))
    }

    /// Runs kernel calls on a snapshot, with its properties as the kernel can read them.
    pub(crate) async fn on_snapshot<T: Send + 'static>(
        &self,
        snapshot: Arc<Snapshot>,
        calls: impl Fn(&Arc<Snapshot>, &dyn Engine) -> DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        self.with_kernel(move |engine| snapshots::with_fallback(engine, snapshot, |snapshot| calls(snapshot, engine)))
            .await
    }

    /// Runs kernel calls. Their errors seldom name a file, so a damaged commit is looked for.
    async fn with_kernel<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&StoreEngine) -> DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        match tokio::task::spawn_blocking(move || calls(&engine)).await? {
            Ok(value) => Ok(value),
            Err(error) => Err(self.explained(error).await),
        }
    }

    async fn explained(&self, error: delta_kernel::Error) -> Error {
        use delta_kernel::Error::*;
        let table = self.storage.root();
        let error = without_backtrace(error);
        let cause = error.to_string().replace(TABLE_URL, &self.storage.child(""));
        match error {
            MaxCatalogVersion(_) => Error::unsupported(format!(
                "the Delta table at {table} has the feature catalogManaged, so only its catalog knows its newest \
                 version; use an engine that asks the catalog"
            )),
            _ if snapshots::is_unsupported(&error) => Error::unsupported(format!(
                "the Delta table at {table} has something that lakeskip does not support: {cause}"
            )),
            GenericError { ref source } if let Some(ours) = source.downcast_ref::<Error>() => ours.clone(),
            ObjectStore(error) => unreadable_log(&self.storage, error.into()),
            _ => match self.history(usize::MAX).await {
                Err(damage) if damage.kind() == ErrorKind::Corrupt => damage,
                _ => Error::corrupt(format!(
                    "cannot read the Delta log of {table}: {cause}; a file in _delta_log is damaged or missing, so \
                     restore it from a copy"
                )),
            },
        }
    }

    /// The table at a version or at its newest; `None` if the log has no commit or checkpoint.
    pub(crate) async fn snapshot(&self, version: Option<i64>) -> Result<Option<Arc<Snapshot>>> {
        // The kernel would search downwards from any number, a thousand versions at a time.
        if let Some(version) = version
            && self.storage.store().head(&self.storage.path(&self.commit_location(version))?).await.is_err()
            && !self.spans(version).await?
        {
            return Ok(None);
        }
        match self.with_kernel(move |engine| snapshots::load(engine, version.map(|version| version as u64))).await {
            Ok(snapshot) => self.require_whole(&snapshot).map(|()| Some(snapshot)),
            Err(error) if error.kind() != ErrorKind::Storage && self.versions("").await?.is_empty() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// False if there is no log. Fails if there is one, and the version is outside it.
    async fn spans(&self, version: i64) -> Result<bool> {
        let versions = self.versions("").await?;
        let (Some(oldest), Some(newest)) = (versions.first(), versions.last()) else { return Ok(false) };
        if !(oldest..=newest).contains(&&version) {
            let message = format!("the table has no version {version}; its log runs from {oldest} to {newest}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(true)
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
            let deliver = move |batch: RecordBatch| match deliver.blocking_send(Some(Ok(AddBatch(batch.into())))) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            };
            let replay = move |engine: &StoreEngine| snapshots::each_live_file(engine, snapshot, &stats, deliver);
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
        let root = Url::parse(TABLE_URL).map_err(Error::internal)?;
        let engine = self.engine.clone();
        if let Some(url) = descriptor.absolute_path(&root).map_err(unreadable)? {
            self.storage.path(&engine.location(&url))?;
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

    pub(crate) async fn history(&self, count: usize) -> Result<Vec<HistoryEntry>> {
        let entries =
            self.versions(".json").await?.into_iter().rev().take(count).map(|version| self.history_entry(version));
        futures::TryStreamExt::try_collect(futures::stream::iter(entries).buffered(METADATA_REQUESTS)).await
    }

    async fn history_entry(&self, version: i64) -> Result<HistoryEntry> {
        let location = self.commit_location(version);
        let content = self.storage.read(&location).await?;
        let mut info = Json::Null;
        for action in serde_json::Deserializer::from_slice(&content).into_iter::<InfoAction>() {
            info = action.map_err(|error| Error::damaged(&location, error))?.commit_info.unwrap_or(info);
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

/// Any action, of which only a `commitInfo` is kept.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct InfoAction {
    commit_info: Option<Json>,
}

fn engine_for(storage: Storage) -> Result<StoreEngine> {
    StoreEngine::new(storage, KERNEL_RUNTIME.as_ref().map_err(Error::internal)?.handle().clone())
}

fn unreadable_log(storage: &Storage, error: Error) -> Error {
    error.context(format!("cannot read the Delta log of {}", storage.root()))
}

fn without_backtrace(mut error: delta_kernel::Error) -> delta_kernel::Error {
    while let delta_kernel::Error::Backtraced { source, .. } = error {
        error = *source;
    }
    error
}
