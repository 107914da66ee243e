//! What `-v` shows: a line on stderr whenever one of the libraries' `tracing` spans ends.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

/// Only our own crates are heard. Others may log addresses that hold secrets.
const TARGETS: [&str; 4] = ["operations", "table_io", "delta_backend", "iceberg_backend"];

pub(crate) fn start(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_level(false)
        .with_target(false)
        .with_span_events(FmtSpan::CLOSE);
    let ours = Targets::new().with_targets(TARGETS.map(|target| (target, level)));
    // It fails only if the process has a subscriber already, which then gets the spans.
    let _ = tracing_subscriber::registry().with(lines).with(ours).try_init();
}
