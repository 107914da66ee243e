//! Opens a table, runs one command, and prints the seconds: `cargo run --release --example timed -- TABLE COMMAND`.
//!
//! The table needs a column `id`. `benchmarks/commands.py` compares these times with the other interfaces'.

use std::time::Instant;

use futures::TryStreamExt;
use operations::api::{AdviseOptions, AnalyzeOptions, OptimizeOptions, ScanOptions, Workload};
use skipping_core::error::{Error, Result};
use tables::Tables;

const LOOKUP: &str = "id = 77";

#[tokio::main]
async fn main() -> Result<()> {
    let [_, location, command] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(Error::invalid("give a table and a command"));
    };
    let started = Instant::now();
    let mut table = Tables::default().open(location, None).await?;
    match command.as_str() {
        "files" => drop(table.files(Some(LOOKUP)).await?),
        "explain" => drop(table.explain(LOOKUP).await?),
        "stats" => drop(table.stats().await?),
        "count" => drop(table.count(ScanOptions::matching(LOOKUP)).await?),
        "scan" => table.scan(ScanOptions::default()).await?.try_for_each(async |_batch| Ok(())).await?,
        "verify" => drop(table.verify().await?),
        "analyze" => drop(table.analyze(AnalyzeOptions::default()).await?),
        "advise" => drop(table.advise(AdviseOptions::default().with_workload(Workload::parse(LOOKUP)?)).await?),
        "compact" => drop(table.optimize(OptimizeOptions::default()).await?),
        "zorder" => drop(table.optimize(OptimizeOptions::zorder_by(["id"])).await?),
        other => return Err(Error::invalid(format!("there is no command {other}"))),
    }
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
