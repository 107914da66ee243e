//! From a table's path or name to its backend, for programs that work with both formats.
//!
//! ```no_run
//! # async fn run() -> delta_backend::Result<()> {
//! let table = tables::Tables::default().open("s3://bucket/events", None).await?;
//! println!("{} is a {} table", table.info().location, table.info().format.name);
//! # Ok(()) }
//! ```

mod discover;
mod either;

use std::path::Path;

use delta_backend::DeltaSource;
use iceberg_backend::{CatalogOptions, IcebergSource};
use operations::api::sql::{Statement, TableName};
use operations::api::{Error, ErrorKind, Properties, Report, Result, Settings, Storage, Table, TableSource, Task};

/// A table format.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    Delta,
    Iceberg,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 2] = [Self::Delta, Self::Iceberg];

    /// The name in lower case.
    pub fn name(self) -> &'static str {
        if self == Self::Delta { "delta" } else { "iceberg" }
    }

    /// The format with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| name.eq_ignore_ascii_case(format.name()))
    }
}

/// Where tables are, and the settings that they get.
#[derive(Clone, Default)]
pub struct Tables {
    /// The folder that holds tables that are given by name, or a catalog's warehouse.
    pub warehouse: Option<String>,
    /// Settings of the store, besides those in the environment.
    pub storage_options: Properties,
    /// The address of an Iceberg catalog. With one, names are looked up there.
    pub catalog: Option<String>,
    /// The name of a SQL catalog, where its database holds several.
    pub catalog_name: Option<String>,
    /// A REST catalog's token, credential and other settings.
    pub catalog_options: Properties,
    /// Threads, memory and feedback for every table that is opened.
    pub settings: Settings,
}

impl Tables {
    /// Opens what a TABLE argument names.
    pub async fn open(&self, argument: &str, version: Option<i64>) -> Result<Table> {
        let table = self.open_source(&*self.source(argument, None).await?, version).await?;
        let in_catalog = self.catalog.is_some() && !is_path(argument);
        let (own_name, separator) = if in_catalog { (argument, '.') } else { (table.info().location.as_str(), '/') };
        let parent = own_name.trim_end_matches('/').trim_end_matches(|letter| letter != separator).to_owned();
        let tables = self.clone();
        Ok(table.with_neighbours(move |name| tables.clone().beside(parent.clone(), name)))
    }

