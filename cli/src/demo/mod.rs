//! A walk through the whole job on generated data. Every figure comes from a real scan.

mod dashboards;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int32Array, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use indicatif::{HumanBytes, HumanCount};
use operations::api::sql::parse_statements;
use operations::api::{Error, Report, Result, ScanOptions, Table, WriteOptions};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use report_text::grid::Grid;
use report_text::reports;
use serde::Serialize;
use serde_json::json;
use tables::{Format, Tables};

use crate::screen::Screen;

const DAYS: i32 = 3;
const ROWS_PER_DAY: i64 = 80_000;
const FILE_SIZE: &str = "96KiB";
const EVENT_TYPES: [&str; 8] = ["cart", "click", "login", "purchase", "rate", "search", "share", "view"];
const QUERIES: [&str; 3] = ["eventType = 'click'", "userId = 4242", "eventType = 'click' AND userId = 4242"];

#[derive(Serialize)]
struct Reading {
    query: &'static str,
    rows: u64,
    files_read: u64,
    files_total: u64,
    bytes_read: u64,
}

pub(crate) async fn run(dir: Option<PathBuf>, format: Format, tables: &Tables, screen: &Screen) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = std::path::absolute(dir.as_deref().unwrap_or(scratch.path()).join("events"))?;
    if let Some(taken) = [folder.clone(), folder.with_file_name("requests")].iter().find(|folder| folder.exists()) {
        return Err(Error::invalid(format!("{} exists; remove it, or give another folder", taken.display())));
    }
    let source = tables.source(&folder.to_string_lossy(), Some(format)).await?;
    let size_key = size_key(format);
    let options = WriteOptions::default()
        .with_partition_by(["date"])
        .with_properties([(size_key.into(), FILE_SIZE.into())].into());
    let events = events()?;
    let (mut table, written) = Table::write(
        &*source,
        RecordBatchIterator::new([Ok(events.clone())], events.schema()),
        options,
        tables.settings.clone(),
    )
    .await?;

    let say = |text: String| if screen.json { Ok(()) } else { screen.print(&text) };
    let command = format!(
        "lakeskip write events events.parquet --format {} --partition-by date --property {size_key}={FILE_SIZE}",
        format.name()
    );
    say(format!(
        "The first 32 columns get statistics. eventType and userId come after them, so no file can be skipped.\n\n$ {command}\n{}\n",
        reports::write(&written)
    ))?;
    let first = read_all(&table).await?;
    say(format!("\n{}", grid(&first, None)))?;

    let mut steps = vec![json!({ "command": command, "readings": first })];
    let alter = format!(
        "ALTER TABLE events SET TBLPROPERTIES ('{}.dataSkippingStatsColumns' = 'eventType, userId')",
        format.name()
    );
    let script = [
        (
            "Choose the columns, and compute their statistics. User ids grow with time, so they skip at once.",
            vec![&alter, "ANALYZE TABLE events COMPUTE DELTA STATISTICS"],
        ),
        (
            "Every file still holds every event type. Cluster today's files.",
            vec!["OPTIMIZE events WHERE date >= current_timestamp() - INTERVAL 1 day ZORDER BY (eventType, userId)"],
        ),
        (
            "Cluster the rest. Today's files are done, and are left alone.",
            vec!["OPTIMIZE events ZORDER BY (eventType, userId)"],
        ),
    ];
    for (purpose, statements) in script {
        say(format!("\n{purpose}\n\n"))?;
        for text in &statements {
            let report: Report = table.execute(parse_statements(text)?.remove(0).action).await?;
            say(format!("$ lakeskip sql \"{text}\"\n{}", reports::report(&report)))?;
        }
        let readings = read_all(&table).await?;
        say(format!("\n{}", grid(&readings, Some(&first))))?;
        steps.push(json!({ "command": statements.join("; "), "readings": readings }));
    }
    let fitted = dashboards::run(&folder.with_file_name("requests"), format, tables, &say).await?;

    let ending = match dir {
        Some(_) => {
            format!("\nThe table is in {0}. Try: lakeskip explain {0} --where \"{1}\"", folder.display(), QUERIES[0])
        }
        None => "\nTo keep the table and try your own queries, give a folder: lakeskip demo DIR".into(),
    };
    screen.result(&json!({ "steps": steps, "dashboards": fitted }), |_| ending)
}

fn size_key(format: Format) -> &'static str {
    if format == Format::Delta { "delta.targetFileSize" } else { "write.target-file-size-bytes" }
}

async fn read_all(table: &Table) -> Result<Vec<Reading>> {
    let mut readings = Vec::new();
    for query in QUERIES {
        let before = table.storage().data_bytes_read();
        let scan = table.scan(ScanOptions::matching(query)).await?;
        let (files_read, files_total) = scan.files();
        let rows = scan.into_batches().await?.iter().map(|batch| batch.num_rows() as u64).sum();
        readings.push(Reading {
            query,
            rows,
            files_read,
            files_total,
            bytes_read: table.storage().data_bytes_read() - before,
        });
    }
    Ok(readings)
}

fn grid(readings: &[Reading], first: Option<&[Reading]>) -> String {
    let titles = [("query", false), ("rows", true), ("files read", true), ("bytes read", true)]
        .into_iter()
        .chain(first.map(|_| ("at first", true)));
    let files = |reading: &Reading| format!("{} of {}", reading.files_read, reading.files_total);
    Grid::new(titles).lines(readings.iter().enumerate().map(|(place, reading)| {
        let now = [
            reading.query.into(),
            HumanCount(reading.rows).to_string(),
            files(reading),
            HumanBytes(reading.bytes_read).to_string(),
        ];
        now.into_iter().chain(first.map(|first| files(&first[place]))).collect()
    }))
}

/// Events in order of time, ending today.
fn events() -> Result<RecordBatch> {
    let mut random = StdRng::seed_from_u64(7);
    let rows = 0..i64::from(DAYS) * ROWS_PER_DAY;
    let first_day = chrono::Utc::now().date_naive().to_epoch_days() - DAYS + 1;
    let dates = Date32Array::from_iter_values(rows.clone().map(|row| first_day + (row / ROWS_PER_DAY) as i32));
    let mut columns: Vec<(String, ArrayRef)> = vec![("date".into(), Arc::new(dates))];
    for number in 1..=32 {
        let flags = Int32Array::from_iter_values(rows.clone().map(|_| random.random_range(0..16)));
        columns.push((format!("metric{number:02}"), Arc::new(flags)));
    }
    let types =
        StringArray::from_iter_values(rows.clone().map(|_| EVENT_TYPES[random.random_range(0..EVENT_TYPES.len())]));
    let users = Int64Array::from_iter_values(rows.map(|row| row / 100 + random.random_range(3000..4000)));
    columns.extend([("eventType".into(), Arc::new(types) as ArrayRef), ("userId".into(), Arc::new(users) as _)]);
    Ok(RecordBatch::try_from_iter(columns)?)
}
