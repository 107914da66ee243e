//! Finding the tables under a folder.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use delta_backend::DeltaSource;
use iceberg_backend::IcebergSource;
use operations::api::{Error, Result, Storage};

use crate::Tables;

/// How far below a folder tables are looked for: a catalog, a database and a table.
const MAX_DEPTH: usize = 3;

impl Tables {
    /// The argument itself if it names a table, and otherwise the tables under that folder.
    pub async fn find(&self, argument: &str) -> Result<Vec<String>> {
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
