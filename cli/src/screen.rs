//! Results go to stdout, and progress and notes to stderr. No control character from a table
//! reaches either raw.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use operations::api::{Error, Progress, Result};
use report_text::escape::{printable, printable_json};
use serde::Serialize;

use crate::args::Common;
use crate::progress::Bar;

pub(crate) struct Screen {
    pub(crate) json: bool,
    quiet: bool,
    bar: Option<Arc<Bar>>,
    reader_has_left: AtomicBool,
}

impl Screen {
    pub(crate) fn new(common: &Common) -> Self {
        // A bar would be torn by the lines of the log.
        let shows_bar = !common.quiet && common.verbose == 0 && std::io::stderr().is_terminal();
        let bar = shows_bar.then(Arc::default);
        Self { json: common.json, quiet: common.quiet, bar, reader_has_left: AtomicBool::new(false) }
    }

    pub(crate) fn progress(&self) -> Option<Arc<dyn Progress>> {
        self.bar.clone().map(|bar| bar as _)
    }

    /// Prints a result: as JSON if that was asked for, and otherwise as `text` gives it.
    pub(crate) fn result<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json {
            self.print_json(&(serde_json::to_string(value).map_err(Error::internal)? + "\n"))
        } else {
            self.print(&text(value))
        }
    }

    /// Prints lines.
    pub(crate) fn print(&self, text: &str) -> Result<()> {
        self.write(&text.split_terminator('\n').flat_map(|line| [printable(line), "\n".into()]).collect::<String>())
    }

    /// JSON escapes only the controls below U+0020, and terminals act on some others too.
    pub(crate) fn print_json(&self, json: &str) -> Result<()> {
        self.write(&printable_json(json))
    }

    /// Prints text that is all our own.
    pub(crate) fn write(&self, text: &str) -> Result<()> {
        self.clear_bar();
        let mut stdout = std::io::stdout().lock();
        let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
        self.reader_has_left.store(
            written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe),
            Ordering::Relaxed,
        );
        Ok(written?)
    }

    pub(crate) fn reader_has_left(&self) -> bool {
        self.reader_has_left.load(Ordering::Relaxed)
    }

    /// Prints the result of one step of several, except under `--json`. The steps that remain must run even if
    /// nobody reads on.
    pub(crate) fn print_step(&self, text: &str) -> Result<()> {
        let forgiven = |error| if self.reader_has_left.swap(false, Ordering::Relaxed) { Ok(()) } else { Err(error) };
        if self.json { Ok(()) } else { self.print(text).or_else(forgiven) }
    }

    pub(crate) fn note(&self, text: &str) {
        if !self.quiet {
            self.warn(text);
        }
    }

    pub(crate) fn error(&self, error: &Error) {
        self.warn(&format!("error: {error}"));
    }

    fn warn(&self, text: &str) {
        self.clear_bar();
        for line in text.split_terminator('\n') {
            drop(writeln!(std::io::stderr(), "{}", printable(line)));
        }
    }

    fn clear_bar(&self) {
        for bar in self.bar.iter() {
            bar.clear();
        }
    }
}
