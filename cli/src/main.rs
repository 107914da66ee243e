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

use std::process::ExitCode;

use clap::Parser;
use skipping_core::{Cancellation, ErrorKind};

use crate::args::Cli;
use crate::screen::Screen;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let screen = Screen::new(&common);
    let settings = common.settings(screen.progress());
    tokio::spawn(stop_on_signal(settings.cancellation.clone()));
    match commands::run(command, &common, settings, &screen).await {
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
