//! Which delete files apply to which data files, and the rows that they name.
//!
//! Thousands of delete files may each apply to thousands of data files, so nothing here is kept for each such pair.

mod shared;
mod survivors;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use object_store::ObjectStoreExt;
use skipping_core::backend::{
    DataFile, Deletes, EqualityDelete, EqualityDeletes, EqualitySeries, Partition, RoaringTreemap,
};
use skipping_core::error::{Error, Result};
use table_io::read::read_position_deletes;

use crate::manifest::{Content, Entry};
use crate::state::TableState;
use shared::SharedPositions;

pub(crate) use survivors::Survivors;

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// The data files that a delete file can apply to.
#[derive(PartialEq, Eq, Hash)]
enum Scope {
    DataFile(String),
    Partition(Partition),
    Table,
}

/// The live delete files of a snapshot.
#[derive(Default)]
pub(crate) struct DeleteIndex {
    /// Deletion vectors and position deletes of a single data file, by its path.
    own: HashMap<String, Vec<Entry>>,
    shared: HashMap<Partition, SharedPositions>,
    equality: HashMap<Scope, Vec<Series>>,
    /// The format of each equality delete file that is not Parquet, by its location.
    foreign_formats: HashMap<String, String>,
}

struct Series {
    files: Arc<EqualitySeries>,
    /// The sequence number of each of those files, descending.
    sequences: Vec<i64>,
}

fn is_vector(delete: &Entry) -> bool {
    delete.format == "PUFFIN"
}

/// One Puffin file may hold the vectors of several data files.
fn describe(delete: &Entry) -> String {
    format!("{}@{}", delete.path, delete.content_offset.unwrap_or(0))
}

/// The least and the greatest data file that a position delete file may name.
fn path_bounds(delete: &Entry) -> Option<(&[u8], &[u8])> {
    let [lower, upper] = [&delete.metrics.lower_bounds, &delete.metrics.upper_bounds]
        .map(|bounds| bounds.iter().find(|(id, _)| *id == RESERVED_FIELD_ID_DELETE_FILE_PATH));
    Some((&lower?.1[..], &upper?.1[..])).filter(|(lower, upper)| lower <= upper)
}

fn scope_of(table: &TableState, delete: &Entry) -> Result<Scope> {
    let only_path = || String::from_utf8(path_bounds(delete).filter(|(lower, upper)| lower == upper)?.0.to_vec()).ok();
    Ok(match delete.content {
        Content::EqualityDeletes if table.spec(delete.partition.spec)?.is_unpartitioned() => Scope::Table,
        Content::PositionDeletes if let Some(path) = delete.referenced_file.clone().or_else(only_path) => {
            Scope::DataFile(path)
        }
        _ => Scope::Partition(delete.partition.clone()),
    })
}

impl DeleteIndex {
    pub(crate) fn new(table: &TableState, mut entries: Vec<Entry>) -> Result<Self> {
        entries.sort_by(|a, b| (b.sequence, &b.path).cmp(&(a.sequence, &a.path)));
        let mut index = Self::default();
        let mut shared: HashMap<Partition, Vec<Entry>> = HashMap::new();
        let mut equality: HashMap<Scope, BTreeMap<Vec<i64>, Vec<Entry>>> = HashMap::new();
        for delete in entries {
            match (scope_of(table, &delete)?, delete.content) {
                (scope, Content::EqualityDeletes) => {
                    equality.entry(scope).or_default().entry(delete.equality_ids.clone()).or_default().push(delete);
                }
                (Scope::DataFile(path), _) => index.own.entry(path).or_default().push(delete),
                _ => shared.entry(delete.partition.clone()).or_default().push(delete),
            }
        }
        index.shared =
            shared.into_iter().map(|(partition, deletes)| (partition, SharedPositions::new(deletes))).collect();

        let mut key_fields = HashMap::new();
        for (scope, by_fields) in equality {
            let mut all_series = Vec::new();
            for (ids, deletes) in by_fields {
                if !key_fields.contains_key(&ids) {
                    key_fields.insert(ids.clone(), table.fields_with_ids(&ids)?);
                }
                let location = |delete: &Entry| table.locations.resolve(&delete.path);
                let foreign = deletes.iter().filter(|delete| delete.format != "PARQUET");
                index.foreign_formats.extend(foreign.map(|delete| (location(delete), delete.format.clone())));
                let files = deletes
                    .iter()
                    .map(|delete| EqualityDelete { location: location(delete), bytes: delete.bytes as u64 });
                all_series.push(Series {
                    files: Arc::new(EqualitySeries { fields: key_fields[&ids].clone(), files: files.collect() }),
                    sequences: deletes.iter().map(|delete| delete.sequence).collect(),
                });
            }
            index.equality.insert(scope, all_series);
        }
        Ok(index)
    }

