//! From what another writer stored to the table's own types: its names, ids, calendar and footer.

mod calendar;
mod conform;
mod footer;
mod origin;
pub mod pandas;

pub use calendar::Calendar;
pub use conform::Conversion;
pub(crate) use footer::reader_metadata;
pub use origin::Origin;
pub(crate) use origin::{WRITER, field_id};
