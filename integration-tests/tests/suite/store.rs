//! A store that lets a test act at a chosen request.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::*;

use crate::lake::Lake;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// The request does not arrive.
    Refuse,
    /// The request is carried out, and its reply is lost.
    LoseReply,
    /// The reply is lost, and so is every later request: as if the process were killed.
    Vanish,
}

/// Where a rival gets its turn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    /// At the first request for a data file: after the plan, and before the commit looks at the table again.
    Working,
    /// Just before the commit file is created, so that the commit loses the race.
    Committing,
}

#[derive(Default)]
pub(crate) struct Script {
    pub(crate) requests: AtomicUsize,
    pub(crate) fault: Option<(usize, Fault)>,
    pub(crate) rival: Mutex<Option<(Moment, BoxFuture<'static, ()>)>>,
    pub(crate) ignores_conditions: bool,
    /// The last part of each request's path.
    pub(crate) names: Mutex<Vec<String>>,
    /// Requests for data files go unanswered until this many have been in flight together, or for half a minute.
    pub(crate) gathers: usize,
    pub(crate) crowd: tokio::sync::watch::Sender<Crowd>,
}

/// Requests for data files.
#[derive(Default)]
pub(crate) struct Crowd {
    in_flight: usize,
    pub(crate) most_in_flight: usize,
    has_given_up: bool,
}

impl Script {
    pub(crate) fn with_rival(moment: Moment, rival: impl Future<Output = ()> + Send + 'static) -> Arc<Self> {
        Arc::new(Self { rival: Mutex::new(Some((moment, Box::pin(rival)))), ..Self::default() })
    }

    /// The same table, through a store that follows this script.
    pub(crate) fn on(self: &Arc<Self>, lake: &Lake) -> Lake {
        let mut scripted = lake.clone();
        scripted.storage = scripted.storage.wrapped(|inner| Arc::new(Scripted { inner, script: self.clone() }));
        scripted
    }

    /// How many requests since the last call had a name with this ending.
    pub(crate) fn take_count(&self, ending: &str) -> usize {
        self.names.lock().unwrap().drain(..).filter(|name| name.ends_with(ending)).count()
    }

    async fn gather(&self) {
        self.crowd.send_modify(|crowd| {
            crowd.in_flight += 1;
            crowd.most_in_flight = crowd.most_in_flight.max(crowd.in_flight);
        });
        let mut crowd = self.crowd.subscribe();
        let gathered = crowd.wait_for(|crowd| crowd.most_in_flight >= self.gathers || crowd.has_given_up);
        let is_late = tokio::time::timeout(std::time::Duration::from_secs(30), gathered).await.is_err();
        // More may be on their way than should be.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        self.crowd.send_modify(|crowd| {
            crowd.in_flight -= 1;
            crowd.has_given_up |= is_late;
        });
    }

    async fn run<T>(&self, path: &Path, creates: bool, request: impl Future<Output = Result<T>>) -> Result<T> {
        let name = path.filename().unwrap_or_default();
        self.names.lock().unwrap().push(name.to_owned());
        if self.gathers > 0 && name.ends_with(".parquet") {
            self.gather().await;
        }
        let is_now = |moment: Moment| match moment {
            Moment::Working => name.ends_with(".parquet") && !name.contains("checkpoint"),
            Moment::Committing => creates && name.ends_with(".json"),
        };
        let rival = self.rival.lock().unwrap().take_if(|(moment, _)| is_now(*moment));
        if let Some((_, rival)) = rival {
            tokio::spawn(rival).await.unwrap();
        }
        let number = self.requests.fetch_add(1, Ordering::SeqCst);
        let failure = || Error::Generic { store: "test", source: "injected fault".into() };
        match self.fault {
            Some((at, Fault::Vanish)) if number > at => Err(failure()),
            Some((at, Fault::Refuse)) if number == at => Err(failure()),
            Some((at, _)) if number == at => request.await.and(Err(failure())),
            _ => request.await,
        }
    }
}

#[derive(Clone)]
struct Scripted {
    inner: Arc<dyn ObjectStore>,
    script: Arc<Script>,
}

impl fmt::Debug for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a scripted store")
    }
}

#[async_trait]
impl ObjectStore for Scripted {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let options = if self.script.ignores_conditions { PutOptions::default() } else { options };
        self.script.run(path, options.mode == PutMode::Create, self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.script.run(path, false, self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.script.run(path, false, self.inner.get_opts(path, options)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move { store.script.run(&path, false, store.inner.delete(&path)).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let store = self.clone();
        let prefix = prefix.cloned().unwrap_or_default();
        stream::once(
            async move { store.script.run(&prefix, false, async { Ok(store.inner.list(Some(&prefix))) }).await },
        )
        .try_flatten()
        .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.script.run(&Path::default(), false, self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.script.run(to, options.mode == CopyMode::Create, self.inner.copy_opts(from, to, options)).await
    }
}
