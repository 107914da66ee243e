//! `maintain` over several tables. One that fails does not stop the others.

use serde::Serialize;
use serde_json::json;
use skipping_core::{ErrorKind, MaintainOptions, MaintainReport, Result};

use crate::advice;
use crate::screen::{Screen, printable};
use crate::tables::Tables;

#[derive(Serialize)]
struct Outcome {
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
    let mut outcomes = Vec::new();
    for argument in arguments {
        let found = tables.find(argument).await;
        for table in found.clone().unwrap_or_else(|_| vec![argument.clone()]) {
            let maintain = async {
                found.as_ref().map_err(Clone::clone)?;
                tables.open(&table, None).await?.maintain(options.clone()).await
            };
            match crate::without_panics(maintain).await {
                Ok(report) => {
                    options.max_bytes = options.max_bytes.map(|most| most.saturating_sub(report.bytes_rewritten));
                    screen.print_step(&format!("{}: {}", printable(&table), advice::upkeep(&report)))?;
                    outcomes.push(Outcome { table, report: Some(report), error: None });
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                Err(error) => {
                    screen.error(&error.clone().context(&table));
                    outcomes.push(Outcome { table, report: None, error: Some(error.to_string()) });
                }
            }
        }
    }
    let failed = outcomes.iter().filter(|outcome| outcome.error.is_some()).count();
    let committed = outcomes.iter().flat_map(|outcome| &outcome.report).any(|report| report.committed);
    let printed =
        screen.result(&json!({ "committed": committed, "failed": failed, "tables": outcomes }), |_| String::new());
    if failed == 0 { printed.map(|()| true) } else { Ok(false) }
}
