//! A `tracing` span for each request to a store. It names the path and the size, and never a header or a key.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, RenameOptions, Result, UploadPart,
};
use tracing::{Instrument, Span, debug_span};

#[derive(Debug)]
pub(super) struct Traced(pub(super) Arc<dyn ObjectStore>);

#[derive(Debug)]
struct TracedUpload {
    upload: Box<dyn MultipartUpload>,
    path: Path,
}

impl fmt::Display for Traced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

// A method that is not passed on would lose the store's own, faster way of doing it.
#[warn(clippy::missing_trait_methods)]
#[async_trait]
impl ObjectStore for Traced {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let span = debug_span!("put", path = path.as_ref(), bytes = payload.content_length());
        self.0.put_opts(path, payload, options).instrument(span).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let span = debug_span!("begin_upload", path = path.as_ref());
        let upload = self.0.put_multipart_opts(path, options).instrument(span).await?;
        Ok(Box::new(TracedUpload { upload, path: path.clone() }))
    }

    /// The span ends when the answer begins. The caller reads its body.
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let range = options.range.as_ref().map(tracing::field::display);
        let span = debug_span!("get", path = path.as_ref(), range, head = options.head.then_some(true));
        self.0.get_opts(path, options).instrument(span).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let span = debug_span!("get", path = path.as_ref(), ranges = ranges.len());
        self.0.get_ranges(path, ranges).instrument(span).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        lasting(debug_span!("delete"), self.0.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        lasting(list_span(prefix), self.0.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        lasting(list_span(prefix), self.0.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).instrument(list_span(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).instrument(debug_span!("copy", path = to.as_ref())).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.0.rename_opts(from, to, options).instrument(debug_span!("rename", path = to.as_ref())).await
    }
}

#[async_trait]
impl MultipartUpload for TracedUpload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let span = debug_span!("put_part", path = self.path.as_ref(), bytes = payload.content_length());
        Box::pin(self.upload.put_part(payload).instrument(span))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.upload.complete().instrument(debug_span!("complete_upload", path = self.path.as_ref())).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.upload.abort().instrument(debug_span!("abort_upload", path = self.path.as_ref())).await
    }
}

fn list_span(prefix: Option<&Path>) -> Span {
    debug_span!("list", path = prefix.map(Path::as_ref))
}

/// Keeps a span open until the stream is dropped.
fn lasting<T: 'static>(span: Span, stream: BoxStream<'static, T>) -> BoxStream<'static, T> {
    stream.inspect(move |_| span.in_scope(|| ())).boxed()
}
