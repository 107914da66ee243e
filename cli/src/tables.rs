//! From a table's name to its backend.

use delta_backend::DeltaSource;
use iceberg_backend::{CatalogOptions, IcebergSource};
use skipping_core::sql::TableName;
use skipping_core::{Error, ErrorKind, Properties, Result, Settings, Storage, Table, TableSource};

use crate::args::{Common, Format, pair};

pub(crate) struct Tables<'a> {
    pub(crate) common: &'a Common,
    pub(crate) settings: Settings,
}

impl Tables<'_> {
    pub(crate) async fn open(&self, argument: &str, version: Option<i64>) -> Result<Table> {
        self.open_source(&*self.source(argument, None).await?, version).await
    }

    pub(crate) async fn open_named(&self, name: &TableName) -> Result<Table> {
        let source = match name {
            TableName::Name(parts) if self.common.catalog.is_some() => self.in_catalog(parts)?,
            TableName::Name(parts) => self.in_folder(&self.under_warehouse(parts)?, None).await?,
            TableName::Path { format, path } => {
                let format =
                    [Format::Delta, Format::Iceberg].into_iter().find(|known| Some(known.name()) == format.as_deref());
                self.in_folder(path, format).await?
            }
        };
        self.open_source(&*source, None).await
    }

    async fn open_source(&self, source: &dyn TableSource, version: Option<i64>) -> Result<Table> {
        Ok(Table::open(source, version).await?.with_settings(self.settings.clone()))
    }

    /// The place that a TABLE argument names. A new table there gets the format `asked`, or Delta.
    pub(crate) async fn source(&self, argument: &str, asked: Option<Format>) -> Result<Box<dyn TableSource>> {
        let is_path = argument.contains('/') || argument.ends_with(".metadata.json");
        match (&self.common.catalog, &self.common.warehouse) {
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

    fn under_warehouse(&self, parts: &[String]) -> Result<String> {
        if parts.iter().any(|part| part.contains('/') || part.trim_matches('.').is_empty()) {
            return Err(Error::invalid(format!(
                "{} is not a table name; put a path in 'single quotes'",
                parts.join(".")
            )));
        }
        Ok(format!("{}/{}", self.common.warehouse.as_deref().unwrap_or(".").trim_end_matches('/'), parts.join("/")))
    }

    async fn in_folder(&self, location: &str, asked: Option<Format>) -> Result<Box<dyn TableSource>> {
        let storage = Storage::open(location, &options("--storage-option", &self.common.storage_option)?)?;
        if std::path::Path::new(storage.root()).is_file() && !IcebergSource::is_at(&storage).await? {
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
        let mut properties = options("--catalog-option", &self.common.catalog_option)?;
        for key in ["token", "credential"] {
            if let Ok(secret) = std::env::var(format!("LAKESKIP_CATALOG_{}", key.to_uppercase())) {
                properties.entry(key.into()).or_insert(secret);
            }
        }
        let catalog = CatalogOptions {
            uri: self.common.catalog.clone().unwrap_or_default(),
            name: self.common.catalog_name.clone(),
            warehouse: self.common.warehouse.clone(),
            properties,
            storage_options: options("--storage-option", &self.common.storage_option)?,
        };
        Ok(Box::new(IcebergSource::in_catalog(&catalog, name)?))
    }
}

fn options(flag: &str, texts: &[String]) -> Result<Properties> {
    texts
        .iter()
        .map(|text| pair(text).map_err(|fix| Error::invalid(format!("a value of {flag} is incomplete; {fix}"))))
        .collect()
}
