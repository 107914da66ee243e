//! Where tables come from: the backends, bound to the stores of this crate.

use std::sync::Arc;

use async_trait::async_trait;
use skipping_core::backend::Backend;
use skipping_core::error::Result;
use skipping_core::properties::Properties;
use skipping_core::schema::Field;

use crate::storage::Storage;

/// A table of any format, in a [`Storage`].
pub type DynBackend = dyn Backend<Storage = Storage>;

/// A place where a table is, or could be created.
#[async_trait]
pub trait TableSource: Send + Sync {
    /// The table at a version, or at its newest.
    ///
    /// Gives `None` only where there is no table at all.
    async fn load(&self, version: Option<i64>) -> Result<Option<Arc<DynBackend>>>;

    /// A table that does not exist yet. Its first commit creates it.
    async fn draft(
        &self,
        fields: Vec<Field>,
        partition_by: &[String],
        properties: Properties,
    ) -> Result<Arc<DynBackend>>;

    /// The place, for messages.
    fn describe(&self) -> String;
}
