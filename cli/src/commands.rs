//! Each command: options from its arguments, a call into the library, and its report.

use clap::CommandFactory;
use indicatif::HumanBytes;
use operations::api::sql::{Action, parse_statements, split_names};
use operations::api::*;
use report_text::advice;
use report_text::escape::printable;
use report_text::reports::{self, counted};
use serde_json::json;
use table_io::input::read_text;
use tables::Tables;

use crate::args::*;
use crate::rows::{self, FileKind};
use crate::screen::Screen;
use crate::{page, upkeep};

/// Gives false if the command ran and found the table at fault.
pub(crate) async fn run(command: Command, tables: &Tables, screen: &Screen) -> Result<bool> {
    let read = async |ReadTable { table, at_version }| tables.open(&table, at_version).await;
    let execute = async |table: &str, action| {
        screen.result(&tables.open(table, None).await?.execute(action).await?, reports::report)
    };
    match command {
        Command::Demo { dir, format } => crate::demo::run(dir, format, tables, screen).await?,
        Command::Write(args) => write(args, tables, screen).await?,
        Command::Sql { statements, file } => {
            sql(&file.map_or(Ok(statements.unwrap_or_default()), |file| read_text(&file))?, tables, screen).await?
        }
        Command::Files { table, filter, raw } => {
            let report = read(table).await?.files(predicate(filter)?.as_deref()).await?;
            if !raw && !screen.json {
                require_plain_files(&report)?;
            }
            screen.result(&report, |report| {
                report.files.iter().map(|file| format!("{}\n", printable(&file.path))).collect()
            })?;
            screen.note(&reports::files_summary(&report));
        }
        Command::Scan(args) => scan(args, tables, screen).await?,
        Command::Explain { table, filter } => {
            let predicate = predicate(filter)?.unwrap_or_default();
            screen.result(&read(table).await?.explain(&predicate).await?, reports::explanation)?
        }
        Command::Stats(table) => screen.result(&read(table).await?.stats().await?, reports::stats)?,
        Command::Analyze { table, missing_only } => {
            execute(&table, Action::Analyze(AnalyzeOptions::default().with_missing_only(missing_only))).await?
        }
        Command::Verify(table) => {
            let report = read(table).await?.verify().await?;
            let printed = screen.result(&report, reports::verification);
            return if report.faults.is_empty() { printed.map(|()| true) } else { Ok(false) };
        }
        Command::Optimize(args) => execute(&args.table.clone(), Action::Optimize(optimize_options(args)?)).await?,
        Command::Advise { table, workload } => {
            let options = advise_options(workload, tables.qualified_name(&table.table))?;
            screen.result(&read(table).await?.advise(options).await?, advice::advice)?
        }
        Command::Maintain { tables: arguments, workload, dry_run, max_bytes } => {
            let options = MaintainOptions::default()
                .with_advise(advise_options(workload, None)?)
                .with_dry_run(dry_run)
                .with_max_bytes(max_bytes);
            return upkeep::run(&arguments, options, tables, screen).await;
        }
        Command::Report(args) => report(args, tables, screen).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lakeskip", &mut script);
            screen.write(&String::from_utf8_lossy(&script))?
        }
    }
    Ok(true)
}

/// Paths are piped into readers that know nothing of the table, and nobody reads a remark on stderr.
fn require_plain_files(report: &FilesReport) -> Result<()> {
    let with_deletes = report.files.iter().filter(|file| file.has_deletes).count() as u64;
    let why = if with_deletes > 0 {
        format!("row deletes apply to {}, so a reader would show deleted rows", counted(with_deletes, "file"))
    } else if report.has_mapped_columns && !report.files.is_empty() {
        "its columns are renamed or mapped, so a reader would find them under other names".into()
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!(
        "these files alone are not the table: {why}; use scan for its rows, or --raw or --json for the paths anyway"
    )))
}

fn predicate(filter: Where) -> Result<Option<String>> {
    filter.where_file.map_or(Ok(filter.predicate), |file| read_text(&file).map(Some))
}

/// The names in the values of a flag that may be repeated.
fn names(flag: &str, lists: &[String]) -> Result<Vec<String>> {
    if lists.iter().any(|list| list.trim().is_empty()) {
        return Err(Error::invalid(format!("{flag} is empty; name a column, or leave the flag out")));
    }
    Ok(lists.iter().flat_map(|list| split_names(list)).collect())
}

