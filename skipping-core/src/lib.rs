//! What data skipping means, for any table format: schemas, statistics, properties, predicates and pruning.
//!
//! This crate is pure. It opens no file and knows neither Parquet nor any store; `table-io` and `operations` do that,
//! on top of it. A table format plugs in through [`backend::Backend`]. Programs depend on `delta-backend` or
//! `iceberg-backend`, which re-export what they need from here.

pub mod backend;
pub mod error;
pub mod predicate;
pub mod properties;
pub mod property_change;
pub mod schema;
mod setters;
pub mod sql;
pub mod stats;
pub mod value;
