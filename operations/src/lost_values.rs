//! The check that no file lacks a column in which the table's own statistics have seen values.

use skipping_core::backend::{DataFile, FileRequest};
use skipping_core::error::{Error, Result};
use skipping_core::schema::ColumnId;
use table_io::read::AbsentColumns;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::listing::each_file;

/// Fails if reading a column as null contradicts the statistics of a file. Most files lack nothing, and then the
/// table is not listed.
pub(crate) fn require_no_lost_values(table: &DynBackend, resources: &Resources, absent: &AbsentColumns) -> Result<()> {
    let schema = &table.info().schema;
    let absent = absent.take();
    if absent.is_empty() {
        return Ok(());
    }
    // The statistics of a column with a default describe that default, in the files from before it was added.
    let columns = absent.values().flatten().copied().filter(|&id| schema[id].field.initial_default.is_none());
    let request = FileRequest { columns: columns.collect(), ..FileRequest::default() };
    let mut contradiction = None;
    each_file(table, resources, request, |file| {
        let lost = absent.get(&file.key).into_iter().flatten().find(|&&id| records_values(&file, id));
        if let Some(&id) = lost {
            contradiction.get_or_insert((file.location, id));
        }
    })?;
    match contradiction {
        None => Ok(()),
        Some((location, id)) => Err(Error::unsupported(format!(
            "{location} lacks the column {}, although the table's statistics record values for it, which would \
             become null; check the table's column mapping, restore the file from a copy, or, if the statistics \
             are wrong, rewrite the file with the engine that added it",
            schema[id]
        ))),
    }
}

fn records_values(file: &DataFile, column: ColumnId) -> bool {
    let Some(stats) = file.stats.get(&column) else { return false };
    // With deletes, a writer may have counted the nulls of the live rows alone.
    let counted_rows = if file.has_deletes() { file.live_rows() } else { file.rows };
    let has_too_few_nulls = stats.null_count.zip(counted_rows).is_some_and(|(nulls, rows)| nulls < rows);
    stats.min.is_some() || stats.max.is_some() || has_too_few_nulls
}
