//! A progress bar on the terminal.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use operations::api::Progress;

#[derive(Default)]
pub(crate) struct Bar(Mutex<Option<ProgressBar>>);

impl Bar {
    pub(crate) fn clear(&self) {
        self.replace(None);
    }

    fn replace(&self, next: Option<ProgressBar>) {
        if let Some(old) = std::mem::replace(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), next) {
            old.finish_and_clear();
        }
    }
}

impl Progress for Bar {
    fn begin(&self, step: &str, total: Option<u64>) {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "{msg} {wide_bar} {percent}%, {eta} left"),
            None => (ProgressBar::no_length(), "{msg} {spinner} {human_pos} rows"),
        };
        let bar =
            bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_message(step.to_owned());
        bar.enable_steady_tick(Duration::from_millis(100));
        self.replace(Some(bar));
    }

    fn advance(&self, rows: u64) {
        for bar in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            bar.inc(rows);
        }
    }
}
