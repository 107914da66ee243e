//! The native part of the Python package. The signatures and docs that users see are in `lakeskip/*.py`.

mod calls;
mod connection;
mod input;
mod rows;
mod table;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `lakeskip` command.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| lakeskip::run(arguments))
}

#[pyfunction]
fn split_names(list: &str) -> Vec<String> {
    operations::api::sql::split_names(list)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{main, split_names};
    #[pymodule_export]
    use crate::connection::Connection;
    #[pymodule_export]
    use crate::rows::Scan;
    #[pymodule_export]
    use crate::table::Table;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