async fn write(args: WriteArgs, tables: &Tables, screen: &Screen) -> Result<()> {
    let options = WriteOptions::default()
        .with_partition_by(names("--partition-by", &args.partition_by)?)
        .with_properties(args.property.into_iter().collect())
        .with_target_file_size(args.size.target_file_size)
        .with_max_rows_per_file(args.size.max_rows_per_file);
    let source = tables.source(&args.table, args.format).await?;
    screen.result(
        &Table::write(&*source, read_input_with(&args.files, &tables.settings)?, options, tables.settings.clone())
            .await?
            .1,
        reports::write,
    )
}

/// With `--json`, several statements give `{"results": […]}`.
async fn sql(text: &str, tables: &Tables, screen: &Screen) -> Result<()> {
    let print = |report: &Report| screen.print_step(&reports::report(report));
    let results = tables.execute(parse_statements(text)?, print).await?;
    let value = if let [only] = results.as_slice() { json!(only) } else { json!({ "results": results }) };
    screen.result(&value, |_| String::new())
}

async fn scan(args: ScanArgs, tables: &Tables, screen: &Screen) -> Result<()> {
    let output = args.output.map(|path| FileKind::of(&path).map(|kind| (path, kind))).transpose()?;
    let mut options = ScanOptions::default()
        .with_columns(names("--columns", &args.columns)?)
        .with_limit(args.limit)
        .with_no_skipping(args.no_skipping);
    options.filter = predicate(args.filter)?.map(Predicate::from);
    let table = tables.open(&args.table.table, args.table.at_version).await?;
    let bytes_read = || table.storage().data_bytes_read();
    if args.count {
        let count = table.count(options).await?;
        return screen.result(&json!({ "count": count, "bytes_read": bytes_read() }), |_| count.to_string());
    }
    let scan = table.scan(options).await?;
    let (kept, total) = scan.files();
    let count = match &output {
        Some((path, kind)) => rows::export(scan, path, *kind).await?,
        None => rows::print(scan, screen).await?,
    };
    if screen.json {
        let summary =
            json!({ "count": count, "files_kept": kept, "files_total": total, "bytes_read": bytes_read() }).to_string();
        // Printed rows have opened the object already.
        screen.print_json(&format!("{}\n", &summary[usize::from(output.is_none())..]))?;
    }
    screen.note(&format!(
        "{} from {kept} of {}; read {}.",
        counted(count, "row"),
        counted(total, "file"),
        HumanBytes(bytes_read())
    ));
    Ok(())
}

fn optimize_options(args: OptimizeArgs) -> Result<OptimizeOptions> {
    let mut options = OptimizeOptions::default()
        .with_zorder_by(names("--zorder-by", &args.zorder_by)?)
        .with_full(args.full)
        .with_dry_run(args.dry_run)
        .with_target_file_size(args.size.target_file_size)
        .with_max_rows_per_file(args.size.max_rows_per_file)
        .with_max_bytes(args.max_bytes);
    options.filter = predicate(args.filter)?.map(Predicate::from);
    Ok(options)
}

fn advise_options(args: WorkloadArgs, given_name: Option<String>) -> Result<AdviseOptions> {
    let WorkloadArgs { workload, table_name, target_file_size } = args;
    let workload = workload.as_deref().map(Workload::read).transpose()?;
    Ok(AdviseOptions::default()
        .with_workload(workload)
        .with_table_name(table_name.or(given_name))
        .with_target_file_size(target_file_size))
}

async fn report(args: ReportArgs, tables: &Tables, screen: &Screen) -> Result<()> {
    let request = page::Request {
        advise: advise_options(args.workload, tables.qualified_name(&args.table.table))?,
        table: args.table.table,
        version: args.table.at_version,
        earlier_version: args.compare_version,
        keys: names("--keys", &args.keys)?,
        predicate: predicate(args.filter)?,
    };
    let page = page::render(request, tables).await?;
    let output = args.output.display().to_string();
    std::fs::write(&args.output, page).map_err(|error| Error::from(error).context(format!("cannot write {output}")))?;
    screen.result(&json!({ "output": output }), |_| format!("Wrote {output}."))
}
