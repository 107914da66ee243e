//! The one Parquet writer: it encodes rows, collects their statistics, and uploads the files.

mod checksum;
mod encode;
mod export;
mod layout;
mod output;
mod upload;

pub use checksum::Checksum;
pub use export::export;
pub use layout::{PAGE_ROWS, ROW_GROUP_ROWS};
pub use output::{Cube, FileContent, Output, RollingWriter, Sizing, WrittenFiles};
pub use upload::{Upload, Uploads};
