//! From a table's name to its backend.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use delta_backend::DeltaSource;
use iceberg_backend::{CatalogOptions, IcebergSource};
use skipping_core::sql::{Statement, TableName};
use skipping_core::{Error, ErrorKind, Properties, Report, Result, Settings, Storage, Table, TableSource, Task};

/// How far below a folder tables are looked for: a catalog, a database and a table.
const MAX_DEPTH: usize = 3;

/// A table format.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs)]
pub enum Format {
    Delta,
    Iceberg,
}

impl Format {
    /// The name in lower case.
    pub fn name(self) -> &'static str {
        if self == Self::Delta { "delta" } else { "iceberg" }
    }

    /// The format with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Delta, Self::Iceberg].into_iter().find(|format| name.eq_ignore_ascii_case(format.name()))
    }
}

/// Where tables are, and the settings that they get. Each field is the flag of its name.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Tables {
    pub warehouse: Option<String>,
    pub storage_options: Properties,
    pub catalog: Option<String>,
    pub catalog_name: Option<String>,
    pub catalog_options: Properties,
    pub settings: Settings,
}

impl Tables {
    /// Opens what a TABLE argument names.
    pub async fn open(&self, argument: &str, version: Option<i64>) -> Result<Table> {
        self.open_source(&*self.source(argument, None).await?, version).await
    }

    /// Runs statements until one fails, and shows each report as it comes.
    pub async fn execute(
        &self,
        statements: Vec<Statement>,
        show: impl Fn(&Report) -> Result<()>,
    ) -> Result<Vec<Report>> {
        let (count, mut reports) = (statements.len(), Vec::new());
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
    pub(crate) fn qualified_name(&self, argument: &str) -> Option<String> {
        let is_name = self.catalog.is_none() && self.warehouse.is_some() && !is_path(argument);
        (is_name && argument.contains('.')).then(|| argument.to_owned())
    }

    /// Runs a task that an executor was given, and gives its result.
    pub async fn run_task(&self, task: &[u8]) -> Result<Vec<u8>> {
        let task = Task::decode(task)?;
        let (format, folder) = task.table();
        let (store, settings) = (Storage::open(folder, &self.storage_options)?, self.settings.clone());
        match Format::named(format) {
            Some(Format::Iceberg) => iceberg_backend::run_task(task, &store, settings).await,
            _ => delta_backend::run_task(task, &store, settings).await,
        }
    }

    /// The argument itself if it names a table, and otherwise the tables under that folder.
    pub(crate) async fn find(&self, argument: &str) -> Result<Vec<String>> {
        if self.catalog.is_some() && !argument.contains('/') {
            return Ok(vec![argument.to_owned()]);
        }
        let top = Storage::open(&self.source(argument, None).await?.describe(), &self.storage_options)?;
        let mut found = Vec::new();
        let mut seen = HashSet::from([top.root().to_owned()]);
        let mut pending = VecDeque::from([(top.root().to_owned(), 0)]);
        while let Some((folder, depth)) = pending.pop_front() {
            let inside = async {
                let storage = top.at(&folder)?;
                match holds_table(&storage).await? {
                    true => Ok::<_, Error>(None),
                    false if depth == MAX_DEPTH => Ok(Some(Vec::new())),
                    false => subfolders(&storage).await.map(Some),
                }
            };
            match inside.await {
                Ok(Some(inside)) => {
                    pending
                        .extend(inside.into_iter().filter(|own| seen.insert(own.clone())).map(|own| (own, depth + 1)));
                }
                // A folder that cannot be looked into is reported as a table that cannot be opened.
                Ok(None) | Err(_) => found.push(if depth == 0 { argument.to_owned() } else { folder }),
            }
        }
        found.sort();
        Ok(if found.is_empty() { vec![argument.to_owned()] } else { found })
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
        if Path::new(storage.root()).is_file() && !IcebergSource::is_at(&storage).await? {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{location} is a file, not a table; make one with: lakeskip write TABLE {location}"),
            ));
        }
        let delta = DeltaSource::new(storage.clone());
        let found = match asked {
            Some(Format::Iceberg) if IcebergSource::is_at(&storage).await? => asked,
            _ if delta.exists().await? => Some(Format::Delta),
            _ => IcebergSource::is_at(&storage).await?.then_some(Format::Iceberg),
        };
        match (found, asked) {
            (Some(found), Some(asked)) if found != asked => Err(Error::invalid(format!(
                "the table at {} has the format {}, not {}; leave the format out",
                storage.root(),
                found.name(),
                asked.name()
            ))),
            _ if found.or(asked) == Some(Format::Iceberg) => Ok(Box::new(IcebergSource::new(storage))),
            _ => Ok(Box::new(delta)),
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

async fn holds_table(folder: &Storage) -> Result<bool> {
    Ok(DeltaSource::new(folder.clone()).exists().await? || IcebergSource::is_at(folder).await?)
}

/// The folders directly in a folder, but for hidden ones. On disk each has its real path, so that a link back up, or a
/// second link to one table, is known for what it is. A link that leads nowhere holds no table.
async fn subfolders(folder: &Storage) -> Result<Vec<String>> {
    let is_visible = |name: &str| !name.starts_with(['_', '.']);
    if !folder.is_local() {
        let listing = folder.store().list_with_delimiter(Some(&folder.path(folder.root())?)).await?;
        let names = listing.common_prefixes.iter().filter_map(|path| path.filename());
        return Ok(names.filter(|name| is_visible(name)).map(|name| folder.child(name)).collect());
    }
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder.root())? {
        let entry = entry?;
        if is_visible(&entry.file_name().to_string_lossy())
            && let Ok(real) = entry.path().canonicalize()
            && real.is_dir()
            // A link to a folder above would lead to tables that were not asked for.
            && !Path::new(folder.root()).starts_with(&real)
        {
            found.push(real.to_string_lossy().into_owned());
        }
    }
    Ok(found)
}
