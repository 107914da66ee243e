//! `maintain` over several tables. One that fails does not stop the others.

use operations::api::{Error, ErrorKind, MaintainOptions, MaintainReport, Result};
use report_text::advice;
use report_text::escape::printable;
use serde::Serialize;
use serde_json::json;
use tables::Tables;

use crate::panics::without_panics;
use crate::screen::Screen;

#[derive(Serialize)]
struct TableResult {
    table: String,
    #[serde(flatten)]
    report: Option<MaintainReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Gives false if some table failed. The limit on bytes is for all tables together.
pub(crate) async fn run(
    arguments: &[String],
    mut options: MaintainOptions,
    tables: &Tables,
    screen: &Screen,
) -> Result<bool> {
    let mut found = Vec::new();
    for argument in arguments {
        match tables.find(argument).await {
            Ok(own) => found.extend(own.into_iter().map(|table| (table, Ok(())))),
            Err(error) => found.push((argument.clone(), Err(error))),
        }
    }
    if found.len() > 1 && options.advise.table_name.is_some() {
        return Err(Error::invalid("--table-name is the name of one table; maintain that table alone"));
    }
    let last_names: Vec<String> = found.iter().map(|(table, _)| last_name(table)).collect();
    let mut outcomes = Vec::new();
    for (table, is_found) in found {
        let maintain = async {
            is_found?;
            let mut opened = tables.open(&table, None).await?;
            let mut options = options.clone();
            // Tables of one name are told apart by their folders' parents.
            let has_namesake = last_names.iter().filter(|name| **name == last_name(&table)).count() > 1;
            let path = (has_namesake && tables.catalog.is_none()).then(|| opened.storage().root().to_owned());
            options.advise.table_name = options.advise.table_name.or(tables.qualified_name(&table)).or(path);
            opened.maintain(options).await
        };
        match without_panics(maintain).await {
            Ok(report) => {
                options.max_bytes = options.max_bytes.map(|most| most.saturating_sub(report.bytes_rewritten));
                screen.print_step(&format!("{}: {}", printable(&table), advice::upkeep(&report)))?;
                outcomes.push(TableResult { table, report: Some(report), error: None });
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) => {
                screen.error(&error.clone().context(&table));
                outcomes.push(TableResult { table, report: None, error: Some(error.to_string()) });
            }
        }
    }
    let failed = outcomes.iter().filter(|outcome| outcome.error.is_some()).count();
    let committed = outcomes.iter().flat_map(|outcome| &outcome.report).any(|report| report.committed);
    let printed =
        screen.result(&json!({ "committed": committed, "failed": failed, "tables": outcomes }), |_| String::new());
    if failed == 0 { printed.map(|()| true) } else { Ok(false) }
}

fn last_name(table: &str) -> String {
    table.trim_end_matches('/').rsplit('/').next().unwrap_or(table).to_lowercase()
}