    /// A table in the same folder or namespace as another. The name comes from a query, and must not lead elsewhere.
    async fn beside(self, parent: String, name: String) -> Result<Box<dyn TableSource>> {
        if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter)) {
            return Err(Error::invalid(format!("{name} is not a table name")));
        }
        self.source(&format!("{parent}{name}"), None).await
    }

    /// Runs statements until one fails, and shows each report as it comes.
    pub async fn execute(
        &self,
        statements: Vec<Statement>,
        show: impl Fn(&Report) -> Result<()>,
    ) -> Result<Vec<Report>> {
        let count = statements.len();
        let mut reports = Vec::new();
        for (statement, number) in statements.into_iter().zip(1..) {
            let report = async { self.open_named(&statement.table).await?.execute(statement.action).await };
            let report = report.await.map_err(|error| {
                if count == 1 { error } else { error.context(format!("statement {number} of {count}")) }
            })?;
            show(&report)?;
            reports.push(report);
        }
        Ok(reports)
    }

    async fn open_named(&self, name: &TableName) -> Result<Table> {
        let source = match name {
            TableName::Name(parts) if self.catalog.is_some() => self.in_catalog(parts)?,
            TableName::Name(parts) => self.in_folder(&self.under_warehouse(parts)?, None).await?,
            TableName::Path { format, path } => self.in_folder(path, format.as_deref().and_then(Format::named)).await?,
        };
        self.open_source(&*source, None).await
    }

    async fn open_source(&self, source: &dyn TableSource, version: Option<i64>) -> Result<Table> {
        Ok(Table::open(source, version).await?.with_settings(self.settings.clone()))
    }

    /// The place that a TABLE argument names. A new table there gets the format `asked`, or Delta.
    pub async fn source(&self, argument: &str, asked: Option<Format>) -> Result<Box<dyn TableSource>> {
        let is_path = is_path(argument);
        match (&self.catalog, &self.warehouse) {
            (Some(_), _) if !is_path && asked == Some(Format::Delta) => {
                Err(Error::invalid("a catalog holds Iceberg tables; leave out --format delta"))
            }
            (Some(_), _) if !is_path => {
                self.in_catalog(&argument.split('.').map(|part| part.trim_matches('`').to_owned()).collect::<Vec<_>>())
            }
            (None, Some(_)) if !is_path => {
                self.in_folder(
                    &self.under_warehouse(&argument.split('.').map(str::to_owned).collect::<Vec<_>>())?,
                    asked,
                )
                .await
            }
            _ => self.in_folder(argument, asked).await,
        }
    }

    /// The argument, if it names a folder's database as well as its table.
    pub fn qualified_name(&self, argument: &str) -> Option<String> {
        let is_name = self.catalog.is_none() && self.warehouse.is_some() && !is_path(argument);
        (is_name && argument.contains('.')).then(|| argument.to_owned())
    }

    /// Runs a task that an executor was given, and gives its result.
    pub async fn run_task(&self, task: &[u8]) -> Result<Vec<u8>> {
        let task = Task::decode(task)?;
        let (format, folder) = task.table();
        let store = Storage::open(folder, &self.storage_options)?;
        let settings = self.settings.clone();
        match Format::named(format) {
            Some(Format::Iceberg) => iceberg_backend::run_task(task, &store, settings).await,
            _ => delta_backend::run_task(task, &store, settings).await,
        }
    }

    fn under_warehouse(&self, parts: &[String]) -> Result<String> {
        if parts.iter().any(|part| part.contains('/') || part.trim_matches('.').is_empty()) {
            return Err(Error::invalid(format!(
                "{} is not a table name; put a path in 'single quotes'",
                parts.join(".")
            )));
        }
        Ok(format!("{}/{}", self.warehouse.as_deref().unwrap_or(".").trim_end_matches('/'), parts.join("/")))
    }

    async fn in_folder(&self, location: &str, asked: Option<Format>) -> Result<Box<dyn TableSource>> {
        let storage = Storage::open(location, &self.storage_options)?;
        if Path::new(storage.root()).is_file() && !IcebergSource::is_metadata_file(&storage) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{location} is a file, not a table; make one with: lakeskip write TABLE {location}"),
            ));
        }
        let Some(asked) = asked else {
            if IcebergSource::is_metadata_file(&storage) {
                return Ok(Box::new(IcebergSource::new(storage)));
            }
            return Ok(Box::new(either::EitherFormat(storage)));
        };
        let delta = DeltaSource::new(storage.clone());
        let found = match futures::try_join!(delta.exists(), IcebergSource::is_at(&storage))? {
            (true, false) => Format::Delta,
            (false, true) => Format::Iceberg,
            _ => asked,
        };
        match asked {
            _ if found != asked => Err(Error::invalid(format!(
                "the table at {} has the format {}, not {}; leave the format out",
                storage.root(),
                found.name(),
                asked.name()
            ))),
            Format::Iceberg => Ok(Box::new(IcebergSource::new(storage))),
            Format::Delta => Ok(Box::new(delta)),
        }
    }

    fn in_catalog(&self, name: &[String]) -> Result<Box<dyn TableSource>> {
        let mut properties = self.catalog_options.clone();
        for key in ["token", "credential"] {
            if let Ok(secret) = std::env::var(format!("LAKESKIP_CATALOG_{}", key.to_uppercase())) {
                properties.entry(key.into()).or_insert(secret);
            }
        }
        let catalog = CatalogOptions {
            uri: self.catalog.clone().unwrap_or_default(),
            name: self.catalog_name.clone(),
            warehouse: self.warehouse.clone(),
            properties,
            storage_options: self.storage_options.clone(),
        };
        Ok(Box::new(IcebergSource::in_catalog(&catalog, name)?))
    }
}

fn is_path(argument: &str) -> bool {
    argument.contains('/') || argument.ends_with(".metadata.json")
}
