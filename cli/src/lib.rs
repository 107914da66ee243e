//! The `lakeskip` command: arguments, format detection and output. The work is the libraries'.
//!
//! What is public here is for the Python package, and may change. Programs depend on `delta-backend` or
//! `iceberg-backend`.

pub mod advice;
mod args;
mod commands;
mod demo;
mod formatter;
mod grid;
mod page;
mod progress;
pub mod reports;
mod rows;
mod screen;
mod tables;
mod upkeep;

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};

use clap::Parser;
use futures::FutureExt;
use skipping_core::{Cancellation, Error, ErrorKind, Result};

use crate::args::Cli;
pub use crate::commands::read_workload;
use crate::screen::Screen;
pub use crate::tables::{Format, Tables};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// The first panic that has not been reported yet.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

/// Runs a command line, program name first, and gives the exit status. It takes over the process's signals
/// and panic messages.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, common } = Cli::parse_from(arguments);
    let screen = Screen::new(&common);
    std::panic::set_hook(Box::new(|panic| {
        PANIC.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic.to_string());
    }));
    let run = async {
        let tables = common.tables(screen.progress())?;
        tokio::spawn(stop_on_signal(tables.settings.cancellation.clone()));
        without_panics(commands::run(command, &tables, &screen)).await
    };
    match tokio::runtime::Runtime::new().map_err(Error::from).and_then(|runtime| runtime.block_on(run)) {
        Ok(true) => 0,
        Ok(false) => FAILED,
        // Whoever reads our output has all that it wants, as with `| head`.
        Err(_) if screen.reader_has_left() => 0,
        Err(error) => {
            screen.error(&error);
            if error.kind() == ErrorKind::InvalidArgument { WRONG_USAGE } else { FAILED }
        }
    }
}

/// A library that panics on a damaged file gives an error like any other, once the operation has cleaned up.
async fn without_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Error::internal("a panic")));
    match (outcome, PANIC.lock().unwrap_or_else(PoisonError::into_inner).take()) {
        (Err(error), Some(panic)) if error.kind() == ErrorKind::Internal => {
            Err(Error::internal(panic.replacen("panicked at", "at", 1)).hint("an input or data file may be damaged"))
        }
        (outcome, _) => outcome,
    }
}

/// The first signal lets the operation remove its unfinished files; a second does not wait for that.
async fn stop_on_signal(cancellation: Cancellation) -> std::io::Result<()> {
    stop_signal().await?;
    cancellation.cancel();
    stop_signal().await?;
    std::process::exit(FAILED.into())
}

#[cfg(unix)]
async fn stop_signal() -> std::io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
async fn stop_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}