    /// The deletes of this data file alone that apply to it. A deletion vector holds all earlier position deletes.
    fn own_deletes(&self, path: &str, sequence: i64) -> Vec<&Entry> {
        let mut deletes: Vec<&Entry> =
            self.own.get(path).into_iter().flatten().filter(|delete| sequence <= delete.sequence).collect();
        if deletes.iter().any(|delete| is_vector(delete)) {
            deletes.retain(|delete| is_vector(delete));
        }
        deletes
    }

    /// The partition's position deletes of several data files, unless the file's deletion vector stands for them.
    fn shared_deletes(&self, partition: &Partition, own: &[&Entry]) -> Option<&SharedPositions> {
        if self.shared.is_empty() || own.iter().any(|delete| is_vector(delete)) {
            None
        } else {
            self.shared.get(partition)
        }
    }

    pub(crate) fn deletes_of(&self, data: &Entry) -> Deletes {
        let own = self.own_deletes(&data.path, data.sequence);
        let mut positions: Vec<String> = own.iter().map(|delete| describe(delete)).collect();
        let shared = self.shared_deletes(&data.partition, &own);
        positions.extend(shared.and_then(|shared| shared.describe(&data.path, data.sequence)));
        positions.sort();
        let position_count = match own[..] {
            [only] if is_vector(only) => Some(only.rows as u64),
            _ => None,
        };
        Deletes { positions, position_count, equality: self.equality_deletes_of(data) }
    }

    fn equality_deletes_of(&self, data: &Entry) -> Vec<EqualityDeletes> {
        if self.equality.is_empty() {
            return Vec::new();
        }
        let scopes = [Scope::Partition(data.partition.clone()), Scope::Table];
        let applying = |series: &Series| {
            let count = series.sequences.partition_point(|&sequence| data.sequence < sequence);
            (count > 0).then(|| EqualityDeletes { series: series.files.clone(), count })
        };
        scopes.iter().filter_map(|scope| self.equality.get(scope)).flatten().filter_map(applying).collect()
    }

    /// The rows of a data file that its position deletes name. Fails if any of its deletes cannot be read.
    pub(crate) async fn deleted_rows(&self, table: &TableState, file: &DataFile) -> Result<RoaringTreemap> {
        if !self.foreign_formats.is_empty() {
            for delete in file.deletes.equality.iter().flat_map(EqualityDeletes::files) {
                if let Some(format) = self.foreign_formats.get(&delete.location) {
                    return Err(foreign_delete(&delete.location, format));
                }
            }
        }
        let own = self.own_deletes(&file.key, file.added);
        let mut rows = match self.shared_deletes(&file.partition, &own) {
            Some(shared) => shared.deleted_rows(table, &file.key, file.added).await?,
            None => RoaringTreemap::new(),
        };
        for delete in own {
            rows |= match is_vector(delete) {
                true => read_vector(table, delete).await?,
                false => read_positions(table, delete).await?.remove(&file.key).unwrap_or_default(),
            };
        }
        Ok(rows)
    }
}

fn foreign_delete(location: &str, format: &str) -> Error {
    Error::unsupported(format!(
        "its deletes in {location} are an {format} file, and only Parquet can be read; apply them with another engine"
    ))
}

/// The rows that a position delete file names, by the path of their data file.
async fn read_positions(table: &TableState, delete: &Entry) -> Result<HashMap<String, RoaringTreemap>> {
    let location = table.locations.resolve(&delete.path);
    if delete.format != "PARQUET" {
        return Err(foreign_delete(&location, &delete.format));
    }
    read_position_deletes(&table.version.storage, location, delete.bytes as u64).await
}

async fn read_vector(table: &TableState, delete: &Entry) -> Result<RoaringTreemap> {
    let storage = &table.version.storage;
    let location = table.locations.resolve(&delete.path);
    let start = delete.content_offset.unwrap_or(0) as u64;
    let end = start + delete.content_bytes.unwrap_or(0) as u64;
    let blob = storage.store().get_range(&storage.path(&location)?, start..end).await?;
    let vector = parse_vector(&blob).filter(|vector| vector.len() == delete.rows as u64);
    vector.ok_or_else(|| Error::corrupt(format!("its deletion vector in {location} is unreadable")))
}

/// A `deletion-vector-v1` blob: a length, a magic number, a 64-bit Roaring bitmap and a CRC-32.
fn parse_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (checked, checksum) = blob.get(4..)?.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(checked);
    (crc.sum() == u32::from_be_bytes(*checksum)).then_some(())?;
    RoaringTreemap::deserialize_from(checked.strip_prefix(&VECTOR_MAGIC)?).ok()
}
