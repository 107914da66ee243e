//! A folder whose format is not known. Both are tried at once, which saves the round trips of asking first.

use std::sync::Arc;

use async_trait::async_trait;
use delta_backend::DeltaSource;
use futures::future::{Either, join, maybe_done, select};
use iceberg_backend::IcebergSource;
use skipping_core::error::Result;
use skipping_core::properties::Properties;
use skipping_core::schema::Field;
use table_io::source::{DynBackend, TableSource};
use table_io::storage::Storage;

/// A folder with a Delta log is a Delta table, even if it has Iceberg metadata too. A new table is Delta.
pub(crate) struct EitherFormat(pub(crate) Storage);

#[async_trait]
impl TableSource for EitherFormat {
    async fn load(&self, version: Option<i64>) -> Result<Option<Arc<DynBackend>>> {
        let delta = DeltaSource::new(self.0.clone());
        let iceberg = IcebergSource::new(self.0.clone());
        let mut as_iceberg = std::pin::pin!(maybe_done(iceberg.load(version)));
        let as_delta = match select(delta.load(version), as_iceberg.as_mut()).await {
            Either::Left((as_delta, _)) => as_delta,
            Either::Right(((), as_delta)) => as_delta.await,
        };
        if let Some(table) = as_delta? {
            return Ok(Some(table));
        }
        let (has_delta_log, ()) = join(delta.exists(), as_iceberg.as_mut()).await;
        if has_delta_log? { Ok(None) } else { as_iceberg.take_output().unwrap_or(Ok(None)) }
    }

    async fn draft(
        &self,
        fields: Vec<Field>,
        partition_by: &[String],
        properties: Properties,
    ) -> Result<Arc<DynBackend>> {
        let delta = DeltaSource::new(self.0.clone());
        let (has_delta_log, has_iceberg_metadata) = futures::try_join!(delta.exists(), IcebergSource::is_at(&self.0))?;
        if has_iceberg_metadata && !has_delta_log {
            return IcebergSource::new(self.0.clone()).draft(fields, partition_by, properties).await;
        }
        delta.draft(fields, partition_by, properties).await
    }

    fn describe(&self) -> String {
        self.0.root().to_owned()
    }
}
