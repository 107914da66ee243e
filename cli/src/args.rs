//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand};
use operations::api::{Error, Progress, Properties, Settings, parse_size};
use tables::{Format, Tables};

const ABOUT_TABLES: &str = "\
A TABLE is a folder, file://… or s3://bucket/prefix, whose format is detected; an Iceberg
.metadata.json file, read-only; or namespace.name with --catalog.

A SIZE is bytes, or 64MB, 256m or 1GiB; every unit is a power of 1024.

Exit status: 0 done; 1 failed, or verify found wrong statistics; 2 wrong usage, statement or predicate.

New here? Run: lakeskip demo";

const SQL_EXAMPLES: &str = "\
Statements:
  ALTER TABLE t SET TBLPROPERTIES ('delta.dataSkippingStatsColumns' = 'eventType, userId')
  ALTER TABLE t UNSET TBLPROPERTIES [IF EXISTS] ('key')
  ALTER TABLE t {ENABLE | DISABLE} PREDICTIVE OPTIMIZATION
  SHOW TBLPROPERTIES t
  DESCRIBE {DETAIL | HISTORY} t
  ANALYZE TABLE t COMPUTE DELTA STATISTICS
  OPTIMIZE t [FULL] [WHERE predicate] [ZORDER BY (a, b)]

A table is 'path', delta.`path`, iceberg.`path`, or a name: events and db.events are the folders
events and db/events under --warehouse, or with --catalog a table in it.";

/// Data skipping for Delta Lake and Apache Iceberg tables: statistics, ANALYZE and OPTIMIZE ZORDER BY
#[derive(Parser)]
#[command(name = "lakeskip", version, after_help = ABOUT_TABLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Generate a table, and show what each step saves its queries
    Demo {
        /// Where to leave the table [default: a temporary folder, removed afterwards]
        dir: Option<PathBuf>,
        /// The table's format
        #[arg(long, default_value = "delta", ignore_case = true, value_parser = format_name())]
        format: Format,
    },
    /// Create a table or append to it, with statistics
    #[command(after_help = "Example:\n  lakeskip write events data.parquet --format iceberg --partition-by date")]
    Write(WriteArgs),
    /// Run ALTER TABLE, ANALYZE, OPTIMIZE, SHOW and DESCRIBE statements
    #[command(after_help = SQL_EXAMPLES)]
    Sql {
        /// Statements, separated by semicolons
        #[arg(required_unless_present = "file", conflicts_with = "file", allow_hyphen_values = true)]
        statements: Option<String>,
        /// Read the statements from a UTF-8 file, or - for standard input
        #[arg(long, short)]
        file: Option<PathBuf>,
    },
    /// List the files that may hold matching rows, one a line
    #[command(after_help = "Example:\n  lakeskip files events --where \"eventType = 'click'\"")]
    Files {
        #[command(flatten)]
        table: ReadTable,
        #[command(flatten)]
        filter: Where,
        /// Print the paths even if the files alone are not the table, for their row deletes or renamed columns
        #[arg(long)]
        raw: bool,
    },
    /// Print, count or export the matching rows
    #[command(
        after_help = "Example:\n  lakeskip scan events --where \"userId = 7\" --columns ts,url --output rows.parquet"
    )]
    Scan(ScanArgs),
    /// Show what a predicate skips, why it does not skip more, and the fix
    #[command(group(ArgGroup::new("filter").args(["predicate", "where_file"]).required(true)))]
    Explain {
        #[command(flatten)]
        table: ReadTable,
        #[command(flatten)]
        filter: Where,
    },
    /// Show which columns get statistics and why, and how many files have them
    Stats(ReadTable),
    /// Recompute statistics from the data, without rewriting it
    Analyze {
        /// The table
        table: String,
        /// Read only the files that lack a statistic
        #[arg(long)]
        missing_only: bool,
    },
    /// Read the data, and report each stored statistic that is wrong
    Verify(ReadTable),
    /// Compact small files, or cluster rows so that more files are skipped
    #[command(
        after_help = "Example:\n  lakeskip optimize events --where \"date >= '2025-01-01'\" --zorder-by eventType,userId"
    )]
    Optimize(OptimizeArgs),
    /// Choose statistics columns and Z-order keys from a workload, and predict the gain
    #[command(after_help = "Example:\n  lakeskip advise events --workload queries.sql")]
    Advise {
        #[command(flatten)]
        table: ReadTable,
        #[command(flatten)]
        workload: WorkloadArgs,
    },
    /// Do what the advice says, where the gain outweighs the rewrite
    #[command(
        after_help = "Example:\n  lakeskip maintain s3://lake/warehouse --workload queries.sql --max-bytes 100GiB"
    )]
    Maintain {
        /// Tables, or folders that hold tables
        #[arg(required = true, value_name = "TABLE")]
        tables: Vec<String>,
        #[command(flatten)]
        workload: WorkloadArgs,
        /// Show what would be done, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Rewrite at most this much over all tables, and leave the rest for the next run
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_bytes: Option<u64>,
    },
    /// Write an HTML page of the files' layout, their statistics and the advice
    #[command(after_help = "Example:\n  lakeskip report events --where \"userId = 7\" --output events.html")]
    Report(ReportArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(lakeskip completions bash)")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub(crate) struct WorkloadArgs {
    /// SQL queries or predicates (- for standard input), or a query history in .csv or .json [default: the table's
    /// record of reads]
    #[arg(long, value_name = "FILE")]
    pub(crate) workload: Option<PathBuf>,
    /// What the queries call the table [default: its own name, or its folder's]
    #[arg(long, value_name = "NAME", requires = "workload")]
    pub(crate) table_name: Option<String>,
    /// The size of clustered files [default: the table's property, or one that suits its size]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) target_file_size: Option<u64>,
}

