//! Rows waiting in cells: in memory up to a budget, and past it in one unnamed temporary file, which
//! the operating system reclaims however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::Result;

/// Regroups rows by cell. `cells` has the cell of every row of each batch; rows keep their order.
pub fn scatter<'a>(
    batches: &'a [RecordBatch],
    cells: &[Vec<u32>],
) -> impl Iterator<Item = Result<(usize, RecordBatch)>> + use<'a> {
    let mut members = vec![Vec::new(); cells.iter().flatten().max().map_or(0, |&last| last as usize + 1)];
    for (batch, cells) in cells.iter().enumerate() {
        for (row, &cell) in cells.iter().enumerate() {
            members[cell as usize].push((batch, row));
        }
    }
    let batches: Vec<&RecordBatch> = batches.iter().collect();
    let occupied = members.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    occupied.map(move |(cell, rows)| Ok((cell, interleave_record_batch(&batches, &rows)?)))
}

/// Numbered cells of rows, filled and drained from any number of threads.
pub struct Cells {
    budget: usize,
    spill_dir: PathBuf,
    held: Mutex<Held>,
    spill: Mutex<Option<File>>,
}

#[derive(Default)]
struct Held {
    cells: BTreeMap<usize, Vec<(u64, Chunk)>>,
    bytes: usize,
}

enum Chunk {
    InMemory(RecordBatch),
    Spilled { offset: u64, length: usize },
}

impl Cells {
    /// Cells that hold `budget` bytes in memory and spill the rest into `spill_dir`.
    pub fn new(budget: usize, spill_dir: PathBuf) -> Self {
        Self { budget, spill_dir, held: Mutex::default(), spill: Mutex::default() }
    }

    /// Adds rows to a cell, which gives them back in the order of `position`.
    pub fn push(&self, cell: usize, position: u64, rows: RecordBatch) -> Result<()> {
        let bytes = rows.get_array_memory_size();
        let fits = {
            let mut held = lock(&self.held);
            let fits = held.bytes + bytes <= self.budget;
            held.bytes += if fits { bytes } else { 0 };
            fits
        };
        let chunk = if fits { Chunk::InMemory(rows) } else { self.spill(&rows)? };
        lock(&self.held).cells.entry(cell).or_default().push((position, chunk));
        Ok(())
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
            Chunk::Spilled { offset, length } => self.read_back(offset, length),
        })
    }

    fn spill(&self, rows: &RecordBatch) -> Result<Chunk> {
        let mut writer = StreamWriter::try_new(Vec::with_capacity(rows.get_array_memory_size()), rows.schema_ref())?;
        writer.write(rows)?;
        let encoded = writer.into_inner()?;
        let offset = self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&encoded).map(|()| offset)
        })?;
        Ok(Chunk::Spilled { offset, length: encoded.len() })
    }

    fn read_back(&self, offset: u64, length: usize) -> Result<RecordBatch> {
        let mut encoded = vec![0; length];
        self.with_file(|file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut encoded)))?;
        let first = StreamReader::try_new(encoded.as_slice(), None)?.next();
        first.unwrap_or_else(|| Err(ArrowError::IpcError("a spilled chunk holds no rows".into())))
    }

    fn with_file<T>(&self, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let result = match &mut *lock(&self.spill) {
            Some(file) => action(file),
            unopened => tempfile::tempfile_in(&self.spill_dir).and_then(|file| action(unopened.insert(file))),
        };
        result.map_err(|error| {
            let folder = self.spill_dir.display();
            ArrowError::IoError(format!("cannot spill to {folder}: {error}; choose a spill folder with room"), error)
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
