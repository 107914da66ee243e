//! The bytes of a table: stores, the resources of an operation, and the one Parquet reader and writer.
//!
//! It knows no table format and no operation. Programs depend on `delta-backend` or `iceberg-backend`, which re-export
//! what they need from here.

pub mod arrays;
pub mod convert;
pub mod input;
pub mod read;
pub mod resources;
pub mod row_keys;
pub mod source;
pub mod spill;
pub mod storage;
pub mod write;
