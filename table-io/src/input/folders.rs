//! The files that paths stand for, and the columns that their folders name, as in `day=2024-01-01`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use skipping_core::error::{Error, ErrorKind, Result};

use super::{ACCEPTED, InputFile};

pub(super) fn input_files(paths: &[PathBuf]) -> Result<Vec<InputFile>> {
    let common_depth = common_depth(paths);
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        add_files(path, &columns_above(path, common_depth), &mut files)
            .map_err(|error| error.context(format!("cannot read {}", path.display())))?;
        if files.len() == before {
            return Err(Error::new(ErrorKind::NotFound, format!("{} holds no files; {ACCEPTED}", path.display())));
        }
    }
    Ok(files)
}

/// How many leading folders all paths share.
fn common_depth(paths: &[PathBuf]) -> usize {
    let Some(first) = paths.first() else { return 0 };
    let shared = |path: &PathBuf| path.iter().zip(first).take_while(|(own, other)| own == other).count();
    paths.iter().map(shared).min().unwrap_or(0)
}

/// The columns in a path as it was given, which is how a shell's `hive/*/*/*.parquet` arrives.
///
/// Those are the `key=value` folders directly around the data, and any that differ between the paths. One further up
/// that all share, as in `/jobs/run=7/output/rows.parquet`, is only a name.
fn columns_above(path: &Path, common_depth: usize) -> Vec<String> {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let columns: Vec<Option<String>> = folder.iter().map(column_of).collect();
    let directly_around = columns.iter().rposition(Option::is_none).map_or(0, |plain| plain + 1);
    let columns: BTreeSet<String> = columns.into_iter().skip(directly_around.min(common_depth)).flatten().collect();
    columns.into_iter().collect()
}

fn column_of(folder: &OsStr) -> Option<String> {
    let name = folder.to_string_lossy();
    let (column, _) = name.split_once('=').filter(|(column, _)| !column.is_empty())?;
    Some(percent_decode_str(column).decode_utf8_lossy().into_owned())
}

fn add_files(path: &Path, folder_columns: &[String], files: &mut Vec<InputFile>) -> Result<()> {
    if path == Path::new("-") || !path.metadata()?.is_dir() {
        files.push(InputFile { path: path.to_owned(), folder_columns: folder_columns.to_vec() });
        return Ok(());
    }
    if path.join("_delta_log").is_dir() || path.join("metadata").is_dir() && path.join("data").is_dir() {
        return Err(Error::new(
            ErrorKind::InvalidData,
            "it is a table, whose folder also holds rows that were removed; export its rows with scan --output first",
        ));
    }
    let mut names = path.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !is_hidden(name));
    names.sort_by_cached_key(|name| natural_order(&name.to_string_lossy()));
    for name in names {
        let child = path.join(&name);
        let column = if child.is_dir() { column_of(&name) } else { None };
        add_files(&child, &[folder_columns, column.as_slice()].concat(), files)?;
    }
    Ok(())
}

/// As for Spark, a name such as `_day=1` is a partition, and not one of a writer's own files.
fn is_hidden(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// Sorts `part-2` before `part-10`.
fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}
