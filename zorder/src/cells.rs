//! Rows waiting in cells: in memory up to a budget, and past it in one unnamed temporary file, which
//! the operating system reclaims however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use crate::{Result, gather};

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
        let mut writer = StreamWriter::try_new(
            Vec::with_capacity(rows.get_array_memory_size() + 256 * rows.num_columns()),
            rows.schema_ref(),
        )?;
        writer.write(rows)?;
        let encoded = writer.into_inner()?;
        let offset = self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&encoded).map(|()| offset)
        })?;
        Ok(Chunk::Spilled { offset, length: encoded.len() })
    }

    fn read_back(&self, offset: u64, length: usize) -> Result<RecordBatch> {
        let mut encoded = Vec::with_capacity(length);
        self.with_file(|file| {
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(length as u64).read_to_end(&mut encoded))
        })?;
        let rows = StreamDecoder::new().decode(&mut Buffer::from_vec(encoded))?;
        rows.ok_or_else(|| ArrowError::IpcError("a spilled chunk holds no rows".into()))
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