#[derive(Args)]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    pub(crate) table: ReadTable,
    /// The HTML file to write
    #[arg(long, short, value_name = "FILE")]
    pub(crate) output: PathBuf,
    #[command(flatten)]
    pub(crate) filter: Where,
    /// The two columns to draw [default: those of the predicate, then the keys]
    #[arg(long, value_name = "A,B")]
    pub(crate) keys: Vec<String>,
    /// The version to show beside it [default: the one before the last clustering]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) compare_version: Option<i64>,
    #[command(flatten)]
    pub(crate) workload: WorkloadArgs,
}

#[derive(Args)]
pub(crate) struct ReadTable {
    /// The table
    pub(crate) table: String,
    /// Read this Delta version or Iceberg snapshot id
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) at_version: Option<i64>,
}

#[derive(Args)]
pub(crate) struct Where {
    /// A SQL predicate
    #[arg(long = "where", value_name = "PREDICATE", allow_hyphen_values = true)]
    pub(crate) predicate: Option<String>,
    /// Read the predicate from a UTF-8 file, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "predicate")]
    pub(crate) where_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct FileSize {
    /// The size that files aim for [default: the table's property, or 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) target_file_size: Option<u64>,
    /// The most rows in a file
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) max_rows_per_file: Option<u64>,
}

#[derive(Args)]
pub(crate) struct WriteArgs {
    /// The table
    pub(crate) table: String,
    /// Parquet files, folders of them, Arrow IPC files, or - for an Arrow stream
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The format of a new table [default: delta]
    #[arg(long, ignore_case = true, value_parser = format_name())]
    pub(crate) format: Option<Format>,
    /// The partition columns of a new table; on Iceberg also day(ts), bucket(16, id) and the like
    #[arg(long, value_name = "A,B")]
    pub(crate) partition_by: Vec<String>,
    /// A property of a new table; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) property: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) size: FileSize,
}

