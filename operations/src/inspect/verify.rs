//! Stored statistics, checked against the rows.

use serde::Serialize;
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::Result;
use skipping_core::schema::Column;
use skipping_core::stats::{ColumnStats, Detail};
use skipping_core::value::Value;
use table_io::read::Reader;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::listing::{each_file, sort_oldest_first, total_rows};
use crate::measure::{measure, stored_stats};

/// The files whose exact statistics are held at once.
const FILES_AT_ONCE: usize = 1024;

/// What a check of the statistics found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The files read.
    pub files_checked: u64,
    /// The statistics that could make an engine skip or miscount rows.
    pub faults: Vec<Fault>,
}

/// One wrong statistic.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// The file's absolute path or URL.
    pub path: String,
    /// The column; `None` for the file's row count.
    pub column: Option<String>,
    /// What is stored, and what the data has.
    pub problem: String,
}

pub(crate) fn verify(table: &DynBackend, resources: &Resources) -> Result<VerifyReport> {
    let info = table.info();
    table.storage().forget_files();
    let mut files = Vec::new();
    each_file(table, resources, stored_stats(info), |file| files.push(file))?;
    sort_oldest_first(&mut files);

    resources.progress.begin("Verifying", total_rows(&files));
    let reader = Reader::new(table, resources);
    let mut faults = Vec::new();
    let stored_columns = |file: &DataFile| file.stats.keys().map(|&id| (id, Detail::Bounds { prefix: None })).collect();
    for files in files.chunks(FILES_AT_ONCE) {
        for (file, (rows, physical)) in
            files.iter().zip(measure(&reader, info, resources, files, &stored_columns, true)?)
        {
            let fault = |column: Option<&Column>, problem| Fault {
                path: file.location.clone(),
                column: column.map(Column::to_string),
                problem,
            };
            if let Some(stored) = file.rows.filter(|&stored| stored != rows) {
                faults.push(fault(None, format!("the row count is {stored}, but the file has {rows} rows")));
            }
            // With deletes, statistics may describe either all rows or the live ones.
            let mut live = None;
            for (id, stored) in &file.stats {
                let column = &info.schema[*id];
                let mut found = problems(info, column, stored, &physical[id]);
                if !found.is_empty() && file.has_deletes() {
                    let live = match &mut live {
                        Some(live) => live,
                        none => none.insert(
                            measure(&reader, info, resources, std::slice::from_ref(file), &stored_columns, false)?
                                .remove(0)
                                .1,
                        ),
                    };
                    found = std::cmp::min_by_key(found, problems(info, column, stored, &live[id]), Vec::len);
                }
                faults.extend(found.into_iter().map(|problem| fault(Some(column), problem)));
            }
        }
    }
    Ok(VerifyReport { files_checked: files.len() as u64, faults })
}

fn problems(table: &TableInfo, column: &Column, stored: &ColumnStats, real: &ColumnStats) -> Vec<String> {
    let show = |value: &Value| {
        let text = value.prefix(48).to_text(&column.field.ty).unwrap_or_else(|| format!("{value:?}"));
        let cut = if value.prefix(48) == *value { "" } else { "…" };
        if matches!(value, Value::Text(_)) { format!("{text:?}{cut}") } else { text + cut }
    };
    let mut problems = Vec::new();
    let ends = [
        ("minimum", &stored.min, &real.min, std::cmp::Ordering::Greater),
        ("maximum", &stored.max, &real.max, std::cmp::Ordering::Less),
    ];
    for (name, stored, real, wrong_side) in ends {
        if let Some((stored, real)) =
            stored.as_ref().zip(real.as_ref()).filter(|(stored, real)| stored.compare(real) == wrong_side)
        {
            problems.push(format!("the {name} is {}, but the file holds {}", show(stored), show(real)));
        }
    }
    let hides_nan =
        table.format.max_covers_nan && stored.nan_count.is_none() && real.nan_count.is_some_and(|count| count > 0);
    if hides_nan && let Some(max) = &stored.max {
        problems.push(format!("the maximum is {}, but the file holds NaN, which ranks above it", show(max)));
    }
    for (name, stored, real) in
        [("null", stored.null_count, real.null_count), ("NaN", stored.nan_count, real.nan_count)]
    {
        if let Some((stored, real)) = stored.zip(real).filter(|(stored, real)| stored != real) {
            problems.push(format!("the {name} count is {stored}, but the file has {real}"));
        }
    }
    problems
}
