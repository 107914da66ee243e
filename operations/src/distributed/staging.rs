//! The folder through which one wave's tasks get their table, pass samples and rows, and say which files they wrote.

use std::collections::HashSet;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use skipping_core::backend::NewFile;
use skipping_core::error::{Error, ErrorKind, Result};
use table_io::resources::Resources;
use table_io::spill::Cells;
use table_io::storage::Storage;
use table_io::write::Uploads;
use uuid::Uuid;

/// Staged rows are fetched in pieces of about this size, this many at once.
const PIECE_BYTES: u64 = 16 << 20;
const CONCURRENT_PIECES: usize = 4;

const CONCURRENT_RECEIPTS: usize = 32;
const RECEIPT: &str = "wrote-";

/// Holds the table's pin. It is written first and removed first, so the wave goes on while it is there.
const PIN: &str = "table";

/// Whole chunks of cells, in a staged file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StagedPiece {
    file: u128,
    bytes: Range<u64>,
}

/// The rows that one task routed.
#[derive(Serialize, Deserialize)]
pub(super) struct StagedCells {
    file: u128,
    /// The cell and the end of each piece. A large cell has several.
    ends: Vec<(usize, u64)>,
}

impl StagedCells {
    pub(super) fn pieces_of(&self, cells: Range<usize>) -> Vec<StagedPiece> {
        let first = self.ends.partition_point(|&(cell, _)| cell < cells.start);
        let last = self.ends.partition_point(|&(cell, _)| cell < cells.end);
        let mut start = first.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let mut pieces: Vec<StagedPiece> = Vec::new();
        for &(_, end) in &self.ends[first..last] {
            match pieces.last_mut().filter(|last| end - last.bytes.start <= PIECE_BYTES) {
                Some(last) => last.bytes.end = end,
                None => pieces.push(StagedPiece { file: self.file, bytes: start..end }),
            }
            start = end;
        }
        pieces
    }
}

/// One wave's folder of temporary files.
pub(super) struct Staging<'a> {
    storage: &'a Storage,
    resources: &'a Resources,
    /// The path from the table's folder.
    pub(super) folder: String,
}

pub(super) async fn read_pin(storage: &Storage, folder: &str) -> Result<Vec<u8>> {
    let pin = storage.read_if_present(&storage.child(&format!("{folder}/{PIN}"))).await?;
    pin.map(Vec::from).ok_or_else(|| no_wave(storage))
}

fn no_wave(storage: &Storage) -> Error {
    let root = storage.root();
    let message = format!("an executor does not find the table at {root}; use a store that every machine reaches");
    Error::new(ErrorKind::NotFound, message)
}

impl<'a> Staging<'a> {
    pub(super) fn new(storage: &'a Storage, resources: &'a Resources) -> Self {
        Self::at(storage, resources, format!("_lakeskip/staging/{}", Uuid::new_v4()))
    }

    pub(super) fn at(storage: &'a Storage, resources: &'a Resources, folder: String) -> Self {
        Self { storage, resources, folder }
    }

    fn location(&self, name: &str) -> String {
        self.storage.child(&format!("{}/{name}", self.folder))
    }

    pub(super) fn begin(&self, pin: Vec<u8>) -> Result<()> {
        self.resources.io.wait(self.storage.write(&self.location(PIN), pin.into()))
    }

    /// Gives the name, which no other attempt has.
    pub(super) fn write(&self, prefix: &str, content: Vec<u8>) -> Result<String> {
        let name = format!("{prefix}{}", Uuid::new_v4());
        self.resources.io.wait(self.storage.write(&self.location(&name), content.into()))?;
        Ok(name)
    }

    pub(super) fn read(&self, name: &str) -> Result<Bytes> {
        self.resources.io.wait(self.storage.read(&self.location(name)))
    }