#[derive(Args)]
pub(crate) struct ScanArgs {
    #[command(flatten)]
    pub(crate) table: ReadTable,
    #[command(flatten)]
    pub(crate) filter: Where,
    /// The columns to return [default: all]
    #[arg(long, value_name = "A,B")]
    pub(crate) columns: Vec<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<u64>,
    /// Print only the number of rows
    #[arg(long, conflicts_with = "output")]
    pub(crate) count: bool,
    /// Write the rows to a .parquet, .csv or .jsonl file
    #[arg(long, short, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// Read every row, trusting no statistic
    #[arg(long)]
    pub(crate) no_skipping: bool,
}

#[derive(Args)]
pub(crate) struct OptimizeArgs {
    /// The table
    pub(crate) table: String,
    #[command(flatten)]
    pub(crate) filter: Where,
    /// The columns to cluster by [default: the table's own keys, or only compact]
    #[arg(long, value_name = "A,B")]
    pub(crate) zorder_by: Vec<String>,
    /// Also rewrite the files that are already as asked
    #[arg(long)]
    pub(crate) full: bool,
    /// Show what would be rewritten, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Rewrite at most this much, and leave the rest for the next run
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) max_bytes: Option<u64>,
    #[command(flatten)]
    pub(crate) size: FileSize,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Common {
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Print no progress or notes
    #[arg(long, short, global = true)]
    pub(crate) quiet: bool,
    /// Log each operation and commit with its time to stderr; twice, also each request
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    pub(crate) verbose: u8,
    /// The threads that work on rows [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The requests to the store that may be in flight [default: 64]
    #[arg(long, global = true, value_name = "N")]
    max_requests: Option<NonZeroUsize>,
    /// The memory to stay within, by spilling [default: 512MiB a thread, at least 2GiB, at most half of all]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    /// Where to spill [default: the temporary folder]
    #[arg(long, global = true, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// The folder that holds tables named in SQL, or a catalog's warehouse [default: the current folder]
    #[arg(long, global = true, value_name = "DIR")]
    warehouse: Option<String>,
    /// A setting of the store, such as aws_endpoint=…, besides the AWS_* variables; may be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    storage_option: Vec<String>,
    /// An Iceberg catalog: sqlite:///FILE, or a REST catalog's http(s):// address
    #[arg(long, global = true, value_name = "URI")]
    catalog: Option<String>,
    /// The name of a SQL catalog, where its database holds several
    #[arg(long, global = true, value_name = "NAME")]
    catalog_name: Option<String>,
    /// A REST catalog's token, credential, scope, oauth2-server-uri, prefix or header.NAME; may be repeated.
    /// The first two may also come from LAKESKIP_CATALOG_TOKEN and LAKESKIP_CATALOG_CREDENTIAL
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    catalog_option: Vec<String>,
}

impl Common {
    pub(crate) fn tables(&self, progress: Option<Arc<dyn Progress>>) -> Result<Tables, Error> {
        let options = |flag: &str, texts: &[String]| -> Result<Properties, Error> {
            let incomplete = |fix| Error::invalid(format!("a value of {flag} is incomplete; {fix}"));
            texts.iter().map(|text| pair(text).map_err(incomplete)).collect()
        };
        Ok(Tables {
            warehouse: self.warehouse.clone(),
            storage_options: options("--storage-option", &self.storage_option)?,
            catalog: self.catalog.clone(),
            catalog_name: self.catalog_name.clone(),
            catalog_options: options("--catalog-option", &self.catalog_option)?,
            settings: self.settings(progress),
        })
    }

    fn settings(&self, progress: Option<Arc<dyn Progress>>) -> Settings {
        let mut settings = Settings::default().with_progress(progress);
        settings.threads = self.threads.unwrap_or(settings.threads);
        settings.max_requests = self.max_requests.unwrap_or(settings.max_requests);
        settings.memory_limit = self.memory_limit.unwrap_or(settings.memory_limit);
        settings.spill_dir = self.spill_dir.clone().unwrap_or(settings.spill_dir);
        settings
    }
}

fn format_name() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(Format::name))
        .try_map(|name| Format::named(&name).ok_or("no such format"))
}

/// The message leaves the text out, since it may be a secret.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
