//! The only retry loop.
//!
//! Every attempt loads the newest version, builds the change anew against it, and commits directly
//! on top of it. A change is therefore never applied to a table that it was not checked against.

use std::collections::HashMap;
use std::time::Duration;

use skipping_core::backend::{Change, CommitOutcome, DataFile, FileRequest, NewFile, Operation};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::property_change::require_readable;
use table_io::resources::Resources;
use table_io::source::DynBackend;
use table_io::write::Output;
use tracing::field::Empty;

use crate::listing::each_file;

const MAX_ATTEMPTS: u32 = 100;
const MAX_PAUSE: Duration = Duration::from_millis(1000);

/// How often an operation plans again for the work that other writers made void.
pub(crate) const MAX_ROUNDS: usize = 4;

pub(super) struct Committed {
    pub(super) change: Change,
    pub(super) version: Option<i64>,
}

/// Fails if the table has a feature or a property that the operation cannot follow.
pub(crate) fn require_supported(table: &DynBackend, operation: Operation) -> Result<()> {
    table.check(operation)?;
    if operation == Operation::SetProperties { Ok(()) } else { require_readable(table.info()) }
}

/// Fails before any work is done if the operation could not be committed.
pub(crate) fn require_writable(table: &DynBackend, resources: &Resources, operation: Operation) -> Result<()> {
    require_supported(table, operation)?;
    if table.info().commits_by_put { resources.io.wait(table.storage().require_conditional_put()) } else { Ok(()) }
}

/// Commits what `change_for` makes of the newest version; `None` from it ends the loop.
pub(crate) fn commit(
    planned_on: &DynBackend,
    resources: &Resources,
    operation: Operation,
    mut change_for: impl FnMut(&DynBackend) -> Result<Option<Change>>,
) -> Result<Option<Committed>> {
    for attempt in 0..MAX_ATTEMPTS {
        let span = tracing::info_span!("commit", attempt = attempt + 1, outcome = Empty, version = Empty).entered();
        resources.stop.check()?;
        let newest = resources.io.wait(planned_on.refresh())?;
        planned_on.info().require_same_table(newest.info())?;
        require_supported(&*newest, operation)?;
        let Some(change) = change_for(&*newest)? else { return Ok(None) };
        match resources.io.wait(newest.commit(&change))? {
            CommitOutcome::Committed(version) => {
                span.record("outcome", "committed").record("version", version);
                return Ok(Some(Committed { change, version }));
            }
            CommitOutcome::LostRace => {
                span.record("outcome", "another writer was first");
                let pause = (Duration::from_millis(5) * 2u32.pow(attempt.min(10))).min(MAX_PAUSE);
                std::thread::sleep(pause.mul_f64(rand::random()));
            }
            CommitOutcome::Unknown(cause) => {
                span.record("outcome", "unknown");
                return Err(Error::new(
                    ErrorKind::CommitUnknown,
                    format!(
                        "the commit may or may not have happened ({cause}); look at DESCRIBE HISTORY before running it again"
                    ),
                ));
            }
        }
    }
    Err(Error::new(
        ErrorKind::Conflict,
        format!("other writers committed first {MAX_ATTEMPTS} times in a row; run it again when they are less busy"),
    ))
}

/// Runs a commit of new files, and deletes those that provably did not become part of the table.
pub(crate) fn commit_files(
    table: &DynBackend,
    resources: &Resources,
    output: &Output,
    files: &[NewFile],
    commit: impl FnOnce() -> Result<Option<Committed>>,
) -> Result<Option<Committed>> {
    // From here on not even a panic may delete them.
    output.release(files)?;
    let result = commit();
    let named = match &result {
        Err(error) if matches!(error.kind(), ErrorKind::CommitUnknown | ErrorKind::Internal) => files,
        Ok(Some(Committed { change: Change::Append(added), .. })) => added,
        Ok(Some(Committed { change: Change::Rewrite(rewrite), .. })) => &rewrite.added,
        _ => &[],
    };
    let named: std::collections::HashSet<&String> = named.iter().map(|file| &file.location).collect();
    let unnamed = files.iter().filter(|file| !named.contains(&file.location));
    let storage = table.storage();
    resources.io.wait(storage.discard(unnamed.map(|file| file.location.clone())));
    result
}

/// The present entries of those planned files that are still live, by key.
pub(crate) fn still_live<'a>(
    planned_on: &DynBackend,
    newest: &DynBackend,
    resources: &Resources,
    planned: impl Iterator<Item = &'a DataFile>,
) -> Result<HashMap<String, DataFile>> {
    let planned: HashMap<&String, &DataFile> = planned.map(|file| (&file.key, file)).collect();
    if planned_on.info().version == newest.info().version {
        return Ok(planned.into_iter().map(|(key, file)| (key.clone(), file.clone())).collect());
    }
    let mut live = HashMap::new();
    each_file(newest, resources, FileRequest::default(), |file| {
        if planned.contains_key(&file.key) {
            live.insert(file.key.clone(), file);
        }
    })?;
    Ok(live)
}

pub(crate) fn kept_changing(operation: &str) -> Error {
    let message = format!(
        "other writers kept changing the files that {operation} worked on; what it finished is committed, so run it again for the rest"
    );
    Error::new(ErrorKind::Conflict, message)
}
