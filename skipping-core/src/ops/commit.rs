//! The only retry loop.
//!
//! Every attempt loads the newest version, builds the change anew against it, and commits directly
//! on top of it. A change is therefore never applied to a table that it was not checked against.

use std::collections::HashMap;
use std::time::Duration;

use super::listing::each_file;
use crate::backend::{Backend, Change, FileRequest, NewFile, Operation, Outcome};
use crate::parquet_io::Output;
use crate::properties::require_readable;
use crate::workers::Workers;
use crate::{DataFile, Error, ErrorKind, Result};

const MAX_ATTEMPTS: u32 = 100;
const MAX_PAUSE: Duration = Duration::from_millis(1000);

/// How often an operation plans again for the work that other writers made void.
pub(super) const MAX_ROUNDS: usize = 4;

pub(super) struct Committed {
    pub(super) change: Change,
    pub(super) version: Option<i64>,
}

/// Fails if the table has a feature or a property that the operation cannot follow.
pub(super) fn require_supported(table: &dyn Backend, operation: Operation) -> Result<()> {
    table.check(operation)?;
    if operation == Operation::SetProperties { Ok(()) } else { require_readable(table.info()) }
}

/// Fails before any work is done if the operation could not be committed.
pub(super) fn require_writable(table: &dyn Backend, workers: &Workers, operation: Operation) -> Result<()> {
    require_supported(table, operation)?;
    if table.info().commits_by_put { workers.wait(table.info().storage.require_conditional_put()) } else { Ok(()) }
}

/// Commits what `change_for` makes of the newest version; `None` from it ends the loop.
pub(super) fn commit(
    planned_on: &dyn Backend,
    workers: &Workers,
    operation: Operation,
    mut change_for: impl FnMut(&dyn Backend) -> Result<Option<Change>>,
) -> Result<Option<Committed>> {
    for attempt in 0..MAX_ATTEMPTS {
        workers.check()?;
        let newest = workers.wait(planned_on.refresh())?;
        planned_on.info().require_same_table(newest.info())?;
        require_supported(&*newest, operation)?;
        let Some(change) = change_for(&*newest)? else { return Ok(None) };
        match workers.wait(newest.commit(&change))? {
            Outcome::Committed(version) => return Ok(Some(Committed { change, version })),
            Outcome::LostRace => {
                let pause = (Duration::from_millis(5) * 2u32.pow(attempt.min(10))).min(MAX_PAUSE);
                std::thread::sleep(pause.mul_f64(rand::random()));
            }
            Outcome::Unknown(cause) => {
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
pub(super) fn commit_files(
    table: &dyn Backend,
    workers: &Workers,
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
    let storage = &table.info().storage;
    workers.wait(storage.discard(unnamed.map(|file| file.location.clone())));
    result
}

/// The present entries of those planned files that are still live, by key.
pub(super) fn still_live<'a>(
    planned_on: &dyn Backend,
    newest: &dyn Backend,
    workers: &Workers,
    planned: impl Iterator<Item = &'a DataFile>,
) -> Result<HashMap<String, DataFile>> {
    let planned: HashMap<&String, &DataFile> = planned.map(|file| (&file.key, file)).collect();
    if planned_on.info().version == newest.info().version {
        return Ok(planned.into_iter().map(|(key, file)| (key.clone(), file.clone())).collect());
    }
    let mut live = HashMap::new();
    each_file(newest, workers, FileRequest::default(), |file| {
        if planned.contains_key(&file.key) {
            live.insert(file.key.clone(), file);
        }
    })?;
    Ok(live)
}

pub(super) fn kept_changing(operation: &str) -> Error {
    let message = format!(
        "other writers kept changing the files that {operation} worked on; what it finished is committed, so run it again for the rest"
    );
    Error::new(ErrorKind::Conflict, message)
}
