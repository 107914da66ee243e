//! The `lakeskip` command: arguments, format detection and output. The work is the libraries'.

mod args;
mod commands;
mod demo;
mod grid;
mod progress;
mod reports;
mod rows;
mod screen;
mod tables;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::Parser;
use futures::FutureExt;
use skipping_core::{Cancellation, Error, ErrorKind};

use crate::args::Cli;
use crate::screen::Screen;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

static FIRST_PANIC: OnceLock<String> = OnceLock::new();

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let screen = Screen::new(&common);
    let settings = common.settings(screen.progress());
    tokio::spawn(stop_on_signal(settings.cancellation.clone()));
    // A library that panics on a damaged file gives an error like any other, once the operation has cleaned up.
    std::panic::set_hook(Box::new(|panic| drop(FIRST_PANIC.set(panic.to_string()))));
    let outcome = AssertUnwindSafe(commands::run(command, &common, settings, &screen)).catch_unwind().await;
    let panicked = || {
        Error::internal(FIRST_PANIC.get().map_or(String::new(), |panic| panic.replacen("panicked at", "at", 1)))
            .hint("an input or data file may be damaged")
    };
    let explained = |error: Error| {
        if error.kind() == ErrorKind::Internal && FIRST_PANIC.get().is_some() { panicked() } else { error }
    };
    match outcome.unwrap_or_else(|_| Err(panicked())).map_err(explained) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(FAILED),
        // Whoever reads our output has all that it wants, as with `| head`.
        Err(_) if screen.reader_has_left() => ExitCode::SUCCESS,
        Err(error) => {
            screen.error(&error);
            ExitCode::from(if error.kind() == ErrorKind::InvalidArgument { WRONG_USAGE } else { FAILED })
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
