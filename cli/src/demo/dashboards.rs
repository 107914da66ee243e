//! The demo's second table, whose readers want recent days, big tenants and rare errors.

use std::path::Path;
use std::sync::Arc;

use operations::api::arrow::array::{ArrayRef, Date32Array, Int32Array, RecordBatch, RecordBatchIterator};
use operations::api::{
    AdviseOptions, MaintainOptions, OptimizeOptions, PropertyChange, Result, Table, Workload, WriteOptions,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use report_text::advice;
use serde::Serialize;
use tables::{Format, Tables};

const DAYS: i32 = 90;
const ROWS_PER_DAY: i32 = 4000;
const FILE_SIZE: &str = "16KiB";
const TENANTS: f64 = 500.0;
const DEVICES: i32 = 100_000;

/// The share of the table's rows that a query reads.
#[derive(Serialize)]
pub(super) struct SharesRead {
    zorder: f64,
    fitted: f64,
}

pub(super) async fn run(
    folder: &Path,
    format: Format,
    tables: &Tables,
    say: &impl Fn(String) -> Result<()>,
) -> Result<SharesRead> {
    let source = tables.source(&folder.to_string_lossy(), Some(format)).await?;
    let options = WriteOptions::default().with_properties([(super::size_key(format).into(), FILE_SIZE.into())].into());
    let rows = requests()?;
    let rows = RecordBatchIterator::new([Ok(rows.clone())], rows.schema());
    let (mut table, _) = Table::write(&*source, rows, options, tables.settings.clone()).await?;
    let (yesterdays, todays) = (queries(1), queries(2));

    table.optimize(OptimizeOptions::zorder_by(["day", "tenant", "status", "device"])).await?;
    let zorder = share_read(&table, &todays).await?;
    say(format!(
        "\nZORDER BY treats all values alike, but readers do not. Dashboards ask a second table for rows like these:\n\n  {}\n\n\
         $ lakeskip sql \"OPTIMIZE requests ZORDER BY (day, tenant, status, device)\"\n\
         A query reads {:.1}% of the rows.\n",
        yesterdays[..3].join("\n  "),
        zorder * 100.0
    ))?;

    table.alter(PropertyChange::set([("lakeskip.zorderBy", "auto")])).await?;
    let advise = AdviseOptions::default().with_workload(Workload::parse(&yesterdays.join("\n"))?);
    let report = table.maintain(MaintainOptions::default().with_advise(advise)).await?;
    let fitted = share_read(&table, &todays).await?;
    say(format!(
        "\nLet lakeskip fit the layout to yesterday's queries.\n\n\
         $ lakeskip sql \"ALTER TABLE requests SET TBLPROPERTIES ('lakeskip.zorderBy' = 'auto')\"\n\
         $ lakeskip maintain requests --workload yesterday.sql\n{}\n\
         Today's queries have other constants, and read {:.1}% of the rows: {:.1}x fewer.\n",
        advice::upkeep(&report),
        fitted * 100.0,
        zorder / fitted
    ))?;
    Ok(SharesRead { zorder, fitted })
}

async fn share_read(table: &Table, queries: &[String]) -> Result<f64> {
    let mut rows = 0;
    for query in queries {
        rows += table.files(Some(query)).await?.files.iter().filter_map(|file| file.rows).sum::<u64>();
    }
    Ok(rows as f64 / f64::from(DAYS * ROWS_PER_DAY) / queries.len() as f64)
}

/// The first tenants are by far the busiest.
fn tenant(random: &mut StdRng) -> i32 {
    TENANTS.powf(random.random()) as i32
}

fn queries(seed: u64) -> Vec<String> {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut query = |number: usize| match number % 10 {
        1 | 4 => format!("status = 500 AND day >= current_date() - {}", random.random_range(1..30)),
        2 => format!("device = {}", random.random_range(0..DEVICES)),
        _ => format!("tenant = {} AND day >= current_date() - {}", tenant(random), random.random_range(1..8)),
    };
    (0..100).map(&mut query).collect()
}

/// Requests in order of time, ending today.
fn requests() -> Result<RecordBatch> {
    let random = &mut StdRng::seed_from_u64(7);
    let rows = 0..DAYS * ROWS_PER_DAY;
    let first_day = chrono::Utc::now().date_naive().to_epoch_days() - DAYS + 1;
    let days: ArrayRef =
        Arc::new(Date32Array::from_iter_values(rows.clone().map(|row| first_day + row / ROWS_PER_DAY)));
    let mut column = |value: &dyn Fn(&mut StdRng) -> i32| -> ArrayRef {
        Arc::new(Int32Array::from_iter_values(rows.clone().map(|_| value(random))))
    };
    Ok(RecordBatch::try_from_iter([
        ("day", days),
        ("tenant", column(&tenant)),
        ("status", column(&|random| if random.random_bool(0.01) { 500 } else { 200 })),
        ("device", column(&|random| random.random_range(0..DEVICES))),
        ("millis", column(&|random| random.random_range(1..2000))),
    ])?)
}
