//! Rows waiting in cells: in memory up to a budget, and past it in unnamed temporary files, which
//! the operating system reclaims however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::pack::{pack, take, take_numbers, unpack};
use crate::{Result, gather};

/// Writes to one file wait for each other, so a thread that finds a file busy takes the next, of this many.
const SPILL_FILES: usize = 16;

/// Regroups rows by cell. `cells` has the cell of every row of each batch; rows keep their order.
pub fn scatter(batches: &[RecordBatch], cells: &[Vec<u32>]) -> Result<Vec<(usize, RecordBatch)>> {
    // A counting sort: `ends` has where each cell's rows start, and after the sort where they end.
    let mut ends = vec![0; cells.iter().flatten().max().map_or(0, |&last| last as usize + 1)];
    cells.iter().flatten().for_each(|&cell| ends[cell as usize] += 1);
    let mut total = 0;
    ends.iter_mut().for_each(|count| total += std::mem::replace(count, total));
    let mut places = vec![(0, 0); total];
    for (batch, cells) in (0..).zip(cells) {
        for (row, &cell) in (0..).zip(cells) {
            places[ends[cell as usize]] = (batch, row);
            ends[cell as usize] += 1;
        }
    }
    let mut start = 0;
    let groups = ends.into_iter().map(|end| &places[std::mem::replace(&mut start, end)..end]).enumerate();
    let (cells, groups): (Vec<usize>, Vec<_>) = groups.filter(|(_, own)| !own.is_empty()).unzip();
    Ok(cells.into_iter().zip(gather(batches, &groups)?).collect())
}

/// Numbered cells of rows, filled and drained from any number of threads.
pub struct Cells {
    budget: usize,
    spill_dir: PathBuf,
    held: Mutex<Held>,
    schema: OnceLock<SchemaRef>,
    files: [Mutex<Option<File>>; SPILL_FILES],
}

#[derive(Default)]
struct Held {
    cells: BTreeMap<usize, Vec<(u64, Chunk)>>,
    bytes: usize,
}

#[derive(Clone)]
enum Chunk {
    InMemory(RecordBatch),
    Spilled(Spilled),
}

#[derive(Clone, Copy)]
struct Spilled {
    file: usize,
    offset: u64,
    length: usize,
    rows: usize,
}

impl Cells {
    /// Cells that hold `budget` bytes in memory and spill the rest into `spill_dir`.
    pub fn new(budget: usize, spill_dir: PathBuf) -> Self {
        Self { budget, spill_dir, held: Mutex::default(), schema: OnceLock::new(), files: Default::default() }
    }

    /// Adds rows to a cell, which gives them back in the order of `position`.
    pub fn push(&self, cell: usize, position: u64, rows: RecordBatch) -> Result<()> {
        self.require_schema(rows.schema_ref())?;
        let bytes = rows.get_array_memory_size();
        let fits = {
            let mut held = lock(&self.held);
            let fits = held.bytes + bytes <= self.budget;
            held.bytes += if fits { bytes } else { 0 };
            fits
        };
        let chunk = if fits { Chunk::InMemory(rows) } else { self.spill(&pack(&rows)?, rows.num_rows())? };
        lock(&self.held).cells.entry(cell).or_default().push((position, chunk));
        Ok(())
    }

    /// The number of rows in a cell.
    pub fn rows(&self, cell: usize) -> usize {
        let rows = |(_, chunk): &(u64, Chunk)| match chunk {
            Chunk::InMemory(rows) => rows.num_rows(),
            Chunk::Spilled(spilled) => spilled.rows,
        };
        lock(&self.held).cells.get(&cell).into_iter().flatten().map(rows).sum()
    }

    /// The rows of a cell, which keeps them.
    pub fn peek(&self, cell: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        self.chunks(cell).map(|(_, chunk)| match chunk {
            Chunk::InMemory(rows) => Ok(rows),
            Chunk::Spilled(spilled) => self.read_back(spilled),
        })
    }

    /// Empties a cell. Spilled rows are read back one chunk at a time.
    pub fn drain(&self, cell: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut chunks = lock(&self.held).cells.remove(&cell).unwrap_or_default();
        chunks.sort_by_key(|(position, _)| *position);
        chunks.into_iter().map(|(_, chunk)| match chunk {
            Chunk::InMemory(rows) => {
                lock(&self.held).bytes -= rows.get_array_memory_size();
                Ok(rows)
            }
            Chunk::Spilled(spilled) => self.read_back(spilled),
        })
    }

    /// The chunks of a cell, for [`Self::import`]. Each is its cell, position, rows and length, and then packed rows.
    pub fn export(&self, cell: usize) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.chunks(cell).map(move |(position, chunk)| {
            let (rows, packed) = match chunk {
                Chunk::InMemory(rows) => (rows.num_rows(), pack(&rows)?),
                Chunk::Spilled(spilled) => (spilled.rows, self.read_packed(spilled)?),
            };
            let header = [cell as u64, position, rows as u64, packed.len() as u64].map(u64::to_le_bytes);
            Ok([header.as_flattened(), &packed].concat())
        })
    }

    /// Spills chunks that other cells exported, one after another, into the same cells here.
    pub fn import(&self, schema: &SchemaRef, mut chunks: &[u8]) -> Result<()> {
        self.require_schema(schema)?;
        while !chunks.is_empty() {
            let [cell, position, rows, length] = take_numbers(&mut chunks)?;
            let chunk = self.spill(take(&mut chunks, length as usize)?, rows as usize)?;
            lock(&self.held).cells.entry(cell as usize).or_default().push((position, chunk));
        }
        Ok(())
    }

    fn require_schema(&self, schema: &SchemaRef) -> Result<()> {
        let differs = || ArrowError::SchemaError("the rows of all cells must have one schema".into());
        (self.schema.get_or_init(|| schema.clone()) == schema).then_some(()).ok_or_else(differs)
    }

    fn chunks(&self, cell: usize) -> impl Iterator<Item = (u64, Chunk)> {
        let mut chunks = lock(&self.held).cells.get(&cell).cloned().unwrap_or_default();
        chunks.sort_by_key(|(position, _)| *position);
        chunks.into_iter()
    }

    fn spill(&self, packed: &[u8], rows: usize) -> Result<Chunk> {
        let idle = (0..SPILL_FILES).find_map(|file| Some((file, self.files[file].try_lock().ok()?)));
        let (file, mut slot) = idle.unwrap_or_else(|| (0, lock(&self.files[0])));
        let offset = self.with_file(&mut slot, |file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(packed).map(|()| offset)
        })?;
        Ok(Chunk::Spilled(Spilled { file, offset, length: packed.len(), rows }))
    }

    fn read_back(&self, spilled: Spilled) -> Result<RecordBatch> {
        unpack(&self.read_packed(spilled)?, self.schema.get_or_init(|| Schema::empty().into()).clone(), spilled.rows)
    }

    fn read_packed(&self, Spilled { file, offset, length, .. }: Spilled) -> Result<Vec<u8>> {
        let mut packed = vec![0; length];
        self.with_file(&mut lock(&self.files[file]), |file| {
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut packed))
        })?;
        Ok(packed)
    }

    fn with_file<T>(&self, slot: &mut Option<File>, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let result = match slot {
            Some(file) => action(file),
            unopened => tempfile::tempfile_in(&self.spill_dir).and_then(|file| action(unopened.insert(file))),
        };
        result.map_err(|error| {
            let folder = self.spill_dir.display();
            ArrowError::IoError(format!("cannot spill to {folder}: {error}; choose a spill folder with room"), error)
        })
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