    /// Stores the first `count` cells as one file.
    pub(super) fn store_cells(&self, cells: &Cells, count: usize) -> Result<StagedCells> {
        let uploads = Uploads::new(self.storage, self.resources);
        let file = Uuid::new_v4().as_u128();
        let mut upload = uploads.begin(self.location(&rows_name(file)))?;
        let mut ends = Vec::new();
        let mut start = 0;
        let mut end = 0;
        for cell in 0..count {
            for chunk in cells.export(cell) {
                let chunk = chunk?;
                let length = chunk.len() as u64;
                // A chunk that fits into its cell's last piece takes over that piece's end.
                if ends.pop_if(|&mut (last, _)| last == cell && end + length - start <= PIECE_BYTES).is_none() {
                    start = end;
                }
                end += length;
                ends.push((cell, end));
                self.resources.stop.check()?;
                upload.write(chunk.into())?;
            }
        }
        let stored = upload.finish().and_then(|_| uploads.settle());
        self.unless_too_late(stored, vec![self.location(&rows_name(file))])?;
        Ok(StagedCells { file, ends })
    }

    pub(super) fn discard_cells(&self, staged: impl Iterator<Item = StagedCells>) {
        self.discard(staged.map(|cells| self.location(&rows_name(cells.file))));
    }

    pub(super) fn load_pieces(&self, pieces: &[StagedPiece], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let fetch = async |StagedPiece { file, bytes }: &StagedPiece| {
            let path = self.storage.path(&self.location(&rows_name(*file)))?;
            Ok::<_, Error>(self.storage.store().get_range(&path, bytes.clone()).await?)
        };
        let mut fetched = stream::iter(pieces).map(fetch).buffer_unordered(CONCURRENT_PIECES);
        while let Some(bytes) = self.resources.io.wait(fetched.try_next())? {
            self.resources.stop.check()?;
            take(&bytes)?;
        }
        Ok(())
    }

    /// Leaves a receipt for stored files, by which the driver removes them if it does not take them.
    pub(super) fn hand_over(&self, files: &[NewFile]) -> Result<()> {
        let locations: Vec<String> = files.iter().map(|file| file.location.clone()).collect();
        let receipt = self.write(RECEIPT, locations.join("\n").into());
        let stored_locations = locations.into_iter().chain(receipt.iter().map(|name| self.location(name)));
        self.unless_too_late(receipt.clone().map(drop), stored_locations.collect())
    }

    /// A task may outlast its wave, as after Ctrl-C. The driver then does not see what it stored, so the task
    /// removes that itself. It has given no result yet, so no commit can name those files.
    fn unless_too_late(&self, stored: Result<()>, stored_locations: Vec<String>) -> Result<()> {
        let pin = self.storage.path(&self.location(PIN))?;
        let outcome = stored.and_then(|()| match self.resources.io.wait(self.storage.store().head(&pin)) {
            Err(object_store::Error::NotFound { .. }) => Err(no_wave(self.storage)),
            found => Ok(found.map(drop)?),
        });
        outcome.inspect_err(|_| self.discard(stored_locations))
    }

    /// Removes the folder, and every file in its receipts but those that are `taken`. None of them is committed yet.
    pub(super) fn clear<'f>(&self, taken: impl Iterator<Item = &'f NewFile>) {
        let taken: HashSet<&str> = taken.map(|file| file.location.as_str()).collect();
        let (names, receipts) = self.resources.io.wait(async {
            self.storage.discard([self.location(PIN)]).await;
            let names = self.storage.list(&self.storage.child(&self.folder)).await.unwrap_or_default();
            let receipts = stream::iter(names.iter().filter(|name| name.starts_with(RECEIPT)));
            let read = async |name: &String| {
                String::from_utf8(self.storage.read(&self.location(name)).await.ok()?.into()).ok()
            };
            let receipts: Vec<_> = receipts.map(read).buffered(CONCURRENT_RECEIPTS).collect().await;
            (names, receipts)
        });
        let not_taken =
            receipts.iter().flatten().flat_map(|receipt| receipt.lines()).filter(|path| !taken.contains(path));
        self.discard(not_taken.map(str::to_owned).chain(names.iter().map(|name| self.location(name))));
    }

    fn discard(&self, locations: impl IntoIterator<Item = String>) {
        self.resources.io.wait(self.storage.discard(locations));
        // On local disk the emptied folder would stay.
        drop(std::fs::remove_dir(self.storage.child(&self.folder)));
    }
}

fn rows_name(file: u128) -> String {
    format!("rows-{}", Uuid::from_u128(file))
}
