//! The `lakeskip` command: arguments and output. The work is the libraries'.
//!
//! It is a library too, so that the Python package can ship the command. Programs depend on `delta-backend` or
//! `iceberg-backend`.

mod args;
mod commands;
mod demo;
mod formatter;
mod log;
mod page;
mod panics;
mod progress;
mod rows;
mod screen;
mod upkeep;

use std::ffi::OsString;

use clap::Parser;
use operations::api::{Cancellation, Error, ErrorKind};

use crate::args::Cli;
use crate::panics::without_panics;
use crate::screen::Screen;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Runs a command line, program name first, and gives the exit status. It takes over the process's signals
/// and panic messages.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, common } = Cli::parse_from(arguments);
    log::start(common.verbose);
    let screen = Screen::new(&common);
    panics::keep_messages();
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
