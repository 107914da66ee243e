//! What can be done to a table of any format: [`api::Table`] and the operations behind its methods.
//!
//! Each operation has a folder, with its options and its report. Those that change a table go through the one commit
//! loop in `commit`. Programs depend on `delta-backend` or `iceberg-backend`, which re-export [`api`].

pub mod api;

mod advise;
mod alter;
mod analyze;
mod commit;
mod distributed;
mod inspect;
mod listing;
mod lost_values;
mod maintain;
mod measure;
mod optimize;
mod ownership;
mod rewrite;
mod scan;
mod statement;
mod table;
mod workload;
mod write;
