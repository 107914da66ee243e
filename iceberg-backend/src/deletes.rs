//! Which delete files apply to which data files, and the rows that they name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use skipping_core::backend::{Deletes, EqualityDelete, Partition, RoaringTreemap, read_position_deletes};
use skipping_core::object_store::ObjectStoreExt;
use skipping_core::{Error, Result};
use tokio::sync::OnceCell;

use crate::manifest::{Content, Entry};
use crate::table::IcebergTable;

/// The field id of `file_path` in a position delete file.
pub(crate) const PATH_FIELD_ID: i32 = 2_147_483_546;

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

type Positions = Arc<HashMap<String, RoaringTreemap>>;

/// The live delete files of a snapshot. Each is known by its place in `entries`.
#[derive(Default)]
pub(crate) struct DeleteIndex {
    pub(crate) entries: Vec<Entry>,
    by_data_file: HashMap<String, Vec<usize>>,
    by_partition: HashMap<Partition, Vec<usize>>,
    global: Vec<usize>,
    by_description: HashMap<String, usize>,
    equality: HashMap<usize, Arc<EqualityDelete>>,
    /// Position delete files that name several data files are read once.
    shared_positions: Mutex<HashMap<usize, Arc<OnceCell<Positions>>>>,
}

fn is_vector(delete: &Entry) -> bool {
    delete.format == "PUFFIN"
}

/// One Puffin file may hold the vectors of several data files.
pub(crate) fn describe(delete: &Entry) -> String {
    format!("{}@{}", delete.path, delete.content_offset.unwrap_or(0))
}

fn path_bounds(delete: &Entry) -> Option<(&[u8], &[u8])> {
    let [lower, upper] = [&delete.metrics.lower_bounds, &delete.metrics.upper_bounds]
        .map(|bounds| bounds.iter().find(|(id, _)| *id == PATH_FIELD_ID));
    Some((&lower?.1, &upper?.1))
}

impl DeleteIndex {
    pub(crate) fn new(table: &IcebergTable, entries: Vec<Entry>) -> Result<Self> {
        let (mut index, mut key_fields) = (Self::default(), HashMap::new());
        for (place, delete) in entries.iter().enumerate() {
            let only_path =
                || String::from_utf8(path_bounds(delete).filter(|(lower, upper)| lower == upper)?.0.to_vec()).ok();
            let scope = match delete.content {
                Content::EqualityDeletes if table.spec(delete.partition.spec)?.is_unpartitioned() => &mut index.global,
                Content::PositionDeletes if let Some(path) = delete.referenced_file.clone().or_else(only_path) => {
                    index.by_data_file.entry(path).or_default()
                }
                _ => index.by_partition.entry(delete.partition.clone()).or_default(),
            };
            scope.push(place);
            index.by_description.insert(describe(delete), place);
            if delete.content == Content::EqualityDeletes {
                if !key_fields.contains_key(&delete.equality_ids) {
                    key_fields.insert(&delete.equality_ids, table.fields_with_ids(&delete.equality_ids)?);
                }
                let fields = key_fields[&delete.equality_ids].clone();
                index.equality.insert(
                    place,
                    Arc::new(EqualityDelete {
                        location: table.resolve(&delete.path),
                        bytes: delete.bytes as u64,
                        fields,
                    }),
                );
            }
        }
        Ok(Self { entries, ..index })
    }

    /// The delete files that apply to a data file.
    pub(crate) fn applying_to(&self, data: &Entry) -> Vec<usize> {
        if self.entries.is_empty() {
            return Vec::new();
        }
        let scopes = self
            .by_data_file
            .get(&data.path)
            .into_iter()
            .chain(self.by_partition.get(&data.partition))
            .chain([&self.global]);
        let applies = |&place: &usize| match &self.entries[place] {
            delete if delete.content == Content::EqualityDeletes => data.sequence < delete.sequence,
            delete => {
                let may_name_it =
                    path_bounds(delete).is_none_or(|(lower, upper)| (lower..=upper).contains(&data.path.as_bytes()));
                data.sequence <= delete.sequence && (delete.referenced_file.is_some() || may_name_it)
            }
        };
        let mut places: Vec<usize> = scopes.flatten().copied().filter(applies).collect();
        // A deletion vector holds all earlier position deletes of its file.
        if places.iter().any(|&place| is_vector(&self.entries[place])) {
            places.retain(|&place| {
                is_vector(&self.entries[place]) || self.entries[place].content == Content::EqualityDeletes
            });
        }
        places
    }

    pub(crate) fn deletes_of(&self, data: &Entry) -> Deletes {
        let (by_value, by_position): (Vec<_>, Vec<_>) =
            self.applying_to(data).into_iter().partition(|place| self.equality.contains_key(place));
        let mut positions: Vec<String> = by_position.iter().map(|&place| describe(&self.entries[place])).collect();
        positions.sort();
        let position_count = match by_position[..] {
            [only] if is_vector(&self.entries[only]) => Some(self.entries[only].rows as u64),
            _ => None,
        };
        Deletes {
            positions,
            position_count,
            equality: by_value.iter().map(|place| self.equality[place].clone()).collect(),
        }
    }

    /// The rows of a data file that one of its position deletes names.
    pub(crate) async fn positions(
        &self,
        table: &IcebergTable,
        description: &str,
        data_path: &str,
    ) -> Result<RoaringTreemap> {
        let place = *self
            .by_description
            .get(description)
            .ok_or_else(|| Error::internal("a delete file is not in its snapshot"))?;
        let (delete, storage) = (&self.entries[place], &table.info.storage);
        let location = table.resolve(&delete.path);
        if is_vector(delete) {
            let (start, length) = (delete.content_offset.unwrap_or(0) as u64, delete.content_bytes.unwrap_or(0) as u64);
            let blob = storage.store().get_range(&storage.path(&location)?, start..start + length).await?;
            let vector = parse_vector(&blob).filter(|vector| vector.len() == delete.rows as u64);
            return vector.ok_or_else(|| Error::corrupt(format!("its deletion vector in {location} is unreadable")));
        }
        let read = || async { read_position_deletes(storage, location, delete.bytes as u64).await.map(Arc::new) };
        let by_path = if self.by_data_file.get(data_path).is_some_and(|own| own.contains(&place)) {
            read().await?
        } else {
            let shared =
                self.shared_positions.lock().unwrap_or_else(PoisonError::into_inner).entry(place).or_default().clone();
            shared.get_or_try_init(read).await?.clone()
        };
        Ok(by_path.get(data_path).cloned().unwrap_or_default())
    }
}

/// A `deletion-vector-v1` blob: a length, a magic number, a 64-bit Roaring bitmap and a CRC-32.
fn parse_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (checked, checksum) = blob.get(4..)?.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(checked);
    (crc.sum() == u32::from_be_bytes(*checksum)).then_some(())?;
    RoaringTreemap::deserialize_from(checked.strip_prefix(&VECTOR_MAGIC)?).ok()
}
